#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "tutti/control/members.hpp"
#include "tutti/core/copy.hpp"
#include "tutti/link/link.hpp"
#include "tutti/link/shm_allocations.hpp"
#include "tutti/link/shm_outbox.hpp"
#include "tutti/link/shm_segment.hpp"
#include "tutti/os/cores.hpp"
#include "tutti/os/doorbell.hpp"
#include "tutti/os/numa.hpp"

namespace tutti::detail {

/// Moves data between the ranks of a group that share a host, with no lock and no system call. A message is written
/// once however many read it, and they read it where it lies.
class shm_link final : public link {
public:
    struct neighbour {
        int rank;
        std::shared_ptr<doorbell> bell;
        int node = processor_place::none;
    };

    /// `neighbours` includes this rank, and is in the same order on all of them. With no `memory`, the first of them
    /// makes it in `try_connect`: an error before that could strand the others in a library's own split.
    shm_link(int rank, int size, std::vector<neighbour> neighbours, std::shared_ptr<shared_memory> memory = nullptr)
        : rank_(rank), neighbours_(std::move(neighbours)), place_of_(static_cast<std::size_t>(size), absent) {
        for (std::size_t place = 0; place < neighbours_.size(); ++place)
            place_of_[static_cast<std::size_t>(neighbours_[place].rank)] = place;
        if (memory) attach(std::move(memory));
    }

    [[nodiscard]] std::unique_ptr<link> split(const link_setup& setup) const override {
        if (!setup.serves_any()) return nullptr;
        std::vector<neighbour> remaining;
        for (int rank = 0; rank < setup.members->size(); ++rank) {
            const int old = setup.old_ranks[static_cast<std::size_t>(rank)];
            if (old >= 0 && place_of(old) != absent) remaining.emplace_back(neighbours_[place_of(old)]).rank = rank;
        }
        return std::make_unique<shm_link>(setup.members->self(), setup.members->size(), std::move(remaining));
    }

    std::optional<int> try_connect(const group_members& members) override {
        if (segment_) return std::nullopt;
        const int maker = neighbours_.front().rank;
        if (maker == rank_) {
            const memory_offer made = make_shared_memory(shm_segment::bytes_for(neighbours_.size()));
            for (const neighbour& each : std::span(neighbours_).subspan(1)) members.offer_memory(each.rank, made);
            attach(made.mapping);
        } else if (std::shared_ptr<shared_memory> offered = members.take_memory(maker)) {
            attach(std::move(offered));
        } else {
            return maker;
        }
        return std::nullopt;
    }

    shm_link* as_shared_memory() override { return this; }
    [[nodiscard]] bool multicasts() const override { return true; }
    [[nodiscard]] std::size_t pair_piece() const override { return shm_segment::pair_staging(neighbours_.size()) / 4; }

    bool try_send(const outgoing& piece) override {
        for (const int peer : piece.to) {
            if (!writer({piece.way, peer}).unread_at_most(segment_->depth() - 1)) return false;
        }
        return try_publish(piece, *writer({piece.way, piece.to[0]}).outbox);
    }

    std::optional<envelope> peek(route from) override {
        const shm_slot* const next = next_slot(reader(from));
        return next != nullptr ? std::optional(next->header) : std::nullopt;
    }

    /// Fetches a few lines from where the next piece will probably lie, so that they come with its stamp and not after
    /// it.
    void expect(route from, std::size_t bytes) {
        constexpr std::size_t most = 1024;  // more would take lines from the writer while it fills them
        if (bytes <= sizeof(shm_slot::content) || bytes > most) return;
        const shm_reader& source = reader(from);
        const std::size_t end = std::min(source.next_offset + bytes, source.staging.size());
        for (std::size_t at = source.next_offset; at < end; at += cache_line) prefetch_now(&source.staging[at]);
    }

    bool try_receive(route from, std::span<std::byte> /*recv_buffer*/, arrival& found) override {
        shm_reader& source = reader(from);
        const shm_slot* const next = next_slot(source);
        if (next == nullptr) return false;
        const shm_slot& slot = *next;
        found.label = slot.header;
        if (slot.bytes <= slot.content.size()) {
            found.data = {slot.content.data(), slot.bytes};
            return true;
        }
        shm_slot::elsewhere where{};
        std::memcpy(&where, slot.content.data(), sizeof where);
        source.in_place = where.allocation != 0;
        const auto whole = source.in_place ? allocations_.find(place_of(from.peer), where.allocation) : source.staging;
        if (where.offset + slot.bytes > whole.size()) fail_revoked(from.peer);
        found.data = whole.subspan(where.offset, slot.bytes);
        source.next_offset = where.offset + staging_ring::padded(slot.bytes);
        // Whoever reads it asks for the rest.
        for (std::size_t at = 0; at < std::min(found.data.size(), prefetch_distance); at += cache_line)
            prefetch_to_read(&found.data[at]);
        return true;
    }

    void release(route from) override {
        shm_reader& source = reader(from);
        // A read-modify-write, so that the reads of the data cannot slip past it.
        if (std::exchange(source.in_place, false) && segment_->revoked(place_of(from.peer)).fetch_or(0) != 0) {
            fail_revoked(from.peer);
        }
        source.read_count->store(++source.read, std::memory_order_release);
        __builtin_prefetch(&slot_of(source.slots, source.read));
        source.bell->ring();
    }

    bool has_returned(route to, std::int64_t position) override {
        return (to.way == lane::collective ? outboxes_.front() : *writer(to).outbox).oldest_in_use() >= position;
    }

    bool is_flushed(route to) override { return shm_link::has_returned(to, no_position); }

    bool rings(doorbell& bell) override { return &bell == neighbours_[place_of(rank_)].bell.get(); }

    /// Neighbours ring of their own accord. A send may be held up by any reader of the same staging space.
    int watch(route where, direction which) override {
        if (which == direction::in || where.way == lane::pair) return where.peer;
        for (std::size_t place = 0; place < writers_.size() / lane_count; ++place) {
            if (!writers_[place].unread_at_most(segment_->depth() - 1)) return writers_[place].peer;
        }
        const shm_writer* slowest = outboxes_.front().slowest_reader();
        return slowest == nullptr ? where.peer : slowest->peer;
    }

    link_state state(int /*peer*/) override { return link_state::immediate; }

    void abandon() override { segment_->revoked(place_of(rank_)).exchange(1); }

    [[nodiscard]] std::vector<int> memory_peers() const override {
        std::vector<int> ranks;
        ranks.reserve(neighbours_.size());
        for (const neighbour& each : neighbours_) ranks.push_back(each.rank);
        return ranks;
    }

    void register_buffers(const std::vector<shm_allocation>& buffers) override { allocations_.add(buffers); }

private:
    static constexpr std::size_t absent = ~std::size_t{0};
    static constexpr std::size_t least_zero_copy = 4096;  // below this a copy costs less than waiting for the readers

    struct shm_reader {
        const shm_slot* slots = nullptr;
        std::atomic<std::uint32_t>* read_count = nullptr;
        doorbell* bell = nullptr;
        std::span<const std::byte> staging;
        std::size_t next_offset = 0;
        std::uint32_t read = 0;
        bool in_place = false;
    };

    [[noreturn, gnu::cold]] static void fail_revoked(int peer) {
        throw error(error_kind::aborted, "a rank gave up on this call while its buffer was being read", {peer});
    }

    void attach(std::shared_ptr<shared_memory> memory) {
        const std::size_t count = neighbours_.size();
        const shm_segment& segment = segment_.emplace(std::move(memory), count);
        const std::size_t self = place_of(rank_);
        const std::size_t cache = private_cache_bytes();
        place_memory(self);
        writers_.resize(lane_count * count);
        readers_.resize(lane_count * count);
        outboxes_.reserve(count + 1);
        outboxes_.emplace_back(segment.staging(lane::collective, self, 0), count * segment.depth(), cache);
        for (std::size_t place = 0; place < count; ++place) {
            const int peer = neighbours_[place].rank;
            doorbell* const bell = neighbours_[place].bell.get();
            outboxes_.emplace_back(segment.staging(lane::pair, self, place), segment.depth(), cache);
            for (const lane which_lane : {lane::collective, lane::pair}) {
                writer({which_lane, peer}) = {segment.slots(which_lane, self, place),
                                              &segment.read_count(which_lane, self, place), bell,
                                              which_lane == lane::pair ? &outboxes_.back() : &outboxes_.front(), peer};
                reader({which_lane, peer}) = {segment.slots(which_lane, place, self),
                                              &segment.read_count(which_lane, place, self), bell,
                                              segment.staging(which_lane, place, self)};
            }
        }
    }

    /// A rank's region is for it to read, but for the staging of its collectives. A hierarchy has most of that read on
    /// its own node, unless it is alone there.
    void place_memory(std::size_t self) const {
        const int own = neighbours_[self].node;
        const auto on_own = std::count_if(neighbours_.begin(), neighbours_.end(),
                                          [&](const neighbour& each) { return each.node == own; });
        if (on_own == std::ssize(neighbours_)) return;
        prefer_node(segment_->region(self), own);
        if (on_own == 1)
            prefer_node(segment_->staging(lane::collective, self, 0),
                        neighbours_[(self + 1) % neighbours_.size()].node);
    }

    [[nodiscard]] std::size_t place_of(int peer) const { return place_of_[static_cast<std::size_t>(peer)]; }

    [[nodiscard]] std::size_t index_of(route where) const {
        return (where.way == lane::pair ? writers_.size() / lane_count : 0) + place_of(where.peer);
    }

    shm_writer& writer(route to) { return writers_[index_of(to)]; }
    shm_reader& reader(route from) { return readers_[index_of(from)]; }

    /// `message` counts from 0.
    template <class Slot>
    [[nodiscard]] Slot& slot_of(Slot* slots, std::uint32_t message) const {
        return slots[message & (segment_->depth() - 1)];
    }

    /// Null until it has been written.
    [[nodiscard]] const shm_slot* next_slot(const shm_reader& source) const {
        const shm_slot& slot = slot_of(source.slots, source.read);
        return slot.stamp.load(std::memory_order_acquire) == source.read + 1 ? &slot : nullptr;
    }

    /// Puts data that does not fit a slot where its readers can find it, or returns false until more has been read.
    [[gnu::noinline]] bool try_place(const outgoing& piece, shm_outbox& outbox, shm_slot::elsewhere& where) {
        if (piece.position != no_position && piece.data.size() >= least_zero_copy)
            where = allocations_.locate(place_of(rank_), piece.data);
        const bool has_choice = where.allocation != 0;
        if (has_choice && !outbox.choice().is_zero_copy()) where = {};
        const bool placed = where.allocation != 0 ? outbox.zero_copy().has_space(piece.to.size())
                                                  : outbox.try_stage(piece.data, piece.to.size(), where.offset);
        if (placed && has_choice) outbox.choice().count(piece.position, piece.data.size(), clock::now);
        return placed;
    }

    bool try_publish(const outgoing& piece, shm_outbox& outbox) {
        const bool beside_stamp = piece.data.size() <= sizeof(shm_slot::content);
        shm_slot::elsewhere where{};
        if (!beside_stamp && !try_place(piece, outbox, where)) return false;
        for (const int peer : piece.to) {
            shm_writer& to = writer({piece.way, peer});
            shm_slot& slot = slot_of(to.slots, to.written);
            slot.bytes = static_cast<std::uint32_t>(piece.data.size());
            slot.header = piece.header;
            beside_stamp ? copy_few_bytes(slot.content.data(), piece.data.data(), piece.data.size())
                         : void(std::memcpy(slot.content.data(), &where, sizeof where));
            slot.stamp.store(++to.written, std::memory_order_release);
            if (where.allocation != 0) {
                outbox.zero_copy().add(to, piece.position);
            } else if (!beside_stamp) {
                outbox.add_reader(to);
            }
            // Not the next slot, which its reader may be watching already.
            prefetch_to_write(&slot_of(to.slots, to.written + 1));
            to.bell->ring();
        }
        return true;
    }

    int rank_;
    std::vector<neighbour> neighbours_;
    std::optional<shm_segment> segment_;
    std::vector<std::size_t> place_of_;
    std::vector<shm_outbox> outboxes_;  // the collectives', then one for each pair
    std::vector<shm_writer> writers_;
    std::vector<shm_reader> readers_;
    shm_allocations allocations_;
};

}  // namespace tutti::detail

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
#include "tutti/link/shm_reader.hpp"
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

    /// For a collective's piece that is about to be computed: where it can be copied meanwhile, or null. Then try to
    /// send it and nothing else, and call `drop_copy`.
    partial_copy* begin_copy(std::span<const int> to, std::span<const std::byte> data) {
        if (outboxes_.front().choice().is_zero_copy() &&
            allocations_.locate(own_place(), data).in == storage::allocation)
            return nullptr;
        begun_ = {take_buffer(to, data.size())};
        return begun_.to != nullptr ? &begun_ : nullptr;
    }

    void drop_copy() {
        if (begun_.to != nullptr) pool_.keep(std::exchange(begun_, {}).to);
    }

    std::optional<envelope> peek(route from) override {
        const shm_slot* const next = reader(from).next_slot();
        return next != nullptr ? std::optional(next->header) : std::nullopt;
    }

    /// Fetches a few lines from where the next piece will probably lie, so that they come with its stamp and not after
    /// it. Right after a send it first pauses. In an exchange the peer is writing at this very moment, and a line that
    /// is fetched too early crosses between the cores three times instead of once.
    void expect(route from, std::size_t bytes) {
        if (std::exchange(sent_at_expect_, sent_) != sent_) relax();
        reader(from).prefetch_data(bytes);
    }

    /// For a rank that has been away. Lines that are asked for together come in the time of one.
    void prefetch_slots(lane way) {
        for (const neighbour& each : neighbours_) reader({way, each.rank}).prefetch_slot();
    }

    /// The neighbours are numbered among themselves by their places.
    [[nodiscard]] std::size_t places() const { return neighbours_.size(); }
    [[nodiscard]] std::size_t own_place() const { return place_of(rank_); }

    /// What that neighbour announced last, or -1.
    [[nodiscard]] int core_at(std::size_t place) const {
        return segment_->status(place).core.load(std::memory_order_relaxed) - 1;
    }

    void announce_core(int core) {
        if (core_at(own_place()) != core) segment_->status(own_place()).core.store(core + 1, std::memory_order_relaxed);
    }

    /// Whether each neighbour that may be on this rank's core has sent a piece that this rank has not released.
    [[gnu::noinline]] bool is_last_to_send_on_core(lane way) {
        const int own = core_at(own_place());
        return std::all_of(neighbours_.begin(), neighbours_.end(), [&](const neighbour& each) {
            const int theirs = core_at(place_of(each.rank));
            const bool is_elsewhere = theirs >= 0 && theirs != own;
            return each.rank == rank_ || is_elsewhere || reader({way, each.rank}).next_slot() != nullptr;
        });
    }

    bool try_receive(route from, std::span<std::byte> /*recv_buffer*/, arrival& found) override {
        shm_reader& source = reader(from);
        const shm_slot* const next = source.next_slot();
        if (next == nullptr) return false;
        const shm_slot& slot = *next;
        found.label = slot.header;
        if (slot.bytes <= slot.content.size()) {
            found.data = {slot.content.data(), slot.bytes};
            return true;
        }
        shm_slot::elsewhere& where = source.reading;
        std::memcpy(&where, slot.content.data(), sizeof where);
        std::span<const std::byte> whole = where.in == storage::pool ? segment_->bytes() : source.staging;
        if (where.in == storage::allocation) whole = allocations_.find(place_of(from.peer), where.allocation);
        if (where.offset + slot.bytes > whole.size()) fail_revoked(from.peer);
        found.data = whole.subspan(where.offset, slot.bytes);
        if (where.in == storage::staging) source.next_offset = where.offset + staging_ring::padded(slot.bytes);
        // Whoever reads it asks for the rest.
        for (std::size_t at = 0; at < std::min(found.data.size(), prefetch_distance); at += cache_line)
            prefetch_to_read(&found.data[at]);
        return true;
    }

    void release(route from) override {
        shm_reader& source = reader(from);
        const storage was_in = std::exchange(source.reading.in, storage::staging);
        if (was_in == storage::pool) {
            std::byte* const buffer = &segment_->bytes()[source.reading.offset];
            pool_.keep(buffer);
            source.note_buffer(buffer);
        }
        // A read-modify-write, so that the reads of the data cannot slip past it.
        if (was_in == storage::allocation && segment_->status(place_of(from.peer)).revoked.fetch_or(0) != 0) {
            fail_revoked(from.peer);
        }
        source.read_count->store(++source.read, std::memory_order_release);
        // Only a writer that waits for nothing from this rank can be ahead. See `expect`.
        if (std::exchange(source.sent_at_release, sent_) == sent_) source.prefetch_slot();
        source.bell->ring();
    }

    bool has_returned(route to, std::int64_t position) override { return outbox_of(to).oldest_in_use() >= position; }

    bool is_flushed(route to) override {
        if (!shm_link::has_returned(to, no_position)) return false;
        outbox_of(to).choice().end_call(clock::now);
        return true;
    }

    bool rings(doorbell& bell) override { return &bell == neighbours_[own_place()].bell.get(); }

    /// Neighbours ring of their own accord. A send may be held up by any reader of the same staging space.
    int watch(route where, direction which) override {
        if (which == direction::in || where.way == lane::pair) return where.peer;
        for (const neighbour& each : neighbours_) {
            if (!writer({lane::collective, each.rank}).unread_at_most(segment_->depth() - 1)) return each.rank;
        }
        const shm_writer* slowest = outboxes_.front().slowest_reader();
        return slowest == nullptr ? where.peer : slowest->peer;
    }

    link_state state(int /*peer*/) override { return link_state::immediate; }

    void abandon() override { segment_->status(own_place()).revoked.exchange(1); }

    [[nodiscard]] std::vector<int> memory_peers() const override {
        std::vector<int> ranks;
        ranks.reserve(neighbours_.size());
        for (const neighbour& each : neighbours_) ranks.push_back(each.rank);
        return ranks;
    }

    void register_buffers(const std::vector<shm_allocation>& buffers) override { allocations_.add(buffers); }

private:
    using storage = shm_slot::storage;

    static constexpr std::size_t absent = ~std::size_t{0};
    static constexpr std::size_t least_zero_copy = 4096;  // below this a copy costs less than waiting for the readers

    [[noreturn, gnu::cold]] static void fail_revoked(int peer) {
        throw error(error_kind::aborted, "a rank gave up on this call while its buffer was being read", {peer});
    }

    void attach(std::shared_ptr<shared_memory> memory) {
        const std::size_t count = neighbours_.size();
        const shm_segment& segment = segment_.emplace(std::move(memory), count);
        const std::size_t self = own_place();
        const std::size_t cache = cache_bytes(2);
        place_memory(self);
        pool_ = segment.pool(self);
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
                reader({which_lane, peer}) = {{segment.slots(which_lane, place, self), segment.depth()},
                                              &segment.read_count(which_lane, place, self),
                                              bell,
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
        return (place_of(where.peer) * lane_count) + static_cast<std::size_t>(where.way);
    }

    shm_writer& writer(route to) { return writers_[index_of(to)]; }
    shm_outbox& outbox_of(route to) { return to.way == lane::collective ? outboxes_.front() : *writer(to).outbox; }
    shm_reader& reader(route from) { return readers_[index_of(from)]; }

    /// `message` counts from 0.
    [[nodiscard]] shm_slot& slot_of(const shm_writer& to, std::uint32_t message) const {
        return to.slots[message & (segment_->depth() - 1)];
    }

    /// Null if there is none for such a piece. A buffer can have only one owner, and stays on its NUMA node.
    std::byte* take_buffer(std::span<const int> to, std::size_t bytes) {
        const bool may_go = to.size() == 1 && neighbours_[place_of(to[0])].node == neighbours_[own_place()].node;
        return may_go ? pool_.take(bytes) : nullptr;
    }

    bool try_pool(const outgoing& piece, shm_slot::elsewhere& where) {
        auto [buffer, done] = std::exchange(begun_, {});
        if (buffer == nullptr) buffer = take_buffer(piece.to, piece.data.size());
        if (buffer == nullptr) return false;
        copy_bytes(buffer + done, piece.data.data() + done, piece.data.size() - done);
        where = {storage::pool, static_cast<std::uint64_t>(buffer - segment_->bytes().data())};
        return true;
    }

    /// Puts data that does not fit a slot where its readers can find it, or returns false until more has been read.
    [[gnu::noinline]] bool try_place(const outgoing& piece, shm_outbox& outbox, shm_slot::elsewhere& where) {
        outbox.prepare();
        if (piece.position != no_position && piece.data.size() >= least_zero_copy)
            where = allocations_.locate(own_place(), piece.data);
        const bool has_choice = where.in == storage::allocation;
        if (has_choice && !outbox.choice().is_zero_copy()) where = {};
        const bool placed = where.in == storage::allocation
                                ? outbox.zero_copy().has_space(piece.to.size())
                                : try_pool(piece, where) || outbox.try_stage(piece.data, piece.to.size(), where.offset);
        if (placed && has_choice) outbox.choice().count(piece.position, piece.data.size(), clock::now);
        return placed;
    }

    bool try_publish(const outgoing& piece, shm_outbox& outbox) {
        const bool beside_stamp = piece.data.size() <= sizeof(shm_slot::content);
        shm_slot::elsewhere where{};
        if (!beside_stamp && !try_place(piece, outbox, where)) return false;
        for (const int peer : piece.to) {
            shm_writer& to = writer({piece.way, peer});
            shm_slot& slot = slot_of(to, to.written);
            slot.bytes = static_cast<std::uint32_t>(piece.data.size());
            slot.header = piece.header;
            beside_stamp ? copy_few_bytes(slot.content.data(), piece.data.data(), piece.data.size())
                         : void(std::memcpy(slot.content.data(), &where, sizeof where));
            slot.stamp.store(++to.written, std::memory_order_release);
            if (where.in == storage::allocation) {
                outbox.zero_copy().add(to, piece.position);
            } else if (!beside_stamp && where.in == storage::staging) {
                outbox.add_reader(to);
            }
            // Not the next slot, which its reader may be watching already; nor one that it has yet to read.
            if (to.written + 1 - to.known_read < segment_->depth()) prefetch_to_write(&slot_of(to, to.written + 1));
            to.bell->ring();
        }
        ++sent_;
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
    shm_buffer_pool pool_;
    partial_copy begun_;
    std::uint32_t sent_ = 0;  // pieces, to any rank
    std::uint32_t sent_at_expect_ = 0;
};

}  // namespace tutti::detail

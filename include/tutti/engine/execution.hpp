#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "tutti/control/failure_detector.hpp"
#include "tutti/core/call.hpp"
#include "tutti/core/copy.hpp"
#include "tutti/engine/cursor.hpp"
#include "tutti/engine/issued_call.hpp"
#include "tutti/engine/workspace.hpp"
#include "tutti/link/link_table.hpp"
#include "tutti/link/shm_link.hpp"

namespace tutti::detail {

/// One call under way. It never waits: `advance` does what can be done now, and the driver decides what to do when
/// that is nothing. Sends run in their order and receives in theirs, each waiting only for what it conflicts with.
class execution {
public:
    /// The plan's program must outlive the execution.
    execution(link_table& links, group_state& state, const call& what, const plan& how, const issued_call& issued)
        : links_(&links),
          state_(&state),
          steps_(how.steps.get()),
          sends_(steps_->sends()),
          receives_(steps_->receives()),
          spaces_{const_cast<std::byte*>(what.in.data()), what.out.data(), nullptr},
          reducer_(reducer_of(what)),
          call_(issued),
          timer_{what.timeout},
          outgrows_cache_(how.outgrows_cache) {
        if (how.delegated) offloaded_ = std::make_unique<call>(what);
        for (std::size_t i = 0; i < issued.sends_done; ++i) sends_.next();
        for (std::size_t i = 0; i < issued.receives_done; ++i) receives_.next();
    }

    /// For a receive into the buffer that `sender` sends from: it overwrites only what that is done with.
    void follow(const execution& sender) { followed_ = &sender; }

    /// Takes over the workspace, and sends what it can.
    void begin(workspace& memory) {
        memory.fit(*steps_, call_.way == lane::collective || followed_ != nullptr);
        memory_ = &memory;
        spaces_[index_of(space::scratch)] = memory.scratch.data();
        advance_sends();
    }

    /// Returns whether anything moved, which coming to its end counts as.
    bool advance() {
        if (done_) return false;
        bool moved = !sends_.done() && advance_sends();
        if (!receives_.done() && try_receive()) moved = true;
        if (!sends_.done() || !receives_.done() || unflushed() != nullptr) return moved;
        in_library_ = offloaded_ != nullptr;
        done_ = !in_library_ || links_->offloader_of(*offloaded_)->try_offload(*offloaded_, call_.id.block_bytes);
        return moved || done_;
    }

    [[nodiscard]] bool has_begun() const { return memory_ != nullptr; }
    [[nodiscard]] bool done() const { return done_; }

    /// Whether the ranks have compared their calls, and the rest is up to a library's own collective.
    [[nodiscard]] bool in_library() const { return in_library_ && !done_; }

    /// Copies out what has arrived for a receive that still waits for more. The writers get their space back, which
    /// is what makes a link with bounded space as safe as the one that the checker assumes.
    void release_borrowed() {
        for (std::size_t i = 0; gathering_ && i < receives_.current().ranks.size(); ++i) {
            if (memory_->states[i] != source_state::borrowed) continue;
            copy_source(i, recv_buffer(i));
            memory_->sources[i] = recv_buffer(i);
            release(i);
        }
    }

    /// Has the links ring when the call can move, and calls `visit(rank)` for each rank that it waits for.
    template <class Visit>
    void watch(Visit visit) {
        const auto watch_route = [&](route where, direction which) {
            visit(links_->of(where.peer).watch(where, which));
        };
        if (may_send()) watch_route({call_.way, sends_.current().ranks[served_]}, direction::out);
        if (link* const via = unflushed()) visit(via->watch(own_route(), direction::out));
        for (std::size_t i = 0; gathering_ && i < receives_.current().ranks.size(); ++i) {
            if (memory_->states[i] == source_state::awaited) watch_route(source_route(i), direction::in);
        }
    }

    [[nodiscard]] const signature& id() const { return call_.id; }
    wait_timer& timer() { return timer_; }

private:
    using source_state = workspace::source_state;

    [[nodiscard]] std::byte* address(const cursor& at, space place) const {
        return spaces_[index_of(place)] + steps_->start_of(at.current(), place, at.slice()) + at.part().offset;
    }

    [[nodiscard]] std::uint32_t weight_read_by(const task& reader) const {
        return reader.producer == no_action ? 1 : memory_->result_weights[static_cast<std::size_t>(reader.producer)];
    }

    [[nodiscard]] route source_route(std::size_t i) const { return {call_.way, receives_.current().ranks[i]}; }

    /// A receive shares its route with the sends to that peer, which are other calls.
    [[nodiscard]] link* unflushed() const {
        return call_.id.kind == call_kind::recv ? nullptr : links_->unflushed(own_route());
    }

    /// Stands for all its sends.
    [[nodiscard]] route own_route() const {
        return {call_.way, call_.way == lane::pair ? call_.id.root : links_->rank()};
    }

    [[nodiscard]] std::byte* recv_buffer(std::size_t i) const {
        return memory_->recv_buffer.data() + (i * program::recv_buffer_stride(receives_.current()));
    }

    /// Sends stay within a window of the receives, so that data is still in cache when it is reduced.
    [[nodiscard]] bool may_send() const {
        return !sends_.done() && receives_.has_passed(sends_.slice(), sends_.current().needs) &&
               (receives_.done() || sends_.turn() <= receives_.turn() + steps_->window());
    }

    /// A message goes a piece at a time, so that a receive beside it keeps pace, and finds its pieces still in cache.
    bool advance_sends() {
        if (call_.way == lane::pair) return may_send() && try_send();
        bool moved = false;
        while (may_send() && try_send()) moved = true;
        return moved;
    }

    /// A receiver whose call is a `single_round` may leave a piece unread until its program waits for it.
    [[nodiscard]] bool lends(const task& send) const {
        return send.zero_copy && (send.slices > 1 || links_->shared_memory_alone() == nullptr);
    }

    bool try_send() {
        const task& next = sends_.current();
        const outgoing piece{call_.way,
                             next.ranks,
                             call_.header_of(next, weight_read_by(next)),
                             {address(sends_, next.reads), sends_.part().bytes},
                             lends(next) ? sends_.position() : no_position};
        if (!links_->try_send(piece, served_)) return false;
        served_ = 0;
        bytes_sent_ += piece.data.size();
        sends_.next();
        return true;
    }

    bool may_write() {
        const task& next = receives_.current();
        if (followed_ != nullptr) return bytes_received_ + receives_.part().bytes <= followed_->bytes_sent_;
        return sends_.has_passed(receives_.slice(), next.needs) &&
               (next.needs_returned == no_wait ||
                links_->has_returned(own_route(), sends_.position_of(receives_.slice(), next.needs_returned)));
    }

    /// Sources are taken even while the target may not be written yet, since their senders may be waiting for that.
    bool try_receive() {
        const task& next = receives_.current();
        const std::size_t count = next.ranks.size();
        const std::size_t bytes = receives_.part().bytes;
        std::byte* target = address(receives_, next.writes);
        if (!gathering_) start_gathering();
        for (std::size_t i = 0; missing_ > 0 && i < count; ++i) {
            if (memory_->states[i] == source_state::awaited)
                try_source(i, {direct_to_target_ ? target : recv_buffer(i), bytes});
        }
        if (missing_ > 0 || !may_write()) return false;

        shm_link* const onward = count > 1 ? link_that_sends_next({target, bytes}) : nullptr;
        partial_copy* const copy =
            onward != nullptr ? onward->begin_copy(sends_.current().ranks, {target, bytes}) : nullptr;
        if (count == 1) {
            copy_source(0, target, outgrows_cache_ && next.is_only_written && followed_ == nullptr);
        } else {
            memory_->reduce(reducer_, call_.print, links_->size(), target, count, bytes, copy);
        }
        std::uint32_t weight = 0;
        for (std::size_t i = 0; i < count; ++i) {
            weight += memory_->source_weights[i];
            if (memory_->states[i] == source_state::borrowed) release(i);
        }
        memory_->result_weights[static_cast<std::size_t>(next.id)] = weight;
        gathering_ = false;
        bytes_received_ += bytes;
        receives_.next();
        if (copy != nullptr) {
            // Now or never, since a later receive might change the result before it is sent.
            if (may_send()) try_send();
            onward->drop_copy();
        }
        return true;
    }

    /// The link of the next send, if that is of this data and through shared memory.
    [[nodiscard]] shm_link* link_that_sends_next(std::span<const std::byte> data) const {
        if (sends_.done() || address(sends_, sends_.current().reads) != data.data() ||
            sends_.part().bytes != data.size())
            return nullptr;
        return links_->of(sends_.current().ranks[0]).as_shared_memory();
    }

    void start_gathering() {
        const task& next = receives_.current();
        gathering_ = true;
        missing_ = next.ranks.size();
        direct_to_target_ = missing_ == 1 && may_write();
        for (std::size_t i = 0; i < missing_; ++i) memory_->states[i] = source_state::awaited;
        if (next.own < 0) return;
        const auto own = static_cast<std::size_t>(next.own);
        memory_->states[own] = source_state::ready;
        memory_->sources[own] = address(receives_, next.reads);
        memory_->source_weights[own] = weight_read_by(next);
        --missing_;
    }

    void try_source(std::size_t i, std::span<std::byte> buffer) {
        const route from = source_route(i);
        arrival found;
        if (!links_->of(from.peer).try_receive(from, buffer, found)) return;
        if (!call_.matches(receives_.current(), buffer.size(), found))
            throw header_mismatch{call_.id, call_.header_of(receives_.current(), 0), from.peer, found.label};
        state_->count_received(from.peer, buffer.size());
        memory_->states[i] = source_state::borrowed;
        memory_->sources[i] = found.data.data();
        memory_->source_weights[i] = found.label.weight;
        --missing_;
    }

    void copy_source(std::size_t i, std::byte* to, bool past_caches = false) const {
        const std::byte* from = memory_->sources[i];
        if (to == from) return;
        const std::size_t bytes = receives_.part().bytes;
        if (past_caches) return stream_bytes(to, from, bytes);
        memory_->states[i] == source_state::borrowed ? copy_with_prefetch(to, from, bytes)
                                                     : copy_bytes(to, from, bytes);
    }

    void release(std::size_t i) {
        const route from = source_route(i);
        links_->of(from.peer).release(from);
        memory_->states[i] = source_state::ready;
    }

    link_table* links_;
    group_state* state_;
    workspace* memory_ = nullptr;
    const program* steps_;
    cursor sends_;
    cursor receives_;
    std::array<std::byte*, 3> spaces_;  // the input is only ever read
    reducer reducer_;
    issued_call call_;
    wait_timer timer_;
    std::unique_ptr<call> offloaded_;
    const execution* followed_ = nullptr;
    std::size_t served_ = 0;
    std::size_t missing_ = 0;
    std::size_t bytes_sent_ = 0;
    std::size_t bytes_received_ = 0;
    bool outgrows_cache_;
    bool gathering_ = false;
    bool direct_to_target_ = false;
    bool in_library_ = false;
    bool done_ = false;
};

}  // namespace tutti::detail

// The short way for a small call in shared memory, whose time would else go mostly into keeping track of its steps.
#pragma once

#include <cstddef>
#include <span>

#include "tutti/core/copy.hpp"
#include "tutti/engine/issued_call.hpp"
#include "tutti/engine/workspace.hpp"
#include "tutti/link/shm_link.hpp"

namespace tutti::detail {

/// Runs a program that `is_single_round`: all its sends, and then all its receives. It stops between two tasks at
/// anything out of the ordinary, such as a full queue, a late rank or a header that differs, and an `execution` goes on
/// from there. That works because shared memory copies what it sends, and gives a piece again until that is released.
class single_round {
public:
    single_round(shm_link& via, const call& what, const program& steps, issued_call& issued)
        : via_(&via), what_(&what), steps_(&steps), issued_(&issued) {}

    /// These two return whether all such tasks are done. When they are held up they call `wait()`, and stop unless it
    /// returns true.
    template <class Wait>
    bool send(Wait wait) {
        for (const task& next : steps_->sends().tasks) {
            const std::span data(address(next, next.reads), next.last.bytes);
            while (!via_->try_send({issued_->way, next.ranks, issued_->header_of(next, 1), data})) {
                if (!wait()) return false;
            }
            ++issued_->sends_done;
        }
        return issued_->has_sent_all = true;
    }

    template <class Wait>
    bool receive(group_state& state, workspace& memory, Wait wait) {
        for (const task& next : steps_->receives().tasks) {
            if (!gather(next, memory, wait)) return false;
            const std::size_t count = next.ranks.size();
            std::byte* const target = address(next, next.writes);
            if (count > 1) {
                memory.reduce(reducer_of(*what_), issued_->print, state.members().size(), target, count,
                              next.last.bytes);
            } else if (target != memory.sources[0]) {
                next.own < 0 ? copy_with_prefetch(target, memory.sources[0], next.last.bytes)
                             : copy_bytes(target, memory.sources[0], next.last.bytes);
            }
            for (std::size_t i = 0; i < count; ++i) {
                if (static_cast<int>(i) == next.own) continue;
                via_->release({issued_->way, next.ranks[i]});
                state.count_received(next.ranks[i], next.last.bytes);
            }
            ++issued_->receives_done;
        }
        return true;
    }

private:
    [[nodiscard]] std::byte* address(const task& step, space place) const {
        std::byte* const buffer = place == space::input ? const_cast<std::byte*>(what_->in.data()) : what_->out.data();
        return buffer + step.origin[index_of(place)] + step.last.offset;
    }

    template <class Wait>
    bool gather(const task& next, workspace& memory, Wait wait) {
        for (std::size_t i = 0; i < next.ranks.size(); ++i) {
            if (static_cast<int>(i) == next.own) {
                memory.source_weights[i] = 1;
                memory.sources[i] = address(next, next.reads);
                continue;
            }
            arrival found;
            const route from{issued_->way, next.ranks[i]};
            while (via_->expect(from, next.last.bytes), !via_->try_receive(from, {}, found)) {
                if (!wait()) return false;
            }
            if (!issued_->matches(next, next.last.bytes, found)) return false;
            memory.source_weights[i] = found.label.weight;
            memory.sources[i] = found.data.data();
        }
        return true;
    }

    shm_link* via_;
    const call* what_;
    const program* steps_;
    issued_call* issued_;
};

}  // namespace tutti::detail

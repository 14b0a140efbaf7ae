#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/control/group_state.hpp"
#include "tutti/core/call.hpp"
#include "tutti/link/transport.hpp"
#include "tutti/plan/plan_cache.hpp"

namespace tutti::detail {

/// A call that has its number, and so must be made.
struct issued_call {
    issued_call(group_state& state, const call& what, const call_shape& shape, const plan& how)
        : id(what.stands_for != nullptr ? *what.stands_for : signature_of(what, shape.block_bytes, how)),
          way(is_pair(what.kind) ? lane::pair : lane::collective),
          unsent_bytes(what.stands_for != nullptr || how.delegated ? id.block_bytes : 0) {
        state.issue(id);
        print = id.fingerprint_with(what.tag);
    }

    /// The header of a task's pieces. Steps that stand for work done elsewhere move no data, and yet must show a
    /// difference in length.
    [[nodiscard]] envelope header_of(const task& step, std::uint32_t weight) const {
        return {print, weight, step.block_bytes + unsent_bytes};
    }

    /// Whether a piece that has come is one of so many bytes for that task of this call.
    [[nodiscard]] bool matches(const task& step, std::size_t bytes, const arrival& found) const {
        return found.label.call == print && found.label.block_bytes == step.block_bytes + unsent_bytes &&
               found.data.size() == bytes;
    }

    signature id;
    fingerprint print{};
    lane way;
    std::size_t unsent_bytes;
    // The tasks that `single_round` has done already.
    std::size_t sends_done = 0;
    std::size_t receives_done = 0;
    bool has_sent_all = false;
};

}  // namespace tutti::detail

#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "tutti/engine/completion.hpp"
#include "tutti/engine/execution.hpp"

namespace tutti::detail {

/// A call in the background, with all that it needs until it ends.
struct async_call : completion {
    explicit async_call(completion_handlers with) : handlers(std::move(with)) {}

    /// Gives the call its number, so it must then be made.
    void prepare(link_table& links, group_state& state, const call& what, const call_shape& shape, const plan& how) {
        prepare(links, state, what, how, issued_call(state, what, shape, how));
    }

    void prepare(link_table& links, group_state& state, const call& what, const plan& how, const issued_call& issued) {
        steps = how.steps;
        peer = what.root;
        run.emplace(links, state, what, how, issued);
    }

    completion_handlers handlers;
    std::shared_ptr<const program> steps;
    std::optional<execution> run;  ///< empty for a receive by tag, until a message matches it
    std::optional<call> wanted;    ///< that receive
    workspace memory;              ///< a send or a receive needs little, and runs beside others
};

}  // namespace tutti::detail

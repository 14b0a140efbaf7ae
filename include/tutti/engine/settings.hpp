// The options that a new world runs with, and the engine for a transport that the user brings.
#pragma once

#include <memory>
#include <string>
#include <utility>

#include "tutti/algorithm/catalog.hpp"
#include "tutti/core/options.hpp"
#include "tutti/engine/engine.hpp"

namespace tutti::detail {

/// Refuses a bad setting before any rank waits for another.
[[gnu::cold]] inline options effective_options(const options& given, const environment& variables) {
    options settings = with_variables(given, variables);
    find_algorithm(settings.algorithm);
    for (const std::string& warning : unknown_variables(variables)) log(settings.log, log_level::warn, warning);
    return settings;
}

/// Nothing is known of where such ranks run, so each counts as a host of its own that may share its core.
template <class Transport>
std::unique_ptr<engine<Transport>> engine_over(Transport wire, const options& given) {
    group_shape shape{wire.rank(), wire.size()};
    if (shape.rank < 0 || shape.rank >= shape.size) fail("the transport is rank ", shape.rank, " of ", shape.size);
    shape.crowded = true;
    shape.local_ranks = {shape.rank};
    shape.pair_piece = lean_vector<std::size_t>::filled(static_cast<std::size_t>(shape.size), network_piece);
    return std::make_unique<engine<Transport>>(std::move(wire), shape, group_links{},
                                               effective_options(given, environment::of_this_process()));
}

}  // namespace tutti::detail

// Algorithms with their type erased, and the built-in ones by name.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <string_view>

#include "tutti/algorithm/direct.hpp"
#include "tutti/algorithm/recursive.hpp"
#include "tutti/algorithm/ring.hpp"
#include "tutti/algorithm/tree.hpp"
#include "tutti/core/envelope.hpp"
#include "tutti/core/options.hpp"

namespace tutti {

/// As a call's algorithm: leave the choice to TUTTI_ALGORITHM, or to the planner.
struct automatic {};

namespace detail {

/// Writes the form of `Algorithm` for one collective. Returns void where it has one, which is how `has_form` asks.
template <class Algorithm, call_kind Kind>
auto write_form(schedule& s, group g, extent d, [[maybe_unused]] int root) {
    using enum call_kind;
    // A barrier is an all-reduce of nothing: each rank's result still depends on every other rank.
    if constexpr ((Kind == all_reduce || Kind == barrier) && requires { Algorithm::all_reduce(s, g, d); }) {
        Algorithm::all_reduce(s, g, d);
    } else if constexpr (Kind == reduce && requires { Algorithm::reduce(s, g, d, root); }) {
        Algorithm::reduce(s, g, d, root);
    } else if constexpr (Kind == reduce_scatter && requires { Algorithm::reduce_scatter(s, g, d); }) {
        Algorithm::reduce_scatter(s, g, d);
    } else if constexpr (Kind == broadcast && requires { Algorithm::broadcast(s, g, d, root); }) {
        Algorithm::broadcast(s, g, d, root);
    } else if constexpr (Kind == all_gather && requires { Algorithm::all_gather(s, g, d); }) {
        Algorithm::all_gather(s, g, d);
    } else if constexpr (Kind == gather && requires { Algorithm::gather(s, g, d, root); }) {
        Algorithm::gather(s, g, d, root);
    } else if constexpr (Kind == scatter && requires { Algorithm::scatter(s, g, d, root); }) {
        Algorithm::scatter(s, g, d, root);
    } else if constexpr (Kind == all_to_all && requires { Algorithm::all_to_all(s, g, d); }) {
        Algorithm::all_to_all(s, g, d);
    } else {
        return false;
    }
}

template <class Algorithm, call_kind Kind>
concept has_form = requires(schedule& s, group g, extent d) {
    { write_form<Algorithm, Kind>(s, g, d, 0) } -> std::same_as<void>;
};

using form_writer = void (*)(schedule&, group, extent, int root);

inline constexpr std::size_t collective_kinds = static_cast<std::size_t>(call_kind::barrier) + 1;

struct algorithm_entry {
    std::string_view name;
    std::uint8_t id;  ///< goes into fingerprints; 0 for any of the user's own
    std::array<form_writer, collective_kinds> forms;
    /// Bit k is set where, in collective k, no message holds more than one p-th of the data.
    std::uint32_t sends_parts;

    [[nodiscard]] constexpr form_writer form(call_kind kind) const { return forms[static_cast<std::size_t>(kind)]; }
};

constexpr std::uint32_t bit_of(call_kind kind) { return 1U << static_cast<unsigned>(kind); }

template <class Algorithm, call_kind Kind>
consteval form_writer form_or_null() {
    if constexpr (has_form<Algorithm, Kind>) {
        return write_form<Algorithm, Kind>;
    } else {
        return nullptr;
    }
}

template <class Algorithm>
consteval algorithm_entry make_entry(std::string_view name, std::uint8_t id, std::uint32_t sends_parts = 0) {
    return [&]<std::size_t... Kind>(std::index_sequence<Kind...>) consteval {
        return algorithm_entry{name, id, {form_or_null<Algorithm, static_cast<call_kind>(Kind)>()...}, sends_parts};
    }(std::make_index_sequence<collective_kinds>());
}

template <class Algorithm>
inline constexpr algorithm_entry entry_of = make_entry<Algorithm>("own algorithm", 0);

template <>
inline constexpr algorithm_entry entry_of<one_step> = make_entry<one_step>("one_step", 1);
template <>
inline constexpr algorithm_entry entry_of<two_step> = make_entry<two_step>(
    "two_step", 2, bit_of(call_kind::all_reduce) | bit_of(call_kind::reduce) | bit_of(call_kind::broadcast));
template <>
inline constexpr algorithm_entry entry_of<ring> = make_entry<ring>("ring", 3, bit_of(call_kind::all_reduce));
template <>
inline constexpr algorithm_entry entry_of<tree> = make_entry<tree>("tree", 4);
template <>
inline constexpr algorithm_entry entry_of<recursive_doubling> = make_entry<recursive_doubling>("recursive_doubling", 5);
template <>
inline constexpr algorithm_entry entry_of<recursive_halving> = make_entry<recursive_halving>("recursive_halving", 6);

inline constexpr std::array builtin_algorithms{
    &entry_of<one_step>, &entry_of<two_step>,           &entry_of<ring>,
    &entry_of<tree>,     &entry_of<recursive_doubling>, &entry_of<recursive_halving>,
};

/// Null for "auto"; an error for a name that is not known.
[[gnu::cold]] inline const algorithm_entry* find_algorithm(std::string_view name) {
    std::array<std::string_view, builtin_algorithms.size() + 1> names{"auto"};
    for (std::size_t i = 0; i < builtin_algorithms.size(); ++i) names[i + 1] = builtin_algorithms[i]->name;
    const std::size_t found = one_of("TUTTI_ALGORITHM", name, names);
    return found == 0 ? nullptr : builtin_algorithms[found - 1];
}

inline std::string_view algorithm_name(std::uint8_t id) {
    for (const algorithm_entry* entry : builtin_algorithms) {
        if (entry->id == id) return entry->name;
    }
    return "own algorithm";
}

}  // namespace detail
}  // namespace tutti

// Algorithms with their type erased, and the built-in ones by name.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "tutti/algorithm/direct.hpp"
#include "tutti/algorithm/recursive.hpp"
#include "tutti/algorithm/ring.hpp"
#include "tutti/algorithm/tree.hpp"
#include "tutti/core/call_kind.hpp"

namespace tutti::detail {

/// One algorithm's form of one collective: a function with a root, or one without, or neither if it has none.
struct form {
    void (*plain)(schedule&, group, extent) = nullptr;
    void (*rooted)(schedule&, group, extent, int) = nullptr;
    bool exists = false;

    void operator()(schedule& steps, group ranks, extent data, int root) const {
        rooted != nullptr ? rooted(steps, ranks, data, root) : plain(steps, ranks, data);
    }

    friend bool operator==(const form&, const form&) = default;
};

template <class A>
consteval form plain_form_of(call_kind kind) {
    using enum call_kind;
    // A barrier is an all-reduce of nothing: each rank's result still depends on every other rank.
    if constexpr (requires { form{A::all_reduce}; }) {
        if (kind == all_reduce || kind == barrier) return {A::all_reduce, nullptr, true};
    }
    if constexpr (requires { form{A::reduce_scatter}; }) {
        if (kind == reduce_scatter) return {A::reduce_scatter, nullptr, true};
    }
    if constexpr (requires { form{A::all_gather}; }) {
        if (kind == all_gather) return {A::all_gather, nullptr, true};
    }
    if constexpr (requires { form{A::all_to_all}; }) {
        if (kind == all_to_all) return {A::all_to_all, nullptr, true};
    }
    if constexpr (requires { form{A::scan}; }) {
        if (kind == scan) return {A::scan, nullptr, true};
    }
    if constexpr (requires { form{A::exclusive_scan}; }) {
        if (kind == exclusive_scan) return {A::exclusive_scan, nullptr, true};
    }
    return {};
}

template <class A>
consteval form rooted_form_of(call_kind kind) {
    using enum call_kind;
    if constexpr (requires { form{nullptr, A::reduce}; }) {
        if (kind == reduce) return {nullptr, A::reduce, true};
    }
    if constexpr (requires { form{nullptr, A::broadcast}; }) {
        if (kind == broadcast) return {nullptr, A::broadcast, true};
    }
    if constexpr (requires { form{nullptr, A::gather}; }) {
        if (kind == gather) return {nullptr, A::gather, true};
    }
    if constexpr (requires { form{nullptr, A::scatter}; }) {
        if (kind == scatter) return {nullptr, A::scatter, true};
    }
    return {};
}

inline constexpr std::uint8_t own_algorithm_id = 15;

struct algorithm_entry {
    std::string_view name;
    std::uint8_t id;  ///< goes into fingerprints
    std::array<form, collective_kinds> forms;
    /// Bit k is set where, in collective k, no message holds more than one p-th of the data.
    std::uint32_t sends_parts;
    bool keeps_rank_order;  ///< alone it gets the ranks by their numbers, and not as the topology suggests

    [[nodiscard]] constexpr form form_for(call_kind kind) const { return forms[static_cast<std::size_t>(kind)]; }

    /// Whether it is `one_step` or `two_step`.
    [[nodiscard]] constexpr bool is_direct() const { return keeps_rank_order && id != own_algorithm_id; }

    /// A level of a hierarchy needs collectives that the user's own algorithm may lack.
    [[nodiscard]] constexpr const algorithm_entry& or_stand_in(call_kind kind) const;
};

template <class... Kinds>
constexpr std::uint32_t bit_of(Kinds... kinds) {
    return ((1U << static_cast<unsigned>(kinds)) | ...);
}

template <class Algorithm>
consteval algorithm_entry make_entry(std::string_view name, std::uint8_t id, std::uint32_t sends_parts = 0) {
    algorithm_entry entry{name, id, {}, sends_parts, std::derived_from<Algorithm, one_step> || id == own_algorithm_id};
    for (std::size_t index = 0; index < collective_kinds; ++index) {
        const auto kind = static_cast<call_kind>(index);
        entry.forms[index] = has_root(kind) ? rooted_form_of<Algorithm>(kind) : plain_form_of<Algorithm>(kind);
    }
    return entry;
}

inline constexpr std::uint32_t block_by_block =
    bit_of(call_kind::reduce_scatter, call_kind::all_gather, call_kind::gather);

/// Its constant `name`, or else that of its type, without the namespace.
template <class Algorithm>
consteval auto name_of_algorithm() {
    if constexpr (requires { typename std::bool_constant<std::string_view(Algorithm::name).empty()>; }) {
        return std::string_view(Algorithm::name);
    } else {
        std::string_view name = __PRETTY_FUNCTION__;  // ends with "= TYPE]"
        name = name.substr(0, name.size() - 1).substr(name.find("= ") + 2);
        const std::size_t scope = name.rfind("::", name.ends_with('>') ? name.find('<') : name.size());
        return scope == std::string_view::npos ? name : name.substr(scope + 2);
    }
}

template <class Algorithm>
inline constexpr algorithm_entry entry_of = make_entry<Algorithm>(name_of_algorithm<Algorithm>(), own_algorithm_id);

template <>
inline constexpr algorithm_entry entry_of<one_step> = make_entry<one_step>("one_step", 1, block_by_block);
template <>
inline constexpr algorithm_entry entry_of<two_step> = make_entry<two_step>(
    "two_step", 2, block_by_block | bit_of(call_kind::all_reduce, call_kind::reduce, call_kind::broadcast));
template <>
inline constexpr algorithm_entry entry_of<ring> =
    make_entry<ring>("ring", 3, block_by_block | bit_of(call_kind::all_reduce));
template <>
inline constexpr algorithm_entry entry_of<tree> = make_entry<tree>("tree", 4);
template <>
inline constexpr algorithm_entry entry_of<recursive_doubling> = make_entry<recursive_doubling>("recursive_doubling", 5);
template <>
inline constexpr algorithm_entry entry_of<recursive_halving> = make_entry<recursive_halving>("recursive_halving", 6);

constexpr const algorithm_entry& algorithm_entry::or_stand_in(call_kind kind) const {
    return form_for(kind).exists ? *this : entry_of<one_step>;
}

/// What the algorithm, or its stand-in, has the rank at `ranks.self()` do.
inline step_list write_steps(const algorithm_entry& algorithm, call_kind kind, group ranks, extent data, int root) {
    step_list written{ranks[ranks.self()], 0, {}};
    schedule steps(written);
    algorithm.or_stand_in(kind).form_for(kind)(steps, ranks, data, root);
    return written;
}

/// In the order of their ids.
inline constexpr std::array builtin_algorithms{
    &entry_of<one_step>, &entry_of<two_step>,           &entry_of<ring>,
    &entry_of<tree>,     &entry_of<recursive_doubling>, &entry_of<recursive_halving>,
};

/// Null for a name that is not known.
inline const algorithm_entry* find_algorithm(std::string_view name) {
    for (const algorithm_entry* entry : builtin_algorithms) {
        if (entry->name == name) return entry;
    }
    return nullptr;
}

}  // namespace tutti::detail

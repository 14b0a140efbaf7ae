// What runs a collective: one algorithm, or one for each level of a hierarchy.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "tutti/algorithm/catalog.hpp"
#include "tutti/core/error.hpp"

namespace tutti {

/// As a call's algorithm: leave the choice to TUTTI_ALGORITHM, or to the planner.
struct automatic {};

/// `Inner` inside each group of ranks and `Outer` between the groups, where every rank carries a share of what leaves
/// its group. The groups are the hosts, or on one host the NVLink islands. Nested, in either place, it names three
/// algorithms: inside each island, between the islands of a host, and between the hosts.
template <class Inner, class Outer>
struct hierarchical {};

namespace detail {

namespace no_adl {

/// As a call's algorithm: the whole collective of the library under the transport.
struct library_collective {};

/// As a call's algorithm: `Algorithm`, by the kernel over peer memory wherever that can run it.
template <class Algorithm>
struct over_peer_memory {};

}  // namespace no_adl
using no_adl::library_collective;
using no_adl::over_peer_memory;

struct method {
    static constexpr std::size_t most_levels = 3;
    static constexpr unsigned own_flag = 1U << 15;
    // Two bits of an id say what runs it, if not the schedule alone.
    static constexpr unsigned by_mpi_itself = 1U << 13, by_nccl_itself = 2U << 13, by_peer_kernel = 3U << 13;

    std::array<const algorithm_entry*, most_levels> levels{};  ///< from the innermost
    std::size_t depth = 0;
    bool by_leaders = false;  ///< one rank of each group carries all that leaves it, which takes fewer messages
    bool delegated = false;   ///< to MPI or NCCL; it has no levels
    bool by_nccl = false;
    bool over_peers = false;  ///< the kernel over peer memory runs the innermost level

    [[nodiscard]] constexpr const algorithm_entry& outermost() const { return *levels[depth - 1]; }

    [[nodiscard]] constexpr bool has_own_algorithm() const {
        bool found = false;
        for (std::size_t level = 0; level < depth; ++level) found = found || levels[level]->id == own_algorithm_id;
        return found;
    }

    /// Goes into fingerprints: four bits for each level, and then the flags. With an algorithm of the user's, it is a
    /// checksum of the names under a flag of its own.
    [[nodiscard]] std::uint16_t id() const {
        if (has_own_algorithm()) return static_cast<std::uint16_t>(short_digest(name()) | own_flag);
        unsigned bits = (by_leaders ? 1U << 12 : 0) | (over_peers ? by_peer_kernel : 0);
        if (delegated) bits |= by_nccl ? by_nccl_itself : by_mpi_itself;
        for (std::size_t level = 0; level < depth; ++level) bits |= unsigned{levels[level]->id} << (4 * level);
        return static_cast<std::uint16_t>(bits);
    }

    /// In the form that `find_method` reads.
    [[nodiscard]] std::string name() const {
        if (delegated) return by_nccl ? "nccl" : "mpi";
        std::string names;
        for (std::size_t level = 0; level < depth; ++level) names += concat(level == 0 ? "" : ",", levels[level]->name);
        if (depth > 1) names = concat(by_leaders ? "leaders<" : "hierarchical<", names, ">");
        return over_peers ? concat("peer<", names, ">") : names;
    }

    friend bool operator==(const method&, const method&) = default;
};

template <class Algorithm>
inline constexpr method method_of{{&entry_of<Algorithm>}, 1};

template <class Inner, class Outer>
consteval method nest() {
    static_assert(method_of<Inner>.depth + method_of<Outer>.depth <= method::most_levels,
                  "tutti: a hierarchy has three levels at most: island, host and cluster");
    static_assert(!method_of<Inner>.delegated && !method_of<Outer>.delegated,
                  "tutti: the MPI library's own collective cannot be a level of a hierarchy");
    method both = method_of<Inner>;
    for (std::size_t level = 0; level < method_of<Outer>.depth && both.depth < method::most_levels; ++level) {
        both.levels[both.depth++] = method_of<Outer>.levels[level];
    }
    return both;
}

template <class Inner, class Outer>
inline constexpr method method_of<hierarchical<Inner, Outer>> = nest<Inner, Outer>();

template <>
inline constexpr method method_of<library_collective>{.delegated = true};

constexpr method with_peer_memory(method how) {
    how.over_peers = !how.delegated;
    return how;
}

template <class Algorithm>
inline constexpr method method_of<over_peer_memory<Algorithm>> = with_peer_memory(method_of<Algorithm>);

/// NCCL's own collective, which only GPU memory can have.
inline constexpr method nccl_method{.delegated = true, .by_nccl = true};

/// For an id from another rank.
inline std::string method_name(std::uint16_t id) {
    if (id >= method::own_flag) return concat("an algorithm of the program's, whose name has the checksum ", id);
    const unsigned runner = id & method::by_peer_kernel;
    method named{.by_leaders = (id & 1U << 12) != 0,
                 .delegated = runner == method::by_mpi_itself || runner == method::by_nccl_itself,
                 .by_nccl = runner == method::by_nccl_itself,
                 .over_peers = runner == method::by_peer_kernel};
    for (unsigned rest = id & 0xfffU; (rest & 0xfU) - 1 < builtin_algorithms.size(); rest >>= 4)
        named.levels[named.depth++] = builtin_algorithms[(rest & 0xfU) - 1];
    return named.name();
}

/// What TUTTI_ALGORITHM asks for.
struct method_request {
    enum class kind : std::uint8_t { any, any_hierarchy, exactly } wants = kind::any;
    method exact{};
    bool nccl = false;  ///< wherever it can, and elsewhere `any`
};

/// Reads "ring", "hierarchical", "hierarchical<ring, tree>" as C++ has it, or "ring+tree", which a shell leaves alone.
inline method_request find_method(std::string_view name, std::string_view setting = "TUTTI_ALGORITHM") {
    using enum method_request::kind;
    std::string words = normalise(name);
    if (words == "auto") return {any};
    if (words == "nccl") return {any, {}, true};
    if (words == "hierarchical") return {any_hierarchy};
    if (words == "mpi") return {exactly, method_of<library_collective>};
    for (char& c : words) c = std::string_view("<>,+").find(c) == std::string_view::npos ? c : ' ';

    method named;
    bool nested = false;
    bool understood = true;
    for (const std::string_view word : split(words, ' ')) {
        if (word == "hierarchical" || word == "leaders") {
            nested = true;
            named.by_leaders = named.by_leaders || word == "leaders";
        } else if (word == "peer") {
            named.over_peers = true;
        } else if (const algorithm_entry* found = find_algorithm(word);
                   found != nullptr && named.depth < method::most_levels) {
            named.levels[named.depth++] = found;
        } else {
            understood = understood && word.empty();
        }
    }
    if (understood && named.depth >= (nested ? 2 : 1) && (!named.over_peers || named.levels[0]->is_direct()))
        return {exactly, named};
    std::string listed;
    for (const algorithm_entry* entry : builtin_algorithms) listed += concat(entry->name, ", ");
    fail_usage(setting, " is \"", name, "\", but must be one of: auto, ", listed,
               "mpi, nccl, hierarchical, or two or three algorithms from the inside out, as in ring+tree");
}

}  // namespace detail
}  // namespace tutti

#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "tutti/core/lists.hpp"

namespace tutti::detail {

/// A group's ranks in an order in which each island is a run, and each host a run of islands.
struct rank_layout {
    struct division {
        std::string_view name;  ///< of one of its parts
        std::vector<int> starts;
    };

    std::vector<int> order;
    std::vector<int> island_starts;  ///< positions in `order`, from 0, and then its size
    std::vector<int> host_starts;    ///< likewise
    /// Caches, NUMA nodes and sockets, from the finest, if those take the place of islands. The last has their starts.
    std::vector<division> by_processor{};

    [[nodiscard]] int size() const { return static_cast<int>(order.size()); }
    [[nodiscard]] int islands() const { return static_cast<int>(island_starts.size()) - 1; }
    [[nodiscard]] int hosts() const { return static_cast<int>(host_starts.size()) - 1; }
    [[nodiscard]] std::span<const int> in_island(int island) const { return run(island_starts, island); }
    [[nodiscard]] std::span<const int> on_host(int host) const { return run(host_starts, host); }

private:
    [[nodiscard]] std::span<const int> run(const std::vector<int>& starts, int index) const {
        const auto at = static_cast<std::size_t>(index);
        return {order.data() + starts[at], order.data() + starts[at + 1]};
    }
};

}  // namespace tutti::detail

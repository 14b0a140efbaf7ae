#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <memory>
#include <span>
#include <tutti/link/shm_link.hpp>
#include <vector>

#include "support/catch.hpp"

namespace test {

/// The links of one host's ranks, on one thread and one mapping.
class linked_ranks {
public:
    using shm_link = tutti::detail::shm_link;

    explicit linked_ranks(const std::vector<int>& nodes) {
        std::vector<shm_link::neighbour> all;
        all.reserve(nodes.size());
        for (const int node : nodes)
            all.push_back({static_cast<int>(all.size()), std::make_shared<tutti::detail::doorbell>(), node});
        const auto memory =
            tutti::detail::make_shared_memory(tutti::detail::shm_segment::bytes_for(nodes.size())).mapping;
        for (const shm_link::neighbour& each : all)
            links_.emplace_back(each.rank, static_cast<int>(all.size()), all, memory);
    }

    shm_link& operator[](int rank) { return links_[static_cast<std::size_t>(rank)]; }

    bool send(int from, const std::vector<int>& to, std::span<const std::byte> data) {
        return (*this)[from].try_send({tutti::lane::collective, to, {}, data});
    }

    /// Returns where it lay.
    const std::byte* receive(int at, int from, std::span<const std::byte> expected) {
        tutti::arrival found;
        REQUIRE((*this)[at].try_receive({tutti::lane::collective, from}, {}, found));
        REQUIRE(std::ranges::equal(found.data, expected));
        (*this)[at].release({tutti::lane::collective, from});
        return found.data.data();
    }

    const std::byte* pass(int from, int to, std::span<const std::byte> data) {
        REQUIRE(send(from, {to}, data));
        return receive(to, from, data);
    }

private:
    std::deque<shm_link> links_;
};

}  // namespace test

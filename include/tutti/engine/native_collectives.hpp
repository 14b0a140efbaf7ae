// The two collectives that make things, split and allocate. Each hands memory round before a barrier and picks it up
// after, so a rank that is late or gone is dealt with as in any other call.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "tutti/core/lean_vector.hpp"
#include "tutti/engine/native_group.hpp"

namespace tutti::detail {

using native_engine = engine<native_transport>;

inline void barrier(native_engine& group, call_kind part_of) {
    group.run(call{.shape = {.kind = call_kind::barrier}, .part_of = part_of});
}

[[gnu::cold]] inline std::unique_ptr<native_engine> split_group(native_engine& parent,
                                                                const std::shared_ptr<session>& home, int colour,
                                                                int key) {
    struct wish {
        int colour;
        int key;
        std::uint64_t group_number;
    };
    const group_links& links = parent.books().links();
    const auto [number, box] = home->control().room().open_inbox();
    const wish own{colour, key, number};
    lean_vector<wish> wishes(links.members.size());
    parent.run(call{.shape = {.block_bytes = sizeof own, .kind = call_kind::all_gather},
                    .input = reinterpret_cast<const std::byte*>(&own),
                    .output = reinterpret_cast<std::byte*>(wishes.data()),
                    .part_of = call_kind::split});

    // Sorts by key, then by rank in the parent, which stays in the low half.
    lean_vector<std::uint64_t> order;
    for (std::size_t rank = 0; rank < wishes.size(); ++rank) {
        const auto place = static_cast<std::uint64_t>(std::int64_t{wishes[rank].key} - INT32_MIN);
        if (wishes[rank].colour == colour) order.push_back(place << 32 | rank);
    }
    std::sort(order.begin(), order.end());
    lean_vector<member> members;
    for (std::uint64_t& rank : order) {
        rank &= UINT32_MAX;
        members.push_back({links.members[rank].world_rank, wishes[rank].group_number, {}});
    }

    group_draft draft(home, std::move(members), box);
    const auto in_parent = [&](int rank) { return static_cast<int>(order[static_cast<std::size_t>(rank)]); };
    const int maker = draft.neighbours().front().rank;
    memory_offer segment;
    if (maker == draft.rank()) {
        segment = parent.or_fail_group([&] { return make_shared_memory(draft.segment_bytes()); });
        for (const auto& other : draft.neighbours()) {
            if (other.rank != maker) parent.books().offer(in_parent(other.rank), segment);
        }
    }
    barrier(parent, call_kind::split);
    return parent.or_fail_group([&] {
        return draft.finish(segment.mapping ? segment.mapping : await_memory(links, in_parent(maker), parent.timeout()),
                            parent.timeout());
    });
}

[[gnu::cold]] inline shm_allocation allocate_shared(native_engine& group, const session& home, std::size_t count,
                                                    std::size_t element_bytes) {
    const int self = group.shape().rank;
    const group_links& links = group.books().links();
    std::vector<int> neighbours;
    for (const int rank : group.shape().local_ranks) {
        if (home.connection(links.members[static_cast<std::size_t>(rank)].world_rank) == nullptr)
            neighbours.push_back(rank);
    }
    group.books().throw_if_failed();
    const memory_offer own = group.or_fail_group([&] {
        const std::size_t installed = installed_memory();
        if (count > installed / element_bytes) {
            fail("cannot allocate ", count, " elements of ", element_bytes, " bytes: its host has ", installed,
                 " bytes");
        }
        return make_shared_memory(shm_allocation::bytes_for(count * element_bytes));
    });
    for (const int rank : neighbours) {
        if (rank != self) group.books().offer(rank, own);
    }
    barrier(group, call_kind::allocate);

    lean_vector<shm_allocation> buffers;
    buffers.reserve(neighbours.size());
    for (const int rank : neighbours) {
        const auto take = [&] { return await_memory(links, rank, group.timeout()); };
        buffers.push_back(shm_allocation(rank == self ? own.mapping : group.or_fail_group(take)));
    }
    group.with_transport([&](native_transport& wire) { wire.allocations().add(std::move(buffers)); });
    // A neighbour must know the buffer before it is lent, also by a send that a pending receive takes at once.
    barrier(group, call_kind::allocate);
    return shm_allocation(own.mapping);
}

}  // namespace tutti::detail

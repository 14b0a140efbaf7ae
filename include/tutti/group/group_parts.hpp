// What a group is made of. Start-up, `split`, `shrink` and `compose` each put these together.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "tutti/control/group_state.hpp"
#include "tutti/group/any_group.hpp"
#include "tutti/link/link_table.hpp"
#include "tutti/os/worker_pool.hpp"
#include "tutti/plan/shape.hpp"

namespace tutti::detail {

inline group_position position_in(const group_shape& shape) {
    const rank_locality& own = shape.locality_of(shape.rank);
    const int first_on_node = *std::find_if(shape.local_ranks.begin(), shape.local_ranks.end(), [&](int rank) {
        return rank == shape.rank || (own.processor.node != processor_place::none &&
                                      shape.locality_of(rank).processor.node == own.processor.node);
    });
    return {shape.rank, shape.size, shape.local_rank(), static_cast<int>(shape.local_ranks.size()),
            own.host,   own.island, first_on_node};
}

struct group_parts {
    std::unique_ptr<group_state> state;
    link_table links;
    group_shape shape;
    std::shared_ptr<worker_pool> workers = std::make_shared<worker_pool>();

    /// With no links yet.
    group_parts(group_members members, group_shape described, log_level log,
                std::shared_ptr<related_groups> related = std::make_shared<related_groups>())
        : state(std::make_unique<group_state>(std::move(members), log, std::move(related))),
          links(described.rank, described.size),
          shape(std::move(described)) {}

    [[nodiscard]] const group_members& members() const { return state->members(); }

    /// Those of the group of `ranks`, in that order. Its members must meet before they call `try_connect`.
    [[nodiscard]] group_parts subset(std::uint64_t id, const std::vector<int>& ranks, log_level log) const {
        group_parts part(members().subset(id, ranks), part_of(shape, ranks), log, state->related());
        part.workers = workers;
        part.links.inherit(links, part.members(), ranks);
        return part;
    }

    /// Returns a rank that some link still waits for, or nothing.
    [[nodiscard]] std::optional<int> try_connect() const {
        for (const std::unique_ptr<link>& each : links.all()) {
            if (const std::optional<int> awaited = each->try_connect(members())) return awaited;
        }
        return std::nullopt;
    }
};

/// Repeats `attempt`, which returns the rank of `members` whose shared memory it still needs, or nothing. That rank has
/// just passed a barrier of `parent`, so the wait is short unless it has failed since. Then `parent` fails too.
template <class Attempt>
void await_memory(group_state& parent, const group_members& members, duration timeout, Attempt attempt) {
    std::optional<fault> failure;
    for (running_deadline limit(timeout);;) {
        const std::uint32_t ticket = parent.bell().take_ticket();
        const std::optional<int> awaited = parent.or_fail(attempt);
        if (!awaited) return;
        if (failure) throw parent.fail(*failure);  // only now, as its memory comes before the report of its end
        parent.throw_if_failed();
        const std::vector<int> sender = members.to_world({*awaited});
        const goodbye* last = parent.members().box().goodbye_of(parent.members().from_world(sender).front());
        if (members.has_ended(*awaited) || limit.passed())
            failure = {.kind = limit.passed() ? error_kind::timeout : error_kind::died,
                       .ranks = sender,
                       .action = "did not hand over its shared memory"};
        if (last != nullptr && last->failed) failure = last->cause;
        parent.bell().sleep(ticket, std::chrono::milliseconds(2));
    }
}

}  // namespace tutti::detail

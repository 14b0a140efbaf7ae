// Two groups as one: who is in which inner group, how the planner sees that, and which links reach whom.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "tutti/core/lists.hpp"
#include "tutti/group/host_group.hpp"

namespace tutti::detail {

/// What a rank tells all others of its inner group.
struct inner_place {
    std::uint64_t group;  ///< a random name
    int rank;
    int size;
    int shm_domain;
    int island;
};

class composition {
public:
    /// `places` is in the outer group's order. Throws, on every rank alike, unless the inner groups partition it.
    composition(const group_shape& outer, std::vector<inner_place> places)
        : outer_(&outer), places_(std::move(places)), inner_ranks_(places_.size(), -1) {
        for (int rank = 0; rank < outer.size; ++rank) {
            const std::vector<int> group = ranks_where(outer.size, [&](int other) { return together(rank, other); });
            if (std::ssize(group) != at(rank).size) {
                throw error(error_kind::usage,
                            concat("compose: the inner communicator of ", name_ranks(group), " has ", at(rank).size,
                                   " ranks, but the outer one has ", group.size(), " of them",
                                   "\nThe inner communicators must divide the ranks of the outer one between them."),
                            group);
            }
            const std::vector<int> host =
                ranks_where(outer.size, [&](int other) { return same(&rank_locality::host, rank, other); });
            inside_hosts_ = inside_hosts_ && std::includes(host.begin(), host.end(), group.begin(), group.end());
            adds_level_ = adds_level_ || (group.size() > 1 && group != host);
            if (together(rank, outer.rank)) inner_ranks_[static_cast<std::size_t>(rank)] = at(rank).rank;
        }
    }

    /// For each rank: its number in this rank's inner group, or -1.
    [[nodiscard]] const std::vector<int>& inner_ranks() const { return inner_ranks_; }

    /// Inner groups that are the hosts, or single ranks, tell the planner nothing new, and leave the islands alone.
    [[nodiscard]] group_shape shape() const {
        std::vector<rank_locality> localities = outer_->localities;
        int hosts = 0;
        for (int rank = 0; rank < outer_->size; ++rank) {
            rank_locality& place = localities[static_cast<std::size_t>(rank)];
            const int leader = first_where([&](int other) { return together(rank, other); });
            place.shm_domain = first_where([&](int other) { return share_memory(rank, other); });
            if (adds_level_) place.island = leader;
            if (inside_hosts_) continue;
            place.host = leader == rank ? hosts++ : localities[static_cast<std::size_t>(leader)].host;
            place.gpu = no_part;
            place.processor = {};
            place.island =
                first_where([&](int other) { return together(rank, other) && at(other).island == at(rank).island; });
        }
        const job_facts unknown_hosts{std::vector<machine>(static_cast<std::size_t>(hosts)), outer_->job->tuning};
        return {outer_->rank, std::move(localities),
                inside_hosts_ ? outer_->job : std::make_shared<const job_facts>(unknown_hosts), outer_->network};
    }

    /// Control messages go the inner way where a thread takes them in there, or where there is no other.
    [[nodiscard]] std::vector<member> members(const group_members& inner, const group_members& outer) const {
        std::vector<member> all;
        for (int rank = 0; rank < outer.size(); ++rank) {
            member& chosen = all.emplace_back(outer.at(rank));
            const int near = inner_ranks_[static_cast<std::size_t>(rank)];
            if (near < 0 || (chosen.control && !inner.always_answers(near))) continue;
            if (chosen.process_name.empty()) chosen.process_name = inner.at(near).process_name;
            chosen.control = inner.at(near).control;
            chosen.address = inner.at(near).address;
        }
        return all;
    }

private:
    [[nodiscard]] const inner_place& at(int rank) const { return places_[static_cast<std::size_t>(rank)]; }
    [[nodiscard]] bool together(int a, int b) const { return at(a).group == at(b).group; }

    [[nodiscard]] bool same(int rank_locality::* set, int a, int b) const {
        return outer_->locality_of(a).*set == outer_->locality_of(b).*set;
    }

    [[nodiscard]] bool share_memory(int a, int b) const {
        return (together(a, b) && at(a).shm_domain == at(b).shm_domain) ||
               (inside_hosts_ && same(&rank_locality::shm_domain, a, b));
    }

    template <class Test>
    [[nodiscard]] int first_where(Test test) const {
        return ranks_where(outer_->size, test).front();
    }

    const group_shape* outer_;
    std::vector<inner_place> places_;
    std::vector<int> inner_ranks_;
    bool inside_hosts_ = true;
    bool adds_level_ = false;
};

/// Collective over both, which must not be used again.
inline group_ptr compose(host_group& inner, host_group& outer) {
    for (host_group* each : {&inner, &outer}) each->wait_until([&] { return each->is_idle(); }, deadline());
    const std::uint64_t name = group_bootstrap(inner, call_kind::split).all_gather_values(random_token()).front();
    const rank_locality& near = inner.shape().locality_of(inner.position.rank);
    group_bootstrap everyone(outer, call_kind::split);
    const std::vector<inner_place> places = everyone.all_gather_values(
        inner_place{name, inner.position.rank, inner.position.size, near.shm_domain, near.island});
    const composition whole(outer.shape(), places);

    group_parts made(
        {places.front().group, whole.members(inner.parts().members(), outer.parts().members()), outer.position.rank},
        whole.shape(), outer.settings().log, outer.state().related());
    outer.state().or_fail([&] {
        made.links.inherit(inner.parts().links, made.members(), whole.inner_ranks());
        made.links.inherit(outer.parts().links, made.members(), counting(outer.position.size));
    });
    everyone.barrier();
    await_memory(outer.state(), made.members(), outer.settings().timeout, [&] { return made.try_connect(); });
    return host_group::make(std::move(made), outer.settings());
}

}  // namespace tutti::detail

// One collective by one method on one layout of ranks: writes any rank's schedule from those of the method's
// algorithms.
//
// An all-reduce is a reduce-scatter in each group on the way up, an all-reduce at the top, and an all-gather in each
// group on the way down; the other collectives are parts of that. Above the first level the data runs in lanes, each
// between its own carriers. Lanes share their rounds, and within a round every rank takes them in the same order, so
// that they cannot block each other.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tutti/algorithm/levels.hpp"
#include "tutti/core/error.hpp"
#include "tutti/core/lists.hpp"

namespace tutti::detail {

/// "in round 2 rank 0"
inline std::string name_step(const step& one, int rank) { return concat("in round ", one.round, " rank ", rank); }

class schedule_generator {
public:
    /// One pass through one level.
    struct phase {
        enum class where : std::uint8_t { all_groups, with_root, without_root };

        std::size_t level;
        call_kind does;
        where in;
        int first_round;
        int rounds = 0;
    };

    schedule_generator(const method& how, call_kind kind, const rank_layout& ranks)
        : kind_(kind), order_(ranks.order), position_(order_.size()) {
        const bool by_rank = is_direct_move(kind) || is_scan(kind);
        const bool flat = how.depth == 1 || by_rank;
        if (flat && (how.outermost().keeps_rank_order || by_rank)) order_ = counting(size());
        for (int at = 0; at < size(); ++at) position_[static_cast<std::size_t>(rank_at(at))] = at;
        levels_ = levels_of(flat ? method{{&how.outermost()}, 1} : how, ranks);
        by_leaders_ = (how.by_leaders || kind == call_kind::barrier) && !has_blocks(kind) && levels_.size() > 1;
        if (by_leaders_) {
            shards_ = {{{0, block_units}}};
        } else {
            shards_ = has_blocks(kind) ? blocks_by_owner(levels_, order_) : equal_shares(levels_);
        }
        if (!levels_.empty()) add_phases();
    }

    [[nodiscard]] step_list steps_of(int rank, int root) const {
        step_list written{rank, rounds_, {}};
        for (const phase& each : phases_) add_lanes(written, each, position_of(rank), position_of(root));
        sort_by(written.steps, [](const step& s) { return s.round; });
        return written;
    }

    [[nodiscard]] call_kind kind() const { return kind_; }
    [[nodiscard]] int size() const { return static_cast<int>(order_.size()); }
    [[nodiscard]] int rounds() const { return rounds_; }
    [[nodiscard]] bool by_leaders() const { return by_leaders_; }
    [[nodiscard]] const std::vector<level>& levels() const { return levels_; }
    [[nodiscard]] const std::vector<phase>& phases() const { return phases_; }

    /// The ranks of its group at the first level, of which there must be one.
    [[nodiscard]] std::span<const int> innermost_group_of(int rank) const {
        const int group = levels_[0].group_of(position_of(rank));
        return {order_.begin() + levels_[0].first_of(group), order_.begin() + levels_[0].first_of(group + 1)};
    }

    /// No message holds more than one such part of a block.
    [[nodiscard]] std::size_t parts() const { return parts_; }

private:
    using enum phase::where;

    [[nodiscard]] int rank_at(int position) const { return order_[static_cast<std::size_t>(position)]; }
    [[nodiscard]] int position_of(int rank) const { return position_[static_cast<std::size_t>(rank)]; }

    void add_phases() {
        using enum call_kind;
        const std::size_t top = levels_.size() - 1;
        const bool all = kind_ == all_reduce || kind_ == barrier;
        for (std::size_t at = 0; at < top; ++at) {
            if (all || reduces(kind_)) add_phase(at, reduce_scatter, all_groups);
            if (kind_ == broadcast) add_phase(at, broadcast, with_root);
        }
        add_phase(top, kind_, all_groups);
        for (std::size_t at = top; at-- > 0;) {
            if (all || !reduces(kind_)) add_phase(at, all_gather, kind_ == broadcast ? without_root : all_groups);
            if (kind_ == reduce) add_phase(at, gather, with_root);
        }
    }

    /// Groups that need fewer rounds than the slowest of their level are idle for the rest.
    void add_phase(std::size_t at, call_kind does, phase::where in) {
        phase& added = phases_.emplace_back(phase{at, does, in, rounds_});
        const bool in_parts = (levels_[at].algorithm->sends_parts & bit_of(does)) != 0;
        // The built-in algorithms take as many rounds for one root as for another.
        const bool any_root = has_root(does) && levels_[at].algorithm->id == own_algorithm_id && levels_.size() > 1;
        std::size_t lanes = 1;
        for (std::size_t below = 0; below < at && !by_leaders_; ++below) {
            lanes *= static_cast<std::size_t>(levels_[below].largest());
        }
        std::size_t parts = has_blocks(kind_) || by_leaders_ ? 1 : ~std::size_t{0};
        for (const int units : levels_[at].sizes) {
            if (units == 1) continue;
            const std::vector<int> anyone = counting(units);
            for (int root = 0; root < (any_root ? units : 1); ++root) {
                added.rounds = std::max(added.rounds, write(added, {anyone, 0}, {0, block_units}, root).rounds);
            }
            parts = std::min(parts, lanes * (in_parts ? anyone.size() : 1));
        }
        rounds_ += added.rounds;
        parts_ = phases_.size() == 1 ? parts : std::min(parts_, parts);
    }

    /// What the level's algorithm has a rank do. For a collective on blocks, `data` is replaced by one block a member.
    [[nodiscard]] step_list write(const phase& pass, group members, extent data, int root) const {
        if (has_blocks(pass.does)) data = {0, block_units * static_cast<std::uint64_t>(members.size())};
        step_list written = write_steps(*levels_[pass.level].algorithm, pass.does, members, data, root);
        for (const step& each : written.steps) {
            if (!data.contains(each.data)) fail(name_step(each, written.self), " names an extent outside the data");
            if (has_blocks(pass.does) && (each.data.begin | each.data.end) % block_units != 0) {
                const std::uint64_t cut = each.data.begin % block_units != 0 ? each.data.begin : each.data.end;
                fail(name_step(each, written.self), " cuts block ", cut / block_units, " in two; ", name_of(pass.does),
                     " must move whole blocks");
            }
        }
        return written;
    }

    [[nodiscard]] int unit_of(int position, std::size_t at) const {
        for (std::size_t below = 0; below < at; ++below) position = levels_[below].group_of(position);
        return position;
    }

    /// The position of the rank that carries a shard for a unit of a level.
    [[nodiscard]] int carrier(int unit, std::size_t at, const shard& carried) const {
        while (at-- > 0) unit = levels_[at].first_of(unit) + carried.unit_at(at, levels_[at].size_of(unit));
        return unit;
    }

    void add_lanes(step_list& into, const phase& pass, int self, int root) const {
        const level& here = levels_[pass.level];
        const int unit = unit_of(self, pass.level);
        const int first = here.first_of(here.group_of(unit));
        std::vector<int> members(static_cast<std::size_t>(here.size_of(here.group_of(unit))));
        const int root_unit = unit_of(root, pass.level) - first;
        const bool has_the_root = root_unit >= 0 && root_unit < std::ssize(members);
        if (members.size() == 1 || pass.in == (has_the_root ? without_root : with_root)) return;

        for (auto carried = shards_.begin(), end = carried; carried != shards_.end(); carried = end) {
            while (end != shards_.end() &&
                   std::equal(carried->owner.data(), carried->owner.data() + pass.level, end->owner.data()))
                ++end;
            if (carrier(unit, pass.level, *carried) != self) continue;
            for (int i = 0; i < std::ssize(members); ++i) {
                members[static_cast<std::size_t>(i)] = rank_at(carrier(first + i, pass.level, *carried));
            }
            step_list own = write(pass, {members, unit - first}, {carried->data.begin, end[-1].data.end}, root_unit);
            if (levels_.size() == 1) into.rounds = own.rounds;
            if (levels_.size() > 1 && own.rounds > pass.rounds) {
                fail("the algorithm takes more rounds on rank ", own.self, " than on others");
            }
            for (step& each : own.steps) each.round += pass.first_round;
            if (has_blocks(pass.does)) {
                add_on_shares(into, own, shares_of({carried, end}, pass.level, members.size()));
            } else {
                for (step& each : own.steps) into.steps.push_back(std::move(each));
            }
        }
    }

    /// The stretches of a lane that fall to each member of a group. Blocks stay apart, as each may be a message.
    [[nodiscard]] std::vector<std::vector<extent>> shares_of(std::span<const shard> lane, std::size_t at,
                                                             std::size_t members) const {
        std::vector<std::vector<extent>> shares(members);
        for (const shard& each : lane) {
            std::vector<extent>& share = shares[static_cast<std::size_t>(each.unit_at(at, static_cast<int>(members)))];
            has_blocks(kind_) ? share.push_back(each.data) : append(share, each.data);
        }
        return shares;
    }

    static void append(std::vector<extent>& stretches, extent next) {
        if (!stretches.empty() && stretches.back().end == next.begin) {
            stretches.back().end = next.end;
        } else {
            stretches.push_back(next);
        }
    }

    /// Lets each member's share stand for its block. The whole algorithm runs on the first stretch of every share,
    /// then on the second: were a step repeated on the spot, its sender could wait for a rank that waits for it.
    static void add_on_shares(step_list& into, const step_list& on_blocks,
                              const std::vector<std::vector<extent>>& shares) {
        std::size_t layers = 0;
        for (const std::vector<extent>& share : shares) layers = std::max(layers, share.size());
        std::vector<extent> stretches;
        for (std::size_t layer = 0; layer < layers; ++layer) {
            for (const step& each : on_blocks.steps) {
                stretches.clear();
                for (std::uint64_t block = each.data.begin / block_units; block < each.data.end / block_units;
                     ++block) {
                    if (layer < shares[block].size()) append(stretches, shares[block][layer]);
                }
                for (const extent data : stretches) into.steps.push_back({each.sends, each.round, data, each.ranks});
            }
        }
    }

    call_kind kind_;
    std::vector<int> order_;
    std::vector<int> position_;
    std::vector<level> levels_;
    std::vector<shard> shards_;
    std::vector<phase> phases_;
    bool by_leaders_ = false;
    int rounds_ = 0;
    std::size_t parts_ = 1;
};

}  // namespace tutti::detail

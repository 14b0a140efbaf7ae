// From an algorithm's steps to actions: where each extent lies at each step.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "tutti/algorithm/schedule_generator.hpp"
#include "tutti/core/error.hpp"
#include "tutti/core/lists.hpp"
#include "tutti/plan/action.hpp"
#include "tutti/plan/buffer_extents.hpp"
#include "tutti/plan/cells.hpp"
#include "tutti/plan/conflicts.hpp"

namespace tutti::detail {

/// Follows the data through the steps. It starts in the input, which is never written; a result goes to the output
/// where the output covers it, and to scratch space where not.
class locator {
public:
    locator(call_kind kind, const cell_grid& grid, buffer_extents buffers, int self, std::vector<action>& into)
        : kind_(kind), grid_(&grid), buffers_(buffers), self_(self), into_(&into), cells_(grid.size()) {
        mark(buffers.input, space::input, no_action);
    }

    void add(step next) {
        action placed{std::move(next)};
        if (placed.sends || contains(placed.ranks, self_)) {
            const auto cells = grid_->cells_of(placed.data);
            if (!in_one_space(cells)) move(placed.data, space_for(placed.data), placed.round);
            placed.reads = cells_[cells.first].place;
            placed.producer = cells_[cells.first].producer;
            if (placed.reads == space::nowhere) lacks_data(placed.data, placed.round);
        }
        if (!placed.sends) {
            placed.writes = space_for(placed.data);
            mark(placed.data, placed.writes, static_cast<int>(into_->size()));
        }
        into_->push_back(std::move(placed));
    }

    void fill_output(int round) { move(buffers_.output, space::output, round); }

private:
    struct cell {
        space place = space::nowhere;
        int producer = no_action;
    };

    [[noreturn]] void lacks_data(extent data, int round) const {
        fail("in round ", round, " rank ", self_, " needs ", name_extent(kind_, data), ", which never reached it");
    }

    [[nodiscard]] space space_for(extent data) const {
        return buffers_.output.contains(data) ? space::output : space::scratch;
    }

    [[nodiscard]] bool in_one_space(cell_grid::run cells) const {
        for (std::size_t i = cells.first; i < cells.last; ++i) {
            if (cells_[i].place != cells_[cells.first].place) return false;
        }
        return true;
    }

    void mark(extent data, space place, int producer) {
        for (auto [i, last] = grid_->cells_of(data); i < last; ++i) cells_[i] = {place, producer};
    }

    /// Copies whatever part of `data` is elsewhere, a cell at a time: cells end where blocks that do not adjoin do.
    void move(extent data, space to, int round) {
        for (auto [i, last] = grid_->cells_of(data); i < last; ++i) {
            const cell found = cells_[i];
            const extent run = grid_->extent_of({i, i + 1});
            if (found.place == space::nowhere) lacks_data(run, round);
            if (found.place == to) continue;
            mark(run, to, static_cast<int>(into_->size()));
            into_->push_back({{false, round, run, {self_}}, found.place, to, found.producer});
        }
    }

    call_kind kind_;
    const cell_grid* grid_;
    buffer_extents buffers_;
    int self_;
    std::vector<action>* into_;
    std::vector<cell> cells_;
};

/// Refuses steps that would take the engine out of bounds. The checker judges the rest.
inline void check_ranks(const step_list& written, int size) {
    for (const step& each : written.steps) {
        for (const int rank : each.ranks) {
            if (rank < 0 || rank >= size)
                fail(name_step(each, written.self), " names rank ", rank, ", in a group of ", size);
            if (each.sends && rank == written.self) fail(name_step(each, rank), " sends to itself");
        }
    }
}

/// One step for each block that a step touches.
inline std::vector<step> cut_at_blocks(const std::vector<step>& steps) {
    std::vector<step> cut;
    for (const step& whole : steps) {
        for (std::uint64_t at = whole.data.begin; at < whole.data.end; at = cut.back().data.end) {
            cut.push_back(whole);
            cut.back().data = {at, std::min(whole.data.end, (at / block_units + 1) * block_units)};
        }
    }
    return cut;
}

/// How a call's buffers lie, as far as that changes its actions.
struct arrangement {
    bool in_place = false;
    bool blocks_adjoin = false;  ///< equal blocks that go in one piece, so that one message can carry several
};

inline action_list resolve(const schedule_generator& design, int self, int root, arrangement buffers) {
    const buffer_extents own = buffer_extents_of(design.kind(), self, design.size(), root);
    step_list written = design.steps_of(self, root);
    check_ranks(written, design.size());
    if (!buffers.blocks_adjoin) written.steps = cut_at_blocks(written.steps);

    std::vector<extent> extents{own.whole, own.input, own.output};
    for (const step& each : written.steps) extents.push_back(each.data);
    for (int block = 0; has_blocks(design.kind()) && !buffers.blocks_adjoin && block < design.size(); ++block) {
        extents.push_back(own.whole.part(block, design.size()));
    }
    const cell_grid grid(extents);

    action_list resolved{std::max(written.rounds, 1), {}};
    locator data(design.kind(), grid, own, self, resolved.actions);
    for (step& each : written.steps) data.add(std::move(each));
    data.fill_output(resolved.actions.empty() ? 0 : resolved.actions.back().round);
    find_zero_copy(resolved.actions, grid, buffers.in_place);
    find_waits(resolved.actions, grid, buffers.in_place);
    return resolved;
}

}  // namespace tutti::detail

// Proves an algorithm by running every rank's actions on symbols, under the least helpful transport there may be.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "tutti/algorithm/schedule_generator.hpp"
#include "tutti/core/error.hpp"
#include "tutti/plan/resolve.hpp"
#include "tutti/plan/symbols.hpp"

namespace tutti::detail {

/// A send ends only when its receiver has taken it, and a receiver takes only what its current receive asks for.
/// Slices are independent copies of the schedule in one order that all ranks share, so a proof for one slice, with
/// each message sent and received in the same round, holds for every element count.
class checker {
public:
    checker(const schedule_generator& design, int root, arrangement buffers)
        : kind_(design.kind()),
          size_(design.size()),
          root_(root),
          in_place_(buffers.in_place),
          ranks_(resolve_all(design, buffers)),
          grid_(all_extents()),
          symbols_(size_, grid_.size()) {}

    /// Throws an error that names the first fault found.
    void prove() {
        for (int rank = 0; rank < size_; ++rank) load_input(rank);
        while (!woken_.empty()) {
            const int rank = woken_.back();
            woken_.pop_back();
            state(rank).woken = false;
            while (try_send(rank) || try_receive(rank)) {}
        }
        for (int rank = 0; rank < size_; ++rank) require_finished(rank);
        for (int rank = 0; rank < size_; ++rank) require_right_output(rank);
    }

private:
    using values = std::vector<symbol>;

    struct rank_state {
        std::vector<action> actions;
        std::size_t send = 0;     // the first that is not done
        std::size_t receive = 0;  // likewise
        std::size_t delivered = 0;
        std::vector<values> received{};  // for each source of the current receive
        std::size_t missing = 0;
        values memory{};
        bool woken = false;
    };

    [[nodiscard]] std::vector<rank_state> resolve_all(const schedule_generator& design, arrangement buffers) const {
        std::vector<rank_state> ranks;
        int rounds = 0;
        for (int rank = 0; rank < size_; ++rank) {
            action_list resolved = resolve(design, rank, root_, buffers);
            if (rank > 0 && resolved.rounds != rounds) {
                fail("rank ", rank, " has ", resolved.rounds, " rounds, and rank 0 has ", rounds);
            }
            rounds = resolved.rounds;
            ranks.push_back({std::move(resolved.actions)});
        }
        return ranks;
    }

    [[nodiscard]] std::vector<extent> all_extents() const {
        std::vector<extent> extents;
        const std::size_t blocks = block_count(kind_, size_);
        extents.reserve(blocks);
        for (std::size_t block = 0; block < blocks; ++block)
            extents.push_back({block * block_units, (block + 1) * block_units});
        for (const rank_state& rank : ranks_) {
            for (const action& act : rank.actions) extents.push_back(act.data);
        }
        return extents;
    }

    [[nodiscard]] buffer_extents extents_of(int rank) const { return buffer_extents_of(kind_, rank, size_, root_); }
    rank_state& state(int rank) { return ranks_[static_cast<std::size_t>(rank)]; }

    symbol& at(int rank, space place, std::size_t cell) {
        const space actual = in_place_ && place == space::input ? space::output : place;
        return state(rank).memory[(index_of(actual) * grid_.size()) + cell];
    }

    values read(int rank, const action& act) {
        values found;
        for (auto [cell, last] = grid_.cells_of(act.data); cell < last; ++cell) {
            found.push_back(at(rank, act.reads, cell));
            if (symbols_.weight(found.back()) == symbols_.weight(found.front())) continue;
            fail(name_step(act, rank), " takes ", name_extent(kind_, act.data),
                 " in one step, but its parts stand for different numbers of ranks, which would spoil a mean");
        }
        return found;
    }

    void load_input(int rank) {
        rank_state& self = state(rank);
        self.memory.assign(index_of(space::nowhere) * grid_.size(), no_symbol);
        for (auto [cell, last] = grid_.cells_of(extents_of(rank).input); cell < last; ++cell) {
            at(rank, space::input, cell) = symbols_.input(rank, cell);
        }
        while (self.send < self.actions.size() && !self.actions[self.send].sends) ++self.send;
        open_receive(self, 0);
        wake(rank);
    }

    /// For a rank that may be able to move again.
    void wake(int rank) {
        if (!std::exchange(state(rank).woken, true)) woken_.push_back(rank);
    }

    void open_receive(rank_state& self, std::size_t from) {
        for (self.receive = from; self.receive < self.actions.size(); ++self.receive) {
            const action& act = self.actions[self.receive];
            if (act.sends) continue;
            self.received = std::vector<values>(act.ranks.size());
            self.missing = act.ranks.size() - (act.reads == space::nowhere ? 0 : 1);
            for (const int source : act.ranks) wake(source);
            return;
        }
    }

    static bool done(int awaited, std::size_t first_not_done) { return std::cmp_less(awaited, first_not_done); }

    bool try_send(int rank) {
        rank_state& self = state(rank);
        if (self.send == self.actions.size() || !done(self.actions[self.send].after, self.receive)) return false;
        const action& act = self.actions[self.send];
        const int to = act.ranks[self.delivered];
        rank_state& peer = state(to);
        if (peer.receive == peer.actions.size()) return false;
        const action& receive = peer.actions[peer.receive];
        // A long list of sources is usually every rank in order.
        const bool in_order = rank < std::ssize(receive.ranks) && receive.ranks.begin()[rank] == rank;
        const auto source = std::find(receive.ranks.begin() + (in_order ? rank : 0), receive.ranks.end(), rank);
        if (source == receive.ranks.end()) return false;
        values& recv_buffer = peer.received[static_cast<std::size_t>(source - receive.ranks.begin())];
        if (!recv_buffer.empty()) return false;

        const extent expected = kind_ == call_kind::all_to_all ? extents_of(rank).whole.part(rank, size_) : act.data;
        if (receive.round != act.round || receive.data != expected) {
            fail(name_step(act, rank), " sends ", name_extent(kind_, act.data), ", which rank ", to, " takes for ",
                 name_extent(kind_, receive.data), " in round ", receive.round);
        }
        recv_buffer = read(rank, act);
        if (--peer.missing == 0) wake(to);
        if (++self.delivered < act.ranks.size()) return true;
        self.delivered = 0;
        do ++self.send;
        while (self.send < self.actions.size() && !self.actions[self.send].sends);
        return true;
    }

    bool try_receive(int rank) {
        rank_state& self = state(rank);
        if (self.receive == self.actions.size() || self.missing > 0) return false;
        const action& act = self.actions[self.receive];
        if (!done(act.after, self.send)) return false;
        for (values& source : self.received) {
            if (source.empty()) source = read(rank, act);
        }
        const auto [first, last] = grid_.cells_of(act.data);
        values operands(self.received.size());
        for (std::size_t cell = first; cell < last; ++cell) {
            for (std::size_t i = 0; i < operands.size(); ++i) operands[i] = self.received[i][cell - first];
            at(rank, act.writes, cell) = symbols_.combine(operands);
        }
        open_receive(self, self.receive + 1);
        return true;
    }

    void require_finished(int rank) {
        const rank_state& self = state(rank);
        const std::size_t stuck = std::min(self.send, self.receive);
        if (stuck == self.actions.size()) return;
        const action& act = self.actions[stuck];
        std::vector<int> peers = act.ranks;
        std::erase(peers, rank);
        std::sort(peers.begin(), peers.end());
        fail("deadlock: ", name_step(act, rank), " waits for ever to ", act.sends ? "send " : "receive ",
             name_extent(kind_, act.data), act.sends ? " to " : " from ", name_ranks(peers));
    }

    void require_right_output(int rank) {
        for (auto [cell, last] = grid_.cells_of(extents_of(rank).output); cell < last; ++cell) {
            const std::string fault = fault_in_output(rank, cell);
            if (fault.empty()) continue;
            const extent data = grid_.extent_of({cell, cell + 1});
            std::string when = "which it never receives";
            for (const action& act : state(rank).actions) {
                const bool is_copy = act.ranks == std::vector{rank};
                if (!act.sends && !is_copy && act.data.contains(data))
                    when = concat("which it last receives in round ", act.round);
            }
            fail("in ", name_extent(kind_, data), ", ", when, ", rank ", rank, " ", fault);
        }
    }

    /// Empty if there is none.
    std::string fault_in_output(int rank, std::size_t cell) {
        const symbol result = at(rank, space::output, cell);
        if (!reduces(kind_) && kind_ != call_kind::barrier) {
            const symbol wanted = moved_value(rank, cell);
            return result == wanted ? "" : concat("ends with ", name_value(result), ", and not ", name_value(wanted));
        }
        if (is_scan(kind_)) return symbols_.fault_in_reduction(result, cell, rank + (kind_ == call_kind::scan ? 1 : 0));
        const bool as_rank_0 = rank > 0 && (kind_ == call_kind::all_reduce || kind_ == call_kind::barrier);
        if (as_rank_0 && symbols_.same(result, at(0, space::output, cell))) return "";
        const std::string fault = symbols_.fault_in_reduction(result, cell, size_);
        return fault.empty() && as_rank_0 ? "and rank 0 reduce in different orders, so their bits may differ" : fault;
    }

    [[nodiscard]] std::string name_value(symbol value) const {
        if (value == no_symbol || symbols_.weight(value) > 1) return "what is no rank's input";
        const auto [rank, cell] = symbols_.origin(value);
        return concat(name_extent(kind_, grid_.extent_of({cell, cell + 1})), " of rank ", rank);
    }

    /// Where the data has blocks, a cell is a block.
    [[nodiscard]] symbol moved_value(int rank, std::size_t cell) const {
        if (has_root(kind_) && kind_ != call_kind::gather) return symbols_.input(root_, cell);
        return symbols_.input(static_cast<int>(cell),
                              kind_ == call_kind::all_to_all ? static_cast<std::size_t>(rank) : cell);
    }

    call_kind kind_;
    int size_;
    int root_;
    bool in_place_;
    std::vector<rank_state> ranks_;
    cell_grid grid_;
    symbol_table symbols_;
    std::vector<int> woken_;
};

/// Proves a collective for every way in which a call's buffers may lie.
inline void prove(const schedule_generator& design, int root) {
    for (const bool in_place : {true, false}) {
        checker(design, root, {in_place, false}).prove();
        if (has_blocks(design.kind())) checker(design, root, {in_place, true}).prove();
    }
}

}  // namespace tutti::detail

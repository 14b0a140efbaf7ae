// Which method a call gets, and how its data is sliced. Every input here is the same on every rank. The only timing
// among them is the round trip, which widens a window, so every rank and every run adds in the same order.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tutti/core/options.hpp"
#include "tutti/plan/call_shape.hpp"
#include "tutti/plan/cost_estimator.hpp"
#include "tutti/plan/peer_islands.hpp"

namespace tutti::detail {

struct choice {
    enum class source : std::uint8_t { model, table, caller };
    enum class waste : std::uint8_t { nothing, links_between_nodes, network };

    method how;
    /// For a delegated call, that of the barrier that compares fingerprints.
    const schedule_generator* design = nullptr;
    std::size_t piece = 0;
    slicing cut;
    picoseconds time = 0;
    waste wastes = waste::nothing;  ///< which counts against it before its time does
    source by = source::model;
};

class chooser {
public:
    /// `group` and `costs` must outlive the chooser.
    chooser(const group_shape& group, const cost_model& costs, const options& settings)
        : group_(&group),
          costs_(&costs),
          signature_(signature_of(group, costs.transports)),
          requested_(find_method(settings.algorithm)),
          reproducible_(settings.reproducible) {
        requested_.exact = with_peer_memory(requested_.exact);
    }

    /// `longest_block` may differ between ranks only in a direct move, which has one round that no window reorders.
    choice choose(const call_shape& call, std::size_t longest_block) {
        choice chosen = choose_method(call, longest_block);
        if (chosen.cut.window > 1 && !is_direct_move(call.kind)) widen_for_round_trip(chosen, call);
        return chosen;
    }

    /// A row for the call's type comes before one for any type. Null if there is neither, or an algorithm is named.
    [[nodiscard]] const tuning_row* tuned_for(const call_shape& call) const {
        const tuning_table& table = group_->job->tuning;
        if (table.rows.empty() || requested_.wants != method_request::kind::any || is_direct_move(call.kind))
            return nullptr;
        const std::size_t bytes = call.block_bytes * blocks(call.kind);
        const tuning_row* typed = table.find(signature_ + type_suffix(call.type), call.kind, bytes, costs_->on_gpus);
        const tuning_row* row = typed != nullptr ? typed : table.find(signature_, call.kind, bytes, costs_->on_gpus);
        return row != nullptr && row->how.over_peers && !call.has_peer_memory ? nullptr : row;
    }

    /// What the model weighs for a call: single algorithms, then hierarchies in families with the same inner levels.
    [[nodiscard]] std::vector<method> candidates(const call_shape& call) const {
        if (is_direct_move(call.kind)) return {method_of<one_step>};
        std::vector<method> all;
        for (method how : is_scan(call.kind) ? std::vector{method{{}, 1}} : families(call)) {
            const algorithm_entry* before = nullptr;
            for (const algorithm_entry* outer : builtin_algorithms) {
                how.levels[how.depth - 1] = outer;
                const bool again = before != nullptr && before->form_for(call.kind) == outer->form_for(call.kind);
                if (!again && allows(call, how)) all.push_back(how);
                before = outer;
            }
        }
        return all;
    }

    /// A `piece` of 0 leaves its size to the model. The result is over peer memory only if `how` is, and the call can
    /// be.
    choice priced(method how, const call_shape& call, std::size_t longest_block, std::size_t piece = 0) {
        constexpr std::size_t least_worth_trying = 16 * kibibyte;
        const bool wants_peers = std::exchange(how.over_peers, false);
        const estimate& known = estimate_of(how, call.kind);
        const std::size_t largest = largest_piece(known.design);
        how.over_peers = wants_peers && call.has_peer_memory && call.unit <= largest_peer_element &&
                         fits_peer_memory(known.design, *group_);
        if (how.over_peers && known.design.levels().size() == 1) {
            const picoseconds waits = static_cast<picoseconds>(known.design.rounds()) * costs_->between(0, 1).latency;
            return {how,
                    &known.design,
                    largest,
                    {longest_block, call.unit},
                    costs_->per_kernel + waits + known.cost.link.at(longest_block, false)};
        }
        const bool free_size = piece == 0 && !is_direct_move(call.kind);
        choice best;
        for (std::size_t size = piece == 0 ? largest : std::min(piece, largest);; size /= 2) {
            const slicing cut = slice(known, call, longest_block, size);
            const choice next{
                how, &known.design, size, cut, known.cost.time(longest_block, cut), waste_of(call, known.cost)};
            if (best.design == nullptr || clearly_beats(next, best)) best = next;
            if (!free_size || size / 2 < least_worth_trying) return best;
        }
    }

    [[nodiscard]] schedule_generator design_of(const method& how, call_kind kind) const {
        return {how, kind, costs_->arrange(*how.levels[0])};
    }

    [[nodiscard]] std::size_t largest_piece(const schedule_generator& design) const {
        std::size_t fan = blocks(design.kind());
        for (const level& each : design.levels()) fan = std::max(fan, static_cast<std::size_t>(each.largest()));
        return costs_->largest_piece(fan);
    }

    [[nodiscard]] const std::string& signature() const { return signature_; }

private:
    struct estimate {
        method how;
        schedule_generator design;
        profile cost{};
    };

    [[nodiscard]] const rank_layout& layout() const { return costs_->layout; }

    /// Methods whose outermost algorithm is still open.
    [[nodiscard]] std::vector<method> families(const call_shape& call) const {
        const bool one_host = layout().hosts() == 1;
        const bool several_hosts = !one_host && layout().hosts() < layout().size();
        const bool several_islands =
            (costs_->islands_matter || requested_.wants == method_request::kind::any_hierarchy) &&
            layout().islands() > layout().hosts() && layout().islands() < layout().size();
        const bool by_processor = !layout().by_processor.empty();
        const algorithm_entry* direct = &entry_of<one_step>;
        const algorithm_entry* middle = call.order == arithmetic::narrow ? direct : &entry_of<ring>;
        std::vector all{method{{}, 1}};
        if (several_hosts && several_islands)
            all.insert(all.end(), {method{{direct, middle}, 3}, method{{&entry_of<ring>, middle}, 3}});
        if (call.kind != call_kind::barrier && (several_hosts || (several_islands && one_host)))
            all.insert(all.end(), {method{{direct}, 2}, method{{&entry_of<ring>}, 2}});
        if (has_blocks(call.kind)) return all;
        if (several_hosts || (by_processor && one_host)) all.push_back({{direct}, 2, true});
        if (several_hosts && by_processor) all.push_back({{direct, direct}, 3, true});
        return all;
    }

    choice choose_method(const call_shape& call, std::size_t longest_block) {
        const bool free_order = !reduces(call.kind) || (!reproducible_ && call.order != arithmetic::rank_order);
        // A variable must not change what a program computes, as it would with an operator that does not commute.
        const auto is_exact = [](const method& how) { return how.depth == 1 && how.levels[0]->is_direct(); };
        const bool by_variable =
            requested_.wants == method_request::kind::exactly && (free_order || is_exact(requested_.exact));
        const method* fixed = by_variable ? &requested_.exact : nullptr;
        if (call.algorithm != nullptr && (!reproducible_ || !reduces(call.kind) || is_exact(*call.algorithm)))
            fixed = call.algorithm;
        if (fixed != nullptr && (call.delegable || !fixed->delegated)) {
            return given(*fixed, call, longest_block, call.piece, choice::source::caller);
        }
        const tuning_row* tuned = tuned_for(call);
        if (tuned != nullptr && (tuned->how.delegated ? call.delegable && !tuned->how.by_nccl && free_order &&
                                                            call.order == arithmetic::any_order
                                                      : allows(call, tuned->how))) {
            return given(tuned->how, call, longest_block, tuned->piece, choice::source::table);
        }
        return cheapest(call, longest_block);
    }

    /// Each round needs enough slices under way to fill its trip. A millisecond is within the noise of a busy host.
    void widen_for_round_trip(choice& chosen, const call_shape& call) {
        constexpr int widest_window = 512;
        if (group_->job->round_trip < 1000 || layout().hosts() == 1 || costs_->on_gpus) return;
        const picoseconds a_slice =
            std::max<picoseconds>(estimate_of(chosen.how, call.kind).cost.bottleneck(chosen.cut.slice_bytes), 1);
        const picoseconds wanted =
            static_cast<picoseconds>(chosen.design->rounds()) * group_->job->round_trip * microsecond / a_slice;
        const std::size_t most =
            takes_scratch(call.kind) ? 64 * mebibyte / (chosen.cut.slice_bytes * blocks(call.kind)) : widest_window;
        const std::size_t limit = std::min({most, std::size_t{widest_window}, std::size_t{2 * wanted}});
        while (2 * static_cast<std::size_t>(chosen.cut.window) <= limit) chosen.cut.window *= 2;
    }

    static bool takes_scratch(call_kind kind) { return kind == call_kind::reduce || kind == call_kind::reduce_scatter; }

    choice given(const method& how, const call_shape& call, std::size_t longest_block, std::size_t piece,
                 choice::source by) {
        choice made =
            how.delegated ? choice{how, cheapest({}, 0).design, 0, {}} : priced(how, call, longest_block, piece);
        made.by = by;
        return made;
    }

    /// In a large group the first family of hierarchies settles the outermost algorithm for the others that share out
    /// the data, which keeps planning short.
    choice cheapest(const call_shape& call, std::size_t longest_block) {
        constexpr int large_group = 64;
        const bool hierarchies_first = requested_.wants == method_request::kind::any_hierarchy;
        const std::vector<method> all = candidates(call);
        choice best = priced(all.front(), call, longest_block);
        choice lead;
        for (const method& how : std::span(all).subspan(1)) {
            const bool shares_out = how.depth > 1 && !how.by_leaders;
            const bool led = shares_out && lead.design != nullptr &&
                             (lead.how.depth != how.depth || lead.how.levels[0] != how.levels[0]);
            if (led && group_->size > large_group && &how.outermost() != &lead.how.outermost()) continue;
            const choice next = priced(how, call, longest_block);
            if (shares_out && !led && (lead.design == nullptr || clearly_beats(next, lead))) lead = next;
            if (clearly_beats(next, best) || (hierarchies_first && how.depth > 1 && best.how.depth == 1)) best = next;
        }
        return best;
    }

    /// A network is often slower than its cards say, nothing says how fast the links between NUMA nodes are, and others
    /// use both too. So a large all-reduce in host memory should send no more over them than it must.
    [[nodiscard]] choice::waste waste_of(const call_shape& call, const profile& cost) const {
        const auto exceeds_least = [](std::uint64_t sent, int parts) {
            const std::uint64_t least =
                scaled(2 * load::block_parts, static_cast<std::uint64_t>(parts - 1), static_cast<std::uint64_t>(parts));
            return sent > least + (least / 20);
        };
        if (costs_->on_gpus || call.kind != call_kind::all_reduce || call.block_bytes < 256 * kibibyte)
            return choice::waste::nothing;
        if (exceeds_least(cost.off_host, layout().hosts())) return choice::waste::network;
        const bool off_node = costs_->nodes > layout().hosts() && exceeds_least(cost.off_node, costs_->nodes);
        return off_node ? choice::waste::links_between_nodes : choice::waste::nothing;
    }

    /// The model is not exact enough to give up an earlier method, or a larger piece, for less than three per cent.
    static bool clearly_beats(const choice& next, const choice& best) {
        return next.wastes != best.wastes ? next.wastes < best.wastes : next.time + (next.time / 32) < best.time;
    }

    [[nodiscard]] std::size_t blocks(call_kind kind) const { return block_count(kind, group_->size); }

    /// The direct algorithms alone add in rank order, and add 16-bit floats in float32. Those take one such level
    /// inside a host, or on GPUs two.
    [[nodiscard]] bool allows(const call_shape& call, const method& how) const {
        if (!reduces(call.kind)) return true;
        // A scan along the ring adds in rank order too, but rounds at each hop.
        const bool in_chain = is_scan(call.kind) && how == method_of<ring> && call.order != arithmetic::narrow;
        const bool direct_inside = how.levels[0]->keeps_rank_order || in_chain;
        if (reproducible_ || call.order == arithmetic::rank_order) return direct_inside && how.depth == 1;
        if (call.order == arithmetic::any_order || layout().hosts() == layout().size()) return true;
        const std::size_t inside_hosts = how.depth - (layout().hosts() > 1 ? 1 : 0);
        return direct_inside &&
               (inside_hosts < 2 || (costs_->on_gpus && inside_hosts == 2 && how.levels[1]->keeps_rank_order));
    }

    const estimate& estimate_of(const method& how, call_kind kind) {
        for (const std::shared_ptr<const estimate>& known : estimates_) {
            if (known->design.kind() == kind && known->how == how) return *known;
        }
        estimate made{how, design_of(how, kind)};
        made.cost = cost_estimator(made.design, *group_, *costs_).run();
        return *estimates_.emplace_back(std::make_shared<const estimate>(std::move(made)));
    }

    /// The window opens for as long as that helps, and scratch space stays within bounds.
    [[nodiscard]] slicing slice(const estimate& known, const call_shape& call, std::size_t longest_block,
                                std::size_t piece) const {
        constexpr std::size_t longest_slice = std::size_t{1} << 31;  // keeps a product with `block_units` in 64 bits
        constexpr std::size_t widest_window = 16;
        piece = std::max<std::size_t>(piece / call.unit, 1) * call.unit;
        const std::size_t length = piece * std::min(known.design.parts(), longest_slice / piece);
        if (longest_block <= length) {
            const bool fits = longest_block * static_cast<std::size_t>(group_->size) <= largest_message;
            return {longest_block, call.unit, 1, fits && !call.counted && !is_direct_move(call.kind)};
        }
        const std::size_t widest =
            takes_scratch(call.kind) ? 8 * mebibyte / (length * blocks(call.kind)) : widest_window;
        const picoseconds wanted =
            known.cost.path.at(length, false) / std::max<picoseconds>(known.cost.bottleneck(length), 1);
        const std::size_t most = is_direct_move(call.kind) ? 0 : std::min(widest, widest_window);
        std::size_t window = group_->all_share_memory() ? 2 : 4;
        while (2 * window <= most && window <= wanted) window *= 2;
        return {length, call.unit, static_cast<int>(window)};
    }

    const group_shape* group_;
    const cost_model* costs_;
    std::string signature_;
    method_request requested_;
    bool reproducible_;
    std::vector<std::shared_ptr<const estimate>> estimates_;
};

}  // namespace tutti::detail

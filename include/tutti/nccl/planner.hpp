// Chooses between NCCL's own collective and tutti's schedules for a call on GPU memory.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tutti/nccl/peer_launcher.hpp"
#include "tutti/nccl/stream_plan.hpp"
#include "tutti/plan/device_cost_model.hpp"
#include "tutti/plan/nccl_cost_model.hpp"
#include "tutti/plan/report.hpp"

namespace tutti::detail {

class device_planner final : public planner {
public:
    /// Which of the two runs a call.
    struct verdict {
        bool nccl;
        std::string_view because;
    };

    /// `cliques` is as `device_cost_model` takes it.
    device_planner(group_shape group, const std::vector<int>& cliques, const options& settings)
        : planner(std::move(group), settings,
                  [&](const group_shape& own) { return std::make_unique<device_cost_model>(own, cliques); }),
          requested_(find_method(settings.algorithm)),
          reproducible_(settings.reproducible),
          stages_(is_split(cliques)) {}

    /// `call.delegable` says whether NCCL has such a call. A rank alone does not use it, as NCCL's mean of one leaves
    /// elements unwritten before release 2.29.7.
    verdict decide(const call_shape& call) {
        if (shape().size == 1) return {false, "a rank alone does not use NCCL"};
        if (stages_) return {false, "NCCL does not connect all the ranks"};
        if (!call.delegable) return {false, "NCCL has no such collective, or would give other numbers"};
        if (reproducible_ && reduces(call.kind)) return {false, "TUTTI_REPRODUCIBLE is on"};
        if (call.algorithm != nullptr) return {call.algorithm->by_nccl, "it is named"};
        if (requested_.nccl || (requested_.wants != method_request::kind::any && !requested_.exact.delegated))
            return {requested_.nccl, "it is named"};
        const choice own = choices().choose(scheduled(call), call.block_bytes);
        if (own.by == choice::source::table) return {false, "tuning found it faster than NCCL's own collective"};
        if (const tuning_row* row = choices().tuned_for(call); row != nullptr && row->how.by_nccl)
            return {true, "tuning found nothing faster"};
        if (2 * own.time <= nccl_time(call))
            return {false, "it is predicted to be twice as fast as NCCL's own collective"};
        return {true, "nothing is predicted to be twice as fast"};
    }

    picoseconds nccl_time(const call_shape& call) {
        if (!nccl_costs_) nccl_costs_.emplace(shape());
        return nccl_costs_->time(call);
    }

    /// What tutti would run, were it not left to NCCL.
    explanation explain_own(const call_shape& call) { return explain(choices(), costs(), scheduled(call)); }

    plan_report describe(const call_shape& call) {
        if (!decide(call).nccl) return report_on(explain_own(call), shape(), "GPU memory");
        const picoseconds time = nccl_time(call);
        return {"nccl", 0, duration(static_cast<double>(time) * 1e-12),
                concat(name_of(call.kind), " of ", name_bytes(whole_bytes(call, shape().size)), " in GPU memory, on ",
                       counted(shape().size, "rank"), "\n\nNCCL's own collective: predicted ", name_time(time), "\n")};
    }

    /// For `call_shape`: until the kernel over peer memory has failed its test.
    bool has_peer_memory = true;

private:
    /// The call as the chooser takes it, once NCCL is out of the question.
    static call_shape scheduled(call_shape call) {
        if (call.algorithm != nullptr && call.algorithm->by_nccl) call.algorithm = nullptr;
        call.delegable = false;
        return call;
    }

    plan plan_collective(const call_shape& call, const block_counts& counts) override {
        if (decide(call).nccl) return {.algorithm = nccl_method.id(), .delegated = true};
        const choice chosen = choices().choose(scheduled(call), longest_block(call, counts));
        if (chosen.how.over_peers && chosen.design->levels().size() == 1) {
            return {.algorithm = chosen.how.id(),
                    .counts_digest = call.counted ? counts.digest() : 0,
                    .in_one_kernel = std::make_shared<peer_plan>(call, counts, chosen.design->rounds() == 2,
                                                                 shape().rank, shape().size),
                    .over_peers = true};
        }
        plan made = plan_of(chosen, call, counts);
        made.over_peers = chosen.how.over_peers;
        const auto on_stream = std::make_shared<stream_plan>(made.steps, rounds_over_peers(chosen));
        if (call.averages) {
            weight_tracer tracer(*chosen.design, call.root, shape().rank, made.steps->actions());
            on_stream->weigh(call.type, tracer, shape().size);
        }
        made.on_stream = on_stream;
        return made;
    }

    [[nodiscard]] peer_rounds rounds_over_peers(const choice& chosen) const {
        if (!chosen.how.over_peers || !fits_peer_memory(*chosen.design, shape(), shape().rank)) return {};
        peer_rounds found{peer_island_of(shape(), shape().rank)};
        for (const schedule_generator::phase& each : chosen.design->phases()) {
            if (each.level == 0) found.rounds.push_back(each.first_round);
        }
        return found;
    }

    method_request requested_;
    bool reproducible_;
    bool stages_;
    std::optional<nccl_cost_model> nccl_costs_;
};

}  // namespace tutti::detail

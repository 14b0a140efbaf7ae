#include "bench/tune.hpp"

#include <chrono>
#include <cmath>
#include <cstdio>
#include <deque>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <random>
#include <tutti/nccl/own_collective.hpp>
#include <tutti/nccl/planner.hpp>
#include <tutti/tutti.hpp>

#include "bench/launch.hpp"
#include "bench/report.hpp"
#include "bench/table_file.hpp"
#include "gpu/gpu_backend.hpp"

namespace tutti::tools {
namespace {

using detail::call_kind;
using detail::concat;

struct candidate {
    detail::choice plan;
    std::int64_t calls = 1;       ///< in one timing
    std::vector<double> times{};  ///< microseconds a call, on the slowest rank

    [[nodiscard]] double time() const {
        std::vector<double> sorted = times;
        std::ranges::sort(sorted);
        return sorted[sorted.size() / 2];
    }

    [[nodiscard]] std::string name() const { return plan.how.name(); }
    [[nodiscard]] double predicted() const { return static_cast<double>(plan.time) / detail::microsecond; }
};

/// All methods are timed in a first round, with the piece that the model gives each. The best few, with three sizes of
/// piece, the model's own choice and NCCL's or MPI's own collective are then timed afresh, so that one lucky timing
/// decides nothing. Every time is the same on all ranks, so all take the same turns.
class tuner {
public:
    tuner(communicator& world, bench_backend& backend, const bench_case::what& asked)
        : world_(&world),
          backend_(&backend),
          case_(world, asked, backend.buffers()[0], backend.buffers()[1], !has_blocks(asked.collective)) {}

    /// Fills `first_round` and `final_round`, each fastest first.
    void run(int passes) {
        constexpr std::size_t best_few = 4;
        detail::chooser& choices = backend_->plans().choices();
        const detail::call sample = case_.untyped_call(nullptr);
        detail::call_shape call = shape_of(sample);
        call.block_bytes = case_.asked().count * case_.asked().type->size;
        auto* const for_gpus = dynamic_cast<detail::device_planner*>(&backend_->plans());
        call.has_peer_memory = for_gpus != nullptr;
        automatic_ = choices.choose(call, call.block_bytes);
        for (const detail::method& how : choices.candidates(call)) {
            first_round.push_back({choices.priced(how, call, call.block_bytes)});
            const detail::choice fused = choices.priced(with_peer_memory(how), call, call.block_bytes);
            if (fused.how.over_peers) first_round.push_back({fused});
        }
        backend_->fill(case_);
        time_all(first_round, 3);
        // Where that kernel has failed its test, something else was timed in its name.
        std::erase_if(first_round,
                      [&](const candidate& each) { return each.plan.how.over_peers && !for_gpus->has_peer_memory; });

        final_round.push_back({automatic_});
        for (const candidate& fast : std::span(first_round).first(std::min(best_few, first_round.size()))) {
            for (const std::size_t fraction : {1U, 2U, 4U}) {
                const std::size_t piece =
                    std::max(choices.largest_piece(*fast.plan.design) / fraction, detail::tuning_table::smallest_piece);
                const candidate next{choices.priced(fast.plan.how, call, call.block_bytes, piece)};
                if (std::ranges::none_of(final_round,
                                         [&](const candidate& known) { return same(known.plan, next.plan); }))
                    final_round.push_back(next);
            }
        }
        if (for_gpus != nullptr) {
            call.delegable = nccl_has(sample, call);
            add_nccl(*for_gpus, call);
        } else {
            add_mpi();
        }
        time_all(final_round, passes);
        require_right(winner());
    }

    /// NCCL's own collective has had far more use than any other, so it gives way only to a clear gain.
    [[nodiscard]] const candidate& winner() const {
        const auto nccl =
            std::ranges::find_if(final_round, [](const candidate& each) { return each.plan.how.by_nccl; });
        return nccl != final_round.end() && nccl->time() < 1.05 * final_round.front().time() ? *nccl
                                                                                             : final_round.front();
    }

    [[nodiscard]] std::size_t bytes() const { return case_.size(); }

    [[nodiscard]] const candidate& models_choice() const {
        return *std::ranges::find_if(final_round, [&](const candidate& each) { return same(each.plan, automatic_); });
    }

    std::vector<candidate> first_round;
    std::vector<candidate> final_round;

private:
    static bool same(const detail::choice& a, const detail::choice& b) {
        return a.how == b.how && a.cut.slice_bytes == b.cut.slice_bytes;
    }

    void add_nccl(detail::device_planner& plans, detail::call_shape call) {
        const bool by_default = plans.decide(call).nccl;
        call.algorithm = &detail::nccl_method;
        if (!plans.decide(call).nccl) return;
        final_round.push_back(
            {{detail::nccl_method, nullptr, detail::tuning_table::smallest_piece, {}, plans.nccl_time(call)}});
        if (by_default) automatic_ = final_round.back().plan;
    }

    /// Not where all ranks share memory: a job without MPI has that layout too, and could not use the row.
    void add_mpi() {
        const detail::method& own = detail::method_of<detail::library_collective>;
        detail::any_group& group = *detail::access::group_of(*world_);
        if (group.shape().all_share_memory()) return;
        const plan_report runs =
            group.describe_plan(case_.untyped_call(&own), bytes(), name_of(case_.asked().collective));
        if (runs.algorithm == own.name())
            final_round.push_back({{own, nullptr, detail::tuning_table::smallest_piece, {}}});
    }

    void require_right(const candidate& each) {
        backend_->fill(case_);
        backend_->call_by(case_, lasting(each.plan.how), each.plan.piece);
        if (const std::uint64_t wrong = world_->all_reduce(backend_->count_wrong(case_), sum); wrong > 0)
            detail::fail(each.name(), " got ", wrong, " elements wrong at ", bytes(), " bytes, so it is not saved");
    }

    /// They take turns in a changing order, so that a noisy moment falls on all alike.
    void time_all(std::vector<candidate>& candidates, int passes) {
        constexpr double microseconds_a_timing = 5000;
        for (candidate& each : candidates) {
            each.calls = std::llround(std::clamp(microseconds_a_timing / time_once(each), 1.0, 10'000.0));
        }
        for (int pass = 0; pass < passes; ++pass) {
            std::ranges::shuffle(candidates, turns_);
            for (candidate& each : candidates) each.times.push_back(time_once(each));
        }
        std::ranges::sort(candidates, {}, &candidate::time);
    }

    double time_once(const candidate& each) {
        const detail::method& how = lasting(each.plan.how);
        const auto repeat = [&](std::int64_t calls) {
            for (std::int64_t i = 0; i < calls; ++i) backend_->call_by(case_, how, each.plan.piece);
            backend_->finish();
        };
        repeat((each.calls + 1) / 2);  // the last candidate has left the caches, and TCP's windows, to suit itself
        world_->barrier();
        const auto start = std::chrono::steady_clock::now();
        repeat(each.calls);
        const std::chrono::duration<double, std::micro> elapsed = std::chrono::steady_clock::now() - start;
        return world_->all_reduce(elapsed.count() / static_cast<double>(each.calls), max);
    }

    /// The planner knows a method by its address.
    static const detail::method& lasting(const detail::method& how) {
        static std::deque<detail::method> kept;
        const auto found = std::ranges::find(kept, how);
        return found != kept.end() ? *found : kept.emplace_back(how);
    }

    communicator* world_;
    bench_backend* backend_;
    bench_case case_;
    detail::choice automatic_;
    std::mt19937 turns_{1};  // NOLINT(cert-msc*): every rank must draw the same
};

nlohmann::ordered_json to_json(const candidate& each) {
    return {{"algorithm", each.name()},
            {"piece", each.plan.piece},
            {"time_us", each.time()},
            {"predicted_us", each.predicted()}};
}

nlohmann::ordered_json to_json(const tuner& tuned, const detail::tuning_row& saved) {
    nlohmann::ordered_json row{{"collective", name_of(saved.kind)},
                               {"layout", saved.layout},
                               {"size", saved.bytes},
                               {"saved", to_json(tuned.winner())},
                               {"automatic", to_json(tuned.models_choice())}};
    for (const candidate& each : tuned.final_round) row["finalists"].push_back(to_json(each));
    for (const candidate& each : tuned.first_round) row["heats"].push_back(to_json(each));
    return row;
}

void print_row(const tuner& tuned, call_kind kind, std::string_view type) {
    const candidate& best = tuned.winner();
    const candidate& model = tuned.models_choice();
    std::printf("%-14s %-8s %10zu  %-42s %10.2f  %-42s %10.2f %10.2f\n", std::string(name_of(kind)).c_str(),
                std::string(type).c_str(), tuned.bytes(), best.name().c_str(), best.time(), model.name().c_str(),
                model.time(), model.predicted());
    static_cast<void>(std::fflush(stdout));
}

std::vector<call_kind> collectives_to_tune(std::string_view name, bool on_gpus) {
    using enum call_kind;
    std::vector all{all_reduce, reduce_scatter, all_gather, broadcast, reduce};
    if (!on_gpus) all.push_back(barrier);
    if (detail::normalise(name) == "all") return all;
    if (std::ranges::count(all, detail::find_collective(name)) == 1) return {detail::find_collective(name)};
    detail::fail("--tune takes all_reduce, reduce_scatter, all_gather, broadcast, reduce", on_gpus ? "" : ", barrier",
                 " or all, and not \"", name, "\"");
}

/// Prints each row as it is found, and adds its details to `results`.
std::vector<detail::tuning_row> tune_sizes(communicator& world, bench_backend& backend, const bench_options& options,
                                           call_kind kind, const bench_type& type, nlohmann::ordered_json& results) {
    // What was found for float in host memory serves the types that have no rows. NCCL is left on no such guess.
    const bool is_typed = reduces(kind) && (options.on_gpus || type.reducing.type != detail::element::float32);
    const std::string named =
        backend.plans().choices().signature() + (is_typed ? detail::type_suffix(type.reducing.type) : "");
    std::vector<detail::tuning_row> rows;
    for (const std::size_t size : sizes_to_time(options)) {
        const std::size_t count = detail::call_on(name_of(kind), size, type.size, world.size()).block_bytes / type.size;
        tuner tuned(world, backend,
                    {kind, &type, reduces(kind) ? detail::operation::sum : detail::operation::none, 0, count});
        if (!rows.empty() && rows.back().bytes == tuned.bytes()) continue;
        tuned.run(options.passes);
        const candidate& best = tuned.winner();
        rows.push_back({named, kind, tuned.bytes(), best.plan.how, best.plan.piece,
                        detail::in_units(static_cast<std::uint64_t>(best.time() * 1000), 1000)});
        results.push_back(to_json(tuned, rows.back()));
        if (world.rank() == 0 && !options.json) print_row(tuned, kind, reduces(kind) ? type.name : "any");
    }
    return rows;
}

}  // namespace

int run_tuning(const bench_options& options, std::optional<int> device) {
    const std::vector<call_kind> kinds = collectives_to_tune(options.collective, options.on_gpus);
    const std::vector<bench_type> types = find_types(options.type);
    const std::vector<std::size_t> sizes = sizes_to_time(options);
    std::string path = options.table;
    if (path.empty()) path = detail::environment::of_this_process().get("TUTTI_TUNING");
    if (path.empty()) path = "tutti-tuning.txt";
    // NOLINTNEXTLINE(concurrency-mt-unsafe): no thread yet
    for (const char* variable : {"TUTTI_TUNING", "TUTTI_ALGORITHM", "TUTTI_REPRODUCIBLE"}) unsetenv(variable);
    communicator world = join_bench(options, sizes.back());
    std::optional<table_file> file;
    if (world.rank() == 0) file.emplace(path);
    const std::unique_ptr<bench_backend> backend = options.on_gpus
                                                       ? std::make_unique<gpu_backend>(world, sizes.back(), device)
                                                       : make_host_backend(world, sizes.back(), false);

    const bool prints = world.rank() == 0 && !options.json;
    const std::string layout = backend->plans().choices().signature();
    if (prints) {
        if (world.size() == 1) std::printf("%s", lone_rank_hint);
        std::printf("# tutti bench --tune on %s; times in microseconds\n%-14s %-8s %10s  %-42s %10s  %-42s %10s %10s\n",
                    layout.c_str(), "# collective", "type", "size", "fastest", "time", "the model's choice", "time",
                    "predicted");
    }
    nlohmann::ordered_json results = nlohmann::ordered_json::array();
    for (const call_kind kind : kinds) {
        for (const bench_type& type : std::span(types).first(reduces(kind) ? types.size() : 1)) {
            const auto rows = tune_sizes(world, *backend, options, kind, type, results);
            if (file) file->save(rows);
        }
    }
    if (prints) std::printf("# Saved. To use it, set TUTTI_TUNING=%s\n", path.c_str());
    if (world.rank() == 0 && options.json) {
        std::printf("%s\n",
                    nlohmann::ordered_json{{"format", 1}, {"layout", layout}, {"results", results}}.dump(2).c_str());
    }
    flush_results();
    return 0;
}

}  // namespace tutti::tools

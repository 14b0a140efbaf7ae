#include "bench/bench.hpp"

#include <array>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <tutti/os/process.hpp>
#include <tutti/plan/planner.hpp>

#include "bench/launch.hpp"
#include "bench/report.hpp"
#include "bench/stopwatch.hpp"
#include "bench/tune.hpp"
#include "bench/variables.hpp"
#include "gpu/gpu_backend.hpp"
#include "gpu/plain_nccl.hpp"

namespace tutti::tools {
namespace {

using detail::call_kind;
using detail::fail;
using detail::operation;

struct named_collective {
    std::string_view name;
    call_kind kind;
};

constexpr std::array<named_collective, 10> collectives{{{"all_reduce", call_kind::all_reduce},
                                                        {"reduce", call_kind::reduce},
                                                        {"reduce_scatter", call_kind::reduce_scatter},
                                                        {"broadcast", call_kind::broadcast},
                                                        {"all_gather", call_kind::all_gather},
                                                        {"gather", call_kind::gather},
                                                        {"scatter", call_kind::scatter},
                                                        {"all_to_all", call_kind::all_to_all},
                                                        {"barrier", call_kind::barrier},
                                                        {"send_recv", call_kind::send}}};

/// "allreduce", "all-reduce" and nccl-tests' "alltoall" are accepted too.
named_collective find_collective(std::string_view name) {
    for (const named_collective& each : collectives) {
        if (detail::without_separators(each.name) == detail::without_separators(name)) return each;
    }
    fail("the collective is \"", name, "\", but must be one of: ", collective_names());
}

/// All that can be checked before any rank waits for another.
struct sweep {
    explicit sweep(const bench_options& options)
        : collective(find_collective(options.collective).kind),
          sizes(sizes_to_time(options)),
          types(find_types(options.type)),
          operators(find_operators(options.op)) {
        if (options.on_gpus && collective == call_kind::barrier)
            fail("a barrier has no data, so it takes no --device cuda");
        if (options.on_gpus && options.allocate != 0)
            fail("-R 1 takes host memory from allocate(), so it takes no --device cuda\nGive -R 0, or --device cpu.");
        if (options.cycles == 0 && (options.json || !options.json_file.empty()))
            fail("-N 0 never ends, so it writes no JSON\nGive a number of cycles.");
        if (collective == call_kind::barrier) sizes = {0};
        if (!detail::reduces(collective)) operators = {operation::none};
        if (types.size() == 1 && operators.size() == 1) require_fit(types[0], operators[0]);
    }

    call_kind collective;
    std::vector<std::size_t> sizes;
    std::vector<bench_type> types;
    std::vector<operation> operators;
};

bool asks_for_mpi(const options& settings) {
    return settings.transport == transport_choice::mpi ||
           detail::find_method(settings.algorithm).exact == detail::method_of<detail::library_collective>;
}

/// Collective: each rank's `own`.
std::vector<std::string> gather_lines(communicator& job, std::string own) {
    constexpr std::size_t longest = 256;
    own.resize(longest);
    std::string all(longest * static_cast<std::size_t>(job.size()), '\0');
    job.all_gather(own, all);
    std::vector<std::string> lines;
    for (std::size_t at = 0; at < all.size(); at += longest)
        lines.push_back(all.substr(at, std::min(all.find('\0', at) - at, longest)));
    return lines;
}

class benchmark {
public:
    benchmark(const bench_options& options, const sweep& plan, const nccl_tests_variables& variables, communicator& job)
        : options_(&options),
          plan_(&plan),
          job_(&job),
          world_(variables.splits() ? job.split(variables.group_of(job.rank()), job.rank())
                                    : communicator(detail::access::group_of(job))),
          smallest_group_(variables.splits() ? job.all_reduce(world_.size(), min) : job.size()),
          prints_(job.rank() == 0 && !options.json),
          backend_(make_backend(variables.device)),
          report_{&options,
                  std::string(find_collective(options.collective).name),
                  world_.size(),
                  rank_layout_of(detail::access::group_of(world_)->shape()).hosts(),
                  detail::normalise(detail::access::group_of(job)->settings().algorithm),
                  gpus_ != nullptr ? gpus_->gpu().ways() : backend_->plans().costs().transports,
                  gather_lines(job, describe_rank(variables.group_of(job.rank()))),
                  variables.least_bandwidth} {
        report_.beside_nccl = gpus_ != nullptr && plan.collective == call_kind::all_reduce;
        if (!report_.beside_nccl) return;
        if (job.all_reduce(gpus_->gpu().nccl_comm() != nullptr ? 1 : 0, min) == 1) {
            plain_.emplace(world_, gpus_->memory());
        } else {
            report_.no_nccl = "no NCCL communicator holds all the ranks";
        }
    }

    bench_report run() {
        const std::vector<int> all_roots = roots();
        if (prints_) report_.print_heading();
        for (const bench_type& type : plan_->types) {
            for (const operation op : plan_->operators) {
                for (const int root : all_roots) {
                    if (fits(type, op)) time_cycles(type, op, root);
                }
            }
        }
        if (gpus_ != nullptr) report_.data_path = gpus_->gpu().ways();  // which the calls may have added to
        if (prints_) report_.print_footer();
        return report_;
    }

private:
    std::unique_ptr<bench_backend> make_backend(std::optional<int> device) {
        const std::size_t capacity =
            plan_->sizes.back() + (static_cast<std::size_t>(options_->unalign) * sizeof(double));
        if (!options_->on_gpus) return make_host_backend(world_, capacity, options_->allocate != 0);
        auto made = std::make_unique<gpu_backend>(world_, capacity, device);
        gpus_ = made.get();
        return made;
    }

    [[nodiscard]] std::string describe_rank(int group) const {
        const auto column = [](int number, std::size_t width) {
            const std::string digits = std::to_string(number);
            return std::string(width - std::min(width, digits.size()), ' ') + digits;
        };
        return detail::concat("Rank ", column(job_->rank(), 2), " Group ", column(group, 2), " Pid ",
                              column(getpid(), 6), " on ", detail::host_name(), " device ",
                              gpus_ != nullptr ? gpus_->device_name() : "cpu");
    }

    /// Groups that run side by side take the same turns, so a root must be in the smallest.
    [[nodiscard]] std::vector<int> roots() const {
        const int one = options_->root == "all" ? -1 : detail::parse_number<int>(options_->root).value_or(-2);
        if (one < -1 || one >= smallest_group_)
            fail("--root is \"", options_->root, "\", but must be all, or a rank from 0 to ", smallest_group_ - 1);
        if (!detail::has_root(plan_->collective)) return {-1};
        return one < 0 ? detail::counting(smallest_group_) : std::vector{one};
    }

    void time_cycles(const bench_type& type, operation op, int root) {
        for (std::int64_t cycle = 0; options_->cycles == 0 || cycle < options_->cycles; ++cycle) {
            if (options_->cycles == 0) report_.rows.clear();
            for (const std::size_t size : plan_->sizes) {
                report_.rows.push_back(time_size({plan_->collective, &type, op, root, block_bytes(size) / type.size}));
                if (prints_) report_.print_last_row();
            }
        }
    }

    [[nodiscard]] std::size_t block_bytes(std::size_t size) const {
        if (!detail::has_blocks(plan_->collective)) return size;
        const std::size_t multiple = options_->as_nccl_tests ? 16 : 1;
        return size / static_cast<std::size_t>(world_.size()) / multiple * multiple;
    }

    result_row time_size(const bench_case::what& asked) {
        const std::size_t skipped = static_cast<std::size_t>(options_->unalign) * asked.type->size;
        const std::array<byte_span, 2> buffers = backend_->buffers();
        const stopwatch watch(*options_, *job_, *backend_);
        const auto timed = [&](bool in_place, auto call) {
            bench_case current(world_, asked, buffers[0].subspan(skipped), buffers[1].subspan(skipped), in_place);
            return watch.measure(current, [&] { call(current); }, in_place && gpus_ != nullptr);
        };
        const auto by_tutti = [&](const bench_case& current) { backend_->call(current); };
        result_row row{asked.count * asked.type->size * detail::block_count(asked.collective, world_.size()),
                       asked.count,
                       asked.type->name,
                       asked.op == operation::none ? "none" : detail::name_of(asked.op),
                       asked.root,
                       timed(false, by_tutti),
                       timed(true, by_tutti)};
        const auto by_nccl = [&](const bench_case& current) { plain_->all_reduce(current); };
        if (plain_) row.plain_nccl = plain_->within_timeout([&] { return timed(true, by_nccl); });
        return row;
    }

    const bench_options* options_;
    const sweep* plan_;
    communicator* job_;
    communicator world_;  ///< the part of the job that this rank runs the collective with
    int smallest_group_;
    bool prints_;
    gpu_backend* gpus_ = nullptr;  ///< the backend, if that is for GPUs
    std::unique_ptr<bench_backend> backend_;
    std::optional<plain_nccl> plain_;
    bench_report report_;
};

int run_timing(const bench_options& options, const nccl_tests_variables& variables) {
    const sweep plan(options);
    communicator job = join_bench(options, plan.sizes.back());

    // Appending tries the path before the long part without losing what is there.
    const bool saves = job.rank() == 0 && !options.json_file.empty();
    if (saves && !std::ofstream(options.json_file, std::ios::app)) detail::fail_system("write " + options.json_file);
    const bench_report report = benchmark(options, plan, variables, job).run();
    if (saves && !(std::ofstream(options.json_file) << report.json() << std::flush)) {
        detail::fail_system("write " + options.json_file);
    }
    if (job.rank() == 0 && options.json) std::printf("%s", report.json().c_str());
    flush_results();
    job.barrier();  // a launcher ends all ranks at the first that fails, and rank 0 must have printed by then
    return report.wrong() > 0 || (job.rank() == 0 && report.too_slow()) ? 1 : 0;
}

}  // namespace

std::string collective_names() {
    std::string listed;
    for (const named_collective& each : collectives) listed += detail::concat(listed.empty() ? "" : ", ", each.name);
    return listed;
}

int run_bench(bench_options options) {
    if (!options.algorithm.empty()) {
        detail::find_method(options.algorithm, "--algorithm");
        setenv("TUTTI_ALGORITHM", options.algorithm.c_str(), 1);  // NOLINT(concurrency-mt-unsafe): no thread yet
    }
    const auto environment = detail::environment::of_this_process();
    const nccl_tests_variables variables(environment);
    options.over_mpi = options.over_mpi || asks_for_mpi(detail::with_variables({}, environment));
    if (options.gpus * options.threads > 1) return start_ranks(options);
    if (options.over_mpi) switch_to_mpi(options);
    if (options.seeks_gpu) options.on_gpus = has_gpu();
    if (variables.device && !options.on_gpus)
        fail("NCCL_TESTS_DEVICE names a GPU, but the data is in host memory\nUnset it, or give --device cuda.");
    if (!options.tune) return run_timing(options, variables);
    if (variables.splits() || variables.least_bandwidth)
        fail(
            "--tune times the whole job, with no least bandwidth\nUnset NCCL_TESTS_SPLIT, NCCL_TESTS_SPLIT_MASK and "
            "NCCL_TESTS_MIN_BW.");
    return run_tuning(options, variables.device);
}

}  // namespace tutti::tools

#include "bench/report.hpp"

#include <array>
#include <cstdio>
#include <ctime>
#include <nlohmann/json.hpp>
#include <tutti/core/error.hpp>
#include <tutti/os/descriptor.hpp>

namespace tutti::tools {
namespace {

constexpr int json_format = 1;

std::string wrong_in(const measurement& timed) { return timed.wrong ? std::to_string(*timed.wrong) : "N/A"; }

void print_timestamp() {
    const std::time_t now = std::time(nullptr);
    std::tm parts{};
    std::array<char, 32> text{};
    if (std::strftime(text.data(), text.size(), "%F %T", localtime_r(&now, &parts)) > 0)
        std::printf("  %s", text.data());
}

void print_settings(const bench_options& options) {
    const std::vector<std::size_t> sizes = sizes_to_time(options);
    const bool multiplies = options.factor > 1;
    std::printf("# nThread 1 nGpus 1 minBytes %zu maxBytes %zu step: %zu(%s)", sizes.front(),
                options.last != bench_options::unset ? options.last : sizes.back(),
                multiplies ? static_cast<std::size_t>(options.factor) : options.step, multiplies ? "factor" : "bytes");
    std::printf(" warmup iters: %d iters: %d agg iters: %d validation: %d graph: 0 unalign: %d\n", options.warm_ups,
                options.iterations, options.grouped, options.checks, options.unalign);
    if (options.checks == 0) std::printf("# The results are not checked.\n");
}

/// As comments and apart, since scripts that read nccl-tests' table count its columns.
void print_stream_times(const bench_report& report) {
    std::printf("#\n# The data took: %s\n", report.data_path.c_str());
    std::printf("# In place, in microseconds: one call and the wait for it, and the time for a call to return\n");
    if (!report.no_nccl.empty()) std::printf("# plain ncclAllReduce is not timed: %s\n", report.no_nccl.c_str());
    if (report.rows.front().plain_nccl) std::printf("#%89s\n", "plain ncclAllReduce");
    std::printf("#%11s %9s %6s %5s %9s %7s", "size", "type", "redop", "root", "latency", "host");
    if (report.rows.front().plain_nccl)
        std::printf("  %9s %7s %6s %9s %7s", "time", "busbw", "#wrong", "latency", "host");
    for (const result_row& row : report.rows) {
        std::printf("\n#%11zu %9s %6s %5d %9.2f %7.2f", row.size, std::string(row.type).c_str(),
                    std::string(row.op).c_str(), row.root, row.in_place.latency.value(), row.in_place.host_time);
        if (const auto& plain = row.plain_nccl) {
            std::printf("  %9.2f %7.2f %6s %9.2f %7.2f", plain->microseconds, plain->bus_bandwidth,
                        wrong_in(*plain).c_str(), plain->latency.value(), plain->host_time);
        }
    }
    std::printf("\n");
}

nlohmann::ordered_json to_json(const std::optional<measurement>& timed) {
    if (!timed) return nullptr;
    nlohmann::ordered_json fields{{"time_us", timed->microseconds},
                                  {"algbw", timed->algorithm_bandwidth},
                                  {"busbw", timed->bus_bandwidth},
                                  {"wrong", timed->wrong ? nlohmann::ordered_json(*timed->wrong) : nullptr}};
    if (timed->latency) fields["latency_us"] = *timed->latency;
    fields["host_us"] = timed->host_time;
    return fields;
}

}  // namespace

void flush_results() {
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) detail::fail_system("write the results");
}

std::uint64_t bench_report::wrong() const {
    std::uint64_t total = 0;
    for (const result_row& row : rows) total += row.in_place.wrong.value_or(0) + row.out_of_place.wrong.value_or(0);
    return total;
}

double bench_report::mean_bus_bandwidth() const {
    double total = 0;
    for (const result_row& row : rows) total += row.in_place.bus_bandwidth + row.out_of_place.bus_bandwidth;
    return total / static_cast<double>(2 * rows.size());
}

/// nccl-tests allows a tenth less.
bool bench_report::too_slow() const { return mean_bus_bandwidth() < 0.9 * least_bandwidth.value_or(0); }

void bench_report::print_heading() const {
    std::printf("# tutti bench %s: ranks %d, hosts %d, iterations %d, algorithm %s\n", collective.c_str(), ranks, hosts,
                options->iterations, algorithm.c_str());
    std::printf("# in %s memory: %s\n", options->on_gpus ? "GPU" : "host", data_path.c_str());
    if (members.size() == 1) std::printf("%s", lone_rank_hint);
    std::printf("# Collective test starting: %s_perf\n", options->collective.c_str());
    print_settings(*options);
    std::printf("#\n# Using devices\n");
    for (const std::string& member : members) std::printf("#  %s\n", member.c_str());
    std::printf("#\n#%74s%32s\n", "out-of-place", "in-place");
    std::printf("#%11s %12s %9s %6s %5s", "size", "count", "type", "redop", "root");
    for (int half = 0; half < 2; ++half)
        std::printf("  %9s %7s %7s %6s", options->cpu_time != 0 ? "cputime" : "time", "algbw", "busbw", "#wrong");
    std::printf("%s\n#%11s %12s %22s", options->timestamps != 0 ? "  timestamp" : "", "(B)", "(elements)", "");
    for (int half = 0; half < 2; ++half) std::printf("  %9s %7s %7s %6s", "(us)", "(GB/s)", "(GB/s)", "");
    std::printf("\n");
}

void bench_report::print_last_row() const {
    const result_row& row = rows.back();
    std::printf("%12zu %12zu %9s %6s %5d", row.size, row.count, std::string(row.type).c_str(),
                std::string(row.op).c_str(), row.root);
    for (const measurement& timed : {row.out_of_place, row.in_place}) {
        std::printf("  %9.2f %7.2f %7.2f %6s", options->cpu_time != 0 ? timed.host_time : timed.microseconds,
                    timed.algorithm_bandwidth, timed.bus_bandwidth, wrong_in(timed).c_str());
    }
    if (options->timestamps != 0) print_timestamp();
    std::printf("\n");
    flush_results();
}

void bench_report::print_footer() const {
    const auto verdict = [](bool failed) { return failed ? " FAILED" : " OK"; };
    std::printf("# Out of bounds values : %s%s\n", std::to_string(wrong()).c_str(), verdict(wrong() > 0));
    std::printf("# Avg bus bandwidth    : %g%s\n", mean_bus_bandwidth(), least_bandwidth ? verdict(too_slow()) : "");
    if (options->on_gpus) print_stream_times(*this);
    std::printf("#\n# Collective test concluded: %s_perf\n", options->collective.c_str());
}

std::string bench_report::json() const {
    auto results = nlohmann::ordered_json::array();
    for (const result_row& row : rows) {
        results.push_back({{"size", row.size},
                           {"count", row.count},
                           {"type", row.type},
                           {"redop", row.op},
                           {"root", row.root},
                           {"out_of_place", to_json(row.out_of_place)},
                           {"in_place", to_json(row.in_place)}});
        if (beside_nccl) results.back()["plain_nccl"] = to_json(row.plain_nccl);
    }
    nlohmann::ordered_json whole{{"format", json_format},
                                 {"collective", collective},
                                 {"ranks", ranks},
                                 {"hosts", hosts},
                                 {"iterations", options->iterations},
                                 {"algorithm", algorithm},
                                 {"results", results},
                                 {"wrong", wrong()},
                                 {"avg_busbw", mean_bus_bandwidth()}};
    whole["device"] = options->on_gpus ? "cuda" : "cpu";
    whole["ways"] = data_path;
    if (!no_nccl.empty()) whole["no_plain_nccl"] = no_nccl;
    return whole.dump(2) + "\n";
}

}  // namespace tutti::tools

// Times collectives on tutti, and in the same loop on MPI and Gloo. Start it as any job; under mpirun, MPI takes part.
//
//   tutti-bench-collectives [--seconds 0.1] [--largest BYTES] [--sizes 8,1K] [Google Benchmark's flags]
//
// A case is named collective/bytes/implementation, where the bytes are all ranks' blocks together. Its time is that of
// one call on the slowest rank, in the median of five batches.
#include <benchmark/benchmark.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <exception>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "implementation.hpp"

namespace bench {
namespace {

constexpr std::size_t kibi = 1024;
constexpr std::size_t mebi = kibi * kibi;

enum class checked : bool { no, yes };
enum class memory : bool { ordinary, allocated };

class silence final : public benchmark::BenchmarkReporter {
    bool ReportContext(const Context& /*context*/) override { return true; }
    void ReportRuns(const std::vector<Run>& /*runs*/) override {}
};

class suite {
public:
    suite(tutti::communicator& world, double seconds) : world_(&world), seconds_(seconds) {}

    void add(collective kind, std::size_t bytes, const implementation& who, checked check = checked::yes,
             memory where = memory::ordinary) {
        const std::optional<std::size_t> count = floats_in(kind, bytes);
        if (!count || kind > who.last) return;
        const std::string_view title = collective_names[static_cast<std::size_t>(kind)];
        const auto run = [=, this](benchmark::State& state) {
            const std::size_t block = *count / static_cast<std::size_t>(world_->size());
            const std::size_t out_count = has_one_block_out(kind) ? block : *count;
            const std::size_t in_count = has_one_block_in(kind) ? block : *count;
            std::vector<float> in(is_in_place(kind) ? 0 : in_count);
            std::vector<float> ordinary(where == memory::ordinary ? out_count : 0);
            auto allocated =
                where == memory::allocated ? world_->allocate<float>(out_count) : tutti::shared_buffer<float>();
            const task work{kind, in, where == memory::ordinary ? std::span(ordinary) : std::span(allocated)};
            const call once = who.prepare(work);
            fill(work);
            once();
            if (!world_->all_reduce(check == checked::no || is_right(work), tutti::min))
                throw std::runtime_error(
                    tutti::detail::concat(who.name, " got ", title, " of ", bytes, " bytes wrong"));
            for ([[maybe_unused]] auto iteration : state) state.SetIterationTime(median_time(once));
            if (who.name == "tutti" && kind < collective::send_recv)
                state.SetLabel(world_->plan(*count * sizeof(float), title).algorithm);
        };
        benchmark::RegisterBenchmark(tutti::detail::concat(title, "/", bytes, "/", who.name).c_str(), run)
            ->Iterations(1)  // so that no rank's own clock decides how many calls it makes
            ->UseManualTime()
            ->Unit(benchmark::kMicrosecond);
    }

private:
    static bool has_one_block_in(collective kind) {
        return kind == collective::all_gather || kind == collective::gather;
    }
    static bool has_one_block_out(collective kind) {
        return kind == collective::reduce_scatter || kind == collective::scatter;
    }

    /// Rounded down to equal blocks, or to pairs. Nothing if that leaves none.
    [[nodiscard]] std::optional<std::size_t> floats_in(collective kind, std::size_t bytes) const {
        std::size_t unit = kind == collective::min_with_rank ? 2 : 1;
        if (has_one_block_in(kind) || has_one_block_out(kind) || kind == collective::all_to_all)
            unit = static_cast<std::size_t>(world_->size());
        const std::size_t count = bytes / sizeof(float) / unit * unit;
        return count > 0 || kind == collective::barrier ? std::optional(count) : std::nullopt;
    }

    void fill(const task& work) const {
        for (const std::span<float> data : {work.in, work.out})
            std::ranges::fill(data, static_cast<float>(world_->rank() + 1));
    }

    [[nodiscard]] bool is_right(const task& work) const {
        using enum collective;
        const auto ranks = static_cast<std::size_t>(world_->size());
        const auto rank = static_cast<std::size_t>(world_->rank());
        if (rank == 0 ? work.kind == exclusive_scan : work.kind == reduce || work.kind == gather) return true;
        const auto expected = [&](std::size_t i) -> std::size_t {
            switch (work.kind) {
                case broadcast:
                case scatter:
                case min_with_rank: return 1;
                case all_gather:
                case all_to_all:
                case gather: return (i * ranks / work.out.size()) + 1;
                case scan: return (rank + 1) * (rank + 2) / 2;
                case exclusive_scan: return rank * (rank + 1) / 2;
                case send_recv: return rank == 0 ? ranks : rank;
                default: return ranks * (ranks + 1) / 2;
            }
        };
        for (std::size_t i = 0; i < work.out.size(); ++i) {
            if (work.out[i] != static_cast<float>(expected(i))) return false;
        }
        return true;
    }

    double time_a_call(const call& once, int calls) {
        world_->barrier();
        const auto start = std::chrono::steady_clock::now();
        for (int i = 0; i < calls; ++i) once();
        const tutti::duration taken = std::chrono::steady_clock::now() - start;
        return world_->all_reduce(taken.count() / calls, tutti::max);
    }

    double median_time(const call& once) {
        std::array<double, 5> times{};
        const auto fitting = [&](double seconds, int sample_calls) {
            return static_cast<int>(std::clamp(seconds / time_a_call(once, sample_calls), 1.0, 1e6));
        };
        const double batch = seconds_ / times.size();
        const int calls = fitting(batch, fitting(batch / 10, 1));
        for (double& each : times) each = time_a_call(once, calls);
        std::ranges::sort(times);
        return times[times.size() / 2];
    }

    tutti::communicator* world_;
    double seconds_;
};

/// The implementations at one size run one after the other, so that the machine changes little between them.
void run(double seconds, const std::vector<std::size_t>& sizes, tutti::communicator& world) {
    std::vector<implementation> libraries{with_tutti(world)};
    for (const auto find : {with_mpi, with_gloo}) std::ranges::move(find(world), std::back_inserter(libraries));
    for (const implementation& who : {with_requests(world), with_any_span(world)}) libraries.push_back(who);
    if (tutti::detail::access::group_of(world)->settings().transport != tutti::transport_choice::mpi)
        libraries.push_back(with_c());
    const implementation allocating{"allocate", libraries.front().prepare};

    suite cases(world, seconds);
    for (const implementation& who : libraries) cases.add(collective::barrier, 0, who);
    for (const std::size_t bytes : sizes) {
        for (const implementation& who : with_other_arithmetic(world))
            cases.add(collective::all_reduce, bytes, who, checked::no);
        for (const implementation& who : libraries) cases.add(collective::all_reduce, bytes, who);
        cases.add(collective::all_reduce, bytes, allocating, checked::yes, memory::allocated);
        for (const implementation& who : with_each_wire(world))
            cases.add(collective::all_reduce, bytes, who, checked::no);
        for (const implementation& who : with_each_algorithm(world)) cases.add(collective::all_reduce, bytes, who);
        for (std::size_t index = 1; index < collective_names.size(); ++index) {
            const auto kind = static_cast<collective>(index);
            for (const implementation& who : libraries) {
                if (kind != collective::barrier) cases.add(kind, bytes, who);
            }
        }
    }
    benchmark::AddCustomContext("ranks", std::to_string(world.size()));
    silence quiet;
    benchmark::RunSpecifiedBenchmarks(world.rank() == 0 ? nullptr : &quiet);
    world.barrier();
    benchmark::ClearRegisteredBenchmarks();
}

}  // namespace

[[gnu::noinline]] void add_arrays(float* into, const float* from, std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) into[i] += from[i];
}

}  // namespace bench

int main(int argc, char** argv) try {
    auto world = bench::start_world();
    std::vector<char*> arguments(argv, argv + argc);
    // Only rank 0 writes the file.
    std::erase_if(arguments,
                  [&](std::string_view each) { return world.rank() != 0 && each.starts_with("--benchmark_out"); });
    argc = static_cast<int>(arguments.size());
    benchmark::Initialize(&argc, arguments.data());

    double seconds = 0.1;
    std::size_t largest = 25 * bench::mebi;
    using bench::kibi, bench::mebi;
    std::vector<std::size_t> sizes{8,    128,      kibi,      16 * kibi,  256 * kibi,
                                   mebi, 4 * mebi, 25 * mebi, 128 * mebi, kibi * mebi};
    CLI::App app("Times collectives on tutti, MPI and Gloo. It also takes Google Benchmark's flags.");
    app.add_option("--seconds", seconds, "For each case")->check(CLI::Range(0.0, 100.0));
    app.add_option("--largest", largest, "The largest size, up to 1G")->transform(CLI::AsSizeValue(false));
    app.add_option("--sizes", sizes, "In bytes, between commas")->delimiter(',')->transform(CLI::AsSizeValue(false));
    CLI11_PARSE(app, argc, arguments.data());
    std::erase_if(sizes, [&](std::size_t bytes) { return bytes > largest; });
    bench::run(seconds, sizes, world);
} catch (const std::exception& failure) {
    static_cast<void>(std::fprintf(stderr, "%s\n", failure.what()));
    return 1;
}

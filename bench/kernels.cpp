// The reduce kernels on data in cache, in bytes read a second. Collectives are timed by `tutti bench`.
#include <benchmark/benchmark.h>

#include <cstddef>
#include <cstdint>
#include <tutti/reduce/kernels.hpp>
#include <vector>

namespace {

using namespace tutti::detail;

template <class T, operation Op>
void reduce(benchmark::State& state) {
    constexpr std::size_t bytes = 32 << 10;
    const auto count = static_cast<std::size_t>(state.range(0));
    const instruction_set set = state.range(1) != 0 ? best_instruction_set() : instruction_set::portable;
    const std::vector<std::vector<T>> inputs(count, std::vector<T>(bytes / sizeof(T), T(1)));
    std::vector<const std::byte*> sources(count);
    for (std::size_t i = 0; i < count; ++i) sources[i] = reinterpret_cast<const std::byte*>(inputs[i].data());
    std::vector<std::byte> target(bytes);
    const std::vector<double> scales(count, 0.25);
    const reduce_job job{target.data(), sources, bytes, scales.data(), count == 3 ? 0.75 : 1};
    const reduce_kernel kernel = builtin_kernel<T, Op>(set);
    for ([[maybe_unused]] auto iteration : state) {
        kernel(job);
        benchmark::ClobberMemory();
    }
    state.SetBytesProcessed(state.iterations() * static_cast<std::int64_t>(bytes * count));
}

void shapes(benchmark::internal::Benchmark* cases) {
    cases->ArgNames({"sources", "vector"})->Args({2, 0})->Args({2, 1})->Args({3, 1})->Args({8, 1});
}

BENCHMARK_TEMPLATE(reduce, float, operation::sum)->Apply(shapes);
BENCHMARK_TEMPLATE(reduce, float, operation::avg)->Apply(shapes);
BENCHMARK_TEMPLATE(reduce, float, operation::max)->Apply(shapes);
BENCHMARK_TEMPLATE(reduce, tutti::float16, operation::sum)->Apply(shapes);
BENCHMARK_TEMPLATE(reduce, tutti::bfloat16, operation::sum)->Apply(shapes);
BENCHMARK_TEMPLATE(reduce, std::int32_t, operation::sum)->Apply(shapes);

}  // namespace

BENCHMARK_MAIN();

// The GPU kernels on data far larger than any cache, on GPU 0. `of_copy` is a kernel's bandwidth as a share of a device
// copy's, and `speed_up` is how many times as long the unfused sequence takes. `over_peers` has all its ranks on that
// one GPU, so it shows what the protocol costs, and nothing of a link.
#include <benchmark/benchmark.h>

#include <chrono>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <functional>
#include <tutti/cuda.hpp>
#include <tutti/nccl/peer_launcher.hpp>
#include <tutti/nccl/stream_counters.hpp>
#include <vector>

namespace tutti::detail {
namespace {

using work = std::function<void()>;

constexpr std::size_t block_bytes = std::size_t{256} << 20;
constexpr std::size_t floats = block_bytes / sizeof(float);

/// Blocks of device memory, and a clock for what runs on them.
class gpu_fixture {
public:
    explicit gpu_fixture(std::size_t blocks) : memory_(gpu_, blocks * block_bytes) {
        gpu_.check(gpu_.kernels().load(), "load the kernels");
        // An ordinary number in every type: zeros and NaNs take a longer way through a division.
        const std::vector<std::byte> filling(block_bytes, std::byte{0x3c});
        for (std::size_t i = 0; i < blocks; ++i) copy(block(i), filling.data(), block_bytes);
        finish();
    }

    [[nodiscard]] std::byte* block(std::size_t index) const { return memory_.as<std::byte>() + (index * block_bytes); }
    [[nodiscard]] const device& gpu() const { return gpu_; }
    [[nodiscard]] stream_handle stream() const { return stream_.get(); }

    void copy(void* to, const void* from, std::size_t bytes) const {
        gpu_.check(gpu_.cuda().copy(to, from, bytes, stream()), "copy");
    }

    /// Block `target` becomes the reduction of the blocks from `first` on.
    void reduce(element type, operation op, std::size_t target, std::size_t first, int sources,
                double divisor = 3) const {
        const std::vector<double> scales(static_cast<std::size_t>(sources), 1);
        const device_job job{block(target), block(first), block_bytes, nullptr, -1,
                             sources,       block_bytes,  scales,      divisor};
        gpu_.check(gpu_.kernels().reducer(type, op)(job, stream()), "reduce");
    }

    /// `traffic` is the bytes that `fused` must read and write.
    void measure(benchmark::State& state, std::size_t traffic, const work& fused, const work& unfused = {}) const {
        seconds_for(fused);
        double total = 0;
        for ([[maybe_unused]] auto iteration : state) {
            const double seconds = seconds_for(fused);
            state.SetIterationTime(seconds);
            total += seconds;
        }
        const double each = total / static_cast<double>(state.iterations());
        const double bandwidth = static_cast<double>(traffic) / each;
        state.counters["GB/s"] = bandwidth / 1e9;
        state.counters["of_copy"] =
            bandwidth * warm_seconds_for([&] { copy(block(1), block(0), block_bytes); }) / (2 * block_bytes);
        if (unfused) state.counters["speed_up"] = warm_seconds_for(unfused) / each;
    }

    void finish() const {
        while (!gpu_.finished(gpu_.cuda().query_stream(stream()))) {}
    }

private:
    /// In a batch, so that the time to start and to notice the end counts for little.
    double seconds_for(const work& run) const {  // NOLINT(modernize-use-nodiscard): also used to warm up
        constexpr int batch = 20;
        const auto start = std::chrono::steady_clock::now();
        for (int i = 0; i < batch; ++i) run();
        finish();
        return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / batch;
    }

    [[nodiscard]] double warm_seconds_for(const work& run) const {
        seconds_for(run);
        return seconds_for(run);
    }

    device gpu_{0};
    device::scope current_{gpu_};
    device_stream stream_{gpu_};
    device_memory memory_;
};

/// Unfused, it takes the sources two at a time.
void reduce(benchmark::State& state, element type, operation op) {
    const auto sources = static_cast<std::size_t>(state.range(0));
    const gpu_fixture fixture(sources + 1);
    const work in_pairs = [&] {
        for (std::size_t i = 1; i < sources; ++i) fixture.reduce(type, op, i, i - 1, 2);
    };
    fixture.measure(
        state, (sources + 1) * block_bytes, [&] { fixture.reduce(type, op, sources, 0, static_cast<int>(sources)); },
        sources > 2 ? in_pairs : nullptr);
}

std::vector<device_span<float>> tensors_in(std::byte* block, std::size_t count) {
    std::vector<device_span<float>> tensors(count);
    for (std::size_t i = 0; i < count; ++i)
        tensors[i] = {reinterpret_cast<float*>(block) + (i * floats / count), floats / count};
    return tensors;
}

template <class Wire>
void pack(benchmark::State& state) {
    const gpu_fixture fixture(2);
    gradient_bucket<Wire> bucket(0, tensors_in(fixture.block(0), 64));
    fixture.measure(state, floats * (sizeof(float) + sizeof(Wire)), [&] { bucket.pack(fixture.stream(), 0.5F); });
}

template <class Wire>
void unpack(benchmark::State& state) {
    const gpu_fixture fixture(2);
    gradient_bucket<Wire> bucket(0, tensors_in(fixture.block(0), 64));
    bucket.pack(fixture.stream());
    fixture.measure(state, floats * (sizeof(float) + sizeof(Wire)), [&] { bucket.unpack(fixture.stream(), 3); });
}

/// The norm stays that of the unpacking, so every launch scales.
void clip(benchmark::State& state) {
    const gpu_fixture fixture(2);
    gradient_bucket<float> bucket(0, tensors_in(fixture.block(0), 64));
    bucket.pack(fixture.stream());
    bucket.unpack(fixture.stream());
    fixture.measure(state, 2 * block_bytes, [&] { bucket.clip(1, fixture.stream()); });
}

/// All but the all-reduce. The unfused sequence gets its norm for nothing, so `speed_up` errs on the low side.
template <class Wire>
void average(benchmark::State& state) {
    const gpu_fixture fixture(2);
    const auto count = static_cast<std::size_t>(state.range(0));
    const auto tensors = tensors_in(fixture.block(0), count);
    const auto places = tensors_in(fixture.block(1), count);
    gradient_bucket<Wire> bucket(0, tensors);
    gradient_bucket<Wire> flat(0, tensors_in(fixture.block(1), 1));
    const work fused = [&] {
        bucket.pack(fixture.stream(), 0.5F);
        bucket.unpack(fixture.stream(), 0.5F);
    };
    const work unfused = [&] {
        for (std::size_t i = 0; i < count; ++i)
            fixture.copy(places[i].data(), tensors[i].data(), places[i].size_bytes());
        fixture.reduce(element::float32, operation::avg, 1, 1, 1, 2);
        flat.pack(fixture.stream());
        flat.unpack(fixture.stream());
        fixture.reduce(element::float32, operation::avg, 1, 1, 1, 0.5);
        for (std::size_t i = 0; i < count; ++i)
            fixture.copy(tensors[i].data(), places[i].data(), places[i].size_bytes());
    };
    fixture.measure(state, 2 * floats * (sizeof(float) + sizeof(Wire)), fused, unfused);
}

/// A sum of floats, with each rank on a stream. Those wait until all calls are enqueued, which one thread does slowly.
void over_peers(benchmark::State& state, bool in_two_steps) {
    constexpr int batch = 100;
    const auto ranks = static_cast<unsigned>(state.range(0));
    const auto bytes = static_cast<std::size_t>(state.range(1));
    const gpu_fixture fixture(1);
    const device& gpu = fixture.gpu();
    const pinned_memory words(gpu, sizeof(stream_counters));
    stream_counters& counters = *std::construct_at(words.as<stream_counters>());
    peer_call island{.signals = &counters.peers, .ranks = ranks};
    std::deque<device_memory> workspaces;
    std::deque<device_stream> streams;
    const peer_workspace cleared{};
    for (unsigned place = 0; place < ranks; ++place) {
        island.workspaces[place] = workspaces.emplace_back(gpu, peer_workspace::bytes_for(ranks)).as<peer_workspace>();
        fixture.copy(island.workspaces[place], &cleared, sizeof cleared);
        streams.emplace_back(gpu);
    }
    fixture.finish();
    const call_shape shape{.block_bytes = bytes, .unit = sizeof(float), .kind = call_kind::all_reduce};
    std::uint32_t released = 0;
    for ([[maybe_unused]] auto iteration : state) {
        for (island.place = 0; island.place < ranks; ++island.place) {
            const std::span in(fixture.block(0) + (2 * bytes * island.place), bytes);
            const call sum{.type = element::float32, .op = operation::sum, .in = in, .out = {in.end(), bytes}};
            const peer_job job = peer_plan(shape, {}, in_two_steps, island.place, ranks).job_for(sum);
            const peer_launcher launcher{&island, &sum, gpu.kernels().reducer(sum.type, sum.op), 1};
            gpu.check(gpu.cuda().await_word(streams[island.place].get(), &counters.ops_done, released + 1), "wait");
            for (int i = 0; i < batch; ++i) launcher.launch(gpu, job, streams[island.place].get());
        }
        const auto start = std::chrono::steady_clock::now();
        stream_counters::advance(counters.ops_done, ++released);
        const deadline limit(std::chrono::seconds(10));
        for (const device_stream& each : streams) {
            while (!gpu.finished(gpu.cuda().query_stream(each.get()))) {
                if (limit.passed()) stream_counters::advance(counters.peers.abort, 1);
            }
        }
        if (limit.passed()) return state.SkipWithError("the ranks' kernels did not run at once");
        state.SetIterationTime(duration(std::chrono::steady_clock::now() - start).count() / batch);
    }
}

/// A fixed number of batches, since the library would count each as one run and ask for twenty times too many.
void timed(benchmark::internal::Benchmark* cases) {
    cases->UseManualTime()->Iterations(5)->Unit(benchmark::kMicrosecond);
}
void by_sources(benchmark::internal::Benchmark* cases) { cases->Apply(timed)->ArgName("sources")->Arg(2)->Arg(8); }
void by_tensors(benchmark::internal::Benchmark* cases) { cases->Apply(timed)->ArgName("tensors")->Arg(8)->Arg(512); }
void by_ranks(benchmark::internal::Benchmark* cases) {
    cases->Apply(timed)->ArgNames({"ranks", "bytes"})->ArgsProduct({{2, 4, 8}, {8, 32 << 10, 1 << 20, 8 << 20}});
}

BENCHMARK_CAPTURE(reduce, float32_sum, element::float32, operation::sum)->Apply(by_sources);
BENCHMARK_CAPTURE(reduce, float32_avg, element::float32, operation::avg)->Apply(by_sources);
BENCHMARK_CAPTURE(reduce, float32_max, element::float32, operation::max)->Apply(by_sources);
BENCHMARK_CAPTURE(reduce, float32_prod, element::float32, operation::prod)->Apply(by_sources);
BENCHMARK_CAPTURE(reduce, float16_avg, element::float16, operation::avg)->Apply(by_sources);
BENCHMARK_CAPTURE(reduce, bfloat16_sum, element::bfloat16, operation::sum)->Apply(by_sources);
BENCHMARK_CAPTURE(reduce, float64_sum, element::float64, operation::sum)->Apply(by_sources);
BENCHMARK_CAPTURE(reduce, complex64_prod, element::complex64, operation::prod)->Apply(by_sources);
BENCHMARK_CAPTURE(reduce, int8_sum, element::int8, operation::sum)->Apply(by_sources);
BENCHMARK_CAPTURE(reduce, int32_min, element::int32, operation::min)->Apply(by_sources);
BENCHMARK_CAPTURE(reduce, bool_or, element::boolean, operation::bit_or)->Apply(by_sources);
BENCHMARK_TEMPLATE(pack, float)->Apply(timed);
BENCHMARK_TEMPLATE(pack, bfloat16)->Apply(timed);
BENCHMARK_TEMPLATE(pack, float16)->Apply(timed);
BENCHMARK_TEMPLATE(unpack, float)->Apply(timed);
BENCHMARK_TEMPLATE(unpack, bfloat16)->Apply(timed);
BENCHMARK_TEMPLATE(unpack, float16)->Apply(timed);
BENCHMARK(clip)->Apply(timed);
BENCHMARK_TEMPLATE(average, bfloat16)->Apply(by_tensors);
BENCHMARK_TEMPLATE(average, float16)->Apply(by_tensors);
BENCHMARK_CAPTURE(over_peers, one_step, false)->Apply(by_ranks);
BENCHMARK_CAPTURE(over_peers, two_step, true)->Apply(by_ranks);

}  // namespace
}  // namespace tutti::detail

int main(int argc, char** argv) {
    // Streams that share one of the GPU's queues would wait for each other.
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);  // NOLINT(concurrency-mt-unsafe): no thread yet
    benchmark::Initialize(&argc, argv);
    if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
    try {
        tutti::detail::device::count();
    } catch (const tutti::error& none) {
        std::printf("Nothing was timed. %s\n", none.what());
        return 0;
    }
    benchmark::RunSpecifiedBenchmarks();
}

// Calls of a communicator through the kernel over peer memory.
#include <tutti/cuda.hpp>
#include <tutti/nccl/local_gpus.hpp>

#include "engine/random_calls.hpp"
#include "gpu/mirrored_calls.hpp"
#include "gpu/peers.hpp"

namespace test::gpu {
namespace {

void make_random_calls(gpu_communicator& gpu, stream_handle stream, int rounds) {
    mirror on_gpu(gpu, stream);
    random_calls(on_gpu, static_cast<unsigned>(gpu.size())).make_rounds(rounds);
    EXPECT(uses_peer_memory(gpu));
}

std::vector<float> awkward_floats(int rank, std::size_t count) {
    std::mt19937 random(static_cast<unsigned>(rank));
    std::vector<float> values(count);
    for (float& each : values) each = std::normal_distribution<float>(0, 100)(random);
    return values;
}

template <class T>
void expect_the_hosts_mean(gpu_communicator& gpu, stream_handle stream) {
    std::vector<T> values;
    for (const float each : awkward_floats(gpu.rank(), 5003)) values.push_back(static_cast<T>(each));
    const buffer<T> data(gpu.device(), values, stream);
    gpu.all_reduce(data.span(), tutti::avg, stream);
    gpu.all_reduce(values, tutti::avg);
    EXPECT(std::memcmp(data.get(gpu, stream).data(), values.data(), values.size() * sizeof(T)) == 0);
}

/// Against the three steps, which the test makes one by one.
template <class Wire>
void expect_fused_mean(gpu_communicator& gpu, stream_handle stream) {
    const std::vector<float> values = awkward_floats(gpu.rank(), 60'000);
    const buffer<float> fused(gpu.device(), values, stream);
    const buffer<float> by_steps(gpu.device(), values, stream);
    const auto bucket_of = [&](device_span<float> all) {
        return tutti::gradient_bucket<Wire>(gpu.device(), {all.subspan(1, 9000), all.subspan(9001, 0),
                                                           all.subspan(9004, 3), all.subspan(10'000, 49'999)});
    };
    tutti::gradient_bucket<Wire> first = bucket_of(fused.span());
    tutti::gradient_bucket<Wire> second = bucket_of(by_steps.span());
    const buffer<tutti::gradient_summary> summaries(gpu.device(), 2);
    const auto weight = static_cast<float>(gpu.rank() == 1 ? 0 : 4);
    first.average(gpu, stream, {.weight = weight, .total_weight = 64, .loss_scale = 8});

    constexpr bool is_float16 = std::is_same_v<Wire, tutti::float16>;
    second.pack(stream, weight / (is_float16 ? 4 : 64));
    is_float16 ? gpu.all_reduce(second.data(), tutti::avg, stream) : gpu.all_reduce(second.data(), tutti::sum, stream);
    second.unpack(stream, is_float16 ? 64 / static_cast<float>(gpu.size()) * 2 : 8);
    summaries.copy(summaries.span().data(), first.summary(), 1, stream);
    summaries.copy(summaries.span().data() + 1, second.summary(), 1, stream);

    EXPECT(fused.get(gpu, stream) == by_steps.get(gpu, stream) && fused.get(gpu, stream) != values);
    const std::vector<tutti::gradient_summary> both = summaries.get(gpu, stream);
    EXPECT(both[0].finite && std::abs((both[0].norm / both[1].norm) - 1) < 1e-12);
    EXPECT(gpu.all_reduce(both[0].norm, tutti::min) == gpu.all_reduce(both[0].norm, tutti::max));
}

}  // namespace

TEST_CASE("every call matches the reference over peer memory, alone and inside a hierarchy", "[gpu][peer]") {
    const peer_layout where = GENERATE(from_range(peer_layouts()));
    INFO(where.island_size << " " << where.algorithm);
    where.run([](gpu_communicator& gpu, auto /*data*/, stream_handle stream) { make_random_calls(gpu, stream, 3); });
}

TEST_CASE("every call matches the reference over peer memory in some islands, on hosts, and with no NCCL",
          "[gpu][peer]") {
    const islands_file islands({0, 1, 0, 2, 0, 2});
    const islands_file one_island({0, 0, 0});
    const auto calls = [](gpu_communicator& gpu, stream_handle stream) { make_random_calls(gpu, stream, 3); };
    on_gpus(over_peers(islands.of(processes(6)), "leaders<one_step,ring>"), calls);
    on_gpus(over_peers(islands.of(processes(6)), "two_step+recursive_halving").with("TUTTI_NCCL", "off"), calls);
    on_gpus(over_peers(one_island.of(hosts({0, 1, 0, 1, 0})), "one_step+ring").with("TUTTI_NCCL", "host"), calls);
    on_gpus(over_peers(one_island.of(processes(3)), "two_step").with("TUTTI_NCCL", "off"), calls);
}

TEST_CASE("the GPUs of a process reach each other's memory, from a thread each or from one", "[gpu][peer]") {
    if (skipped_without_gpus(3)) return;
    const islands_file island({0, 0, 0});
    const bool from_one_thread = GENERATE(false, true);
    on_ranks(over_peers(island.of(processes(2)), "two_step"), [&](communicator& world) {
        auto gpus = attach_all(world, world.rank() == 0 ? std::vector{2, 0} : std::vector{1});
        const auto drive = [&](std::size_t i) {
            return make_random_calls(gpus[i], stream_on(gpus[i].device()).get(), 3), true;
        };
        if (!from_one_thread) return static_cast<void>(tutti::detail::side_by_side(gpus.size(), drive, [] {}));
        std::vector<buffer<std::uint32_t>> data;
        for (const gpu_communicator& each : gpus) data.emplace_back(each.device(), words_of(each.rank(), 999), nullptr);
        tutti::nccl::together(gpus, [&] {
            for (std::size_t i = 0; i < gpus.size(); ++i) gpus[i].all_reduce(data[i].span(), tutti::sum, nullptr);
        });
        for (std::size_t i = 0; i < gpus.size(); ++i)
            EXPECT(data[i].get(gpus[i], nullptr) == sum_over(3, 999) && uses_peer_memory(gpus[i]));
    });
}

TEST_CASE("a mean over peer memory has the host's bits, and that of gradients those of its three steps",
          "[gpu][peer]") {
    const peer_layout where =
        GENERATE(peer_layout{2, "two_step"}, peer_layout{3, "one_step"}, peer_layout{8, "two_step"});
    where.run([](gpu_communicator& gpu, auto /*data*/, stream_handle stream) {
        expect_the_hosts_mean<float>(gpu, stream);
        expect_the_hosts_mean<tutti::float16>(gpu, stream);
        expect_the_hosts_mean<tutti::bfloat16>(gpu, stream);
        expect_fused_mean<float>(gpu, stream);
        expect_fused_mean<tutti::float16>(gpu, stream);
        expect_fused_mean<tutti::bfloat16>(gpu, stream);
    });
}

TEST_CASE("a mean inside a hierarchy over peer memory weighs unequal islands by their ranks", "[gpu][peer]") {
    peer_layout{3, "one_step+ring"}.run([](gpu_communicator& gpu, auto /*data*/, stream_handle stream) {
        const buffer<float> wide(gpu.device(), std::vector(999, static_cast<float>(gpu.rank())), stream);
        const buffer<tutti::float16> narrow(
            gpu.device(), std::vector(999, tutti::float16(static_cast<float>(gpu.rank()) * 1e4F)), stream);
        gpu.all_reduce(wide.span(), tutti::avg, stream);
        gpu.all_reduce(narrow.span(), tutti::avg, stream);
        EXPECT(wide.get(gpu, stream) == std::vector(999, 2.0F));
        for (const float each : narrow.get(gpu, stream)) EXPECT(std::abs(each - 2e4F) <= 16);
        expect_fused_mean<float>(gpu, stream);
    });
}

TEST_CASE("a graph replays calls over peer memory, with no NCCL too, and a first call may be in it", "[gpu][peer]") {
    const islands_file island({0, 0, 0});
    const bool has_nccl = GENERATE(true, false);
    const layout where = over_peers(island.of(processes(3)), "auto").with("TUTTI_NCCL", has_nccl ? "all" : "off");
    on_gpus(where, [&](gpu_communicator& gpu, stream_handle stream) {
        buffer<std::uint32_t> data(gpu.device(), words_of(gpu.rank(), 9000), stream);
        const auto call = [&] { gpu.all_reduce<tutti::two_step>(data.span(), tutti::sum, stream); };
        if (!has_nccl) {
            expect_error([&] { capture(stream, call); }, "Make it once first", {gpu.rank()});
            call();
        }
        const auto replay = capture(stream, call);
        for (int round = 0; round < 3; ++round) {
            gpu.synchronize(stream);
            data.put(words_of(gpu.rank(), 9000), stream);
            round == 1 ? call() : replay(stream);
            EXPECT(data.get(gpu, stream) == sum_over(3, 9000));
        }
    });
}

TEST_CASE("a message may share a batch with the first call over peer memory", "[gpu][peer]") {
    const islands_file island({0, 0});
    on_gpus(over_peers(island.of(processes(2)), "one_step"), [](gpu_communicator& gpu, stream_handle stream) {
        const buffer<std::uint32_t> sent(gpu.device(), words_of(gpu.rank(), 100), stream);
        const buffer<std::uint32_t> summed(gpu.device(), words_of(gpu.rank(), 100), stream);
        const auto reduce = [&] { gpu.all_reduce(summed.span(), tutti::sum, stream); };
        if (gpu.rank() == 0) tutti::nccl::together(gpu, [&] { reduce(), gpu.recv(sent.span(), 1, stream); });
        if (gpu.rank() == 1) gpu.send(sent.span(), 0, stream), reduce();
        EXPECT(sent.get(gpu, stream) == words_of(1, 100) && summed.get(gpu, stream) == sum_over(2, 100));
    });
}

TEST_CASE("a bucket that is averaged inside `together` is unpacked after its all-reduce", "[gpu]") {
    on_gpus(processes(2), [](gpu_communicator& gpu, stream_handle stream) {
        const buffer<float> data(gpu.device(), std::vector(10, static_cast<float>(gpu.rank())), stream);
        tutti::gradient_bucket<tutti::float16> bucket(gpu.device(), {data.span()});
        tutti::nccl::together(gpu, [&] { bucket.average(gpu, stream); });
        EXPECT(data.get(gpu, stream) == std::vector(10, 0.5F));
        const auto weighted = [&] { bucket.average(gpu, stream, {.weight = 2, .total_weight = 4}); };
        expect_error([&] { tutti::nccl::together(gpu, weighted); }, "inside `together`", {gpu.rank()});
    });
}

}  // namespace test::gpu

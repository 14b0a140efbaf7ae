// With no barrier between the hosts, a call over peer memory still names the rank and the cause.
#include <tutti/cuda.hpp>

#include "control/faults.hpp"
#include "gpu/peers.hpp"
#include "support/data.hpp"

namespace test::gpu {

TEST_CASE("a rank that dies in a call over peer memory is named, and the survivors shrink", "[gpu][peer][failure]") {
    const peer_layout where = GENERATE(from_range(peer_layouts()));
    INFO(where.island_size << " " << where.algorithm);
    where.run([&](gpu_communicator& gpu, device_span<float> data, stream_handle stream) {
        if (gpu.rank() == 1) stall(stream, 60s);
        gpu.all_reduce(data, tutti::sum, stream);
        gpu.barrier();
        if (gpu.rank() == 1) die();
        expect_failure(gpu, stream, [] {}, "went away", {1});
        gpu = gpu.shrink();
        const buffer<std::uint32_t> again(gpu.device(), words_of(gpu.rank(), 1000), stream);
        gpu.all_reduce(again.span(), tutti::sum, stream);
        EXPECT(again.get(gpu, stream) == sum_over(where.size() - 1, 1000));
        EXPECT(uses_peer_memory(gpu) == (where.size() > 2));
    });
}

TEST_CASE("a rank whose host or GPU is late for a call over peer memory is named", "[gpu][peer][failure]") {
    const peer_layout where = GENERATE(from_range(peer_layouts()));
    const bool only_its_gpu = GENERATE(false, true);
    INFO(where.island_size << " " << where.algorithm << " " << only_its_gpu);
    where.run([&](gpu_communicator& gpu, device_span<float> data, stream_handle stream) {
        const auto call = [&] { gpu.all_reduce(data, tutti::sum, stream); };
        const char* const words =
            only_its_gpu ? "kept work on the GPUs waiting for 700 ms" : "waited 700 ms for rank 1";
        if (gpu.rank() == 0) gpu.set_timeout(700ms);
        if (gpu.rank() == 1 && only_its_gpu) stall(stream, 3s);
        if (gpu.rank() != 1 || only_its_gpu) expect_failure(gpu, stream, call, words, {1});
        gpu.set_timeout(100s);
        gpu.barrier();
        if (gpu.rank() == 1 && !only_its_gpu) expect_failure(gpu, stream, call, words, {1});
    });
}

TEST_CASE("calls over peer memory that differ are an error, and no stream passes them", "[gpu][peer][failure]") {
    const peer_layout where = GENERATE(from_range(peer_layouts()));
    INFO(where.island_size << " " << where.algorithm);
    where.run([&](gpu_communicator& gpu, device_span<float> data, stream_handle stream) {
        const buffer<float> out(gpu.device(), std::vector(data.size(), 5.0F), stream);
        const auto call = [&] {
            gpu.rank() == 1 ? gpu.all_reduce(data, out.span(), tutti::max, stream)
                            : gpu.all_reduce(data, out.span(), tutti::sum, stream);
        };
        expect_failure(gpu, stream, call, "all_reduce(max) of 20000 x float32", {1});
        out.copy(out.pinned(), out.span().data(), data.size(), stream);
        wait_for(stream);
        EXPECT(!where.is_alone() || std::count(out.pinned(), out.pinned() + data.size(), 5.0F) == std::ssize(data));
    });
}

TEST_CASE("a call over peer memory is told from any other, however far the hosts have run on", "[gpu][peer][failure]") {
    using call = std::function<void(gpu_communicator&, device_span<float>, stream_handle, bool)>;
    std::string words;
    call make;
    std::tie(words, make) = GENERATE(table<std::string, call>({
        {"of 0 x float32", [](auto& gpu, auto data, auto stream,
                              bool odd) { gpu.all_reduce(data.subspan(0, odd ? 0 : 19'000), tutti::sum, stream); }},
        {"labelled \"odd\"", [](auto& gpu, auto data, auto stream,
                                bool odd) { gpu.label(odd ? "odd" : "").all_reduce(data, tutti::sum, stream); }},
        {"by nccl",
         [](auto& gpu, auto data, auto stream, bool odd) {
             odd ? gpu.template all_reduce<tutti::nccl::collective>(data, tutti::sum, stream)
                 : gpu.all_reduce(data, tutti::sum, stream);
         }},
        {"by peer<two_step>",
         [](auto& gpu, auto data, auto stream, bool odd) {
             odd ? gpu.template all_reduce<tutti::two_step>(data, tutti::sum, stream)
                 : gpu.all_reduce(data, tutti::sum, stream);
         }},
    }));
    INFO(words);
    const int later_calls = GENERATE(0, 100);
    peer_layout{3, "one_step"}.run([&](gpu_communicator& gpu, auto data, stream_handle stream) {
        const auto calls = [&] {
            make(gpu, data, stream, gpu.rank() == 1);
            for (int i = 0; i < later_calls; ++i) gpu.all_reduce(data, tutti::sum, stream);
        };
        expect_failure(gpu, stream, calls, words, {1});
    });
}

TEST_CASE("ranks that replay different graphs over peer memory get an error", "[gpu][peer][failure]") {
    const peer_layout where =
        GENERATE(peer_layout{2, "one_step"}, peer_layout{4, "two_step"}, peer_layout{3, "one_step+ring"});
    where.run([](gpu_communicator& gpu, device_span<float> data, stream_handle stream) {
        const auto call = [&] { gpu.all_reduce(data, tutti::sum, stream); };
        const std::array graphs{capture(stream, call), capture(stream, call)};
        graphs[0](stream);
        gpu.synchronize(stream);
        gpu.barrier();
        graphs[gpu.rank() == 1 ? 1 : 0](stream);
        expect_failure(gpu, stream, [] {}, "another call, such as one of another graph", {1});
    });
}

TEST_CASE("buckets of one size whose tensors differ are not averaged over peer memory", "[gpu][peer][failure]") {
    peer_layout{2, "one_step"}.run([](gpu_communicator& gpu, device_span<float> data, stream_handle stream) {
        const std::size_t cut = gpu.rank() == 0 ? 4 : 8;
        tutti::gradient_bucket<float> bucket(gpu.device(), {data.subspan(0, cut), data.subspan(cut, 100 - cut)});
        expect_failure(gpu, stream, [&] { bucket.average(gpu, stream); }, "differs between ranks", {1});
    });
}

TEST_CASE("a rank that leaves, aborts or freezes before a call over peer memory is named", "[gpu][peer][failure]") {
    const std::string words = GENERATE("left before call", "called abort()", "is silent");
    peer_layout{3, "two_step"}.run([&](gpu_communicator& gpu, device_span<float> data, stream_handle stream) {
        if (gpu.rank() == 1 && words == "left before call") return;
        if (gpu.rank() == 1) words == "is silent" ? freeze_for(4s) : gpu.abort();
        gpu.set_timeout(words == "is silent" ? 1s : 100s);
        expect_failure(gpu, stream, [&] { gpu.all_reduce(data, tutti::sum, stream); }, words, {1});
    });
}

TEST_CASE("a long wait over peer memory is logged with the rank that it is for", "[gpu][peer][failure]") {
    peer_layout{2, "one_step"}.run([](gpu_communicator& gpu, device_span<float> data, stream_handle stream) {
        gpu.set_timeout(6s);
        if (gpu.rank() == 1) std::this_thread::sleep_for(4500ms);
        const std::string said =
            error_output_of([&] { gpu.all_reduce(data, tutti::sum, stream), gpu.synchronize(stream); });
        EXPECT(gpu.rank() == 1 || said.find("(all_reduce) is still waiting for rank 1") != std::string::npos);
    });
}

TEST_CASE("a program that cannot take the error of a call over peer memory is ended", "[gpu][peer][failure]") {
    peer_layout{2, "one_step"}.run([](gpu_communicator& gpu, device_span<float> data, stream_handle stream) {
        if (gpu.rank() == 1) die();
        gpu.all_reduce(data, tutti::sum, stream);
        expect_end_of_process([&] { wait_for(stream); }, "went away");
    });
}

}  // namespace test::gpu

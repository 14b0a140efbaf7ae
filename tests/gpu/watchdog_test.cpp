// Wherever a program waits for its GPU, it neither hangs in silence nor gets garbage.
#include "gpu/failures.hpp"

namespace test::gpu {
namespace {

bool is_blocked(const gpu_communicator& gpu, stream_handle stream) {
    const tutti::detail::device own(gpu.device());
    const tutti::detail::device::scope current(own);
    return !own.finished(own.cuda().query_stream(stream));
}

/// Without taking the error.
void await_failure(const gpu_communicator& gpu) {
    while (!tutti::detail::access::device_group_of(gpu)->state().failed()) std::this_thread::sleep_for(5ms);
}

}  // namespace

TEST_CASE("a GPU that is late is named at the timeout, in a call, a message or a graph", "[gpu][failure]") {
    const std::string kind = GENERATE("call", "message", "graph");
    INFO(kind);
    on_gpus_with_data(processes(3), [&](gpu_communicator& gpu, device_span<float> data, stream_handle stream) {
        std::function<void()> work = [&] { gpu.all_reduce(data, tutti::sum, stream); };
        if (kind == "message") {
            // Rank 0 waits for rank 2, which waits for rank 1.
            work = [&] {
                if (gpu.rank() != 1) gpu.recv(data, gpu.rank() == 0 ? 2 : 1, stream);
                if (gpu.rank() != 0) gpu.send(data, gpu.rank() == 1 ? 2 : 0, stream);
            };
        }
        work();
        gpu.synchronize(stream);
        gpu.barrier();
        gpu.set_timeout(gpu.rank() == 0 ? 700ms : 100s);
        if (kind == "graph") work = [stream, replay = capture(stream, work)] { replay(stream); };
        if (gpu.rank() == 1) stall(stream, 2s);
        work();
        await_failure(gpu);
        expect_failure(gpu, stream, [] {}, "kept work on the GPUs waiting for 700 ms", {1});
    });
}

TEST_CASE("calls and replays that each end in time may take longer than the timeout together", "[gpu][failure]") {
    const bool replays = GENERATE(false, true);
    on_gpus_with_data(processes(2), [&](gpu_communicator& gpu, device_span<float> data, stream_handle stream) {
        gpu.set_timeout(1500ms);
        std::function<void()> work = [&] { gpu.all_reduce(data, tutti::sum, stream); };
        if (replays) work = [stream, replay = capture(stream, work)] { replay(stream); };
        for (int step = 0; step < 12; ++step) {
            if (gpu.rank() == 1) stall(stream, 200ms);
            work();
        }
        gpu.synchronize(stream);
    });
}

TEST_CASE("no stream passes calls that differ, though NCCL ends them", "[gpu][failure]") {
    const bool replays = GENERATE(false, true);
    const layout where = processes(2).with("GPU_DOUBLE_MISMATCH", "garbage");
    on_gpus_with_data(where, [&](gpu_communicator& gpu, device_span<float> data, stream_handle stream) {
        const auto call = [&] {
            gpu.rank() == 0 ? gpu.all_reduce(data, tutti::sum, stream) : gpu.all_reduce(data, tutti::prod, stream);
        };
        bool is_enqueued = false;
        try {
            replays ? capture(stream, call)(stream) : call();
            is_enqueued = true;
        } catch (const tutti::error&) {  // NOLINT(bugprone-empty-catch): the slower rank may get the error at once
        }
        await_failure(gpu);
        std::this_thread::sleep_for(300ms);
        EXPECT(!is_enqueued || is_blocked(gpu, stream));
        expect_failure(gpu, stream, [] {}, "differs between ranks", {1});
        wait_for(stream);
    });
}

TEST_CASE("a stream stays blocked after another rank has taken the error and aborted NCCL", "[gpu][failure]") {
    on_gpus_with_data(processes(2), [&](gpu_communicator& gpu, device_span<float> data, stream_handle stream) {
        stall(stream, 1s);
        gpu.all_reduce(data, tutti::sum, stream);
        gpu.barrier();
        if (gpu.rank() == 1) gpu.abort();
        await_failure(gpu);
        std::this_thread::sleep_for(1500ms);
        EXPECT(gpu.rank() == 1 || is_blocked(gpu, stream));
        expect_failure(gpu, stream, [] {}, "called abort()", {1});
        wait_for(stream);
    });
}

TEST_CASE("a stream stays blocked until the program has asked after a call on host memory that failed",
          "[gpu][failure]") {
    const bool is_large = GENERATE(true, false);  // a thread finds that it has failed, and else whoever waits for it
    on_gpus_with_data(processes(2), [&](gpu_communicator& gpu, device_span<float> data, stream_handle stream) {
        if (gpu.rank() == 0) gpu.all_reduce(data, tutti::sum, stream);
        gpu.barrier();
        if (gpu.rank() == 1) die();
        std::vector<float> on_host(is_large ? 1'000'000 : 8);
        tutti::request pending = gpu.async_all_reduce(on_host, tutti::sum);
        if (is_large) await_failure(gpu);
        std::this_thread::sleep_for(1s);
        EXPECT((!is_large || tutti::detail::access::group_of(gpu)->state().failed()) && is_blocked(gpu, stream));
        expect_error([&] { pending.wait(); }, "went away", {1});
        wait_for(stream);
    });
}

TEST_CASE("a program that cannot take the error is ended with the cause", "[gpu][failure]") {
    // Each rank waits in its own way, and the last one dies.
    on_gpus_with_data(processes(5).with("TUTTI_LOG", "off"), [](gpu_communicator& gpu, device_span<float> data,
                                                                stream_handle stream) {
        const int rank = gpu.rank();
        const auto call = [&] { gpu.all_reduce(data, tutti::sum, stream); };
        if (rank == 1 || rank == 3) capture(stream, call)(stream);
        if (rank == 0 || rank == 2) call();
        while (rank != 4 && !tutti::detail::access::device_group_of(gpu)->is_busy()) std::this_thread::sleep_for(1ms);
        gpu.barrier();
        if (rank == 4) die();
        const auto wait = [&] { rank >= 2 ? static_cast<void>(gpu_communicator(std::move(gpu))) : wait_for(stream); };
        expect_end_of_process(wait, "went away");
    });
}

TEST_CASE("a wait through one communicator gets the failure of another that blocks its stream", "[gpu][failure]") {
    on_gpus_with_data(processes(2), [](gpu_communicator& gpu, device_span<float> data, stream_handle stream) {
        gpu_communicator other = gpu.split(0, 0);
        if (gpu.rank() == 0) other.all_reduce(data, tutti::sum, stream);
        gpu.barrier();
        if (gpu.rank() == 1) other.abort();
        if (gpu.rank() == 0) expect_failure(gpu, stream, [] {}, "called abort()", {1});
        wait_for(stream);
        gpu.barrier();
    });
}

TEST_CASE("a capture that the other ranks have yet to make holds up no earlier graph", "[gpu]") {
    on_gpus_with_data(processes(2), [](gpu_communicator& gpu, device_span<float> data, stream_handle stream) {
        gpu.set_timeout(20s);
        const auto call = [&] { gpu.all_reduce(data, tutti::sum, stream); };
        const auto first = capture(stream, [&] { call(), call(); });
        if (gpu.rank() == 1) capture(stream, call);
        first(stream);
        wait_for(stream);
        if (gpu.rank() == 0) capture(stream, call);
        gpu.synchronize(stream);
    });
}

TEST_CASE("a failure ends no process whose GPU is idle, or whose program has heard of the death elsewhere",
          "[gpu][failure]") {
    on_gpus_with_data(processes(3), [](gpu_communicator& gpu, device_span<float> data, stream_handle stream) {
        gpu_communicator other = gpu.split(0, 0);
        if (gpu.rank() == 0) gpu.all_reduce(data, tutti::sum, stream);
        gpu.barrier();
        if (gpu.rank() == 2) die();
        if (gpu.rank() == 0) expect_error([&] { other.barrier(); }, "went away", {2});
        await_failure(gpu);
        std::this_thread::sleep_for(tutti::detail::grace::blocked_stream + 500ms);
        wait_for(stream);
        expect_failure(gpu, stream, [] {}, "went away", {2});
    });
}

}  // namespace test::gpu

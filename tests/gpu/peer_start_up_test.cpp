// When the kernel over peer memory is used, what it costs, and what a job does where it fails its test.
#include <fstream>
#include <tutti/control/group_state.hpp>
#include <tutti/cuda.hpp>
#include <tutti/os/user_count.hpp>

#include "gpu/cpu_launcher.hpp"
#include "gpu/doubles.hpp"
#include "gpu/peers.hpp"
#include "support/data.hpp"

namespace test::gpu {
namespace {

/// Returns how many launches of that kernel the sum took.
template <class Algorithm = tutti::automatic>
std::size_t launches_for_sum(gpu_communicator& gpu, std::size_t count = 1000) {
    const buffer<std::uint32_t> data(gpu.device(), words_of(gpu.rank(), count), nullptr);
    const std::size_t before = used().waiting_kernels;
    gpu.all_reduce<Algorithm>(data.span(), tutti::sum, nullptr);
    EXPECT(data.get(gpu, nullptr) == sum_over(gpu.size(), count));
    return used().waiting_kernels - before;
}

constexpr std::size_t test_launches = 2;

}  // namespace

TEST_CASE("the kernel over peer memory runs only where it is named, and after its test") {
    const islands_file island({0, 0, 0});
    on_gpus(island.of(processes(3)).with("TUTTI_REPRODUCIBLE", GENERATE("0", "1")), [](gpu_communicator& gpu, auto) {
        EXPECT(launches_for_sum(gpu) == 0 && launches_for_sum<tutti::ring>(gpu) == 0 && used().waiting_kernels == 0);
        EXPECT(launches_for_sum<tutti::one_step>(gpu) == test_launches + 1);
        EXPECT(launches_for_sum<tutti::two_step>(gpu, 1'000'000) == 1 && launches_for_sum(gpu) == 0);
        EXPECT(gpu.plan<tutti::two_step>(4096).algorithm == "peer<two_step>");
    });
    const islands_file two({0, 0, 1});
    on_gpus(two.of(processes(3)),
            [](gpu_communicator& gpu, auto) { EXPECT(launches_for_sum<tutti::one_step>(gpu) == 0); });
}

TEST_CASE("inside a hierarchy the kernel over peer memory takes the island's two steps, and NCCL the rest") {
    peer_layout{2, "one_step+one_step"}.run([](gpu_communicator& gpu, auto /*data*/, auto /*stream*/) {
        const std::size_t sends = used().nccl_sends;
        EXPECT(launches_for_sum(gpu) == 2 && used().nccl_sends == sends + 1);
    });
}

TEST_CASE("in an island's step, a rank that only sends cuts an odd type as the ranks that reduce do") {
    using three_words = std::array<std::uint32_t, 3>;
    const auto add = [](three_words a, three_words b) { return three_words{a[0] + b[0], a[1] + b[1], a[2] + b[2]}; };
    const std::string algorithm = GENERATE("leaders<one_step,ring>", "one_step+ring");
    const islands_file islands({0, 0, 0, 1, 1});
    on_gpus(over_peers(islands.of(processes(5)), "auto"), [&](gpu_communicator& gpu, stream_handle stream) {
        constexpr std::size_t count = std::size_t{5} * 2000;
        const buffer<std::uint32_t> data(gpu.device(), words_of(gpu.rank(), 3 * count), stream);
        const std::span all(reinterpret_cast<std::byte*>(data.span().data()), data.span().size_bytes());
        const tutti::detail::method how = with_peer_memory(tutti::detail::find_method(algorithm).exact);
        using launcher = tutti::detail::kernel_launcher;
        tutti::detail::access::device_group_of(gpu)->enqueue(
            {.kind = how.by_leaders ? tutti::detail::call_kind::all_reduce : tutti::detail::call_kind::reduce_scatter,
             .op = tutti::detail::operation::custom,
             .in = all,
             .out = all,
             .element_bytes = sizeof(three_words),
             .function = const_cast<void*>(static_cast<const void*>(&add)),
             .algorithm = &how},
            stream,
            {tutti::detail::launch_own_operator<launcher, three_words, std::remove_const_t<decltype(add)>>,
             tutti::detail::load_own_operator<launcher, three_words, std::remove_const_t<decltype(add)>>});
        const std::vector<std::uint32_t> got = data.get(gpu, stream);
        const std::vector<std::uint32_t> wanted = sum_over(5, 3 * count);
        const std::ptrdiff_t block = 3 * count / 5;
        EXPECT(used().waiting_kernels > test_launches);
        EXPECT(std::equal(got.begin() + (gpu.rank() * block), got.begin() + ((gpu.rank() + 1) * block),
                          wanted.begin() + (gpu.rank() * block)));
    });
}

TEST_CASE("one thread may group more calls over peer memory than a GPU's queue holds") {
    const islands_file island({0, 0});
    on_ranks(over_peers(island.of(processes(1)), "one_step"), [](communicator& world) {
        constexpr std::size_t calls = 1100;
        auto gpus = attach_all(world, {0, 1});
        const std::array data{buffer(0, words_of(0, calls), nullptr), buffer(1, words_of(1, calls), nullptr)};
        tutti::nccl::together(gpus, [&] {
            for (std::size_t i = 0; i < 2 * calls; ++i)
                gpus[i / calls].all_reduce(data.at(i / calls).span().subspan(i % calls, 1), tutti::sum, nullptr);
        });
        EXPECT(data[0].get(gpus[0], nullptr) == sum_over(2, calls) && used().waiting_kernels > 2 * calls);
    });
}

TEST_CASE("a segment of another IPC namespace is not taken for this process's own, which has the same id") {
    const tutti::detail::user_count own;
    CHECK_THROWS_WITH(tutti::detail::user_count({own.shared_as().id, own.shared_as().token + 1}),
                      says("another IPC namespace"));
    CHECK(own.is_only_user());
    const tutti::detail::user_count further(own.shared_as());
    CHECK((further.began_in_this_process() && !own.is_only_user()));
}

TEST_CASE("a tuning table asks for the kernel over peer memory by its own name") {
    const temporary_folder folder;
    std::ofstream(folder / "table") << "tutti-tuning 2\n2/nvlink2/uint32 all_reduce 400 one_step 65536 9\n"
                                       "2/nvlink2/uint32 all_reduce 40000 peer<two_step> 65536 9\n";
    const islands_file island({0, 0});
    const bool works = GENERATE(true, false);
    const layout where = island.of(processes(2)).with("TUTTI_TUNING", folder / "table").with("TUTTI_LOG", "off");
    on_gpus(where.with("GPU_DOUBLE_CUDA", works ? "" : "no_ipc"), [&](gpu_communicator& gpu, auto) {
        EXPECT(launches_for_sum(gpu, 100) == 0 && launches_for_sum(gpu, 10'000) == (works ? test_launches + 1 : 0));
        EXPECT(gpu.plan<tutti::automatic, std::uint32_t>(40'000).algorithm == (works ? "peer<two_step>" : "nccl"));
    });
}

TEST_CASE("a call over peer memory, or a mean of gradients, is one launch, and the hosts exchange nothing") {
    const std::string algorithm = GENERATE("one_step", "two_step");
    peer_layout{4, algorithm}.run([](gpu_communicator& gpu, device_span<float> data, stream_handle stream) {
        tutti::gradient_bucket<tutti::bfloat16> bucket(gpu.device(), {data.subspan(0, 9000), data.subspan(9000, 77)});
        const tutti::detail::group_state& hosts = tutti::detail::access::device_group_of(gpu)->state();
        const auto received = hosts.received();
        const usage before = used();
        gpu.all_reduce(data, tutti::avg, stream);
        gpu.reduce_scatter(data.subspan(0, 400), data.subspan(1000, 100), tutti::min, stream);
        gpu.all_gather(data.subspan(1000, 100), data.subspan(0, 400), stream);
        bucket.average(gpu, stream, {.weight = 2, .total_weight = 8, .loss_scale = 4});
        gpu.synchronize(stream);
        EXPECT(used().kernels == before.kernels + 4 && used().waiting_kernels == before.waiting_kernels + 4);
        EXPECT(used().nccl_launches == before.nccl_launches && used().allocations == before.allocations);
        EXPECT(!received.empty() && hosts.received() == received);
    });
}

TEST_CASE("where peer memory fails its test on one rank, all go without it after one warning") {
    std::string fault;
    std::string cause;
    std::tie(fault, cause) = GENERATE(table<std::string, std::string>({
        {"no_ipc", "rank 1: GPU 1 could not map another process's memory"},
        {"no_words", "rank 1: its streams cannot signal the host"},
        {"loses_writes", "rank 0: its test got no answer from rank 1 in time"},
        {"loses_data", "rank 0: its test had wrong data to or from rank"},
    }));
    const bool may_fall_back = GENERATE(true, false);
    const islands_file islands({0, 0, 0, 1, 1});
    const layout where =
        islands.of(processes(5)).with("TUTTI_ALGORITHM", "one_step+ring").with("GPU_DOUBLE_DEVICES", "5");
    on_ranks(where.with("TUTTI_FALLBACK", may_fall_back ? "1" : "0"), [&](communicator& world) {
        if (world.rank() == 1) set_variables({{"GPU_DOUBLE_CUDA", fault}});
        std::optional<gpu_communicator> gpu;
        error_output_of([&] { gpu = attach(world); });
        if (fault == "loses_writes") gpu->set_timeout(4s);
        std::string said;
        try {
            said = error_output_of([&] { launches_for_sum(*gpu); });
            EXPECT(may_fall_back && !uses_peer_memory(*gpu) && launches_for_sum(*gpu) == 0);
        } catch (const tutti::error& failure) {
            EXPECT(!may_fall_back);
            said = failure.what();
        }
        const bool is_told = !may_fall_back || world.rank() == 0;
        if (is_told ? said.find(cause) == std::string::npos : !said.empty()) throw std::logic_error("it said: " + said);
    });
}

TEST_CASE("ranks that are threads on one GPU go without peer memory") {
    const islands_file island({0, 0});
    on_ranks(island.of(threads(2)).with("TUTTI_LOG", "off"), [](communicator& world) {
        gpu_communicator gpu = tutti::nccl::attach(world, 0);
        EXPECT(launches_for_sum<tutti::one_step>(gpu) == 0);
    });
}

TEST_CASE("a first call over peer memory that differs gets the usual error") {
    const islands_file island({0, 0, 0});
    on_gpus(island.of(processes(3)), [](gpu_communicator& gpu, stream_handle stream) {
        const buffer<float> data(gpu.device(), 100);
        const auto call = [&] {
            gpu.rank() == 1 ? gpu.all_reduce<tutti::one_step>(data.span(), tutti::sum, stream)
                            : gpu.all_reduce<tutti::ring>(data.span(), tutti::sum, stream);
        };
        expect_failure(gpu, stream, call, "all_reduce(sum) of 100 x float32, by peer<one_step>", {1});
    });
}

TEST_CASE("a workspace is freed, but only once the other ranks have let go of it or died") {
    const islands_file island({0, 0, 0});
    const std::string keys = GENERATE("", "no_keys");
    on_ranks(over_peers(island.of(processes(3)), "one_step").with("GPU_DOUBLE_CUDA", keys), [](communicator& world) {
        const std::size_t before = used().live_handles;
        {
            gpu_communicator gpu = attach(world);
            EXPECT(launches_for_sum(gpu) == test_launches + 1);
            world.barrier();
            if (world.rank() > 0) std::this_thread::sleep_for(300ms);
            if (world.rank() == 2) die();
        }
        while (used().live_handles != before) std::this_thread::sleep_for(10ms);
    });
}

}  // namespace test::gpu

#include "gpu/harness.hpp"

#include <sys/wait.h>

#include <cstdio>
#include <fstream>

namespace test::gpu {
namespace {

void share_gpus_if_too_few(const communicator& world) {
    const bool on_one_host = world.local_size() == world.size();
    if (!is_real() || (on_one_host && tutti::detail::device::count() >= world.size())) return;
    set_variables({{"NCCL_HOSTID", concat("process-", getpid())}, {"NCCL_IB_DISABLE", "1"}});
    if (on_one_host) set_variables({{"NCCL_SOCKET_IFNAME", "lo"}});
}

/// Else a fallback to host memory would pass every test of NCCL.
void require_wanted_path(const gpu_communicator& gpu) {
    print_path(gpu);
    const std::string reach(tutti::detail::environment::of_this_process().get("TUTTI_NCCL"));
    const bool as_wanted = reach.empty() || reach == "all"
                               ? gpu.ways() == (gpu.size() == 1 ? "one GPU" : "NCCL between all GPUs")
                               : gpu.ways().starts_with("NCCL") == (reach != "off");
    if (!as_wanted) throw std::logic_error(concat("this test is not meant for the path \"", gpu.ways(), "\""));
}

}  // namespace

gpu_communicator attach(communicator& world) {
    share_gpus_if_too_few(world);
    gpu_communicator gpu = tutti::nccl::attach(world);
    require_wanted_path(gpu);
    return gpu;
}

gpu_communicator attach(communicator& world, int device) {
    share_gpus_if_too_few(world);
    gpu_communicator gpu = tutti::nccl::attach(world, device);
    require_wanted_path(gpu);
    return gpu;
}

std::vector<gpu_communicator> attach_all(communicator& world, const std::vector<int>& devices) {
    share_gpus_if_too_few(world);
    std::vector<gpu_communicator> gpus = tutti::nccl::attach(world, devices);
    require_wanted_path(gpus.front());
    return gpus;
}

void print_path(const gpu_communicator& gpu) {
    if (gpu.rank() != 0) return;
    std::printf("path: %s\n", gpu.ways().c_str());
    static_cast<void>(std::fflush(stdout));
}

bool skipped_without_gpus(int needed) {
    const temporary_folder folder;
    in_processes(1, [&](int /*rank*/) { std::ofstream(folder / "count") << tutti::detail::device::count(); });
    const int present = std::stoi(tutti::detail::read_file(folder / "count"));
    return skipped_unless(present >= needed, concat("it takes ", needed, " GPUs").c_str());
}

void on_gpus(const layout& where, const std::function<void(gpu_communicator&, stream_handle)>& body) {
    on_ranks(where.with("GPU_DOUBLE_DEVICES", "10"), [&](communicator& world) {
        gpu_communicator gpu = attach(world);
        const auto stream = stream_on(gpu.device());
        body(gpu, stream.get());
    });
}

islands_file::islands_file(const std::vector<int>& island_of_gpu) {
    std::string titles;
    std::string rows;
    for (std::size_t row = 0; row < island_of_gpu.size(); ++row) {
        titles += concat(" GPU", row);
        rows += concat("\nGPU", row);
        for (std::size_t column = 0; column < island_of_gpu.size(); ++column) {
            const char* cell = island_of_gpu[row] == island_of_gpu[column] ? " NV4" : " SYS";
            rows += row == column ? " X" : cell;
        }
    }
    std::ofstream(folder_ / "matrix") << titles << rows << "\n";
}

}  // namespace test::gpu

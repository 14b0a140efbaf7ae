#include "gpu/harness.hpp"

#include <fstream>

namespace test::gpu {
namespace {

void make_do_with_few_cards(const communicator& world) {
    if (!is_real() || tutti::detail::device::count() >= world.size()) return;
    set_variables({{"NCCL_HOSTID", concat("process-", getpid())}, {"NCCL_IB_DISABLE", "1"}});
    if (world.local_size() == world.size()) set_variables({{"NCCL_SOCKET_IFNAME", "lo"}});
}

}  // namespace

gpu_communicator attach(communicator& world) {
    make_do_with_few_cards(world);
    return tutti::nccl::attach(world);
}

gpu_communicator attach(communicator& world, int device) {
    make_do_with_few_cards(world);
    return tutti::nccl::attach(world, device);
}

std::vector<gpu_communicator> attach_all(communicator& world, const std::vector<int>& devices) {
    make_do_with_few_cards(world);
    return tutti::nccl::attach(world, devices);
}

void on_gpus(const layout& where, const std::function<void(gpu_communicator&, stream_handle)>& body) {
    on_ranks(where.with("GPU_DOUBLE_DEVICES", "8"), [&](communicator& world) {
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
            const char* way = island_of_gpu[row] == island_of_gpu[column] ? " NV4" : " SYS";
            rows += row == column ? " X" : way;
        }
    }
    std::ofstream(folder_ / "matrix") << titles << rows << "\n";
}

}  // namespace test::gpu

#include "doctor/doctor.hpp"

#include <array>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <set>
#include <tutti/nccl/interfaces.hpp>

#include "doctor/checks.hpp"

namespace tutti::tools {
namespace {

std::string bus_id_of(const detail::device& gpu) {
    std::array<char, 32> text{};
    gpu.check(gpu.cuda().bus_id(text.data(), text.size(), gpu.ordinal()), "tell its bus id");
    return text.data();
}

/// As NCCL sees it, which takes each NCCL_HOSTID for a host.
bool ranks_share_a_gpu(const checklist& list, const std::string& bus_id) {
    const detail::group_shape& job = detail::insider::door_of(list.world()).shape();
    const std::vector<std::string> places = list.from_every_rank(detail::concat(
        job.seat_of(job.rank).host, " ", bus_id, " ", detail::environment::of_this_process().get("NCCL_HOSTID")));
    return std::set(places.begin(), places.end()).size() < places.size();
}

void check_gpus(checklist& list) {
    std::optional<detail::device> gpu;
    std::string bus_id;
    const bool found = list.run("a GPU for each rank", "", "", [&] {
        const int visible = detail::device::count();
        bus_id = bus_id_of(gpu.emplace(list.world().local_rank() % visible));
        return detail::concat("rank 0 has GPU ", gpu->ordinal(), " of ", visible, ", at ", bus_id);
    });
    if (!found) return;

    const bool reduces = check_reducers(list, *gpu);
    check_gradients(list, *gpu);
    check_stream_waits(list, *gpu);
    std::string_view no_nccl = check_nccl_alone(list, *gpu) ? "" : "NCCL fails on a GPU alone";
    if (ranks_share_a_gpu(list, bus_id)) no_nccl = "ranks share a GPU, and NCCL takes one rank for each";
    if (list.world().size() == 1) no_nccl = "one rank; start more, as in: tutti run -n 2 tutti doctor --gpu";
    check_paths(list, reduces ? "" : "the kernels fail", no_nccl);
}

}  // namespace

int run_doctor(const doctor_options& options) {
    if (!options.gpu) detail::fail("only the checks of GPUs exist so far; run: tutti doctor --gpu");
    detail::linked_gpu_libraries();  // throws in a build without CUDA
    // Each check sets these for the path that it tries.
    for (const char* steering : {"TUTTI_NCCL", "TUTTI_FALLBACK", "TUTTI_ALGORITHM", "TUTTI_REPRODUCIBLE"})
        unsetenv(steering);  // NOLINT(concurrency-mt-unsafe): no thread yet
    communicator world = init({.timeout = std::chrono::seconds(options.timeout)});
    tell_nccl_the_interfaces(*detail::insider::door_of(world).home());

    checklist list(world, detail::insider::door_of(world).group().timeout());
    if (world.rank() == 0) std::printf("# tutti doctor --gpu on %s\n", detail::counted(world.size(), "rank").c_str());
    check_gpus(list);
    return list.conclude();
}

}  // namespace tutti::tools

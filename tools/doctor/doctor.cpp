#include "doctor/doctor.hpp"

#include <array>
#include <cstdlib>
#include <optional>
#include <set>
#include <tutti/bootstrap/own_launch.hpp>
#include <tutti/group/settings.hpp>
#include <tutti/group/summary.hpp>
#include <tutti/nccl/interfaces.hpp>

#include "doctor/checks.hpp"
#include "doctor/hosts.hpp"
#include "doctor/links.hpp"

namespace tutti::tools {
namespace {

std::string bus_id_of(const detail::device& gpu) {
    std::array<char, 32> text{};
    gpu.check(gpu.cuda().bus_id(text.data(), text.size(), gpu.ordinal()), "tell its bus id");
    return text.data();
}

/// As NCCL sees it, which takes each NCCL_HOSTID for a host.
bool ranks_share_a_gpu(const checklist& list, const std::string& bus_id) {
    const detail::group_shape& job = detail::access::group_of(list.world())->shape();
    const std::vector<std::string> places = list.from_every_rank(detail::concat(
        job.locality_of(job.rank).host, " ", bus_id, " ", detail::environment::of_this_process().get("NCCL_HOSTID")));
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

/// A TUTTI_TIMEOUT of forever is the one setting that the doctor does not take from the job.
tutti::options settings_for(const doctor_options& options, const detail::environment& variables) {
    const std::chrono::seconds own(options.timeout);
    tutti::options settings = detail::effective_options({.timeout = own}, variables);
    if (detail::deadline(settings.timeout).endless()) settings.timeout = own;
    return settings;
}

/// As `init`, but it keeps what start-up finds. Where that fails no rank knows what another has found, so each prints
/// its own.
std::optional<communicator> start(const doctor_options& options, detail::network_findings& found,
                                  result_printer& results) {
    std::vector<int> rank;
    try {
        const auto variables = detail::environment::of_this_process();
        const tutti::options settings = settings_for(options, variables);
        const detail::launch_info self = detail::find_own_launch(variables, settings);
        rank = {self.rank};
        overrun_alarm alarm(self.rank, results);
        alarm.set("start-up", std::max<duration>(3 * settings.timeout, std::chrono::seconds(30)));
        communicator world(detail::start_and_record(self, settings, found));
        if (self.rank != 0) return world;
        results.add_heading(detail::concat("tutti doctor", options.gpu ? " --gpu" : "", " on ",
                                           detail::counted(self.size, "rank"), ", from ", self.launcher));
        if (!self.warning.empty()) results.add_heading(self.warning);
        return world;
    } catch (const error& failure) {
        results.add({"start-up", check_result::outcome::failed,
                     detail::concat(detail::cause_of(failure), "\nThis rank is on ",
                                    describe_host({detail::own_core_share()}), describe_paths(found)),
                     rank});
        results.finish(false);
        return std::nullopt;
    }
}

std::string check_sum(communicator& world) {
    const auto size = static_cast<std::uint32_t>(world.size());
    for (const std::size_t count : {std::size_t{1}, std::size_t{1} << 18}) {
        std::vector<std::uint32_t> data(count, static_cast<std::uint32_t>(world.rank()) + 1);
        world.all_reduce(data, sum);
        const auto expected = static_cast<std::uint32_t>(std::uint64_t{size} * (size + 1) / 2);
        if (data != std::vector(count, expected)) detail::fail("wrong results");
    }
    return "";
}

}  // namespace

int run_doctor(const doctor_options& options) {
    if (options.gpu) {
        detail::linked_gpu_libraries();  // throws in a build without CUDA
        // Each check sets these for the path that it tries.
        for (const char* variable : {"TUTTI_NCCL", "TUTTI_FALLBACK", "TUTTI_ALGORITHM", "TUTTI_REPRODUCIBLE"})
            unsetenv(variable);  // NOLINT(concurrency-mt-unsafe): no thread yet
    }
    detail::network_findings found;
    result_printer results(options.json);
    std::optional<communicator> world = start(options, found, results);
    if (!world) return 1;
    if (options.gpu) tell_nccl_the_interfaces(*detail::access::group_of(*world)->connections());

    checklist list(*world, detail::access::group_of(*world)->settings().timeout, results);
    try {
        check_hosts(list, found);
        check_links(list, found);
        list.run("a sum over all ranks", "", "Test the hosts' memory and network cards.",
                 [&] { return check_sum(*world); });
        if (options.gpu) check_gpus(list);
    } catch (const error& failure) {
        results.add(
            {"the job", check_result::outcome::failed, without_rank_prefix(failure, world->rank()), failure.ranks()});
        results.finish(false);
        return 1;
    }
    return list.conclude();
}

}  // namespace tutti::tools

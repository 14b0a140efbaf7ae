// Sockets, NUMA nodes and caches, on real processes that are each shown a made-up sysfs.
#include <sched.h>
#include <sys/mount.h>

#include <filesystem>
#include <fstream>
#include <tutti/control/group_state.hpp>
#include <tutti/os/numa.hpp>
#include <tutti/os/process.hpp>
#include <tutti/os/shared_memory.hpp>
#include <tutti/plan/shape.hpp>

#include "engine/random_calls.hpp"
#include "support/cluster.hpp"
#include "support/data.hpp"
#include "support/ranks.hpp"
#include "support/shell.hpp"

using namespace test;
using tutti::detail::processor_place;

namespace {

void put_in_sysfs(const std::string& path, const std::string& line) {
    std::filesystem::create_directories(std::filesystem::path(path).parent_path());
    std::ofstream(path) << line << "\n";
}

/// Each rank finds all the processors that it may use at its place in `places`.
void on_processors(const std::vector<processor_place>& places, const std::function<void(communicator&)>& body) {
    if (cluster::unavailable()) return;
    const temporary_folder files;
    const std::string job = concat(tutti::detail::random_token());
    const auto size = static_cast<int>(places.size());
    in_processes(size, [&](int rank) {
        const auto [socket, node, cache] = places[static_cast<std::size_t>(rank)];
        const std::string system = files / concat(rank);
        cpu_set_t allowed;
        EXPECT(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
        if (node >= 0) put_in_sysfs(concat(system, "/node/node", node, "/cpulist"), "0-1023");
        for (unsigned cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
            if (!CPU_ISSET(cpu, &allowed)) continue;
            put_in_sysfs(concat(system, "/cpu/cpu", cpu, "/topology/physical_package_id"), concat(socket));
            if (cache >= 0)
                put_in_sysfs(concat(system, "/cpu/cpu", cpu, "/cache/index3/shared_cpu_list"),
                             concat(2000 + cache, ",0-1023"));
        }
        EXPECT(unshare(CLONE_NEWNS) == 0 && mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0);
        EXPECT(mount(system.c_str(), "/sys/devices/system", nullptr, MS_BIND, nullptr) == 0);
        set_variables({{"RANK", concat(rank)},
                       {"WORLD_SIZE", concat(size)},
                       {"LOCAL_WORLD_SIZE", concat(size)},
                       {"TUTTI_JOB", job}});
        communicator world = start();
        body(world);
    });
}

/// With the ranks dealt round the caches.
std::vector<processor_place> dealt_over(int ranks, int sockets, int nodes, int caches) {
    std::vector<processor_place> places;
    for (const int rank : tutti::detail::counting(ranks)) {
        const int cache = rank % caches;
        places.push_back({cache * sockets / caches, cache * nodes / caches, cache});
    }
    return places;
}

/// What all ranks have received so far from those in another part.
std::uint64_t bytes_across(communicator& world, const std::vector<processor_place>& places,
                           int processor_place::* part) {
    std::uint64_t total = 0;
    for (const auto& [peer, bytes] : tutti::detail::access::group_of(world)->state().received()) {
        if (places[static_cast<std::size_t>(peer)].*part != places[static_cast<std::size_t>(world.rank())].*part)
            total += bytes;
    }
    return world.all_reduce(total, tutti::sum);
}

}  // namespace

TEST_CASE("a rank has the socket, the node and the cache that hold all its processors") {
    const temporary_folder sysfs;
    put_in_sysfs(sysfs / "devices/system/node/node0/cpulist", "0-1,4");
    put_in_sysfs(sysfs / "devices/system/node/node1/cpulist", "");
    put_in_sysfs(sysfs / "devices/system/node/node10/cpulist", "2-3");
    put_in_sysfs(sysfs / "devices/system/node/node11/cpulist", "5");
    for (const int cpu : tutti::detail::counting(6)) {
        const std::string folder = sysfs / concat("devices/system/cpu/cpu", cpu);
        put_in_sysfs(folder + "/topology/physical_package_id", cpu < 2 || cpu == 4 ? "0" : "1");
        if (cpu < 5)
            put_in_sysfs(folder + "/cache/index3/shared_cpu_list",
                         std::array{"0,4", "1", "2-3", "2-3", "0,4"}[static_cast<std::size_t>(cpu)]);
    }
    const auto found = [&](const std::vector<int>& cpus) {
        const auto [socket, node, cache] = tutti::detail::processor_place_of(cpus, sysfs / "");
        return std::vector{socket, node, cache};
    };
    CHECK(found({4}) == std::vector{0, 0, 0});
    CHECK(found({3}) == std::vector{1, 10, 2});
    CHECK(found({0, 1}) == std::vector{0, 0, -1});
    CHECK(found({5}) == std::vector{1, 11, -1});
    CHECK(found({2, 5}) == std::vector{1, -1, -1});
    CHECK(found({0, 1, 2, 3, 4, 5}) == std::vector{-1, -1, -1});
    CHECK(found({9}) == std::vector{-1, -1, -1});
}

TEST_CASE("a large all-reduce sends the least that it can between sockets and between NUMA nodes", "[crowded]") {
    const auto [ranks, nodes, caches] = GENERATE(table<int, int, int>({{4, 2, 2}, {12, 2, 4}, {16, 8, 8}}));
    const std::vector<processor_place> places = dealt_over(ranks, 2, nodes, caches);
    on_processors(places, [&, parts = nodes](communicator& world) {
        words data = words_of(world.rank(), 300'001);
        const auto least = 2 * static_cast<double>(data.size() * sizeof data[0]);
        world.all_reduce(data, tutti::sum);
        EXPECT(data == sum_over(world.size(), data.size()));
        const auto across_nodes = static_cast<double>(bytes_across(world, places, &processor_place::node));
        const auto across_sockets = static_cast<double>(bytes_across(world, places, &processor_place::socket));
        EXPECT(across_nodes >= least * (parts - 1) && across_nodes < 1.01 * least * (parts - 1));
        EXPECT(across_sockets >= least && across_sockets < 1.01 * least);
    });
}

TEST_CASE("every call is right on uneven NUMA nodes, beside ranks that have none", "[crowded]") {
    const char* const algorithm = GENERATE("auto", "hierarchical", "leaders<one_step,tree>");
    on_processors({{1, 2, 5}, {0, 0, 0}, {}, {0, 0, 1}, {0, 1, 2}, {1, 2, 5}, {0, 0, 0}, {1, -1, -1}, {}},
                  [&](communicator& first) {
                      const auto alike = std::array{2, 3, 1, 3, 1, 2, 3, 1, 1}[static_cast<std::size_t>(first.rank())];
                      EXPECT(first.split(tutti::by_numa).size() == alike);
                      set_variables({{"TUTTI_ALGORITHM", algorithm}});
                      communicator world = start();
                      random_calls(world, 5).make_rounds(3);
                  });
}

TEST_CASE("16-bit floats are rounded once inside a host of several sockets") {
    on_processors(dealt_over(6, 2, 2, 2), [](communicator& world) {
        std::vector<tutti::bfloat16> data(500'000, world.rank() == 0 ? 1024.0F : 1.5F);
        world.all_reduce(data, tutti::sum);
        EXPECT(std::ranges::all_of(data, [](float each) { return each == 1032; }));
    });
}

TEST_CASE("shared memory prefers the node that one of its users has asked for") {
    using namespace tutti::detail;
    const int node = processor_place_of(std::array{sched_getcpu()}).node;
    const memory_offer made = make_shared_memory(2 * page_size());
    const shared_memory other(*made.file);
    const auto policy_at = [&](std::size_t offset) {
        int mode = -1;
        syscall(SYS_get_mempolicy, &mode, nullptr, 0, other.at<char>(offset), MPOL_F_ADDR);
        return mode;
    };
    if (skipped_unless(node >= 0 && policy_at(0) == MPOL_DEFAULT, "memory policies are not allowed here")) return;
    prefer_node(made.mapping->bytes().subspan(page_size()), node);
    CHECK(policy_at(0) == MPOL_DEFAULT);
    CHECK(policy_at(page_size()) == MPOL_PREFERRED);
}

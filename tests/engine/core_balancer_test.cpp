#include <sched.h>
#include <chrono>
#include <optional>
#include <thread>
#include <tutti/engine/core_balancer.hpp>
#include <vector>

#include "link/linked_ranks.hpp"

namespace {

/// Where each rank would go, or -1.
std::vector<int> moves_from(const std::vector<int>& cores) {
    std::vector<int> targets(cores.size());
    for (std::size_t rank = 0; rank < cores.size(); ++rank) {
        const auto core_of = [&](std::size_t each) { return cores[each]; };
        targets[rank] = tutti::detail::emptier_core(rank, cores.size(), core_of).value_or(-1);
    }
    return targets;
}

std::vector<int> allowed_cores() {
    cpu_set_t allowed;
    REQUIRE(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
    std::vector<int> cores;
    for (unsigned core = 0; core < CPU_SETSIZE; ++core) {
        if (CPU_ISSET(core, &allowed)) cores.push_back(static_cast<int>(core));
    }
    return cores;
}

}  // namespace

TEST_CASE("one rank leaves a core that has two more than another, for the emptiest that has any") {
    CHECK(moves_from({5, 5, 9, 5}) == std::vector{-1, -1, -1, 9});
    CHECK(moves_from({0, 0, 0, 0, 1, 1, 2}) == std::vector{-1, -1, -1, 2, -1, -1, -1});
    CHECK(moves_from({0, 1, 0, 1, 0}) == std::vector(5, -1));
    CHECK(moves_from({3, 3, 3, 3}) == std::vector(4, -1));
    CHECK(moves_from({-1, -1, -1, 0, 0, 0, CPU_SETSIZE}) == std::vector(7, -1));
}

TEST_CASE("a rank on a fuller core moves, but only where it may run, and keeps its affinity") {
    const std::vector<int> cores = allowed_cores();
    if (test::skipped_unless(cores.size() > 1 && cores.size() < CPU_SETSIZE, "it takes two cores")) return;
    int forbidden = 0;
    while (tutti::detail::contains(cores, forbidden)) ++forbidden;
    const auto is_drawn_to = [&](int target) {
        test::linked_ranks ranks({0, 0, 0, 0});
        ranks[0].announce_core(cores[0]);
        ranks[1].announce_core(target);
        ranks[2].announce_core(cores[0]);
        tutti::detail::core_balancer balancer;
        for (int call = 0; call < 500; ++call) {
            std::this_thread::sleep_for(std::chrono::microseconds(100));
            REQUIRE(tutti::detail::move_to_core(cores[0]));
            balancer.before_call(ranks[3], tutti::lane::collective);
            if (ranks[0].core_at(3) == target && sched_getcpu() == target) return true;
        }
        return false;
    };
    CHECK(is_drawn_to(cores[1]));
    CHECK(!is_drawn_to(forbidden));
    CHECK(allowed_cores() == cores);
}

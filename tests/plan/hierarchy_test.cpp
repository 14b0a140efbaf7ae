#include <map>
#include <random>
#include <tutti/plan/check.hpp>
#include <tutti/plan/explain.hpp>

#include "plan/groups.hpp"
#include "support/catch.hpp"

using namespace tutti;
using namespace tutti::detail;
using test::on_islands;

namespace {

constexpr std::array kinds_with_levels{call_kind::all_reduce, call_kind::reduce,     call_kind::reduce_scatter,
                                       call_kind::broadcast,  call_kind::all_gather, call_kind::barrier};

/// Serves no collective but all-reduce.
struct star {
    static void all_reduce(schedule& steps, group ranks, extent data) {
        ranks.self() == 0 ? steps.reduce(ranks.members(), data) : steps.send(ranks[0], data);
        steps.next();
        ranks.self() == 0 ? steps.send(ranks.members().subspan(1), data) : steps.receive(ranks[0], data);
        steps.next();
    }
};

/// Takes more rounds for some roots than for others.
struct inward {
    static void reduce(schedule& steps, group ranks, extent data, int root) {
        for (int distance = std::max(root, ranks.size() - 1 - root) + (2 * root); distance > 0; --distance) {
            for (const int far : {root - distance, root + distance}) {
                if (far < 0 || far >= ranks.size()) continue;
                const int nearer = far < root ? far + 1 : far - 1;
                if (ranks.self() == far) steps.send(ranks[nearer], data);
                if (ranks.self() == nearer) steps.reduce_from(ranks[far], data);
            }
            steps.next();
        }
    }
};

void prove_method(const method& how, const std::vector<int>& islands, int root) {
    for (const call_kind kind : kinds_with_levels) {
        INFO(method_name(how.id()) << " " << name_of(kind) << " with root " << root);
        CAPTURE(islands);
        const schedule_generator design(how, kind, rank_layout_of(on_islands(islands)));
        REQUIRE_NOTHROW(prove(design, root));
        // The size of a slice rests on this bound, which rounding may miss by a unit at each level.
        for (int rank = 0; rank < design.size() && !has_blocks(kind); ++rank) {
            for (const step& each : design.steps_of(rank, root).steps) {
                if (each.data.end - each.data.begin > (block_units / design.parts()) + 3) FAIL("a message is too long");
            }
        }
    }
}

/// For each rank, what it sends to other hosts, in multiples of the data.
std::vector<double> sent_off_host(const method& how, call_kind kind, const std::vector<int>& islands) {
    const group_shape ranks = on_islands(islands);
    const schedule_generator design(how, kind, rank_layout_of(ranks));
    const double whole = static_cast<double>(block_units) * (has_blocks(kind) ? ranks.size : 1);
    std::vector<double> sent(islands.size());
    for (int rank = 0; rank < ranks.size; ++rank) {
        for (const step& each : design.steps_of(rank, 0).steps) {
            for (const int to : each.ranks) {
                if (!each.sends || ranks.locality_of(to).host == ranks.locality_of(rank).host) continue;
                sent[static_cast<std::size_t>(rank)] += static_cast<double>(each.data.end - each.data.begin) / whole;
            }
        }
    }
    return sent;
}

bool near(const std::vector<double>& found, const std::vector<double>& wanted) {
    return std::ranges::equal(found, wanted, [](double a, double b) { return std::abs(a - b) < 1e-6; });
}

std::vector<std::string_view> algorithms_by_level(const method& how, const std::vector<int>& islands) {
    std::vector<std::string_view> names;
    for (const level& each : levels_of(how, rank_layout_of(on_islands(islands)))) names.push_back(each.algorithm->name);
    return names;
}

}  // namespace

TEST_CASE("every schedule is right for any two algorithms on unequal hosts in any order") {
    for (const auto& islands :
         {std::vector{0, 0, 0, 10}, {0, 10, 0, 10, 0, 10}, {10, 0, 20, 10, 0, 10, 20, 10, 30, 10}}) {
        for (const algorithm_entry* inner : builtin_algorithms) {
            for (const algorithm_entry* outer : builtin_algorithms) {
                for (const bool by_leaders : {false, true}) prove_method({{inner, outer}, 2, by_leaders}, islands, 2);
            }
        }
    }
}

TEST_CASE("every schedule is right for random methods on random islands") {
    std::mt19937 random(3);
    const auto below = [&](std::size_t limit) { return static_cast<int>(random() % limit); };
    for (int trial = 0; trial < 400; ++trial) {
        const auto hosts = 1 + (random() % 5);
        const auto most_islands = 1 + (random() % 4);
        std::vector<int> islands(1 + (random() % 20));
        for (int& island : islands) island = (10 * below(hosts)) + below(most_islands);
        method how{{}, 1 + (random() % 3), below(4) == 0};
        for (std::size_t at = 0; at < how.depth; ++at) {
            const bool own = how.depth > 1 && below(8) == 0;
            how.levels[at] = own ? &entry_of<star> : builtin_algorithms[random() % builtin_algorithms.size()];
        }
        prove_method(how, islands, below(islands.size()));
    }
}

TEST_CASE("a level has enough rounds for an algorithm whose rounds depend on the root") {
    const schedule_generator design(method_of<hierarchical<ring, inward>>, call_kind::reduce,
                                    rank_layout_of(test::on_hosts(5, 3)));
    for (int root = 0; root < design.size(); ++root) CHECK_NOTHROW(prove(design, root));
}

TEST_CASE("every rank of a host carries an equal share of the least traffic") {
    const method& rings = method_of<hierarchical<ring, ring>>;
    const double third = 1.0 / 3;
    CHECK(near(sent_off_host(rings, call_kind::all_reduce, {0, 0, 0, 10}), {third, third, third, 1}));
    CHECK(near(sent_off_host(rings, call_kind::all_reduce, {0, 10, 20, 0, 10, 20}), std::vector(6, 2 * third)));
    CHECK(near(sent_off_host(rings, call_kind::all_gather, {0, 10, 0, 10}), std::vector(4, 0.25)));
    CHECK(near(sent_off_host(rings, call_kind::reduce_scatter, {0, 10, 0, 10}), std::vector(4, 0.25)));
    CHECK(near(sent_off_host(rings, call_kind::broadcast, {0, 10, 0, 10}), {0.5, 0, 0.5, 0}));
    CHECK(near(sent_off_host(rings, call_kind::reduce, {0, 10, 0, 10}), {0, 0.5, 0, 0.5}));
    const method& nested = method_of<hierarchical<hierarchical<ring, ring>, ring>>;
    CHECK(near(sent_off_host(nested, call_kind::all_reduce, {0, 0, 1, 1, 10, 11}), {0.25, 0.25, 0.25, 0.25, 0.5, 0.5}));
}

TEST_CASE("a ring leaves each host once however its ranks are dealt") {
    CHECK(near(sent_off_host(method_of<ring>, call_kind::all_reduce, {0, 10, 0, 10}), {0, 0, 1.5, 1.5}));
}

TEST_CASE("two algorithms meet at the hosts or else at the islands and three at both") {
    using names = std::vector<std::string_view>;
    const method& two = method_of<hierarchical<ring, tree>>;
    const method& three = method_of<hierarchical<ring, hierarchical<two_step, tree>>>;
    CHECK(three == method_of<hierarchical<hierarchical<ring, two_step>, tree>>);
    CHECK(algorithms_by_level(two, {0, 0, 1, 1, 10}) == names{"ring", "tree"});
    CHECK(algorithms_by_level(two, {0, 0, 1, 1}) == names{"ring", "tree"});
    CHECK(algorithms_by_level(two, {0, 1, 2}) == names{"ring"});
    CHECK(algorithms_by_level(two, {0, 10, 20}) == names{"tree"});
    CHECK(algorithms_by_level(three, {0, 0, 1, 1, 10}) == names{"ring", "two_step", "tree"});
    CHECK(algorithms_by_level(three, {0, 1, 10}) == names{"two_step", "tree"});
}

TEST_CASE("a method's name reads back as that method") {
    for (const method& how : {method_of<tree>, method_of<hierarchical<ring, hierarchical<one_step, tree>>>,
                              method{{&entry_of<one_step>, &entry_of<ring>}, 2, true}, method_of<library_collective>}) {
        CHECK(find_method(method_name(how.id())).exact == how);
    }
    CHECK(find_method(" Ring + TREE").exact == method_of<hierarchical<ring, tree>>);
    for (const char* wrong : {"hierarchical<ring>", "leaders", "ring+ring+ring+ring", "ring+fast", "+"}) {
        CHECK_THROWS_WITH(find_method(wrong), test::says("two or three algorithms"));
    }
}

TEST_CASE(
    "many ranks on several caches do not each read every other's line, and keep a large call off the sockets' link") {
    for (const int hosts : {1, 2}) {
        group_shape group = test::on_hosts(hosts, 64);
        for (int rank = 0; rank < group.size; ++rank)
            group.localities[static_cast<std::size_t>(rank)].processor = {rank % 64 / 32, rank % 64 / 16,
                                                                          rank % 64 / 8};
        planner plans(group, {});
        for (const char* collective : {"barrier", "all_reduce"}) {
            const choice small = plans.choices().choose(call_on(collective, 8, 4, group.size), 8);
            std::size_t read = 0;
            for (int rank = 0; rank < group.size; ++rank) {
                for (const step& each : small.design->steps_of(rank, 0).steps)
                    read += each.sends ? each.ranks.size() : 0;
            }
            CHECK(read <= 12 * group.localities.size());
        }
        const explanation large =
            explain(plans.choices(), plans.costs(), call_on("all_reduce", 25 * mebibyte, 4, group.size));
        CHECK(large.chosen.design->levels().size() == 3 + static_cast<std::size_t>(hosts));
        CHECK(large.by_link[static_cast<std::size_t>(link_kind::sockets)].on_busiest == 25 * mebibyte);
        CHECK_NOTHROW(prove(*large.chosen.design, 0));
    }
}

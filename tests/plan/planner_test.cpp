#include <tutti/plan/planner.hpp>

#include "support/catch.hpp"

using namespace tutti::detail;

namespace {

std::string_view choice(group_shape group, call_shape call, const tutti::options& settings = {}) {
    return planner(std::move(group), settings).algorithm_for(call).name;
}

call_shape all_reduce_of(std::size_t bytes, arithmetic order = arithmetic::any_order) {
    return {.block_bytes = bytes, .unit = 4, .kind = call_kind::all_reduce, .order = order};
}

}  // namespace

TEST_CASE("the automatic choice follows the size and the ranks") {
    const group_shape one_host{.size = 8, .all_share_memory = true, .some_share_a_host = true};
    const group_shape spread{.size = 16};
    CHECK(choice(one_host, all_reduce_of(8)) == "one_step");
    CHECK(choice(one_host, all_reduce_of(mebibyte)) == "two_step");
    CHECK(choice(spread, all_reduce_of(8)) == "recursive_doubling");
    CHECK(choice(spread, all_reduce_of(100 * kibibyte)) == "recursive_halving");
    CHECK(choice(spread, all_reduce_of(25 * mebibyte)) == "ring");
    CHECK(choice(spread, {.block_bytes = mebibyte, .kind = call_kind::broadcast}) == "tree");
}

TEST_CASE("a fixed algorithm beats a named one and the reproducible mode beats both") {
    call_shape fixed = all_reduce_of(8);
    fixed.algorithm = &entry_of<tutti::tree>;
    CHECK(choice({.size = 5}, all_reduce_of(8), {.algorithm = "ring"}) == "ring");
    CHECK(choice({.size = 5}, fixed, {.algorithm = "ring"}) == "tree");
    CHECK(choice({.size = 5}, fixed, {.algorithm = "ring", .reproducible = true}) == "one_step");
}

TEST_CASE("a program and its memory do not grow with the data") {
    for (const algorithm_entry* algorithm : builtin_algorithms) {
        for (const call_kind kind : {call_kind::all_reduce, call_kind::reduce, call_kind::reduce_scatter}) {
            planner plans({.rank = 3, .size = 12}, {});
            const auto program_for = [&](std::size_t bytes) {
                return plans.plan_for({.block_bytes = bytes, .algorithm = algorithm, .unit = 4, .kind = kind}, {})
                    .steps;
            };
            const auto large = program_for(100 * mebibyte);
            const auto huge = program_for(100'000 * mebibyte);
            CHECK(huge->task_count() == large->task_count());
            CHECK(huge->scratch_bytes() == large->scratch_bytes());
            CHECK(huge->scratch_bytes() + huge->landing_bytes() <= 16 * mebibyte);
        }
    }
}

TEST_CASE("plans are reused and their cache is bounded") {
    planner plans({.size = 4}, {});
    const std::weak_ptr<const program> first = plans.plan_for(all_reduce_of(0), {}).steps;
    for (std::size_t i = 1; i < planner::capacity; ++i) plans.plan_for(all_reduce_of(4 * i), {});
    CHECK(plans.plan_for(all_reduce_of(0), {}).steps == first.lock());
    plans.plan_for(all_reduce_of(mebibyte), {});
    CHECK(first.expired());
}

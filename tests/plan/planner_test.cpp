#include <tutti/plan/planner.hpp>

#include "plan/groups.hpp"
#include "support/catch.hpp"

using namespace tutti::detail;
using test::on_hosts;

namespace {

std::string chosen(const group_shape& group, const call_shape& call, const tutti::options& settings = {}) {
    return method_name(planner(group, settings).plan_for(call).algorithm);
}

call_shape all_reduce_of(std::size_t bytes, arithmetic order = arithmetic::any_order) {
    return {.block_bytes = bytes, .unit = 4, .kind = call_kind::all_reduce, .order = order};
}

}  // namespace

TEST_CASE("a large call on many hosts does not have them all send to one at once") {
    for (const int hosts : {24, 64, 512}) {
        CAPTURE(hosts);
        CHECK(chosen(on_hosts(hosts, 1), all_reduce_of(25 * mebibyte)).find("two_step") == std::string::npos);
        CHECK(chosen(on_hosts(hosts, 8), all_reduce_of(25 * mebibyte)).find("two_step>") == std::string::npos);
    }
}

TEST_CASE("the automatic choice follows the size and the ranks") {
    const group_shape one_host = on_hosts(1, 8);
    const group_shape spread = on_hosts(16, 1);
    CHECK(chosen(one_host, all_reduce_of(8)) == "one_step");
    CHECK(chosen(one_host, all_reduce_of(mebibyte)) == "two_step");
    CHECK(chosen(spread, all_reduce_of(8)) == "recursive_doubling");
    CHECK(chosen(spread, all_reduce_of(100 * kibibyte)) == "recursive_halving");
    CHECK(chosen(spread, all_reduce_of(25 * mebibyte)) == "two_step");
    group_shape oversubscribed = on_hosts(2, 4);
    oversubscribed.oversubscription = 4 * a_core_each;
    CHECK(chosen(oversubscribed, all_reduce_of(8)) == "leaders<one_step,one_step>");
    CHECK(chosen(on_hosts(2, 4), all_reduce_of(8)) == "recursive_doubling");
    CHECK(chosen(on_hosts(4, 4), all_reduce_of(25 * mebibyte)).starts_with("hierarchical<"));
    CHECK(chosen(on_hosts(2, 4), all_reduce_of(8), {.algorithm = "hierarchical"}).starts_with("hierarchical<"));
    CHECK(chosen(spread, {.block_bytes = mebibyte, .kind = call_kind::broadcast}) == "tree");
}

TEST_CASE("a fixed algorithm beats a named one and the reproducible mode beats both") {
    call_shape fixed = all_reduce_of(8);
    fixed.algorithm = &method_of<tutti::tree>;
    CHECK(chosen(on_hosts(5, 1), all_reduce_of(8), {.algorithm = "ring"}) == "ring");
    CHECK(chosen(on_hosts(5, 1), fixed, {.algorithm = "ring"}) == "tree");
    CHECK(chosen(on_hosts(5, 1), fixed, {.algorithm = "ring", .reproducible = true}) == "one_step");
}

TEST_CASE("an output outgrows the cache where those of the ranks on it would fill it") {
    group_shape group = on_hosts(2, 4);
    const auto outgrows = [&](call_kind kind, std::size_t block_bytes) {
        return planner(group, {}).plan_for({.block_bytes = block_bytes, .kind = kind}).outgrows_cache;
    };
    CHECK(!outgrows(call_kind::all_gather, 1000 * mebibyte));
    group.shared_cache = 32 * mebibyte;
    CHECK((!outgrows(call_kind::all_gather, 3 * mebibyte) && outgrows(call_kind::all_gather, 4 * mebibyte)));
    for (std::size_t rank = 0; rank < group.localities.size(); ++rank)
        group.localities[rank].processor.cache = static_cast<int>(rank % 2);
    CHECK((!outgrows(call_kind::all_gather, mebibyte) && outgrows(call_kind::all_gather, 2 * mebibyte)));
    CHECK((!outgrows(call_kind::recv, 15 * mebibyte) && outgrows(call_kind::recv, 16 * mebibyte)));
    CHECK((!outgrows(call_kind::gather, 3 * mebibyte) && outgrows(call_kind::gather, 4 * mebibyte)));
}

TEST_CASE("a program and its memory do not grow with the data") {
    for (const algorithm_entry* algorithm : builtin_algorithms) {
        for (const call_kind kind : {call_kind::all_reduce, call_kind::reduce, call_kind::reduce_scatter}) {
            const method alone{{algorithm}, 1};
            planner plans(on_hosts(12, 1, 3), {});
            const auto program_for = [&](std::size_t bytes) {
                return plans.plan_for({.block_bytes = bytes, .algorithm = &alone, .unit = 4, .kind = kind}).steps;
            };
            const auto large = program_for(10'000 * mebibyte);
            const auto huge = program_for(1'000'000 * mebibyte);
            CHECK(huge->task_count() == large->task_count());
            CHECK(huge->scratch_bytes() == large->scratch_bytes());
            CHECK(huge->scratch_bytes() + huge->recv_buffer_bytes() <= 16 * mebibyte);
        }
    }
}

TEST_CASE("plans are reused, and a full cache drops the one that was used longest ago") {
    planner plans(on_hosts(4, 1), {});
    const std::weak_ptr<const program> first = plans.plan_for(all_reduce_of(0)).steps;
    const std::weak_ptr<const program> second = plans.plan_for(all_reduce_of(4)).steps;
    for (std::size_t i = 2; i < plan_cache::capacity; ++i) plans.plan_for(all_reduce_of(4 * i));
    CHECK(plans.plan_for(all_reduce_of(0)).steps == first.lock());
    plans.plan_for(all_reduce_of(mebibyte));
    CHECK(!first.expired());
    CHECK(second.expired());
}

TEST_CASE("calls with one hash keep their own plans, also after the cache has turned over") {
    plan_cache plans;
    int made = 0;
    const auto algorithm_for = [&](std::uint16_t piece) {
        const auto make = [&] { return ++made, plan{.algorithm = piece}; };
        return plans.get({.piece = piece}, nullptr, make).algorithm;
    };
    REQUIRE(call_shape{.piece = 1}.hash(nullptr) == call_shape{.piece = 2}.hash(nullptr));
    for (std::uint16_t piece = 1; piece < 3 * plan_cache::capacity; ++piece) {
        REQUIRE(algorithm_for(piece) == piece);
        REQUIRE(algorithm_for(0) == 0);
    }
    CHECK(made == 3 * plan_cache::capacity);
}

#include <numeric>
#include <tutti/plan/check.hpp>

#include "plan/groups.hpp"
#include "support/catch.hpp"

using namespace tutti;
using namespace tutti::detail;
using test::says;

namespace {

schedule_generator alone(const algorithm_entry& algorithm, call_kind kind, int size) {
    return {{{&algorithm}, 1}, kind, rank_layout_of(test::on_hosts(1, size))};
}

algorithm_entry entry_with(void (*write)(schedule&, group, extent)) {
    algorithm_entry entry{"own algorithm", own_algorithm_id, {}, 0, true};
    entry.forms.fill({write, nullptr, true});
    return entry;
}

/// Algorithms share some forms, and each is proved once.
void prove_every_form(int size, const std::vector<int>& roots, std::size_t kinds = collective_kinds) {
    std::vector<form> proved;
    for (const algorithm_entry* algorithm : builtin_algorithms) {
        for (std::size_t index = 0; index < kinds; ++index) {
            const auto kind = static_cast<call_kind>(index);
            if (contains(proved, algorithm->form_for(kind))) continue;
            proved.push_back(algorithm->form_for(kind));
            for (const int root : has_root(kind) ? roots : std::vector{0}) {
                INFO(algorithm->name << " " << name_of(kind) << " on " << size << " ranks with root " << root);
                REQUIRE_NOTHROW(prove(alone(*algorithm, kind, size), root));
            }
        }
    }
}

void prove_all_reduce(void (*write)(schedule&, group, extent)) {
    prove(alone(entry_with(write), call_kind::all_reduce, 4), 0);
}

/// What the busiest rank sends, in multiples of the data.
double most_sent(const algorithm_entry& algorithm, int size) {
    const schedule_generator design = alone(algorithm, call_kind::all_reduce, size);
    double most = 0;
    for (int rank = 0; rank < size; ++rank) {
        double sent = 0;
        for (const action& act : resolve(design, rank, 0, {}).actions) {
            if (act.sends)
                sent += static_cast<double>((act.data.end - act.data.begin) * act.ranks.size()) / block_units;
        }
        most = std::max(most, sent);
    }
    return most;
}

}  // namespace

TEST_CASE("every schedule is right for 1 to 33 ranks and every root") {
    for (int size = 1; size <= 33; ++size) {
        std::vector<int> roots(static_cast<std::size_t>(size));
        std::iota(roots.begin(), roots.end(), 0);
        prove_every_form(size, roots);
    }
}

TEST_CASE("every schedule is right for 64 and 100 and 257 ranks") {
    for (const int size : {64, 100, 257}) prove_every_form(size, {0, size / 3, size - 1});
}

TEST_CASE("every schedule of an all-reduce is right for 1024 ranks", "[large]") { prove_every_form(1024, {}, 1); }

// It takes over a minute, and runs only when it is named.
TEST_CASE("every schedule is right for 1024 ranks", "[.]") { prove_every_form(1024, {777}); }

TEST_CASE("algorithms send no more than their comments say") {
    for (const int size : {2, 7, 16, 24}) {
        const double least = (2.0 * (size - 1) / size) + 1e-6;
        CHECK(most_sent(entry_of<ring>, size) <= least);
        CHECK(most_sent(entry_of<two_step>, size) <= least);
        CHECK(most_sent(entry_of<tree>, size) <= 2);
        if (size == 16) CHECK(most_sent(entry_of<recursive_halving>, size) <= least);
    }
}

TEST_CASE("the checker rejects a ring that stops a hop early") {
    CHECK_THROWS_WITH(prove_all_reduce([](schedule& steps, group ranks, extent data) {
                          for (int hop = 2; hop < ranks.size(); ++hop) {
                              steps.send(ranks.next(), data.part(ranks.self() - hop, ranks.size()));
                              steps.reduce_from(ranks.previous(), data.part(ranks.self() - hop - 1, ranks.size()));
                              steps.next();
                          }
                          ring::all_gather(steps, ranks, data);
                      }),
                      says("ends without the input of rank"));
}

TEST_CASE("the checker rejects an input that is counted twice") {
    CHECK_THROWS_WITH(prove_all_reduce([](schedule& steps, group ranks, extent data) {
                          ring::all_reduce(steps, ranks, data);
                          tree::all_reduce(steps, ranks, data);
                      }),
                      says("twice"));
}

TEST_CASE("the checker rejects ranks that reduce in different orders") {
    CHECK_THROWS_WITH(prove_all_reduce([](schedule& steps, group ranks, extent data) {
                          for (const int bit : {1, 2}) {
                              steps.send(ranks[ranks.self() ^ bit], data);
                              steps.reduce_from(ranks[ranks.self() ^ bit], data);
                              steps.next();
                          }
                      }),
                      says("different orders"));
}

TEST_CASE("the checker rejects a step that would spoil a mean") {
    CHECK_THROWS_WITH(prove_all_reduce([](schedule& steps, group ranks, extent data) {
                          if (ranks.self() == 1) steps.send(0, data.part(0, 2));
                          if (ranks.self() == 0) steps.reduce_from(1, data.part(0, 2));
                          steps.next();
                          if (ranks.self() == 2) steps.send(0, data);
                          if (ranks.self() == 0) steps.reduce_from(2, data);
                      }),
                      says("would spoil a mean"));
}

TEST_CASE("the checker rejects a deadlock") {
    CHECK_THROWS_WITH(prove_all_reduce([](schedule& steps, group ranks, extent data) {
                          steps.reduce_from(ranks.previous(), data);
                          steps.send(ranks.next(), data);
                      }),
                      says("deadlock: in round 0 rank 0 waits for ever to receive the data from rank 3"));
}

TEST_CASE("the checker rejects a schedule that works only where sends are buffered") {
    const algorithm_entry shifted = entry_with([](schedule& steps, group ranks, extent data) {
        for (int hop = 1; hop < 3; ++hop) steps.send(ranks[ranks.self() + hop], data.part(ranks.self() + hop, 3));
        for (int hop = 1; hop < 3; ++hop) steps.receive(ranks[ranks.self() - hop], data.part(ranks.self() - hop, 3));
    });
    CHECK_NOTHROW(checker(alone(shifted, call_kind::all_to_all, 3), 0, {.in_place = false}).prove());
    CHECK_THROWS_WITH(prove(alone(shifted, call_kind::all_to_all, 3), 0), says("deadlock"));
}

TEST_CASE("the checker rejects messages that do not match and steps out of bounds") {
    CHECK_THROWS_WITH(
        prove_all_reduce([](schedule& steps, group ranks, extent data) {
            steps.send(ranks.next(), data.part(0, 2));
            steps.receive(ranks.previous(), data.part(1, 2));
        }),
        says("sends the data from 0% to 50%, which rank 3 takes for the data from 50% to 100% in round 0"));
    CHECK_THROWS_WITH(prove_all_reduce([](schedule& steps, group ranks, extent) {
                          if (ranks.self() == 2)
                              for (int round = 0; round < 3; ++round) steps.next();
                      }),
                      says("rank 2 has 3 rounds"));
    CHECK_THROWS_WITH(prove_all_reduce([](schedule& steps, group, extent data) { steps.send(4, data); }),
                      says("names rank 4"));
    const algorithm_entry idle = entry_with([](schedule&, group, extent) {});
    CHECK_THROWS_WITH(prove(alone(idle, call_kind::all_gather, 2), 0),
                      says("in round 0 rank 0 needs block 1, which never reached it"));
    CHECK_THROWS_WITH(
        prove(alone(idle, call_kind::all_to_all, 2), 0),
        says("in block 1, which it never receives, rank 0 ends with block 1 of rank 0, and not block 0 of rank 1"));
}

TEST_CASE("the checker names the block and the round of an exchange that overwrites what it has yet to send") {
    const algorithm_entry shifted = entry_with([](schedule& steps, group ranks, extent data) {
        for (int hop = 1; hop < 3; ++hop, steps.next()) {
            steps.send(ranks[ranks.self() + hop], data.part(ranks.self() + hop, 3));
            steps.receive(ranks[ranks.self() - hop], data.part(ranks.self() - hop, 3));
        }
    });
    CHECK_THROWS_WITH(prove(alone(shifted, call_kind::all_to_all, 3), 0),
                      says("in block 1, which it last receives in round 1, rank 0 ends with block 1 of rank 0, and not "
                           "block 0 of rank 1"));
}

TEST_CASE("the checker rejects a scan over the wrong ranks") {
    CHECK_THROWS_WITH(prove(alone(entry_with(ring::scan), call_kind::exclusive_scan, 3), 0),
                      says("rank 1 counts the input of rank 1, which is not in its prefix"));
    CHECK_THROWS_WITH(prove(alone(entry_with(tree::exclusive_scan), call_kind::scan, 3), 0),
                      says("rank 1 ends without the input of rank 1"));
}

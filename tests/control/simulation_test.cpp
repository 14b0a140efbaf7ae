// Detection, shrink and growth, through thousands of seeded orders of death, delay and partition.
#include "control/simulation.hpp"

#include "support/catch.hpp"

namespace test::simulation {
namespace {

#if defined(TUTTI_SANITIZED)
constexpr unsigned seeds = 40;
#else
constexpr unsigned seeds = 600;
#endif

class dice {
public:
    explicit dice(unsigned seed) : random_(seed) {}

    int below(int limit) { return static_cast<int>(random_() % static_cast<unsigned>(limit)); }
    duration up_to(duration longest) { return longest * std::uniform_real_distribution()(random_); }
    rank_script& one_of(script& given) {
        return given.ranks[static_cast<std::size_t>(below(static_cast<int>(given.ranks.size())))];
    }

    script healthy_job() {
        return {.ranks = std::vector<rank_script>(static_cast<std::size_t>(2 + below(6))),
                .longest_delay = up_to(20ms),
                .step = 400ms};
    }

private:
    std::mt19937 random_;
};

/// `check(script, histories)` for each seed's `write(script, dice)`.
template <class Write, class Check>
void for_each_seed(unsigned count, Write write, Check check) {
    for (unsigned seed = 0; seed < count; ++seed) {
        INFO("seed " << seed);
        dice random(seed);
        script given = random.healthy_job();
        write(given, random);
        check(given, job(given, seed).run());
    }
}

template <class Test>
std::vector<int> ranks_where(const script& given, Test test) {
    std::vector<int> ranks = counting(static_cast<int>(given.ranks.size()));
    std::erase_if(ranks, [&](int rank) { return !test(given.ranks[static_cast<std::size_t>(rank)]); });
    return ranks;
}

bool lives(const rank_script& rank) { return rank.dies_at == never; }
bool dies(const rank_script& rank) { return !lives(rank); }

/// Each of `ranks` has first failed in this way, within `from` and `until`.
void require_first_failure(const std::vector<rank_history>& all, const std::vector<int>& ranks, error_kind kind,
                           const std::vector<int>& blamed, period when) {
    for (const int rank : ranks) {
        const rank_history& own = all[static_cast<std::size_t>(rank)];
        REQUIRE(!own.failures.empty());
        REQUIRE(own.failures[0].cause.kind == kind);
        REQUIRE(own.failures[0].cause.ranks == blamed);
        REQUIRE(own.failures[0].at.count() >= when.from.count());
        REQUIRE(own.failures[0].at.count() < when.until.count());
    }
}

void require_finish_together(const std::vector<rank_history>& all, const std::vector<int>& ranks) {
    for (const int rank : ranks) {
        REQUIRE(all[static_cast<std::size_t>(rank)].finished);
        REQUIRE(all[static_cast<std::size_t>(rank)].groups.back() == ranks);
    }
}

/// Each group that has ended a call is part of every larger one, and either the first world has gone on or the next.
void require_one_line_of_groups(const std::vector<rank_history>& all) {
    for (const auto line : {&rank_history::groups, &rank_history::larger_groups}) {
        std::vector<std::vector<int>> groups;
        for (const rank_history& each : all) groups.insert(groups.end(), (each.*line).begin(), (each.*line).end());
        std::ranges::sort(groups, {}, &std::vector<int>::size);
        for (std::size_t i = 1; i < groups.size(); ++i) REQUIRE(std::ranges::includes(groups[i], groups[i - 1]));
        if (line == &rank_history::larger_groups && !groups.empty())
            REQUIRE(std::ranges::none_of(all, &rank_history::went_on_without_growing));
    }
}

/// Adds newcomers. Returns a function that draws a moment at which the job is growing.
auto make_it_grow(script& given, dice& random) {
    given.newcomers = 1 + random.below(3);
    given.ranks.resize(given.ranks.size() + static_cast<std::size_t>(given.newcomers));
    given.grows_at = 0s;
    return [&] { return random.up_to(4 * given.longest_delay); };
}

unsigned many_seeds() {
    const char* const wanted = std::getenv("TEST_SEEDS");
    return wanted != nullptr ? parse_number<unsigned>(wanted).value() : 5 * seeds;
}

TEST_CASE("in simulation, delays, short pauses and a pause of the whole job are nobody's fault") {
    for_each_seed(
        seeds,
        [](script& given, dice& random) {
            given.longest_delay = random.up_to(300ms);
            const duration start = random.up_to(1s);
            const int pause = random.below(4);
            if (pause == 0) random.one_of(given).frozen = {start, start + random.up_to(50s)};
            if (pause == 1) random.one_of(given).computes = {start, start + random.up_to(200s)};
            if (pause == 2) random.one_of(given).side = 1, given.partition = {start, start + random.up_to(50s)};
            for (rank_script& each : given.ranks) {
                if (pause == 3) each.frozen = {start + random.up_to(2s), start + 10h + random.up_to(2s)};
            }
        },
        [](const script& given, const std::vector<rank_history>& all) {
            for (const rank_history& each : all) REQUIRE(each.failures.empty());
            require_finish_together(all, ranks_where(given, lives));
        });
}

TEST_CASE("in simulation, every rank names a death within a second of the call that needs it") {
    for_each_seed(
        seeds, [](script& given, dice& random) { random.one_of(given).dies_at = random.up_to(1500ms); },
        [](const script& given, const std::vector<rank_history>& all) {
            const std::vector<int> dead = ranks_where(given, dies);
            const duration death = given.ranks[static_cast<std::size_t>(dead[0])].dies_at;
            require_first_failure(all, ranks_where(given, lives), error_kind::died, dead,
                                  {death, death + given.step + 1s});
        });
}

TEST_CASE("in simulation, the survivors of any deaths, also in the middle of shrink, go on as one group") {
    for_each_seed(
        3 * seeds,
        [](script& given, dice& random) {
            given.ends_at = 4s;
            const duration first = random.up_to(1s);
            for (int more = random.below(static_cast<int>(given.ranks.size()) - 1); more >= 0; --more)
                random.one_of(given).dies_at =
                    first + (random.below(2) == 0 ? random.up_to(2s) : given.step + random.up_to(60ms));
        },
        [](const script& given, const std::vector<rank_history>& all) {
            require_finish_together(all, ranks_where(given, lives));
            for (const rank_history& each : all) {
                for (const auto& [at, cause] : each.failures) {
                    for (const int rank : cause.ranks)
                        REQUIRE((cause.kind == error_kind::aborted ||
                                 given.ranks[static_cast<std::size_t>(rank)].dies_at <= at));
                }
            }
        });
}

TEST_CASE("in simulation, a frozen rank is silent after a minute, and is left out when it wakes") {
    for_each_seed(
        seeds / 2,
        [](script& given, dice& random) {
            given.ranks.emplace_back();
            random.one_of(given).frozen = {random.up_to(1s), 100s};
        },
        [](const script& given, const std::vector<rank_history>& all) {
            const std::vector<int> frozen =
                ranks_where(given, [](const rank_script& each) { return each.frozen.from != never; });
            const std::vector<int> rest =
                ranks_where(given, [](const rank_script& each) { return each.frozen.from == never; });
            require_first_failure(all, rest, error_kind::silent, frozen, {60s, 69s});
            require_finish_together(all, rest);
            REQUIRE(all[static_cast<std::size_t>(frozen[0])].excluded);
        });
}

TEST_CASE("in simulation, a late rank is named in warnings that come less and less often, and then at the timeout") {
    for_each_seed(
        seeds / 2,
        [](script& given, dice& random) {
            given.timeout = 150s;
            random.one_of(given).computes = {random.up_to(1s), 153s};
        },
        [](const script& given, const std::vector<rank_history>& all) {
            const std::vector<int> late =
                ranks_where(given, [](const rank_script& each) { return each.computes.from != never; });
            const std::vector<int> rest =
                ranks_where(given, [](const rank_script& each) { return each.computes.from == never; });
            require_first_failure(all, rest, error_kind::timeout, late, {150s, 152s});
            for (const int rank : rest)
                REQUIRE(all[static_cast<std::size_t>(rank)].warnings.size() == (rank == rest[0] ? 3 : 0));
            duration due = 30s;
            for (const failure& warning : all[static_cast<std::size_t>(rest[0])].warnings) {
                REQUIRE((warning.cause.ranks == late && warning.at > due && warning.at < due + 3s));
                due *= 2;
            }
            require_finish_together(all, ranks_where(given, lives));  // it came to shrink within five seconds
        });
}

TEST_CASE("in simulation, all ranks blame the minority for a call that differs") {
    for_each_seed(
        seeds,
        [](script& given, dice& random) {
            given.ranks.resize(given.ranks.size() + 3);
            random.one_of(given).differs = random.one_of(given).differs = true;
            random.one_of(given).computes = {200ms, random.up_to(1200ms)};
        },
        [](const script& given, const std::vector<rank_history>& all) {
            const std::vector<int> everyone = ranks_where(given, lives);
            require_first_failure(all, everyone, error_kind::mismatch,
                                  ranks_where(given, [](const rank_script& each) { return each.differs; }),
                                  {400ms, 2s});
            require_finish_together(all, everyone);
        });
}

TEST_CASE("in simulation, a call that differs and moves no data ends, also if its rank freezes meanwhile") {
    for_each_seed(
        seeds / 2,
        [](script& given, dice& random) {
            given.only_waits = true;
            given.timeout = 4s;
            given.ranks.push_back({.frozen = {480ms + random.up_to(200ms)}, .differs = true});
        },
        [](const script& given, const std::vector<rank_history>& all) {
            for (const rank_history& each : std::span(all).first(all.size() - 1)) {
                REQUIRE(!each.failures.empty());
                REQUIRE(each.failures[0].at < 3 * given.timeout);
                REQUIRE(each.failures[0].cause.ranks == std::vector{static_cast<int>(all.size()) - 1});
            }
        });
}

TEST_CASE("in simulation, of two sides that are cut apart the larger goes on, or that of the lowest rank") {
    for_each_seed(
        seeds / 2,
        [](script& given, dice& random) {
            for (rank_script& each : given.ranks) each.side = random.below(2);
            given.ranks.back().side = 1 - given.ranks.front().side;
            given.partition.from = random.up_to(1s);
        },
        [](const script& given, const std::vector<rank_history>& all) {
            std::vector<int> winners =
                ranks_where(given, [&](const rank_script& each) { return each.side == given.ranks[0].side; });
            std::vector<int> losers =
                ranks_where(given, [&](const rank_script& each) { return each.side != given.ranks[0].side; });
            if (losers.size() > winners.size()) std::swap(winners, losers);
            require_finish_together(all, winners);
            for (const int rank : losers) REQUIRE(all[static_cast<std::size_t>(rank)].excluded);
        });
}

TEST_CASE("in simulation, no mix of deaths, freezes and partitions leaves a rank waiting, or two groups going on") {
    for_each_seed(
        5 * seeds,
        [](script& given, dice& random) {
            given.timeout = 2s + random.up_to(4s);
            given.step = 2s;
            given.ends_at = 20s;
            given.longest_delay = random.up_to(200ms);
            const auto some_period = [&] {
                const duration start = random.up_to(12s);
                return period{start, random.below(3) == 0 ? never : start + random.up_to(12s)};
            };
            for (rank_script& each : given.ranks) {
                each.side = random.below(2);
                const int fate = random.below(8);
                if (fate == 0) each.dies_at = random.up_to(15s);
                if (fate == 1) each.frozen = some_period();
            }
            if (random.below(4) != 0) given.partition = some_period();
        },
        [](const script& given, const std::vector<rank_history>& all) {
            require_one_line_of_groups(all);
            const auto runs_for_ever = [](const rank_script& each) {
                return lives(each) && !each.frozen.covers(never - 1s);
            };
            for (const int rank : ranks_where(given, runs_for_ever))
                REQUIRE((all[static_cast<std::size_t>(rank)].finished || all[static_cast<std::size_t>(rank)].excluded));
        });
}

TEST_CASE("in simulation, no order of deaths, partitions and resets lets two groups go on, at once or later") {
    for_each_seed(
        many_seeds(),
        [](script& given, dice& random) {
            const int size = static_cast<int>(given.ranks.size());
            given.timeout = 2s + random.up_to(2s);
            given.step = 1s;
            given.ends_at = random.up_to(12s);
            given.exits = true;
            std::vector<int> side_of_host = counting(1 + random.below(size));
            for (int& side : side_of_host) side = random.below(2);
            for (rank_script& each : given.ranks) {
                each.host = random.below(static_cast<int>(side_of_host.size()));
                each.side = side_of_host[static_cast<std::size_t>(each.host)];
                const int fate = random.below(8);
                if (fate == 0) each.dies_at = random.up_to(10s);
                if (fate == 1) each.frozen = {random.up_to(4s), 4s + random.up_to(30s)};
            }
            if (random.below(2) == 0) given.partition = {random.up_to(4s), 4s + random.up_to(30s)};
            const int cuts = random.below(3);  // none, some pairs, or all between the sides
            const duration first = random.up_to(4s);
            for (int pair = 0; pair < size * size; ++pair) {
                const rank_script& one = given.ranks[static_cast<std::size_t>(pair / size)];
                const rank_script& other = given.ranks[static_cast<std::size_t>(pair % size)];
                const bool is_cut = cuts == 1 ? random.below(8) == 0 : cuts == 2 && one.side < other.side;
                if (is_cut && one.host != other.host)
                    given.cuts.push_back({pair / size, pair % size, first + random.up_to(2s)});
            }
        },
        [](const script& given, const std::vector<rank_history>& all) {
            require_one_line_of_groups(all);
            for (const int rank : ranks_where(given, lives))
                REQUIRE((all[static_cast<std::size_t>(rank)].finished || all[static_cast<std::size_t>(rank)].excluded));
        });
}

TEST_CASE("in simulation, whoever dies at whatever moment of growing, the other members go on together") {
    std::map<std::pair<bool, bool>, int> outcomes;  // by whether the job has grown, and whether a member has died
    for_each_seed(
        many_seeds(),
        [](script& given, dice& random) {
            const auto while_growing = make_it_grow(given, random);
            for (int deaths = random.below(3); deaths > 0; --deaths) random.one_of(given).dies_at = while_growing();
            random.one_of(given).fails_to_start = random.below(5) == 0;
        },
        [&](const script& given, const std::vector<rank_history>& all) {
            require_one_line_of_groups(all);
            const int members = static_cast<int>(all.size()) - given.newcomers;
            std::vector<int> survivors = ranks_where(given, lives);
            std::erase_if(survivors, [&](int rank) { return rank >= members; });
            for (const int rank : survivors) {
                const rank_history& own = all[static_cast<std::size_t>(rank)];
                REQUIRE(own.finished);
                const bool has_grown = !own.larger_groups.empty();
                REQUIRE(std::ranges::includes((has_grown ? own.larger_groups : own.groups).back(), survivors));
                ++outcomes[{has_grown, std::ssize(survivors) < members}];
            }
        });
    CHECK(outcomes.size() == 4);
}

TEST_CASE("in simulation, no deaths, freezes or partitions while a job grows let both of its worlds go on") {
    for_each_seed(
        many_seeds(),
        [](script& given, dice& random) {
            const auto while_growing = make_it_grow(given, random);
            given.timeout = 2s + random.up_to(2s);
            given.step = 1s;
            given.ends_at = 1s + random.up_to(12s);
            given.exits = random.below(2) == 0;
            for (rank_script& each : given.ranks) {
                each.host = random.below(4);
                each.side = each.host % 2;
                const int fate = random.below(8);
                if (fate == 0) each.dies_at = while_growing();
                if (fate == 1) each.frozen = {while_growing(), 1s + random.up_to(30s)};
            }
            if (random.below(4) != 0) given.partition = {while_growing(), 1s + random.up_to(30s)};
        },
        [](const script& given, const std::vector<rank_history>& all) {
            require_one_line_of_groups(all);
            for (const int rank : ranks_where(given, lives)) {
                const rank_history& own = all[static_cast<std::size_t>(rank)];
                REQUIRE((own.finished || own.excluded || rank >= std::ssize(all) - given.newcomers));
            }
        });
}

TEST_CASE("in simulation, the majority goes on when a minority's connections are refused") {
    for_each_seed(
        seeds,
        [](script& given, dice& random) {
            given.ranks.emplace_back();
            const int size = static_cast<int>(given.ranks.size());
            for (int rank = 0; rank < size; ++rank) given.ranks[static_cast<std::size_t>(rank)].host = rank;
            for (int minority = 1 + random.below((size - 1) / 2); minority > 0; --minority)
                random.one_of(given).side = 1;
            const duration when = random.up_to(1s);
            for (const int one : ranks_where(given, [](const rank_script& each) { return each.side == 0; })) {
                for (const int other : ranks_where(given, [](const rank_script& each) { return each.side == 1; }))
                    given.cuts.push_back({one, other, when});
            }
        },
        [](const script& given, const std::vector<rank_history>& all) {
            require_finish_together(all, ranks_where(given, [](const rank_script& each) { return each.side == 0; }));
            require_one_line_of_groups(all);
        });
}

TEST_CASE("in simulation, of two hosts that are cut off from each other alone, only one is left out") {
    for_each_seed(
        seeds,
        [](script& given, dice& random) {
            const int hosts = 3 + random.below(3);
            const int each = 1 + random.below(2);
            given.ranks.clear();
            for (int rank = 0; rank < hosts * each; ++rank) given.ranks.push_back({.host = rank / each});
            const int lower = random.below(hosts - 1);
            const int higher = lower + 1 + random.below(hosts - 1 - lower);
            const duration when = random.up_to(1s);
            for (int pair = 0; pair < each * each; ++pair)
                given.cuts.push_back({(lower * each) + (pair / each), (higher * each) + (pair % each), when});
            if (each > 1)
                given.ranks[static_cast<std::size_t>(given.cuts[0].other)].dies_at = when + 400ms + random.up_to(100ms);
        },
        [](const script& given, const std::vector<rank_history>& all) {
            const int higher = given.ranks[static_cast<std::size_t>(given.cuts[0].other)].host;
            const std::vector<int> rest =
                ranks_where(given, [&](const rank_script& each) { return each.host != higher; });
            require_finish_together(all, rest);
            for (const int rank : rest) REQUIRE(all[static_cast<std::size_t>(rank)].failures.size() == 1);
        });
}

}  // namespace
}  // namespace test::simulation

#include <algorithm>
#include <map>
#include <numeric>
#include <tutti/training/sample_shard.hpp>
#include <vector>

#include "support/catch.hpp"

namespace test::training {
namespace {

using sample_list = std::vector<std::size_t>;
using tutti::sample_shard;

static_assert(std::ranges::forward_range<sample_shard> && std::ranges::sized_range<sample_shard>);

sample_list listed(const sample_shard& shard) { return {shard.begin(), shard.end()}; }

}  // namespace

TEST_CASE("shards hold every sample once, and their batches join into those of one process", "[training]") {
    const std::size_t samples = GENERATE(0U, 1U, 5U, 256U, 1001U);
    const int ranks = GENERATE(1, 3, 7);
    const sample_shard alone(samples, 0, 1, {.seed = 4});
    sample_list all(samples);
    std::iota(all.begin(), all.end(), 0);
    CHECK(std::ranges::is_permutation(listed(alone), all));

    constexpr std::size_t joined_size = 10;
    std::vector<sample_list> taken(static_cast<std::size_t>(ranks));
    bool batches_join = true;
    for (std::size_t step = 0; step < (samples / joined_size) + 2; ++step) {
        sample_list joined;
        for (int rank = 0; rank < ranks; ++rank) {
            for (const std::size_t sample : sample_shard(samples, rank, ranks, {.seed = 4}).batch(step, joined_size)) {
                joined.push_back(sample);
                taken[static_cast<std::size_t>(rank)].push_back(sample);
            }
        }
        batches_join = batches_join && std::ranges::is_permutation(joined, listed(alone.batch(step, joined_size)));
    }
    CHECK(batches_join);
    for (int rank = 0; rank < ranks; ++rank) {
        const sample_shard own(samples, rank, ranks, {.seed = 4});
        CHECK(listed(own) == taken[static_cast<std::size_t>(rank)]);
        CHECK(own.size() - (samples / taken.size()) <= 1);
    }
}

TEST_CASE("a shuffle is fixed by its seed and epoch, and favours no order", "[training]") {
    // Pinned, because users' runs are repeatable only while these stay.
    CHECK(listed(sample_shard(8, 0, 1, {.seed = 1, .epoch = 2})) == sample_list{0, 4, 2, 6, 1, 5, 7, 3});
    CHECK(sample_shard(SIZE_MAX, 1, 2, {}).batch(1'000'000'000, 6)[2] == 2493897528817902836U);
    CHECK(listed(sample_shard(50, 0, 1, {1, 2})) != listed(sample_shard(50, 0, 1, {2, 1})));

    std::map<sample_list, int> seen;
    for (std::uint64_t epoch = 0; epoch < 2400; ++epoch) ++seen[listed(sample_shard(4, 0, 1, {.epoch = epoch}))];
    double chi_squared = 0;
    for (const auto& [order, count] : seen) chi_squared += (count - 100) * (count - 100) / 100.0;
    CHECK(seen.size() == 24);
    CHECK(chi_squared < 49.7);  // which a fair shuffle passes 999 times in 1,000
}

TEST_CASE("a shard refuses a rank, a batch or a sample that there is not", "[training]") {
    CHECK_THROWS_WITH(sample_shard(5, 2, 2, {}), says("no shard for rank 2 of 2"));
    CHECK_THROWS_WITH(sample_shard(5, 0, 2, {}).batch(0, 0), says("at least one sample"));
    CHECK_THROWS_WITH(sample_shard(5, 0, 2, {})[3], says("no sample 3 in a shard of 3"));
    CHECK(sample_shard(5, 0, 2, {}).batch(SIZE_MAX, 2).empty());
}

}  // namespace test::training

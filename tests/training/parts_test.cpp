// The parts of training that need no ranks.
#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>

#include "reduce/samples.hpp"
#include "training/site.hpp"

namespace test::training {
namespace {

using sample_list = std::vector<std::size_t>;
using tutti::sample_shard;

static_assert(std::ranges::forward_range<sample_shard> && std::ranges::sized_range<sample_shard>);

sample_list listed(const sample_shard& shard) { return {shard.begin(), shard.end()}; }

/// The bits of the wire, of the values that come back, and of their squares' sum.
template <class Wire>
std::vector<std::byte> round_trip(instruction_set set, const values& given) {
    std::vector<std::byte> bits(1 + (given.size() * sizeof(Wire)));
    values back(given.size());
    tutti::detail::pack_values<Wire>(set, bits.data() + 1, given.data(), given.size(), 0.3F);
    const double squares = tutti::detail::unpack_values<Wire>(set, back.data(), bits.data() + 1, given.size(), 0.7F);
    std::ranges::copy(std::as_bytes(std::span(back)), std::back_inserter(bits));
    std::ranges::copy(std::as_bytes(std::span(&squares, 1)), std::back_inserter(bits));
    return bits;
}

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

TEST_CASE("packing and unpacking give the same bits in every instruction set", "[training]") {
    values given = random_model({GENERATE(0U, 7U, 16U, 1013U)}, 1)[0];
    for (std::size_t i = 0; i < given.size(); ++i) given[i] = std::ldexp(given[i], static_cast<int>(i % 31) - 20);
    if (GENERATE(false, true) && !given.empty()) given[3] = -NAN, given.back() = INFINITY;
    for (const instruction_set set : instruction_sets_here()) {
        CHECK(round_trip<float>(set, given) == round_trip<float>(instruction_set::portable, given));
        CHECK(round_trip<tutti::bfloat16>(set, given) == round_trip<tutti::bfloat16>(instruction_set::portable, given));
        CHECK(round_trip<tutti::float16>(set, given) == round_trip<tutti::float16>(instruction_set::portable, given));
    }
}

}  // namespace test::training

// "What the numbers mean", through whole calls.
#include <cmath>
#include <complex>
#include <limits>

#include "support/data.hpp"
#include "support/ranks.hpp"

using namespace test;
using tutti::bfloat16;
using tutti::float16;

namespace {

/// Of mixed sign and size, so that any other order or rounding shows.
template <class T>
std::vector<T> awkward(int rank, std::size_t count) {
    std::vector<T> values(count);
    for (std::size_t i = 0; i < count; ++i) {
        const std::uint32_t bits = word(rank, i);
        values[i] = std::ldexp(static_cast<float>(bits >> 8) - 0x1p23F, static_cast<int>(bits % 8) - 24);
    }
    return values;
}

template <class T>
std::vector<T> added_in_rank_order(int ranks, std::size_t count, int divisor) {
    std::vector<float> total(count);
    for (int rank = 0; rank < ranks; ++rank) {
        const std::vector<T> values = awkward<T>(rank, count);
        for (std::size_t i = 0; i < count; ++i) total[i] += values[i];
    }
    for (float& each : total) each /= static_cast<float>(divisor);
    return {total.begin(), total.end()};
}

template <class T>
void expect_rank_order_and_one_rounding(communicator& world) {
    for (const std::size_t count : {3U, 1000U, 300'001U}) {
        std::vector<T> total = awkward<T>(world.rank(), count);
        std::vector<T> mean(count);
        world.all_reduce(total, mean, tutti::avg);
        world.all_reduce(total, tutti::sum);
        EXPECT(total == added_in_rank_order<T>(world.size(), count, 1));
        EXPECT(mean == added_in_rank_order<T>(world.size(), count, world.size()));
    }
}

template <class T>
void expect_mean_of_equals(communicator& world, T value) {
    std::vector<T> data(5000, value);
    world.all_reduce(data, tutti::avg);
    const double tolerance = sizeof(T) == 2 ? 0x1p-6 : 0x1p-20;
    for (const T mean : data)
        EXPECT(std::abs((static_cast<double>(mean) / static_cast<double>(value)) - 1) < tolerance);
}

/// Ranks 0 to 2 bring 6, 3 and 2.
template <class T>
void expect_every_operator(communicator& world) {
    const auto of = [](int number) {
        if constexpr (std::integral<T>)
            return static_cast<T>(number);
        else
            return T(static_cast<float>(number));
    };
    const T own = of(6 / (world.rank() + 1));
    EXPECT(world.all_reduce(own, tutti::sum) == of(11));
    EXPECT(world.all_reduce(own, tutti::prod) == of(36));
    if constexpr (!tutti::detail::complex_float<T>) {
        EXPECT(world.all_reduce(own, tutti::min) == of(2) && world.all_reduce(own, tutti::max) == of(6));
    }
    if constexpr (std::integral<T>) {
        EXPECT(world.all_reduce(own, tutti::bit_and) == 2 && world.all_reduce(own, tutti::bit_or) == 7);
        EXPECT(world.all_reduce(of(world.rank() + 3), tutti::bit_xor) == 2);
    } else {
        EXPECT(world.all_reduce(of(world.rank() * 4), tutti::avg) == of(4));
    }
}

}  // namespace

TEST_CASE("every type takes every operator that it should") {
    on_ranks(threads(3), [](communicator& world) {
        [&]<class... T>() {
            (expect_every_operator<T>(world), ...);
        }.template operator()<char, signed char, unsigned char, short, unsigned short, int, unsigned, long,
                              unsigned long, long long, char16_t, wchar_t, float, double, float16, bfloat16,
                              std::complex<float>, std::complex<double>>();
        const bool two_of_three = world.rank() > 0;
        EXPECT(std::bit_cast<char>(world.all_reduce(two_of_three, tutti::sum)) == 1 &&
               world.all_reduce(two_of_three, tutti::max));
        EXPECT(!world.all_reduce(two_of_three, tutti::min) && !world.all_reduce(two_of_three, tutti::prod));
        EXPECT(!world.all_reduce(two_of_three, tutti::bit_xor) && world.all_reduce(true, tutti::bit_and));
    });
}

TEST_CASE("after an all-reduce every rank has the same bits and gets them again") {
    for (const char* algorithm : algorithms) {
        on_ranks(tcp(5).with("TUTTI_ALGORITHM", algorithm), [](communicator& world) {
            const std::vector<float> in = awkward<float>(world.rank(), 100'003);
            std::vector<float> first(in.size());
            std::vector<float> second(in.size());
            world.all_reduce(in, first, tutti::avg);
            std::this_thread::sleep_for(world.rank() * 3ms);
            world.all_reduce(in, second, tutti::avg);
            world.broadcast(second, 3);
            EXPECT(first == second);
            const std::vector<float> exact = added_in_rank_order<float>(5, in.size(), 5);
            for (std::size_t i = 0; i < in.size(); ++i) EXPECT(std::abs(first[i] - exact[i]) < 1e-4F);
        });
    }
}

TEST_CASE("the automatic choice rounds 16-bit floats once on one host") {
    on_ranks(GENERATE(processes(5), tcp(5)), [](communicator& world) {
        expect_rank_order_and_one_rounding<float16>(world);
        expect_rank_order_and_one_rounding<bfloat16>(world);
    });
}

TEST_CASE("between hosts the automatic choice rounds 16-bit floats once in each host and once more") {
    on_ranks(hosts({0, 0, 0, 1, 1}), [](communicator& world) {
        constexpr std::size_t count = 3'000'001;
        const std::vector<bfloat16> first_host = added_in_rank_order<bfloat16>(3, count, 1);
        const std::array others{awkward<bfloat16>(3, count), awkward<bfloat16>(4, count)};
        std::vector<bfloat16> data = awkward<bfloat16>(world.rank(), count);
        world.all_reduce(data, tutti::sum);
        for (std::size_t i = 0; i < count; ++i) {
            EXPECT(data[i] == bfloat16(first_host[i] + bfloat16(others[0][i] + others[1][i])));
        }
    });
}

TEST_CASE("the reproducible mode depends on the values alone") {
    const layout where = GENERATE(threads(6), tcp(6).with("TUTTI_ALGORITHM", "ring"), hosts({0, 1, 2, 2, 0, 0}));
    on_ranks(where.with("TUTTI_REPRODUCIBLE", "1"), [](communicator& world) {
        expect_rank_order_and_one_rounding<float>(world);
        const std::vector<float> exact = added_in_rank_order<float>(6, 600, 1);
        std::vector<float> data = awkward<float>(world.rank(), 600);
        std::vector<float> block(100);
        world.reduce_scatter<tutti::recursive_halving>(data, block, tutti::sum);
        world.reduce<tutti::tree>(data, tutti::sum, 4);
        EXPECT(std::equal(block.begin(), block.end(), &exact[block.size() * static_cast<std::size_t>(world.rank())]));
        EXPECT(world.rank() != 4 || data == exact);
    });
}

TEST_CASE("a mean neither overflows nor underflows on the way in any algorithm") {
    const int size = GENERATE(3, 4, 7);
    for (const char* algorithm : algorithms) {
        on_ranks(threads(size).with("TUTTI_ALGORITHM", algorithm), [](communicator& world) {
            expect_mean_of_equals(world, std::numeric_limits<float>::max());
            expect_mean_of_equals(world, -std::numeric_limits<double>::max());
            expect_mean_of_equals(world, bfloat16(0x1.fep127F));
            expect_mean_of_equals(world, float16(65504));
            expect_mean_of_equals(world, float16(0x1p-24F));
            std::vector<float16> data(static_cast<std::size_t>(world.size()), static_cast<float>(world.rank() * 2));
            std::array<float16, 1> own{};
            world.reduce_scatter(data, own, tutti::avg);
            EXPECT(std::abs(own[0] - static_cast<float>(world.size() - 1)) < 0.02F);
        });
    }
}

TEST_CASE("a NaN on any rank reaches every min and max") {
    for (const char* algorithm : algorithms) {
        on_ranks(threads(5).with("TUTTI_ALGORITHM", algorithm), [](communicator& world) {
            std::vector<float> data(100, static_cast<float>(world.rank()));
            data[static_cast<std::size_t>(world.rank())] = std::numeric_limits<float>::quiet_NaN();
            std::vector<float> least(data.size());
            world.all_reduce(data, least, tutti::min);
            world.all_reduce(data, tutti::max);
            for (std::size_t i = 0; i < data.size(); ++i) {
                EXPECT(i < 5 ? std::isnan(least[i]) && std::isnan(data[i]) : least[i] == 0 && data[i] == 4);
            }
        });
    }
}

TEST_CASE("the user's own operator takes any plain type and sees the ranks in order") {
    struct digits {
        std::uint32_t value;
        std::uint32_t scale;
        std::uint32_t index;
    };
    on_ranks(GENERATE(threads(4), tcp(4).with("TUTTI_ALGORITHM", "ring")), [](communicator& world) {
        const auto append = [](const digits& a, const digits& b) {
            return digits{(a.value * b.scale) + b.value, a.scale * b.scale, a.index == b.index ? a.index : 0};
        };
        std::vector<digits> data(100'000);
        for (std::uint32_t i = 0; i < data.size(); ++i) data[i] = {static_cast<std::uint32_t>(world.rank() + 1), 10, i};
        world.all_reduce(data, append);
        for (std::uint32_t i = 0; i < data.size(); ++i) EXPECT(data[i].value == 1234 && data[i].index == i);

        int (*const larger)(int, int) = [](int a, int b) { return std::max(a, b); };
        EXPECT(world.all_reduce<tutti::ring>(world.rank(), larger) == 3);
        auto pending = world.async_all_reduce(1, [extra = std::vector{100}](int a, int b) { return a + b + extra[0]; });
        EXPECT(pending.wait() == 304);
    });
}

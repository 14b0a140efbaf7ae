// Single values, scans, a minimum with its rank, and types and operators that are chosen at run time.
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "support/data.hpp"
#include "support/ranks.hpp"

using namespace test;

namespace {

/// Neither commutative nor associative.
std::uint32_t mix_in(std::uint32_t total, std::uint32_t next) { return (total * 31) + (next ^ (total >> 7)); }

words mixed_over(int ranks, std::size_t count) {
    words total = words_of(0, count);
    for (int rank = 1; rank < ranks; ++rank)
        std::ranges::transform(total, words_of(rank, count), total.begin(), mix_in);
    return total;
}

/// The same call, with the type and the operator chosen at compile time and at run time.
template <class T, class Op>
void compare_with_typed(communicator& world, tutti::datatype type, Op op) {
    std::vector<T> typed;
    for (const std::uint32_t each : words_of(world.rank(), 100)) {
        const auto small = static_cast<int>(each % 7) - 3;
        if constexpr (tutti::detail::half_float<T> || tutti::detail::complex_float<T>) {
            typed.emplace_back(static_cast<float>(small));
        } else {
            typed.push_back(static_cast<T>(small));
        }
    }
    std::vector<T> by_operator = typed;
    std::vector<T> by_both = typed;
    world.all_reduce(typed, op);
    world.all_reduce(by_operator, tutti::any_operator(op));
    world.all_reduce(tutti::any_span(by_both.data(), by_both.size(), type), tutti::any_operator(op));
    for (const std::vector<T>& each : {by_operator, by_both})
        EXPECT(std::ranges::equal(std::as_bytes(std::span(each)), std::as_bytes(std::span(typed))));
}

}  // namespace

TEST_CASE("one value stands for a range of one element") {
    on_ranks(threads(3), [](communicator& world) {
        const int rank = world.rank();
        std::size_t length = rank == 1 ? 12 : 0;
        world.broadcast(length, 1);
        std::array<int, 3> all{};
        world.all_gather(rank * 2, all);
        double total = rank + 1;
        world.async_reduce(total, tutti::sum, 2).wait();
        EXPECT(length == 12 && all == std::array{0, 2, 4} && total == (rank == 2 ? 6 : rank + 1));
        int own = -1;
        world.scatter(all, own, 0);
        world.send_recv(own, (rank + 1) % 3, own, (rank + 2) % 3);
        EXPECT(own == (rank + 2) % 3 * 2);
        int most = -1;
        rank == 0 ? world.reduce(own, most, tutti::max, 0) : world.reduce(own, {}, tutti::max, 0);
        EXPECT(most == (rank == 0 ? 4 : -1));
        // One value and a range of one are the same call.
        rank == 0 ? world.broadcast(own, 0) : world.broadcast(std::span(&own, 1), 0);
        EXPECT(own == 4);
    });
}

TEST_CASE("a scan applies the user's operator in rank order, whatever algorithm the variable names") {
    const char* const algorithm = GENERATE("auto", "tree", "hierarchical");
    on_ranks(threads(5).with("TUTTI_ALGORITHM", algorithm), [](communicator& world) {
        for (const std::size_t count : {std::size_t{3}, std::size_t{100'000}}) {
            words inclusive = words_of(world.rank(), count);
            words exclusive = inclusive;
            world.scan(inclusive, mix_in);
            world.async_exclusive_scan(exclusive, mix_in).wait();
            EXPECT(inclusive == mixed_over(world.rank() + 1, count) && exclusive == mixed_over(world.rank(), count));
        }
    });
}

TEST_CASE("a scan of 16-bit floats rounds once inside a host") {
    on_ranks(threads(6), [](communicator& world) {
        std::vector<tutti::bfloat16> data(200'000, world.rank() == 0 ? 256.0F : 1.0F);
        world.scan(data, tutti::sum);
        EXPECT(data.back() == tutti::bfloat16(256.0F + static_cast<float>(world.rank())));
    });
}

TEST_CASE("min and max of a value with its rank break ties by rank, and order as those of values do") {
    on_ranks(threads(4).with("TUTTI_ALGORITHM", GENERATE("auto", "ring", "tree")), [](communicator& world) {
        const int rank = world.rank();
        const auto [least, holder] = world.all_reduce(tutti::with_rank{rank == 0 ? 5L : -7L, 10 - rank}, tutti::min);
        EXPECT(least == -7 && holder == 7);
        EXPECT(world.all_reduce(tutti::with_rank{rank == 2 ? ~0U : 1U, rank}, tutti::max).rank == 2);
        const double nan = std::numeric_limits<double>::quiet_NaN();
        const std::array<tutti::with_rank<double>, 3> own{
            {{std::array{0.5, -nan, 0.5, nan}[static_cast<std::size_t>(rank)], rank},
             {rank == 3 ? -0.0 : 0.0, rank},
             {rank < 2 ? 0.0 : 1.0, rank}}};
        auto found = own;
        world.all_reduce(own, found, tutti::min);
        EXPECT(std::isnan(found[0].value) && found[0].rank == 1 && found[1].rank == 3 && found[2].rank == 0);
        world.all_reduce(tutti::any_span(own.data(), 3, tutti::datatype::float64_with_rank),
                         tutti::any_span(found.data(), 3, tutti::datatype::float64_with_rank), tutti::max);
        EXPECT(std::isnan(found[0].value) && found[0].rank == 1 && found[1].rank == 0 && found[2].rank == 2);
        const tutti::any_operator op = rank == 3 ? tutti::any_operator(tutti::max) : tutti::min;
        expect_error([&] { world.all_reduce(found, op); }, "all_reduce(max) of 3 x float64 with rank", {3});
    });
}

TEST_CASE("a type and an operator that are chosen at run time give the typed call's bits") {
    on_ranks(threads(3), [](communicator& world) {
        using type = tutti::datatype;
        compare_with_typed<std::int8_t>(world, type::int8, tutti::min);
        compare_with_typed<std::uint16_t>(world, type::uint16, tutti::max);
        compare_with_typed<std::int64_t>(world, type::int64, tutti::bit_xor);
        compare_with_typed<tutti::float16>(world, type::float16, tutti::avg);
        compare_with_typed<tutti::bfloat16>(world, type::bfloat16, tutti::sum);
        compare_with_typed<std::complex<float>>(world, type::complex64, tutti::prod);

        // Ranks need not agree on which form they use, and counts go by elements.
        const std::array<float, 2> own{1, 2};
        std::array<float, 3> all{};
        const std::array counts{2, 0, 1};
        const auto count = static_cast<std::size_t>(counts[static_cast<std::size_t>(world.rank())]);
        const tutti::any_span in(own.data(), count, type::float32);
        world.rank() == 0 ? world.gather(std::span(own), all, counts, 0) : world.gather(in, {}, counts, 0);
        world.all_gather(in, tutti::any_span(all.data(), 3, type::float32), counts);
        EXPECT(all == std::array<float, 3>{1, 2, 1});
    });
}

TEST_CASE("a type or an operator that does not suit is refused at run time, and the communicator goes on") {
    on_ranks(threads(2), [](communicator& world) {
        using tutti::any_span;
        using type = tutti::datatype;
        const std::vector own{world.rank()};
        std::vector<int> data(20'000);
        const any_span integers(data.data(), 2, type::int32);
        const any_span floats(data.data(), 2, type::float32);
        expect_error([&] { world.all_reduce(integers, tutti::avg); }, "avg does not apply to elements of type int32",
                     own);
        expect_error([&] { world.all_reduce(data, tutti::any_operator(tutti::avg)); }, "does not apply", own);
        expect_error([&] { world.all_reduce(any_span(data.data(), 2, 12), tutti::sum); }, "does not apply", own);
        expect_error([&] { world.scan(floats, tutti::any_operator(tutti::avg)); }, "a scan has no avg", own);
        expect_error([&] { world.all_reduce(integers, floats, tutti::sum); }, "the same element type", own);
        const tutti::array_operator idle{[](std::span<std::byte>, std::span<const std::byte>) {}};
        expect_error([&] { world.all_reduce(any_span(data.data(), 1, 80'000), idle); }, "at most 64 KiB", own);
        expect_error([&] { world.broadcast(any_span(data.data(), SIZE_MAX / 2, type::int32), 0); }, "no buffer has",
                     {});
        expect_error([&] { world.broadcast(any_span(data.data(), 1, 0), 0); }, "no buffer has", {});
        expect_error([&] { world.broadcast(any_span<void>(nullptr, 1, type::int8), 0); }, "is null", {});
        EXPECT(world.all_reduce(1, tutti::sum) == 2);
    });
}

TEST_CASE("an operator on arrays gets whole, aligned elements in rank order") {
    on_ranks(GENERATE(threads(3), tcp(3)), [](communicator& world) {
        const auto mix_all = [](std::span<std::uint32_t> into, std::span<const std::uint32_t> from) {
            std::ranges::transform(into, from, into.begin(), mix_in);
        };
        for (const std::size_t count : {std::size_t{18}, std::size_t{180'000}}) {
            words data = words_of(world.rank(), count);
            world.async_all_reduce(data, tutti::array_operator{mix_all}).wait();
            EXPECT(data == mixed_over(3, count));

            constexpr std::size_t element = 24;
            const auto mix_bytes = [&](std::span<std::byte> into, std::span<const std::byte> from) {
                EXPECT(into.size() % element == 0 && from.size() == into.size() && !tutti::detail::overlap(into, from));
                EXPECT((reinterpret_cast<std::uintptr_t>(into.data()) | reinterpret_cast<std::uintptr_t>(from.data())) %
                           8 ==
                       0);
                mix_all({reinterpret_cast<std::uint32_t*>(into.data()), into.size() / 4},
                        {reinterpret_cast<const std::uint32_t*>(from.data()), from.size() / 4});
            };
            std::vector<char> unaligned((count * 4) + 1);
            std::memcpy(&unaligned[1], words_of(world.rank(), count).data(), count * 4);
            data.resize(count / 3);
            world.reduce_scatter(tutti::any_span(&unaligned[1], count / 6, element),
                                 tutti::any_span(data.data(), count / 18, element), tutti::array_operator{mix_bytes});
            const words all = mixed_over(3, count);
            EXPECT(std::equal(data.begin(), data.end(), all.begin() + (world.rank() * std::ssize(data))));
        }
    });
}

TEST_CASE("only an operator on arrays that takes any order may go round a ring") {
    on_ranks(threads(3).with("TUTTI_ALGORITHM", "ring"), [](communicator& world) {
        const auto keep_left = [](std::span<int>, std::span<const int>) {};
        for (const bool any_order : {false, true}) {
            std::vector data(3000, world.rank());
            world.all_reduce(data, tutti::array_operator{keep_left, any_order});
            EXPECT((std::ranges::count(data, 0) == 3000) != any_order);
        }
    });
}

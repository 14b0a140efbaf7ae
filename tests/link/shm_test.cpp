#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <tutti/link/shm_outbox.hpp>
#include <tutti/plan/shape.hpp>
#include <utility>
#include <vector>

#include "support/catch.hpp"

namespace {

using tutti::detail::store_choice;

void try_stores(store_choice& choice, int cached, int streamed) {
    choice.record(std::chrono::microseconds(cached), std::chrono::microseconds(streamed));
}

}  // namespace

TEST_CASE("a writer streams only after two measurements in a row favour that, and goes back likewise") {
    store_choice choice;
    for (const int cached : {30, 10, 30, 12, 12, 12}) {
        try_stores(choice, cached, 10);
        CHECK(!choice.streams());
    }
    for (int i = 0; i < 2; ++i) try_stores(choice, 30, 10);
    for (const int cached : {10, 30, 14, 14, 10}) {
        try_stores(choice, cached, 10);
        CHECK(choice.streams());
    }
    try_stores(choice, 10, 10);
    CHECK(!choice.streams());
}

TEST_CASE("a writer of small pieces measures no more often for each byte than one of large pieces") {
    const auto measurements_with = [](std::size_t bytes) {
        store_choice choice;
        int count = 0;
        for (std::size_t sent = 0; sent < 16 << 20; sent += bytes) {
            if (!choice.is_measurement_due(bytes)) continue;
            try_stores(choice, 10, 10);
            ++count;
        }
        return count;
    };
    CHECK(measurements_with(16 << 10) > 10);
    CHECK(measurements_with(1 << 10) == measurements_with(16 << 10));
}

TEST_CASE("a writer keeps to the faster of zero-copy and copying, also when that changes") {
    using namespace std::chrono_literals;
    tutti::detail::zero_copy_choice choice;
    tutti::detail::instant now;
    for (const auto in_place : {2us, 9us, 2us, 4us}) {
        constexpr int pieces = 100'000;
        int slower = 0;
        for (int piece = 0; piece < pieces; ++piece) {
            slower += choice.is_zero_copy() != (in_place < 4us) ? 1 : 0;
            // Between calls of four pieces, the program takes any time.
            now += (choice.is_zero_copy() ? in_place : 4us) + (piece % 4 == 0 ? piece % 1000 * 1ms : 0ms);
            choice.count(piece % 4, 1000, [&] { return now; });
        }
        CHECK(slower < pieces / 10);
    }
}

TEST_CASE("a writer counts the wait for its buffer against zero-copy") {
    using namespace std::chrono_literals;
    tutti::detail::zero_copy_choice choice;
    tutti::detail::instant now;
    int in_place = 0;
    for (int call = 0; call < 1000; ++call) {
        const bool lends = choice.is_zero_copy();
        in_place += lends ? 1 : 0;
        for (int piece = 0; piece < 16; ++piece)
            choice.count(piece, 1000, [&] { return now += choice.is_zero_copy() ? 1us : 4us; });
        choice.end_call([&] { return now += lends ? 100us : 0us; });
    }
    CHECK(in_place < 100);
}

TEST_CASE("a copy of a few bytes takes exactly those") {
    std::array<std::byte, 32> source{};
    for (std::size_t i = 0; i < source.size(); ++i) source[i] = static_cast<std::byte>(i + 1);
    for (std::size_t bytes = 0; bytes <= source.size(); ++bytes) {
        std::vector<std::byte> copied(40);
        std::vector<std::byte> expected(40);
        tutti::detail::copy_few_bytes(&copied[4], source.data(), bytes);
        std::copy_n(source.begin(), bytes, &expected[4]);
        REQUIRE(copied == expected);
    }
}

TEST_CASE("every way of staging copies exactly its bytes") {
    constexpr std::size_t longest = 5000;
    std::vector<std::byte> source(longest + 64);
    for (std::size_t i = 0; i < source.size(); ++i) source[i] = static_cast<std::byte>(1 + (i % 251));
    tutti::detail::staging_copier copier;
    for (std::size_t bytes = 0; bytes < longest; bytes += 13) {
        const std::byte* from = source.data() + (bytes % 64);
        std::vector<std::byte> expected(from, from + bytes);
        expected.resize(longest);
        const auto start = static_cast<std::ptrdiff_t>(bytes % 67);
        expected.insert(expected.begin(), bytes % 67, std::byte{});
        std::vector<std::byte> streamed(expected.size());
        std::vector<std::byte> either(expected.size());
        tutti::detail::stream_bytes(streamed.data() + start, from, bytes);
        copier.copy(either.data() + start, from, bytes);
        REQUIRE((std::ranges::equal(streamed, expected) && std::ranges::equal(either, expected)));
    }
}

TEST_CASE("a reader's copy takes exactly its bytes, on either side of the distance that it looks ahead") {
    constexpr std::size_t longest = 3 * tutti::detail::prefetch_distance;
    std::vector<std::byte> source(longest + 64);
    for (std::size_t i = 0; i < source.size(); ++i) source[i] = static_cast<std::byte>(1 + (i % 251));
    for (std::size_t bytes = 0; bytes < longest; bytes += 17) {
        const std::byte* from = source.data() + (bytes % 64);
        std::vector<std::byte> expected(from, from + bytes);
        expected.resize(longest);
        std::vector<std::byte> copied(longest);
        tutti::detail::copy_with_prefetch(copied.data(), from, bytes);
        REQUIRE(copied == expected);
    }
}

TEST_CASE("staging goes round at least a private cache, and takes the largest message") {
    using tutti::detail::kibibyte;
    constexpr std::size_t whole = tutti::detail::shm_segment::collective_staging;
    const std::vector<std::byte> data(whole / 2);
    std::vector<std::byte> staging(whole);
    constexpr std::array<std::pair<std::size_t, std::size_t>, 6> laps{
        {{0, 512}, {256, 512}, {1024, 1024}, {1280, 1536}, {2048, 2048}, {16384, 2048}}};
    for (const auto& [cache, lap] : laps) {
        CAPTURE(cache);
        tutti::detail::shm_outbox outbox(staging, 64, cache * kibibyte);
        outbox.prepare();
        std::uint64_t offset = 0;
        for (std::size_t staged = 0; staged <= lap; staged += 64) {
            REQUIRE(outbox.try_stage({data.data(), 64 * kibibyte}, 1, offset));
            REQUIRE(offset == staged % lap * kibibyte);
        }
        CHECK(outbox.try_stage(data, 1, offset));
        CHECK(offset + data.size() <= whole);
    }
}

TEST_CASE("a rank's shared memory does not grow with the ranks on its host") {
    using tutti::detail::shm_segment;
    for (std::size_t ranks = 8; ranks <= 1024; ++ranks) {
        REQUIRE(shm_segment::bytes_for(ranks) / ranks <= shm_segment::bytes_for(8) / 8 * 11 / 10);
    }
}

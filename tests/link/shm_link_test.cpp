#include <algorithm>
#include <array>
#include <cstddef>
#include <deque>
#include <random>
#include <span>
#include <vector>

#include "link/linked_ranks.hpp"

using test::linked_ranks;
using tutti::lane;

TEST_CASE("a rank sends in the buffer that it read last, unless that would leave its node") {
    const std::vector data(5000, std::byte{7});
    linked_ranks ranks({0, 0, 0, 1});
    const std::byte* const buffer = ranks.pass(0, 1, data);
    CHECK(ranks.pass(1, 0, data) == buffer);
    CHECK(ranks.pass(0, 2, data) == buffer);
    CHECK(ranks.pass(2, 3, data) != buffer);
    CHECK(ranks.pass(2, 1, data) == buffer);
}

TEST_CASE("pieces in shared memory stay whole however their buffers come to be shared out") {
    constexpr std::size_t longest = 70'000;
    std::mt19937 random(1);
    std::vector<std::byte> noise(2 * longest);
    for (std::byte& each : noise) each = static_cast<std::byte>(random());
    linked_ranks ranks({0, 0, 0});
    std::array<std::array<std::deque<std::span<const std::byte>>, 3>, 3> unread;
    const auto route = [&](int from, int to) -> auto& {
        return unread.at(static_cast<std::size_t>(from)).at(static_cast<std::size_t>(to));
    };
    const auto below = [&](int end) { return static_cast<int>(random() % static_cast<unsigned>(end)); };
    for (int step = 0; step < 3000; ++step) {
        // For long stretches one rank alone sends, and so runs out of buffers.
        const int from = step / 300 % 2 == 0 ? step / 600 % 3 : below(3);
        std::vector to{(from + 1 + below(2)) % 3};
        if (below(8) == 0) to.push_back(3 - from - to[0]);
        const std::size_t start = random() % longest;
        const auto data = std::span(noise).subspan(start, (random() % longest) >> below(12));
        if (ranks.send(from, to, data)) {
            for (const int each : to) route(from, each).emplace_back(data);
        }
        for (int tries = 0; tries < 9; ++tries) {
            const int writer = below(3);
            const int reader = below(3);
            if (route(writer, reader).empty() || step % 50 < 25) continue;
            ranks.receive(reader, writer, route(writer, reader).front());
            route(writer, reader).pop_front();
        }
    }
}

TEST_CASE("a send finishes the copy that was begun for it, and one that is dropped leaves no trace") {
    const std::vector data(5000, std::byte{7});
    const std::vector other(data.size(), std::byte{9});
    linked_ranks ranks({0, 0});
    for (const bool is_dropped : {false, true}) {
        tutti::detail::partial_copy* const copy = ranks[0].begin_copy(std::vector{1}, data);
        REQUIRE(copy != nullptr);
        const std::byte* const buffer = copy->to;
        std::copy_n(data.begin(), copy->done = 1024, copy->to);
        if (is_dropped) ranks[0].drop_copy();
        CHECK(ranks.pass(0, 1, is_dropped ? other : data) == buffer);
        ranks[0].drop_copy();
    }
}

TEST_CASE("a rank is the last on its core once each that may be there has sent to it") {
    linked_ranks ranks({0, 0, 0});
    const auto is_last = [&](int rank, int core) {
        ranks[rank].announce_core(core);
        return ranks[rank].is_last_to_send_on_core(lane::collective);
    };
    CHECK_FALSE(is_last(1, 0));
    CHECK_FALSE(is_last(0, 0));
    REQUIRE(ranks.send(1, {0, 2}, {}));
    CHECK_FALSE(is_last(0, 0));  // rank 2 may be anywhere
    CHECK(is_last(2, 1));
    CHECK(is_last(0, 0));
    ranks.receive(0, 1, {});
    CHECK_FALSE(is_last(0, 0));
}

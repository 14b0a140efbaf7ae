#include <ctime>

#include "support/data.hpp"
#include "support/ranks.hpp"

using namespace test;

namespace {

constexpr std::size_t beyond_any_buffer = 6'000'000;

}  // namespace

TEST_CASE("asynchronous collectives run in call order and mix with blocking ones") {
    on_ranks(GENERATE(threads(1), threads(3), processes(3), tcp(3)), [](communicator& world) {
        std::vector<words> buckets;
        std::vector<tutti::request> pending;
        for (int i = 0; i < 200; ++i) buckets.push_back(words_of(world.rank(), static_cast<std::size_t>(i) * 100, i));
        for (words& bucket : buckets) {
            pending.push_back(world.async_all_reduce(bucket, tutti::sum));
            pending.push_back(world.async_broadcast(bucket, 0));
        }
        EXPECT(world.all_reduce(1, tutti::sum) == world.size());
        for (tutti::request& each : pending) EXPECT(each.test());
        for (int i = 0; const words& bucket : buckets) EXPECT(bucket == sum_over(world.size(), bucket.size(), i++));
    });
}

TEST_CASE("an asynchronous call finishes while its caller does something else") {
    std::atomic<bool> other_rank_done = false;
    on_ranks(threads(2), [&](communicator& world) {
        words data = words_of(world.rank(), beyond_any_buffer);
        tutti::request pending = world.async_all_reduce(data, tutti::sum);
        while (world.rank() == 0 && !other_rank_done) std::this_thread::sleep_for(1ms);
        pending.wait();
        other_rank_done = true;
        EXPECT(data == sum_over(2, data.size()));
    });
}

TEST_CASE("a small asynchronous call that nothing waits for holds up no other rank") {
    std::atomic<int> finished = 0;
    on_ranks(threads(2), [&](communicator& world) {
        auto data = world.allocate<std::uint32_t>(2000);
        for (int call = 1; call <= 40; ++call) {
            std::ranges::copy(words_of(world.rank(), data.size(), call), data.begin());
            words sums(data.size());
            // With a message under way, rank 1's call takes the long way, which may lend its buffer.
            int last = 0;
            tutti::request pending =
                world.rank() == 0 ? world.async_all_reduce(data, sums, tutti::sum) : world.async_recv(last, 0);
            if (world.rank() == 1) world.all_reduce(data, sums, tutti::sum), ++finished;
            while (finished < call) std::this_thread::yield();
            if (world.rank() == 0) world.send(call, 1);
            pending.wait();
            EXPECT(sums == sum_over(2, sums.size(), call));
        }
    });
}

TEST_CASE("small blocks of an asynchronous scatter are read while their ranks do something else") {
    std::atomic<bool> root_done = false;
    on_ranks(threads(4), [&](communicator& world) {
        const auto self = static_cast<std::size_t>(world.rank());
        const std::vector<char> in(self == 0 ? 8'016'100 : 0);
        // This nearly fills one ring of the root's staging, so that each ring then gets one of the small blocks.
        const std::array<std::size_t, 4> first{0, 0, 0, (1 << 20) - 4096};
        const std::array<std::size_t, 4> second{0, 100, 16'000, 8'000'000};
        std::vector<char> out(first[self]);
        if (self == 3) std::this_thread::sleep_for(300ms);
        world.scatter(std::span(in).first(self == 0 ? first[3] : 0), out, first, 0);
        out.resize(second[self]);
        if (self == 0) std::this_thread::sleep_for(100ms);
        tutti::request pending = world.async_scatter(in, out, second, 0);
        if (self == 0) pending.wait(), root_done = true;
        for (int waits = 0; waits < 30'000 && !root_done; ++waits) std::this_thread::sleep_for(1ms);
        EXPECT(root_done);
    });
}

TEST_CASE("a request that is not done says so and can still finish") {
    on_ranks(GENERATE(threads(2), tcp(2)), [](communicator& world) {
        std::array go{0};
        if (world.rank() == 1) world.recv(go, 0);
        auto pending = world.async_all_reduce(world.rank() + 1, tutti::sum);
        if (world.rank() == 0) {
            EXPECT(!pending.test() && !pending.wait_for(20ms));
            world.send(go, 1);
        }
        while (!pending.test()) {}
        EXPECT(pending.wait() == 3 && pending.wait_for(0s));
    });
}

TEST_CASE("a pending send holds up neither collectives nor sends to other ranks") {
    on_ranks(GENERATE(threads(3), processes(3), tcp(3)), [](communicator& world) {
        const words sent = words_of(0, beyond_any_buffer);
        words received(sent.size());
        tutti::request pending;
        if (world.rank() == 0) pending = world.async_send(sent, 1);
        if (world.rank() == 0) world.send(sent, 2);
        if (world.rank() == 2) world.recv(received, 0);
        world.barrier();
        if (world.rank() == 1) world.recv(received, 0);
        pending.wait();
        EXPECT(world.rank() == 0 || received == sent);
    });
}

TEST_CASE("messages between two ranks arrive in order and a rank can send to itself") {
    on_ranks(GENERATE(threads(2), tcp(2)), [](communicator& world) {
        for (const int peer : {1 - world.rank(), world.rank()}) {
            std::vector<words> sent;
            std::vector<tutti::request> pending;
            for (int i = 0; i < 100; ++i)
                sent.push_back(words_of(world.rank(), static_cast<std::size_t>(i % 7) * 9000, i));
            for (const words& message : sent) pending.push_back(world.async_send(message, peer));
            for (int i = 0; const words& like : sent) {
                words received(like.size());
                world.recv(received, peer);
                EXPECT(received == words_of(peer, like.size(), i++));
            }
        }
    });
}

TEST_CASE("a request that goes or is replaced first waits for its call") {
    on_ranks(threads(2), [](communicator& world) {
        if (world.rank() == 1) std::this_thread::sleep_for(20ms);
        auto pending = world.async_all_reduce(1.0, tutti::sum);
        pending = world.async_all_reduce(2.0, tutti::sum);
        EXPECT(pending.wait() == 4);
        words data = words_of(world.rank(), 100'000);
        static_cast<void>(world.async_all_reduce(data, tutti::sum));
        EXPECT(data == sum_over(2, data.size()));

        tutti::request outlives = world.async_broadcast(data, 0);
        leave(world);
        EXPECT(outlives.test());
    });
}

TEST_CASE("a waiting rank sleeps") {
    on_ranks(GENERATE(processes(2), tcp(2)), [](communicator& world) {
        if (world.rank() == 1) std::this_thread::sleep_for(1s);
        rusage before{};
        rusage after{};
        getrusage(RUSAGE_THREAD, &before);
        world.barrier();
        getrusage(RUSAGE_THREAD, &after);
        const long sleeps = after.ru_nvcsw - before.ru_nvcsw;
        EXPECT(world.rank() == 1 || (sleeps >= 1 && sleeps < 30));
    });
}

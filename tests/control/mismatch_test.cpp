// Calls that differ between ranks.
#include "support/data.hpp"
#include "support/ranks.hpp"

using namespace test;

namespace {

using odd_call = std::function<void(communicator&, bool odd)>;

void sum_of(communicator& world, auto data) { world.all_reduce(data, tutti::sum); }

/// What the odd rank's line must say, and the call.
std::vector<std::pair<std::string, odd_call>> calls_that_differ() {
    return {
        {"all_reduce(sum) of 1002 x float32",
         [](auto& world, bool odd) { sum_of(world, std::vector<float>(odd ? 1002 : 1000)); }},
        {"all_reduce(sum) of 0 x float32",
         [](auto& world, bool odd) { sum_of(world, std::vector<float>(odd ? 0 : 1)); }},
        {"all_reduce(sum) of 3000000 x float32",
         [](auto& world, bool odd) { sum_of(world, std::vector<float>(odd ? 3'000'000 : 1)); }},
        {"all_reduce(sum) of 1 x float32, by ring",
         [](auto& world, bool odd) {
             std::array data{1.0F};
             odd ? world.template all_reduce<tutti::ring>(data, tutti::sum) : world.all_reduce(data, tutti::sum);
         }},
        {"all_reduce(sum) of 4 x int32",
         [](auto& world, bool odd) {
             odd ? sum_of(world, std::vector<int>(4)) : sum_of(world, std::vector<float>(4));
         }},
        {"all_reduce(max)",
         [](auto& world, bool odd) {
             static_cast<void>(odd ? world.all_reduce(1, tutti::max) : world.all_reduce(1, tutti::sum));
         }},
        {"barrier", [](auto& world, bool odd) { odd ? world.barrier() : sum_of(world, std::vector<int>()); }},
        {"allocate",
         [](auto& world, bool odd) { odd ? static_cast<void>(world.template allocate<int>(1)) : world.barrier(); }},
        {"all_reduce(sum) of 1 x int32, labelled \"loss\"",
         [](auto& world, bool odd) {
             static_cast<void>(world.label(odd ? "loss" : "accuracy").all_reduce(1, tutti::sum));
         }},
        {"barrier, labelled \"a label that is longer than ...\"",
         [](auto& world, bool odd) {
             world.label(concat("a label that is longer than what is kept ", odd ? 1 : 2)).barrier();
         }},
        {"broadcast of 1 x int32, root 1",
         [](auto& world, bool odd) {
             std::array data{1};
             world.broadcast(data, odd ? 1 : 0);
         }},
        {"gather of 2 x int32",
         [](auto& world, bool odd) {
             const std::vector<int> in(odd ? 2 : 3);
             std::vector<int> out(in.size() * static_cast<std::size_t>(world.size()));
             world.gather(in, out, 0);
         }},
        {"all_gather of 2 x int32 a block on average, with counts",
         [](auto& world, bool odd) {
             std::vector<int> counts(static_cast<std::size_t>(world.size()), 2);
             std::vector<int> all(2 * counts.size());
             counts[0] += odd ? 1 : -1;
             counts[1] -= odd ? 1 : -1;
             world.all_gather(all, all, counts);
         }},
    };
}

}  // namespace

TEST_CASE("where calls differ, every rank names the minority, and on a tie those unlike the lowest rank") {
    using row = std::pair<layout, int>;
    const row drawn =
        GENERATE(row{threads(2), 1}, row{tcp(4), 0}, row{hosts({0, 1, 0, 1}).with("TUTTI_ALGORITHM", "tree"), 2});
    const int odd = drawn.second;
    on_ranks(drawn.first, [&](communicator& all) {
        for (const auto& each : calls_that_differ()) {
            communicator world = all.split(0, 0);
            world.barrier();
            // A rank that only sends hears of it in the call after.
            const auto calls = [&] { each.second(world, world.rank() == odd), world.barrier(); };
            expect_error(calls, concat(")  ", each.first), {odd});
            expect_error(calls, "call 2 differs between ranks", {odd});
        }
    });
}

TEST_CASE("the message on calls that differ has each version, and who made it") {
    on_ranks(processes(5), [](communicator& world) {
        const auto call = [&] {
            sum_of(world, std::vector<float>(
                              std::array<std::size_t, 5>{7, 7, 9, 7, 8}.at(static_cast<std::size_t>(world.rank()))));
        };
        if (world.rank() == 3) std::this_thread::sleep_for(100ms);
        for (const char* line : {"\n  ranks 0-1, 3 ", " all_reduce(sum) of 7 x float32\n  rank 2 (",
                                 "of 9 x float32\n  rank 4 (", "of 8 x float32\nEvery rank must make the same calls"})
            expect_error(call, line, {2, 4});
    });
}

TEST_CASE("calls that differ are found where no rank sends anything") {
    const bool background = GENERATE(false, true);
    on_ranks(GENERATE(threads(3), tcp(3)), [&](communicator& world) {
        world.set_timeout(tutti::forever);
        std::array data{0};
        const int root = world.rank() == 1 ? 0 : 1;
        expect_error([&] { background ? world.async_broadcast(data, root).wait() : world.broadcast(data, root); },
                     "root 0", {1});
    });
}

TEST_CASE("no rank gets a result from counts that differ, even where its own block is as long") {
    on_ranks(threads(3), [](communicator& world) {
        const std::vector<int> in(6, 1);
        std::vector<int> out(2);
        const auto counts = world.rank() == 1 ? std::vector{1, 2, 3} : std::vector{2, 2, 2};
        expect_error([&] { world.reduce_scatter(in, out, counts, tutti::sum); }, "with counts", {1});
    });
}

TEST_CASE("where only pairs know the counts, the rank that disagrees with the others is named") {
    on_ranks(threads(4), [](communicator& world) {
        const std::vector<int> counts = world.rank() == 0 ? std::vector{1, 2, 2, 2} : std::vector{1, 1, 1, 1};
        const std::vector<int> in(world.rank() == 0 ? 7 : 4);
        std::vector<int> out(4);
        expect_error([&] { world.all_to_all(in, out, counts, {1, 1, 1, 1}), world.barrier(); },
                     "do not match those of ranks 1-3", {0});
    });
}

TEST_CASE("the odd rank is named behind any number of queued calls, and when the majority comes late") {
    on_ranks(threads(4), [](communicator& world) {
        std::vector<std::vector<int>> data(100, std::vector<int>(1));
        data[0].resize(world.rank() == 0 ? 2 : 1);
        if (world.rank() >= 2) std::this_thread::sleep_for(1500ms);
        const auto calls = [&] {
            std::vector<tutti::request> pending;
            for (std::vector<int>& each : data) pending.push_back(world.async_all_reduce(each, tutti::sum));
            pending.back().wait();
        };
        expect_error(calls, "call 1 differs", {0});
    });
}

TEST_CASE("an odd rank that only sends is named, though it has gone on for hundreds of calls") {
    on_ranks(GENERATE(threads(3), tcp(3)), [](communicator& world) {
        if (world.rank() != 0) std::this_thread::sleep_for(300ms);
        const auto calls = [&] {
            std::vector<int> data(world.rank() == 0 ? 2 : 1);
            for (int call = 0; call < 400; ++call, data.resize(1)) world.broadcast(data, 0);
            world.barrier();
        };
        expect_error(calls, "call 1 differs", {0});
    });
}

TEST_CASE("a label is for one collective, and equal labels change nothing") {
    on_ranks(threads(2), [](communicator& world) {
        std::array data{world.rank()};
        world.label("sum").send_recv(data, 1 - world.rank(), data, 1 - world.rank());
        EXPECT(world.all_reduce(1, tutti::sum) == 2);
        if (world.rank() == 0) expect_error([&] { world.label("kept").broadcast(data, 5); }, "the root is 5", {0});
        (world.rank() == 0 ? world : world.label("kept")).barrier();
        if (world.rank() == 0) world.label("");
        EXPECT(world.all_reduce(1, tutti::sum) == 2);
    });
}

TEST_CASE("a receive that differs from its send is an error on both sides") {
    on_ranks(GENERATE(threads(2), tcp(2)), [](communicator& world) {
        std::vector<int> data(world.rank() == 1 ? 3 : 2);
        expect_error([&] { world.rank() == 1 ? world.recv(data, 0) : world.send(data, 1), world.barrier(); },
                     ")  recv of 3 x int32", {1});
    });
}

TEST_CASE("counts that differ by design are no difference, however long a call stalls") {
    on_ranks(threads(3), [](communicator& world) {
        const std::vector<int> in(static_cast<std::size_t>(world.rank()) + 1, 5);
        std::vector<int> out(6);
        world.gather(in, out, {1, 2, 3}, 0);
        std::vector<int> theirs(3 * in.size());
        if (world.rank() == 2) std::this_thread::sleep_for(300ms);
        world.all_to_all(out, theirs, std::vector{1, 2, 3}, std::vector(3, in.size()));
        EXPECT(theirs[0] == 5);
    });
}

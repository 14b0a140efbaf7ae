// split and allocate.
#include <filesystem>
#include <thread>

#include "support/data.hpp"
#include "support/ranks.hpp"

using namespace test;

namespace {

std::ptrdiff_t entries_in(const char* folder) { return std::distance(std::filesystem::directory_iterator(folder), {}); }

std::size_t shared_mappings() {
    const std::string maps = tutti::detail::read_file("/proc/self/maps");
    std::size_t count = 0;
    for (auto at = maps.find("memfd:tutti"); at != std::string::npos; at = maps.find("memfd:tutti", at + 1)) ++count;
    return count;
}

}  // namespace

TEST_CASE("split groups ranks by colour and orders them by key") {
    const layout where = GENERATE(threads(5), processes(5), tcp(5), hosts({0, 1, 1, 0, 0}));
    on_ranks(where, [&](communicator& world) {
        communicator part = world.split(-(world.rank() % 2), world.rank() == 4 ? -1 : 0);
        const std::vector<int> members = world.rank() % 2 == 0 ? std::vector{4, 0, 2} : std::vector{1, 3};
        std::vector<int> found(members.size());
        part.all_gather(std::array{world.rank()}, found);
        EXPECT(found == members && members[static_cast<std::size_t>(part.rank())] == world.rank());
        const auto host = [&](int rank) { return where.host_of_rank[static_cast<std::size_t>(rank)]; };
        EXPECT(part.local_size() == std::ranges::count(members, host(world.rank()), host));

        leave(world);
        communicator smaller = part.split(part.rank() == 0 ? 0 : 1, 0);
        words data = words_of(smaller.rank(), 300'000);
        smaller.all_reduce(data, tutti::sum);
        EXPECT(data == sum_over(smaller.size(), data.size()));
    });
}

TEST_CASE("groups on different threads share connections without holding each other up") {
    on_ranks(GENERATE(threads(3), processes(3), tcp(3)), [](communicator& world) {
        communicator blocked = world.split(0, 0);
        communicator busy = world.split(0, -world.rank());
        const auto work = [](communicator& group) {
            bool right = true;
            for (int i = 0; i < 30; ++i) {
                words data = words_of(group.rank(), static_cast<std::size_t>(i % 3) * 200'000, i);
                group.all_reduce(data, tutti::sum);
                right = right && data == sum_over(group.size(), data.size(), i);
            }
            return right;
        };
        words late = words_of(world.rank(), 3'000'000);
        tutti::request stuck;
        if (world.rank() != 0) stuck = blocked.async_all_reduce(late, tutti::sum);
        bool busy_right = false;
        std::thread other([&] { busy_right = work(busy); });
        const bool world_right = work(world);
        other.join();
        if (world.rank() == 0) blocked.all_reduce(late, tutti::sum);
        stuck.wait();
        EXPECT(world_right && busy_right && late == sum_over(3, late.size()));
    });
}

TEST_CASE("groups and buffers made by the hundred leave nothing behind") {
    on_ranks(GENERATE(processes(3), tcp(3)), [](communicator& world) {
        const auto churn = [&](int times) {
            for (int i = 0; i < times; ++i) {
                communicator part = world.split(world.rank() == i % 3 ? 1 : 0, 0);
                EXPECT(part.async_all_reduce(1, tutti::sum).wait() == part.size());
                EXPECT(world.allocate<char>(100).size() == 100);
                world.barrier();
            }
            return std::pair(entries_in("/proc/self/fd"), shared_mappings());
        };
        const auto [descriptors, mappings] = churn(3);
        const auto [descriptors_after, mappings_after] = churn(300);
        // A faster neighbour may have sent the next memory already, or not have released the last.
        EXPECT(descriptors_after <= descriptors + 3 && mappings_after <= mappings + 6);
    });
}

TEST_CASE("an allocated buffer is zeroed and may outlive its communicator") {
    on_ranks(GENERATE(threads(1), processes(3), tcp(2)), [](communicator& world) {
        auto buffer = world.allocate<double>(1000 * static_cast<std::size_t>(world.rank()));
        static_assert(std::ranges::contiguous_range<decltype(buffer)>);
        leave(world);
        EXPECT(std::ranges::count(buffer, 0.0) == std::ssize(buffer));
        std::ranges::fill(buffer, 1.0);
        const auto moved = std::move(buffer);
        EXPECT(std::ranges::count(moved, 1.0) == std::ssize(moved));
    });
}

TEST_CASE("neighbours read an allocated buffer in place") {
    on_ranks(processes(2), [](communicator& world) {
        auto buffer = world.allocate<int>(25'000);  // of several pieces, since one alone is always copied
        std::vector<int> ordinary(buffer.size());
        std::array go{0};
        // A staged send of this size is done at once; a zero-copy send lasts until it has been read.
        if (world.rank() == 0) {
            world.send(ordinary, 1);
            tutti::request zero_copy = world.async_send(buffer, 1);
            EXPECT(!zero_copy.wait_for(50ms));
            world.broadcast(go, 0);
        } else {
            world.broadcast(go, 0);
            world.recv(ordinary, 0);
            world.recv(ordinary, 0);
        }
    });
}

TEST_CASE("an allocation that cannot fit fails on every rank") {
    on_ranks(processes(2), [](communicator& world) {
        const std::size_t count = world.rank() == 1 ? std::size_t{1} << 62 : 8;
        expect_error([&] { static_cast<void>(world.allocate<double>(count)); }, "cannot allocate", {1});
    });
}

TEST_CASE("the members of a subgroup make it alone, in any order of arrival and after their world has failed") {
    on_ranks(GENERATE(threads(4), processes(4), tcp(4)), [](communicator& world) {
        communicator everyone = world.split(0, 0);
        world.barrier();
        everyone.barrier();
        world.abort();
        for (int late = 1; late < 4 && world.rank() != 0; ++late) {
            if (world.rank() == late) std::this_thread::sleep_for(20ms);
            const tutti::detail::group_ptr part =
                tutti::detail::access::group_of(world)->make_subgroup({3, 1, 2}, "part", 60s, 60s, [] {});
            std::array<std::byte, 3> all{};
            all.at(static_cast<std::size_t>(part->position.rank)) = static_cast<std::byte>(world.rank());
            tutti::detail::call what{.kind = tutti::detail::call_kind::all_gather, .in = all, .out = all};
            part->run(what);
            EXPECT((all == std::array{std::byte{3}, std::byte{1}, std::byte{2}}));
        }
        everyone.barrier();
    });
}

TEST_CASE("a subgroup that a member does not come to names it, and leaves the world as it was") {
    on_ranks(GENERATE(threads(3), tcp(3)), [](communicator& world) {
        const auto make = [&] {
            static_cast<void>(tutti::detail::access::group_of(world)->make_subgroup({0, 2}, "", 60s, 200ms, [] {}));
        };
        if (world.rank() == 0) expect_error(make, "the new group waited 200 ms for rank 1 (world rank 2", {1});
        world.barrier();
    });
}

TEST_CASE("a blocking call that has to wait goes on in the background, where other calls can pass it") {
    on_ranks(GENERATE(threads(2), processes(2), tcp(2)), [](communicator& world) {
        const tutti::detail::group_ptr group = tutti::detail::access::group_of(world);
        for (const std::size_t count : {1U, 1'000'000U, 3U}) {
            words data = words_of(world.rank(), count);
            words signal(1);
            const std::span<std::byte> bytes = std::as_writable_bytes(std::span(data));
            tutti::detail::call what{.kind = tutti::detail::call_kind::broadcast, .root = 1, .in = bytes, .out = bytes};
            if (world.rank() == 1) world.recv(signal, 0);
            const std::shared_ptr<tutti::detail::completion> pending = group->run_or_start(what, {});
            if (world.rank() == 0) {
                EXPECT(pending != nullptr);
                world.send(signal, 1);
            }
            if (pending) tutti::request({pending}).wait();
            EXPECT(data == words_of(1, count));
        }
    });
}

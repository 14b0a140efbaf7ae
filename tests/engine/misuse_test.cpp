#include <fcntl.h>
#include <sys/wait.h>

#include "support/ranks.hpp"

using namespace test;

TEST_CASE("bad arguments are refused before data is touched and the communicator goes on") {
    on_ranks(threads(2), [](communicator& world) {
        std::vector<int> storage(16, 7);
        const auto part = [&](std::size_t first, std::size_t count) {
            return std::span(storage).subspan(first, count);
        };
        const auto refused = [&](std::string_view words, const std::function<void()>& call) {
            if (world.rank() == 0) expect_error(call, words, {0});
        };
        refused("broadcast: the root is 2, but ranks go from 0 to 1", [&] { world.broadcast(storage, 2); });
        refused("reduce: the root is -1", [&] { static_cast<void>(world.async_reduce(storage, tutti::sum, -1)); });
        refused("send: the peer is 5", [&] { world.send(storage, 5); });
        refused("recv: the peer is -1", [&] { world.send_recv(part(0, 2), 1, part(2, 2), -1); });
        refused("`in` has 4 elements, and `out` 5", [&] { world.all_reduce(part(0, 4), part(8, 5), tutti::sum); });
        refused("overlap in part", [&] { world.all_reduce(part(0, 4), part(3, 4), tutti::sum); });
        refused("overlap in part", [&] { world.send_recv(part(0, 4), 1, part(1, 4), 1); });
        refused("overlap in part", [&] { world.all_to_all(part(0, 4), part(2, 4)); });
        refused("not an equal block for each of 2 ranks", [&] { world.all_gather(part(0, 2), part(8, 5)); });
        refused("`in` has 3 elements", [&] { world.gather(part(0, 3), part(8, 4), 0); });
        refused("`out` has 3 elements", [&] { world.reduce_scatter(part(0, 4), part(8, 3), tutti::sum); });
        refused("neither is this rank's own block", [&] { world.all_gather(part(2, 2), part(0, 4)); });
        refused("neither is this rank's own block", [&] { world.scatter(part(0, 4), part(1, 2), 0); });
        refused("3 counts for 2 ranks", [&] { world.all_gather(part(0, 1), part(8, 3), {1, 1, 1}); });
        refused("count for rank 1 is -1", [&] { world.all_gather(part(0, 1), part(8, 0), std::array{1, -1}); });
        refused("count for rank 1 is", [&] { world.all_gather(part(0, 1), part(8, 1), {1, std::size_t{1} << 62}); });
        refused("counts add up to 3", [&] { world.scatter(part(0, 4), part(8, 1), {1, 2}, 0); });
        refused("this rank's block is 1 elements", [&] { world.all_to_all(part(0, 3), part(8, 3), {1, 2}, {2, 1}); });
        expect_error([&] { world.set_timeout(0s); }, "above 0", {});
        EXPECT(storage == std::vector(16, 7));
        EXPECT(world.all_reduce(1, tutti::sum) == 2);
    });
}

TEST_CASE("a bad setting stops init") {
    in_processes(1, [](int) {
        expect_error([] { static_cast<void>(tutti::init_threads(2, {.algorithm = "fastest"})); }, "\"fastest\"", {});
        expect_error([] { static_cast<void>(tutti::init_threads(0)); }, "the count is 0", {});
    });
}

TEST_CASE("a rank that would wait for itself is told at once") {
    on_ranks(threads(1), [](communicator& world) {
        std::array data{1};
        expect_error([&] { world.recv(data, 0); }, "waits for that same rank", {0});
    });
}

TEST_CASE("a communicator that was moved from throws") {
    on_ranks(threads(1), [](communicator& world) {
        leave(world);
        expect_error([&] { world.barrier(); }, "moved from", {});
        expect_error([&] { static_cast<void>(world.allocate<int>(1)); }, "moved from", {});
    });
}

TEST_CASE("a forked child can read its parent's allocation, and cannot write into it") {
    on_ranks(processes(2), [](communicator& world) {
        auto buffer = world.allocate<int>(1);
        buffer[0] = 21;
        const pid_t child = fork();
        if (child == 0) {
            // A system call gets an error where a store would get SIGSEGV.
            const bool refused = read(open("/dev/zero", O_RDONLY), buffer.data(), sizeof(int)) < 0 && errno == EFAULT;
            execl(refused && buffer[0] == 21 ? "/bin/true" : "/bin/false", "child", nullptr);
        }
        int status = -1;
        EXPECT(waitpid(child, &status, 0) == child && status == 0);
        EXPECT(world.all_reduce(++buffer[0], tutti::sum) == 44);
    });
}

TEST_CASE("a forked child can neither speak for the rank nor disturb it") {
    on_ranks(GENERATE(processes(2), tcp(2)), [](communicator& world) {
        auto buffer = world.allocate<int>(1);
        buffer[0] = 21;
        const pid_t child = fork();
        if (child == 0) {
            bool refused = false;
            try {
                world.barrier();
            } catch (const tutti::error&) {
                refused = world.size() == 2;
            }
            buffer = {};
            leave(world);
            execl(refused ? "/bin/true" : "/bin/false", "child", nullptr);
        }
        int status = -1;
        EXPECT(waitpid(child, &status, 0) == child && status == 0);
        EXPECT(world.all_reduce(buffer[0], tutti::sum) == 42);
    });
}

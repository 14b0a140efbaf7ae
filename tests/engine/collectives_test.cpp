// The suite of random calls over every transport but MPI, for which see tests/mpi.
#include <tutti/compose.hpp>
#include <tutti/os/cores.hpp>

#include "engine/handshake_transport.hpp"
#include "engine/random_calls.hpp"

using namespace test;

namespace {

std::vector<std::string> algorithms_for(bool has_levels) {
    std::vector<std::string> names(algorithms.begin(), algorithms.end());
    if (has_levels) names.insert(names.end(), hierarchies.begin(), hierarchies.end());
    return names;
}

void try_every_algorithm(const layout& where) {
    auto seed = static_cast<unsigned>(100 * where.host_of_rank.size());
    for (const std::string& algorithm : algorithms_for(where.over == medium::hosts)) {
        ++seed;
        on_ranks(where.with("TUTTI_ALGORITHM", algorithm),
                 [&](communicator& world) { random_calls(world, seed).make_rounds(10); });
    }
}

}  // namespace

TEST_CASE("every call matches the reference between threads") { try_every_algorithm(threads(GENERATE(1, 2, 5))); }
TEST_CASE("every call matches the reference over shared memory") {
    try_every_algorithm(processes(GENERATE(2, 3, 4, 7)));
}
TEST_CASE("every call matches the reference over TCP") { try_every_algorithm(tcp(GENERATE(2, 3, 6))); }

TEST_CASE("every call matches the reference on hosts with unequal ranks in any order") {
    try_every_algorithm(GENERATE(hosts({0, 0, 0, 1}), hosts({1, 0, 2, 1, 0, 1})));
}

TEST_CASE("every call matches the reference on more ranks than a route has slots for") {
    on_ranks(processes(19), [](communicator& world) { random_calls(world, 19).make_rounds(6); });
}

TEST_CASE("every call matches the reference over a user's transport that buffers nothing") {
    unsigned seed = 1000;
    for (const std::string& algorithm : algorithms_for(false)) {
        ++seed;
        handshake_transport::shared_state shared_state;
        on_ranks(threads(5).with("TUTTI_ALGORITHM", algorithm), [&](communicator& native) {
            tutti::basic_communicator world(handshake_transport(shared_state, native.rank(), native.size()));
            random_calls(world, seed).make_rounds(3);
        });
    }
}

TEST_CASE("every call matches the reference with a user's transport composed inside shared memory") {
    unsigned seed = 2000;
    for (const std::string& algorithm : algorithms_for(true)) {
        ++seed;
        std::array<handshake_transport::shared_state, 2> shared_states;
        on_ranks(threads(5).with("TUTTI_ALGORITHM", algorithm), [&](communicator& native) {
            const int side = native.rank() % 2;
            const handshake_transport inner(shared_states.at(static_cast<std::size_t>(side)), native.rank() / 2,
                                            3 - side);
            auto world = tutti::compose(tutti::basic_communicator(inner), std::move(native));
            random_calls(world, seed).make_rounds(2);
        });
    }
}

TEST_CASE("every call matches the reference with shared memory composed inside TCP") {
    unsigned seed = 3000;
    for (const std::string& algorithm : algorithms_for(true)) {
        ++seed;
        on_ranks(processes(5).with("TUTTI_ALGORITHM", algorithm), [&](communicator& native) {
            set_variables({{"TUTTI_TRANSPORT", "tcp"}});
            auto world = tutti::compose(native.split(native.rank() % 2, -native.rank()), start());
            random_calls(world, seed).make_rounds(2);
        });
    }
}

TEST_CASE("one range as both in and out stands for this rank's block of it") {
    on_ranks(threads(3), [](communicator& world) {
        std::vector<int> data(3);
        const auto rank = static_cast<std::size_t>(world.rank());
        data[rank] = world.rank() + 1;
        world.all_gather<tutti::ring>(data, data);
        EXPECT(data == std::vector{1, 2, 3});
        world.reduce_scatter<tutti::tree>(data, data, tutti::sum);
        EXPECT(data[rank] == 3 * (world.rank() + 1));
        world.gather(rank == 1 ? std::span(data) : std::span(data).subspan(rank, 1), data, {1, 1, 1}, 1);
        EXPECT(rank != 1 || data == std::vector{3, 6, 9});
    });
}

TEST_CASE("a C array is data and an empty pair of braces is a buffer that only the root needs") {
    on_ranks(threads(2), [](communicator& world) {
        int data[2]{1, world.rank()};  // NOLINT(*-avoid-c-arrays)
        world.all_reduce(data, tutti::sum);
        EXPECT(data[0] == 2 && data[1] == 1);
        std::array own{0};
        world.rank() == 0 ? world.scatter(data, own, 0) : world.scatter({}, own, 0);
        EXPECT(own[0] == 2 - world.rank());
        own[0] += 10;
        world.rank() == 0 ? world.gather(own, data, 0) : world.gather(own, {}, 0);
        EXPECT(world.rank() != 0 || (data[0] == 12 && data[1] == 11));
    });
}

TEST_CASE("no rank leaves a barrier before the last has come") {
    for (const char* algorithm : algorithms) {
        std::atomic<int> arrived = 0;
        on_ranks(threads(6).with("TUTTI_ALGORITHM", algorithm), [&](communicator& world) {
            for (int late = 0; late < world.size(); ++late) {
                if (world.rank() == late) std::this_thread::sleep_for(5ms);
                ++arrived;
                world.barrier();
                EXPECT(arrived >= (late + 1) * world.size());
            }
        });
    }
}

TEST_CASE("an output that outgrows the cache is exact, at any address") {
    const std::size_t cache = std::clamp<std::size_t>(tutti::detail::cache_bytes(3), 1 << 20, 128 << 20);
    const std::size_t block = (cache / 9 / sizeof(std::uint32_t)) + 3;
    on_ranks(processes(3), [&](communicator& world) {
        const words own = words_of(world.rank(), 3 * block);
        const auto expect_output = [&](const words& expected, const auto& call) {
            words padded(expected.size() + 2);
            const std::span out = std::span(padded).subspan(1, expected.size());
            call(out);
            EXPECT(std::ranges::equal(out, expected) && padded.front() == 0 && padded.back() == 0);
        };
        const int before = (world.rank() + 2) % 3;
        expect_output(words_of(before, own.size()),
                      [&](auto out) { world.send_recv(own, (world.rank() + 1) % 3, out, before); });
        expect_output(sum_over(3, own.size()), [&](auto out) { world.all_reduce(own, out, tutti::sum); });
        words gathered;
        for (int rank = 0; rank < 3; ++rank) std::ranges::copy(words_of(rank, block), std::back_inserter(gathered));
        expect_output(gathered, [&](auto out) { world.all_gather(std::span(own).first(block), out); });
    });
}

TEST_CASE("more than 2^31 elements reduce correctly", "[large]") {
    constexpr std::size_t count = (std::size_t{1} << 31) + 5;
    const std::string memory = tutti::detail::read_file("/proc/meminfo");
    const std::size_t available = std::stoull(memory.substr(memory.find("MemAvailable:") + 13)) * 1024;
    if (skipped_unless(available > 3 * count, "less than 6 GiB of memory is available")) return;
    on_ranks(GENERATE(processes(2), tcp(2)), [](communicator& world) {
        // A period of 251 would show any data that a 32-bit offset had sent to the wrong place.
        constexpr std::size_t period = 251;
        std::vector<std::uint8_t> data(count);
        for (std::size_t i = 0; i < period; ++i) data[i] = static_cast<std::uint8_t>(word(world.rank(), i));
        for (std::size_t done = period; done < count; done *= 2)
            std::memcpy(&data[done], data.data(), std::min(done, count - done));
        world.all_reduce(data, tutti::sum);
        for (std::size_t i = 0; i < period; ++i) EXPECT(data[i] == static_cast<std::uint8_t>(word(0, i) + word(1, i)));
        EXPECT(std::memcmp(data.data(), &data[period], count - period) == 0);
    });
}

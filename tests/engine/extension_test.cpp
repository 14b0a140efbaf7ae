// A user's own algorithm and transport, and communicators composed of two.
#include <tutti/compose.hpp>
#include <tutti/control/group_state.hpp>
#include <tutti/link/link_table.hpp>
#include <tutti/plan/shape.hpp>

#include "engine/handshake_transport.hpp"
#include "support/data.hpp"
#include "support/ranks.hpp"

using namespace test;

namespace {

/// Sends its data again for each reader, which is more than staging holds for one round.
struct resending_algorithm {
    static void all_reduce(tutti::schedule& steps, tutti::group ranks, tutti::extent data) {
        for (int hop = 1; hop < ranks.size(); ++hop) steps.send(ranks[ranks.self() + hop], data);
        steps.reduce(ranks.members(), data);
        steps.next();
    }
};

struct forgetful {
    static constexpr std::string_view name = "half a ring";

    static void all_reduce(tutti::schedule& steps, tutti::group ranks, tutti::extent data) {
        tutti::ring::reduce_scatter(steps, ranks, data);
    }
};

template <class Algorithm>
struct borrowed_from : Algorithm {};

/// Even and odd ranks, each in reverse order.
auto by_parity(communicator& world) {
    auto inner = world.split(world.rank() % 2, -world.rank());
    return tutti::compose(std::move(inner), std::move(world));
}

template <class Communicator>
tutti::detail::rank_layout levels_of(Communicator& world) {
    return rank_layout_of(tutti::detail::access::group_of(world)->shape());
}

}  // namespace

TEST_CASE("the user's own algorithm runs even where its messages overflow the staging space") {
    on_ranks(threads(48), [](communicator& world) {
        words data = words_of(world.rank(), 6000);
        world.all_reduce<resending_algorithm>(data, tutti::sum);
        EXPECT(data == sum_over(world.size(), data.size()));
    });
    on_ranks(hosts({0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}), [](communicator& world) {
        words data = words_of(world.rank(), 200'000);
        world.all_reduce<resending_algorithm>(data, tutti::sum);
        EXPECT(data == sum_over(world.size(), data.size()));
    });
}

TEST_CASE("the user's own algorithm is refused if it is wrong") {
    on_ranks(threads(3), [](communicator& world) {
        expect_error([&] { static_cast<void>(world.all_reduce<forgetful>(1, tutti::sum)); },
                     "the algorithm half a ring for all_reduce on 3 ranks is wrong: in the data from 33% to 67%, which "
                     "it last receives in round 0, rank 0 ends without the input of rank 1",
                     {});
        EXPECT(world.all_reduce<resending_algorithm>(1, tutti::sum) == 3);
    });
}

TEST_CASE("ranks that run different algorithms of the user's are told so") {
    on_ranks(threads(3), [](communicator& world) {
        EXPECT(world.plan<resending_algorithm>(8).algorithm == "resending_algorithm");
        EXPECT(world.plan<borrowed_from<tutti::ring>>(8).algorithm == "borrowed_from<tutti::ring>");
        EXPECT(world.plan<tutti::hierarchical<forgetful, tutti::tree>>(8).algorithm ==
               "hierarchical<half a ring,tree>");
        words data(100);
        const auto call = [&] {
            world.rank() == 2 ? world.all_reduce<borrowed_from<tutti::one_step>>(data, tutti::sum)
                              : world.all_reduce<resending_algorithm>(data, tutti::sum);
        };
        expect_error(call, "by an algorithm of the program's", {2});
    });
}

TEST_CASE("the user's own algorithm is timed beside the built-in ones, and proved first") {
    on_ranks(threads(2), [](communicator& world) {
        const auto times = tutti::time_algorithms<resending_algorithm>(world, 4000);
        EXPECT(times.size() == 8 && std::ranges::is_sorted(times, {}, &tutti::algorithm_time::time));
        for (const char* name : {"resending_algorithm", "auto", "ring"})
            EXPECT(std::ranges::count(times, name, &tutti::algorithm_time::algorithm) == 1);
        EXPECT(times[0].time.count() > 0 &&
               world.all_reduce(times[0].time.count(), tutti::max) == times[0].time.count());
        EXPECT(tutti::time_algorithms<resending_algorithm>(world, 4001, "all_gather").size() == 7);
        expect_error([&] { static_cast<void>(tutti::time_algorithms<forgetful>(world, 8)); }, "half a ring", {});
        expect_error([&] { static_cast<void>(tutti::time_algorithms<>(world, 8, "sum")); }, "must be one of", {});
    });
}

TEST_CASE("a user's transport says who shares a host, and is split") {
    handshake_transport::shared_state shared_state;
    on_ranks(threads(5), [&](communicator& native) {
        const int rank = native.rank();
        tutti::basic_communicator world(full_transport(shared_state, rank, {70, -3, 70, -3, 70}));
        EXPECT(world.local_size() == 3 - (rank % 2) && world.local_rank() == rank / 2);
        EXPECT(world.plan(1 << 24).algorithm.starts_with("hierarchical"));
        auto host = world.split(tutti::by_host);
        auto reversed = world.split(0, -rank);
        // Calls of three groups are under way at once, and none takes another's messages.
        auto on_host = host.async_all_reduce(rank, tutti::sum);
        auto everywhere = world.async_all_reduce(rank, tutti::sum);
        int before = 0;
        reversed.exclusive_scan(rank, before, tutti::sum);
        EXPECT(before == 10 - (rank * (rank + 1) / 2) && reversed.split(tutti::by_host).size() == host.size());
        EXPECT(on_host.wait() == (rank % 2 == 0 ? 6 : 4) && everywhere.wait() == 10);

        auto both = tutti::compose(std::move(host), std::move(world)).split(rank == 0 ? 1 : 0, 0);
        words data = words_of(std::max(rank - 1, 0), 100'000);
        both.all_reduce(data, tutti::sum);
        EXPECT(data == sum_over(both.size(), data.size()));
    });
}

TEST_CASE("a rank sleeps until a user's transport wakes it") {
    handshake_transport::shared_state shared_state;
    on_ranks(threads(2), [&](communicator& native) {
        using namespace tutti::detail;
        doorbell bell;
        link_table links(native.rank(), 2);
        links.add(std::make_unique<transport_link<full_transport>>(full_transport(shared_state, native.rank(), {0, 0})),
                  {true, true});
        EXPECT(links.progress(bell) == 1s);
        const std::uint32_t ticket = bell.take_ticket();
        native.barrier();
        const std::array peer{1};
        if (native.rank() == 0) EXPECT(!links.of(1).try_send({tutti::lane::pair, peer, {}, {}}));
        native.barrier();
        EXPECT((bell.take_ticket() != ticket) == (native.rank() == 1));
    });
    shared_state.wakers[1]();  // whose link has gone
}

TEST_CASE("the user's own algorithm, operator and transport work together") {
    /// x -> scale * x + shift. These do not commute, so the result shows the order too.
    struct step {
        int scale;
        int shift;
    };
    const auto then = [](step a, step b) { return step{a.scale * b.scale, (a.shift * b.scale) + b.shift}; };
    handshake_transport::shared_state shared_state;
    on_ranks(threads(4), [&](communicator& native) {
        tutti::basic_communicator world(handshake_transport(shared_state, native.rank(), native.size()));
        std::vector<step> steps(50'000, {2, world.rank() + 1});
        world.all_reduce<resending_algorithm>(steps, then);
        EXPECT(std::ranges::all_of(steps, [](step all) { return all.scale == 16 && all.shift == 8 + 8 + 6 + 4; }));
        native.barrier();
        EXPECT(shared_state.carried >= 4 * 3);
    });
}

TEST_CASE("inner groups inside a host are its islands") {
    on_ranks(threads(5), [](communicator& native) {
        auto world = by_parity(native);
        EXPECT(levels_of(world).order == std::vector{0, 2, 4, 1, 3});
        EXPECT(levels_of(world).islands() == 2 && world.local_size() == 5);
        EXPECT(world.split(tutti::by_island).all_reduce(world.rank(), tutti::sum) == (world.rank() % 2 == 0 ? 6 : 4));
    });
}

TEST_CASE("inner groups of ranks whose hosts are unknown are the hosts, and keep their traffic to themselves") {
    std::array<int, 2> carried{};
    handshake_transport::shared_state shared_state;
    on_ranks(threads(4), [&](communicator& native) {
        auto world = tutti::compose(native.split(native.rank() / 2, 0),
                                    tutti::basic_communicator(handshake_transport(shared_state, native.rank(), 4)));
        EXPECT(levels_of(world).hosts() == 2 && world.local_rank() == world.rank() % 2);
        for (int& count : carried) {
            native.barrier();
            if (world.rank() == 0) count = shared_state.carried;
            native.barrier();
            std::array data{world.rank()};
            world.send_recv(data, world.rank() ^ 1, data, world.rank() ^ 1);
            EXPECT(data[0] == (world.rank() ^ 1));
        }
        EXPECT(world.rank() != 0 || carried[0] == carried[1]);
        words data = words_of(world.rank(), 300'000);
        world.all_reduce<tutti::hierarchical<tutti::ring, tutti::tree>>(data, tutti::sum);
        EXPECT(data == sum_over(4, data.size()));
    });
}

TEST_CASE("compose refuses inner groups that reach outside the outer one") {
    on_ranks(threads(4), [](communicator& world) {
        auto half = world.split(world.rank() / 2, 0);
        expect_error([&] { static_cast<void>(tutti::compose(std::move(world), std::move(half))); },
                     "has 4 ranks, but the outer one has 2", {0, 1});
    });
}

TEST_CASE("a composed communicator names a rank that dies, aborts or leaves by its outer number") {
    const std::string fate = GENERATE("went away", "called abort()", "left before");
    on_ranks(GENERATE(processes(4), tcp(4)), [&](communicator& native) {
        auto world = by_parity(native);
        world.barrier();
        if (world.rank() == 3 && fate == "went away") std::this_thread::sleep_for(200ms), die();
        if (world.rank() == 3 && fate == "called abort()") std::this_thread::sleep_for(200ms), world.abort();
        if (world.rank() != 3) expect_error([&] { world.barrier(); }, fate, {3});
    });
}

TEST_CASE("the outer control channel names a rank that ends while a user's inner transport waits for it") {
    handshake_transport::shared_state shared_state;
    on_ranks(threads(2), [&](communicator& native) {
        const handshake_transport inner(shared_state, native.rank(), 2);
        auto world = tutti::compose(tutti::basic_communicator(inner), std::move(native));
        // As when a process is killed: its links close, and no goodbye comes first.
        const auto& links = tutti::detail::access::group_of(world)->state().members();
        if (world.rank() == 0) links.at(1).control->dispatcher().mark_ended(1);
        std::array data{0};
        expect_error([&] { world.recv(data, 1 - world.rank()); }, "went away", {1});
    });
}

TEST_CASE("an allocation that fails in one inner group fails on every rank") {
    on_ranks(threads(4), [](communicator& native) {
        auto world = by_parity(native);
        expect_error([&] { static_cast<void>(world.allocate<char>(world.rank() == 3 ? SIZE_MAX : 1)); },
                     "cannot allocate", {3});
    });
}

// Processes that join a running job.
#include <tutti/bootstrap/newcomer.hpp>

#include "bootstrap/starting.hpp"
#include "control/faults.hpp"
#include "engine/random_calls.hpp"

using namespace test;

namespace {

/// On hosts of its own. The first `members` processes start the job, and the others have no rank.
class elastic_job {
public:
    variables settings{{"TUTTI_ELASTIC", "1"}};

    /// `place` is "file", or an address.
    explicit elastic_job(const std::string& place) {
        settings["TUTTI_RENDEZVOUS"] = place == "file" ? "file:" + file() : place + ":29500";
    }

    void run(int members, const std::vector<int>& host_of_process, const std::function<void(int)>& body) const {
        in_processes(static_cast<int>(host_of_process.size()), [&](int process) {
            network_.enter(host_of_process[static_cast<std::size_t>(process)]);
            process < members ? be(process, members, settings) : set_variables(settings);
            body(process);
        });
    }

    [[nodiscard]] std::string file() const { return folder_ / "meet"; }

private:
    cluster network_{3};
    temporary_folder folder_;
};

void grow_to(communicator& world, int size) {
    for (; world.size() < size; std::this_thread::sleep_for(1ms)) world = world.grow();
}

/// Grows in vain, as long as some rank has not seen the newcomer give up.
void grow_until(communicator& world, const file_barrier& given_up, int newcomer) {
    const int size = world.size();
    for (; world.all_reduce(given_up.has_come(newcomer) ? 1 : 0, tutti::min) == 0; std::this_thread::sleep_for(1ms)) {
        world = world.grow();
        EXPECT(world.size() == size);
    }
}

void expect_processes(communicator& world, int own, const std::vector<int>& in_order) {
    std::vector<int> all(static_cast<std::size_t>(world.size()));
    world.all_gather(std::array{own}, all);
    EXPECT(all == in_order);
    random_calls(world, 7).make_rounds(1);
}

void shrink_after_failure(communicator& world) {
    try {
        for (;;) world.barrier();
    } catch (const tutti::error&) {
        world = world.shrink();
    }
}

void expect_join_fails(std::string_view phrase) {
    expect_error([] { static_cast<void>(tutti::join()); }, phrase, {});
}

}  // namespace

TEST_CASE("newcomers follow the members in their order, wherever the job meets") {
    if (cluster::unavailable()) return;
    const std::string place = GENERATE("file", "10.77.0.1", "127.0.0.1");
    const int members = GENERATE(1, 3);
    const int hosts = place == "127.0.0.1" ? 1 : 3;
    CAPTURE(place, members);
    const elastic_job job(place);
    const file_barrier first_has_joined;
    std::vector<int> host_of_process = tutti::detail::counting(members + 2);
    for (int& each : host_of_process) each %= hosts;
    job.run(members, host_of_process, [&](int process) {
        if (process > members) first_has_joined.wait_for(process, {members});
        communicator world = process < members ? start() : tutti::join();
        if (process == members) first_has_joined.wait_for(process, {});
        grow_to(world, members + 2);
        expect_processes(world, process, tutti::detail::counting(members + 2));
        EXPECT(hosts > 1 || shell("ss -Htln | grep -v 127.0.0.1:").output.empty());
    });
    CHECK(!std::filesystem::exists(job.file()));
}

TEST_CASE("with nobody waiting grow gives the same communicator, and one that it has replaced says so") {
    if (cluster::unavailable()) return;
    const file_barrier has_grown_in_vain;
    elastic_job("file").run(2, {0, 1, 1}, [&](int process) {
        if (process == 2) {
            has_grown_in_vain.wait_for(process, {0, 1});
            return tutti::join().barrier();
        }
        communicator old = start();
        communicator world = old.grow();
        EXPECT(tutti::detail::access::group_of(old) == tutti::detail::access::group_of(world));
        expect_error([&] { static_cast<void>(world.split(0, 0).grow()); }, "only a communicator from init()",
                     {process});
        has_grown_in_vain.wait_for(process, {});
        grow_to(world, 3);
        world.barrier();
        expect_error([&] { old.barrier(); }, "that grow() has replaced", {process});
        expect_error([&] { static_cast<void>(old.shrink()); }, "that grow() has replaced", {process});
    });
    on_ranks(processes(2), [](communicator& world) { EXPECT(world.grow().all_reduce(1, tutti::sum) == 2); });
}

TEST_CASE("the rendezvous outlives rank 0, and in a file its host") {
    if (cluster::unavailable()) return;
    const std::string place = GENERATE("file", "10.77.0.1");
    const file_barrier has_shrunk;
    elastic_job(place).run(3, {0, 1, place == "file" ? 1 : 0, 2}, [&](int process) {
        if (process == 3) has_shrunk.wait_for(process, {1});
        communicator world = process < 3 ? start() : tutti::join();
        if (process == 0) die();
        if (process < 3) shrink_after_failure(world);
        has_shrunk.wait_for(process, {});
        grow_to(world, 3);
        expect_processes(world, process, {1, 2, 3});
    });
}

TEST_CASE("a rank that was left out can join again") {
    if (cluster::unavailable()) return;
    const int frozen = GENERATE(0, 2);
    const layout where = GENERATE(processes(3), hosts({0, 1, 2}));
    const temporary_folder folder;
    const std::string rendezvous = where.over == medium::hosts ? "file:" + (folder / "meet") : "";
    const file_barrier has_shrunk;
    on_ranks(where.with("TUTTI_ELASTIC", "1").with("TUTTI_RENDEZVOUS", rendezvous), [&](communicator& world) {
        const int was = world.rank();
        world.barrier();
        if (was == frozen) {
            has_shrunk.wait_for(was, {1});
            expect_error([&] { static_cast<void>(world.shrink()); }, "left this one out", {was});
            world = tutti::join();
        } else {
            world.set_timeout(3s);
            shrink_after_failure(world);
            world.set_timeout(100s);
            has_shrunk.wait_for(was, {});
        }
        grow_to(world, 3);
        expect_processes(world, was, frozen == 0 ? std::vector{1, 2, 0} : std::vector{0, 1, 2});
    });
}

TEST_CASE("a newcomer that does not fit the job is told why, and the job goes on") {
    if (cluster::unavailable()) return;
    const auto [variable, value, phrase] = GENERATE(table<std::string, std::string, std::string>(
        {{"TUTTI_SECRET", "guess", "join: wrong secret"},
         {"TUTTI_SECRET", "", "TUTTI_SECRET is not set on this rank"},
         {"TUTTI_ALGORITHM", "ring", "join: settings differ between ranks"},
         {"TUTTI_INTERFACES", "ib0", "which is none of this host's addresses"}}));
    elastic_job job(GENERATE("file", "10.77.0.1"));
    job.settings["TUTTI_SECRET"] = "right";
    const file_barrier given_up;
    const variables own{{variable, value}};
    job.run(2, {0, 1, 2}, [&, expected = phrase](int process) {
        if (process == 2) {
            set_variables(own);
            expect_join_fails(expected);
            return given_up.wait_for(process, {});
        }
        communicator world = start();
        grow_until(world, given_up, 2);
        expect_processes(world, process, {0, 1});
    });
}

TEST_CASE("a newcomer that ends or falls silent once it is invited costs the members no error") {
    using namespace tutti::detail;
    if (cluster::unavailable()) return;
    const bool ends = GENERATE(true, false);
    const file_barrier given_up;
    elastic_job("file").run(2, {0, 1, 2}, [&](int process) {
        if (process < 2) {
            communicator world = start();
            grow_until(world, given_up, 2);
            return expect_processes(world, process, {0, 1});
        }
        const tutti::options settings = effective_options({}, environment::of_this_process());
        const launch_info place = find_job_to_join(environment::of_this_process(), settings);
        newcomer self(place, settings);
        EXPECT(self.await_invitation().rank == 2);
        const auto stay = [&] {
            for (;; std::this_thread::sleep_for(10ms)) self.require_still_invited();
        };
        if (!ends) expect_error(stay, "rank 2 did not arrive", {2});
        given_up.wait_for(process, {});
    });
}

TEST_CASE("a newcomer is admitted though one member comes to grow long after another") {
    if (cluster::unavailable()) return;
    elastic_job("file").run(2, {0, 1, 2}, [&](int process) {
        if (process == 2) return tutti::join().barrier();
        communicator world = start();
        for (int calls = 0; world.size() < 3; ++calls) {
            EXPECT(calls < 5);
            std::this_thread::sleep_for(process == 0 ? 1s : 7s);
            world = world.grow();
        }
        world.barrier();
    });
}

TEST_CASE("a job that began with a key in its home keeps asking for it when that file is gone") {
    if (cluster::unavailable()) return;
    const temporary_folder home;
    REQUIRE(shell("cd " + (home / "") + " && mkdir .tutti && umask 77 && echo tutti-key-1 k >.tutti/key").status == 0);
    elastic_job job("10.77.0.1");
    job.settings["HOME"] = home / "";
    const file_barrier has_shrunk;
    const file_barrier given_up;
    job.run(3, {0, 0, 1, 2}, [&](int process) {
        if (process == 3) {
            has_shrunk.wait_for(process, {1});
            expect_join_fails("is not set on this rank, but is on rank 0");
            return given_up.wait_for(process, {});
        }
        communicator world = start();
        world.barrier();
        if (process == 0) std::filesystem::remove(home / ".tutti/key"), die();
        shrink_after_failure(world);
        has_shrunk.wait_for(process, {});
        grow_until(world, given_up, 3);
    });
}

TEST_CASE("join says what it lacks, and so does a job that newcomers could not find") {
    if (cluster::unavailable()) return;
    const file_barrier given_up;
    elastic_job("file").run(1, {0, 0}, [&](int process) {
        if (process == 0) {
            const communicator never_grows = start();
            return given_up.wait_for(process, {1});
        }
        set_variables({{"TUTTI_TIMEOUT", "5"}});
        expect_join_fails("Its ranks do that when they call grow()");
        set_variables({{"TUTTI_TIMEOUT", "1"}, {"TUTTI_RENDEZVOUS", "127.0.0.1:29500"}});
        expect_join_fails("Check that it still runs, with TUTTI_ELASTIC=1");
        set_variables({{"TUTTI_RENDEZVOUS", ""}});
        expect_join_fails("nothing says where the job is");
        be(0, 2,
           {{"MASTER_ADDR", "127.0.0.1"}, {"TORCHELASTIC_RUN_ID", "x"}, {"TORCHELASTIC_USE_AGENT_STORE", "True"}});
        expect_start_fails("could not find ranks that meet through torchrun", {});
        given_up.wait_for(process, {});
    });
}

TEST_CASE("the key that a newcomer gets is hidden from whoever reads its connection") {
    using tutti::detail::message_signer;
    const std::string key = tutti::detail::sha256("key");
    const std::string sent = message_signer("session", true).mask(key);
    CHECK(sent != key);
    CHECK(message_signer("session", false).mask(sent) == key);
    CHECK(message_signer("another", false).mask(sent) != key);
}

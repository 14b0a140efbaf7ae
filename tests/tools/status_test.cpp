// tutti status, beside jobs on hosts of their own.
#include <nlohmann/json.hpp>
#include <tutti/os/channel.hpp>

#include "bootstrap/starting.hpp"
#include "control/faults.hpp"

using namespace test;

namespace {

using status_json = nlohmann::json;

/// The ranks repeat `step` until `look` has returned, which runs on host 0. Rank `r` is on host `r % hosts`.
void look_at_job(const cluster& network, int hosts, int size,
                 const std::function<void(communicator&, const std::function<bool()>&)>& step,
                 const std::function<void()>& look) {
    const file_barrier meeting;
    in_processes(size + 1, [&](int process) {
        network.enter(process == size ? 0 : process % hosts);
        if (process == size) {
            const std::shared_ptr<void> at_the_end(nullptr, [&](void*) { meeting.wait_for(size + 1, {}); });
            meeting.wait_for(process, tutti::detail::counting(size));
            return look();
        }
        be(process, size, {{"MASTER_ADDR", network.address(0)}});
        communicator world = start();
        meeting.wait_for(process, {});
        const auto has_looked = [&] { return meeting.has_come(size + 1); };
        while (world.all_reduce(has_looked() ? 1 : 0, tutti::min) == 0) step(world, has_looked);
    });
}

status_json status_once(const std::function<bool(const status_json&)>& holds) {
    for (const tutti::detail::deadline limit(40s);; std::this_thread::sleep_for(200ms)) {
        const finished done = shell("tutti status --json");
        expect(done.status == 0 && !limit.passed(), done.output.c_str(), __FILE__, __LINE__);
        if (status_json job = status_json::parse(done.output); !job["ranks"].empty() && holds(job)) return job;
    }
}

void status_says(const std::string& phrase) {
    std::string text;
    for (const tutti::detail::deadline limit(20s); text.find(phrase) == std::string::npos;) {
        expect(!limit.passed(), concat(phrase, " in ", text).c_str(), __FILE__, __LINE__);
        text = shell("tutti status | tr -s ' '").output;
    }
}

void stay_until(const std::function<bool()>& has_looked) {
    while (!has_looked()) std::this_thread::sleep_for(10ms);
}

}  // namespace

TEST_CASE("tutti status names a rank that is 10% slower than seven others, under any algorithm") {
    if (cluster::unavailable()) return;
    const bool over_a_ring = GENERATE(false, true);
    const auto step = [&](communicator& world, const auto& /*has_looked*/) {
        std::this_thread::sleep_for(world.rank() == 5 ? 220ms : 200ms);
        std::vector<float> data(1000);
        over_a_ring ? world.all_reduce<tutti::ring>(data, tutti::sum) : world.all_reduce<tutti::tree>(data, tutti::sum);
    };
    look_at_job(cluster(2), 2, 8, step, [] {
        const status_json job =
            status_once([](const status_json& now) { return now["recent_seconds"] > 3 && now["straggler"] == 5; });
        EXPECT(job["ranks"].size() == 8 && job["local_pids"].size() == 4 &&
               job["local_pids"][0] == job["ranks"][0]["pid"]);
        EXPECT(job["ranks"][7]["rank"] == 7 && job["ranks"][7]["host"] == tutti::detail::host_name());
        EXPECT(job["links"].size() == 4 && job["links"][1]["bytes"] > 4000 && job["links"][1]["interface"] == "eth0");
        status_says("waited for most: rank 5, for ");
    });
}

TEST_CASE("tutti status shows who computes, who is frozen, and who waits for them") {
    if (cluster::unavailable()) return;
    const auto step = [](communicator& world, const std::function<bool()>& has_looked) {
        std::vector<float> data(10);
        world.label("a\x1b[2J\"\xff\xc2\x9b").all_reduce(data, tutti::sum);
        if (world.rank() == 2) stay_until(has_looked);
        world.all_reduce<tutti::ring>(data, tutti::sum);
    };
    look_at_job(cluster(2), 2, 4, step, [] {
        const status_json job = status_once([](const status_json& now) {
            return now["ranks"][0]["waits_for"] == status_json{2} && now["ranks"][1]["waits_for"] == status_json{2} &&
                   now["ranks"][3]["waits_for"] == status_json{2} && now["ranks"][2]["state"] == "computing" &&
                   now["ranks"][2]["last_call"].get<std::string>().starts_with("call 2,");
        });
        EXPECT(job["ranks"][0]["state"] == "waiting");
        EXPECT(job["ranks"][2]["last_call"] ==
               "call 2, all_reduce(sum) of 10 x float32, labelled \"a?[2J\"\xef\xbf\xbd?\"");
        status_says(concat(job["ranks"][1]["pid"].get<int>(), " waiting for rank 2 "));

        const int first = job["ranks"][0]["pid"];
        const int late = job["ranks"][2]["pid"];
        const std::shared_ptr<void> wake(nullptr, [&](void*) { kill(first, SIGCONT), kill(late, SIGCONT); });
        kill(late, SIGSTOP);
        status_once([](const status_json& now) {
            return now["ranks"][2]["state"] == "silent" && now["ranks"][1]["waits_for"] == status_json{2};
        });
        status_says("silent: rank 2, frozen");
        kill(first, SIGSTOP);
        status_says(concat("# the job of pid ", std::min(first, late), ", ", std::max(first, late),
                           ": its ranks on this host are silent"));
    });
}

TEST_CASE("tutti status names a link that is ten times slower than the rest, and counts its faults") {
    if (cluster::firewalls_unavailable()) return;
    const cluster network(3);
    for (const int host : {0, 1, 2})
        network.run(
            host, concat("tc qdisc add dev eth0 root tbf burst 32k latency 20ms rate ", host == 1 ? 20 : 200, "mbit"));
    const auto step = [](communicator& world, const auto& /*has_looked*/) {
        std::vector<float> data(500'000);
        world.all_reduce<tutti::ring>(data, tutti::sum);
    };
    look_at_job(network, 3, 3, step, [] {
        const auto those_with = [](const status_json& job, const char* key) {
            status_json found = status_json::array();
            std::ranges::copy_if(job["links"], std::back_inserter(found),
                                 [&](const status_json& each) { return each[key] != 0 && each[key] != false; });
            return found;
        };
        const status_json slow = those_with(
            status_once([&](const status_json& now) { return those_with(now, "slow").size() == 1; }), "slow")[0];
        EXPECT(slow["bytes_per_s"] < 3e6 && slow["lost_connections"] == 0);
        status_says("slow links: ");
        EXPECT(shell("PATH=$PATH:/usr/sbin:/sbin; nft 'add table inet t; add chain inet t in { type filter hook input "
                     "priority 0; }; "
                     "add rule inet t in meta l4proto tcp meta length > 1000 numgen inc mod 1000000 == 0 @th,1600,16 "
                     "set 0x5aa5'")
                   .status == 0);
        status_once([&](const status_json& now) { return those_with(now, "damaged_frames").size() == 1; });
        status_says("1 damaged frame");
    });
}

TEST_CASE("tutti status lists each world of one, shows a failure, and tells another user nothing") {
    if (cluster::unavailable()) return;
    const cluster network(1);
    const file_barrier started;
    const file_barrier ended;
    in_processes(3, [&](int process) {
        network.enter(0);
        if (process < 2) {
            started.wait_for(process + 3, {5});
            communicator world = start();
            world.barrier();
            if (process == 1) world.abort();
            started.wait_for(process, {});
            return ended.wait_for(process, {2});
        }
        const std::shared_ptr<void> at_the_end(nullptr, [&](void*) { started.wait_for(5, {}), ended.wait_for(2, {}); });
        const finished none = shell("tutti status");
        EXPECT(none.status == 1 && none.output.starts_with("tutti: no job of this user's"));
        started.wait_for(5, {0, 1});
        EXPECT(shell("tutti status | grep -c '^# 1 rank on 1 host'").output == "2\n");
        status_says("failed: rank 0 ");
        EXPECT(shell("tutti status --watch --json | head -n 4 | grep -c '\"state\":\"failed\"'").output == "2\n");
        EXPECT(shell("ss -Htln").output.empty());

        const std::string name = shell("grep -om 1 'tutti-status-.*' /proc/net/unix").output;
        const auto address = tutti::detail::socket_address::abstract(tutti::detail::trim(name));
        const bool has_other_user = seteuid(65534) == 0;  // not in a user namespace
        tutti::detail::channel stranger(tutti::detail::open_socket(AF_UNIX), 1 << 20);
        EXPECT(connect(stranger.socket().get(), address.get(), address.size()) == 0 && seteuid(0) == 0);
        stranger.post("");
        EXPECT(!has_other_user || (!stranger.receive(tutti::detail::deadline(30s)) && stranger.closed()));
    });
}

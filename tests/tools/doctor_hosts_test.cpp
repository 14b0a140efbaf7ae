// tutti doctor without --gpu: hosts, links, and a start-up that fails.
#include <nlohmann/json.hpp>
#include <tutti/core/text.hpp>

#include "support/catch.hpp"
#include "support/cluster.hpp"
#include "support/shell.hpp"

using namespace test;

namespace {

/// What the ranks print, in their order and with single blanks, each followed by "rank 0 ends with STATUS".
std::string doctors_on(const cluster& hosts, const std::vector<int>& host_of_rank, const std::string& flags = "",
                       const std::string& wrapper = "") {
    using tutti::detail::concat;
    const temporary_folder folder;
    const std::string in_folder = concat("cd ", folder / "", "; ");
    for (std::size_t rank = 0; rank < host_of_rank.size(); ++rank) {
        hosts.run(host_of_rank[rank],
                  concat(in_folder, "(MASTER_ADDR=", hosts.address(0), " RANK=", rank,
                         " WORLD_SIZE=", host_of_rank.size(), " timeout 100 ", wrapper, " tutti doctor ", flags,
                         "; echo rank ", rank, " ends with $?) >", rank, " 2>&1 &"));
    }
    return shell(in_folder + "while [[ $(grep -L 'ends with' *) ]]; do sleep 0.05; done; cat * | tr -s ' '").output;
}

}  // namespace

TEST_CASE("tutti doctor describes one host, alone and under a launcher") {
    const finished alone = shell("ulimit -n 300; tutti doctor");
    CHECK(alone.status == 0);
    CHECK_THAT(alone.output, says("rank 0 on " + shell("uname -n").output) && says("at most 300\n") &&
                                 says("2 ok, 0 failed, 1 not applicable"));
    const finished three = shell("tutti run -n 3 tutti doctor");
    CHECK(three.status == 0);
    CHECK_THAT(three.output, says("ranks 0-2 on ") && says("ranks 0 and 1: shared memory; ") && says("3 ok, 0 failed"));
}

TEST_CASE("tutti doctor times every pair of hosts and says which end dials") {
    if (cluster::firewalls_unavailable()) return;
    const cluster hosts(3);
    hosts.filter(1, "ct state new drop");
    CHECK_THAT(doctors_on(hosts, {0, 1, 2, 1}),
               says("ranks 1, 3 on ") && says("addresses: eth0 10.77.0.2") && says("ranks 1 and 3: shared memory") &&
                   says("ranks 0 and 1: rank 1 dials 10.77.0.1:29500; ") &&
                   says("ranks 1 and 2: rank 1 dials 10.77.0.3:") && says("ranks 0 and 2: ") && says(" MB/s there") &&
                   says("for NCCL: NCCL_SOCKET_IFNAME='=eth0' NCCL_SOCKET_FAMILY=AF_INET") && says("3 ok, 0 failed") &&
                   !says("ends with 1"));
}

TEST_CASE("tutti doctor fails a link that is ten times slower than the rest, in text and in JSON") {
    if (cluster::unavailable()) return;
    const cluster hosts(3);
    for (const int host : {0, 1, 2}) {
        hosts.run(host, tutti::detail::concat("tc qdisc add dev eth0 root tbf burst 16k latency 50ms rate ",
                                              host == 2 ? 10 : 100, "mbit"));
    }
    CHECK_THAT(doctors_on(hosts, {0, 1, 2}), says("links FAILED on ranks 0-2: a link has under a fifth") &&
                                                 says("back; SLOW\n ranks 1 and 2") && says("2 ok, 1 failed") &&
                                                 !says("ends with 0"));
    const std::string output = doctors_on(hosts, {0, 1, 2}, "--json");
    const auto all = nlohmann::json::parse(output.substr(0, output.find('\n')));
    CHECK((all["ok"] == false && all["checks"][1]["name"] == "links" && all["checks"][1]["result"] == "failed"));
    REQUIRE(all["links"].size() == 3);
    for (const auto& link : all["links"]) CHECK(link["slow"] == (link["ranks"][1] == 2));
}

TEST_CASE("tutti doctor still prints JSON when a rank is killed in a check") {
    if (cluster::unavailable()) return;
    const cluster hosts(2);
    hosts.run(1, "tc qdisc add dev eth0 root tbf burst 16k latency 10s rate 64kbit");
    const std::string killed_once_started =
        R"(sh -c '[ $RANK = 0 ] && exec "$@"; "$@" & until tutti status 2>&1 | grep -q "send\|recv"; do sleep 0.1; done; kill -9 $!' sh)";
    const std::string output = doctors_on(hosts, {0, 1}, "--json", killed_once_started);
    const auto all = nlohmann::json::parse(output.substr(0, output.find('\n')));
    CHECK((all["ok"] == false && all["checks"][0]["result"] == "ok" && all["checks"].back()["ranks"][0] == 1));
}

TEST_CASE("tutti doctor says when TCP runs beside an active InfiniBand port") {
    if (cluster::unavailable()) return;
    const auto [state, layer, is_noted] = GENERATE(table<std::string, std::string, bool>(
        {{"4: ACTIVE", "InfiniBand", true}, {"1: DOWN", "InfiniBand", false}, {"4: ACTIVE", "Ethernet", false}}));
    const temporary_folder system;
    const std::string port = system / "infiniband/mlx5_0/ports/1";
    REQUIRE(
        shell("mkdir -p " + port + " && cd $_ && echo " + state + " >state && echo " + layer + " >link_layer").status ==
        0);
    const std::string in_system =
        "unshare --mount sh -c 'mount --bind " + (system / "") + " /sys/class && exec \"$@\"' sh";
    const std::string output = doctors_on(cluster(2), {0, 1}, "", in_system);
    CHECK_THAT(output, says("3 ok, 0 failed"));
    CHECK((output.find("active InfiniBand port beside ranks 0-1.\n For RDMA, start with tutti::mpi") !=
           std::string::npos) == is_noted);
}

TEST_CASE("tutti doctor names the hosts that have no path, the remedy, and the paths that work") {
    if (cluster::unavailable()) return;
    const cluster hosts(3);
    hosts.run(1, "ip route add blackhole " + hosts.address(2));
    CHECK_THAT(doctors_on(hosts, {0, 1, 2}, "--timeout 3"),
               says("start-up FAILED on rank 0: no path between the hosts of rank 1") && says("Open TCP port") &&
                   says("to rank 0 at 10.77.0.1:29500: ") && says(": works") && !says("vanish") &&
                   says("addresses: eth0 10.77.0.3") && !says("ends with 0"));
}

TEST_CASE("tutti doctor explains a bad setting and a rank that never comes, whatever the job's timeout") {
    const finished unset = shell("WORLD_SIZE=2 tutti doctor");
    CHECK(unset.status == 1);
    CHECK_THAT(unset.output, says("FAILED: WORLD_SIZE is 2, but RANK is not set") && says("cores: "));
    CHECK(nlohmann::json::parse(shell("WORLD_SIZE=2 tutti doctor --json").output)["checks"][0]["result"] == "failed");
    const finished absent = shell("TUTTI_TIMEOUT=forever tutti run -n 2 sh -c 'test $RANK = 1 || tutti doctor -T 1'");
    CHECK(absent.status == 1);
    CHECK_THAT(absent.output, says("FAILED on rank 0: rank 1 did not arrive within 1 s"));
}

// Which network carries the data.
#include <tutti/nccl/interfaces.hpp>

#include "bootstrap/starting.hpp"

using namespace test;

namespace {

bool tunnels_unavailable() {
    return cluster::unavailable() ||
           skipped_unless(shell("PATH=$PATH:/usr/sbin:/sbin; ip link add type vxlan id 1 dstport 4789").status == 0,
                          "vxlan links are not allowed here");
}

/// 10.88.0.1 and 10.88.0.2, over eth0.
void add_tunnel(const cluster& network) {
    for (const int host : {0, 1}) {
        network.run(host, concat("ip link add name vpn type vxlan id 1 dstport 4789 dev eth0 remote ",
                                 network.address(1 - host), " && ip addr add 10.88.0.", host + 1,
                                 "/24 dev vpn && ip link set vpn up"));
    }
}

/// The interface of this rank's data, which is also what NCCL is told.
void expect_carried_by(communicator world, std::string_view interface) {
    const std::string used = working_interfaces(*tutti::detail::access::group_of(world)->connections()).names;
    expect(used == concat("=", interface), concat(interface, " to carry the data, and not ", used).c_str(), __FILE__,
           __LINE__);
    expect_working(std::move(world), 2, 1);
}

void expect_carried_by(const cluster& network, const variables& settings, std::string_view interface) {
    start_across(network, 2, 2, settings, [&](int) { expect_carried_by(start(), interface); });
}

}  // namespace

TEST_CASE("ranks that met over a tunnel stay on it, and no others take it") {
    if (tunnels_unavailable()) return;
    const cluster network(2);
    add_tunnel(network);
    const temporary_folder folder;
    const std::string file = "file:" + (folder / "meet");
    expect_carried_by(network, {{"MASTER_ADDR", "10.88.0.1"}}, "vpn");
    expect_carried_by(network, {{"MASTER_ADDR", "10.88.0.1"}, {"TUTTI_RENDEZVOUS", file}}, "vpn");
    expect_carried_by(network, {{"MASTER_ADDR", "10.88.0.1"}, {"TUTTI_INTERFACES", "eth0,vpn"}}, "vpn");
    expect_carried_by(network, {{"MASTER_ADDR", "10.88.0.1"}, {"TUTTI_INTERFACES", "eth0"}}, "eth0");
    expect_carried_by(network, {}, "eth0");
    expect_carried_by(network, {{"MASTER_ADDR", ""}, {"TUTTI_RENDEZVOUS", file}}, "eth0");
    start_across(network, 2, 2, {}, [&](int rank) {
        const auto exchange = [&](const std::string& own) { return exchange_through(folder, rank, 2, own); };
        expect_carried_by(communicator(tutti::detail::start_by_exchange(rank, 2, exchange, {}, "", "10.88.0.1")),
                          "vpn");
    });
}

TEST_CASE("a tunnel that fails is an error, and the data does not go beside it") {
    if (cluster::firewalls_unavailable() || tunnels_unavailable()) return;
    const cluster network(2);
    add_tunnel(network);
    network.filter(1, "iifname vpn meta length > 1200 drop");
    network.run(0, "ip link set vpn gso_max_segs 1");
    start_across(network, 2, 2, {{"MASTER_ADDR", "10.88.0.1"}, {"TUTTI_TIMEOUT", "2"}},
                 [](int) { expect_start_says({"10.77.0.1:29500: not tried: it is off the tunnel", "MTU"}, {0, 1}); });
}

TEST_CASE("tun and tap devices are tunnels, whatever speed they claim") {
    if (cluster::unavailable()) return;
    const tutti::detail::descriptor allowed(open("/dev/net/tun", O_RDWR | O_CLOEXEC));
    if (skipped_unless(static_cast<bool>(allowed), "tun devices are not allowed here")) return;
    const cluster network(1);
    network.run(0,
                "for kind in tun tap; do ip tuntap add $kind mode $kind && ip link set $kind up; done; "
                "ip addr add 10.1.0.1/24 dev tun && ip addr add 10.2.0.1/24 dev tap");
    in_processes(1, [&](int) {
        network.enter(0);
        std::string seen;
        for (const tutti::detail::interface_address& each : tutti::detail::own_addresses(0))
            seen += concat(each.interface(), " ", each.tunnel, " ", each.megabits, "; ");
        EXPECT(seen == "eth0 0 10000; tun 1 0; tap 1 0; ");
    });
}

TEST_CASE("the fastest network carries the data whichever plain one ranks met on") {
    if (cluster::unavailable()) return;
    const cluster network(2);
    network.wire(0, 1, "eth1", "10.99.0.");
    using tutti::detail::host_route;
    constexpr auto works = tutti::detail::carries::everything;
    const host_route slow{.megabits = 1000, .via_root = 1, .near = 1, .load = works};
    CHECK(host_route{.megabits = 10'000, .near = 1, .load = works}.is_better_than(slow));
    CHECK_FALSE(host_route{.megabits = 10'000, .near = 0, .load = works}.is_better_than(slow));
    expect_carried_by(network, {{"MASTER_ADDR", "10.99.0.1"}}, "eth1");
    expect_carried_by(network, {}, "eth0");
}

TEST_CASE("TUTTI_INTERFACES limits the choice by names and subnets, and the log names the path") {
    if (cluster::unavailable()) return;
    const cluster network(2);
    network.wire(0, 1, "ib1", "10.99.0.");
    for (const char* limit : {"ib1", " absent , ib* ,", "10.99.0.0/16"})
        expect_carried_by(network, {{"TUTTI_INTERFACES", limit}}, "ib1");
    start_across(network, 2, 2, {{"TUTTI_LOG", "info"}, {"TUTTI_PORT", "29500"}}, [](int rank) {
        if (rank == 0) set_variables({{"TUTTI_INTERFACES", "ib1"}});
        const std::string log = error_output_of([] { expect_carried_by(start(), "ib1"); });
        for (const char* end : {"(10.99.0.1:29500 on ib1): rank 0", "(10.99.0.2:29500 on ib1): rank 1"})
            EXPECT(rank != 0 || log.find(end) != std::string::npos);
    });
    start_across(network, 2, 2, {}, [](int rank) {
        if (rank == 1) set_variables({{"TUTTI_INTERFACES", "lo,eth7"}});
        expect_start_says({"\"lo,eth7\", which is none of this host's", "ib1 10.99.0.2"}, {1});
        for (const char* bad : {"10.0.0.0/33", "^docker", "eth0 eth1"}) {
            set_variables({{"TUTTI_INTERFACES", bad}});
            expect_start_fails("takes names and subnets", {});
        }
    });
    on_ranks(processes(2).with("TUTTI_INTERFACES", "lo"), [](communicator& world) { world.barrier(); });
}

TEST_CASE("TUTTI_INTERFACES can name the second card on a subnet") {
    if (cluster::unavailable()) return;
    const cluster network(2);
    network.wire(0, 1, "eth1", "10.77.0.10");
    expect_carried_by(network, {{"TUTTI_INTERFACES", "eth1"}}, "eth1");
}

TEST_CASE("a tunnel is taken before a far address, unless the user named that") {
    if (cluster::firewalls_unavailable() || tunnels_unavailable()) return;
    const cluster network(3);
    add_far_addresses(network);
    add_tunnel(network);
    const temporary_folder folder;
    const variables settings{{"TUTTI_SECRET", "open sesame"}, {"MASTER_ADDR", "198.51.100.1"}};
    for (const int host : {0, 1}) network.filter(host, "iifname eth0 meta l4proto tcp drop");
    start_across(network, 2, 2, settings, [](int rank) { expect_carried_by(start(), concat("far", rank)); });
    expect_carried_by(network, {{"MASTER_ADDR", ""}, {"TUTTI_RENDEZVOUS", "file:" + (folder / "meet")}}, "vpn");
}

TEST_CASE("NCCL's sockets stay on the tunnel, also while it is down, unless the user names others") {
    if (tunnels_unavailable()) return;
    const cluster network(2);
    add_tunnel(network);
    start_across(network, 2, 2, {{"MASTER_ADDR", "10.88.0.1"}}, [](int rank) {
        set_variables({{"NCCL_SOCKET_IFNAME", rank == 0 ? "^docker,lo" : "eth0"}});
        const communicator world = start();
        const auto& own = *tutti::detail::access::group_of(world)->connections();
        const auto is_down = [](const tutti::detail::connection_set& wire) { return wire.connections.empty(); };
        while (rank == 0 && !own.session(1)->with_connections(is_down)) poll(nullptr, 0, 1);  // until rank 1 has left
        tell_nccl_the_interfaces(own);
        EXPECT(tutti::detail::environment::of_this_process().get("NCCL_SOCKET_IFNAME") ==
               (rank == 0 ? "=vpn" : "eth0"));
    });
}

TEST_CASE("ranks that met at a near address leave it for no far one") {
    if (cluster::firewalls_unavailable()) return;
    const cluster network(3);
    add_far_addresses(network);
    network.filter(1, "iifname eth0 meta length > 1200 drop");
    network.run(0, "ip link set eth0 gso_max_segs 1");
    start_across(network, 2, 2, {{"TUTTI_TIMEOUT", "2"}},
                 [](int) { expect_start_says({"198.51.100.1:29500: not tried: it is far"}, {0, 1}); });
    start_across(network, 2, 2, {{"TUTTI_INTERFACES", "198.51.100.0/24,203.0.113.0/24"}},
                 [](int rank) { expect_carried_by(start(), concat("far", rank)); });
    start_across(network, 2, 2, {{"TUTTI_INTERFACES", "far*"}},
                 [](int rank) { expect_carried_by(start(), concat("far", rank)); });
}

TEST_CASE("near addresses are the private ranges and the attached subnets") {
    if (cluster::unavailable()) return;
    const cluster network(2);
    network.wire(0, 1, "public", "198.51.100.");
    in_processes(1, [&](int) {
        network.enter(0);
        const auto near = [](const char* text) { return is_near(tutti::detail::subnet::parse(text)->base); };
        for (const char* text : {"10.255.0.1", "172.31.255.255", "192.168.9.9", "100.127.0.1", "fd00::1", "fc00::1",
                                 "127.0.0.1", "::1", "198.51.100.77"})
            expect(near(text), text, __FILE__, __LINE__);
        for (const char* text : {"11.0.0.1", "172.32.0.1", "172.15.0.1", "192.169.0.1", "100.128.0.1", "100.63.0.1",
                                 "2001:db8::1", "198.51.101.1"})
            expect(!near(text), text, __FILE__, __LINE__);
    });
}

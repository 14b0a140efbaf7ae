#include "support/cluster.hpp"

#include <sched.h>

#include <fstream>

#include "support/catch.hpp"
#include "support/shell.hpp"

namespace test {
namespace {

using tutti::detail::concat;
using tutti::detail::descriptor;

/// An ordinary user may have network namespaces inside a user namespace.
bool may_make_namespaces() {
    if (unshare(CLONE_NEWNET) == 0) return true;
    const std::string user = concat("0 ", geteuid(), " 1");
    const std::string group = concat("0 ", getegid(), " 1");
    if (unshare(CLONE_NEWUSER) != 0) return false;
    std::ofstream("/proc/self/setgroups") << "deny";
    std::ofstream("/proc/self/uid_map") << user;
    std::ofstream("/proc/self/gid_map") << group;
    return unshare(CLONE_NEWNET) == 0;
}

void configure(const std::string& command) {
    const finished done = shell("PATH=$PATH:/usr/sbin:/sbin; " + command);
    INFO(command << "\n" << done.output);
    REQUIRE(done.status == 0);
}

descriptor new_namespace() {
    REQUIRE(unshare(CLONE_NEWNET) == 0);
    return {open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC), "open a network namespace"};
}

}  // namespace

bool cluster::unavailable() {
    const std::string ip = "PATH=$PATH:/usr/sbin:/sbin; ip ";
    if (skipped_unless(shell(ip + "-V").status == 0, "the ip command of iproute2 is missing")) return true;
    if (skipped_unless(may_make_namespaces(), "network namespaces are not allowed here")) return true;
    const bool links = shell(ip + "link set lo up && ip link add type bridge && ip link add type veth").status == 0;
    return skipped_unless(links, "bridges or veth links are not allowed here");
}

bool cluster::firewalls_unavailable() {
    if (unavailable()) return true;
    const finished tried = shell(
        "PATH=$PATH:/usr/sbin:/sbin; nft 'add table inet t; add chain inet t c { type filter hook input priority 0; }; "
        "add rule inet t c ct state new reject; add table ip t; "
        "add chain ip t c { type nat hook postrouting priority 100; }; add rule ip t c masquerade; flush ruleset'");
    return skipped_unless(tried.status == 0, "nftables is missing, or not allowed here");
}

cluster::cluster(int hosts, family addresses) : family_(addresses), bridge_(new_namespace()) {
    configure("ip link set lo up && ip link add switch type bridge mcast_snooping 0 && ip link set switch up");
    for (int host = 0; host < hosts; ++host) {
        hosts_.push_back(new_namespace());
        REQUIRE(setns(bridge_.get(), CLONE_NEWNET) == 0);
        configure(concat("ip link add port", host, " type veth peer name eth0 netns /proc/", getpid(), "/fd/",
                         hosts_.back().get(), " && ip link set port", host, " master switch up"));
        run(host, concat("ip link set lo up && ip link set eth0 up && ip addr add ", address(host),
                         family_ == family::ipv4 ? "/24 dev eth0" : "/64 dev eth0 nodad"));
    }
}

void cluster::enter(int host) const {
    if (setns(hosts_.at(static_cast<std::size_t>(host)).get(), CLONE_NEWNET) != 0)
        tutti::detail::fail_system("enter a host");
}

void cluster::run(int host, const std::string& command) const {
    enter(host);
    configure(command);
    REQUIRE(setns(bridge_.get(), CLONE_NEWNET) == 0);
}

void cluster::filter(int host, const std::string& rule) const {
    run(host, concat("nft 'add table inet wall; add chain inet wall in { type filter hook input priority 0; }; ",
                     "add rule inet wall in iifname != lo ", rule, "'"));
}

void cluster::masquerade(int inner, int router) const {
    wire(router, inner, "inside", "192.168.0.");
    run(inner, "ip link del eth0 && ip route add default via 192.168.0.1");
    run(router,
        "echo 1 >/proc/sys/net/ipv4/ip_forward && nft 'add table ip nat; "
        "add chain ip nat out { type nat hook postrouting priority 100; }; add rule ip nat out masquerade'");
}

void cluster::wire(int one, int other, const std::string& name, const std::string& prefix) const {
    const auto bring_up = [&](int end) {
        return concat("ip addr add ", prefix, end, "/24 dev ", name, " && ip link set ", name, " up");
    };
    run(one, concat("ip link add name ", name, " type veth peer name ", name, " netns /proc/", getpid(), "/fd/",
                    hosts_.at(static_cast<std::size_t>(other)).get(), " && ", bring_up(1)));
    run(other, bring_up(2));
}

std::string cluster::address(int host) const {
    return concat(family_ == family::ipv4 ? "10.77.0." : "fd77::", host + 1);
}

}  // namespace test

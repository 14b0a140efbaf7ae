#pragma once

#include <cstdint>
#include <string>
#include <tutti/os/descriptor.hpp>
#include <vector>

namespace test {

/// Hosts on one machine: network namespaces on a bridge, with no way out. Making one moves the test process into the
/// bridge's namespace for good.
class cluster {
public:
    enum class family : std::uint8_t { ipv4, ipv6 };

    /// Returns whether the test must be left out, having said why.
    static bool unavailable();

    /// The same for a test that calls `filter` or `masquerade`.
    static bool firewalls_unavailable();

    explicit cluster(int hosts, family addresses = family::ipv4);

    /// Moves the calling thread to a host.
    void enter(int host) const;

    /// Runs a shell command on a host.
    void run(int host, const std::string& command) const;

    /// Applies an nftables rule to the packets that come to a host from others.
    void filter(int host, const std::string& rule) const;

    /// Puts `inner` behind NAT on `router`: it loses its place on the bridge, and becomes 192.168.0.2.
    void masquerade(int inner, int router) const;

    /// Joins two hosts with a cable called `name`, whose ends are `prefix`1 and `prefix`2.
    void wire(int one, int other, const std::string& name, const std::string& prefix) const;

    [[nodiscard]] std::string address(int host) const;

private:
    family family_;
    tutti::detail::descriptor bridge_;
    std::vector<tutti::detail::descriptor> hosts_;
};

}  // namespace test

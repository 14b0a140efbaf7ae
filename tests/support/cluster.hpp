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

    explicit cluster(int hosts, family addresses = family::ipv4);

    /// Moves the calling thread to a host.
    void enter(int host) const;

    /// Runs a shell command on a host.
    void run(int host, const std::string& command) const;

    [[nodiscard]] std::string address(int host) const;

private:
    family family_;
    tutti::detail::descriptor bridge_;
    std::vector<tutti::detail::descriptor> hosts_;
};

}  // namespace test

// The addresses at which other hosts might reach this one, and how fast the links behind them are.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <vector>

#include <net/if_arp.h>
#include <sys/ioctl.h>

#include "tutti/os/socket.hpp"

namespace tutti::detail {

/// Plain bytes, so it can go into a record. The flags are 0 or 1.
struct interface_address {
    endpoint where{};
    std::uint16_t tunnel = 0;
    std::uint16_t leads_to_root = 0;  ///< the ranks met on this interface's network
    std::uint16_t excluded = 0;       ///< it may not carry data
    std::uint32_t megabits = 0;  ///< a second; 0 where the driver does not say, and for a tunnel, which cannot know
    std::array<char, IFNAMSIZ> letters{};

    [[nodiscard]] std::string_view interface() const { return text_of_field(letters); }
};

/// Asks the driver, since /sys may show another network namespace. The answer is all zeros if there is none.
inline ifreq ask_interface(std::string_view interface, unsigned long question, void* data = nullptr) {
    ifreq request{};
    interface.copy(request.ifr_name, IFNAMSIZ - 1);
    request.ifr_data = static_cast<char*>(data);
    return ioctl(open_socket(AF_UNIX).get(), question, &request) == 0 ? request : ifreq{};
}

inline constexpr unsigned long ethtool_request = 0x8946;

/// The layout is that of `ethtool_cmd`.
inline std::uint32_t link_megabits(std::string_view interface) {
    constexpr std::uint16_t get_settings = 1;
    constexpr std::uint32_t fastest_known = 1 << 24;  // "unknown" is all ones, in one half or both
    std::array<std::uint16_t, 22> settings{get_settings};
    ask_interface(interface, ethtool_request, settings.data());
    const std::uint32_t speed = settings[6] | (std::uint32_t{settings[14]} << 16);
    return speed == 0xffff || speed > fastest_known ? 0 : speed;
}

/// WireGuard, tun and the IP tunnels have no link layer. Those that pose as Ethernet are known by their drivers, whose
/// name is the first field of `ethtool_drvinfo`.
inline bool is_tunnel(std::string_view interface) {
    constexpr char get_driver = 3;
    constexpr std::array<int, 7> layerless{ARPHRD_NONE,  ARPHRD_TUNNEL, ARPHRD_TUNNEL6,         ARPHRD_SIT,
                                           ARPHRD_IPGRE, ARPHRD_PPP,    /* ARPHRD_IP6GRE */ 823};
    constexpr std::array<std::string_view, 5> drivers{"tun", "vxlan", "geneve", "gretap", "ip6gretap"};
    std::array<char, 196> driver{get_driver};
    ask_interface(interface, ethtool_request, driver.data());
    return contains(layerless, ask_interface(interface, SIOCGIFHWADDR).ifr_hwaddr.sa_family) ||
           contains(drivers, &driver[4]);
}

/// Link-local IPv6 is left out: it means nothing without the dialling host's own interface.
inline std::vector<interface_address> own_addresses(std::uint16_t port) {
    std::vector<interface_address> found;
    for_each_own_address([&](std::string_view interface, const subnet& attached) {
        const endpoint& where = attached.base;
        if (where.loopback() || (where.ip[0] == 0xfe && (where.ip[1] & 0xc0) == 0x80)) return;
        interface_address& added = found.emplace_back(interface_address{where.at_port(port)});
        added.tunnel = is_tunnel(interface) ? 1 : 0;
        added.megabits = added.tunnel != 0 ? 0 : link_megabits(interface);
        interface.copy(added.letters.data(), IFNAMSIZ);
    });
    return found;
}

/// The address that this host would dial `target` from; all zeros if it has no route. Nothing is sent.
inline endpoint source_towards(const socket_address& target) {
    const descriptor socket(::socket(target.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
    return socket && connect(socket.get(), target.get(), target.size()) == 0 ? own_endpoint(socket) : endpoint{};
}

}  // namespace tutti::detail

// Socket addresses: IPv4, IPv6 and abstract Unix names.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "tutti/core/lists.hpp"
#include "tutti/core/text.hpp"

namespace tutti::detail {

/// An IPv6 address and a port, with IPv4 in its mapped form. Plain bytes, so it can go into a record.
struct endpoint {
    std::array<std::uint8_t, 16> ip{};
    std::uint16_t port = 0;

    static constexpr std::array<std::uint8_t, 12> ipv4_prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

    [[nodiscard]] bool ipv4() const { return std::equal(ipv4_prefix.begin(), ipv4_prefix.end(), ip.begin()); }

    [[nodiscard]] bool loopback() const {
        return ipv4() ? ip[12] == 127 : std::memcmp(ip.data(), &in6addr_loopback, ip.size()) == 0;
    }

    /// Without the port.
    [[nodiscard]] std::string host() const {
        std::array<char, INET6_ADDRSTRLEN> digits{};
        inet_ntop(ipv4() ? AF_INET : AF_INET6, &ip[ipv4() ? 12 : 0], digits.data(), digits.size());
        return ipv4() ? concat(digits.data()) : concat("[", digits.data(), "]");
    }

    [[nodiscard]] std::string text() const { return concat(host(), ":", port); }

    /// `address` must be IPv4 or IPv6.
    static endpoint from(const sockaddr* address) {
        endpoint found;
        if (address->sa_family == AF_INET) {
            const auto* v4 = reinterpret_cast<const sockaddr_in*>(address);
            std::copy(ipv4_prefix.begin(), ipv4_prefix.end(), found.ip.begin());
            std::memcpy(&found.ip[12], &v4->sin_addr, sizeof v4->sin_addr);
            found.port = ntohs(v4->sin_port);
        } else {
            const auto* v6 = reinterpret_cast<const sockaddr_in6*>(address);
            std::memcpy(found.ip.data(), &v6->sin6_addr, found.ip.size());
            found.port = ntohs(v6->sin6_port);
        }
        return found;
    }

    [[nodiscard]] endpoint at_port(std::uint16_t other) const { return {ip, other}; }

    friend bool operator==(const endpoint&, const endpoint&) = default;
};

/// The addresses whose first `bits` are those of `base`.
struct subnet {
    endpoint base{};
    int bits = 0;

    /// "10.1.0.0/16", "fd00::/8", or one address.
    static std::optional<subnet> parse(std::string_view text) {
        const std::size_t slash = text.find('/');
        const std::string address(text.substr(0, slash));
        subnet read{{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}}};
        const bool ipv4 = inet_pton(AF_INET, address.c_str(), &read.base.ip[12]) == 1;
        if (!ipv4 && inet_pton(AF_INET6, address.c_str(), read.base.ip.data()) != 1) return std::nullopt;
        const int most = ipv4 ? 32 : 128;
        const int bits =
            slash == std::string_view::npos ? most : parse_number<int>(text.substr(slash + 1)).value_or(-1);
        if (bits < 0 || bits > most) return std::nullopt;
        read.bits = 128 - most + bits;
        return read;
    }

    [[nodiscard]] bool holds(const endpoint& address) const {
        for (std::size_t bit = 0; bit < static_cast<std::size_t>(bits); ++bit) {
            if (((address.ip[bit / 8] ^ base.ip[bit / 8]) & (0x80 >> (bit % 8))) != 0) return false;
        }
        return address.ipv4() == base.ipv4();
    }
};

/// An address in the form that system calls take.
class socket_address {
public:
    socket_address() = default;

    socket_address(const endpoint& where) {
        if (where.ipv4()) {
            sockaddr_in v4{AF_INET, htons(where.port), {}, {}};
            std::memcpy(&v4.sin_addr, &where.ip[12], sizeof v4.sin_addr);
            assign(&v4, sizeof v4);
        } else {
            sockaddr_in6 v6{AF_INET6, htons(where.port), 0, {}, 0};
            std::memcpy(&v6.sin6_addr, where.ip.data(), where.ip.size());
            assign(&v6, sizeof v6);
        }
    }

    /// An abstract Unix address: no file to leave behind, and seen only in this network namespace.
    static socket_address local(std::uint64_t name) { return abstract(concat("tutti-", name)); }

    static socket_address abstract(std::string_view text) {
        sockaddr_un address{AF_UNIX, {}};
        const std::size_t length = text.copy(&address.sun_path[1], sizeof address.sun_path - 1);
        socket_address made;
        made.assign(&address, offsetof(sockaddr_un, sun_path) + 1 + length);
        return made;
    }

    [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
    [[nodiscard]] socklen_t size() const { return size_; }
    [[nodiscard]] int family() const { return storage_.ss_family; }

    [[nodiscard]] std::string text() const {
        return family() == AF_UNIX ? "its socket on this host" : endpoint::from(get()).text();
    }

    friend bool operator==(const socket_address& a, const socket_address& b) {
        return a.size_ == b.size_ && std::memcmp(a.get(), b.get(), a.size_) == 0;
    }

private:
    void assign(const void* address, std::size_t size) {
        std::memcpy(&storage_, address, size);
        size_ = static_cast<socklen_t>(size);
    }

    sockaddr_storage storage_{};
    socklen_t size_ = 0;
};

inline void add_once(std::vector<endpoint>& list, const endpoint& where) {
    if (!contains(list, where)) list.push_back(where);
}

/// Every address of a name. Empty, with the resolver's words in `problem`, if it has none.
inline std::vector<endpoint> resolve_host(const std::string& host, std::uint16_t port, std::string& problem) {
    addrinfo hints{};
    hints.ai_socktype = SOCK_STREAM;
    addrinfo* list = nullptr;
    if (const int code = getaddrinfo(host.c_str(), nullptr, &hints, &list); code != 0) {
        problem = gai_strerror(code);
        return {};
    }
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(list, freeaddrinfo);
    std::vector<endpoint> found;
    for (; list != nullptr; list = list->ai_next) add_once(found, endpoint::from(list->ai_addr).at_port(port));
    return found;
}

/// Calls `visit(interface, address)` for each IP address of an interface that is up. The address is a `subnet`'s base.
template <class Visit>
void for_each_own_address(Visit visit) {
    ifaddrs* list = nullptr;
    if (getifaddrs(&list) != 0) return;
    const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, freeifaddrs);
    for (; list != nullptr; list = list->ifa_next) {
        const sockaddr* address = list->ifa_addr;
        if (address == nullptr || list->ifa_netmask == nullptr || (list->ifa_flags & IFF_UP) == 0) continue;
        if (address->sa_family != AF_INET && address->sa_family != AF_INET6) continue;
        subnet attached{endpoint::from(address).at_port(0), address->sa_family == AF_INET ? 80 : 0};
        for (const std::uint8_t byte : endpoint::from(list->ifa_netmask).ip) attached.bits += std::popcount(byte);
        visit(list->ifa_name, attached);
    }
}

/// Whether it is in a private range, or on a subnet that this host is attached to.
inline bool is_near(const endpoint& address) {
    for (const char* range : {"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"}) {
        if (subnet::parse(range)->holds(address)) return true;
    }
    bool near = address.loopback();
    for_each_own_address([&](const char*, const subnet& attached) { near = near || attached.holds(address); });
    return near;
}

inline endpoint loopback_endpoint(std::uint16_t port) {
    return {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 127, 0, 0, 1}, port};
}

}  // namespace tutti::detail

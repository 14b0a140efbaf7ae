// What the kernel knows of a TCP connection.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include <linux/sock_diag.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "tutti/os/socket.hpp"

namespace tutti::detail {

/// The start of `tcp_info`, most of which libc does not declare. Zeros where the kernel gives less.
struct tcp_state {
    std::array<std::uint8_t, 2> unused_a{};
    std::uint8_t timeouts = 0;  ///< in a row, of one packet
    std::uint8_t probes = 0;    ///< in a row with no answer, as to a closed window
    std::array<std::uint32_t, 16> unused_b{};
    std::uint32_t round_trip = 0;  ///< smoothed, in microseconds like the times below
    std::array<std::uint32_t, 12> unused_c{};
    std::uint64_t bytes_acknowledged = 0;
    std::array<std::uint32_t, 4> unused_d{};
    std::uint32_t bytes_not_sent = 0;
    std::uint32_t least_round_trip = 0;
    std::uint32_t unused_e = 0;
    std::uint32_t packets_sent = 0;  ///< with data
    std::uint64_t unused_f = 0;
    std::uint64_t time_with_data = 0;  ///< that was not yet acknowledged
    std::uint64_t time_at_closed_window = 0;

    tcp_state() = default;

    explicit tcp_state(const descriptor& socket) {
        socklen_t size = sizeof *this;
        getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, this, &size);
        if (least_round_trip == UINT32_MAX) least_round_trip = 0;
    }

    /// Two timeouts take 0.6 s on a local network, and longer as the round trip is.
    [[nodiscard]] bool goes_unanswered() const { return timeouts >= 2 || probes >= 3; }
};

static_assert(offsetof(tcp_state, round_trip) == 68 && offsetof(tcp_state, bytes_acknowledged) == 120 &&
              offsetof(tcp_state, bytes_not_sent) == 144 && offsetof(tcp_state, packets_sent) == 156 &&
              offsetof(tcp_state, time_at_closed_window) == 176);

/// What the peer's kernel has yet to acknowledge. Nothing where this kernel cannot tell, as gVisor cannot.
inline std::optional<std::size_t> bytes_queued(const descriptor& socket) {
    int bytes = 0;
    return ioctl(socket.get(), SIOCOUTQ, &bytes) == 0 ? std::optional(static_cast<std::size_t>(bytes)) : std::nullopt;
}

/// About how much the socket has sent that still waits in the queue of this host's card.
inline std::size_t bytes_at_card(const descriptor& socket) {
    std::array<std::uint32_t, SK_MEMINFO_VARS> memory{};
    socklen_t size = sizeof memory;
    getsockopt(socket.get(), SOL_SOCKET, SO_MEMINFO, memory.data(), &size);
    return memory[SK_MEMINFO_WMEM_ALLOC];
}

/// Closing the socket will drop what is queued, and reset the connection.
inline void reset_on_close(const descriptor& socket) {
    const linger none{1, 0};
    setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &none, sizeof none);
}

}  // namespace tutti::detail

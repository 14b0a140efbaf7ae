// What tutti asks of a transport that a program brings.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>

#include "tutti/core/envelope.hpp"

namespace tutti {

/// Collectives and sends between pairs travel apart, so that neither holds up the other.
enum class lane : std::uint8_t { collective, pair };

/// Messages on one route arrive in the order that they were sent. The peer of a pair may be the rank itself.
struct route {
    lane way;
    int peer;
};

/// A message that `try_receive` has taken: the header that it was sent with, and where its bytes are.
struct arrival {
    envelope label;
    std::span<const std::byte> data;
};

/// Neither call may wait: the engine repeats one, with the same arguments, until it returns true. Each throws
/// tutti::error if it never can. One thread at a time makes the calls, and no message exceeds 1 MiB.
///
/// `try_send` is done once `data` may be overwritten. It may stay undone until the receiver asks for the message.
/// `try_receive` copies the message into `buffer` and points `found.data` there; a message that does not fit is
/// cut short, and the engine tells from its header that the ranks disagree.
///
/// It may also have any of these:
/// - `void abandon()`. A call that fails is not repeated, and its buffers may be freed. So a transport that uses them
///   between calls must have this, which the engine then calls, and after which it touches none of them.
/// - `void set_waker(tutti::waker)`. It calls the last one that it was given whenever a call that returned false may
///   get further. Without this, a rank that has waited for 2 ms looks again once a millisecond.
/// - `int host(int rank)`: any number that the ranks of one host have in common, with the same answers on every rank.
///   Without this, each rank counts as a host.
/// - `T split(std::span<const int> ranks, std::uint64_t id)`: the transport of those ranks, numbered in that order.
///   Each of them calls it with the same arguments, and `id` tells the messages of this group from all others'. It must
///   not wait for them. The result may outlive its parent, and another thread may use it meanwhile.
template <class T>
concept transport =
    std::move_constructible<T> && requires(T& t, route where, const envelope& header, arrival& found,
                                           std::span<const std::byte> data, std::span<std::byte> buffer) {
        { t.rank() } -> std::convertible_to<int>;
        { t.size() } -> std::convertible_to<int>;
        { t.try_send(where, header, data) } -> std::same_as<bool>;
        { t.try_receive(where, buffer, found) } -> std::same_as<bool>;
    };

namespace detail {
namespace no_adl {

/// The base of the types that stand for tutti's own transports in a communicator's type. They are never called.
struct builtin_transport {
    [[nodiscard]] int rank() const;
    [[nodiscard]] int size() const;
    bool try_send(route, const envelope&, std::span<const std::byte>);
    bool try_receive(route, std::span<std::byte>, arrival&);
};

struct native_transport : builtin_transport {};
struct mpi_transport : builtin_transport {};

template <class Inner, class Outer>
struct composed_transport : builtin_transport {};

}  // namespace no_adl

using no_adl::composed_transport;
using no_adl::mpi_transport;
using no_adl::native_transport;

template <class Transport>
concept has_split = requires(Transport& own, std::span<const int> ranks, std::uint64_t id) {
    { own.split(ranks, id) } -> std::same_as<Transport>;
};

template <class Transport>
inline constexpr bool splittable = std::derived_from<Transport, no_adl::builtin_transport> || has_split<Transport>;

template <class Inner, class Outer>  // NOLINTNEXTLINE(misc-redundant-expression): the two may be one type
inline constexpr bool splittable<composed_transport<Inner, Outer>> = splittable<Inner> && splittable<Outer>;

}  // namespace detail
}  // namespace tutti

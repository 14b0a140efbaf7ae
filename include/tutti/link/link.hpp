// What the engine asks of whatever moves a group's data to some of its peers.
//
// To add a kind of link, derive from `link` in a file beside this one, and give it its peers in group/native_world.hpp.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "tutti/control/messages.hpp"
#include "tutti/core/lists.hpp"
#include "tutti/core/piece_sizes.hpp"
#include "tutti/core/time.hpp"
#include "tutti/link/transport.hpp"

namespace tutti::detail {

class doorbell;
class group_members;
class shm_allocation;
class shm_link;
struct call;

inline constexpr std::size_t lane_count = 2;

/// As a position: no buffer of the call is in use.
inline constexpr std::int64_t no_position = std::numeric_limits<std::int64_t>::max();

/// One piece of data, on its way to one rank or to several.
struct outgoing {
    lane way;
    std::span<const int> to;
    envelope header;
    std::span<const std::byte> data;
    /// If it has one, readers may take `data` in place, until `has_returned` is true beyond it. Ascends within a call.
    std::int64_t position = no_position;
};

enum class direction : std::uint8_t { in, out };

/// What is known of data on its way from a peer.
enum class link_state : std::uint8_t {
    immediate,  ///< all that the peer has sent can be received now
    open,       ///< more may be in flight
    closed,     ///< nothing more will come
    unknown,    ///< the link cannot tell
};

/// What a link must know to make a link of its kind for a new group.
struct link_setup {
    const group_members* members;  ///< of the new group
    std::uint64_t id;              ///< likewise
    std::vector<int> old_ranks;    ///< for each of them: its rank in the link's own group, or -1
    std::vector<bool> serves;      ///< for each of them: whether the new link is to carry this rank's data to it

    [[nodiscard]] bool serves_any() const { return contains(serves, true); }
};

/// Peers are ranks of the link's group. No call may wait, and one thread at a time makes those that are not const.
class link {
public:
    virtual ~link() = default;

    // ---- Moving data. The engine repeats a `try_` call, with the same arguments, until it returns true.

    /// Done once `data` may be overwritten, or is in use under its position. It has one peer unless `multicasts()`.
    virtual bool try_send(const outgoing& piece) = 0;

    /// Copies into `buffer`, cut short if it does not fit; or points to the link's own memory, until `release`.
    virtual bool try_receive(route from, std::span<std::byte> buffer, arrival& found) = 0;
    virtual void release(route /*from*/) {}

    /// The header of the piece that `try_receive` would give, while no receive is under way. Only tags need this.
    virtual std::optional<envelope> peek(route /*from*/) { return std::nullopt; }

    /// For these two, the peer of a collective's route is this rank: they are about all its sends.
    /// Whether it no longer uses the pieces before that position. The engine asks only when it needs their buffers.
    virtual bool has_returned(route /*to*/, std::int64_t /*position*/) { return true; }
    /// Whether the call that has sent there may end.
    virtual bool is_flushed(route to) { return has_returned(to, no_position); }

    /// Whether it serves all destinations of a piece at once, or none.
    [[nodiscard]] virtual bool multicasts() const { return false; }

    /// The size of the pieces of a send. Both ends must give the same.
    [[nodiscard]] virtual std::size_t pair_piece() const { return network_piece; }

    // ---- Waiting and failing.

    /// Whether it rings this bell, which outlives it, when a watched route can move again. If not, a waiting rank
    /// polls.
    virtual bool rings(doorbell& /*bell*/) { return false; }

    /// Asks for that ring, and returns the rank that the route is really waiting for.
    virtual int watch(route where, direction /*which*/) { return where.peer; }

    /// Also for a peer that it does not serve.
    virtual link_state state(int /*peer*/) { return link_state::unknown; }

    /// What it can say of a message from or to the peer that is half way.
    virtual transit in_transit(int /*peer*/) { return {}; }

    /// Called while the rank waits, whatever for. Returns how long the next call of it may be put off.
    virtual std::chrono::nanoseconds progress() { return std::chrono::nanoseconds::max(); }

    /// Whether a thread of tutti's may make its calls.
    [[nodiscard]] virtual bool allows_thread() const { return true; }

    /// After a failure: forgets every buffer that it was given, for good.
    virtual void abandon() {}

    /// How long the process may stay, once its last group is gone, to deliver what this link has sent.
    virtual void allow_linger(duration /*time*/) const {}

    /// The peer has been given up on, and is owed nothing more.
    virtual void evict(int /*peer*/) const {}

    // ---- Making groups. Every member calls `split`, then all pass a barrier, then each repeats `try_connect`. A
    // shrink may drop the new link and start again. The links of a world come connected.

    /// Null if the new group needs no such link.
    [[nodiscard]] virtual std::unique_ptr<link> split(const link_setup& setup) const = 0;

    /// If not, `split` may be called only for a group that takes the place of the link's own.
    [[nodiscard]] virtual bool can_split() const { return true; }

    /// Returns the rank that it still waits for, or nothing once data may flow.
    virtual std::optional<int> try_connect(const group_members& /*members*/) { return std::nullopt; }

    // ---- Shared memory.

    /// Null for any other kind of link.
    virtual shm_link* as_shared_memory() { return nullptr; }

    /// The ranks whose buffers from `allocate` it can read in place, this one included.
    [[nodiscard]] virtual std::vector<int> memory_peers() const { return {}; }
    /// One for each of those.
    virtual void register_buffers(const std::vector<shm_allocation>& /*buffers*/) {}

    // ---- A library under the link, such as MPI. The rest is asked only if there is one.

    [[nodiscard]] virtual bool has_library() const { return false; }

    /// Throws if no call may start.
    virtual void require_usable() const {}

    /// Whether the library can make a whole collective. Looks only at what ranks agree on. The call has equal blocks.
    [[nodiscard]] virtual bool can_offload(const call& /*what*/) const { return false; }
    /// On all ranks, once they are known to be making the same call.
    virtual bool try_offload(const call& /*what*/, std::size_t /*block_bytes*/) { return true; }
};

}  // namespace tutti::detail

// Putting together a group over a session: the world at start-up, or a part of it after a split.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "tutti/core/lean_vector.hpp"
#include "tutti/engine/engine.hpp"
#include "tutti/engine/session.hpp"
#include "tutti/transport/native.hpp"

namespace tutti::detail {

/// A group before it has its shared memory. Its TCP streams are open from construction on.
class group_draft {
public:
    /// `members` is in the group's rank order, and includes this rank.
    [[gnu::cold]] group_draft(const std::shared_ptr<session>& home, lean_vector<member> members,
                              std::shared_ptr<inbox> box)
        : home_(home),
          links_{{home, &home->control()}, std::move(box), std::move(members)},
          rank_(own_rank()),
          far_(rank_, tcp_links(), home->control().alarms()) {
        links_.self = rank_;
        for (int rank = 0; rank < size(); ++rank) {
            links_.members[static_cast<std::size_t>(rank)].control = links_.control;
            const std::string known_as = rank == world_rank(rank) ? "" : concat("world rank ", world_rank(rank), ", ");
            links_.members[static_cast<std::size_t>(rank)].whereabouts = known_as + about(rank).whereabouts;
            if (home_->connection(world_rank(rank)) == nullptr) near_.push_back({rank, home_->bell(world_rank(rank))});
        }
    }

    /// The ranks that this one shares memory with, itself included. The first makes the group's segment.
    [[nodiscard]] const lean_vector<shm_transport::neighbour>& neighbours() const { return near_; }
    [[nodiscard]] std::size_t segment_bytes() const { return shm_segment::bytes_for(near_.size()); }
    [[nodiscard]] int rank() const { return rank_; }
    [[nodiscard]] const group_links& links() const { return links_; }

    [[gnu::cold]] std::unique_ptr<engine<native_transport>> finish(std::shared_ptr<shared_memory> segment,
                                                                   duration timeout) {
        options settings = home_->settings();
        settings.timeout = timeout;
        const group_shape described = shape();
        native_transport wire(shm_transport(rank_, size(), near_, std::move(segment)), std::move(far_));
        return std::make_unique<engine<native_transport>>(std::move(wire), described, std::move(links_), settings);
    }

private:
    [[nodiscard]] int size() const { return static_cast<int>(links_.members.size()); }
    [[nodiscard]] int world_rank(int rank) const { return links_.members[static_cast<std::size_t>(rank)].world_rank; }
    [[nodiscard]] const roster_entry& about(int rank) const { return home_->about(world_rank(rank)); }

    [[nodiscard]] int own_rank() const {
        int rank = 0;
        while (world_rank(rank) != home_->rank()) ++rank;
        return rank;
    }

    [[nodiscard]] lean_vector<tcp_transport::peer_link> tcp_links() const {
        lean_vector<tcp_transport::peer_link> peers;
        for (const member& each : links_.members)
            peers.push_back({home_->connection(each.world_rank), each.group_number});
        return peers;
    }

    [[nodiscard]] group_shape shape() const {
        std::vector<int> members;
        for (const member& each : links_.members) members.push_back(each.world_rank);
        group_shape group = part_of(home_->world(), members);
        group.largest_message = std::min<std::size_t>(shm_segment::collective_staging / 2, frame_header::longest);
        for (const shm_transport::neighbour& each : near_) {
            group.pair_piece[static_cast<std::size_t>(each.rank)] = shm_segment::pair_staging(near_.size()) / 4;
        }
        return group;
    }

    std::shared_ptr<session> home_;
    group_links links_;
    int rank_;
    tcp_transport far_;
    lean_vector<shm_transport::neighbour> near_;
};

/// Waits for memory that a neighbour has sent, or is about to.
[[gnu::cold]] inline std::shared_ptr<shared_memory> await_memory(const group_links& links, int from, duration timeout) {
    const mailroom& room = links.control->room();
    const member& sender = links.members[static_cast<std::size_t>(from)];
    for (const deadline limit(timeout);;) {
        const std::uint32_t ticket = room.bell().take_ticket();
        const bool hopeless = room.has_ended(sender.world_rank) || limit.passed();
        if (const auto memory = links.box->take_memory(from)) {
            if (!*memory)
                fail("cannot map the shared memory of rank ", from, "; it may be out of open files or address space");
            return *memory;
        }
        if (hopeless) {
            throw error(concat("rank ", from, " (", sender.whereabouts, ") did not hand over its shared memory"),
                        {from});
        }
        room.bell().sleep(ticket, limit.left(std::chrono::milliseconds(100)));
    }
}

}  // namespace tutti::detail

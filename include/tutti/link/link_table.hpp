// Which link reaches each peer of a group.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "tutti/control/members.hpp"
#include "tutti/core/lists.hpp"
#include "tutti/link/link.hpp"

namespace tutti::detail {

/// Its calls are those of `link`, passed on to the link of the peer, or to all.
class link_table {
public:
    link_table(int rank, int size)
        : rank_(rank), by_peer_(static_cast<std::size_t>(size)), peers_of_one_(by_peer_.size()) {}

    /// It takes the peers that it `serves`, which no earlier link has.
    void add(std::unique_ptr<link> made, const std::vector<bool>& serves) {
        for (std::size_t peer = 0; peer < by_peer_.size(); ++peer) {
            if (serves[peer]) by_peer_[peer] = made.get();
        }
        if (made->multicasts() && !contains(serves, false)) only_ = made.get();
        if (!contains(serves, false)) only_shared_ = made->as_shared_memory();
        if (made->has_library()) libraries_.push_back(made.get());
        links_.push_back(std::move(made));
    }

    /// Adds a link of the same kind as each link of `parent`, for those of its peers that have no link yet. The rest is
    /// as in `link_setup`.
    void inherit(const link_table& parent, const group_members& members, const std::vector<int>& old_ranks) {
        for (const std::unique_ptr<link>& each : parent.links_) {
            link_setup setup{&members, members.id(), old_ranks, {}};
            for (std::size_t peer = 0; peer < by_peer_.size(); ++peer)
                setup.serves.push_back(by_peer_[peer] == nullptr && old_ranks[peer] >= 0 &&
                                       &parent.of(old_ranks[peer]) == each.get());
            if (std::unique_ptr<link> made = each->split(setup)) add(std::move(made), setup.serves);
        }
    }

    [[nodiscard]] link& of(int peer) const { return *by_peer_[static_cast<std::size_t>(peer)]; }
    [[nodiscard]] const std::vector<std::unique_ptr<link>>& all() const { return links_; }

    /// The link to every peer, if that is shared memory. Else null.
    [[nodiscard]] shm_link* shared_memory_alone() const { return only_shared_; }

    [[nodiscard]] const std::vector<link*>& with_library() const { return libraries_; }

    /// The link whose library can make the whole call, or null.
    [[nodiscard]] link* offloader_of(const call& what) const {
        for (link* each : libraries_) {
            if (each->can_offload(what)) return each;
        }
        return nullptr;
    }

    /// Serves the destinations from `served` on, and counts them there. A link that multicasts gets all of its own
    /// when the first of them has its turn.
    bool try_send(const outgoing& piece, std::size_t& served) {
        return only_ != nullptr ? only_->try_send(piece) : try_send_on_several(piece, served);
    }

    bool has_returned(route to, std::int64_t position) {
        if (only_ != nullptr || to.way == lane::pair) return of(to.peer).has_returned(to, position);
        return find([&](link& each) { return !each.has_returned(to, position); }) == nullptr;
    }

    /// Null once all are flushed.
    link* unflushed(route to) {
        if (to.way == lane::pair) return of(to.peer).is_flushed(to) ? nullptr : &of(to.peer);
        for (const std::unique_ptr<link>& each : links_) {
            if (!each->is_flushed(to)) return each.get();
        }
        return nullptr;
    }

    /// A neighbour that has closed another link will not use shared memory again either.
    link_state state(int peer) {
        const link_state own = of(peer).state(peer);
        const auto is_closed = [&](const std::unique_ptr<link>& each) {
            return each->state(peer) == link_state::closed;
        };
        return own == link_state::immediate && std::any_of(links_.begin(), links_.end(), is_closed) ? link_state::closed
                                                                                                    : own;
    }

    /// Returns how long the rank may sleep on `bell`.
    std::chrono::nanoseconds progress(doorbell& bell) {
        std::chrono::nanoseconds longest = std::chrono::seconds(1);
        for (const std::unique_ptr<link>& each : links_) {
            longest = std::min(longest, each->progress());
            if (!each->rings(bell)) longest = std::min<std::chrono::nanoseconds>(longest, std::chrono::milliseconds(1));
        }
        return longest;
    }

    /// The first link that passes `test`, or null.
    template <class Test>
    [[nodiscard]] link* find(Test test) const {
        for (const std::unique_ptr<link>& each : links_) {
            if (test(*each)) return each.get();
        }
        return nullptr;
    }

    [[nodiscard]] bool allows_thread() const {
        return find([](const link& each) { return !each.allows_thread(); }) == nullptr;
    }

    void abandon() {
        for (const std::unique_ptr<link>& each : links_) each->abandon();
    }

    [[nodiscard]] int rank() const { return rank_; }
    [[nodiscard]] int size() const { return static_cast<int>(by_peer_.size()); }

private:
    bool try_send_on_several(const outgoing& piece, std::size_t& served) {
        for (outgoing part = piece; served < piece.to.size(); ++served) {
            link& via = of(piece.to[served]);
            part.to = via.multicasts() ? peers_of(via, piece.to, served) : piece.to.subspan(served, 1);
            if (!part.to.empty() && !via.try_send(part)) return false;
        }
        return true;
    }

    /// None if one before `index` has had them served.
    std::span<const int> peers_of(const link& via, std::span<const int> peers, std::size_t index) {
        for (std::size_t earlier = index; earlier-- > 0;) {
            if (&of(peers[earlier]) == &via) return {};
        }
        std::size_t count = 0;
        for (const int peer : peers.subspan(index)) {
            if (&of(peer) == &via) peers_of_one_[count++] = peer;
        }
        return std::span(peers_of_one_).first(count);
    }

    int rank_;
    std::vector<std::unique_ptr<link>> links_;
    std::vector<link*> by_peer_;
    std::vector<link*> libraries_;
    link* only_ = nullptr;  // if it multicasts and serves every peer
    shm_link* only_shared_ = nullptr;
    std::vector<int> peers_of_one_;
};

}  // namespace tutti::detail

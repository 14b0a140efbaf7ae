#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "tutti/control/members.hpp"
#include "tutti/link/link.hpp"
#include "tutti/link/tcp_session.hpp"

namespace tutti::detail {

/// Moves a group's data over the sessions that its ranks already have, which all their groups share.
class tcp_link final : public link {
public:
    /// `sessions` has an entry for each rank: null for one that is reached another way. Its streams are open from
    /// here on, and both ends must be that far before either sends.
    tcp_link(std::uint64_t group, const std::vector<std::shared_ptr<tcp_session>>& sessions,
             std::shared_ptr<const socket_notifier> notifier, const doorbell* bell)
        : notifier_(std::move(notifier)), bell_(bell), peers_(sessions.size()) {
        for (std::size_t rank = 0; rank < peers_.size(); ++rank) {
            peers_[rank].session = sessions[rank];
            for (std::size_t which_lane = 0; sessions[rank] && which_lane < lane_count; ++which_lane)
                peers_[rank].streams[which_lane] = &sessions[rank]->open((group * lane_count) + which_lane);
        }
    }

    tcp_link(const tcp_link&) = delete;
    tcp_link& operator=(const tcp_link&) = delete;
    ~tcp_link() override { abandon(); }

    [[nodiscard]] std::unique_ptr<link> split(const link_setup& setup) const override {
        if (!setup.serves_any()) return nullptr;
        std::vector<std::shared_ptr<tcp_session>> remaining(setup.serves.size());
        for (std::size_t rank = 0; rank < remaining.size(); ++rank) {
            if (setup.serves[rank]) remaining[rank] = at(setup.old_ranks[rank]).session;
        }
        return std::make_unique<tcp_link>(setup.id, remaining, notifier_, bell_);
    }

    bool try_send(const outgoing& piece) override {
        const route to{piece.way, piece.to[0]};
        const std::int64_t position = piece.data.size() < least_zero_copy ? no_position : piece.position;
        if (!at(to.peer).session->try_send(stream(to), piece.header, piece.data, position)) return false;
        const auto is_its = [&](const loan& each) { return each.to.way == to.way && each.to.peer == to.peer; };
        if (position != no_position && std::none_of(loans_.begin(), loans_.end(), is_its))
            loans_.push_back({to, position});
        return true;
    }

    bool has_returned(route to, std::int64_t position) override {
        for (loan& each : loans_) {
            if (each.oldest < position && each.to.way == to.way &&
                (to.way == lane::collective || each.to.peer == to.peer))
                each.oldest = at(each.to.peer).session->return_buffers(stream(each.to), position);
        }
        std::erase_if(loans_, [](const loan& each) { return each.oldest == no_position; });
        return true;
    }

    bool try_receive(route from, std::span<std::byte> buffer, arrival& found) override {
        return at(from.peer).session->try_receive(stream(from), buffer, found);
    }

    std::optional<envelope> peek(route from) override { return at(from.peer).session->peek(stream(from)); }

    bool rings(doorbell& bell) override { return &bell == bell_; }

    int watch(route where, direction which) override {
        at(where.peer).session->watch(stream(where), which, *notifier_);
        return where.peer;
    }

    link_state state(int rank) override {
        if (!at(rank).session) return link_state::unknown;
        return at(rank).session->is_closed() ? link_state::closed : link_state::open;
    }

    transit in_transit(int rank) override { return at(rank).session->in_transit(); }

    void abandon() override {
        loans_.clear();
        for (peer& each : peers_) {
            for (tcp_stream*& open : each.streams) {
                if (open != nullptr) each.session->close(*std::exchange(open, nullptr));
            }
        }
    }

    void allow_linger(duration time) const override {
        for (const peer& each : peers_) {
            if (each.session) each.session->allow_linger(time);
        }
    }

    void evict(int rank) const override { at(rank).session->evict(); }

private:
    /// Below this a copy costs less than keeping track.
    static constexpr std::size_t least_zero_copy = 8 << 10;

    /// A route whose session may still be using the call's buffers.
    struct loan {
        route to;
        std::int64_t oldest;
    };

    struct peer {
        std::shared_ptr<tcp_session> session;
        std::array<tcp_stream*, lane_count> streams{};
    };

    [[nodiscard]] const peer& at(int rank) const { return peers_[static_cast<std::size_t>(rank)]; }
    [[nodiscard]] tcp_stream& stream(route where) const {
        return *at(where.peer).streams[static_cast<std::size_t>(where.way)];
    }

    std::shared_ptr<const socket_notifier> notifier_;
    const doorbell* bell_;
    std::vector<peer> peers_;
    std::vector<loan> loans_;
};

}  // namespace tutti::detail

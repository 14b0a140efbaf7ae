#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tutti/core/envelope.hpp"
#include "tutti/core/lean_vector.hpp"
#include "tutti/core/share.hpp"
#include "tutti/health/courier.hpp"

namespace tutti::detail {

/// A call's place among its like: the collectives of a group, or the sends to or the receives from one peer.
struct call_id {
    call_kind kind = call_kind::barrier;
    int peer = 0;
    std::uint64_t number = 0;  ///< from 1

    /// Calls of one sequence run in order; calls of different ones, side by side.
    [[nodiscard]] std::size_t sequence() const {
        return is_pair(kind) ? (2 * static_cast<std::size_t>(peer)) + (kind == call_kind::send ? 1 : 2) : 0;
    }

    [[nodiscard, gnu::cold]] std::string text() const {
        if (!is_pair(kind)) return concat("call ", number, " (", name_of(kind), ")");
        return concat(name_of(kind), " ", number, kind == call_kind::send ? " to rank " : " from rank ", peer);
    }
};

struct member {
    int world_rank = 0;              ///< as its courier numbers it
    std::uint64_t group_number = 0;  ///< what that rank calls this group
    std::string whereabouts;         ///< "h1, pid 4242"
    std::shared_ptr<courier> control{};
};

/// The control side of a group. A member with no courier, as over a user's own transport, can be told nothing.
struct group_links {
    std::shared_ptr<courier> control;  ///< if one reaches all members
    std::shared_ptr<inbox> box = share<inbox>();
    lean_vector<member> members;
};

/// One rank's account of a group: how far its calls have got, who has gone, and whether it has failed.
class ledger {
public:
    ledger(int rank, int size, group_links links)
        : rank_(rank),
          links_(std::move(links)),
          issued_((2 * static_cast<std::size_t>(size)) + 1),
          finished_(issued_.size()) {
        while (std::ssize(links_.members) < size) links_.members.push_back({});
        for (member& each : links_.members) {
            if (links_.control) each.control = links_.control;
        }
        if (const auto& own = member_at(rank).control) bell_ = &own->room().bell();
    }

    call_id issue(call_kind kind, int peer) {
        call_id id{kind, peer, 0};
        id.number = ++issued_[id.sequence()];
        return id;
    }

    void finish(const call_id& id) { finished_[id.sequence()].store(id.number, std::memory_order_relaxed); }

    void throw_if_failed() const {
        if (failed()) throw reported_failure();
    }

    /// Throws if the call can never finish, because of this rank or of one that has said farewell.
    void require_possible(const call_id& id) {
        throw_if_failed();
        links_.box->read_farewells(farewells_);
        if (!farewells_.empty()) require_present(id);
    }

    /// Records the first failure and tells the others; returns the error to throw. Any thread may call it.
    [[gnu::cold]] error fail(const error& cause) {
        {
            const std::lock_guard lock(mutex_);
            if (!failure_) failure_ = cause;
            *failed_ = true;
            say_farewell();
        }
        bell().ring();
        return reported_failure();
    }

    /// For a failure that is this rank's own. `deed` follows its name: "called abort()".
    [[gnu::cold]] error fail_here(std::string_view deed) {
        return fail(error(concat(name({rank_}), " ", deed), {rank_}));
    }

    [[gnu::cold]] void leave() {
        const std::lock_guard lock(mutex_);
        say_farewell();
    }

    [[nodiscard]] bool failed() const { return *failed_; }

    /// The same, for whoever may outlive the ledger.
    [[nodiscard]] std::shared_ptr<const std::atomic<bool>> failure_flag() const { return failed_; }

    [[nodiscard]] bool has_ended(int peer) const {
        const member& other = member_at(peer);
        return other.control && other.control->room().has_ended(other.world_rank);
    }

    /// Whether it has ended without a farewell.
    [[nodiscard, gnu::cold]] bool has_died(int peer) {
        if (!has_ended(peer)) return false;
        links_.box->read_farewells(farewells_);
        for (const farewell& last : farewells_) {
            if (last.from == peer) return false;
        }
        return true;
    }

    /// For work that goes on outside any call of the engine's, and from any thread: the verdict of a rank that has
    /// failed, or else the death of one that said no farewell.
    [[nodiscard, gnu::cold]] std::optional<error> first_casualty() const {
        std::vector<int> dead;
        for (int peer = 0; peer < std::ssize(links_.members); ++peer) {
            if (has_ended(peer)) dead.push_back(peer);
        }
        for (const farewell& last : farewells_so_far()) {
            if (last.failure) return last.failure;
            std::erase(dead, last.from);
        }
        if (dead.empty()) return std::nullopt;
        return error(concat(name(dead), " went away in the middle of work that needs it",
                            "\nIt was killed, crashed or exited early; its own output may say why."),
                     dead);
    }

    /// Any thread may ask these two as well.
    [[nodiscard, gnu::cold]] bool has_heard_of_failure() const {
        for (const farewell& last : farewells_so_far()) {
            if (last.failure) return true;
        }
        return false;
    }

    /// Whether every other rank has failed, left or died.
    [[nodiscard, gnu::cold]] bool all_have_spoken() const {
        std::vector<int> silent;
        for (int peer = 0; peer < std::ssize(links_.members); ++peer) {
            if (peer != rank_ && !has_ended(peer)) silent.push_back(peer);
        }
        for (const farewell& last : farewells_so_far()) std::erase(silent, last.from);
        return silent.empty();
    }

    /// "rank 2 (h1, pid 4242)", or "ranks 2-3".
    [[nodiscard, gnu::cold]] std::string name(const std::vector<int>& ranks) const {
        if (ranks.size() != 1 || member_at(ranks[0]).whereabouts.empty()) return name_ranks(ranks);
        return concat("rank ", ranks[0], " (", member_at(ranks[0]).whereabouts, ")");
    }

    void offer(int peer, const memory_offer& memory) const { send(peer, std::nullopt, memory); }

    [[nodiscard]] const group_links& links() const { return links_; }
    doorbell& bell() { return *bell_; }

private:
    [[nodiscard]] const member& member_at(int rank) const { return links_.members[static_cast<std::size_t>(rank)]; }

    [[nodiscard, gnu::cold]] lean_vector<farewell> farewells_so_far() const {
        lean_vector<farewell> all;
        links_.box->read_farewells(all);
        return all;
    }

    [[nodiscard, gnu::cold]] error reported_failure() const {
        const std::lock_guard lock(mutex_);
        return reported_by(rank_, failure_.value_or(error("no failure is on record")));
    }

    void send(int peer, std::optional<farewell> last_word, const memory_offer& memory) const {
        const member& to = member_at(peer);
        if (to.control) to.control->send(to.world_rank, {to.group_number, rank_, std::move(last_word), memory});
    }

    [[gnu::cold]] void say_farewell() {
        if (std::exchange(said_farewell_, true)) return;
        const auto finished = [&](call_kind kind, int peer) {
            return finished_[call_id{kind, peer}.sequence()].load();
        };
        for (int peer = 0; peer < std::ssize(links_.members); ++peer) {
            const tally done{finished(call_kind::barrier, peer), finished(call_kind::send, peer),
                             finished(call_kind::recv, peer)};
            if (peer != rank_) send(peer, farewell{rank_, done, failure_}, {});
        }
    }

    /// A rank that failed passes its verdict on, so that the blame stays with the cause and not with the messenger.
    [[gnu::noinline]] void require_present(const call_id& id) const {
        std::vector<int> gone;
        for (const farewell& last : farewells_) {
            const std::uint64_t paired = id.kind == call_kind::send ? last.finished.receives : last.finished.sends;
            const std::uint64_t matched = is_pair(id.kind) ? paired : last.finished.collectives;
            const bool needed = is_pair(id.kind) ? last.from == id.peer : last.from < std::ssize(links_.members);
            if (!needed || last.from < 0 || id.number <= matched) continue;
            if (last.failure && gone.empty()) throw error(*last.failure);
            if (!last.failure) gone.insert(std::upper_bound(gone.begin(), gone.end(), last.from), last.from);
        }
        if (gone.empty()) return;
        throw error(concat(name(gone), " left before ", id.text(),
                           "\nA rank must keep its communicator until it has made every call that needs it."),
                    gone);
    }

    doorbell lone_bell_;
    doorbell* bell_ = &lone_bell_;
    int rank_;
    group_links links_;
    lean_vector<std::uint64_t> issued_;
    lean_vector<std::atomic<std::uint64_t>> finished_;
    lean_vector<farewell> farewells_;
    mutable std::mutex mutex_;
    std::optional<error> failure_;
    std::shared_ptr<std::atomic<bool>> failed_ = share<std::atomic<bool>>(false);
    bool said_farewell_ = false;
};

}  // namespace tutti::detail

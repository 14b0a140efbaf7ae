#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <span>
#include <vector>

#include <sched.h>

#include "tutti/core/time.hpp"
#include "tutti/engine/execution.hpp"
#include "tutti/health/ledger.hpp"
#include "tutti/os/doorbell.hpp"

namespace tutti::detail {

/// What a thread does when its calls cannot move: spin, then yield, then sleep. Before each sleep it asks whether
/// they ever will, and throws if not. Call `progressed` or `idle` after every attempt to move them.
template <class Transport>
class waiter {
public:
    using calls = std::span<execution<Transport>* const>;

    waiter(Transport& wire, ledger& books) : wire_(&wire), books_(&books) {}

    void progressed() {
        polls_ = 0;
        stage_ = stage::awake;
    }

    /// Returns by `wake` at the latest. Spinning only steals time from the awaited rank where the two may share a core.
    void idle(calls stalled, bool spins, const deadline& wake) {
        if (spins && polls_ < most_spins) {
            ++polls_;
            relax();
        } else {
            wait_longer(stalled, wake);
        }
    }

private:
    enum class stage : std::uint8_t { awake, yielding, drowsy, ticket_taken };

    static constexpr int most_spins = 512;
    static constexpr std::chrono::milliseconds longest_yield{2};
    static constexpr std::chrono::milliseconds first_nap{1};
    /// A peer's data socket may close a moment before its control link tells why.
    static constexpr std::chrono::seconds grace{1};

    [[gnu::noinline]] void wait_longer(calls stalled, const deadline& wake) {
        if constexpr (tended_transport<Transport>) nap_ = wire_->tend();
        if (stage_ == stage::awake) {
            stage_ = stage::yielding;
            yield_until_ = deadline(longest_yield);
            broken_by_ = {};
        }
        if (stage_ == stage::yielding && !yield_until_.passed()) {
            sched_yield();
        } else if (stage_ != stage::ticket_taken) {
            prepare_to_sleep(stalled);
        } else {
            sleep(stalled, wake);
        }
    }

    template <class Visit>
    void for_each_awaited_rank(execution<Transport>& call, Visit visit) {
        call.for_each_awaited([&](route way, [[maybe_unused]] direction which) {
            if constexpr (watched_transport<Transport>) way.peer = wire_->watch(way, which);
            visit(way.peer);
        });
    }

    /// The caller then tries once more. So a rank found lost here has had all its data looked at before `sleep`.
    [[gnu::cold]] void prepare_to_sleep(calls stalled) {
        const std::uint32_t last_ticket = std::exchange(ticket_, books_->bell().take_ticket());
        fresh_ticket_ = stage_ == stage::yielding || ticket_ != last_ticket;
        stage_ = stage::ticket_taken;
        lost_.clear();
        for (execution<Transport>* call : stalled) {
            call->let_go();
            for_each_awaited_rank(*call, [&](int peer) {
                if (is_lost(peer)) lost_.push_back(peer);
            });
        }
    }

    bool is_lost([[maybe_unused]] int peer) {
        if constexpr (watched_transport<Transport>) {
            const bool ended = books_->has_ended(peer);
            const path from = wire_->path_from(peer);
            const bool doubtful = from == path::closed || (from == path::unknown && books_->has_died(peer));
            if (doubtful && broken_by_.endless()) broken_by_ = deadline(grace);
            return (ended && (from == path::immediate || from == path::closed)) || (doubtful && broken_by_.passed());
        } else {
            return false;
        }
    }

    [[gnu::cold]] void sleep(calls stalled, deadline wake) {
        stage_ = stage::drowsy;
        for (execution<Transport>* call : stalled) {
            books_->require_possible(call->id());
            judge(*call);
            wake = std::min(wake, call->limit());
        }
        if (!broken_by_.passed()) wake = std::min(wake, broken_by_);
        if (nap_.count() == 0) return static_cast<void>(sched_yield());
        books_->bell().sleep(ticket_, wake.left(fresh_ticket_ && first_nap < nap_ ? first_nap : nap_));
    }

    void judge(execution<Transport>& call) {
        const bool late = call.limit().passed();
        if (late && call.in_library()) {
            throw error(concat(call.id().text(), " waited ", name_duration(call.timeout()),
                               " in the library's own collective, which does not tell for whom"),
                        counting(wire_->size()));
        }
        std::vector<int> blamed;
        for_each_awaited_rank(call, [&](int peer) {
            const bool lost = std::find(lost_.begin(), lost_.end(), peer) != lost_.end();
            const auto place = std::lower_bound(blamed.begin(), blamed.end(), peer);
            if ((lost || (late && lost_.empty())) && (place == blamed.end() || *place != peer))
                blamed.insert(place, peer);
        });
        if (blamed.empty()) return;
        const std::string who = books_->name(blamed);
        if (lost_.empty()) {
            throw error(concat(call.id().text(), " waited ", name_duration(call.timeout()), " for ", who,
                               "\nCheck that every rank makes this call, or raise TUTTI_TIMEOUT."),
                        blamed);
        }
        if (!books_->has_ended(blamed[0])) {
            throw error(concat("the connection to ", who, " broke, and ", call.id().text(), " needs it"), blamed);
        }
        throw error(concat(who, " went away, and ", call.id().text(), " needs it",
                           "\nIt was killed, crashed or exited early; its own output may say why."),
                    blamed);
    }

    Transport* wire_;
    ledger* books_;

    int polls_ = 0;
    stage stage_ = stage::awake;
    bool fresh_ticket_ = false;
    std::uint32_t ticket_ = 0;
    std::chrono::nanoseconds nap_ = unattended_time<Transport>;
    deadline yield_until_;
    deadline broken_by_;
    std::vector<int> lost_;
};

/// Ends the group for this rank after the exception being handled, and returns what to throw: the user's own
/// exception if their operator threw one, else the error that every later call throws too.
template <class Transport>
[[gnu::cold]] std::exception_ptr give_up(Transport& wire, ledger& books) {
    std::exception_ptr thrown = std::current_exception();

    try {
        throw;
    } catch (const error& failure) {
        const bool blames_nobody = failure.ranks().empty();
        thrown = std::make_exception_ptr(
            blames_nobody ? books.fail_here(concat("failed in the middle of a call: ", cause_of(failure)))
                          : books.fail(failure));
    } catch (const std::exception& failure) {
        books.fail_here(concat("threw in the middle of a call: ", failure.what()));
    } catch (...) {
        books.fail_here("threw in the middle of a call");
    }
    if constexpr (watched_transport<Transport>) wire.abandon();
    return thrown;
}

}  // namespace tutti::detail

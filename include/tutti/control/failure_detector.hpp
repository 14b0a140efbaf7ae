// Decides whether calls that cannot move ever will, and if not, which ranks are at fault.
//
// It never sleeps, throws or reads a clock: stalled calls and the time go in, and status requests and a fault come out.
// The engine, the wait for a GPU and the watchdog each have one, and so does every rank of the tests' simulation.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tutti/control/blame.hpp"
#include "tutti/control/mismatch.hpp"
#include "tutti/control/status_query.hpp"
#include "tutti/core/lists.hpp"

namespace tutti::detail {

/// How long one call has been waiting, from its first sleep. A call that never sleeps is spared the clock.
struct wait_timer {
    duration timeout;
    /// None for a watch over work that may well be over, which must send nothing.
    std::optional<duration> pings_after = grace::first_ping;
    bool started = false;
    deadline limit{};
    deadline first_ping{};
    warning_schedule warning{};
    pause_detector pauses{};

    /// Starts it, the first time. Returns whether the process has been paused since the last, which does not count.
    bool update(instant now) {
        const clock::duration pause = pauses.pause_before(now);
        limit.postpone(pause);
        warning.next.postpone(pause);
        if (std::exchange(started, true)) return pause != clock::duration::zero();
        limit = deadline(timeout, now);
        if (pings_after) first_ping = deadline(std::min(timeout / 4, *pings_after), now);
        warning = {timeout, now};
        return false;
    }
};

struct stalled_call {
    enum class needs : std::uint8_t {
        listed_ranks,
        any_sender,     ///< a receive from any rank
        unknown_ranks,  ///< a library has it, and does not tell whom it waits for
    };

    const signature* call = nullptr;  ///< null for work on the GPUs
    wait_timer* timer = nullptr;
    needs waits_for = needs::listed_ranks;
    std::vector<int> awaited{};  ///< ascending
    // Those of them from which nothing more can come. The call has been tried once more since that was seen.
    std::vector<int> ended{};   ///< their processes have
    std::vector<int> closed{};  ///< only the link says so
    int tag = 0;                ///< of a receive by tag
    bool is_urgent = false;     ///< other ranks' failures and deaths count before the first ping too
    bool on_gpu = false;        ///< a kernel waits in it, so a rank's host may have come to it and not its GPU
    transit slowest{};

    /// Its number, or 0 for any other call.
    [[nodiscard]] std::uint64_t collective() const {
        return call != nullptr && !is_pair(call->kind) ? call->number : 0;
    }

    [[nodiscard]] std::string name() const {
        if (call == nullptr) return "work on the GPUs";
        return (waits_for == needs::any_sender ? "a receive from any rank" : call->name()) + name_tag(tag);
    }
};

class failure_detector {
public:
    /// `state` must outlive it.
    explicit failure_detector(const group_state& state) : state_(&state), members_(&state.members()) {}

    /// For a call that is about to begin: it cannot end if a rank that it needs has said goodbye without making it.
    /// While none has, this costs one load.
    [[nodiscard]] bool has_goodbyes() const { return members_->box().goodbye_count() > 0; }

    [[nodiscard]] std::optional<fault> check_goodbyes(const signature& call) {
        if (goodbyes_.size() != members_->box().goodbye_count()) goodbyes_ = members_->box().goodbyes();
        std::vector<int> gone;
        for (const auto& [rank, last] : goodbyes_) {
            const std::uint64_t paired = call.kind == call_kind::send ? last->finished.receives : last->finished.sends;
            const bool needed = is_pair(call.kind) ? rank == call.root : rank < members_->size();
            if (!needed || call.number <= (is_pair(call.kind) ? paired : last->finished.collectives)) continue;
            if (last->cause) return last->cause;  // the blame stays with the cause, and not with who passes it on
            add_in_order(gone, rank);
        }
        if (gone.empty()) return std::nullopt;
        const std::vector<int> dead = members_->dead();  // they may have met that first, in another group
        return dead.empty() ? blame(*state_, error_kind::left, gone, call.name())
                            : blame(*state_, error_kind::died, dead, call.name());
    }

    /// Evidence from the data path. After any, `poll` comes to a fault within some seconds, even with no calls.
    void report(const header_mismatch& seen, instant now) {
        if (!is_pair(seen.call.kind)) members_->box().differs_from = seen.peer;
        report(fault_of(seen, *members_), seen.call, now);
    }

    /// `seen` stands unless the ranks' records of that call tell more.
    void report(const fault& seen, const signature& differing, instant now) {
        reported_ = seen;
        if (!is_pair(differing.kind)) search_.emplace(*members_, differing.number, now);
    }

    /// A link or NCCL often reports a broken connection before the control connection tells who has died.
    void report(const fault& seen, std::string call, instant now) {
        reported_ = seen;
        search_.reset();
        inquiry_.emplace(purpose::explain, stalled_call{}, *members_, grace::slow_exit, now);
        explained_by_ = deadline(grace::explanation, now);
        reported_in_ = std::move(call);
    }

    /// Call it before each sleep, with all of a thread's calls, and again by `next_poll()` and within a second. Until a
    /// call has slept for a while it sends nothing and allocates nothing. `program_waits` is false where the calls go
    /// on in the background alone.
    [[nodiscard]] std::optional<fault> poll(std::span<const stalled_call> calls, instant now,
                                            bool program_waits = true) {
        next_poll_ = {};
        if (reported_) return resolve_report(now);
        bool looks = calls.empty() || search_ || inquiry_;
        for (const stalled_call& each : calls) {
            if (has_goodbyes() && each.call != nullptr && each.waits_for != needs::any_sender) {
                if (std::optional<fault> found = check_goodbyes(*each.call)) return found;
            }
            if (each.timer->update(now)) inquiry_.reset();  // the answers have had no time to come
            looks = has_passed(each.timer->first_ping, now) || looks || each.is_urgent || !each.ended.empty();
        }
        if (!looks) {
            probe_.reset();
            return std::nullopt;
        }
        if (std::optional<fault> heard = members_->box().peer_failure()) return heard;
        publish_waits(calls, program_waits);
        if (search_) {
            if (!search_->poll(now)) return poll_soon(now);
            if (std::optional<fault> found = std::exchange(search_, std::nullopt)->result()) return found;
        }
        return inquiry_ ? conclude(calls, now) : examine(calls, now);
    }

    /// Some call has moved.
    void note_progress() {
        death_counts_ = closed_counts_ = alone_counts_ = {};
        if (std::exchange(published_, false)) members_->box().note_wait(0, {});
    }

    [[nodiscard]] const deadline& next_poll() const { return next_poll_; }

    /// A wait that has become long (see `warning_schedule`), for the caller to log.
    [[nodiscard]] std::optional<fault> take_warning() { return std::exchange(warning_, std::nullopt); }

private:
    using needs = stalled_call::needs;

    enum class purpose : std::uint8_t { explain, name_the_dead, name_the_late, warn };

    /// A question to the whole group about one call.
    struct inquiry {
        inquiry(purpose to, const stalled_call& about, const group_members& members, duration time, instant now)
            : goal(to),
              timer(about.timer),
              call(about.name()),
              query(members, about.collective(), to == purpose::name_the_late, time, now) {}

        [[nodiscard]] bool is_about(const stalled_call& one) const { return one.timer == timer && one.name() == call; }

        purpose goal;
        const wait_timer* timer;
        std::string call;  ///< a later call's timer may have the same address
        status_query query;
    };

    /// If not, the next poll is due by then.
    bool has_passed(const deadline& time, instant now) {
        if (!time.passed(now)) next_poll_ = std::min(next_poll_, time);
        return time.passed(now);
    }

    /// Whether `time` has passed since this was first asked, with no progress in between.
    bool has_lasted(deadline& until, duration time, instant now) {
        if (until.endless()) until = deadline(time, now);
        return has_passed(until, now);
    }

    std::nullopt_t poll_soon(instant now) {
        next_poll_ = std::min(next_poll_, deadline(std::chrono::milliseconds(2), now));
        return std::nullopt;
    }

    std::optional<fault> resolve_report(instant now) {
        if (std::optional<fault> heard = members_->box().peer_failure()) return heard;
        if (search_)
            return search_->poll(now) ? search_->result().value_or(*reported_) : std::optional<fault>(poll_soon(now));
        if (!inquiry_ || inquiry_->goal != purpose::explain) return reported_;
        if (!inquiry_->query.poll(now, false)) return poll_soon(now);
        if (const std::vector<int> dead = members_->dead(); !dead.empty())
            return blame(*state_, error_kind::died, dead, reported_in_);
        return has_passed(explained_by_, now) ? reported_ : std::nullopt;
    }

    /// For ranks that ask. A receive that is merely posted is no reason for being late.
    void publish_waits(std::span<const stalled_call> calls, bool program_waits) {
        std::uint64_t collective = 0;
        std::vector<int> awaited;
        transit slowest;
        for (const stalled_call& each : calls) {
            if (each.call == nullptr) return;
            if (each.slowest.is_slower_than(slowest)) slowest = each.slowest;
            collective = std::max(collective, each.collective());
            for (const int peer : each.awaited) {
                if (program_waits || each.collective() != 0) add_in_order(awaited, peer);
            }
        }
        if (calls.empty()) return;
        members_->box().note_wait(collective, awaited, slowest);
        published_ = true;
    }

    /// Pings the ranks that the calls wait for, and returns those that have long given no answer.
    std::vector<int> ping(std::span<const stalled_call> calls, instant now) {
        std::uint64_t collective = 0;
        std::vector<int> watched;
        duration timeout = members_->longest_silence();
        for (const stalled_call& each : calls) {
            collective = std::max(collective, each.collective());
            timeout = std::min(timeout, each.timer->timeout);
            if (!each.timer->first_ping.passed(now)) continue;
            for (const int peer : each.awaited) add_in_order(watched, peer);
            for (int peer = 0; each.waits_for == needs::unknown_ranks && peer < members_->size(); ++peer) {
                if (members_->always_answers(peer)) add_in_order(watched, peer);
            }
        }
        if (watched.empty()) return {};
        if (!probe_) probe_.emplace(now);
        std::vector<int> silent = probe_->silent_among(*members_, watched, collective, timeout, now);
        next_poll_ = std::min(next_poll_, probe_->next_ping());
        return silent;
    }

    std::optional<fault> examine(std::span<const stalled_call> calls, instant now) {
        const std::vector<int> silent = ping(calls, now);
        for (const stalled_call& each : calls) {
            const auto ask = [&](purpose goal, duration time) {
                inquiry_.emplace(goal, each, *members_, time, now);
                return poll_soon(now);
            };
            if (lost_ranks(each, now) != nullptr || is_stopped_by_a_death(each, now))
                return ask(purpose::name_the_dead, grace::other_deaths);
            if (each.waits_for == needs::any_sender) {
                if (std::optional<fault> found = examine_any_sender(each, now)) return found;
                continue;
            }
            const bool is_opaque = each.waits_for == needs::unknown_ranks;
            const bool hears_nothing = std::any_of(silent.begin(), silent.end(),
                                                   [&](int peer) { return is_opaque || contains(each.awaited, peer); });
            if (!is_opaque && each.awaited.empty()) continue;  // it waits for another call of this rank's
            if (hears_nothing || has_passed(each.timer->limit, now)) return ask(purpose::name_the_late, grace::reply);
            // Only now: a search finds nothing, however often, if the rank that differs has stopped answering.
            if (const std::uint64_t number = each.timer->first_ping.passed(now) ? differing_call(each) : 0) {
                search_.emplace(*members_, number, now);
                return poll_soon(now);
            }
            if (is_opaque || !has_passed(each.timer->warning.next, now)) continue;
            each.timer->warning.advance(now);
            return ask(purpose::warn, std::min<duration>(grace::reply, each.timer->timeout / 4));
        }
        return std::nullopt;
    }

    /// Null while there are none.
    const std::vector<int>* lost_ranks(const stalled_call& call, instant now) {
        if (!call.ended.empty()) return &call.ended;
        return !call.closed.empty() && has_lasted(closed_counts_, grace::closed_link, now) ? &call.closed : nullptr;
    }

    /// A call that needs every rank can hardly be stalled for long after one has ended it, so any death counts then.
    bool is_stopped_by_a_death(const stalled_call& call, instant now) {
        const bool any_death_counts = call.waits_for != needs::listed_ranks || needs_every_rank(call.call->kind);
        return any_death_counts && !members_->dead().empty() && has_lasted(death_counts_, grace::death, now);
    }

    /// Calls that differ may send each other nothing, as when each rank waits for the other's broadcast. Returns the
    /// number of one that a ping has shown to differ, or 0.
    [[nodiscard]] std::uint64_t differing_call(const stalled_call& call) const {
        if (call.collective() == 0) return 0;
        const rank_status own = members_->box().own_status({0, call.collective()}, {});
        for (const int peer : call.awaited) {
            for (const signature& theirs : members_->box().status_of(peer).calls) {
                const signature* mine = own.call(theirs.number);
                if (mine != nullptr && !same_call(*mine, theirs, false)) return theirs.number;
            }
        }
        return 0;
    }

    std::optional<fault> examine_any_sender(const stalled_call& call, instant now) {
        int exhausted = 1;
        for (const auto& [rank, last] : members_->box().goodbyes()) {
            if (rank < members_->size() && last->finished.sends <= state_->finished(call_kind::recv, rank)) ++exhausted;
        }
        if (exhausted == members_->size() && has_lasted(alone_counts_, grace::own_message, now))
            return state_->own_fault(error_kind::left,
                                     concat("is in ", call.name(), ", but every other rank has left"));
        fault late = state_->own_fault(error_kind::timeout,
                                       concat("waited ", name_duration(call.timer->timeout), " in ", call.name()));
        late.call = call.name();
        if (has_passed(call.timer->limit, now)) return late;
        if (has_passed(call.timer->warning.next, now)) {
            call.timer->warning.advance(now);
            warning_ = late;
        }
        return std::nullopt;
    }

    /// The call that an inquiry is about may have moved on or ended meanwhile.
    std::optional<fault> conclude(std::span<const stalled_call> calls, instant now) {
        const auto call = std::find_if(calls.begin(), calls.end(),
                                       [&](const stalled_call& each) { return inquiry_->is_about(each); });
        if (call != calls.end() && !inquiry_->query.poll(now, call->call != nullptr)) return poll_soon(now);
        const purpose goal = inquiry_->goal;
        std::vector<rank_status> all = std::move(inquiry_->query.replies());
        inquiry_.reset();
        poll_soon(now);
        if (call == calls.end()) return std::nullopt;
        if (goal == purpose::name_the_dead) return name_the_dead(*call, now);
        if (call->waits_for == needs::listed_ranks && call->awaited.empty()) return std::nullopt;
        // By this call, and not by the rank's others.
        rank_status& own = all[static_cast<std::size_t>(members_->self())];
        own.awaited = call->awaited;
        own.stalled_in = call->collective();
        own.slowest = call->slowest;
        if (goal == purpose::name_the_late) return name_the_late(*call, all, now);
        // Of the ranks that sleep in one collective, the lowest logs the warning.
        const auto sleeps_here = [&](const rank_status& each) {
            return own.stalled_in != 0 && each.stalled_in == own.stalled_in;
        };
        if (std::none_of(all.begin(), all.begin() + members_->self(), sleeps_here)) {
            warning_ = blame_the_wait(*state_, all, call->name(), call->timer->timeout);
            warning_->kind = error_kind::timeout;
        }
        return std::nullopt;
    }

    std::optional<fault> name_the_dead(const stalled_call& call, instant now) {
        const std::vector<int>* lost = lost_ranks(call, now);
        if (lost == nullptr && !is_stopped_by_a_death(call, now)) return std::nullopt;
        if (lost != nullptr && !members_->has_ended(lost->front()))
            return blame(*state_, error_kind::connection, *lost, call.name());
        std::vector<int> dead = members_->dead();
        for (std::size_t i = 0; lost != nullptr && i < lost->size(); ++i) add_in_order(dead, (*lost)[i]);
        return blame(*state_, error_kind::died, dead, call.name());
    }

    /// Nothing if the call has time left, and whoever was silent has answered after all.
    std::optional<fault> name_the_late(const stalled_call& call, const std::vector<rank_status>& all, instant now) {
        if (std::optional<fault> difference = first_difference(all, *members_)) return difference;
        const std::vector<int> silent = ranks_where(members_->size(), [&](int peer) {
            return all[static_cast<std::size_t>(peer)].serial == 0 && members_->always_answers(peer) &&
                   !members_->has_ended(peer);
        });
        const bool is_opaque = call.waits_for == needs::unknown_ranks;
        const bool timed_out = call.timer->limit.passed(now);
        const late_ranks late = find_late_ranks(all, members_->self());
        const bool awaits_silent = std::any_of(silent.begin(), silent.end(),
                                               [&](int peer) { return is_opaque || contains(late.ranks, peer); });
        // The late may be waiting for the silent in another group, which their status does not show.
        if (awaits_silent || (timed_out && !silent.empty() && !late.in_a_cycle))
            return blame(*state_, error_kind::silent, silent, call.name());
        if (!timed_out) return std::nullopt;
        if (call.call == nullptr || (call.on_gpu && only_gpus_are_late(all, call.collective())))
            return name_the_late_gpus(all, call.timer->timeout);
        if (!is_opaque) return blame_the_wait(*state_, all, call.name(), call.timer->timeout);
        return fault{.kind = error_kind::timeout,
                     .ranks = members_->to_world(counting(members_->size())),
                     .text = concat(call.name(), " waited ", name_duration(call.timer->timeout),
                                    " in the library's own collective, which does not tell for whom")};
    }

    [[nodiscard]] bool only_gpus_are_late(const std::vector<rank_status>& all, std::uint64_t collective) const {
        return !find_late_gpus(all, members_->self()).empty() &&
               std::all_of(all.begin(), all.end(), [&](const rank_status& each) { return each.reached >= collective; });
    }

    [[nodiscard]] fault name_the_late_gpus(const std::vector<rank_status>& all, duration waited) const {
        const std::vector<int> late = find_late_gpus(all, members_->self());
        if (!late.empty())
            return {
                .kind = error_kind::timeout,
                .ranks = members_->to_world(late),
                .action = concat("kept work on the GPUs waiting for ", name_duration(waited),
                                 "\nIts GPU is outside tutti's calls: work ahead of them has not ended, or the program "
                                 "has not launched the graph that holds them.")};
        return {
            .kind = error_kind::timeout,
            .ranks = members_->to_world(counting(members_->size())),
            .text = concat("waited ", name_duration(waited),
                           " for GPU work, and no GPU is known to be late\nNCCL or a link is stuck. NCCL_DEBUG=INFO "
                           "may tell which.")};
    }

    const group_state* state_;
    const group_members* members_;
    std::vector<std::pair<int, const goodbye*>> goodbyes_;
    std::optional<liveness_probe> probe_;
    std::optional<inquiry> inquiry_;
    std::optional<mismatch_search> search_;
    std::optional<fault> reported_;
    std::string reported_in_;
    std::optional<fault> warning_;
    deadline next_poll_;
    deadline explained_by_;
    deadline death_counts_;
    deadline closed_counts_;
    deadline alone_counts_;
    bool published_ = false;
};

}  // namespace tutti::detail

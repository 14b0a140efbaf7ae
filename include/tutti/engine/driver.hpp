// The one step that moves calls, for a blocking call and for the progress engine alike.
//
// When nothing moves it spins, then yields, then sleeps. Before each sleep it shows the calls to the failure detector.
#pragma once

#include <sched.h>
#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "tutti/control/failure_detector.hpp"
#include "tutti/engine/execution.hpp"
#include "tutti/engine/single_round.hpp"
#include "tutti/engine/yield_backoff.hpp"
#include "tutti/os/doorbell.hpp"

namespace tutti::detail {

/// A receive that no message has matched yet. Its peer may be `any_source`.
struct unmatched_receive {
    signature id;
    wait_timer* timer;
    int tag;
};

/// One thread at a time uses it. After any exception from it, call `give_up`.
class driver {
public:
    struct wait_policy {
        bool spins;                 ///< spinning only steals time from the awaited rank where the two may share a core
        deadline wake{};            ///< the latest time to return
        bool program_waits = true;  ///< false where the calls go on in the background alone
        std::span<const unmatched_receive> unmatched{};
    };

    /// How long a call may wait on the short way.
    enum class patience : std::uint8_t { none, spin, yield };

    driver(link_table& links, group_state& state) : links_(&links), state_(&state), detector_(state) {
        for (stalled_call& each : stalled_) each.awaited.reserve(static_cast<std::size_t>(links.size()));
    }

    /// Collectives run one at a time, and share one workspace. A call goes on record once its first pieces are on their
    /// way, which hides the time that it takes.
    void begin(execution& call, workspace* own_memory = nullptr) {
        state_->throw_if_failed();
        if (detector_.has_goodbyes()) require_possible(call.id());
        call.begin(own_memory != nullptr ? *own_memory : memory_);
        record(call.id());
    }

    /// Takes a call as far as `single_round` gets it, which may be nowhere. Returns whether it has ended.
    bool try_single_round(const call& what, const plan& how, issued_call& issued, const wait_policy& policy,
                          patience most) {
        shm_link* const via = links_->shared_memory_alone();
        if (via == nullptr || how.delegated || !how.steps->is_single_round() || detector_.has_goodbyes()) return false;
        int spins_left = most == patience::none ? 0 : most_spins;
        // Once the other ranks on a shared core have all sent, they can only wait too.
        const auto spin = [&](int times) {
            if (spins_left < times || !(policy.spins || via->is_last_to_send_on_core(issued.way))) return false;
            for (spins_left -= times; times > 0; --times) relax();
            return true;
        };
        const auto yield = [&] {
            if (most != patience::yield || !try_yield(policy, true)) return false;
            if (issued.way == lane::collective) via->prefetch_slots(issued.way);
            return true;
        };
        single_round round(*via, what, *how.steps, issued);
        // Each look at a full queue takes a line from its reader, so that gets the time to read several pieces. The
        // reader may be waiting to send as well, so a sender soon goes the long way, which also receives.
        if (!round.send([&] { return spin(64); })) return false;
        record(issued.id);
        memory_.fit(*how.steps, false);
        if (!round.receive(*state_, memory_, [&] { return spin(1) || yield(); })) return false;
        note_progress();
        state_->finish(issued.id);
        return true;
    }

    /// Tries each call once, and waits a little if none moves. Returns whether any did.
    bool step(std::span<execution* const> calls, const wait_policy& policy) {
        bool moved = false;
        for (execution* each : calls) {
            if (!each->advance()) continue;
            moved = true;
            if (each->done()) state_->finish(each->id());
        }
        if (moved) {
            note_progress();
        } else if (policy.spins && polls_ < most_spins) {
            ++polls_;
            relax();
        } else {
            wait_longer(calls, policy);
        }
        return moved;
    }

    void note_progress() {
        polls_ = 0;
        if (stage_ != stage::awake) end_wait();
    }

    /// Ends the group for this rank after the exception being handled, and returns what to throw: the user's own
    /// exception if their operator threw one, else the error that every later call throws too.
    [[gnu::cold, gnu::noinline]] std::exception_ptr give_up() {
        std::exception_ptr thrown = std::current_exception();
        try {
            throw;
        } catch (const header_mismatch& seen) {
            detector_.report(seen, clock::now());
            thrown = std::make_exception_ptr(await_fault(fault_of(seen, state_->members())));
        } catch (const error& failure) {
            thrown = std::make_exception_ptr(explain(failure));
        } catch (const std::exception& failure) {
            state_->fail_here(error_kind::aborted, concat("threw in the middle of a call: ", failure.what()));
        } catch (...) {
            state_->fail_here(error_kind::aborted, "threw in the middle of a call");
        }
        note_progress();
        links_->abandon();
        return thrown;
    }

private:
    enum class stage : std::uint8_t { awake, yielding, slept, ticket_taken };

    static constexpr int most_spins = 512;
    static constexpr std::chrono::milliseconds longest_yield{2};
    static constexpr std::chrono::milliseconds first_sleep{1};  // see `doorbell`

    void record(const signature& call) {
        state_->record(call);
        if (call.number % 64 == 0) take_in_control_messages();
    }

    /// A rank that is always the last to come never waits, and a link may take them in only then.
    [[gnu::noinline]] void take_in_control_messages() { links_->progress(state_->bell()); }

    [[gnu::noinline]] void require_possible(const signature& call) {
        const std::optional<fault> found = detector_.check_goodbyes(call);
        if (!found) return;
        state_->record(call);
        throw state_->fail(*found);
    }

    [[gnu::noinline]] void wait_longer(std::span<execution* const> calls, const wait_policy& policy) {
        const std::chrono::nanoseconds longest = links_->progress(state_->bell());
        const auto is_collective = [](const execution* each) { return !is_pair(each->id().kind); };
        if (try_yield(policy, policy.program_waits || std::any_of(calls.begin(), calls.end(), is_collective))) return;
        stage_ != stage::ticket_taken ? prepare_to_sleep(calls, policy) : sleep(policy, longest);
    }

    /// Returns false once it is time to sleep instead.
    [[gnu::noinline]] bool try_yield(const wait_policy& policy, bool is_stalled) {
        const instant now = clock::now();
        count_wait(now, is_stalled);
        // A rank with a core to itself would be woken on its waker's, and background work yields to its own program.
        const bool backs_off = !policy.spins && policy.program_waits;
        if (stage_ == stage::awake) {
            stage_ = stage::yielding;
            yield_until_ = backs_off && !yields_.allows(now) ? deadline::at_once() : deadline(longest_yield, now);
        }
        if (stage_ != stage::yielding || yield_until_.passed(now)) return false;
        sched_yield();
        if (backs_off) yields_.record(now, clock::now());
        return true;
    }

    [[gnu::noinline]] void end_wait() {
        count_wait(clock::now(), false);
        if (std::exchange(stage_, stage::awake) > stage::yielding) detector_.note_progress();
    }

    /// A wait that ends while the rank spins is spared the clock, and is too short to matter.
    [[gnu::noinline]] void count_wait(instant now, bool goes_on) {
        const std::chrono::nanoseconds time = now - std::exchange(counted_until_, now);
        // A longer gap was a pause of this rank's, for which the others wait.
        if (state_->is_stalled() && time < longest_gap)
            state_->related()->activity.waited_nanoseconds += static_cast<std::uint64_t>(time.count());
        state_->set_stalled(goes_on);
    }

    /// The caller then tries once more. So a rank that is found to be gone here has had all its data looked at before
    /// the detector hears of it.
    void prepare_to_sleep(std::span<execution* const> calls, const wait_policy& policy) {
        const std::uint32_t last_ticket = std::exchange(ticket_, state_->bell().take_ticket());
        fresh_ticket_ = stage_ == stage::yielding || ticket_ != last_ticket;
        stage_ = stage::ticket_taken;
        stalled_count_ = 0;
        for (execution* each : calls) {
            if (each->done()) continue;
            each->release_borrowed();
            stalled_call& stalled = add_stalled(each->id(), each->timer());
            if (each->in_library()) stalled.waits_for = stalled_call::needs::unknown_ranks;
            each->watch([&](int peer) { add_awaited(stalled, peer); });
        }
        for (const auto& [id, timer, tag] : policy.unmatched) {
            stalled_call& stalled = add_stalled(id, *timer, tag);
            const auto watch = [&](int peer) { return links_->of(peer).watch({lane::pair, peer}, direction::in); };
            if (id.root != any_source) {
                add_awaited(stalled, watch(id.root));
                continue;
            }
            stalled.waits_for = stalled_call::needs::any_sender;
            for (int peer = 0; peer < links_->size(); ++peer) watch(peer);
        }
    }

    /// The entries keep their memory, since a short sleep is ordinary.
    stalled_call& add_stalled(const signature& call, wait_timer& timer, int tag = 0) {
        if (stalled_count_ == stalled_.size()) stalled_.emplace_back();
        stalled_call& next = stalled_[stalled_count_++];
        next.call = &call;
        next.timer = &timer;
        next.tag = tag;
        next.waits_for = stalled_call::needs::listed_ranks;
        next.awaited.clear();
        next.ended.clear();
        next.closed.clear();
        next.slowest = {};
        return next;
    }

    void add_awaited(stalled_call& call, int peer) {
        const group_members& members = state_->members();
        const bool ended = members.has_ended(peer);
        const link_state from = links_->state(peer);
        add_in_order(call.awaited, peer);
        if (const transit seen = links_->of(peer).in_transit(peer); seen.is_slower_than(call.slowest)) {
            call.slowest = seen;
            call.slowest.peer = peer;
        }
        if (ended && (from == link_state::immediate || from == link_state::closed)) add_in_order(call.ended, peer);
        if (from == link_state::closed ||
            (ended && from == link_state::unknown && members.box().goodbye_of(peer) == nullptr))
            add_in_order(call.closed, peer);
    }

    void sleep(const wait_policy& policy, std::chrono::nanoseconds longest) {
        stage_ = stage::slept;
        state_->throw_if_failed();
        // With no thread of tutti's, a program that polls leaves gaps that are no pause.
        for (std::size_t i = 0; i < stalled_count_ && !policy.wake.endless() && !links_->allows_thread(); ++i)
            stalled_[i].timer->pauses = {};
        if (const std::optional<fault> found =
                detector_.poll(std::span(stalled_).first(stalled_count_), clock::now(), policy.program_waits))
            throw state_->fail(*found);
        if (const std::optional<fault> late = detector_.take_warning())
            state_->warn(fault_wording(*late, state_->members()).as_warning());
        if (longest.count() == 0) return static_cast<void>(sched_yield());
        if (fresh_ticket_) longest = std::min<std::chrono::nanoseconds>(longest, first_sleep);
        state_->bell().sleep(ticket_, std::min(policy.wake, detector_.next_poll()).left(longest));
    }

    /// A rank that a link blames may have a better explanation on its way.
    error explain(const error& failure) {
        const fault seen = state_->fault_from(failure, "failed in the middle of a call: ");
        const group_members& members = state_->members();
        const std::vector<int> blamed = members.from_world(seen.ranks);
        if (state_->failed() || blamed.empty() || blamed[0] == members.self() || !members.at(blamed[0]).control)
            return state_->fail(seen);
        detector_.report(seen, "a call", clock::now());
        return await_fault(seen);
    }

    error await_fault(const fault& otherwise) {
        try {
            while (!state_->failed()) {
                const std::uint32_t ticket = state_->bell().take_ticket();
                links_->progress(state_->bell());
                if (const std::optional<fault> found = detector_.poll({}, clock::now())) return state_->fail(*found);
                state_->bell().sleep(ticket, detector_.next_poll().left(std::chrono::milliseconds(2)));
            }
        } catch (const error&) {  // NOLINT(bugprone-empty-catch): the links have broken too
        }
        return state_->fail(otherwise);
    }

    link_table* links_;
    group_state* state_;
    workspace memory_;
    int polls_ = 0;
    stage stage_ = stage::awake;
    bool fresh_ticket_ = false;
    std::uint32_t ticket_ = 0;
    deadline yield_until_;
    yield_backoff yields_;
    instant counted_until_;
    std::vector<stalled_call> stalled_ = std::vector<stalled_call>(2);
    std::size_t stalled_count_ = 0;
    failure_detector detector_;
};

}  // namespace tutti::detail

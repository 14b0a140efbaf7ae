// Whole jobs on a clock of their own: the real failure detector and agreement of every rank, over a made-up network.
//
// Each rank makes all-reduces, which end once it has heard from all others. When its group fails it shrinks, and goes
// on. A job may try once to grow, with the vote and the barrier of `grow`; the start-up before those is not simulated.
#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <random>
#include <tutti/control/agreement.hpp>
#include <tutti/control/failure_detector.hpp>

namespace test::simulation {

using namespace std::chrono_literals;
using namespace tutti::detail;
using tutti::duration;
using tutti::error_kind;

inline constexpr duration never = 1000h;

struct period {
    duration from = never;
    duration until = never;

    [[nodiscard]] bool covers(duration time) const { return from <= time && time < until; }
};

struct rank_script {
    duration dies_at = never;
    period frozen{};       ///< no thread of it runs
    period computes{};     ///< its program makes no call, and its control thread answers
    bool differs = false;  ///< its second call has another length
    int side = 0;          ///< of the partition
    int host = 0;
    bool fails_to_start = false;  ///< the larger world
};

/// From then on, the two ranks' connections are reset and their dials refused.
struct cut {
    int one;
    int other;
    duration at;
};

struct script {
    std::vector<rank_script> ranks;
    duration timeout = 30min;
    period partition{};  ///< messages between the sides wait for its end
    duration longest_delay = 1ms;
    duration step = 100ms;    ///< from one call to the next
    duration ends_at = 2s;    ///< a rank stops at its first call after this
    bool only_waits = false;  ///< in the second call nobody sends, as when each expects another's broadcast
    std::vector<cut> cuts{};
    bool exits = false;  ///< a rank's process ends once it has finished or been left out, and says nothing of it
    int newcomers = 0;   ///< the last of `ranks`
    duration grows_at = never;
};

struct failure {
    duration at;
    fault cause;
};

/// All ranks are world ranks.
struct rank_history {
    std::vector<failure> failures;
    std::vector<failure> warnings;
    std::vector<std::vector<int>> groups;         ///< those in which it has ended a call
    std::vector<std::vector<int>> larger_groups;  ///< the same, once it has gone over to the larger world
    bool went_on_without_growing = false;
    bool finished = false;
    bool excluded = false;
};

class job {
public:
    job(script given, unsigned seed)
        : script_(std::move(given)), random_(seed), arrivals_(script_.ranks.size() * script_.ranks.size()) {
        const int size = static_cast<int>(script_.ranks.size());
        for (int self = 0; self < size; ++self) ranks_.push_back(std::make_shared<rank>(*this, self, size));
        for (const auto& each : ranks_) each->start();
        for (int self = 0; self < size; ++self) at(plan_of(self).dies_at, [this, self] { end_process(self); });
        for (const cut& each : script_.cuts) {
            at(each.at, [this, each] {
                refuse(each.one, each.other);
                refuse(each.other, each.one);
            });
        }
    }

    /// Until nothing is left to happen, or `never`.
    std::vector<rank_history> run() {
        while (!events_.empty() && events_.begin()->first < never) {
            const auto next = events_.extract(events_.begin());
            time_ = next.key();
            next.mapped()();
        }
        std::vector<rank_history> all;
        for (const auto& each : ranks_) all.push_back(each->history);
        return all;
    }

private:
    class rank final : public control_transport, proposed_group {
    public:
        rank(job& all, int self, int size)
            : job_(&all),
              self_(self),
              size_(size),
              dispatcher_(static_cast<std::size_t>(size), std::make_shared<doorbell>()) {}

        void start() {
            const int members = size_ - job_->script_.newcomers;
            if (self_ >= members) return;
            begin_line(members_of(0, counting(members)));
        }

        void make_larger_world(const std::vector<int>& ranks) {
            larger_ = members_of(1, ranks);
            if (!state_) go_over();
        }

        void send(int peer, const control_message& message) override {
            job_->carry(self_, peer, [bytes = message.encode(), from = self_](rank& to) {
                if (const auto answer = to.dispatcher_.deliver(control_message::decode(bytes), to.now()))
                    to.send(from, *answer);
            });
        }

        void tell_neighbours(control_message::subject about, const std::string& content) override {
            for (int peer = 0; peer < size_; ++peer) {
                if (peer != self_ && job_->are_neighbours(self_, peer)) send(peer, {0, self_, about, content});
            }
        }

        [[nodiscard]] control_dispatcher& dispatcher() const override { return dispatcher_; }
        [[nodiscard]] bool has_thread() const override { return true; }

        /// As the program's thread does when it wakes.
        void poll() {
            if (!state_ || history.finished || history.excluded) return;
            if (!in_call_ && !shrinks_) begin_call();
            if (in_call_) continue_call();
            if (shrinks_) continue_shrink();
            if (job_->script_.exits && (history.finished || history.excluded)) {
                job_->script_.ranks[static_cast<std::size_t>(self_)].dies_at = job_->time_;
                job_->end_process(self_);
            }
        }

        rank_history history;

    private:
        [[nodiscard]] instant now() const {
            return instant() + 1h + std::chrono::duration_cast<clock::duration>(job_->time_);
        }
        [[nodiscard]] std::vector<int> world_ranks() const {
            return state_->members().to_world(counting(state_->members().size()));
        }

        /// An earlier alarm stands.
        void wake_at(duration time) {
            if (alarm_ > job_->time_ && alarm_ <= time) return;
            job_->on_rank(self_, alarm_ = time, [](rank& /*this one*/) {});
        }

        group_members members_of(std::uint64_t id, const std::vector<int>& ranks) {
            std::vector<member> all;
            all.reserve(ranks.size());
            for (const int peer : ranks) all.push_back({peer, "", {std::shared_ptr<void>(), this}, peer});
            return {id, all, static_cast<int>(std::ranges::find(ranks, self_) - ranks.begin())};
        }

        void begin_line(group_members first) {
            enter(std::move(first));
            agreement_.emplace(state_->members());
            wake_at(job_->time_);
        }

        void go_over() {
            if (state_) agreement_->enter_growth(now()), state_->leave(now());
            begin_line(*std::exchange(larger_, std::nullopt));
            stage_ = stage::larger;
        }

        void drop_larger_world() {
            if (stage_ != stage::larger) stage_ = stage::first;
            if (!larger_) return;
            group_state(*larger_, tutti::log_level::off, std::make_shared<related_groups>()).leave(now());
            larger_.reset();
        }

        /// `all` is what every rank's piece has said. Returns whether the call was a part of growing.
        bool continue_growth(bool all) {
            if (stage_ == stage::barrier) return go_over(), true;
            if (stage_ == stage::vote) {
                stage_ = stage::barrier;
                all ? agreement_->note_growth_prepared() : drop_larger_world();
                return true;
            }
            if (!all) return false;
            job_->make_larger_world(world_ranks());
            stage_ = stage::vote;
            return true;
        }

        void enter(group_members members) {
            detector_.reset();
            state_ = std::make_unique<group_state>(std::move(members), tutti::log_level::off,
                                                   std::make_shared<related_groups>());
            detector_.emplace(*state_);
        }

        void begin_call() {
            const rank_script& own = job_->plan_of(self_);
            const duration due = own.computes.covers(job_->time_) ? own.computes.until : next_call_;
            if (job_->time_ < due) return wake_at(due);
            call_ = {.block_bytes = 4, .kind = call_kind::all_reduce};
            state_->issue(call_);
            if (own.differs && state_->members().id() == 0 && call_.number == 2) call_.block_bytes = 8;
            state_->members().box().recorder.add(call_);
            timer_ = {job_->script_.timeout};
            in_call_ = true;
            if (job_->script_.only_waits && state_->members().id() == 0 && call_.number == 2) return;
            began_after_growth_ = job_->has_made_larger_world_;
            const bool wants_growth = job_->time_ >= job_->script_.grows_at && !began_after_growth_;
            const piece sent{call_.block_bytes, job_->time_ >= job_->script_.ends_at,
                             stage_ == stage::vote ? !own.fails_to_start : wants_growth};
            // Where a job grows, a call may end on some ranks and not on others.
            const duration lost_from = job_->script_.newcomers > 0 ? own.dies_at : never;
            for (const int peer : world_ranks())
                job_->carry(self_, peer,
                            [key = std::tuple(state_->members().id(), call_.number, self_), sent, lost_from](rank& to) {
                                if (to.job_->time_ < lost_from) to.pieces_[key] = sent;
                            });
        }

        void continue_call() {
            const group_members& members = state_->members();
            stalled_call stalled{&call_, &timer_};
            bool is_last = true;
            bool grows = true;
            for (int peer = 0; peer < members.size() && !reported_; ++peer) {
                const auto found = pieces_.find({members.id(), call_.number, members.at(peer).world_rank});
                if (found == pieces_.end()) {
                    stalled.awaited.push_back(peer);
                    if (members.has_ended(peer)) stalled.ended.push_back(peer);
                } else if (found->second.bytes != call_.block_bytes) {
                    reported_ = true;
                    detector_->report(
                        header_mismatch{call_, {{}, 0, call_.block_bytes}, peer, {{}, 0, found->second.bytes}}, now());
                } else {
                    is_last = is_last && found->second.is_last;
                    grows = grows && found->second.grows;
                }
            }
            if (stalled.awaited.empty() && !reported_) return end_call(is_last, grows);
            if (const std::optional<fault> found = detector_->poll({&stalled, 1}, now())) return fail(*found);
            if (const std::optional<fault> late = detector_->take_warning())
                history.warnings.push_back({job_->time_, *late});
            // Every message wakes the rank, so the detector's shortest intervals would only cost time.
            wake_at(job_->time_ + std::max<duration>(detector_->next_poll().left(1s, now()), 20ms));
        }

        void end_call(bool is_last, bool grows) {
            state_->finish(call_);
            detector_->note_progress();
            in_call_ = false;
            if (continue_growth(grows)) return job_->on_rank(self_, job_->time_, [](rank& /*this one*/) {});
            auto& groups = stage_ == stage::larger ? history.larger_groups : history.groups;
            if (groups.empty() || groups.back() != world_ranks()) groups.push_back(world_ranks());
            if (stage_ == stage::first && began_after_growth_) history.went_on_without_growing = true;
            history.finished = is_last;
            if (is_last) return job_->script_.exits ? void() : state_->leave(now());
            wake_at(next_call_ = job_->time_ + job_->script_.step);
        }

        void fail(const fault& cause) {
            state_->fail(cause, now());
            history.failures.push_back({job_->time_, cause});
            in_call_ = reported_ = false;
            history.excluded = self_ >= size_ - job_->script_.newcomers && history.larger_groups.empty();
            if (history.excluded) return agreement_->withdraw(now());  // its `join` has not returned
            shrinks_ = true;
            agreement_->begin(agreement_->members().from_world(cause.ranks), job_->script_.timeout, {}, now());
        }

        void continue_shrink() {
            using enum membership_agreement::outcome;
            const auto reached = agreement_->poll(*this, now());
            if (reached == open) return wake_at(job_->time_ + 500ms);
            shrinks_ = false;
            history.excluded = reached != agreed;
            if (history.excluded) return drop_next(), drop_larger_world(), agreement_->withdraw(now());
            if (agreement_->growth() == growth_stage::none) {
                drop_larger_world();
                enter(*next_);
            } else {
                go_over();
            }
            next_.reset();
            is_ready_ = false;
            wake_at(next_call_ = job_->time_ + job_->script_.step);
        }

        void drop_next() {
            if (std::exchange(is_ready_, false)) {
                group_state dropped(*next_, tutti::log_level::off, std::make_shared<related_groups>());
                dropped.fail(dropped.own_fault(error_kind::aborted, "had to start its shrink() again"), now());
            }
            next_.reset();
        }

        void reset(std::uint64_t id, const std::vector<int>& ranks) override {
            drop_next();
            next_.emplace(agreement_->members().subset(id, ranks));
        }

        /// As with shared memory, the first rank sends the rest what they need.
        bool try_connect() override {
            for (int peer = 1; next_->self() == 0 && peer < next_->size(); ++peer) next_->offer_memory(peer, {});
            return is_ready_ = next_->self() == 0 || next_->box().take_memory(0).has_value();
        }

        struct piece {
            std::uint64_t bytes;
            bool is_last;
            bool grows;
        };

        enum class stage : std::uint8_t { first, vote, barrier, larger };

        job* job_;
        int self_;
        int size_;
        mutable control_dispatcher dispatcher_;
        std::unique_ptr<group_state> state_;
        std::optional<failure_detector> detector_;
        std::optional<membership_agreement> agreement_;
        std::optional<group_members> next_;
        std::optional<group_members> larger_;
        std::map<std::tuple<std::uint64_t, std::uint64_t, int>, piece> pieces_;  // by group, call and sender
        signature call_;
        wait_timer timer_{};
        duration next_call_{};
        duration alarm_{};
        stage stage_ = stage::first;
        bool began_after_growth_ = false;
        bool in_call_ = false;
        bool reported_ = false;
        bool shrinks_ = false;
        bool is_ready_ = false;
    };

    [[nodiscard]] const rank_script& plan_of(int self) const { return script_.ranks[static_cast<std::size_t>(self)]; }

    void make_larger_world(std::vector<int> ranks) {
        if (std::exchange(has_made_larger_world_, true)) return;
        const int size = static_cast<int>(ranks_.size());
        for (int newcomer = size - script_.newcomers; newcomer < size; ++newcomer) ranks.push_back(newcomer);
        for (const int each : ranks) ranks_[static_cast<std::size_t>(each)]->make_larger_world(ranks);
    }

    void at(duration time, std::function<void()> event) { events_.emplace(time, std::move(event)); }

    /// As soon as the rank runs, unless it has died. Its program then wakes.
    void on_rank(int self, duration time, std::function<void(rank&)> event) {
        if (plan_of(self).frozen.covers(time)) time = plan_of(self).frozen.until;
        at(time, [this, self, event = std::move(event)] {
            if (time_ >= plan_of(self).dies_at) return;
            rank& own = *ranks_[static_cast<std::size_t>(self)];
            event(own);
            own.poll();
        });
    }

    [[nodiscard]] bool are_neighbours(int one, int other) const { return plan_of(one).host == plan_of(other).host; }

    [[nodiscard]] bool is_cut(int one, int other, duration time) const {
        return std::ranges::any_of(script_.cuts, [&](const cut& each) {
            return std::minmax(each.one, each.other) == std::minmax(one, other) && time >= each.at;
        });
    }

    /// `self` gives up on `peer`, with no proof.
    void refuse(int caller, int called) {
        on_rank(caller, time_ + 400ms, [called](rank& own) { own.dispatcher().mark_ended(called, false); });
    }

    /// A neighbour sees it, and tells the other hosts. Those read what has come from the rank itself before they act on
    /// that, but what is still on its way may be lost.
    void end_process(int self) {
        const int size = static_cast<int>(ranks_.size());
        const auto witness = [this, self, size](int neighbour, rank& its) {
            its.dispatcher().mark_ended(self);
            for (int far = 0; far < size; ++far) {
                if (are_neighbours(self, far)) continue;
                carry(neighbour, far, [self, proves = its.dispatcher().may_vouch(self, far)](rank& to) {
                    to.dispatcher().mark_ended(self, proves);
                });
            }
        };
        for (int peer = 0; peer < size; ++peer) {
            if (are_neighbours(self, peer)) {
                carry(self, peer, [witness, peer](rank& to) { witness(peer, to); });
            } else {
                carry(self, peer, [this, self, peer](rank& /*to*/) { refuse(peer, self); });
            }
        }
    }

    /// After a random delay, and in order between any two ranks.
    void carry(int from, int to, std::function<void(rank&)> event) {
        duration& last = arrivals_[(static_cast<std::size_t>(from) * ranks_.size()) + static_cast<std::size_t>(to)];
        last = std::max(last,
                        time_ + (from == to ? 0 : std::uniform_real_distribution()(random_)) * script_.longest_delay);
        if (plan_of(from).side != plan_of(to).side && script_.partition.covers(last)) last = script_.partition.until;
        if (is_cut(from, to, last)) return;
        on_rank(to, last, [from, event = std::move(event)](rank& own) {
            if (!own.dispatcher().has_ended(from)) event(own);
        });
    }

    script script_;
    std::mt19937 random_;
    std::vector<std::shared_ptr<rank>> ranks_;
    std::vector<duration> arrivals_;
    std::multimap<duration, std::function<void()>> events_;
    duration time_{};
    bool has_made_larger_world_ = false;
};

}  // namespace test::simulation

#pragma once

#include <algorithm>
#include <array>
#include <exception>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "tutti/core/options.hpp"
#include "tutti/engine/background.hpp"
#include "tutti/engine/call.hpp"
#include "tutti/engine/execution.hpp"
#include "tutti/engine/waiter.hpp"
#include "tutti/health/ledger.hpp"
#include "tutti/plan/planner.hpp"

namespace tutti::detail {

/// A send and a receive have one each; any other call has only the first.
using completions = std::array<std::shared_ptr<completion>, 2>;

/// Plans, numbers and runs the calls of one rank of one group.
template <class Transport>
class engine {
public:
    [[gnu::cold]] engine(Transport wire, const group_shape& shape, group_links links, const options& settings)
        : books_(shape.rank, shape.size, std::move(links)),
          wire_(std::move(wire)),
          plans_(shape, settings),
          timeout_(settings.timeout),
          processor_(best_instruction_set()),
          later_(std::make_unique<background<Transport>>(wire_, books_, shape.crowded)) {}

    engine(const engine&) = delete;
    engine& operator=(const engine&) = delete;

    [[gnu::cold]] ~engine() {
        later_.reset();
        books_.leave();
    }

    /// On the caller's thread. With nothing in the background, it takes no lock and allocates nothing.
    void run(const call& what) {
        if (!later_->idle()) return finish({start(what, nullptr)});
        const plan& how = plan_for(what);
        execution<Transport> now(wire_, room_, what, how, issue(what), timeout_);
        drive(std::array{&now});
    }

    /// Where `receive` is in place, it overwrites only what `send` is done with.
    void run(const call& send, const call& receive) {
        if (!later_->idle()) return finish(start(send, receive));
        const plan& send_plan = plan_for(send);
        const std::shared_ptr<const program> kept = send_plan.steps;  // the next plan may evict it
        execution<Transport> out(wire_, room_, send, send_plan, issue(send), timeout_);
        execution<Transport> in(wire_, room_, receive, plan_for(receive), issue(receive), timeout_);
        if (receive.shape.in_place) in.trail(out);
        drive(std::array{&out, &in});
    }

    std::shared_ptr<completion> start(const call& what, std::shared_ptr<const void> kept_alive) {
        const auto next = make_job(what);
        next->kept_alive = std::move(kept_alive);
        later_->submit(next);
        return next;
    }

    completions start(const call& send, const call& receive) {
        const auto out = make_job(send);
        const auto in = make_job(receive);
        if (receive.shape.in_place) in->run.trail(out->run);
        in->kept_alive = out;
        later_->submit(out);
        later_->submit(in);
        return {out, in};
    }

    /// Runs a step that the other ranks count on, so that they learn of its failure too.
    template <class Step>
    auto or_fail_group(Step step) {
        try {
            return step();
        } catch (const error& failure) {
            if (!failure.ranks().empty()) throw books_.fail(failure);
            const int rank = shape().rank;
            throw books_.fail(error(concat(books_.name({rank}), " ", cause_of(failure)), {rank}));
        }
    }

    /// `change` gets the transport while no call is using it.
    template <class Change>
    void with_transport(Change change) {
        later_->pause_for([&] { change(wire_); });
    }

    void abort() { later_->abort(" called abort()"); }

    [[nodiscard]] const group_shape& shape() const { return plans_.shape(); }
    [[nodiscard]] instruction_set processor() const { return processor_; }
    [[nodiscard]] duration timeout() const { return timeout_; }
    void set_timeout(duration timeout) { timeout_ = timeout; }
    ledger& books() { return books_; }

    /// Where the next call's counts go. Kept here so that a repeated call allocates nothing for them.
    block_counts& counts() { return counts_; }

private:
    using job = typename background<Transport>::job;

    struct proof {
        form_writer write;
        int root;
        friend bool operator==(const proof&, const proof&) = default;
    };

    /// Proving takes time that grows with the square of the ranks.
    static constexpr int most_ranks_proved = 64;

    const plan& plan_for(const call& what) {
        books_.throw_if_failed();
        try {
            if (what.prove != nullptr) require_proof(what);
            return plans_.plan_for(what.shape, counts_);
        } catch (const error& flaw) {
            throw reported_by(shape().rank, error(concat("the algorithm for ", name_of(what.shape.kind), " on ",
                                                         shape().size, " ranks is wrong: ", cause_of(flaw))));
        }
    }

    [[gnu::cold]] void require_proof(const call& what) {
        const proof wanted{what.shape.algorithm->form(what.shape.kind), what.shape.root};
        if (shape().size > most_ranks_proved || std::find(proved_.begin(), proved_.end(), wanted) != proved_.end())
            return;
        what.prove(wanted.write, what.shape.kind, shape().size, wanted.root);
        proved_.push_back(wanted);
    }

    call_id issue(const call& what) { return books_.issue(what.shape.kind, what.shape.root); }

    std::shared_ptr<job> make_job(const call& what) {
        const plan& how = plan_for(what);
        later_->start_worker();
        return std::make_shared<job>(wire_, room_, what, how, issue(what), timeout_);
    }

    void finish(const completions& calls) {
        for (const auto& each : calls) {
            if (each) later_->help(*each, deadline());
        }
        for (const auto& each : calls) {
            if (each && each->failure) std::rethrow_exception(each->failure);
        }
    }

    void drive(std::span<execution<Transport>* const> calls) {
        try {
            for (execution<Transport>* each : calls) {
                books_.require_possible(each->id());
                each->begin();
            }
            waiter<Transport> patience(wire_, books_, !shape().crowded);
            for (;;) {
                bool moved = false;
                bool done = true;
                for (execution<Transport>* each : calls) {
                    moved = each->advance() || moved;
                    if (each->done()) books_.finish(each->id());
                    done = done && each->done();
                }
                if (done) return;
                if (!moved && calls.size() == 1) require_other_peer(calls[0]->id());
                moved ? patience.progressed() : patience.idle(calls, deadline());
            }
        } catch (...) {
            std::rethrow_exception(give_up(wire_, books_));
        }
    }

    /// With nothing in the background, a rank that waits for itself waits for ever.
    void require_other_peer(const call_id& stalled) const {
        if (!lending_transport<Transport> || !is_pair(stalled.kind) || stalled.peer != shape().rank) return;
        throw error(
            concat(stalled.text(),
                   " waits for that same rank. Use send_recv, or start one side with async_send or async_recv."),
            {stalled.peer});
    }

    ledger books_;
    Transport wire_;
    planner plans_;
    duration timeout_;
    instruction_set processor_;
    block_counts counts_;
    workspace room_;
    std::vector<proof> proved_;
    std::unique_ptr<background<Transport>> later_;
};

}  // namespace tutti::detail

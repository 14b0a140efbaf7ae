// The runtime of one rank of one group: it checks, plans, numbers and runs calls on host memory, and makes new groups.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "tutti/control/await_members.hpp"
#include "tutti/core/lists.hpp"
#include "tutti/core/mix_bits.hpp"
#include "tutti/engine/arguments.hpp"
#include "tutti/engine/core_balancer.hpp"
#include "tutti/engine/progress_engine.hpp"
#include "tutti/group/any_group.hpp"
#include "tutti/group/group_bootstrap.hpp"
#include "tutti/group/shrink.hpp"
#include "tutti/link/shm_allocations.hpp"
#include "tutti/os/device_pointers.hpp"
#include "tutti/os/process.hpp"
#include "tutti/plan/report.hpp"

namespace tutti::detail {

class host_group;

/// What lets a world grow. The groups that shrink or grow from that share it.
class growth_handler {
public:
    virtual ~growth_handler() = default;

    /// As `any_group`'s.
    virtual group_ptr grow(host_group& old) = 0;
    virtual group_ptr shrink(host_group& old, shrink_options how) = 0;
};

class host_group final : public any_group {
public:
    /// Its links must be connected.
    static std::shared_ptr<host_group> make(group_parts parts, const options& settings,
                                            std::shared_ptr<const context> connections = nullptr) {
        for (int peer = 0; peer < parts.shape.size; ++peer)
            parts.shape.pair_piece[static_cast<std::size_t>(peer)] = parts.links.of(peer).pair_piece();
        parts.shape.shared_cache = cache_bytes(3);
        return share_group(new host_group(std::move(parts), settings, std::move(connections)));
    }

    ~host_group() override {
        engine_.stop();
        leave();
        if (state().failed()) parts_.links.abandon();
    }

    void leave() override {
        for (const std::unique_ptr<link>& each : parts_.links.all()) {
            if (!state().failed()) each->allow_linger(settings_.timeout);
        }
        state().leave();
    }

    /// In one piece, what the steps of a small call pass on can stay in registers.
    [[gnu::flatten]] void run(call& what) override {
        if (!engine_.idle() || what.by_tag) return run_in_turn(what);
        const call_shape shape = check(what);
        const plan& how = plan_for(what, shape);
        issued_call issued(state(), what, shape, how);
        if (!try_single_round(what, how, issued, patience::yield)) run_rest(what, how, issued);
    }

    [[gnu::flatten]] void run_pair(call& send, call& receive) override {
        if (!engine_.idle()) return run_in_turn(send, receive);
        const planned_pair both = plan_pair(send, receive);
        issued_call sent(state(), send, both.send_shape, both.send_plan);
        issued_call received(state(), receive, both.receive_shape, both.receive_plan);
        if (!try_single_round(send, both.send_plan, sent, patience::none))
            return run_rest(send, receive, both, sent, received);
        if (!try_single_round(receive, both.receive_plan, received, patience::yield))
            run_rest(receive, both.receive_plan, received);
    }

    std::shared_ptr<completion> start(call& what, completion_handlers with) override {
        const call_shape shape = check(what);
        const auto next = make_async_call(std::move(with));
        if (what.by_tag) {
            next->wanted = what;
            engine_.submit(next);
            return next;
        }
        const plan& how = plan_for(what, shape);
        return submit(next, what, how, issued_call(state(), what, shape, how));
    }

    std::shared_ptr<completion> run_or_start(call& what, completion_handlers with) override {
        if (!engine_.idle() || is_pair(what.kind)) return start(what, std::move(with));
        const call_shape shape = check(what);
        const plan& how = plan_for(what, shape);
        issued_call issued(state(), what, shape, how);
        if (try_single_round(what, how, issued, patience::spin)) return nullptr;
        if (!spare_call_) spare_call_ = make_async_call({});
        spare_call_->prepare(parts_.links, state(), what, how, issued);
        execution& only = *spare_call_->run;
        try {
            driver_.begin(only);
            const driver::wait_policy briefly{blocking_.spins, deadline(std::chrono::milliseconds(1))};
            do {
                driver_.step(std::array{&only}, briefly);
            } while (!only.done() && !briefly.wake.passed());
        } catch (...) {
            std::rethrow_exception(driver_.give_up());
        }
        if (only.done()) return nullptr;
        spare_call_->handlers = std::move(with);
        engine_.submit(spare_call_);
        return std::exchange(spare_call_, nullptr);
    }

    completions start_pair(call& send, call& receive) override {
        const planned_pair both = plan_pair(send, receive);
        const auto out = make_async_call({});
        const auto in = make_async_call({.kept_alive = out, .is_waited_for = true});
        issued_call sent(state(), send, both.send_shape, both.send_plan);
        const issued_call received(state(), receive, both.receive_shape, both.receive_plan);
        if (engine_.idle() && try_single_round(send, both.send_plan, sent, patience::none))
            return {submit(in, receive, both.receive_plan, received)};
        out->prepare(parts_.links, state(), send, both.send_plan, sent);
        in->prepare(parts_.links, state(), receive, both.receive_plan, received);
        if (both.send_shape.in_place) in->run->follow(*out->run);
        engine_.submit(out);
        engine_.submit(in);
        return {out, in};
    }

    bool wait_until(const std::function<bool()>& finished, const deadline& limit) override {
        return engine_.run_until(finished, limit);
    }

    void drain(const completion& call) noexcept override {
        engine_.drain([&] { return call.done.load(); });
    }

    [[nodiscard]] bool is_idle() const override { return engine_.idle(); }

    void progress() override {
        engine_.pause_for([&] { parts_.links.progress(state().bell()); });
    }

    [[nodiscard]] bool has_thread() const override { return parts_.links.allows_thread(); }

    [[nodiscard]] bool can_split() const override {
        return parts_.links.find([](const link& each) { return !each.can_split(); }) == nullptr;
    }

    group_ptr split(int colour, int key) override {
        struct request {
            int colour;
            int key;
            std::uint64_t id;  ///< the new group takes that of its first rank
        };
        group_bootstrap everyone(*this, call_kind::split);
        const std::vector<request> all = everyone.all_gather_values(request{colour, key, random_token()});
        const auto of = [&](int rank) { return all[static_cast<std::size_t>(rank)]; };
        std::vector<int> ranks = ranks_where(position.size, [&](int rank) { return of(rank).colour == colour; });
        sort_by(ranks, [&](int rank) { return of(rank).key; });
        group_parts made = state().or_fail([&] { return parts_.subset(of(ranks.front()).id, ranks, settings_.log); });
        everyone.barrier();
        return connect_subgroup(state(), made, settings_.timeout, settings_.timeout);
    }

    group_ptr make_subgroup(const std::vector<int>& ranks, std::string_view name, duration timeout,
                            duration longest_wait, const std::function<void()>& check) override {
        const std::uint64_t kind =
            digest(record_writer().put(parts_.members().id()).put_text(name).put_list(ranks).bytes());
        std::unique_lock lock(subgroups_mutex_);
        const std::uint64_t id = mix_bits(kind + ++subgroups_made_[kind]);
        lock.unlock();
        group_parts made = parts_.subset(id, ranks, settings_.log);
        try {
            await_members(*made.state, longest_wait, check);
        } catch (...) {
            made.state->fail_here(error_kind::aborted, "gave up making the new group");
            throw;
        }
        return connect_subgroup(*made.state, made, timeout, longest_wait);
    }

    group_ptr shrink(shrink_options how) override {
        return growth_ ? growth_->shrink(*this, how) : make_survivors(how);
    }

    /// Null if they go on in the world that `grow` has made.
    group_ptr make_survivors(shrink_options how) {
        const auto is_aborted = [this, before = aborts_.load()] { return aborts_ != before; };
        std::optional<group_parts> survivors =
            shrink_operation(agreement(), parts_, settings_.timeout, settings_.log).run(how, is_aborted);
        if (!survivors) return nullptr;
        const auto next = make(std::move(*survivors), settings_, connections_);
        next->agreement_ = agreement_;
        next->growth_ = growth_;
        return next;
    }

    membership_agreement& agreement() {
        if (!agreement_) agreement_ = std::make_shared<membership_agreement>(parts_.members());
        return *agreement_;
    }

    group_ptr grow() override {
        if (growth_) return growth_->grow(*this);
        if (!settings_.elastic) return nullptr;
        throw refusal(position.rank,
                      "grow: only a communicator from init() or join() can, and one that shrinks or grows from that");
    }

    void set_growth_handler(std::shared_ptr<growth_handler> handler) { growth_ = std::move(handler); }

    /// Memory is handed round before a barrier and picked up after, so a rank that is late or gone is dealt with as in
    /// any other call. Over a link that cannot read another rank's memory, the buffer is ordinary memory.
    shm_allocation allocate(std::size_t count, std::size_t element_bytes) override {
        state().throw_if_failed();
        const memory_offer own = state().or_fail([&] { return shm_allocation::make(count, element_bytes); });
        link* const via = parts_.links.find([](const link& each) { return !each.memory_peers().empty(); });
        const std::vector<int> peers = via != nullptr ? via->memory_peers() : std::vector<int>();
        for (const int peer : peers) {
            if (peer != position.rank) parts_.members().offer_memory(peer, own);
        }
        group_bootstrap everyone(*this, call_kind::allocate);
        everyone.barrier();
        std::vector<shm_allocation> buffers;
        await_memory(state(), parts_.members(), settings_.timeout, [&]() -> std::optional<int> {
            for (const int peer : std::span(peers).subspan(buffers.size())) {
                std::shared_ptr<shared_memory> memory =
                    peer == position.rank ? own.mapping : parts_.members().take_memory(peer);
                if (!memory) return peer;
                buffers.emplace_back(std::move(memory));
            }
            return std::nullopt;
        });
        if (via != nullptr) engine_.pause_for([&] { via->register_buffers(buffers); });
        everyone.barrier();  // a neighbour must know the buffer before it reads it, also for a receive that is pending
        return shm_allocation(own.mapping);
    }

    plan_report describe_plan(call sample, std::size_t bytes, std::string_view collective) override {
        call_shape shape = shape_of_sample(sample, bytes, collective, position.size);
        shape.delegable = parts_.links.offloader_of(sample) != nullptr;
        return report_on(explain(plans_.choices(), plans_.costs(), shape), parts_.shape, "host memory");
    }

    void set_timeout(duration timeout) override { settings_.timeout = timeout; }

    void abort() override {
        ++aborts_;
        state().fail_here(error_kind::aborted, "called abort()");
    }

    [[nodiscard]] group_state& state() const override { return *parts_.state; }
    [[nodiscard]] const group_shape& shape() const override { return parts_.shape; }
    [[nodiscard]] const options& settings() const override { return settings_; }
    planner& plans() override { return plans_; }
    [[nodiscard]] const context* connections() const override { return connections_.get(); }
    [[nodiscard]] const group_parts& parts() const { return parts_; }

private:
    using patience = driver::patience;

    /// Both halves are planned before either is numbered, so that a refusal changes nothing.
    struct planned_pair {
        call_shape send_shape;
        call_shape receive_shape;
        const plan& send_plan;
        const plan& receive_plan;
    };

    host_group(group_parts parts, const options& settings, std::shared_ptr<const context> connections)
        : any_group(position_in(parts.shape), best_instruction_set()),
          connections_(std::move(connections)),
          parts_(std::move(parts)),
          settings_(settings),
          plans_(parts_.shape, settings),
          driver_(parts_.links, state()),
          engine_(driver_, parts_.links, state(), parts_.shape, *parts_.workers) {}

    call_shape check(call& what) {
        const argument_check arguments(position.rank, position.size, what);
        call_shape shape = arguments.run();
        arguments.for_each_buffer([&](const std::byte* data) {
            if (!what.may_be_on_gpu || !on_gpus_.include(data)) return;
            arguments.refuse(
                "the data is in GPU memory, which the host cannot read\nPass a tutti::device_span and a stream to a "
                "communicator from tutti::nccl::attach.");
        });
        state().throw_if_failed();
        if (!parts_.links.with_library().empty()) shape.delegable = can_delegate(what) && !shape.counted;
        if (what.timeout == duration::zero()) what.timeout = settings_.timeout;
        return shape;
    }

    /// Throws if a library under the links can make no call.
    [[nodiscard, gnu::noinline]] bool can_delegate(const call& what) const {
        for (const link* each : parts_.links.with_library()) state().or_fail([&] { each->require_usable(); });
        return what.stands_for == nullptr && parts_.links.offloader_of(what) != nullptr;
    }

    const plan& plan_for(const call& what, const call_shape& shape) {
        try {
            return plans_.plan_for(shape, what.counts, what.prove);
        } catch (const error& failure) {
            refuse_algorithm(what, failure);
        }
    }

    [[noreturn, gnu::cold, gnu::noinline]] void refuse_algorithm(const call& what, const error& failure) const {
        fail_usage("rank ", position.rank, ": the algorithm ",
                   what.algorithm != nullptr ? what.algorithm->name() + " " : "", "for ", name_of(what.kind), " on ",
                   position.size, " ranks is wrong: ", cause_of(failure));
    }

    planned_pair plan_pair(call& send, call& receive) {
        call_shape out = check(send);
        call_shape in = check(receive);
        out.in_place = in.in_place =
            argument_check(position.rank, position.size, receive).same_or_apart(send.in, receive.out);
        return {out, in, plan_for(send, out), plan_for(receive, in)};
    }

    std::shared_ptr<async_call> make_async_call(completion_handlers with) {
        auto made = std::make_shared<async_call>(std::move(with));
        made->group = this;
        return made;
    }

    /// A small call begins here, and needs no thread if no other rank needs more of it.
    std::shared_ptr<completion> submit(const std::shared_ptr<async_call>& next, const call& what, const plan& how,
                                       issued_call issued) {
        if (next->handlers.is_waited_for && engine_.idle()) {
            next->done = try_single_round(what, how, issued, patience::none);
            if (next->done) return next;
            // A piece that is not read keeps its place in staging, and these may have much more to stage for other
            // ranks.
            const bool holds_up_sender = what.kind == call_kind::scatter || what.counts != nullptr;
            next->handlers.awaited_at_once = issued.has_sent_all && !holds_up_sender;
        }
        next->prepare(parts_.links, state(), what, how, issued);
        engine_.submit(next);
        return next;
    }

    void finish(const completions& calls) {
        for (const auto& each : calls) {
            if (each) engine_.run_until([&] { return each->done.load(); }, deadline());
        }
        for (const auto& each : calls) {
            if (each) each->throw_if_failed();
        }
    }

    [[gnu::noinline]] void run_in_turn(call& what) { finish({start(what, {.awaited_at_once = true})}); }
    [[gnu::noinline]] void run_in_turn(call& send, call& receive) { finish(start_pair(send, receive)); }

    bool try_single_round(const call& what, const plan& how, issued_call& issued, patience most) {
        if (on_shared_cores_ != nullptr) balancer_.before_call(*on_shared_cores_, issued.way);
        try {
            return driver_.try_single_round(what, how, issued, blocking_, most);
        } catch (...) {
            std::rethrow_exception(driver_.give_up());
        }
    }

    [[gnu::noinline]] void run_rest(const call& what, const plan& how, const issued_call& issued) {
        execution only(parts_.links, state(), what, how, issued);
        drive(std::array{&only});
    }

    [[gnu::noinline]] void run_rest(const call& send, const call& receive, const planned_pair& both,
                                    const issued_call& sent, const issued_call& received) {
        execution out(parts_.links, state(), send, both.send_plan, sent);
        execution in(parts_.links, state(), receive, both.receive_plan, received);
        if (both.send_shape.in_place) in.follow(out);
        drive(std::array{&out, &in});
    }

    template <std::size_t Count>
    void drive(const std::array<execution*, Count>& calls) {
        try {
            for (execution* each : calls) driver_.begin(*each);
            while (!calls.front()->done() || !calls.back()->done()) {
                if (!driver_.step(calls, blocking_) && Count == 1) require_other_peer(calls.front()->id());
            }
        } catch (...) {
            std::rethrow_exception(driver_.give_up());
        }
    }

    /// With nothing in the background, a rank that waits for itself waits for ever. Only a user's transport may merely
    /// be slow.
    void require_other_peer(const signature& stalled) const {
        if (!is_pair(stalled.kind) || stalled.root != position.rank ||
            parts_.links.of(stalled.root).state(stalled.root) == link_state::unknown)
            return;
        throw error(
            error_kind::usage,
            concat(stalled.name(),
                   " waits for that same rank. Use send_recv, or start one side with async_send or async_recv."),
            {stalled.root});
    }

    /// A failure goes to `maker`.
    group_ptr connect_subgroup(group_state& maker, group_parts& made, duration timeout, duration longest_wait) {
        await_memory(maker, made.members(), longest_wait, [&] { return made.try_connect(); });
        options inherited = settings_;
        inherited.timeout = timeout;
        return make(std::move(made), inherited, connections_);
    }

    std::shared_ptr<const context> connections_;
    group_parts parts_;
    options settings_;
    planner plans_;
    device_pointers on_gpus_;
    std::atomic<unsigned> aborts_ = 0;                 // also those after a failure, which stop a shrink
    std::shared_ptr<membership_agreement> agreement_;  // of the line of groups that shrink from one
    std::shared_ptr<growth_handler> growth_;
    const driver::wait_policy blocking_{.spins = !parts_.shape.oversubscribed()};
    shm_link* const on_shared_cores_ = blocking_.spins ? nullptr : parts_.links.of(position.rank).as_shared_memory();
    core_balancer balancer_;
    std::mutex subgroups_mutex_;
    std::map<std::uint64_t, std::uint64_t> subgroups_made_;  // of each name and list
    std::shared_ptr<async_call> spare_call_;                 // for `run_or_start`
    driver driver_;
    progress_engine engine_;
};

}  // namespace tutti::detail

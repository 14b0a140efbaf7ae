#include "group.hpp"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <utility>

#include "blocking_work.hpp"
#include "callback_executor.hpp"
#include "ctrl_c.hpp"
#include "errors.hpp"
#include "host_work.hpp"
#include "interpreter.hpp"
#include "joint_work.hpp"
#include "per_process.hpp"

namespace tutti::pytorch {
namespace {

/// The groups of this process, oldest first.
class registry {
public:
    void add(const std::shared_ptr<group>& made) {
        const std::lock_guard lock(mutex_);
        std::erase_if(known_, [](const auto& each) { return each.expired(); });
        known_.push_back(made);
    }

    std::vector<std::shared_ptr<group>> alive() {
        std::vector<std::shared_ptr<group>> found;
        const std::lock_guard lock(mutex_);
        for (const auto& each : known_) {
            if (auto held = each.lock(); held) found.push_back(std::move(held));
        }
        return found;
    }

private:
    std::mutex mutex_;
    std::vector<std::weak_ptr<group>> known_;
};

}  // namespace

std::shared_ptr<group> group::open(detail::group_ptr ranks) {
    // A forked child has a copy of the object, but not of its threads.
    const std::shared_ptr<group> made(new group(std::move(ranks)), [](group* ended) {
        if (!ended->host().in_forked_child()) delete ended;
    });
    per_process<registry>().add(made);
    return made;
}

void group::close_all() {
    std::vector<std::shared_ptr<group>> all = per_process<registry>().alive();
    std::reverse(all.begin(), all.end());
    std::exception_ptr failure;
    std::exception_ptr interruption;
    for (const std::shared_ptr<group>& each : all) {
        try {
            if (interruption) each->give_up("was interrupted by a signal");
            each->close(timeout_at_exit);
        } catch (const error&) {
            if (!failure) failure = std::current_exception();
        } catch (...) {  // what a signal's handler raised
            interruption = std::current_exception();
        }
    }
    callback_executor::drain();
    if (failure) forbid_successful_exit();
    if (interruption || failure) std::rethrow_exception(for_pytorch(interruption ? interruption : failure));
}

void group::enable_ctrl_c() {
    watch_for_ctrl_c([] {
        for (const std::shared_ptr<group>& each : per_process<registry>().alive()) {
            each->gpu().give_up_if_busy("was interrupted by Ctrl-C");
            if (each->host().has_calls_under_way()) each->host().give_up("was interrupted by Ctrl-C");
        }
    });
}

group::group(detail::group_ptr ranks) : host_(std::make_shared<host_path>(std::move(ranks))), gpu_(*host_) {}

void group::extend_timeout(duration more) {
    const std::lock_guard lock(extension_mutex_);
    extension_ += more;
    first_extended_.reset();
}

duration group::extra_time() {
    const std::lock_guard lock(extension_mutex_);
    if (first_extended_ && first_extended_->isCompleted()) {
        first_extended_.reset();
        extension_ = {};
    }
    return extension_;
}

work_handle group::run(job&& collective, bool in_background, std::optional<duration> timeout) {
    const duration extra = extra_time();
    if (extra > duration::zero()) timeout = timeout.value_or(host_->timeout) + extra;
    work_handle begun;
    if (collective.device.is_cpu()) {
        host_->require_usable();
        for (detail::call& each : collective.calls) each.timeout = timeout.value_or(duration::zero());
        // A future's callback may wait for this call's future, which the same thread would have to complete.
        const bool waits = !in_background || callback_executor::is_this_thread();
        begun = waits ? run_on_host(collective) : start_on_host(std::move(collective));
    } else {
        begun = on_gpu(std::move(collective), device_path::everyone, in_background, timeout.value_or(host_->timeout));
    }
    if (extra == duration::zero()) return begun;
    const std::lock_guard lock(extension_mutex_);
    if (!first_extended_) first_extended_ = begun;
    return begun;
}

work_handle group::post(job message, int peer, int tag) {
    if (!message.device.is_cpu()) {
        const std::shared_ptr<batch> within = open_batch();
        if (!within) return on_gpu(std::move(message), peer, true, host_->timeout);
        within->messages.push_back(std::move(message));
        return c10::make_intrusive<batched_work>(host_->rank(), within);
    }
    host_->require_usable();
    detail::call& only = message.calls.front();
    only.root = peer;
    only.tag = tag;
    only.by_tag = only.kind == call_kind::recv;
    return start_on_host(std::move(message));
}

work_handle group::run_on_host(job& what) {
    host_work::follow(what.touched);
    auto work = c10::make_intrusive<blocking_work>(host_->rank(), what);
    what.fill_buffers();
    for (const detail::call& each : what.calls) {
        try {
            host_->run(each);
        } catch (const error& cause) {
            if (&each != what.calls.data()) give_up_half_way(cause);
            throw;
        }
    }
    what.put_in_place();
    what.record.retire(true);
    work->end(std::move(what.results));
    callback_executor::collect_garbage();
    return note(std::move(work));
}

void group::give_up_half_way(const std::exception& cause) {
    host_->give_up(detail::concat("could make only part of a call: ", cause.what()));
}

work_handle group::start_on_host(job what) {
    const c10::intrusive_ptr<host_work> work = host_work::open(std::move(what), host_);
    const auto on_finish = [it = work.get()](const detail::completion& ended) {
        it->end_part(ended.failure, ended.peer);
    };
    std::exception_ptr refusal;
    for (const detail::call& each : work->calls()) {
        try {
            if (!refusal)
                host_->start(
                    each,
                    {.on_start = work->take_late_steps(), .on_finish = on_finish, .is_awaited = &work->is_awaited});
        } catch (const std::exception& cause) {
            refusal = std::current_exception();
            if (&each != work->calls().data()) give_up_half_way(cause);
        }
        if (refusal) work->end_part(refusal);
    }
    if (refusal) work->wait(kNoTimeout);
    return note(work);
}

void group::begin_batch() {
    auto fresh = std::make_shared<batch>();
    const std::lock_guard lock(batch_mutex_);
    batch_.swap(fresh);
}

work_handle group::end_batch() {
    const std::shared_ptr<batch> ended = open_batch();
    if (!ended) detail::fail("this coalesced batch was given up over an error, or never began");
    ended->is_open = false;
    if (!ended->messages.empty()) {
        enable_ctrl_c();
        ended->launched = gpu_.launch(std::exchange(ended->messages, {}), device_path::everyone, true, host_->timeout);
        ended->begun.push_back(ended->launched);
    }
    work_handle all = c10::make_intrusive<joint_work>(host_->rank(), std::exchange(ended->begun, {}));
    const std::lock_guard lock(batch_mutex_);
    if (batch_ == ended) batch_ = nullptr;
    return all;
}

std::shared_ptr<batch> group::open_batch() {
    const std::lock_guard lock(batch_mutex_);
    return batch_ && batch_->is_open && batch_->owner == std::this_thread::get_id() ? batch_ : nullptr;
}

std::shared_ptr<group> group::subgroup(const std::vector<int>& ranks, std::string_view name, duration timeout) {
    try {
        std::shared_ptr<group> made = open(host_->make_subgroup(ranks, name, timeout, [] {}));
        made->host_->has_reported_failure = host_->has_reported_failure;
        return made;
    } catch (const error& failure) {
        if (failure.kind() != error_kind::timeout) throw;
        throw explained(failure, "making a new group. Its ranks must all list the same ranks, in one order.");
    }
}

bool group::is_usable() {
    return !host_->in_forked_child() && !closed_ && !host_->group()->state().failed() && !gpu_.has_failed();
}

void group::give_up(std::string_view action) {
    if (host_->in_forked_child()) return;
    host_->give_up(action);
    gpu_.give_up(action);
}

void group::close(duration timeout) {
    if (host_->in_forked_child() || closed_.exchange(true)) return;
    const bool unwinding = is_unwinding();
    const deadline limit(unwinding ? std::chrono::seconds(1) : timeout);
    const without_gil others_go_on;
    enable_ctrl_c();
    std::exception_ptr failure;
    try {
        host_->flush(limit);
    } catch (...) {
        failure = std::current_exception();
    }
    try {
        gpu_.close(failure ? deadline(duration::zero()) : limit);
    } catch (...) {
        failure = std::current_exception();
    }
    host_->close();
    callback_executor::collect_garbage();
    if (!failure && !unwinding && !*host_->has_reported_failure) failure = host_->undelivered();
    if (failure) std::rethrow_exception(failure);
}

work_handle group::on_gpu(job alone, int peer, bool beside, duration timeout) {
    enable_ctrl_c();
    std::vector<job> jobs;
    jobs.push_back(std::move(alone));
    return note(gpu_.launch(std::move(jobs), peer, beside, timeout));
}

work_handle group::note(work_handle begun) {
    if (const std::shared_ptr<batch> within = open_batch()) within->begun.push_back(begun);
    return begun;
}

}  // namespace tutti::pytorch

#include "host_work.hpp"

#include <utility>

#include "callback_executor.hpp"
#include "errors.hpp"
#include "group.hpp"
#include "interpreter.hpp"
#include "per_process.hpp"
#include "timeout.hpp"

namespace tutti::pytorch {

namespace {

struct unfinished_works {
    std::mutex mutex;
    std::list<host_work*> works;
};

}  // namespace

c10::intrusive_ptr<host_work> host_work::open(job what, std::shared_ptr<host_path> path) {
    callback_executor::collect_garbage();
    auto work = c10::make_intrusive<host_work>(std::move(what), std::move(path));
    job& own = work->job_;
    if (follow(own.touched, work->queue())) {
        work->late_steps_ = [&own] { own.fill_buffers(); };
    } else {
        own.fill_buffers();
    }
    work->self_ = std::make_shared<c10::intrusive_ptr<host_work>>(work);
    {
        auto& all = per_process<unfinished_works>();
        const std::lock_guard lock(all.mutex);
        work->place_ = all.works.insert(all.works.end(), work.get());
    }
    if (work->parts_left_ == 0) work->conclude();
    return work;
}

bool host_work::follow(const footprint& touched, const host_path* queue) {
    bool is_queued = false;
    std::vector<c10::intrusive_ptr<host_work>> earlier;
    {
        auto& all = per_process<unfinished_works>();
        const std::lock_guard lock(all.mutex);
        for (const host_work* each : all.works) {
            if (!each->job_.touched.conflicts_with(touched)) continue;
            if (queue != nullptr && each->queue() == queue) {
                is_queued = true;
            } else {
                earlier.push_back(*each->self_);
            }
        }
    }
    for (const c10::intrusive_ptr<host_work>& each : earlier) {
        each->is_awaited = true;
        each->path_->await([&] { return each->ended_.load(); });
        if (each->failure_) each->path_->report(each->failure_);
    }
    return is_queued;
}

const host_path* host_work::queue() const {
    return job_.calls.empty() || detail::is_pair(job_.calls.front().kind) ? nullptr : path_.get();
}

host_work::host_work(job what, std::shared_ptr<host_path> path)
    : Work(path->rank(), what.type, what.title().c_str(), what.inputs),
      job_(std::move(what)),
      path_(std::move(path)),
      parts_left_(job_.calls.size()) {}

void host_work::end_part(const std::exception_ptr& failure, int sender) noexcept {
    if (job_.calls.front().by_tag) sender_ = sender;
    if (failure) {
        const std::lock_guard lock(mutex_);
        if (!failure_) failure_ = for_pytorch(failure);
        if (is_needed_by_peers(job_.calls.front()) && !was_given_up_) path_->note_undelivered(failure);
    }
    if (--parts_left_ == 0) conclude();
}

void host_work::deliver() noexcept {
    std::call_once(delivered_, [&] {
        try {
            if (!failure_) job_.put_in_place();
        } catch (...) {
            failure_ = std::current_exception();
        }
        finish(failure_);
    });
}

bool host_work::isCompleted() {
    if (!ended_) return false;
    deliver();
    return true;
}

void host_work::conclude() noexcept {
    if (!failure_) job_.record.retire(true);
    if (!job_.stream) deliver();
    {
        auto& all = per_process<unfinished_works>();
        const std::lock_guard lock(all.mutex);
        all.works.erase(place_);
    }
    std::unique_lock lock(mutex_);
    const bool has_future = future_.defined();
    auto self = std::move(self_);
    ended_ = true;
    lock.unlock();
    // Last, since another thread may destroy the work at once.
    if (has_future) {
        callback_executor::run_later([self = std::move(self)] { (*self)->complete_future(); });
    } else {
        callback_executor::drop_later(std::move(self));
    }
}

bool host_work::wait(std::chrono::milliseconds timeout) {
    is_awaited = true;
    for_pytorch([&] {
        if (ended_ || path_->await([&] { return ended_.load(); }, deadline(limit_of(timeout)))) return;
        was_given_up_ = true;
        job_.refuse("rank ", rank_, " has waited ", detail::name_duration(timeout),
                    ", which is the timeout that wait() was given. The call goes on.");
    });
    deliver();
    std::unique_lock lock(mutex_);
    const c10::intrusive_ptr<c10::ivalue::Future> future = future_;
    lock.unlock();
    if (future) {
        const without_gil callbacks_need_it;
        complete_future();
        future->wait();
    }
    callback_executor::collect_garbage();
    Work::synchronize();  // which takes it off PyTorch's list of works in flight
    if (failure_) path_->report(failure_);
    return true;
}

std::vector<at::Tensor> host_work::result() {
    if (!isCompleted()) for_pytorch([&] { job_.refuse("it has no result before it has ended. Call wait() first."); });
    return job_.results;
}

c10::intrusive_ptr<c10::ivalue::Future> host_work::getFuture() {
    group::enable_ctrl_c();
    is_awaited = true;
    if (job_.calls.size() == 1 && job_.calls.front().by_tag)
        path_->await([&] { return ended_.load(); }, deadline::at_once());
    std::unique_lock lock(mutex_);
    if (future_) return future_;
    auto future = future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
    const bool ended = ended_;
    lock.unlock();
    if (ended) complete_future();
    return future;
}

void host_work::complete_future() {
    if (future_claimed_.exchange(true)) return;
    deliver();
    if (failure_) *path_->has_reported_failure = true;
    failure_ ? future_->setError(failure_) : future_->markCompleted(c10::IValue(job_.results));
}

}  // namespace tutti::pytorch

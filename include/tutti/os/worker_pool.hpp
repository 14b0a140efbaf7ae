#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <utility>
#include <vector>

#include "tutti/os/thread.hpp"

namespace tutti::detail {

/// Runs each job at once, on a thread that has none, so there are as many threads as there have been jobs together.
class worker_pool {
public:
    worker_pool() = default;
    worker_pool(const worker_pool&) = delete;
    worker_pool& operator=(const worker_pool&) = delete;

    ~worker_pool() {
        std::unique_lock lock(mutex_);
        stopping_ = true;
        lock.unlock();
        changed_.notify_all();
        threads_.clear();
    }

    /// If it throws, the job does not run.
    void run(std::function<void()> job) {
        std::unique_lock lock(mutex_);
        if (free_ == 0) {
            threads_.emplace_back().start<&worker_pool::work>("tutti-async", *this);
            ++free_;
        }
        jobs_.push_back(std::move(job));
        --free_;
        lock.unlock();
        changed_.notify_one();
    }

    /// Each job calls it as it ends, and before anyone can learn that, so that the next one takes the same thread.
    void release() {
        const std::lock_guard lock(mutex_);
        ++free_;
    }

private:
    void work() {
        for (std::unique_lock lock(mutex_);; lock.lock()) {
            changed_.wait(lock, [&] { return stopping_ || !jobs_.empty(); });
            if (stopping_) return;
            const std::function<void()> job = std::move(jobs_.back());
            jobs_.pop_back();
            lock.unlock();
            job();
        }
    }

    std::mutex mutex_;
    std::condition_variable changed_;
    std::vector<std::function<void()>> jobs_;
    int free_ = 0;  // threads that no job is meant for
    bool stopping_ = false;
    std::list<quiet_thread> threads_;
};

}  // namespace tutti::detail

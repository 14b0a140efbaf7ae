// How a program's own transport ends the sleep of a rank that waits for it.
#pragma once

#include <memory>
#include <mutex>
#include <utility>

#include "tutti/os/doorbell.hpp"

namespace tutti {
namespace detail {

/// The doorbell of the group that uses a transport, while there is one.
class wake_target {
public:
    void set(doorbell* bell) {
        const std::lock_guard lock(mutex_);
        bell_ = bell;
    }

    void ring() {
        const std::lock_guard lock(mutex_);
        if (bell_ != nullptr) bell_->ring();
    }

private:
    std::mutex mutex_;
    doorbell* bell_ = nullptr;
};

}  // namespace detail

/// Any thread may call it at any time, even after the communicator has gone. It makes a system call only if the rank
/// sleeps. One that is default-constructed does nothing.
class waker {
public:
    waker() = default;
    explicit waker(std::weak_ptr<detail::wake_target> target) : target_(std::move(target)) {}

    void operator()() const {
        if (const auto target = target_.lock()) target->ring();
    }

private:
    std::weak_ptr<detail::wake_target> target_;
};

}  // namespace tutti

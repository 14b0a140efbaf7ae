#include "doctor/alarm.hpp"

#include <cstdlib>

namespace tutti::tools {

overrun_alarm::~overrun_alarm() {
    std::unique_lock lock(mutex_);
    stopping_ = true;
    lock.unlock();
    woken_.notify_one();
    thread_.join();
}

void overrun_alarm::set(std::string_view check, duration allowed) {
    const std::scoped_lock lock(mutex_);
    check_ = check;
    allowed_ = allowed;
    limit_ = detail::deadline(allowed);
}

void overrun_alarm::watch() {
    std::unique_lock lock(mutex_);
    while (!woken_.wait_for(lock, std::chrono::milliseconds(100), [&] { return stopping_; })) {
        if (!limit_.passed()) continue;
        results_->add({check_,
                       check_result::outcome::failed,
                       detail::concat("no end after ", detail::name_duration(allowed_),
                                      "\nSee whether nvidia-smi answers, and whether dmesg has Xid errors. On a "
                                      "slow machine, raise --timeout."),
                       {rank_}});
        results_->finish(false);
        std::_Exit(1);
    }
}

}  // namespace tutti::tools

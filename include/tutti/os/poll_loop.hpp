#pragma once

#include <atomic>
#include <chrono>
#include <vector>

#include <poll.h>
#include <sys/eventfd.h>

#include "tutti/os/descriptor.hpp"

namespace tutti::detail {

/// The wait of a thread that polls sockets in a loop. Any other thread may cut it short, or end the loop.
class poll_loop {
public:
    void wake() const { eventfd_write(woken_.get(), 1); }

    void stop() {
        stopping_ = true;
        wake();
    }

    [[nodiscard]] bool goes_on() const { return !stopping_; }

    /// Returns at once if `wake` has been called since it last returned.
    void wait(std::vector<pollfd>& sockets, std::chrono::nanoseconds longest) const {
        sockets.push_back({woken_.get(), POLLIN, 0});
        poll(sockets.data(), sockets.size(),
             static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(longest).count()));
        sockets.pop_back();
        eventfd_t count = 0;
        eventfd_read(woken_.get(), &count);
    }

private:
    descriptor woken_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "create an eventfd"};
    std::atomic<bool> stopping_ = false;
};

}  // namespace tutti::detail

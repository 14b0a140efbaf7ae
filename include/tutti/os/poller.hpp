// Waiting on many descriptors at once.
#pragma once

#include <array>
#include <cstdint>

#include <sys/epoll.h>

#include "tutti/os/descriptor.hpp"

namespace tutti::detail {

class poller {
public:
    poller() : epoll_(epoll_create1(EPOLL_CLOEXEC), "create an epoll set") {}

    /// Starts watching, or changes what is watched for.
    void watch(int fd, std::uint32_t events, int tag) const {
        epoll_event event{events, {.fd = tag}};
        if (epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, fd, &event) == 0) return;
        if (errno == ENOENT && epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) == 0) return;
        fail_system("watch a socket");
    }

    void forget(int fd) const { epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr); }

    /// Calls `visit(tag)` for what is ready. A negative time waits without end.
    template <class Visit>
    void wait(int milliseconds, Visit visit) const {
        std::array<epoll_event, 64> events{};
        const int ready = epoll_wait(epoll_.get(), events.data(), events.size(), milliseconds);
        for (int i = 0; i < ready; ++i) visit(events[static_cast<std::size_t>(i)].data.fd);
    }

    [[nodiscard]] int fd() const { return epoll_.get(); }

private:
    descriptor epoll_;
};

/// Lets a thread that sleeps on a futex wait for sockets too: it registers here, and the thread that polls
/// `fds` wakes it. A socket is watched only until it is ready once, so a busy rank wakes no thread.
class socket_notifier {
public:
    void when_readable(int fd) const { readable_.watch(fd, EPOLLIN | EPOLLONESHOT, fd); }
    void when_writable(int fd) const { writable_.watch(fd, EPOLLOUT | EPOLLONESHOT, fd); }

    [[nodiscard]] std::array<int, 2> fds() const { return {readable_.fd(), writable_.fd()}; }

    /// It does not touch the sockets, which their owners may be closing.
    void clear_fired() const {
        for (const poller* set : {&readable_, &writable_}) set->wait(0, [](int /*fd*/) {});
    }

private:
    poller readable_;
    poller writable_;
};

}  // namespace tutti::detail

// A forked child, such as a data loader's worker, has a copy of every object and descriptor but is no rank. It must
// not speak for the rank, nor keep the rank's sockets open and so hide its death. A fork concerns the whole process,
// which makes this the library's only global state.
#pragma once

#include <atomic>
#include <mutex>
#include <utility>

#include <pthread.h>
#include <unistd.h>

#include "tutti/core/error.hpp"
#include "tutti/core/lean_vector.hpp"

namespace tutti::detail {

/// Tells the process that made an object from its forked children, without a system call.
class fork_guard {
public:
    [[nodiscard]] bool forked() const { return generation != made_in_; }

    void require_same_process() const {
        if (forked()) fail("a forked child cannot use its parent's communicator; it may call tutti::init for its own");
    }

private:
    friend class closed_on_fork;
    static inline std::atomic<unsigned> generation = 0;
    unsigned made_in_ = generation;
};

/// While it lives, a forked child closes these descriptors, and `fork_guard` works. The owners of the descriptors
/// must not be destroyed in the child.
class closed_on_fork {
public:
    [[gnu::cold]] explicit closed_on_fork(lean_vector<int> fds) : fds_(std::move(fds)) {
        [[maybe_unused]] static const int installed =
            pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, in_child);
        const std::lock_guard lock(mutex);
        next_ = std::exchange(first, this);
    }

    closed_on_fork(const closed_on_fork&) = delete;
    closed_on_fork& operator=(const closed_on_fork&) = delete;

    ~closed_on_fork() {
        const std::lock_guard lock(mutex);
        closed_on_fork** link = &first;
        while (*link != nullptr && *link != this) link = &(*link)->next_;
        if (*link != nullptr) *link = next_;
    }

private:
    /// close, never shutdown, which would cut the parent's connection too.
    static void in_child() {
        ++fork_guard::generation;
        for (closed_on_fork* each = first; each != nullptr; each = each->next_) {
            for (const int fd : each->fds_) close(fd);
        }
        first = nullptr;
        mutex.unlock();
    }

    static inline std::mutex mutex;
    static inline closed_on_fork* first = nullptr;

    lean_vector<int> fds_;
    closed_on_fork* next_ = nullptr;
};

}  // namespace tutti::detail

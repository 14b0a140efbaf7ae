// Memory that processes share, whatever their network namespaces.
#pragma once

#include <linux/futex.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>

#include "gpu/doubles/process.hpp"

namespace test::gpu::doubles {

/// A System V segment, all zeros at first. It is marked for removal at once: Linux lets others attach it by its id
/// all the same, and frees it when the last of them has gone, by whatever death.
template <class T>
class segment {
public:
    segment() = default;

    /// Empty if nobody holds the segment any more.
    explicit segment(int id) : id_(id) {
        void* address = shmat(id, nullptr, 0);
        if (reinterpret_cast<std::intptr_t>(address) != -1) contents_.reset(static_cast<T*>(address));
    }

    static segment make() {
        segment made(shmget(IPC_PRIVATE, sizeof(T), IPC_CREAT | SHM_NORESERVE | 0600));
        shmctl(made.id_, IPC_RMID, nullptr);
        require(static_cast<bool>(made), "the doubles need System V shared memory");
        return made;
    }

    [[nodiscard]] int id() const { return id_; }
    explicit operator bool() const { return contents_ != nullptr; }
    T* operator->() const { return contents_.get(); }

private:
    struct detach {
        void operator()(T* address) const { shmdt(address); }
    };

    int id_ = -1;
    std::unique_ptr<T, detach> contents_;
};

/// What the thread that runs a process's streams sleeps on. Unlike tutti's doorbell, it misses no ring.
class bell {
public:
    [[nodiscard]] std::uint32_t ticket() const { return rings_; }

    void sleep(std::uint32_t ticket, std::optional<steady::time_point> until) {
        using std::chrono::nanoseconds;
        const auto time = nanoseconds(until.value_or(steady::time_point()).time_since_epoch()).count();
        const timespec limit{time / std::nano::den, time % std::nano::den};
        asleep_ = true;
        syscall(SYS_futex, &rings_, FUTEX_WAIT_BITSET, ticket, until ? &limit : nullptr, nullptr,
                FUTEX_BITSET_MATCH_ANY);
        asleep_ = false;
    }

    void ring() {
        ++rings_;
        if (asleep_) syscall(SYS_futex, &rings_, FUTEX_WAKE, 1, nullptr, nullptr, 0);
    }

private:
    std::atomic<std::uint32_t> rings_;
    std::atomic<bool> asleep_;
};

}  // namespace test::gpu::doubles

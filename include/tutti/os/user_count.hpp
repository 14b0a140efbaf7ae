#pragma once

#include <cstdint>
#include <memory>

#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

#include "tutti/core/error.hpp"
#include "tutti/os/process.hpp"

namespace tutti::detail {

/// Counts the users of something that processes of one host share, also through their deaths. It is a System V segment,
/// whose attachments the kernel counts, and which goes with the last.
class user_count {
public:
    /// Each IPC namespace hands out the same ids, so the segment also holds a token.
    struct name {
        int id = -1;
        std::uint64_t token = 0;
    };

    /// The first user.
    user_count() : name_{shmget(IPC_PRIVATE, sizeof(std::uint64_t), IPC_CREAT | 0600), random_token()} {
        std::uint64_t& token = attach(0);
        shmctl(name_.id, IPC_RMID, nullptr);
        token = name_.token;
    }

    /// A further one.
    explicit user_count(name shared) : name_(shared) {
        if (attach(SHM_RDONLY) != name_.token) fail("another rank is in another IPC namespace");
    }

    [[nodiscard]] name shared_as() const { return name_; }
    [[nodiscard]] bool is_only_user() const { return status().shm_nattch <= 1; }

    /// Unlike a comparison of process ids, this holds between containers.
    [[nodiscard]] bool began_in_this_process() const { return status().shm_cpid == getpid(); }

private:
    struct detach {
        void operator()(void* page) const { shmdt(page); }
    };

    std::uint64_t& attach(int flags) {
        void* const page = shmat(name_.id, nullptr, flags);
        if (reinterpret_cast<std::intptr_t>(page) == -1) fail_system("share a System V segment with the other ranks");
        page_.reset(page);
        madvise(page, 1, MADV_DONTFORK);
        return *static_cast<std::uint64_t*>(page);
    }

    [[nodiscard]] shmid_ds status() const {
        shmid_ds found{};
        shmctl(name_.id, IPC_STAT, &found);
        return found;
    }

    name name_;
    std::unique_ptr<void, detach> page_;
};

}  // namespace tutti::detail

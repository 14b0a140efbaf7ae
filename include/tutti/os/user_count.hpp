#pragma once

#include <cstdint>
#include <memory>

#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

#include "tutti/core/error.hpp"

namespace tutti::detail {

/// Counts the users of something that processes of one host share, also through their deaths. It is a System V segment,
/// whose attachments the kernel counts, and which goes with the last.
class user_count {
public:
    /// The first user.
    user_count() : id_(shmget(IPC_PRIVATE, 1, IPC_CREAT | 0600)) {
        attach();
        shmctl(id_, IPC_RMID, nullptr);
    }

    /// A further one.
    explicit user_count(int id) : id_(id) { attach(); }

    [[nodiscard]] int id() const { return id_; }
    [[nodiscard]] bool is_only_user() const { return status().shm_nattch <= 1; }

    /// Unlike a comparison of process ids, this holds between containers.
    [[nodiscard]] bool began_in_this_process() const { return status().shm_cpid == getpid(); }

private:
    struct detach {
        void operator()(void* page) const { shmdt(page); }
    };

    void attach() {
        void* const page = shmat(id_, nullptr, SHM_RDONLY);
        if (reinterpret_cast<std::intptr_t>(page) == -1) fail_system("share a System V segment with the other ranks");
        page_.reset(page);
        madvise(page, 1, MADV_DONTFORK);
    }

    [[nodiscard]] shmid_ds status() const {
        shmid_ds found{};
        shmctl(id_, IPC_STAT, &found);
        return found;
    }

    int id_;
    std::unique_ptr<void, detach> page_;
};

}  // namespace tutti::detail

// A rank's workspace for the kernel over peer memory, and its mappings of the other ranks'.
#pragma once

#include <memory>
#include <vector>

#include "tutti/cuda/device.hpp"
#include "tutti/nccl/backoff.hpp"
#include "tutti/os/user_count.hpp"

namespace tutti::detail {

class peer_memory {
public:
    /// What another rank needs to map a workspace.
    struct address {
        ipc_handle handle{};
        peer_workspace* in_its_process = nullptr;
        int device = 0;
        user_count::name users;
    };

    /// The workspace is not cleared.
    peer_memory(const device& gpu, std::size_t ranks) : gpu_(gpu), own_(gpu, peer_workspace::bytes_for(ranks)) {}

    peer_memory(const peer_memory&) = delete;
    peer_memory& operator=(const peer_memory&) = delete;

    /// No kernel of this rank's may be left. Other ranks may still write to the workspace, and CUDA forbids freeing
    /// what they have mapped, so it waits until they have let go or died. That makes it a job for the reaper.
    ~peer_memory() {
        imports_.clear();
        used_.clear();
        for (const backoff waited{}; !users_.is_only_user();) waited.pause();
    }

    [[nodiscard]] peer_workspace* own() const { return own_.as<peer_workspace>(); }

    /// The device must be current for this and for `map`.
    [[nodiscard]] address share() const {
        address made{{}, own(), gpu_.ordinal(), users_.shared_as()};
        gpu_.check(gpu_.cuda().export_memory(&made.handle, own()), "share its memory");
        return made;
    }

    peer_workspace* map(const address& other) {
        if (!used_.emplace_back(other.users).began_in_this_process())
            return imports_.emplace_back(gpu_, &other.handle).as<peer_workspace>();
        gpu_.check(gpu_.cuda().enable_peer_access(other.device), concat("reach the memory of GPU ", other.device));
        return other.in_its_process;
    }

private:
    device gpu_;
    device_memory own_;
    user_count users_;
    std::vector<user_count> used_;
    std::vector<imported_memory> imports_;
};

}  // namespace tutti::detail

// One group's calls in PyTorch's flight recorder.
#pragma once

#include <ATen/core/ivalue.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <torch/csrc/distributed/c10d/Backend.hpp>

namespace c10d {
struct ProcessGroupStatus;
}

namespace tutti::pytorch {

struct job;

/// A call that has failed is never retired, so that a later dump shows where the group stood.
struct flight_entry {
    c10d::ProcessGroupStatus* group = nullptr;  ///< null while the recorder is off
    std::size_t slot = 0;
    std::size_t id = 0;

    /// A call on a GPU is retired when it is on its stream, and so not `is_complete`.
    void retire(bool is_complete) const;
};

/// Any thread may use it.
class flight_log {
public:
    /// `peer` is that of a message.
    flight_entry add(const c10d::Backend& group, const c10d::Backend::Options& options, const job& call, int peer = 0);

private:
    // Under the recorder's mutex.
    std::shared_ptr<c10d::ProcessGroupStatus> status_;
    std::size_t id_ = 0;
    std::size_t collectives_ = 0;
    std::size_t messages_ = 0;
};

/// Before 2.15 PyTorch hides its recorder, so tutti fills one of its own. This is that one's dump, in PyTorch's format.
c10::IValue own_flight_dump();

}  // namespace tutti::pytorch

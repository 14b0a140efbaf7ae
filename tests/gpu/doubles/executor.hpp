// Streams, and the one thread of a process that runs them: late, and in the order that a missing wait likes least.
#pragma once

#include <cstdint>
#include <functional>
#include <list>

#include "gpu/doubles/process.hpp"

namespace test::gpu::doubles {

/// Called with the mutex held, again and again until it says that it is done. It must not wait.
using step = std::function<bool()>;

struct queued_step {
    step advance;
    steady::time_point enqueued;
};

struct graph;

}  // namespace test::gpu::doubles

struct CUstream_st {
    int device = 0;
    bool is_default = false;
    bool destroyed = false;
    int launches_to_come = 0;  ///< that NCCL has accepted and not yet put here
    test::gpu::doubles::graph* captured_in = nullptr;
    std::list<test::gpu::doubles::queued_step> queue{};
    std::uint64_t finished = 0;
};

namespace test::gpu::doubles {

/// All that a stream holds at the time of asking. Streams are never freed, so it stays valid.
class mark {
public:
    mark() = default;
    explicit mark(const CUstream_st& stream) : stream_(&stream), count_(stream.finished + stream.queue.size()) {}

    [[nodiscard]] bool reached() const { return stream_ == nullptr || stream_->finished >= count_; }

private:
    const CUstream_st* stream_ = nullptr;
    std::uint64_t count_ = 0;
};

CUstream_st& new_stream(int device);

/// Takes no notice of a capture, nor of the queue's length.
void push(CUstream_st& stream, step advance);

/// Counts NCCL's launches that are on their way. Other work is held back for them, so that they too can overtake.
void expect_launches(CUstream_st& stream, int change);

bool has_space(const CUstream_st& stream);

/// These let go of the mutex while they wait.
void wait_for_space(const CUstream_st& stream);
void wait_until(mark point);
void wait_for_device(int device);

/// A step that is not done is called again after the bell rings, or at the time that it asks for here.
void look_again_by(steady::time_point time);

void ring_bell();

/// The id of the segment that holds this process's bell.
int bell_id();

}  // namespace test::gpu::doubles

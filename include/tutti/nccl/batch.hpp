// The calls of one rank that go out together, which is most often one.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "tutti/core/buffer.hpp"
#include "tutti/nccl/any_device_group.hpp"
#include "tutti/nccl/own_collective.hpp"
#include "tutti/nccl/peer_start_up.hpp"
#include "tutti/nccl/staging.hpp"
#include "tutti/nccl/stream_cursor.hpp"
#include "tutti/plan/explain.hpp"

namespace tutti::detail {

/// A call that has been checked and planned, and waits to go on its stream.
struct device_call {
    call what;  ///< without its counts
    call_shape shape{};
    plan how{};
    stream_handle stream = nullptr;
    std::uint64_t capture = 0;
    device_operator reduction{};
    std::optional<plan> fallback{};  ///< in case peer memory, which `how` is the first to need, fails its test
    float* agreed = nullptr;         ///< for an all-gather of loss scales
    std::optional<averaging_job> gradients{};  ///< for an all-reduce of their bucket
    std::uint32_t fingerprint = 0;             ///< for its flags in peer memory
    // For one that tutti runs itself.
    std::int64_t wave = 0;
    std::size_t scratch_offset = 0;

    [[nodiscard]] bool sends() const { return what.kind == call_kind::send; }
    [[nodiscard]] bool receives() const { return what.kind == call_kind::recv; }

    /// But for its number. A kernel that packs as it sends cuts the data by tensors, so those must be alike too.
    [[nodiscard]] signature compared() const {
        signature made = signature_of(what, is_counted_in_pairs(shape) ? 0 : shape.block_bytes, how);
        if (gradients && how.in_one_kernel) made.counts_digest = gradients->layout;
        return made;
    }
};

/// The dispatcher takes it through its steps, in the order below. Between `open` and `close` its device must be
/// current.
class batch {
public:
    explicit batch(device_state& group)
        : group_(&group), staging_(group), preconnected_(static_cast<std::size_t>(group.size())) {}

    [[nodiscard]] device_state& group() const { return *group_; }

    [[nodiscard]] bool tests_peer_memory() const { return std::ranges::any_of(calls, has_fallback); }

    /// The group keeps it, since its proxy and its kernels use it.
    peer_start_up& begin_peer_test() {
        const auto made =
            std::make_shared<peer_start_up>(*group_, staging_, std::ranges::find_if(calls, has_fallback)->compared());
        group_->resources().peer_test = made;
        return *made;
    }

    void end_peer_test() {
        for (device_call& each : calls) {
            if (each.fallback && group_->peer_memory_in_use() == nullptr) each.how = *each.fallback;
        }
    }

    /// Collectives that run in step each need scratch space, so they run in waves, which bound it. The ranks must agree
    /// on the waves, so those go by the most that any rank could need.
    void reserve() {
        constexpr std::size_t wave_bytes = 64 * mebibyte;
        std::size_t for_pairs = 0;
        std::size_t for_waves = 0;
        std::size_t used = 0;
        std::size_t counted = 0;
        std::int64_t wave = 0;
        for (device_call& each : calls) {
            if (needs_recv_buffer(each)) for_pairs += each.what.out.size();
            if (!each.how.on_stream) continue;
            const auto ranks = static_cast<std::size_t>(group_->size());
            std::size_t most = 2 * ranks * (whole_bytes(each.shape, group_->size()) + kibibyte);
            if (is_counted_in_pairs(each.shape))
                most = is_direct_move(each.what.kind) && has_root(each.what.kind) ? 0 : wave_bytes;
            if (counted > 0 && counted + most > wave_bytes) {
                ++wave;
                used = counted = 0;
            }
            counted += most;
            each.wave = wave;
            each.scratch_offset = std::exchange(used, used + stream_cursor::bytes_for(*each.how.on_stream));
            for_waves = std::max(for_waves, used);
        }
        scratch_ = group_->resources().scratch.at_least(std::max(for_pairs, for_waves));
    }

    /// The first call's stream does the work of all. It waits for the rank's last call, as they share its memory.
    void open() {
        // In its non-blocking mode NCCL launches from a thread of its own, whose per-thread stream is another.
        stream_ = is_per_thread(calls.front().stream) ? group_->resources().own_stream.get() : calls.front().stream;
        is_open_ = true;
        const cuda_table& cuda = gpu().cuda();
        const std::uint64_t capture = calls.front().capture;
        for_each_other_stream([&](stream_handle other) {
            check(cuda.record(group_->resources().ordering.get(), other));
            check(cuda.await_event(stream_, group_->resources().ordering.get()));
        });
        if (capture == 0 || capture == last_capture_) check(cuda.await_event(stream_, last_call()));
        begin_tracking();
    }

    /// Each is one message, however long: its other end may be in a batch of another shape.
    void pack_pairs() {
        transfers_.clear();
        std::byte* recv_buffer = scratch_;
        for (const device_call& each : calls) {
            if (!is_pair(each.what.kind) || is_with_self(each)) continue;
            preconnect(each.what.root);
            const std::size_t bytes = each.shape.block_bytes;
            std::byte* data = each.sends() ? const_cast<std::byte*>(each.what.in.data()) : each.what.out.data();
            if (needs_recv_buffer(each)) data = std::exchange(recv_buffer, recv_buffer + bytes);
            transfers_.push_back(
                {each.sends(), each.what.root, data, bytes, true, each.what.type, bytes, each.what.label});
        }
    }

    void unpack_pairs() {
        for (const device_call& each : calls) {
            if (each.receives() && is_with_self(each))
                copy_on(gpu(), stream_, each.what.out.data(), other_end(each)->what.in.data(), each.what.out.size());
        }
        const std::byte* recv_buffer = scratch_;
        for (const device_call& each : calls) {
            const std::size_t bytes = each.what.out.size();
            if (needs_recv_buffer(each))
                copy_on(gpu(), stream_, each.what.out.data(), std::exchange(recv_buffer, recv_buffer + bytes), bytes);
        }
    }

    void begin_collectives() {
        cursors_.clear();
        in_one_kernel_.clear();
        for (const device_call& each : calls) {
            if (is_pair(each.what.kind)) continue;
            if (each.how.in_one_kernel) {
                staging_.count(each.compared());
                in_one_kernel_.push_back(&each);
                continue;
            }
            staging_.compare(each.compared());
            if (each.gradients)
                gpu().check(gpu().kernels().pack(each.gradients->tensors, each.gradients->weight, stream_),
                            "pack gradients");
            if (is_left_to_nccl(each)) gpu().check(for_nccl(each).before(stream_), "start a reduction");
            if (!each.how.on_stream) continue;
            cursors_.emplace_back(*each.how.on_stream, each.what, each.shape, each.reduction.kernel,
                                  scratch_ + each.scratch_offset, each.wave, for_peers(each));
        }
    }

    /// Launches the n-th of the calls that are one kernel each. Returns whether there is one.
    [[nodiscard]] bool launch_in_one_kernel(std::size_t n) const {
        if (n >= in_one_kernel_.size()) return false;
        const device_call& one = *in_one_kernel_[n];
        for_peers(one).launch(gpu(), one.how.in_one_kernel->job_for(one.what), stream_,
                              one.gradients ? &*one.gradients : nullptr);
        return true;
    }

    [[nodiscard]] bool has_nccl_collectives() const { return std::any_of(calls.begin(), calls.end(), is_left_to_nccl); }

    /// This and `add_nccl_transfers` run inside an NCCL group, and return NCCL's first error.
    [[nodiscard]] int add_nccl_collectives(nccl_handle& comm) const {
        for (const device_call& each : calls) {
            if (!is_left_to_nccl(each)) continue;
            const int result = for_nccl(each).ask(comm, stream_);
            if (nccl_handle::is_failure(result)) return result;
        }
        return nccl_table::success;
    }

    void finish_nccl_collectives() {
        for (const device_call& each : calls) {
            if (is_left_to_nccl(each)) gpu().check(for_nccl(each).after(stream_), "start a reduction");
        }
    }

    void lower_to_next_step(std::optional<step_index>& earliest) const {
        for (const stream_cursor& each : cursors_) {
            if (!each.done() && (!earliest || each.now() < *earliest)) earliest = each.now();
        }
    }

    void pack_step(const step_index& now) {
        transfers_.clear();
        for (const stream_cursor& each : cursors_) {
            if (!each.done() && each.now() == now) each.add_transfers(transfers_);
        }
    }

    void start_staged_transfers() { staging_.start(transfers_, stream_); }

    [[nodiscard]] bool has_nccl_transfers() const {
        return std::any_of(transfers_.begin(), transfers_.end(), [&](const auto& each) { return goes_by_nccl(each); });
    }

    [[nodiscard]] int add_nccl_transfers(nccl_handle& comm) const {
        for (const device_transfer& each : transfers_) {
            if (!goes_by_nccl(each)) continue;
            const int peer = group_->nccl_rank(each.peer);
            const int result =
                each.sends ? comm.nccl().send(each.data, each.bytes, nccl_table::uint8, peer, comm.get(), stream_)
                           : comm.nccl().recv(each.data, each.bytes, nccl_table::uint8, peer, comm.get(), stream_);
            if (nccl_handle::is_failure(result)) return result;
        }
        return nccl_table::success;
    }

    void finish_staged_transfers() { staging_.finish(stream_); }

    void finish_step(const step_index& now) {
        for (stream_cursor& each : cursors_) {
            if (!each.done() && each.now() == now) each.finish_step(gpu(), stream_);
        }
    }

    void close() {
        for (const device_call& each : calls) {
            if (each.agreed == nullptr) continue;
            const comparison_job job{reinterpret_cast<const std::uint32_t*>(each.what.out.data()), group_->size(),
                                     each.agreed, &group_->resources().counters().differing_rank};
            gpu().check(gpu().kernels().compare(job, stream_), "compare the loss scales");
        }
        if (!std::ranges::all_of(calls, [](const device_call& each) { return each.how.in_one_kernel != nullptr; }))
            group_->await_hosts(stream_, calls.front().capture != 0);
        for (const device_call& each : calls) {
            if (!each.gradients || each.how.in_one_kernel) continue;
            const averaging_job& job = *each.gradients;
            gpu().check(gpu().kernels().unpack(job.tensors, job.divisor, job.loss_scale, stream_), "unpack gradients");
        }
        group_->end_batch(stream_);
        hand_back();
        if (calls.front().capture != 0) last_capture_ = calls.front().capture;
        group_->throttle();
    }

    /// In place of `close`. A program may free a buffer in the order of the stream that it gave, which need not be the
    /// one that the work is on.
    void close_after_failure() noexcept {
        try {
            if (!std::exchange(is_open_, false)) return;
            const device::scope current(gpu());
            hand_back();
        } catch (const error&) {  // NOLINT(bugprone-empty-catch): the first failure is the one to report
        }
    }

    [[nodiscard]] bool is_with_self(const device_call& one) const {
        return is_pair(one.what.kind) && one.what.root == group_->rank();
    }

    /// The n-th send to this rank itself meets its n-th receive from itself. Null if there is none.
    [[nodiscard]] const device_call* other_end(const device_call& one) const {
        const auto like_it = [&](const device_call& each) { return is_with_self(each) && each.sends() == one.sends(); };
        auto earlier = std::count_if(calls.data(), &one, like_it);
        for (const device_call& each : calls) {
            if (is_with_self(each) && !like_it(each) && earlier-- == 0) return &each;
        }
        return nullptr;
    }

    std::vector<device_call> calls;

private:
    [[nodiscard]] const device& gpu() const { return group_->gpu(); }
    void check(int code) const { gpu().check(code, "order the call on its stream, which must be one of this GPU's"); }

    void begin_tracking() {
        stream_tracker::batch_info info{staging_.collectives(), {}, group_->timeout()};
        for (device_call& each : calls) {
            if (!is_pair(each.what.kind)) ++info.collectives;
            if (!each.how.over_peers) continue;
            info.over_peers.emplace_back(each.compared()).number = info.collectives;
            each.fingerprint = flag_fingerprint(info.over_peers.back());
        }
        for (std::size_t i = 0; info.collectives == staging_.collectives() && i < calls.size(); ++i)
            add_in_order(info.peers, calls[i].what.root);
        group_->begin_batch(stream_, calls.front().capture != 0, std::move(info));
    }

    static bool has_fallback(const device_call& one) { return one.fallback.has_value(); }

    void hand_back() {
        is_open_ = false;
        check(gpu().cuda().record(last_call(), stream_));
        for_each_other_stream([&](stream_handle other) { check(gpu().cuda().await_event(other, last_call())); });
    }

    /// Work inside a capture and work outside cannot wait for each other.
    [[nodiscard]] event_handle last_call() const {
        return (calls.front().capture == 0 ? group_->resources().last_call : group_->resources().last_captured_call)
            .get();
    }

    template <class Visit>
    void for_each_other_stream(Visit visit) const {
        for (std::size_t i = 0; i < calls.size(); ++i) {
            if (calls[i].stream != stream_ && (i == 0 || calls[i].stream != calls[i - 1].stream))
                visit(calls[i].stream);
        }
    }

    /// NCCL connects two ranks in the first group that needs it, and fails if one of them then has both directions and
    /// the other one. So the first message between two comes with a byte each way.
    void preconnect(int peer) {
        const auto place = static_cast<std::size_t>(peer);
        if (preconnected_[place] || group_->nccl_rank(peer) < 0) return;
        preconnected_[place] = true;
        std::byte* bytes = group_->resources().for_each_rank.as<std::byte>() + (preconnected_.size() * sizeof(float));
        transfers_.push_back({true, peer, bytes + group_->rank(), 1});
        transfers_.push_back({false, peer, bytes + place, 1});
    }

    /// A receive into what is being sent.
    [[nodiscard]] bool needs_recv_buffer(const device_call& one) const {
        const auto conflicts = [&](const device_call& each) {
            return each.sends() && overlap(each.what.in, one.what.out);
        };
        return one.receives() && !is_with_self(one) && std::any_of(calls.begin(), calls.end(), conflicts);
    }

    static bool is_left_to_nccl(const device_call& one) { return one.how.delegated && one.shape.block_bytes > 0; }

    [[nodiscard]] nccl_call for_nccl(const device_call& one) const {
        return {one.what, one.shape.block_bytes, one.reduction.kernel, group_->rank(), group_->size()};
    }

    [[nodiscard]] peer_launcher for_peers(const device_call& one) const {
        return {group_->peer_memory_in_use(), &one.what, one.reduction.kernel, one.fingerprint, group_->size()};
    }

    [[nodiscard]] bool goes_by_nccl(const device_transfer& one) const {
        return one.bytes > 0 && group_->nccl_rank(one.peer) >= 0;
    }

    device_state* group_;
    staging staging_;
    std::vector<bool> preconnected_;
    stream_handle stream_ = nullptr;
    bool is_open_ = false;
    std::uint64_t last_capture_ = 0;
    std::byte* scratch_ = nullptr;
    std::vector<device_transfer> transfers_;
    std::vector<stream_cursor> cursors_;
    std::vector<const device_call*> in_one_kernel_;
};

}  // namespace tutti::detail

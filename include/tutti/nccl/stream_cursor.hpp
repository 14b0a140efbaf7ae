// One call on its way through its `stream_plan`: turns each step into transfers and kernels on real addresses.
#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "tutti/core/call.hpp"
#include "tutti/cuda/device.hpp"
#include "tutti/nccl/peer_launcher.hpp"
#include "tutti/nccl/stream_plan.hpp"
#include "tutti/nccl/transfer.hpp"

namespace tutti::detail {

/// The same on every rank for the same step.
struct step_index {
    std::int64_t wave = 0;
    std::int64_t turn = 0;
    step_place place;

    auto operator<=>(const step_index&) const = default;
};

class stream_cursor {
public:
    /// How much device memory it needs for itself.
    static std::size_t bytes_for(const stream_plan& layout) {
        return scratch_size(layout) + padded(layout.recv_buffer_bytes());
    }

    /// `layout` and `what` must outlive it. `scratch` starts at a multiple of `stream_plan::alignment`.
    stream_cursor(const stream_plan& layout, const call& what, const call_shape& shape, device_kernel kernel,
                  std::byte* scratch, std::int64_t wave = 0, peer_launcher peers = {})
        : layout_(&layout),
          what_(&what),
          declares_(is_counted_in_pairs(shape)),
          kernel_(kernel),
          spaces_{const_cast<std::byte*>(what.in.data()), what.out.data(), scratch},
          recv_buffer_(scratch + scratch_size(layout)),
          wave_(wave),
          peers_(peers) {}

    [[nodiscard]] bool done() const { return turn_ == layout_->turns(); }
    [[nodiscard]] step_index now() const { return {wave_, turn_, layout_->stream_steps()[step_].place}; }

    /// Where only pairs know the counts, the first slice of each block declares the block's length, even if that is 0.
    void add_transfers(std::vector<device_transfer>& into) const {
        for_each_op([&](const stream_op& each, std::int64_t slice, piece part) {
            const task& work = *each.work;
            const bool declares = declares_ && slice == 0;
            if (part.bytes == 0 && !declares) return;
            const space place = each.sends ? work.reads : work.writes;
            std::byte* data =
                part.bytes == 0 ? spaces_[index_of(place)] : address(work, place, slice, part);  // may be null
            const bool direct = each.sends || each.receives_in_place || part.bytes == 0;
            for (int i = 0; i < std::ssize(work.ranks); ++i) {
                if (i == work.own) continue;
                into.push_back({each.sends, work.ranks[static_cast<std::size_t>(i)],
                                direct ? data : recv_buffer(each, data, i), part.bytes, declares, what_->type,
                                work.block_bytes});
            }
        });
    }

    /// Enqueues what follows the step's transfers, and moves on.
    void finish_step(const device& gpu, stream_handle stream) {
        for_each_op([&](const stream_op& each, std::int64_t slice, piece part) {
            if (each.sends || each.receives_in_place || part.bytes == 0) return;
            const task& work = *each.work;
            std::byte* target = address(work, work.writes, slice, part);
            const std::byte* own = work.own < 0 ? nullptr : address(work, work.reads, slice, part);
            if (work.ranks.size() == 1)
                return copy_on(gpu, stream, target, work.own < 0 ? recv_buffer(each, target, 0) : own, part.bytes);
            const device_job job{target,
                                 recv_buffer(each, target, 0),
                                 program::recv_buffer_stride(work),
                                 own,
                                 work.own,
                                 static_cast<int>(work.ranks.size()),
                                 part.bytes,
                                 each.scales,
                                 each.divisor,
                                 what_->function};
            gpu.check(kernel_(job, stream), "start a reduction");
        });
        for (const auto& [order, each] : layout_->stream_steps()[step_].exchanges) launch(each, gpu, stream);
        if (++step_ < layout_->stream_steps().size()) return;
        step_ = 0;
        ++turn_;
    }

private:
    static std::size_t padded(std::size_t bytes) { return (bytes + 255) / 256 * 256; }
    static std::size_t scratch_size(const stream_plan& layout) { return padded(layout.steps().scratch_bytes()); }

    template <class Visit>
    void for_each_op(Visit visit) const {
        for (const stream_op& each : layout_->stream_steps()[step_].ops) {
            const task& work = *each.work;
            const std::int64_t slice = turn_ - work.delay;
            if (slice >= 0 && slice < work.slices) visit(each, slice, work.piece_in(slice));
        }
    }

    void launch(const peer_exchange& exchange, const device& gpu, stream_handle stream) const {
        bool is_empty = true;
        const auto part_of = [&](const task* work, space task::* place) -> peer_job::part {
            const std::int64_t slice = work != nullptr ? turn_ - work->delay : -1;
            if (slice < 0 || slice >= work->slices || work->piece_in(slice).bytes == 0) return {};
            is_empty = false;
            return {address(*work, work->*place, slice, work->piece_in(slice)), work->piece_in(slice).bytes};
        };
        peer_job job{{.reduces = exchange.reduces, .gathers = !exchange.reduces}};
        for (std::size_t place = 0; place < most_peer_ranks; ++place) {
            job.sends[place] = part_of(exchange.sends[place], &task::reads);
            job.receives[place] = part_of(exchange.receives[place], &task::writes);
        }
        if (!is_empty) peers_.launch(gpu, job, stream);
    }

    [[nodiscard]] std::byte* address(const task& work, space place, std::int64_t slice, piece part) const {
        return spaces_[index_of(place)] + layout_->steps().start_of(work, place, slice) + part.offset;
    }

    [[nodiscard]] std::byte* recv_buffer(const stream_op& receive, const std::byte* target, int source) const {
        return recv_buffer_ + receive.recv_buffer +
               (reinterpret_cast<std::uintptr_t>(target) % stream_plan::alignment) +
               (static_cast<std::size_t>(source) * program::recv_buffer_stride(*receive.work));
    }

    const stream_plan* layout_;
    const call* what_;
    bool declares_;
    device_kernel kernel_;
    std::array<std::byte*, 3> spaces_;  // the input is only ever read
    std::byte* recv_buffer_;
    std::int64_t wave_;
    peer_launcher peers_;
    std::int64_t turn_ = 0;
    std::size_t step_ = 0;
};

}  // namespace tutti::detail

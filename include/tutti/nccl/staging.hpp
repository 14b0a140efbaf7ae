// The transfers of a step that NCCL cannot carry go through pinned memory and the host's transport, in chunks, so that
// the copies out, the network and the copies in all work at once.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "tutti/nccl/device_state.hpp"
#include "tutti/nccl/transfer.hpp"

namespace tutti::detail {

class staging {
public:
    explicit staging(device_state& group) : group_(&group) {}

    /// Has the hosts compare a collective in one of their own, beside the stream. Staged data that follows waits for
    /// that. Returns as `proxy::post`.
    std::uint32_t compare(const signature& compared, const call& in = {}) {
        ++collectives_;
        return group_->post({.work = in, .stands_for = compared, .after_signal = signals_});
    }

    /// For a collective that the GPUs compare themselves.
    void count(const signature& made) {
        ++collectives_;
        group_->post({.stands_for = made, .after_signal = signals_, .is_local = true});
    }

    [[nodiscard]] std::uint64_t collectives() const { return collectives_; }

    /// Enqueues nothing that waits for another rank. Receives are posted first, as they end first.
    void start(std::span<const device_transfer> transfers, stream_handle stream) {
        std::size_t bytes = 0;
        for (const device_transfer& each : transfers) bytes += is_staged(each) ? each.bytes : 0;
        std::byte* pinned = nullptr;
        if (bytes > 0) {
            pinned = group_->resources().staging.at_least(bytes);
            signal(stream);  // that the last step's data has left this memory
        }
        for (const bool sends : {false, true}) {
            for (const device_transfer& each : transfers) {
                if (each.sends != sends) continue;
                if (each.declares) post(each, {}, each.block_bytes);
                if (is_staged(each)) pinned = post_chunks(each, pinned, stream);
            }
        }
    }

    /// The stream goes on once all that `start` staged has come and gone.
    void finish(stream_handle stream) {
        for (const arrival& each : arrivals_) {
            group_->await_ops_done(each.ended, stream);
            copy_on(group_->gpu(), stream, each.to, each.from, each.bytes);
        }
        arrivals_.clear();
        if (last_sent_) group_->await_ops_done(*last_sent_, stream);
        last_sent_.reset();
    }

private:
    static constexpr std::size_t chunk_bytes = 512 * kibibyte;

    struct arrival {
        std::byte* to;
        const std::byte* from;
        std::size_t bytes;
        std::uint32_t ended;
    };

    [[nodiscard]] bool is_staged(const device_transfer& transfer) const { return group_->nccl_rank(transfer.peer) < 0; }

    /// Pairs and collectives share their connections between two GPUs, so a message says which collective it follows.
    std::uint32_t post(const device_transfer& of, std::span<std::byte> data, std::size_t declared_bytes = 0) {
        const call_kind kind = of.sends ? call_kind::send : call_kind::recv;
        proxy_op next{.work = {.kind = kind,
                               .type = of.type,
                               .root = of.peer,
                               .in = data,
                               .out = data,
                               .tag = static_cast<int>(collectives_ & INT32_MAX),
                               .label = of.label},
                      .after_signal = signals_};
        if (data.empty())
            next.stands_for = {
                .block_bytes = declared_bytes, .root = of.peer, .kind = kind, .type = of.type, .label = of.label};
        return group_->post(next);
    }

    std::byte* post_chunks(const device_transfer& transfer, std::byte* pinned, stream_handle stream) {
        for (std::size_t at = 0; at < transfer.bytes; at += chunk_bytes) {
            const std::size_t bytes = std::min(chunk_bytes, transfer.bytes - at);
            if (transfer.sends) {
                copy_on(group_->gpu(), stream, pinned + at, transfer.data + at, bytes);
                signal(stream);
                last_sent_ = post(transfer, {pinned + at, bytes});
            } else {
                arrivals_.push_back({transfer.data + at, pinned + at, bytes, post(transfer, {pinned + at, bytes})});
            }
        }
        return pinned + transfer.bytes;
    }

    void signal(stream_handle stream) {
        const device& gpu = group_->gpu();
        std::uint32_t& counter = group_->resources().counters().signals;
        ++signals_;
        if (group_->paths().stream_waits)
            return gpu.check(gpu.cuda().write_word(stream, &counter, signals_), "signal the host");
        const beside_capture allowed(gpu.cuda());
        CUevent_st* const reached = group_->resources().ordering.get();
        gpu.check(gpu.cuda().record(reached, stream), "record an event");
        group_->await([&] { return gpu.finished(gpu.cuda().query_event(reached)); });
        stream_counters::advance(counter, signals_);
    }

    device_state* group_;
    std::uint32_t signals_ = 0;
    std::uint64_t collectives_ = 0;
    std::vector<arrival> arrivals_;
    std::optional<std::uint32_t> last_sent_;
};

}  // namespace tutti::detail

// Takes buckets from the tensors, through the levels, and back. It knows nothing of steps or samples.
#pragma once

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "tutti/training/buckets.hpp"
#include "tutti/training/gradient_levels.hpp"

namespace tutti::detail {

/// In each step every rank sends all buckets in one order, flushes, and receives them all. Each group then sees its
/// calls in one order, however their timing falls.
class gradient_route {
public:
    /// Collective.
    gradient_route(group_set& ranks, const tensor_spans& tensors, const gradient_options& options)
        : ranks_(&ranks),
          sharded_(options.sharded),
          levels_(ranks, options),
          layout_(tensors, options.bucket_bytes, levels_.shards()),
          calls_(layout_.buckets.size()) {
        const training_group& nearest = levels_.inside() != nullptr ? *levels_.inside() : *levels_.across();
        const auto allocate = [&](element type, std::size_t least_bytes) {
            bucket_buffer made = layout_.buffer_of(type);
            memory_.push_back(nearest.allocate(std::max(made.bytes_before(layout_.length), least_bytes)));
            made.data = memory_.back().get();
            return made;
        };
        wire_ = allocate(levels_.wire(), sharded_ ? layout_.most_bytes : 0);
        packed_ = levels_.inside() != nullptr ? allocate(element::float32, 0) : wire_;
        make_packers();
    }

    [[nodiscard]] const bucket_layout& layout() const { return layout_; }
    [[nodiscard]] const gradient_levels& levels() const { return levels_; }

    /// From the wire to this rank's shard of each tensor.
    [[nodiscard]] packer& results() const { return *results_; }

    [[nodiscard]] tensor_shard shard_of(std::size_t index) const {
        const auto& [values, place] = layout_.segments[index];
        if (!sharded_) return {0, values.count};
        const index_range own = levels_.shard_of(layout_.buckets[layout_.bucket_of[index]].values);
        const std::size_t first = std::max(own.first, place);
        const std::size_t end = std::min(own.end, place + values.count);
        return first < end ? tensor_shard{first - place, end - first} : tensor_shard{};
    }

    /// From now on, a segment's values lie there.
    void relocate(std::size_t index, std::byte* data) {
        typed_span& values = layout_.segments[index].values;
        if (std::exchange(values.data, data) == data) return;
        inputs_->relocate(index, data);
        results_->relocate(index, values.subspan(shard_of(index).first, 0).data);
    }

    /// Segments whose flag is 0 count as zeros.
    void send(std::size_t index, std::span<const std::uint32_t> used, double weight) {
        const bucket& each = layout_.buckets[index];
        for_each_run(each.segments, used,
                     [&](index_range run, std::uint32_t flag) { inputs_->pack(run, flag != 0 ? weight : 0); });
        if (levels_.inside() != nullptr) calls_[index] = start_inside(call_kind::reduce_scatter, packed_, each.values);
        sent_.push_back(index);
        advance();
    }

    /// Passes on the buckets whose host is done with them, without waiting. With one level that is at once.
    void advance() {
        while (crossing_ < sent_.size() && calls_[sent_[crossing_]].test()) cross(sent_[crossing_++]);
    }

    /// Starts the last call of every bucket. All ranks wait in the same order, for transports that move only then.
    void flush() {
        while (crossing_ < sent_.size()) {
            ranks_->await(calls_[sent_[crossing_]]);
            advance();
        }
        if (levels_.inside() != nullptr && !sharded_) spread();
        sent_.clear();
        crossing_ = 0;
    }

    /// Whether all that has been sent has also arrived. It does not wait.
    [[nodiscard]] bool is_idle() {
        const auto done = [&](request& call) { return call.test(); };
        return std::all_of(calls_.begin(), calls_.end(), done) && ranks_->work().is_idle();
    }

    /// After this, `results()` can unpack the bucket.
    void receive(std::size_t index) { ranks_->await(calls_[index]); }

    /// Makes the summary of this rank's shards that of all.
    void join_summaries() {
        if (!sharded_) return;
        auto* squares =
            reinterpret_cast<std::byte*>(ranks_->work().summary()) + offsetof(gradient_summary, squared_norm);
        ranks_->run(ranks_->world(), call_on_wire(call_kind::all_reduce, {squares, 1, element::float64}),
                    "norm of gradients");
        ranks_->work().refresh_summary();
    }

    /// The gradients' route in reverse, in the tensors' types, and a bucket at a time so that it needs no more memory.
    void gather(const tensor_spans& parameters) {
        if (!sharded_) return;
        for (const bucket& each : layout_.buckets) {
            const index_range whole{0, each.values.size()};
            const typed_span buffer{wire_.data, whole.size(), layout_.type_of(each)};
            const auto in_buffer = [&](std::size_t i) {
                return buffer.subspan(layout_.segments[i].place - each.values.first, layout_.segments[i].values.count);
            };
            for (std::size_t i = each.segments.first; i < each.segments.end; ++i) {
                const auto [first, count] = shard_of(i);
                const typed_span own = parameters[layout_.tensor_of[i]].subspan(first, count);
                ranks_->work().copy(in_buffer(i).subspan(first, count).data, own.data, own.size_bytes());
            }
            const index_range lane = levels_.lane_of(whole);
            if (const training_group* across = levels_.across())
                ranks_->run(*across, call_on_wire(call_kind::all_gather, buffer.subspan(lane.first, lane.size())),
                            "parameters");
            if (const training_group* inside = levels_.inside())
                ranks_->run(*inside, call_on_wire(call_kind::all_gather, buffer), "parameters",
                            levels_.counts_inside(whole));
            for (std::size_t i = each.segments.first; i < each.segments.end; ++i)
                ranks_->work().copy(parameters[layout_.tensor_of[i]].data, in_buffer(i).data,
                                    in_buffer(i).size_bytes());
        }
    }

private:
    static constexpr std::string_view label = "bucket of gradients";

    void make_packers() {
        std::vector<segment> shards = layout_.segments;
        for (std::size_t i = 0; i < shards.size(); ++i) {
            const tensor_shard own = shard_of(i);
            shards[i] = {shards[i].values.subspan(own.first, own.count), shards[i].place + own.first};
        }
        inputs_ = ranks_->work().packer_of(layout_.segments, packed_);
        results_ = ranks_->work().packer_of(std::move(shards), wire_);
        if (levels_.inside() == nullptr) return;
        std::vector<segment> lanes;
        for (const bucket& each : layout_.buckets) {
            const index_range own = levels_.lane_of(each.values);
            lanes.push_back({packed_.part(own), own.first});
        }
        narrower_ = ranks_->work().packer_of(std::move(lanes), wire_);
    }

    request start_inside(call_kind kind, bucket_buffer buffer, index_range values) {
        return ranks_->start(*levels_.inside(), call_on_wire(kind, buffer.part(values)), label,
                             levels_.counts_inside(values));
    }

    void cross(std::size_t index) {
        if (levels_.across() == nullptr) return;
        if (narrower_) narrower_->pack({index, index + 1}, 1);
        const typed_span lane = wire_.part(levels_.lane_of(layout_.buckets[index].values));
        const call_kind kind = sharded_ ? call_kind::reduce_scatter : call_kind::all_reduce;
        calls_[index] = ranks_->start(*levels_.across(), call_on_wire(kind, lane), label);
    }

    /// Hands the lanes round the host as they crossed, so that all ranks widen the same bits.
    void spread() {
        for (const std::size_t index : sent_) {
            ranks_->await(calls_[index]);
            calls_[index] = start_inside(call_kind::all_gather, wire_, layout_.buckets[index].values);
        }
    }

    group_set* ranks_;
    bool sharded_;
    gradient_levels levels_;
    bucket_layout layout_;
    std::vector<std::shared_ptr<std::byte>> memory_;
    bucket_buffer wire_;
    bucket_buffer packed_;  // the wire itself if there is one level, and else floats
    std::unique_ptr<packer> inputs_;
    std::unique_ptr<packer> narrower_;
    std::unique_ptr<packer> results_;
    std::vector<std::size_t> sent_;  // in this step, in order
    std::size_t crossing_ = 0;       // so many of those have gone on to `across()`
    std::vector<request> calls_;     // the latest of each bucket; they end before the memory goes
};

}  // namespace tutti::detail

// The groups that a bucket of gradients passes through, and which part of it falls to this rank.
//
// Most often there is one, of all ranks. To be narrow only between hosts there are two. A host reduce-scatters floats
// into lanes, one for each rank of the smallest host; then the ranks that have the same lane reduce it across hosts.
#pragma once

#include <algorithm>
#include <bit>
#include <vector>

#include "tutti/training/group_set.hpp"
#include "tutti/training/sample_count.hpp"
#include "tutti/training/settings.hpp"

namespace tutti::detail {

class gradient_levels {
public:
    /// Collective. On host memory the buckets get a copy of the communicator, so that they keep their order whatever
    /// else the user calls. On GPUs that would not help, as NCCL needs all communicators' calls in one order.
    gradient_levels(group_set& ranks, const gradient_options& options)
        : ranks_(static_cast<std::size_t>(ranks.world().size())), across_size_(ranks_) {
        const rank_layout localities = rank_layout_of(ranks.world().shape());
        if (!options.only_between_hosts || localities.hosts() > 1) wire_ = element_for(options.wire);
        if (are_two(localities, options)) {
            split_by_hosts(ranks, localities);
        } else {
            across_ = ranks.world().can_split() && !ranks.on_gpus() ? &ranks.split(0) : &ranks.world();
        }
    }

    static bool are_two(const rank_layout& localities, const gradient_options& options) {
        return options.only_between_hosts && options.wire != wire_format::float32 && localities.hosts() > 1 &&
               localities.hosts() < localities.size();
    }

    [[nodiscard]] element wire() const { return wire_; }
    [[nodiscard]] const training_group* inside() const { return inside_; }  ///< null if there is one level
    [[nodiscard]] const training_group* across() const { return across_; }  ///< null if this rank has no lane
    [[nodiscard]] std::size_t shards() const { return lanes_ * across_size_; }

    /// What this rank takes through `across()`.
    [[nodiscard]] index_range lane_of(index_range bucket) const {
        return across_ == nullptr ? index_range{} : part_of(bucket, lane_, lanes_);
    }

    [[nodiscard]] index_range shard_of(index_range bucket) const {
        if (across_ == nullptr) return {};
        return part_of(lane_of(bucket), static_cast<std::size_t>(across_->rank()), across_size_);
    }

    /// For a call in `inside()`: none if every rank there has a lane.
    [[nodiscard]] std::vector<std::size_t> counts_inside(index_range bucket) const {
        if (lanes_ == static_cast<std::size_t>(inside_->size())) return {};
        std::vector<std::size_t> counts(static_cast<std::size_t>(inside_->size()));
        std::fill_n(counts.begin(), lanes_, bucket.size() / lanes_);
        return counts;
    }

    /// float16 has no range to spare below, so it travels at full size and `across()` takes its mean. The wider types
    /// are scaled down and summed, which avoids the bias of NCCL's mean.
    [[nodiscard]] weighting weigh(const sample_count& samples, std::uint64_t own, element tensor) const {
        if (wire_ == element::float16 && tensor != element::float64)
            return samples.weigh(own, largest_host_, across_size_);
        return samples.weigh(own, std::bit_ceil(ranks_));
    }

private:
    static index_range part_of(index_range whole, std::size_t part, std::size_t parts) {
        const std::size_t each = whole.size() / parts;
        return {whole.first + (part * each), whole.first + ((part + 1) * each)};
    }

    static element element_for(wire_format wire) {
        if (wire == wire_format::float16) return element::float16;
        return wire == wire_format::bfloat16 ? element::bfloat16 : element::float32;
    }

    void split_by_hosts(group_set& ranks, const rank_layout& localities) {
        across_size_ = static_cast<std::size_t>(localities.hosts());
        lanes_ = ranks_;
        for (std::size_t host = 0; host < across_size_; ++host) {
            const auto size = static_cast<std::size_t>(localities.host_starts[host + 1] - localities.host_starts[host]);
            lanes_ = std::min(lanes_, size);
            largest_host_ = std::max(largest_host_, size);
        }
        const group_shape& shape = ranks.world().shape();
        inside_ = &ranks.split(shape.locality_of(shape.rank).host);
        lane_ = static_cast<std::size_t>(inside_->rank());
        const training_group& same_lane = ranks.split(lane_ < lanes_ ? inside_->rank() : shape.size + shape.rank);
        if (lane_ < lanes_) across_ = &same_lane;
    }

    std::size_t ranks_;
    std::size_t across_size_;
    element wire_ = element::float32;
    const training_group* inside_ = nullptr;
    const training_group* across_ = nullptr;
    std::size_t lanes_ = 1;
    std::size_t lane_ = 0;
    std::size_t largest_host_ = 1;  // or 1, if there is one level
};

}  // namespace tutti::detail

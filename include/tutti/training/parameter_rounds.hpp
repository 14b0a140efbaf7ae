// The rounds of parameter averaging, on any memory and over any transport.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tutti/training/agreement.hpp"
#include "tutti/training/averaging_schedule.hpp"
#include "tutti/training/buckets.hpp"
#include "tutti/training/settings.hpp"
#include "tutti/training/tensor_list.hpp"

namespace tutti::detail {

class parameter_rounds final : averaging_calls {
public:
    parameter_rounds(const training_target& on, const tensor_set& tensors, const averaging_periods& periods,
                     std::string_view saved)
        : source_(tensors.source),
          ranks_(on),
          schedule_(periods_for(ranks_.world(), periods), ranks_.world().shape().island_spans_hosts(),
                    averaging_state::read(saved)),
          layout_(fit_for_averaging(ranks_, tensors.spans), gradient_options().bucket_bytes, 1),
          calls_(layout_.buckets.size()) {
        require_same_arguments(ranks_, "parameter_averager",
                               {{"island", periods.island},
                                {"host", periods.host},
                                {"world", periods.world},
                                {"when_out", periods.when_out},
                                {"saved", schedule_.state.steps}},
                               tensors.spans);
        const bool splits = ranks_.world().can_split();
        if (!splits) require_ranks_apart(periods);
        // Between two rounds of the world, the ranks' parameters are meant to differ.
        if (schedule_.state.steps == 0 || (periods.world != 0 && schedule_.state.steps % periods.world == 0)) {
            require_same_values(ranks_, tensors.spans, "the parameters to start from differ",
                                "Call broadcast_state first. To resume from a checkpoint, also give the saved state.");
        }
        ranks_.agree_on_label_suffix();
        ranks_.as_one([&] {
            const group_shape& shape = ranks_.world().shape();
            const rank_locality& own = shape.locality_of(shape.rank);
            if (splits && periods.island != 0) groups_[0] = &ranks_.split(own.island);
            if (splits && periods.host != 0) groups_[1] = &ranks_.split(own.host);
            groups_[2] = &ranks_.world();
            const training_group& nearest = *groups_[schedule_.narrowest_level()];
            memory_ = nearest.allocate(buffer_.bytes_before(layout_.length));
            buffer_.data = memory_.get();
            packer_ = ranks_.work().packer_of(layout_.segments, buffer_);
            std::vector<segment> in_buffer = layout_.segments;
            for (segment& each : in_buffer) each.values = buffer_.part({each.place, each.place + each.values.count});
            in_place_ = ranks_.work().packer_of(std::move(in_buffer), buffer_);
        });
    }

    [[nodiscard]] std::string save() const {
        if (schedule_.has_ended())
            ranks_.refuse("the state is saved after the epoch has ended\nCall finish_epoch first.");
        return schedule_.state.text();
    }

    bool step(std::uint64_t samples) {
        ranks_.require_usable();
        if (schedule_.has_ended()) ranks_.refuse("a step is taken after the epoch has ended\nCall finish_epoch first.");
        ranks_.require_valid_samples(samples);
        schedule_.step(samples, *this);
        return !schedule_.has_ended();
    }

    void finish_epoch() {
        schedule_.finish_epoch(*this);
        ranks_.as_one([&] { ranks_.synchronize(); });
    }

private:
    static averaging_periods periods_for(const training_group& world, averaging_periods given) {
        if (!world.can_split()) given.island = given.host = 0;
        return given;
    }

    /// A level at which each rank is alone needs no group.
    void require_ranks_apart(const averaging_periods& periods) const {
        const group_shape& world = ranks_.world().shape();
        if ((periods.island != 0 && rank_layout_of(world, true).islands() < world.size) ||
            (periods.host != 0 && rank_layout_of(world).hosts() < world.size))
            ranks_.refuse("a period for islands or hosts needs a communicator that can be split");
    }

    std::vector<std::uint64_t> all_gather(std::size_t level, std::uint64_t report, std::string_view label) override {
        return ranks_.as_one([&] { return ranks_.from_each(*groups_[level], report, label); });
    }

    void average(std::size_t level, std::uint64_t own, const sample_count& all) override {
        ranks_.as_one([&] {
            average_buckets(*groups_[level], all.weigh(own, std::bit_ceil(static_cast<std::size_t>(all.ranks))));
        });
    }

    /// All buckets arrive before any is unpacked, so that a failure leaves the parameters as they were.
    void average_buckets(const training_group& group, weighting factors) {
        for (std::size_t i = 0; source_ && i < layout_.segments.size(); ++i) {
            std::byte* const data = find_segment(ranks_, *source_, layout_, i, true).data;
            if (std::exchange(layout_.segments[i].values.data, data) != data) packer_->relocate(i, data);
        }
        ranks_.work().follow_caller();
        for (std::size_t i = 0; i < calls_.size(); ++i) {
            packer_->pack(layout_.buckets[i].segments, factors.weight);
            const call whole = call_on_wire(call_kind::all_reduce, buffer_.part(layout_.buckets[i].values));
            calls_[i] = ranks_.start(group, whole, "bucket of parameters");
        }
        for (request& call : calls_) ranks_.await(call);
        const index_range all{0, layout_.segments.size()};
        if (!buffer_is_finite(all)) report_non_finite(group, factors.weight);
        packer_->unpack(all, factors.divisor, nullptr);
        ranks_.work().hand_back();
    }

    /// It waits for the GPU.
    bool buffer_is_finite(index_range segments) {
        ranks_.work().clear_summary();
        in_place_->unpack(segments, 1, nullptr);
        return ranks_.await_summary().finite;
    }

    /// Every rank of the group has seen the same sum, and so comes here.
    [[noreturn, gnu::cold]] void report_non_finite(const training_group& group, double weight) {
        const std::size_t count = layout_.segments.size();
        packer_->pack({0, count}, weight);
        std::size_t first = 0;
        while (first < count && buffer_is_finite({layout_.segment_of[first], layout_.segment_of[first] + 1})) ++first;
        const auto self = static_cast<std::uint64_t>(ranks_.world().rank());
        std::vector<int> blamed;
        std::size_t earliest = count;
        for (const std::uint64_t each : ranks_.from_each(group, first << 32 | self, "round that is not finite")) {
            if (each >> 32 < count) blamed.push_back(static_cast<int>(each & UINT32_MAX));
            earliest = std::min<std::size_t>(earliest, each >> 32);
        }
        throw error(concat("the parameters of ", name_ranks(blamed), " are not finite at step ", schedule_.state.steps,
                           ", first in tensor ", earliest, "\nThey have not been averaged into the other ranks'."),
                    blamed);
    }

    std::shared_ptr<tensor_source> source_;
    group_set ranks_;
    averaging_schedule schedule_;
    bucket_layout layout_;
    std::array<const training_group*, 3> groups_{};  // by level
    std::shared_ptr<std::byte> memory_;
    bucket_buffer buffer_ = layout_.buffer_of(element::float32);
    std::unique_ptr<packer> packer_;
    std::unique_ptr<packer> in_place_;  // from the buffer to itself
    std::vector<request> calls_;
};

}  // namespace tutti::detail

// What a rank has marked in a step, kept in the form in which the ranks compare it.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "tutti/training/buckets.hpp"
#include "tutti/training/settings.hpp"

namespace tutti::detail {

/// A step has one or more backward passes, of which only the last sends buckets. Tensors go by their segments.
class step_marks {
public:
    explicit step_marks(const bucket_layout& layout)
        : layout_(&layout),
          marked_(layout.segments.size()),
          missing_(layout.buckets.size()),
          record_(marked_.size() + missing_.size() + 1 + (2 * settings)) {}

    [[nodiscard]] std::size_t tensors() const { return marked_.size(); }
    [[nodiscard]] std::uint64_t samples() const { return samples_; }
    [[nodiscard]] bool is_marked(std::size_t tensor) const { return marked_[tensor] != 0; }  ///< in this pass
    [[nodiscard]] bool is_full(std::size_t bucket) const { return missing_[bucket] == 0; }

    /// In any pass. Once the ranks have taken the maxima of their records, this and `waited` cover them all.
    [[nodiscard]] std::span<const std::uint32_t> used() const { return std::span(record_).first(tensors()); }
    [[nodiscard]] std::span<const std::uint32_t> waited() const { return {&record_[tensors()], missing_.size()}; }

    void begin_pass(std::uint64_t samples) {
        samples_ += samples;
        has_samples_ = samples > 0;
        marks_ = 0;
        std::fill(marked_.begin(), marked_.end(), 0);
        for (std::size_t bucket = 0; bucket < missing_.size(); ++bucket) {
            const index_range members = layout_->buckets[bucket].segments;
            missing_[bucket] = 0;
            for (std::size_t i = members.first; i < members.end; ++i) missing_[bucket] += marks_awaited(i);
            // A rank with nothing to compute holds no bucket up.
            record_[tensors() + bucket] = has_samples_ ? sending_order::never(tensors()) : 0;
        }
    }

    void mark(std::size_t tensor) {
        marked_[tensor] = 1;
        ++marks_;
        const std::size_t bucket = layout_->bucket_of[tensor];
        missing_[bucket] -= marks_awaited(tensor);
        if (!has_samples_) return;
        record_[tensor] = 1;
        if (is_full(bucket)) record_[tensors() + bucket] = marks_;
    }

    static constexpr std::size_t settings = 3;

    /// Each setting goes in with its complement, so that the maxima show whether all ranks gave the same.
    [[nodiscard]] std::span<std::uint32_t> encode(const std::array<std::uint32_t, settings>& bits, bool is_behind) {
        record_[tensors() + missing_.size()] = is_behind ? 1 : 0;

        for (std::size_t i = 0; i < settings; ++i) {
            record_[record_.size() - (2 * i) - 1] = bits[i];
            record_[record_.size() - (2 * i) - 2] = ~bits[i];
        }
        return record_;
    }

    [[nodiscard]] bool any_is_behind() const { return record_[tensors() + missing_.size()] != 0; }

    [[nodiscard]] bool settings_agree() const {
        for (std::size_t at = record_.size() - (2 * settings); at < record_.size(); at += 2) {
            if (record_[at] != ~record_[at + 1]) return false;
        }
        return true;
    }

    void clear() {
        samples_ = 0;
        std::fill(record_.begin(), record_.end(), 0);
    }

    static std::array<std::uint32_t, settings> bits_of(const step_options& options, bool on_gpus) {
        std::uint32_t further = options.device_loss_scale != nullptr ? 1U : 0U;
        if (further != 0 && !on_gpus) further = std::bit_cast<std::uint32_t>(*options.device_loss_scale);
        return {std::bit_cast<std::uint32_t>(options.max_norm), std::bit_cast<std::uint32_t>(options.loss_scale),
                further};
    }

private:
    /// No bucket waits for an empty tensor, such as that of a frozen layer.
    [[nodiscard]] std::size_t marks_awaited(std::size_t tensor) const {
        return layout_->segments[tensor].values.count > 0 ? 1 : 0;
    }

    const bucket_layout* layout_;
    std::vector<std::uint8_t> marked_;
    std::vector<std::size_t> missing_;  // marks, of each bucket
    /// A flag for each tensor, a count for each bucket, one more flag, and the settings.
    std::vector<std::uint32_t> record_;
    std::uint64_t samples_ = 0;
    std::uint32_t marks_ = 0;
    bool has_samples_ = false;
};

}  // namespace tutti::detail

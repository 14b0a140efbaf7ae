// Tells a layer that no rank used from one whose gradient was computed and never marked, by what its tensor holds.
//
// That of an unused layer holds zeros, or what it held at the last check, or else the same on every rank, such as an
// earlier step's mean. Only a tensor that no rank has marked is read, so a step that uses all of them pays nothing.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "tutti/training/agreement.hpp"

namespace tutti::detail {

class unmarked_check {
public:
    /// A `sharded` mean leaves each rank other values. `source` may be null. Tensors go by their segments.
    unmarked_check(const bucket_layout& layout, tensor_source* source, bool sharded, bool on_gpus)
        : layout_(&layout), source_(source), sharded_(sharded), on_gpus_(on_gpus), past_(layout.segments.size()) {}

    /// Whether a GPU has yet to read the tensors of an earlier step.
    [[nodiscard]] bool is_behind(group_set& ranks) const { return !checked_.empty() && !ranks.work().has_digests(); }

    /// Collective, once in each step, with a flag for each tensor that any rank marked. It never waits for a GPU, whose
    /// finding thus comes in the first later step in which no rank `is_behind`.
    void run(group_set& ranks, std::span<const std::uint32_t> used, bool has_samples, bool any_is_behind) {
        for (std::size_t tensor = 0; tensor < used.size(); ++tensor) past_[tensor].used_since |= used[tensor] != 0;
        if (any_is_behind) return;
        conclude(ranks);
        start(ranks, used, has_samples);
        if (!on_gpus_) conclude(ranks);
    }

private:
    struct history {
        std::optional<std::uint64_t> digest;  ///< at its last check
        bool used_since = false;              ///< that began
        bool used_before = false;             ///< between the last two
    };

    /// Of each checked tensor, and compared by taking maxima. A rank goes in as its number plus 1.
    enum finding : std::uint8_t { changed_on, unexplained_on, digest_bits, digest_complement, findings };

    void start(group_set& ranks, std::span<const std::uint32_t> used, bool has_samples) {
        tensors_.clear();
        for (std::size_t tensor = 0; tensor < used.size(); ++tensor) {
            if (used[tensor] != 0) continue;
            checked_.push_back(tensor);
            past_[tensor].used_before = std::exchange(past_[tensor].used_since, false);
            tensors_.push_back(source_ != nullptr ? find_segment(ranks, *source_, *layout_, tensor, false)
                                                  : layout_->segments[tensor].values);
        }
        if (checked_.empty()) return;
        has_samples_ = has_samples;
        ranks.work().follow_caller();
        digests_ = ranks.work().digests_of(tensors_);
    }

    void conclude(group_set& ranks) {
        if (checked_.empty()) return;
        record_.assign(findings * checked_.size(), 0);
        for (std::size_t i = 0; i < checked_.size(); ++i) {
            history& past = past_[checked_[i]];
            std::uint32_t* found = &record_[findings * i];
            const auto self =
                static_cast<std::uint32_t>(has_samples_ && digests_[i] != 0 ? ranks.world().rank() + 1 : 0);
            if (past.digest && !past.used_before) {
                found[changed_on] = *past.digest != digests_[i] ? self : 0;
            } else if (!past.used_before || !sharded_) {
                found[unexplained_on] = self;
            }
            past.digest = digests_[i];
            if (!has_samples_) continue;
            found[digest_bits] = static_cast<std::uint32_t>(mix_bits(digests_[i]));
            found[digest_complement] = ~found[digest_bits];
        }
        ranks.take_maxima(record_, "unused tensors");
        for (std::size_t i = 0; i < checked_.size(); ++i) {
            const std::uint32_t* found = &record_[findings * i];
            const bool differs = found[digest_bits] != ~found[digest_complement];
            const int rank = static_cast<int>(std::max(found[changed_on], differs ? found[unexplained_on] : 0)) - 1;
            if (rank < 0) continue;
            const std::size_t tensor = layout_->tensor_of[checked_[i]];
            throw error(error_kind::usage,
                        concat("tensor ", tensor, " holds a gradient on rank ", rank, ", but no rank marked it\n",
                               "Call ready(", tensor, ") when it is computed. If it was not, fill it with zeros."),
                        {rank});
        }
        checked_.clear();
    }

    const bucket_layout* layout_;
    tensor_source* source_;
    bool sharded_;
    bool on_gpus_;
    std::vector<history> past_;

    // Of the check that is under way.
    std::vector<std::size_t> checked_;
    tensor_spans tensors_;
    std::span<const std::uint64_t> digests_;
    bool has_samples_ = false;
    std::vector<std::uint32_t> record_;
};

}  // namespace tutti::detail

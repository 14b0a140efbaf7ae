// Which tensors travel together, and in which order the buckets go out.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "tutti/training/memory_backend.hpp"

namespace tutti::detail {

struct bucket {
    index_range segments;  ///< all of one type
    index_range values;    ///< in a buffer that holds all buckets
};

/// It follows from the tensors' sizes and types alone, so it is alike on all ranks and in every run. Each tensor is a
/// segment, and those are sorted by type. Of each type, the first bucket has the last tensors, which a backward pass
/// reaches first. The doubles' buckets are the last.
struct bucket_layout {
    /// Each bucket is padded so that it falls into `parts` equal, aligned parts.
    bucket_layout(const tensor_spans& tensors, std::size_t bucket_bytes, std::size_t parts)
        : tensor_of(tensors.size()), segment_of(tensors.size()), bucket_of(tensors.size()) {
        for (const element type : {element::float64, element::float32, element::bfloat16, element::float16}) {
            for (std::size_t tensor = 0; tensor < tensors.size(); ++tensor) {
                if (tensors[tensor].type != type) continue;
                tensor_of[segments.size()] = tensor;
                segment_of[tensor] = segments.size();
                segments.push_back({tensors[tensor]});
            }
        }
        const auto bytes_of = [&](std::size_t i) {
            return std::max(segments[i].values.size_bytes(), segments[i].values.count * sizeof(float));
        };
        for (std::size_t end = segments.size(); end > 0; end = buckets.back().segments.first) {
            std::size_t first = end - 1;
            std::size_t bytes = bytes_of(first);
            while (first > 0 && segments[first - 1].values.type == segments[first].values.type &&
                   (bytes += bytes_of(first - 1)) <= bucket_bytes)
                --first;
            add_bucket({first, end}, parts);
        }
    }

    [[nodiscard]] element type_of(const bucket& each) const { return segments[each.segments.first].values.type; }

    /// Without its memory. Doubles stay doubles in it.
    [[nodiscard]] bucket_buffer buffer_of(element wire) const { return {nullptr, wire, doubles_from}; }

    std::vector<bucket> buckets;
    std::vector<segment> segments;
    std::vector<std::size_t> tensor_of;   ///< each segment
    std::vector<std::size_t> segment_of;  ///< each tensor
    std::vector<std::size_t> bucket_of;   ///< each segment
    std::size_t length = 0;               ///< in values, of all buckets
    std::size_t doubles_from = 0;
    std::size_t most_bytes = 0;  ///< of one bucket, in its tensors' type

private:
    void add_bucket(index_range members, std::size_t parts) {
        const auto round_up = [](std::size_t count, std::size_t unit) { return (count + unit - 1) / unit * unit; };
        std::size_t filled = 0;
        for (std::size_t i = members.first; i < members.end; ++i) {
            segments[i].place = length + filled;
            bucket_of[i] = buckets.size();
            filled += round_up(segments[i].values.count, segment::alignment);
        }
        filled = round_up(filled, parts * segment::alignment);
        buckets.push_back({members, {length, length + filled}});
        length += filled;
        const element type = type_of(buckets.back());
        if (type != element::float64) doubles_from = length;
        most_bytes = std::max(most_bytes, filled * size_of(type));
    }
};

/// Buckets must go out in one order on all ranks, so one that fills late holds up all behind it. This puts them in the
/// order in which they filled lately. It changes no result.
class sending_order {
public:
    explicit sending_order(std::size_t buckets) : places_(buckets) {
        for (std::size_t bucket = 0; bucket < buckets; ++bucket) places_[bucket] = bucket;
    }

    /// What to report for a bucket that never filled. It then stays behind the others for some twenty steps.
    static std::uint32_t never(std::size_t tensors) { return static_cast<std::uint32_t>(4 * tensors); }

    [[nodiscard]] std::size_t size() const { return places_.size(); }
    [[nodiscard]] std::size_t operator[](std::size_t place) const { return places_[place] & UINT32_MAX; }

    /// `waited` is the same on every rank: for each bucket, the most tensors that any rank marked before it was full.
    void learn(std::span<const std::uint32_t> waited) {
        for (std::uint64_t& each : places_) {
            const std::uint64_t bucket = each & UINT32_MAX;
            each = std::max<std::uint64_t>(waited[bucket], (each >> 32) * 15 / 16) << 32 | bucket;
        }
        std::sort(places_.begin(), places_.end());
    }

private:
    std::vector<std::uint64_t> places_;  // how late a bucket is, above its number
};

}  // namespace tutti::detail

// All that training does to memory. Everything above this seam is written once, for the host and for GPUs.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tutti/core/element.hpp"
#include "tutti/cuda/gradient_job.hpp"

namespace tutti::detail {

/// From `first`, up to and not including `end`.
struct index_range {
    std::size_t first = 0;
    std::size_t end = 0;

    [[nodiscard]] std::size_t size() const { return end - first; }
};

/// Calls `visit(run, key)` for each longest run of `range` whose keys are alike.
template <class Keys, class Visit>
void for_each_run(index_range range, const Keys& keys, Visit visit) {
    for (std::size_t first = range.first, end = first; first < range.end; first = end) {
        while (end < range.end && keys[end] == keys[first]) ++end;
        visit(index_range{first, end}, keys[first]);
    }
}

/// Holds values as they travel: as `type`, and from the place `doubles_from` on as doubles.
struct bucket_buffer {
    std::byte* data = nullptr;
    element type = element::float32;
    std::size_t doubles_from = 0;

    [[nodiscard]] std::size_t bytes_before(std::size_t place) const {
        const std::size_t narrow = std::min(place, doubles_from);
        return (narrow * size_of(type)) + ((place - narrow) * sizeof(double));
    }

    /// The values lie on one side of `doubles_from`.
    [[nodiscard]] typed_span part(index_range values) const {
        return {data + bytes_before(values.first), values.size(), values.end > doubles_from ? element::float64 : type};
    }
};

/// Values, and where they lie in a buffer. That is a multiple of `alignment`, and so is the space that they may take.
struct segment {
    static constexpr std::size_t alignment = 8;  // 16 bytes of the narrowest type

    typed_span values;
    std::size_t place = 0;
};

/// Moves some of a fixed list of segments to or from a buffer.
class packer {
public:
    virtual ~packer() = default;

    /// A weight of 0 gives zeros, and does not read the segments.
    virtual void pack(index_range segments, double weight) = 0;

    /// Also adds the results to the backend's summary. `further_divisor` may be null.
    virtual void unpack(index_range segments, double divisor, const float* further_divisor) = 0;

    /// Scales by `max_norm` over the summary's norm, if that is larger and finite.
    virtual void clip(index_range segments, float max_norm) = 0;

    /// From now on, the segment's values lie there.
    virtual void relocate(std::size_t index, std::byte* values) = 0;
};

/// On the host its work is done at once. On a GPU it is enqueued on a stream of its own, with the groups' calls.
class memory_backend {
public:
    virtual ~memory_backend() = default;

    /// Empty if tensors may lie there; else what the memory is, as in "tensor 3 is ...".
    [[nodiscard]] virtual std::string why_unusable(const void* pointer) = 0;

    /// The packer must not outlive the backend.
    [[nodiscard]] virtual std::unique_ptr<packer> packer_of(std::vector<segment> segments, bucket_buffer buffer) = 0;

    virtual void copy(void* to, const void* from, std::size_t bytes) = 0;

    /// What follows comes after all that the caller has done, or enqueued, so far.
    virtual void follow_caller() {}

    /// And the other way round.
    virtual void hand_back() {}

    /// Whether the work so far is done. It does not wait.
    [[nodiscard]] virtual bool is_idle() { return true; }

    /// In the tensors' kind of memory.
    [[nodiscard]] virtual gradient_summary* summary() = 0;

    virtual void clear_summary() = 0;

    /// Brings the rest of the summary into line with its `squared_norm`, which the caller has changed.
    virtual void refresh_summary() = 0;

    // These two return host memory, which is good from when the work so far is done until they are called again.
    [[nodiscard]] virtual const gradient_summary* fetch_summary() = 0;
    /// That of a tensor of zeros is 0.
    [[nodiscard]] virtual std::span<const std::uint64_t> digests_of(const tensor_spans& tensors) = 0;

    /// Whether the last `digests_of` is done. It does not wait.
    [[nodiscard]] virtual bool has_digests() = 0;
};

}  // namespace tutti::detail

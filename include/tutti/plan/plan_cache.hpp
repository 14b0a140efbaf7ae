#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "tutti/plan/call_shape.hpp"
#include "tutti/plan/program.hpp"

namespace tutti::detail {

class stream_plan;
struct peer_plan;

/// It may outlast the cache, through these pointers, in a call that is under way.
struct plan {
    std::uint16_t algorithm = 0;
    std::uint32_t counts_digest = 0;
    bool delegated = false;  ///< to MPI, after `steps`, which is then a barrier; or to NCCL, with no steps
    std::shared_ptr<const program> steps{};
    std::shared_ptr<const stream_plan> on_stream{};    ///< for GPU memory: the same steps, laid out for a stream
    std::shared_ptr<const peer_plan> in_one_kernel{};  ///< for GPU memory, in place of both
    bool over_peers = false;      ///< some rank of the group runs that kernel, for all of the call or for some steps
    bool outgrows_cache = false;  ///< its output would be gone from the caches before the program could read it
};

/// But for its number.
inline signature signature_of(const call& what, std::size_t block_bytes, const plan& how) {
    return {.block_bytes = block_bytes,
            .root = what.root,
            .counts_digest = how.counts_digest,
            .algorithm = how.algorithm,
            .kind = what.kind,
            .type = what.type,
            .op = what.op,
            .label = what.label};
}

/// The plans that were used last.
class plan_cache {
public:
    static constexpr std::size_t capacity = 128;

    plan_cache() = default;
    plan_cache(const plan_cache&) = delete;
    plan_cache& operator=(const plan_cache&) = delete;

    /// The plan for the call, which `make()` gives if it is not here. `counts` is null unless it is `counted`. The plan
    /// stays where it is while one more is got, and finding it allocates nothing.
    template <class Make>
    const plan& get(const call_shape& shape, const block_counts* counts, Make make) {
        entry*& found = last_found_[shape.hash(counts) % last_found_.size()];
        if (found == nullptr || !found->is_for(shape, counts)) found = find(shape, counts);
        if (found == nullptr) found = add(shape, counts, make());
        found->last_used = ++uses_;
        return found->how;
    }

private:
    struct entry {
        call_shape shape;
        block_counts counts;
        plan how;
        std::uint64_t last_used = 0;

        [[nodiscard]] bool is_for(const call_shape& wanted, const block_counts* wanted_counts) const {
            return shape == wanted && (wanted_counts == nullptr || counts == *wanted_counts);
        }
    };

    [[gnu::noinline]] entry* find(const call_shape& shape, const block_counts* counts) {
        for (entry& each : entries_) {
            if (each.is_for(shape, counts)) return &each;
        }
        return nullptr;
    }

    [[gnu::noinline]] entry* add(const call_shape& shape, const block_counts* counts, plan made) {
        entries_.reserve(capacity);
        if (entries_.size() < capacity) entries_.emplace_back();
        const auto stalest = std::min_element(entries_.begin(), entries_.end(),
                                              [](const entry& a, const entry& b) { return a.last_used < b.last_used; });
        return &(*stalest = {shape, counts != nullptr ? *counts : block_counts{}, std::move(made)});
    }

    std::vector<entry> entries_;                     // never reallocated
    std::array<entry*, 2 * capacity> last_found_{};  // by hash; the entry may since have been given to another shape
    std::uint64_t uses_ = 0;
};

}  // namespace tutti::detail

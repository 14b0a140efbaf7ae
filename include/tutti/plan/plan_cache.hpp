#pragma once

#include <algorithm>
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
    bool over_peers = false;  ///< some rank of the group runs that kernel, for all of the call or for some steps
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

    /// The plan for the call, which `make()` gives if it is not here. `counts` is null unless it is `counted`. The plan
    /// stays where it is while one more is got, and finding it allocates nothing. Programs repeat their calls in
    /// cycles, so the search runs forwards from the last hit.
    template <class Make>
    const plan& get(const call_shape& shape, const block_counts* counts, Make make) {
        for (std::size_t left = entries_.size(); left > 0; --left) {
            entry& known = entries_[cursor_];
            if (known.shape == shape && (counts == nullptr || known.counts == *counts)) {
                known.last_used = ++uses_;
                return known.how;
            }
            if (++cursor_ == entries_.size()) cursor_ = 0;
        }
        return add(shape, counts, make());
    }

private:
    struct entry {
        call_shape shape;
        block_counts counts;
        plan how;
        std::uint64_t last_used = 0;
    };

    [[gnu::noinline]] const plan& add(const call_shape& shape, const block_counts* counts, plan made) {
        entries_.reserve(capacity);
        if (entries_.size() < capacity) entries_.emplace_back();
        const auto stalest = std::min_element(entries_.begin(), entries_.end(),
                                              [](const entry& a, const entry& b) { return a.last_used < b.last_used; });
        cursor_ = static_cast<std::size_t>(stalest - entries_.begin());
        return (*stalest = {shape, counts != nullptr ? *counts : block_counts{}, std::move(made), ++uses_}).how;
    }

    std::vector<entry> entries_;
    std::size_t cursor_ = 0;
    std::uint64_t uses_ = 0;
};

}  // namespace tutti::detail

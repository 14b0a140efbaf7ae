#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

#include "bench/types.hpp"

namespace tutti::tools {

/// One collective at one size: its buffers, what goes in and what must come out. `send` stands for a ring of send_recv.
class bench_case {
public:
    using kind = detail::call_kind;

    struct what {
        kind collective;
        const bench_type* type;
        detail::operation op;
        int root;
        std::size_t count;  ///< of a block
    };

    /// Both buffers hold at least `size()` bytes. In place, the first is not used.
    bench_case(communicator& world, what asked, byte_span first, byte_span second, bool in_place)
        : world_(&world), asked_(asked), block_(asked.count * asked.type->size) {
        const bool one_in = asked.collective == kind::all_gather || asked.collective == kind::gather;
        const bool one_out = asked.collective == kind::reduce_scatter || asked.collective == kind::scatter;
        const auto part = [&](byte_span buffer, bool one) {
            return one ? buffer.subspan(static_cast<std::size_t>(world.rank()) * block_, block_) : buffer.first(size());
        };
        in_ = part(in_place ? second : first, one_in);
        out_ = part(second, one_out);
    }

    static bool takes_one_buffer(kind collective) {
        return collective == kind::broadcast || collective == kind::reduce || collective == kind::barrier;
    }

    [[nodiscard]] std::size_t size() const { return block_ * (detail::has_blocks(asked_.collective) ? ranks() : 1); }

    /// What turns bytes a second into the load on a link, as nccl-tests reckons it.
    [[nodiscard]] double bus_factor() const {
        const double others = static_cast<double>(ranks() - 1) / static_cast<double>(ranks());
        if (asked_.collective == kind::all_reduce) return 2 * others;
        return detail::has_blocks(asked_.collective) ? others : 1;
    }

    [[nodiscard]] const what& asked() const { return asked_; }
    /// Of a collective, but for its buffers and its kernel.
    [[nodiscard]] detail::call untyped_call(const detail::method* algorithm, std::size_t piece = 0) const {
        detail::call made = detail::reduces(asked_.collective) ? asked_.type->reducing : detail::call{};
        made.op = asked_.op;
        made.kind = asked_.collective;
        made.root = std::max(asked_.root, 0);
        made.algorithm = algorithm;
        made.piece = static_cast<std::uint32_t>(piece);
        return made;
    }

    [[nodiscard]] byte_span in() const { return in_; }
    [[nodiscard]] byte_span out() const { return out_; }
    /// Whether this is the root of a broadcast out of place, whose `out` no call of tutti's writes.
    [[nodiscard]] bool copies_at_root() const {
        return asked_.collective == kind::broadcast && world_->rank() == asked_.root && in_.data() != out_.data();
    }
    [[nodiscard]] int next() const { return (world_->rank() + 1) % world_->size(); }
    [[nodiscard]] int previous() const { return (world_->rank() + world_->size() - 1) % world_->size(); }

    void fill() {
        std::ranges::fill(out_, std::byte{0x7e});
        const std::size_t step = asked_.type->size;
        for (std::size_t i = 0; i * step < in_.size(); ++i) asked_.type->store(&in_[i * step], input(self(), i));
    }

    /// After `fill` and one call: how many of this rank's elements are wrong. A mean may be off by `more_ulps` too.
    [[nodiscard]] std::uint64_t count_wrong(int more_ulps = 0) const {
        const bool root_only = asked_.collective == kind::reduce || asked_.collective == kind::gather;
        if (root_only && world_->rank() != asked_.root) return 0;
        std::vector<double> reduced(detail::reduces(asked_.collective) ? std::min(period, asked_.count * ranks()) : 0);
        for (std::size_t i = 0; i < reduced.size(); ++i) reduced[i] = reduction(i);
        // Every input is chosen so that only a mean rounds: once in each step at worst.
        const double ulps = asked_.op == detail::operation::avg ? std::sqrt(ranks()) + more_ulps : 0;
        const double tolerance = ulps * asked_.type->precision;
        std::uint64_t wrong = 0;
        const std::size_t step = asked_.type->size;
        for (std::size_t i = 0; i * step < out_.size(); ++i) {
            const double right = expected(i, reduced);
            wrong += std::abs(asked_.type->load(&out_[i * step]) - right) <= tolerance * right ? 0U : 1U;
        }
        return wrong;
    }

private:
    /// Prime, so that data from the wrong place is seen to be.
    static constexpr std::size_t period = 4093;

    [[nodiscard]] std::size_t ranks() const { return static_cast<std::size_t>(world_->size()); }
    [[nodiscard]] std::size_t self() const { return static_cast<std::size_t>(world_->rank()); }

    /// A sum or a product takes from six ranks, in turn, and so stays exact in 8 bits however many there are.
    [[nodiscard]] double input(std::size_t rank, std::size_t index) const {
        const std::size_t place = index % period;
        const std::uint64_t mixed =
            (((place + 1) * 0x9e3779b97f4a7c15) + (rank * 0xd1b54a32d192ed03)) * (place | 1) >> 40;
        const bool takes_part = (rank + place) % ranks() < 6;
        if (asked_.op == detail::operation::sum) return takes_part ? static_cast<double>(1 + (mixed % 20)) : 0;
        if (asked_.op == detail::operation::prod) return takes_part ? static_cast<double>(1 + (mixed % 2)) : 1;
        return static_cast<double>(1 + (mixed % 120));
    }

    [[nodiscard]] double reduction(std::size_t index) const {
        double total = input(0, index);
        for (std::size_t rank = 1; rank < ranks(); ++rank) {
            const double next = input(rank, index);
            switch (asked_.op) {
                case detail::operation::prod: total *= next; break;
                case detail::operation::min: total = std::min(total, next); break;
                case detail::operation::max: total = std::max(total, next); break;
                default: total += next;
            }
        }
        return asked_.op == detail::operation::avg ? total / static_cast<double>(ranks()) : total;
    }

    [[nodiscard]] double expected(std::size_t index, const std::vector<double>& reduced) const {
        const std::size_t count = asked_.count;
        const auto root = static_cast<std::size_t>(asked_.root);
        switch (asked_.collective) {
            case kind::broadcast: return input(root, index);
            case kind::scatter: return input(root, (self() * count) + index);
            case kind::all_gather:
            case kind::gather: return input(index / count, index % count);
            case kind::all_to_all: return input(index / count, (self() * count) + (index % count));
            case kind::send: return input(static_cast<std::size_t>(previous()), index);
            case kind::reduce_scatter: return reduced[((self() * count) + index) % period];
            default: return reduced[index % period];
        }
    }

    communicator* world_;
    what asked_;
    std::size_t block_;
    byte_span in_;
    byte_span out_;
};

}  // namespace tutti::tools

// Seeded random calls against a serial reference. Every rank draws the same calls, and works out its own result.
#pragma once

#include <numeric>
#include <random>

#include "support/data.hpp"
#include "support/ranks.hpp"

namespace test {

#define CALL(name, ...) (background_ ? world_->async_##name(__VA_ARGS__).wait() : world_->name(__VA_ARGS__))

template <class Communicator>
class random_calls {
public:
    using call_kind = tutti::detail::call_kind;

    random_calls(Communicator& world, unsigned seed)
        : world_(&world),
          rank_(static_cast<std::size_t>(world.rank())),
          size_(static_cast<std::size_t>(world.size())),
          shared_(world.template allocate<std::uint32_t>((2 * most_elements) + 64)),
          ordinary_(shared_.size()),
          common_(seed),
          own_(seed + static_cast<unsigned>(world.rank()) + 1) {}

    /// Each round makes one call of every kind.
    void make_rounds(int rounds) {
        constexpr int kinds = static_cast<int>(call_kind::send) + 1;
        for (int call = 0; call < std::max(rounds / sanitizer_divisor, 1) * kinds; ++call)
            make(static_cast<call_kind>(call % kinds));
    }

private:
    using part = std::span<std::uint32_t>;
    using counts = std::vector<std::size_t>;

    static constexpr std::size_t most_elements = 700'000 / sanitizer_divisor;
    static constexpr std::uint32_t guard = 0xdeadbeef;

    static std::size_t total_before(const counts& blocks, std::size_t rank) {
        return std::accumulate(blocks.begin(), blocks.begin() + static_cast<std::ptrdiff_t>(rank), std::size_t{0});
    }

    void make(call_kind kind) {
        ++salt_;
        root_ = static_cast<int>(common_() % size_);
        in_place_ = own_() % 2 == 0;
        counted_ = common_() % 2 == 0;
        background_ = own_() % 4 == 0;
        free_ = own_() % 3 == 0 ? part(shared_) : part(ordinary_);
        guards_.clear();
        try {
            run(kind);
            for (const std::uint32_t* each : guards_) EXPECT(*each == guard);
        } catch (const std::exception& failure) {
            throw std::runtime_error(concat("call ", salt_, ", ", name_of(kind), in_place_ ? " in place" : "",
                                            counted_ ? " with counts" : "", ": ", failure.what()));
        }
    }

    /// From nothing to several slices, with fewer elements than ranks among them.
    std::size_t draw_count(std::size_t most) {
        const std::array limits{std::size_t{1}, size_ + 1, std::size_t{40}, std::size_t{5000}, most / 8, most};
        const std::size_t limit = limits[common_() % limits.size()];
        return common_() % limit;
    }

    counts draw_blocks() {
        counts blocks(size_, draw_count(most_elements / size_));
        for (std::size_t& block : blocks) block = counted_ ? draw_count(most_elements / size_) : block;
        return blocks;
    }

    /// At any alignment, and between two guards.
    part take(std::size_t count) {
        const std::size_t start = 1 + (own_() % 16);
        const part taken = free_.subspan(start, count);
        for (const std::size_t at : {start - 1, start + count}) guards_.push_back(&(free_[at] = guard));
        free_ = free_.subspan(start + count + 1);
        std::ranges::fill(taken, 0U);
        return taken;
    }

    [[nodiscard]] part fill(part data) const {
        for (std::size_t i = 0; i < data.size(); ++i) data[i] = word(world_->rank(), i, salt_);
        return data;
    }

    [[nodiscard]] bool holds(part data, std::size_t from, std::size_t first = 0) const {
        for (std::size_t i = 0; i < data.size(); ++i) {
            if (data[i] != word(static_cast<int>(from), first + i, salt_)) return false;
        }
        return true;
    }

    [[nodiscard]] bool holds_sum(part data, std::size_t first = 0, int ranks = 0) const {
        const words sums = sum_over(ranks > 0 ? ranks : world_->size(), first + data.size(), salt_);
        return std::ranges::equal(data, std::span(sums).subspan(first));
    }

    void run(call_kind kind) {
        if (kind == call_kind::all_to_all) return all_to_all();
        if (kind == call_kind::all_gather || kind == call_kind::gather) return collect(kind);
        if (has_blocks(kind)) return spread(kind);
        if (kind == call_kind::reduce || is_scan(kind)) return reduce_for_some(kind);
        if (kind == call_kind::barrier) return CALL(barrier);
        const part in = fill(take(draw_count(most_elements)));
        if (kind == call_kind::broadcast) {
            CALL(broadcast, in, root_);
            EXPECT(holds(in, static_cast<std::size_t>(root_)));
        } else {
            const part out = in_place_ ? in : take(in.size());
            const int from = tutti::detail::wrap(world_->rank() - root_, world_->size());
            if (kind == call_kind::send) CALL(send_recv, in, (world_->rank() + root_) % world_->size(), out, from);
            if (kind == call_kind::all_reduce) CALL(all_reduce, in, out, tutti::sum);
            EXPECT(kind == call_kind::send ? holds(out, static_cast<std::size_t>(from)) : holds_sum(out));
            EXPECT(in_place_ || holds(in, rank_));
        }
    }

    void reduce_for_some(call_kind kind) {
        const part in = fill(take(draw_count(most_elements)));
        const part out = in_place_ ? in : fill(take(in.size()));
        int summed = world_->rank() + (kind == call_kind::scan ? 1 : 0);
        if (kind == call_kind::reduce) {
            in_place_ ? CALL(reduce, in, tutti::sum, root_) : CALL(reduce, in, out, tutti::sum, root_);
            summed = world_->rank() == root_ ? world_->size() : 0;
        }
        if (kind == call_kind::scan) CALL(scan, in, out, tutti::sum);
        if (kind == call_kind::exclusive_scan) CALL(exclusive_scan, in, out, tutti::sum);
        EXPECT(summed > 0 ? holds_sum(out, 0, summed) : holds(out, rank_));
        EXPECT(in_place_ || holds(in, rank_));
    }

    void collect(call_kind kind) {
        const counts blocks = draw_blocks();
        const bool receives = kind == call_kind::all_gather || world_->rank() == root_;
        const part out = take(receives ? total_before(blocks, size_) : 0);
        const part in =
            fill(in_place_ && receives ? out.subspan(total_before(blocks, rank_), blocks[rank_]) : take(blocks[rank_]));
        if (kind == call_kind::all_gather) counted_ ? CALL(all_gather, in, out, blocks) : CALL(all_gather, in, out);
        if (kind == call_kind::gather)
            counted_ ? CALL(gather, in, out, receives ? blocks : counts{}, root_) : CALL(gather, in, out, root_);
        for (std::size_t from = 0; receives && from < size_; ++from)
            EXPECT(holds(out.subspan(total_before(blocks, from), blocks[from]), from));
        EXPECT(holds(in, rank_));
    }

    void spread(call_kind kind) {
        const counts blocks = draw_blocks();
        const bool sends = kind == call_kind::reduce_scatter || world_->rank() == root_;
        const std::size_t first = total_before(blocks, rank_);
        const part in = fill(take(sends ? total_before(blocks, size_) : 0));
        const part out = in_place_ && sends ? in.subspan(first, blocks[rank_]) : take(blocks[rank_]);
        if (kind == call_kind::scatter) {
            counted_ ? CALL(scatter, in, out, blocks, root_) : CALL(scatter, in, out, root_);
            EXPECT(holds(out, static_cast<std::size_t>(root_), first));
        } else {
            counted_ ? CALL(reduce_scatter, in, out, blocks, tutti::sum) : CALL(reduce_scatter, in, out, tutti::sum);
            EXPECT(holds_sum(out, first));
        }
        const std::size_t after = sends ? first + blocks[rank_] : 0;
        EXPECT(in_place_ && sends ? holds(in.first(first), rank_) && holds(in.subspan(after), rank_, after)
                                  : holds(in, rank_));
    }

    void all_to_all() {
        const bool symmetric = !counted_ || common_() % 2 == 0;
        std::vector<counts> sent(size_, draw_blocks());
        for (std::size_t from = 0; counted_ && from < size_; ++from) {
            sent[from] = draw_blocks();
            for (std::size_t to = 0; symmetric && to < from; ++to) sent[from][to] = sent[to][from];
        }
        counts received(size_);
        for (std::size_t from = 0; from < size_; ++from) received[from] = sent[from][rank_];
        const part in = fill(take(total_before(sent[rank_], size_)));
        const part out = in_place_ && symmetric ? in : take(total_before(received, size_));
        counted_ ? CALL(all_to_all, in, out, sent[rank_], received) : CALL(all_to_all, in, out);
        for (std::size_t from = 0; from < size_; ++from) {
            EXPECT(holds(out.subspan(total_before(received, from), received[from]), from,
                         total_before(sent[from], rank_)));
        }
    }

    Communicator* world_;
    std::size_t rank_;
    std::size_t size_;
    tutti::shared_buffer<std::uint32_t> shared_;
    words ordinary_;
    std::mt19937 common_;
    std::mt19937 own_;  // for what ranks need not agree on
    part free_;
    std::vector<const std::uint32_t*> guards_;
    int salt_ = 0;
    int root_ = 0;
    bool in_place_ = false;
    bool counted_ = false;
    bool background_ = false;
};

#undef CALL

}  // namespace test

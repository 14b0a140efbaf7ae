// Seeded calls on a world and on halves of it, each checked against what every rank can work out alone.
#pragma once

#include <algorithm>
#include <climits>
#include <optional>
#include <random>
#include <span>
#include <stdexcept>
#include <tutti/tutti.hpp>

#include "support/data.hpp"

namespace test {

#define CALL(name, ...) (background_ ? group.async_##name(__VA_ARGS__).wait() : group.name(__VA_ARGS__))

class workload {
public:
    /// `victim` is the rank that is going to fail, or -1.
    workload(tutti::communicator& world, unsigned seed, int victim)
        : world_(&world), victim_(victim), common_(seed), own_(seed + static_cast<unsigned>(world.rank()) + 1) {}

    /// A `tutti::error` names ranks of the world, whichever group threw it. A wrong result is another exception.
    void run(int calls) {
        const bool splits = common_() % 3 == 0;
        asynchronous_ = common_() % 2 == 0;
        if (common_() % 3 == 0) shared_ = world_->allocate<std::uint32_t>(2 * most_elements);
        for (salt_ = 0; salt_ < calls; ++salt_) {
            if (splits && salt_ % 16 == 0) half_ = world_->split(world_->rank() % 2, world_->rank());
            splits&& common_() % 2 == 0 ? call_on_half() : call_on(*world_);
        }
    }

private:
    using part = std::span<std::uint32_t>;
    using kind = tutti::detail::call_kind;

    static constexpr std::size_t most_elements = 200'000;

    /// The other half has no number for the victim, so its ranks go on until a call of the world fails.
    void call_on_half() {
        try {
            call_on(*half_);
        } catch (const tutti::error& failure) {
            if (victim_ >= 0 && victim_ % 2 != world_->rank() % 2) return;
            std::vector<int> ranks = failure.ranks();
            for (int& rank : ranks) rank = (2 * rank) + (world_->rank() % 2);
            throw tutti::error(tutti::detail::concat("in a half: ", tutti::detail::cause_of(failure)), ranks);
        }
    }

    void call_on(tutti::communicator& group) {
        constexpr std::array limits{std::size_t{4}, std::size_t{100}, std::size_t{5000}, most_elements};
        constexpr std::array kinds{kind::all_reduce, kind::all_reduce, kind::reduce,         kind::broadcast,
                                   kind::all_gather, kind::all_to_all, kind::reduce_scatter, kind::send};
        const auto size = static_cast<std::size_t>(group.size());
        const std::size_t limit = limits[common_() % limits.size()];
        const std::size_t block = common_() % limit / size;
        const auto root = static_cast<int>(common_() % size);
        background_ = asynchronous_ && own_() % 2 == 0;
        const part memory = shared_ ? part(*shared_) : part(ordinary_);
        const part in = memory.first(block * size);
        for (std::size_t i = 0; i < in.size(); ++i) in[i] = word(group.rank(), i, salt_);
        make(group, kinds[common_() % kinds.size()], in, memory.last(in.size()), root);
    }

    void make(tutti::communicator& group, kind which, part in, part out, int root) const {
        const std::size_t block = in.size() / static_cast<std::size_t>(group.size());
        const std::size_t own_start = block * static_cast<std::size_t>(group.rank());
        const auto expect = [&](part found, const words& all, std::size_t first = 0) {
            if (std::ranges::equal(found, std::span(all).subspan(first, found.size()))) return;
            throw std::runtime_error(tutti::detail::concat("wrong result of ", name_of(which), " at step ", salt_));
        };
        const auto expect_blocks = [&](std::size_t first) {
            for (int from = 0; from < group.size(); ++from) {
                expect(out.subspan(block * static_cast<std::size_t>(from), block), words_of(from, first + block, salt_),
                       first);
            }
        };
        const auto sums = [&] { return sum_over(group.size(), in.size(), salt_); };
        const int from = (group.rank() + group.size() - root) % group.size();
        switch (which) {
            case kind::all_reduce: return CALL(all_reduce, in, tutti::sum), expect(in, sums());
            case kind::reduce:
                CALL(reduce, in, tutti::sum, root);
                return expect(in, group.rank() == root ? sums() : words_of(group.rank(), in.size(), salt_));
            case kind::broadcast: return CALL(broadcast, in, root), expect(in, words_of(root, in.size(), salt_));
            case kind::all_gather: return CALL(all_gather, in.first(block), out), expect_blocks(0);
            case kind::all_to_all: return CALL(all_to_all, in, out), expect_blocks(own_start);
            case kind::reduce_scatter:
                CALL(reduce_scatter, in, out.first(block), tutti::sum);
                return expect(out.first(block), sums(), own_start);
            default:
                CALL(send_recv, in, (group.rank() + root) % group.size(), out, from);
                return expect(out, words_of(from, in.size(), salt_));
        }
    }

    tutti::communicator* world_;
    int victim_;
    std::optional<tutti::communicator> half_;
    std::optional<tutti::shared_buffer<std::uint32_t>> shared_;
    words ordinary_ = words(2 * most_elements);
    std::mt19937 common_;
    std::mt19937 own_;  // for what ranks need not agree on
    int salt_ = 0;
    bool asynchronous_ = false;
    bool background_ = false;
};

#undef CALL

}  // namespace test

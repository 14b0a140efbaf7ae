// Algorithms that exchange along the edges of a hypercube, for any number of ranks.
#pragma once

#include <algorithm>
#include <array>
#include <bit>

#include "tutti/algorithm/direct.hpp"
#include "tutti/algorithm/group.hpp"
#include "tutti/algorithm/scan.hpp"
#include "tutti/algorithm/schedule.hpp"

namespace tutti {
namespace detail {

/// The largest hypercube that the ranks fill. Each rank beyond a power of two is an extra rank, paired with the rank
/// before it, which stands for both at a corner. So a run of corners always holds a run of blocks.
class hypercube {
public:
    explicit hypercube(group ranks)
        : ranks_(ranks),
          corners_(static_cast<int>(std::bit_floor(static_cast<unsigned>(ranks.size())))),
          extras_(ranks.size() - corners_),
          paired_(ranks.self() < 2 * extras_),
          is_extra_(paired_ && ranks.self() % 2 == 1),
          corner_(paired_ ? ranks.self() / 2 : ranks.self() - extras_) {}

    void reduce_extras(schedule& steps, extent data) const {
        if (is_extra_) steps.send(ranks_.previous(), data);
        if (paired_ && !is_extra_) steps.reduce_from(ranks_.next(), data);
        if (extras_ > 0) steps.next();
    }

    void collect_from_extras(schedule& steps, extent data) const {
        if (is_extra_) steps.send(ranks_.previous(), extra_block(data));
        if (paired_ && !is_extra_) steps.receive(ranks_.next(), extra_block(data));
        if (extras_ > 0) steps.next();
    }

    void send_to_extras(schedule& steps, extent data) const {
        if (paired_ && !is_extra_) steps.send(ranks_.next(), data);
        if (is_extra_) steps.receive(ranks_.previous(), data);
        if (extras_ > 0) steps.next();
    }

    [[nodiscard]] extent extra_block(extent data) const { return data.part(ranks_.self() | 1, ranks_.size()); }

    /// Partners state the lower rank first, and so get the same bits.
    void exchange_whole(schedule& steps, extent data) const {
        for (int bit = 1; bit < corners_; bit *= 2) {
            if (!is_extra_) {
                steps.send(rank(corner_ ^ bit), data);
                steps.reduce(std::array{rank(corner_ & ~bit), rank(corner_ | bit)}, data);
            }
            steps.next();
        }
    }

    void halve(schedule& steps, extent data) const {
        for (int bit = corners_ / 2; bit >= 1; bit /= 2) {
            if (!is_extra_) {
                steps.send(rank(corner_ ^ bit), blocks_around(corner_ ^ bit, bit, data));
                steps.reduce_from(rank(corner_ ^ bit), blocks_around(corner_, bit, data));
            }
            steps.next();
        }
    }

    void double_up(schedule& steps, extent data) const {
        for (int bit = 1; bit < corners_; bit *= 2) {
            if (!is_extra_) {
                steps.send(rank(corner_ ^ bit), blocks_around(corner_, bit, data));
                steps.receive(rank(corner_ ^ bit), blocks_around(corner_ ^ bit, bit, data));
            }
            steps.next();
        }
    }

private:
    [[nodiscard]] int position(int corner) const { return corner + std::min(corner, extras_); }
    [[nodiscard]] int rank(int corner) const { return ranks_[position(corner)]; }

    /// The blocks of the aligned run of `length` corners that holds `corner`.
    [[nodiscard]] extent blocks_around(int corner, int length, extent data) const {
        const int first = corner & -length;
        return data.parts(position(first), position(first + length), ranks_.size());
    }

    group ranks_;
    int corners_;
    int extras_;
    bool paired_;
    bool is_extra_;
    int corner_;
};

}  // namespace detail

/// Fewest messages: an all-reduce is log p steps, each exchanging all the data. A broadcast or a reduce follows a
/// binomial tree. Where p is not a power of two, an all-reduce takes two steps more.
struct recursive_doubling : detail::direct_moves, detail::doubling_scans {
    static void all_reduce(schedule& steps, group ranks, extent data) {
        const detail::hypercube cube(ranks);
        cube.reduce_extras(steps, data);
        cube.exchange_whole(steps, data);
        cube.send_to_extras(steps, data);
    }

    static void reduce_scatter(schedule& steps, group ranks, extent data) {
        const detail::hypercube cube(ranks);
        cube.reduce_extras(steps, data);
        cube.halve(steps, data);
        cube.send_to_extras(steps, cube.extra_block(data));
    }

    static void all_gather(schedule& steps, group ranks, extent data) {
        const detail::hypercube cube(ranks);
        cube.collect_from_extras(steps, data);
        cube.double_up(steps, data);
        cube.send_to_extras(steps, data);
    }

    static void broadcast(schedule& steps, group ranks, extent data, int root) {
        const int place = detail::wrap(ranks.self() - root, ranks.size());
        for (int reached = 1; reached < ranks.size(); reached *= 2) {
            if (place < reached && place + reached < ranks.size()) steps.send(ranks[ranks.self() + reached], data);
            if (place >= reached && place < 2 * reached) steps.receive(ranks[ranks.self() - reached], data);
            steps.next();
        }
    }

    static void reduce(schedule& steps, group ranks, extent data, int root) {
        const int place = detail::wrap(ranks.self() - root, ranks.size());
        for (int gap = 1; gap < ranks.size(); gap *= 2) {
            const int offset = place % (2 * gap);
            if (offset == gap) steps.send(ranks[ranks.self() - gap], data);
            if (offset == 0 && place + gap < ranks.size()) steps.reduce_from(ranks[ranks.self() + gap], data);
            steps.next();
        }
    }
};

/// Rabenseifner's all-reduce: the ring's traffic in 2 log p steps, by halving the data and then doubling it again.
struct recursive_halving : recursive_doubling {
    static void all_reduce(schedule& steps, group ranks, extent data) {
        const detail::hypercube cube(ranks);
        cube.reduce_extras(steps, data);
        cube.halve(steps, data);
        cube.double_up(steps, data);
        cube.send_to_extras(steps, data);
    }
};

}  // namespace tutti

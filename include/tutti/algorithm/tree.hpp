#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <span>
#include <vector>

#include "tutti/algorithm/direct.hpp"
#include "tutti/algorithm/group.hpp"
#include "tutti/algorithm/scan.hpp"
#include "tutti/algorithm/schedule.hpp"

namespace tutti {
namespace detail {

/// A binary tree over `count` positions of a group from `first` on, turned by `shift`. Nodes are numbered in order
/// from 1, so a node's height is its number of trailing zero bits, a subtree is a run of nodes, and odd nodes are
/// leaves. Turning the tree by one therefore swaps its leaves with its inner nodes.
class binary_tree {
public:
    binary_tree(group ranks, int first, int count, int shift)
        : ranks_(ranks), first_(first), count_(count), shift_(shift) {
        const int place = wrap(ranks.self() - first, ranks.size());
        if (place < count) self_ = wrap(place + shift, count) + 1;
    }

    [[nodiscard]] int top() const { return static_cast<int>(std::bit_floor(static_cast<unsigned>(count_))); }
    [[nodiscard]] int levels() const { return height(top()); }
    [[nodiscard]] int self() const { return self_; }  ///< 0 for a rank outside the tree
    [[nodiscard]] int rank(int node) const { return ranks_[first_ + wrap(node - 1 - shift_, count_)]; }

    /// This rank's parent, if that stands at `level`; else 0.
    [[nodiscard]] int parent_at(int level) const {
        if (self_ == 0 || self_ == top()) return 0;
        int node = self_;
        do {
            const int reach = node & -node;
            node += (node & (reach << 1)) != 0 ? -reach : reach;
        } while (node > count_);
        return height(node) == level ? node : 0;
    }

    /// This rank's children, if it stands at `level`, which is above 0.
    [[nodiscard]] std::vector<int> children_at(int level) const {
        if (self_ == 0 || height(self_) != level) return {};
        int reach = 1 << (level - 1);
        std::vector<int> nodes{self_ - reach};
        while (reach > 0 && self_ + reach > count_) reach /= 2;
        if (reach > 0) nodes.push_back(self_ + reach);
        return nodes;
    }

    /// The blocks of the ranks under a node, in a tree that is not turned.
    [[nodiscard]] extent blocks_under(int node, extent data) const {
        const int reach = node & -node;
        return data.parts(node - reach, std::min(node + reach - 1, count_), count_);
    }

    void reduce_up(schedule& steps, int level, extent data) const {
        if (const int parent = parent_at(level)) steps.send(rank(parent), data);
        std::vector<int> order = ranks_of(children_at(level));
        order.push_back(ranks_[ranks_.self()]);
        steps.reduce(order, data);
    }

    void spread_down(schedule& steps, int level, extent data) const {
        steps.send(ranks_of(children_at(level)), data);
        if (const int parent = parent_at(level)) steps.receive(rank(parent), data);
    }

private:
    static int height(int node) { return std::countr_zero(static_cast<unsigned>(node)); }

    [[nodiscard]] std::vector<int> ranks_of(std::vector<int> nodes) const {
        for (int& node : nodes) node = rank(node);
        return nodes;
    }

    group ranks_;
    int first_;
    int count_;
    int shift_;
    int self_ = 0;
};

/// Two trees, each carrying half of the data. Nearly every rank is a leaf of one and an inner node of the other.
class double_tree {
public:
    double_tree(group ranks, int first, int count, extent data)
        : trees_{binary_tree(ranks, first, count, 0), binary_tree(ranks, first, count, 1)}, data_(data) {}

    void reduce_up(schedule& steps) const {
        for (int level = 1; level <= trees_[0].levels(); ++level) {
            for (const int half : {0, 1}) tree(half).reduce_up(steps, level, data_.part(half, 2));
            steps.next();
        }
    }

    void spread_down(schedule& steps) const {
        for (int level = trees_[0].levels(); level >= 1; --level) {
            for (const int half : {0, 1}) tree(half).spread_down(steps, level, data_.part(half, 2));
            steps.next();
        }
    }

    [[nodiscard]] int top_rank(int half) const { return tree(half).rank(tree(half).top()); }

private:
    [[nodiscard]] const binary_tree& tree(int half) const { return trees_[static_cast<std::size_t>(half)]; }

    std::array<binary_tree, 2> trees_;
    extent data_;
};

}  // namespace detail

/// The double binary tree of Sanders, Speck and Träff: an all-reduce is 2 log p steps, and no rank sends more than
/// 2 n bytes. Collectives on blocks use one tree, whose subtrees hold runs of blocks.
struct tree : detail::direct_moves, detail::doubling_scans {
    static void all_reduce(schedule& steps, group ranks, extent data) {
        const detail::double_tree trees(ranks, 0, ranks.size(), data);
        trees.reduce_up(steps);
        trees.spread_down(steps);
    }

    static void broadcast(schedule& steps, group ranks, extent data, int root) {
        if (ranks.size() == 1) return;
        const detail::double_tree others(ranks, root + 1, ranks.size() - 1, data);
        for (const int half : {0, 1}) {
            if (ranks.self() == root) steps.send(others.top_rank(half), data.part(half, 2));
            if (ranks[ranks.self()] == others.top_rank(half)) steps.receive(ranks[root], data.part(half, 2));
        }
        steps.next();
        others.spread_down(steps);
    }

    static void reduce(schedule& steps, group ranks, extent data, int root) {
        if (ranks.size() == 1) return;
        const detail::double_tree others(ranks, root + 1, ranks.size() - 1, data);
        others.reduce_up(steps);
        for (const int half : {0, 1}) {
            if (ranks[ranks.self()] == others.top_rank(half)) steps.send(ranks[root], data.part(half, 2));
            if (ranks.self() == root) steps.reduce_from(others.top_rank(half), data.part(half, 2));
        }
        steps.next();
    }

    static void reduce_scatter(schedule& steps, group ranks, extent data) {
        const detail::binary_tree one(ranks, 0, ranks.size(), 0);
        for (int level = 1; level <= one.levels(); ++level) {
            one.reduce_up(steps, level, data);
            steps.next();
        }
        for (int level = one.levels(); level >= 1; --level) {
            for (const int child : one.children_at(level)) steps.send(one.rank(child), one.blocks_under(child, data));
            if (const int parent = one.parent_at(level)) {
                steps.receive(one.rank(parent), one.blocks_under(one.self(), data));
            }
            steps.next();
        }
    }

    static void all_gather(schedule& steps, group ranks, extent data) {
        const detail::binary_tree one(ranks, 0, ranks.size(), 0);
        for (int level = 1; level <= one.levels(); ++level) {
            if (const int parent = one.parent_at(level)) {
                steps.send(one.rank(parent), one.blocks_under(one.self(), data));
            }
            for (const int child : one.children_at(level)) {
                steps.receive(one.rank(child), one.blocks_under(child, data));
            }
            steps.next();
        }
        for (int level = one.levels(); level >= 1; --level) {
            one.spread_down(steps, level, data);
            steps.next();
        }
    }
};

}  // namespace tutti

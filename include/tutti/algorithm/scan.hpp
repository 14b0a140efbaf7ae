// The scans that take several rounds. Each keeps the lower ranks on the left.
#pragma once

#include <array>

#include "tutti/algorithm/group.hpp"
#include "tutti/algorithm/schedule.hpp"

namespace tutti::detail::no_adl {

/// An inclusive scan of the ranks from position `first` on, in which each rank passes the data on once.
struct along_chain {
    static void scan(schedule& steps, group ranks, extent data, int first) {
        for (int from = first; from + 1 < ranks.size(); ++from) {
            if (ranks.self() == from) steps.send(ranks.next(), data);
            if (ranks.self() == from + 1) steps.reduce(std::array{ranks[from], ranks[from + 1]}, data);
            steps.next();
        }
    }
};

/// The same in log p rounds, each over twice the distance.
struct by_doubling {
    static void scan(schedule& steps, group ranks, extent data, int first) {
        const int self = ranks.self();
        for (int distance = 1; first + distance < ranks.size(); distance *= 2) {
            if (self >= first && self + distance < ranks.size()) steps.send(ranks[self + distance], data);
            if (self - distance >= first) steps.reduce(std::array{ranks[self - distance], ranks[self]}, data);
            steps.next();
        }
    }
};

template <class Way>
struct scans {
    static void scan(schedule& steps, group ranks, extent data) { Way::scan(steps, ranks, data, 0); }

    /// A rank holds one value at a time, so all first take that of the rank before them.
    static void exclusive_scan(schedule& steps, group ranks, extent data) {
        if (ranks.self() + 1 < ranks.size()) steps.send(ranks.next(), data);
        if (ranks.self() > 0) steps.receive(ranks.previous(), data);
        steps.next();
        Way::scan(steps, ranks, data, 1);
    }
};

}  // namespace tutti::detail::no_adl

namespace tutti::detail {

using chain_scans = no_adl::scans<no_adl::along_chain>;
using doubling_scans = no_adl::scans<no_adl::by_doubling>;

}  // namespace tutti::detail

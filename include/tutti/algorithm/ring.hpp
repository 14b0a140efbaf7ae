#pragma once

#include "tutti/algorithm/direct.hpp"
#include "tutti/algorithm/group.hpp"
#include "tutti/algorithm/scan.hpp"
#include "tutti/algorithm/schedule.hpp"

namespace tutti {

/// Least traffic, between neighbours alone: an all-reduce is 2 (p - 1) steps, each passing one p-th of the data to
/// the next rank. A broadcast, a reduce or a scan is a chain, in which each rank passes all the data on once.
struct ring : detail::direct_moves, detail::chain_scans {
    static void reduce_scatter(schedule& steps, group ranks, extent data) {
        for (int hop = 1; hop < ranks.size(); ++hop) {
            steps.send(ranks.next(), data.part(ranks.self() - hop, ranks.size()));
            steps.reduce_from(ranks.previous(), data.part(ranks.self() - hop - 1, ranks.size()));
            steps.next();
        }
    }

    static void all_gather(schedule& steps, group ranks, extent data) {
        for (int hop = 1; hop < ranks.size(); ++hop) {
            steps.send(ranks.next(), data.part(ranks.self() - hop + 1, ranks.size()));
            steps.receive(ranks.previous(), data.part(ranks.self() - hop, ranks.size()));
            steps.next();
        }
    }

    static void all_reduce(schedule& steps, group ranks, extent data) {
        reduce_scatter(steps, ranks, data);
        all_gather(steps, ranks, data);
    }

    static void broadcast(schedule& steps, group ranks, extent data, int root) {
        const int place = detail::wrap(ranks.self() - root, ranks.size());
        for (int hop = 1; hop < ranks.size(); ++hop) {
            if (place == hop - 1) steps.send(ranks.next(), data);
            if (place == hop) steps.receive(ranks.previous(), data);
            steps.next();
        }
    }

    static void reduce(schedule& steps, group ranks, extent data, int root) {
        const int place = detail::wrap(ranks.self() - root - 1, ranks.size());
        for (int hop = 1; hop < ranks.size(); ++hop) {
            if (place == hop - 1) steps.send(ranks.next(), data);
            if (place == hop) steps.reduce_from(ranks.previous(), data);
            steps.next();
        }
    }
};

}  // namespace tutti

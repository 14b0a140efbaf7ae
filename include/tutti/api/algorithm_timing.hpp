// Timing a program's own algorithms beside the built-in ones.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/api/communicator.hpp"

namespace tutti {

struct algorithm_time {
    std::string algorithm;  ///< "auto" for the automatic choice
    duration time;          ///< of one call
};

namespace detail {

/// Of so many calls in a row, on the slowest rank.
template <class Communicator>
duration time_calls(Communicator& world, const call& what, int calls) {
    const group_ptr& group = access::group_of(world);
    world.barrier();
    const instant start = clock::now();
    for (int i = 0; i < calls; ++i) {
        call each = what;  // NOLINT(misc-const-correctness): the runtime completes it
        call_runtime(&any_group::run, *group, each);
    }
    return duration(world.all_reduce(duration(clock::now() - start).count(), tutti::max));
}

}  // namespace detail

/// Collective. Times a collective on so many bytes of floats in host memory, by each of `Own` that has it, by each
/// built-in algorithm and by the automatic choice. Where each rank has a block, `bytes` is all of them together. It
/// returns the same list on every rank, fastest first: medians of seven passes of some 5 ms, taken in turn.
template <class... Own, class Transport, class Memory>
[[nodiscard]] std::vector<algorithm_time> time_algorithms(basic_communicator<Transport, Memory>& ranks,
                                                          std::size_t bytes,
                                                          std::string_view collective = "all_reduce") {
    using namespace detail;
    basic_communicator<Transport>& world = ranks;
    static_cast<void>(world.plan(bytes, collective));  // refuses a name that is not known
    call what{.kind = find_collective(collective), .type = element::float32};
    const std::size_t blocks = has_blocks(what.kind) ? static_cast<std::size_t>(world.size()) : 1;
    std::vector<float> data(what.kind == call_kind::barrier ? 0 : bytes / sizeof(float) / blocks * blocks);
    what.in = what.out = std::as_writable_bytes(std::span(data));
    if (reduces(what.kind)) {
        what.op = operation::sum;
        what.kernel = builtin_kernel<float, operation::sum>(access::group_of(world)->processor);
    }

    struct contender {
        call what;
        int calls = 1;
        std::array<duration, 7> passes{};
    };
    std::vector<contender> all{{what}};
    for (const method* how : {&method_of<Own>..., &method_of<one_step>, &method_of<two_step>, &method_of<ring>,
                              &method_of<tree>, &method_of<recursive_doubling>, &method_of<recursive_halving>}) {
        what.algorithm = how;
        what.prove = how->has_own_algorithm() ? prove_schedule : nullptr;
        if (how->depth != 1 || how->outermost().form_for(what.kind).exists) all.push_back({what});
    }
    for (contender& each : all) {
        time_calls(world, each.what, 1);  // which plans it
        while (time_calls(world, each.what, each.calls) < std::chrono::milliseconds(4)) each.calls *= 2;
    }
    for (std::size_t pass = 0; pass < all[0].passes.size(); ++pass) {
        for (contender& each : all) each.passes[pass] = time_calls(world, each.what, each.calls) / each.calls;
    }
    std::vector<algorithm_time> found;
    for (contender& each : all) {
        std::sort(each.passes.begin(), each.passes.end());
        found.push_back({each.what.algorithm != nullptr ? each.what.algorithm->name() : "auto",
                         each.passes[each.passes.size() / 2]});
    }
    std::sort(found.begin(), found.end(), [](const auto& a, const auto& b) { return a.time < b.time; });
    return found;
}

}  // namespace tutti

// A library, or one way to use one, as the benchmark sees it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <tutti/tutti.hpp>
#include <vector>

namespace bench {

enum class collective : std::uint8_t {
    all_reduce,
    broadcast,
    all_gather,
    all_to_all,
    barrier,
    reduce_scatter,
    reduce,
    gather,
    scatter,
    scan,
    exclusive_scan,
    send_recv,
    min_with_rank,
    array_operator,
};

inline constexpr std::array<std::string_view, 14> collective_names{
    "all_reduce", "broadcast", "all_gather", "all_to_all",     "barrier",   "reduce_scatter", "reduce",
    "gather",     "scatter",   "scan",       "exclusive_scan", "send_recv", "min_with_rank",  "array_operator"};

/// The last two are all-reduces: of pairs of a float and a rank, and with `add_arrays`.
constexpr bool is_in_place(collective kind) {
    return kind <= collective::broadcast || kind >= collective::min_with_rank;
}

/// Not inlined, so that every library runs the same code.
void add_arrays(float* into, const float* from, std::size_t count);

/// A reduction is a sum, the root is rank 0, and a message goes to the next rank. A call in place has only `out`.
struct task {
    collective kind;
    std::span<float> in;
    std::span<float> out;
};

using call = std::function<void()>;

struct implementation {
    std::string name;
    std::function<call(const task&)> prepare;      ///< collective
    collective last = collective::array_operator;  ///< it makes all up to this one
};

/// Collective. Under TUTTI_TRANSPORT=mpi, MPI carries its data.
tutti::communicator start_world();

/// With the automatic choice.
implementation with_tutti(tutti::communicator& world);

/// The same through the other interfaces: with a request, with an `any_span`, and from C.
implementation with_requests(tutti::communicator& world);
implementation with_any_span(tutti::communicator& world);
implementation with_c();

/// All-reduces with each algorithm.
std::vector<implementation> with_each_algorithm(tutti::communicator& world);

/// All-reduces that take the same bytes for another type, or take their mean.
std::vector<implementation> with_other_arithmetic(tutti::communicator& world);

/// The mean of float32 gradients through `gradient_averager`, on each wire.
std::vector<implementation> with_each_wire(tutti::communicator& world);

/// Collective. Each is empty unless the library was found at build time and can run in this job.
std::vector<implementation> with_mpi(tutti::communicator& world);
std::vector<implementation> with_gloo(tutti::communicator& world);

}  // namespace bench

// How work is spread over a grid. Only the last bits of a norm depend on these numbers.
//
// A kernel is a trivially copyable body, which each thread calls with its `thread_place`. A launcher has
//   launch(body, blocks, stream)  enqueues the grid, of `block_threads` threads a block;
//   load<Body>()                  loads that kernel into the current context;
// and both return a `cudaError_t`. A summing body returns a double in each thread, provides `sums()` as scratch space,
// and gets the total in one call of `finish`. For it there are `launch_summing` and `load_summing`.
//
// A body that waits for other GPUs is called with a whole block, as peer_channel.hpp describes, and returns the block's
// number. For it each of the four has a twin whose name ends in `_blocks`, and its `data` does the summing.
#pragma once

#include <algorithm>
#include <cstddef>

namespace tutti::detail::simt {

/// The most that a thread moves in one instruction.
inline constexpr std::size_t packet_bytes = 16;

inline constexpr unsigned block_threads = 256;

/// On one multiprocessor, which leaves a thread 64 registers. Untold, ptxas spills to fit more.
template <class Body>
inline constexpr unsigned resident_blocks = 4;

/// Many waves on the largest GPU, so that the last, partly idle one costs little. Beyond it, blocks stride.
inline constexpr unsigned most_blocks = 8192;

/// The loads that a thread starts before it uses one. A packet of narrow elements fans out into many registers.
constexpr std::size_t loads_in_flight(std::size_t element_bytes) {
    if (element_bytes > packet_bytes) return 1;
    return element_bytes < 4 ? 2 : 4;
}

struct thread_place {
    unsigned thread;  ///< in its block
    unsigned block;
    unsigned blocks;
};

struct block_sums {
    unsigned arrived;              ///< 0 between launches
    double of_block[most_blocks];  // NOLINT(*-avoid-c-arrays): std::array's members are host code
};

constexpr std::size_t pieces_of(std::size_t total, std::size_t each) { return (total + each - 1) / each; }

constexpr unsigned blocks_for(std::size_t tiles) {
    return static_cast<unsigned>(std::clamp<std::size_t>(tiles, 1, most_blocks));
}

}  // namespace tutti::detail::simt

// A block of a GPU, as a body that is written in phases takes it: see peer_channel.hpp.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "tutti/cuda/primitives.hpp"

namespace tutti::detail::simt {

/// Each thread has its own. Before sm_70, a fence and a volatile access stand for a release or an acquire.
struct gpu_block {
    static constexpr unsigned polls = 1024;

    unsigned blocks;
    double sum = 0;

    template <class Phase>
    TUTTI_DEVICE void each(Phase phase) const {
        phase(threadIdx.x);
        __syncthreads();
    }

    template <class Phase>
    TUTTI_DEVICE bool all(Phase phase) const {
        return __syncthreads_and(phase(threadIdx.x)) != 0;
    }

    TUTTI_DEVICE row<std::uint32_t, 2>& shared() const {
        __shared__ row<std::uint32_t, 2> words;
        return words;
    }

    TUTTI_DEVICE void pause() const {}
    TUTTI_DEVICE std::uint32_t take_ticket(std::uint32_t& word) const { return atomicInc(&word, blocks - 1); }
    TUTTI_DEVICE std::uint32_t load_relaxed(const volatile std::uint32_t& word) const { return word; }
    TUTTI_DEVICE void store_relaxed(volatile std::uint32_t& word, std::uint32_t value) const { word = value; }

    TUTTI_DEVICE void store_release(std::uint64_t& word, std::uint64_t value) const {
#if __CUDA_ARCH__ >= 700
        asm volatile("st.release.sys.u64 [%0], %1;" ::"l"(&word), "l"(value) : "memory");
#else
        __threadfence_system();
        static_cast<volatile std::uint64_t&>(word) = value;
#endif
    }

    TUTTI_DEVICE std::uint64_t load_acquire(const std::uint64_t& word) const {
        std::uint64_t value;
#if __CUDA_ARCH__ >= 700
        asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(value) : "l"(&word) : "memory");
#else
        value = static_cast<const volatile std::uint64_t&>(word);
        __threadfence_system();
#endif
        return value;
    }
};

}  // namespace tutti::detail::simt

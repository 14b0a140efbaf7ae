// All that differs between a kernel on a GPU and the same kernel on the CPU, where tests run it.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "tutti/core/half.hpp"
#include "tutti/cuda/geometry.hpp"
#include "tutti/reduce/scalar.hpp"

#if defined(__CUDACC__)
#define TUTTI_HOST_DEVICE __host__ __device__ __forceinline__
#define TUTTI_DEVICE __device__ __forceinline__
#define TUTTI_DEVICE_CALL __device__ __noinline__ inline
#else
#define TUTTI_HOST_DEVICE inline
#define TUTTI_DEVICE inline
#define TUTTI_DEVICE_CALL inline
#endif

// Only an unrolled loop keeps its arrays in registers.
#if defined(__CUDA_ARCH__)
#define TUTTI_UNROLLED _Pragma("unroll")
#define TUTTI_ROLLED _Pragma("unroll 1")
#else
#define TUTTI_UNROLLED
#define TUTTI_ROLLED
#endif

/// Device code. It calls nothing of the standard library's, which nvcc would allow only under a flag.
namespace tutti::detail::simt {

template <class T, std::size_t Count>
struct row {
    T at[Count];  // NOLINT(*-avoid-c-arrays): std::array's members are host code
};

template <class To, class From>
TUTTI_HOST_DEVICE To same_bits(const From& from) {
    return __builtin_bit_cast(To, from);
}

TUTTI_HOST_DEVICE std::size_t past_alignment(const void* address, std::size_t alignment = packet_bytes) {
    return reinterpret_cast<std::uintptr_t>(address) % alignment;
}

/// A GPU faults on a misaligned address, so the CPU is made to.
template <class T, std::size_t Alignment = alignof(T)>
TUTTI_HOST_DEVICE T load(const void* from) {
#if defined(__CUDA_ARCH__)
    if constexpr (Alignment == packet_bytes && sizeof(T) == packet_bytes) {
        return same_bits<T>(uint4(*static_cast<const uint4*>(from)));
    } else {
        return *static_cast<const T*>(from);
    }
#else
    if (past_alignment(from, Alignment) != 0) __builtin_trap();
    T value;
    __builtin_memcpy(&value, from, sizeof value);
    return value;
#endif
}

template <class T, std::size_t Alignment = alignof(T)>
TUTTI_HOST_DEVICE void store(void* to, const T& value) {
#if defined(__CUDA_ARCH__)
    if constexpr (Alignment == packet_bytes && sizeof(T) == packet_bytes) {
        *static_cast<uint4*>(to) = same_bits<uint4>(value);
    } else {
        *static_cast<T*>(to) = value;
    }
#else
    if (past_alignment(to, Alignment) != 0) __builtin_trap();
    __builtin_memcpy(to, &value, sizeof value);
#endif
}

// Each of these rounds to nearest even, and no compiler flag fuses, reorders or estimates it.
#if defined(__CUDA_ARCH__)
#define TUTTI_EITHER(on_device, on_host) on_device
#else
#define TUTTI_EITHER(on_device, on_host) on_host
#endif
TUTTI_HOST_DEVICE float plus(float a, float b) { return TUTTI_EITHER(__fadd_rn(a, b), pin(a + b)); }
TUTTI_HOST_DEVICE float times(float a, float b) { return TUTTI_EITHER(__fmul_rn(a, b), pin(a * b)); }
TUTTI_HOST_DEVICE float over(float a, float b) { return TUTTI_EITHER(__fdiv_rn(a, b), divide(a, b)); }
TUTTI_HOST_DEVICE double plus(double a, double b) { return TUTTI_EITHER(__dadd_rn(a, b), pin(a + b)); }
TUTTI_HOST_DEVICE double times(double a, double b) { return TUTTI_EITHER(__dmul_rn(a, b), pin(a * b)); }
TUTTI_HOST_DEVICE double over(double a, double b) { return TUTTI_EITHER(__ddiv_rn(a, b), divide(a, b)); }
TUTTI_HOST_DEVICE double root(double a) { return TUTTI_EITHER(__dsqrt_rn(a), std::sqrt(a)); }
#undef TUTTI_EITHER

/// How values of T lie in memory, and how they become the type that they are combined in.
template <class T>
struct format {
    using stored = T;
    TUTTI_HOST_DEVICE static T widen(T value) { return value; }
    TUTTI_HOST_DEVICE static T narrow(T value) { return value; }
};

template <>
struct format<float16> {
    using stored = std::uint16_t;

    TUTTI_HOST_DEVICE static float widen(stored bits) {
#if defined(__CUDA_ARCH__)
        float value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
        return value;
#else
        return same_bits<float16>(bits);
#endif
    }

    TUTTI_HOST_DEVICE static stored narrow(float value) {
#if defined(__CUDA_ARCH__)
        stored bits;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
        return bits;
#else
        return same_bits<stored>(float16(value));
#endif
    }
};

template <>
struct format<bfloat16> {
    using stored = std::uint16_t;

    TUTTI_HOST_DEVICE static float widen(stored bits) { return same_bits<float>(std::uint32_t{bits} << 16); }

    TUTTI_HOST_DEVICE static stored narrow(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
        stored bits;
        asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
        return bits;
#else
        const auto wide = same_bits<std::uint32_t>(value);
        if ((wide & 0x7fffffff) > 0x7f800000) return 0x7fff;
        return static_cast<stored>((wide + 0x7fff + (wide >> 16 & 1)) >> 16);
#endif
    }
};

/// For a word that a thread of the host polls.
TUTTI_HOST_DEVICE void store_for_host(std::uint32_t& word, std::uint32_t value) {
#if defined(__CUDA_ARCH__)
    static_cast<volatile std::uint32_t&>(word) = value;
#else
    __atomic_store_n(&word, value, __ATOMIC_RELEASE);
#endif
}

}  // namespace tutti::detail::simt

// What each instruction set adds to vector_kernel.inc. Assembly stands where an intrinsic would let -ffast-math
// replace a division by an estimate; it also spares every user the compile time of the intrinsics' headers.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "tutti/core/copy.hpp"
#include "tutti/reduce/job.hpp"
#include "tutti/reduce/portable.hpp"
#include "tutti/reduce/scalar.hpp"

#if defined(__CUDACC__)
#define TUTTI_UNROLL
#else
#define TUTTI_UNROLL _Pragma("GCC unroll 4")
#endif

namespace tutti::detail {

template <class T, std::size_t Lanes>
struct vector_of {
    typedef T type __attribute__((vector_size(sizeof(T) * Lanes)));  // NOLINT(modernize-use-using): g++ needs typedef
};

template <class T, std::size_t Lanes>
using vector_t = typename vector_of<T, Lanes>::type;

#if defined(__x86_64__)

namespace avx2 {
#define TUTTI_TARGET __attribute__((target("avx2,f16c")))
inline constexpr std::size_t width = 32;
#include "tutti/reduce/x86_instructions.inc"

template <class Vector>
TUTTI_TARGET inline bool may_hold_nan(Vector a, Vector b) {
    unsigned signs = 0;  // NOLINT(misc-const-correctness): the assembly writes it
    if constexpr (sizeof a[0] == 4) {
        asm("vcmpunordps {%2, %1, %1|%1, %1, %2}\n\tvmovmskps {%1, %0|%0, %1}" : "=r"(signs), "+x"(a) : "x"(b));
    } else {
        asm("vcmpunordpd {%2, %1, %1|%1, %1, %2}\n\tvmovmskpd {%1, %0|%0, %1}" : "=r"(signs), "+x"(a) : "x"(b));
    }
    return signs != 0;
}

#include "tutti/reduce/vector_kernel.inc"
//
#include "tutti/reduce/vector_convert.inc"
#include "tutti/reduce/vector_select.inc"
#undef TUTTI_TARGET
}  // namespace avx2

namespace avx512 {
#define TUTTI_TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,f16c")))
inline constexpr std::size_t width = 64;
#include "tutti/reduce/x86_instructions.inc"

/// With mask registers, replacing NaNs costs no more than looking for them.
template <class Vector>
TUTTI_TARGET inline bool may_hold_nan(Vector /*a*/, Vector /*b*/) {
    return true;
}

#include "tutti/reduce/vector_kernel.inc"
//
#include "tutti/reduce/vector_convert.inc"
#include "tutti/reduce/vector_select.inc"
#undef TUTTI_TARGET
}  // namespace avx512

#elif defined(__aarch64__)

namespace neon {
#define TUTTI_TARGET
inline constexpr std::size_t width = 16;

template <class Vector>
Vector pin(Vector value) {
    asm("" : "+w"(value));
    return value;
}

inline vector_t<float, 4> divide(vector_t<float, 4> value, vector_t<float, 4> divisor) {
    asm("fdiv %0.4s, %0.4s, %1.4s" : "+w"(value) : "w"(divisor));
    return value;
}

inline vector_t<double, 2> divide(vector_t<double, 2> value, vector_t<double, 2> divisor) {
    asm("fdiv %0.2d, %0.2d, %1.2d" : "+w"(value) : "w"(divisor));
    return value;
}

/// A test across lanes costs as much as replacing NaNs does.
template <class Vector>
bool may_hold_nan(Vector /*a*/, Vector /*b*/) {
    return true;
}

inline vector_t<std::uint32_t, 4> zero_extend(vector_t<std::uint16_t, 4> halves) {
    return __builtin_convertvector(halves, vector_t<std::uint32_t, 4>);
}

inline vector_t<double, 2> widen_floats(vector_t<float, 2> floats) {
    return __builtin_convertvector(floats, vector_t<double, 2>);
}

inline vector_t<float, 4> widen_float16(vector_t<std::uint16_t, 4> halves) {
    vector_t<float, 4> floats;
    asm("fcvtl %0.4s, %1.4h" : "=w"(floats) : "w"(halves));
    return floats;
}

inline vector_t<std::uint16_t, 4> narrow_float16(vector_t<float, 4> floats) {
    vector_t<std::uint16_t, 4> halves;
    asm("fcvtn %0.4h, %1.4s" : "=w"(halves) : "w"(floats));
    return halves;
}

#include "tutti/reduce/vector_kernel.inc"
//
#include "tutti/reduce/vector_convert.inc"
#include "tutti/reduce/vector_select.inc"
#undef TUTTI_TARGET
}  // namespace neon

#endif

}  // namespace tutti::detail

#undef TUTTI_UNROLL

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace tutti::detail {

inline constexpr std::size_t cache_line = 64;

/// A copy that one part of the code may begin, and another finishes.
struct partial_copy {
    std::byte* to = nullptr;
    std::size_t done = 0;
};

/// Up to 32, with no call: as two moves that may overlap.
inline void copy_few_bytes(std::byte* to, const std::byte* from, std::size_t bytes) {
    const auto both_ends = [&](std::size_t each) {
        std::memcpy(to, from, each);
        std::memcpy(to + bytes - each, from + bytes - each, each);
    };
    if (bytes > 16) return both_ends(16);
    if (bytes >= 8) return both_ends(8);
    if (bytes >= 4) return both_ends(4);
    if (bytes >= 2) return both_ends(2);
    if (bytes == 1) *to = *from;
}

/// memcpy, but for one trap. glibc copies large blocks with `rep movsb`, which on AMD's Zen 3 and 4 runs several
/// times slower when the target lies just past the source within a page. That is no corner case here: staging space
/// starts on a page, and a large block from malloc starts 16 bytes into one.
/// Not inlined: in a branch that it takes to be rare, g++ would copy each line with `rep movs`.
[[gnu::noinline]] inline void copy_bytes(std::byte* to, const std::byte* from, std::size_t bytes) {
    constexpr std::size_t page = 4096;
    if (bytes <= 32) return copy_few_bytes(to, from, bytes);
    const std::size_t lead = (reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from)) % page;
    if (lead > 0 && lead < cache_line) {
        for (; bytes >= cache_line; bytes -= cache_line, to += cache_line, from += cache_line) {
            std::memcpy(to, from, cache_line);
            asm volatile("" : "+r"(to));  // keeps the compiler from turning the loop back into one memcpy
        }
    }
    std::memcpy(to, from, bytes);
}

/// How far ahead of its loads a reader of another core's data asks for it. The processor's own prefetcher starts
/// afresh in each page, and keeps too few lines under way for data that comes from memory or another chiplet.
inline constexpr std::size_t prefetch_distance = 4096;

/// Into the second-level cache, which can wait for more lines at once than the first.
inline void prefetch_to_read(const std::byte* line) { __builtin_prefetch(line, 0, 2); }

/// Into the first. g++ drops a function that does nothing but prefetch, unless it has this empty statement.
inline void prefetch_now(const void* line) {
    __builtin_prefetch(line);
    asm volatile("");
}

using half_line = std::uint64_t __attribute__((vector_size(cache_line / 2)));

/// Asks for nothing past the end, which the writer may be filling now.
[[gnu::always_inline]] inline void copy_lines_with_prefetch(std::byte* to, const std::byte* from, std::size_t bytes) {
    const auto pass_on = [&](std::size_t at) __attribute__((always_inline)) {
        half_line values;
        std::memcpy(&values, from + at, sizeof values);
        std::memcpy(to + at, &values, sizeof values);
    };
    for (; bytes > prefetch_distance; bytes -= cache_line, to += cache_line, from += cache_line) {
        prefetch_to_read(from + prefetch_distance);
        pass_on(0), pass_on(sizeof(half_line));
    }
    copy_bytes(to, from, bytes);
}

#if defined(__x86_64__)
/// With fewer instructions for each line, more lines are under way at once.
__attribute__((target("avx2"))) inline void copy_with_avx2(std::byte* to, const std::byte* from, std::size_t bytes) {
    copy_lines_with_prefetch(to, from, bytes);
}
#endif

/// For data that another core has written.
[[gnu::noinline]] inline void copy_with_prefetch(std::byte* to, const std::byte* from, std::size_t bytes) {
#if defined(__x86_64__)
    if (bytes > prefetch_distance && __builtin_cpu_supports("avx2")) return copy_with_avx2(to, from, bytes);
#endif
    copy_lines_with_prefetch(to, from, bytes);
}

#if defined(__x86_64__)

inline constexpr bool can_stream = true;

/// With narrower stores, a Zen 3 gains nothing on data from another chiplet.
__attribute__((target("avx2"))) inline void stream_with_avx2(std::byte* to, const std::byte* from, std::size_t bytes) {
    const std::size_t head = std::min(bytes, -reinterpret_cast<std::uintptr_t>(to) % cache_line);
    copy_bytes(to, from, head);
    for (to += head, from += head, bytes -= head; bytes >= cache_line; bytes -= cache_line) {
        if (bytes > prefetch_distance) prefetch_to_read(from + prefetch_distance);
        for (int half = 0; half < 2; ++half, to += sizeof(half_line), from += sizeof(half_line)) {
            half_line values;
            std::memcpy(&values, from, sizeof values);
            asm volatile("vmovntdq {%1, %0|%0, %1}" : "=m"(*reinterpret_cast<half_line*>(to)) : "x"(values));
        }
    }
    copy_bytes(to, from, bytes);
    asm volatile("sfence" ::: "memory");
}

/// Writes whole lines past the caches, so that they need not be read first. Later stores are seen after it.
inline void stream_bytes(std::byte* to, const std::byte* from, std::size_t bytes) {
    __builtin_cpu_supports("avx2") ? stream_with_avx2(to, from, bytes) : copy_bytes(to, from, bytes);
}

/// Waits until the stores so far have left this core, for the sake of timing them.
inline void finish_stores() { asm volatile("mfence" ::: "memory"); }

/// The compiler's built-in would only fetch the line for reading, unless told of the processor.
inline void prefetch_to_write(const void* line) { asm volatile("prefetchw %0" ::"m"(*static_cast<const char*>(line))); }

#else

inline constexpr bool can_stream = false;
inline void stream_bytes(std::byte* to, const std::byte* from, std::size_t bytes) { copy_bytes(to, from, bytes); }
inline void finish_stores() {}
inline void prefetch_to_write(const void* line) { __builtin_prefetch(line, 1); }

#endif

}  // namespace tutti::detail

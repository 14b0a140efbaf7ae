// CRC32C, by the processor's own instruction where it has one.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include <sys/auxv.h>

#include "tutti/core/copy.hpp"

namespace tutti::detail {

constexpr std::uint32_t crc32c_times_x(std::uint32_t crc) { return (crc >> 1) ^ ((crc & 1) * 0x82f63b78); }

constexpr std::uint32_t crc32c_power_of_x(std::size_t exponent) {
    std::uint32_t power = 1U << 31;
    for (; exponent > 0; --exponent) power = crc32c_times_x(power);
    return power;
}

inline std::uint32_t crc32c_of_byte(std::uint32_t crc, std::uint64_t byte) {
    static constexpr std::array<std::uint32_t, 256> table = [] {
        std::array<std::uint32_t, 256> made{};
        for (std::uint32_t each = 0; each < made.size(); ++each) {
            made[each] = each;
            for (int bit = 0; bit < 8; ++bit) made[each] = crc32c_times_x(made[each]);
        }
        return made;
    }();
    return table[(crc ^ byte) & 0xff] ^ (crc >> 8);
}

inline std::uint32_t crc32c_in_software(std::uint32_t crc, std::uint64_t word) {
    for (int byte = 0; byte < 8; ++byte, word >>= 8) crc = crc32c_of_byte(crc, word);
    return crc;
}

inline bool has_crc32c_instruction() {
#if defined(__x86_64__)
    return __builtin_cpu_supports("sse4.2");
#elif defined(__aarch64__)
    return (getauxval(AT_HWCAP) & (1U << 7)) != 0;
#else
    return false;
#endif
}

/// In assembly, so that it needs no compiler flag.
inline std::uint32_t crc32c_in_hardware(std::uint32_t crc, std::uint64_t word) {
#if defined(__x86_64__)
    asm("crc32{q %1, %q0| %q0, %1}" : "+r"(crc) : "r"(word));
    return crc;
#elif defined(__aarch64__)
    asm(".arch_extension crc\n crc32cx %w0, %w0, %x1" : "+r"(crc) : "r"(word));
    return crc;
#else
    return crc32c_in_software(crc, word);
#endif
}

inline constexpr std::size_t crc32c_lane = 1024;

/// What `crc` becomes over a lane of zeros. That is linear, so each of its bytes can be looked up.
inline std::uint32_t crc32c_skip_lane(std::uint32_t crc) {
    static const std::array<std::uint32_t, 1024> table = [] {
        std::array<std::uint32_t, 1024> made{};
        for (std::size_t bit = 0; bit < 32; ++bit) {
            std::uint32_t image = 1U << bit;
            for (std::size_t at = 0; at < crc32c_lane; ++at) image = crc32c_of_byte(image, 0);
            for (std::size_t byte = 0; byte < 256; ++byte)
                made[(bit / 8 * 256) + byte] ^= ((byte >> (bit % 8)) & 1) != 0 ? image : 0;
        }
        return made;
    }();
    return table[crc & 0xff] ^ table[256 + ((crc >> 8) & 0xff)] ^ table[512 + ((crc >> 16) & 0xff)] ^
           table[768 + (crc >> 24)];
}

inline std::uint64_t crc32c_word(std::span<const std::byte> bytes, std::size_t at) {
    std::uint64_t word = 0;
    std::memcpy(&word, bytes.data() + at, sizeof word);
    return word;
}

/// The instruction takes three cycles and can start in every one, so three lanes are worked on side by side.
template <std::uint32_t (*Add)(std::uint32_t, std::uint64_t)>
std::uint32_t checksum_by(std::span<const std::byte> bytes, std::uint32_t crc = ~0U) {
    std::size_t at = 0;
    for (; at + (3 * crc32c_lane) <= bytes.size(); at += 3 * crc32c_lane) {
        std::uint32_t second = 0;
        std::uint32_t third = 0;
        for (std::size_t i = at; i < at + crc32c_lane; i += 8) {
            crc = Add(crc, crc32c_word(bytes, i));
            second = Add(second, crc32c_word(bytes, i + crc32c_lane));
            third = Add(third, crc32c_word(bytes, i + (2 * crc32c_lane)));
        }
        crc = crc32c_skip_lane(crc32c_skip_lane(crc) ^ second) ^ third;
    }
    for (; at + 8 <= bytes.size(); at += 8) crc = Add(crc, crc32c_word(bytes, at));
    for (; at < bytes.size(); ++at) crc = crc32c_of_byte(crc, static_cast<std::uint8_t>(bytes[at]));
    return ~crc;
}

inline constexpr std::size_t crc32c_block = 256;

#if defined(__x86_64__)
using crc32c_words __attribute__((vector_size(64))) = std::uint64_t;

/// Carry-less products move `sum` one block on, which keeps its remainder, and the data that lies there is added.
__attribute__((target("avx512f"))) inline void crc32c_fold(crc32c_words& sum, const std::byte* data) {
    constexpr std::uint64_t low = crc32c_power_of_x((8 * crc32c_block) + 31);
    constexpr std::uint64_t high = crc32c_power_of_x((8 * crc32c_block) - 33);
    const crc32c_words factors = {low, high, low, high, low, high, low, high};
    crc32c_words product = factors;  // NOLINT(misc-const-correctness): the assembly writes it
    crc32c_words next = factors;
    std::memcpy(&next, data, sizeof next);
    asm("vpclmulqdq {$0, %2, %1, %0|%0, %1, %2, 0}" : "=v"(product) : "v"(sum), "v"(factors));
    asm("vpclmulqdq {$17, %1, %0, %0|%0, %0, %1, 17}" : "+v"(sum) : "v"(factors));
    sum ^= product ^ next;
}

/// Twice as fast again. With all earlier blocks folded onto it, the last and the rest have the checksum of the whole.
__attribute__((target("avx512f"))) inline std::uint32_t checksum_by_folding(std::span<const std::byte> bytes) {
    struct {
        crc32c_words first, second, third, fourth;
    } sums{};
    static_assert(sizeof sums == crc32c_block);
    std::memcpy(&sums, bytes.data(), sizeof sums);
    const crc32c_words start = {~0U, 0, 0, 0, 0, 0, 0, 0};
    sums.first ^= start;
    for (bytes = bytes.subspan(crc32c_block); bytes.size() >= crc32c_block; bytes = bytes.subspan(crc32c_block)) {
        crc32c_fold(sums.first, bytes.data());
        crc32c_fold(sums.second, bytes.data() + 64);
        crc32c_fold(sums.third, bytes.data() + 128);
        crc32c_fold(sums.fourth, bytes.data() + 192);
    }
    std::array<std::byte, crc32c_block> last{};
    std::memcpy(last.data(), &sums, sizeof sums);
    return checksum_by<crc32c_in_hardware>(bytes, ~checksum_by<crc32c_in_hardware>(last, 0));
}

/// A third of `checksum_by_both`: 32 bytes at a time are folded onto `sum`, and as many others go into `crc`.
struct crc32c_pair {
    using words __attribute__((vector_size(32))) = std::uint64_t;
    words sum{};
    std::uint32_t crc = 0;

    __attribute__((target("avx2"))) void add(const std::byte* folded, const std::byte* direct) {
        constexpr std::uint64_t low = crc32c_power_of_x((24 * sizeof sum) + 31);
        constexpr std::uint64_t high = crc32c_power_of_x((24 * sizeof sum) - 33);
        const words factors = {low, high, low, high};
        words product = factors;  // NOLINT(misc-const-correctness): the assembly writes it
        words next = factors;
        std::memcpy(&next, folded, sizeof next);
        asm("vpclmulqdq {$0, %2, %1, %0|%0, %1, %2, 0}" : "=x"(product) : "x"(sum), "x"(factors));
        asm("vpclmulqdq {$17, %1, %0, %0|%0, %0, %1, 17}" : "+x"(sum) : "x"(factors));
        sum ^= product ^ next;
        const auto word = [&](std::size_t at) { return crc32c_word({direct, sizeof next}, at); };
        crc = after(crc, word(0), word(8), word(16), word(24));
    }

    [[nodiscard]] __attribute__((target("avx2"))) std::uint32_t sum_after(std::uint32_t before) const {
        return after(before, sum[0], sum[1], sum[2], sum[3]);
    }

    static std::uint32_t after(std::uint32_t before, auto... each) {
        return (..., (before = crc32c_in_hardware(before, each)));
    }
};

/// With vectors of half that width, folding is only as fast as the instruction. But the two use different units, so
/// three lanes are folded while the next three go through the instruction.
__attribute__((target("avx2"))) inline std::uint32_t checksum_by_both(std::span<const std::byte> bytes) {
    constexpr std::size_t lane = crc32c_lane;
    std::uint32_t crc = ~0U;
    for (; bytes.size() >= 6 * lane; bytes = bytes.subspan(6 * lane)) {
        crc32c_pair first;
        crc32c_pair second;
        crc32c_pair third;
        for (std::size_t at = 0; at < lane; at += 32) {
            // The processor's own prefetcher loses track of four short runs.
            for (std::size_t line = 0; line < 3 && bytes.size() >= 12 * lane; ++line)
                prefetch_to_read(&bytes[(6 * (lane + at)) + (line * cache_line)]);
            first.add(&bytes[3 * at], &bytes[(3 * lane) + at]);
            second.add(&bytes[(3 * at) + 32], &bytes[(4 * lane) + at]);
            third.add(&bytes[(3 * at) + 64], &bytes[(5 * lane) + at]);
        }
        for (int skipped = 0; skipped < 3; ++skipped) crc = crc32c_skip_lane(crc);
        crc ^= third.sum_after(second.sum_after(first.sum_after(0)));
        for (const std::uint32_t next : {first.crc, second.crc, third.crc}) crc = crc32c_skip_lane(crc) ^ next;
    }
    return checksum_by<crc32c_in_hardware>(bytes, crc);
}
#endif

inline std::uint32_t checksum(std::span<const std::byte> bytes) {
#if defined(__x86_64__)
    if (bytes.size() >= 2 * crc32c_block && __builtin_cpu_supports("vpclmulqdq") && __builtin_cpu_supports("avx2"))
        return __builtin_cpu_supports("avx512f") ? checksum_by_folding(bytes) : checksum_by_both(bytes);
#endif
    return has_crc32c_instruction() ? checksum_by<crc32c_in_hardware>(bytes) : checksum_by<crc32c_in_software>(bytes);
}

}  // namespace tutti::detail

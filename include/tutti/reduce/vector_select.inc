// `min` and `max` of a 32-bit value with its rank, a register at a time. It is included after vector_kernel.inc.

using pairs = vector_t<std::int64_t, width / 8>;

/// Integers that are least for the pairs that win: the value's key above the rank. A pair's value is its lower half.
template <class Value, operation Op>
TUTTI_TARGET inline pairs order_of_pairs(pairs given) {
    using halves = vector_t<std::int32_t, width / 4>;
    using unsigned_pairs = vector_t<std::uint64_t, width / 8>;
    constexpr std::int32_t least = std::numeric_limits<std::int32_t>::min();
    auto keys = (halves)given;
    if constexpr (std::same_as<Value, float>) keys = order_keys<float>(keys);
    if constexpr (std::is_unsigned_v<Value>) keys ^= least;
    if constexpr (Op == operation::max) keys = ~keys;
    if constexpr (std::same_as<Value, float>) keys = nan_lanes<float>((halves)given) ? halves{} + least : keys;
    return (pairs)((unsigned_pairs)keys << 32 | (unsigned_pairs)((halves)given ^ least) >> 32);
}

template <ranked T, operation Op>
TUTTI_TARGET void reduce(const reduce_job& given) {
    using value = decltype(T::value);
    const reduce_job job = given;  // which tells the compiler that no store changes it
    std::size_t at = 0;
    for (; at + width <= job.bytes; at += width) {
        if (at + prefetch_distance < job.bytes) prefetch_sources<width>(job, at + prefetch_distance);
        auto best = load_raw<pairs>(job.sources[0] + at);
        pairs least = order_of_pairs<value, Op>(best);
        for (const std::byte* source : job.sources.subspan(1)) {
            const auto next = load_raw<pairs>(source + at);
            const pairs order = order_of_pairs<value, Op>(next);
            const pairs wins = order < least;
            best = wins ? next : best;
            least = wins ? order : least;
        }
        std::memcpy(job.target + at, &best, sizeof best);
    }
    portable::select_from<T, Op>(given, at);
}

// The vector kernel, written once. It is included in one namespace for each instruction set, because a function
// must carry that set's attribute to use its registers, and an attribute cannot be a template parameter.
//
// The including namespace provides TUTTI_TARGET, `width` in bytes, and pin, divide, may_hold_nan, zero_extend,
// widen_float16 and narrow_float16.

template <class T>
inline constexpr std::size_t lanes = width / sizeof(accumulator_t<T>);

template <class T>
using wide = vector_t<accumulator_t<T>, lanes<T>>;

template <class T>
using wide_bits = vector_t<typename float_layout<T>::bits, lanes<T>>;

template <class Vector>
TUTTI_TARGET inline Vector load_raw(const std::byte* from) {
    Vector value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

template <class T>
TUTTI_TARGET inline wide_bits<T> nan_lanes(wide_bits<T> bits) {
    return (bits & float_layout<T>::magnitude) > float_layout<T>::infinity;
}

template <class T>
TUTTI_TARGET inline wide_bits<T> order_keys(wide_bits<T> bits) {
    return bits ^ ((bits >> float_layout<T>::sign_position) & float_layout<T>::magnitude);
}

template <class T>
TUTTI_TARGET inline wide<T> load(const std::byte* from) {
    using halves = vector_t<std::uint16_t, lanes<T>>;
    if constexpr (std::same_as<T, float16>) {
        return widen_float16(load_raw<halves>(from));
    } else if constexpr (std::same_as<T, bfloat16>) {
        return (wide<T>)(zero_extend(load_raw<halves>(from)) << 16);
    } else {
        return load_raw<wide<T>>(from);
    }
}

template <class T>
TUTTI_TARGET inline wide<T> with_one_nan(wide<T> value) {
    if constexpr (real_float<T>) {
        using real = accumulator_t<T>;
        const auto bits = pin((wide_bits<real>)value);  // pinned for the reason in float_bits.hpp
        return (wide<T>)pin(nan_lanes<real>(bits) ? wide_bits<real>{} + float_layout<real>::quiet_nan : bits);
    } else {
        return value;
    }
}

using words = vector_t<std::uint32_t, width / 4>;

/// The nearest bfloat16 is in the upper half of each word.
TUTTI_TARGET inline words round_to_upper_halves(wide<float> value) {
    const auto bits = (words)value;
    return bits + 0x7fff + (bits >> 16 & 1);
}

template <class T>
TUTTI_TARGET inline void store_as_it_is(std::byte* to, wide<T> value) {
    if constexpr (std::same_as<T, float16>) {
        const auto halves = narrow_float16(value);
        std::memcpy(to, &halves, sizeof halves);
    } else if constexpr (std::same_as<T, bfloat16>) {
        const auto halves =
            __builtin_convertvector(round_to_upper_halves(value) >> 16, vector_t<std::uint16_t, lanes<T>>);
        std::memcpy(to, &halves, sizeof halves);
    } else {
        std::memcpy(to, &value, sizeof value);
    }
}

template <class T>
TUTTI_TARGET inline void store(std::byte* to, wide<T> value) {
    store_as_it_is<T>(to, with_one_nan<T>(value));
}

template <std::integral T, operation Op>
TUTTI_TARGET inline wide<T> combine(wide<T> a, wide<T> b) {
    switch (Op) {
        case operation::min: return b < a ? b : a;
        case operation::max: return a < b ? b : a;
        case operation::prod: return a * b;
        case operation::bit_and: return a & b;
        case operation::bit_or: return a | b;
        case operation::bit_xor: return a ^ b;
        default: return a + b;
    }
}

template <real_float T, operation Op>
TUTTI_TARGET inline wide<T> combine(wide<T> a, wide<T> b) {
    if constexpr (Op == operation::min || Op == operation::max) {
        using real = accumulator_t<T>;
        const auto x = pin((wide_bits<real>)a);
        const auto y = pin((wide_bits<real>)b);
        const wide_bits<real> x_first = order_keys<real>(x) < order_keys<real>(y);
        const wide_bits<real> x_wins = Op == operation::min ? x_first : ~x_first;
        return (wide<T>)((nan_lanes<real>(x) | (x_wins & ~nan_lanes<real>(y))) != 0 ? x : y);
    } else {
        return pin(Op == operation::prod ? a * b : a + b);
    }
}

/// Register `v` of those from `from` on. Two registers of bfloat16 take the even and the odd elements of one load,
/// which needs no shuffle, since a bfloat16 is the upper half of its float.
template <class T, operation Op>
TUTTI_TARGET inline wide<T> operand(const std::byte* from, std::size_t v, accumulator_t<T> scale) {
    wide<T> value;
    if constexpr (std::same_as<T, bfloat16>) {
        const auto pairs = load_raw<words>(from + (v / 2 * width));
        value = (wide<T>)(v % 2 == 0 ? pairs << 16 : pairs & 0xffff0000);
    } else {
        value = load<T>(from + (v * lanes<T> * sizeof(T)));
    }
    if constexpr (Op == operation::avg) value = pin(value * scale);
    return value;
}

/// As `operand` has laid them out.
template <class T, std::size_t Vectors>
[[gnu::always_inline]] TUTTI_TARGET inline void store_totals(std::byte* to, wide<T>* totals) {
    constexpr std::size_t stride = lanes<T> * sizeof(T);
    if constexpr (real_float<T>) {
        if (may_hold_nan(totals[0], totals[1]) ||
            (Vectors > 2 && may_hold_nan(totals[Vectors - 2], totals[Vectors - 1]))) {
            TUTTI_UNROLL for (std::size_t v = 0; v < Vectors; ++v) totals[v] = with_one_nan<T>(totals[v]);
        }
    }
    TUTTI_UNROLL for (std::size_t v = 0; v < Vectors; ++v) {
        if constexpr (!std::same_as<T, bfloat16>) {
            store_as_it_is<T>(to + (v * stride), totals[v]);
        } else if (v % 2 == 0) {
            const words pairs =
                round_to_upper_halves(totals[v]) >> 16 | (round_to_upper_halves(totals[v + 1]) & 0xffff0000);
            std::memcpy(to + (v * stride), &pairs, sizeof pairs);
        }
    }
}

template <std::size_t Bytes>
[[gnu::always_inline]] TUTTI_TARGET inline void prefetch_sources(const reduce_job& job, std::size_t at) {
    for (const std::byte* source : job.sources) {
        TUTTI_UNROLL for (std::size_t line = 0; line < Bytes; line += cache_line) prefetch_to_read(source + at + line);
    }
}

/// g++ would move only 16 bytes at a time for a memcpy.
template <std::size_t Bytes>
[[gnu::always_inline]] TUTTI_TARGET inline void copy_registers(std::byte* to, const std::byte* from) {
    TUTTI_UNROLL for (std::size_t at = 0; at < Bytes; at += width) {
        const words values = pin(load_raw<words>(from + at));
        std::memcpy(to + at, &values, sizeof values);
    }
}

/// Reduces two or four registers' worth into `to`, from where `place_in(source)` says. Several independent chains of
/// additions hide each other's latency.
template <class T, operation Op, std::size_t Vectors, class Place>
[[gnu::always_inline]] TUTTI_TARGET inline void reduce_vectors(const reduce_job& job, std::byte* to, Place place_in) {
    using real = accumulator_t<T>;
    const auto scale_of = [&](std::size_t source) {
        return Op == operation::avg ? static_cast<real>(job.scales[source]) : real{};
    };
    wide<T> totals[Vectors];  // NOLINT(*-avoid-c-arrays): std::array would drop the vector attribute
    const std::byte* from = place_in(job.sources[0]);
    TUTTI_UNROLL for (std::size_t v = 0; v < Vectors; ++v) totals[v] = operand<T, Op>(from, v, scale_of(0));
    for (std::size_t source = 1; source < job.sources.size(); ++source) {
        from = place_in(job.sources[source]);
        const real scale = scale_of(source);
        TUTTI_UNROLL for (std::size_t v = 0; v < Vectors; ++v) {
            totals[v] = combine<T, Op>(totals[v], operand<T, Op>(from, v, scale));
        }
    }
    if constexpr (Op == operation::avg) {
        if (job.divisor != 1) {
            TUTTI_UNROLL for (wide<T>& total : totals) total =
                divide(total, wide<T>{} + static_cast<real>(job.divisor));
        }
    }
    store_totals<T, Vectors>(to, totals);
}

template <class T, operation Op>
    requires(!ranked<T>)
TUTTI_TARGET void reduce(const reduce_job& given) {
    constexpr std::size_t two = 2 * lanes<T> * sizeof(T);
    constexpr std::size_t few = 4 * sizeof(T);  // for which padding takes longer than one element at a time
    if (given.bytes <= few) return portable::reduce_from<T, Op>(given, 0);
    const reduce_job job = given;  // which tells the compiler that no store changes it
    std::byte* const copy = job.copy != nullptr ? job.copy->to : nullptr;
    std::size_t at = 0;
    for (; at + (2 * two) <= job.bytes; at += 2 * two) {
        if (at + prefetch_distance + (2 * two) <= job.bytes) prefetch_sources<2 * two>(job, at + prefetch_distance);
        reduce_vectors<T, Op, 4>(job, job.target + at, [at](const std::byte* source) { return source + at; });
        if (copy != nullptr) copy_registers<2 * two>(copy + at, job.target + at);
    }
    if (copy != nullptr) job.copy->done = at;
    for (std::array<std::byte, two> padded{}; at + few < job.bytes; at += two) {
        const std::size_t left = job.bytes - at;
        reduce_vectors<T, Op, 2>(job, left < two ? padded.data() : job.target + at, [&](const std::byte* source) {
            return left < two ? static_cast<const std::byte*>(std::memcpy(padded.data(), source + at, left))
                              : source + at;
        });
        if (left < two) std::memcpy(job.target + at, padded.data(), left);
    }
    if (at < job.bytes) portable::reduce_from<T, Op>(given, at);
}

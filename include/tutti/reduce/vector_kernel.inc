// The vector kernel, written once. It is included in one namespace for each instruction set, because a function
// must carry that set's attribute to use its registers, and an attribute cannot be a template parameter.
//
// The including namespace provides TUTTI_TARGET, `width` in bytes, and pin, divide, zero_extend, widen_float16 and
// narrow_float16.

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
TUTTI_TARGET inline void store(std::byte* to, wide<T> value) {
    if constexpr (real_float<T>) {
        using real = accumulator_t<T>;
        const auto bits = (wide_bits<real>)value;
        const wide_bits<real> nan = nan_lanes<real>(bits);
        value = (wide<T>)(nan ? wide_bits<real>{} + float_layout<real>::quiet_nan : bits);
    }
    if constexpr (std::same_as<T, float16>) {
        const auto halves = narrow_float16(value);
        std::memcpy(to, &halves, sizeof halves);
    } else if constexpr (std::same_as<T, bfloat16>) {
        const auto bits = (vector_t<std::uint32_t, lanes<T>>)value;
        const auto rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
        const auto halves = __builtin_convertvector(rounded, vector_t<std::uint16_t, lanes<T>>);
        std::memcpy(to, &halves, sizeof halves);
    } else {
        std::memcpy(to, &value, sizeof value);
    }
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
        const auto x = (wide_bits<real>)a;
        const auto y = (wide_bits<real>)b;
        const wide_bits<real> x_first = order_keys<real>(x) < order_keys<real>(y);
        const wide_bits<real> x_wins = Op == operation::min ? x_first : ~x_first;
        return (wide<T>)((nan_lanes<real>(x) | (x_wins & ~nan_lanes<real>(y))) != 0 ? x : y);
    } else {
        return pin(Op == operation::prod ? a * b : a + b);
    }
}

template <class T, operation Op>
TUTTI_TARGET inline wide<T> operand(const std::byte* from, const double* scales, std::size_t source) {
    if constexpr (Op == operation::avg) {
        return pin(load<T>(from) * static_cast<accumulator_t<T>>(scales[source]));
    } else {
        return load<T>(from);
    }
}

/// Reduces `Vectors` registers at a time from `at` on, and returns where it stopped. Several independent chains of
/// additions hide each other's latency. `job` is a copy, which tells the compiler that no store changes it.
template <class T, operation Op, std::size_t Vectors>
TUTTI_TARGET inline std::size_t reduce_vectors(const reduce_job job, std::size_t at) {
    constexpr std::size_t stride = lanes<T> * sizeof(T);
    const bool divides = job.divisor != 1;
    for (; at + (Vectors * stride) <= job.bytes; at += Vectors * stride) {
        wide<T> totals[Vectors];  // NOLINT(*-avoid-c-arrays): std::array would drop the vector attribute
        TUTTI_UNROLL for (std::size_t v = 0; v < Vectors; ++v) {
            totals[v] = operand<T, Op>(job.sources[0] + at + (v * stride), job.scales, 0);
        }
        for (std::size_t source = 1; source < job.sources.size(); ++source) {
            const std::byte* from = job.sources[source] + at;
            TUTTI_UNROLL for (std::size_t v = 0; v < Vectors; ++v) {
                totals[v] = combine<T, Op>(totals[v], operand<T, Op>(from + (v * stride), job.scales, source));
            }
        }
        TUTTI_UNROLL for (std::size_t v = 0; v < Vectors; ++v) {
            if constexpr (Op == operation::avg) {
                if (divides) totals[v] = divide(totals[v], wide<T>{} + static_cast<accumulator_t<T>>(job.divisor));
            }
            store<T>(job.target + at + (v * stride), totals[v]);
        }
    }
    return at;
}

template <class T, operation Op>
TUTTI_TARGET void reduce(const reduce_job& job) {
    const std::size_t done = reduce_vectors<T, Op, 1>(job, reduce_vectors<T, Op, 4>(job, 0));
    if (done < job.bytes) portable::reduce_from<T, Op>(job, done);
}

// The vector forms of convert.hpp's kernels, included after vector_kernel.inc. They also need widen_floats.
// Each returns how many values it has done, and leaves the rest to the portable form.

template <class Wire>
TUTTI_TARGET std::size_t pack(std::byte* wire, const float* values, std::size_t count, float weight) {
    const auto* from = reinterpret_cast<const std::byte*>(values);
    std::size_t at = 0;
    for (; at + lanes<float> <= count; at += lanes<float>) {
        store<Wire>(wire + (at * sizeof(Wire)), pin(load<float>(from + (at * sizeof(float))) * weight));
    }
    return at;
}

template <class Wire>
TUTTI_TARGET std::size_t unpack(float* values, const std::byte* wire, std::size_t count, float divisor,
                                square_sums& squares) {
    using half_register = vector_t<float, lanes<double>>;
    constexpr std::size_t registers = square_lanes / lanes<float>;
    wide<double> sums[2 * registers];  // NOLINT(*-avoid-c-arrays): std::array would drop the vector attribute
    std::memcpy(&sums, squares.data(), sizeof sums);
    std::size_t at = 0;
    for (; at + square_lanes <= count; at += square_lanes) {
        TUTTI_UNROLL for (std::size_t v = 0; v < registers; ++v) {
            const std::size_t first = at + (v * lanes<float>);
            auto* to = reinterpret_cast<std::byte*>(values + first);
            store<float>(to, divide(load<Wire>(wire + (first * sizeof(Wire))), wide<float>{} + divisor));
            TUTTI_UNROLL for (std::size_t half = 0; half < 2; ++half) {
                // A float's square is exact in a double, so fusing it with the addition changes nothing.
                const wide<double> value = widen_floats(load_raw<half_register>(to + (half * sizeof(half_register))));
                sums[(2 * v) + half] = pin(sums[(2 * v) + half] + (value * value));
            }
        }
    }
    std::memcpy(squares.data(), &sums, sizeof sums);
    return at;
}

// The vector forms of convert.hpp's kernels, included after vector_kernel.inc. They also need widen_floats.
// Each returns how many values it has done, and leaves the rest to the portable form.

template <class Wire, class Tensor>
TUTTI_TARGET std::size_t pack(std::byte* wire, const Tensor* values, std::size_t count, accumulator_t<Tensor> weight) {
    const auto* from = reinterpret_cast<const std::byte*>(values);
    std::size_t at = 0;
    for (; at + lanes<Tensor> <= count; at += lanes<Tensor>) {
        store<Wire>(wire + (at * sizeof(Wire)), pin(load<Tensor>(from + (at * sizeof(Tensor))) * weight));
    }
    return at;
}

/// Of one register of values: those of doubles go to one sum, and those of the other types to two.
template <class Tensor>
TUTTI_TARGET inline void add_squares(wide<double>* sums, const std::byte* values) {
    if constexpr (std::same_as<Tensor, double>) {
        const wide<double> value = load<double>(values);
        *sums = pin(*sums + pin(value * value));
    } else if constexpr (half_float<Tensor>) {
        const wide<float> widened = load<Tensor>(values);
        add_squares<float>(sums, reinterpret_cast<const std::byte*>(&widened));
    } else {
        using half_register = vector_t<float, lanes<double>>;
        TUTTI_UNROLL for (std::size_t half = 0; half < 2; ++half) {
            // A float's square is exact in a double, so fusing it with the addition changes nothing.
            const wide<double> value = widen_floats(load_raw<half_register>(values + (half * sizeof(half_register))));
            sums[half] = pin(sums[half] + (value * value));
        }
    }
}

template <class Wire, class Tensor>
TUTTI_TARGET std::size_t unpack(Tensor* values, const std::byte* wire, std::size_t count, accumulator_t<Tensor> divisor,
                                square_sums& squares) {
    constexpr std::size_t registers = square_lanes / lanes<Tensor>;
    // NOLINTNEXTLINE(*-avoid-c-arrays): std::array would drop the vector attribute
    wide<double> sums[square_lanes / lanes<double>];
    std::memcpy(&sums, squares.data(), sizeof sums);
    std::size_t at = 0;
    for (; at + square_lanes <= count; at += square_lanes) {
        TUTTI_UNROLL for (std::size_t v = 0; v < registers; ++v) {
            const std::size_t first = at + (v * lanes<Tensor>);
            auto* to = reinterpret_cast<std::byte*>(values + first);
            store<Tensor>(to, divide(load<Wire>(wire + (first * sizeof(Wire))), wide<Tensor>{} + divisor));
            add_squares<Tensor>(&sums[v * lanes<Tensor> / lanes<double>], to);
        }
    }
    std::memcpy(squares.data(), &sums, sizeof sums);
    return at;
}

// Picks the device kernel for a type and an operator.
#pragma once

#include <cstdint>
#include <limits>

#include "tutti/cuda/fold.hpp"
#include "tutti/cuda/rules.hpp"

namespace tutti::detail::simt {

template <class Launcher>
class reducers {
public:
    static device_kernel find(element type, operation op) { return choose(type, op).launch; }

    static int load() {
        for (int type = 0; type <= static_cast<int>(element::complex128); ++type) {
            for (int op = 0; op < static_cast<int>(operation::custom); ++op) {
                const kernel chosen = choose(static_cast<element>(type), static_cast<operation>(op));
                if (chosen.load == nullptr) continue;
                if (const int code = chosen.load(); code != cuda_table::success) return code;
            }
        }
        return cuda_table::success;
    }

private:
    /// They come as a pair, so that no kernel can be left out of `load`.
    struct kernel {
        device_kernel launch = nullptr;
        int (*load)() = nullptr;
    };

    template <class Rule, auto... Arguments>
    static int launch(const device_job& job, stream_handle stream) {
        return launch_fold<Launcher>(job, Rule{Arguments...}, stream);
    }

    template <class T, operation Op>
    static int launch_sum(const device_job& job, stream_handle stream) {
        using rule = weighted_sum<T>;
        return launch_fold<Launcher>(job, Op == operation::avg ? rule(job.scales, job.divisor) : rule({}, 1), stream);
    }

    template <class T, class Bits, operation Op>
    static int launch_order(const device_job& job, stream_handle stream) {
        return launch_fold<Launcher>(job, float_order<Bits>(Op, std::numeric_limits<T>::digits, job), stream);
    }

    template <class Rule, auto... Arguments>
    static kernel with() {
        return {launch<Rule, Arguments...>, load_fold<Launcher, Rule>};
    }

    static kernel for_bits(operation op) {
        switch (op) {
            case operation::bit_and: return with<bitwise<operation::bit_and>>();
            case operation::bit_or: return with<bitwise<operation::bit_or>>();
            case operation::bit_xor: return with<bitwise<operation::bit_xor>>();
            default: return {};
        }
    }

    static kernel for_bool(operation op) {
        if (op == operation::sum || op == operation::max) return for_bits(operation::bit_or);
        return for_bits(op == operation::prod || op == operation::min ? operation::bit_and : op);
    }

    template <class Unsigned, bool Signed>
    static kernel for_integer(operation op) {
        switch (op) {
            case operation::sum: return with<wrapping<Unsigned, operation::sum>>();
            case operation::prod: return with<wrapping<Unsigned, operation::prod>>();
            case operation::min: return with<integer_order<Unsigned>, operation::min, Signed>();
            case operation::max: return with<integer_order<Unsigned>, operation::max, Signed>();
            default: return for_bits(op);
        }
    }

    template <class T>
    static kernel for_sum(operation op) {
        if (op != operation::sum && op != operation::avg) return {};
        return {op == operation::sum ? launch_sum<T, operation::sum> : launch_sum<T, operation::avg>,
                load_fold<Launcher, weighted_sum<T>>};
    }

    template <class T, class Bits>
    static kernel for_real(operation op) {
        constexpr auto load = load_fold<Launcher, float_order<Bits>>;
        switch (op) {
            case operation::prod: return with<product<T>>();
            case operation::min: return {launch_order<T, Bits, operation::min>, load};
            case operation::max: return {launch_order<T, Bits, operation::max>, load};
            default: return for_sum<T>(op);
        }
    }

    template <class Real>
    static kernel for_complex(operation op) {
        return op == operation::prod ? with<complex_product<Real>>() : for_sum<Real>(op);
    }

    static kernel choose(element type, operation op) {
        switch (type) {
            case element::boolean: return for_bool(op);
            case element::int8: return for_integer<std::uint8_t, true>(op);
            case element::int16: return for_integer<std::uint16_t, true>(op);
            case element::int32: return for_integer<std::uint32_t, true>(op);
            case element::int64: return for_integer<std::uint64_t, true>(op);
            case element::int128: return for_integer<__uint128_t, true>(op);
            case element::uint8: return for_integer<std::uint8_t, false>(op);
            case element::uint16: return for_integer<std::uint16_t, false>(op);
            case element::uint32: return for_integer<std::uint32_t, false>(op);
            case element::uint64: return for_integer<std::uint64_t, false>(op);
            case element::uint128: return for_integer<__uint128_t, false>(op);
            case element::float16: return for_real<float16, std::uint16_t>(op);
            case element::bfloat16: return for_real<bfloat16, std::uint16_t>(op);
            case element::float32: return for_real<float, std::uint32_t>(op);
            case element::float64: return for_real<double, std::uint64_t>(op);
            case element::complex64: return for_complex<float>(op);
            case element::complex128: return for_complex<double>(op);
            default: return {};
        }
    }
};

}  // namespace tutti::detail::simt

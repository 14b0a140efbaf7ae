// The built-in operators, and which types each of them takes.
#pragma once

#include <concepts>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "tutti/core/element.hpp"

namespace tutti {
namespace detail {

// NOLINTNEXTLINE(performance-enum-size): in a fingerprint its bits span two bytes
enum class operation : std::uint16_t { none, sum, prod, min, max, avg, bit_and, bit_or, bit_xor, custom };

constexpr std::string_view name_of(operation op) {
    constexpr std::array names{"", "sum", "prod", "min", "max", "avg", "bit_and", "bit_or", "bit_xor", "own operator"};
    return name_in(names, op);
}

namespace no_adl {

template <operation Op>
struct builtin_operator {};

}  // namespace no_adl
using no_adl::builtin_operator;

}  // namespace detail

/// Any of `sum` and its kin, chosen at run time. A call refuses one that does not suit its type.
class any_operator {
public:
    template <detail::operation Op>
    constexpr any_operator(detail::builtin_operator<Op> /*op*/) : op_(Op) {}

    explicit constexpr any_operator(detail::operation op) : op_(op) {}
    explicit constexpr operator detail::operation() const { return op_; }

private:
    detail::operation op_;
};

/// An operator of one's own that takes many elements at a time. `function(into, from)` gets two spans of one length,
/// aligned and apart, and makes each `into[i]` into `into[i] op from[i]`. Those of an `any_span` are spans of bytes.
template <class Function>
struct array_operator {
    Function function;
    bool any_order = false;  ///< it is commutative and associative, so any algorithm may apply it
};

template <class Function>
array_operator(Function, bool = false) -> array_operator<Function>;

namespace detail {

template <class Op>
concept on_arrays = std::same_as<Op, array_operator<decltype(Op::function)>>;

template <class Op>
inline constexpr operation operation_of = operation::custom;

template <operation Op>
inline constexpr operation operation_of<builtin_operator<Op>> = Op;

/// An element is never cut in two, so one must fit the smallest piece that a transport carries.
inline constexpr std::size_t largest_reduced_element = std::size_t{64} << 10;

/// Whether a built-in operator means anything on a type that has a tag.
template <class T>
consteval bool takes(operation op) {
    if (ranked<T>) return op == operation::min || op == operation::max;
    if (op == operation::avg) return !std::integral<T>;
    if (op == operation::min || op == operation::max) return !complex_float<T>;
    return op < operation::bit_and || std::integral<T>;
}

/// Says in plain words why `Op` cannot reduce `T`. Returns whether it can, so that callers can stop at one error.
template <class T, class Op>
consteval bool check_operator() {
    constexpr operation op = operation_of<Op>;
    if constexpr (op == operation::custom) {
        constexpr bool callable = std::is_invocable_r_v<T, Op&, const T&, const T&>;
        static_assert(callable, "tutti: an operator is tutti::sum or its kin, or a function (T, T) -> T");
        static_assert(sizeof(T) <= largest_reduced_element, "tutti: an element to reduce is at most 64 KiB");
        return callable;
    } else if constexpr (element_of<T>() == element::opaque) {
        static_assert(op == operation::custom,
                      "tutti: the built-in operators take bool, integers, float, double, their std::complex, "
                      "float16 and bfloat16; for another type pass your own function");
        return false;
    } else if constexpr (ranked<T>) {
        static_assert(takes<T>(op), "tutti: a value with its rank takes only min and max");
        return takes<T>(op);
    } else {
        constexpr bool fits = takes<T>(op);
        static_assert(fits || op != operation::avg,
                      "tutti: avg needs a floating-point type; for integers use sum and divide");
        static_assert(fits || (op != operation::min && op != operation::max),
                      "tutti: complex numbers have no min or max");
        static_assert(fits || op < operation::bit_and,
                      "tutti: bit_and, bit_or and bit_xor need bool or an integer type");
        return fits;
    }
}

}  // namespace detail

/// Integer sums and products wrap. On bool, sum is "or" and prod is "and".
inline constexpr detail::builtin_operator<detail::operation::sum> sum;
inline constexpr detail::builtin_operator<detail::operation::prod> prod;

/// NaN wherever any rank had one; -0 is less than +0. On bool, min is "and" and max is "or".
inline constexpr detail::builtin_operator<detail::operation::min> min;
inline constexpr detail::builtin_operator<detail::operation::max> max;

/// The mean, finite wherever the inputs are. Floating-point types only.
inline constexpr detail::builtin_operator<detail::operation::avg> avg;

/// Integers and bool only.
inline constexpr detail::builtin_operator<detail::operation::bit_and> bit_and;
inline constexpr detail::builtin_operator<detail::operation::bit_or> bit_or;
inline constexpr detail::builtin_operator<detail::operation::bit_xor> bit_xor;

}  // namespace tutti

// From the user's ranges and single values to bytes, with misuse refused at compile time in plain words.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <memory>
#include <ranges>
#include <span>
#include <type_traits>

#include "tutti/core/any_span.hpp"

namespace tutti::detail {

/// cuda/span.hpp sets it for `device_span`.
template <class Data>
inline constexpr bool lies_on_device = false;

template <class Data>
concept device_data = lies_on_device<std::remove_cvref_t<Data>>;

template <class Range>
concept flat_range = std::ranges::contiguous_range<Range> && std::ranges::sized_range<Range>;

/// Not an iterator, a reference or a view with `data()` or `data_handle()`, whose own bytes are an address.
template <class Data, class T = std::remove_cvref_t<Data>>
concept single_value = !std::ranges::range<T> && !std::is_pointer_v<T> && !std::input_or_output_iterator<T> &&
                       !device_data<T> && std::is_same_v<std::unwrap_reference_t<T>, T> &&
                       !requires(T& view) { view.data(); } && !requires(T& view) { view.data_handle(); };

/// Its elements. For what is neither a range nor a value, this lets compilation go on to the static_assert.
template <class Data>
auto as_span(Data& data) {
    if constexpr (flat_range<Data>) {
        return std::span(std::ranges::data(data), std::ranges::size(data));
    } else if constexpr (single_value<Data>) {
        return std::span<Data>(std::addressof(data), 1);
    } else {
        return std::span<std::byte>();
    }
}

template <class Data>
using span_t = decltype(as_span(std::declval<Data&>()));

template <class Data>
using element_t = typename span_t<Data>::value_type;

template <class Data>
concept host_data = flat_range<Data> || single_value<Data>;

/// `Data` is as deduced for a forwarding reference, which tells a temporary from something with a name.
template <class Data>
concept temporary = host_data<Data> && !std::is_lvalue_reference_v<Data> && !std::ranges::borrowed_range<Data>;

template <class Data>
consteval void check_range() {
    static_assert(!device_data<Data>,
                  "tutti: a device_span goes to a communicator from tutti::nccl::attach, with a stream after the other "
                  "arguments; `in` and `out` must both be one");
    static_assert(host_data<Data> || device_data<Data>,
                  "tutti: data must be a contiguous range, such as std::vector (not of bool), std::array or "
                  "std::span, or one value; wrap a pointer as std::span(pointer, count)");
    static_assert(std::is_trivially_copyable_v<element_t<Data>>, "tutti: elements must be trivially copyable");
}

/// For a call that returns its value, and so cannot be taken for one on what the value points to.
template <class T>
consteval void check_value() {
    if constexpr (std::is_pointer_v<T> || device_data<T>) check_range<T>();
}

template <class Data>
std::span<const std::byte> input_bytes(Data& data) {
    return std::as_bytes(as_span(data));
}

template <class Data>
std::span<std::byte> output_bytes(std::remove_reference_t<Data>& data) {
    static_assert(!std::is_const_v<typename span_t<Data>::element_type>,
                  "tutti: this call writes to its data, which must not be const");
    static_assert(!temporary<Data>, "tutti: the result would go into a temporary and be lost; give the buffer a name");
    const std::span<const std::byte> bytes = input_bytes(data);
    return {const_cast<std::byte*>(bytes.data()), bytes.size()};
}

template <class In, class Out>
consteval void check_ranges() {
    check_range<In>();
    check_range<Out>();
    static_assert(!host_data<In> || !host_data<Out> ||
                      (std::is_same_v<element_t<In>, element_t<Out>> && untyped<In> == untyped<Out>),
                  "tutti: `in` and `out` must hold the same element type, or both be an any_span");
}

template <class In>
consteval void check_outlives_call() {
    static_assert(!temporary<In>, "tutti: an asynchronous call reads its input later, so it must not be a temporary");
}

inline bool overlap(std::span<const std::byte> a, std::span<const std::byte> b) {
    const auto a_start = reinterpret_cast<std::uintptr_t>(a.data());
    const auto b_start = reinterpret_cast<std::uintptr_t>(b.data());
    return !a.empty() && !b.empty() && a_start < b_start + b.size() && b_start < a_start + a.size();
}

inline bool same_range(std::span<const std::byte> a, std::span<const std::byte> b) {
    return a.data() == b.data() && a.size() == b.size();
}

}  // namespace tutti::detail

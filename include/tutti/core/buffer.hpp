// From the user's ranges to bytes, with misuse refused at compile time in plain words.
#pragma once

#include <cstddef>
#include <cstdint>
#include <ranges>
#include <span>
#include <type_traits>

namespace tutti::detail {

/// cuda/span.hpp sets it for `device_span`.
template <class Data>
inline constexpr bool lies_on_device = false;

template <class Data>
concept device_data = lies_on_device<std::remove_cvref_t<Data>>;

template <class Range>
concept flat_range = std::ranges::contiguous_range<Range> && std::ranges::sized_range<Range>;

template <class Range>
struct element_type_of {
    using type = std::byte;  // lets compilation go on as far as the static_assert that explains
};

template <flat_range Range>
struct element_type_of<Range> {
    using type = std::ranges::range_value_t<Range>;
};

template <class Range>
using element_t = typename element_type_of<Range>::type;

template <class Range>
consteval void check_range() {
    static_assert(!device_data<Range>,
                  "tutti: a device_span goes to a communicator from tutti::nccl::attach, with a stream after the other "
                  "arguments; `in` and `out` must both be one");
    static_assert(flat_range<Range> || device_data<Range>,
                  "tutti: data must be a contiguous range, such as std::vector (not of bool), std::array or "
                  "std::span; wrap a pointer as std::span(pointer, count)");
    static_assert(std::is_trivially_copyable_v<element_t<Range>>, "tutti: elements must be trivially copyable");
}

template <class Range>
std::span<const std::byte> input_bytes(Range& data) {
    if constexpr (flat_range<Range>) {
        return std::as_bytes(std::span(std::ranges::data(data), std::ranges::size(data)));
    } else {
        return {};
    }
}

/// `Range` is as deduced for a forwarding reference, which tells a temporary from a named range.
template <class Range>
std::span<std::byte> output_bytes(std::remove_reference_t<Range>& data) {
    if constexpr (flat_range<Range>) {
        static_assert(!std::is_const_v<std::remove_reference_t<std::ranges::range_reference_t<Range>>>,
                      "tutti: this call writes to its data, which must not be const");
        static_assert(std::ranges::borrowed_range<Range>,
                      "tutti: the result would go into a temporary and be lost; give the buffer a name");
    }
    const std::span<const std::byte> bytes = input_bytes(data);
    return {const_cast<std::byte*>(bytes.data()), bytes.size()};
}

template <class In, class Out>
consteval void check_ranges() {
    check_range<In>();
    check_range<Out>();
    static_assert(!flat_range<In> || !flat_range<Out> || std::is_same_v<element_t<In>, element_t<Out>>,
                  "tutti: `in` and `out` must hold the same element type");
}

template <class In>
consteval void check_outlives_call() {
    static_assert(!flat_range<In> || std::ranges::borrowed_range<In>,
                  "tutti: an asynchronous call reads its input later, so it must not be a temporary");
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

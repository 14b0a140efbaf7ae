// Data whose element type is known only at run time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <ranges>
#include <span>
#include <type_traits>

#include "tutti/core/element.hpp"
#include "tutti/core/error.hpp"

namespace tutti {

/// Any call takes it in place of a range. It is the span of the data's bytes, but counts still go by elements.
/// `Void` is void or const void, as the pointer has it.
template <class Void>
class any_span : public std::span<std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>> {
    using address = std::type_identity_t<Void>*;  // which leaves deduction to the guide below

public:
    any_span() = default;
    any_span(address data, std::size_t count, datatype type) : any_span(data, count, type, detail::size_of(type)) {}

    /// For a type that tutti does not know, which only an `array_operator` can reduce.
    any_span(address data, std::size_t count, std::size_t element_bytes)
        : any_span(data, count, datatype::opaque, element_bytes) {}

    [[nodiscard]] datatype type() const { return type_; }
    [[nodiscard]] std::size_t element_bytes() const { return element_bytes_; }

private:
    any_span(address data, std::size_t count, datatype type, std::size_t each)
        : any_span::span(static_cast<typename any_span::pointer>(data), length_of(data, count, type, each)),
          type_(type),
          element_bytes_(each) {}

    static std::size_t length_of(const void* data, std::size_t count, datatype type, std::size_t each) {
        std::ptrdiff_t bytes = 0;
        if (static_cast<std::size_t>(type) >= detail::element_types)
            detail::fail_usage("there is no datatype ", static_cast<int>(type));
        if (each == 0 || __builtin_mul_overflow(count, each, &bytes))
            detail::fail_usage("no buffer has ", count, " elements of ", each, " bytes");
        if (data == nullptr && count > 0) detail::fail_usage("the pointer to ", count, " elements is null");
        return static_cast<std::size_t>(bytes);
    }

    datatype type_ = datatype::opaque;
    std::size_t element_bytes_ = 0;
};

template <class T, class Type>
any_span(T*, std::size_t, Type) -> any_span<std::conditional_t<std::is_const_v<T>, const void, void>>;

namespace detail {

template <class Data>
concept untyped = std::is_same_v<std::remove_cvref_t<Data>, any_span<void>> ||
                  std::is_same_v<std::remove_cvref_t<Data>, any_span<const void>>;

}  // namespace detail
}  // namespace tutti

template <class Void>
inline constexpr bool std::ranges::enable_borrowed_range<tutti::any_span<Void>> = true;

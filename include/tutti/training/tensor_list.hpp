// From the user's list of tensors to spans, with misuse refused at compile time in plain words.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <ranges>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "tutti/cuda/span.hpp"
#include "tutti/training/tensor_source.hpp"

namespace tutti::detail {

/// What a call does with its tensors.
enum class tensor_use : std::uint8_t { gradients, parameters, written, read };

enum class lies_on : std::uint8_t { host, gpu, either };

/// A list with its types gone. Only a backend reads through the spans.
struct tensor_set {
    tensor_spans spans;
    std::shared_ptr<tensor_source> source{};  ///< null if the tensors stay where they are
};

/// libtorch.hpp gives it a function `list(tensors, use)` for that library's types, which returns a `tensor_set`.
template <class Tensors>
struct framework {};

template <class Tensors>
concept framework_tensors = requires { &framework<std::remove_cvref_t<Tensors>>::list; };

/// An `any_span` may lead to either kind of memory, which is checked at run time.
template <class Tensor, lies_on Memory>
concept tensor_on = Memory == lies_on::either || untyped<Tensor> || device_data<Tensor> == (Memory == lies_on::gpu);

/// It refers to values, and does not hold them.
template <class Tensor>
concept tensor_view = device_data<Tensor> || std::ranges::borrowed_range<Tensor>;

/// So `{list}` is that list, and not one tensor of addresses.
template <class Tensors, class Value = std::ranges::range_value_t<Tensors>>
concept list_of_tensors = tensor_view<Value> || (std::ranges::range<Value> && !std::is_trivially_copyable_v<Value>);

template <class Tensor>
concept one_tensor = !requires { requires list_of_tensors<Tensor>; } && !framework_tensors<Tensor>;

template <lies_on Memory, tensor_use Use>
struct listed_tensor {
    static constexpr bool averaged = Use == tensor_use::gradients || Use == tensor_use::parameters;

    template <class T>
    listed_tensor(T* first, std::size_t count) {
        constexpr element type = element_of<device_element_t<T>>();
        static_assert(!averaged || can_be_averaged(type),
                      "tutti: an averager takes tensors of float, double, bfloat16 or float16");
        static_assert(std::is_trivially_copyable_v<T>, "tutti: elements must be trivially copyable");
        values = {writable(first), count * (sizeof(T) / size_of(type)), type};
    }

    template <tensor_on<Memory> Tensor>
        requires(one_tensor<Tensor> && !std::same_as<std::remove_cvref_t<Tensor>, listed_tensor>)
    listed_tensor(Tensor&& tensor)  // NOLINT(bugprone-forwarding-reference-overload): see the constraint
        : values(erased(std::forward<Tensor>(tensor))) {}

    typed_span values;

private:
    template <class T>
    static std::byte* writable(T* first) {
        static_assert(Use == tensor_use::read || !std::is_const_v<T>,
                      "tutti: this call writes to its tensors, which must not be const");
        return reinterpret_cast<std::byte*>(const_cast<std::remove_const_t<T>*>(first));
    }

    template <class Tensor>
    static typed_span erased(Tensor&& tensor) {
        using value = std::remove_cvref_t<Tensor>;
        using floats = std::span<std::conditional_t<Use == tensor_use::read, const float, float>>;
        static_assert(std::is_lvalue_reference_v<Tensor> || tensor_view<value> || Use == tensor_use::read ||
                          !(flat_range<value> || std::is_arithmetic_v<value>),
                      "tutti: these tensors are temporaries, and would be gone before they are used");
        if constexpr (untyped<value>) {
            return {writable(tensor.data()), tensor.size() / size_of(tensor.type()), tensor.type()};
        } else if constexpr (device_data<value>) {
            return listed_tensor(tensor.data(), tensor.size()).values;
        } else if constexpr (flat_range<Tensor>) {
            return listed_tensor(std::ranges::data(tensor), std::ranges::size(tensor)).values;
        } else if constexpr (std::is_arithmetic_v<value>) {
            return listed_tensor(&tensor, 1).values;
        } else if constexpr (std::is_constructible_v<floats, Tensor>) {
            return erased(floats(std::forward<Tensor>(tensor)));
        } else {
            static_assert(flat_range<value>,
                          "tutti: a tensor is a contiguous range or a device_span. For those of libtorch, include "
                          "<tutti/libtorch.hpp>");
            return {};
        }
    }
};

/// A parameter that takes `{a, b, c}`, a range of such tensors, or a framework's own.
template <lies_on Memory, tensor_use Use>
struct tensor_list : tensor_set {
    using tensor = listed_tensor<Memory, Use>;

    tensor_list(std::initializer_list<tensor> tensors) {
        for (const tensor& each : tensors) spans.push_back(each.values);
    }

    template <std::ranges::input_range Tensors>
        requires(tensor_on<std::ranges::range_value_t<Tensors>, Memory> && !framework_tensors<Tensors>)
    tensor_list(Tensors&& tensors) {  // NOLINT(bugprone-forwarding-reference-overload): a tensor_list is no range
        using value = std::ranges::range_value_t<Tensors>;
        static_assert(!std::is_arithmetic_v<value> && !half_float<value>,
                      "tutti: tensors come as a list, such as {a, b} or a vector of spans");
        static_assert(!flat_range<value> || tensor_view<value> ||
                          (std::ranges::borrowed_range<Tensors> &&
                           std::is_lvalue_reference_v<std::ranges::range_reference_t<Tensors>>),
                      "tutti: these tensors are temporaries, and would be gone before they are used");
        for (auto&& each : tensors) spans.push_back(tensor(each).values);
    }

    template <framework_tensors Tensors>
    tensor_list(const Tensors& tensors) : tensor_set(framework<Tensors>::list(tensors, Use)) {}

    template <class Tensor>
        requires framework_tensors<std::vector<Tensor>>
    tensor_list(std::initializer_list<Tensor> tensors) : tensor_list(std::vector<Tensor>(tensors)) {}
};

template <tensor_use Use>
using host_tensors = tensor_list<lies_on::host, Use>;

template <tensor_use Use>
using device_tensors = tensor_list<lies_on::gpu, Use>;

}  // namespace tutti::detail

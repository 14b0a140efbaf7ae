// One call of PyTorch's, as calls between flat buffers and the steps that put the results in place.
#pragma once

#include <ATen/core/Tensor.h>

#include <forward_list>
#include <functional>
#include <optional>
#include <torch/csrc/distributed/c10d/Types.hpp>
#include <torch/csrc/distributed/c10d/Work.hpp>
#include <vector>

#include "flight_log.hpp"
#include "footprint.hpp"
#include "kernels.hpp"
#include "tutti/core/call.hpp"
#include "tutti/core/error.hpp"

namespace tutti::pytorch {

using detail::call_kind;
using bytes = std::span<std::byte>;

/// What turns tensors into the data of a sum, where that is more than a copy.
struct scaling {
    at::Tensor factor{};  ///< multiplies what is read
    int divisor = 0;      ///< of a mean of integers, which travel as in `integer_mean.hpp`
};

/// Opaque for a type that can only be moved.
element element_for(at::ScalarType type);

/// A type that tutti has no name for is counted in bytes.
std::size_t elements_in(const at::Tensor& tensor);

struct job {
    c10d::OpType type;
    std::string_view prefix;  ///< for the profiler: "tutti:"
    std::string_view name;    ///< "all_reduce"
    at::Device device;        ///< where the buffers lie
    std::vector<at::Tensor> inputs{};
    std::vector<at::Tensor> results{};

    std::vector<detail::call> calls{};
    std::forward_list<detail::block_counts> counts{};  ///< that those point to
    std::vector<at::Tensor> held{};
    footprint touched{};
    std::vector<std::function<void()>> beforehand{};
    std::vector<std::function<void()>> afterwards{};
    std::optional<c10::Stream> stream{};  ///< the caller's, where the buffers are on the host and the tensors are not

    flight_entry record{};

    [[nodiscard]] std::string title() const { return std::string(prefix).append(name); }

    /// The elements of `parts`, end to end and each in its logical order. That is their own memory if they lie so, and
    /// else a copy, which is filled beforehand or emptied afterwards.
    bytes lay_out(at::TensorList parts, access how, const scaling& by = {});

    /// Adds a call. Its input is copied first if it overlaps the output in a way that tutti would refuse.
    void add(detail::call next, int rank, int size);

    /// These run `beforehand` and `afterwards`, on `stream` or else the current one.
    void fill_buffers() const { run(beforehand); }
    void put_in_place() const { run(afterwards); }
    void run(const std::vector<std::function<void()>>& steps) const;

    template <class... Parts>
    [[noreturn]] void refuse(const Parts&... cause) const {
        detail::fail(name, ": ", cause...);
    }

    /// Refuses tensors that are sparse, or on several devices, or not all of the type of `model`.
    void require_alike(at::TensorList tensors, const at::Tensor& model) const;
};

}  // namespace tutti::pytorch

// Which tensors a call reads and writes, so that two calls can be told to need an order.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

namespace tutti::pytorch {

enum class access : std::uint8_t { read, write, update };

class footprint {
public:
    /// Tensors on GPUs are left out: streams order their calls.
    void add(at::TensorList tensors, access how);

    /// Whether one writes an element that the other reads or writes. Columns of one matrix share none.
    [[nodiscard]] bool conflicts_with(const footprint& other) const;

private:
    struct use {
        at::Tensor tensor;
        std::uintptr_t first;  ///< of the bytes that it spans
        std::uintptr_t end;
        bool writes;
    };

    static bool share_an_element(const use& a, const use& b);

    std::vector<use> uses_;
};

}  // namespace tutti::pytorch

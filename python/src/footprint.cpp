#include "footprint.hpp"

#include <ATen/ATen.h>
#include <ATen/EmptyTensor.h>

#include <algorithm>

namespace tutti::pytorch {

void footprint::add(at::TensorList tensors, access how) {
    for (const at::Tensor& each : tensors) {
        if (!each.is_cpu() || each.numel() == 0) continue;
        // A call replaces a sparse tensor's memory, so its handle stands for it.
        const bool sparse = each.is_sparse();
        const auto first =
            reinterpret_cast<std::uintptr_t>(sparse ? each.unsafeGetTensorImpl() : each.const_data_ptr());
        const std::size_t span =
            sparse ? 1 : at::detail::computeStorageNbytes(each.sizes(), each.strides(), each.itemsize());
        uses_.push_back({each, first, first + span, how != access::read});
    }
}

bool footprint::conflicts_with(const footprint& other) const {
    for (const use& a : uses_) {
        for (const use& b : other.uses_) {
            if (a.first < b.end && b.first < a.end && (a.writes || b.writes) && share_an_element(a, b)) return true;
        }
    }
    return false;
}

/// For spans that overlap. Where there are gaps, it marks the bytes of one in a map, and looks at those of the other.
bool footprint::share_an_element(const use& a, const use& b) {
    if (a.first == b.first || (a.tensor.is_non_overlapping_and_dense() && b.tensor.is_non_overlapping_and_dense()))
        return true;
    const std::uintptr_t first = std::min(a.first, b.first);
    const at::Tensor map = at::empty({static_cast<std::int64_t>(std::max(a.end, b.end) - first)}, at::kBool);
    const auto bytes_of = [&](const use& each) {
        std::vector<std::int64_t> sizes = each.tensor.sizes().vec();
        std::vector<std::int64_t> strides = each.tensor.strides().vec();
        for (std::int64_t& stride : strides) stride *= each.tensor.element_size();
        sizes.push_back(each.tensor.element_size());
        strides.push_back(1);
        return map.as_strided(sizes, strides, static_cast<std::int64_t>(each.first - first));
    };
    bytes_of(b).fill_(false);
    bytes_of(a).fill_(true);
    return bytes_of(b).any().item<bool>();
}

}  // namespace tutti::pytorch

#include "job.hpp"

#include <ATen/ATen.h>
#include <ATen/MemoryOverlap.h>
#include <c10/core/StreamGuard.h>

#include <numeric>
#include <utility>

#include "integer_mean.hpp"
#include "tutti/core/buffer.hpp"

namespace tutti::pytorch {
namespace {

bytes memory_of(const at::Tensor& dense) { return {static_cast<std::byte*>(dense.data_ptr()), dense.nbytes()}; }

/// Nothing, unless the parts lie end to end in one storage, and their bits are their values.
std::optional<bytes> own_memory(at::TensorList parts, at::Device device) {
    bytes whole;
    const at::Tensor* first = nullptr;
    for (const at::Tensor& part : parts) {
        if (part.numel() == 0) continue;
        if (part.device() != device || !part.is_contiguous() || part.is_conj() || part.is_neg()) return std::nullopt;
        const bytes next = memory_of(part);
        if (first == nullptr) first = &part, whole = next.first(0);
        if (!part.is_alias_of(*first) || next.data() != whole.data() + whole.size()) return std::nullopt;
        whole = {whole.data(), whole.size() + next.size()};
    }
    return whole;
}

/// Calls `visit(part, its place in flat)`.
template <class Visit>
void for_each_place(at::TensorList parts, const at::Tensor& flat, Visit visit) {
    std::int64_t start = 0;
    for (const at::Tensor& part : parts) {
        visit(part, flat.narrow(0, start, part.numel()).view(part.sizes()));
        start += part.numel();
    }
}

/// Whether one of the two is the whole of the other, or this rank's block of it.
bool is_in_place(const detail::call& call, int rank, int size) {
    if (call.kind == call_kind::all_to_all) return false;
    if (!detail::has_blocks(call.kind)) return detail::same_range(call.in, call.out);
    const auto [one, all] = std::minmax({call.in, std::span<const std::byte>(call.out)},
                                        [](auto a, auto b) { return a.size() < b.size(); });
    const std::size_t offset = call.counts == nullptr
                                   ? all.size() / static_cast<std::size_t>(size) * static_cast<std::size_t>(rank)
                                   : std::reduce(call.counts->input.begin(), call.counts->input.begin() + rank);
    return one.data() == all.data() + offset;
}

}  // namespace

element element_for(at::ScalarType type) {
    switch (type) {
        case at::kBool: return element::boolean;
        case at::kChar: return element::int8;
        case at::kShort: return element::int16;
        case at::kInt: return element::int32;
        case at::kLong: return element::int64;
        case at::kByte: return element::uint8;
        case at::kUInt16: return element::uint16;
        case at::kUInt32: return element::uint32;
        case at::kUInt64: return element::uint64;
        case at::kHalf: return element::float16;
        case at::kBFloat16: return element::bfloat16;
        case at::kFloat: return element::float32;
        case at::kDouble: return element::float64;
        case at::kComplexFloat: return element::complex64;
        case at::kComplexDouble: return element::complex128;
        default: return element::opaque;
    }
}

std::size_t elements_in(const at::Tensor& tensor) {
    return tensor.nbytes() / detail::size_of(element_for(tensor.scalar_type()));
}

bytes job::lay_out(at::TensorList parts, access how, const scaling& by) {
    held.insert(held.end(), parts.begin(), parts.end());
    touched.add(parts, how);
    if (const std::optional<bytes> own = own_memory(parts, device); own && !by.factor.defined() && by.divisor == 0)
        return *own;

    std::int64_t count = 0;
    for (const at::Tensor& part : parts) {
        if (how != access::read && at::has_internal_overlap(part) == at::MemOverlap::Yes)
            refuse("an output's elements share memory, as after expand(). Pass a clone of it.");
        count += part.numel();
    }
    const at::ScalarType own_type = parts.front().scalar_type();
    const at::Tensor data = held.emplace_back(by.divisor == 0 ? at::empty({count}, at::dtype(own_type).device(device))
                                                              : integer_mean::make_buffer(count, own_type, device));
    const at::Tensor flat = by.divisor == 0 ? data : data.select(1, 0);
    if (by.factor.defined()) touched.add(held.emplace_back(by.factor), access::read);
    if (how != access::write) {
        beforehand.emplace_back([=, parts = parts.vec()] {
            for_each_place(parts, flat, [](auto& part, const auto& place) { place.copy_(part); });
            if (by.factor.defined()) flat.mul_(flat.is_cpu() ? by.factor.cpu() : by.factor);
            if (by.divisor != 0) integer_mean::split(data, own_type, by.divisor);
        });
    }
    if (how != access::read) {
        afterwards.emplace_back([=, parts = parts.vec()] {
            if (by.divisor != 0) integer_mean::join(data, own_type, by.divisor);
            for_each_place(parts, flat, [](auto& part, const auto& place) { part.copy_(place); });
        });
    }
    return memory_of(data);
}

void job::add(detail::call next, int rank, int size) {
    if (detail::overlap(next.in, next.out) && !is_in_place(next, rank, size)) {
        const auto length = static_cast<std::int64_t>(next.in.size());
        const at::Tensor raw = at::from_blob(const_cast<std::byte*>(next.in.data()), {length}, {1}, nullptr,
                                             at::dtype(at::kByte).device(device), device);
        const at::Tensor copy = held.emplace_back(at::empty_like(raw));
        beforehand.emplace_back([raw, copy] { copy.copy_(raw); });
        next.in = memory_of(copy);
    }
    calls.push_back(next);
}

void job::run(const std::vector<std::function<void()>>& steps) const {
    if (steps.empty()) return;
    const at::AutoDispatchBelowADInplaceOrView no_autograd;
    const c10::OptionalStreamGuard on_it(stream);
    for (const auto& step : steps) step();
}

void job::require_alike(at::TensorList tensors, const at::Tensor& model) const {
    for (const at::Tensor& each : tensors) {
        if (each.layout() != at::kStrided || each.is_nested() || each.is_quantized()) {
            refuse("it takes no ", each.layout() == at::kStrided ? "nested or quantized" : c10::str(each.layout()),
                   " tensor. Of those that are not dense, only a sparse COO tensor can be all-reduced.");
        }
        if (each.device() != model.device())
            refuse("its tensors must be on one device, but are on ", model.device().str(), " and ",
                   each.device().str());
        if (each.scalar_type() != model.scalar_type()) {
            refuse("its tensors must be of one type, but are ", c10::toString(model.scalar_type()), " and ",
                   c10::toString(each.scalar_type()));
        }
    }
}

}  // namespace tutti::pytorch

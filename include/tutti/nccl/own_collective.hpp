// Which calls NCCL can make, how it is asked to, and the kernels before and after that give the result tutti's meaning.
//
// NCCL's min and max of floats drop a NaN, so it takes the least of unsigned keys instead. Its mean multiplies by 1/p
// rounded to the element type, which is biased unless p is a power of two. Otherwise it multiplies by the next power
// of two below 1/p, which is exact and keeps the sum finite, and a kernel makes up the difference.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <optional>

#include "tutti/core/call.hpp"
#include "tutti/core/lists.hpp"
#include "tutti/nccl/handle.hpp"
#include "tutti/plan/call_shape.hpp"

namespace tutti::detail {

struct nccl_arithmetic {
    int type = nccl_table::uint8;
    int op = nccl_table::sum;
    std::size_t bytes = 1;  ///< of that type
    bool on_keys = false;
};

/// What a program would ask of NCCL itself. Nothing where that has no such type or operator.
inline std::optional<nccl_arithmetic> nccl_arithmetic_for(element type, operation op) {
    using enum operation;
    using nccl = nccl_table;
    if (op == none) return nccl_arithmetic{};
    if (type == element::boolean && (op == sum || op == bit_or)) op = max;
    if (type == element::boolean && (op == prod || op == bit_and)) op = min;
    if (type == element::complex64 && op != prod) type = element::float32;
    if (type == element::complex128 && op != prod) type = element::float64;

    nccl_arithmetic found{.bytes = size_of(type)};
    switch (op) {
        case sum: found.op = nccl::sum; break;
        case prod: found.op = nccl::prod; break;
        case min: found.op = nccl::min; break;
        case max: found.op = nccl::max; break;
        case avg: found.op = nccl::avg; break;
        default: return std::nullopt;
    }
    switch (type) {
        case element::boolean:
        case element::uint8: found.type = nccl::uint8; break;
        case element::int8: found.type = nccl::int8; break;
        case element::int32: found.type = nccl::int32; break;
        case element::uint32: found.type = nccl::uint32; break;
        case element::int64: found.type = nccl::int64; break;
        case element::uint64: found.type = nccl::uint64; break;
        case element::float16: found.type = nccl::float16; break;
        case element::bfloat16: found.type = nccl::bfloat16; break;
        case element::float32: found.type = nccl::float32; break;
        case element::float64: found.type = nccl::float64; break;
        default: return std::nullopt;
    }
    return found;
}

/// Nothing where NCCL cannot give tutti's result without moving more bytes, or without a copy of the whole input.
inline std::optional<nccl_arithmetic> nccl_arithmetic_for(const call& what) {
    const bool orders = what.op == operation::min || what.op == operation::max;
    // A float16 sum overflows, and underflows if it is scaled first. NCCL has no integer of 16 bits for a key.
    if (what.type == element::float16 && what.op == operation::avg) return std::nullopt;
    if (orders && (what.type == element::float16 || what.type == element::bfloat16)) return std::nullopt;
    if (!orders || (what.type != element::float32 && what.type != element::float64))
        return nccl_arithmetic_for(what.type, what.op);
    if (what.kind != call_kind::all_reduce) return std::nullopt;  // the keys go into the output
    return nccl_arithmetic{what.type == element::float32 ? nccl_table::uint32 : nccl_table::uint64, nccl_table::min,
                           size_of(what.type), true};
}

/// The direct moves are left out: NCCL makes those of sends and receives, as tutti does.
inline bool nccl_has(const call& what, const call_shape& shape) {
    using enum call_kind;
    constexpr std::array its_own{all_reduce, reduce, broadcast, all_gather, reduce_scatter};
    return !shape.counted && contains(its_own, what.kind) && nccl_arithmetic_for(what);
}

/// Of a call for which `nccl_has`. The kernels are enqueued on the current context, and return a `cudaError_t`.
class nccl_call {
public:
    /// `kernel` is the one for the call's type and operator. `what` must outlive it.
    nccl_call(const call& what, std::size_t block_bytes, device_kernel kernel, int rank, int size)
        : what_(&what),
          how_(nccl_arithmetic_for(what).value()),
          bytes_(block_bytes),
          kernel_(kernel),
          has_result_(what.kind != call_kind::reduce || rank == what.root),
          size_(size),
          power_(std::bit_ceil(static_cast<unsigned>(size))) {}

    [[nodiscard]] int before(stream_handle stream) const {
        if (!how_.on_keys) return cuda_table::success;
        return kernel_({.target = what_->out.data(),
                        .strided = what_->in.data(),
                        .sources = 1,
                        .bytes = bytes_,
                        .writes_keys = true},
                       stream);
    }

    /// Returns NCCL's result.
    [[nodiscard]] int ask(nccl_handle& handle, stream_handle stream) const {
        const nccl_table& nccl = handle.nccl();
        ncclComm* const comm = handle.get();
        const std::size_t count = bytes_ / how_.bytes;
        const std::byte* in = how_.on_keys ? what_->out.data() : what_->in.data();
        std::byte* out = what_->out.data();
        int op = how_.op;
        if (const int result = rescales() ? handle.scaled_sum(how_.type, 1 / power_, op) : 0;
            result != nccl_table::success)
            return result;
        switch (what_->kind) {
            case call_kind::all_reduce: return nccl.all_reduce(in, out, count, how_.type, op, comm, stream);
            case call_kind::reduce: return nccl.reduce(in, out, count, how_.type, op, what_->root, comm, stream);
            case call_kind::broadcast: return nccl.broadcast(in, out, count, how_.type, what_->root, comm, stream);
            case call_kind::all_gather: return nccl.all_gather(in, out, count, how_.type, comm, stream);
            default: return nccl.reduce_scatter(in, out, count, how_.type, op, comm, stream);
        }
    }

    [[nodiscard]] int after(stream_handle stream) const {
        if (!has_result_ || !(how_.on_keys || rescales())) return cuda_table::success;
        std::byte* out = what_->out.data();
        return kernel_({.target = out,
                        .strided = out,
                        .sources = 1,
                        .bytes = bytes_,
                        .divisor = size_ / power_,
                        .reads_keys = how_.on_keys},
                       stream);
    }

private:
    [[nodiscard]] bool rescales() const { return how_.op == nccl_table::avg && size_ < power_; }

    const call* what_;
    nccl_arithmetic how_;
    std::size_t bytes_;
    device_kernel kernel_;
    bool has_result_;
    double size_;
    double power_;  // of two, and no less than the size
};

}  // namespace tutti::detail

// The MPI library's own collectives.
#pragma once

#include <algorithm>
#include <cstddef>

#include "tutti/core/call.hpp"
#include "tutti/core/copy.hpp"
#include "tutti/link/link.hpp"
#include "tutti/mpi/comm.hpp"

namespace tutti::detail {

struct mpi_reduction {
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Op op = MPI_OP_NULL;
    std::size_t unit = 1;

    /// With no operator where MPI has none that means what tutti's does. It has no 16-bit floats and no mean, its
    /// min and max may drop a NaN, and Open MPI's vector code saturates sums of 8 and 16 bits.
    static mpi_reduction of(element type, operation op) {
        using enum operation;
        const bool boolean = type == element::boolean;
        if (op == bit_and || (boolean && (op == prod || op == min))) return {MPI_UINT8_T, MPI_BAND};
        if (op == bit_or || (boolean && (op == sum || op == max))) return {MPI_UINT8_T, MPI_BOR};
        if (op == bit_xor) return {MPI_UINT8_T, MPI_BXOR};
        if (op == sum || op == prod) return with(wrapping(type), op == sum ? MPI_SUM : MPI_PROD, type);
        if (op == min || op == max) return with(ordered(type), op == min ? MPI_MIN : MPI_MAX, type);
        return {};
    }

private:
    static mpi_reduction with(MPI_Datatype datatype, MPI_Op op, element type) {
        return {datatype, datatype == MPI_DATATYPE_NULL ? MPI_OP_NULL : op, size_of(type)};
    }

    static MPI_Datatype wrapping(element type) {
        if (type == element::int32 || type == element::uint32) return MPI_UINT32_T;
        if (type == element::int64 || type == element::uint64) return MPI_UINT64_T;
        if (type == element::float32) return MPI_FLOAT;
        if (type == element::float64) return MPI_DOUBLE;
        if (type == element::complex64) return MPI_C_FLOAT_COMPLEX;
        return type == element::complex128 ? MPI_C_DOUBLE_COMPLEX : MPI_DATATYPE_NULL;
    }

    static MPI_Datatype ordered(element type) {
        if (type == element::int32) return MPI_INT32_T;
        if (type == element::int64) return MPI_INT64_T;
        if (type == element::uint32) return MPI_UINT32_T;
        return type == element::uint64 ? MPI_UINT64_T : MPI_DATATYPE_NULL;
    }
};

/// Makes a call as a row of non-blocking collectives, each on one slice of every block. A slice is copied in and out,
/// which also keeps counts within an int, and makes a call in place like any other.
class mpi_collective {
public:
    explicit mpi_collective(mpi_comm& comm) : comm_(&comm), slice_(&comm.open_transfer()) {}

    /// Only the root of a gather or a scatter knows whether the blocks are equal.
    static bool can_offload(const call& what) {
        if (is_scan(what.kind)) return false;
        if (reduces(what.kind)) return mpi_reduction::of(what.type, what.op).op != MPI_OP_NULL;
        return !is_pair(what.kind) && what.kind != call_kind::gather && what.kind != call_kind::scatter;
    }

    [[nodiscard]] bool under_way() const { return under_way_; }

    bool try_offload(const call& what, std::size_t block_bytes) {
        if (!under_way_) begin_slice(what, block_bytes);
        while (slice_->test()) {
            for (std::size_t block = 0; block < blocks_out(what); ++block)
                copy_bytes(what.out.data() + (block * block_bytes) + done_, result_ + (block * length_), length_);
            done_ += length_;
            if (done_ == block_bytes) {
                under_way_ = false;
                done_ = 0;
                return true;
            }
            begin_slice(what, block_bytes);
        }
        return false;
    }

private:
    static constexpr std::size_t slice_bytes = std::size_t{4} << 20;
    static constexpr std::size_t alignment = 64;  // a whole number of elements of any type that is reduced

    [[nodiscard]] std::size_t ranks() const { return static_cast<std::size_t>(comm_->size()); }

    [[nodiscard]] std::size_t blocks_in(const call& what) const {
        if (what.kind == call_kind::broadcast) return what.root == comm_->rank() ? 1 : 0;
        return what.kind == call_kind::reduce_scatter || what.kind == call_kind::all_to_all ? ranks() : 1;
    }

    [[nodiscard]] std::size_t blocks_out(const call& what) const {
        if (has_root(what.kind)) return (what.root == comm_->rank()) == (what.kind == call_kind::reduce) ? 1 : 0;
        return what.kind == call_kind::all_gather || what.kind == call_kind::all_to_all ? ranks() : 1;
    }

    void begin_slice(const call& what, std::size_t block_bytes) {
        const std::size_t blocks = has_blocks(what.kind) ? ranks() : 1;
        length_ = std::min(block_bytes - done_, std::max(slice_bytes / blocks / alignment, std::size_t{1}) * alignment);
        const std::size_t half = ((blocks * length_ / alignment) + 1) * alignment;
        std::byte* const in = slice_->fit(2 * half);
        result_ = what.kind == call_kind::broadcast ? in : in + half;
        for (std::size_t block = 0; block < blocks_in(what); ++block)
            copy_bytes(in + (block * length_), what.in.data() + (block * block_bytes) + done_, length_);
        slice_->start("MPI's own collective", comm_->rank(),
                      [&](MPI_Request* request) { return start(what, in, request); });
        under_way_ = true;
    }

    int start(const call& what, std::byte* in, MPI_Request* request) const {
        auto [type, op, unit] = mpi_reduction::of(what.type, what.op);
        const auto count = static_cast<int>(length_ / unit);
        MPI_Comm comm = comm_->comm();
        switch (what.kind) {
            case call_kind::all_reduce: return MPI_Iallreduce(in, result_, count, type, op, comm, request);
            case call_kind::reduce: return MPI_Ireduce(in, result_, count, type, op, what.root, comm, request);
            case call_kind::reduce_scatter:
                return MPI_Ireduce_scatter_block(in, result_, count, type, op, comm, request);
            case call_kind::broadcast: return MPI_Ibcast(in, count, MPI_BYTE, what.root, comm, request);
            case call_kind::all_gather:
                return MPI_Iallgather(in, count, MPI_BYTE, result_, count, MPI_BYTE, comm, request);
            case call_kind::all_to_all:
                return MPI_Ialltoall(in, count, MPI_BYTE, result_, count, MPI_BYTE, comm, request);
            default: return MPI_Ibarrier(comm, request);
        }
    }

    mpi_comm* comm_;
    mpi_transfer* slice_;
    std::byte* result_ = nullptr;
    std::size_t done_ = 0;  // bytes of each block
    std::size_t length_ = 0;
    bool under_way_ = false;
};

}  // namespace tutti::detail

#include "collectives.hpp"

#include <ATen/ATen.h>

#include <algorithm>
#include <array>
#include <functional>
#include <utility>

#include "integer_mean.hpp"

namespace tutti::pytorch {

blocks collectives::one_each(const std::vector<at::Tensor>& tensors) const {
    if (std::ssize(tensors) != size_) job_->refuse("a list has ", tensors.size(), " tensors for ", size_, " ranks");
    job_->require_alike(tensors, tensors.front());
    blocks all{tensors};
    for (const at::Tensor& each : tensors) all.counts.push_back(elements_in(each));
    if (std::adjacent_find(all.counts.begin(), all.counts.end(), std::not_equal_to()) == all.counts.end())
        all.counts.clear();
    return all;
}

blocks collectives::rows_of(const at::Tensor& tensor, const std::vector<std::int64_t>& rows) const {
    job_->require_alike(tensor, tensor);
    const std::int64_t present = tensor.dim() == 0 ? 1 : tensor.size(0);
    if (rows.empty() && present % size_ != 0)
        job_->refuse("a tensor's first dimension is ", present, ", which ", size_, " ranks cannot share equally");
    blocks all{{tensor}};
    std::int64_t total = 0;
    for (const std::int64_t each : rows) {
        if (each < 0 || each > present) job_->refuse("a split size is ", each, ", in a dimension of ", present);
        total += each;
        all.counts.push_back(
            each == 0 ? 0 : elements_in(tensor) / static_cast<std::size_t>(present) * static_cast<std::size_t>(each));
    }
    if (!rows.empty() && (std::ssize(rows) != size_ || total != present)) {
        job_->refuse("there are ", rows.size(), " split sizes, which add up to ", total, ", for ", size_,
                     " ranks and a first dimension of ", present);
    }
    return all;
}

void collectives::all_reduce(at::TensorList tensors, const c10d::ReduceOp& op) const {
    // Packing costs two copies, which beyond these sizes is more than a call of its own.
    constexpr std::size_t small = std::size_t{64} << 10;
    constexpr std::size_t largest_pack = std::size_t{4} << 20;
    while (!tensors.empty()) {
        const at::Tensor& first = tensors.front();
        const auto is_small = [&](const at::Tensor& each) {
            return each.layout() == at::kStrided && each.nbytes() <= small && each.dtype() == first.dtype();
        };
        std::size_t count = 1;
        for (std::size_t packed = 0;
             is_small(first) && count < tensors.size() && is_small(tensors[count]) && packed < largest_pack;)
            packed += tensors[count++].nbytes();
        const at::TensorList pack = tensors.slice(0, count);
        if (first.device() != job_->inputs.front().device()) job_->require_alike(first, job_->inputs.front());
        job_->require_alike(pack, first);
        const reduction how = reduction_for(op, first);
        const bytes data = job_->lay_out(pack, access::update, how.by);
        add({.kind = call_kind::all_reduce, .op = how.op, .in = data, .out = data}, first, how.by);
        tensors = tensors.slice(count);
    }
}

void collectives::reduce(const at::Tensor& tensor, const c10d::ReduceOp& op, std::int64_t root) const {
    job_->require_alike(tensor, tensor);
    const reduction how = reduction_for(op, tensor);
    const bytes data = job_->lay_out(tensor, root == rank_ ? access::update : access::read, how.by);
    add({.kind = call_kind::reduce, .op = how.op, .root = rank_named(root), .in = data, .out = data}, tensor, how.by);
}

void collectives::reduce_scatter(const blocks& in, const at::Tensor& out, const c10d::ReduceOp& op) const {
    job_->require_alike(out, out);
    job_->require_alike(in.tensors, out);
    const reduction how = reduction_for(op, out);
    add({.kind = call_kind::reduce_scatter,
         .op = how.op,
         .in = job_->lay_out(in.tensors, access::read, how.by),
         .out = job_->lay_out(out, access::write, {.divisor = how.by.divisor})},
        out, how.by, {in.counts, in.counts});
}

void collectives::broadcast(const at::Tensor& tensor, std::int64_t root) const {
    job_->require_alike(tensor, tensor);
    const bytes data = job_->lay_out(tensor, root == rank_ ? access::read : access::write);
    add({.kind = call_kind::broadcast, .root = rank_named(root), .in = data, .out = data}, tensor);
}

void collectives::all_gather(at::TensorList in, const blocks& out) const {
    job_->require_alike(in, in.front());
    job_->require_alike(out.tensors, in.front());
    add({.kind = call_kind::all_gather,
         .in = job_->lay_out(in, access::read),
         .out = job_->lay_out(out.tensors, access::write)},
        in.front(), {}, {out.counts, out.counts});
}

void collectives::gather(const at::Tensor& in, const blocks& out, std::int64_t root) const {
    job_->require_alike(in, in);
    job_->require_alike(out.tensors, in);
    add({.kind = call_kind::gather,
         .root = rank_named(root),
         .in = job_->lay_out(in, access::read),
         .out = job_->lay_out(out.tensors, access::write)},
        in, {}, {out.counts, out.counts});
}

void collectives::scatter(const blocks& in, const at::Tensor& out, std::int64_t root) const {
    job_->require_alike(out, out);
    job_->require_alike(in.tensors, out);
    add({.kind = call_kind::scatter,
         .root = rank_named(root),
         .in = job_->lay_out(in.tensors, access::read),
         .out = job_->lay_out(out, access::write)},
        out, {}, {in.counts, in.counts});
}

/// Always with counts, since one rank's blocks may be equal where another's are not.
void collectives::all_to_all(const blocks& in, const blocks& out) const {
    job_->require_alike(out.tensors, in.tensors.front());
    add({.kind = call_kind::all_to_all,
         .in = job_->lay_out(in.tensors, access::read),
         .out = job_->lay_out(out.tensors, access::write)},
        in.tensors.front(), {}, {counts_of(in), counts_of(out)});
}

void collectives::message(call_kind kind, const at::Tensor& tensor, int peer, bool as_bytes) const {
    job_->require_alike(tensor, tensor);
    access how = as_bytes ? access::update : access::write;
    if (kind == call_kind::send) how = access::read;
    const bytes data = job_->lay_out(tensor, how);
    const detail::call next{.kind = kind, .root = rank_named(peer), .in = data, .out = data, .takes_less = as_bytes};
    as_bytes ? job_->add(next, rank_, size_) : add(next, tensor);
}

collectives::reduction collectives::reduction_for(const c10d::ReduceOp& op, const at::Tensor& model) const {
    using enum operation;
    constexpr std::array<std::pair<const char*, operation>, 9> by_number{{{"SUM", sum},
                                                                          {"AVG", avg},
                                                                          {"PRODUCT", prod},
                                                                          {"MIN", min},
                                                                          {"MAX", max},
                                                                          {"BAND", bit_and},
                                                                          {"BOR", bit_or},
                                                                          {"BXOR", bit_xor},
                                                                          {"PREMUL_SUM", sum}}};
    if (op.op_ >= by_number.size()) job_->refuse("there is no operator number ", int{op.op_});
    const auto [name, own] = by_number[op.op_];
    reduction how{own};
    const at::ScalarType type = model.scalar_type();
    if (own == avg && at::isIntegralType(type, false)) how = {sum, {.divisor = size_}};
    const bool scales = op.op_ == c10d::ReduceOp::PREMUL_SUM;
    if (kernel_for(element_for(type), how.op) == nullptr || (scales && at::isIntegralType(type, true)))
        job_->refuse("ReduceOp.", name, " is not defined on tensors of type ", c10::toString(type));
    if (scales) {
        const auto* given = dynamic_cast<const c10d::NCCLPreMulSumSupplement*>(op.supplement_.get());
        if (given == nullptr) job_->refuse("ReduceOp.PREMUL_SUM has no factor");
        how.by.factor = given->tensor_factor.defined() ? given->tensor_factor.reshape({})
                                                       : at::scalar_tensor(given->double_factor, at::kDouble);
    }
    return how;
}

int collectives::rank_named(std::int64_t rank) const {
    if (rank < 0 || rank >= size_) job_->refuse("there is no rank ", rank, " in a group of ", size_);
    return static_cast<int>(rank);
}

std::vector<std::size_t> collectives::counts_of(const blocks& all) const {
    if (!all.counts.empty()) return all.counts;
    const auto ranks = static_cast<std::size_t>(size_);
    std::vector<std::size_t> equal(ranks, elements_in(all.tensors.front()) * all.tensors.size() / ranks);
    return equal;
}

void collectives::add(detail::call next, const at::Tensor& model, const scaling& by,
                      detail::block_counts counts) const {
    next.type = by.divisor == 0 ? element_for(model.scalar_type()) : element::int64;
    next.element_bytes = detail::size_of(next.type);
    if (detail::reduces(next.kind)) next.kernel = kernel_for(next.type, next.op);
    if (by.divisor != 0 || next.type == element::opaque)
        next.label = detail::call_label::of(c10::toString(model.scalar_type()));
    const auto words = static_cast<std::size_t>(by.divisor == 0 ? 1 : integer_mean::words(model.scalar_type()));
    for (std::vector<std::size_t>* side : {&counts.input, &counts.output}) {
        for (std::size_t& each : *side) each *= words * next.element_bytes;
    }
    if (!counts.input.empty()) next.counts = &job_->counts.emplace_front(std::move(counts));
    job_->add(next, rank_, size_);
}

}  // namespace tutti::pytorch

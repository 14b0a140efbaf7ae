#include "sparse.hpp"

#include <ATen/ATen.h>

#include <cstdint>
#include <numeric>
#include <vector>

#include "collectives.hpp"
#include "host_work.hpp"

namespace tutti::pytorch {
namespace {

/// Of each rank. Refuses on all of them, unless their tensors have one shape.
std::vector<std::int64_t> count_entries(const job& call, const at::Tensor& own, host_path& ranks) {
    struct report {
        std::int64_t entries;
        std::uint64_t shape;
    };
    const std::string shape = c10::str(own.sizes(), " with ", own.sparse_dim(), " sparse dimensions");
    std::vector<report> reports(static_cast<std::size_t>(ranks.size()), {own._nnz(), detail::digest(shape)});
    const bytes all = std::as_writable_bytes(std::span(reports));
    ranks.run({.kind = call_kind::all_gather, .in = all, .out = all});
    std::vector<std::int64_t> entries;
    for (const report& each : reports) {
        if (each.shape != detail::digest(shape))
            call.refuse("the sparse tensor of rank ", ranks.rank(), " is ", shape, ", and that of rank ",
                        entries.size(), " is not");
        entries.push_back(each.entries);
    }
    return entries;
}

}  // namespace

void all_reduce_sparse(job& into, const at::Tensor& tensor, const c10d::ReduceOp& op, host_path& ranks) {
    const bool averages = op.op_ == c10d::ReduceOp::AVG && !at::isIntegralType(tensor.scalar_type(), true);
    if (op.op_ != c10d::ReduceOp::SUM && !averages)
        into.refuse("a sparse tensor takes only ReduceOp.SUM, or ReduceOp.AVG if it holds floating-point numbers");
    into.touched.add(tensor, access::update);
    host_work::follow(into.touched);
    const at::AutoDispatchBelowADInplaceOrView no_autograd;
    const at::Tensor own = tensor.coalesce();
    const std::vector<std::int64_t> entries = count_entries(into, own, ranks);

    const collectives calls(into, ranks.rank(), ranks.size());
    const auto gather_rows = [&](const at::Tensor& rows) {
        std::vector<std::int64_t> shape = rows.sizes().vec();
        shape[0] = std::reduce(entries.begin(), entries.end());
        at::Tensor all = at::empty(shape, rows.options());
        calls.all_gather(rows, calls.rows_of(all, entries));
        return all;
    };
    const at::Tensor indices = gather_rows(own._indices().t());
    const at::Tensor values = gather_rows(own._values());
    into.afterwards.emplace_back([=, divisor = averages ? ranks.size() : 1] {
        const at::Tensor total =
            at::_sparse_coo_tensor_unsafe(indices.t(), values, tensor.sizes(), tensor.options()).coalesce();
        if (divisor != 1) total._values().div_(divisor);
        tensor.copy_(total);
    });
}

}  // namespace tutti::pytorch

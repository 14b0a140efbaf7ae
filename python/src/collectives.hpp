// PyTorch's collectives, as calls of a job. Each checks its tensors, and changes none of them yet.
#pragma once

#include <cstdint>
#include <vector>

#include "job.hpp"

namespace tutti::pytorch {

/// The tensors that hold a block for each rank: one each, or one that holds all, along its first dimension.
struct blocks {
    std::vector<at::Tensor> tensors;
    std::vector<std::size_t> counts{};  ///< empty where the blocks are equal
};

class collectives {
public:
    collectives(job& into, int rank, int size) : job_(&into), rank_(rank), size_(size) {}

    [[nodiscard]] blocks one_each(const std::vector<at::Tensor>& tensors) const;

    /// With no `rows`, the blocks are equal.
    [[nodiscard]] blocks rows_of(const at::Tensor& tensor, const std::vector<std::int64_t>& rows) const;

    /// Small tensors travel together.
    void all_reduce(at::TensorList tensors, const c10d::ReduceOp& op) const;

    void reduce(const at::Tensor& tensor, const c10d::ReduceOp& op, std::int64_t root) const;
    void reduce_scatter(const blocks& in, const at::Tensor& out, const c10d::ReduceOp& op) const;
    void broadcast(const at::Tensor& tensor, std::int64_t root) const;
    void all_gather(at::TensorList in, const blocks& out) const;

    /// The blocks count only at the root.
    void gather(const at::Tensor& in, const blocks& out, std::int64_t root) const;
    void scatter(const blocks& in, const at::Tensor& out, std::int64_t root) const;

    void all_to_all(const blocks& in, const blocks& out) const;

    /// A send or a receive. `as_bytes` is Gloo's rule: types do not count, and a receive takes a shorter message too.
    void message(call_kind kind, const at::Tensor& tensor, int peer, bool as_bytes) const;

private:
    /// What tutti does for one of PyTorch's operators, and what is left to do around it.
    struct reduction {
        operation op;
        scaling by{};
    };

    [[nodiscard]] reduction reduction_for(const c10d::ReduceOp& op, const at::Tensor& model) const;
    [[nodiscard]] int rank_named(std::int64_t rank) const;
    [[nodiscard]] std::vector<std::size_t> counts_of(const blocks& all) const;
    /// `counts` are in elements, and empty where the blocks are equal.
    void add(detail::call next, const at::Tensor& model, const scaling& by = {},
             detail::block_counts counts = {}) const;

    job* job_;
    int rank_;
    int size_;
};

}  // namespace tutti::pytorch

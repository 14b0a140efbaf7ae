// Benchmark cases on GPU memory. Types, operators and algorithms are values here, so the GPU code is compiled once for
// all.
#pragma once

#include <optional>
#include <string>
#include <tutti/nccl.hpp>

#include "bench/backend.hpp"
#include "gpu/mirror.hpp"

namespace tutti::tools {

/// False also in a build without CUDA.
bool has_gpu();

class gpu_backend final : public bench_backend {
public:
    /// Collective. Each buffer has `capacity` bytes. With no `device`, the rank takes that of its local rank.
    gpu_backend(communicator& world, std::size_t capacity, std::optional<int> device = std::nullopt);

    std::array<byte_span, 2> buffers() override;
    void fill(bench_case& current) override;
    void call(const bench_case& current) override;
    void call_by(const bench_case& current, const detail::method& how, std::size_t piece) override;
    detail::planner& plans() override { return group_->plans(); }
    void finish() override { gpu_.synchronize(memory_->stream()); }
    std::uint64_t count_wrong(const bench_case& current) override;

    [[nodiscard]] const nccl::communicator& gpu() const { return gpu_; }
    [[nodiscard]] const mirror& memory() const { return *memory_; }
    /// Its number, address and model, as in "0 [0000:04:00] NVIDIA H100".
    [[nodiscard]] std::string device_name() const;

    /// As a call's template argument would: one of tutti's algorithms, or NCCL's own collective, or neither.
    const detail::method* algorithm = nullptr;

private:
    void add(detail::call what, byte_span in, byte_span out);

    // Freeing memory waits for the GPU, so it comes after the communicator's end, which frees a stuck stream.
    std::optional<mirror> memory_;
    nccl::communicator gpu_;
    detail::any_device_group* group_;
};

}  // namespace tutti::tools

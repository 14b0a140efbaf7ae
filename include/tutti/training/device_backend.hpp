// Training's work on a GPU: the fused kernels, on a side stream that events order with the caller's.
#pragma once

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "tutti/cuda/piece_table.hpp"
#include "tutti/training/memory_backend.hpp"

namespace tutti::detail {

/// Each call is one launch for each run of segments of one type, however long.
class device_packer final : public packer {
public:
    device_packer(const device& gpu, stream_handle stream, const std::vector<segment>& segments, bucket_buffer buffer,
                  gradient_summary* summary)
        : gpu_(gpu), stream_(stream), table_(gpu, cut(segments, buffer, first_piece_)) {
        for (const segment& each : segments) types_.push_back(each.values.type);
        whole_ = table_.job(buffer.type, buffer.data);
        whole_.summary = summary;
        whole_.continues = true;
    }

    void pack(index_range segments, double weight) override {
        launch(segments, "pack tensors", gpu_.kernels().pack, weight);
    }

    void unpack(index_range segments, double divisor, const float* further_divisor) override {
        launch(segments, "unpack tensors", gpu_.kernels().unpack, divisor, further_divisor);
    }

    void clip(index_range segments, float max_norm) override {
        launch(segments, "clip gradients", gpu_.kernels().clip, max_norm);
    }

    /// By a kernel, since a copy would need host memory that stays as it is until the stream gets there.
    void relocate(std::size_t index, std::byte* values) override {
        const gradient_job job = job_for({index, index + 1});
        if (job.piece_count == 0) return;
        const relocation_job moved{const_cast<gradient_piece*>(job.pieces), job.piece_count, values,
                                   size_of(job.tensor)};
        const device::scope current(gpu_);
        gpu_.check(gpu_.kernels().relocate(moved, stream_), "follow a tensor that has moved");
    }

private:
    static std::vector<gradient_piece> cut(const std::vector<segment>& segments, bucket_buffer buffer,
                                           std::vector<std::size_t>& first_piece) {
        std::vector<gradient_piece> pieces;
        for (const segment& each : segments) {
            const element wire = buffer.part({each.place, each.place + each.values.count}).type;
            cut_into_pieces(pieces, each.values, buffer.bytes_before(each.place), wire);
            first_piece.push_back(pieces.size());
        }
        return pieces;
    }

    [[nodiscard]] gradient_job job_for(index_range segments) const {
        gradient_job job = whole_;
        job.pieces += first_piece_[segments.first];
        job.piece_count = first_piece_[segments.end] - first_piece_[segments.first];
        job.tensor = types_[segments.first];
        return job;
    }

    template <class Kernel, class... Arguments>
    void launch(index_range segments, const char* action, Kernel kernel, Arguments... arguments) const {
        for_each_run(segments, types_, [&](index_range run, element /*type*/) {
            const gradient_job job = job_for(run);
            if (job.piece_count == 0) return;
            const device::scope current(gpu_);
            gpu_.check(kernel(job, arguments..., stream_), action);
        });
    }

    device gpu_;
    stream_handle stream_;
    std::vector<std::size_t> first_piece_{0};  // of each segment, and then their number
    std::vector<element> types_;
    piece_table table_;
    gradient_job whole_;
};

class device_backend final : public memory_backend {
public:
    device_backend(const device& gpu, stream_handle callers) : gpu_(gpu), callers_(callers) {}

    [[nodiscard]] stream_handle stream() const { return side_.get(); }

    [[nodiscard]] std::shared_ptr<std::byte> allocate(std::size_t bytes) const {
        const auto memory = std::make_shared<device_memory>(gpu_, std::max<std::size_t>(bytes, 1));
        return {memory, memory->as<std::byte>()};
    }

    [[nodiscard]] float* agreed_loss_scale() const { return totals_.loss_scale(); }

    std::string why_unusable(const void* pointer) override { return gpu_.why_unusable(pointer); }

    std::unique_ptr<packer> packer_of(std::vector<segment> segments, bucket_buffer buffer) override {
        return std::make_unique<device_packer>(gpu_, stream(), segments, buffer, summary());
    }

    void copy(void* to, const void* from, std::size_t bytes) override {
        const device::scope current(gpu_);
        copy_on(gpu_, stream(), to, from, bytes);
    }

    void follow_caller() override {
        const device::scope current(gpu_);
        std::uint64_t capture = 0;
        gpu_.check(gpu_.cuda().capture_of(callers_, &capture), "use the stream");
        if (capture != 0) {
            fail_usage("training's calls cannot be captured in a CUDA graph, since the hosts agree on each step\n",
                       "A tutti::gradient_bucket can be.");
        }
        order(callers_, stream());
    }

    void hand_back() override { order(stream(), callers_); }

    bool is_idle() override {
        const device::scope current(gpu_);
        const beside_capture allowed(gpu_.cuda());
        return gpu_.finished(gpu_.cuda().query_stream(stream()));
    }

    gradient_summary* summary() override { return no_pieces().summary; }
    void clear_summary() override { unpack_nothing(false); }
    void refresh_summary() override { unpack_nothing(true); }

    const gradient_summary* fetch_summary() override {
        copy(summary_on_host_.get(), summary(), sizeof(gradient_summary));
        return summary_on_host_.as<gradient_summary>();
    }

    /// The bits of the kernel's doubles serve as the digests.
    std::span<const std::uint64_t> digests_of(const tensor_spans& tensors) override {
        if (tensors.empty()) return {};
        const std::size_t bytes = tensors.size() * sizeof(double);
        // Freeing would wait for the GPU, so memory that is outgrown is kept.
        if (bytes > digest_bytes_) {
            digest_bytes_ = 2 * bytes;
            digests_.emplace_back(device_memory(gpu_, digest_bytes_), pinned_memory(gpu_, digest_bytes_));
        }
        auto* digests = digests_.back().first.as<double>();
        auto* on_host = digests_.back().second.as<std::uint64_t>();
        const device::scope current(gpu_);
        for (std::size_t i = 0; i < tensors.size(); ++i) {
            const digest_job job{tensors[i], digests + i, no_pieces().sums};
            gpu_.check(gpu_.kernels().digest(job, stream()), "digest a tensor");
        }
        copy(on_host, digests, bytes);
        gpu_.check(gpu_.cuda().record(digested_.get(), stream()), "record an event");
        return {on_host, tensors.size()};
    }

    bool has_digests() override {
        const device::scope current(gpu_);
        const beside_capture allowed(gpu_.cuda());
        return gpu_.finished(gpu_.cuda().query_event(digested_.get()));
    }

private:
    [[nodiscard]] gradient_job no_pieces() const { return totals_.job(element::float32, nullptr); }

    /// Unpacking ends by writing the summary, from what it holds or from zero.
    void unpack_nothing(bool continues) const {
        gradient_job job = no_pieces();
        job.continues = continues;
        const device::scope current(gpu_);
        gpu_.check(gpu_.kernels().unpack(job, 1, nullptr, stream()), "sum up gradients");
    }

    /// One event serves every time, since a wait takes what the event holds when the wait is enqueued.
    void order(stream_handle earlier, stream_handle later) const {
        const device::scope current(gpu_);
        gpu_.check(gpu_.cuda().record(ordering_.get(), earlier), "record an event");
        gpu_.check(gpu_.cuda().await_event(later, ordering_.get()), "make a stream wait");
    }

    device gpu_;
    stream_handle callers_;
    device_stream side_{gpu_};
    device_event ordering_{gpu_};
    piece_table totals_{gpu_, {}};
    device_event digested_{gpu_};

    // Pinned, since a copy to any other memory would wait for the stream, and with no timeout.
    pinned_memory summary_on_host_{gpu_, sizeof(gradient_summary)};
    std::vector<std::pair<device_memory, pinned_memory>> digests_;
    std::size_t digest_bytes_ = 0;
};

}  // namespace tutti::detail

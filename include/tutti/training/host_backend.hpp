// Training's work on host memory.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "tutti/core/mix_bits.hpp"
#include "tutti/os/device_pointers.hpp"
#include "tutti/reduce/convert.hpp"
#include "tutti/training/memory_backend.hpp"

namespace tutti::detail {

inline gradient_summary summary_from(double squared_norm) {
    return {squared_norm, std::sqrt(pin(squared_norm)), is_finite(squared_norm)};
}

class host_packer final : public packer {
public:
    host_packer(std::vector<segment> segments, bucket_buffer buffer, gradient_summary& summary)
        : segments_(std::move(segments)), buffer_(buffer), summary_(&summary) {}

    void pack(index_range segments, double weight) override {
        for_each(segments, [&]<class Tensor, class Wire>(std::span<Tensor> values, Wire /*tag*/, std::byte* place) {
            if (weight == 0) {
                std::fill_n(place, values.size() * sizeof(Wire), std::byte{0});
            } else {
                pack_values<Wire>(processor_, place, values.data(), values.size(),
                                  static_cast<accumulator_t<Tensor>>(weight));
            }
        });
    }

    void unpack(index_range segments, double divisor, const float* further_divisor) override {
        if (further_divisor != nullptr) divisor = pin(divisor * *further_divisor);
        double squares = summary_->squared_norm;
        for_each(segments, [&]<class Tensor, class Wire>(std::span<Tensor> values, Wire /*tag*/, std::byte* place) {
            squares = pin(squares + unpack_values<Wire>(processor_, values.data(), place, values.size(),
                                                        static_cast<accumulator_t<Tensor>>(divisor)));
        });
        *summary_ = summary_from(squares);
    }

    void clip(index_range segments, float max_norm) override {
        if (!summary_->finite || summary_->norm <= max_norm) return;
        const auto factor = divide<double>(max_norm, summary_->norm);
        for_each(segments, [&]<class Tensor>(std::span<Tensor> values, auto /*wire*/, std::byte* /*place*/) {
            pack_values<Tensor>(processor_, std::as_writable_bytes(values).data(), values.data(), values.size(),
                                static_cast<accumulator_t<Tensor>>(factor));
        });
    }

    void relocate(std::size_t index, std::byte* values) override { segments_[index].values.data = values; }

private:
    /// Calls `visit(values, Wire{}, place)`.
    template <class Visit>
    void for_each(index_range segments, Visit visit) const {
        for (const segment& each : std::span(segments_).subspan(segments.first, segments.size())) {
            with_types(each.values.type, buffer_.type, [&]<class Tensor>(Tensor /*tag*/, auto wire) {
                visit(std::span(reinterpret_cast<Tensor*>(each.values.data), each.values.count), wire,
                      buffer_.data + buffer_.bytes_before(each.place));
            });
        }
    }

    std::vector<segment> segments_;
    bucket_buffer buffer_;
    gradient_summary* summary_;
    instruction_set processor_ = best_instruction_set();
};

class host_backend final : public memory_backend {
public:
    std::string why_unusable(const void* pointer) override {
        return on_gpus_.include(pointer) ? "in GPU memory, which takes device_spans and a stream" : "";
    }

    std::unique_ptr<packer> packer_of(std::vector<segment> segments, bucket_buffer buffer) override {
        return std::make_unique<host_packer>(std::move(segments), buffer, summary_);
    }

    void copy(void* to, const void* from, std::size_t bytes) override {
        if (bytes > 0) std::memcpy(to, from, bytes);
    }

    gradient_summary* summary() override { return &summary_; }
    void clear_summary() override { summary_ = {}; }
    void refresh_summary() override { summary_ = summary_from(summary_.squared_norm); }
    const gradient_summary* fetch_summary() override { return &summary_; }

    std::span<const std::uint64_t> digests_of(const tensor_spans& tensors) override {
        digests_.clear();
        for (const typed_span& tensor : tensors) digests_.push_back(digest_of_values(tensor));
        return digests_;
    }

    bool has_digests() override { return true; }

private:
    /// A sum, so that no word waits for the one before it. Zeros add nothing.
    static std::uint64_t digest_of_values(const typed_span& values) {
        const auto term = [&](std::size_t at, std::size_t bytes) {
            std::uint64_t word = 0;
            std::memcpy(&word, values.data + at, bytes);
            return word == 0 ? 0 : mix_bits(word + (at * golden_step));
        };
        const std::size_t rest = values.size_bytes() % sizeof(std::uint64_t);
        const std::size_t whole = values.size_bytes() - rest;
        std::uint64_t sum = rest == 0 ? 0 : term(whole, rest);
        for (std::size_t at = 0; at < whole; at += sizeof sum) sum += term(at, sizeof sum);
        return sum;
    }

    device_pointers on_gpus_;
    gradient_summary summary_;
    std::vector<std::uint64_t> digests_;
};

}  // namespace tutti::detail

// Tensors on the GPU, and a communicator, for tests of gradient buckets.
#pragma once

#include <algorithm>
#include <cstddef>
#include <random>
#include <tutti/cuda.hpp>
#include <vector>

#include "gpu/gpu_fixture.hpp"

namespace test::gpu {

using gradients = std::vector<std::vector<float>>;

inline gradients random_gradients(const std::vector<std::size_t>& sizes, unsigned seed) {
    std::mt19937 random(seed);
    std::normal_distribution<float> normal;
    gradients made;
    for (const std::size_t size : sizes) {
        for (float& value : made.emplace_back(size)) value = normal(random);
    }
    return made;
}

inline gradients scaled(gradients tensors, float factor) {
    for (std::vector<float>& tensor : tensors) {
        for (float& value : tensor) value *= factor;
    }
    return tensors;
}

template <class Wire>
tutti::gradient_summary summary_of(const gpu_fixture& fixture, const tutti::gradient_bucket<Wire>& bucket) {
    return fixture.download(bucket.summary(), 1)[0];
}

/// Tensors with guards between them. Tensor i starts `i * shift` floats past a multiple of 16 bytes.
class gradient_model {
public:
    gradient_model(const gpu_fixture& fixture, const gradients& values, std::size_t shift = 0)
        : fixture_(&fixture), starts_(starts_of(values, shift)), memory_(fixture.upload(image_of(values))) {
        for (std::size_t i = 0; i < values.size(); ++i)
            tensors_.emplace_back(memory_.as<float>() + starts_[i], values[i].size());
    }

    [[nodiscard]] const std::vector<tutti::device_span<float>>& tensors() const { return tensors_; }

    void write(const gradients& values) const {
        fixture_->copy(memory_.get(), image_of(values).data(), starts_.back() * sizeof(float));
    }

    /// Also checks the guards.
    [[nodiscard]] gradients read() const {
        std::vector<float> image = fixture_->download(memory_.as<float>(), starts_.back());
        gradients values;
        for (std::size_t i = 0; i < tensors_.size(); ++i) {
            float* first = image.data() + starts_[i];
            values.emplace_back(first, first + tensors_[i].size());
            std::fill_n(first, tensors_[i].size(), guard);
        }
        EXPECT(image == std::vector(image.size(), guard));
        return values;
    }

private:
    static constexpr float guard = 777;

    /// The last is the end of them all.
    static std::vector<std::size_t> starts_of(const gradients& values, std::size_t shift) {
        std::vector<std::size_t> starts{8};
        for (const std::vector<float>& tensor : values)
            starts.push_back(((starts.back() + tensor.size()) / 4 * 4) + 12 + (starts.size() * shift % 4));
        return starts;
    }

    [[nodiscard]] std::vector<float> image_of(const gradients& values) const {
        std::vector<float> image(starts_.back(), guard);
        for (std::size_t i = 0; i < values.size(); ++i)
            std::copy(values[i].begin(), values[i].end(), &image[starts_[i]]);
        return image;
    }

    const gpu_fixture* fixture_;
    std::vector<std::size_t> starts_;
    tutti::detail::device_memory memory_;
    std::vector<tutti::device_span<float>> tensors_;
};

/// A communicator whose other ranks each bring `theirs` times what this one brings.
struct scaled_ranks {
    const gpu_fixture& fixture;
    int ranks;
    double theirs;

    [[nodiscard]] int size() const { return ranks; }

    static void extend_label(std::string_view /*text*/) {}

    void compare_loss_scale(const float* loss_scale, float* agreed, stream_handle stream) const {
        const tutti::detail::device::scope current(fixture.gpu());
        copy_on(fixture.gpu(), stream, agreed, loss_scale, sizeof(float));
    }

    /// This rank is the heaviest.
    static void all_reduce(tutti::device_span<std::uint32_t> /*weight*/, decltype(tutti::max) /*op*/,
                           stream_handle /*stream*/) {}

    template <class Algorithm, class Wire>
    void average(tutti::device_span<Wire> data, const tutti::detail::averaging_job& around,
                 stream_handle stream) const {
        using namespace tutti::detail;
        std::vector<double> scales(static_cast<std::size_t>(ranks), theirs);
        scales[0] = 1;
        auto* bytes = reinterpret_cast<std::byte*>(data.data());
        const double divisor = std::is_same_v<Wire, tutti::float16> ? ranks : 1;
        const device_job job{bytes, bytes, 0, nullptr, -1, ranks, data.size_bytes(), scales, divisor};
        const device::scope current(fixture.gpu());
        const kernel_table& kernels = fixture.gpu().kernels();
        EXPECT(kernels.pack(around.tensors, around.weight, stream) == 0);
        EXPECT(kernels.reducer(element_of<Wire>(), operation::avg)(job, stream) == 0);
        EXPECT(kernels.unpack(around.tensors, around.divisor, around.loss_scale, stream) == 0);
    }
};

}  // namespace test::gpu

// Small grey images with one of ten labels each.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

namespace training {

inline constexpr std::size_t classes = 10;

struct labelled_images {
    std::size_t pixels_each = 0;
    std::vector<std::uint8_t> pixels;
    std::vector<std::uint8_t> labels;

    [[nodiscard]] std::size_t size() const { return labels.size(); }
    [[nodiscard]] std::span<const std::uint8_t> image(std::size_t index) const {
        return std::span(pixels).subspan(index * pixels_each, pixels_each);
    }
};

struct dataset {
    labelled_images train;
    labelled_images test;
};

/// The four IDX files of Fashion-MNIST or MNIST, gzipped or not, of up to 1 GiB each.
dataset read_idx_folder(const std::filesystem::path& folder);

/// Noisy copies of ten random patterns; the same on every rank.
dataset generate(std::size_t training_samples);

}  // namespace training

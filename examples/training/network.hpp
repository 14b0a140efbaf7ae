#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "dataset.hpp"

namespace training {

/// One hidden layer of rectified units, then a softmax. All parameters lie in one vector, and gradients in another like
/// it. A layer has a row of weights for each input, and a last row of biases.
class network {
public:
    network(std::size_t inputs, unsigned seed)
        : inputs_(inputs), parameters_(second_layer() + ((hidden + 1) * classes)) {
        std::mt19937 random(seed);
        const auto randomise = [&](std::size_t start, std::size_t rows, std::size_t width) {
            std::normal_distribution<float> weight(0, std::sqrt(2 / static_cast<float>(rows)));
            std::generate_n(&parameters_[start], rows * width, [&] { return weight(random); });
        };
        randomise(0, inputs, hidden);
        randomise(second_layer(), hidden, classes);
    }

    std::span<float> parameters() { return parameters_; }

    /// The parts of the parameters, or of their gradients.
    [[nodiscard]] std::array<std::span<float>, 2> layers_of(std::span<float> all) const {
        return {all.first(second_layer()), all.subspan(second_layer())};
    }

    [[nodiscard]] std::size_t predict(std::span<const std::uint8_t> image) const {
        const scores likely = output(activate(image));
        return static_cast<std::size_t>(std::ranges::max_element(likely) - likely.begin());
    }

    /// Adds `weight` times the gradient of one sample's loss to `gradients`, and returns that loss.
    [[nodiscard]] float add_gradient(std::span<const std::uint8_t> image, std::size_t label, float weight,
                                     std::span<float> gradients) const {
        const units active = activate(image);
        scores error = output(active);
        const float loss = -std::log(std::max(error[label], 1e-30F));
        error[label] -= 1;
        for (float& each : error) each *= weight;

        units blame{};
        for (std::size_t unit = 0; unit < hidden; ++unit) {
            if (active[unit] == 0) continue;
            const std::size_t row = second_layer() + (unit * classes);
            add_scaled<classes>(&gradients[row], error.data(), active[unit]);
            for (std::size_t k = 0; k < classes; ++k) blame[unit] += parameters_[row + k] * error[k];
        }
        add_scaled<classes>(&gradients[second_layer() + (hidden * classes)], error.data(), 1);
        for (std::size_t i = 0; i < inputs_; ++i) {
            if (image[i] != 0) add_scaled<hidden>(&gradients[i * hidden], blame.data(), brightness(image[i]));
        }
        add_scaled<hidden>(&gradients[inputs_ * hidden], blame.data(), 1);
        return loss;
    }

private:
    static constexpr std::size_t hidden = 128;
    using units = std::array<float, hidden>;
    using scores = std::array<float, classes>;

    static float brightness(std::uint8_t pixel) { return static_cast<float>(pixel) / 255; }

    template <std::size_t Count>
    static void add_scaled(float* __restrict to, const float* __restrict from, float scale) {
        for (std::size_t i = 0; i < Count; ++i) to[i] += scale * from[i];
    }

    [[nodiscard]] std::size_t second_layer() const { return (inputs_ + 1) * hidden; }

    [[nodiscard]] units activate(std::span<const std::uint8_t> image) const {
        units active{};
        add_scaled<hidden>(active.data(), &parameters_[inputs_ * hidden], 1);
        for (std::size_t i = 0; i < inputs_; ++i) {
            if (image[i] != 0) add_scaled<hidden>(active.data(), &parameters_[i * hidden], brightness(image[i]));
        }
        for (float& unit : active) unit = std::max(unit, 0.0F);
        return active;
    }

    [[nodiscard]] scores output(const units& active) const {
        scores likely{};
        for (std::size_t row = 0; row <= hidden; ++row) {
            add_scaled<classes>(likely.data(), &parameters_[second_layer() + (row * classes)],
                                row < hidden ? active[row] : 1);
        }
        const float highest = std::ranges::max(likely);
        float total = 0;
        for (float& each : likely) total += each = std::exp(each - highest);
        for (float& each : likely) each /= total;
        return likely;
    }

    std::size_t inputs_;
    std::vector<float> parameters_;
};

}  // namespace training

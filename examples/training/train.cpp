// Data-parallel training. Every rank holds the whole model and takes a share of each batch; one all-reduce a step
// averages the gradients. So any number of ranks takes the same steps as one, up to rounding.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <numeric>
#include <random>
#include <span>
#include <stdexcept>
#include <string>
#include <tutti/tutti.hpp>
#include <vector>

#include "dataset.hpp"
#include "network.hpp"

namespace {

using std::chrono::steady_clock;
using seconds = std::chrono::duration<double>;

struct settings {
    std::string folder;
    std::size_t generated = 0;
    int epochs = 5;
    std::size_t batch = 256;
    float rate = 0.05F;
};

class trainer {
public:
    trainer(tutti::communicator& world, const training::dataset& data, const settings& chosen)
        : world_(&world),
          data_(&data),
          batch_(chosen.batch),
          model_(data.train.pixels_each, static_cast<unsigned>(world.rank())),
          gradients_(world.allocate<float>(model_.parameters().size())),
          velocity_(gradients_.size()),
          order_(data.train.size()) {
        world.broadcast(model_.parameters(), 0);
        std::iota(order_.begin(), order_.end(), 0);
    }

    /// Returns the mean loss. The rate falls in a straight line over the epoch.
    double run_epoch(float first_rate, float last_rate) {
        std::ranges::shuffle(order_, shuffler_);
        double loss = 0;
        for (std::size_t start = 0; start < order_.size(); start += batch_) {
            const float progress = static_cast<float>(start) / static_cast<float>(order_.size());
            loss += step(std::span(order_).subspan(start, std::min(batch_, order_.size() - start)),
                         std::lerp(first_rate, last_rate, progress));
        }
        return world_->all_reduce(loss, tutti::sum) / static_cast<double>(order_.size());
    }

    double test_accuracy() {
        const training::labelled_images& test = data_->test;
        int right = 0;
        for (std::size_t i = rank(); i < test.size(); i += size())
            right += model_.predict(test.image(i)) == test.labels[i] ? 1 : 0;
        return world_->all_reduce(right, tutti::sum) / static_cast<double>(test.size());
    }

    /// The mean over ranks. It includes waiting for the slowest rank's gradients.
    seconds time_communicating() { return seconds(world_->all_reduce(communicating_.count(), tutti::avg)); }

private:
    [[nodiscard]] std::size_t rank() const { return static_cast<std::size_t>(world_->rank()); }
    [[nodiscard]] std::size_t size() const { return static_cast<std::size_t>(world_->size()); }

    double step(std::span<const std::size_t> batch, float rate) {
        // Shares may differ by a sample; with this weight the mean over ranks is still the mean over the batch.
        const float weight = static_cast<float>(size()) / static_cast<float>(batch.size());
        std::ranges::fill(gradients_, 0.0F);
        double loss = 0;
        for (std::size_t i = rank(); i < batch.size(); i += size()) {
            loss +=
                model_.add_gradient(data_->train.image(batch[i]), data_->train.labels[batch[i]], weight, gradients_);
        }

        const auto start = steady_clock::now();
        world_->all_reduce(gradients_, tutti::avg);
        communicating_ += steady_clock::now() - start;

        constexpr float momentum = 0.9F;
        constexpr float decay = 1e-4F;  // also keeps the velocity of an unused weight out of the slow subnormal range
        const std::span<float> parameters = model_.parameters();
        for (std::size_t i = 0; i < parameters.size(); ++i) {
            velocity_[i] = (momentum * velocity_[i]) + gradients_[i] + (decay * parameters[i]);
            parameters[i] -= rate * velocity_[i];
        }
        return loss;
    }

    tutti::communicator* world_;
    const training::dataset* data_;
    std::size_t batch_;
    training::network model_;
    tutti::shared_buffer<float> gradients_;
    std::vector<float> velocity_;
    std::vector<std::size_t> order_;
    std::mt19937 shuffler_{2};
    seconds communicating_{};
};

/// Where no folder is named, Debian's is used if every rank has it.
std::string choose_folder(tutti::communicator& world, const settings& chosen) {
    constexpr const char* debian_folder = "/usr/share/datasets/fashion-mnist";
    if (!chosen.folder.empty() || chosen.generated > 0) return chosen.folder;
    return world.all_reduce(std::filesystem::is_directory(debian_folder), tutti::min) ? debian_folder : "";
}

void train(const settings& chosen) {
    auto world = tutti::init();
    const std::string folder = choose_folder(world, chosen);
    const training::dataset data = folder.empty() ? training::generate(chosen.generated > 0 ? chosen.generated : 12'000)
                                                  : training::read_idx_folder(folder);
    trainer learner(world, data, chosen);
    if (world.rank() == 0) {
        std::printf("ranks %d, batch %zu, %zu images from %s\n", world.size(), chosen.batch, data.train.size(),
                    folder.empty() ? "a generator, not Fashion-MNIST" : folder.c_str());
    }
    const auto start = steady_clock::now();
    const auto rate_after = [&](int epochs) {
        return chosen.rate * static_cast<float>(chosen.epochs - epochs) / static_cast<float>(chosen.epochs);
    };
    for (int epoch = 1; epoch <= chosen.epochs; ++epoch) {
        const double loss = learner.run_epoch(rate_after(epoch - 1), rate_after(epoch));
        const double accuracy = learner.test_accuracy();
        const seconds communicating = learner.time_communicating();
        const seconds elapsed = steady_clock::now() - start;
        if (world.rank() != 0) continue;
        std::printf("epoch %d/%d  loss %.5f  test accuracy %.2f%%  %.1f s  communicating %.1f%%\n", epoch,
                    chosen.epochs, loss, 100 * accuracy, elapsed.count(), 100 * (communicating / elapsed));
        static_cast<void>(std::fflush(stdout));
    }
}

}  // namespace

int main(int argc, char** argv) try {
    settings chosen;
    CLI::App app("Trains a small network on Fashion-MNIST. Start it as: tutti run -n 2 tutti-train");
    CLI::Option* folder =
        app.add_option("--data", chosen.folder, "A folder of IDX files")->check(CLI::ExistingDirectory);
    app.add_option("--generate", chosen.generated, "Train on this many generated images")
        ->check(CLI::Range(1, 1'000'000))
        ->excludes(folder);
    app.add_option("--epochs", chosen.epochs)->check(CLI::Range(1, 10'000))->capture_default_str();
    app.add_option("--batch", chosen.batch, "Over all ranks")->check(CLI::Range(1, 1'000'000))->capture_default_str();
    app.add_option("--rate", chosen.rate, "The first learning rate")->capture_default_str();
    CLI11_PARSE(app, argc, argv);
    const bool sensible_rate = chosen.rate > 0 && std::isfinite(chosen.rate);
    if (!sensible_rate) throw std::invalid_argument("--rate must be a number above 0");
    train(chosen);
} catch (const std::exception& failure) {
    static_cast<void>(std::fprintf(stderr, "%s\n", failure.what()));
    return 1;
}

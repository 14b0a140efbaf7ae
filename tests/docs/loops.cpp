// Gives the manual's training loops a linear model, runs the one whose number is on the command line, and compares the
// result with that of one process on the joined batches.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "context.hpp"

// NOLINTBEGIN(misc-use-internal-linkage): loops.sh defines them
void block_1();
void block_2();
void block_3();
void block_4();
// NOLINTEND(misc-use-internal-linkage)

// NOLINTBEGIN(cert-err58-cpp,cppcoreguidelines-interfaces-global-init): the blocks use them by these names
tutti::communicator world = tutti::init();
std::vector<float> weights(5, 2), bias(1), weights_gradient(5), bias_gradient(1);
tutti::gradient_averager averager(world, {weights_gradient, bias_gradient}, {.sharded = true});
std::vector<samples> own_batches, all_but_the_last;
samples last;
std::size_t epochs = 2, sample_count = 513, tensor_count = 2;
// NOLINTEND(cert-err58-cpp,cppcoreguidelines-interfaces-global-init)

void zero_gradients() {
    std::ranges::fill(weights_gradient, 0);
    bias_gradient[0] = 0;
}

template <class Batch>
void add_gradients(const Batch& batch, const std::function<void(std::size_t)>& on_each_tensor) {
    for (const std::uint64_t sample : batch) {
        std::vector<float> input(weights.size());
        for (std::size_t i = 0; i < input.size(); ++i) input[i] = std::sin(static_cast<float>((sample + 1) * (i + 2)));
        const float miss = std::inner_product(input.begin(), input.end(), weights.begin(), bias[0] - 3);
        for (std::size_t i = 0; i < input.size(); ++i) weights_gradient[i] += miss * input[i];
        bias_gradient[0] += miss;
    }
    on_each_tensor(1);
    on_each_tensor(0);
}

template <class Batch>
void backward(const Batch& batch, const std::function<void(std::size_t)>& on_each_tensor) {
    zero_gradients();
    add_gradients(batch, [&](std::size_t tensor) {
        for (float& each : tensor == 0 ? weights_gradient : bias_gradient) each /= static_cast<float>(batch.size());
        on_each_tensor(tensor);
    });
}

void update(std::size_t tensor, std::size_t first, std::size_t count) {
    for (std::size_t i = first; i < first + count; ++i)
        (tensor == 0 ? weights : bias)[i] -= 0.1F * (tensor == 0 ? weights_gradient : bias_gradient)[i];
}

void update() {
    update(0, 0, weights.size());
    update(1, 0, 1);
}

namespace {

template <class Batch>
void step_alone(const Batch& batch, bool clips) {
    backward(batch, [](std::size_t) {});
    const float squares = std::inner_product(weights_gradient.begin(), weights_gradient.end(), weights_gradient.begin(),
                                             bias_gradient[0] * bias_gradient[0]);
    const float factor = clips ? std::min(1.0F, 1 / std::sqrt(squares)) : 1;
    for (float& each : weights_gradient) each *= factor;
    bias_gradient[0] *= factor;
    update();
}

/// The ranks have 1, 3 and 5 samples of the 9 in each part.
samples part(std::uint64_t number, bool joined) {
    const auto self = static_cast<std::uint64_t>(world.rank());
    samples chosen(joined ? 9 : 1 + (2 * self));
    std::iota(chosen.begin(), chosen.end(), (9 * number) + (joined ? 0 : self * self));
    return chosen;
}

void epochs_of_batches(bool alone) {
    if (!alone) return block_1();
    for (std::uint64_t epoch = 0; epoch < epochs; ++epoch) {
        const tutti::sample_shard all(sample_count, 0, 1, {.seed = 1, .epoch = epoch});
        for (std::size_t step = 0; !all.batch(step, 256).empty(); ++step) step_alone(all.batch(step, 256), true);
    }
}

void accumulated_step(bool alone) {
    all_but_the_last = {part(0, false), part(1, false), part(2, false)};
    last = part(3, false);
    samples joined(36);
    std::iota(joined.begin(), joined.end(), 0);
    alone ? step_alone(joined, false) : block_2();
}

void sharded_step(bool alone) {
    if (alone) return step_alone(part(0, true), true);
    if (averager.begin_step(part(0, false).size()))
        backward(part(0, false), [](std::size_t tensor) { averager.ready(tensor); });
    block_3();
}

/// Local SGD equals one process only where each averaging follows one step.
void local_step(bool alone) {
    own_batches = {part(0, false)};
    alone ? step_alone(part(0, true), false) : block_4();
}

}  // namespace

void train_on(const samples& batch) { step_alone(batch, false); }

int main(int /*argc*/, char** argv) {
    const std::vector<std::function<void(bool)>> loops{epochs_of_batches, accumulated_step, sharded_step, local_step};
    std::vector<std::vector<float>> results;
    for (const bool alone : {false, true}) {
        std::ranges::fill(weights, 2);
        bias[0] = 0;
        loops.at(std::stoul(argv[1]) - 1)(alone);
        results.push_back(weights);
        results.back().push_back(bias[0]);
    }
    const bool agree =
        std::ranges::equal(results[0], results[1], [](float a, float b) { return std::abs(a - b) < 1e-5F; });
    return agree && bias[0] > 0.01F ? 0 : 1;
}

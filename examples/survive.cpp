// Trains a classifier, and keeps training while ranks die and join.
//
//   tutti run -n 4 --keep-going tutti-survive 0:20 2:50     rank 0 kills itself at step 20, and rank 2 at step 50
//
//   export TUTTI_ELASTIC=1 TUTTI_RENDEZVOUS=file:/tmp/meet
//   tutti run -n 2 --keep-going tutti-survive steps=100000 &
//   tutti-survive join                                      a third rank, at any time
#include <algorithm>
#include <array>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <tutti/tutti.hpp>
#include <vector>

namespace {

constexpr int examples = 20'000;
constexpr int held_out = 5000;
constexpr int batch = 500;
constexpr std::size_t features = 16;
using vector = std::array<double, features>;

/// All that a rank needs to go on. It changes only after a call has succeeded.
struct state {
    int step = -1;  ///< a newcomer has no state
    int last_step = 0;
    vector weights{};
    double loss = 0;
};

/// Stands for a data set from which every rank can load any example.
vector inputs_of(int example) {
    vector inputs{};
    for (std::size_t i = 0; i < features; ++i) inputs[i] = std::sin(example * std::sqrt(static_cast<double>(i) + 2));
    return inputs;
}

bool label_of(int example) {
    const vector inputs = inputs_of(example);
    return inputs[0] + (2 * inputs[1]) - inputs[2] + (inputs[3] * inputs[4]) > 0;
}

double predict(const state& model, const vector& inputs) {
    double sum = 0;
    for (std::size_t i = 0; i < features; ++i) sum += model.weights[i] * inputs[i];
    return 1 / (1 + std::exp(-sum));
}

void train_one_step(tutti::communicator& world, state& model) {
    std::array<double, features + 1> sums{};  // the gradient and the loss; if the call fails, they hold anything
    // The step fixes the batch, and the present rank and size deal it out. So it does not matter who takes part.
    const int first = model.step % (examples / batch) * batch;
    for (int example = first + world.rank(); example < first + batch; example += world.size()) {
        const vector inputs = inputs_of(example);
        const double miss = predict(model, inputs) - (label_of(example) ? 1 : 0);
        for (std::size_t i = 0; i < features; ++i) sums[i] += miss * inputs[i];
        sums[features] -= std::log1p(-std::abs(miss));
    }
    world.all_reduce(sums, tutti::sum);
    for (std::size_t i = 0; i < features; ++i) model.weights[i] -= sums[i] / batch;
    model.loss = sums[features] / batch;
    ++model.step;
}

/// A call can succeed on some ranks and fail on others, so all take the state of a rank that has got farthest.
void agree(tutti::communicator& world, state& model) {
    const int farthest = world.all_reduce(model.step, tutti::max);
    const int source = world.all_reduce(model.step == farthest ? world.rank() : world.size(), tutti::min);
    std::array copy{model};  // a broadcast that fails must not spoil the state
    world.broadcast(copy, source);
    model = copy[0];
}

/// Until the last step, or until the job has grown. Returns whether it has finished.
bool train(tutti::communicator& world, state& model, const std::vector<int>& kill_at) {
    agree(world, model);
    for (const int size = world.size(); model.step >= 0 && model.step < model.last_step;) {
        if (std::ranges::count(kill_at, model.step) > 0) static_cast<void>(std::raise(SIGKILL));
        train_one_step(world, model);
        world = world.grow();
        if (world.size() != size) return false;
    }
    return true;
}

/// It throws on a rank that may not go on. A further death shows in the next call.
void train_through_failures(tutti::communicator& world, state& model, const std::vector<int>& kill_at) {
    for (bool finished = false; !finished;) {
        try {
            finished = train(world, model, kill_at);
        } catch (const tutti::error& failure) {
            std::printf("%s\n", failure.what());
            world = world.shrink();
        }
        if (!finished && world.rank() == 0) std::printf("step %d: going on with %d ranks\n", model.step, world.size());
        static_cast<void>(std::fflush(stdout));
    }
}

}  // namespace

int main(int argc, char** argv) try {
    const std::vector<std::string> words(argv + 1, argv + argc);
    const bool joins = std::ranges::count(words, "join") > 0;
    auto world = joins ? tutti::join() : tutti::init();
    state model{.step = joins ? -1 : 0, .last_step = 100};
    std::vector<int> kill_at;
    for (const std::string& word : words) {
        const auto number = [&] { return std::stoi(word.substr(word.find_first_of("=:") + 1)); };
        if (word.starts_with("steps=")) model.last_step = number();
        if (word.starts_with(std::to_string(world.rank()) + ":")) kill_at.push_back(number());
    }
    train_through_failures(world, model, kill_at);
    if (model.step < 0) throw std::runtime_error("every rank that had the state has died");

    int right = 0;
    for (int example = examples; example < examples + held_out; ++example)
        right += (predict(model, inputs_of(example)) > 0.5) == label_of(example) ? 1 : 0;
    std::printf("finished on %d ranks with accuracy %.2f%%, first weight %.17g, loss %.17g\n", world.size(),
                100.0 * right / held_out, model.weights[0], model.loss);
} catch (const std::exception& failure) {
    static_cast<void>(std::fprintf(stderr, "%s\n", failure.what()));
    return 1;
}

// Fits a linear model, and keeps training when ranks die.
//
//   tutti run -n 4 --keep-going tutti-survive 0:20 2:50     rank 0 kills itself at step 20, and rank 2 at step 50
#include <algorithm>
#include <array>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <string>
#include <tutti/tutti.hpp>
#include <vector>

namespace {

constexpr int examples = 1000;
constexpr int steps = 100;
using vector3 = std::array<double, 3>;

/// All that a rank needs to go on. It changes only after a call has succeeded.
struct state {
    int step = 0;
    vector3 weights{};
    double loss = 0;
};

/// Stands for a data set from which every rank can load any example.
vector3 inputs_of(int example) { return {1, std::sin(example), std::cos(example)}; }
double dot(const vector3& a, const vector3& b) { return (a[0] * b[0]) + (a[1] * b[1]) + (a[2] * b[2]); }
double target_of(int example) { return dot({0.5, 2, -3}, inputs_of(example)); }

void train_one_step(tutti::communicator& world, state& model) {
    std::array<double, 4> sums{};  // the gradient and the loss; if the call fails, they hold anything
    // Shares follow from the present rank and size, so the survivors take over the examples of the dead.
    for (int example = world.rank(); example < examples; example += world.size()) {
        const vector3 inputs = inputs_of(example);
        const double miss = dot(model.weights, inputs) - target_of(example);
        for (std::size_t i = 0; i < inputs.size(); ++i) sums[i] += miss * inputs[i];
        sums[3] += miss * miss;
    }
    world.all_reduce(sums, tutti::sum);
    for (std::size_t i = 0; i < model.weights.size(); ++i) model.weights[i] -= 0.2 * sums[i] / examples;
    model.loss = sums[3] / examples;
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

}  // namespace

int main(int argc, char** argv) {
    const std::vector<std::string> kills(argv + 1, argv + argc);
    auto world = tutti::init();
    const std::string own_prefix = std::to_string(world.rank()) + ":";
    state model;
    for (;;) {
        try {
            agree(world, model);
            while (model.step < steps) {
                if (std::ranges::count(kills, own_prefix + std::to_string(model.step)) > 0)
                    static_cast<void>(std::raise(SIGKILL));
                train_one_step(world, model);
            }
            break;
        } catch (const tutti::error& failure) {
            std::printf("%s\n", failure.what());
            // It throws only on a rank that may not go on. A further death shows in the next call, and leads back here.
            world = world.shrink();
        }
    }
    std::printf("finished on %d ranks with weights %.17g %.17g %.17g, loss %g\n", world.size(), model.weights[0],
                model.weights[1], model.weights[2], model.loss);
}

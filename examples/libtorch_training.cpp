// Trains a libtorch model on several ranks, and compares it with one process that trains on the whole of each batch.
// docs/training.md says how to build it.
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>
#include <torch/utils.h>

#include <cstdio>
#include <tutti/libtorch.hpp>

namespace {

torch::nn::Sequential make_network() {
    torch::nn::Sequential layers(torch::nn::Linear(16, 256), torch::nn::Tanh(), torch::nn::Linear(256, 256),
                                 torch::nn::Tanh(), torch::nn::Linear(256, 1));
    return layers;
}

/// The mean over the batch, whose rows are the samples.
torch::Tensor loss_of(torch::nn::Sequential& model, const torch::Tensor& batch) {
    return (model->forward(batch) - batch.sin().mean(1, true)).square().mean();
}

torch::nn::Sequential train_together(tutti::communicator& world, const std::vector<torch::Tensor>& batches) {
    torch::manual_seed(static_cast<std::uint64_t>(world.rank()));
    torch::nn::Sequential model = make_network();
    torch::optim::SGD optimizer(model->parameters(), torch::optim::SGDOptions(0.01).momentum(0.9));

    tutti::broadcast_state(world, model);
    // Buckets as small as this model, so that the first goes out while the backward pass still runs.
    tutti::gradient_averager averager(world, model, {.bucket_bytes = 64 << 10});
    for (const torch::Tensor& batch : batches) {
        const torch::Tensor own = batch.tensor_split(world.size()).at(static_cast<std::size_t>(world.rank()));
        if (!averager.begin_step(static_cast<std::uint64_t>(own.size(0)))) break;
        optimizer.zero_grad();
        loss_of(model, own).backward();
        if (averager.finish_step().finite) optimizer.step();
    }
    tutti::check_replicas(world, model);
    return model;
}

torch::nn::Sequential train_alone(const std::vector<torch::Tensor>& batches) {
    torch::manual_seed(0);
    torch::nn::Sequential model = make_network();
    torch::optim::SGD optimizer(model->parameters(), torch::optim::SGDOptions(0.01).momentum(0.9));
    for (const torch::Tensor& batch : batches) {
        optimizer.zero_grad();
        loss_of(model, batch).backward();
        optimizer.step();
    }
    return model;
}

}  // namespace

int main() {
    auto world = tutti::init();
    torch::manual_seed(1);
    const std::vector<torch::Tensor> batches = torch::randn({3000, 16}).split(64);
    torch::nn::Sequential together = train_together(world, batches);
    if (world.rank() != 0) return 0;

    const std::vector<torch::Tensor> got = together->parameters();
    const std::vector<torch::Tensor> wanted = train_alone(batches)->parameters();
    torch::Tensor distance = torch::zeros({});
    for (std::size_t i = 0; i < got.size(); ++i) distance = distance.maximum((got[i] - wanted[i]).abs().max());
    std::printf("%d ranks reached a loss of %.4f, with weights within %.1e of one process's\n", world.size(),
                loss_of(together, batches[0]).item<double>(), distance.item<double>());
    return distance.item<double>() < 1e-5 ? 0 : 1;
}

// The cases of check_libtorch.py. They take three ranks.
#include <tutti/libtorch.hpp>
// The header above comes first, to show that it brings all that it needs.
#include <ATen/ops/cat.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/embedding.h>
#include <torch/nn/module.h>
#include <torch/optim/sgd.h>
#include <torch/utils.h>

#include <barrier>
#include <chrono>
#include <cstdio>
#include <future>
#include <source_location>
#include <string>
#include <thread>
#include <tutti/nccl.hpp>

#include "engine/handshake_transport.hpp"

namespace libtorch_cases {
namespace {

using torch::Tensor;
using tutti::communicator;
using tutti::detail::concat;

void expect(bool holds, std::source_location where = std::source_location::current()) {
    if (!holds) throw std::logic_error(concat("the claim in line ", where.line(), " is false"));
}

void expect_refusal(const std::function<void()>& call, std::string_view words) {
    try {
        call();
    } catch (const tutti::error& failure) {
        if (std::string_view(failure.what()).find(words) != std::string_view::npos) return;
        throw;
    }
    throw std::logic_error(concat("no error said: ", words));
}

Tensor leaf(at::IntArrayRef sizes, at::ScalarType type = torch::kFloat) {
    return torch::ones(sizes, type).requires_grad_();
}

bool all_are(const Tensor& tensor, double value) { return tensor.eq(value).all().item<bool>(); }

/// Has each kind of parameter that needs care. Its samples are images of 2 x 3 x 3, and 0 to 6 come in that order.
struct network : torch::nn::Module {
    network() {
        torch::manual_seed(0);
        const auto make = [&](const char* name, at::IntArrayRef sizes, bool trained = true) {
            return register_parameter(name, torch::randn(sizes, torch::kDouble), trained);
        };
        filters = make("filters", {4, 2, 2, 2});
        filters.set_data(filters.contiguous(at::MemoryFormat::ChannelsLast));
        frozen = make("frozen", {16}, false);
        tied = make("tied", {16, 16});
        register_parameter("tied_again", tied);
        left = make("left", {8});
        right = make("right", {8});
        seldom = make("seldom", {16});
        never = make("never", {3});
    }

    /// The sum over the samples. Only sample 0 uses `seldom`, and only if `branches`.
    [[nodiscard]] Tensor loss(const Tensor& images, std::int64_t first, std::int64_t end, bool branches) const {
        Tensor hidden = at::conv2d(images.slice(0, first, end), filters).flatten(1) * frozen;
        hidden = (hidden.matmul(tied) + at::cat({left, right})).tanh().matmul(tied.t());
        const Tensor total = hidden.square().sum() / 100;
        return branches && first == 0 ? total + (hidden[0] * seldom).sum() : total;
    }

    Tensor filters, frozen, tied, left, right, seldom, never;
};

/// Rank 0 has five samples, in `passes` backward passes, rank 1 has two, and rank 2 has none.
void train_like_one_process(communicator& world, bool set_to_none, std::int64_t passes, bool sharded) {
    const network model;
    const network alone;
    const Tensor data = torch::randn({6, 7, 2, 3, 3}, torch::kDouble);
    const auto options = torch::optim::SGDOptions(0.01).momentum(0.9).weight_decay(0.1);
    torch::optim::SGD optimizer(model.parameters(), options);
    torch::optim::SGD own_optimizer(alone.parameters(), options);
    tutti::gradient_averager averager(world, model.parameters(),
                                      {.sharded = sharded, .summed = true, .bucket_bytes = 128});
    for (std::int64_t step = 0; step < data.size(0); ++step) {
        const bool branches = step % 3 == 1;
        own_optimizer.zero_grad(set_to_none);
        (alone.loss(data[step], 0, 7, branches) / 7).backward();
        own_optimizer.step();

        optimizer.zero_grad(set_to_none);
        std::int64_t first = world.rank() == 0 ? 0 : 5;
        const std::int64_t end = world.rank() == 1 ? 7 : 5;
        for (; world.rank() == 0 && first + 1 < passes; ++first) {
            averager.accumulate(1);
            model.loss(data[step], first, first + 1, branches).backward();
        }
        expect(averager.begin_step(static_cast<std::uint64_t>(end - first)));
        if (first < end) model.loss(data[step], first, end, branches).backward();
        expect(averager.finish_step().unused ==
               (branches ? std::vector<std::size_t>{1, 3, 7} : std::vector<std::size_t>{1, 3, 6, 7}));
        optimizer.step();
        averager.gather_parameters(model);
    }
    expect(!model.never.grad().defined());
    for (std::size_t i = 0; i < 8; ++i) expect(model.parameters()[i].allclose(alone.parameters()[i], 0, 1e-12));
    tutti::check_replicas(world, model);
}

void matches_one_process(communicator& world) {
    for (const bool set_to_none : {true, false}) {
        for (const std::int64_t passes : {1, 3}) train_like_one_process(world, set_to_none, passes, false);
    }
    train_like_one_process(world, true, 3, true);
}

void leaves_old_gradients_alone(communicator& world) {
    const std::vector<Tensor> weights{leaf({100}, torch::kBFloat16), leaf({100}), leaf({100}, torch::kHalf)};
    tutti::gradient_averager averager(world, weights);
    std::vector<Tensor> old;
    for (int step = 0; step < 3; ++step) {
        expect(averager.begin_step(1));
        for (const Tensor& each : weights) {
            if (world.rank() >= step) (each * 3).sum().backward();
        }
        averager.finish_step();
        for (const Tensor& each : weights) {
            expect(each.grad().dtype() == each.dtype() && all_are(each.grad(), 3 - step));
            old.push_back(each.grad().fill_(7));
            each.mutable_grad().reset();
        }
    }
    for (const Tensor& each : old) expect(all_are(each, 7));
}

/// The first layer's gradient is held back until the last one's has travelled, which no frozen layer delays.
void overlaps_the_backward_pass(communicator& /*world*/) {
    test::handshake_transport::shared_state shared;
    const auto carried = [&] {
        const std::lock_guard lock(shared.mutex);
        return shared.carried;
    };
    std::barrier both(2);
    const auto train = [&](int rank) {
        tutti::basic_communicator<test::handshake_transport> pair(test::handshake_transport(shared, rank, 2));
        const Tensor first = leaf({4});
        const Tensor last = leaf({4});
        tutti::gradient_averager averager(pair, {first, last, torch::ones({1})}, {.bucket_bytes = 16});
        expect(averager.begin_step(1));
        both.arrive_and_wait();
        const int before = carried();
        both.arrive_and_wait();
        first.register_hook([&](const Tensor& /*gradient*/) {
            for (const tutti::detail::deadline limit(std::chrono::seconds(20)); carried() == before;) {
                expect(!limit.passed());
                std::this_thread::yield();
            }
        });
        (first.exp() * last).sum().backward();
        averager.finish_step();
    };
    auto other = std::async(std::launch::async, train, 1);
    train(0);
    other.get();
}

void takes_gradients_however_they_lie(communicator& world) {
    const Tensor matrix = leaf({2, 3});
    const Tensor a = leaf({4});
    const Tensor b = leaf({4});
    const Tensor wanted = torch::arange(6.0).view({2, 3});
    tutti::gradient_averager averager(world, {matrix, a, b});
    expect(averager.begin_step(1));
    if (world.rank() == 1) matrix.mutable_grad() = torch::zeros({3, 2}).t();
    (matrix * wanted).sum().backward();
    a.mutable_grad() = torch::full({4}, 1.5 * world.rank());
    b.mutable_grad() = a.grad().view({4});
    averager.ready(1);
    averager.ready(2);
    const double norm = averager.finish_step({.max_norm = 1}).norm;
    expect(std::abs((norm * norm) - 73) < 1e-9 && matrix.grad().allclose(wanted / norm));
    for (const Tensor& each : {a, b}) expect(each.grad().allclose(torch::full({4}, 1.5 / norm)));
}

void averages_a_modules_state(communicator& world) {
    const auto model = std::make_shared<network>();
    const Tensor running = model->register_buffer("running", torch::full({3}, world.rank(), torch::kBFloat16));
    const Tensor batches = model->register_buffer("batches", torch::full({}, world.rank(), torch::kLong));
    const Tensor mask = model->register_buffer("mask", torch::full({3}, world.rank() == 2, torch::kBool));
    expect_refusal([&] { tutti::check_replicas(world, model); }, "tensor 8 is the first with other bits");
    tutti::broadcast_state(world, model, 2);
    expect(all_are(running, 2) && all_are(batches, 2) && all_are(mask, 1));
    tutti::check_replicas(world, model->buffers());

    expect_refusal([&] { tutti::parameter_averager(world, model->buffers(), {}); }, "tensor 1 holds int64");
    tutti::parameter_averager averager(world, model, {});
    const Tensor old = model->filters.detach().fill_(7);
    model->filters.set_data(torch::full_like(old, world.rank()));
    running.fill_(2 * world.rank());
    batches.fill_(world.rank());
    averager.step(1);
    expect(all_are(model->filters, 1) && all_are(running, 2) && all_are(batches, world.rank()) && all_are(old, 7));
}

void refuses_wrong_lists(communicator& world) {
    const Tensor weight = leaf({2, 2, 2, 2});
    const auto refused = [&](const Tensor& listed, std::string_view words) {
        expect_refusal([&] { tutti::gradient_averager(world, {listed}); }, words);
    };
    refused(weight.detach(), "List the parameters themselves");
    refused(weight * 2, "tensor 0 is computed from others");
    refused(torch::ones({4, 4}).slice(1, 0, 2).requires_grad_(), "has gaps or repeats");
    refused(torch::ones({4}, torch::kMeta).requires_grad_(), "on the device meta");
    if (world.rank() == 1) weight.set_data(weight.contiguous(at::MemoryFormat::ChannelsLast));
    refused(weight, "rank 1: tensor 0 has another shape, type or memory format");
}

void refuses_wrong_loops(communicator& world) {
    using averager = tutti::gradient_averager;
    Tensor weight;
    Tensor frozen;
    const auto backward = [&] { weight.square().sum().backward(); };
    const auto refused = [&](const std::function<void(averager&)>& mistake, std::string_view words) {
        weight = leaf({2, 2});
        frozen = torch::ones({1});
        communicator own = world.split(world.rank(), 0);
        averager gradients(own, {weight, frozen});
        expect_refusal([&] { mistake(gradients); }, words);
    };
    const auto refused_in_step = [&](const std::function<void()>& mistake, std::string_view words) {
        refused(
            [&](averager& gradients) {
                expect(gradients.begin_step(1));
                mistake();
                gradients.finish_step();
            },
            words);
    };
    const char* const changed = "was changed between backward and finish_step";
    refused([&](averager& /*gradients*/) { backward(); }, "outside a step");
    refused_in_step([&] { backward(), backward(); }, "marked ready twice");
    refused_in_step([&] { backward(), weight.mutable_grad().reset(); }, changed);
    refused_in_step([&] { backward(), weight.grad().clamp_(-1, 1); }, changed);
    refused_in_step([&] { backward(), weight.detach().sub_(1); }, changed);
    refused_in_step([&] { frozen.requires_grad_(), backward(); }, "tensor 1 was frozen");
    refused_in_step([&] { weight.set_data(weight.to(torch::kDouble)), backward(); }, "has changed its size, type");
    refused_in_step([&] { at::embedding(weight, torch::zeros({1}, torch::kLong), -1, false, true).sum().backward(); },
                    "sparse gradient");
    for (const bool set_to_none : {true, false}) {
        refused(
            [&](averager& gradients) {
                gradients.accumulate(1);
                backward();
                expect(gradients.begin_step(1));
                torch::optim::SGD({weight}, 1).zero_grad(set_to_none);
                backward();
            },
            changed);
    }
    refused(
        [&](averager& gradients) {
            weight.register_hook([&](const Tensor& /*gradient*/) { gradients.ready(0); });
            expect(gradients.begin_step(1));
            backward();
        },
        "marked ready twice");

    weight = leaf({1});
    averager gradients(world, {weight});
    expect(gradients.begin_step(1));
    weight.mutable_grad() = torch::full({1}, 1.0 * world.rank());
    expect_refusal([&] { gradients.finish_step(); }, "but no rank marked it");
}

void hands_its_hooks_on(communicator& world) {
    const Tensor weight = leaf({1});
    {
        tutti::gradient_averager averager(world, {weight});
        averager = tutti::gradient_averager(world, {weight});
        expect(averager.begin_step(1));
        (weight * world.rank()).backward();
        expect(averager.finish_step().norm == 1);
    }
    weight.backward();
    expect(all_are(weight.grad(), 2));
}

/// Compiled, and never run.
[[maybe_unused]] void on_a_gpu(tutti::nccl::communicator& gpu, network& model, tutti::stream_handle stream) {
    tutti::broadcast_state(gpu, model, stream);
    tutti::gradient_averager(gpu, model, stream).gather_parameters(model);
    tutti::check_replicas(gpu, model.buffers(), stream);
}

}  // namespace
}  // namespace libtorch_cases

int main() {
    using namespace libtorch_cases;
    auto world = tutti::init();
    for (const auto run :
         {matches_one_process, leaves_old_gradients_alone, overlaps_the_backward_pass, takes_gradients_however_they_lie,
          averages_a_modules_state, refuses_wrong_lists, refuses_wrong_loops, hands_its_hooks_on}) {
        communicator own = world.split(0, 0);
        run(own);
    }
    std::puts("all cases passed");
}

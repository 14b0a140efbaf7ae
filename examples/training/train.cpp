// The command line and the epochs of the training example. trainer.hpp has the steps.
#include <CLI/CLI.hpp>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <tutti/training.hpp>

#include "dataset.hpp"
#include "trainer.hpp"

namespace {

using training::seconds;

struct settings {
    std::string folder;
    std::size_t generated = 0;
    std::size_t epochs = 5;
    std::size_t batch = 256;
    float rate = 0.05F;
    tutti::gradient_options wire;
    std::optional<tutti::averaging_periods> periods;
    double target = 0;  ///< in percent; 0 for none
    std::size_t test_every = 32;
};

/// Where no folder is named, Debian's is used if every rank has it.
std::string choose_folder(tutti::communicator& world, const settings& chosen) {
    constexpr const char* debian_folder = "/usr/share/datasets/fashion-mnist";
    if (!chosen.folder.empty() || chosen.generated > 0) return chosen.folder;
    return world.all_reduce(std::filesystem::is_directory(debian_folder), tutti::min) ? debian_folder : "";
}

/// Returns false if it misses its target. The times leave testing out.
bool run_epochs(tutti::communicator& world, const training::dataset& data, const settings& chosen) {
    training::trainer learner(world, data, chosen.wire, chosen.periods);
    const bool speaks = world.rank() == 0;
    const std::size_t steps = (data.train.size() + chosen.batch - 1) / chosen.batch;
    seconds elapsed{};
    std::size_t taken = 0;
    for (std::size_t epoch = 0; epoch < chosen.epochs; ++epoch) {
        const tutti::sample_shard own(data.train.size(), world.rank(), world.size(), {.seed = 2, .epoch = epoch});
        double loss = 0;
        double accuracy = 0;
        for (std::size_t step = 0; step < steps; ++step) {
            const float progress = static_cast<float>(taken++) / static_cast<float>(steps * chosen.epochs);
            const bool tests = step + 1 == steps || (chosen.target > 0 && (step + 1) % chosen.test_every == 0);
            training::timed(elapsed, [&] {
                loss += learner.step(own.batch(step, chosen.batch), chosen.rate * (1 - progress));
                if (tests) learner.catch_up();
            });
            if (!tests) continue;
            accuracy = 100 * learner.test_accuracy();
            if (chosen.target == 0 || accuracy < chosen.target) continue;
            const double share = 100 * (learner.time_communicating() / elapsed);
            if (speaks) {
                std::printf("reached %.2f%% after %zu steps in %.2f s  communicating %.1f%%\n", accuracy, taken,
                            elapsed.count(), share);
            }
            return true;
        }
        loss = world.all_reduce(loss, tutti::sum) / static_cast<double>(data.train.size());
        const double share = 100 * (learner.time_communicating() / elapsed);
        if (!speaks) continue;
        std::printf("epoch %zu/%zu  loss %.5f  test accuracy %.2f%%  %.1f s  communicating %.1f%%\n", epoch + 1,
                    chosen.epochs, loss, accuracy, elapsed.count(), share);
        static_cast<void>(std::fflush(stdout));
    }
    if (speaks && chosen.target > 0) std::printf("missed %.2f%% in %zu steps\n", chosen.target, taken);
    static_cast<void>(std::fflush(stdout));
    world.barrier();  // a launcher ends all ranks once one has failed
    return chosen.target == 0;
}

bool train(const settings& chosen) {
    auto world = tutti::init();
    const std::string folder = choose_folder(world, chosen);
    const training::dataset data = folder.empty() ? training::generate(chosen.generated > 0 ? chosen.generated : 12'000)
                                                  : training::read_idx_folder(folder);
    if (world.rank() == 0) {
        std::printf("ranks %d, batch %zu, %zu images from %s\n", world.size(), chosen.batch, data.train.size(),
                    folder.empty() ? "a generator, not Fashion-MNIST" : folder.c_str());
    }
    return run_epochs(world, data, chosen);
}

void add_averaging_options(CLI::App& app, settings& chosen) {
    const auto periods = [&]() -> tutti::averaging_periods& {
        return chosen.periods ? *chosen.periods : chosen.periods.emplace();
    };
    CLI::Option* local = app.add_option_function<std::uint32_t>(
        "--average-parameters", [=](std::uint32_t steps) { periods().world = steps; },
        "Take local steps, and average the parameters of all ranks after this many");
    app.add_option_function<std::uint32_t>(
           "--host-period", [=](std::uint32_t steps) { periods().host = steps; }, "And those of a host after this many")
        ->needs(local);
    app.add_option_function<std::uint32_t>(
           "--island-period", [=](std::uint32_t steps) { periods().island = steps; }, "And those of an NVLink island")
        ->needs(local);

    static const std::map<std::string, tutti::wire_format> formats{{"float32", tutti::wire_format::float32},
                                                                   {"bfloat16", tutti::wire_format::bfloat16},
                                                                   {"float16", tutti::wire_format::float16}};
    CLI::Option* wire = app.add_option_function<std::string>(
        "--wire", [&](const std::string& name) { chosen.wire.wire = formats.at(name); }, "What gradients travel as");
    wire->check(CLI::IsMember(formats))->excludes(local);
    app.add_flag("--only-between-hosts", chosen.wire.only_between_hosts, "Keep float32 inside a host")->needs(wire);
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
    app.add_option("--rate", chosen.rate, "The first learning rate, which falls in a straight line")
        ->capture_default_str();
    add_averaging_options(app, chosen);
    CLI::Option* target = app.add_option("--target", chosen.target, "Stop at this test accuracy, in percent");
    app.add_option("--test-every", chosen.test_every, "The steps between tests for the target")
        ->check(CLI::Range(1, 1'000'000))
        ->capture_default_str()
        ->needs(target);
    CLI11_PARSE(app, argc, argv);
    const bool sensible_rate = chosen.rate > 0 && std::isfinite(chosen.rate);
    if (!sensible_rate) throw std::invalid_argument("--rate must be a number above 0");
    const bool sensible_target = target->count() == 0 || (chosen.target > 0 && chosen.target <= 100);
    if (!sensible_target) throw std::invalid_argument("--target must be above 0, and at most 100");
    return train(chosen) ? 0 : 1;
} catch (const std::exception& failure) {
    static_cast<void>(std::fprintf(stderr, "%s\n", failure.what()));
    return 1;
}

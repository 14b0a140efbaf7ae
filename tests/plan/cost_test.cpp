#include <tutti/nccl/planner.hpp>
#include <tutti/nccl/stream_cursor.hpp>
#include <tutti/plan/report.hpp>
#include <tutti/plan/synthetic_job.hpp>

#include "plan/groups.hpp"
#include "support/catch.hpp"
#include "topology/samples.hpp"

using namespace tutti::detail;

namespace {

/// Two fully linked quads with one more link from each GPU to the other quad, numbered so that rank order is no ring.
/// The links of one cycle through all eight are doubled.
std::string cube_mesh() {
    constexpr std::array corner{0, 5, 2, 7, 4, 1, 6, 3};
    constexpr std::array next_on_cycle{1, 2, 3, 7, 0, 4, 5, 6};
    std::string text = "GPU0 GPU1 GPU2 GPU3 GPU4 GPU5 GPU6 GPU7";
    for (std::size_t row = 0; row < 8; ++row) {
        text += concat("\nGPU", row);
        for (const int other : corner) {
            const int own = corner.at(row);
            const bool doubled = next_on_cycle.at(static_cast<std::size_t>(own)) == other ||
                                 next_on_cycle.at(static_cast<std::size_t>(other)) == own;
            const bool linked = own / 4 == other / 4 || own % 4 == other % 4;
            text += own == other ? " X" : concat(linked ? concat(" NV", doubled ? 2 : 1) : " SYS");
        }
    }
    return text + "\n";
}

/// A large all-reduce in GPU memory.
struct gpu_plan {
    gpu_plan(const std::string& matrix, const std::vector<int>& ranks, const std::string& algorithm = "auto")
        : world(synthetic_job(read_matrix(matrix, "matrix"), ranks)),
          costs(world),
          choices(world, costs, {.algorithm = algorithm}),
          shown(explain(choices, costs, call_on("all_reduce", bytes, 4, world.size))) {}

    [[nodiscard]] traffic on(link_kind kind) const { return shown.by_link.at(static_cast<std::size_t>(kind)); }
    [[nodiscard]] double gigabytes_a_second(std::uint64_t moved) const {
        return static_cast<double>(moved) * 1000 / static_cast<double>(shown.chosen.time);
    }

    static constexpr std::size_t bytes = 1024 * mebibyte;
    group_shape world;
    device_cost_model costs;
    chooser choices;
    explanation shown;
};

}  // namespace

TEST_CASE("rings and trees and hypercubes stay on the NVLinks of a cube mesh") {
    for (const char* algorithm : {"ring", "tree", "recursive_halving"}) {
        const gpu_plan plan(cube_mesh(), {8}, algorithm);
        CAPTURE(algorithm);
        CHECK(plan.on(link_kind::nvlink).in_all == 14 * gpu_plan::bytes);
        CHECK(plan.on(link_kind::pcie).in_all == 0);
    }
    CHECK(gpu_plan(cube_mesh(), {8}, "two_step").on(link_kind::pcie).in_all > 0);
}

TEST_CASE("a ring of tutti's takes the doubled NVLinks, and NCCL's rings take all six") {
    const gpu_plan plan(cube_mesh(), {8}, "ring");
    const std::uint64_t moved = plan.on(link_kind::nvlink).on_busiest;
    CHECK(plan.gigabytes_a_second(moved) < 2 * 25 * 0.8);
    CHECK(plan.gigabytes_a_second(moved) > 2 * 25 * 0.8 * 0.95);  // the rest goes on launches
    const picoseconds by_nccl = nccl_cost_model(plan.world).time(plan.shown.call);
    CHECK(std::abs((static_cast<double>(moved) * 1000 / static_cast<double>(by_nccl)) - (6 * 25 * 0.8)) < 0.5);
}

TEST_CASE("pairs of GPUs reduce over their NVLinks before anything takes a slower link") {
    const gpu_plan plan(test::grouped_matrix(8, 2, "NV12"), {8, 8, 8});
    CHECK(plan.shown.chosen.how.depth == 3);
    CHECK(plan.on(link_kind::nvlink).in_all == 24 * gpu_plan::bytes);
    CHECK(std::abs((static_cast<double>(plan.on(link_kind::network).on_busiest) / gpu_plan::bytes) - (4.0 / 3)) < 1e-6);
}

TEST_CASE("ranks that share a network card share its speed") {
    const gpu_plan plan(test::grouped_matrix(4, 4, "NV6"), {4, 4}, "one_step+ring");
    CHECK(std::abs(plan.gigabytes_a_second(gpu_plan::bytes) - (12.5 * 0.9)) < 0.5);
}

TEST_CASE("GPUs on a switch keep their speed, however many there are") {
    for (const int gpus : {8, 9, 16, 72}) {
        const gpu_plan plan(test::grouped_matrix(gpus, gpus, "NV6"), {gpus}, "two_step");
        const double speed = plan.gigabytes_a_second(plan.on(link_kind::nvlink).on_busiest);
        CAPTURE(gpus, speed);
        CHECK((speed < 6 * 25 * 0.8 && speed > 6 * 25 * 0.8 * 0.9));
    }
}

TEST_CASE("16-bit floats on GPUs use the island level, and add in float32 at each level inside a host") {
    for (const std::vector<int>& ranks : {std::vector{8}, std::vector{8, 8}}) {
        device_planner plans(synthetic_job(read_matrix(test::grouped_matrix(8, 4, "NV6"), "matrix"), ranks), {}, {});
        call_shape call = call_on("all_reduce", 64 * mebibyte, 2, plans.shape().size);
        call.order = arithmetic::narrow;
        const method how = plans.choices().choose(call, call.block_bytes).how;
        CHECK(how.depth == ranks.size() + 1);
        CHECK((how.levels[0]->keeps_rank_order && how.levels[1]->keeps_rank_order));
    }
}

TEST_CASE("no collective on GPUs needs more than 256 MiB of scratch space") {
    const machine host = read_matrix(test::grouped_matrix(8, 4, "NV6"), "matrix");
    for (const std::size_t hosts : {1U, 3U, 64U}) {
        for (const char* algorithm : {"hierarchical", "one_step", "two_step", "ring", "tree"}) {
            device_planner plans(synthetic_job(host, std::vector(hosts, 8)), {}, {.algorithm = algorithm});
            for (const char* collective : {"all_reduce", "reduce", "reduce_scatter", "all_to_all"}) {
                call_shape call = call_on(collective, 65'536 * mebibyte, 4, plans.shape().size);
                call.in_place = true;
                CAPTURE(hosts, algorithm, collective);
                CHECK(stream_cursor::bytes_for(*plans.plan_for(call).on_stream) <= 256 * mebibyte);
            }
        }
    }
}

TEST_CASE("the traffic of a very large all-to-all is worked out from some of its hosts") {
    const group_shape world = test::on_hosts(512, 8);
    planner plans(world, {});
    const explanation shown = explain(plans.choices(), plans.costs(), call_on("all_to_all", 4096 * kibibyte, 4, 4096));
    const traffic sent = shown.by_link.at(static_cast<std::size_t>(link_kind::network));
    CHECK(sent.on_busiest == kibibyte * 8 * 4088);
    CHECK(sent.in_all == 512 * sent.on_busiest);
}

TEST_CASE("a sample of a large job is priced like the whole of it") {
    for (const char* algorithm : {"ring", "two_step", "one_step+ring"}) {
        const group_shape world = test::on_hosts(6, 40);
        planner plans(world, {.algorithm = algorithm});
        const explanation shown =
            explain(plans.choices(), plans.costs(), call_on("all_reduce", 8192 * mebibyte, 4, 240));
        const std::uint64_t sent = shown.by_link.at(static_cast<std::size_t>(link_kind::network)).on_busiest;
        const double on_the_wire = static_cast<double>(sent) / 1250 * microsecond;
        CAPTURE(algorithm, on_the_wire, shown.chosen.time);
        CHECK(static_cast<double>(shown.chosen.time) > 0.99 * on_the_wire);
        if (algorithm == std::string_view("two_step"))
            CHECK(static_cast<double>(shown.chosen.time) < 1.1 * on_the_wire);
    }
}

TEST_CASE("a large job of cube meshes keeps to NVLink inside each host") {
    machine host = read_matrix(cube_mesh(), "matrix");
    for (const int gpu : gpus_of(host)) host.parts.push_back({part_kind::network_card, host.at(gpu).parent, gpu});
    const group_shape world = synthetic_job(host, std::vector(128, 8));
    const device_cost_model costs(world);
    const call_shape call = call_on("all_reduce", 256 * mebibyte, 4, world.size);
    const choice chosen = chooser(world, costs, {}).choose(call, call.block_bytes);
    CHECK(chosen.how.depth == 2);
    CHECK(chosen.how.levels[0]->name == "ring");
}

TEST_CASE("MPI is priced by what carries it: a host's memory, RDMA or TCP") {
    const auto small_call = [](std::string_view network, const std::vector<int>& ranks, bandwidth port) {
        machine host;
        host.parts.push_back({.kind = part_kind::network_card, .parent = 0, .port = port});
        group_shape world = synthetic_job(host, ranks, false);
        world.network = network;
        return planner(world, {}).choices().choose(call_on("all_reduce", 8, 4, world.size), 8).time;
    };
    CHECK(10 * small_call("mpi", {2}, 1250) < small_call("tcp", {2}, 1250));
    CHECK(4 * small_call("mpi", {1, 1}, 12'500) < small_call("tcp", {1, 1}, 12'500));
    CHECK(small_call("mpi", {1, 1}, 12'500) > small_call("mpi", {2}, 12'500));
    CHECK(small_call("mpi", {1, 1}, 1250) > small_call("tcp", {1, 1}, 1250));
}

TEST_CASE("a time too long to count is not taken for a short one") {
    CHECK(scaled(std::uint64_t{1} << 40, std::uint64_t{1} << 40, 2) > scaled(1'000'000, microsecond * 1000, 1));
}

TEST_CASE("sizes and times are written with three digits") {
    CHECK(name_bytes(1023) == "1023 B");
    CHECK(name_bytes(25 * mebibyte) == "25 MiB");
    CHECK(name_time(longest_time) == "over 6 days");
    CHECK(name_bytes(1075) == "1.05 KiB");
    CHECK(name_time(12'345'678) == "12.3 us");
    CHECK(name_time(1'999'900'000) == "2 ms");
}

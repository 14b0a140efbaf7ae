// What training refuses, and how it fails.
#include <cmath>
#include <tutti/compose.hpp>
#include <tutti/training/group_set.hpp>

#include "training/fixture.hpp"

namespace test::training {
namespace {

void steps_refuse_misuse(const fixture& at) {
    const auto refused = [&](const std::function<void()>& call, std::string_view words) {
        expect_error(call, words, {at.rank()});
    };
    const tensors gradients(at, {{static_cast<float>(at.rank())}, {1, 2}});
    auto averager = gradients.as_gradients({.bucket_bytes = 4});
    refused([&] { averager.ready(0); }, "tensor 0 is marked ready outside a step");
    refused([&] { averager.finish_step(); }, "no step to finish");
    refused([&] { averager.accumulate(static_cast<std::uint64_t>(-1)); }, "was it negative?");
    refused([&] { tensors(at, {{1}}).gather_by(averager); }, "1 tensors of parameters for 2");
    refused([&] { tensors(at, {{1}, {2}}).gather_by(averager); }, "tensor 1 has 1 parameters for 2");
    refused([&] { gradients.broadcast(2); }, "the root is 2");
    const tensors scale(at, {{4}});

    EXPECT(averager.begin_step(1));
    averager.ready(0);
    refused([&] { averager.ready(0); }, "tensor 0 is marked ready twice");
    refused([&] { averager.ready(2); }, "there is no tensor 2");
    refused([&] { static_cast<void>(averager.shard(2)); }, "there is no tensor 2");
    refused([&] { static_cast<void>(averager.begin_step(1)); }, "begin_step is called inside a step");
    refused([&] { averager.accumulate(1); }, "accumulate is called inside a step");
    refused([&] { gradients.gather_by(averager); }, "gather_parameters is called inside a step");
    refused([&] { averager.finish_step({.max_norm = NAN}); }, "`max_norm` must be 0 or more");
    refused([&] { averager.finish_step({.loss_scale = 0}); }, "`loss_scale` must be finite");
    EXPECT(averager.finish_step({.device_loss_scale = scale.start_of(0)}).unused == std::vector<std::size_t>{1});
    EXPECT(gradients.read() == model{{0.125F}, {1, 2}});

    auto rounds = gradients.as_parameters({.when_out = tutti::out_of_data::end_epoch});
    if (at.rank() == 1) {
        EXPECT(!rounds.step(1));
        refused([&] { rounds.step(1); }, "after the epoch has ended");
    }
    rounds.finish_epoch();
}

void ranks_must_agree(const fixture& at) {
    const bool odd = at.rank() == 1;
    const auto blamed = [](const std::function<void()>& call, const char* words) {
        expect_error(call, concat("rank 1: ", words), {1});
    };
    const tensors usual(at, {{1}, {2, 3}});
    const tensors longer(at, {{1}, values(odd ? 3 : 2)});
    const tensors fewer(at, odd ? model{{1}} : model{{1}, {2, 3}});
    blamed([&] { static_cast<void>(longer.as_gradients()); }, "tensor 1 has 3 values, and not 2");
    blamed([&] { static_cast<void>(fewer.as_parameters({})); }, "the number of tensors is 1, and not 2");
    blamed([&] { static_cast<void>(usual.as_gradients({.sharded = odd})); }, "`sharded` differs");
    blamed([&] { static_cast<void>(usual.as_parameters({.world = odd ? 2U : 3U})); }, "`world` differs");
    blamed([&] { usual.broadcast(odd ? 1 : 0); }, "`root` differs");
    blamed([&] { longer.check(); }, "tensor 1 has 3 values");

    auto averager = usual.as_gradients();
    blamed([&] { whole_step(averager, 2, 1, {.loss_scale = odd ? 2.0F : 4.0F}); }, "`loss_scale` differs");
    blamed([&] { static_cast<void>(averager.begin_step(1)); }, "`loss_scale` differs");
}

}  // namespace

TEST_CASE("a rank with another value behind device_loss_scale is named", "[training][gpu]") {
    with_fixtures(GENERATE(place::host, place::gpu), processes(3), [](const fixture& at) {
        const tensors gradients(at, {{1}});
        const tensors scale(at, {{at.rank() == 1 ? 2.0F : 4.0F}});
        auto averager = gradients.as_gradients();
        expect_error([&] { whole_step(averager, 1, 1, {.device_loss_scale = scale.start_of(0)}); },
                     "`device_loss_scale`", {1});
    });
}

TEST_CASE("misuse of a training step is refused, and changes nothing", "[training][gpu]") {
    with_fixtures(GENERATE(place::host, place::gpu), processes(2), steps_refuse_misuse);
}

TEST_CASE("ranks that list other tensors or settings are named", "[training][gpu]") {
    with_fixtures(GENERATE(place::host, place::gpu), processes(3), ranks_must_agree);
}

TEST_CASE("tensors that overlap or lie in the wrong memory are refused, and so is a capture", "[training][gpu]") {
    with_fixtures(place::gpu, processes(1), [](const fixture& at) {
        values on_host(4);
        const std::span all(on_host);
        expect_error([&] { tutti::gradient_averager(at.world, {all, all.last(1)}); }, "tensors 0 and 1 overlap", {0});
        expect_error([&] { tutti::parameter_averager(*at.gpu, {tutti::device_span(all.data(), 4)}, at.stream, {}); },
                     "tensor 0 is host memory", {0});
        const tensors gradients(at, {{1}});
        auto averager = gradients.as_gradients();
        EXPECT(averager.begin_step(1));
        expect_error([&] { averager.finish_step({.device_loss_scale = all.data()}); }, "is host memory", {0});
        expect_error([&] { gpu::capture(at.stream, [&] { averager.ready(0); }); }, "cannot be captured", {0});
    });
}

TEST_CASE("levels are refused where hosts are known but cannot be split off", "[training]") {
    handshake_transport::shared_state shared_state;
    on_ranks(threads(3), [&](communicator& native) {
        auto world = tutti::compose(native.split(native.rank() / 2, 0),
                                    own_communicator(handshake_transport(shared_state, native.rank(), 3)));
        values own{static_cast<float>(world.rank())};
        const tutti::gradient_options narrow{.wire = tutti::wire_format::bfloat16, .only_between_hosts = true};
        expect_error([&] { tutti::gradient_averager(world, {own}, narrow); }, "can be split", {world.rank()});
        expect_error([&] { tutti::parameter_averager(world, {own}, {.host = 1}); }, "can be split", {world.rank()});
        tutti::gradient_averager averager(world, {own});
        EXPECT(whole_step(averager, 1, 1).norm == 1);
    });
}

TEST_CASE("a rank that dies in a step is named by its number in the world, and the rest can go on", "[training]") {
    const place kind = GENERATE(place::host, place::gpu);
    with_fixtures(kind, hosts({0, 0, 1, 1}), [](const fixture& at) {
        values own{static_cast<float>(at.rank())};
        const tensors gradients(at, {own});
        auto averager = gradients.as_gradients({.wire = tutti::wire_format::bfloat16, .only_between_hosts = true});
        whole_step(averager, 1, 1);
        EXPECT(averager.begin_step(1));
        at.world.barrier();
        if (at.rank() == 3) die();
        const auto finish = [&] {
            averager.ready(0);
            averager.finish_step();
        };
        expect_error(finish, "went away", {3});

        at.world = at.world.shrink();
        expect_error([&] { averager.ready(0); }, at.gpu != nullptr ? "went away" : "has been replaced",
                     {at.gpu != nullptr ? 3 : at.rank()});
        tutti::gradient_averager again(at.world, {own});
        EXPECT(whole_step(again, 1, 1).samples == 3 && own[0] == 1);
    });
}

TEST_CASE("aborting the communicator ends a wait in one of training's own groups", "[training]") {
    on_ranks(threads(2), [](communicator& world) {
        values own{1};
        tutti::parameter_averager averager(world, {own}, {.host = 1, .world = 0});
        auto beside = world.split(0, 0);
        if (world.rank() == 1) world.abort();
        if (world.rank() == 0) expect_error([&] { averager.step(1); }, "called abort()", {1});
        beside.barrier();
    });
}

TEST_CASE("an averager that is dropped in a step does not wait for its buckets", "[training]") {
    on_ranks(threads(2), [](communicator& world) {
        values own{1};
        std::optional<tutti::gradient_averager> averager(tutti::gradient_averager(world, {own}));
        EXPECT(averager->begin_step(1));
        if (world.rank() == 0) {
            averager->ready(0);
            averager.reset();
        }
        world.set_timeout(20s);
        EXPECT(world.all_reduce(1, tutti::sum) == 2);
    });
}

TEST_CASE("two averagers that share a communicator never take each other's buckets", "[training][gpu]") {
    const auto marked_crosswise = [](const fixture& at) {
        const std::array gradients{tensors(at, {{1}}), tensors(at, {{100}})};
        std::array averagers{gradients[0].as_gradients(), gradients[1].as_gradients()};
        const auto first = static_cast<std::size_t>(at.rank());
        const auto step = [&] {
            for (auto& each : averagers) EXPECT(each.begin_step(1));
            averagers.at(first).ready(0);
            averagers.at(1 - first).ready(0);
            for (auto& each : averagers) each.finish_step();
        };
        if (at.gpu != nullptr || at.own != nullptr) {
            expect_error(step, "differs between", {1});
        } else {
            step();
            EXPECT(gradients[0].read() == model{{1}} && gradients[1].read() == model{{100}});
        }
    };
    with_fixtures(GENERATE(place::host, place::gpu), processes(2), marked_crosswise);
    with_fixtures(place::own_transport, threads(2), marked_crosswise);
}

TEST_CASE("a rank that has run out does not answer the rounds of another averager", "[training]") {
    on_ranks(threads(2), [](communicator& world) {
        values weights{1};
        values velocity{100};
        tutti::parameter_averager of_weights(world, {weights}, {});
        tutti::parameter_averager of_velocity(world, {velocity}, {});
        const auto epoch = [&] {
            if (world.rank() == 0) of_weights.step(1), of_velocity.step(1);
            of_weights.finish_epoch();
            of_velocity.finish_epoch();
        };
        expect_error(epoch, "differs between", {1});
        EXPECT(weights[0] == 1 && velocity[0] == 100);
    });
}

TEST_CASE("a wait for the GPU ends as soon as one of training's own groups fails", "[training][gpu]") {
    with_fixtures(place::gpu, processes(2), [](const fixture& at) {
        const tensors gradients(at, {{1}});
        tutti::detail::group_set ranks({*at.gpu, at.stream});
        const tutti::detail::training_group& part = ranks.split(0);
        const tutti::detail::call sum = call_on_wire(tutti::detail::call_kind::all_reduce,
                                                     {reinterpret_cast<std::byte*>(gradients.start_of(0)), 1});
        ranks.run(part, sum, "so that NCCL has connected");
        ranks.synchronize();

        at.gpu->set_timeout(30s);
        const tutti::detail::deadline soon(15s);
        if (at.rank() == 0) ranks.run(part, sum, "unanswered");
        at.world.barrier();
        if (at.rank() == 1) ranks.abort_parts();
        if (at.rank() == 0) expect_error([&] { ranks.as_one([&] { ranks.synchronize(); }); }, "called abort()", {1});
        EXPECT(!soon.passed());
        at.world.barrier();
    });
}

TEST_CASE("a failure in one of training's own groups is the communicator's too", "[training][gpu]") {
    const bool aborts = GENERATE(false, true);
    with_fixtures(place::gpu, processes(2).with("GPU_DOUBLE_MISMATCH", "garbage"), [&](const fixture& at) {
        const tensors gradients(at, {{1, 2}});
        tutti::detail::group_set ranks({*at.gpu, at.stream});
        const tutti::detail::training_group& part = ranks.split(0);
        const auto sum = [&](int count) {
            const tutti::detail::typed_span data{reinterpret_cast<std::byte*>(gradients.start_of(0)),
                                                 static_cast<std::size_t>(count)};
            part.gpu()->enqueue(call_on_wire(tutti::detail::call_kind::all_reduce, data), at.stream, {});
        };
        sum(1);
        at.gpu->synchronize(at.stream);
        const auto calls = [&] {
            if (!aborts || at.rank() == 0) sum(1 + at.rank());
            if (aborts) at.world.barrier();
            if (aborts && at.rank() == 1) ranks.abort_parts(), gpu::stall(at.stream, 3s);
            at.gpu->synchronize(at.stream);
        };
        expect_error(calls, aborts ? "called abort()" : "differs between ranks", {1});
    });
}

TEST_CASE("an exception in a step does not wait for buckets on the user's communicator", "[training][gpu]") {
    const auto interrupted = [](const fixture& at) {
        const tensors gradients(at, {{1}});
        const auto barrier = [&] { at.gpu != nullptr ? at.gpu->barrier() : at.own->barrier(); };
        const auto throw_in_step = [&](bool marks) {
            try {
                auto averager = gradients.as_gradients();
                whole_step(averager, 1, 1);
                EXPECT(averager.begin_step(1));
                if (marks) averager.ready(0);
                at.world.barrier();
                throw std::range_error("in the backward pass");
            } catch (const std::range_error&) {  // NOLINT(bugprone-empty-catch): the program goes on
            }
        };
        throw_in_step(true);
        barrier();  // the buckets matched, so no harm is done

        at.gpu != nullptr ? at.gpu->set_timeout(30s) : at.own->set_timeout(30s);
        const tutti::detail::deadline soon(15s);
        throw_in_step(at.rank() == 0);
        at.world.barrier();
        EXPECT(!soon.passed());
        if (at.rank() == 0) expect_error(barrier, "destroyed a gradient_averager inside a step", {0});
    };
    with_fixtures(place::gpu, processes(2), interrupted);
    with_fixtures(place::own_transport, threads(2), interrupted);
}

}  // namespace test::training

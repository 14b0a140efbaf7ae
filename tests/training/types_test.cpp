// Tensors of other types than float, and tensors that move.
#include <algorithm>
#include <cmath>
#include <tutti/training/gradient_steps.hpp>
#include <tutti/training/parameter_rounds.hpp>

#include "training/fixture.hpp"

namespace test::training {
namespace {

using tutti::bfloat16;
using tutti::float16;

/// It has a guard on each side, so it is not aligned to 16 bytes unless `lead` makes it so.
template <class T>
class tensor_of {
public:
    tensor_of(const fixture& at, const std::vector<T>& start, std::size_t lead = 1)
        : fixture_(&at), lead_(lead), count_(start.size()), on_host_(lead + start.size() + 1, T{77}) {
        std::ranges::copy(start, &on_host_[lead]);
        if (at.gpu != nullptr) on_gpu_.emplace(at.gpu->device(), on_host_, at.stream);
        if (at.gpu != nullptr) at.gpu->synchronize(at.stream);
    }

    [[nodiscard]] T* data() { return (on_gpu_ ? on_gpu_->span().data() : on_host_.data()) + lead_; }
    [[nodiscard]] std::size_t size() const { return count_; }

    [[nodiscard]] std::vector<T> read() const {
        const std::vector<T> all = on_gpu_ ? on_gpu_->get(*fixture_->gpu, fixture_->stream) : on_host_;
        EXPECT(all[lead_ - 1] == T{77} && all.back() == T{77});
        return {&all[lead_], &all.back()};
    }

private:
    const fixture* fixture_;
    std::size_t lead_;
    std::size_t count_;
    std::vector<T> on_host_;
    std::optional<gpu::buffer<T>> on_gpu_;
};

template <class T>
tutti::any_span<void> untyped(T* first, std::size_t count) {
    constexpr tutti::datatype type = tutti::detail::element_of<T>();
    return type == tutti::datatype::opaque ? tutti::any_span(first, count, sizeof(T))
                                           : tutti::any_span(first, count, type);
}

/// Returns `use(communicator, list)`, with the stream after them on a GPU.
template <class Use, class... Tensors>
auto with_list(const fixture& at, Use use, Tensors&... listed) {
    const std::vector<tutti::any_span<void>> list{untyped(listed.data(), listed.size())...};
    return at.gpu != nullptr ? use(*at.gpu, list, at.stream) : use(at.world, list);
}

/// All their bits are in use, but so few differ that a weighted sum of a few is exact in a float, or in a double.
template <class T>
std::vector<T> values_of_rank(int rank, std::size_t count) {
    constexpr double unit = std::is_same_v<T, float> ? 0x1p-16 : 0x1p-40;
    const double step = sizeof(T) == 2 ? static_cast<double>(std::numeric_limits<T>::epsilon()) : unit;
    std::vector<T> made;
    for (std::size_t i = 0; i < count; ++i) {
        const auto steps = static_cast<double>(((i * 7) + (static_cast<std::size_t>(rank * rank) * (i % 5))) % 100);
        made.push_back(static_cast<tutti::detail::accumulator_t<T>>(1 + (steps * step)));
    }
    return made;
}

/// Rank r of 3 has 2^r samples, and the mean is rounded once.
template <class T>
std::vector<T> mean_of_ranks(std::size_t count) {
    std::vector<double> sums(count);
    for (int rank = 0; rank < 3; ++rank) {
        const std::vector<T> theirs = values_of_rank<T>(rank, count);
        for (std::size_t i = 0; i < count; ++i) sums[i] += (1 << rank) * static_cast<double>(theirs[i]);
    }
    std::vector<T> mean;
    mean.reserve(count);
    for (const double sum : sums) mean.push_back(static_cast<tutti::detail::accumulator_t<T>>(sum / 7));
    return mean;
}

template <class T>
double sum_of_squares(const tensor_of<T>& tensor) {
    double sum = 0;
    for (const double each : tensor.read()) sum += each * each;
    return sum;
}

struct mixed_model {
    explicit mixed_model(const fixture& at, int rank)
        : brain(at, values_of_rank<bfloat16>(rank, 4200), 8),
          wide(at, values_of_rank<double>(rank, 4099), 2),
          single(at, values_of_rank<float>(rank, 37)),
          half(at, values_of_rank<float16>(rank, 301)),
          short_wide(at, values_of_rank<double>(rank, 5)),
          short_brain(at, values_of_rank<bfloat16>(rank, 3)) {}

    template <class Use>
    auto listed(const fixture& at, Use use) {
        return with_list(at, use, brain, wide, single, half, short_wide, short_brain);
    }

    [[nodiscard]] bool has_mean_in_doubles() const {
        return wide.read() == mean_of_ranks<double>(4099) && short_wide.read() == mean_of_ranks<double>(5);
    }

    [[nodiscard]] bool has_mean() const {
        return has_mean_in_doubles() && brain.read() == mean_of_ranks<bfloat16>(4200) &&
               single.read() == mean_of_ranks<float>(37) && half.read() == mean_of_ranks<float16>(301) &&
               short_brain.read() == mean_of_ranks<bfloat16>(3);
    }

    [[nodiscard]] double norm() const {
        return std::sqrt(sum_of_squares(brain) + sum_of_squares(wide) + sum_of_squares(single) + sum_of_squares(half) +
                         sum_of_squares(short_wide) + sum_of_squares(short_brain));
    }

    tensor_of<bfloat16> brain;
    tensor_of<double> wide;
    tensor_of<float> single;
    tensor_of<float16> half;
    tensor_of<double> short_wide;
    tensor_of<bfloat16> short_brain;
};

void mixed_gradients_are_averaged(const fixture& at, const tutti::gradient_options& options) {
    mixed_model gradients(at, at.rank());
    auto averager = gradients.listed(at, [&](auto&... first) { return tutti::gradient_averager(first..., options); });
    const auto step = [&](float max_norm) {
        const double norm = whole_step(averager, 6, 1U << at.rank(), {.max_norm = max_norm}).norm;
        gradients.listed(at,
                         [&](auto& /*world*/, auto& list, auto&... /*stream*/) { averager.gather_parameters(list); });
        return norm;
    };
    const double norm = step(0);
    EXPECT(std::abs(norm - gradients.norm()) < 1e-10 && at.same_on_all_ranks(norm));
    EXPECT(options.wire == tutti::wire_format::float32 ? gradients.has_mean() : gradients.has_mean_in_doubles());
    EXPECT(std::abs(gradients.half.read()[300] - mean_of_ranks<float16>(301)[300]) < 0x1p-5F);

    const double before = gradients.wide.read()[4098];
    const double factor = 2 / step(2);
    EXPECT(std::abs(gradients.norm() - 2) < 0x1p-6 &&
           std::abs(gradients.wide.read()[4098] - (before * factor)) < 1e-16);
}

/// Gradient 0 is bfloat16 and gradient 1 is double. Replacing one frees its memory.
class replaced_tensors final : public tutti::detail::tensor_source {
public:
    static constexpr std::size_t count = 4100;

    explicit replaced_tensors(const fixture& at) : fixture_(&at) {}

    void replace(float value) {
        brain = std::make_unique<tensor_of<bfloat16>>(*fixture_, std::vector<bfloat16>(count, value));
        wide = std::make_unique<tensor_of<double>>(*fixture_, std::vector<double>(count, value));
    }

    tutti::detail::typed_span find(std::size_t tensor, bool needed) override {
        if (!brain && needed) replace(0);
        if (!brain) return {};
        using tutti::detail::typed_span;
        return tensor == 0 ? typed_span{reinterpret_cast<std::byte*>(brain->data()), count, tutti::datatype::bfloat16}
                           : typed_span{reinterpret_cast<std::byte*>(wide->data()), count, tutti::datatype::float64};
    }

    [[nodiscard]] bool hold(float value, tutti::tensor_shard of_brain = {0, count},
                            tutti::tensor_shard of_wide = {0, count}) const {
        const auto all_are = [&](const auto& content, tutti::tensor_shard part) {
            return std::ranges::all_of(std::span(content).subspan(part.first, part.count),
                                       [&](double each) { return each == value; });
        };
        return all_are(brain->read(), of_brain) && all_are(wide->read(), of_wide);
    }

    std::unique_ptr<tensor_of<bfloat16>> brain;
    std::unique_ptr<tensor_of<double>> wide;

private:
    const fixture* fixture_;
};

tutti::detail::training_target target_of(const fixture& at) {
    return at.gpu != nullptr ? tutti::detail::training_target(*at.gpu, at.stream)
                             : tutti::detail::training_target(at.world);
}

}  // namespace

TEST_CASE("gradients of mixed types get their mean, rounded once, and the norm of what is stored", "[training][gpu]") {
    const bool sharded = GENERATE(false, true);
    with_fixtures(GENERATE(place::host, place::gpu), processes(3), [&](const fixture& at) {
        mixed_gradients_are_averaged(at, {.sharded = sharded, .bucket_bytes = 20'000});
    });
}

TEST_CASE("doubles keep their precision beside a 16-bit wire", "[training][gpu]") {
    with_fixtures(GENERATE(place::host, place::gpu), hosts({0, 1, 0}), [](const fixture& at) {
        using enum tutti::wire_format;
        mixed_gradients_are_averaged(at, {.wire = bfloat16});
        mixed_gradients_are_averaged(at, {.wire = float16, .only_between_hosts = true});
        mixed_gradients_are_averaged(at, {.wire = bfloat16, .only_between_hosts = true, .sharded = true});
    });
}

TEST_CASE("doubles are weighted and scaled in double precision", "[training][gpu]") {
    with_fixtures(GENERATE(place::host, place::gpu), processes(2), [](const fixture& at) {
        tensor_of<double> gradient(at, {at.rank() == 0 ? 1e100 : 0});
        auto averager = at.gpu != nullptr
                            ? tutti::gradient_averager(*at.gpu, {tutti::device_span(gradient.data(), 1)}, at.stream)
                            : tutti::gradient_averager(at.world, {{gradient.data(), 1}});
        EXPECT(whole_step(averager, 1, at.rank() == 0 ? 1 : 3, {.loss_scale = 3}).finite);
        EXPECT(std::abs((gradient.read()[0] / 1e100 * 12) - 1) < 1e-15);
    });
}

TEST_CASE("a mean that its tensor's type cannot hold is not finite", "[training][gpu]") {
    with_fixtures(GENERATE(place::host, place::gpu), processes(2), [](const fixture& at) {
        for (const std::size_t count : {1U, 64U}) {
            tensor_of<float16> gradient(at, std::vector<float16>(count, 60'000));
            tensor_of<float> alone_in_its_bucket(at, {});
            auto averager = with_list(
                at, [](auto&... all) { return tutti::gradient_averager(all...); }, gradient, alone_in_its_bucket);
            EXPECT(whole_step(averager, 1, 1).finite && gradient.read()[0] == 60'000);
            EXPECT(!whole_step(averager, 1, 1, {.loss_scale = 0.5F}).finite);
        }
    });
}

TEST_CASE("tensors of mixed types keep their numbers in results and in errors", "[training]") {
    on_ranks(threads(2), [](communicator& world) {
        std::vector<bfloat16> first{0};
        std::vector<double> second{1, 2};
        tutti::gradient_averager averager(world, {first, second});
        EXPECT(averager.shard(0).count == 1 && averager.shard(1).count == 2);
        const auto step = [&] {
            EXPECT(averager.begin_step(1));
            averager.ready(1);
            return averager.finish_step().unused;
        };
        EXPECT(step() == std::vector<std::size_t>{0});
        values floats{1};
        expect_error([&] { averager.gather_parameters({floats, second}); },
                     "tensor 0 has parameters of float32 for gradients of bfloat16", {world.rank()});
        std::vector<std::int32_t> integers{1};
        const std::vector list{untyped(floats.data(), 1), untyped(integers.data(), 1)};
        expect_error([&] { tutti::parameter_averager(world, list, {}); }, "tensor 1 holds int32, which cannot be",
                     {world.rank()});
        expect_error([&] { tutti::check_replicas(world, {list.at(static_cast<std::size_t>(world.rank()))}); },
                     "rank 1: tensor 0 holds int32, and not float32", {1});
        first[0] = static_cast<float>(world.rank());
        expect_error(step, "tensor 0 holds a gradient on rank 1", {1});
    });
}

TEST_CASE("state of any types is broadcast and compared, to its last byte", "[training][gpu]") {
    with_fixtures(GENERATE(place::host, place::gpu), processes(3), [](const fixture& at) {
        using triple = std::array<std::uint8_t, 3>;
        const auto own = static_cast<std::uint8_t>(at.rank());
        tensor_of<std::int64_t> counter(at, {own});
        tensor_of<triple> colours(at, std::vector<triple>(1400, {1, 2, own}));
        tensor_of<bfloat16> brain(at, values_of_rank<bfloat16>(at.rank(), 4201), 8);
        const auto check = [](auto&... all) { tutti::check_replicas(all...); };
        with_list(at, [](auto&... first) { tutti::broadcast_state(first..., 2); }, counter, colours, brain);
        EXPECT(counter.read()[0] == 2 && colours.read().back() == triple{1, 2, 2});
        EXPECT(brain.read() == values_of_rank<bfloat16>(2, 4201));
        with_list(at, check, counter, colours, brain);

        const auto last_value_counts = [&]<class T>(T usual, T other) {
            std::vector<T> content(4201, usual);
            tensor_of<T> lies_elsewhere(at, content, 15U + own);
            if (own == 1) content.back() = other;
            tensor_of<T> differs(at, content);
            expect_error([&] { with_list(at, check, lies_elsewhere, differs); }, "tensor 1 is the first", {1});
        };
        last_value_counts(triple{1, 2, 3}, triple{1, 2, 4});
        last_value_counts(bfloat16(1), bfloat16(2));
        last_value_counts(1.0, 2.0);
    });
}

TEST_CASE("a list takes single numbers, and a list in braces is that list", "[training]") {
    on_ranks(threads(2), [](communicator& world) {
        values weights{static_cast<float>(world.rank())};
        std::vector<std::span<float>> list{weights};
        tutti::broadcast_state(world, {list}, 1);
        EXPECT(weights[0] == 1 && list[0].data() == weights.data());
        int step = world.rank();
        tutti::broadcast_state(world, {weights, step}, 1);
        EXPECT(step == 1);
    });
}

TEST_CASE("an averager follows gradients that are replaced, and leaves their old memory alone", "[training][gpu]") {
    const bool sharded = GENERATE(false, true);
    with_fixtures(GENERATE(place::host, place::gpu), processes(2), [&](const fixture& at) {
        const auto gradients = std::make_shared<replaced_tensors>(at);
        tutti::detail::gradient_steps steps(
            target_of(at), {{gradients->find(0, true), gradients->find(1, true)}, gradients}, {.sharded = sharded});
        for (const int ranks_that_mark : {2, 1, 0, 0, 2}) {
            gradients->brain.reset();
            gradients->wide.reset();
            EXPECT(steps.begin(1));
            if (at.rank() < ranks_that_mark) {
                gradients->replace(static_cast<float>(2 + (4 * at.rank())));
                steps.ready(1);
                steps.ready(0);
            }
            steps.finish({});
            EXPECT(steps.await_summary().finite);
            const auto mean = static_cast<float>(ranks_that_mark * ranks_that_mark);
            EXPECT(mean == 0 ? !gradients->brain : gradients->hold(mean, steps.shard_of(0), steps.shard_of(1)));
        }
    });
}

TEST_CASE("parameters of mixed types are averaged where they lie, and one that is not finite is named",
          "[training][gpu]") {
    with_fixtures(GENERATE(place::host, place::gpu), processes(2), [](const fixture& at) {
        const auto parameters = std::make_shared<replaced_tensors>(at);
        tutti::detail::parameter_rounds rounds(
            target_of(at), {{parameters->find(0, true), parameters->find(1, true)}, parameters}, {}, {});
        parameters->replace(static_cast<float>(4 * at.rank()));
        rounds.step(at.rank() == 0 ? 1 : 3);
        EXPECT(parameters->hold(3));
        parameters->wide = std::make_unique<tensor_of<double>>(
            at, std::vector<double>(replaced_tensors::count, at.rank() == 1 ? NAN : 0));
        expect_error([&] { rounds.step(1); }, "first in tensor 1", {1});
    });
}

}  // namespace test::training

#include <array>
#include <complex>
#include <cstdint>
#include <cstring>
#include <random>
#include <vector>

#include "gpu/kernel_pairs.hpp"
#include "gpu/own_kernels.hpp"

namespace test::gpu {
namespace {

void try_shapes(const gpu_fixture& fixture, const kernel_pair& pair) {
    std::mt19937_64 random(pair.size);
    const auto below = [&](int bound) { return static_cast<int>(random() % static_cast<unsigned>(bound)); };
    for (std::size_t shift = 0; shift < 16; shift += std::min<std::size_t>(pair.alignment, 4)) {
        // Shorter than the head, and longer; and with every pointer in step, or one of them not.
        for (const std::size_t count : {random() % 4, 1 + (random() % 700)}) {
            reduce_shape shape{
                count, 1 + below(6), -1, -1, shift, shift, shift, 0, below(2) == 0, below(2) == 0 ? 1 : 0.75};
            shape.own_place = below(shape.sources + 1) - 1;
            shape.in_place = below(2) == 0 ? -1 : below(shape.sources);
            compare_kernels(fixture, pair, shape, random);
            const std::array shifts{&shape.target_shift, &shape.strided_shift, &shape.own_shift, &shape.stride_shift};
            *shifts.at(random() % shifts.size()) ^= 8;
            compare_kernels(fixture, pair, shape, random);
        }
    }
    // Past the first block's tile, with a head and a tail.
    compare_kernels(fixture, pair, {(17'000 / pair.size) + 1, 3, 1, 1, 8, 8, 8}, random);
}

}  // namespace

TEST_CASE("every GPU kernel gives the CPU kernel's bits, and writes nothing else", "[gpu][kernels]") {
    with_gpu(
        [](const gpu_fixture& fixture) { for_each_pair([&](const kernel_pair& pair) { try_shapes(fixture, pair); }); });
}

TEST_CASE("a GPU kernel takes its pointers at every distance from a multiple of 16", "[gpu][kernels]") {
    with_gpu([](const gpu_fixture& fixture) {
        std::mt19937_64 random(1);
        for (const kernel_pair& pair :
             {builtin_pair<std::uint8_t, operation::bit_xor>(), builtin_pair<tutti::bfloat16, operation::avg>(),
              builtin_pair<std::complex<float>, operation::prod>()}) {
            for (std::size_t target = 0; target < 16; target += pair.alignment) {
                for (std::size_t source = 0; source < 16; source += pair.alignment)
                    compare_kernels(fixture, pair, {45, 2, -1, -1, target, source}, random);
            }
        }
        // Of these strided sources only the last is out of step, or only the first.
        const kernel_pair floats = builtin_pair<float, operation::sum>();
        compare_kernels(fixture, floats, {45, 4, 1, -1, 0, 0, 0, 8}, random);
        compare_kernels(fixture, floats, {45, 3, 0, -1, 8, 0, 8, 4}, random);
    });
}

TEST_CASE("a GPU kernel takes long buffers, and more sources than it has scales", "[gpu][kernels]") {
    with_gpu([](const gpu_fixture& fixture) {
        std::mt19937_64 random(2);
        // The longest has more tiles than a real grid has blocks.
        const std::size_t count = is_real() ? 40'000'003 : 200'003;
        compare_kernels(fixture, builtin_pair<float, operation::sum>(), {count, 2, 0, 0, 4, 4, 4}, random);
        compare_kernels(fixture, builtin_pair<tutti::float16, operation::avg>(), {count / 4, 3, 2, 0, 0, 2, 6, 0, true},
                        random);
        compare_kernels(fixture, builtin_pair<std::uint32_t, operation::sum>(), {99, 1000, 777}, random);

        // Among this many specials, every result would be NaN.
        kernel_pair mean = builtin_pair<double, operation::avg>();
        mean.fill = [](std::byte* to, std::mt19937_64& source, bool /*any_bits*/) {
            const double value = std::uniform_real_distribution(-1.0, 1.0)(source);
            std::memcpy(to, &value, sizeof value);
        };
        compare_kernels(fixture, mean, {99, 300, 129}, random);
    });
}

TEST_CASE("a user's own operator folds from the left on the GPU, on any trivially copyable type", "[gpu][kernels]") {
    with_gpu([](const gpu_fixture& fixture) {
        salted function{0x1234};
        try_shapes(fixture, pair_with<affine>(function, "affine maps", own_kernels().of_affine));
        try_shapes(fixture, pair_with<triple>(function, "triples", own_kernels().of_triple));
    });
}

TEST_CASE("there is no GPU kernel for a type and operator that the calls refuse") {
    in_processes(1, [](int /*rank*/) {
        EXPECT(reducer_for(element::int32, operation::avg) == nullptr);
        EXPECT(reducer_for(element::boolean, operation::avg) == nullptr);
        EXPECT(reducer_for(element::complex64, operation::min) == nullptr);
        EXPECT(reducer_for(element::float32, operation::bit_or) == nullptr);
        EXPECT(reducer_for(element::float32, operation::custom) == nullptr);
        EXPECT(reducer_for(element::opaque, operation::sum) == nullptr);
    });
}

// Hidden. scripts/test-gpu requires memcheck to catch it, which shows that the tool sees these tests' kernels.
TEST_CASE("a kernel that is told to write past its buffer", "[.]") {
    with_gpu([](const gpu_fixture& fixture) {
        const auto short_buffer = fixture.upload(std::vector<float>(16));
        const auto source = fixture.upload(std::vector<float>(64));
        const tutti::detail::device::scope current(fixture.gpu());
        const tutti::detail::device_job job{.target = short_buffer.as<std::byte>(),
                                            .strided = source.as<std::byte>(),
                                            .stride = 128,
                                            .sources = 2,
                                            .bytes = 128};
        fixture.gpu().check(reducer_for(element::float32, operation::sum)(job, fixture.stream()), "reduce");
        wait_for(fixture.stream());
    });
}

}  // namespace test::gpu

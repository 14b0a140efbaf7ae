// What the numbers mean on GPUs.
#include <cmath>

#include "gpu/harness.hpp"
#include "reduce/samples.hpp"

namespace test::gpu {
namespace {

template <class T>
std::vector<T> random_values(int rank, std::size_t count) {
    std::mt19937_64 random(static_cast<std::uint64_t>(rank) + 1);
    std::vector<T> values(count);
    for (T& each : values) each = random_element<T>(random, false);
    return values;
}

template <class T>
bool same_value(T a, T b) {
    if constexpr (tutti::detail::complex_float<T>) {
        return same_value(a.real(), b.real()) && same_value(a.imag(), b.imag());
    } else if constexpr (tutti::detail::real_float<T>) {
        return (std::isnan(static_cast<double>(a)) && std::isnan(static_cast<double>(b))) ||
               std::bit_cast<tutti::detail::unsigned_of_size<sizeof(T)>>(a) ==
                   std::bit_cast<tutti::detail::unsigned_of_size<sizeof(T)>>(b);
    } else {
        return a == b;
    }
}

/// The same call on the same communicator, on host memory and on the GPU.
template <class T, class Op>
bool agrees_with_host(gpu_communicator& gpu, stream_handle stream, std::vector<T> values, Op op) {
    const buffer<T> data(gpu.device(), values, stream);
    gpu.all_reduce(data.span(), op, stream);
    gpu.all_reduce(values, op);
    return std::ranges::equal(data.get(gpu, stream), values, same_value<T>);
}

template <class T, class Op>
bool agrees_with_host(gpu_communicator& gpu, stream_handle stream, Op op) {
    return agrees_with_host(gpu, stream, random_values<T>(gpu.rank(), 1003), op);
}

/// Rank r brings `largest` / (r + 1), so a wrong weight for any rank moves the mean by a tenth or more.
template <class Algorithm, class T>
bool mean_is_right(gpu_communicator& gpu, stream_handle stream, float largest) {
    double mean = 0;
    for (int rank = 0; rank < gpu.size(); ++rank) mean += static_cast<double>(largest) / (rank + 1) / gpu.size();
    const buffer<T> data(gpu.device(), std::vector<T>(777, largest / static_cast<float>(gpu.rank() + 1)), stream);
    gpu.all_reduce<Algorithm>(data.span(), tutti::avg, stream);
    return std::ranges::all_of(data.get(gpu, stream), [&](float got) { return std::abs((got / mean) - 1) < 0.02; });
}

}  // namespace

TEST_CASE("a reproducible result on GPUs has the bits of that on the host", "[gpu]") {
    const layout where = processes(3).with("TUTTI_REPRODUCIBLE", "1").with("TUTTI_NCCL", GENERATE("all", "off"));
    on_gpus(where, [](gpu_communicator& gpu, stream_handle stream) {
        EXPECT(agrees_with_host<float>(gpu, stream, tutti::sum));
        EXPECT(agrees_with_host<float>(gpu, stream, tutti::avg));
        EXPECT(agrees_with_host<float>(gpu, stream, tutti::max));
        EXPECT(agrees_with_host<tutti::float16>(gpu, stream, tutti::avg));
        EXPECT(agrees_with_host<tutti::bfloat16>(gpu, stream, tutti::sum));
        EXPECT(agrees_with_host<std::complex<float>>(gpu, stream, tutti::prod));
    });
}

TEST_CASE("types and operators that NCCL lacks work on GPUs", "[gpu]") {
    on_gpus(processes(3).with("TUTTI_ALGORITHM", "nccl"), [](gpu_communicator& gpu, stream_handle stream) {
        EXPECT(agrees_with_host<std::int16_t>(gpu, stream, tutti::min));
        EXPECT(agrees_with_host<std::uint32_t>(gpu, stream, tutti::bit_xor));

        const auto rank = static_cast<float>(gpu.rank());
        const std::vector<std::complex<float>> numbers{{1 + rank, 2}, {-rank, 3 * rank}};
        EXPECT(agrees_with_host(gpu, stream, numbers, tutti::sum) &&
               agrees_with_host(gpu, stream, numbers, tutti::prod));

        const std::vector<bool> votes{false, true, gpu.rank() == 1, gpu.rank() != 1};
        const auto result_of = [&](auto op) {
            const buffer<bool> data(gpu.device(), votes, stream);
            gpu.all_reduce(data.span(), op, stream);
            std::vector<bool> got = data.get(gpu, stream);
            EXPECT(std::bit_cast<std::uint8_t>(data.pinned()[1]) == 1);
            return got;
        };
        EXPECT(result_of(tutti::sum) == std::vector{false, true, true, true});
        EXPECT(result_of(tutti::bit_and) == std::vector{false, true, false, false});
        EXPECT(result_of(tutti::bit_xor) == std::vector{false, true, true, false});
    });
}

TEST_CASE("NCCL's own collective is asked for the right type and operator", "[gpu]") {
    on_gpus(processes(2), [](gpu_communicator& gpu, stream_handle stream) {
        const auto exactly = [&]<class T>(auto... op) {
            const auto of = [&](int first, int second) {
                return static_cast<T>(static_cast<float>(gpu.rank() == 0 ? first : second));
            };
            std::vector<T> values{of(2, 6), of(10, 4), of(0, 8)};
            if constexpr (!std::is_unsigned_v<T>) values.push_back(of(-4, 2));
            if constexpr (std::is_unsigned_v<T>)
                values.push_back(gpu.rank() == 0 ? std::numeric_limits<T>::max() : T{1});
            return (agrees_with_host(gpu, stream, values, op) && ...);
        };
        EXPECT(gpu.plan(1000).algorithm == "nccl");
        EXPECT(exactly.operator()<float>(tutti::sum, tutti::prod, tutti::min, tutti::max, tutti::avg));
        EXPECT(exactly.operator()<double>(tutti::sum) && exactly.operator()<tutti::float16>(tutti::avg) &&
               exactly.operator()<tutti::bfloat16>(tutti::sum));
        EXPECT(exactly.operator()<std::int8_t>(tutti::max) && exactly.operator()<std::uint8_t>(tutti::max) &&
               exactly.operator()<std::int32_t>(tutti::max) && exactly.operator()<std::uint32_t>(tutti::max) &&
               exactly.operator()<std::int64_t>(tutti::max) && exactly.operator()<std::uint64_t>(tutti::max));
    });
}

TEST_CASE("a mean on GPUs is right and finite in every algorithm", "[gpu]") {
    const islands_file islands({0, 0, 1, 0, 1});
    const layout where = islands.of(processes(5)).with("TUTTI_NCCL", GENERATE("all", "island"));
    on_gpus(where, [](gpu_communicator& gpu, stream_handle stream) {
        const auto in_all_types = [&]<class Algorithm>() {
            return mean_is_right<Algorithm, float>(gpu, stream, 3e38F) &&
                   mean_is_right<Algorithm, tutti::float16>(gpu, stream, 60'000) &&
                   mean_is_right<Algorithm, tutti::bfloat16>(gpu, stream, 3e38F);
        };
        EXPECT(in_all_types.operator()<tutti::automatic>());
        EXPECT(in_all_types.operator()<tutti::ring>());
        EXPECT(in_all_types.operator()<tutti::tree>());
        EXPECT(in_all_types.operator()<tutti::hierarchical<tutti::ring, tutti::recursive_doubling>>());
    });
}

TEST_CASE("the mean of one rank on a GPU is its own data", "[gpu]") {
    on_gpus(processes(1), [](gpu_communicator& gpu, stream_handle stream) {
        const std::vector<float> values{1, 2, 3, 4, 5, 6, 7};
        const buffer<float> in(gpu.device(), values, stream);
        const buffer<float> out(gpu.device(), values.size());
        gpu.all_reduce<tutti::nccl::collective>(in.span(), out.span(), tutti::avg, stream);
        EXPECT(out.get(gpu, stream) == values && gpu.nccl_comm() != nullptr);
    });
}

}  // namespace test::gpu

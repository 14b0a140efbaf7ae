#include <bit>
#include <cmath>
#include <limits>

#include "reduce/samples.hpp"
#include "support/catch.hpp"

using namespace tutti::detail;

namespace {

template <operation Op, class T>
T reduced(const std::vector<T>& values) {
    std::vector<const std::byte*> sources(values.size());
    for (std::size_t i = 0; i < values.size(); ++i) sources[i] = reinterpret_cast<const std::byte*>(&values[i]);
    T result{};
    builtin_kernel<T, Op>(instruction_set::portable)({reinterpret_cast<std::byte*>(&result), sources, sizeof(T)});
    return result;
}

}  // namespace

TEST_CASE("every vector kernel gives the portable kernel's bits") {
    test::for_each_host_kernel([]<class T, operation Op>() {
        for (const bool any_bits : {false, true}) {
            const auto reference = test::results_of<T>(builtin_kernel<T, Op>(instruction_set::portable), any_bits);
            for (const instruction_set set : test::instruction_sets_here()) {
                const bool same = test::results_of<T>(builtin_kernel<T, Op>(set), any_bits) == reference;
                if (!same)
                    FAIL_CHECK(name_of(element_of<T>()) << " " << name_of(Op) << " in set " << static_cast<int>(set));
            }
        }
    });
    CHECK(best_instruction_set() == test::instruction_sets_here().back());
}

TEST_CASE("what a kernel says that it has copied is the start of its result") {
    std::vector<float> left(1001, 1.5F);
    const std::vector<float> right(left.size(), 2);
    const std::array<const std::byte*, 2> sources{reinterpret_cast<const std::byte*>(left.data()),
                                                  reinterpret_cast<const std::byte*>(right.data())};
    for (const instruction_set set : test::instruction_sets_here()) {
        std::vector<float> copied(left.size());
        partial_copy copy{reinterpret_cast<std::byte*>(copied.data())};
        builtin_kernel<float, operation::sum>(set)({.target = reinterpret_cast<std::byte*>(left.data()),
                                                    .sources = sources,
                                                    .bytes = left.size() * sizeof(float),
                                                    .copy = &copy});
        std::vector<float> expected(copy.done / sizeof(float), left.back());
        expected.resize(left.size());
        CHECK(copied == expected);
        CHECK((copy.done > 0) == (set != instruction_set::portable));
    }
}

TEST_CASE("the portable kernel adds from the left and rounds a 16-bit sum once") {
    CHECK(reduced<operation::sum, float>({1e8F, 1, -1e8F}) == 0);
    CHECK(reduced<operation::sum, float>({1e8F, -1e8F, 1}) == 1);
    CHECK(static_cast<float>(reduced<operation::sum, tutti::float16>({2048, 1, 1})) == 2050);
    CHECK(static_cast<float>(reduced<operation::sum, tutti::bfloat16>({256, 1, 1})) == 258);
    CHECK(static_cast<float>(reduced<operation::sum, tutti::float16>({60000, 60000, -60000})) == 60000);
}

TEST_CASE("min and max keep NaN and order the zeros") {
    const double nan = std::numeric_limits<double>::quiet_NaN();
    for (const std::vector<double>& values : {std::vector{nan, 1.0, 2.0}, {1.0, -nan, 2.0}, {1.0, 2.0, nan}}) {
        CHECK(std::isnan(reduced<operation::min>(values)));
        CHECK(std::isnan(reduced<operation::max>(values)));
    }
    CHECK(std::signbit(reduced<operation::min, float>({0.0F, -0.0F})));
    CHECK_FALSE(std::signbit(reduced<operation::max, float>({0.0F, -0.0F})));
    CHECK(reduced<operation::min, float>({-1, -3, 2}) == -3);
    CHECK(reduced<operation::max, float>({-4, -3, -5}) == -3);
}

TEST_CASE("integers wrap and keep their sign in an order") {
    CHECK(reduced<operation::sum, int>({std::numeric_limits<int>::max(), 1}) == std::numeric_limits<int>::min());
    CHECK(reduced<operation::prod, std::uint16_t>({65535, 65535}) == 1);
    CHECK(reduced<operation::min, std::int8_t>({-1, 1}) == -1);
    CHECK(reduced<operation::min, std::uint8_t>({255, 1}) == 1);
}

TEST_CASE("a product is rounded before it is added") {
    // Fused, the real part would be the rounding error of x * x, and not 0.
    const float x = 1 + 0x1p-12F;
    CHECK(reduced<operation::prod, std::complex<float>>({{x, x}, {x, x}}).real() == 0);
    CHECK(reduced<operation::prod, std::complex<double>>({{1, 2}, {3, 4}}) == std::complex<double>(-5, 10));
}

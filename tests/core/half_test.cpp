#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <tutti/core/half.hpp>

#include "support/catch.hpp"

using tutti::bfloat16;
using tutti::float16;

namespace {

template <class Half>
float value_of(unsigned bits) {
    return std::bit_cast<Half>(static_cast<std::uint16_t>(bits));
}

template <class Half>
unsigned bits_of(float value) {
    return std::bit_cast<std::uint16_t>(Half(value));
}

}  // namespace

TEST_CASE("float16 has the values that IEEE 754 gives its bits") {
    int wrong = 0;
    for (unsigned bits = 0; bits < 0x7c00; ++bits) {
        const int exponent = static_cast<int>(bits >> 10);
        const auto significand = static_cast<float>((bits & 0x3ff) + (exponent > 0 ? 0x400 : 0));
        const float right = std::ldexp(significand, std::max(exponent, 1) - 25);
        wrong += value_of<float16>(bits) == right && value_of<float16>(bits | 0x8000) == -right ? 0 : 1;
    }
    CHECK(wrong == 0);
    CHECK(bits_of<float16>(65519.0F) == 0x7bff);
    CHECK(bits_of<float16>(65520.0F) == 0x7c00);
    CHECK(bits_of<float16>(-1e30F) == 0xfc00);
    CHECK(bits_of<bfloat16>(1.0F) == 0x3f80);
    CHECK(bits_of<bfloat16>(std::numeric_limits<float>::max()) == 0x7f80);
}

TEMPLATE_TEST_CASE("a float narrows to the nearest half and ties go to even", "", float16, bfloat16) {
    int wrong = 0;
    for (unsigned low = 0; std::isfinite(value_of<TestType>(low + 1)); ++low) {
        const float below = value_of<TestType>(low);
        const float above = value_of<TestType>(low + 1);
        const float tie = below + ((above - below) / 2);
        const bool right = bits_of<TestType>(below) == low && bits_of<TestType>(tie) == low + (low & 1) &&
                           bits_of<TestType>(std::nextafter(tie, below)) == low &&
                           bits_of<TestType>(std::nextafter(tie, above)) == low + 1 &&
                           bits_of<TestType>(-tie) == ((low + (low & 1)) | 0x8000);
        wrong += right ? 0 : 1;
    }
    CHECK(wrong == 0);
}

TEMPLATE_TEST_CASE("NaN and infinity survive narrowing", "", float16, bfloat16) {
    const float infinity = std::numeric_limits<float>::infinity();
    CHECK(static_cast<float>(TestType(infinity)) == infinity);
    for (const std::uint32_t nan : {0x7fc00000U, 0x7f800001U, 0xffffffffU}) {
        CHECK(std::isnan(static_cast<float>(TestType(std::bit_cast<float>(nan)))));
    }
}

TEST_CASE("halves have their limits and compound arithmetic") {
    using half = std::numeric_limits<float16>;
    using brain = std::numeric_limits<bfloat16>;
    const auto values = []<class Limits>() {
        return std::array<float, 5>{Limits::max(), Limits::lowest(), Limits::min(), Limits::denorm_min(),
                                    Limits::epsilon()};
    };
    CHECK(values.operator()<half>() == std::array{65504.0F, -65504.0F, 0x1p-14F, 0x1p-24F, 0x1p-10F});
    CHECK(values.operator()<brain>() == std::array{0x1.fep127F, -0x1.fep127F, 0x1p-126F, 0x1p-133F, 0x1p-7F});
    CHECK((std::isinf(static_cast<float>(brain::infinity())) && std::isnan(static_cast<float>(half::quiet_NaN()))));
    CHECK(std::array{half::min_exponent10, half::max_exponent10, brain::min_exponent10, brain::max_exponent10} ==
          std::array{-4, 4, -37, 38});
    float16 value = 3;
    (((value += 5) -= float16(2)) *= 3) /= 2;
    CHECK(static_cast<float>(value) == 9);
}

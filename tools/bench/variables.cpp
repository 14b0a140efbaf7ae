#include "bench/variables.hpp"

#include <array>
#include <charconv>
#include <utility>

namespace tutti::tools {
namespace {

/// `text` is in lower case. Only its low 31 bits are kept, as no rank has more.
std::optional<std::uint32_t> read_operand(std::string_view text, int base) {
    if (text.starts_with("0x") || (text.starts_with("0b") && base != 16)) {
        base = text[1] == 'x' ? 16 : 2;
        text.remove_prefix(2);
    }
    std::uint64_t value = 0;
    const char* const last = std::to_address(text.end());
    const auto [stop, status] = std::from_chars(std::to_address(text.begin()), last, value, base);
    if (status != std::errc() || stop != last) return std::nullopt;
    return static_cast<std::uint32_t>(value & INT32_MAX);
}

}  // namespace

nccl_tests_variables::nccl_tests_variables(const detail::environment& variables)
    : device(variables.number("NCCL_TESTS_DEVICE", -1, INT32_MAX)) {
    if (device == -1) device.reset();
    if (const std::string_view text = variables.get("NCCL_TESTS_MIN_BW"); !text.empty()) {
        least_bandwidth = detail::parse_decimal(text);
        if (least_bandwidth < 0) detail::fail("NCCL_TESTS_MIN_BW is \"", text, "\", but must be a number of GB/s");
    }
    if (const std::string_view text = variables.get("NCCL_TESTS_SPLIT_MASK"); !text.empty()) {
        const auto mask = read_operand(detail::normalise(text), 16);
        if (!mask) detail::fail("NCCL_TESTS_SPLIT_MASK is \"", text, "\", but must be hexadecimal, as in 0x7");
        operator_ = '&';
        operand_ = *mask;
    } else if (variables.has("NCCL_TESTS_SPLIT")) {
        read_split(variables.get("NCCL_TESTS_SPLIT"));
    }
}

void nccl_tests_variables::read_split(std::string_view text) {
    constexpr std::array words{std::pair{"and", "&"}, std::pair{"or", "|"}, std::pair{"mod", "%"},
                               std::pair{"div", "/"}};
    std::string rule = detail::normalise(text);
    for (const auto& [word, symbol] : words) rule = detail::replace_all(rule, word, symbol);
    const std::string_view number = detail::trim(std::string_view(rule).substr(1));
    const auto operand = read_operand(number, number.starts_with('0') ? 8 : 10);
    const bool divides = rule[0] == '%' || rule[0] == '/';
    if (!operand || (divides ? *operand == 0 : rule[0] != '&' && rule[0] != '|')) {
        detail::fail("NCCL_TESTS_SPLIT is \"", text,
                     "\", but must be AND or OR and a mask, or MOD or DIV and a number above 0, as in MOD 8");
    }
    operator_ = rule[0];
    operand_ = *operand;
}

int nccl_tests_variables::group_of(int rank) const {
    const auto own = static_cast<std::uint32_t>(rank);
    switch (operator_) {
        case '|': return static_cast<int>(own | operand_);
        case '%': return static_cast<int>(own % operand_);
        case '/': return static_cast<int>(own / operand_);
        default: return static_cast<int>(own & operand_);
    }
}

}  // namespace tutti::tools

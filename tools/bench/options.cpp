#include "bench/options.hpp"

#include <algorithm>
#include <cmath>
#include <tutti/core/error.hpp>

namespace tutti::tools {

using detail::fail;

std::string_view collective_of_program(std::string_view name) {
    const std::size_t end = name.find("_perf");
    return name.substr(0, end == std::string_view::npos ? 0 : end);
}

void set_collective(bench_options& options, std::string_view name) {
    options.as_nccl_tests = !collective_of_program(name).empty();
    options.collective = options.as_nccl_tests ? collective_of_program(name) : name;
    if (!options.as_nccl_tests) return;
    options.first = options.last = 32 << 20;
    options.factor = 1;
    options.warm_ups = 1;
    options.seeks_gpu = true;
}

std::size_t parse_size(std::string_view text) {
    constexpr double largest = 0x1p40;
    const std::string folded = detail::normalise(text);
    const std::size_t digits = std::min(folded.find_first_not_of("0123456789."), folded.size());
    std::string_view unit = detail::trim(std::string_view(folded).substr(digits));
    const std::size_t prefix = unit.empty() ? std::string_view::npos : std::string_view("kmg").find(unit[0]);
    const int power = prefix == std::string_view::npos ? 0 : static_cast<int>(prefix) + 1;
    if (power > 0) unit.remove_prefix(unit.substr(1) == "ib" ? 2 : 1);
    const double bytes = std::ldexp(detail::parse_decimal(folded.substr(0, digits)), 10 * power);
    if (bytes < 0 || bytes > largest || !(unit.empty() || unit == "b")) {
        fail("\"", text, "\" is not a size; write one such as 8, 64K, 25M or 1G, up to 1024G");
    }
    return static_cast<std::size_t>(bytes);
}

std::vector<std::size_t> sizes_to_time(const bench_options& options) {
    constexpr std::size_t most_sizes = 100'000;
    constexpr std::size_t unset = bench_options::unset;
    const std::size_t first = options.first != unset ? options.first : std::min<std::size_t>(8, options.last);
    const std::size_t last = options.last != unset ? options.last : std::max<std::size_t>(first, 32 << 20);
    const auto factor = static_cast<std::size_t>(options.factor);
    if (first > last) fail("the first size, ", first, ", is above the last, ", last);
    if (factor <= 1 && options.step == 0) fail("the step between sizes must be above 0");
    std::vector<std::size_t> sizes;
    for (std::size_t size = first; size <= last;) {
        if (sizes.size() == most_sizes) fail("that is more than ", most_sizes, " sizes; take a larger step");
        sizes.push_back(size);
        if (factor > 1 && size > last / factor) break;
        size = factor > 1 ? std::max<std::size_t>(size * factor, 1) : size + options.step;
    }
    return sizes;
}

}  // namespace tutti::tools

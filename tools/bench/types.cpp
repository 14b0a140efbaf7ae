#include "bench/types.hpp"

#include <cstdint>
#include <cstring>

namespace tutti::tools {
namespace {

using detail::call_kind;
using detail::operation;

template <class T>
bench_type entry(std::string_view name, double precision = 0) {
    using wide = detail::accumulator_t<T>;
    return {name,
            detail::name_of(detail::element_of<T>()),
            sizeof(T),
            precision,
            [](std::byte* to, double value) {
                const T narrow = static_cast<wide>(value);
                std::memcpy(to, &narrow, sizeof narrow);
            },
            [](const std::byte* from) { return static_cast<double>(wide{detail::portable::load<T>(from)}); },
            detail::typed_call<call_kind::all_reduce, automatic, T, std::remove_const_t<decltype(sum)>>()};
}

}  // namespace

std::vector<bench_type> find_types(std::string_view name, std::string_view flag) {
    std::vector all{entry<std::int8_t>("int8"),       entry<std::uint8_t>("uint8"),
                    entry<std::int32_t>("int32"),     entry<std::uint32_t>("uint32"),
                    entry<std::int64_t>("int64"),     entry<std::uint64_t>("uint64"),
                    entry<float16>("half", 0x1p-10),  entry<float>("float", 0x1p-23),
                    entry<double>("double", 0x1p-52), entry<bfloat16>("bfloat16", 0x1p-7)};
    std::vector<std::string_view> names{"all"};
    for (const bench_type& type : all) {
        if (type.alias == detail::normalise(name)) return {type};
        names.push_back(type.name);
    }
    const std::size_t found = detail::one_of(flag, name, names);
    if (found == 0) return all;
    return {all[found - 1]};
}

void require_fit(const bench_type& type, operation op) {
    if (!fits(type, op)) detail::fail("avg needs a floating-point type, and ", type.name, " is not one");
}

std::vector<operation> find_operators(std::string_view name) {
    std::vector all{operation::sum, operation::prod, operation::max, operation::min, operation::avg};
    std::vector<std::string_view> names{"all"};
    for (const operation op : all) names.push_back(detail::name_of(op));
    const std::size_t found = detail::one_of("--op", name, names);
    if (found == 0) return all;
    return {all[found - 1]};
}

}  // namespace tutti::tools

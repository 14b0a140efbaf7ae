// The types and operators that `tutti bench` takes by name.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <tutti/tutti.hpp>
#include <vector>

namespace tutti::tools {

using byte_span = std::span<std::byte>;

struct bench_type {
    std::string_view name;   ///< as nccl-tests has it
    std::string_view alias;  ///< as tutti's messages have it
    std::size_t size;
    double precision;  ///< relative; 0 for integers
    void (*store)(std::byte* to, double value);
    double (*load)(const std::byte* from);
    detail::call reducing;  ///< what the type decides about a reducing call
};

/// One type, or every type for "all".
std::vector<bench_type> find_types(std::string_view name, std::string_view flag = "--datatype");
std::vector<detail::operation> find_operators(std::string_view name);

inline bool fits(const bench_type& type, detail::operation op) {
    return op != detail::operation::avg || type.precision > 0;
}
void require_fit(const bench_type& type, detail::operation op);

}  // namespace tutti::tools

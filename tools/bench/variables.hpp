#pragma once

#include <cstdint>
#include <optional>
#include <tutti/core/environment.hpp>

namespace tutti::tools {

/// The environment variables that nccl-tests reads. A value that it would pass over in silence is an error.
class nccl_tests_variables {
public:
    explicit nccl_tests_variables(const detail::environment& variables);

    [[nodiscard]] bool splits() const { return operator_ != 0; }

    /// The ranks that get the same number run the collective among themselves.
    [[nodiscard]] int group_of(int rank) const;

    std::optional<int> device;
    std::optional<double> least_bandwidth;  ///< GB/s

private:
    void read_split(std::string_view text);

    char operator_ = 0;
    std::uint32_t operand_ = 0;
};

}  // namespace tutti::tools

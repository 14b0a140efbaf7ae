// The results of `tutti bench`, as nccl-tests' table and as JSON.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "bench/options.hpp"

namespace tutti::tools {

inline constexpr const char* lone_rank_hint =
    "# This rank is alone, so no data leaves it. Start several, as in: tutti run -n 2 tutti bench\n";

/// Throws if any of the output has been lost.
void flush_results();

struct measurement {
    double microseconds = 0;
    double host_time = 0;            ///< microseconds for a call to return
    double algorithm_bandwidth = 0;  ///< GB/s
    double bus_bandwidth = 0;
    std::optional<std::uint64_t> wrong;  ///< elements, over all ranks; nothing if unchecked
    std::optional<double> latency;       ///< microseconds for one call and the wait for it; only in place on GPUs
};

struct result_row {
    std::size_t size = 0;
    std::size_t count = 0;
    std::string_view type;
    std::string_view op;
    int root = -1;
    measurement out_of_place;
    measurement in_place;
    std::optional<measurement> plain_nccl{};  ///< in place; its wrong elements are not counted as tutti's
};

struct bench_report {
    const bench_options* options;
    std::string collective;
    int ranks = 1;  ///< in rank 0's group
    int hosts = 1;
    std::string algorithm;
    std::string data_path;             ///< what carries the data
    std::vector<std::string> members;  ///< a line for each rank of the job
    std::optional<double> least_bandwidth;
    std::vector<result_row> rows{};
    bool beside_nccl = false;  ///< whether there are columns for plain ncclAllReduce
    std::string no_nccl{};     ///< why those are empty

    [[nodiscard]] std::uint64_t wrong() const;
    [[nodiscard]] double mean_bus_bandwidth() const;
    [[nodiscard]] bool too_slow() const;

    void print_heading() const;
    void print_last_row() const;
    void print_footer() const;
    [[nodiscard]] std::string json() const;
};

}  // namespace tutti::tools

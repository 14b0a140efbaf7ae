// What `tutti bench` is asked to time.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace tutti::tools {

struct bench_options {
    static constexpr std::size_t unset = ~std::size_t{0};

    std::vector<std::string> command;  ///< that starts this program again, with the same arguments
    std::string collective = "all_reduce";
    bool as_nccl_tests = false;
    int gpus = 1;
    int threads = 1;
    std::size_t first = unset;
    std::size_t last = unset;
    std::size_t step = 1 << 20;  ///< added between sizes, unless `factor` is above 1
    int factor = 2;
    int iterations = 20;
    int warm_ups = 5;
    int grouped = 1;
    int cycles = 1;  ///< 0 for no end
    int checks = 1;
    int average = 1;
    int blocking = 0;
    int cpu_time = 0;
    int timestamps = 0;
    int unalign = 0;
    int allocate = 0;
    int timeout = 0;
    std::string type = "float";
    std::string op = "sum";
    std::string root = "0";
    std::string algorithm;
    std::string json_file;
    bool on_gpus = false;
    bool seeks_gpu = false;  ///< `on_gpus` is to be set if there is one
    bool over_mpi = false;
    bool json = false;
    bool tune = false;
    std::string table;
    int passes = 7;
};

/// "all_reduce" for "all_reduce_perf" or "all_reduce_perf_mpi", which are nccl-tests' programs. Else empty.
std::string_view collective_of_program(std::string_view name);

/// The name of a program of nccl-tests' also brings that program's defaults.
void set_collective(bench_options& options, std::string_view name);

/// "8", "64K", "1.5M", "2GiB": powers of 1024, up to 1024G.
std::size_t parse_size(std::string_view text);

std::vector<std::size_t> sizes_to_time(const bench_options& options);

}  // namespace tutti::tools

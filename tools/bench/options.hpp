// What `tutti bench` is asked to time.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace tutti::tools {

struct bench_options {
    static constexpr std::size_t unset = ~std::size_t{0};

    std::string collective = "all_reduce";
    std::size_t first = unset;
    std::size_t last = unset;
    std::size_t step = unset;
    int factor = 2;
    int iterations = 20;
    int warm_ups = 5;
    int grouped = 1;
    int cycles = 1;
    int checks = 1;
    int average = 1;
    int unalign = 0;
    int allocate = 0;
    int timeout = 0;
    std::string type = "float";
    std::string op = "sum";
    std::string root = "0";
    std::string algorithm;
    std::string json_file;
    bool on_gpus = false;
    bool json = false;
    bool tune = false;
    std::string table;
    int passes = 7;
};

/// "8", "64K", "1.5M", "2GiB": powers of 1024, up to 1024G.
std::size_t parse_size(std::string_view text);

std::vector<std::size_t> sizes_to_time(const bench_options& options);

}  // namespace tutti::tools

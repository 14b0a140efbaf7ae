// Made-up machines, and a short way to state what was read from them.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <tutti/core/error.hpp>
#include <tutti/topology/machine.hpp>

namespace test {

/// GPUs 0, 1 and 2 form a chain, and GPU 3 stands alone on the second NUMA node.
inline const std::string chain_matrix =
    "\tGPU0\tGPU1\tGPU2\tGPU3\tNIC0\tNIC1\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\n"
    "GPU0\t X \tNV2\tPHB\tSYS\tPIX\tSYS\t0-11,24-35\t0\t\tN/A\n"
    "GPU1\tNV2\t X \tNV3\tSYS\tPXB\tSYS\t0-11,24-35\t0\t\tN/A\n"
    "GPU2\tPHB\tNV3\t X \tSYS\tPHB\tSYS\t0-11,24-35\t0\t\tN/A\n"
    "GPU3\tSYS\tSYS\tSYS\t X \tSYS\tNODE\t12-23,36-47\t4\t\tN/A\n"
    "NIC0\tPIX\tPXB\tPHB\tSYS\t X \tSYS\t\t\t\t\n"
    "NIC1\tSYS\tSYS\tSYS\tNODE\tSYS\t X \t\t\t\t\n"
    "\nLegend:\n\n  X    = Self\n  SYS  = Far\n  NV#  = Bonded\n\nNIC Legend:\n\n  NIC0: mlx5_0\n  NIC1: ibP1s0\n";

/// GPUs in groups of `together`, with `inside` between those of a group and SYS between groups.
inline std::string grouped_matrix(int gpus, int together, const std::string& inside) {
    std::string titles;
    std::string rows;
    for (int row = 0; row < gpus; ++row) {
        titles += " GPU" + std::to_string(row);
        rows += "GPU" + std::to_string(row);
        for (int column = 0; column < gpus; ++column) {
            const std::string other = row / together == column / together ? inside : "SYS";
            rows += " " + (row == column ? "X" : other);
        }
        rows += "\n";
    }
    return titles + "\n" + rows;
}

using tutti::detail::replace_all;

inline std::string as_utf16(std::string_view ascii, bool big_endian) {
    std::string bytes = big_endian ? "\xfe\xff" : "\xff\xfe";
    for (const char c : ascii) bytes += big_endian ? std::string{'\0', c} : std::string{c, '\0'};
    return bytes;
}

inline std::string short_name(const tutti::detail::part& one) {
    constexpr std::array kinds{"host", "socket", "numa", "bridge", "switch", "gpu", "nvswitch", "card"};
    return kinds.at(static_cast<std::size_t>(one.kind)) + std::to_string(one.index);
}

/// A line for each GPU and card, such as "numa0/bridge0/gpu1".
inline std::string paths_of(const tutti::detail::machine& host) {
    using tutti::detail::part_kind;
    std::string lines;
    for (const auto& leaf : host.parts) {
        if (leaf.kind != part_kind::gpu && leaf.kind != part_kind::network_card) continue;
        std::string path = short_name(leaf);
        for (int up = leaf.parent; up != 0; up = host.at(up).parent) path.insert(0, short_name(host.at(up)) + "/");
        lines += path + "\n";
    }
    return lines;
}

/// Such as "gpu0-gpu1 x2 50000;".
inline std::string links_of(const tutti::detail::machine& host) {
    std::string text;
    for (const auto& link : host.nvlinks) {
        text += tutti::detail::concat(short_name(host.at(link.from)), "-", short_name(host.at(link.to)), " x",
                                      link.count, " ", link.speed, ";");
    }
    return text;
}

inline std::string doubts_of(const tutti::detail::machine& host) {
    std::string text;
    for (const std::string& doubt : host.doubts) text += doubt + "\n";
    return text;
}

inline tutti::detail::part part_named(const tutti::detail::machine& host, const std::string& name) {
    for (const auto& each : host.parts) {
        if (short_name(each) == name) return each;
    }
    tutti::detail::fail("the machine has no ", name);
}

}  // namespace test

// What data sheets give for each kind of link.
#pragma once

#include <string_view>

#include "tutti/topology/machine.hpp"
#include "tutti/topology/words.hpp"

namespace tutti::detail {

inline constexpr bandwidth pcie3_x16 = 16'000;
inline constexpr bandwidth pcie4_x16 = 32'000;
inline constexpr bandwidth pcie5_x16 = 64'000;

/// Two UPI links, or their like. No source tells the true figure.
inline constexpr bandwidth between_sockets = 40'000;

/// Into or out of a NUMA node, and a chiplet with its cache. These are assumed too.
inline constexpr bandwidth between_nodes = 80'000;
inline constexpr bandwidth between_caches = 60'000;

inline constexpr int most_nvlinks = 36;

/// From a rate such as "16.0 GT/s PCIe"; 0 if it is unknown. An unknown width counts as 16 lanes.
inline bandwidth pcie_speed(std::string_view rate, std::string_view width) {
    const int transfers = leading_number(rate);
    const int lanes = leading_number(width);
    if (transfers < 2 || transfers > 256) return 0;
    const int lane = transfers >= 8 ? transfers * 125 : transfers / 2 * 250;  // 2.5 and 5 GT/s spend 10 bits on a byte
    return static_cast<bandwidth>(lane * (lanes > 0 && lanes <= 32 ? lanes : 16));
}

/// Of one link, by compute capability: 90 for 9.0.
inline bandwidth nvlink_speed(int capability) {
    if (capability >= 100) return 50'000;
    if (capability == 86) return 14'062;
    return capability / 10 == 6 ? 20'000 : 25'000;
}

inline bandwidth from_megabits(int megabits) { return megabits > 0 ? static_cast<bandwidth>(megabits) / 8 : 0; }

}  // namespace tutti::detail

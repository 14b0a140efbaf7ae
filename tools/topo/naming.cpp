#include "topo/naming.hpp"

#include <algorithm>
#include <array>
#include <tutti/core/text.hpp>

namespace tutti::tools {

std::string title_of(const detail::part& one) {
    constexpr std::array kinds{"host",        "socket", "NUMA node", "host bridge",
                               "PCIe switch", "GPU",    "NVSwitch",  "network card"};
    const char* kind = kinds.at(static_cast<std::size_t>(one.kind));
    return one.kind == detail::part_kind::host ? kind : detail::concat(kind, " ", one.index);
}

std::string speed_text(detail::bandwidth speed) {
    if (speed < 1000) return detail::concat(speed, " MB/s");
    const detail::bandwidth tenths = ((speed / 50) + 1) / 2;
    return detail::concat(tenths / 10, tenths % 10 == 0 ? "" : detail::concat(".", tenths % 10), " GB/s");
}

std::vector<std::vector<int>> gpu_islands(const detail::machine& host) {
    const std::vector<int> first = detail::islands_of(host);
    std::vector<int> seen;
    std::vector<std::vector<int>> islands;
    for (const int gpu : detail::gpus_of(host)) {
        const int mark = first[static_cast<std::size_t>(gpu)];
        const auto place = static_cast<std::size_t>(std::ranges::find(seen, mark) - seen.begin());
        if (place == seen.size()) {
            seen.push_back(mark);
            islands.emplace_back();
        }
        islands[place].push_back(host.at(gpu).index);
    }
    return islands;
}

bool has_nvswitch(const detail::machine& host) {
    return std::ranges::count(host.parts, detail::part_kind::nvswitch, &detail::part::kind) > 0;
}

}  // namespace tutti::tools

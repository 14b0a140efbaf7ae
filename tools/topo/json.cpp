#include <array>
#include <nlohmann/json.hpp>

#include "topo/naming.hpp"
#include "topo/views.hpp"

namespace tutti::tools {

// Here, so that one file compiles the JSON library, whose writer knows valid UTF-8.
std::string printable(std::string_view text) {
    using json = nlohmann::ordered_json;
    std::string valid = json::parse(json(text).dump(-1, ' ', false, json::error_handler_t::replace));
    for (std::size_t i = 0; i < valid.size(); ++i) {
        const auto byte = static_cast<unsigned char>(valid[i]);
        if (byte < ' ' || byte == 0x7f) valid[i] = '?';
        if (byte == 0xc2 && static_cast<unsigned char>(valid[i + 1]) < 0xa0) valid.replace(i, 2, "?");
    }
    return valid;
}

std::string as_json(const detail::machine& host) {
    using json = nlohmann::ordered_json;
    constexpr std::array kinds{"host",        "socket", "numa_node", "host_bridge",
                               "pcie_switch", "gpu",    "nvswitch",  "network_card"};
    json report{{"format", 1},
                {"gpus", detail::gpus_of(host).size()},
                {"islands", gpu_islands(host)},
                {"nvswitch", has_nvswitch(host)},
                {"parts", json::array()},
                {"nvlinks", json::array()},
                {"doubts", host.doubts}};
    for (const detail::part& each : host.parts) {
        json entry{{"kind", kinds.at(static_cast<std::size_t>(each.kind))}, {"index", each.index}};
        if (each.parent != detail::no_part) entry["parent"] = each.parent;
        if (!each.name.empty()) entry["name"] = each.name;
        if (each.uplink != 0) entry["uplink_mb_per_s"] = each.uplink;
        if (each.port != 0) entry["port_mb_per_s"] = each.port;
        report["parts"].push_back(entry);
    }
    for (const detail::nvlink& link : host.nvlinks) {
        report["nvlinks"].push_back(
            {{"from", link.from}, {"to", link.to}, {"count", link.count}, {"mb_per_s", link.speed}});
    }
    return report.dump(2) + "\n";
}

}  // namespace tutti::tools

#include <algorithm>
#include <tutti/core/text.hpp>
#include <vector>

#include "topo/naming.hpp"
#include "topo/views.hpp"

namespace tutti::tools {
namespace {

using detail::concat;

std::string describe_part(const detail::part& one) {
    std::string text = title_of(one);
    if (!one.name.empty()) text += concat(" (", one.name, ")");
    if (one.uplink != 0) text += "  " + speed_text(one.uplink);
    if (one.port != 0) text += "  port " + speed_text(one.port);
    return text + "\n";
}

std::string draw_tree(const detail::machine& host) {
    struct branch {
        int position;
        std::string indent;
        bool last;
    };
    std::string out;
    for (std::vector<branch> pending{{0, "", true}}; !pending.empty();) {
        auto [position, indent, last] = pending.back();
        pending.pop_back();
        if (position != 0) {
            out += indent + (last ? "└─ " : "├─ ");
            indent += last ? "   " : "│  ";
        }
        out += describe_part(host.at(position));
        const std::size_t before = pending.size();
        for (int child = static_cast<int>(host.parts.size()) - 1; child > position; --child) {
            if (host.at(child).parent == position) pending.push_back({child, indent, pending.size() == before});
        }
    }
    return out;
}

std::string list_nvlinks(const detail::machine& host) {
    std::string out = host.nvlinks.empty() ? "" : "\nNVLinks\n";
    for (const detail::nvlink& link : host.nvlinks) {
        out += concat("  ", title_of(host.at(link.from)), " ═ ", title_of(host.at(link.to)), "  ", link.count,
                      link.count == 1 ? " link   " : " links  ", speed_text(link.speed), "\n");
    }
    return out;
}

std::string list_islands(const detail::machine& host) {
    const auto islands = gpu_islands(host);
    std::string out = islands.empty() ? "\nNo GPU was found.\n" : "\nNVLink islands\n";
    for (const std::vector<int>& island : islands) {
        // The ranges are written as those of ranks are.
        out += concat("  GPU", detail::name_ranks(island).substr(std::string_view("rank").size()),
                      island.size() == 1 ? " alone\n" : "\n");
    }
    return out;
}

}  // namespace

std::string as_drawing(const detail::machine& host) {
    std::string out = draw_tree(host) + list_nvlinks(host) + list_islands(host);
    out += "\nSpeeds are one way, from data sheets; each in the tree is of the link to the part above.\n";
    for (const std::string& doubt : host.doubts) out += doubt + "\n";
    return out;
}

}  // namespace tutti::tools

#include <tutti/core/text.hpp>

#include "topo/naming.hpp"
#include "topo/views.hpp"

namespace tutti::tools {
namespace {

/// Graphviz gives a meaning to backslashes and to HTML's entities, even inside quotes.
std::string dot_text(std::string_view text) {
    std::string escaped;
    for (const char c : text) {
        if (c == '"' || c == '\\') escaped += '\\';
        escaped += c;
        if (c == '&') escaped += "amp;";
    }
    return escaped;
}

std::string dot_node(const detail::part& one, std::size_t position) {
    std::string label = title_of(one);
    if (!one.name.empty()) label += "\\n" + dot_text(one.name);
    if (one.port != 0) label += "\\nport " + speed_text(one.port);
    const bool on_nvlink = one.kind == detail::part_kind::gpu || one.kind == detail::part_kind::nvswitch;
    return detail::concat("  p", position, " [label=\"", label, "\"",
                          on_nvlink ? ", style=filled, fillcolor=palegreen" : "", "];\n");
}

}  // namespace

std::string as_dot(const detail::machine& host) {
    using detail::concat;
    std::string out = "graph topology {\n  node [shape=box];\n";
    for (std::size_t position = 0; position < host.parts.size(); ++position) {
        const detail::part& each = host.parts[position];
        out += dot_node(each, position);
        if (each.parent == detail::no_part || each.kind == detail::part_kind::nvswitch) continue;
        out += concat("  p", each.parent, " -- p", position,
                      each.uplink == 0 ? "" : concat(" [label=\"", speed_text(each.uplink), "\"]"), ";\n");
    }
    for (const detail::nvlink& link : host.nvlinks) {
        out += concat("  p", link.from, " -- p", link.to, " [label=\"NV", link.count, ", ", speed_text(link.speed),
                      "\", color=darkgreen, fontcolor=darkgreen, penwidth=2];\n");
    }
    std::string caption;
    for (const std::string& doubt : host.doubts) caption += dot_text(doubt) + "\\l";
    return concat(out, "  label=\"", caption, "\";\n}\n");
}

}  // namespace tutti::tools

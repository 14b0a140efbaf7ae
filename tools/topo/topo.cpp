#include "topo/topo.hpp"

#include <cstdio>
#include <tutti/os/descriptor.hpp>

#include "topo/load.hpp"
#include "topo/naming.hpp"
#include "topo/views.hpp"

namespace tutti::tools {
namespace {

std::string chosen_view(const topo_options& options, const detail::machine& host) {
    if (options.dot) return as_dot(host);
    if (options.json) return as_json(host);
    return options.matrix ? as_matrix(host) : as_drawing(host);
}

}  // namespace

int run_topo(const topo_options& options) {
    detail::machine host = load_machine(options.file);
    for (detail::part& each : host.parts) each.name = printable(each.name);
    const std::string text = chosen_view(options, host);
    if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0) detail::fail_system("write the topology");
    for (const std::string& doubt : host.doubts) {
        if (options.matrix) static_cast<void>(std::fprintf(stderr, "tutti: %s\n", doubt.c_str()));
    }
    return 0;
}

}  // namespace tutti::tools

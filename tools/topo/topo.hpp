// tutti topo: shows a host's graph.
#pragma once

#include <string>

namespace tutti::tools {

struct topo_options {
    std::string file;  ///< as for `load_machine`
    bool dot = false;
    bool json = false;
    bool matrix = false;
};

int run_topo(const topo_options& options);

}  // namespace tutti::tools

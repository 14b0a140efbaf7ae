#include "topo/load.hpp"

#include <tutti/topology/survey.hpp>

#include "topo/nccl_xml.hpp"

namespace tutti::tools {

detail::machine load_machine(const std::string& path) {
    if (path.empty()) return detail::detect_machine(detail::environment::of_this_process());
    const std::string name = path == "-" ? "standard input" : path;
    const std::string text = path == "-" ? detail::read_whole(STDIN_FILENO, name, detail::largest_topology_file)
                                         : detail::read_whole_file(path, detail::largest_topology_file);
    return detail::is_xml(text) ? read_nccl_xml(text, name) : detail::read_matrix(text, name);
}

}  // namespace tutti::tools

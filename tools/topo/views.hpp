// The forms in which a machine is shown. Its names must be `printable`.
#pragma once

#include <string>
#include <tutti/topology/machine.hpp>

namespace tutti::tools {

std::string as_drawing(const detail::machine& host);
std::string as_dot(const detail::machine& host);
std::string as_json(const detail::machine& host);

/// As `nvidia-smi topo -m` prints it. Throws if there is no GPU, or if a matrix would be read as other islands.
std::string as_matrix(const detail::machine& host);

}  // namespace tutti::tools

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tutti/core/text.hpp"
#include "tutti/os/files.hpp"

namespace tutti::detail {

/// What its active ports add up to.
struct rdma_adapter {
    std::string name;
    std::string folder;
    int gigabits = 0;
    bool has_infiniband = false;  ///< and not only RoCE
};

/// `root` is "/sys" but in tests.
inline std::vector<rdma_adapter> rdma_adapters(std::string_view root) {
    std::vector<rdma_adapter> found;
    for (const std::string& name : list_folder(concat(root, "/class/infiniband"))) {
        rdma_adapter each{name, concat(root, "/class/infiniband/", name)};
        for (const std::string& port : list_folder(each.folder + "/ports")) {
            const auto read = [&](std::string_view file) {
                return read_file(concat(each.folder, "/ports/", port, file));
            };
            if (!read("/state").starts_with("4:")) continue;
            const std::string rate = read("/rate");  // "2.5 Gb/sec (1X SDR)"
            each.gigabits += parse_number<std::uint16_t>(rate.substr(0, rate.find_first_of(" ."))).value_or(0);
            each.has_infiniband = each.has_infiniband || trim(read("/link_layer")) == "InfiniBand";
        }
        found.push_back(each);
    }
    return found;
}

}  // namespace tutti::detail

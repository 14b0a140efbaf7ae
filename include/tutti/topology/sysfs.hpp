// What Linux tells about sockets, NUMA nodes, the PCIe tree and network cards.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/os/files.hpp"
#include "tutti/os/rdma_adapters.hpp"
#include "tutti/topology/build.hpp"

namespace tutti::detail {

/// Adds to a machine. Whatever is missing or unreadable is left out: containers and virtual machines hide much.
class sysfs {
public:
    /// `root` is "/sys" but in tests.
    sysfs(std::string_view root, machine& host) : root_(root), host_(host) {}

    /// Nodes without processors, such as a GPU's memory, are left out.
    void add_numa_nodes() {
        for (const std::string& name : list_folder(concat(root_, "/devices/system/node"))) {
            if (const int number = number_after("node", name); number >= 0) numa_node(number);
        }
    }

    /// Beside a real interface, virtual ones are bonds, bridges or links to containers, and do not lead out of the
    /// host.
    void add_network_cards(bool placed) {
        placed_ = placed;
        for (const rdma_adapter& each : rdma_adapters(root_)) {
            if (each.gigabits > 0)
                add_card(each.folder, each.name, static_cast<bandwidth>(each.gigabits) * from_megabits(1000));
        }
        if (!add_interfaces(true)) add_interfaces(false);
    }

    /// Adds a PCI function, such as "0000:1b:00.0", with all that lies above it.
    int add_gpu(std::string_view bus_id) {
        return add_device(real_path(concat(root_, "/bus/pci/devices/", bus_id)), part_kind::gpu, pci_address(bus_id));
    }

    [[nodiscard]] std::string pci_class(std::string_view bus_id) const {
        return read_file(concat(root_, "/bus/pci/devices/", bus_id, "/class"));
    }

private:
    static std::string text_in(std::string_view folder, std::string_view file) {
        return read_file(concat(folder, file));
    }

    static int number_in(std::string_view folder, std::string_view file) {
        return leading_number(text_in(folder, file));
    }

    /// An idle GPU slows its link down, so this takes the greatest rate that both ends have.
    static bandwidth link_speed(std::string_view device) {
        const std::string width = text_in(device, "/current_link_width");
        const bandwidth own = pcie_speed(text_in(device, "/max_link_speed"), width);
        const bandwidth port = pcie_speed(text_in(device, "/../max_link_speed"), width);
        return port != 0 && port < own ? port : own;
    }

    /// The host stands in for a node that is unknown.
    int numa_node(int number) {
        if (number < 0 && trim(text_in(root_, "/devices/system/node/online")) == "0") number = 0;
        const int cpu = number_in(root_, concat("/devices/system/node/node", number, "/cpulist"));
        if (cpu < 0) return 0;
        const int socket = number_in(root_, concat("/devices/system/cpu/cpu", cpu, "/topology/physical_package_id"));
        const int parent = socket < 0 ? 0 : reach_numbered(host_, 0, part_kind::socket, socket);
        return reach_numbered(host_, parent, part_kind::numa_node, number);
    }

    /// A path runs pci0000:17 / root port / (a switch's upstream port / its downstream port)... / device, and may go
    /// on, as to virtio0. The device's address replaces `id`.
    int add_device(std::string_view path, part_kind kind, std::uint64_t id) {
        std::string_view bridge;
        std::vector<std::string_view> functions;
        for (const std::string_view name : split(path, '/')) {
            if (name.starts_with("pci") && name.find(':') != std::string_view::npos) {
                bridge = name;
                functions.clear();
            }
            if (pci_address(name) != no_address) functions.push_back(name);
        }
        if (functions.empty()) return reach(host_, 0, kind, id);
        const std::string_view device(path.begin(), functions.back().end());
        int at = 0;
        if (placed_)
            at = reach(host_, numa_node(number_in(device, "/numa_node")), part_kind::host_bridge, digest(bridge));
        for (std::size_t i = 1; placed_ && i + 1 < functions.size(); i += 2) {
            const bandwidth uplink = link_speed({path.begin(), functions[i].end()});
            at = reach(host_, at, part_kind::pcie_switch, pci_address(functions[i]), uplink);
        }
        return reach(host_, at, kind, pci_address(functions.back()), link_speed(device));
    }

    /// An adapter and its interface, such as mlx5_0 and ib0, are one card with both names.
    void add_card(const std::string& folder, const std::string& name, bandwidth speed) {
        part& card = part_at(host_, add_device(real_path(folder + "/device"), part_kind::network_card, digest(name)));
        if (!card.name.empty()) card.name += '/';
        card.name += name;
        card.port = std::max(card.port, speed);
    }

    bool add_interfaces(bool real) {
        bool found = false;
        const std::string interfaces = concat(root_, "/class/net/");
        for (const std::string& name : list_folder(interfaces)) {
            const std::string folder = interfaces + name;
            if (real_path(folder + "/device").empty() == real) continue;
            // Loopback, tunnels and some drivers of real cards never say more than "unknown".
            const std::string state = text_in(folder, "/operstate");
            if (state != "up\n" && (!real || state != "unknown\n")) continue;
            add_card(folder, name, from_megabits(number_in(folder, "/speed")));
            found = true;
        }
        return found;
    }

    std::string_view root_;
    machine& host_;
    bool placed_ = true;  ///< whether devices hang in their PCIe tree, or straight from the host
};

}  // namespace tutti::detail

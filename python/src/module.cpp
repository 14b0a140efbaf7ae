// tutti._native. Its types are in tutti/_native.pyi.
#include <pybind11/chrono.h>
#include <pybind11/functional.h>
#include <pybind11/stl.h>
#include <torch/csrc/jit/serialization/pickle.h>
#include <torch/csrc/utils/pybind.h>

#include <utility>
#include <vector>

#include "backend.hpp"
#include "errors.hpp"
#include "gpu_libraries.hpp"
#include "schedule.hpp"
#include "start_up.hpp"
#include "timeout.hpp"

namespace {

namespace py = pybind11;
using namespace tutti::pytorch;
using std::chrono::milliseconds;

std::shared_ptr<group> start(int rank, int size, const tutti::exchange_function& exchange, milliseconds timeout,
                             const std::string& store_host, const backend_settings& settings) {
    return for_pytorch([&] {
        const tutti::options given{.timeout = limit_of(timeout),
                                   .interfaces = settings.interfaces,
                                   .encrypt = settings.encrypts ? tutti::encryption::on : tutti::encryption::automatic};
        tutti::detail::group_ptr world = start_world(rank, size, exchange, given, store_host);
        if (!settings.stands_for_gloo) tell_nccl_the_interfaces(*world);
        return group::open(std::move(world));
    });
}

/// In seconds, after TUTTI_TIMEOUT has had its say, and whether warnings are wanted.
std::pair<double, bool> timeout_setting(milliseconds timeout) {
    return for_pytorch([&] {
        const tutti::options settings = settings_for(timeout);
        return std::pair(settings.timeout.count(), settings.log >= tutti::log_level::warn);
    });
}

std::optional<std::pair<std::string_view, std::vector<int>>> kind_and_ranks(std::string_view message) {
    const std::optional<tutti::error> found = error_behind(message);
    return found ? std::optional(std::pair(name_of(found->kind()), found->ranks())) : std::nullopt;
}

template <int tutti::detail::rank_locality::* Level>
std::vector<int> number_of_each_rank(group& ranks) {
    std::vector<int> numbers;
    for (const tutti::detail::rank_locality& each : ranks.host().shape().localities) numbers.push_back(each.*Level);
    return numbers;
}

}  // namespace

std::shared_ptr<group> tutti::pytorch::connect_through(const c10::intrusive_ptr<c10d::Store>& store, int rank, int size,
                                                       milliseconds timeout, const backend_settings& settings) {
    const py::gil_scoped_acquire gil;
    const py::object connect = py::module_::import("tutti._connect").attr("connect");
    return connect(store, rank, size, timeout, settings).cast<std::shared_ptr<group>>();
}

PYBIND11_MODULE(_native, module) {
    py::module_::import("torch.distributed");
    const py::call_guard<py::gil_scoped_release> waits;

    // Before 2.14, `split_group` takes a deep copy of a backend's options.
    py::class_<backend_options, c10d::Backend::Options, c10::intrusive_ptr<backend_options>>(module, "Options")
        .def_readonly("_threads", &backend_options::threads)
        .def("__deepcopy__", [](const backend_options& options, const py::object&) {
            return c10::make_intrusive<backend_options>(options);
        });

    py::class_<backend_settings>(module, "Settings")
        .def(py::init<std::string, bool, bool, bool>())
        .def_readonly("interfaces", &backend_settings::interfaces)
        .def_readonly("encrypts", &backend_settings::encrypts);

    py::class_<group, std::shared_ptr<group>>(module, "Group")
        .def(
            "subgroup",
            [](group& parent, const std::vector<int>& ranks, std::string_view name, milliseconds timeout) {
                return for_pytorch([&] { return parent.subgroup(ranks, name, settings_for(timeout).timeout); });
            },
            waits)
        .def("rank", [](group& ranks) { return ranks.host().rank(); })
        .def("is_usable", &group::is_usable)
        .def("summary", [](group& ranks) { return summary_of(ranks.host().shape()); })
        .def("hosts", number_of_each_rank<&tutti::detail::rank_locality::host>)
        .def("islands", number_of_each_rank<&tutti::detail::rank_locality::island>);

    py::class_<backend, c10d::Backend, c10::intrusive_ptr<backend>>(module, "Backend")
        .def(py::init<std::shared_ptr<group>, backend_settings, milliseconds>())
        .def(py::init<c10::intrusive_ptr<c10d::Store>, int, int, backend_settings, milliseconds>())
        .def_property_readonly("group", [](const backend& own) { return for_pytorch([&] { return own.ranks(); }); })
        .def_property_readonly("settings", &backend::settings)
        .def_property_readonly("options", &backend::getBackendOptions)
        .def("_set_default_timeout", &backend::setTimeout)
        // PyTorch calls it on the ranks that a new group leaves out, which here take no part.
        .def("perform_nocolor_split", [](const backend&, const py::object&) {});

    bind_schedule(module);
    module.def("start", start, waits);
    module.def("timeout_setting", timeout_setting);
    module.def("require_port_apart",
               [](int store_port) { for_pytorch([&] { require_port_apart(settings_for({}), store_port); }); });
    module.def("kind_and_ranks", kind_and_ranks);
    module.def("own_flight_dump", [] {
        const std::vector<char> pickled = torch::jit::pickle(own_flight_dump());
        return py::bytes(pickled.data(), pickled.size());
    });
    module.attr("has_device_path") = gpu_libraries() != nullptr;
    module.def("close_all", group::close_all);
    py::module_::import("atexit").attr("register")(module.attr("close_all"));
}

#include "schedule.hpp"

#include <pybind11/stl.h>

#include "tutti/training/averaging_schedule.hpp"

namespace tutti::pytorch {
namespace {

struct calls_in_python final : detail::averaging_calls {
    explicit calls_in_python(pybind11::object given) : object(std::move(given)) {}

    std::vector<std::uint64_t> all_gather(std::size_t level, std::uint64_t report,
                                          std::string_view /*label*/) override {
        return object.attr("all_gather")(level, report).cast<std::vector<std::uint64_t>>();
    }

    void average(std::size_t level, std::uint64_t own, const detail::sample_count& all) override {
        const bool are_equal = all.most * static_cast<std::uint64_t>(all.ranks) == all.total;
        const double share = static_cast<double>(own) / static_cast<double>(all.total);
        object.attr("average")(level, are_equal ? std::nullopt : std::optional(share));
    }

    pybind11::object object;
};

}  // namespace

void bind_schedule(pybind11::module_& module) {
    using detail::averaging_schedule;
    pybind11::class_<averaging_schedule>(module, "Schedule", pybind11::module_local())
        .def(pybind11::init([](std::uint32_t island, std::uint32_t host, std::uint32_t world, bool island_is_wider) {
            return averaging_schedule({island, host, world}, island_is_wider, {});
        }))
        .def("step",
             [](averaging_schedule& schedule, std::uint64_t samples, const pybind11::object& given) {
                 calls_in_python calls(given);
                 schedule.step(samples, calls);
             })
        .def("finish_epoch",
             [](averaging_schedule& schedule, const pybind11::object& given) {
                 calls_in_python calls(given);
                 schedule.finish_epoch(calls);
             })
        .def("restart_at", [](averaging_schedule& schedule, std::uint64_t steps) { schedule.state = {steps}; })
        .def_property_readonly("steps", [](const averaging_schedule& schedule) { return schedule.state.steps; })
        .def("save", [](const averaging_schedule& schedule) { return schedule.state.text(); })
        .def("load", [](averaging_schedule& schedule,
                        std::string_view text) { schedule.state = detail::averaging_state::read(text); })
        .def_readonly_static("most_samples", &detail::sample_count::most_samples);
}

}  // namespace tutti::pytorch

// A choice in words, as `plan()` and `tutti plan` give it.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "tutti/core/time.hpp"
#include "tutti/plan/explain.hpp"
#include "tutti/plan/plan_report.hpp"

namespace tutti::detail {

/// Three significant digits of `value` / `unit`, and no point after a whole number.
inline std::string in_units(std::uint64_t value, std::uint64_t unit) {
    std::uint64_t scale = 100;
    while (scale > 1 && value / unit * scale >= 1000) scale /= 10;
    const std::uint64_t rounded = (scaled(value, 2 * scale, unit) + 1) / 2;
    if (rounded % scale == 0) return concat(rounded / scale);
    return concat(rounded / scale, ".", concat(scale + (rounded % scale)).substr(1));
}

inline std::string name_bytes(std::uint64_t bytes) {
    std::uint64_t unit = 1;
    for (const char* name : {" B", " KiB", " MiB", " GiB"}) {
        if (bytes < unit * kibibyte) return in_units(bytes, unit) + name;
        unit *= kibibyte;
    }
    return in_units(bytes, unit) + " TiB";
}

inline std::string name_time(picoseconds time) {
    if (time >= longest_time) return "over 6 days";
    if (time < 1000 * microsecond) return in_units(time, microsecond) + " us";
    if (time < 1'000'000 * microsecond) return in_units(time, 1000 * microsecond) + " ms";
    return in_units(time, 1'000'000 * microsecond) + " s";
}

/// "reduce_scatter by ring inside each island (4 groups of 2)"
inline std::string describe_phase(const choice& chosen, const schedule_generator::phase& pass) {
    const schedule_generator& design = *chosen.design;
    const level& here = design.levels()[pass.level];
    const std::string_view unit = pass.level == 0 ? "rank" : design.levels()[pass.level - 1].into;
    const int least = *std::min_element(here.sizes.begin(), here.sizes.end());
    std::string text = concat(name_of(pass.does), " by ", here.algorithm->or_stand_in(pass.does).name, " among ",
                              least < here.largest() ? concat(least, " to ") : "", here.largest(), " ", unit, "s");
    if (!here.into.empty()) {
        constexpr std::array which{" in each ", " in the root's ", " in each other "};
        text += concat(name_in(which, pass.in), here.into);
    }
    if (pass.level > 0) text += design.by_leaders() ? ", through one rank of each" : ", a share through every rank";
    if (pass.level == 0 && chosen.how.over_peers) text += ", in one kernel over peer memory";
    return text;
}

inline std::string describe(const explanation& shown, const group_shape& group, std::string_view memory) {
    constexpr std::array sources{"the cost model", "the tuning table", "name"};
    constexpr std::array wastes{"", "  (sends more between NUMA nodes)", "  (sends more over the network)"};
    constexpr std::size_t most_alternatives = 8;
    const choice& chosen = shown.chosen;
    const schedule_generator& design = *chosen.design;

    std::string text =
        concat(name_of(shown.call.kind), " of ", name_bytes(whole_bytes(shown.call, group.size)), " in ", memory,
               ", on ", counted(group.size, "rank"), " on ", counted(rank_layout_of(group).hosts(), "host"),
               group.locality_of(0).gpu == no_part
                   ? ""
                   : concat(" in ", counted(rank_layout_of(group, true).islands(), "NVLink island")),
               "\n\n", chosen.how.name(), ", chosen by ", name_in(sources, chosen.by));
    if (chosen.how.delegated) return text + "\n";
    text += concat(": predicted ", name_time(chosen.time), "\n");
    for (std::size_t i = 0; i < design.phases().size(); ++i) {
        text += concat("  ", i + 1, ". ", describe_phase(chosen, design.phases()[i]), ": ",
                       counted(design.phases()[i].rounds, "step"), "\n");
    }
    if (chosen.cut.window > 1) {
        text += concat("  in slices of ", name_bytes(chosen.cut.slice_bytes), ", ", chosen.cut.window,
                       " at a time, and messages of up to ", name_bytes(chosen.piece), "\n");
    }

    text += concat("\n", padded("link", 18), padded("bytes in all", 16), "on the busiest, one way\n");
    for (std::size_t kind = 0; kind < link_names.size(); ++kind) {
        const auto [in_all, on_busiest] = shown.by_link[kind];
        if (in_all == 0) continue;
        text += concat(padded(link_names[kind], 18), padded(name_bytes(in_all), 16),
                       on_busiest > 0 ? name_bytes(on_busiest) : "-", "\n");
    }

    text += concat("\n", padded("algorithm", 52), "predicted\n");
    if (chosen.how.over_peers) text += concat(padded(chosen.how.name(), 52), name_time(chosen.time), "  <- chosen\n");
    for (std::size_t i = 0; i < shown.ranked.size(); ++i) {
        const choice& other = shown.ranked[i];
        if (i >= most_alternatives && other.how.depth > 1 && other.how != chosen.how) continue;
        text += concat(padded(other.how.name(), 52), name_time(other.time), name_in(wastes, other.wastes),
                       other.how == chosen.how ? "  <- chosen\n" : "\n");
    }
    return text;
}

inline plan_report report_on(const explanation& found, const group_shape& group, std::string_view memory) {
    return {found.chosen.how.name(), found.chosen.piece, duration(static_cast<double>(found.chosen.time) * 1e-12),
            describe(found, group, memory)};
}

/// Completes the call that `plan()` describes.
inline call_shape shape_of_sample(call& sample, std::size_t bytes, std::string_view collective, int ranks,
                                  operation op = operation::sum) {
    const call_shape sized = call_on(collective, bytes, sample.element_bytes, ranks);
    sample.kind = sized.kind;
    sample.op = reduces(sized.kind) ? op : operation::none;
    call_shape shape = shape_of(sample);
    shape.block_bytes = sized.block_bytes;
    return shape;
}

}  // namespace tutti::detail

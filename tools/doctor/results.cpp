#include "doctor/results.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <tutti/os/descriptor.hpp>

namespace tutti::tools {
namespace {

void print_line(const std::string& text) {
    std::printf("%s\n", text.c_str());
    static_cast<void>(std::fflush(stdout));
}

}  // namespace

void result_printer::add_heading(const std::string& line) {
    const std::scoped_lock lock(mutex_);
    headings_.push_back(line);
    if (!as_json_) print_line("# " + line);
}

void result_printer::add(const check_result& result) {
    constexpr std::size_t name_width = 40;
    constexpr std::array words{"ok", "FAILED", "not applicable"};
    const std::scoped_lock lock(mutex_);
    checks_.push_back(result);
    if (as_json_) return;
    print_line(detail::concat(detail::padded(result.name, name_width), words.at(static_cast<std::size_t>(result.is)),
                              result.ranks.empty() ? "" : " on " + detail::name_ranks(result.ranks),
                              result.message.empty() || result.message[0] == '\n' ? "" : ": ",
                              detail::replace_all(result.message, "\n", "\n    ")));
}

void result_printer::add(const std::vector<link_result>& links) {
    const std::scoped_lock lock(mutex_);
    links_ = links;
}

void result_printer::finish(bool ran_all) {
    using json = nlohmann::ordered_json;
    using enum check_result::outcome;
    constexpr std::array words{"ok", "failed", "not_applicable"};
    const std::scoped_lock lock(mutex_);
    const auto count = [&](check_result::outcome wanted) {
        return std::ranges::count(checks_, wanted, &check_result::is);
    };
    if (as_json_) {
        json all{{"format", 1},
                 {"ok", count(failed) == 0},
                 {"job", headings_},
                 {"checks", json::array()},
                 {"links", json::array()}};
        for (const check_result& each : checks_) {
            all["checks"].push_back({{"name", each.name},
                                     {"result", words.at(static_cast<std::size_t>(each.is))},
                                     {"ranks", each.ranks},
                                     {"message", detail::trim(each.message)}});
        }
        for (const link_result& each : links_) {
            all["links"].push_back({{"ranks", {each.low, each.high}},
                                    {"latency_us", each.microseconds},
                                    {"mb_per_s", {each.there, each.back}},
                                    {"slow", each.is_slow}});
        }
        print_line(all.dump(-1, ' ', false, json::error_handler_t::replace));
    } else if (ran_all) {
        print_line(
            detail::concat(count(ok), " ok, ", count(failed), " failed, ", count(not_applicable), " not applicable"));
    }
    if (ran_all && std::ferror(stdout) != 0) detail::fail_system("write the results");
}

}  // namespace tutti::tools

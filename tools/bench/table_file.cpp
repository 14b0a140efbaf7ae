#include "bench/table_file.hpp"

#include <sys/file.h>

#include <cstdio>
#include <fstream>
#include <tutti/os/files.hpp>
#include <tutti/os/process.hpp>
#include <tutti/plan/report.hpp>

namespace tutti::tools {
namespace {

using detail::concat;
using detail::tuning_table;

std::string heading_line() { return concat(tuning_table::heading, " ", tuning_table::format, "\n"); }

std::string line_of(std::initializer_list<std::string> columns) {
    constexpr std::array<std::size_t, 6> widths{28, 16, 12, 52, 8, 0};
    std::string line;
    const auto* width = widths.begin();
    for (const std::string& column : columns) line += detail::padded(column, *width++);
    line.back() = '\n';
    return line;
}

}  // namespace

table_file::table_file(const std::string& path)
    : path_(std::filesystem::weakly_canonical(std::filesystem::absolute(path))) {
    if (exists(path_) && !is_regular_file(path_)) detail::fail(path, " is not a file");
    save({});
}

void table_file::save(const std::vector<detail::tuning_row>& rows) const {
    // The folder is what stays while the file is replaced. Where it cannot be locked, reading late must do.
    const detail::descriptor folder(open(path_.parent_path().c_str(), O_RDONLY | O_CLOEXEC));
    flock(folder.get(), LOCK_EX);
    const std::string old = current_text();
    const auto [known, headings] = detail::read_tuning(old, path_.native());
    const auto replaced = [&](const detail::tuning_row& row) {
        return !rows.empty() && row.layout == rows.front().layout && row.kind == rows.front().kind &&
               row.bytes >= rows.front().bytes && row.bytes <= rows.back().bytes;
    };
    const bool needs_newer_format =
        !rows.empty() && (detail::is_for_gpus(rows.front().layout) || detail::has_type(rows.front().layout));
    std::string text;
    int number = 0;
    auto next = known.begin();
    for (const std::string_view line :
         detail::split(std::string_view(old).substr(0, old.find_last_not_of('\n') + 1), '\n')) {
        ++number;
        const bool is_row = next != known.end() && next->line == number;
        if (needs_newer_format && detail::contains(headings, number)) {
            const std::size_t comment = std::min(line.find('#'), line.size());
            text += concat(tuning_table::heading, " ", tuning_table::format, comment < line.size() ? " " : "",
                           line.substr(comment), "\n");
        } else if (!is_row || !replaced(*next)) {
            text += concat(line, "\n");
        }
        if (is_row) ++next;
    }
    for (const detail::tuning_row& row : rows) {
        text += line_of({row.layout, std::string(name_of(row.kind)), concat(row.bytes), row.how.name(),
                         concat(row.piece), row.microseconds});
    }
    if (text.size() > tuning_table::longest_file) {
        detail::fail(path_.native(), " would be larger than the limit of ", tuning_table::longest_file, " bytes");
    }
    write(text);
}

std::string table_file::current_text() const {
    const std::string text = exists(path_) ? detail::read_whole_file(path_, tuning_table::longest_file) : "";
    if (text.empty()) {
        return heading_line() + line_of({"# layout", "collective", "bytes", "algorithm", "piece", "microseconds"});
    }
    return detail::decode(text);
}

void table_file::write(const std::string& text) const {
    const std::string temporary = concat(path_.native(), ".", detail::random_token(), ".new");
    const bool written = static_cast<bool>(std::ofstream(temporary) << text << std::flush);
    if (written && exists(path_)) std::filesystem::permissions(temporary, status(path_).permissions());
    if (written && std::rename(temporary.c_str(), path_.c_str()) == 0) return;
    const int code = errno;
    static_cast<void>(std::remove(temporary.c_str()));
    detail::fail_system("write " + path_.native(), code);
}

}  // namespace tutti::tools

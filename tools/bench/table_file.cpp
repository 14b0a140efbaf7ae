#include "bench/table_file.hpp"

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <tutti/os/files.hpp>
#include <tutti/plan/explain.hpp>

namespace tutti::tools {
namespace {

using detail::concat;
using detail::tuning_table;

std::string heading_line() { return concat(tuning_table::heading, " ", tuning_table::format, "\n"); }

std::string line_of(std::initializer_list<std::string> columns) {
    constexpr std::array<std::size_t, 6> widths{16, 16, 12, 52, 8, 0};
    std::string line;
    const auto* width = widths.begin();
    for (const std::string& column : columns) line += detail::padded(column, *width++);
    line.back() = '\n';
    return line;
}

}  // namespace

table_file::table_file(std::string path) : path_(std::move(path)) {
    if (std::filesystem::exists(path_)) {
        path_ = std::filesystem::canonical(path_);
        if (!std::filesystem::is_regular_file(path_)) detail::fail(path_, " is not a file");
        text_ = detail::read_whole_file(path_, tuning_table::longest_file);
    }
    if (text_.empty()) {
        text_ = heading_line() + line_of({"# layout", "collective", "bytes", "algorithm", "piece", "microseconds"});
    }
    detail::read_tuning(text_, path_);
    write(text_);
}

void table_file::save(const std::vector<detail::tuning_row>& rows) {
    const bool wide = text_.find('\0') != std::string::npos;
    const std::string old = wide ? detail::to_ascii(text_) : text_;
    const detail::lean_vector<detail::tuning_row> known = detail::read_tuning(old, path_).rows;
    std::string text;
    int number = 0;
    for (const std::string_view line :
         detail::split(std::string_view(old).substr(0, old.find_last_not_of('\n') + 1), '\n')) {
        const auto* row = std::ranges::find(known, ++number, &detail::tuning_row::line);
        const bool replaced = row != known.end() && row->layout == rows.front().layout &&
                              row->kind == rows.front().kind && row->bytes >= rows.front().bytes &&
                              row->bytes <= rows.back().bytes;
        if (!replaced) text += concat(line, "\n");
    }
    for (const detail::tuning_row& row : rows) {
        text += line_of({row.layout, std::string(name_of(row.kind)), concat(row.bytes),
                         detail::method_name(row.how.id()), concat(row.piece), row.microseconds});
    }
    if (text.size() > tuning_table::longest_file) {
        detail::fail(path_, " would be larger than the limit of ", tuning_table::longest_file, " bytes");
    }
    write(text_ = text);
}

void table_file::write(const std::string& text) const {
    const std::string draft = concat(path_, ".", getpid(), ".new");
    if ((std::ofstream(draft) << text << std::flush) && std::rename(draft.c_str(), path_.c_str()) == 0) return;
    const int code = errno;
    static_cast<void>(std::remove(draft.c_str()));
    detail::fail_system("write " + path_, code);
}

}  // namespace tutti::tools

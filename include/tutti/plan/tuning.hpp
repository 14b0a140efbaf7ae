// The table that `tutti bench --tune` saves: the method that was fastest for each layout, collective and size.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

#include "tutti/algorithm/method.hpp"
#include "tutti/core/lean_vector.hpp"
#include "tutti/topology/pasted.hpp"

namespace tutti::detail {

struct tuning_row {
    std::string layout;
    call_kind kind = call_kind::all_reduce;
    std::size_t bytes = 0;  ///< of the whole data
    method how;
    std::size_t piece = 0;
    std::string microseconds;  ///< for the reader; it also shows that the line is whole
    int line = 0;
};

struct tuning_table {
    static constexpr std::string_view heading = "tutti-tuning";
    static constexpr int format = 1;
    static constexpr std::size_t smallest_piece = 4096;
    static constexpr std::size_t longest_file = 512 << 10;

    lean_vector<tuning_row> rows;

    /// The row whose size is nearest by ratio. Null if none is within a factor of four, where the model knows better.
    [[nodiscard, gnu::cold]] const tuning_row* find(std::string_view layout, call_kind kind, std::size_t bytes) const {
        constexpr std::size_t scale = 1024;
        const tuning_row* nearest = nullptr;
        std::size_t least = (4 * scale) + 1;
        for (const tuning_row& row : rows) {
            const std::size_t ratio = (std::max(row.bytes, bytes) + 1) * scale / (std::min(row.bytes, bytes) + 1);
            if (row.kind != kind || ratio >= least || row.layout != layout) continue;
            nearest = &row;
            least = ratio;
        }
        return nearest;
    }
};

[[gnu::cold]] inline tuning_row read_tuning_row(const lean_vector<std::string_view>& words, const std::string& where) {
    constexpr std::size_t largest = std::size_t{1} << 48;
    if (words.size() != 6) {
        fail(where, "expected 6 columns (layout, collective, bytes, algorithm, piece, microseconds), but there are ",
             words.size());
    }
    const call_kind kind = find_collective(words[1]);
    if (is_pair(kind)) fail(where, "\"", words[1], "\" is not a collective");
    const std::size_t bytes = parse_number<std::size_t>(words[2]).value_or(largest);
    const std::size_t piece = parse_number<std::size_t>(words[4]).value_or(largest);
    if (std::max(bytes, piece) >= largest)
        fail(where, "\"", words[bytes >= largest ? 2 : 4], "\" is not a count of bytes");
    if (piece < tuning_table::smallest_piece)
        fail(where, "the piece must be at least ", tuning_table::smallest_piece, " bytes");
    const method_wish named = find_method(words[3], where + "the algorithm");
    if (named.wants != method_wish::kind::exactly) fail(where, "\"", words[3], "\" does not name one algorithm");
    return {concat(words[0]), kind, bytes, named.exact, piece, concat(words[5])};
}

/// Lines before the heading are a title, and '#' starts a comment.
[[gnu::cold]] inline tuning_table read_tuning(std::string_view text, std::string_view file_name) {
    tuning_table table;
    bool begun = false;
    int number = 0;
    const std::string ascii = to_ascii(text);
    for (const std::string_view line : split(ascii, '\n')) {
        const std::string where = concat(file_name, ", line ", ++number, ": ");
        std::string plain = normalise(line.substr(0, line.find('#')));
        for (std::size_t at = 0; (at = plain.find(", ")) != std::string::npos;) plain.erase(at + 1, 1);
        const lean_vector<std::string_view> words = words_of(plain);
        if (words.size() == 2 && words[0] == normalise(tuning_table::heading)) {
            if (parse_number<int>(words[1]) != tuning_table::format) {
                fail(where, "the table has format ", words[1], ", and this tutti reads format ", tuning_table::format);
            }
            begun = true;
        } else if (begun && !words.empty()) {
            table.rows.push_back(read_tuning_row(words, where)).line = number;
        }
    }
    if (!begun) fail(file_name, " is not a table from tutti bench --tune: it has no line \"tutti-tuning 1\"");
    return table;
}

}  // namespace tutti::detail

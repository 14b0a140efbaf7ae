// The table that `tutti bench --tune` saves: the method that was fastest for each layout, collective and size.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/algorithm/method.hpp"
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
    static constexpr int format = 2;  ///< it adds layouts to format 1: those of GPUs, and those with a type
    static constexpr std::size_t smallest_piece = 4096;
    static constexpr std::size_t longest_file = 512 << 10;

    std::vector<tuning_row> rows;
    std::vector<int> headings;  ///< the lines that give the format

    /// The row whose size is nearest by ratio, and of several the last. Null if none is within a factor of four, where
    /// the model knows better, or with `only_between` if the rows all lie to one side.
    [[nodiscard]] const tuning_row* find(std::string_view layout, call_kind kind, std::size_t bytes,
                                         bool only_between) const {
        constexpr std::size_t scale = 1024;
        const tuning_row* nearest = nullptr;
        std::size_t least = 4 * scale;
        bool has_smaller = !only_between;
        bool has_larger = !only_between;
        for (const tuning_row& row : rows) {
            if (row.kind != kind || row.layout != layout) continue;
            has_smaller = has_smaller || row.bytes <= bytes;
            has_larger = has_larger || row.bytes >= bytes;
            const std::size_t ratio = (std::max(row.bytes, bytes) + 1) * scale / (std::min(row.bytes, bytes) + 1);
            if (ratio > least) continue;
            nearest = &row;
            least = ratio;
        }
        return has_smaller && has_larger ? nearest : nullptr;
    }
};

/// Hosts that follow each other, with equally many ranks.
struct host_run {
    std::int64_t hosts;
    int ranks;
};

/// What a table knows a group by: "2x4/shm+tcp" is two hosts of four ranks, and "3+1/tcp" two unequal ones.
inline std::string layout_name(const std::vector<host_run>& runs, std::string_view transports) {
    std::string text;
    std::int64_t hosts = 0;
    for (const host_run& each : runs) {
        hosts += each.hosts;
        if (&each != &runs.back() && (&each + 1)->ranks == each.ranks) continue;
        text += concat(text.empty() ? "" : "+", hosts > 1 ? concat(hosts, "x") : "", each.ranks);
        hosts = 0;
    }
    return concat(text, "/", transports);
}

/// "/bfloat16", which follows a layout in a row for one type. Empty for a call that does not reduce.
inline std::string type_suffix(element type) { return type == element::opaque ? "" : concat("/", name_of(type)); }

/// What takes the transports' place for GPU memory: "nvlink8" or "pcie", by the ranks in the largest island, and
/// "+host" after it where NCCL does not connect all.
inline std::string gpu_transports(int largest_island, bool stages) {
    return concat(largest_island > 1 ? concat("nvlink", largest_island) : "pcie", stages ? "+host" : "");
}

inline bool is_for_gpus(std::string_view layout) {
    return layout.find("/nvlink") != std::string_view::npos || layout.find("/pcie") != std::string_view::npos;
}

inline bool has_type(std::string_view layout) { return layout.find('/') != layout.rfind('/'); }

/// `opaque` for a word that names none.
inline element read_type(std::string_view word) {
    if (word == "half") return element::float16;
    if (word == "float") return element::float32;
    if (word == "double") return element::float64;
    auto type = static_cast<int>(element::complex128);
    while (type > 0 && word != name_of(static_cast<element>(type))) --type;
    return static_cast<element>(type);
}

/// As `layout_name` spells it. Empty unless some group can have that layout.
inline std::string read_untyped_layout(std::string_view word) {
    const std::vector<std::string_view> halves = split(word, '/');
    if (halves.size() != 2) return {};
    std::vector<host_run> runs;
    int fullest = 0;
    std::int64_t ranks = 0;
    for (const std::string_view term : split(halves[0], '+')) {
        const std::size_t times = term.find('x');
        const host_run& run =
            runs.emplace_back(host_run{times == std::string_view::npos ? 1 : number_after("", term.substr(0, times)),
                                       number_after("", term.substr(times + 1))});
        if (run.hosts < 1 || run.ranks < 1) return {};
        fullest = std::max(fullest, run.ranks);
        ranks = std::min<std::int64_t>(ranks + (run.hosts * run.ranks), INT32_MAX);
    }
    const int island = number_after("nvlink", halves[1].substr(0, halves[1].find('+')));
    if (island <= ranks && halves[1] == gpu_transports(island, halves[1].ends_with("+host")))
        return layout_name(runs, halves[1]);
    if (halves[1] == "shm") return runs.size() == 1 && runs[0].hosts == 1 ? layout_name(runs, "shm") : "";
    const std::string network = replace_all(replace_all(halves[1], "shm+", ""), "+shm", "");
    const bool has_shm = network != halves[1];
    if ((network != "tcp" && network != "mpi") || (has_shm && fullest == 1)) return {};
    return layout_name(runs, concat(has_shm ? "shm+" : "", network));
}

/// The same with the `type_suffix` that may follow.
inline std::string read_layout(std::string_view word) {
    const std::vector<std::string_view> fields = split(word, '/');
    if (fields.size() != 3) return read_untyped_layout(word);
    const std::string untyped = read_untyped_layout(word.substr(0, word.rfind('/')));
    const element type = read_type(fields[2]);
    return untyped.empty() || type == element::opaque ? "" : untyped + type_suffix(type);
}

inline tuning_row read_tuning_row(std::span<const std::string_view> words, const std::string& where) {
    constexpr std::size_t largest = std::size_t{1} << 48;
    if (words.size() != 6) {
        fail_usage(where,
                   "expected 6 columns (layout, collective, bytes, algorithm, piece, microseconds), but there are ",
                   words.size());
    }
    std::string layout = read_layout(words[0]);
    if (layout.empty()) {
        fail_usage(where, "no job has the layout \"", words[0],
                   "\". Give the ranks on each host and the transports, as in ",
                   "4/shm, 2x4/shm+tcp, 3+1/tcp or 2x8/nvlink8/bfloat16");
    }
    const call_kind kind = find_collective(words[1]);
    if (is_pair(kind)) fail_usage(where, "\"", words[1], "\" is not a collective");
    if (is_direct_move(kind)) fail_usage(where, words[1], " has only one algorithm, and so cannot be tuned");
    const std::size_t bytes = parse_number<std::size_t>(words[2]).value_or(largest);
    const std::size_t piece = parse_number<std::size_t>(words[4]).value_or(largest);
    if (std::max(bytes, piece) >= largest)
        fail_usage(where, "\"", words[bytes >= largest ? 2 : 4], "\" is not a count of bytes");
    if (kind == call_kind::barrier && bytes != 0) fail_usage(where, "a barrier has 0 bytes");
    if (piece < tuning_table::smallest_piece)
        fail_usage(where, "the piece must be at least ", tuning_table::smallest_piece, " bytes");
    const method_request named = find_method(words[3], where + "the algorithm");
    if (named.wants != method_request::kind::exactly && !named.nccl)
        fail_usage(where, "\"", words[3], "\" does not name one algorithm");
    if (has_type(layout) && !reduces(kind))
        fail_usage(where, words[1], " only moves bytes, so its layout takes no type");
    if (is_for_gpus(layout) ? named.exact.delegated : named.nccl || named.exact.over_peers)
        fail_usage(where, words[3], " does not run in ", is_for_gpus(layout) ? "GPU" : "host", " memory");
    return {std::move(layout), kind, bytes, named.nccl ? nccl_method : named.exact, piece, concat(words[5])};
}

/// A row starts one word before a collective and its size, or else at a layout, and what stands left of that is the
/// prefix of a launcher or a log. A title above the heading may have such words, so there only a whole row counts.
inline bool starts_a_row(std::span<const std::string_view> words, bool below_heading) {
    const auto is_number = [&](std::size_t place) { return place < words.size() && is_digit(words[place][0]); };
    const bool names_a_call = is_number(2) && !is_pair(find_collective(words[1]));
    return below_heading ? names_a_call || !read_layout(words[0]).empty()
                         : names_a_call && words.size() == 6 && is_number(4);
}

/// '#' starts a comment, and a line with no row is prose.
inline tuning_table read_tuning(std::string_view bytes, std::string_view file_name) {
    tuning_table table;

    int number = 0;
    const std::string text = replace_all(plain_text(bytes), ", ", ",");
    for (const std::string_view line : split(text, '\n')) {
        const std::string where = concat(file_name, ", line ", ++number, ": ");
        const std::string plain = normalise(line.substr(0, line.find('#')));
        const std::vector<std::string_view> all = words_of(plain, "|:]`");
        std::span<const std::string_view> words(all.begin(), all.end());
        if (words.size() >= 2 && words.last(2)[0] == normalise(tuning_table::heading)) {
            if (const int format = parse_number<int>(words.back()).value_or(0);
                format < 1 || format > tuning_table::format)
                fail_usage(where, "the table has format ", words.back(), ", and this tutti reads formats 1 to ",
                           tuning_table::format);
            table.headings.push_back(number);
        }
        while (!words.empty() && !starts_a_row(words, !table.headings.empty())) words = words.subspan(1);
        if (!words.empty()) table.rows.emplace_back(read_tuning_row(words, where)).line = number;
    }
    if (table.headings.empty())
        fail_usage(file_name, " is not a table from tutti bench --tune: it has no line \"tutti-tuning ",
                   tuning_table::format, "\"");
    return table;
}

}  // namespace tutti::detail

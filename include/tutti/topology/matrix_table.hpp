// Finds the table of `nvidia-smi topo -m` in pasted text, and checks that it is whole and symmetric.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "tutti/core/error.hpp"
#include "tutti/topology/pasted.hpp"
#include "tutti/topology/speeds.hpp"

namespace tutti::detail {

inline constexpr std::size_t most_devices = 256;

/// A cell is one of these, which ascend with distance, or minus a count of NVLinks.
enum matrix_cell : std::int8_t { cell_self, cell_pix, cell_pxb, cell_phb, cell_node, cell_sys, not_a_cell };

inline constexpr std::array<std::string_view, not_a_cell> cell_names{"X", "PIX", "PXB", "PHB", "NODE", "SYS"};

[[gnu::cold]] inline bool same_letters(std::string_view a, std::string_view b) {
    std::size_t same = 0;
    while (same < a.size() && same < b.size() && (a[same] | ' ') == (b[same] | ' ')) ++same;
    return same == a.size() && same == b.size();
}

[[gnu::cold]] inline int cell_of(std::string_view word) {
    for (std::size_t i = 0; i < cell_names.size(); ++i) {
        if (same_letters(word, cell_names[i])) return static_cast<int>(i);
    }
    if (const int links = number_after("nv", word); links > 0 && links <= most_nvlinks) return -links;
    return same_letters(word, "SOC") ? cell_sys : not_a_cell;
}

[[gnu::cold]] inline std::string name_cell(int cell) {
    return cell < 0 ? concat("NV", -cell) : concat(cell_names[static_cast<std::size_t>(cell)]);
}

struct matrix_row {
    std::size_t line = 0;  ///< from 0
    std::string_view title{};
    std::string_view name{};  ///< from the legend, if that has one
    std::string_view cpus{};
    int gpu = -1;
    int numa_node = -1;
};

class matrix_table {
public:
    [[gnu::cold]] matrix_table(std::string_view bytes, std::string_view file_name)
        : file_name_(file_name), text_(to_ascii(bytes)) {
        erase_markup(text_);
        lines_ = split(text_, '\n');
        std::size_t line = find_first_row();
        read_row(line);
        while (rows_.size() < size_) {
            line = next_filled(line);
            if (line == lines_.size()) {
                refuse(rows_.back().line, {"the matrix is cut off after ", rows_.size(), " of its ", size_, " rows"});
            }
            read_row(line);
        }
        check_titles();
        while (++line < lines_.size()) read_afterword(line);
    }

    matrix_table(const matrix_table&) = delete;
    matrix_table& operator=(const matrix_table&) = delete;

    [[nodiscard]] std::size_t size() const { return size_; }
    [[nodiscard]] const matrix_row& row(std::size_t device) const { return rows_[device]; }
    [[nodiscard]] int cell(std::size_t from, std::size_t to) const { return cells_[(from * size_) + to]; }

    [[noreturn, gnu::cold]] void refuse(std::size_t line, std::initializer_list<phrase> cause) const {
        raise({file_name_, ", line ", line + 1, ": ", join_phrases(cause)});
    }

private:
    using word_list = lean_vector<std::string_view>;

    /// Whatever stands before a row's title, such as a log's time stamp, is ignored. 0 if the line has no cell.
    [[gnu::cold]] static std::size_t first_cell(const word_list& words) {
        for (std::size_t i = 1; i < words.size(); ++i) {
            if (cell_of(words[i]) != not_a_cell) return i;
        }
        return 0;
    }

    /// Prose has no X among its cells, and `nvidia-smi topo -p2p` has other words after it.
    [[gnu::cold]] static bool is_gpu_row(const word_list& words) {
        std::size_t i = first_cell(words);
        if (i == 0 || number_after("gpu", words[i - 1]) < 0) return false;
        while (i < words.size() && cell_of(words[i]) != cell_self) ++i;
        if (i + 1 >= words.size()) return i < words.size();
        const std::string_view next = words[i + 1];
        return !same_letters(next, "OK") && !next.ends_with("NS") && number_after("gpu", next) < 0;
    }

    /// Rules such as Markdown's |---|---| count as blank.
    [[nodiscard, gnu::cold]] std::size_t next_filled(std::size_t line) const {
        ++line;
        while (line < lines_.size() && lines_[line].find_first_not_of(" -:=+") == std::string_view::npos) ++line;
        return line;
    }

    [[gnu::cold]] std::size_t find_first_row() {
        std::size_t mention = lines_.size();
        for (std::size_t line = 0; line < lines_.size(); line = next_filled(line)) {
            if (is_gpu_row(words_of(lines_[line]))) return line;
            header_line_ = line;
            if (mention == lines_.size() && lines_[line].find("GPU0") != std::string_view::npos) mention = line;
        }
        refuse(mention < lines_.size() ? mention : header_line_,
               {"found no row such as \"GPU0 X ...\"; give the whole output of `nvidia-smi topo -m`"});
    }

    [[gnu::cold]] void read_row(std::size_t line) {
        const word_list words = words_of(lines_[line]);
        const std::size_t first = first_cell(words);
        const std::size_t self = rows_.size();
        if (first == 0) refuse(line, {"row ", self + 1, " of the matrix's ", size_, " is missing or cut off"});
        std::size_t end = first;
        while (end < words.size() && cell_of(words[end]) != not_a_cell) ++end;
        matrix_row& row = rows_.push_back({line, words[first - 1], words[first - 1]});
        row.gpu = number_after("gpu", row.title);
        if (self == 0) size_ = end - first;
        if (size_ > most_devices) refuse(line, {"the matrix has more than the limit of ", most_devices, " devices"});
        for (std::size_t i = first; i < end; ++i) cells_.push_back(cell_of(words[i]));
        if (end - first != size_) {
            refuse(line, {row.title, " has ", end - first, " cells such as NV2, PIX or SYS before \"",
                          end < words.size() ? words[end] : "", "\", but ", rows_[0].title, " has ", size_});
        }
        for (std::size_t other = 0; other < size_; ++other) check_cell(self, other);
        if (row.gpu >= 0) read_affinity(row, words, end);
    }

    [[gnu::cold]] void check_cell(std::size_t self, std::size_t other) const {
        const matrix_row& row = rows_[self];
        const int here = cell(self, other);
        if ((here == cell_self) != (self == other)) {
            refuse(row.line, {row.title, " is row ", self + 1, ", so that column and no other must hold X"});
        }
        if (other >= self) return;
        const matrix_row& earlier = rows_[other];
        if (here != cell(other, self)) {
            refuse(row.line, {row.title, " to ", earlier.title, " is ", name_cell(here), ", but line ",
                              earlier.line + 1, " says ", name_cell(cell(other, self))});
        }
        if (row.title == earlier.title || (row.gpu >= 0 && row.gpu <= earlier.gpu)) {
            refuse(row.line, {row.title, " cannot follow ", earlier.title});
        }
        if (here < 0 && (row.gpu < 0 || earlier.gpu < 0)) {
            refuse(row.line, {"NVLink joins ", row.title, " and ", earlier.title, ", but only GPUs have it"});
        }
    }

    /// Empty cells leave no word, so columns are told by their order. A file that ends inside them shows in no other
    /// way than by comparison with the row above.
    [[gnu::cold]] void read_affinity(matrix_row& row, const word_list& words, std::size_t first) {
        const std::string titles = normalise(lines_[header_line_]);
        const std::size_t cpu_title = titles.find("cpu");
        const std::size_t numa_title = titles.find("numa");
        const std::size_t numa = first + (cpu_title < numa_title ? 1 : 0);
        const std::size_t cpus = first + (cpu_title < numa_title ? 0 : 1);
        if (cpu_title != std::string::npos && cpus < words.size() && is_digit(words[cpus][0])) row.cpus = words[cpus];
        if (titles.find("aff", numa_title) != std::string::npos && numa < words.size()) {
            row.numa_node = number_after("", words[numa]);
        }
        const bool shorter = words.size() < previous_words_ || (words.size() > first && previous_end_ != words.back() &&
                                                                previous_end_.starts_with(words.back()));
        if (shorter && row.line + 1 == lines_.size()) refuse(row.line, {"the row of ", row.title, " is cut off"});
        previous_words_ = words.size();
        previous_end_ = words.back();
    }

    /// Long titles run together in the header, so it is compared without its blanks.
    [[gnu::cold]] void check_titles() const {
        std::string header;
        for (const std::string_view word : words_of(lines_[header_line_])) header += word;
        std::size_t at = header_line_ < rows_[0].line ? header.rfind(rows_[0].title) : std::string::npos;
        if (at == std::string::npos) refuse(rows_[0].line, {"the line of titles above this row is missing"});
        for (const matrix_row& row : rows_) {
            if (!same_letters(std::string_view(header).substr(at, row.title.size()), row.title)) {
                refuse(row.line, {"line ", header_line_ + 1, " has no column ", row.title, " in this row's place"});
            }
            at += row.title.size();
        }
        // "GPU NUMA ID" is no device, but "GPU8", "NIC0" and "mlx5_0" are.
        if (at < header.size() && (is_digit(header[at]) || (at + 3 < header.size() && is_digit(header[at + 3])))) {
            refuse(rows_[0].line, {rows_[0].title, " has only ", size_, " cells such as NV2, PIX or SYS, but line ",
                                   header_line_ + 1, " names more devices"});
        }
    }

    [[gnu::cold]] void read_afterword(std::size_t line) {
        const word_list words = words_of(lines_[line]);
        if (is_gpu_row(words)) refuse(line, {"this row is outside the matrix, and a file may hold only one"});
        for (matrix_row& row : rows_) {
            if (words.size() < 2 || !words[0].ends_with(':') || row.gpu >= 0) continue;
            if (same_letters(words[0].substr(0, words[0].size() - 1), row.title)) row.name = words[1];
        }
    }

    std::string_view file_name_;
    std::string text_;
    word_list lines_;
    std::size_t header_line_ = 0;
    std::size_t size_ = 0;
    lean_vector<matrix_row> rows_;
    lean_vector<int> cells_;
    std::size_t previous_words_ = 0;
    std::string_view previous_end_;
};

}  // namespace tutti::detail

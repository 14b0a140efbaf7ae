// Text that went through a terminal, an editor or a web page on its way here.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "tutti/core/lean_vector.hpp"
#include "tutti/topology/words.hpp"

namespace tutti::detail {

inline constexpr std::size_t largest_topology_file = 1 << 20;

/// By its byte-order mark, or by the zero half of its first letter.
[[gnu::cold]] inline bool is_utf16(std::string_view bytes) {
    return bytes.size() >= 2 && (bytes[0] == 0 || bytes[1] == 0 || static_cast<unsigned char>(bytes[0]) >= 0xfe);
}

/// UTF-16 or UTF-8 as ASCII, with a blank for anything else, and with "\n" for each kind of line end.
[[gnu::cold]] inline std::string to_ascii(std::string_view bytes) {
    constexpr std::string_view en_dash = "\xe2\x80\x93";  // as a blank, it would make two columns of "0-19"
    const std::size_t width = is_utf16(bytes) ? 2 : 1;
    const std::size_t low = width == 2 && (bytes[0] == 0 || bytes[0] == '\xfe') ? 1 : 0;
    std::string text;
    char previous = 0;
    for (std::size_t i = 0; i + width <= bytes.size(); i += width) {
        char c = width == 2 && bytes[i + 1 - low] != 0 ? ' ' : bytes[i + low];
        if (width == 1 && bytes.substr(i).starts_with(en_dash)) c = '-', i += 2;
        if (c == '\r' || (c == '\n' && previous != '\r')) text += '\n';
        if (c != '\r' && c != '\n') text += c > ' ' && c <= '~' ? c : ' ';
        previous = c;
    }
    return text;
}

/// Blanks out colour codes, whose ESC byte is gone, and the marks of Markdown, quotations and spreadsheets.
[[gnu::cold]] inline void erase_markup(std::string& text) {
    for (std::size_t i = 0; i < text.size(); ++i) {
        const char c = text[i];
        std::size_t last = i + 1;
        while (c == '[' && (is_digit(text[last]) || text[last] == ';')) ++last;
        const bool code = c == '[' && (text[last] == 'm' || text[last] == 'K');
        for (std::size_t j = i; code && j <= last; ++j) text[j] = ' ';
        const bool in_list = i > 0 && is_digit(text[i - 1]) && is_digit(text[i + 1]);
        if (c == ',' ? !in_list : std::string_view("|>`\"'*;").find(c) != std::string_view::npos) text[i] = ' ';
    }
}

[[gnu::cold]] inline lean_vector<std::string_view> words_of(std::string_view line) {
    lean_vector<std::string_view> words;
    std::size_t start = 0;
    for (std::size_t i = 0; i <= line.size(); ++i) {
        if (i < line.size() && line[i] != ' ') continue;
        if (i > start) words.push_back({line.data() + start, i - start});
        start = i + 1;
    }
    return words;
}

/// Whether the first thing in a file, after any byte-order mark, opens a tag that NCCL's XML can start with.
[[gnu::cold]] inline bool is_xml(std::string_view bytes) {
    const std::string text = to_ascii(bytes);
    const std::size_t first = text.find_first_not_of(" \n");
    return text.find("<system") != std::string::npos ||
           (first != std::string::npos && text[first] == '<' && text.find("GPU0") == std::string::npos);
}

}  // namespace tutti::detail

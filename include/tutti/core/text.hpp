// Building messages and reading settings, without the compile time of iostreams.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tutti::detail {

/// One argument of `concat`: text or an integer.
class format_argument {
public:
    format_argument(std::string_view text) : text_(text) {}
    format_argument(const std::string& text) : text_(text) {}
    format_argument(const char* text) : text_(text) {}
    format_argument(std::unsigned_integral auto number) : magnitude_(number), numeric_(true) {}
    format_argument(std::signed_integral auto number)
        : text_(number < 0 ? "-" : ""),
          magnitude_(number < 0 ? 0 - static_cast<std::uint64_t>(number) : static_cast<std::uint64_t>(number)),
          numeric_(true) {}

    void append_to(std::string& out) const {
        out += text_;
        if (numeric_) out += std::to_string(magnitude_);
    }

private:
    std::string_view text_;
    std::uint64_t magnitude_ = 0;
    bool numeric_ = false;
};

[[gnu::noinline]] inline std::string join_arguments(std::initializer_list<format_argument> parts) {
    std::string out;
    for (const format_argument& part : parts) part.append_to(out);
    return out;
}

template <class... Parts>
std::string concat(const Parts&... parts) {
    return join_arguments({format_argument(parts)...});
}

inline std::string_view trim(std::string_view text) {
    const auto first = text.find_first_not_of(" \t\r\n");
    if (first == std::string_view::npos) return {};
    return text.substr(first, text.find_last_not_of(" \t\r\n") - first + 1);
}

inline std::vector<std::string_view> split(std::string_view text, char separator) {
    std::vector<std::string_view> fields;
    for (auto end = text.find(separator); end != std::string_view::npos; end = text.find(separator)) {
        fields.push_back(text.substr(0, end));
        text.remove_prefix(end + 1);
    }
    fields.push_back(text);
    return fields;
}

/// What follows `name=` in a line of such words; empty if it is not there.
inline std::string_view value_of_word(std::string_view line, std::string_view name) {
    for (const std::string_view word : split(trim(line), ' ')) {
        if (word.starts_with(name) && word.substr(name.size()).starts_with('=')) return word.substr(name.size() + 1);
    }
    return {};
}

inline std::string replace_all(std::string_view text, std::string_view old, std::string_view by) {
    std::string out;
    for (auto at = text.find(old); at != std::string_view::npos; at = text.find(old)) {
        out.append(text.substr(0, at)).append(by);
        text.remove_prefix(at + old.size());
    }
    return out.append(text);
}

/// The form in which names are compared: "Two-Step " and "two_step" are one name.
inline std::string normalise(std::string_view name) {
    std::string out(trim(name));
    for (char& c : out) {
        if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
        if (c == '-') c = '_';
    }
    return out;
}

/// The whole of `text` as a number.
template <std::integral Number>
std::optional<Number> parse_number(std::string_view text) {
    text = trim(text);
    Number value{};
    const char* last = std::to_address(text.end());
    const auto [stop, status] = std::from_chars(std::to_address(text.begin()), last, value);
    if (status != std::errc() || stop != last) return std::nullopt;
    return value;
}

/// "12", "0.5" or "1e6", with no sign; -1 if `text` is not such a number. Unlike strtod, this ignores the program's
/// locale, and never returns a NaN, which -ffast-math could not tell from a number.
inline double parse_decimal(std::string_view text) {
    constexpr int largest_exponent = 30;
    text = trim(text);
    const std::size_t mark = std::min(text.find_first_of("eE"), text.size());
    std::string digits(text.substr(0, mark));
    const std::size_t point = std::min(digits.find('.'), digits.size());
    digits.erase(point, 1);
    const auto whole = parse_number<std::uint64_t>(digits);
    const std::string_view power =
        mark == text.size() ? "0" : text.substr(mark + (text.substr(mark + 1, 1) == "+" ? 2 : 1));
    const int exponent = parse_number<int>(power).value_or(largest_exponent + 1);
    if (!whole || trim(digits) != digits || exponent > largest_exponent || exponent < -largest_exponent) return -1;
    const int shift = exponent - static_cast<int>(digits.size() - point);
    double scale = 1;
    for (int i = 0; i < shift || i < -shift; ++i) scale *= 10;
    return shift < 0 ? static_cast<double>(*whole) / scale : static_cast<double>(*whole) * scale;
}

/// With at least one blank after it.
inline std::string padded(std::string text, std::size_t width) {
    text.resize(std::max(text.size() + 1, width), ' ');
    return text;
}

/// As one word of a command that a user may paste.
inline std::string shell_word(std::string_view text) {
    constexpr std::string_view safe = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./:,@";
    if (!text.empty() && text.find_first_not_of(safe) == std::string_view::npos) return std::string(text);
    return concat("'", replace_all(text, "'", "'\\''"), "'");
}

/// "1 host" or "2 hosts"
inline std::string counted(int count, std::string_view noun) { return concat(count, " ", noun, count == 1 ? "" : "s"); }

/// "rank 2" or "ranks 0-1, 3", from ranks in ascending order.
inline std::string name_ranks(std::span<const int> ranks) {
    std::string out = ranks.size() == 1 ? "rank " : "ranks ";
    for (std::size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
        while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
        out += concat(first == 0 ? "" : ", ", ranks[first]);
        if (last > first) out += concat("-", ranks[last]);
    }
    return out;
}

/// The fewest insertions, deletions and replacements that turn one name into the other.
inline std::size_t edit_distance(std::string_view from, std::string_view to) {
    std::vector<std::size_t> row(to.size() + 1);
    for (std::size_t j = 0; j < row.size(); ++j) row[j] = j;
    for (const char letter : from) {
        std::size_t diagonal = row[0]++;
        for (std::size_t j = 1; j < row.size(); ++j) {
            const std::size_t replaced = diagonal + (letter == to[j - 1] ? 0 : 1);
            diagonal = row[j];
            row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
        }
    }
    return row.back();
}

/// FNV-1a: turns a name of any length into one that fits a socket address or a port. Not for secrets.
inline std::uint64_t digest(std::string_view text) {
    std::uint64_t hash = 0xcbf29ce484222325;
    for (const char c : text) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
    return hash;
}

/// The same in 32 bits, and never 0.
inline std::uint32_t short_digest(std::string_view text) {
    const std::uint64_t hash = digest(text);
    return std::max(static_cast<std::uint32_t>(hash ^ (hash >> 32)), 1U);
}

/// The text in a field of fixed size, which has a zero at its end unless it is full.
template <std::size_t Size>
std::string_view text_of_field(const std::array<char, Size>& field) {
    const std::string_view all(field.data(), Size);
    return all.substr(0, all.find('\0'));
}

}  // namespace tutti::detail

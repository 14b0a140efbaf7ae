#pragma once

#include <string>
#include <string_view>
#include <tutti/os/descriptor.hpp>

namespace tutti::tools {

/// Passes one stream of one rank on in whole lines, so that the lines of different ranks do not mix.
class relay {
public:
    /// A line longer than this goes out in parts.
    static constexpr std::size_t longest_line = 1 << 20;

    /// Where `target` is a terminal the rank gets one too, so that it prints each line at once and not by the page.
    explicit relay(int target);

    /// The end that the rank writes to. Once only.
    detail::descriptor take_writing_end() { return std::move(writing_end_); }

    /// -1 once the stream has ended.
    [[nodiscard]] int fd() const { return reading_end_.get(); }

    /// Passes on what has come, without waiting for more, and returns those lines.
    std::string pump();

    /// Passes on all that is left, ending a last line that lacks its newline.
    void finish();

private:
    bool read_some();
    void write_out(std::string_view text);

    int target_;
    detail::descriptor reading_end_;
    detail::descriptor writing_end_;
    std::string unfinished_;
};

}  // namespace tutti::tools

#pragma once

#include <string>

#include <tutti/os/descriptor.hpp>

#include "run/outlet.hpp"

namespace tutti::tools {

/// Passes one stream of one rank on in whole lines, so that the lines of different ranks do not mix.
class relay {
public:
    /// A line longer than this goes out in parts.
    static constexpr std::size_t longest_line = 1 << 20;

    /// Where `target` is a terminal the rank gets one too, so that it prints each line at once and not by the page.
    /// A rank that is `alone` has nobody to mix with, and its bytes go out as they come.
    relay(outlet& target, bool alone);

    /// The end that the rank writes to. Once only.
    detail::descriptor take_writing_end() { return std::move(writing_end_); }

    /// -1 once the stream has ended, and while its outlet is full.
    [[nodiscard]] int fd() const { return target_->full() ? -1 : reading_end_.get(); }

    /// Passes on what has come, without waiting for more, and returns those lines.
    std::string pump();

    /// Passes on all that is left, ending a last line that lacks its newline.
    void finish();

private:
    bool read_some();

    outlet* target_;
    bool alone_;
    detail::descriptor reading_end_;
    detail::descriptor writing_end_;
    std::string unfinished_;
};

}  // namespace tutti::tools

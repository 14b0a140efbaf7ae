#pragma once

#include <climits>
#include <cstddef>
#include <string>
#include <string_view>

namespace tutti::tools {

/// The launcher's standard output or standard error. It never blocks, so that signals are handled even while the
/// reader is stalled; the ranks are held back instead, once enough has queued up.
class outlet {
public:
    explicit outlet(int fd);

    void add(std::string_view text);

    /// Writes what the reader will take now.
    void flush();

    [[nodiscard]] int fd() const { return fd_; }
    [[nodiscard]] bool pending() const { return written_ < queued_.size(); }
    [[nodiscard]] bool full() const { return queued_.size() - written_ > (1 << 20); }

    /// The errno of the write that failed, or 0. From then on, text is dropped.
    [[nodiscard]] int failure() const { return failure_; }

private:
    int fd_;
    std::size_t most_at_once_ = PIPE_BUF;
    std::string queued_;
    std::size_t written_ = 0;
    int failure_ = 0;
};

/// As after 2>&1, or in a terminal.
bool same_file(int a, int b);

}  // namespace tutti::tools

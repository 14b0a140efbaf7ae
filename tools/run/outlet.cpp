#include "run/outlet.hpp"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>

namespace tutti::tools {

/// The descriptor is shared with other programs, so it cannot be made non-blocking. But a pipe that polls as writable
/// takes PIPE_BUF bytes at once.
outlet::outlet(int fd) : fd_(fd) {
    if (struct stat status{}; fstat(fd, &status) == 0 && S_ISREG(status.st_mode)) most_at_once_ = SSIZE_MAX;
}

void outlet::add(std::string_view text) {
    if (failure_ == 0) queued_ += text;
}

void outlet::flush() {
    for (pollfd writable{fd_, POLLOUT, 0}; pending() && poll(&writable, 1, 0) > 0;) {
        const ssize_t put = write(fd_, &queued_[written_], std::min(most_at_once_, queued_.size() - written_));
        if (put < 0 && (errno == EAGAIN || errno == EINTR)) break;
        if (put < 0) failure_ = errno;
        written_ = put < 0 ? queued_.size() : written_ + static_cast<std::size_t>(put);
    }
    if (2 * written_ < queued_.size()) return;
    queued_.erase(0, written_);
    written_ = 0;
}

bool same_file(int a, int b) {
    struct stat first{};
    struct stat second{};
    return fstat(a, &first) == 0 && fstat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

}  // namespace tutti::tools

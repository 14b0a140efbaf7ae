#include "run/relay.hpp"

#include <array>
#include <cerrno>
#include <cstdlib>

#include <fcntl.h>

#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

namespace tutti::tools {
namespace {

/// Leaves `theirs` empty if the system has no terminal to spare.
void open_terminal(int like, detail::descriptor& ours, detail::descriptor& theirs) {
    ours = detail::descriptor(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
    std::array<char, 64> name{};
    if (!ours || unlockpt(ours.get()) != 0 || ptsname_r(ours.get(), name.data(), name.size()) != 0) return;
    theirs = detail::descriptor(open(name.data(), O_RDWR | O_NOCTTY | O_CLOEXEC));
    termios mode{};
    cfmakeraw(&mode);
    tcsetattr(theirs.get(), TCSANOW, &mode);
    if (winsize size{}; ioctl(like, TIOCGWINSZ, &size) == 0) ioctl(theirs.get(), TIOCSWINSZ, &size);
}

}  // namespace

relay::relay(outlet& target, bool alone) : target_(&target), alone_(alone) {
    if (isatty(target.fd()) != 0) open_terminal(target.fd(), reading_end_, writing_end_);
    if (!writing_end_) {
        auto [reading, writing] = detail::open_pipe();
        reading_end_ = std::move(reading);
        writing_end_ = std::move(writing);
    }
    fcntl(reading_end_.get(), F_SETFL, O_NONBLOCK);
}

std::string relay::pump() {
    // If the reader has gone, as `head` does, the rank's stream closes too, just as if it wrote there itself.
    if (target_->failure() == EPIPE) reading_end_ = {};
    while (unfinished_.size() < longest_line && read_some()) {}
    if (!alone_ && !reading_end_ && !unfinished_.empty() && !unfinished_.ends_with('\n')) unfinished_ += '\n';
    std::size_t whole = unfinished_.rfind('\n') + 1;
    if (alone_ || (whole == 0 && unfinished_.size() >= longest_line)) whole = unfinished_.size();
    std::string lines = unfinished_.substr(0, whole);
    unfinished_.erase(0, whole);
    target_->add(lines);
    return lines;
}

void relay::finish() {
    while (!pump().empty()) {}
    reading_end_ = {};
    pump();
}

bool relay::read_some() {
    std::array<char, 1 << 16> block;
    const ssize_t got = read(reading_end_.get(), block.data(), block.size());
    if (got > 0) unfinished_.append(block.data(), static_cast<std::size_t>(got));
    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR)) reading_end_ = {};
    return got > 0;
}

}  // namespace tutti::tools

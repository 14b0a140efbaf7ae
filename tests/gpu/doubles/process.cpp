#include "gpu/doubles/process.hpp"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <thread>

namespace test::gpu::doubles {
namespace {

bool settings_are_read = false;
bool forked_from_context = false;

std::string one_of(const char* variable, std::initializer_list<std::string_view> known) {
    const char* found = std::getenv(variable);
    if (found == nullptr || *found == '\0') return {};
    require(std::find(known.begin(), known.end(), found) != known.end(), variable, " cannot be ", found);
    return found;
}

settings read_settings() {
    settings chosen;
    if (const char* count = std::getenv("GPU_DOUBLE_DEVICES")) {
        chosen.devices = tutti::detail::parse_number<int>(count).value_or(-1);
        require(chosen.devices >= 0, "GPU_DOUBLE_DEVICES cannot be ", count);
    }
    chosen.cuda = one_of("GPU_DOUBLE_CUDA",
                         {"no_driver", "no_words", "wrong_kernels", "no_keys", "no_ipc", "loses_writes", "loses_data"});
    chosen.nccl = one_of("GPU_DOUBLE_NCCL", {"missing", "old", "2.23", "non_blocking", "init_fails", "init_hangs",
                                             "wrong_data", "no_network_fails", "no_network_hangs"});
    chosen.mismatch = one_of("GPU_DOUBLE_MISMATCH", {"hangs", "garbage"});
    return chosen;
}

void after_fork_in_child() {
    settings_are_read = false;
    forked_from_context = process().has_context;
    process().mutex.unlock();
}

}  // namespace

void report_breach(const std::string& rule) {
    const std::string line = concat("breach: ", rule, "\n");
    [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, line.data(), line.size());
    std::abort();
}

process_state& process() { return lasting<process_state>(); }

locked::locked() {
    [[maybe_unused]] static const int installed =
        pthread_atfork([] { process().mutex.lock(); }, [] { process().mutex.unlock(); }, after_fork_in_child);
    process().mutex.lock();
    require(!forked_from_context, "CUDA does not survive a fork");
    if (!settings_are_read) process().chosen = read_settings();
    settings_are_read = true;
}

steady::duration pause_after(steady::time_point start) {
    using std::chrono::microseconds;
    return std::clamp<steady::duration>((steady::now() - start) / 8, microseconds(30), microseconds(2000));
}

void poll_until(const std::function<bool()>& reached) {
    const auto start = steady::now();
    while (!reached()) {
        const unlocked others_go_on;
        std::this_thread::sleep_for(pause_after(start));
    }
}

}  // namespace test::gpu::doubles

test::gpu::usage test::gpu::used() {
    const doubles::locked call;
    return doubles::process().counts;
}

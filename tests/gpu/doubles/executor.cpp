#include "gpu/doubles/executor.hpp"

#include <pthread.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <deque>
#include <thread>
#include <vector>

#include "gpu/doubles/segment.hpp"

namespace test::gpu::doubles {
namespace {

/// Work starts once the host has enqueued nothing for a moment, and the youngest goes first. So whatever lacks a wait
/// overtakes what it should have waited for, and a long queue pays for the delay only once.
class executor {
public:
    executor() : thread_([this] { run(); }) {
        require(std::atexit([] { lasting<executor>().stop(); }) == 0, "the doubles cannot register an exit handler");
    }

    CUstream_st& add_stream(int device) { return streams_.emplace_back(CUstream_st{device}); }

    void push(CUstream_st& stream, step advance) {
        last_enqueued_ = std::max(steady::now(), last_enqueued_ + steady::duration(1));
        stream.queue.push_back({std::move(advance), last_enqueued_});
        if (stream.queue.size() > 1) return;
        busy_.push_back(&stream);
        bell_->ring();
    }

    void expect_launches(int change) {
        launches_to_come_ += change;
        if (launches_to_come_ == 0) bell_->ring();
    }

    void wait(const std::function<bool()>& reached) const {
        process().work_ended.wait(process().mutex, [&] { return stopped_ || reached(); });
    }

    void look_again_by(steady::time_point time) { next_look_ = std::min(time, next_look_.value_or(time)); }
    [[nodiscard]] const std::vector<CUstream_st*>& busy() const { return busy_; }
    void ring_bell() const { bell_->ring(); }
    [[nodiscard]] int bell_id() const { return bell_.id(); }

private:
    static constexpr std::chrono::microseconds quiet_time{100};
    static constexpr std::chrono::microseconds longest_delay{1000};

    void run() {
        take_only_faults();
        const locked running;
        while (!stopped_) {
            const std::uint32_t ticket = bell_->ticket();
            next_look_.reset();
            if (finish_one_step()) continue;
            const unlocked asleep;
            bell_->sleep(ticket, next_look_);
        }
    }

    bool finish_one_step() {
        std::sort(busy_.begin(), busy_.end(), [](const CUstream_st* a, const CUstream_st* b) {
            return a->queue.front().enqueued > b->queue.front().enqueued;
        });
        const auto now = steady::now();
        // A step may let go of the mutex, and `busy_` grow meanwhile.
        for (std::size_t index = 0; index < busy_.size(); ++index) {  // NOLINT(modernize-loop-convert)
            CUstream_st& stream = *busy_[index];
            const queued_step& head = stream.queue.front();
            auto due = head.enqueued + longest_delay;
            if (launches_to_come_ == 0) due = std::min(due, last_enqueued_ + quiet_time);
            if (now < due) look_again_by(due);
            if (now < due || !head.advance()) continue;
            stream.queue.pop_front();
            ++stream.finished;
            if (stream.queue.empty()) std::erase(busy_, &stream);
            process().work_ended.notify_all();
            return true;
        }
        return false;
    }

    static void take_only_faults() {
        sigset_t blocked;
        sigfillset(&blocked);
        sigdelset(&blocked, SIGSEGV);
        pthread_sigmask(SIG_SETMASK, &blocked, nullptr);
    }

    /// The thread sanitizer sleeps for a second at exit if a thread is left.
    void stop() {
        if (getpid() != owner_) return;
        {
            const locked call;
            stopped_ = true;
        }
        bell_->ring();
        thread_.join();
    }

    pid_t owner_ = getpid();
    segment<bell> bell_ = segment<bell>::make();
    std::deque<CUstream_st> streams_;
    std::vector<CUstream_st*> busy_;
    steady::time_point last_enqueued_;
    std::optional<steady::time_point> next_look_;
    int launches_to_come_ = 0;
    bool stopped_ = false;
    std::thread thread_;
};

}  // namespace

CUstream_st& new_stream(int device) { return lasting<executor>().add_stream(device); }
void push(CUstream_st& stream, step advance) { lasting<executor>().push(stream, std::move(advance)); }
void look_again_by(steady::time_point time) { lasting<executor>().look_again_by(time); }
void ring_bell() { lasting<executor>().ring_bell(); }
int bell_id() { return lasting<executor>().bell_id(); }

void expect_launches(CUstream_st& stream, int change) {
    stream.launches_to_come += change;
    lasting<executor>().expect_launches(change);
}

bool has_space(const CUstream_st& stream) {
    constexpr std::size_t longest_queue = 1024;
    return stream.queue.size() < longest_queue;
}

void wait_for_space(const CUstream_st& stream) {
    lasting<executor>().wait([&] { return has_space(stream); });
}

void wait_until(mark point) {
    lasting<executor>().wait([&] { return point.reached(); });
}

void wait_for_device(int device) {
    std::vector<mark> ends;
    for (const CUstream_st* stream : lasting<executor>().busy()) {
        if (stream->device == device) ends.emplace_back(*stream);
    }
    for (const mark end : ends) wait_until(end);
}

}  // namespace test::gpu::doubles

// Ranks of an elastic job are killed and replaced, again and again. TEST_KILLS says how often.
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <numeric>
#include <random>

#include "bootstrap/starting.hpp"
#include "support/resources.hpp"

using namespace test;

namespace {

constexpr int job_slots = 6;  // two on each host

/// In memory that all the processes share.
struct job_record {
    std::atomic<bool> stops;
    std::array<std::atomic<int>, job_slots> size_seen;
    std::array<std::atomic<std::uint64_t>, 1 << 22> group_of_step;
};

/// Returns false once the group has grown. A second group would take steps of the same numbers.
bool take_checked_steps(communicator& world, int& step, job_record& shared, std::size_t slot) {
    step = world.all_reduce(step, tutti::max);
    EXPECT(step >= 0);
    std::vector<std::uint64_t> pids(static_cast<std::size_t>(world.size()));
    const auto own = static_cast<std::uint64_t>(getpid());
    world.all_gather(std::array{own}, pids);
    const std::uint64_t group = std::reduce(pids.begin(), pids.end());
    for (const int first = step; std::ssize(pids) == world.size(); std::this_thread::sleep_for(1ms)) {
        const auto number = static_cast<std::size_t>(step);
        std::vector<std::uint64_t> data(1 + (number * 7919 % 3000), own * (number + 1));
        world.all_reduce(data, tutti::sum);
        EXPECT(data == std::vector(data.size(), group * (number + 1)));
        if (step++ > first) {  // then every rank has ended the one before, and none takes it again
            const std::uint64_t earlier = shared.group_of_step.at(number - 1).exchange(group);
            EXPECT(earlier == 0 || earlier == group);
        }
        shared.size_seen.at(slot) = world.size();
        if (world.all_reduce(shared.stops ? 1 : 0, tutti::min) == 1) return true;
        world = world.grow();
    }
    return false;
}

void take_part_in_job(bool joins, job_record& shared, std::size_t slot) {
    std::thread([] {}).join();  // a sanitizer adds a thread of its own to the first
    const std::string before = resources_in_use();
    communicator world = joins ? tutti::join() : start();
    int step = joins ? -1 : 0;
    for (bool finished = false; !finished;) {
        try {
            finished = take_checked_steps(world, step, shared, slot);
        } catch (const tutti::error&) {
            world = world.shrink();
        }
    }
    leave(world);
    require_resources_as(before);
}

class job_supervisor {
public:
    explicit job_supervisor(const cluster& network) : network_(&network) {
        for (std::size_t slot = 0; slot < job_slots; ++slot) spawn(slot, false);
    }

    void spawn(std::size_t slot, bool joins = true) {
        shared_->size_seen.at(slot) = 0;
        pids_.at(slot) = fork();
        if (pids_.at(slot) != 0) return;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        try {
            network_->enter(static_cast<int>(slot % 3));
            if (!joins) be(static_cast<int>(slot), job_slots, {});
            take_part_in_job(joins, *shared_, slot);
        } catch (const std::exception& failure) {
            static_cast<void>(std::fprintf(stderr, "pid %d FAILED: %s\n", getpid(), failure.what()));
            _exit(1);
        }
        _exit(0);
    }

    void kill_rank(std::size_t slot) {
        int status = 0;
        const pid_t pid = std::exchange(pids_.at(slot), 0);
        EXPECT(kill(pid, SIGKILL) == 0 && waitpid(pid, &status, 0) == pid && WIFSIGNALED(status) &&
               WTERMSIG(status) == SIGKILL);
    }

    /// Until every process has taken a step with all the others.
    void await_whole_job() const {
        const auto began = tutti::detail::clock::now();
        const auto size = job_slots - std::ranges::count(pids_, 0);
        for (std::size_t slot = 0; slot < job_slots; ++slot) {
            for (; pids_.at(slot) != 0 && shared_->size_seen.at(slot) != size; std::this_thread::sleep_for(1ms))
                EXPECT(waitpid(-1, nullptr, WNOHANG) == 0 && tutti::detail::clock::now() < began + 60s);
        }
    }

    void stop() const {
        shared_->stops = true;
        for (const pid_t pid : pids_) {
            int status = 0;
            EXPECT(waitpid(pid, &status, 0) == pid && status == 0);
        }
    }

private:
    const cluster* network_;
    job_record* shared_ = static_cast<job_record*>(
        mmap(nullptr, sizeof(job_record), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    std::array<pid_t, job_slots> pids_{};
};

}  // namespace

TEST_CASE("random kills and joins, also during a join, give no hang, no wrong sum, no second group and no leak") {
    if (cluster::unavailable()) return;
    const cluster network(3);
    const temporary_folder folder;
    in_processes(1, [&](int /*only*/) {
        const int kills = tutti::detail::environment::of_this_process()
                              .number("TEST_KILLS", 1, 100'000)
                              .value_or(40 / sanitizer_divisor);
        alarm(200 + (5 * static_cast<unsigned>(kills)));
        set_variables(
            {{"TUTTI_ELASTIC", "1"}, {"TUTTI_RENDEZVOUS", "file:" + (folder / "meet")}, {"TUTTI_LOG", "off"}});
        std::mt19937 random(static_cast<unsigned>(kills));
        job_supervisor job(network);
        job.await_whole_job();
        tutti::duration join_time{};
        for (int killed = 0; killed < kills; ++killed) {
            const std::size_t first = random() % job_slots;
            job.kill_rank(first);
            job.await_whole_job();
            job.spawn(first);
            if (killed % 9 == 0) {
                const auto began = tutti::detail::clock::now();
                job.await_whole_job();
                join_time = tutti::detail::clock::now() - began;
                continue;
            }
            std::this_thread::sleep_for(std::uniform_real_distribution()(random) * join_time);
            const std::size_t second = random() % job_slots;
            job.kill_rank(second);
            ++killed;
            job.spawn(second);
            job.await_whole_job();
        }
        job.stop();
    });
}

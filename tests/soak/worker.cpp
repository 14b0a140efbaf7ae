// One rank of a job of scripts/soak. It makes checked calls until one fails, and prints what it saw for the script to
// judge.
//
//   worker SEED VICTIM kill|freeze start|run MICROSECONDS exit|shrink
#include <csignal>
#include <cstdio>
#include <ctime>
#include <string>
#include <vector>

#include "soak/workload.hpp"
#include "support/resources.hpp"

namespace {

using tutti::detail::concat;

struct orders {
    unsigned seed;
    int victim;
    int signal;
    bool during_start_up;
    long microseconds;
    bool shrinks;
};

void say(std::string line, const std::vector<int>& ranks = {}) {
    for (const int rank : ranks) line += concat(" ", rank);
    std::printf("%s\n", line.c_str());
    static_cast<void>(std::fflush(stdout));
}

/// The kernel's own timer strikes at any instruction, and far more exactly than a script could.
void schedule_fault(const orders& told) {
    sigevent event{};
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = told.signal;
    const itimerspec when{{}, {told.microseconds / 1'000'000, (told.microseconds % 1'000'000 * 1000) + 1}};
    timer_t timer{};
    if (timer_create(CLOCK_MONOTONIC, &event, &timer) != 0 || timer_settime(timer, 0, &when, nullptr) != 0)
        throw std::runtime_error("cannot set a timer");
}

void report(const std::string& verb, const tutti::error& failure) {
    say(verb, failure.ranks());
    static_cast<void>(std::fprintf(stderr, "%s\n", failure.what()));
}

void go_on(tutti::communicator& world, unsigned seed) {
    const int was = world.rank();
    try {
        world = world.shrink();
    } catch (const tutti::error& failure) {
        return report("cannot shrink without", failure);
    }
    std::vector<int> survivors(static_cast<std::size_t>(world.size()));
    world.all_gather(std::array{was}, survivors);
    test::workload(world, seed + 1, -1).run(20);
    say("went on with", survivors);
}

void take_part(const orders& told, bool is_victim) {
    if (is_victim && told.during_start_up) schedule_fault(told);
    std::optional<tutti::communicator> world;
    try {
        world = tutti::init();
        if (is_victim && !told.during_start_up) schedule_fault(told);
        say("joined");
        test::workload(*world, told.seed, told.victim).run(INT_MAX);
    } catch (const tutti::error& failure) {
        report("blames", failure);
    }
    if (world && told.shrinks) go_on(*world, told.seed);
}

}  // namespace

int main(int argc, char** argv) {
    const std::vector<std::string> words(argv, argv + argc);
    try {
        const orders told{static_cast<unsigned>(std::stoul(words.at(1))),
                          std::stoi(words.at(2)),
                          words.at(3) == "kill" ? SIGKILL : SIGSTOP,
                          words.at(4) == "start",
                          std::stol(words.at(5)),
                          words.at(6) == "shrink"};
        const std::string before = test::resources_in_use();
        take_part(told, tutti::detail::environment::of_this_process().get("RANK") == words[2]);
        test::require_resources_as(before);
    } catch (const std::exception& failure) {
        say(concat("broke: ", failure.what()));
        return 1;
    }
}

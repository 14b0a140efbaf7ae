// The tutti command: its flags, and nothing else.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <exception>
#include <string>
#include <string_view>
#include <vector>

#include "bench/bench.hpp"
#include "run/job.hpp"

namespace {

using namespace tutti::tools;

constexpr int most_local_ranks = 4096;
constexpr int bad_usage = 2;

CLI::App* add_run(CLI::App& app, job_options& job) {
    CLI::App* run = app.add_subcommand("run", "Start the ranks of a job on this host");
    run->add_option("-n,--ranks", job.ranks, "How many")->required()->check(CLI::Range(1, most_local_ranks));
    run->add_option_function<std::string>(
           "--bind", [&job](const std::string& how) { job.bind = how == "cores"; },
           "cores (the default) gives each rank an equal share along NUMA lines")
        ->check(CLI::IsMember({"cores", "none"}));
    run->footer("The program and its arguments follow the options: tutti run -n 4 ./app --its-own-flag");
    run->prefix_command();
    return run;
}

void add_bench(CLI::App& app, bench_options& bench) {
    CLI::App* command = app.add_subcommand("bench", "Time a collective, with the flags and columns of nccl-tests");
    const auto add_size = [&](const std::string& names, std::size_t& into, const std::string& help) {
        return command->add_option_function<std::string>(
            names, [&into](const std::string& text) { into = parse_size(text); }, help);
    };
    const auto add_count = [&](const std::string& names, int& into, int least, int most, const std::string& help) {
        return command->add_option(names, into, help)->check(CLI::Range(least, most))->capture_default_str();
    };
    constexpr int many = 1'000'000'000;
    command->add_option("collective", bench.collective, collective_names())->capture_default_str();
    add_size("-b,--minbytes", bench.first, "First size; K, M and G are powers of 1024 (8)");
    add_size("-e,--maxbytes", bench.last, "Last size (32M)");
    add_size("-i,--stepbytes", bench.step, "Add this between sizes");
    add_count("-f,--stepfactor", bench.factor, 1, many, "Multiply by this, where no step is given");
    add_count("-n,--iters", bench.iterations, 1, many, "Timed calls at each size");
    add_count("-w,--warmup_iters", bench.warm_ups, 0, many, "Calls before those");
    add_count("-m,--agg_iters", bench.grouped, 1, 1024, "Calls in each iteration");
    add_count("-N,--run_cycles", bench.cycles, 1, many, "Repeats of the whole sweep");
    add_count("-c,--check", bench.checks, 0, many, "Calls whose results are checked");
    add_count("-a,--average", bench.average, 0, 3, "Time over ranks: 0 rank 0's, 1 mean, 2 least, 3 greatest");
    add_count("-u,--unalign", bench.unalign, 0, 4096, "Start the buffers this many elements in");
    add_count("-R,--local_register", bench.allocate, 0, 1, "1 takes the buffers from allocate()");
    add_count("-T,--timeout", bench.timeout, 0, many, "Seconds that a call may wait; 0 keeps the default");
    command->add_option("-d,--datatype", bench.type, "A type, or all")->capture_default_str();
    command->add_option("-o,--op", bench.op, "sum, prod, min, max, avg, or all")->capture_default_str();
    command->add_option("-r,--root", bench.root, "A rank, or all")->capture_default_str();
    command->add_option("--algorithm", bench.algorithm, "Overrides TUTTI_ALGORITHM");
    command->add_option("-J,--output_file", bench.json_file, "Also write the results to this file as JSON");
    command->add_flag("--json", bench.json, "Print JSON instead of the table");
    command->add_option("-g,--ngpus", "Only 1: a process is one rank")->check(CLI::IsMember({"1"}));
    command->add_option("-t,--nthreads", "Only 1")->check(CLI::IsMember({"1"}));
    command->add_option("-z,--blocking", "No effect: every call blocks")->check(CLI::IsMember({"0", "1"}));
    command->footer("Start it as any job: tutti run -n 2 tutti bench all_reduce -b 8 -e 128M -f 2");
}

/// `rest` is empty, or starts with "--": tutti's own if no word came before it, else one of the program's arguments.
std::vector<std::string> program_of(std::vector<std::string> words, const std::vector<std::string>& rest) {
    if (!words.empty() && words.front().starts_with('-'))
        throw CLI::ValidationError("run", "unknown option " + words.front());
    if (!rest.empty()) words.insert(words.end(), rest.begin() + (words.empty() ? 1 : 0), rest.end());
    if (words.empty()) throw CLI::ValidationError("run", "name a program, as in: tutti run -n 2 ./app");
    return words;
}

int dispatch(int argc, char** argv) {
    CLI::App app("Collectives for processes, threads and hosts", "tutti");
    app.set_version_flag("--version", "tutti " TUTTI_VERSION);
    app.require_subcommand(1);
    job_options job;
    bench_options bench;
    const CLI::App* run = add_run(app, job);
    add_bench(app, bench);
    try {
        // CLI11 is not shown what follows "--": a subcommand would hand it back to its parent.
        char** const end = argv + argc;
        char** const mark = argc > 1 && argv[1] == run->get_name() ? std::find(argv, end, std::string_view("--")) : end;
        app.parse(static_cast<int>(mark - argv), argv);
        if (run->parsed()) job.command = program_of(run->remaining(), {mark, end});
    } catch (const CLI::ParseError& problem) {
        return app.exit(problem) == 0 ? 0 : bad_usage;
    }
    return run->parsed() ? run_job(job) : run_bench(bench);
}

}  // namespace

int main(int argc, char** argv) {
    try {
        return dispatch(argc, argv);
    } catch (const std::exception& failure) {
        static_cast<void>(std::fprintf(stderr, "%s\n", failure.what()));
        return 1;
    }
}

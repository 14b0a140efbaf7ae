// The tutti command: its flags, and nothing else.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "bench/bench.hpp"
#include "doctor/doctor.hpp"
#include "plan/plan.hpp"
#include "run/job.hpp"
#include "status/status.hpp"
#include "topo/topo.hpp"

namespace {

using namespace tutti::tools;

constexpr int most_local_ranks = 4096;
constexpr int bad_usage = 2;

CLI::App* add_run(CLI::App& app, job_options& job) {
    CLI::App* run = app.add_subcommand("run", "Start this host's ranks of a job");
    run->add_option("-n,--ranks,--nproc-per-node", job.ranks, "How many")
        ->required()
        ->check(CLI::Range(1, most_local_ranks));
    CLI::Option* hosts = run->add_option_function<int>(
                                "--nnodes", [&job](int count) { job.hosts = count; },
                                "How many hosts the job has; run this command once on each")
                             ->check(CLI::PositiveNumber);
    run->add_option("--node-rank", job.host, "This host's place among them, from 0")
        ->check(CLI::NonNegativeNumber)
        ->needs(hosts);
    run->add_option("--master-addr", job.master_address, "The host with --node-rank 0")->needs(hosts);
    run->add_option("--master-port", job.master_port, "A free port there")
        ->check(CLI::Range(1, 65535))
        ->capture_default_str()
        ->needs(hosts);
    run->add_option_function<std::string>(
           "--bind", [&job](const std::string& how) { job.bind = how == "cores"; },
           "cores (the default) gives each rank a share of the cores, near its GPU if it has one")
        ->check(CLI::IsMember({"cores", "none"}));
    CLI::Option* keep_going =
        run->add_flag("--keep-going", job.keep_going, "A rank that fails does not end the others");
    run->add_option("--grace", job.grace, "Once a rank has succeeded, end the others after this many seconds")
        ->check(CLI::PositiveNumber)
        ->needs(keep_going);
    run->add_option_function<int>(
           "--kill-after", [&job](int seconds) { job.kill_after = seconds; },
           "Seconds from asking the ranks to end until SIGKILL (no limit after a signal, and 3 after a failure)")
        ->check(CLI::NonNegativeNumber);
    run->footer("The program and its arguments follow the options: tutti run -n 4 ./app --its-own-flag");
    run->prefix_command();
    return run;
}

/// The flags of nccl-tests that ask for what tutti does not do, unless they are at their defaults.
void add_unsupported(CLI::App& command) {
    const auto add = [&](const char* names, const char* usual, const char* remedy) {
        command.add_option(names)
            ->description(std::string("Only ") + usual)
            ->check([usual, remedy](const std::string& text) {
                return text == usual ? "" : "it can only be " + std::string(usual) + ". " + remedy;
            });
    };
    add("-G,--cudagraph", "0", "Graphs are not timed; leave it out, and -C 1 shows what launching the calls costs");
    add("-y,--stream_null", "0", "The calls go on a stream of their own; leave it out");
    add("-I,--per_iter_timing", "0", "For a row for each iteration, give -n 1 and their number to -N");
    add("-K,--per_iter_skip", "0", "To leave the first calls untimed, give their number to -w");
    add("-M,--memory", "0", "Memory is not reported; watch it with nvidia-smi or top");
    add("-x,--cta_policy", "0", "Set NCCL_CTA_POLICY, which NCCL reads itself");
    add("-D,--device_implementation", "0", "NCCL's device API is not used; choose with --algorithm");
    add("-V,--device_cta_count", "16", "NCCL's device API is not used; leave it out");
}

/// CLI11 applies options in the order that they are added here, so one may set the default of a later one.
void add_bench(CLI::App& app, bench_options& bench) {
    CLI::App* command = app.add_subcommand("bench", "Time a collective, with the flags and columns of nccl-tests");
    command->option_defaults()->take_last();
    const auto add_text = [&](const std::string& names, const std::function<void(const std::string&)>& take,
                              const std::string& help) { return command->add_option_function(names, take, help); };
    const auto add_count = [&](const std::string& names, int& into, int least, int most, const std::string& help) {
        return command->add_option(names, into, help)->check(CLI::Range(least, most))->capture_default_str();
    };
    constexpr int many = 1'000'000'000;
    add_text(
        "collective", [&bench](const std::string& name) { set_collective(bench, name); },
        collective_names() + "; all_reduce_perf and the like also take the defaults of nccl-tests")
        ->multi_option_policy(CLI::MultiOptionPolicy::Throw);
    add_text(
        "-b,--minbytes", [&bench](const std::string& text) { bench.first = parse_size(text); },
        "First size; K, M and G are powers of 1024 (8)");
    add_text("-e,--maxbytes", [&bench](const std::string& text) { bench.last = parse_size(text); }, "Last size (32M)");
    add_text(
        "-i,--stepbytes", [&bench](const std::string& text) { bench.step = parse_size(text), bench.factor = 1; },
        "Add this between sizes, unless -f is given and above 1 (1M)");
    add_count("-f,--stepfactor", bench.factor, 0, many, "Multiply by this between sizes; 1 adds the step");
    add_count("-n,--iters", bench.iterations, 1, many, "Timed iterations at each size");
    add_count("-w,--warmup_iters", bench.warm_ups, 0, many, "Calls before those");
    add_count("-m,--agg_iters", bench.grouped, 1, many, "Calls in each iteration");
    add_count("-N,--run_cycles", bench.cycles, 0, many, "Repeats of the sizes; 0 never ends");
    add_count("-c,--check", bench.checks, 0, many, "Calls whose results are checked");
    add_text(
        "--device",
        [&bench](const std::string& where) {
            bench.on_gpus = where == "cuda";
            bench.seeks_gpu = false;
            if (bench.on_gpus && !bench.as_nccl_tests) bench.average = 3;
        },
        "Where the data lies: cpu (the default), or cuda for each rank's GPU")
        ->check(CLI::IsMember({"cpu", "cuda"}));
    add_count("-a,--average", bench.average, 0, 3,
              "Time over ranks: 0 rank 0's, 1 mean, 2 least, 3 greatest (the default on GPUs)");
    add_count("-z,--blocking", bench.blocking, 0, 3,
              "2 waits for each call, 1 adds a barrier, 3 does both for each iteration and does not time the barrier");
    add_count("-C,--report_cputime", bench.cpu_time, 0, 1, "1 prints the time that a call takes to return");
    add_count("-S,--report_timestamps", bench.timestamps, 0, 1, "1 ends each row with the date and the time");
    add_count("-u,--unalign", bench.unalign, 0, 1 << 20, "Start the buffers this many elements in");
    command->add_option("-R,--local_register", bench.allocate, "1 takes the buffers from allocate()")
        ->check([](const std::string& text) {
            return text == "0" || text == "1"
                       ? ""
                       : "it can only be 0 or 1. There is no symmetric registration; leave it out";
        });
    add_count("-T,--timeout", bench.timeout, 0, many, "Seconds that a call may wait; 0 keeps the default");
    command->add_option("-d,--datatype", bench.type, "A type, or all")->capture_default_str();
    command->add_option("-o,--op", bench.op, "sum, prod, min, max, avg, or all")->capture_default_str();
    command->add_option("-r,--root", bench.root, "A rank, or all")->capture_default_str();
    add_count("-g,--ngpus", bench.gpus, 1, 128, "With no launcher, start this many ranks on this host");
    add_count("-t,--nthreads", bench.threads, 1, most_local_ranks / 128, "Multiplies -g; each rank is a process");
    command->add_option("-p,--parallel_init", "0 or 1: ranks always start side by side")
        ->check(CLI::IsMember({"0", "1"}));
    command->add_option("--algorithm", bench.algorithm, "Overrides TUTTI_ALGORITHM");
    command->add_flag("--mpi", bench.over_mpi, "MPI carries the data between hosts; start it with MPI's launcher");
    command->add_option("-J,--output_file", bench.json_file, "Also write the results to this file as JSON");
    command->add_flag("--json", bench.json, "Print JSON instead of the table");
    CLI::Option* tune =
        command->add_flag("--tune", bench.tune, "Time every algorithm, and save the fastest for each size");
    tune->excludes("--algorithm", "-o", "-r", "-R", "-J", "-n", "-w", "-m", "-N", "-c", "-a", "-u", "-z", "-C", "-S");
    command->add_option("--table", bench.table, "Where to save them (TUTTI_TUNING, or tutti-tuning.txt)")->needs(tune);
    add_count("--passes", bench.passes, 1, 1000, "Timings of each finalist, of which the median counts")->needs(tune);
    add_unsupported(*command);
    command->footer("Start it as any job: tutti run -n 2 tutti bench all_reduce -b 8 -e 128M -f 2");
}

CLI::App* add_topo(CLI::App& app, topo_options& topo) {
    CLI::App* command = app.add_subcommand("topo", "Draw this host, or the one that a file describes");
    command->add_option("file", topo.file, "Output of nvidia-smi topo -m, or NCCL's XML; - reads standard input");
    CLI::Option* dot = command->add_flag("--dot", topo.dot, "Print it for Graphviz");
    CLI::Option* json = command->add_flag("--json", topo.json, "Print it as JSON")->excludes(dot);
    command->add_flag("--matrix", topo.matrix, "Print it as a matrix for TUTTI_TOPOLOGY")->excludes(dot, json);
    return command;
}

CLI::App* add_plan(CLI::App& app, plan_options& plan) {
    CLI::App* command = app.add_subcommand("plan", "Show how a job would run a collective, and what it would cost");
    const CLI::Range count(1, most_planned_ranks);
    command->add_option("collective", plan.collective, "Any but send_recv")->capture_default_str();
    command->add_option_function<std::string>(
        "-b,--bytes", [&plan](const std::string& text) { plan.bytes = parse_size(text); },
        "K, M and G are powers of 1024 (25M)");
    command->add_option("--topology", plan.topology, "A file as for tutti topo (TUTTI_TOPOLOGY, or this host)");
    command->add_option("--hosts", plan.hosts, "How many such hosts")->check(count)->capture_default_str();
    command->add_option("--ranks", plan.ranks, "On each host, as in 4 or 3+1 (one for each GPU, or else each core)")
        ->delimiter('+')
        ->allow_extra_args(false)
        ->check(count);
    command->add_option("--gpus", plan.gpus, "Those in use, as in 0,1,4,5 (the visible ones)")
        ->delimiter(',')
        ->allow_extra_args(false);
    command->add_option("--network", plan.network, "Gigabits a second of each network card, or cards and theirs: 8x400")
        ->check([](const std::string& text) { return text.empty() ? "a number is missing" : ""; });
    command->add_option("--nvlink-hosts", plan.nvlink_hosts, "How many hosts one NVSwitch joins, as 18 in an NVL72")
        ->check(count);
    command->add_option("-d,--type", plan.type, "As for tutti bench")->capture_default_str();
    command->add_option("-o,--op", plan.op, "sum, prod, min, max or avg")->capture_default_str();
    command->add_flag("--host-memory", plan.host_memory, "The data is not in the GPUs' memory");
    command->add_flag("--mpi", plan.over_mpi, "MPI carries host memory between hosts");
    command->add_option("--algorithm", plan.algorithm, "Overrides TUTTI_ALGORITHM");
    CLI::Option* steps = command->add_option("--steps", plan.steps_of, "Also list the steps of this rank")
                             ->check(CLI::NonNegativeNumber);
    command->add_flag("--json", plan.json, "Print JSON")->excludes(steps);
    return command;
}

CLI::App* add_doctor(CLI::App& app, doctor_options& doctor) {
    CLI::App* command = app.add_subcommand("doctor", "Check that a job works here, and say what to do if it does not");
    command->add_flag("--gpu", doctor.gpu, "Also run every path for GPU memory against known answers");
    command->add_option("-T,--timeout", doctor.timeout, "Seconds that a check may wait; TUTTI_TIMEOUT overrides it")
        ->check(CLI::Range(1, 1'000'000))
        ->capture_default_str();
    command->add_flag("--json", doctor.json, "Print JSON, once the checks have ended");
    command->footer("Start it alone, or as any job: tutti run -n 2 tutti doctor");
    return command;
}

CLI::App* add_status(CLI::App& app, status_options& status) {
    CLI::App* command = app.add_subcommand("status", "Show what your jobs on this host do, and whom they wait for");
    command->add_flag("--watch", status.watch, "Again every two seconds");
    command->add_flag("--json", status.json, "Print a line of JSON for each job");
    return command;
}

/// CLI11 would take 010 for octal, and an empty value for 0.
std::string as_decimal(std::string number) {
    if (number.empty()) throw CLI::ValidationError("a number is missing");
    return number.erase(0, std::min(number.find_first_not_of('0'), number.size() - 1));
}

/// `rest` is empty, or starts with "--": tutti's own if no word came before it, else one of the program's arguments.
std::vector<std::string> program_of(std::vector<std::string> words, const std::vector<std::string>& rest) {
    if (!words.empty() && words.front().starts_with('-'))
        throw CLI::ValidationError("run", "unknown option " + words.front());
    if (!rest.empty()) words.insert(words.end(), rest.begin() + (words.empty() ? 1 : 0), rest.end());
    if (words.empty()) throw CLI::ValidationError("run", "name a program, as in: tutti run -n 2 ./app");
    return words;
}

/// A link named after a program of nccl-tests' stands for `tutti bench` and that name.
std::vector<std::string> arguments_of(int argc, char** argv) {
    std::vector<std::string> words(argv + 1, argv + argc);
    const std::string program = std::filesystem::path(argv[0]).filename();
    if (!collective_of_program(program).empty()) words.insert(words.begin(), {"bench", program});
    return words;
}

int dispatch(const std::vector<std::string>& words) {
    CLI::App app("Collectives for processes, threads and hosts", "tutti");
    app.set_version_flag("--version", "tutti " TUTTI_VERSION);
    app.require_subcommand(1);
    job_options job;
    bench_options bench;
    const CLI::App* run = add_run(app, job);
    add_bench(app, bench);
    topo_options topo;
    const CLI::App* draw = add_topo(app, topo);
    plan_options plan;
    const CLI::App* explain = add_plan(app, plan);
    doctor_options doctor;
    const CLI::App* examine = add_doctor(app, doctor);
    status_options status;
    const CLI::App* look = add_status(app, status);
    for (CLI::App* command : app.get_subcommands({})) {
        for (CLI::Option* option : command->get_options()) {
            if (option->get_type_name().starts_with("INT")) option->transform(as_decimal);
        }
    }
    try {
        // CLI11 is not shown what follows "--": a subcommand would hand it back to its parent.
        const bool runs = !words.empty() && words[0] == run->get_name();
        const auto mark = runs ? std::ranges::find(words, "--") : words.end();
        app.parse(std::vector(std::make_reverse_iterator(mark), words.rend()));
        if (run->parsed()) job.command = program_of(run->remaining(), {mark, words.end()});
    } catch (const CLI::ParseError& problem) {
        return app.exit(problem) == 0 ? 0 : bad_usage;
    }
    if (run->parsed()) return run_job(job);
    if (draw->parsed()) return run_topo(topo);
    if (explain->parsed()) return run_plan(plan);
    if (examine->parsed()) return run_doctor(doctor);
    if (look->parsed()) return run_status(status);
    std::error_code no_proc;  // matters only to a command that starts itself again, which then says so
    bench.command = words;
    bench.command.insert(bench.command.begin(), std::filesystem::read_symlink("/proc/self/exe", no_proc));
    return run_bench(bench);
}

}  // namespace

int main(int argc, char** argv) {
    try {
        return dispatch(arguments_of(argc, argv));
    } catch (const std::exception& failure) {
        static_cast<void>(std::fprintf(stderr, "%s\n", failure.what()));
        return 1;
    }
}

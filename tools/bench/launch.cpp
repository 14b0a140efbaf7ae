#include "bench/launch.hpp"

#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <tutti/bootstrap/launchers.hpp>
#include <tutti/nccl.hpp>
#include <tutti/os/process.hpp>

#include "bench/variables.hpp"
#include "run/job.hpp"

namespace tutti::tools {

void switch_to_mpi(const bench_options& options) {
    if (&init_over_mpi != nullptr) return;
    std::vector<std::string> command = options.command;
    command[0] = std::filesystem::path(command[0]).replace_filename("tutti-mpi");
    if (!std::filesystem::exists(command[0])) {
        detail::fail("timing over MPI takes the program ", command[0], ", which this build of tutti lacks",
                     "\nBuild tutti from source where MPI is installed; the target is tutti-command-mpi.");
    }
    std::vector<char*> words(command.size() + 1);
    std::ranges::transform(command, words.begin(), [](std::string& word) { return word.data(); });
    execv(words[0], words.data());
    detail::fail_system("start " + command[0]);
}

int start_ranks(const bench_options& options) {
    const int ranks = options.gpus * options.threads;
    const auto variables = detail::environment::of_this_process();
    const detail::launcher* launcher = innermost_launcher(variables, detail::ancestor_environments);
    const auto refuse_if = [&](bool found, std::string_view reason) {
        if (!found) return;
        detail::fail("-g and -t ask for ", ranks, " ranks in a process, which cannot be ", reason,
                     "\nLeave them out and start a process for each rank, as in: ",
                     options.over_mpi ? "mpirun" : "tutti run", " -n ", ranks, " tutti bench");
    };
    refuse_if(launcher != nullptr && launcher->size_in(variables) > 1, "in a job of several processes");
    refuse_if(options.over_mpi, "over MPI");
    const nccl_tests_variables given(variables);
    refuse_if(given.splits() || given.device, "with NCCL_TESTS_SPLIT, NCCL_TESTS_SPLIT_MASK or NCCL_TESTS_DEVICE");
    job_options job;
    job.ranks = ranks;
    job.command = options.command;
    job.command.insert(job.command.end(), {"-g", "1", "-t", "1"});
    return run_job(job);
}

communicator join_bench(const bench_options& options, std::size_t buffer_bytes) {
    if (options.on_gpus) detail::linked_gpu_libraries();  // throws in a build without CUDA
    tutti::options settings;
    if (options.timeout > 0) settings.timeout = std::chrono::seconds(options.timeout);
    communicator world = options.over_mpi ? init_over_mpi(settings) : init(settings);
    if (2 * buffer_bytes > detail::installed_memory() / static_cast<std::size_t>(world.local_size())) {
        detail::fail("two buffers of ", buffer_bytes, " bytes for each of ", world.local_size(),
                     " ranks do not fit this host's memory\nEnd at a smaller size, with -e.");
    }
    return world;
}

}  // namespace tutti::tools

// Users' scripts hold these flags, so the list only grows.
#include <algorithm>
#include <tutti/core/text.hpp>

#include "support/catch.hpp"
#include "support/shell.hpp"

using namespace test;

TEST_CASE("the command keeps every flag that it has had") {
    const auto [command, flags] = GENERATE(table<std::string, std::string>({
        {"run", "-n --ranks --bind --keep-going --grace"},
        {"bench",
         "-b --minbytes -e --maxbytes -i --stepbytes -f --stepfactor -n --iters -w --warmup_iters -m "
         "--agg_iters -N --run_cycles -c --check -a --average -u --unalign -R --local_register -T --timeout -d "
         "--datatype -o --op -r --root --algorithm --device -J --output_file --json --tune --table --passes -g "
         "--ngpus -t --nthreads -z --blocking --mpi -p --parallel_init -y --stream_null -G --cudagraph -C "
         "--report_cputime -S --report_timestamps -x --cta_policy -D --device_implementation -V --device_cta_count -M "
         "--memory -I --per_iter_timing -K --per_iter_skip"},
        {"topo", "--dot --json --matrix"},
        {"plan",
         "-b --bytes --topology --hosts --ranks --gpus --network --host-memory --algorithm --steps --json --mpi"},
        {"doctor", "--gpu -T --timeout"},
    }));
    std::string help = shell("tutti " + command + " --help").output;
    std::ranges::replace(help, ',', ' ');
    std::ranges::replace(help, '\n', ' ');
    for (const std::string_view flag : tutti::detail::split(flags, ' '))
        CHECK_THAT(help, says(tutti::detail::concat(" ", flag, " ")));
}

#include <nlohmann/json.hpp>

#include "support/catch.hpp"
#include "support/shell.hpp"

using namespace test;

TEST_CASE("tutti bench checks every collective for every type and operator") {
    const auto [collective, bus_factor] = GENERATE(table<std::string, double>({{"all_reduce", 4.0 / 3},
                                                                               {"reduce", 1},
                                                                               {"reduce_scatter", 2.0 / 3},
                                                                               {"broadcast", 1},
                                                                               {"all_gather", 2.0 / 3},
                                                                               {"gather", 2.0 / 3},
                                                                               {"scatter", 2.0 / 3},
                                                                               {"alltoall", 2.0 / 3},
                                                                               {"sendrecv", 1}}));
    const finished done = shell("tutti run -n 3 tutti bench " + collective +
                                " -b 24 -e 0.1M -f 64 -n 2 -w 0 -d all -o all -r 2 -u 1 --json");
    INFO(done.output);
    REQUIRE(done.status == 0);
    const auto report = nlohmann::json::parse(done.output);
    CHECK(report["ranks"] == 3);
    CHECK(report["results"].size() == (collective.find("reduce") == std::string::npos ? 30 : 132));
    for (const auto& row : report["results"]) {
        for (const auto& timed : {row["out_of_place"], row["in_place"]}) {
            REQUIRE(timed["wrong"] == 0);
            const double bandwidth = row["size"].get<double>() / timed["time_us"].get<double>() / 1000;
            REQUIRE(std::abs((timed["busbw"].get<double>() / bandwidth) - bus_factor) < 1e-9);
        }
    }
}

TEST_CASE("tutti bench prints the columns of nccl-tests") {
    const finished done = shell(
        "tutti run -n 2 tutti bench -b 1K -e 3K -i 1K -g 1 -R 1 | awk '/^#/ {print; next} {print NF, $1, $2, $3, $4, "
        "$5, $9, $13}'");
    CHECK_THAT(done.output, says("busbw") &&
                                says("13 1024 256 float sum -1 0 0\n13 2048 512 float sum -1 0 0\n13 3072") &&
                                says("# Out of bounds values : 0 OK"));
}

TEST_CASE("every row of tutti bench has the 13 fields that SuperBench and CloudAI read") {
    const std::string collective = GENERATE("all_reduce", "broadcast", "reduce", "sendrecv", "barrier");
    CHECK(shell("tutti run -n 2 tutti bench -e 8 -n 1 -c 0 " + collective +
                " | awk '/out-of-place/ {at = NR} !/^#/ {print NR - at, NF, $6 $7 $8 $10 $11 $12 ~ /^[0-9.]+$/} "
                "/Out of bounds/ {print $(NF - 1), $NF}'")
              .output == "3 13 1\n0 OK\n");
}

TEST_CASE("tutti bench times the sizes that nccl-tests would") {
    const auto [arguments, sizes] = GENERATE(table<std::string, std::string>({
        {"-b 1K -e 8K --stepbytes 1M --stepfactor 2", "1024 2048 4096 8192 "},
        {"-f 4 -i 0 -b 1K -e 8K", "1024 4096 "},
        {"-b 1M -e 3M -f 1", "1048576 2097152 3145728 "},
        {"-b 1 -b 8 -e 64 -e 16 -N 2", "8 16 8 16 "},
        {"all_reduce_perf", "33554432 "},
        {"all_reduce_perf_mpi -b 8 -e 2M", "8 1048584 "},
        {"all_gather_perf -b 100 -e 100 -g 2", "96 "},
        {"all_gather -b 120 -e 120 -t 2", "120 "},
        {"broadcast -e 8 -r -1 -g 2", "8 8 "},
    }));
    CHECK(shell("tutti bench --device cpu -n 1 -c 0 " + arguments + " | awk '!/^#/ {printf \"%s \", $1}'").output ==
          sizes);
}

TEST_CASE("a link to tutti stands for the program of nccl-tests' that it is named after") {
    const temporary_folder folder;
    const std::string link = folder / "alltoall_perf";
    CHECK_THAT(shell("ln -s $(command -v tutti) " + link + "; " + link + " -b 64 -e 64 -g 2 --device cpu").output,
               says("# tutti bench all_to_all: ranks 2") && says("#  Rank  1 Group  0 Pid") && says(": 0 OK") &&
                   !says("is alone"));
}

TEST_CASE("tutti bench takes every flag of nccl-tests' at its default") {
    const finished done = shell(
        "tutti bench -e 8 -t 1 -g 1 -i 1M -f 1 -n 20 -m 1 -w 1 -N 1 -p 0 -c 1 -o sum -d float -r 0 -z 0 -y 0 -T 0 -G 0 "
        "-C 0 -S 0 -a 1 -R 0 -x 0 -D 0 -V 16 -M 0 -u 0 -I 0 -K 0");
    CHECK(done.status == 0);
    CHECK_THAT(done.output, says("This rank is alone") && says("tutti run -n 2 tutti bench"));
}

TEST_CASE("tutti bench waits, stamps and repeats as nccl-tests does") {
    for (const std::string blocking : {"1", "2", "3"}) {
        CHECK_THAT(shell("tutti bench -e 8 -n 2 -m 2 -g 2 -C 1 -S 1 -z " + blocking +
                         " | awk '/^#/ {print; next} {print NF, $14 $15 ~ /^[0-9-]+:[0-9:]+$/}'")
                       .output,
                   says("cputime") && says("\n15 1\n") && says(": 0 OK"));
    }
    CHECK_THAT(shell("tutti bench -e 8 -N 0 | grep -v '#' | head -n 500 | wc -l").output, says("500\n"));
}

TEST_CASE("the variables of nccl-tests split the ranks into groups") {
    const auto [variable, groups] = GENERATE(table<std::string, std::string>({
        {"NCCL_TESTS_SPLIT_MASK=0x1", "2, 0 1 0 "},
        {"NCCL_TESTS_SPLIT_MASK=a NCCL_TESTS_SPLIT='MOD 3'", "2, 0 0 2 "},
        {"NCCL_TESTS_SPLIT='and 0b11'", "1, 0 1 2 "},
        {"NCCL_TESTS_SPLIT='|0x1'", "2, 1 1 3 "},
        {"NCCL_TESTS_SPLIT='MOD 2'", "2, 0 1 0 "},
        {"NCCL_TESTS_SPLIT=DIV2", "2, 0 0 1 "},
    }));
    CHECK(shell(variable + " tutti run -n 3 tutti bench reduce -r all -e 8 -n 1 | " +
                R"(awk '/ranks|Group/ {printf "%s ", $4 == "Group" ? $5 : $6} /Out of bounds/ {print $NF}')")
              .output == groups + "OK\n");
}

TEST_CASE("tutti bench fails below NCCL_TESTS_MIN_BW") {
    const finished slow = shell("NCCL_TESTS_MIN_BW=1e6 tutti bench -e 8 -g 2");
    CHECK(slow.status == 1);
    CHECK_THAT(slow.output, says(" FAILED"));
    CHECK(shell("NCCL_TESTS_MIN_BW=1e-20 tutti bench -e 8 -g 2").status == 0);
}

TEST_CASE("tutti bench refuses what it cannot do, with the remedy") {
    const auto [command, remedy] = GENERATE(table<std::string, std::string>({
        {"tutti run -n 2 tutti bench -g 8", "tutti run -n 8 tutti bench"},
        {"tutti bench -g 2 --mpi", "mpirun -n 2 tutti bench"},
        {"NCCL_TESTS_SPLIT_MASK=1 tutti bench -g 2", "tutti run -n 2 tutti bench"},
        {"tutti bench -G 4", "-C 1 shows"},
        {"tutti bench -I 1", "-n 1 and their number to -N"},
        {"tutti bench -R 2", "no symmetric registration"},
        {"tutti bench -N 0 --json", "Give a number of cycles"},
        {"tutti bench hypercube_perf --device cpu", "all_gather"},
        {"NCCL_TESTS_SPLIT='MOD 0' tutti bench", "a number above 0"},
        {"NCCL_TESTS_SPLIT='XOR 1' tutti bench", "AND or OR"},
        {"NCCL_TESTS_SPLIT_MASK=seven tutti bench", "hexadecimal"},
        {"NCCL_TESTS_SPLIT_MASK=1 tutti bench --tune", "Unset NCCL_TESTS_SPLIT"},
        {"NCCL_TESTS_DEVICE=1 tutti bench", "--device cuda"},
    }));
    const finished done = shell(command);
    CHECK(done.status != 0);
    CHECK_THAT(done.output, says(remedy));
}

TEST_CASE("tutti bench says what is wrong with its command line") {
    CHECK_THAT(shell("tutti bench all_redcue").output, says("\"all_redcue\"") && says("all_reduce, reduce"));
    CHECK_THAT(shell("TUTTI_ALGORITHM=tree tutti bench --algorithm rign").output, says("--algorithm is \"rign\""));
    CHECK_THAT(shell("TUTTI_ALGORITHM=tree tutti bench -e 8 -c 0 --algorithm ring").output,
               says("algorithm ring") && says("not checked"));
    CHECK_THAT(shell("tutti bench -e 8 --json >/dev/full").output, says("No space left"));
    CHECK_THAT(shell("tutti bench -b 12Q").output, says("\"12Q\" is not a size"));
    CHECK_THAT(shell("tutti bench -b 2M -e 1M").output, says("above the last"));
    CHECK_THAT(shell("tutti bench -d int32 -o avg").output, says("avg needs a floating-point type"));
    CHECK_THAT(shell("tutti bench broadcast -r 1").output, says("a rank from 0 to 0"));
    CHECK_THAT(shell("tutti bench -b 1024G").output, says("do not fit"));
    CHECK_THAT(shell("tutti bench -e 8 -J /absent/results.json").output, says("cannot write /absent/results.json"));
}

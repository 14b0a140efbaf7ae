// tutti bench --device cuda, on the doubles of CUDA and NCCL.
#include <fstream>
#include <nlohmann/json.hpp>

#include "support/catch.hpp"
#include "support/shell.hpp"
#include "topology/samples.hpp"

using namespace test;

namespace {

finished bench_on_doubles(const std::string& variables, int ranks, const std::string& arguments) {
    return shell(variables + " tutti run -n " + std::to_string(ranks) +
                 " tutti-on-doubles bench --device cuda -n 1 -w 0 " + arguments);
}

nlohmann::json checked_report(const finished& done) {
    INFO(done.output);
    REQUIRE(done.status == 0);
    nlohmann::json report = nlohmann::json::parse(done.output);
    for (const auto& row : report["results"]) {
        REQUIRE(row["out_of_place"]["wrong"] == 0);
        REQUIRE(row["in_place"]["wrong"] == 0);
        REQUIRE(row["in_place"]["latency_us"] > 0);
        REQUIRE(row["in_place"]["host_us"] > 0);
        REQUIRE(row["in_place"]["host_us"] < row["in_place"]["time_us"]);
    }
    return report;
}

}  // namespace

TEST_CASE("tutti bench checks every collective on GPU memory") {
    const std::string collective = GENERATE("all_reduce", "reduce", "reduce_scatter", "broadcast", "all_gather",
                                            "gather", "scatter", "alltoall", "sendrecv");
    const auto report = checked_report(bench_on_doubles("", 3, collective + " -b 24 -e 6K -f 256 -r 2 -u 1 --json"));
    CHECK(report["device"] == "cuda");
    CHECK(report["ways"] == "NCCL between all GPUs");
    REQUIRE(report["results"].size() == 2);
    CHECK(report["results"][0].contains("plain_nccl") == (collective == "all_reduce"));
}

TEST_CASE("tutti bench takes every type and operator on GPU memory beside plain NCCL") {
    const auto [algorithm, ranks] = GENERATE(table<std::string, int>({{"nccl", 3}, {"ring", 2}}));
    const auto report =
        checked_report(bench_on_doubles("", ranks, "-b 2K -e 2K -d all -o all --json --algorithm " + algorithm));
    CHECK(report["results"].size() == 44);
    for (const auto& row : report["results"]) REQUIRE(row["plain_nccl"]["wrong"] == 0);
}

TEST_CASE("tutti bench prints its GPU columns apart from those of nccl-tests") {
    const std::string columns = "-b 1K -e 1K | awk '$2 == 1024 || !/^#/ {print NF, $1, $9, $13; next} 1'";
    CHECK_THAT(bench_on_doubles("", 2, columns).output,
               says("# in GPU memory: NCCL between all GPUs") && says("\n13 1024 0 0\n") && says("\n12 # "));
    CHECK_THAT(bench_on_doubles("TUTTI_NCCL=off", 2, columns).output,
               says("# in GPU memory: host memory between all GPUs") && says("ncclAllReduce is not timed") &&
                   says("\n13 1024 0 0\n") && says("\n7 # "));
}

TEST_CASE("under a name of nccl-tests', tutti bench takes the GPUs if there are any") {
    const std::string bench = " tutti-on-doubles bench reduce_perf -b 8 -e 8 -n 1";
    CHECK_THAT(shell(bench + " -g 2").output, says("# in GPU memory") && says(" device 0 [") && says(" device 1 ["));
    CHECK_THAT(shell("NCCL_TESTS_DEVICE=1" + bench).output, says(" device 1 ["));
    CHECK_THAT(shell(bench + " --device cpu").output, says("# in host memory"));
    CHECK_THAT(shell("GPU_DOUBLE_CUDA=no_driver" + bench).output, says("# in host memory"));
}

TEST_CASE("tutti bench --tune times NCCL's own collective too, and saves a row for each type") {
    const temporary_folder folder;
    const std::string table = "TUTTI_TOPOLOGY=none TUTTI_TUNING=" + (folder / "table");
    const finished done = shell(
        table + " tutti run -n 2 tutti-on-doubles bench --tune --device cuda -d all -b 64 -e 64 --passes 1 --json");
    INFO(done.output);
    REQUIRE(done.status == 0);
    const nlohmann::json results = nlohmann::json::parse(done.output)["results"];
    const std::string saved = shell("tr -s ' ' <" + (folder / "table")).output;
    CHECK(results.size() == 10);
    CHECK(results.back()["layout"] == "2/pcie/bfloat16");
    for (const auto& row : results) {
        CHECK(row["automatic"]["algorithm"] == "nccl");
        CHECK_THAT(saved, says(row["layout"].get<std::string>() + " all_reduce 64 " +
                               row["saved"]["algorithm"].get<std::string>()));
    }
    checked_report(bench_on_doubles(table, 2, "-d half -b 64 -e 64 --json"));
}

TEST_CASE("tutti bench --tune times the kernel over peer memory, unless that fails its test") {
    const temporary_folder folder;
    std::ofstream(folder / "island") << grouped_matrix(2, 2, "NV4");
    const bool works = GENERATE(true, false);
    const finished done =
        shell("TUTTI_LOG=off TUTTI_TOPOLOGY=" + (folder / "island") + (works ? "" : " GPU_DOUBLE_CUDA=no_ipc") +
              " tutti run -n 2 tutti-on-doubles bench --tune --device cuda -b 64 -e 64 --passes 1 --json --table " +
              (folder / "table"));
    INFO(done.output);
    REQUIRE(done.status == 0);
    CHECK_THAT(done.output, says("\"one_step\"") && says("2/nvlink2/float32"));
    for (const char* name : {"peer<one_step>", "peer<two_step>"})
        CHECK((done.output.find(name) != std::string::npos) == works);
}

TEST_CASE("tutti bench needs a GPU only for --device cuda") {
    const finished done = bench_on_doubles("GPU_DOUBLE_CUDA=no_driver", 1, "");
    CHECK(done.status == 1);
    CHECK_THAT(done.output, says("there is no GPU to use"));
    CHECK(shell("GPU_DOUBLE_CUDA=no_driver tutti-on-doubles bench --device cpu -e 8").status == 0);
    CHECK_THAT(shell("CUDA_VISIBLE_DEVICES=-1 tutti bench --device cuda").output,
               says("there is no GPU to use") || says("this build of tutti has no CUDA"));
}

TEST_CASE("tutti bench refuses what has no meaning on GPU memory") {
    CHECK_THAT(shell("tutti bench barrier --device cuda").output, says("a barrier has no data"));
    CHECK_THAT(shell("tutti bench -R 1 --device cuda").output, says("takes no --device cuda"));
    CHECK_THAT(shell("tutti bench barrier --tune --device cuda").output, says("and not \"barrier\""));
    CHECK_THAT(shell("tutti bench --device gpu").output, says("{cpu,cuda}"));
}

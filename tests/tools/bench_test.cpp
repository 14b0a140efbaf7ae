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
        const auto& timed = row["in_place"];
        REQUIRE(timed["wrong"] == 0);
        const double bandwidth = row["size"].get<double>() / timed["time_us"].get<double>() / 1000;
        REQUIRE(std::abs((timed["busbw"].get<double>() / bandwidth) - bus_factor) < 1e-9);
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

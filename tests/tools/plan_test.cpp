// tutti plan, tutti bench --tune and the start-up summary.
#include <filesystem>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <tutti/plan/check.hpp>
#include <tutti/plan/device_cost_model.hpp>
#include <tutti/plan/report.hpp>
#include <tutti/plan/synthetic_job.hpp>
#include <tutti/topology/matrix.hpp>

#include "support/catch.hpp"
#include "support/shell.hpp"
#include "topo/load.hpp"
#include "topo/nccl_xml.hpp"
#include "topology/real_machines.hpp"
#include "topology/samples.hpp"

using namespace test;

namespace {

/// A folder in which the file `pairs` has two pairs of GPUs.
struct work_folder {
    work_folder() { std::ofstream(folder / "pairs") << grouped_matrix(4, 2, "NV4"); }

    [[nodiscard]] finished run(const std::string& script) const { return shell("cd " + (folder / "") + "\n" + script); }

    [[nodiscard]] nlohmann::json json_of(const std::string& command) const {
        const finished done = run(command + " --json");
        INFO(done.output);
        REQUIRE(done.status == 0);
        return nlohmann::json::parse(done.output);
    }

    temporary_folder folder;
};

using named_machines = std::map<std::string, tutti::detail::machine>;

/// Machines that come to the same schedules are proved once.
void prove_machines(const named_machines& machines, int hosts, std::initializer_list<const char*> collectives) {
    using namespace tutti::detail;
    std::set<std::tuple<std::uint16_t, call_kind, std::vector<int>, std::vector<int>>> proved;
    for (const auto& [name, host] : machines) {
        const std::vector ranks(static_cast<std::size_t>(hosts), static_cast<int>(gpus_of(host).size()));
        const group_shape world = synthetic_job(host, ranks);
        const device_cost_model costs(world);
        chooser choices(world, costs, {});
        for (const char* collective : collectives) {
            for (const std::size_t bytes : {8 * kibibyte, 25 * mebibyte}) {
                const call_shape call = call_on(collective, bytes, 4, world.size);
                const choice chosen = choices.choose(call, call.block_bytes);
                const rank_layout places = costs.arrange(*chosen.how.levels[0]);
                if (!proved.emplace(chosen.how.id(), call.kind, places.order, places.island_starts).second) continue;
                INFO(name << " on " << hosts << " hosts: " << collective << " by " << method_name(chosen.how.id()));
                REQUIRE_NOTHROW(prove(*chosen.design, world.size / 2));
            }
        }
    }
    CHECK(proved.size() > collectives.size());
}

void prove_published_machines(int hosts, std::initializer_list<const char*> collectives) {
    if (skipped_unless(std::filesystem::exists(TUTTI_SHARED_TOPOLOGIES), "the published topologies are not here"))
        return;
    named_machines machines;
    for (const auto& file : std::filesystem::directory_iterator(TUTTI_SHARED_TOPOLOGIES)) {
        if (file.path().extension() != ".txt" && file.path().extension() != ".xml") continue;
        machines[file.path()] = tutti::tools::load_machine(file.path());
    }
    prove_machines(machines, hosts, collectives);
}

constexpr auto every_collective = {"all_reduce", "reduce_scatter", "all_gather", "broadcast", "reduce", "barrier"};

}  // namespace

TEST_CASE("every schedule chosen for a real machine is right on 1 to 3 hosts") {
    named_machines machines;
    for (const real_machine& each : real_machines()) {
        const topology_writer writer(each);
        machines[each.name + " as a matrix"] = tutti::detail::read_matrix(writer.matrix(), each.name);
        machines[each.name + " as XML"] = tutti::tools::read_nccl_xml(writer.xml(), each.name);
    }
    for (const int hosts : {1, 2, 3}) prove_machines(machines, hosts, every_collective);
}

TEST_CASE("every schedule chosen for a published machine is right on 1 to 3 hosts") {
    for (const int hosts : {1, 2, 3}) prove_published_machines(hosts, every_collective);
}

TEST_CASE("every schedule of an all-reduce chosen for a published machine is right on 128 hosts") {
    prove_published_machines(128, {"all_reduce"});
}

// Takes minutes, so it runs only when named.
TEST_CASE("every schedule chosen for a published machine is right on 128 hosts", "[.]") {
    prove_published_machines(128, every_collective);
}

TEST_CASE("tutti plan shows the levels and the bytes on each kind of link") {
    const work_folder here;
    const auto plan = here.json_of("tutti plan --topology pairs --hosts 2 --bytes 64M --algorithm ring+ring+ring");
    CHECK(plan["ranks"] == 8);
    CHECK(plan["levels"].size() == 5);
    CHECK(plan["links"]["NVLink"]["bytes"] == 8 * (64 << 20));
    CHECK(plan["links"]["network"]["busiest"] == 64 << 20);
    CHECK(plan["alternatives"][0]["predicted_us"] <= plan["predicted_us"]);
    CHECK_FALSE(here.json_of("tutti plan --topology pairs --gpus 3,1")["links"].contains("NVLink"));
    CHECK(here.json_of("tutti plan --topology pairs --gpus 3,2")["links"].size() == 1);
    CHECK(here.json_of("tutti plan --topology pairs --host-memory")["links"].contains("shared memory"));
    CHECK(here.json_of("TUTTI_TRANSPORT=tcp tutti plan --topology pairs --host-memory --ranks 5")["links"].contains(
        "loopback"));
    CHECK(here.json_of("tutti plan --topology pairs --hosts 2 --network 1")["predicted_us"] > 200'000);
    CHECK_THAT(here.run("TUTTI_TOPOLOGY=pairs tutti plan all-gather --ranks 3+1 --algorithm ring --steps 2").output,
               says("by ring among 4 ranks: 3 steps") && says("blocks 2-2        send to 3"));
}

TEST_CASE("tutti plan says whether a job on GPUs would run NCCL's own collective") {
    const work_folder here;
    const auto runs = [&](const std::string& variables, const std::string& arguments) {
        return here.json_of(variables + " tutti plan --topology pairs " + arguments)["runs"];
    };
    CHECK(runs("", "") == "nccl");
    CHECK(runs("", "--type bfloat16") == "nccl");
    CHECK(runs("", "--type float16 --op avg") == "tutti");
    CHECK(runs("", "--algorithm nccl") == "nccl");
    CHECK(runs("", "all_gather --hosts 256 --bytes 4K") == "tutti");
    CHECK(runs("", "--bytes 8") == "nccl");
    CHECK(runs("TUTTI_NCCL=island", "--bytes 8") == "tutti");
    CHECK(runs("TUTTI_NCCL=island", "--gpus 0,1") == "nccl");
    CHECK(runs("TUTTI_REPRODUCIBLE=1", "--gpus 0,1") == "tutti");
    CHECK(runs("TUTTI_REPRODUCIBLE=1", "--gpus 0,1 broadcast") == "nccl");
    for (const char* other : {"--algorithm ring", "--host-memory", "--ranks 1", "gather", "barrier"})
        CHECK(runs("", std::string(other) + " --gpus 0,1") == "tutti");
    CHECK_THAT(here.run("tutti plan --topology pairs -d half -o max").output,
               says("A job would run this plan") && says("other numbers"));
    CHECK_THAT(here.run("tutti plan --topology pairs --gpus 0,1").output, says("A job would run NCCL's own"));
}

TEST_CASE("tutti plan takes a count of cards, hosts that NVLink joins, and the visible GPUs of a file") {
    const work_folder here;
    std::ofstream(here.folder / "switch") << grouped_matrix(8, 8, "NV18");
    const auto milliseconds = [&](const std::string& arguments, const char* whose = "predicted_us") {
        return here.json_of("tutti plan --topology switch --hosts 2 -b 1G " + arguments)[whose].get<double>() / 1000;
    };
    CHECK(milliseconds("--network 400") > 23);
    CHECK(milliseconds("--network 0.01", "tutti_predicted_us") > 800'000);
    CHECK(milliseconds("--network 8x400") < 6);
    CHECK(milliseconds("--network 32x100", "tutti_predicted_us") <
          1.1 * milliseconds("--network 8x400", "tutti_predicted_us"));
    CHECK_FALSE(here.json_of("tutti plan --topology switch --hosts 2 --nvlink-hosts 2")["links"].contains("network"));
    CHECK(here.json_of("tutti plan --topology switch --hosts 4 --nvlink-hosts 2")["links"].contains("network"));
    const nlohmann::json apart = here.json_of("CUDA_VISIBLE_DEVICES=3,1 tutti plan --topology pairs");
    CHECK((apart["ranks"] == 2 && !apart["links"].contains("NVLink")));
}

TEST_CASE("tutti plan --json has the doubts that its text has") {
    const work_folder here;
    const nlohmann::json doubts = here.json_of("tutti plan --topology pairs").at("doubts");
    CHECK_THAT(doubts.dump(), says("each NVLink is taken as"));
    const std::string text = here.run("tutti plan --topology pairs").output;
    for (const nlohmann::json& each : doubts) CHECK_THAT(text, says(each.get<std::string>()));
}

TEST_CASE("the longest line that a tuning table can have is refused like any other") {
    const work_folder here;
    std::ofstream(here.folder / "table") << "tutti-tuning 1\n1/shm "
                                         << replace_all(std::string(170'000, 'a'), "a", "a, ");
    CHECK_THAT(here.run("ulimit -t 10; TUTTI_TUNING=table tutti plan --host-memory").output,
               says("line 2: expected 6"));
}

TEST_CASE("tutti plan names what is wrong with its arguments") {
    const work_folder here;
    for (const auto& [arguments, words] :
         std::map<std::string, std::string>{{"--ranks 5", "with 4 GPUs"},
                                            {"--gpus 0,9", "GPU 9"},
                                            {"--gpus 1,1", "twice"},
                                            {"--gpus ''", "a number is missing"},
                                            {"--hosts 010 --ranks 1+2", "10"},
                                            {"--hosts 3 --ranks 1+2", "counts for 2"},
                                            {"--hosts 4000", "the limit is 8192"},
                                            {"--steps 4", "from 0 to 3"},
                                            {"--algorithm mpi", "no plan"},
                                            {"--type all", "one type"},
                                            {"--type int32 --op avg", "floating-point"},
                                            {"--type text", "--type is"},
                                            {"--network 0x400", "as in 8x400"},
                                            {"--network nan", "as in 8x400"},
                                            {"--nvlink-hosts 2", "needs a host with an NVSwitch"},
                                            {"sum", "must be one of"},
                                            {"--bytes many", "not a size"}}) {
        const finished done = here.run("tutti plan --topology pairs " + arguments);
        CHECK(done.status != 0);
        CHECK_THAT(done.output, says(words));
    }
}

TEST_CASE("tutti bench --tune saves what it found fastest and later runs use it") {
    const work_folder here;
    std::ofstream(here.folder / "table")
        << "tutti-tuning 1\n# ours\n9/shm all_reduce 64 ring 4096 1\n3/shm all_reduce 64 ring 4096 1\n";
    const auto found =
        here.json_of("TUTTI_TUNING=table tutti run -n 3 tutti bench --tune -b 64 -e 64K -f 1024 --passes 1");
    const std::string text = tutti::detail::read_file(here.folder / "table");
    CHECK_THAT(text, says("tutti-tuning 1\n# ours\n9/shm all_reduce 64 ring"));
    CHECK(tutti::detail::read_tuning(text, "table").rows.size() == 3);
    REQUIRE(found["results"].size() == 2);
    for (const auto& row : found["results"]) {
        const std::string plan = "TUTTI_TUNING=table TUTTI_TOPOLOGY=none tutti plan --ranks 3 -b " + row["size"].dump();
        CHECK_THAT(here.run(plan).output,
                   says(row["finalists"][0]["algorithm"].get<std::string>() + ", chosen by the tuning table"));
    }
    const finished later = here.run("TUTTI_TUNING=table TUTTI_LOG=info tutti run -n 3 tutti bench -b 64 -e 64K -n 1");
    CHECK(later.status == 0);
    CHECK_THAT(later.output, says("the tuning table has 2 rows for 3/shm"));
}

TEST_CASE("a row for a type raises an older table's format, and keeps all that is in it") {
    const work_folder here;
    std::ofstream(here.folder / "table") << "tutti-tuning 1 # ours\n2/shm all_reduce 64 ring 4096 1\n";
    CHECK(here.run("tutti run -n 2 tutti bench --tune -d half -b 64 -e 64 --passes 1 --table table").status == 0);
    CHECK_THAT(tutti::detail::read_file(here.folder / "table"),
               says("tutti-tuning 2 # ours\n2/shm all_reduce 64 ring 4096 1\n2/shm/float16 "));
}

TEST_CASE("tutti plan --mpi takes the rows of an older table for MPI") {
    const work_folder here;
    std::ofstream(here.folder / "table") << "tutti-tuning 1\n2x2/shm+mpi all_reduce 64 ring 4096 1\n";
    const std::string plan = "TUTTI_TUNING=table TUTTI_TOPOLOGY=none tutti plan --ranks 2+2 -b 64";
    CHECK_THAT(here.run(plan + " --mpi").output, says("ring, chosen by the tuning table"));
    CHECK_THAT(here.run(plan).output, says("chosen by the cost model"));
}

TEST_CASE("a row for GPUs serves only between the sizes that were timed") {
    const work_folder here;
    std::ofstream(here.folder / "table") << "tutti-tuning 2\n4/nvlink2/float all_reduce 1024 ring 4096 1\n"
                                            "4/nvlink2/float all_reduce 4096 ring 4096 1\n";
    for (const auto& [bytes, runs] :
         std::map<std::string, std::string>{{"512", "nccl"}, {"2K", "tutti"}, {"8K", "nccl"}})
        CHECK(here.json_of("TUTTI_TUNING=table tutti plan --topology pairs -b " + bytes)["runs"] == runs);
}

TEST_CASE("jobs that tune at the same time keep each other's rows") {
    const work_folder here;
    std::ofstream(here.folder / "table") << "tutti-tuning 1\r2/shm all_reduce 64 ring 4096 1\r";
    const finished done = here.run(
        "chmod 600 table; for n in 2 3; do tutti run -n $n tutti bench --tune -b 64 -e 64 --table table & done; wait; "
        "stat -c %a table");
    CHECK_THAT(done.output, says("\n600\n"));
    CHECK(tutti::detail::read_tuning(tutti::detail::read_file(here.folder / "table"), "table").rows.size() == 2);
}

TEST_CASE("tutti bench --tune leaves a file that is no table alone") {
    const work_folder here;
    const finished done = here.run("tutti run -n 2 tutti bench --tune --table pairs");
    CHECK(done.status != 0);
    CHECK_THAT(done.output, says("pairs is not a table"));
    CHECK(tutti::detail::read_file(here.folder / "pairs") == grouped_matrix(4, 2, "NV4"));
    CHECK_THAT(here.run("TUTTI_TUNING=lost tutti run -n 2 tutti-hello").output, says("cannot read lost"));
}

TEST_CASE("TUTTI_LOG=info prints one summary of the job") {
    const std::string output =
        work_folder().run("TUTTI_LOG=info TUTTI_TOPOLOGY=pairs tutti run -n 3 tutti-hello").output;
    CHECK_THAT(output, says("tutti: 3 ranks on 1 host, from tutti run; transport shm") &&
                           says("ranks 0-2, on GPU 0, 1, 2; NVLink islands: ranks 0-1 | rank 2"));
    CHECK(output.find("tutti:") == output.rfind("tutti:"));
}

TEST_CASE("tutti plan shows the kernel over peer memory where it is named and can run") {
    const work_folder work;
    const auto plan = [&](const std::string& flags) { return work.run("tutti plan --topology pairs " + flags).output; };
    CHECK_THAT(plan("--gpus 0,1 --algorithm two_step"),
               says("peer<two_step>, chosen by name") && says("among 2 ranks, in one kernel over peer memory"));
    CHECK_THAT(plan("--algorithm one_step+ring"), says("in each island, in one kernel over peer memory"));
    for (const char* flags : {"--gpus 0,1", "--algorithm one_step", "--algorithm ring+one_step",
                              "--gpus 0,1 --algorithm one_step --host-memory"})
        CHECK_THAT(plan(flags), says("chosen by") && !says("peer"));
}

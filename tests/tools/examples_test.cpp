#include <cmath>
#include <fstream>

#include "support/catch.hpp"
#include "support/cluster.hpp"
#include "support/shell.hpp"

using namespace test;

namespace {

double last_number_after(const std::string& word, const finished& done) {
    INFO(done.output);
    REQUIRE(done.status == 0);
    return std::stod(done.output.substr(done.output.rfind(word) + word.size()));
}

/// Twenty images of 2 by 2 pixels, whose label is the pixel that is lit.
void write_idx_folder(const temporary_folder& folder) {
    using namespace std::string_literals;
    for (const std::string part : {"train", "t10k"}) {
        std::ofstream images(folder / (part + "-images-idx3-ubyte"));
        std::ofstream labels(folder / (part + "-labels-idx1-ubyte"));
        images << "\0\0\x08\x03\0\0\0\x14\0\0\0\x02\0\0\0\x02"s;
        labels << "\0\0\x08\x01\0\0\0\x14"s;
        for (char i = 0; i < 20; ++i) {
            for (char pixel = 0; pixel < 4; ++pixel) images << (pixel == i % 4 ? '\xff' : '\0');
            labels << static_cast<char>(i % 4);
        }
    }
}

}  // namespace

TEST_CASE("hello runs alone and under tutti run and with a launcher inside another") {
    CHECK(shell("tutti-hello").output == "rank 0 of 1: the mean is 0\n");
    CHECK(shell("tutti run -n 2 tutti-hello | sort").output ==
          "rank 0 of 2: the mean is 0.5\nrank 1 of 2: the mean is 0.5\n");
    CHECK(shell("tutti run -n 2 tutti run -n 3 tutti-hello | grep -c 'of 3: the mean is 1$'").output == "6\n");
    CHECK_THAT(shell("TUTTI_TIMEUOT=1 tutti-hello").output, says("did you mean TUTTI_TIMEOUT?"));
}

TEST_CASE("a long start-up says whom it is waiting for") {
    for (const std::string absent : {"0", "1"}) {
        CHECK_THAT(
            shell("TUTTI_TIMEOUT=2 tutti run -n 2 sh -c 'test $RANK = " + absent + " || exec tutti-hello'").output,
            says("is still waiting for rank " + absent));
    }
}

TEST_CASE("hello runs under Open MPI's mpirun without linking MPI") {
    if (skipped_unless(shell("mpirun --version | grep 'Open MPI'").status == 0, "Open MPI is not installed")) return;
    const std::string mpirun = "mpirun --allow-run-as-root --oversubscribe -n 3 tutti-hello";
    CHECK(shell(mpirun + " | grep -c 'of 3: the mean is 1$'").output == "3\n");
    CHECK(shell("tutti run -n 1 " + mpirun + " | grep -c 'of 3: the mean is 1$'").output == "3\n");
}

TEST_CASE("training reaches the same loss on 1 and 2 and 3 ranks at the same batch") {
    const auto train = [](int ranks) {
        return shell("tutti run -n " + std::to_string(ranks) + " tutti-train --generate 1001 --batch 100 --epochs 3");
    };
    const finished alone = train(1);
    const double loss = last_number_after("loss", alone);
    CHECK(loss < 1.5);
    CHECK(last_number_after("accuracy", alone) > 60);
    for (const int ranks : {2, 3}) CHECK(std::abs(last_number_after("loss", train(ranks)) - loss) < 1e-3 * loss);
}

TEST_CASE("training stops at its target with each way of averaging, and fails if it misses it") {
    const std::string train = "tutti run -n 3 tutti-train --generate 601 --batch 50 --test-every 4 ";
    for (const char* flags : {"--wire float16", "--average-parameters 4 --host-period 3"})
        CHECK(last_number_after("reached", shell(train + "--target 60 " + flags)) >= 60);
    const finished missed = shell(train + "--target 100 --epochs 1 --rate 1e-6");
    CHECK(missed.status != 0);
    CHECK_THAT(missed.output, says("missed 100.00% in 13 steps"));
}

TEST_CASE("training goes on through killed ranks and ends with the same weights on every survivor") {
    const auto [kills, survivors] = GENERATE(table<std::string, int>({{"0:20", 3}, {"2:0", 3}, {"1:20 0:21", 2}}));
    const finished done = shell("tutti run -n 4 --keep-going tutti-survive " + kills);
    const finished undisturbed = shell("tutti-survive");
    CHECK(last_number_after("accuracy", undisturbed) > 85);
    CHECK(std::abs(last_number_after("loss", done) - last_number_after("loss", undisturbed)) < 1e-9);
    const std::string summary = done.output.substr(done.output.rfind("finished"));
    CHECK_THAT(summary, says("on " + std::to_string(survivors) + " ranks"));
    int agreeing = 0;
    for (std::size_t at = 0; (at = done.output.find(summary, at)) != std::string::npos; ++at) ++agreeing;
    CHECK(agreeing == survivors);
}

TEST_CASE("a process joins the training of a job that tutti run has started, and carries it on alone") {
    if (cluster::unavailable()) return;
    const cluster host(1);
    const temporary_folder folder;
    host.enter(0);
    const finished done = shell("cd " + (folder / "") + R"(; export TUTTI_ELASTIC=1 TUTTI_RENDEZVOUS=file:meet
        tutti run -n 2 --keep-going tutti-survive steps=2000000000 >job & job=$!
        tutti-survive join >newcomer & newcomer=$!
        until grep -q 'with 3 ranks' job; do sleep 0.05; done
        until tutti status --json | grep -o 'call [0-9]*' | grep -q '[0-9][0-9][0-9]'; do sleep 0.05; done
        kill $job; wait $job
        until grep 'with 1 ranks' newcomer; do sleep 0.05; done
        kill $newcomer)");
    CHECK(last_number_after("step", done) > 40);
}

TEST_CASE("training reads IDX files whether gzipped or not and names one that is damaged") {
    const temporary_folder folder;
    const auto train_after = [&](const std::string& change) {
        write_idx_folder(folder);
        return shell("cd " + (folder / "") + " && rm -f *.gz && " + change +
                     " && tutti-train --data . --batch 4 --epochs 20");
    };
    CHECK(last_number_after("accuracy", train_after("true")) == 100);
    CHECK(last_number_after("accuracy", train_after("gzip *ubyte")) == 100);
    CHECK_THAT(train_after("truncate -s 30 train-images*").output, says("train-images-idx3-ubyte is cut short"));
    CHECK_THAT(train_after("echo >> t10k-labels*").output, says("longer than its header says"));
    CHECK_THAT(train_after("cp train-labels* train-images*").output, says("is not an IDX file"));
    CHECK_THAT(train_after("rm t10k-images*").output, says("has no t10k-images-idx3-ubyte"));
    CHECK_THAT(train_after(R"(printf '\0\0\10\3\377\377\377\377' > train-images-idx3-ubyte)").output,
               says("limit of 1 GiB"));
}

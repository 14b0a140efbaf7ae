#include <cctype>
#include <random>
#include <tutti/topology/matrix.hpp>

#include "support/catch.hpp"
#include "topology/samples.hpp"

using namespace test;
using tutti::detail::machine;

namespace {

machine from_matrix(const std::string& text) { return tutti::detail::read_matrix(text, "m.txt"); }

std::string shape_of(const std::string& text) {
    const machine host = from_matrix(text);
    return paths_of(host) + links_of(host);
}

/// The shape, or else the error.
std::string outcome_of(const std::string& text) {
    try {
        return shape_of(text);
    } catch (const tutti::error& refusal) {
        return refusal.what();
    }
}

}  // namespace

TEST_CASE("a matrix gives the tree that its distances imply, and its NVLinks") {
    const machine host = from_matrix(chain_matrix);
    CHECK(paths_of(host) ==
          "numa0/bridge0/switch0/switch1/gpu0\nnuma0/bridge0/switch0/switch2/gpu1\nnuma0/bridge0/gpu2\n"
          "numa4/bridge1/gpu3\nnuma0/bridge0/switch0/switch1/card0\nnuma4/bridge2/card1\n");
    CHECK(links_of(host) == "gpu0-gpu1 x2 50000;gpu1-gpu2 x3 75000;");
    CHECK(part_named(host, "card1").name == "ibP1s0");
    CHECK(part_named(host, "numa4").uplink == tutti::detail::between_sockets);
    CHECK_THAT(doubts_of(host), says("PCIe is taken as 16 GB/s") && says("each NVLink is taken as 25 GB/s"));
}

TEST_CASE("a matrix reads the same however it was pasted") {
    const std::string& plain = chain_matrix;
    std::string lower = plain;
    for (char& c : lower) c = static_cast<char>(std::tolower(c));
    const std::string other_table = " GPU0 GPU1\nGPU0 X OK\nGPU1 OK X\n";
    for (const std::string& text : {
             replace_all(plain, "\t", "   "),
             replace_all(plain, "\t", "\xc2\xa0"),
             replace_all(plain, "\t", R"(",")"),
             replace_all(plain, "-", "\xe2\x80\x93"),
             replace_all(plain, "\n", "\r\n"),
             replace_all(plain, "\n", "\r"),
             replace_all(plain, "\n", "\n\n"),
             replace_all(plain, "\n", "\n> "),
             replace_all(plain, "\n", "\n[12:00:01] 0: "),
             replace_all("\n" + plain, "\n", "\n[1,0]<stdout>:"),
             replace_all("\n" + plain, "\n", "\n[default0]:"),
             replace_all("\n" + plain, "\n", "\njob.out:"),
             replace_all("\n" + plain, "\n", "\nJan 02 node 3 sys "),
             "<pre><code>" + replace_all(plain, "\n", "<br>") + "</code></pre>",
             "<table><tr><td>" + replace_all(replace_all(plain, "\n", "</td></tr><tr><td>"), "\t", "</td>\n<td>"),
             plain + " GPU0 GPU1\nGPU0 X DR\nGPU1 DR X\n",
             replace_all(plain, "SYS", "SOC"),
             replace_all(plain, "\tGPU0", "\t\x1b[4mGPU0"),
             replace_all(plain, "NV", "[01;31m[KNV"),
             replace_all(plain, "NIC0\tNIC1\tCPU", "NIC0NIC1CPU"),
             replace_all(plain, "N/A\n", "N/A\t0000:17:00.0\n"),
             replace_all(replace_all(plain, "\t", " | "), "ID\n", "ID\n|---|:-:|\n"),
             "\xef\xbb\xbf" + plain.substr(1),
             "Why is GPU0 PHB to GPU2?\n```\nme@box:~$ nvidia-smi topo -m\n" + plain + "```\nGPU3 is idle.",
             other_table + plain + other_table,
             lower,
             replace_all(plain, "\n", "</div><div>"),
             as_utf16(plain, true).substr(2),
             lower.substr(0, plain.find('\n')) + plain.substr(plain.find('\n')),
             as_utf16(replace_all(plain, "\n", "\r\n"), false),
             as_utf16(plain, true),
         }) {
        INFO(text);
        REQUIRE(outcome_of(text) == shape_of(plain));
        CHECK(part_named(from_matrix(text), "card0").name == "mlx5_0");
    }
}

TEST_CASE("a row with more NVLinks than a GPU has means an NVSwitch") {
    CHECK(links_of(from_matrix(grouped_matrix(3, 3, "NV12"))) ==
          "gpu0-nvswitch0 x12 300000;gpu1-nvswitch0 x12 300000;gpu2-nvswitch0 x12 300000;");
    CHECK(links_of(from_matrix(",GPU0,GPU1,CPU Affinity\nGPU0,X,NV2,0-7\nGPU1,NV2,X,0-7\n")) == "gpu0-gpu1 x2 50000;");
    CHECK_THAT(links_of(from_matrix(grouped_matrix(4, 4, "NV6"))), says("gpu2-gpu3 x6") && !says("nvswitch"));
    CHECK_THAT(links_of(from_matrix(grouped_matrix(6, 3, "NV18"))), says("gpu2-nvswitch0") && says("gpu3-nvswitch1"));
    CHECK_THAT(doubts_of(from_matrix(grouped_matrix(2, 2, "NV18"))), says("Two GPUs on an NVSwitch"));
    CHECK(links_of(from_matrix("GPU0 GPU1 GPU2\nGPU0 X NV18 NV9\nGPU1 NV18 X NV9\nGPU2 NV9 NV9 X\n")) ==
          "gpu0-nvswitch0 x18 450000;gpu1-nvswitch0 x18 450000;gpu2-nvswitch0 x9 225000;");
}

TEST_CASE("the count of NVLinks decides which speeds a matrix is given") {
    const auto speeds = [](int gpus, const std::string& cell) {
        const machine host = from_matrix(grouped_matrix(gpus, gpus, cell));
        return tutti::detail::concat(part_named(host, "gpu0").uplink, " ", host.nvlinks[0].speed);
    };
    CHECK(speeds(5, "NV1") == "16000 20000");
    CHECK(speeds(2, "NV4") == "32000 56248");
    CHECK(speeds(4, "NV2") == "16000 50000");
    CHECK(speeds(4, "NV4") == "32000 100000");
    CHECK(speeds(8, "NV18") == "64000 450000");
}

TEST_CASE("where NVLink hides the path, affinity tells the NUMA node") {
    CHECK(paths_of(from_matrix("GPU0 GPU1 GPU2 CPU Affinity\nGPU0 X NV1 NV1 0-7\nGPU1 NV1 X NV1 8-15\n"
                               "GPU2 NV1 NV1 X 0-7\n")) ==
          "numa0/bridge0/gpu0\nnuma1/bridge1/gpu1\nnuma0/bridge2/gpu2\n");
}

TEST_CASE("markup after the last row invents no NUMA node, and a card's name keeps its letters") {
    CHECK(paths_of(
              from_matrix("<pre>GPU0 GPU1 CPU Affinity NUMA Affinity\nGPU0 X NV1 8-15 1\nGPU1 NV1 X 8-15 1</pre>")) ==
          "numa1/bridge0/gpu0\nnuma1/bridge1/gpu1\n");
    CHECK(part_named(from_matrix(replace_all(chain_matrix, "ibP1s0", "r\xc3\xa9seau0")), "card1").name ==
          "r\xc3\xa9seau0");
}

TEST_CASE("a card that is near to everything does not pull distant GPUs together") {
    const machine host = from_matrix("GPU0 GPU1 efa0\nGPU0 X SYS NODE\nGPU1 SYS X NODE\nefa0 NODE NODE X\n");
    CHECK(paths_of(host) == "numa0/bridge0/gpu0\nnuma1/bridge1/gpu1\nnuma0/bridge2/card0\n");
    CHECK_THAT(doubts_of(host), says("fit no tree"));
}

TEST_CASE("a matrix that is cut off or contradicts itself is refused with its line") {
    const std::string& good = chain_matrix;
    const std::array<std::array<std::string, 2>, 22> cases{{
        {" \n", "is empty"},
        {"GPU0 NIC0\nGPU0 X PIX\nNIC0 PIX X\nNIC1 SYS SYS X\n", "line 4: NIC1 has a row, but no column"},
        {"hello", "line 1: found no row"},
        {"=== ROCm System Management Interface ===\n GPU0 GPU1\nGPU0 0 XGMI\nGPU1 XGMI 0\n", "rocm-smi"},
        {"GPU0 NIC0\nGPU0 X PIX\nNIC0 PIX X\nNIC1 SYS SYS\n", "line 4: NIC1 has a row, but no column"},
        {"GPU0 GPU1 CPU Affinity NUMA Affinity\nGPU0 X NV1 0-9 0\nGPU1 NV1 X\n", "line 3: the row of GPU1 is cut off"},
        {replace_all(good, "\t0-11", "\n0-11"), "wrapped"},
        {good.substr(0, good.find("GPU3\tSYS")), "line 4: the matrix is cut off after 3 of its 6 rows"},
        {good.substr(0, good.find("\tNV2")), "line 2: GPU0 has only 1 cells"},
        {good.substr(good.find('\n') + 1), "line 1: the line of titles above this row is missing"},
        {replace_all(good, "GPU1\tNV2", "GPU1\tNV1"), "line 3: GPU1 to GPU0 is NV1, but line 2 says NV2"},
        {replace_all(good, "\tNV3\t X", "\tNV0\t X"), "line 4: GPU2 has \"NV0\" in place of a cell"},
        {replace_all(good, "GPU2\tPHB", "GPU2\tX"), "line 4: GPU2 is row 3, so that column and no other must hold X"},
        {replace_all(good, "GPU2", "GPU1"), "line 4: GPU1 cannot follow GPU1"},
        {replace_all(good, "\tNIC1", "\tNIC7"), "line 7: line 1 has no column NIC1"},
        {replace_all(good, "PIX", "NV1"), "line 6: NVLink joins NIC0 and GPU0"},
        {good + good, "line 20: this row is outside the matrix"},
        {"GPU0 GPU1 CPU Affinity\nGPU0 X NV1 10-19\nGPU1 NV1 X 1", "line 3: the row of GPU1 is cut off"},
        {"GPU0 GPU1 GPU2\nGPU0 X PIX PIX\nGPU1 PIX X SYS\nGPU2 PIX SYS X\n",
         "line 4: GPU2 to GPU0 cannot be PIX while GPU1 to GPU2 is SYS"},
        {"GPU0 GPU1 GPU2\nGPU0 X NV18 NV18\nGPU1 NV18 X SYS\nGPU2 NV18 SYS X\n", "line 2: GPU0 has more NVLinks"},
        {grouped_matrix(257, 1, ""), "line 2: the matrix has more than the limit of 256 devices"},
        {good + std::string(1 << 20, ' '), "larger than the limit of 1048576 bytes"},
    }};
    for (const auto& [text, complaint] : cases) CHECK_THAT(outcome_of(text), says("m.txt") && says(complaint));
}

TEST_CASE("a matrix that is cut or damaged anywhere is refused, or gives the same GPUs and NVLinks") {
    const machine whole = from_matrix(chain_matrix);
    const std::size_t table_end = chain_matrix.rfind(" X \t") + 2;
    for (std::size_t length = 0; length < chain_matrix.size(); ++length) {
        INFO(length);
        CHECK_THAT(outcome_of(chain_matrix.substr(0, length)),
                   says(length < table_end ? "tutti: m.txt" : shape_of(chain_matrix)));
    }
    std::mt19937 random(3);
    for (int trial = 0; trial < 3000; ++trial) {
        std::string text = chain_matrix;
        const std::size_t at = random() % table_end;
        const std::size_t lost = random() % 6;
        const char stray = trial % 2 == 0 ? text[random() % table_end] : static_cast<char>(random());
        text.replace(at, lost, random() % 2, stray);
        INFO(text);
        if (outcome_of(text).starts_with("tutti: m.txt, line ")) continue;
        const machine read = from_matrix(text);
        REQUIRE(links_of(read) == links_of(whole));
        REQUIRE(gpus_of(read).size() == 4);
    }
}

// Only the ranks of the job can join it.
#include <fstream>
#include <tutti/group/native_world.hpp>
#include <tutti/group/settings.hpp>

#include "bootstrap/starting.hpp"
#include "support/shell.hpp"

using namespace test;

namespace {

using tutti::detail::credentials;
using tutti::detail::handshake;

std::string hmac_in_hex(const std::string& key, const std::string& message) {
    std::string hex;
    for (const char byte : tutti::detail::hmac_sha256(key, message)) {
        for (const int shift : {4, 0})
            hex += tutti::detail::contact::digits[(static_cast<unsigned char>(byte) >> shift) & 15U];
    }
    return hex;
}

/// The two ends of a connection.
std::array<tutti::detail::descriptor, 2> socket_pair() {
    std::array<int, 2> ends{};
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
    return {tutti::detail::descriptor(ends[0]), tutti::detail::descriptor(ends[1])};
}

/// The local addresses of the TCP listeners in this network namespace, in the kernel's hexadecimal.
std::string tcp_listeners() {
    std::string found;
    for (const char* table : {"/proc/thread-self/net/tcp", "/proc/thread-self/net/tcp6"}) {
        std::ifstream lines(table);
        for (std::string number, local, remote, state, rest; lines >> number >> local >> remote >> state;) {
            if (std::getline(lines, rest) && state == "0A") found += local.substr(0, local.find(':')) + " ";
        }
    }
    return found;
}

}  // namespace

TEST_CASE("HMAC-SHA-256 gives the values of RFC 4231") {
    const std::string long_key(131, '\xaa');
    std::string counting;
    for (char byte = 1; byte <= 25; ++byte) counting += byte;
    CHECK(hmac_in_hex(std::string(20, '\x0b'), "Hi There") ==
          "b0344c61d8db38535ca8afceaf0bf12b881dc200c9833da726e9376c2e32cff7");
    CHECK(hmac_in_hex("Jefe", "what do ya want for nothing?") ==
          "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
    CHECK(hmac_in_hex(std::string(20, '\xaa'), std::string(50, '\xdd')) ==
          "773ea91e36800e46854db8ebd09181a72959098b3ef8c122d9635514ced565fe");
    CHECK(hmac_in_hex(counting, std::string(50, '\xcd')) ==
          "82558a389a443c0ea4cc819899f2083a85f0faa3e578f8077a2e3ff46729665b");
    CHECK(hmac_in_hex(std::string(20, '\x0c'), "Test With Truncation").starts_with("a3b6167473100ee06e0c796c2955552b"));
    CHECK(hmac_in_hex(long_key, "Test Using Larger Than Block-Size Key - Hash Key First") ==
          "60e431591ee0b67f0d8a26aacbf5b77f8e0bc6213728c5140546040f0ee37f54");
    CHECK(hmac_in_hex(long_key,
                      "This is a test using a larger than block-size key and a larger than block-size data. The key "
                      "needs to be hashed before being used by the HMAC algorithm.") ==
          "9b09ffa71b942fcb27635fbcd5b0e944bfdc63644f0713938a7f51535c3a35e2");
}

TEST_CASE("a proof serves once and one way and only for the hello that it came with") {
    const credentials root{1, 11, "open sesame", "here"};
    const credentials accepted{1, 13, "open sesame", "there"};
    auto first = socket_pair();
    handshake listener(std::move(first[0]), root);
    handshake caller(std::move(first[1]), accepted, 0, {.from = 1}, "");
    caller.advance();
    std::string said = listener.connection.peek();
    REQUIRE(said.size() > sizeof(tutti::detail::hello));
    CHECK(said.find(root.secret) == std::string::npos);
    SECTION("as it is") {
        CHECK(listener.advance() == handshake::stage::passed);
        CHECK(caller.advance() == handshake::stage::passed);
    }
    SECTION("on another connection") {
        auto second = socket_pair();
        handshake other(std::move(second[0]), root);
        tutti::detail::channel again(std::move(second[1]), 0);
        again.post(said);
        CHECK(other.advance() == handshake::stage::wrong_secret);
    }
    SECTION("sent back") {
        listener.connection.post(said);
        CHECK(caller.advance() == handshake::stage::wrong_secret);
    }
    SECTION("with another rank in it") {
        listener.connection.try_receive();
        said[offsetof(tutti::detail::hello, from)] = 2;
        caller.connection.post(said);
        CHECK(listener.advance() == handshake::stage::wrong_secret);
    }
    SECTION("too long to be one") {
        listener.connection.try_receive();
        tutti::detail::send_some(caller.connection.socket(), "\xff\xff\xff\xff");
        CHECK(listener.advance() == handshake::stage::hung_up);
    }
}

TEST_CASE("a wrong or missing secret is told so and takes no rank's place and does not end the job") {
    const variables where = on_loopback();
    in_processes(2, [&](int rank) {
        be(rank, 2, where);
        set_variables({{"TUTTI_LOG", "off"}});
        if (rank == 1) {
            expect_start_fails("TUTTI_SECRET is not set on this rank", {1});
            set_variables({{"TUTTI_SECRET", "open barley"}});
            expect_start_fails("TUTTI_SECRET differs", {1});
        }
        set_variables({{"TUTTI_SECRET", "open sesame"}});
        expect_working(start(), 2, 2);
    });
}

TEST_CASE("two jobs with different ids never mix on one port") {
    const variables where = on_loopback();
    in_processes(2, [&](int rank) {
        be(rank, 2, where);
        set_variables({{"TORCHELASTIC_RUN_ID", "new"}, {"TUTTI_LOG", "off"}});
        if (rank == 1) {
            set_variables({{"TORCHELASTIC_RUN_ID", "old"}, {"TUTTI_TIMEOUT", "0.5"}});
            expect_start_fails("could not reach rank 0", {0});
            set_variables({{"TORCHELASTIC_RUN_ID", "new"}, {"TUTTI_TIMEOUT", "100"}});
        }
        expect_working(start(), 2, 2);
    });
}

TEST_CASE("another version of the protocol is named at both ends") {
    using namespace tutti::detail;
    const variables where = on_loopback();
    const std::string words =
        concat("version ", protocol_version + 1, " of the protocol, and rank 0 version ", protocol_version);
    in_processes(2, [&](int rank) {
        be(rank, 2, where);
        if (rank == 0) return expect_start_fails(words, {1});
        const launch_info self = find_launch_info(environment::of_this_process(), "", ancestor_environments);
        credentials newer{digest(self.job), 1, "", "", protocol_version + 1};
        progress_warning warning("rank 1", {});
        running_time time;
        expect_error([&] { rendezvous(self, {.timeout = 100s}, newer, nullptr).find_root(warning, time); }, words, {1});
    });
}

TEST_CASE("a job on one host opens no port to the network") {
    if (cluster::unavailable()) return;
    const bool over_tcp = GENERATE(false, true);
    in_processes(2, [&](int rank) {
        using namespace tutti::detail;
        be(rank, 2,
           {{"LOCAL_WORLD_SIZE", "2"}, {"TUTTI_PORT", "4001"}, {"TUTTI_TRANSPORT", over_tcp ? "tcp" : "auto"}});
        // Every listener is open when the memory is made.
        static std::string listening;
        const auto look = [](std::size_t ranks, std::size_t near, const tutti::options& chosen) {
            listening = tcp_listeners();
            return host_memory_sizes(ranks, near, chosen);
        };
        const auto known = environment::of_this_process();
        network_findings found;
        start_up(find_launch_info(known, "", ancestor_environments), effective_options({}, known), nullptr,
                 {encode_topology_report, look, goodbye_from_start_up, is_goodbye}, found)
            .run();
        EXPECT(listening == (over_tcp ? "0100007F " : ""));
    });
}

TEST_CASE("an exchange opens no port until it has shown another host") {
    if (cluster::unavailable()) return;
    const temporary_folder folder;
    in_processes(3, [&](int rank) {
        const auto exchange = [&](const std::string& own) {
            std::vector<std::string> all = exchange_through(folder, rank, 3, own);
            EXPECT(tcp_listeners().empty());
            if (rank == 2) std::this_thread::sleep_for(800ms);
            EXPECT(tcp_listeners().empty());
            return all;
        };
        expect_working(tutti::init(rank, 3, exchange), 3, 3);
    });
}

TEST_CASE("ranks of different users share no memory") {
    if (cluster::unavailable()) return;
    if (skipped_unless(shell("setpriv --reuid 65534 true").status == 0, "there is no second user to be")) return;
    const cluster network(1);
    in_processes(2, [&](int rank) {
        network.enter(0);
        be(rank, 2, {{"MASTER_ADDR", network.address(0)}});
        EXPECT(rank == 0 || seteuid(65534) == 0);
        const std::shared_ptr<void> restore(nullptr, [](void*) { std::ignore = seteuid(0); });
        expect_working(start(), 2, 1);
    });
}

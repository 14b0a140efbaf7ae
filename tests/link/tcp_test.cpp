#include <random>
#include <tutti/link/tcp_link.hpp>
#include <vector>

#include "support/catch.hpp"

using namespace tutti;
using namespace tutti::detail;

namespace {

std::array<descriptor, 2> stream_pair() {
    std::array<int, 2> ends{};
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | socket_flags, 0, ends.data()) == 0);
    return {descriptor(ends[0]), descriptor(ends[1])};
}

/// The two ends of one session, driven by hand from one thread.
struct linked_pair {
    explicit linked_pair(std::string shared_key = "") : key(std::move(shared_key)) {}

    void attach(int rank, descriptor socket) {
        ends[static_cast<std::size_t>(rank)].with_connections(
            [&](connection_set& wire) { wire.add(std::move(socket), {key, rank == 0}, {}); });
    }

    linked_pair& connect() {
        auto [first, second] = stream_pair();
        attach(0, std::move(first));
        attach(1, std::move(second));
        return *this;
    }

    tcp_link group(int rank, std::uint64_t number) {
        using sessions = std::vector<std::shared_ptr<tcp_session>>;
        const std::shared_ptr<tcp_session> own(std::shared_ptr<void>(), &ends[static_cast<std::size_t>(rank)]);
        return {number, rank == 0 ? sessions{nullptr, own} : sessions{own, nullptr}, nullptr, &bell};
    }

    /// As the network thread does.
    void serve() {
        for (tcp_session& end : ends) {
            end.with_connections([](connection_set& wire) {
                wire.receive();
                wire.send();
            });
        }
    }

    std::string key;
    doorbell bell;
    std::array<tcp_session, 2> ends{tcp_session(bell, {}, [] {}), tcp_session(bell, {}, [] {})};
};

/// A connection of a pair that passes through the test's hands.
struct cable {
    explicit cable(linked_pair& pair) {
        for (const int rank : {0, 1}) {
            auto [own, theirs] = stream_pair();
            pair.attach(rank, std::move(theirs));
            ends[static_cast<std::size_t>(rank)] = std::move(own);
        }
    }

    /// Moves up to `most` bytes each way. Returns false once an end has closed.
    bool carry(std::size_t most, const std::function<void(std::string&)>& tamper) {
        for (const std::size_t from : {0U, 1U}) {
            descriptor unused;
            if (held[from].empty()) {
                if (receive_some(ends[from], held[from], most, unused).closed) return false;
                if (!held[from].empty()) tamper(held[from]);
            }
            held[from].erase(0, send_some(ends[1 - from], held[from]).bytes);
        }
        return true;
    }

    std::array<descriptor, 2> ends;
    std::array<std::string, 2> held;
};

constexpr std::array to_second{1};
constexpr route from_first{lane::pair, 0};

std::vector<std::byte> message(int mark, std::size_t bytes = 1 << 20) {
    std::vector<std::byte> made(bytes, static_cast<std::byte>(mark));
    for (std::size_t i = 1; i < bytes; i += 1021) made[i] = static_cast<std::byte>(i / 1021);
    return made;
}

bool passes(tcp_link& sender, tcp_link& receiver, const std::vector<std::byte>& data) {
    std::vector<std::byte> recv_buffer(data.size());
    arrival found;
    bool sent = false;
    for (int attempt = 0; attempt < 10'000; ++attempt) {
        sent = sent || sender.try_send({lane::pair, to_second, {}, data});
        if (receiver.try_receive(from_first, recv_buffer, found)) return sent && recv_buffer == data;
    }
    return false;
}

/// One direction of a stream of messages of all sizes, whose buffers are overwritten as soon as that is allowed.
class checked_flow {
public:
    checked_flow(tcp_link& sender, tcp_link& receiver, int to) : sender_(&sender), receiver_(&receiver), to_{to} {}

    /// The links may still hold its buffers.
    ~checked_flow() {
        sender_->abandon();
        receiver_->abandon();
    }

    void step() {
        if (out_.empty()) out_ = message(sent_, size_of(sent_));
        if (sender_->try_send({lane::pair, to_, {}, out_, sent_ % 2 == 0 ? sent_ : no_position})) {
            sender_->has_returned({lane::pair, to_[0]}, ++sent_);
            std::ranges::fill(out_, std::byte{0xee});
            out_.clear();
        }
        in_.resize(size_of(received));
        if (arrival found; receiver_->try_receive({lane::pair, 1 - to_[0]}, in_, found)) {
            REQUIRE((in_ == message(received, size_of(received))));
            ++received;
        }
    }

    int received = 0;

private:
    static std::size_t size_of(int number) { return 1 + (digest(concat(number)) % (std::size_t{1} << (number % 19))); }

    tcp_link* sender_;
    tcp_link* receiver_;
    std::array<int, 1> to_;
    int sent_ = 0;
    std::vector<std::byte> out_;
    std::vector<std::byte> in_;
};

}  // namespace

TEST_CASE("the checksum is CRC32C at every length, in hardware and in software") {
    CHECK(checksum(std::as_bytes(std::span(std::string_view("123456789")))) == 0xe3069283);
    CHECK(checksum(std::vector<std::byte>(32)) == 0x8a9136aa);  // RFC 3720, B.4
    std::mt19937 random(1);
    std::vector<std::byte> data;
    for (std::uint32_t by_bytes = ~0U; data.size() < 13 * crc32c_lane;
         by_bytes = crc32c_of_byte(by_bytes, static_cast<std::uint8_t>(data.back()))) {
        REQUIRE(checksum(data) == ~by_bytes);
        REQUIRE((!has_crc32c_instruction() || checksum_by<crc32c_in_hardware>(data) == ~by_bytes));
        REQUIRE((data.size() % 61 != 0 || checksum_by<crc32c_in_software>(data) == ~by_bytes));
        data.push_back(static_cast<std::byte>(random()));
    }
}

TEST_CASE("a stream that nobody reads holds up no other and is kept within a window") {
    linked_pair pair;
    tcp_link ignored_out = pair.connect().group(0, 0);
    tcp_link ignored_in = pair.group(1, 0);
    tcp_link busy_out = pair.group(0, 1);
    tcp_link busy_in = pair.group(1, 1);
    constexpr int window = tcp_stream::window >> 20;
    std::vector<std::vector<std::byte>> messages;
    for (int i = 0; i <= window; ++i) messages.push_back(message(i));

    std::size_t sent = 0;
    for (int attempt = 0; attempt < 10 * window; ++attempt) {
        if (ignored_out.try_send({lane::pair, to_second, {}, messages.at(sent)})) ++sent;
        REQUIRE(passes(busy_out, busy_in, message(attempt, 100)));
    }
    CHECK(sent == window);

    std::vector<std::byte> recv_buffer(1 << 20);
    for (std::size_t i = 0; i < sent; ++i) {
        arrival found;
        REQUIRE(ignored_in.try_receive(from_first, recv_buffer, found));
        REQUIRE((recv_buffer == messages[i]));
    }
    CHECK(passes(ignored_out, ignored_in, messages.back()));
}

TEST_CASE("a group that ends in the middle of a frame leaves the connection whole") {
    linked_pair pair;
    tcp_link other_out = pair.connect().group(0, 1);
    tcp_link other_in = pair.group(1, 1);
    {
        const std::vector<std::byte> data = message(1);
        std::vector<std::byte> recv_buffer(data.size());
        tcp_link out = pair.group(0, 0);
        tcp_link in = pair.group(1, 0);
        arrival found;
        REQUIRE_FALSE(out.try_send({lane::pair, to_second, {}, data}));
        REQUIRE_FALSE(in.try_receive(from_first, recv_buffer, found));
    }
    CHECK(passes(other_out, other_in, message(2)));
}

TEST_CASE("a message never writes past its receive buffer, and an absurd frame drops the connection") {
    linked_pair pair;
    auto [first, second] = stream_pair();
    const int raw = first.get();
    pair.attach(0, std::move(first));
    pair.attach(1, std::move(second));
    tcp_link out = pair.group(0, 0);
    tcp_link in = pair.group(1, 0);
    std::vector<std::byte> recv_buffer(20);
    arrival found;
    REQUIRE(out.try_send({lane::pair, to_second, {.call = {}, .block_bytes = 1000}, std::vector(1000, std::byte{7})}));
    REQUIRE(in.try_receive(from_first, std::span(recv_buffer).first(10), found));
    CHECK(found.label.block_bytes == 1000);
    CHECK(std::ranges::count(recv_buffer, std::byte{7}) == 10);

    frame_header absurd{.number = 2, .message = {1, message_header::longest + 1}, .parts = 1};
    absurd.own_checksum = absurd.checksum_of_rest();
    REQUIRE(write(raw, &absurd, sizeof absurd) > 0);
    CHECK_FALSE(in.try_receive(from_first, recv_buffer, found));
    CHECK(pair.ends[1].with_connections([](const connection_set& wire) { return wire.connections.empty(); }));
}

TEST_CASE("messages arrive whole, once and in order through cuts and flipped bits on several connections") {
    const std::string key = GENERATE("", "a key of thirty-two bytes, or so");
    for (unsigned seed = 0; seed < 4; ++seed) {
        INFO("seed " << seed);
        std::mt19937 random(seed);
        linked_pair pair(key);
        tcp_link first = pair.group(0, 0);
        tcp_link second = pair.group(1, 0);
        std::array flows{checked_flow(first, second, 1), checked_flow(second, first, 0)};
        std::list<cable> cables;
        int faults = 0;
        const auto now_and_then = [&] {
            const bool now = faults < 40 && random() % 200 == 0;
            faults += now ? 1 : 0;
            return now;
        };
        const auto flip = [&](std::string& bytes) {
            if (now_and_then())
                std::as_writable_bytes(std::span(bytes))[random() % bytes.size()] ^= std::byte{1} << (random() % 8);
        };
        // The last messages come after the last fault.
        for (int turn = 0, enough = INT_MAX; std::min(flows[0].received, flows[1].received) < enough; ++turn) {
            REQUIRE(turn < 1'000'000);
            if (faults == 40 && enough == INT_MAX) enough = std::max(flows[0].received, flows[1].received) + 40;
            if (cables.size() < 1 + seed) cables.emplace_back(pair);
            cables.remove_if([&](cable& each) { return !each.carry(1 + (random() % 50'000), flip) || now_and_then(); });
            flows[random() % 2].step();
            pair.serve();
        }
    }
}

TEST_CASE("TLS takes only a peer with the same key") {
    linked_pair pair("the key of one end");
    auto [first, second] = stream_pair();
    pair.attach(0, std::move(first));
    pair.key = "the key of the other";
    pair.attach(1, std::move(second));
    for (int turn = 0; turn < 10; ++turn) pair.serve();
    for (tcp_session& end : pair.ends)
        CHECK(end.with_connections(
            [](const connection_set& wire) { return wire.connections.empty() && wire.past.frames_read == 0; }));
}

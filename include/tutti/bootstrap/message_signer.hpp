#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "tutti/bootstrap/hmac.hpp"
#include "tutti/core/record.hpp"

namespace tutti::detail {

/// One end of a connection whose handshake has passed. A message is taken only if the other end of that handshake sent
/// it, and as its next. So whoever has relayed the handshake can add, alter and repeat nothing.
class message_signer {
public:
    message_signer() = default;
    message_signer(std::string key, bool listener) : key_(std::move(key)), listener_(listener) {}

    /// `hash` is the message's, which saves time where one goes to many ranks.
    std::string sign(std::string_view message, std::string_view hash) {
        return concat(message, signature(listener_, sent_++, hash));
    }

    std::string sign(std::string_view message) { return sign(message, sha256(concat(message))); }

    /// Takes the signature off, and returns whether it was right.
    bool verify(std::string& message) {
        if (message.size() < sha256_bytes) return false;
        const std::string given = message.substr(message.size() - sha256_bytes);
        message.resize(message.size() - sha256_bytes);
        return same_proof(given, signature(!listener_, received_++, sha256(message)));
    }

    /// Hides one key of `sha256_bytes` from whoever else reads the connection, and at the other end shows it again.
    [[nodiscard]] std::string mask(std::string_view key) const {
        std::string pad = hmac_sha256(key_, "mask");
        for (std::size_t i = 0; i < pad.size() && i < key.size(); ++i) pad[i] = static_cast<char>(pad[i] ^ key[i]);
        return pad;
    }

private:
    [[nodiscard]] std::string signature(bool by_listener, std::uint64_t number, std::string_view hash) const {
        return hmac_sha256(key_, concat(by_listener ? "L" : "C", bytes_of(number), hash));
    }

    std::string key_;
    bool listener_ = false;
    std::uint64_t sent_ = 0;
    std::uint64_t received_ = 0;
};

}  // namespace tutti::detail

// The first two messages on every connection. The listener speaks first, so a dialler that tries many addresses
// says nothing to a stranger, and commits to one connection alone.
#pragma once

#include <cstddef>
#include <cstdint>

#include <string_view>

#include "tutti/core/record.hpp"

namespace tutti::detail {

inline constexpr std::uint32_t protocol_magic = 0x74757474;  // "ttut"
inline constexpr std::uint32_t protocol_version = 3;
inline constexpr std::size_t longest_handshake = 256;

struct greeting {
    std::uint32_t magic = protocol_magic;
    std::uint32_t version = protocol_version;
    std::uint64_t job = 0;    ///< from the launcher, where it names jobs
    std::uint64_t owner = 0;  ///< the listening rank's own random name
};

enum class purpose : std::uint32_t { join, control, data };  // NOLINT(performance-enum-size): leaves no padding

struct hello {
    std::uint32_t magic = protocol_magic;
    purpose wants = purpose::join;
    std::int32_t from = 0;
    std::int32_t to = 0;
    std::int64_t world_size = 0;
    std::uint64_t attempt = 0;  ///< rank 0's name, which no earlier start of the same job had
};

/// Returns whether the bytes are such a message.
template <class Message>
bool parse_handshake(std::string_view bytes, Message& message) {
    if (bytes.size() < sizeof(Message)) return false;
    message = record_reader(bytes).get<Message>();
    return message.magic == protocol_magic;
}

}  // namespace tutti::detail

// The first messages on every connection:
//
//   listener   greeting                  so a connector says nothing to an unrelated process
//   connector  hello, note, proof
//   listener   its process name, proof   or a short refusal
//
// A proof is the HMAC, under the job's key, of all that was said before it, both ends' nonces included. Every
// version keeps that, and the fields up to `owner` and `from`, so that a rank of another version can be named.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "tutti/core/error.hpp"

namespace tutti::detail {

inline constexpr std::uint32_t protocol_magic = 0x74757474;  // "ttut"
inline constexpr std::uint32_t protocol_version = 9;
inline constexpr std::size_t longest_handshake = 256;

struct greeting {
    std::uint32_t magic = protocol_magic;
    std::uint32_t version = protocol_version;
    std::uint64_t job = 0;
    std::uint64_t owner = 0;  ///< the listening rank's name
    std::uint32_t has_secret = 0;
    std::uint32_t has_key = 0;
    std::array<std::uint64_t, 2> nonce{};
    std::uint64_t allocation = 0;
};

// NOLINTNEXTLINE(performance-enum-size): leaves no padding
enum class purpose : std::uint32_t { join, probe, control, data, memory, listener, more_control, more_data };

/// Whether the connection may be on a path that has not yet carried a full-size packet.
constexpr bool tests_path(purpose wants) { return wants == purpose::probe || wants >= purpose::more_control; }

struct hello {
    std::uint32_t magic = protocol_magic;
    std::uint32_t version = protocol_version;
    std::int32_t from = 0;
    std::int32_t to = 0;
    purpose wants = purpose::join;
    std::int32_t world_size = 0;
    std::uint64_t attempt = 0;  ///< rank 0's name, which no earlier start of the same job had
    std::array<std::uint64_t, 2> nonce{};
    /// The listener's own address, if that is what a probe has dialled. So no relay can make itself a path.
    std::array<std::uint8_t, 16> dialled{};
};

/// Who a rank is to those that it connects with.
struct credentials {
    std::uint64_t job = 0;   ///< from the launcher, where it names jobs
    std::uint64_t name = 0;  ///< random
    std::string secret{};
    std::string process_name{};
    std::uint32_t version = protocol_version;
    std::string key{};             ///< from rank 0's contact, or from the home folder
    std::string job_key{};         ///< known only to the ranks that have joined
    std::uint64_t allocation = 0;  ///< the scheduler's id; 0 fits any, as a rank that ssh starts has none

    /// Empty for a job with no key, which only near hosts may join.
    [[nodiscard]] std::string key_for(purpose wants) const { return wants == purpose::join ? secret + key : job_key; }
};

/// Returns whether the bytes start such a message. Another version's may be shorter.
template <class Message>
bool parse_handshake(std::string_view bytes, Message& message) {
    bytes.copy(reinterpret_cast<char*>(&message), sizeof message);
    return bytes.size() >= 2 * sizeof(std::uint64_t) && message.magic == protocol_magic;
}

inline error version_clash(int rank, std::uint32_t its_version, std::uint32_t root_version) {
    return error(error_kind::mismatch,
                 concat("rank ", rank, " speaks version ", its_version, " of the protocol, and rank 0 version ",
                        root_version, ". Build every rank with the same tutti."),
                 {rank});
}

}  // namespace tutti::detail

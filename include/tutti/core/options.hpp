// Every setting, as a field and as a TUTTI_* variable.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/core/environment.hpp"
#include "tutti/core/error.hpp"
#include "tutti/core/log.hpp"
#include "tutti/core/time.hpp"

namespace tutti {

/// What carries data in host memory.
enum class transport_choice : std::uint8_t {
    automatic,  ///< shared memory inside a host, TCP between hosts
    tcp,        ///< no shared memory: TCP everywhere, or MPI in a communicator over MPI
    mpi,        ///< likewise, but only for a communicator over MPI
};

/// How far NCCL carries data in GPU memory. Beyond that it goes through host memory.
enum class nccl_reach : std::uint8_t { all, host, island, off };

/// Which connections between ranks use TLS.
enum class encryption : std::uint8_t {
    automatic,  ///< those to an address that is neither private nor on an attached subnet
    on,
    off,
};

/// A variable that is set overrides its field, so that whoever runs a program decides.
struct options {
    /// TUTTI_TIMEOUT: bounds start-up and each call.
    duration timeout = std::chrono::minutes(30);
    /// TUTTI_ALGORITHM: for calls that do not fix one at compile time.
    std::string algorithm = "auto";
    /// TUTTI_TRANSPORT
    transport_choice transport = transport_choice::automatic;
    /// TUTTI_REPRODUCIBLE: reduce in rank order and round once, whatever algorithm is asked for.
    bool reproducible = false;
    /// TUTTI_RENDEZVOUS: where ranks meet, as "host:port" or "file:PATH". Empty leaves it to the launcher.
    std::string rendezvous{};
    /// TUTTI_TOPOLOGY: a file from `nvidia-smi topo -m` that stands for each host's GPUs, or "none". Empty detects
    /// them.
    std::string topology{};
    /// TUTTI_TUNING: a file from `tutti bench --tune`, which rank 0 reads. Empty leaves every choice to the model.
    std::string tuning{};
    /// TUTTI_LOG
    log_level log = log_level::warn;
    /// TUTTI_NCCL
    nccl_reach nccl = nccl_reach::all;
    /// TUTTI_FALLBACK: where NCCL cannot reach that far, warn and go on through host memory. Off, it is an error.
    bool fallback = true;
    /// TUTTI_PORT: the port that each host opens during start-up, unless it has the rendezvous port. 0 takes a free
    /// one.
    std::uint16_t port = 0;
    /// TUTTI_SECRET: only processes that prove that they know it may connect. It is never printed and never sent.
    std::string secret{};
    /// TUTTI_INTERFACES: the names and subnets, between commas, that may carry data to other hosts. Empty allows all.
    std::string interfaces{};
    /// TUTTI_ENCRYPT
    encryption encrypt = encryption::automatic;
    /// TUTTI_SILENCE: after this long with no answer, a rank counts as frozen. Raise it to stop one in a debugger.
    duration silence = std::chrono::minutes(1);
    /// TUTTI_ELASTIC: keep the rendezvous open, so that `grow` can admit processes that call `join`.
    bool elastic = false;
};

struct shrink_options {
    /// Takes a rank whose host refuses connections for dead, though none has seen it die. Then any survivors can go on,
    /// and a firewall that rejects connections can make two jobs of one.
    bool trust_resets = false;
};

namespace detail {

inline constexpr std::array<std::string_view, 3> transport_names{"auto", "tcp", "mpi"};
inline constexpr std::array<std::string_view, 3> encryption_names{"auto", "1", "0"};
inline constexpr std::array<std::string_view, 4> reach_names{"all", "host", "island", "off"};

/// The position of `value` among `choices`, or an error that lists them.
inline std::size_t one_of(std::string_view variable, std::string_view value,
                          std::span<const std::string_view> choices) {
    std::string listed;
    for (std::size_t i = 0; i < choices.size(); ++i) {
        if (normalise(value) == choices[i]) return i;
        listed += concat(i == 0 ? "" : ", ", choices[i]);
    }
    fail_usage(variable, " is \"", value, "\", but must be one of: ", listed);
}

inline duration parse_timeout(std::string_view variable, std::string_view value) {
    if (normalise(value) == "forever") return forever;
    const double seconds = parse_decimal(value);
    if (seconds <= 0) fail_usage(variable, " is \"", value, "\", but must be a number of seconds above 0, or forever");
    return duration(seconds);
}

/// Every second one means on. Only some switches take the last.
inline constexpr std::array<std::string_view, 9> switch_names{"0",  "1",  "false", "true", "off",
                                                              "on", "no", "yes",   "auto"};

inline bool parse_switch(std::string_view variable, std::string_view value) {
    return one_of(variable, value, std::span(switch_names).first<8>()) % 2 == 1;
}

struct option_variable {
    std::string_view name;
    void (*apply)(options& into, std::string_view name, std::string_view value);
};

inline constexpr std::array<option_variable, 16> option_variables{{
    {"TUTTI_TIMEOUT",
     [](options& into, std::string_view name, std::string_view value) { into.timeout = parse_timeout(name, value); }},
    {"TUTTI_ALGORITHM", [](options& into, std::string_view, std::string_view value) { into.algorithm = value; }},
    {"TUTTI_TRANSPORT",
     [](options& into, std::string_view name, std::string_view value) {
         into.transport = static_cast<transport_choice>(one_of(name, value, transport_names));
     }},
    {"TUTTI_REPRODUCIBLE", [](options& into, std::string_view name,
                              std::string_view value) { into.reproducible = parse_switch(name, value); }},
    {"TUTTI_RENDEZVOUS", [](options& into, std::string_view, std::string_view value) { into.rendezvous = value; }},
    {"TUTTI_TOPOLOGY", [](options& into, std::string_view, std::string_view value) { into.topology = value; }},
    {"TUTTI_TUNING", [](options& into, std::string_view, std::string_view value) { into.tuning = value; }},
    {"TUTTI_LOG",
     [](options& into, std::string_view name, std::string_view value) {
         constexpr std::array<std::string_view, 3> choices{"off", "warn", "info"};
         into.log = static_cast<log_level>(one_of(name, value, choices));
     }},
    {"TUTTI_NCCL",
     [](options& into, std::string_view name, std::string_view value) {
         into.nccl = static_cast<nccl_reach>(one_of(name, value, reach_names));
     }},
    {"TUTTI_FALLBACK",
     [](options& into, std::string_view name, std::string_view value) { into.fallback = parse_switch(name, value); }},
    {"TUTTI_PORT",
     [](options& into, std::string_view name, std::string_view value) {
         const auto port = parse_number<std::uint16_t>(value);
         if (!port) fail_usage(name, " is \"", value, "\", but must be a port from 1 to 65535, or 0 for a free one");
         into.port = *port;
     }},
    {"TUTTI_SECRET", [](options& into, std::string_view, std::string_view value) { into.secret = value; }},
    {"TUTTI_INTERFACES", [](options& into, std::string_view, std::string_view value) { into.interfaces = value; }},
    {"TUTTI_ENCRYPT",
     [](options& into, std::string_view name, std::string_view value) {
         into.encrypt = encryption::automatic;
         if (switch_names[one_of(name, value, switch_names)] != "auto")
             into.encrypt = parse_switch(name, value) ? encryption::on : encryption::off;
     }},
    {"TUTTI_SILENCE",
     [](options& into, std::string_view name, std::string_view value) { into.silence = parse_timeout(name, value); }},
    {"TUTTI_ELASTIC",
     [](options& into, std::string_view name, std::string_view value) { into.elastic = parse_switch(name, value); }},
}};

/// Set by `tutti run` to tell one job from another. Not a setting.
inline constexpr std::string_view job_variable = "TUTTI_JOB";
/// Read by the Python package.
inline constexpr std::string_view replace_variable = "TUTTI_REPLACE";
/// The MASTER_ADDR that `tutti run` sets.
inline constexpr std::string_view own_host_address = "127.0.0.1";

inline void check_timeout(duration timeout) {
    if (timeout <= duration::zero()) fail_usage("a timeout must be above 0; for no limit use tutti::forever");
}

/// Kubernetes describes each Service to every pod beside it: NAME_PORT=tcp://10.0.0.1:80, NAME_PORT_80_TCP_ADDR,
/// NAME_SERVICE_HOST and so on.
inline bool describes_a_service(std::string_view name, const environment& variables) {
    constexpr std::size_t nowhere = std::string_view::npos;
    if (name.ends_with("_PORT") && variables.get(name).find("://") != nowhere) return true;
    return name.find("_PORT_") != nowhere || name.find("_SERVICE_") != nowhere;
}

inline options with_variables(options settings, const environment& variables) {
    for (const option_variable& variable : option_variables) {
        if (variables.has(variable.name) && !describes_a_service(variable.name, variables))
            variable.apply(settings, variable.name, variables.get(variable.name));
    }
    check_timeout(settings.timeout);
    check_timeout(settings.silence);
    return settings;
}

/// One line for each variable that looks meant for tutti and is not one of its own.
inline std::vector<std::string> unknown_variables(const environment& variables) {
    constexpr std::size_t near_enough = 4;
    std::vector<std::string> warnings;
    for (const std::string& entry : variables.entries()) {
        const std::string_view name = environment::name_in_entry(entry);
        const std::string folded = normalise(name);
        if (!folded.starts_with("tutti_") || name == job_variable || name == replace_variable ||
            describes_a_service(name, variables))
            continue;
        std::string_view nearest;
        std::size_t distance = near_enough + 1;
        for (const option_variable& variable : option_variables) {
            const std::string known = normalise(variable.name);
            const bool same_start = known.starts_with(folded) || folded.starts_with(known);
            const std::size_t edits = same_start ? 0 : edit_distance(folded, known);
            if (edits >= distance) continue;
            nearest = variable.name;
            distance = edits;
        }
        if (name == nearest) continue;
        warnings.push_back(concat(name, " is not a setting, and is ignored"));
        if (!nearest.empty()) warnings.back() += concat("; did you mean ", nearest, "?");
    }
    return warnings;
}

}  // namespace detail
}  // namespace tutti

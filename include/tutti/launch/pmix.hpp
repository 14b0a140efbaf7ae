// Rank 0's contact, published with the launcher through PMIx. The library is loaded at run time, and the structures
// below are those of its standard binary interface.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>

#include <poll.h>
#include <unistd.h>

#include "tutti/core/time.hpp"
#include "tutti/os/library.hpp"
#include "tutti/os/process.hpp"
#include "tutti/os/thread.hpp"

namespace tutti::detail {

/// One request to the launcher. PMIx waits for an answer with no limit, so a thread makes it, and is left behind if
/// the time runs out.
class pmix_request {
public:
    enum class verb : std::uint8_t { publish, look_up, withdraw };

    /// Returns what `look_up` found, if anything.
    [[gnu::cold]] static std::string make(verb action, std::string_view key, std::string_view text,
                                          const deadline& limit) {
        auto* const request = new pmix_request(action, key, text);
        request->thread_.start<&pmix_request::run>("tutti-pmix", *request);
        while (!request->done_ && !limit.passed()) poll(nullptr, 0, 1);
        std::string problem = "it did not answer in time";
        std::string found;
        if (request->done_) {
            problem = request->problem_;
            found = request->text_;
            delete request;
        }
        if (problem.empty()) return found;
        fail("cannot find the other hosts' ranks through mpirun's PMIx: ", problem,
             ". Pass -x TUTTI_RENDEZVOUS=HOST:PORT to mpirun, with rank 0's host and a free port.");
    }

private:
    static constexpr std::uint16_t string_type = 3;
    static constexpr int not_found = -46;

    struct value {
        std::uint16_t type;
        char* text;
        std::array<char, 16> rest_of_union;
    };

    struct info {
        std::array<char, 512> key;
        std::uint32_t flags;
        value content;
    };

    struct published {
        std::array<char, 260> publisher;
        std::array<char, 512> key;
        value content;
    };

    pmix_request(verb action, std::string_view key, std::string_view text) : action_(action), key_(key), text_(text) {}

    /// 0 where it cannot be told.
    [[gnu::cold]] static int parent_of(int pid) {
        const std::string status = read_file(concat("/proc/", pid, "/status"));
        const std::size_t at = status.find("\nPPid:");
        if (at == std::string::npos) return 0;
        return parse_number<int>(split(std::string_view(status).substr(at + 6), '\n')[0]).value_or(0);
    }

    /// An MPI in this process must get the same copy. Failing that, the launcher's own surely speaks its protocol.
    [[gnu::cold]] static library load() {
        constexpr const char* name = "libpmix.so.2";
        constexpr int for_its_plugins = RTLD_NOW | RTLD_GLOBAL;
        library found(name, for_its_plugins | RTLD_NOLOAD);
        for (int pid = getppid(); !found && pid > 0; pid = parent_of(pid)) {
            const std::string maps = read_file(concat("/proc/", pid, "/maps"));
            const std::size_t at = maps.find("/libpmix.so");
            if (at == std::string::npos) continue;
            const std::size_t start = maps.rfind(" /", at) + 1;
            found = library(maps.substr(start, maps.find('\n', at) - start).c_str(), for_its_plugins);
        }
        return found ? found : library(name, for_its_plugins);
    }

    /// The session lasts until the process exits: PMIx cannot be relied on to start again, as a later MPI_Init would
    /// have it do, and mpirun takes an exit in mid-session for a crash.
    [[gnu::cold]] static int join(const library& pmix) {
        static const pid_t joiner = getpid();
        static int (*finalize)(const info*, std::size_t) = nullptr;
        int (*init)(void*, info*, std::size_t) = nullptr;
        pmix.find(init, "PMIx_Init");
        pmix.find(finalize, "PMIx_Finalize");
        published self{};
        if (const int status = init(&self, nullptr, 0)) return status;
        return std::atexit([] {
            if (getpid() == joiner) finalize(nullptr, 0);
        });
    }

    [[gnu::cold]] int ask(const library& pmix) {
        if (action_ == verb::publish) {
            int (*publish)(const info*, std::size_t) = nullptr;
            pmix.find(publish, "PMIx_Publish");
            info entry{{}, 0, {string_type, text_.data(), {}}};
            key_.copy(entry.key.data(), entry.key.size() - 1);
            return publish(&entry, 1);
        }
        if (action_ == verb::withdraw) {
            int (*unpublish)(char**, const info*, std::size_t) = nullptr;
            pmix.find(unpublish, "PMIx_Unpublish");
            std::array<char*, 2> keys{key_.data(), nullptr};
            return unpublish(keys.data(), nullptr, 0);
        }
        int (*look_up)(published*, std::size_t, const info*, std::size_t) = nullptr;
        pmix.find(look_up, "PMIx_Lookup");
        published entry{};
        key_.copy(entry.key.data(), entry.key.size() - 1);
        const int status = look_up(&entry, 1, nullptr, 0);
        if (status != 0 || entry.content.type != string_type) return status == not_found ? 0 : status;
        text_ = entry.content.text;
        std::free(entry.content.text);
        return 0;
    }

    [[gnu::cold]] void run() {
        static const library pmix = load();
        static const int joined = pmix ? join(pmix) : 0;
        if (!pmix) {
            problem_ = "libpmix.so.2 cannot be loaded";
        } else if (const int status = joined != 0 ? joined : ask(pmix)) {
            problem_ = concat(joined != 0 ? "PMIx_Init" : "a request", " failed with status ", status);
        }
        done_ = true;
    }

    verb action_;
    std::string key_;
    std::string text_;
    std::string problem_;
    std::atomic<bool> done_ = false;
    quiet_thread thread_;
};

}  // namespace tutti::detail

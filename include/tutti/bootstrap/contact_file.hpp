// Rank 0's contact in a file on a shared file system.
#pragma once

#include <cstdio>
#include <string>
#include <utility>

#include <sys/stat.h>

#include "tutti/bootstrap/contact.hpp"
#include "tutti/os/private_file.hpp"

namespace tutti::detail {

/// Throws unless rank 0 could put its contact at `path` without destroying anything.
inline void require_usable_contact_path(const std::string& path) {
    const std::size_t slash = path.rfind('/');
    struct stat status{};
    if (slash != std::string::npos && stat(path.substr(0, slash + 1).c_str(), &status) != 0) {
        fail_system(concat("use the folder of TUTTI_RENDEZVOUS=file:", path));
    }
    if (stat(path.c_str(), &status) != 0) return;
    // Rank 0 may have removed its file since the stat, and then it reads as empty.
    const std::string text = S_ISREG(status.st_mode) ? read_file(path) : "?";
    if (!text.empty() && !text.starts_with("tutti-contact-")) {
        fail_usage("TUTTI_RENDEZVOUS names ", path,
                   ", which exists and is not tutti's. Name a file that does not exist yet.");
    }
}

/// Whoever can read or write a contact can join the job, or pose as rank 0.
inline void require_private(const descriptor& file, std::string_view path) {
    const std::string exposure = exposure_of(file);
    if (exposure.empty()) return;
    fail_usage("the rendezvous file ", path, " is not private: ", exposure,
               ". Name one in a folder of your own. If the file system cannot keep a file private, set TUTTI_SECRET.");
}

/// The file, for as long as ranks may need it. One left by a crash does no harm: its rank does not answer, and the
/// others read again until it has been replaced.
class contact_file {
public:
    contact_file(std::string path, const contact& root, bool must_be_private)
        : path_(std::move(path)), text_(root.text() + "\n") {
        const std::string temporary = concat(path_, ".", root.name);
        const descriptor file = create_private_file(temporary, text_);
        if (!file) fail_system(concat("create ", path_));
        try {
            if (must_be_private) require_private(file, path_);
            if (std::rename(temporary.c_str(), path_.c_str()) != 0) fail_system(concat("write ", path_));
        } catch (const error&) {
            unlink(temporary.c_str());
            throw;
        }
    }

    contact_file(const contact_file&) = delete;
    contact_file& operator=(const contact_file&) = delete;

    /// Another rank may have put its own there.
    ~contact_file() {
        if (read_file(open_shared_file(path_)) == text_) unlink(path_.c_str());
    }

private:
    std::string path_;
    std::string text_;
};

}  // namespace tutti::detail

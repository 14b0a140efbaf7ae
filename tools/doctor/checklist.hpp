// Runs checks on every rank, and has rank 0 print a line for each.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <tutti/tutti.hpp>
#include <vector>

namespace tutti::tools {

class checklist {
public:
    /// `patience` is the timeout of the checks' own waits. Not every call of a driver can have one, so a check that
    /// takes three times as long is reported, and ends the process.
    checklist(communicator& world, duration patience);
    checklist(const checklist&) = delete;
    checklist& operator=(const checklist&) = delete;
    ~checklist();

    /// Collective. `check` returns a note, or throws to fail. It is not run if there is an `obstacle`, on which all
    /// ranks agree. Returns whether it passed on every rank.
    bool run(std::string_view name, std::string_view obstacle, std::string_view remedy,
             const std::function<std::string()>& check);

    /// Collective. Prints the totals, and returns the exit status.
    int conclude();

    /// Collective.
    [[nodiscard]] std::vector<std::string> from_every_rank(const std::string& own) const;

    [[nodiscard]] communicator& world() const { return *world_; }
    [[nodiscard]] duration patience() const { return patience_; }

private:
    void print(std::string_view name, const std::string& verdict) const;
    void arm(std::string_view name, detail::deadline limit);
    void watch();

    communicator* world_;
    duration patience_;
    int passed_ = 0;
    int failed_ = 0;
    int skipped_ = 0;

    std::mutex mutex_;
    std::condition_variable woken_;
    std::string under_way_;
    detail::deadline limit_;
    bool stopping_ = false;
    std::thread alarm_;
};

}  // namespace tutti::tools

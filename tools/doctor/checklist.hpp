// Runs checks on every rank, and has rank 0 print a line for each.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <tutti/tutti.hpp>
#include <vector>

#include "doctor/alarm.hpp"

namespace tutti::tools {

class checklist {
public:
    /// `timeout` limits the checks' own waits. Not every call of a driver can have one, so a check that
    /// takes three times as long is reported, and ends the process.
    checklist(communicator& world, duration timeout, result_printer& results)
        : world_(&world), results_(&results), timeout_(timeout), alarm_(world.rank(), results) {}

    /// Collective. `check` returns a note, or throws to fail. It is not run if there is a `skip_reason`, on which all
    /// ranks agree. Returns whether it passed on every rank.
    bool run(std::string_view name, std::string_view skip_reason, std::string_view remedy,
             const std::function<std::string()>& check);

    /// Collective. Prints the totals, and returns the exit status.
    int conclude();

    /// Collective.
    [[nodiscard]] std::vector<std::string> from_every_rank(const std::string& own) const;

    [[nodiscard]] communicator& world() const { return *world_; }
    [[nodiscard]] result_printer& results() const { return *results_; }
    [[nodiscard]] duration timeout() const { return timeout_; }

private:
    communicator* world_;
    result_printer* results_;
    duration timeout_;
    bool has_failed_ = false;
    overrun_alarm alarm_;
};

/// The message without "tutti: rank 2: ", for a line that names the ranks already.
std::string without_rank_prefix(const std::exception& failure, int rank);

}  // namespace tutti::tools

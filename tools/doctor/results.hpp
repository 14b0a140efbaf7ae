#pragma once

#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

namespace tutti::tools {

struct check_result {
    enum class outcome : std::uint8_t { ok, failed, not_applicable };

    std::string name;
    outcome is;
    std::string message{};
    std::vector<int> ranks{};  ///< on which it has failed
};

/// Between the first ranks of two hosts, or the first two ranks of one.
struct link_result {
    int low = 0;
    int high = 0;
    double microseconds = 0;
    double there = 0;  ///< megabytes a second
    double back = 0;
    bool is_slow = false;
};

/// Prints text as it comes, or JSON at the end. Any thread may use it.
class result_printer {
public:
    explicit result_printer(bool as_json) : as_json_(as_json) {}

    void add_heading(const std::string& line);
    void add(const check_result& result);
    void add(const std::vector<link_result>& links);

    /// Totals are left out of the text where the checks could not all be run.
    void finish(bool ran_all);

private:
    bool as_json_;
    std::mutex mutex_;
    std::vector<std::string> headings_;
    std::vector<check_result> checks_;
    std::vector<link_result> links_;
};

}  // namespace tutti::tools

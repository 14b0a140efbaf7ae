// Commands and folders for tests.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace test {

struct finished {
    int status;
    std::string output;  ///< standard output and standard error
};

/// Runs a bash script for at most two minutes, with the project's programs on its PATH.
finished shell(const std::string& script);

/// Collects what this process writes to standard error while `work` runs.
std::string error_output_of(const std::function<void()>& work);

class temporary_folder {
public:
    temporary_folder();
    temporary_folder(const temporary_folder&) = delete;
    temporary_folder& operator=(const temporary_folder&) = delete;
    ~temporary_folder();

    [[nodiscard]] std::string operator/(const std::string& name) const { return path_ / name; }

private:
    std::filesystem::path path_;
};

}  // namespace test

#include "support/shell.hpp"

#include <sys/wait.h>

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <stdexcept>
#include <tutti/os/files.hpp>

namespace test {

finished shell(const std::string& script) {
    // The script travels in a variable, so that it needs no quoting.
    setenv("TEST_SCRIPT", script.c_str(), 1);
    setenv("TEST_PROGRAMS", TUTTI_PROGRAMS, 1);
    FILE* pipe = popen(R"(PATH="$TEST_PROGRAMS:$PATH" timeout -k 5 120 bash -c "$TEST_SCRIPT" 2>&1 </dev/null)", "r");
    if (pipe == nullptr) throw std::runtime_error("cannot start a shell");
    std::string output;
    for (int c = std::fgetc(pipe); c != EOF; c = std::fgetc(pipe)) output += static_cast<char>(c);
    const int status = pclose(pipe);
    return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), output};
}

std::string error_output_of(const std::function<void()>& work) {
    const temporary_folder folder;
    const tutti::detail::descriptor before(dup(STDERR_FILENO), "keep standard error");
    const tutti::detail::descriptor file(creat((folder / "output").c_str(), S_IRUSR | S_IWUSR), "make a file");
    dup2(file.get(), STDERR_FILENO);
    const std::shared_ptr<void> restore(nullptr, [&](void*) { dup2(before.get(), STDERR_FILENO); });
    work();
    return tutti::detail::read_file(folder / "output");
}

temporary_folder::temporary_folder() {
    std::string name = std::filesystem::temp_directory_path() / "tutti-test-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot make a temporary folder");
    path_ = name;
}

temporary_folder::~temporary_folder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
}

}  // namespace test

// What the fuzz targets share. Each defines `feed`, from which nothing but a tutti::error may come.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <tutti/core/error.hpp>
#include <vector>

namespace fuzz {

void feed(std::string_view input);

/// Sound inputs to start from. They are code, so that they follow the formats.
std::vector<std::string> seeds();

/// Removes the first byte, with which an input picks one of `choices`.
inline std::size_t choose(std::string_view& input, std::size_t choices) {
    if (input.empty()) return 0;
    const auto first = static_cast<unsigned char>(input[0]);
    input.remove_prefix(1);
    return first % choices;
}

/// Cuts an input into several, at each "<>".
inline std::vector<std::string> pieces_of(std::string_view input) {
    std::vector<std::string> pieces;
    for (std::size_t end = 0; (end = input.find("<>")) != std::string_view::npos; input.remove_prefix(end + 2))
        pieces.emplace_back(input.substr(0, end));
    pieces.emplace_back(input);
    return pieces;
}

}  // namespace fuzz

// NOLINTBEGIN(misc-definitions-in-headers, readability-non-const-parameter): libFuzzer's own, in a target's one file
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
    if (*argc < 2 || !std::filesystem::is_directory((*argv)[1])) return 0;
    int number = 0;
    for (const std::string& seed : fuzz::seeds())
        std::ofstream(tutti::detail::concat((*argv)[1], "/seed-", ++number)) << seed;
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    try {
        fuzz::feed({reinterpret_cast<const char*>(data), size});
    } catch (const tutti::error&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer
    }
    return 0;
}
// NOLINTEND(misc-definitions-in-headers, readability-non-const-parameter)

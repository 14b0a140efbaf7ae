#include "dataset.hpp"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <memory>
#include <random>
#include <stdexcept>
#include <string>

namespace training {
namespace {

namespace fs = std::filesystem;

struct idx_array {
    std::size_t items = 0;
    std::vector<std::uint8_t> values;
};

/// Some unpackers turn the last hyphen of a name into a dot.
fs::path find_file(const fs::path& folder, const std::string& stem, int dimensions) {
    const std::string format = "idx" + std::to_string(dimensions) + "-ubyte";
    const std::string usual = stem + "-" + format;
    const std::string dotted = stem + "." + format;
    for (const std::string& name : {usual, usual + ".gz", dotted, dotted + ".gz"}) {
        if (fs::is_regular_file(folder / name)) return folder / name;
    }
    throw std::runtime_error(folder.string() + " has no " + usual + " or " + usual + ".gz");
}

/// Two zero bytes, the element type, the number of dimensions, a big-endian length for each, then the elements.
idx_array read_idx(const fs::path& path, int dimensions) {
    constexpr std::size_t largest = 1 << 30;
    const auto problem = [&](const std::string& what) { return std::runtime_error(path.string() + " " + what); };
    const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
    if (!file) throw problem("cannot be opened");
    const auto read = [&](std::span<std::uint8_t> into) {
        const int got = gzread(file.get(), into.data(), static_cast<unsigned>(into.size()));
        if (got != std::ssize(into)) throw problem("is cut short or damaged");
    };

    std::array<std::uint8_t, 4> word{};
    read(word);
    if (word != std::array<std::uint8_t, 4>{0, 0, 8, static_cast<std::uint8_t>(dimensions)}) {
        throw problem("is not an IDX file of bytes in " + std::to_string(dimensions) + " dimensions");
    }
    idx_array array;
    std::size_t total = 1;
    for (int dimension = 0; dimension < dimensions; ++dimension) {
        read(word);
        std::size_t length = 0;
        for (const std::uint8_t byte : word) length = length << 8 | byte;
        if (dimension == 0) array.items = length;
        total *= length;
        if (total == 0 || total > largest) throw problem("is empty, or larger than the limit of 1 GiB");
    }
    array.values.resize(total);
    read(array.values);
    // Reading past the end is what makes zlib verify the checksum.
    if (gzread(file.get(), word.data(), 1) != 0) throw problem("is damaged, or longer than its header says");
    return array;
}

labelled_images read_part(const fs::path& folder, const std::string& part) {
    idx_array images = read_idx(find_file(folder, part + "-images", 3), 3);
    idx_array labels = read_idx(find_file(folder, part + "-labels", 1), 1);
    const std::string where = (folder / part).string();
    if (images.items != labels.items) {
        throw std::runtime_error(where + " has " + std::to_string(images.items) + " images and " +
                                 std::to_string(labels.items) + " labels");
    }
    if (std::ranges::max(labels.values) >= classes) throw std::runtime_error(where + " has a label above 9");
    return {images.values.size() / images.items, std::move(images.values), std::move(labels.values)};
}

}  // namespace

dataset read_idx_folder(const fs::path& folder) {
    dataset data{read_part(folder, "train"), read_part(folder, "t10k")};
    if (data.train.pixels_each != data.test.pixels_each) {
        throw std::runtime_error(folder.string() + " has training and test images of different sizes");
    }
    return data;
}

dataset generate(std::size_t training_samples) {
    constexpr std::size_t pixels = std::size_t{28} * 28;
    std::mt19937 random(1);
    std::vector<std::uint8_t> patterns(classes * pixels);
    for (std::uint8_t& pixel : patterns) pixel = static_cast<std::uint8_t>(random() % 2 * 255);
    const auto draw = [&](std::size_t count) {
        labelled_images images{pixels, std::vector<std::uint8_t>(count * pixels), std::vector<std::uint8_t>(count)};
        for (std::size_t i = 0; i < count; ++i) {
            const std::size_t label = random() % classes;
            images.labels[i] = static_cast<std::uint8_t>(label);
            for (std::size_t j = 0; j < pixels; ++j) {
                const bool true_to_pattern = random() % 4 == 0;
                images.pixels[(i * pixels) + j] =
                    true_to_pattern ? patterns[(label * pixels) + j] : static_cast<std::uint8_t>(random() % 2 * 255);
            }
        }
        return images;
    };
    return {draw(training_samples), draw((training_samples / 6) + 1)};
}

}  // namespace training

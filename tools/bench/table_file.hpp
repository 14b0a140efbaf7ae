#pragma once

#include <filesystem>
#include <string>
#include <tutti/plan/tuning.hpp>
#include <vector>

namespace tutti::tools {

/// A tuning table on disk. New rows replace those for the same layout, collective and sizes; all other lines stay.
class table_file {
public:
    /// Fails now, before anything is measured, if the file is something else or cannot be written.
    explicit table_file(const std::string& path);

    /// `rows` are for one layout and collective, by ascending size. The file is replaced whole or not at all, and
    /// keeps what other jobs have saved meanwhile.
    void save(const std::vector<detail::tuning_row>& rows) const;

private:
    /// With "\n" for each kind of line end.
    [[nodiscard]] std::string current_text() const;
    void write(const std::string& text) const;

    std::filesystem::path path_;
};

}  // namespace tutti::tools

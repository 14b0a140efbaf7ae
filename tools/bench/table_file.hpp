#pragma once

#include <string>
#include <tutti/plan/tuning.hpp>
#include <vector>

namespace tutti::tools {

/// A tuning table on disk. New rows replace those for the same layout, collective and sizes; all other lines stay.
class table_file {
public:
    /// Fails now, before anything is measured, if the file is something else or cannot be written.
    explicit table_file(std::string path);

    /// `rows` are for one layout and collective, by ascending size. The file is replaced whole or not at all.
    void save(const std::vector<detail::tuning_row>& rows);

private:
    void write(const std::string& text) const;

    std::string path_;
    std::string text_;
};

}  // namespace tutti::tools

// An XML document whose errors name their lines.
#pragma once

#include <pugixml.hpp>
#include <string>
#include <string_view>

namespace tutti::tools {

class xml_file {
public:
    static constexpr int deepest_nesting = 32;

    /// Throws unless the text is well formed, with one root and within the limit on nesting.
    xml_file(std::string_view bytes, std::string_view name);

    [[nodiscard]] pugi::xml_node root() const { return document_.document_element(); }
    [[nodiscard]] std::size_t line_of(pugi::xml_node element) const { return line_at(element.offset_debug()); }

    [[noreturn]] void refuse(pugi::xml_node element, std::string_view cause) const;

    /// An attribute that must be from `least` to `most`; `otherwise` if it is missing or empty.
    [[nodiscard]] int number(pugi::xml_node element, const char* attribute, int least, int most, int otherwise) const;

private:
    [[nodiscard]] std::size_t line_at(std::ptrdiff_t offset) const;
    [[noreturn]] void refuse_line(std::size_t line, std::string_view cause) const;

    std::string name_;
    std::string text_;
    pugi::xml_document document_;
};

}  // namespace tutti::tools

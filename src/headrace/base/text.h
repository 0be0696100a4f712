#pragma once

#include <concepts>
#include <string>
#include <string_view>

namespace headrace {

inline void append_text(std::string& text, std::string_view part) { text += part; }

template <std::integral Number>
void append_text(std::string& text, Number part) {
  text += std::to_string(part);
}

// Joins strings and integers into a message.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  (append_text(text, parts), ...);
  return text;
}

// Quotes bytes for a message, escaping what would not print.
std::string quote(std::string_view bytes);

bool is_utf8(std::string_view bytes);

}  // namespace headrace

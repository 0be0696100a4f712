#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace headrace {

struct DelimiterScan {
  size_t count;  // Of no use if there are more than were asked for, or there is a quote.
  bool has_quote;
  bool is_ascii;
};

// Writes the offset that follows each delimiter. 64 zero bytes must follow the text, and there must
// be room for 64 offsets more than are asked for or found, whichever is fewer.
DelimiterScan find_delimiters(std::string_view text, char delimiter, std::optional<char> quote,
                              std::span<uint32_t> offsets);

}  // namespace headrace

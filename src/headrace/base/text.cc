#include "headrace/base/text.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

namespace headrace {

std::string quote(std::string_view bytes) {
  constexpr size_t kLongest = 200;
  constexpr std::string_view kHex = "0123456789abcdef";
  const bool is_text = is_utf8(bytes);
  size_t shown = std::min(bytes.size(), kLongest);
  // A cut within a character would leave a message that cannot be decoded.
  while (is_text && shown < bytes.size() && (bytes[shown] & 0xc0) == 0x80) --shown;
  std::string text = "'";
  for (const char letter : bytes.substr(0, shown)) {
    const auto code = static_cast<uint8_t>(letter);
    if (code < 0x20 || code == 0x7f || (code >= 0x80 && !is_text)) {
      text += {'\\', 'x', kHex[code >> 4], kHex[code & 15]};
    } else {
      text += letter;
    }
  }
  return text + (bytes.size() > kLongest ? "...'" : "'");
}

bool is_utf8(std::string_view bytes) {
  size_t at = 0;
  while (at < bytes.size()) {
    if (uint64_t word = 0; bytes.size() - at >= sizeof word) {
      std::memcpy(&word, bytes.data() + at, sizeof word);
      if ((word & 0x8080808080808080) == 0) {
        at += sizeof word;
        continue;
      }
    }
    const auto lead = static_cast<uint8_t>(bytes[at++]);
    if (lead < 0x80) continue;
    if (lead < 0xc2 || lead > 0xf4) return false;
    const size_t trailing = 1 + size_t{lead >= 0xe0} + size_t{lead >= 0xf0};
    if (bytes.size() - at < trailing) return false;
    uint32_t code = lead & (0x3fU >> trailing);
    for (size_t i = 0; i < trailing; ++i) {
      const auto next = static_cast<uint8_t>(bytes[at++]);
      if ((next & 0xc0) != 0x80) return false;
      code = code << 6 | (next & 0x3fU);
    }
    const bool overlong = (trailing == 2 && code < 0x800) || (trailing == 3 && code < 0x10000);
    if (overlong || code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) return false;
  }
  return true;
}

}  // namespace headrace

#include "headrace/ops/text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <bit>
#include <span>

#include "headrace/base/bytes.h"

namespace headrace::ops {
namespace {

constexpr CodePoint kNonJoiner = 0x200c;
constexpr CodePoint kJoiner = 0x200d;
constexpr CodePoint kCurlyApostrophe = 0x2019;

using Expansion = std::array<CodePoint, 32>;  // The longest has 18.

std::span<const CodePoint> expand(CodePoint code, int options, Expansion& room) {
  const auto size = utf8proc_decompose_char(code, room.data(), std::ssize(room),
                                            static_cast<utf8proc_option_t>(options), nullptr);
  return {room.data(), static_cast<size_t>(std::clamp<ptrdiff_t>(size, 0, std::ssize(room)))};
}

bool is_ascii_byte(char byte) { return static_cast<uint8_t>(byte) < 0x80; }

size_t skip_ascii(std::string_view text, size_t at) {
  while (text.size() - at >= 8 && (load<uint64_t>(&text[at]) & 0x8080808080808080) == 0) at += 8;
  while (at < text.size() && is_ascii_byte(text[at])) ++at;
  return at;
}

int combining_class(CodePoint code) { return utf8proc_get_property(code)->combining_class; }

bool is_case_ignorable(CodePoint code) {
  constexpr std::u32string_view kWithinWords = U"'.:\u00b7\u0387\u2018\u2019";
  const utf8proc_category_t category = utf8proc_category(code);
  return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME ||
         category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_LM ||
         category == UTF8PROC_CATEGORY_SK || kWithinWords.find(code) != std::u32string_view::npos;
}

// Whether the nearest character that matters, going from `at` to `end`, has a case.
bool meets_cased(std::string_view text, size_t at, size_t end) {
  while (at != end) {
    const CodePoint code = at < end ? next_character(text, at) : previous_character(text, at);
    if (is_case_ignorable(code)) continue;
    const utf8proc_category_t category = utf8proc_category(code);
    return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
  }
  return false;
}

}  // namespace

CharacterKind kind_of(CodePoint code) {
  using enum CharacterKind;
  const utf8proc_category_t category = utf8proc_category(code);
  const auto is_among = [&](auto first, auto last) {
    return category >= first && category <= last;
  };
  if (category <= UTF8PROC_CATEGORY_LO) return kLetter;
  if (is_among(UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME)) return kMark;
  if (is_among(UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO)) return kDigit;
  if (is_among(UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO)) return kPunctuation;
  if (is_among(UTF8PROC_CATEGORY_SM, UTF8PROC_CATEGORY_SO)) return kSymbol;
  if (category == UTF8PROC_CATEGORY_ZS || code == '\t') return kSpace;
  if (is_among(UTF8PROC_CATEGORY_ZL, UTF8PROC_CATEGORY_ZP) || (code >= '\n' && code <= '\r') ||
      code == 0x85) {
    return kNewline;
  }
  // Persian, Indian scripts and emoji are spelled with the joiners, and some flags with tags.
  if (code == kNonJoiner || code == kJoiner || (code >= 0xe0020 && code <= 0xe007f)) return kMark;
  return is_among(UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CF) ? kControl : kLetter;
}

CodePoint next_character(std::string_view text, size_t& at) {
  const auto lead = static_cast<uint8_t>(text[at++]);
  const int size = std::countl_one(lead);
  CodePoint code = lead & (0x7f >> size);
  for (int i = 1; i < size; ++i) code = code << 6 | (text[at++] & 0x3f);
  return code;
}

CodePoint previous_character(std::string_view text, size_t& at) {
  while ((text[--at] & 0xc0) == 0x80) {
  }
  size_t start = at;
  return next_character(text, start);
}

void append_utf8(std::string& text, CodePoint code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const size_t size = utf8proc_encode_char(code, bytes.data());
  for (size_t i = 0; i < size; ++i) text += static_cast<char>(bytes[i]);
}

void append_lower_case(std::string& text, std::string_view context, size_t at) {
  constexpr CodePoint kDottedI = 0x130;
  constexpr CodePoint kSigma = 0x3a3;
  size_t after = at;
  const CodePoint code = next_character(context, after);
  if (code == kDottedI) {
    text += "i\u0307";
  } else if (code == kSigma && meets_cased(context, at, 0) &&
             !meets_cased(context, after, context.size())) {
    text += "\u03c2";
  } else {
    append_utf8(text, utf8proc_tolower(code));
  }
}

void fold(std::string_view word, std::string& key) {
  key.clear();
  for (size_t at = 0; at < word.size();) {
    const CodePoint code = next_character(word, at);
    if (code < 0x80) {
      key += static_cast<char>(code >= 'A' && code <= 'Z' ? code | 0x20 : code);
    } else if (code == kCurlyApostrophe) {
      key += '\'';
    } else {
      Expansion room;
      for (const CodePoint part : expand(code, UTF8PROC_CASEFOLD | UTF8PROC_DECOMPOSE, room))
        append_utf8(key, part);
    }
  }
}

bool has_graphemes(std::string_view text, size_t count) {
  if (text.empty()) return count == 0;
  size_t at = 0;
  size_t found = 1;
  utf8proc_int32_t state = 0;
  for (CodePoint before = next_character(text, at); found < count && at < text.size();) {
    const CodePoint code = next_character(text, at);
    found += utf8proc_grapheme_break_stateful(before, code, &state) ? 1 : 0;
    before = code;
  }
  return found >= count;
}

// ASCII is normal as it is, and only the last of a run can combine with what follows.
void Normalizer::normalize(std::string_view text, std::string& normal) {
  normal.clear();
  for (size_t done = 0;;) {
    const size_t first = skip_ascii(text, done);
    const size_t begin = first > done && first < text.size() ? first - 1 : first;
    normal += text.substr(done, begin - done);
    if (first == text.size()) return;
    done = std::find_if(text.begin() + first, text.end(), is_ascii_byte) - text.begin();
    append_normal(text.substr(begin, done - begin), normal);
  }
}

// utf8proc's own way sorts marks in quadratic time, and allocates for each call.
void Normalizer::append_normal(std::string_view stretch, std::string& normal) {
  const int options = UTF8PROC_STABLE | UTF8PROC_COMPOSE | (compatible_ ? UTF8PROC_COMPAT : 0);
  codes_.clear();
  for (size_t at = 0; at < stretch.size();) {
    Expansion room;
    for (const CodePoint part : expand(next_character(stretch, at), options, room)) {
      if (!drops_accents_ || part < 0x300 || part > 0x36f) codes_.push_back(part);
    }
  }
  for (auto marks = codes_.begin(); marks != codes_.end();) {
    const auto end =
        std::find_if(marks, codes_.end(), [](CodePoint at) { return combining_class(at) == 0; });
    if (end - marks > 1) std::ranges::stable_sort(marks, end, {}, combining_class);
    marks = end == codes_.end() ? end : end + 1;
  }
  // Version 2.8 swallows this old Korean vowel after a syllable, so it is made to begin a part.
  constexpr CodePoint kOYae = 0x11a7;
  for (auto part = codes_.begin(); part != codes_.end();) {
    const auto end = std::find(part + 1, codes_.end(), kOYae);
    const auto size =
        utf8proc_normalize_utf32(&*part, end - part, static_cast<utf8proc_option_t>(options));
    for (const CodePoint code : std::span(part, part + size)) append_utf8(normal, code);
    part = end;
  }
}

}  // namespace headrace::ops

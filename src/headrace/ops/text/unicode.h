#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// What cleaning needs of Unicode. All text here must be valid UTF-8.
namespace headrace::ops {

using CodePoint = int32_t;

enum class CharacterKind : uint8_t {
  kLetter,  // Or whatever is none of the others.
  kMark,    // Belongs to the character before it.
  kDigit,
  kPunctuation,
  kSymbol,
  kSpace,
  kNewline,
  kControl,  // Does not show, and changes no letter.
};

CharacterKind kind_of(CodePoint code);

// Reads the character at `at`, or the one before it, and moves past it.
CodePoint next_character(std::string_view text, size_t& at);
CodePoint previous_character(std::string_view text, size_t& at);

void append_utf8(std::string& text, CodePoint code);

// Appends, as Python's str.lower() has it, the lower case of the character at `at` in `context`.
void append_lower_case(std::string& text, std::string_view context, size_t at);

// Gives words that differ only in case, composition or the style of an apostrophe the same `key`.
void fold(std::string_view word, std::string& key);

// Whether a reader would count so many characters at least.
bool has_graphemes(std::string_view text, size_t count);

class Normalizer {
 public:
  // To NFC or, if `compatible`, NFKC. Accents are the marks that Latin, Greek and Cyrillic use.
  Normalizer(bool compatible, bool drops_accents)
      : compatible_(compatible), drops_accents_(drops_accents) {}

  void normalize(std::string_view text, std::string& normal);

 private:
  void append_normal(std::string_view stretch, std::string& normal);

  bool compatible_;
  bool drops_accents_;
  std::vector<CodePoint> codes_;
};

}  // namespace headrace::ops

#include <algorithm>
#include <array>
#include <bitset>
#include <optional>
#include <unordered_set>
#include <utility>

#include "headrace/ops/field_operator.h"
#include "headrace/ops/registry.h"
#include "headrace/ops/text/html.h"
#include "headrace/ops/text/unicode.h"

namespace headrace::ops {
namespace {

using enum CharacterKind;

// What becomes of a character.
enum class Fate : uint8_t {
  kStays,
  kJoins,  // Stays if the character before it did.
  kVanishes,
  kEndsWord,
  kEndsLine,
  kStaysWithinWord,
};

bool lists(const Json& names, std::string_view name) {
  return std::ranges::any_of(names.as_list(),
                             [&](const Json& at) { return at.as_string() == name; });
}

// Most words are no stop words, and a look at their ends shows it without hashing them.
class WordSet {
 public:
  void insert(const std::string& key) {
    if (key.empty()) return;
    keys_.insert(key);
    outlines_.set(outline_of(key));
  }

  bool empty() const { return keys_.empty(); }
  bool contains(const std::string& key) const { return keys_.contains(key); }

  // `word` is ASCII, in any case.
  bool may_contain(std::string_view word) const {
    return !word.empty() && outlines_[outline_of(word)];
  }

 private:
  static size_t outline_of(std::string_view word) {
    return (word.size() & 15) << 10 | (word.front() & 31) << 5 | (word.back() & 31);
  }

  std::unordered_set<std::string> keys_;
  std::bitset<size_t{1} << 14> outlines_;
};

struct Rules {
  explicit Rules(const Json& arguments)
      : lowercase(arguments.at("lowercase").as_bool()),
        keeps_newlines(arguments.at("keep_newlines").as_bool()),
        drops_punctuation(lists(arguments.at("remove"), "punctuation")),
        drops_symbols(lists(arguments.at("remove"), "symbols")),
        drops_digits(lists(arguments.at("remove"), "digits")),
        drops_non_ascii(lists(arguments.at("remove"), "non_ascii")) {
    if (const Json& table = arguments.at("entities"); !table.is_null()) {
      HtmlStripper::Entities entities;
      for (const auto& [name, text] : table.as_dict()) entities.emplace(name, text.as_string());
      html.emplace(std::move(entities));
    }
    const Json& form = arguments.at("normalize");
    if (const bool accents = lists(arguments.at("remove"), "accents"); accents || !form.is_null())
      normalizer.emplace(form == Json("NFKC"), accents);
    for (const Json& code : arguments.at("remove_characters").as_list())
      unwanted.push_back(static_cast<CodePoint>(code.as_int()));
    std::ranges::sort(unwanted);
    for (CodePoint code = 0; code < 0x80; ++code) {
      ascii_fates[code] = fate_of(code);
      const bool lowers = lowercase && code >= 'A' && code <= 'Z';
      if (ascii_fates[code] == Fate::kEndsWord) plain_bytes[code] = ' ';
      if (ascii_fates[code] == Fate::kStays)
        plain_bytes[code] = static_cast<char>(lowers ? code | 0x20 : code);
    }
  }

  Fate fate_of(CodePoint code) const {
    if (std::ranges::binary_search(unwanted, code)) return Fate::kVanishes;
    const bool is_foreign = drops_non_ascii && code >= 0x80;
    const bool is_apostrophe = code == '\'' || code == U'\u2019';
    switch (kind_of(code)) {
      case kLetter: return is_foreign ? Fate::kVanishes : Fate::kStays;
      case kMark: return is_foreign ? Fate::kVanishes : Fate::kJoins;
      case kDigit: return is_foreign || drops_digits ? Fate::kVanishes : Fate::kStays;
      case kSymbol: return is_foreign || drops_symbols ? Fate::kEndsWord : Fate::kStays;
      case kSpace: return Fate::kEndsWord;
      case kNewline: return keeps_newlines ? Fate::kEndsLine : Fate::kEndsWord;
      case kControl: return Fate::kVanishes;
      case kPunctuation: break;
    }
    if (is_foreign) return is_apostrophe ? Fate::kVanishes : Fate::kEndsWord;
    if (!drops_punctuation) return Fate::kStays;
    return is_apostrophe ? Fate::kStaysWithinWord : Fate::kEndsWord;
  }

  bool judges_words() const { return shortest_word > 1 || !stop_keys.empty(); }

  bool lowercase;
  bool keeps_newlines;
  bool drops_punctuation;
  bool drops_symbols;
  bool drops_digits;
  bool drops_non_ascii;
  std::optional<HtmlStripper> html;
  std::optional<Normalizer> normalizer;
  std::vector<CodePoint> unwanted;
  std::array<Fate, 0x80> ascii_fates{};
  // What the ASCII that stays or ends a word becomes; else zero.
  std::array<char, 0x100> plain_bytes{};
  WordSet stop_keys;
  size_t shortest_word = 1;
};

// A word without the punctuation around it.
std::string_view core_of(std::string_view word) {
  const auto is_letter = [](char at) { return (at | 0x20) >= 'a' && (at | 0x20) <= 'z'; };
  if (word.empty() || (is_letter(word.front()) && is_letter(word.back()))) return word;
  const auto is_edge = [](CodePoint code) { return kind_of(code) == kPunctuation; };
  for (size_t at = 0; !word.empty() && is_edge(next_character(word, at)); at = 0)
    word.remove_prefix(at);
  for (size_t at = word.size(); at > 0 && is_edge(previous_character(word, at));)
    word = word.substr(0, at);
  return word;
}

// The size of the terminal's code for a colour, if `text` begins with one.
size_t colour_code_size(std::string_view text) {
  if (!text.starts_with("\x1b[")) return 0;
  const size_t last = text.find_first_not_of("0123456789;", 2);
  return last != std::string_view::npos && (text[last] == 'm' || text[last] == 'K') ? last + 1 : 0;
}

// For one thread.
class Cleaner {
 public:
  explicit Cleaner(const Rules& rules) : rules_(rules), normalizer_(rules.normalizer) {}

  // The result lasts until the next call.
  std::string_view clean(std::string_view text) {
    if (rules_.html) {
      rules_.html->strip(text, stripped_);
      text = stripped_;
    }
    if (normalizer_) {
      normalizer_->normalize(text, normal_);
      text = normal_;
    }
    // Lower case takes half as many bytes again at most.
    if (const size_t most = text.size() + text.size() / 2 + 1; clean_.size() < most)
      clean_.resize(most);
    word_ = end_ = clean_.data();
    write_words(text);
    end_word(' ');
    return {clean_.data(), end_ == clean_.data() ? end_ : end_ - 1};
  }

 private:
  void write_words(std::string_view text) {
    const bool judges_words = rules_.judges_words();
    last_stayed_ = false;
    for (size_t at = 0; at < text.size();) {
      const size_t plain = judges_words ? copy_word(text.substr(at)) : copy_words(text.substr(at));
      if (plain > 0) last_stayed_ = end_ != word_;
      at += plain;
      if (at < text.size()) at = write_character(text, at);
    }
  }

  // These two copy what `plain_bytes` decides, and return how many bytes they have used.
  size_t copy_word(std::string_view text) {
    const char* plain = rules_.plain_bytes.data();
    char* const target = end_;
    size_t size = 0;
    for (char byte = 0;
         size < text.size() && (byte = plain[static_cast<uint8_t>(text[size])]) > ' ';)
      target[size++] = byte;
    end_ += size;
    return size;
  }

  // No branch depends on where words end, as it could not be predicted.
  size_t copy_words(std::string_view text) {
    const char* plain = rules_.plain_bytes.data();
    char* end = end_;
    bool follows_space = end_ == word_;
    size_t size = 0;
    for (; size < text.size(); ++size) {
      const char byte = plain[static_cast<uint8_t>(text[size])];
      if (byte == 0) break;
      *end = byte;
      end += 1 - (int{byte == ' '} & int{follows_space});
      follows_space = byte == ' ';
    }
    end_ = end;
    if (follows_space) word_ = end;
    return size;
  }

  // Returns where the next one begins.
  size_t write_character(std::string_view text, size_t start) {
    if (const size_t size = colour_code_size(text.substr(start))) return start + size;
    const auto byte = static_cast<uint8_t>(text[start]);
    size_t next = byte < 0x80 ? start + 1 : start;
    const Fate fate =
        byte < 0x80 ? rules_.ascii_fates[byte] : rules_.fate_of(next_character(text, next));
    last_stayed_ = fate == Fate::kStays || (fate == Fate::kJoins && last_stayed_) ||
                   (fate == Fate::kStaysWithinWord && last_stayed_ && letter_stays_at(text, next));
    if (last_stayed_) {
      keep(text, start, next);
    } else if (fate != Fate::kVanishes && fate != Fate::kJoins) {
      end_word(fate == Fate::kEndsLine ? '\n' : ' ');
    }
    return next;
  }

  bool letter_stays_at(std::string_view text, size_t at) const {
    if (at == text.size()) return false;
    const CodePoint code = next_character(text, at);
    return kind_of(code) == kLetter && rules_.fate_of(code) == Fate::kStays;
  }

  void keep(std::string_view text, size_t begin, size_t end) {
    word_is_ascii_ = false;
    std::string_view character = text.substr(begin, end - begin);
    if (rules_.lowercase) {
      scratch_.clear();
      append_lower_case(scratch_, text, begin);
      character = scratch_;
    }
    for (const char byte : character) *end_++ = byte;
  }

  // Each word that is kept has one separator after it.
  void end_word(char separator) {
    if (end_ != word_ && is_wanted({word_, end_})) {
      *end_++ = separator;
    } else {
      end_ = word_;
      if (separator == '\n' && end_ != clean_.data()) end_[-1] = separator;
    }
    word_ = end_;
    word_is_ascii_ = true;
  }

  bool is_wanted(std::string_view word) {
    if (!rules_.judges_words()) return true;
    word = core_of(word);
    if (const size_t shortest = rules_.shortest_word; shortest > 1) {
      if (word_is_ascii_ ? word.size() < shortest : !has_graphemes(word, shortest)) return false;
    }
    if (word_is_ascii_ ? !rules_.stop_keys.may_contain(word) : rules_.stop_keys.empty())
      return true;
    fold(word, scratch_);
    return !rules_.stop_keys.contains(scratch_);
  }

  const Rules& rules_;
  std::optional<Normalizer> normalizer_;
  std::string stripped_;
  std::string normal_;
  std::string clean_;
  std::string scratch_;
  char* word_ = nullptr;  // Where, in `clean_`, the word under way begins.
  char* end_ = nullptr;
  bool word_is_ascii_ = true;
  bool last_stayed_ = false;
};

Rules parse_rules(const Json& arguments) {
  Rules rules(arguments);
  // Stop words are cleaned as the text is, or those with accents or digits might never match.
  WordSet keys;
  Cleaner cleaner(rules);
  std::string key;
  for (const Json& word : arguments.at("stop_words").as_list()) {
    if (!is_utf8(word.as_string())) fail(ErrorKind::kValue, "a stop word is not UTF-8");
    fold(core_of(cleaner.clean(word.as_string())), key);
    keys.insert(key);
  }
  rules.stop_keys = std::move(keys);
  rules.shortest_word = std::max<int64_t>(1, arguments.at("min_word_length").as_int());
  return rules;
}

class CleanText final : public FieldOperator {
 public:
  explicit CleanText(const Json& arguments)
      : FieldOperator("CleanText", Fields(arguments)), rules_(parse_rules(arguments)) {}

 private:
  ColumnPtr transform(const ColumnPtr& values, Workspace& workspace) const override {
    const ArrayColumn& input = *values->as<ArrayColumn>();
    if (!is_string(input.dtype)) fail(ErrorKind::kType, "expected text, not ", describe(input));
    ArrayBuilder output(input.dtype, input.form, input.shapes, workspace);
    Arena arena(workspace, input.shapes.total_items() > 1 ? payload_bytes(input) : 0);
    Cleaner cleaner(rules_);
    for (size_t row = 0; row < input.rows; ++row) {
      auto* cleaned = output.row_as<std::string_view>(row);
      for (const std::string_view text : input.strings(row)) {
        if (!is_utf8(text)) fail_data("the text is not UTF-8: ", quote(text));
        *cleaned++ = arena.copy(cleaner.clean(text));
      }
    }
    arena.hand_over(output.column().owners);
    return output.finish();
  }

  const Rules rules_;
};

// field, lowercase, entities (null to leave HTML alone), normalize ("NFC", "NFKC" or null), remove,
// remove_characters (code points), stop_words, min_word_length, keep_newlines.
const Registration kCleanText("CleanText", construct<CleanText>);

}  // namespace
}  // namespace headrace::ops

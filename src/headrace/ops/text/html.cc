#include "headrace/ops/text/html.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "headrace/base/text.h"
#include "headrace/ops/text/unicode.h"

namespace headrace::ops {
namespace {

constexpr size_t kNone = std::string_view::npos;

constexpr auto kInlineTags = std::to_array<std::string_view>(
    {"a",    "abbr",   "b",      "bdi", "bdo", "big",  "cite", "code", "data", "del",  "dfn",
     "em",   "font",   "i",      "ins", "kbd", "mark", "nobr", "q",    "s",    "samp", "small",
     "span", "strike", "strong", "sub", "sup", "time", "tt",   "u",    "var",  "wbr"});

bool is_letter(char at) { return (at | 0x20) >= 'a' && (at | 0x20) <= 'z'; }
bool is_alphanumeric(char at) { return is_letter(at) || (at >= '0' && at <= '9'); }
bool is_space(char at) { return at == ' ' || (at >= '\t' && at <= '\r'); }

// Unlike rfind(), this takes many bytes at a time.
size_t find_last(std::string_view text, char wanted) {
  const void* found = text.empty() ? nullptr : memrchr(text.data(), wanted, text.size());
  return found == nullptr ? kNone : static_cast<const char*>(found) - text.data();
}

// Finds where markup ends. No search that fails is made twice.
class Markup {
 public:
  explicit Markup(std::string_view html) : html_(html), last_close_(find_last(html, '>')) {}

  // The end of the markup that the `<` at `open` begins, or kNone. Sets whether it parts words.
  size_t end_of(size_t open, bool& parts_words) {
    parts_words = false;
    if (last_close_ == kNone || last_close_ < open) return kNone;
    const std::string_view rest = html_.substr(open + 1);
    if (rest.starts_with("!--")) {
      const size_t close = comments_close_ ? html_.find("-->", open + 2) : kNone;
      comments_close_ = close != kNone;
      return comments_close_ ? close + 3 : kNone;
    }
    if ((rest[0] == '!' || rest[0] == '?') && is_letter(rest[1])) return html_.find('>', open) + 1;

    const bool closes = rest[0] == '/';
    const size_t after_name = read_name(open + (closes ? 2 : 1));
    if (after_name == kNone) return kNone;
    const size_t end = end_of_tag(after_name);
    parts_words = !std::ranges::binary_search(kInlineTags, name_);
    const bool has_code =
        !closes && html_[end - 2] != '/' && (name_ == "script" || name_ == "style");
    return has_code ? end_of_code(end) : end;
  }

 private:
  // There must be a `>` at or after `at`. An address in angle brackets is no name.
  size_t read_name(size_t at) {
    if (!is_letter(html_[at])) return kNone;
    name_.clear();
    for (; is_alphanumeric(html_[at]) || html_[at] == '-' || html_[at] == ':'; ++at)
      name_ += static_cast<char>(html_[at] | 0x20);
    return is_space(html_[at]) || html_[at] == '>' || html_.substr(at, 2) == "/>" ? at : kNone;
  }

  size_t end_of_tag(size_t from) {
    char before = ' ';
    for (size_t at = from; quotes_pair_up_ && at <= last_close_; ++at) {
      if (html_[at] == '>') return at + 1;
      if (before == '=' && (html_[at] == '"' || html_[at] == '\''))
        at = std::min(html_.find(html_[at], at + 1), last_close_);
      if (!is_space(html_[at])) before = html_[at];
    }
    quotes_pair_up_ = false;
    return html_.find('>', from) + 1;
  }

  // Where nothing closes it, the tag was only mentioned, and the text after it is no code.
  size_t end_of_code(size_t from) {
    const std::string wanted = name_;
    bool& is_never_closed = wanted == "script" ? script_is_never_closed_ : style_is_never_closed_;
    if (is_never_closed) return from;
    for (size_t at = from; (at = html_.find("</", at)) < last_close_; at += 2) {
      if (read_name(at + 2) != kNone && name_ == wanted) return html_.find('>', at) + 1;
    }
    is_never_closed = true;
    return from;
  }

  const std::string_view html_;
  const size_t last_close_;
  bool comments_close_ = true;
  bool quotes_pair_up_ = true;
  bool script_is_never_closed_ = false;
  bool style_is_never_closed_ = false;
  std::string name_;  // In lower case.
};

}  // namespace

void HtmlStripper::strip(std::string_view html, std::string& text) const {
  text.clear();
  Markup markup(html);
  size_t tag = html.find('<');
  size_t entity = html.find('&');
  for (size_t done = 0;;) {
    if (tag < done) tag = html.find('<', done);
    if (entity < done) entity = html.find('&', done);
    const size_t at = std::min(tag, entity);
    text += html.substr(done, at - done);
    if (at == kNone) return;
    size_t used = 0;  // Of what follows the `<` or `&`.
    if (at == entity) {
      const std::string_view rest = html.substr(at + 1);
      used = rest.starts_with('#') ? append_numbered(rest, text) : append_named(rest, text);
    } else {
      bool parts_words = false;
      if (const size_t end = markup.end_of(at, parts_words); end != kNone) used = end - at - 1;
      if (parts_words) text += '\n';
    }
    if (used == 0) text += html[at];
    done = at + 1 + used;
  }
}

// The longest name counts, since some need no semicolon.
size_t HtmlStripper::append_named(std::string_view rest, std::string& text) const {
  constexpr size_t kLongestName = 32;
  rest = rest.substr(0, kLongestName);
  size_t size = std::ranges::find_if_not(rest, is_alphanumeric) - rest.begin();
  if (rest.substr(size).starts_with(';')) ++size;
  for (; size > 0; --size) {
    const auto found = entities_.find(rest.substr(0, size));
    if (found == entities_.end()) continue;
    text += found->second;
    break;
  }
  return size;
}

size_t HtmlStripper::append_numbered(std::string_view rest, std::string& text) const {
  constexpr CodePoint kReplacement = 0xfffd;
  const bool is_hex = rest.starts_with("#x") || rest.starts_with("#X");
  uint32_t code = 0;  // Stays so if it overflows.
  const auto [end, error] = std::from_chars(rest.data() + (is_hex ? 2 : 1),
                                            rest.data() + rest.size(), code, is_hex ? 16 : 10);
  if (error == std::errc::invalid_argument) return 0;
  if (const auto found = entities_.find(concat("#", code)); found != entities_.end()) {
    text += found->second;
  } else {
    const bool is_valid = code > 0 && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
    append_utf8(text, is_valid ? static_cast<CodePoint>(code) : kReplacement);
  }
  const size_t used = end - rest.data();
  return rest.substr(used).starts_with(';') ? used + 1 : used;
}

}  // namespace headrace::ops

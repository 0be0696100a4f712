#pragma once

#include <map>
#include <string>
#include <string_view>

namespace headrace::ops {

// Takes the text out of HTML, or out of text that has some HTML in it, in linear time.
class HtmlStripper {
 public:
  // What stands for each name, such as "amp;" or "amp", and for each "#N" that is not character N.
  using Entities = std::map<std::string, std::string, std::less<>>;

  explicit HtmlStripper(Entities entities) : entities_(std::move(entities)) {}

  // Drops tags, comments, scripts and styles, and spells out entities. A tag leaves a newline
  // unless it only styles its text. A `<` that opens no whole tag stays.
  void strip(std::string_view html, std::string& text) const;

 private:
  // These take what follows "&" or "&#", and return how many of its bytes they have used.
  size_t append_named(std::string_view rest, std::string& text) const;
  size_t append_numbered(std::string_view rest, std::string& text) const;

  Entities entities_;
};

}  // namespace headrace::ops

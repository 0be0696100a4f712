// The input is text. Cleaned, it must be UTF-8 with single spaces between its words.

#include "fuzz.h"
#include "headrace/ops/registry.h"

namespace headrace {
namespace {

ElementStagePtr cleaner(bool is_harsh) {
  const Json::List kinds = {"punctuation", "symbols", "digits", "accents"};
  return make_operator(
      "CleanText",
      Json::Dict{{"lowercase", true},
                 {"entities", Json::Dict{{"amp;", "&"}, {"not", "\u00ac"}, {"#128", "\u20ac"}}},
                 {"normalize", is_harsh ? "NFKC" : "NFC"},
                 {"remove", is_harsh ? kinds : Json::List()},
                 {"remove_characters", Json::List()},
                 {"stop_words", Json::List{Json("the")}},
                 {"min_word_length", is_harsh ? 3 : 1},
                 {"keep_newlines", is_harsh}});
}

}  // namespace

void fuzz(std::string_view input) {
  static const ElementStagePtr kCleaners[] = {cleaner(false), cleaner(true)};
  for (const ElementStagePtr& stage : kCleaners) {
    Workspace workspace;
    const Block block = stage->apply(bytes_column({std::string(input)}), {}, workspace);
    const std::string_view text = expect_array(*block.values).strings(0)[0];
    require(is_utf8(text) && text.find("  ") == std::string_view::npos);
    require(!text.starts_with(' ') && !text.ends_with(' '));
  }
}

}  // namespace headrace

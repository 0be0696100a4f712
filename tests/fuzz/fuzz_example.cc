// The input is a serialized Example or SequenceExample.

#include "fuzz.h"
#include "headrace/ops/registry.h"

namespace headrace {
namespace {

std::vector<ElementStagePtr> make_parsers() {
  const Json exact = Json::Dict{{"i", feature("int64", {-1})},
                                {"f", feature("float32", {-1})},
                                {"b", feature("bytes", {-1})}};
  const Json converted = Json::Dict{{"i", feature("int8", {2}, "\x01")},
                                    {"f", feature("float16", {-1, 2}, "ab")},
                                    {"b", feature("str", {-1}, Json::List{"none"})}};
  const Json none = Json::Dict{};
  std::vector<ElementStagePtr> parsers;
  for (const Json& features : {Json(), exact, converted}) {
    parsers.push_back(make_operator("ParseExample", Json::Dict{{"features", features}}));
    parsers.push_back(make_operator(
        "ParseSequenceExample", Json::Dict{{"context", features.is_null() ? exact : none},
                                           {"sequences", features.is_null() ? none : features}}));
  }
  return parsers;
}

}  // namespace

void fuzz(std::string_view input) {
  static const std::vector<ElementStagePtr> parsers = make_parsers();
  for (const ElementStagePtr& parser : parsers) parse_alone_and_together(*parser, input);
}

}  // namespace headrace

// The input is a serialized Example or SequenceExample.

#include "fuzz.h"
#include "headrace/ops/registry.h"
#include "headrace/plan/run_stage.h"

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

Strings parsed(const ElementStage& parser, const Strings& records) {
  Workspace workspace;
  const Block block = run_element_stage(parser, {bytes_column(records), {}}, {}, workspace);
  for (const Gap& gap : block.gaps) {
    try {
      rethrow(*gap.failure);
    } catch (const DataError&) {
      // Any other error escapes.
    }
  }
  return show(block);
}

}  // namespace

// A record's result must not depend on the others in its block.
void fuzz(std::string_view input) {
  static const std::vector<ElementStagePtr> parsers = make_parsers();
  const std::string record(input);
  for (const ElementStagePtr& parser : parsers) {
    const std::string alone = parsed(*parser, {record}).at(0);
    const Strings together = parsed(*parser, {record, "", record});
    require(together.at(0) == alone && together.at(2) == alone);
  }
}

}  // namespace headrace

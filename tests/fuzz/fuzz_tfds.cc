// The input is a serialized Example whose strings hold TFDS's encoded tensors or images.

#include "fuzz.h"
#include "headrace/ops/registry.h"

namespace headrace {
namespace {

struct Layout {
  const char* encoding;
  const char* dtype;
  Json::List shape;
  bool has_stored_shape = false;
};

std::vector<ElementStagePtr> make_parsers() {
  const std::vector<Layout> layouts = {
      {"bytes", "int16", {-1, 2}},      {"bytes", "uint8", {-1, -1}, true},
      {"zlib", "int16", {2}},           {"zlib", "int16", {-1}},
      {"zlib", "int8", {-1, -1}, true}, {"image", "uint8", {-1, -1, 2}},
      {"image", "uint16", {-1, -1, 3}}, {"image", "float32", {-1, -1, 1}}};
  std::vector<ElementStagePtr> parsers;
  for (const auto& [encoding, dtype, shape, has_stored_shape] : layouts) {
    Json::Dict stored = {{"b", feature("bytes", {-1})}};
    if (has_stored_shape) stored.emplace_back("i", feature("int64", {-1, 2}));
    for (const bool is_flat : {false, true}) {
      const Json codec =
          Json::Dict{{"encoding", encoding}, {"dtype", dtype}, {"shape", shape}, {"flat", is_flat}};
      const Json leaf = Json::Dict{
          {"path", Json::List{"x"}}, {"is_single", false}, {"stored", stored}, {"codec", codec}};
      parsers.push_back(make_operator("ParseTfds", Json::Dict{{"leaves", Json::List{leaf}}}));
    }
  }
  return parsers;
}

}  // namespace

void fuzz(std::string_view input) {
  static const std::vector<ElementStagePtr> parsers = make_parsers();
  for (const ElementStagePtr& parser : parsers) parse_alone_and_together(*parser, input);
}

}  // namespace headrace

#include <algorithm>

#include "headrace/ops/field_operator.h"
#include "headrace/ops/record/feature.h"
#include "headrace/ops/record/tfds_codec.h"
#include "headrace/ops/registry.h"
#include "headrace/plan/random_stage.h"

namespace headrace::ops {
namespace {

// One array of the result.
struct Leaf {
  explicit Leaf(const Json& description) : path(parse_keys(&description.at("path"))) {
    stored = FeatureSet::parse(description.at("stored")).specs();
    if (path.empty() || stored.empty()) fail(ErrorKind::kValue, "a leaf needs a path and a key");
    if (const Json* given = description.find("codec")) {
      try {
        codec.emplace(*given);
      } catch (const Error& error) {
        fail(error.kind(), "feature ", quote(stored[0].key()), ": ", error.what());
      }
    }
    is_single = description.at("is_single").as_bool();
  }

  std::vector<std::string> path;
  std::vector<FeatureSpec> stored;  // The values, then perhaps their shapes.
  std::optional<TfdsCodec> codec;
  bool is_single;  // In no sequence.
};

FeatureSet stored_features(const std::vector<Leaf>& leaves) {
  std::vector<FeatureSpec> specs;
  for (const Leaf& leaf : leaves) specs.insert(specs.end(), leaf.stored.begin(), leaf.stored.end());
  return FeatureSet(std::move(specs));
}

// The leaves of one dict are neighbours, so the dict on a leaf's path is the last field or is new.
void place(DictColumn& root, const std::vector<std::string>& path, ColumnPtr values) {
  DictColumn* dict = &root;
  for (const std::string& key : std::span(path).first(path.size() - 1)) {
    if (dict->fields.empty() || dict->fields.back().key != key)
      dict->fields.push_back({key, std::make_shared<DictColumn>(root.rows)});
    dict = const_cast<DictColumn*>(&expect_dict(*dict->fields.back().values));
  }
  dict->fields.push_back({path.back(), std::move(values)});
}

// A parser that leaves an image encoded, and the run of image operators that decodes it.
class ParseThenDecode final : public RandomStage {
 public:
  ParseThenDecode(ElementStagePtr parser, ElementStagePtr decoder)
      : RandomStage(parser->name() + "+" + decoder->name()),
        parser_(std::move(parser)),
        decoder_(std::move(decoder)) {
    meter().detail = parser_->meter().detail + "; the image is " + decoder_->meter().detail;
  }

  Block apply(const ColumnPtr& input, PositionSpan positions, Workspace& workspace) const override {
    return decoder_->apply(parser_->apply(input, positions, workspace).values, positions,
                           workspace);
  }

  ElementStagePtr fused_with(const ElementStage& next) const override {
    ElementStagePtr longer = decoder_->fused_with(next);
    return longer ? std::make_shared<ParseThenDecode>(parser_, std::move(longer)) : nullptr;
  }

  ElementStagePtr narrowed(NeededFields& needed) const override {
    const ElementStagePtr decoder = decoder_->narrowed(needed);
    const ElementStagePtr parser = parser_->narrowed(needed);
    if (!parser && !decoder) return nullptr;
    return std::make_shared<ParseThenDecode>(parser ? parser : parser_,
                                             decoder ? decoder : decoder_);
  }

  size_t random_steps() const override {
    return dynamic_cast<const RandomStage&>(*decoder_).random_steps();
  }

 private:
  const ElementStagePtr parser_;
  const ElementStagePtr decoder_;
};

class ParseTfds final : public ElementStage {
 public:
  explicit ParseTfds(std::vector<Leaf> leaves)
      : ElementStage("ParseTfds"), leaves_(std::move(leaves)), features_(stored_features(leaves_)) {
    meter().detail = top_keys(leaves_);
  }

  Block apply(const ColumnPtr& input, PositionSpan /*positions*/,
              Workspace& workspace) const override {
    DictColumn parsed(input->rows);
    parse_features(features_, input, parsed, workspace);
    const auto output = std::make_shared<DictColumn>(input->rows);
    std::span<const DictColumn::Field> rest = parsed.fields;
    for (const Leaf& leaf : leaves_) {
      place(*output, leaf.path, decode(leaf, rest.first(leaf.stored.size()), workspace));
      rest = rest.subspan(leaf.stored.size());
    }
    return {output, {}};
  }

  // An operator on an image takes over its decoding, and so decodes only what it keeps.
  ElementStagePtr fused_with(const ElementStage& next) const override {
    for (size_t i = 0; i < leaves_.size(); ++i) {
      const Leaf& leaf = leaves_[i];
      const auto mode = leaf.codec ? leaf.codec->image_mode() : std::nullopt;
      if (!mode || !leaf.is_single || leaf.path.size() > 1) continue;
      const Json::Dict arguments = {{"field", Json::List{leaf.path[0]}},
                                    {"mode", std::string(image::mode_name(*mode))},
                                    {"apply_exif", false},
                                    {"min_size", 0}};
      ElementStagePtr decoder = make_operator("DecodeImage", arguments)->fused_with(next);
      if (!decoder) continue;
      std::vector<Leaf> leaves = leaves_;
      leaves[i].codec.reset();
      return std::make_shared<ParseThenDecode>(std::make_shared<ParseTfds>(std::move(leaves)),
                                               std::move(decoder));
    }
    return nullptr;
  }

  ElementStagePtr narrowed(NeededFields& needed) const override {
    const NeededFields wanted = std::exchange(needed, std::nullopt);
    if (!wanted) return nullptr;
    std::vector<Leaf> kept;
    std::vector<Leaf> unused;
    for (const Leaf& leaf : leaves_)
      (wanted->contains(leaf.path[0]) ? kept : unused).push_back(leaf);
    if (unused.empty()) return nullptr;
    const auto narrow = std::make_shared<ParseTfds>(std::move(kept));
    narrow->meter().detail += "; never parses the unused " + top_keys(unused);
    return narrow;
  }

 private:
  static std::string top_keys(const std::vector<Leaf>& leaves) {
    std::string text;
    for (size_t i = 0; i < leaves.size(); ++i) {
      if (i > 0 && leaves[i].path[0] == leaves[i - 1].path[0]) continue;
      text += (i > 0 ? ", " : "") + leaves[i].path[0];
    }
    return text;
  }

  static ColumnPtr decode(const Leaf& leaf, std::span<const DictColumn::Field> stored,
                          Workspace& workspace) {
    if (!leaf.codec) return stored[0].values;
    const ArrayColumn* shapes = stored.size() > 1 ? &expect_array(*stored[1].values) : nullptr;
    try {
      return leaf.codec->decode(expect_array(*stored[0].values), shapes, workspace);
    } catch (const DataError& error) {
      fail_data("feature ", quote(stored[0].key), ": ", error.cause());
    }
  }

  const std::vector<Leaf> leaves_;
  const FeatureSet features_;
};

// leaves, depth first: each a dict of "path", "stored" (a dict of FeatureSpec), "is_single" and,
// for strings that hold arrays, "codec" (see TfdsCodec).
const Registration kParseTfds("ParseTfds", [](const Json& arguments) -> ElementStagePtr {
  const Json::List& leaves = arguments.at("leaves").as_list();
  return std::make_shared<ParseTfds>(std::vector<Leaf>(leaves.begin(), leaves.end()));
});

}  // namespace
}  // namespace headrace::ops

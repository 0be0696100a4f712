#include <map>

#include "headrace/data/gather.h"
#include "headrace/ops/record/feature.h"
#include "headrace/ops/registry.h"

namespace headrace::ops {
namespace {

using example::ListKind;

class ParseExample final : public ElementStage {
 public:
  explicit ParseExample(FeatureSet features)
      : ElementStage("ParseExample"), features_(std::move(features)) {
    for (const FeatureSpec& spec : features_.specs())
      meter().detail += (meter().detail.empty() ? "" : ", ") + spec.key();
  }

  Block apply(const ColumnPtr& input, PositionSpan /*positions*/,
              Workspace& workspace) const override {
    const auto output = std::make_shared<DictColumn>(input->rows);
    parse_features(features_, input, *output, workspace);
    return {output, {}};
  }

  ElementStagePtr narrowed(NeededFields& needed) const override {
    const NeededFields wanted = std::exchange(needed, std::nullopt);
    if (!wanted) return nullptr;
    std::vector<FeatureSpec> kept;
    std::string skipped;
    for (const FeatureSpec& spec : features_.specs()) {
      if (wanted->contains(spec.key())) {
        kept.push_back(spec);
      } else {
        skipped += (skipped.empty() ? "; never parses the unused " : ", ") + spec.key();
      }
    }
    // The error for an unknown key should list every feature.
    if (skipped.empty() || kept.size() < wanted->size()) return nullptr;
    const auto narrow = std::make_shared<ParseExample>(FeatureSet(std::move(kept)));
    narrow->meter().detail += skipped;
    return narrow;
  }

 private:
  const FeatureSet features_;
};

// Takes each record's own features, by sorted key.
class ParseAnyExample final : public ElementStage {
 public:
  explicit ParseAnyExample(NeededFields wanted)
      : ElementStage("ParseExample"), wanted_(std::move(wanted)) {
    meter().detail = wanted_ ? "only the features in use" : "every feature";
  }

  // Records in a row that have the same features are parsed together.
  Block apply(const ColumnPtr& input, PositionSpan /*positions*/,
              Workspace& workspace) const override {
    const std::vector<std::string_view> records = serialized_records(*input);
    Arena arena(workspace);
    BlockBuilder builder;
    Layout layout = layout_of(records[0], arena);
    for (size_t end = 1; end <= records.size(); ++end) {
      Layout next = end < records.size() ? layout_of(records[end], arena) : Layout();
      if (end < records.size() && next == layout) continue;
      const size_t count = end - builder.size();
      builder.append_rows(parse(layout, slice(input, builder.size(), count), workspace), 0, count);
      layout = std::move(next);
    }
    return builder.finish();
  }

  ElementStagePtr narrowed(NeededFields& needed) const override {
    NeededFields wanted = std::exchange(needed, std::nullopt);
    if (!wanted || wanted == wanted_) return nullptr;
    return std::make_shared<ParseAnyExample>(std::move(wanted));
  }

 private:
  using Layout = std::map<std::string_view, ListKind>;

  Layout layout_of(std::string_view record, Arena& arena) const {
    Layout layout;
    example::for_each_entry(record, example::Map::kFeatures, arena, [&](auto key, auto value) {
      if (!wanted_ || wanted_->contains(std::string(key)))
        layout[key] = example::ValueList(value, arena).kind();
    });
    std::erase_if(layout, [](const auto& entry) { return entry.second == ListKind::kAbsent; });
    return layout;
  }

  static ColumnPtr parse(const Layout& layout, const ColumnPtr& records, Workspace& workspace) {
    std::vector<FeatureSpec> specs;
    for (const auto& [key, kind] : layout) {
      if (!is_utf8(key)) fail_data("the feature name ", quote(key), " is not valid UTF-8");
      specs.emplace_back(std::string(key), kind);
    }
    const auto output = std::make_shared<DictColumn>(records->rows);
    parse_features(FeatureSet(std::move(specs)), records, *output, workspace);
    return output;
  }

  const NeededFields wanted_;
};

// features: a dict of FeatureSpec, or null for all.
const Registration kParseExample("ParseExample", [](const Json& arguments) -> ElementStagePtr {
  const Json& features = arguments.at("features");
  if (features.is_null()) return std::make_shared<ParseAnyExample>(std::nullopt);
  return std::make_shared<ParseExample>(FeatureSet::parse(features));
});

}  // namespace
}  // namespace headrace::ops

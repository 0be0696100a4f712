#include "headrace/ops/record/feature.h"
#include "headrace/ops/registry.h"

namespace headrace::ops {
namespace {

// Gives one dict, with the context's features and then the sequences.
class ParseSequenceExample final : public ElementStage {
 public:
  explicit ParseSequenceExample(const Json& arguments)
      : ElementStage("ParseSequenceExample"),
        context_(FeatureSet::parse(arguments.at("context"))),
        sequences_(FeatureSet::parse(arguments.at("sequences"))) {
    for (const FeatureSpec& spec : sequences_.specs()) {
      if (context_.find(spec.key()) < context_.specs().size()) {
        fail(ErrorKind::kValue, quote(spec.key()), " names both a context feature and a sequence");
      }
    }
  }

  Block apply(const ColumnPtr& input, PositionSpan /*positions*/,
              Workspace& workspace) const override {
    const auto output = std::make_shared<DictColumn>(input->rows);
    parse_features(context_, input, *output, workspace);

    const std::vector<std::string_view> records = serialized_records(*input);
    const std::vector<FeatureSpec>& specs = sequences_.specs();
    const size_t rows = records.size();
    std::vector<std::vector<example::ValueList>> sequences(specs.size() * rows);
    Arena arena(workspace);
    for (size_t row = 0; row < rows; ++row) {
      example::for_each_entry(
          records[row], example::Map::kFeatureLists, arena, [&](auto key, auto value) {
            const size_t feature = sequences_.find(key);
            if (feature == specs.size()) return;
            std::vector<example::ValueList>& steps = sequences[feature * rows + row];
            steps.clear();
            for (ProtoReader step(value, example::kSubject); step.next();) {
              if (step.is(1, kDelimited)) steps.emplace_back(step.payload(), arena);
            }
          });
    }
    Owners merged;
    arena.hand_over(merged);
    for (size_t feature = 0; feature < specs.size(); ++feature) {
      const auto column = specs[feature].to_sequence_column(
          std::span(sequences).subspan(feature * rows, rows), workspace);
      keep_alive(*column, input, merged);
      output->fields.push_back({specs[feature].key(), column});
    }
    return {output, {}};
  }

 private:
  const FeatureSet context_;
  const FeatureSet sequences_;
};

// context, sequences: dicts of FeatureSpec.
const Registration kParseSequenceExample("ParseSequenceExample", construct<ParseSequenceExample>);

}  // namespace
}  // namespace headrace::ops

#include "headrace/ops/value_operator.h"

#include <algorithm>
#include <utility>

namespace headrace::ops {
namespace {

class ValueStage final : public ElementStage {
 public:
  // The kernels that one field passes through, while it is in the cache.
  using Chain = std::vector<ValueKernelPtr>;

  ValueStage(std::string_view kind, Fields fields, std::vector<Chain> chains)
      : ElementStage(fields.label(kind)),
        kind_(kind),
        fields_(std::move(fields)),
        chains_(std::move(chains)) {}

  Block apply(const ColumnPtr& input, PositionSpan /*positions*/,
              Workspace& workspace) const override {
    if (chains_.empty()) return {input, {}};
    const auto each = [&](ColumnPtr column, size_t field) {
      for (const ValueKernelPtr& kernel : chains_[field]) column = kernel->apply(column, workspace);
      return column;
    };
    return {fields_.apply_to_any(input, workspace, each), {}};
  }

  ElementStagePtr fused_with(const ElementStage& next) const override {
    const auto* other = dynamic_cast<const ValueStage*>(&next);
    if (other == nullptr || !other->fields_.in_place() || other->fields_.from != fields_.to ||
        other->chains_.size() != chains_.size()) {
      return nullptr;
    }
    std::vector<Chain> chains = chains_;
    for (size_t i = 0; i < chains.size(); ++i)
      chains[i].insert(chains[i].end(), other->chains_[i].begin(), other->chains_[i].end());
    const auto fused =
        std::make_shared<ValueStage>(concat(kind_, "+", other->kind_), fields_, std::move(chains));
    fused->meter().detail = "fused, a field at a time";
    return fused;
  }

  ElementStagePtr narrowed(NeededFields& needed) const override {
    if (chains_.empty()) return nullptr;
    const auto is_needed = [&](const std::string& key) { return needed->contains(key); };
    if (!needed || fields_.from.empty() || std::ranges::all_of(fields_.to, is_needed)) {
      fields_.narrow(needed);
      return nullptr;
    }
    Fields fields = fields_;
    fields.from.clear();
    fields.to.clear();
    std::vector<Chain> chains;
    for (size_t i = 0; i < chains_.size(); ++i) {
      if (!is_needed(fields_.to[i])) continue;
      fields.from.push_back(fields_.from[i]);
      fields.to.push_back(fields_.to[i]);
      chains.push_back(chains_[i]);
    }
    if (!chains.empty()) fields.narrow(needed);
    const size_t left_out = chains_.size() - chains.size();
    const auto fewer = std::make_shared<ValueStage>(kind_, std::move(fields), std::move(chains));
    fewer->meter().detail = concat("skips ", left_out, " of ", chains_.size(), " fields as unused");
    return fewer;
  }

 private:
  const std::string kind_;
  const Fields fields_;
  const std::vector<Chain> chains_;  // None if no field is needed.
};

}  // namespace

ColumnPtr ValueKernel::apply(const ColumnPtr& column, Workspace& workspace) const {
  const auto each = [&](const ColumnPtr& values, const uint8_t* present) {
    return transform(values, present, workspace);
  };
  return map_values(column, each, made_type());
}

ElementStagePtr make_value_stage(std::string_view kind, Fields fields,
                                 std::vector<ValueKernelPtr> kernels) {
  std::vector<ValueStage::Chain> chains(std::max<size_t>(1, fields.from.size()));
  if (kernels.size() != 1 && kernels.size() != chains.size())
    fail(ErrorKind::kValue, kind, " has ", chains.size(), " fields, not ", kernels.size());
  for (size_t i = 0; i < chains.size(); ++i) chains[i] = {kernels[i % kernels.size()]};
  return std::make_shared<ValueStage>(kind, std::move(fields), std::move(chains));
}

ColumnPtr packed(const ColumnPtr& values, Workspace& workspace) {
  const ArrayColumn& array = expect_array(*values);
  const size_t alignment = std::min(item_size(array.dtype), alignof(uint64_t));
  const bool is_packed = array.dense() && reinterpret_cast<uintptr_t>(array.data) % alignment == 0;
  return is_packed ? values : compact(values, workspace);
}

}  // namespace headrace::ops

#include <map>
#include <set>

#include "headrace/ops/field_finder.h"
#include "headrace/ops/registry.h"

namespace headrace::ops {
namespace {

class Select final : public ElementStage {
 public:
  explicit Select(const Json& arguments) : ElementStage("Select") {
    std::set<std::string> seen;
    for (const Json& key : arguments.at("keys").as_list()) {
      if (!seen.insert(key.as_string()).second) continue;
      meter().detail += (keys_.empty() ? "" : ", ") + key.as_string();
      keys_.push_back(key.as_string());
    }
  }

  Block apply(const ColumnPtr& input, PositionSpan /*positions*/,
              Workspace& /*workspace*/) const override {
    const DictColumn& dict = expect_dict(*input);
    const auto output = std::make_shared<DictColumn>(dict.rows);
    output->fields.reserve(keys_.size());
    FieldFinder finder;
    for (const std::string& key : keys_) output->fields.push_back({key, finder.at(dict, key)});
    return {output, {}};
  }

  ElementStagePtr narrowed(NeededFields& needed) const override {
    needed.emplace(keys_.begin(), keys_.end());
    return nullptr;
  }

 private:
  std::vector<std::string> keys_;
};

class Rename final : public ElementStage {
 public:
  explicit Rename(const Json& arguments) : ElementStage("Rename") {
    for (const auto& [from, to] : arguments.at("mapping").as_dict()) {
      meter().detail += concat(mapping_.empty() ? "" : ", ", from, " -> ", to.as_string());
      mapping_[from] = to.as_string();
    }
  }

  Block apply(const ColumnPtr& input, PositionSpan /*positions*/,
              Workspace& /*workspace*/) const override {
    const DictColumn& dict = expect_dict(*input);
    for (const auto& entry : mapping_) dict.at(entry.first);
    const auto output = std::make_shared<DictColumn>(dict.rows);
    for (const DictColumn::Field& field : dict.fields) {
      const auto renamed = mapping_.find(field.key);
      const std::string& key = renamed == mapping_.end() ? field.key : renamed->second;
      if (output->find(key) != nullptr)
        fail(ErrorKind::kValue, "renaming would give two fields the key ", quote(key));
      output->fields.push_back({key, field.values});
    }
    return {output, {}};
  }

  // A clash of a new key with an unused one goes unnoticed, as do that field's other faults.
  ElementStagePtr narrowed(NeededFields& needed) const override {
    if (!needed) return nullptr;
    for (const auto& entry : mapping_) needed->erase(entry.second);
    for (const auto& entry : mapping_) needed->insert(entry.first);
    return nullptr;
  }

 private:
  std::map<std::string, std::string> mapping_;
};

// keys: a list.
const Registration kSelect("Select", construct<Select>);

// mapping: a dict of old key to new.
const Registration kRename("Rename", construct<Rename>);

}  // namespace
}  // namespace headrace::ops

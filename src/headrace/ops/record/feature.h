#pragma once

#include <string>
#include <vector>

#include "headrace/base/json.h"
#include "headrace/data/column.h"
#include "headrace/formats/example.h"

namespace headrace::ops {

// How one feature of an Example becomes an array.
class FeatureSpec {
 public:
  // From a dict of "dtype", "shape" and optionally "default": a list of strings or, for numbers,
  // the bytes of their array. With "default_is_scalar" its one item fills any shape. With
  // "optional", a feature that is absent or empty is missing.
  FeatureSpec(std::string key, const Json& description);

  // All of a feature's values, in the type that they are stored in.
  FeatureSpec(std::string key, example::ListKind kind);

  const std::string& key() const { return key_; }

  // One row for each list. The result borrows from the records; see keep_alive().
  std::shared_ptr<ArrayColumn> to_column(std::span<const example::ValueList> lists,
                                         Workspace& workspace) const;

  // For with_presence().
  std::vector<uint8_t> presence(std::span<const example::ValueList> lists) const;

  // One row for each sequence, with an axis in front for its steps. Shorter steps are padded with a
  // scalar default.
  std::shared_ptr<ArrayColumn> to_sequence_column(
      std::span<const std::vector<example::ValueList>> sequences, Workspace& workspace) const;

 private:
  struct Default {
    Json given;
    std::string items;
    bool is_scalar = false;
  };

  bool is_missing(const example::ValueList& list) const {
    return is_optional_ && list.count() == 0;
  }
  size_t item_count_of(const example::ValueList& list) const;
  void fit(size_t count, Shape& shape) const;
  void write(const example::ValueList& list, size_t count, char* target) const;
  template <class Stored>
  void write_converted(const example::ValueList& list, DType stored, char* target) const;
  std::shared_ptr<ArrayColumn> finish(ArrayBuilder& builder) const;

  std::string key_;
  DType dtype_;
  example::ListKind kind_;
  Shape pattern_;
  bool has_free_length_;
  bool is_optional_ = false;
  size_t fixed_count_ = 0;
  std::shared_ptr<const Default> default_;
};

// Features in the order of the result, with a quick way from key to place.
class FeatureSet {
 public:
  FeatureSet() = default;
  explicit FeatureSet(std::vector<FeatureSpec> specs);
  static FeatureSet parse(const Json& descriptions);

  const std::vector<FeatureSpec>& specs() const { return specs_; }

  // The feature's place, or specs().size().
  size_t find(std::string_view key) const;

 private:
  std::vector<FeatureSpec> specs_;
  std::vector<size_t> by_key_;
};

// Adds the features of each record's `kFeatures` map to `output`.
void parse_features(const FeatureSet& features, const ColumnPtr& records, DictColumn& output,
                    Workspace& workspace);

// The rows of a column of serialized records; a TypeError for anything else.
std::vector<std::string_view> serialized_records(const Column& column);

// Makes a column of strings keep the records and the arena that it points into.
void keep_alive(ArrayColumn& column, const ColumnPtr& records, const Owners& merged);

}  // namespace headrace::ops

#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "headrace/data/missing.h"
#include "headrace/plan/stream.h"

// What the packers share. Each decides in order where an example goes, which moves no data, and
// then has many rows written at once.
namespace headrace::packing {

struct Feature {
  std::string key;
  size_t capacity = 0;
  size_t alignment = 1;
  bool is_meta = false;     // Never cut.
  bool is_listed = false;   // Takes no room: the host makes a list of each row's values.
  bool is_on_host = false;  // The host writes it, whatever its type.
  ColumnPtr padding;        // One number, or null for zeros.
  ColumnPtr first_token;    // One number that replaces the start of each piece, or null.
};

// One field of a packed row.
struct Output {
  enum class Part : uint8_t { kValues, kSegmentIds, kPositions };

  std::string key;
  size_t feature = 0;
  Part part = Part::kValues;
};

// One example's value of one feature. It borrows its column, which is never mixed.
struct Value {
  const ArrayColumn* array() const { return column->as<ArrayColumn>(); }
  ShapeView shape() const { return array() != nullptr ? array()->shapes[row] : host_shape; }
  bool is_scalar() const { return shape().empty(); }
  ShapeView token_shape() const { return shape().subspan(is_scalar() ? 0 : 1); }

  const Column* column = nullptr;
  size_t row = 0;
  size_t length = 0;  // A scalar's is 1.
  Shape host_shape;   // Of what is no array to the engine.
};

// The tokens offset..offset + count of a value, which lie in their row from `start` on.
struct Piece {
  Value value;
  size_t offset;
  size_t count;
  size_t start;
};

struct Row {
  size_t segments() const { return owners.size(); }

  // Keeps its memory for the next use.
  void clear() {
    pieces.clear();
    owners.clear();
    first = {};
  }

  std::vector<Piece> pieces;      // For each segment, one for each feature.
  std::vector<ColumnPtr> owners;  // For each segment.
  Checkpoint first;               // The place of its first example.
};

using Rows = std::span<const Row* const>;

// Deals with the host's objects: lists, and arrays of types that the engine lacks.
class HostValues {
 public:
  virtual ~HostValues() = default;

  // The features of an element that is no plain dict, as a dict of one row.
  virtual ColumnPtr features_of(const Column& elements, size_t row) const = 0;
  virtual Shape shape_of(const Value& value) const = 0;

  // One feature's values for each of `rows`, of the type of `model`.
  virtual ColumnPtr write(size_t feature, const Value& model, Rows rows) const = 0;

  // What write() made, as arrays where that can be done.
  virtual ColumnPtr as_arrays(const ColumnPtr& written) const = 0;
};

struct Format {
  bool host_writes(size_t feature, const Value& model) const {
    const ArrayColumn* array = model.array();
    return host && (features[feature].is_on_host || array == nullptr || is_string(array->dtype));
  }

  Venue venue() const { return host ? Venue::kHost : Venue::kNative; }

  std::vector<Feature> features;
  std::vector<Output> outputs;
  std::shared_ptr<const HostValues> host;  // Null in a native plan.
  bool widens_bools = false;               // A model that is the host's bool gives int64.
};

}  // namespace headrace::packing

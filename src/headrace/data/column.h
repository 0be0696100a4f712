#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/base/buffer.h"
#include "headrace/base/workspace.h"
#include "headrace/data/dtype.h"
#include "headrace/data/shape.h"

namespace headrace {

struct Column;
using ColumnPtr = std::shared_ptr<const Column>;

// One value for each of some elements: a row each, and at least one. A column is filled in, then
// shared as const; it keeps alive all the memory that it points to.
struct Column {
  enum class Kind : uint8_t { kArray, kDict, kForeign, kMixed, kJson, kOptional };

  // Null if the column is of another kind.
  template <class T>
  const T* as() const {
    return kind == T::kKind ? static_cast<const T*>(this) : nullptr;
  }

  Kind kind;
  size_t rows;

 protected:
  Column(Kind column_kind, size_t row_count) : kind(column_kind), rows(row_count) {}
};

// What the host makes of an array's row.
enum class Form : uint8_t {
  kArray,       // An ndarray. Strings are objects in it.
  kTextArray,   // An ndarray of fixed-width strings, which is what stacking strings gives.
  kScalar,      // A NumPy scalar, bytes or str.
  kHostScalar,  // An int, a float or a bool.
};

// Arrays of one dtype and rank. Rows are C-contiguous, but may be unaligned.
struct ArrayColumn : Column {
  static constexpr Kind kKind = Kind::kArray;

  ArrayColumn(DType item_type, Form row_form, RowShapes row_shapes);

  // Whether the rows are of one shape and lie back to back from `data`.
  bool dense() const { return starts.empty(); }
  size_t row_bytes(size_t row) const { return shapes.items(row) * item_size(dtype); }
  const char* row(size_t row) const { return dense() ? data + row * row_bytes(0) : starts[row]; }

  std::span<const std::string_view> strings(size_t index) const {
    return {reinterpret_cast<const std::string_view*>(row(index)), shapes.items(index)};
  }

  DType dtype;
  Form form;
  RowShapes shapes;
  const char* data = nullptr;
  std::vector<const char*> starts;
  // Set if the rows lie in this buffer and nothing else will read them, so that the host may be
  // lent them to write on.
  BufferPtr lendable;
  Owners owners;
  // The host's objects that the rows were read from; it gets them back if no stage replaces them.
  ColumnPtr original;
};

// Arrays of which at least one is missing, which the host sees as None. See data/missing.h.
struct OptionalColumn : Column {
  static constexpr Kind kKind = Kind::kOptional;

  explicit OptionalColumn(size_t row_count) : Column(kKind, row_count) {}

  // An ArrayColumn in which a missing row holds a placeholder, which is readable but means nothing.
  // Null if no row is present or typed.
  ColumnPtr values;
  std::vector<uint8_t> present;  // 1 or 0 for each row.
  // Whether a schema gives the missing rows the type and shape of their placeholders. If not, they
  // just happen to lie in a block with these scalars, and no result may depend on that.
  bool typed = false;
};

// Dicts with the same keys in the same order.
struct DictColumn : Column {
  static constexpr Kind kKind = Kind::kDict;

  struct Field {
    std::string key;
    ColumnPtr values;
  };

  explicit DictColumn(size_t row_count) : Column(kKind, row_count) {}

  // Null if there is no such key.
  const ColumnPtr* find(std::string_view key) const;
  // Throws a KeyError that lists the keys.
  const ColumnPtr& at(std::string_view key) const;
  // Replaces the field, or adds it at the end.
  void set(const std::string& key, ColumnPtr values);

  std::vector<Field> fields;
};

// The host's objects, which the engine moves about but never looks into.
struct ForeignColumn : Column {
  static constexpr Kind kKind = Kind::kForeign;

  explicit ForeignColumn(size_t row_count) : Column(kKind, row_count) {}

  std::vector<void*> objects;
  size_t estimated_bytes = 0;
  Owners owners;
};

// Some consecutive rows of a column.
struct RowRange {
  ColumnPtr column;
  size_t begin;
  size_t count;
};

// Rows that no other kind can hold together, each a row of a column that is not mixed. A row of an
// OptionalColumn stands here only if it is missing.
struct MixedColumn : Column {
  static constexpr Kind kKind = Kind::kMixed;

  explicit MixedColumn(size_t row_count) : Column(kKind, row_count) {}

  std::vector<RowRange> entries;
};

// The bytes of the values themselves.
size_t payload_bytes(const Column& column);
size_t payload_bytes(const Column& column, size_t begin, size_t count);

// The part of payload_bytes() that lies in the host's objects.
size_t foreign_bytes(const Column& column);

// For messages: "a dict with the keys 'a', 'b'", "an array of int64".
std::string describe(const Column& column);

// These throw a TypeError for any other kind.
const ArrayColumn& expect_array(const Column& column);
const DictColumn& expect_dict(const Column& column);

// Allocates an ArrayColumn whose rows lie back to back in one buffer, for its maker to fill.
class ArrayBuilder {
 public:
  ArrayBuilder(DType dtype, Form form, RowShapes shapes, Workspace& workspace);

  char* row(size_t row) const { return const_cast<char*>(column_->row(row)); }

  template <class T>
  T* row_as(size_t index) const {
    return reinterpret_cast<T*>(row(index));
  }

  size_t bytes() const { return column_->lendable->size(); }
  ArrayColumn& column() const { return *column_; }
  std::shared_ptr<ArrayColumn> finish() { return std::move(column_); }

 private:
  std::shared_ptr<ArrayColumn> column_;
};

// The same rows, copied back to back into a buffer of their own.
ColumnPtr compact(const ColumnPtr& array, Workspace& workspace);

}  // namespace headrace

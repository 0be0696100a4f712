#pragma once

#include <span>
#include <string>
#include <utility>
#include <vector>

#include "headrace/data/column.h"

// Arrow's arrays, as its C data interface hands them over.
namespace headrace::arrow {

// The layouts of the interface's ArrowSchema and ArrowArray.
struct CSchema {
  const char* format;
  const char* name;
  const char* metadata;
  int64_t flags;
  int64_t child_count;
  CSchema** children;
  CSchema* dictionary;
  void (*release)(CSchema*);
  void* private_data;
};

struct CArray {
  int64_t length;
  int64_t null_count;
  int64_t offset;
  int64_t buffer_count;
  int64_t child_count;
  const char** buffers;
  CArray** children;
  CArray* dictionary;
  void (*release)(CArray*);
  void* private_data;
};

// A view of a valid array that has no dictionaries, views, unions or decimals.
struct Array {
  enum class Kind : uint8_t { kNull, kItem, kList, kStruct };

  Array(const CSchema& schema, const CArray& array);

  bool is_null(int64_t index) const;
  // Where the string's bytes or the list's items begin.
  int64_t start(int64_t index) const;
  std::string_view string(int64_t index) const;

  std::string name;
  Kind kind = Kind::kItem;
  DType dtype = DType::kBool;
  int64_t first = 0;  // Added to every index.
  const char* validity = nullptr;
  // The `validity` and `first` of each struct that it has been taken out of.
  std::vector<std::pair<const char*, int64_t>> outer_validity;
  const char* offsets = nullptr;
  size_t offset_size = 0;  // Zero if all have `fixed_size`.
  int64_t fixed_size = 0;
  const char* data = nullptr;
  std::vector<Array> children;
};

// Equal for arrays whose rows can be taken together.
std::string type_signature(const Array& array);

struct Row {
  const Array* array;
  int64_t index;
};

// Copies rows, of which there must be one at least. Lists that are regular and have no nulls become
// arrays, and other lists JSON values. A null is a missing value.
ColumnPtr take(std::span<const Row> rows, Workspace& workspace);

}  // namespace headrace::arrow

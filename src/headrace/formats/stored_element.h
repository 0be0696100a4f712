#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/base/bytes.h"
#include "headrace/data/block.h"

// One element as a string of bytes, as snapshots and caches keep it: a version, the size of its
// layout, the layout, and the values. docs/snapshots.md has the details. The layout is all that the
// rows of one column have in common, so they can be read back together. An element's bytes never
// depend on the others in its block.
namespace headrace::stored {

constexpr uint8_t kVersion = 1;

// A slot that a filter has emptied.
constexpr std::string_view kHole{"\1\0", 2};

// The most levels of nesting, and the most dimensions.
constexpr size_t kDeepest = 64;

// The first byte of a part of a layout. That of an array is below these: 16 * form + dtype.
enum class Tag : uint8_t { kDict = 64, kJson, kObject, kNull };

// Added to an array's rank if its value is missing. Its items are then zero, or empty.
constexpr uint8_t kMissing = 128;

// Spells out elements one after another, each depth first. For one thread.
class Writer {
 public:
  // Spells out one of the host's objects, by calling the methods below.
  using Host = FunctionRef<void(Writer&, void* object, size_t depth)>;

  explicit Writer(const Host* host) : host_(host) {}

  void row(const Column& column, size_t row, size_t depth = 0);

  // A key and a value follow for each field.
  void dict(size_t fields, size_t depth);
  void key(std::string_view key);

  // `items` are as in an ArrayColumn. What they hold must last until finish().
  void array(DType dtype, Form form, ShapeView shape, const char* items);

  // A value that only the host can read back.
  void object(std::string_view bytes);

  std::string_view finish(Arena& arena);

 private:
  // Long runs of bytes are copied only once, by finish().
  struct Insert {
    size_t offset;
    std::string_view bytes;
  };

  void begin_array(DType dtype, Form form, ShapeView shape, uint8_t flags);
  void optional_row(const OptionalColumn& column, size_t row, size_t depth);
  void add_values(std::string_view bytes);

  const Host* host_;
  std::string layout_;
  std::string values_;
  std::vector<Insert> inserts_;
};

// A column of bytes with a row for each of the input's. Without a host, its objects are refused.
ColumnPtr encode(const Column& column, Workspace& workspace, const Writer::Host* host = nullptr);

// Makes a column of what Writer::object() was given.
using ObjectReader = FunctionRef<ColumnPtr(std::span<const std::string_view>)>;

// A slot for each of `elements`, which `owner` keeps alive and the result may point into. Anything
// malformed is a DataError, and so is an object if there is no reader.
Block decode(std::span<const std::string_view> elements, const Owner& owner, Workspace& workspace,
             const ObjectReader* objects = nullptr);

// Reads as many dimensions as `shape` has, and refuses more items than `row` then has room for.
void take_shape(ByteReader& row, size_t least_item_bytes, Shape& shape);

// The rows of a column of bytes.
std::vector<std::string_view> byte_strings(const Column& column);

// Whether only the host can read the element back.
bool holds_objects(std::string_view element);

}  // namespace headrace::stored

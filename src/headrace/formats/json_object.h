#pragma once

#include <memory>
#include <string_view>

#include "headrace/base/workspace.h"
#include "headrace/data/dtype.h"

namespace headrace {

struct JsonValue {
  enum class Sort : uint8_t {
    kScalar,  // `bytes` is the item, or the string's UTF-8.
    kList,    // `bytes` is the items.
    kJson,    // `bytes` is the value's own text.
  };

  Sort sort = Sort::kJson;
  DType dtype = DType::kStr;
  std::string_view bytes;
};

// Reads JSON objects as Python's json.loads does, NaN and Infinity included. For one thread.
class JsonObjectReader {
 public:
  // Gives the place for the value of this key, or null to skip it.
  using CellFor = FunctionRef<JsonValue*(std::string_view key)>;

  // For texts of at most `longest` bytes and `deepest` levels. The values go into `arena`.
  JsonObjectReader(size_t longest, size_t deepest, Arena& arena);
  ~JsonObjectReader();
  JsonObjectReader(const JsonObjectReader&) = delete;
  JsonObjectReader& operator=(const JsonObjectReader&) = delete;

  void read(std::string_view text, CellFor cell_for);

 private:
  class Parser;

  std::unique_ptr<Parser> parser_;
};

}  // namespace headrace

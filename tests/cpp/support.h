#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/base/error.h"
#include "headrace/base/function_ref.h"
#include "headrace/base/json.h"
#include "headrace/data/block.h"
#include "headrace/formats/record_file.h"
#include "headrace/formats/riegeli.h"
#include "headrace/io/file.h"

// What the tests and the fuzzers share.
namespace headrace {

using Strings = std::vector<std::string>;

// A new folder, removed with all that it holds.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::string& path() const { return path_; }
  std::string operator/(std::string_view name) const { return concat(path_, "/", name); }

 private:
  std::string path_;
};

// Sets an environment variable for as long as it lives. No other thread may be at work.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value);
  ~ScopedVariable();
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;

 private:
  const char* name_;
  std::optional<std::string> before_;
};

// Makes any missing folders, and overwrites the file in place.
void write_bytes(const std::string& path, std::string_view bytes);
std::string read_bytes(const std::string& path);

// A file named "memory" that borrows `bytes`. A read beyond its end aborts.
FilePtr memory_file(std::string_view bytes);

void write_records(RecordWriter& writer, const Strings& records);
Strings read_records(const RecordFile& file, RecordNumbers numbers);
Strings read_records(const RecordFile& file);

// The data of an uncompressed transposed chunk, and the records in it: a message with a submessage
// and every wire type, and a record that is no message.
std::string sample_transposed_chunk();
Strings sample_transposed_records();

ColumnPtr array_column(DType dtype, const Shape& shape, const std::vector<int64_t>& items,
                       size_t rows = 1);
ColumnPtr integer_column(const std::vector<int64_t>& values);
ColumnPtr bytes_column(const Strings& values);
ColumnPtr dict_column(std::vector<DictColumn::Field> fields);

// A row as text, such as "{a: int64(2,) 1 2, b: bytes() x}". Touches every byte of it.
std::string show(const Column& column, size_t row);
// Each slot as text; a hole is "None", and a failure "! " and its message.
Strings show(const Block& block);
std::string message_of(const Failure& failure);

// The argument of ParseExample for one feature.
Json feature(const char* dtype, const Shape& shape);
Json feature(const char* dtype, const Shape& shape, Json scalar_default);

// The message of the Error that `action` throws, if that is of this kind; else what happened.
std::string error_of(ErrorKind kind, FunctionRef<void()> action);

// Waits for other threads to make `condition` true. Gives up only when they have surely hung.
bool eventually(FunctionRef<bool()> condition);

}  // namespace headrace

#include "support.h"

#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <sstream>
#include <thread>

#include "headrace/base/bytes.h"
#include "headrace/base/checksum.h"
#include "headrace/data/convert.h"
#include "headrace/data/json_column.h"

namespace headrace {
namespace {

class MemoryFile final : public File {
 public:
  explicit MemoryFile(std::string_view bytes)
      : bytes_(bytes), stamp_{bytes.size(), 0, 0, content_hash(bytes)} {}

  const FilePath& path() const override { return path_; }
  const FileStamp& stamp() const override { return stamp_; }
  void will_read(std::span<const Extent> /*extents*/) const override {}

  void read(std::span<const ReadRequest> requests) const override {
    for (const auto& [extent, target] : requests) {
      if (extent.offset > size() || extent.size > size() - extent.offset) std::abort();
      copy_bytes(target, bytes_.substr(extent.offset, extent.size));
    }
  }

 private:
  const FilePath path_{"memory", "/memory"};
  const std::string_view bytes_;
  const FileStamp stamp_;
};

std::string show_item(DType dtype, const char* item) {
  if (is_string(dtype)) return std::string(load<std::string_view>(item));
  if (is_float(dtype)) {
    double real = 0;
    converter(dtype, DType::kFloat64)(item, reinterpret_cast<char*>(&real), 1);
    std::ostringstream text;
    text << real;
    return text.str();
  }
  int64_t integer = 0;
  converter(dtype, DType::kInt64)(item, reinterpret_cast<char*>(&integer), 1);
  return concat(integer);
}

}  // namespace

TemporaryFolder::TemporaryFolder()
    : path_(std::filesystem::temp_directory_path() / "headrace-test-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) throw SystemError(errno, path_);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

ScopedVariable::ScopedVariable(const char* name, const std::string& value) : name_(name) {
  if (const char* before = std::getenv(name)) before_ = before;
  setenv(name, value.c_str(), 1);
}

ScopedVariable::~ScopedVariable() {
  before_ ? setenv(name_, before_->c_str(), 1) : unsetenv(name_);
}

void write_bytes(const std::string& path, std::string_view bytes) {
  std::filesystem::create_directories(std::filesystem::path(path).parent_path());
  std::ofstream(path, std::ios::binary) << bytes;
}

std::string read_bytes(const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

FilePtr memory_file(std::string_view bytes) { return std::make_shared<MemoryFile>(bytes); }

void write_records(RecordWriter& writer, const Strings& records) {
  for (const std::string& record : records) writer.write(record);
  writer.close();
}

Strings read_records(const RecordFile& file, RecordNumbers numbers) {
  Workspace workspace;
  Arena arena(workspace);
  std::vector<std::string_view> records(numbers.size());
  file.read(numbers, records, arena);
  return {records.begin(), records.end()};
}

Strings read_records(const RecordFile& file) {
  std::vector<int64_t> numbers(file.count());
  std::iota(numbers.begin(), numbers.end(), 0);
  return read_records(file, numbers);
}

Strings sample_transposed_records() {
  return {
      "\x08\x05"
      "\x12\x07\x08\xac\x02\x12\x02hi"
      "\x1dWXYZ"
      "\x21ghijklmn"
      "\x2b\x2c",
      "plain"};
}

std::string sample_transposed_chunk() {
  // One state for each step, from the end of the last record to the start of the first.
  const std::vector<uint8_t> tags = {1, 0x2c, 0x2b, 0x21, 0x1d, 0x16, 0x12, 0x08, 2, 0x08, 3};
  const std::string values = "plainghijklmnWXYZ\x02hi\x2c\x02";
  const std::string lengths = "\x05";
  std::string table = {1, 2, static_cast<char>(values.size() + lengths.size()),
                       static_cast<char>(values.size()), static_cast<char>(lengths.size())};
  append_varint(table, tags.size());
  table.append(tags.begin(), tags.end());
  for (size_t state = 1; state <= tags.size(); ++state) append_varint(table, state % tags.size());
  table += {1, 10 + 5};   // Subtypes: a varint of two bytes, and the value 5.
  table.append(5, '\0');  // Each state that reads data reads the first buffer.
  table += '\0';          // The first state.
  const std::string transitions = {3, 3, 1};
  return std::string{0, static_cast<char>(table.size())} + table + values + lengths + transitions;
}

ColumnPtr array_column(DType dtype, const Shape& shape, const std::vector<int64_t>& items,
                       size_t rows) {
  Workspace workspace;
  ArrayBuilder array(dtype, Form::kArray, RowShapes(rows, shape), workspace);
  converter(DType::kInt64, dtype)(reinterpret_cast<const char*>(items.data()), array.row(0),
                                  items.size());
  return array.finish();
}

ColumnPtr integer_column(const std::vector<int64_t>& values) {
  return array_column(DType::kInt64, {}, values, values.size());
}

ColumnPtr bytes_column(const Strings& values) {
  Workspace workspace;
  ArrayBuilder array(DType::kBytes, Form::kScalar, RowShapes(values.size(), {}), workspace);
  for (size_t row = 0; row < values.size(); ++row) {
    // Of the exact size, so that a sanitizer sees a read of one byte too many.
    const auto copy = std::make_shared<std::vector<char>>(values[row].begin(), values[row].end());
    *array.row_as<std::string_view>(row) = {copy->data(), copy->size()};
    array.column().owners.push_back(copy);
  }
  return array.finish();
}

ColumnPtr dict_column(std::vector<DictColumn::Field> fields) {
  const auto dict = std::make_shared<DictColumn>(fields.at(0).values->rows);
  dict->fields = std::move(fields);
  return dict;
}

std::string show(const Column& column, size_t row) {
  if (const auto* mixed = column.as<MixedColumn>()) {
    return show(*mixed->entries.at(row).column, mixed->entries[row].begin);
  }
  if (const auto* json = column.as<JsonColumn>()) return "JSON " + show(*json->texts, row);
  if (const auto* optional = column.as<OptionalColumn>())
    return optional->present.at(row) != 0 ? show(*optional->values, row) : "None";
  std::string text;
  if (const auto* dict = column.as<DictColumn>()) {
    for (const auto& [key, values] : dict->fields) {
      text += concat(text.empty() ? "" : ", ", key, ": ", show(*values, row));
    }
    return "{" + text + "}";
  }
  const ArrayColumn& array = expect_array(column);
  text = concat(dtype_name(array.dtype), describe_shape(array.shapes[row]));
  for (size_t i = 0; i < array.shapes.items(row); ++i) {
    text += " " + show_item(array.dtype, array.row(row) + i * item_size(array.dtype));
  }
  return text;
}

Strings show(const Block& block) {
  Strings slots;
  for (size_t slot = 0; slot < block.size(); ++slot) {
    if (const Gap* gap = block.gap_at(slot)) {
      slots.push_back(gap->failure ? "! " + message_of(*gap->failure) : "None");
    } else {
      slots.push_back(show(*block.values, block.row_of(slot)));
    }
  }
  return slots;
}

std::string message_of(const Failure& failure) {
  try {
    std::rethrow_exception(failure.error);
  } catch (const std::exception& error) {
    return error.what();
  }
}

Json feature(const char* dtype, const Shape& shape) {
  return Json::Dict{{"dtype", dtype}, {"shape", Json::List(shape.begin(), shape.end())}};
}

Json feature(const char* dtype, const Shape& shape, Json scalar_default) {
  Json::Dict description = feature(dtype, shape).as_dict();
  description.emplace_back("default", std::move(scalar_default));
  description.emplace_back("default_is_scalar", true);
  return description;
}

std::string error_of(ErrorKind kind, FunctionRef<void()> action) {
  try {
    action();
  } catch (const Error& error) {
    return error.kind() == kind ? error.what() : "an error of another kind";
  }
  return "no error";
}

bool eventually(FunctionRef<bool()> condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  return true;
}

}  // namespace headrace

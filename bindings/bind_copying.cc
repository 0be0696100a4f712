#include <algorithm>

#include "bindings/errors.h"
#include "bindings/handles.h"
#include "bindings/import.h"
#include "bindings/objects.h"
#include "headrace/base/checksum.h"
#include "headrace/base/host.h"
#include "headrace/data/convert.h"
#include "headrace/data/missing.h"
#include "headrace/engine/iterator.h"
#include "headrace/formats/array_record_options.h"
#include "headrace/formats/example.h"
#include "headrace/formats/record_file.h"
#include "headrace/io/cache_folder.h"

namespace headrace::python {
namespace {

using Writer = Handle<std::shared_ptr<RecordWriter>>;

// One row of a column that is not mixed.
struct Cell {
  Cell(const Column& of_column, size_t at_row) {
    std::tie(column, row) = unmixed(of_column, at_row);
  }

  const Column* column = nullptr;
  size_t row = 0;
};

template <class T>
void add_numbers(example::Builder& builder, std::string_view key, const ArrayColumn& array,
                 size_t row, DType stored) {
  std::vector<T> values(array.shapes.items(row));
  // A uint64 is stored by its bits, as TensorFlow Datasets does.
  const DType given = array.dtype == DType::kUInt64 ? DType::kInt64 : array.dtype;
  converter(given, stored)(array.row(row), reinterpret_cast<char*>(values.data()), values.size());
  builder.add(key, std::span<const T>(values));
}

void add_feature(example::Builder& builder, std::string_view key, const Cell& cell) {
  const auto* array = cell.column->as<ArrayColumn>();
  if (array == nullptr) {
    fail(ErrorKind::kType, "feature ", quote(key),
         " must be a string, a number of at most 64 bits, or a regular list or array of either");
  }
  if (is_string(array->dtype)) {
    builder.add(key, array->strings(cell.row));
  } else if (is_float(array->dtype)) {
    add_numbers<float>(builder, key, *array, cell.row, DType::kFloat32);
  } else {
    add_numbers<int64_t>(builder, key, *array, cell.row, DType::kInt64);
  }
}

nb::object encode_example(const nb::dict& features) {
  const DropsDiscarded drops;
  example::Builder builder;
  for (const auto& [name, value] : features) {
    if (!PyUnicode_Check(name.ptr()))
      fail(ErrorKind::kType, "the names of features must be strings");
    const std::string_view key = text_of(name);
    if ((PyList_Check(value.ptr()) || PyTuple_Check(value.ptr())) && Py_SIZE(value.ptr()) == 0) {
      builder.add_untyped(key);
      continue;
    }
    ObjectBuilder single(1);
    single.add_value(nb::borrow(value));
    add_feature(builder, key, {*import_values(single.finish().values), 0});
  }
  return make_bytes(builder.finish());
}

// Whether the element is a string or a dict of arrays, which become records without Python.
bool is_plain(const Cell& cell) {
  if (const auto* array = cell.column->as<ArrayColumn>())
    return is_string(array->dtype) && array->form == Form::kScalar;
  const auto* dict = cell.column->as<DictColumn>();
  return dict != nullptr && std::ranges::all_of(dict->fields, [&](const DictColumn::Field& field) {
           return Cell(*field.values, cell.row).column->kind == Column::Kind::kArray;
         });
}

// Hands records to a writer, if it has one, and keeps their count and digest.
class Copier {
 public:
  explicit Copier(std::shared_ptr<RecordWriter> writer) : writer_(std::move(writer)) {}

  void add(std::string_view record) {
    if (writer_) writer_->write(record);
    digest = content_hash(record, digest);
    bytes += record.size();
    ++records;
  }

  // Copies a moment's worth of elements. False once the iterator has ended.
  bool copy_some(Iterator& iterator, nb::handle to_record) {
    constexpr size_t kMostElements = 4096;
    constexpr size_t kMostBytes = size_t{2} << 20;
    const DropsDiscarded drops;
    const uint64_t bytes_before = bytes;
    std::vector<Element> plain;
    size_t held = 0;
    bool ended = false;
    for (size_t i = 0; i < kMostElements && bytes - bytes_before + held < kMostBytes; ++i) {
      std::optional<Element> element = iterator.next();
      ended = !element;
      if (ended) break;
      if (element->failure) raise_failure(*element->failure);
      if (element->column && is_plain({*element->column, element->row})) {
        held += payload_bytes(*element->column, element->row, 1);
        plain.push_back(std::move(*element));
        continue;
      }
      add_plain(std::exchange(plain, {}));
      held = 0;
      const nb::object object =
          element->column ? export_row(*element->column, element->row) : nb::none();
      add(text_of(PyBytes_Check(object.ptr()) ? object : call(to_record, {object.ptr()})));
    }
    add_plain(plain);
    log_notices();
    return !ended;
  }

  void let_go() { writer_ = nullptr; }

  uint64_t records = 0;
  uint64_t bytes = 0;
  uint64_t digest = 0;

 private:
  void add_plain(const std::vector<Element>& elements) {
    const HostReleased released(elements.size() > 1);
    for (const Element& element : elements) {
      const Cell cell(*element.column, element.row);
      if (const auto* array = cell.column->as<ArrayColumn>()) {
        add(array->strings(cell.row)[0]);
        continue;
      }
      example::Builder builder;
      for (const DictColumn::Field& field : expect_dict(*cell.column).fields)
        add_feature(builder, field.key, {*field.values, cell.row});
      add(builder.finish());
    }
  }

  std::shared_ptr<RecordWriter> writer_;
};

void bind_copying(nb::module_& module) {
  nb::class_<Copier>(module, "Copier")
      .def("__init__",
           [](Copier* self, const Writer& writer) { new (self) Copier(writer.pointer); })
      .def("__init__", [](Copier* self) { new (self) Copier(nullptr); })
      .def("add", [](Copier& self, const nb::bytes& record) { self.add(text_of(record)); })
      .def("copy_some", &Copier::copy_some)
      .def("let_go", &Copier::let_go)
      .def_ro("records", &Copier::records)
      .def_ro("bytes", &Copier::bytes)
      .def_ro("digest", &Copier::digest);
  module.def("encode_example", encode_example);
  module.def("stored_writer_options",
             [](const std::string& options) { return ArrayRecordOptions::parse(options).text(); });
  module.def("cache_folder",
             [](const std::string& name) { return make_bytes(cache_folder(name)); });
}

const Area kCopyingArea(bind_copying);

}  // namespace
}  // namespace headrace::python

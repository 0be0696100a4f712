#include <chrono>

#include "bindings/errors.h"
#include "bindings/handles.h"
#include "bindings/objects.h"
#include "headrace/base/bytes.h"
#include "headrace/base/checksum.h"
#include "headrace/base/host.h"
#include "headrace/engine/iterator.h"
#include "headrace/formats/record_file.h"
#include "headrace/formats/stored_element.h"

namespace headrace::python {
namespace {

// Hands stored elements to a writer, if it has one, and notes what a manifest says of them.
class ShardFiller {
 public:
  ShardFiller(std::shared_ptr<RecordWriter> writer, uint64_t first_index)
      : writer_(std::move(writer)), first_index_(first_index) {}

  void add(std::string_view element) {
    if (writer_) writer_->write(element);
    digest += content_hash(element, first_index_ + records);
    holes += element == stored::kHole ? 1 : 0;
    has_objects = has_objects || stored::holds_objects(element);
    bytes += element.size();
    ++records;
  }

  // Takes a moment's worth of elements, and `most` at most. False once the iterator has ended.
  bool take_some(Iterator& iterator, size_t most) {
    constexpr size_t kMostBytes = size_t{1} << 20;
    constexpr size_t kMostElements = 4096;
    constexpr std::chrono::milliseconds kMoment{20};
    const DropsDiscarded drops;
    const auto deadline = std::chrono::steady_clock::now() + kMoment;
    std::vector<std::string_view> elements;
    std::vector<ColumnPtr> owners;
    FailurePtr failure;
    size_t held = 0;
    bool goes_on = true;
    while (elements.size() < std::min(most, kMostElements) && held < kMostBytes) {
      std::optional<Element> element = iterator.next();
      goes_on = element.has_value();
      if (!goes_on) break;
      failure = element->failure;
      if (failure) break;
      elements.push_back(element->column ? bytes_in(*element->column, element->row)
                                         : stored::kHole);
      held += elements.back().size();
      if (!owners.empty() && owners.back() == element->column) continue;
      owners.push_back(std::move(element->column));
      if (std::chrono::steady_clock::now() > deadline) break;
    }
    {
      const HostReleased released(elements.size() > 1 || held >= kMostBytes);
      for (const std::string_view element : elements) add(element);
    }
    log_notices();
    // It may be the StopIteration that ends a stream, so what came before it has to count.
    if (failure) raise_failure(*failure);
    return goes_on;
  }

  void let_go() { writer_ = nullptr; }

  uint64_t records = 0;
  uint64_t holes = 0;
  uint64_t bytes = 0;
  uint64_t digest = 0;
  bool has_objects = false;

 private:
  // Worker processes send Python's bytes.
  static std::string_view bytes_in(const Column& column, size_t row) {
    if (const auto* mixed = column.as<MixedColumn>())
      return bytes_in(*mixed->entries[row].column, mixed->entries[row].begin);
    if (const auto* foreign = column.as<ForeignColumn>()) {
      PyObject* object = objects_of(*foreign)[row];
      return object == Py_None ? stored::kHole : text_of(object);
    }
    return load<std::string_view>(expect_array(column).row(row));
  }

  std::shared_ptr<RecordWriter> writer_;
  uint64_t first_index_;
};

void bind_shard_filler(nb::module_& module) {
  using namespace nb::literals;
  using Output = Handle<std::shared_ptr<RecordWriter>>;
  nb::class_<ShardFiller>(module, "ShardFiller")
      .def(
          "__init__",
          [](ShardFiller* self, const Output* writer, uint64_t first_index) {
            new (self) ShardFiller(writer != nullptr ? writer->pointer : nullptr, first_index);
          },
          "writer"_a.none(), "first_index"_a)
      .def("add", [](ShardFiller& self, const nb::bytes& element) { self.add(text_of(element)); })
      .def("take_some", &ShardFiller::take_some)
      .def("let_go", &ShardFiller::let_go)
      .def_ro("records", &ShardFiller::records)
      .def_ro("holes", &ShardFiller::holes)
      .def_ro("bytes", &ShardFiller::bytes)
      .def_ro("digest", &ShardFiller::digest)
      .def_ro("has_objects", &ShardFiller::has_objects);
}

const Area kShardFillerArea(bind_shard_filler);

}  // namespace
}  // namespace headrace::python

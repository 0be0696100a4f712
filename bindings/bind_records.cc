#include "bindings/handles.h"
#include "bindings/objects.h"
#include "bindings/shards.h"
#include "headrace/base/host.h"
#include "headrace/formats/array_record_reader.h"
#include "headrace/formats/array_record_writer.h"
#include "headrace/formats/tfrecord_writer.h"
#include "headrace/stages/record_set.h"

namespace headrace::python {
namespace {

using namespace nb::literals;
using Records = Handle<std::shared_ptr<const RecordSet>>;
using Writer = Handle<std::shared_ptr<RecordWriter>>;

Records open_records(RecordFormat format, const std::vector<ShardRow>& rows, bool skip_blank_lines,
                     std::optional<std::vector<std::string>> columns, std::string encoding,
                     const Versions& versions) {
  return {std::make_shared<RecordSet>(
      format, shards_from(rows, versions),
      TextOptions{skip_blank_lines, std::move(columns), std::move(encoding)})};
}

nb::object read_records(const Records& records, const Positions& positions) {
  return list_of_rows(positions, [&](PositionSpan some, Workspace& workspace) {
    return records.pointer->read(some, workspace);
  });
}

void bind_writers(nb::module_& module) {
  nb::class_<Writer>(module, "Writer")
      .def("write",
           [](Writer& self, const nb::bytes& record) {
             constexpr size_t kWorthReleasing = size_t{64} << 10;
             const std::string_view bytes = text_of(record);
             const HostReleased released(bytes.size() >= kWorthReleasing);
             self.pointer->write(bytes);
           })
      .def("close",
           [](Writer& self) {
             const HostReleased released;
             self.pointer->close();
           })
      .def("abandon", [](Writer& self) { self.pointer = nullptr; });
  module.def("array_record_writer",
             [](const nb::bytes& name, const nb::bytes& location, const std::string& options) {
               return Writer{make_array_record_writer(path_of(name, location),
                                                      ArrayRecordOptions::parse(options))};
             });
  module.def("tfrecord_writer",
             [](const nb::bytes& name, const nb::bytes& location, const std::string& compression) {
               std::optional<ZlibContainer> container;
               if (!compression.empty())
                 container = compression == "gzip" ? ZlibContainer::kGzip : ZlibContainer::kZlib;
               return Writer{make_tfrecord_writer(path_of(name, location), container)};
             });
}

void bind_records(nb::module_& module) {
  nb::enum_<RecordFormat>(module, "RecordFormat")
      .value("ARRAY_RECORD", RecordFormat::kArrayRecord)
      .value("TFRECORD", RecordFormat::kTfRecord)
      .value("TAR", RecordFormat::kTar)
      .value("TEXT_LINES", RecordFormat::kTextLines)
      .value("JSON_LINES", RecordFormat::kJsonLines);
  nb::class_<Records>(module, "Records")
      .def("__len__", [](const Records& self) { return self.pointer->size(); })
      .def("read", read_records)
      .def("counts", [](const Records& self) { return counts_of(*self.pointer); })
      .def("versions", [](const Records& self) { return versions_of(*self.pointer); })
      .def("writer_options", [](const Records& self) -> nb::object {
        const auto& options =
            dynamic_cast<const ArrayRecordFile&>(self.pointer->file(0)).writer_options();
        return options ? make_message(*options) : nb::none();
      });
  module.def("open_records", open_records, "format"_a, "shards"_a, "skip_blank_lines"_a = false,
             "columns"_a = nb::none(), "encoding"_a = "", "versions"_a = Versions());
  module.def("check_reader_options",
             [](const std::string& options) { check_reader_options(options); });
  bind_writers(module);
}

const Area kRecordsArea(bind_records);

}  // namespace

std::vector<Shard> shards_from(const std::vector<ShardRow>& rows, const Versions& versions) {
  std::vector<Shard> shards;
  shards.reserve(rows.size());
  for (const auto& [name, absolute, skip, take, total] : rows) {
    shards.push_back({path_of(name, absolute), skip, take, total});
    if (!versions.empty()) shards.back().version = versions.at(shards.size() - 1);
  }
  return shards;
}

std::vector<std::pair<RecordCount, RecordCount>> counts_of(const RecordSet& records) {
  std::vector<std::pair<RecordCount, RecordCount>> counts;
  for (const Shard& shard : records.shards()) counts.emplace_back(shard.take, shard.total);
  return counts;
}

Versions versions_of(const RecordSet& records) {
  Versions versions;
  for (const Shard& shard : records.shards()) versions.push_back(shard.version);
  return versions;
}

nb::object list_of_rows(PositionSpan positions,
                        FunctionRef<ColumnPtr(PositionSpan, Workspace&)> read) {
  // Records are copied out a portion at a time, so that they are never all in memory twice.
  constexpr size_t kPortion = 4096;
  const StopScope shield(nullptr);
  nb::object list = checked(PyList_New(0));
  for (size_t begin = 0; begin < positions.size(); begin += kPortion) {
    Workspace workspace;
    const ColumnPtr column =
        read(positions.subspan(begin, std::min(kPortion, positions.size() - begin)), workspace);
    for (size_t row = 0; row < column->rows; ++row)
      checked(PyList_Append(list.ptr(), export_row(*column, row).ptr()));
    check_interrupt();
  }
  return list;
}

}  // namespace headrace::python

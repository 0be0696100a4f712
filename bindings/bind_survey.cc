#include <nanobind/stl/tuple.h>

#include <algorithm>

#include "bindings/handles.h"
#include "bindings/objects.h"
#include "headrace/base/host.h"
#include "headrace/formats/array_record_index.h"
#include "headrace/formats/text_stream.h"
#include "headrace/formats/tfrecord_frame.h"
#include "headrace/formats/tfrecord_frames.h"
#include "headrace/io/storage.h"
#include "headrace/stages/record_set.h"

// What the commands that look at files need to know of them. Nothing here writes to the cache.
namespace headrace::python {
namespace {

using Records = Handle<std::shared_ptr<const RecordSet>>;

// Runs `work` on the file, without the GIL, and blames the file for bad data.
void with_file(const nb::bytes& name, const nb::bytes& location,
               FunctionRef<void(const FilePtr&)> work) {
  const FilePath path(std::string(text_of(name)), std::string(text_of(location)));
  const HostReleased released;
  try {
    work(open_file(path));
  } catch (const DataError& error) {
    throw error.located(path.name, error.record());
  }
}

// Up to `size` bytes from the start of a gzip or zstd file's content, or those before any damage.
nb::object start_of_content(const nb::bytes& name, const nb::bytes& location, size_t size) {
  std::string start;
  with_file(name, location, [&](const FilePtr& file) {
    try {
      decompress_file(*file, Limits(), [&](std::string_view piece) {
        start += piece.substr(0, size - start.size());
        if (start.size() == size) fail_data("there is more");
      });
    } catch (const DataError&) {
      if (start.empty()) throw;
    }
  });
  return make_bytes(start);
}

void check_compression(const nb::bytes& name, const nb::bytes& location) {
  with_file(name, location, [](const FilePtr& file) {
    decompress_file(*read_in_order(file), Limits(), [](std::string_view) { check_interrupt(); });
  });
}

// Checks up to `limit` records in order. Returns their number, their bytes and the first `kept`.
nb::tuple scan_tfrecord(const nb::bytes& name, const nb::bytes& location, size_t kept,
                        std::optional<int64_t> limit) {
  int64_t count = 0;
  uint64_t bytes = 0;
  std::vector<std::string> records;
  with_file(name, location, [&](const FilePtr& file) {
    tfrecord::FrameReader reader(limit ? file : read_in_order(file), Limits().record);
    try {
      while (count != limit && reader.fill()) {
        check_interrupt();
        for (std::optional<std::string_view> frame; count != limit && (frame = reader.take());) {
          const std::string_view record = tfrecord::frame_payload(*frame);
          if (records.size() < kept) records.emplace_back(record);
          bytes += record.size();
          ++count;
        }
      }
    } catch (const DataError& error) {
      throw error.located(file->name(), count);
    }
  });
  nb::list first;
  for (const std::string& record : records) first.append(make_bytes(record));
  return nb::make_tuple(count, bytes, first);
}

// The records, their bytes, the chunks, whether those are compressed, and the writer's options.
nb::tuple describe_array_record(const nb::bytes& name, const nb::bytes& location) {
  ArrayRecordIndex index;
  with_file(name, location,
            [&](const FilePtr& file) { index = read_array_record_index(*file, Limits()); });
  return nb::make_tuple(index.records, index.decoded_bytes, index.offsets.size() - 1,
                        index.compressed, make_message(index.writer_options.value_or("")));
}

// Reads records, which checks them, without making objects of them.
void check_records(const Records& records, int64_t begin, int64_t end) {
  Positions positions;
  for (int64_t position = begin; position < end; ++position) positions.push_back(position);
  const StopScope shield(nullptr);
  Workspace workspace;
  records.pointer->read(positions, workspace);
}

void bind_survey(nb::module_& module) {
  using namespace nb::literals;
  module.def("start_of_content", start_of_content);
  module.def("check_compression", check_compression);
  module.def("scan_tfrecord", scan_tfrecord, "name"_a, "location"_a, "kept"_a = 0,
             "limit"_a = nb::none());
  module.def("describe_array_record", describe_array_record);
  module.def("check_records", check_records);
}

const Area kSurveyArea(bind_survey);

}  // namespace
}  // namespace headrace::python

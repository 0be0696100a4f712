#include "headrace/formats/tfrecord_reader.h"

#include <utility>

#include "headrace/formats/tfrecord_frame.h"
#include "headrace/formats/tfrecord_scan.h"

namespace headrace {
namespace {

const IndexedFormat kTfRecord{"tfrecord", tfrecord::is_compressed,
                              [](const File& file) {
                                return Index{tfrecord::scan_plain(file), {}};
                              },
                              [](const File& file, const Limits& limits, ByteSink sink) {
                                return Index{tfrecord::scan_compressed(file, limits, sink), {}};
                              }};

class TfRecordFile final : public RecordFile {
 public:
  TfRecordFile(FilePtr file, IndexCache cache) : frames_(std::move(file), std::move(cache)) {
    set_size(frames_.count(), frames_.bytes());
  }

  void read(RecordNumbers numbers, std::span<std::string_view> records,
            Arena& arena) const override {
    frames_.read(numbers, records, arena, tfrecord::kFrameOverhead,
                 [](int64_t, std::string_view frame) { return tfrecord::frame_payload(frame); });
  }

  void will_read(RecordNumbers numbers) const override { frames_.will_read(numbers); }

 private:
  const IndexedFile frames_;
};

}  // namespace

IndexCache tfrecord_cache() { return IndexCache(kTfRecord); }

RecordFilePtr open_tfrecord(FilePtr file, IndexCache cache) {
  return std::make_shared<TfRecordFile>(std::move(file), std::move(cache));
}

}  // namespace headrace

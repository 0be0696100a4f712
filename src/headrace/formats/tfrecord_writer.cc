#include "headrace/formats/tfrecord_writer.h"

#include <utility>

#include "headrace/base/host.h"
#include "headrace/formats/tfrecord_frame.h"
#include "headrace/io/output_file.h"

namespace headrace {
namespace {

class TfRecordWriter final : public RecordWriter {
 public:
  TfRecordWriter(FilePath path, std::optional<ZlibContainer> compression) : file_(std::move(path)) {
    if (compression) deflater_.emplace(*compression);
  }

  void write(std::string_view record) override {
    constexpr size_t kPendingBytes = size_t{1} << 20;
    const auto header = tfrecord::frame_header(record.size());
    pending_.append(header.data(), header.size());
    pending_ += record;
    append_fixed(pending_, masked_crc32c(record));
    if (pending_.size() >= kPendingBytes) {
      const HostReleased released;
      write_pending(false);
    }
  }

  void close() override {
    const HostReleased released;
    write_pending(true);
    file_.publish();
  }

 private:
  void write_pending(bool last) {
    if (deflater_) {
      deflater_->deflate(pending_, last, [this](std::string_view bytes) { file_.write(bytes); });
    } else {
      file_.write(pending_);
    }
    pending_.clear();
  }

  OutputFile file_;
  std::optional<Deflater> deflater_;
  std::string pending_;
};

}  // namespace

std::unique_ptr<RecordWriter> make_tfrecord_writer(FilePath path,
                                                   std::optional<ZlibContainer> compression) {
  return std::make_unique<TfRecordWriter>(std::move(path), compression);
}

}  // namespace headrace

#include "headrace/stages/tfrecord_stream.h"

#include "headrace/base/host.h"
#include "headrace/formats/tfrecord_frame.h"
#include "headrace/formats/tfrecord_frames.h"

namespace headrace {
namespace {

using tfrecord::FrameReader;

constexpr const char* kTfRecordName = "TFRecordIterDataset";
constexpr const char* kOffset = "reader_offset";

// Where a run of reading began. A state holds no record number, so the records before it are
// counted only if a message needs them.
class Start {
 public:
  Start(FilePtr of_file, uint64_t offset) : file(std::move(of_file)), offset_(offset) {}

  // Empty if the file is damaged there.
  std::optional<int64_t> record(int64_t taken_since) const {
    if (records_before_ == kUncounted) records_before_ = count();
    if (records_before_ == kUncountable) return std::nullopt;
    return records_before_ + taken_since;
  }

  const FilePtr file;

 private:
  static constexpr int64_t kUncounted = -1;
  static constexpr int64_t kUncountable = -2;

  int64_t count() const {
    if (offset_ == 0) return 0;
    const HostReleased released;
    try {
      FrameReader reader(file, Limits().record);
      int64_t count = 0;
      for (; reader.offset() < offset_ && reader.fill(); ++count) reader.take();
      return count;
    } catch (const Error&) {
      return kUncountable;
    }
  }

  const uint64_t offset_;
  mutable std::atomic<int64_t> records_before_{kUncounted};
};

struct OffsetTrail final : Trail {
  OffsetTrail(std::shared_ptr<const Start> of_run, int64_t taken_before)
      : start(std::move(of_run)), taken(taken_before) {}

  Json state_after(size_t slot) const override { return Json::Dict{{kOffset, offsets[slot]}}; }

  Origin origin(size_t slot) const override {
    const std::optional<int64_t> record = start->record(taken + static_cast<int64_t>(slot));
    return record ? Origin{start->file->name(), *record, true, false} : Origin();
  }

  std::shared_ptr<const Start> start;
  int64_t taken;
  std::vector<uint64_t> offsets;
};

class TfRecordStream final : public Stream {
 public:
  TfRecordStream(FilePtr file, const MeterPtr& meter)
      : Stream({}, meter), meter_(meter), start_(std::make_shared<Start>(std::move(file), 0)) {}

  Parcel next(size_t /*wanted*/) override {
    const HostReleased released;
    const MeterTimer timer(*meter_);
    try {
      return reader().fill() ? take_frames() : Parcel();
    } catch (const Error&) {
      FailurePtr failure = located_failure();
      failure->is_skippable = false;
      return {{nullptr, {{0, std::move(failure)}}}, checkpoint().trail};
    }
  }

  Checkpoint checkpoint() override {
    const auto trail = std::make_shared<OffsetTrail>(start_, taken_);
    trail->offsets.push_back(reader_ ? reader_->offset() : 0);
    return {trail, 0};
  }

  void restore(const Json& state) override {
    expect_state_keys(state, {kOffset}, kTfRecordName);
    const auto offset = static_cast<uint64_t>(state_count(state, kOffset));
    if (offset == 0) reader_.reset();
    if (offset > 0) seek(offset);
    start_ = std::make_shared<Start>(start_->file, offset);
    taken_ = 0;
  }

  void start() override {}

 private:
  FrameReader& reader() {
    return reader_ ? *reader_ : reader_.emplace(start_->file, record_limit_);
  }

  void seek(uint64_t offset) {
    bool found = false;
    try {
      const auto work = [&] { found = reader().seek(offset); };
      is_engine_thread() ? work() : run_interruptibly(work);
    } catch (const DataError& error) {
      throw error.located(start_->file->name());
    }
    if (!found) {
      fail(ErrorKind::kValue, "the state is of another file, or ", start_->file->name(),
           " is damaged: no record begins at its ", quote(kOffset), ", ", offset);
    }
  }

  Parcel take_frames() {
    const auto trail = std::make_shared<OffsetTrail>(start_, taken_);
    std::vector<std::string_view> payloads;
    Block block;
    size_t bytes = 0;
    while (const std::optional<std::string_view> frame = reader_->take()) {
      try {
        bytes += payloads.emplace_back(tfrecord::frame_payload(*frame)).size();
      } catch (const DataError&) {
        block.gaps.push_back({trail->offsets.size(), located_failure()});
      }
      trail->offsets.push_back(reader_->offset());
      ++taken_;
    }
    if (!payloads.empty()) {
      Workspace workspace;
      ArrayBuilder output(DType::kBytes, Form::kScalar, RowShapes(payloads.size(), {}), workspace);
      std::ranges::copy(payloads, output.row_as<std::string_view>(0));
      output.column().owners.push_back(reader_->buffer());
      block.values = output.finish();
    }
    meter_->count(payloads.size(), bytes, 0);
    return {std::move(block), trail};
  }

  // From the exception being handled, which is about the next record.
  FailurePtr located_failure() const {
    FailurePtr failure = current_failure(kTfRecordName);
    try {
      throw;
    } catch (const DataError& error) {
      failure->error =
          std::make_exception_ptr(error.located(start_->file->name(), start_->record(taken_)));
      return failure;
    } catch (const Error&) {
      return failure;
    }
  }

  const MeterPtr meter_;
  const Limit record_limit_ = Limits().record;
  std::shared_ptr<const Start> start_;
  int64_t taken_ = 0;
  std::optional<FrameReader> reader_;  // Empty at the start, before anything has been read.
};

}  // namespace

StreamPtr make_tfrecord_stream(FilePtr file) {
  return std::make_shared<TfRecordStream>(std::move(file), native_meter(kTfRecordName));
}

}  // namespace headrace

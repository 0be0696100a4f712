#include "headrace/stages/sources.h"

#include <utility>

#include "headrace/plan/fetches_ahead.h"
#include "headrace/plan/narrowing.h"

namespace headrace {
namespace {

class RecordSource final : public Source, public FetchesAhead, public NarrowsFields {
 public:
  RecordSource(std::shared_ptr<const RecordSet> records, std::string name)
      : Source(std::move(name)), records_(std::move(records)), json_(records_->json_parser()) {
    const size_t files = records_->shards().size();
    meter().detail =
        concat(records_->size(), " records in ", files, files == 1 ? " file" : " files");
  }

  Block read(PositionSpan positions, Workspace& workspace) const override {
    return {records_->read(positions, workspace, json_ ? &*json_ : nullptr), {}};
  }

  SourcePtr narrowed(const std::set<std::string>& needed) const override {
    std::optional<JsonLineParser> json = json_ ? json_->narrowed(needed) : std::nullopt;
    if (!json) return nullptr;
    const auto source = std::make_shared<RecordSource>(records_, name());
    source->json_ = std::move(json);
    source->meter().detail += ", only the keys in use";
    return source;
  }

  Origin origin(Position position) const override { return records_->origin(position); }
  bool is_remote() const override { return records_->is_remote(); }
  void will_read(PositionSpan positions) const override { records_->will_read(positions); }

 private:
  const std::shared_ptr<const RecordSet> records_;
  std::optional<JsonLineParser> json_;
};

class RangeSource final : public Source {
 public:
  RangeSource(int64_t start, int64_t step, Position length)
      : Source("range"), start_(start), step_(step), length_(length) {
    meter().detail = concat(length, " integers");
  }

  Block read(PositionSpan positions, Workspace& workspace) const override {
    ArrayBuilder output(DType::kInt64, Form::kHostScalar, RowShapes(positions.size(), {}),
                        workspace);
    auto* value = output.row_as<int64_t>(0);
    for (const Position position : positions) {
      *value++ = join_epoch(split_epoch(position, length_).offset, step_, start_);
    }
    return {output.finish(), {}};
  }

  Origin origin(Position position) const override {
    return {name(), split_epoch(position, length_).offset, false, false};
  }

 private:
  const int64_t start_;
  const int64_t step_;
  const Position length_;
};

}  // namespace

SourcePtr make_record_source(std::shared_ptr<const RecordSet> records, std::string name) {
  return std::make_shared<RecordSource>(std::move(records), std::move(name));
}

SourcePtr make_range_source(int64_t start, int64_t step, Position length) {
  return std::make_shared<RangeSource>(start, step, length);
}

}  // namespace headrace

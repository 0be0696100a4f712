#include "headrace/stages/csv_table.h"

#include <algorithm>
#include <mutex>
#include <numeric>
#include <utility>

#include "headrace/base/host.h"
#include "headrace/formats/csv_file.h"
#include "headrace/io/storage.h"
#include "headrace/plan/fetches_ahead.h"
#include "headrace/plan/narrowing.h"

namespace headrace {
namespace {

RecordSet::Opener csv_opener(const std::vector<CsvFileLayout>& layouts,
                             const std::string& encoding) {
  return [layouts, cache = LineCache(encoding, true)](size_t shard, FilePtr file) {
    const CsvSyntax& syntax = layouts.at(shard).rows.shape.syntax;
    return std::make_shared<CsvFile>(std::move(file), syntax, layouts[shard].first_line,
                                     cache.with(syntax));
  };
}

// About `bytes` of a file's rows, in runs from its first row to its last.
std::vector<int64_t> sampled_rows(const RecordFile& file, size_t bytes) {
  constexpr int64_t kRuns = 32;
  const auto run = static_cast<int64_t>(bytes / kRuns / (file.mean_record_bytes() + 1)) + 1;
  std::vector<int64_t> rows(std::min(file.count(), run * kRuns));
  const int64_t left_out = file.count() - std::ssize(rows);
  for (int64_t i = 0; i < std::ssize(rows); ++i) rows[i] = i + left_out * (i / run) / (kRuns - 1);
  return rows;
}

class CsvSource final : public Source, public FetchesAhead, public NarrowsFields {
 public:
  CsvSource(std::shared_ptr<const CsvTable> table, std::shared_ptr<const CsvParser> parser,
            std::vector<size_t> wanted, std::string name)
      : Source(std::move(name)),
        table_(std::move(table)),
        parser_(std::move(parser)),
        wanted_(std::move(wanted)) {
    const size_t files = table_->records().shards().size();
    meter().detail =
        concat(table_->records().size(), " rows in ", files, files == 1 ? " file" : " files", ", ",
               wanted_.size(), " of ", parser_->fields().size(), " columns");
  }

  Block read(PositionSpan positions, Workspace& workspace) const override {
    return {table_->read(positions, *parser_, wanted_, workspace), {}};
  }

  Origin origin(Position position) const override { return table_->records().origin(position); }
  bool is_remote() const override { return table_->records().is_remote(); }
  void will_read(PositionSpan positions) const override { table_->records().will_read(positions); }

  SourcePtr narrowed(const std::set<std::string>& needed) const override {
    std::vector<size_t> kept = wanted_;
    std::erase_if(kept,
                  [&](size_t field) { return !needed.contains(parser_->fields()[field].name); });
    // The error for an unknown key should list every column.
    if (kept.size() == wanted_.size() || kept.size() < needed.size()) return nullptr;
    return std::make_shared<CsvSource>(table_, parser_, std::move(kept), name());
  }

 private:
  const std::shared_ptr<const CsvTable> table_;
  const std::shared_ptr<const CsvParser> parser_;
  const std::vector<size_t> wanted_;
};

}  // namespace

CsvTable::CsvTable(std::vector<Shard> shards, const std::vector<CsvFileLayout>& layouts,
                   const std::string& encoding)
    : records_(csv_opener(layouts, encoding), std::move(shards)) {
  for (const CsvFileLayout& layout : layouts) {
    layout_of_shard_.push_back(std::ranges::find(layouts_, layout.rows) - layouts_.begin());
    if (layout_of_shard_.back() == layouts_.size()) layouts_.push_back(layout.rows);
  }
}

ColumnPtr CsvTable::read(PositionSpan positions, const CsvParser& parser,
                         std::span<const size_t> wanted, Workspace& workspace) const {
  const HostReleased released;
  const ColumnPtr rows = records_.read(positions, workspace);
  std::vector<const CsvLayout*> layouts(positions.size(), layouts_.data());
  for (size_t row = 0; layouts_.size() > 1 && row < positions.size(); ++row)
    layouts[row] = &layouts_[layout_of_shard_[records_.shard_at(positions[row])]];
  try {
    return parser.parse({expect_array(*rows).strings(0).data(), rows->rows}, layouts, wanted,
                        workspace);
  } catch (const DataError& error) {
    const Position position = positions[error.record().value_or(0)];
    throw dynamic_cast<const CsvFile&>(records_.file(records_.shard_at(position)))
        .error_in(records_.origin(position).record, error.cause());
  }
}

std::vector<InferredType> CsvTable::infer_types(const CsvParser& parser) const {
  constexpr size_t kSampleBytes = size_t{8} << 20;
  constexpr size_t kLeastOfEachFile = size_t{64} << 10;
  const std::vector<CsvField>& fields = parser.fields();
  std::vector<TypeEvidence> evidence(fields.size());
  std::vector<InferredType> types(fields.size());
  std::mutex mutex;
  const size_t shards = records_.shards().size();
  const bool is_needed = std::ranges::any_of(fields, &CsvField::is_inferred);
  open_each(is_needed ? shards : 0, records_.is_remote(), [&](size_t shard) {
    const auto& file = dynamic_cast<const CsvFile&>(records_.file(shard));
    const std::vector<int64_t> numbers =
        sampled_rows(file, std::max(kLeastOfEachFile, kSampleBytes / shards));
    std::vector<TypeEvidence> shown(fields.size());
    // A little at a time stays in the cache, but each read of a remote file is a round trip.
    const size_t portion = records_.is_remote()
                               ? numbers.size()
                               : 4 * kLeastOfEachFile / (file.mean_record_bytes() + 1) + 1;
    for (size_t first = 0; first < numbers.size(); first += portion) {
      std::vector<std::string_view> rows(std::min(portion, numbers.size() - first));
      Workspace workspace;
      Arena arena(workspace);
      file.read(RecordNumbers(numbers).subspan(first, rows.size()), rows, arena);
      const auto note = [&](size_t field, size_t row, std::string_view cell) {
        std::string place = file.error_in(numbers[first + row], "").what();
        const std::lock_guard lock(mutex);
        if (types[field].place.empty() || place < types[field].place)
          types[field] = {DType::kStr, quote(cell), std::move(place)};
      };
      parser.observe(rows, layouts_[layout_of_shard_[shard]], shown, note);
    }
    const std::lock_guard lock(mutex);
    for (size_t field = 0; field < fields.size(); ++field) evidence[field].add(shown[field]);
  });

  for (size_t field = 0; field < fields.size(); ++field)
    types[field].dtype = fields[field].is_inferred ? evidence[field].dtype() : fields[field].dtype;
  return types;
}

SourcePtr make_csv_source(std::shared_ptr<const CsvTable> table,
                          std::shared_ptr<const CsvParser> parser, std::string name) {
  std::vector<size_t> wanted = every_field(*parser);
  return std::make_shared<CsvSource>(std::move(table), std::move(parser), std::move(wanted),
                                     std::move(name));
}

std::vector<size_t> every_field(const CsvParser& parser) {
  std::vector<size_t> all(parser.fields().size());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

}  // namespace headrace

#include "headrace/stages/record_set.h"

#include <sys/resource.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <mutex>
#include <numeric>

#include "headrace/base/fork.h"
#include "headrace/base/host.h"
#include "headrace/formats/array_record_reader.h"
#include "headrace/formats/line_file.h"
#include "headrace/formats/tar_file.h"
#include "headrace/formats/tfrecord_reader.h"
#include "headrace/io/storage.h"

namespace headrace {
namespace {

bool holds_lines(std::optional<RecordFormat> format) {
  return format == RecordFormat::kTextLines || format == RecordFormat::kJsonLines;
}

// The `record` of a DataError is the line's index.
void check_lines(std::span<const std::string_view> lines) {
  for (size_t row = 0; row < lines.size(); ++row) {
    try {
      check_utf8(lines[row]);
    } catch (const DataError& error) {
      throw error.located("", static_cast<int64_t>(row));
    }
  }
}

RecordSet::Opener opener(RecordFormat format, const TextOptions& text) {
  if (holds_lines(format)) {
    const bool skip_blank_lines = text.skip_blank_lines || format == RecordFormat::kJsonLines;
    return [skip_blank_lines, cache = LineCache(text.encoding)](size_t, FilePtr file) {
      return std::make_shared<LineFile>(std::move(file), skip_blank_lines, cache);
    };
  }
  if (format == RecordFormat::kTar) {
    return [cache = tar_cache()](size_t, FilePtr file) {
      return std::make_shared<TarFile>(std::move(file), cache);
    };
  }
  if (format == RecordFormat::kTfRecord) {
    return [cache = tfrecord_cache()](size_t, FilePtr file) {
      return open_tfrecord(std::move(file), cache);
    };
  }
  return [limits = Limits()](size_t, FilePtr file) {
    return std::make_shared<ArrayRecordFile>(std::move(file), limits);
  };
}

// The indices of `keys` by ascending key. Shuffled keys are spread evenly, so dealing them into
// buckets all but sorts them.
std::vector<size_t> ascending_order(const std::vector<int64_t>& keys) {
  std::vector<size_t> order(keys.size());
  if (std::is_sorted(keys.begin(), keys.end())) {
    std::iota(order.begin(), order.end(), 0);
    return order;
  }
  const auto [lowest, highest] = std::ranges::minmax(keys);
  const auto spread = static_cast<uint64_t>(highest - lowest);
  const auto shift = std::bit_width(spread / (2 * keys.size()));
  const auto bucket = [base = lowest, shift](int64_t key) {
    return static_cast<size_t>(key - base) >> shift;
  };
  std::vector<size_t> ends(bucket(highest) + 2);
  for (const int64_t key : keys) ++ends[bucket(key) + 1];
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  for (size_t i = 0; i < keys.size(); ++i) order[ends[bucket(keys[i])]++] = i;
  const auto by_key = [&](size_t left, size_t right) { return keys[left] < keys[right]; };
  for (auto at = order.begin() + 1; at < order.end(); ++at) {
    if (!by_key(*at, *(at - 1))) continue;
    const size_t crowded = bucket(keys[*at]);
    const auto begin = order.begin() + static_cast<ptrdiff_t>(crowded == 0 ? 0 : ends[crowded - 1]);
    const auto end = order.begin() + static_cast<ptrdiff_t>(ends[crowded]);
    std::sort(begin, end, by_key);
    at = end - 1;
  }
  return order;
}

// Rises whenever this thread has waited for storage.
int64_t storage_waits() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_inblock + usage.ru_nvcsw;
}

}  // namespace

// The sorted requests begin..end, which are all in one file.
struct RecordSet::Run {
  const RecordFile* file;
  size_t begin;
  size_t end;
};

struct RecordSet::ReadPlan {
  std::vector<size_t> slots;     // By request.
  std::vector<int64_t> numbers;  // By request, within its file.
  std::vector<Run> runs;
  size_t bytes = 0;

  void announce() const {
    for (const Run& run : runs)
      run.file->will_read(RecordNumbers(numbers).subspan(run.begin, run.end - run.begin));
  }
};

RecordSet::RecordSet(RecordFormat format, std::vector<Shard> shards, TextOptions text)
    : RecordSet(opener(format, text), std::move(shards)) {
  format_ = format;
  if (format == RecordFormat::kJsonLines) json_.emplace(std::move(text.columns));
}

RecordSet::RecordSet(Opener open, std::vector<Shard> shards)
    : open_(std::move(open)),
      shards_(std::move(shards)),
      files_(shards_.size()),
      opened_(shards_.size()) {
  std::vector<size_t> unknown;
  for (size_t i = 0; i < shards_.size(); ++i) {
    const bool remote = headrace::is_remote(shards_[i].path);
    is_remote_ = is_remote_ || remote;
    if (!shards_[i].take || (remote && !shards_[i].version)) unknown.push_back(i);
  }
  open_each(unknown.size(), is_remote_, [&](size_t i) {
    Shard& shard = shards_[unknown[i]];
    const FilePtr stored = open_file(shard.path);
    if (!shard.take) {
      shard.total = adopt(unknown[i], stored).count();
      shard.take = std::max<int64_t>(0, *shard.total - shard.skip);
    }
    if (headrace::is_remote(shard.path)) shard.version = stored->stamp().sample_hash;
  });
  firsts_.push_back(0);
  for (const Shard& shard : shards_) {
    if (shard.skip < 0 || *shard.take < 0 ||
        *shard.take > kInfinite - std::max(size(), shard.skip)) {
      fail(ErrorKind::kValue, shard.path.name, ": cannot take ", *shard.take,
           " records after skipping ", shard.skip);
    }
    firsts_.push_back(size() + *shard.take);
  }
}

const RecordFile& RecordSet::file(size_t shard) const {
  if (const RecordFile* opened = opened_[shard].load(std::memory_order_acquire)) return *opened;
  return adopt(shard, open_file(shards_[shard].path));
}

const RecordFile& RecordSet::adopt(size_t shard, FilePtr stored) const {
  const Shard& wanted = shards_[shard];
  if (wanted.version && wanted.version != stored->stamp().sample_hash)
    throw SystemError(ESTALE, wanted.path.name);
  const RecordFilePtr file = open_(shard, std::move(stored));
  if (wanted.total && wanted.total != file->count()) {
    throw DataError(
        concat("the file holds ", file->count(), " records, where it held ", *wanted.total),
        wanted.path.name);
  }
  const std::lock_guard lock(leaf_mutex(this));
  if (!files_[shard]) files_[shard] = file;
  opened_[shard].store(files_[shard].get(), std::memory_order_release);
  return *files_[shard];
}

// One after another, remote files would take round trips each.
void RecordSet::open_together(const std::vector<int64_t>& records) const {
  std::vector<size_t> closed;
  for (const int64_t record : records) {
    if (const size_t shard = shard_of(record); opened_[shard] == nullptr) closed.push_back(shard);
  }
  std::ranges::sort(closed);
  closed.erase(std::unique(closed.begin(), closed.end()), closed.end());
  open_each(closed.size(), true, [&](size_t i) { file(closed[i]); });
}

size_t RecordSet::shard_of(int64_t record) const {
  return std::upper_bound(firsts_.begin(), firsts_.end(), record) - firsts_.begin() - 1;
}

Origin RecordSet::origin(Position position) const {
  const int64_t record = split_epoch(position, size()).offset;
  const size_t shard = shard_of(record);
  return {shards_[shard].path.name, record - firsts_[shard] + shards_[shard].skip, true, false};
}

RecordSet::ReadPlan RecordSet::plan_reads(PositionSpan positions) const {
  std::vector<int64_t> records(positions.size());
  std::ranges::transform(positions, records.begin(),
                         [this](Position at) { return split_epoch(at, size()).offset; });
  if (is_remote_) open_together(records);
  ReadPlan plan{ascending_order(records), std::vector<int64_t>(records.size()), {}, 0};
  for (size_t next = 0; next < records.size();) {
    const size_t shard = shard_of(records[plan.slots[next]]);
    Run run{&file(shard), next, next};
    for (; run.end < records.size() && records[plan.slots[run.end]] < firsts_[shard + 1];
         ++run.end) {
      plan.numbers[run.end] = records[plan.slots[run.end]] - firsts_[shard] + shards_[shard].skip;
    }
    if (const int64_t last = plan.numbers[run.end - 1]; last >= run.file->count()) {
      throw DataError(concat("the file holds only ", run.file->count(), " records"),
                      shards_[shard].path.name, last);
    }
    plan.bytes += run.file->mean_record_bytes() * (run.end - run.begin);
    plan.runs.push_back(run);
    next = run.end;
  }
  return plan;
}

void RecordSet::will_read(PositionSpan positions) const { plan_reads(positions).announce(); }

ColumnPtr RecordSet::read(PositionSpan positions, Workspace& workspace,
                          const JsonLineParser* json) const {
  const HostReleased released;
  ColumnPtr records = read_stored(positions, workspace);
  if (!holds_lines(format_) && format_ != RecordFormat::kTar) return records;
  const std::span lines(expect_array(*records).strings(0).data(), records->rows);
  try {
    if (format_ == RecordFormat::kTar) return parse_tar_samples(records, workspace);
    if (json_) return (json != nullptr ? *json : *json_).parse(lines, workspace);
    check_lines(lines);
    return records;
  } catch (const DataError& error) {
    const Position position = positions[error.record().value_or(0)];
    if (const Origin place = origin(position); format_ == RecordFormat::kTar)
      throw DataError(error.cause(), place.source, place.record);
    const RecordFile& source = file(shard_at(position));
    throw dynamic_cast<const LineFile&>(source).error_in(origin(position).record, error.cause());
  }
}

ColumnPtr RecordSet::read_stored(PositionSpan positions, Workspace& workspace) const {
  const size_t count = positions.size();
  const ReadPlan plan = plan_reads(positions);
  const RecordNumbers numbers = plan.numbers;

  // One thread's reads wait in turn, so slow storage is first told of them all.
  std::atomic<bool> waited{false};
  const auto watching_for_waits = [&](FunctionRef<void()> work) {
    const int64_t before = count > 1 ? storage_waits() : 0;
    work();
    if (count > 1 && storage_waits() != before) waited = true;
  };
  const Fetches fetches([&] {
    if (is_remote_ || (count > 1 && cold_)) watching_for_waits([&] { plan.announce(); });
  });
  fetches.wait();

  ArrayBuilder output(holds_lines(format_) ? DType::kStr : DType::kBytes, Form::kScalar,
                      RowShapes(count, {}), workspace);
  std::vector<std::string_view> sorted(count);
  std::mutex owners_mutex;
  // A caller that waits for its records has the idle threads to itself, and even a small record
  // costs a system call and a decompression: as much as copying this many bytes.
  constexpr size_t kCostPerRecord = size_t{32} << 10;
  const size_t cost = plan.bytes + (is_engine_thread() ? 0 : count * kCostPerRecord);
  workspace.parallel_for(count, cost, [&](size_t begin, size_t end) {
    const size_t expected = plan.bytes / count * (end - begin);
    Arena arena(workspace, end - begin == 1 ? 0 : expected + expected / 16);
    watching_for_waits([&] {
      for (const Run& run : plan.runs) {
        const size_t first = std::max(begin, run.begin);
        if (first >= std::min(end, run.end)) continue;
        const size_t size = std::min(end, run.end) - first;
        run.file->read(numbers.subspan(first, size), std::span(sorted).subspan(first, size), arena);
      }
    });
    const std::lock_guard lock(owners_mutex);
    arena.hand_over(output.column().owners);
  });
  auto* records = output.row_as<std::string_view>(0);
  for (size_t i = 0; i < count; ++i) records[plan.slots[i]] = sorted[i];

  if (count > 1 && cold_ != waited) cold_ = waited.load();
  return output.finish();
}

}  // namespace headrace

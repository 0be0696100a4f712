#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <vector>

#include "headrace/data/block.h"
#include "headrace/formats/json_lines.h"
#include "headrace/formats/record_file.h"
#include "headrace/io/file.h"
#include "headrace/order/position.h"

namespace headrace {

enum class RecordFormat { kArrayRecord, kTfRecord, kTextLines, kJsonLines, kTar };

struct TextOptions {
  bool skip_blank_lines = false;  // JSON Lines always does.
  JsonLineParser::Keys columns = std::nullopt;
  std::string encoding = {};  // As in decode_text().
};

// Some or all of a file's records.
struct Shard {
  FilePath path;
  int64_t skip = 0;
  // Without it, all the rest. With it, the file is not opened until it is read.
  std::optional<int64_t> take = std::nullopt;
  // If set, a file with another number of records is refused.
  std::optional<int64_t> total = std::nullopt;
  // If set, a remote file of another version is refused.
  std::optional<uint64_t> version = std::nullopt;
};

// The records of several files, numbered through. Safe for any number of threads.
class RecordSet {
 public:
  // Opens, in parallel, the shards whose size it has to find out.
  RecordSet(RecordFormat format, std::vector<Shard> shards, TextOptions text = {});

  // For records that are bytes, in files that `open` knows how to read.
  using Opener = std::function<RecordFilePtr(size_t shard, FilePtr)>;
  RecordSet(Opener open, std::vector<Shard> shards);

  int64_t size() const { return firsts_.back(); }

  // With `take` filled in, and `total` and `version` where they are known.
  const std::vector<Shard>& shards() const { return shards_; }

  // The records as a column of bytes; lines as str, and JSON Lines as dicts. Positions wrap around.
  // The reads are sorted and merged. `json` stands in for the set's own parser.
  ColumnPtr read(PositionSpan positions, Workspace& workspace,
                 const JsonLineParser* json = nullptr) const;

  const std::optional<JsonLineParser>& json_parser() const { return json_; }

  // As in FetchesAhead.
  bool is_remote() const { return is_remote_; }
  void will_read(PositionSpan positions) const;

  Origin origin(Position position) const;

  size_t shard_at(Position position) const {
    return shard_of(split_epoch(position, size()).offset);
  }
  const RecordFile& file(size_t shard) const;

 private:
  struct Run;
  struct ReadPlan;

  const RecordFile& adopt(size_t shard, FilePtr stored) const;
  void open_together(const std::vector<int64_t>& records) const;
  size_t shard_of(int64_t record) const;
  ReadPlan plan_reads(PositionSpan positions) const;
  ColumnPtr read_stored(PositionSpan positions, Workspace& workspace) const;

  std::optional<RecordFormat> format_;
  std::optional<JsonLineParser> json_;
  Opener open_;
  std::vector<Shard> shards_;
  bool is_remote_ = false;
  std::vector<int64_t> firsts_;
  mutable std::vector<RecordFilePtr> files_;
  mutable std::vector<std::atomic<const RecordFile*>> opened_;
  mutable std::atomic<bool> cold_{false};  // Whether the last read had to wait for storage.
};

}  // namespace headrace

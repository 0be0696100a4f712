#include "headrace/formats/tar_file.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "headrace/base/bytes.h"
#include "headrace/base/checksum.h"
#include "headrace/base/host.h"
#include "headrace/data/gather.h"
#include "headrace/formats/tar_members.h"
#include "headrace/formats/text_stream.h"

// The offsets of an index are where each sample begins and ends, then where the last ends again.
// Its notes are a checksum for each sample of a copy.
namespace headrace {
namespace {

using SampleChecksum = uint32_t;
constexpr size_t kNowhere = std::string_view::npos;

SampleChecksum sample_checksum(std::string_view bytes) {
  return static_cast<SampleChecksum>(content_hash(bytes));
}

// Where the name's key ends, as the webdataset package has it; kNowhere if it is of no sample.
size_t key_size(std::string_view name) {
  const std::string_view top = name.substr(0, name.find('/'));
  if (top.size() >= 4 && top.starts_with("__") && top.ends_with("__")) return kNowhere;
  const size_t base = name.rfind('/') + 1;
  if (name.substr(base).starts_with("._") || name.substr(base) == ".DS_Store") return kNowhere;
  const size_t dot = name.find('.', base);
  if (dot != base) return dot;
  // A hidden file has its folder for a key, if that has no dot in its name.
  if (base == 0) return kNowhere;
  const size_t before = name.substr(0, base - 1).find_last_of("./");
  return before == kNowhere || name[before] == '/' ? dot : kNowhere;
}

class SampleFinder {
 public:
  Extent wanted() const { return parser_.wanted(); }
  const OffsetTable& offsets() const { return offsets_; }

  // No sample that has yet to be listed begins before this.
  uint64_t settled() const { return open_.offset; }

  void feed(std::string_view bytes) {
    const std::optional<tar::Member> member = parser_.feed(bytes);
    if (parser_.has_ended()) close_sample(wanted().offset);
    const size_t size = member ? key_size(member->name) : kNowhere;
    if (!member || size == kNowhere) return;
    if (member->name.substr(0, size) != key_) {
      close_sample(member->begin);
      key_ = member->name.substr(0, size);
    }
    open_.size = member->end - open_.offset;
  }

  Index finish(std::string checksums) {
    if (!parser_.has_ended()) fail_data("the file is cut short, or is not a tar archive");
    offsets_.push_back(offsets_.size() == 0 ? 0 : offsets_[offsets_.size() - 1]);
    offsets_.low.shrink_to_fit();
    return {std::move(offsets_), std::move(checksums)};
  }

 private:
  void close_sample(uint64_t next) {
    if (open_.size > 0) {
      offsets_.push_back(open_.offset);
      offsets_.push_back(open_.offset + open_.size);
    }
    open_ = {next, 0};
  }

  tar::MemberParser parser_;
  OffsetTable offsets_;
  std::string key_;
  Extent open_{0, 0};
};

bool is_compressed_tar(const File& file) {
  const std::string start = read_string(file, {0, std::min(file.size(), tar::kBlock)});
  return !tar::starts_with_header(start) && starts_like_gzip_or_zstd(start);
}

// Small members are read through, and large ones jumped over.
Index scan_plain_tar(const File& file) {
  constexpr uint64_t kPiece = uint64_t{128} << 10;
  constexpr uint64_t kLongJump = uint64_t{16} << 10;
  SampleFinder finder;
  std::string piece;
  uint64_t piece_offset = 0;
  uint64_t previous = 0;
  for (Extent next = finder.wanted(); next.offset + next.size <= file.size();
       next = finder.wanted()) {
    if (next.offset + next.size > piece_offset + piece.size()) {
      check_stop();
      const uint64_t ample = next.offset - previous > kLongJump ? 4 * tar::kBlock : kPiece;
      piece_offset = next.offset;
      piece.resize(std::min(std::max(ample, next.size), file.size() - next.offset));
      read_into(file, {piece_offset, piece.size()}, piece.data());
    }
    previous = next.offset;
    finder.feed(std::string_view(piece).substr(next.offset - piece_offset, next.size));
  }
  return finder.finish({});
}

Index scan_compressed_tar(const File& file, const Limits& limits, ByteSink sink) {
  SampleFinder finder;
  std::string checksums;
  std::string held;
  uint64_t held_offset = 0;
  const auto bytes_at = [&](Extent extent) {
    return std::string_view(held).substr(extent.offset - held_offset, extent.size);
  };
  decompress_file(file, limits, [&](std::string_view piece) {
    sink(piece);
    held += piece;
    while (finder.wanted().offset + finder.wanted().size <= held_offset + held.size())
      finder.feed(bytes_at(finder.wanted()));
    for (size_t next = checksums.size() / sizeof(SampleChecksum);
         2 * next < finder.offsets().size(); ++next) {
      append_fixed(checksums, sample_checksum(bytes_at(finder.offsets().extent(2 * next))));
    }
    held.erase(0, finder.settled() - held_offset);
    held_offset = finder.settled();
    limits.record.check(finder.wanted().offset - held_offset, "a record");
  });
  return finder.finish(std::move(checksums));
}

const IndexedFormat kTar{"tar", is_compressed_tar, scan_plain_tar, scan_compressed_tar};

std::vector<int64_t> stretches_of(RecordNumbers numbers) {
  std::vector<int64_t> stretches(numbers.size());
  std::ranges::transform(numbers, stretches.begin(), [](int64_t number) { return 2 * number; });
  return stretches;
}

// Writes each byte that is not UTF-8 as `\xNN`.
std::string_view as_text(std::string_view name, Arena& arena) {
  if (is_utf8(name)) return arena.copy(name);
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  while (!name.empty()) {
    const auto first = static_cast<uint8_t>(name[0]);
    const std::string_view character = name.substr(0, std::max(1, std::countl_one(first)));
    const bool is_valid = is_utf8(character);
    text += is_valid ? std::string(character)
                     : std::string{'\\', 'x', kDigits[first >> 4], kDigits[first & 15]};
    name.remove_prefix(is_valid ? character.size() : 1);
  }
  return arena.copy(text);
}

// Names and values by turns, from `__key__` on.
using SampleFields = std::vector<std::string_view>;

void parse_sample(std::string_view record, SampleFields& fields, Arena& arena) {
  fields.clear();
  tar::MemberParser parser;
  while (parser.wanted().offset + parser.wanted().size <= record.size()) {
    const auto member = parser.feed(record.substr(parser.wanted().offset, parser.wanted().size));
    const size_t size = member ? key_size(member->name) : kNowhere;
    if (!member || size == kNowhere) continue;
    if (fields.empty()) fields = {"__key__", as_text(member->name.substr(0, size), arena)};
    std::string extension(member->name.substr(size + 1));
    for (char& letter : extension) {
      if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
    }
    fields.push_back(as_text(extension, arena));
    fields.push_back(record.substr(member->content.offset, member->content.size));
  }
  if (fields.empty() || parser.has_ended() || parser.wanted().offset != record.size())
    fail_data("the sample is not where the index has it");
}

bool same_names(const SampleFields& one, const SampleFields& other, size_t count) {
  for (size_t at = 0; at < count; at += 2) {
    if (one[at] != other[at]) return false;
  }
  return true;
}

void check_distinct(const SampleFields& fields) {
  std::vector<std::string_view> names;
  for (size_t at = 0; at < fields.size(); at += 2) names.push_back(fields[at]);
  std::ranges::sort(names);
  if (const auto twice = std::ranges::adjacent_find(names); twice != names.end())
    fail_data("the sample ", quote(fields[1]), " has two files with the extension ", quote(*twice));
}

}  // namespace

IndexCache tar_cache() { return IndexCache(kTar); }

TarFile::TarFile(FilePtr file, IndexCache cache) : stretches_(std::move(file), std::move(cache)) {
  set_size(stretches_.count() / 2, stretches_.bytes());
}

void TarFile::read(RecordNumbers numbers, std::span<std::string_view> records, Arena& arena) const {
  const auto unwrap = [this](int64_t stretch, std::string_view sample) {
    if (stretches_.has_copy() &&
        sample_checksum(sample) !=
            load<SampleChecksum>(&stretches_.notes()[stretch / 2 * sizeof(SampleChecksum)])) {
      fail_data("checksum mismatch in the cache's copy of the sample");
    }
    return sample;
  };
  try {
    stretches_.read(stretches_of(numbers), records, arena, 0, unwrap);
  } catch (const DataError& error) {
    throw DataError(error.cause(), stretches_.name(), error.record().value_or(0) / 2);
  }
}

void TarFile::will_read(RecordNumbers numbers) const {
  stretches_.will_read(stretches_of(numbers));
}

ColumnPtr parse_tar_samples(const ColumnPtr& records, Workspace& workspace) {
  const ArrayColumn& stored = expect_array(*records);
  Arena arena(workspace);
  std::vector<RowRange> runs;
  std::vector<ArrayColumn*> keys;
  SampleFields run;  // Of consecutive samples with the same names.
  size_t width = 0;
  const auto end_run = [&] {
    const auto dict = std::make_shared<DictColumn>(run.size() / width);
    for (size_t at = 0; at < width; at += 2) {
      ArrayBuilder values(at == 0 ? DType::kStr : DType::kBytes, Form::kScalar,
                          RowShapes(dict->rows, {}), workspace);
      auto* items = values.row_as<std::string_view>(0);
      for (size_t row = 0; row < dict->rows; ++row) items[row] = run[row * width + at + 1];
      at == 0 ? keys.push_back(&values.column()) : values.column().owners.push_back(records);
      dict->fields.push_back({std::string(run[at]), values.finish()});
    }
    runs.push_back({dict, 0, dict->rows});
    run.clear();
  };
  SampleFields fields;
  for (size_t row = 0; row < stored.rows; ++row) {
    try {
      parse_sample(stored.strings(row)[0], fields, arena);
      if (fields.size() != width || !same_names(fields, run, width)) {
        check_distinct(fields);
        if (row > 0) end_run();
        width = fields.size();
      }
    } catch (const DataError& error) {
      throw error.located("", static_cast<int64_t>(row));
    }
    run.insert(run.end(), fields.begin(), fields.end());
  }
  end_run();
  const auto texts = std::make_shared<Owners>();
  arena.hand_over(*texts);
  for (ArrayColumn* column : keys) column->owners.push_back(texts);
  return gather(runs);
}

}  // namespace headrace

#include "headrace/formats/array_record_writer.h"

#include <numeric>
#include <utility>

#include "headrace/base/host.h"
#include "headrace/formats/array_record_index.h"
#include "headrace/formats/chunk_records.h"

namespace headrace {
namespace {

using riegeli::ChunkType;

struct RecordList {
  void add(std::string_view record) {
    values += record;
    sizes.push_back(record.size());
  }

  std::string values;
  std::vector<uint64_t> sizes;
};

class ArrayRecordWriter final : public RecordWriter {
 public:
  ArrayRecordWriter(FilePath path, const ArrayRecordOptions& options)
      : options_(options), file_(std::move(path)) {
    riegeli::write_chunk(file_, riegeli::make_chunk(ChunkType::kSignature, "", 0, 0));
  }

  void write(std::string_view record) override {
    constexpr size_t kPendingBytes = size_t{4} << 20;
    constexpr size_t kBytesPerRecord = 128;
    pending_.add(record);
    if (pending_.sizes.size() % options_.group_size == 0 &&
        pending_.values.size() + pending_.sizes.size() * kBytesPerRecord >= kPendingBytes) {
      const HostReleased released;
      write_pending();
    }
  }

  void close() override {
    const HostReleased released;
    write_pending();
    const uint64_t footer_offset = file_.size();
    const std::string summary =
        encode_footer_summary(footer_.sizes.size(), records_, options_.text());
    footer_.values.insert(0, summary);
    footer_.sizes.insert(footer_.sizes.begin(), summary.size());
    write_padded(footer_, options_.compression);
    RecordList postscript;
    for (int copy = 0; copy < 3; ++copy) postscript.add(encode_postscript(footer_offset));
    write_padded(postscript, {Codec::kNone, 0, std::nullopt});
    file_.publish();
  }

 private:
  struct Group {
    std::span<const uint64_t> sizes;
    std::string_view values;
    std::string data;
    riegeli::Chunk chunk;
  };

  static void encode(Group& group, const Compression& compression) {
    group.data = riegeli::encode_simple_chunk(compression, group.sizes, group.values);
    group.chunk = riegeli::make_chunk(ChunkType::kSimple, group.data, group.sizes.size(),
                                      group.values.size());
  }

  void write_padded(const RecordList& records, const Compression& compression) {
    Group group{records.sizes, records.values, {}, {}};
    encode(group, compression);
    riegeli::write_chunk(file_, group.chunk);
    riegeli::pad_to_block(file_);
  }

  void write_pending() {
    std::vector<Group> groups;
    std::span<const uint64_t> sizes = pending_.sizes;
    std::string_view values = pending_.values;
    while (!sizes.empty()) {
      const auto taken = sizes.first(std::min(sizes.size(), options_.group_size));
      const uint64_t bytes = std::reduce(taken.begin(), taken.end());
      groups.push_back({taken, values.substr(0, bytes), {}, {}});
      sizes = sizes.subspan(taken.size());
      values.remove_prefix(bytes);
    }
    constexpr size_t kCostOverCopying = 16;
    Workspace().parallel_for(groups.size(), pending_.values.size() * kCostOverCopying,
                             [&](size_t begin, size_t end) {
                               for (size_t i = begin; i < end; ++i)
                                 encode(groups[i], options_.compression);
                             });
    for (const Group& group : groups) {
      footer_.add(encode_footer_entry(file_.size(), group.values.size(), group.sizes.size()));
      riegeli::write_chunk(file_, group.chunk);
      if (options_.pad_to_block_boundary) riegeli::pad_to_block(file_);
    }
    records_ += pending_.sizes.size();
    pending_.values.clear();
    pending_.sizes.clear();
  }

  const ArrayRecordOptions options_;
  OutputFile file_;
  RecordList pending_;
  RecordList footer_;
  uint64_t records_ = 0;
};

}  // namespace

std::unique_ptr<RecordWriter> make_array_record_writer(FilePath path,
                                                       const ArrayRecordOptions& options) {
  return std::make_unique<ArrayRecordWriter>(std::move(path), options);
}

}  // namespace headrace

#include "headrace/formats/array_record_writer.h"

#include <numeric>
#include <utility>

#include "headrace/base/host.h"
#include "headrace/formats/array_record_index.h"
#include "headrace/formats/chunk_records.h"
#include "headrace/formats/ordered_batches.h"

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

struct EncodedChunk {
  EncodedChunk(const Compression& compression, std::span<const uint64_t> sizes,
               std::string_view values)
      : data(riegeli::encode_simple_chunk(compression, sizes, values)),
        header(riegeli::make_chunk(ChunkType::kSimple, data, sizes.size(), values.size()).header) {}

  std::string data;
  riegeli::ChunkHeader header;
};

class ArrayRecordWriter final : public RecordWriter {
 public:
  ArrayRecordWriter(FilePath path, const ArrayRecordOptions& options)
      : options_(options), batches_(path.name), file_(std::move(path)) {
    riegeli::write_chunk(file_, riegeli::make_chunk(ChunkType::kSignature, "", 0, 0));
  }

  void write(std::string_view record) override {
    pending_.add(record);
    if (pending_bytes() >= OrderedBatches::kBatchBytes &&
        pending_.sizes.size() % options_.group_size == 0) {
      hand_over_pending();
    }
  }

  void close() override {
    const HostReleased released;
    hand_over_pending();
    batches_.finish();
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
  // Whole groups, but for the file's last.
  class Groups final : public OrderedBatches::Batch {
   public:
    Groups(ArrayRecordWriter& writer, RecordList records)
        : writer_(writer), options_(writer.options_), records_(std::move(records)) {}

    void encode() override {
      const RecordList records = std::move(records_);
      std::span<const uint64_t> sizes = records.sizes;
      std::string_view values = records.values;
      chunks_.reserve(sizes.size() / options_.group_size + 1);
      while (!sizes.empty()) {
        const auto taken = sizes.first(std::min(sizes.size(), options_.group_size));
        const uint64_t bytes = std::reduce(taken.begin(), taken.end());
        chunks_.emplace_back(options_.compression, taken, values.substr(0, bytes));
        sizes = sizes.subspan(taken.size());
        values.remove_prefix(bytes);
      }
    }

    void write() override {
      for (const EncodedChunk& chunk : chunks_) writer_.write_group(chunk);
    }

   private:
    ArrayRecordWriter& writer_;
    const ArrayRecordOptions options_;
    RecordList records_;
    std::vector<EncodedChunk> chunks_;
  };

  size_t pending_bytes() const {
    constexpr size_t kBytesPerRecord = 128;
    return pending_.values.size() + pending_.sizes.size() * kBytesPerRecord;
  }

  void hand_over_pending() {
    const size_t bytes = pending_bytes();
    batches_.add(std::make_unique<Groups>(*this, std::exchange(pending_, {})), bytes);
    pending_.values.reserve(OrderedBatches::kBatchBytes);
  }

  void write_group(const EncodedChunk& chunk) {
    footer_.add(encode_footer_entry(file_.size(), chunk.header.decoded_size, chunk.header.records));
    records_ += chunk.header.records;
    riegeli::write_chunk(file_, {chunk.header, chunk.data});
    if (options_.pad_to_block_boundary) riegeli::pad_to_block(file_);
  }

  void write_padded(const RecordList& records, const Compression& compression) {
    const EncodedChunk chunk(compression, records.sizes, records.values);
    riegeli::write_chunk(file_, {chunk.header, chunk.data});
    riegeli::pad_to_block(file_);
  }

  const ArrayRecordOptions options_;
  OrderedBatches batches_;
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

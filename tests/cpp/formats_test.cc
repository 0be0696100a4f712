#include <algorithm>
#include <filesystem>
#include <random>

#include "expect.h"
#include "headrace/formats/array_record_reader.h"
#include "headrace/formats/array_record_writer.h"
#include "headrace/formats/tfrecord_reader.h"
#include "headrace/formats/tfrecord_writer.h"
#include "headrace/io/local_file.h"
#include "headrace/stages/record_set.h"

namespace headrace {
namespace {

using Container = std::optional<ZlibContainer>;
using Opener = RecordFilePtr (*)(FilePtr);

constexpr std::array<const char*, 4> kCodecs = {"uncompressed", "zstd", "brotli:1", "snappy"};
constexpr std::array<Container, 3> kContainers = {std::nullopt, ZlibContainer::kGzip,
                                                  ZlibContainer::kZlib};

Strings random_records(const std::vector<size_t>& sizes) {
  std::minstd_rand random(sizes.size());
  Strings records;
  for (const size_t size : sizes) {
    for (char& byte : records.emplace_back(size, '\0')) byte = static_cast<char>(random());
  }
  return records;
}

RecordFilePtr as_array_record(FilePtr file) {
  return std::make_shared<ArrayRecordFile>(std::move(file));
}

RecordFilePtr as_tfrecord(FilePtr file) { return open_tfrecord(std::move(file)); }

class Formats : public testing::Test {
 protected:
  std::string write_array_record(const std::string& options, const Strings& records) {
    write_records(*make_array_record_writer(path_, ArrayRecordOptions::parse(options)), records);
    return read_bytes(path_);
  }

  std::string write_tfrecord(Container container, const Strings& records) {
    write_records(*make_tfrecord_writer(path_, container), records);
    return read_bytes(path_);
  }

  void expect_records(Opener open, const Strings& records) {
    const RecordFilePtr file = open(open_local_file(path_));
    ASSERT_TRUE(read_records(*file) == records);
    if (records.size() < 4) return;
    const std::vector<int64_t> some = {0, 0, 3, 3, file->count() - 1};
    EXPECT_TRUE(read_records(*file, some) ==
                (Strings{records[0], records[0], records[3], records[3], records.back()}));
  }

  const TemporaryFolder folder_;
  const std::string path_ = folder_ / "records";
};

// Each record must be right, or a DataError that names the file. Returns how many were right.
size_t sound_records(Opener open, std::string_view bytes, const Strings& records) {
  size_t sound = 0;
  RecordFilePtr file;
  try {
    file = open(memory_file(bytes));
  } catch (const DataError& error) {
    EXPECT_EQ(error.path(), "memory");
    return 0;
  }
  for (int64_t number = 0; number < file->count(); ++number) {
    try {
      EXPECT_EQ(read_records(*file, {&number, 1}).at(0), records.at(number));
      ++sound;
    } catch (const DataError& error) {
      EXPECT_TRUE(error.path() == "memory" && error.record() == number) << error.what();
    }
  }
  return sound;
}

TEST_F(Formats, ArrayRecordRoundTripsForEveryCodecAndGroupSize) {
  const std::vector<Strings> contents = {{}, {""}, random_records({5, 0, 140'000, 1, 300, 0, 64})};
  for (const char* codec : kCodecs) {
    for (const char* group : {"1", "3", "100", "2,pad_to_block_boundary:true"}) {
      for (const Strings& records : contents) {
        const std::string options = concat(codec, ",group_size:", group);
        SCOPED_TRACE(concat(options, " with ", records.size(), " records"));
        write_array_record(options, records);
        expect_records(as_array_record, records);
      }
    }
  }
}

TEST_F(Formats, ArrayRecordChunksMayEndAnywhereNearABlockBoundary) {
  for (size_t size = 65'290; size < 65'460; ++size) {
    const Strings records = {std::string(size, 'x'), "next"};
    const std::string bytes = write_array_record("uncompressed", records);
    ASSERT_EQ(sound_records(as_array_record, bytes, records), 2U) << size;
  }
}

TEST_F(Formats, ArrayRecordChunksMayHoldMoreRecordsThanBytes) {
  const Strings records(65'536 - 64 + 10);  // The first chunk would end within a block header.
  write_array_record("group_size:100000", records);
  expect_records(as_array_record, records);
}

TEST_F(Formats, WritersKeepTheOrderAcrossSeveralFlushes) {
  Strings records;
  for (char letter = 'a'; letter <= 'z'; ++letter) records.emplace_back(400'000, letter);
  write_array_record("group_size:3,zstd:1", records);
  expect_records(as_array_record, records);
  write_tfrecord(ZlibContainer::kGzip, records);
  expect_records(as_tfrecord, records);
}

TEST_F(Formats, ArrayRecordNoticesEveryChangedByte) {
  const Strings records = random_records({9, 0, 20});
  for (const char* options : {"uncompressed", "zstd,group_size:2"}) {
    std::string bytes = write_array_record(options, records);
    // All but the inside of the two long runs of padding, which is sampled.
    const auto stride = [](size_t at) {
      const size_t within = at % riegeli::kBlockSize;
      return within < 450 || within >= 65'530 ? 1 : std::min<size_t>(5000, 65'530 - within);
    };
    for (size_t at = 0; at < bytes.size(); at += stride(at)) {
      const char before = bytes[at];
      bytes[at] = static_cast<char>(before ^ (1 << at % 8));
      ASSERT_LT(sound_records(as_array_record, bytes, records), records.size()) << at;
      bytes[at] = before;
    }
  }
}

TEST_F(Formats, ArrayRecordNoticesEveryCut) {
  const std::string bytes =
      write_array_record("pad_to_block_boundary:true", random_records({9, 70'000, 20}));
  for (size_t block = 0; block < bytes.size(); block += riegeli::kBlockSize) {
    for (size_t size = block; size < block + 200; ++size) {
      ASSERT_THROW(as_array_record(memory_file({bytes.data(), size})), DataError) << size;
    }
  }
}

riegeli::ChunkRecords decode_transposed(std::string_view data, uint64_t records, uint64_t size) {
  return decode_chunk(make_chunk(riegeli::ChunkType::kTransposed, data, records, size), Limits());
}

TEST(TransposedChunk, DecodesEveryWireTypeAndRefusesEveryCut) {
  const std::string data = sample_transposed_chunk();
  const Strings records = sample_transposed_records();
  const size_t size = records[0].size() + records[1].size();
  const riegeli::ChunkRecords decoded = decode_transposed(data, 2, size);
  EXPECT_EQ(records, (Strings{std::string(decoded[0]), std::string(decoded[1])}));
  for (size_t cut = 0; cut < data.size(); ++cut) {
    EXPECT_THROW(decode_transposed(data.substr(0, cut), 2, size), DataError) << cut;
  }
}

TEST(TransposedChunk, RefusesACircleOfStatesWhateverSizeItClaims) {
  const std::string idle_forever = {0, 6, 0, 0, 1, 0, 1, 0};
  EXPECT_ERROR(kData, "circle", decode_transposed(idle_forever, 2, 1 << 30));
}

TEST_F(Formats, TfRecordRoundTripsInEveryContainer) {
  // A length of 0x8b1f or 0x9c78 makes a plain file begin like gzip or zlib.
  const std::vector<Strings> contents = {
      {}, {""}, random_records({0x8b1f, 0, 300'000, 1, 7}), random_records({0x9c78})};
  for (const Container container : kContainers) {
    for (const Strings& records : contents) {
      write_tfrecord(container, records);
      expect_records(as_tfrecord, records);
      expect_records(as_tfrecord, records);  // Now from the cache.
    }
  }
}

TEST_F(Formats, TfRecordHeadersMayStraddleThePiecesOfAScan) {
  Strings records;
  for (size_t i = 0; i < 60'000; ++i) records.push_back(concat(i % 1000));
  for (const Container container : {Container(), Container(ZlibContainer::kZlib)}) {
    write_tfrecord(container, records);
    expect_records(as_tfrecord, records);
  }
}

TEST_F(Formats, TfRecordNoticesEveryChangedByteAndEveryCut) {
  const ScopedVariable no_cache("HEADRACE_CACHE_DIR", path_ + "/not/a/folder");
  const Strings records = random_records({9, 0, 20});
  for (const Container container : kContainers) {
    const std::string bytes = write_tfrecord(container, records);
    for (size_t at = 0; at < bytes.size(); ++at) {
      std::string changed = bytes;
      changed[at] = static_cast<char>(~changed[at]);
      const bool is_gzip_remark = container == ZlibContainer::kGzip && at >= 4 && at < 10;
      EXPECT_EQ(sound_records(as_tfrecord, changed, records) == 3, is_gzip_remark) << at;
      // Nothing in the format marks the end, so a cut between plain records goes unseen.
      if (at == 0 || (!container && (at == 25 || at == 41))) continue;
      EXPECT_THROW(as_tfrecord(memory_file({bytes.data(), at})), DataError) << at;
    }
  }
}

TEST_F(Formats, ADamagedCacheEntryIsBuiltAgain) {
  const ScopedVariable cache("HEADRACE_CACHE_DIR", folder_ / "cache");
  const Strings records = random_records({9, 0, 20});
  for (const Container container : {Container(), Container(ZlibContainer::kGzip)}) {
    write_tfrecord(container, records);
    expect_records(as_tfrecord, records);
    const std::string entry =
        std::filesystem::directory_iterator(folder_ / "cache/tfrecord")->path();
    const std::string bytes = read_bytes(entry);
    for (size_t at = 0; at < bytes.size(); at += 3) {
      std::string changed = bytes;
      changed[at] = static_cast<char>(~changed[at]);
      write_bytes(entry, changed);
      expect_records(as_tfrecord, records);
    }
  }
}

TEST_F(Formats, AFileOfTheOtherFormatIsNamedAsSuch) {
  const std::string tfrecord = write_tfrecord(std::nullopt, {"a"});
  EXPECT_ERROR(kData, "looks like a TFRecord", as_array_record(memory_file(tfrecord)));
  const std::string array_record = write_array_record("", {"a"});
  EXPECT_ERROR(kData, "looks like an ArrayRecord", as_tfrecord(memory_file(array_record)));
}

TEST_F(Formats, ARecordOverTheLimitIsRefusedByName) {
  const ScopedVariable limit("HEADRACE_MAX_RECORD_BYTES", "1k");
  const Strings records = random_records({1024, 1025});
  for (const char* options : {"uncompressed", "zstd", "group_size:2"}) {
    const std::string bytes = write_array_record(options, records);
    EXPECT_EQ(sound_records(as_array_record, bytes, records), 1U);
    EXPECT_ERROR(kData, "MAX_RECORD_BYTES", read_records(*as_array_record(memory_file(bytes))));
  }
  for (const Container container : kContainers) {
    const std::string bytes = write_tfrecord(container, records);
    EXPECT_ERROR(kData, "MAX_RECORD_BYTES", read_records(*as_tfrecord(memory_file(bytes))));
  }
}

TEST_F(Formats, AnOpenFileSurvivesReplacementButNotACut) {
  write_array_record("", {"old"});
  const RecordFilePtr replaced = as_array_record(open_local_file(path_));
  write_array_record("", {"new"});
  EXPECT_EQ(read_records(*replaced), Strings{"old"});
  const RecordFilePtr cut = as_array_record(open_local_file(path_));
  std::filesystem::resize_file(path_, 1000);
  EXPECT_ERROR(kData, "after it was opened", read_records(*cut));
}

TEST_F(Formats, AWriterThatIsNotClosedLeavesNoTrace) {
  const std::string before = write_array_record("", {"old"});
  make_array_record_writer(path_)->write(std::string(5 << 20, 'x'));
  EXPECT_TRUE(read_bytes(path_) == before);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder_.path()), {}), 1);
}

TEST_F(Formats, ARecordSetReadsAnyPositionsInTheOrderAsked) {
  Strings records;
  std::vector<Shard> shards;
  for (const int64_t count : {7, 0, 40, 1, 30}) {
    Strings written;
    for (int64_t i = 0; i < count; ++i) {
      written.push_back(concat(count, ".", i, std::string(20'000, ' ')));
    }
    const std::string path = folder_ / concat(count);
    const auto options = ArrayRecordOptions::parse(count == 40 ? "group_size:6" : "uncompressed");
    write_records(*make_array_record_writer(path, options), written);
    const int64_t skip = count == 30 ? 5 : 0;
    shards.push_back({path, skip});
    records.insert(records.end(), written.begin() + skip, written.end());
  }
  const RecordSet set(RecordFormat::kArrayRecord, shards);
  ASSERT_EQ(set.size(), std::ssize(records));
  std::mt19937 random(1);
  for (const size_t count : {1, 2, 3, 5, 9, 20, 70, 400}) {
    Positions positions(count);
    for (Position& position : positions) position = static_cast<Position>(random() % 300) - 73;
    Workspace workspace;
    const ColumnPtr read = set.read(positions, workspace);
    for (size_t i = 0; i < count; ++i) {
      ASSERT_TRUE(expect_array(*read).strings(i)[0] == records[(positions[i] + 73) % 73]);
    }
  }
}

TEST(ArrayRecordOptions, HaveANormalFormAndRefuseMistakes) {
  EXPECT_EQ(ArrayRecordOptions::parse("group_size:1").text(),
            "group_size:1,transpose:false,pad_to_block_boundary:false,zstd:3,window_log:20,"
            "max_parallelism:1");
  for (const char* text : {"group_size:0", "zstd,snappy", "zstd,zstd", "brotli:12", " zstd",
                           "snappy,window_log:20", "transpose_bucket_size:16MB"}) {
    EXPECT_ERROR(kValue, "option", ArrayRecordOptions::parse(text)) << text;
  }
}

}  // namespace
}  // namespace headrace

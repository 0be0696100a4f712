// Writes valid inputs for each fuzz target into FOLDER/<target>/.

#include <charconv>
#include <iostream>

#include "../cpp/image_files.h"
#include "../cpp/support.h"
#include "gzip.h"
#include "headrace/formats/array_record_index.h"
#include "headrace/formats/array_record_options.h"
#include "headrace/formats/chunk_records.h"
#include "headrace/formats/example.h"
#include "headrace/formats/stored_element.h"
#include "headrace/formats/tfrecord_writer.h"

namespace headrace {
namespace {

using Sink = FunctionRef<void(std::string_view target, std::string_view seed)>;

struct SeedChunk {
  SeedChunk(const Strings& records, const Compression& compression) : count(records.size()) {
    std::vector<uint64_t> sizes;
    std::string values;
    for (const std::string& record : records) {
      sizes.push_back(record.size());
      values += record;
    }
    size = values.size();
    data = riegeli::encode_simple_chunk(compression, sizes, values);
  }

  std::string text(bool with_length) const {
    std::string text(1, type);
    append_varint(text, count);
    append_varint(text, size);
    if (with_length) append_varint(text, data.size());
    return text + data;
  }

  char type = 'r';
  uint64_t count;
  uint64_t size;
  std::string data;
};

std::string described_file(const std::vector<SeedChunk>& chunks, const Compression& compression) {
  std::string file = {64, 0, 64};  // An empty patch at the first chunk.
  Strings footer(1);
  uint64_t offset = riegeli::kSignatureSize;
  uint64_t records = 0;
  for (const SeedChunk& chunk : chunks) {
    file += chunk.text(true);
    footer.push_back(encode_footer_entry(offset, chunk.size, chunk.count));
    offset += 40 + chunk.data.size();
    records += chunk.count;
  }
  footer[0] = encode_footer_summary(chunks.size(), records, "group_size:1,");
  return file + SeedChunk(footer, compression).text(true);
}

void array_record_seeds(Sink add) {
  for (const char* codec : {"uncompressed", "zstd", "brotli", "snappy"}) {
    const ArrayRecordOptions options = ArrayRecordOptions::parse(codec);
    const SeedChunk single({"a record, a record, a record"}, options.compression);
    const SeedChunk group({"one", "", "three"}, options.compression);
    SeedChunk transposed(sample_transposed_records(), options.compression);
    transposed.type = 't';
    transposed.data = sample_transposed_chunk();
    for (const SeedChunk& chunk : {single, group, transposed}) add("chunk", chunk.text(false));
    add("array_record", described_file({single, single}, options.compression));
    add("array_record", described_file({group, transposed, group}, options.compression));
    add("options", options.text());
  }
  add("options", "default,transpose,transpose_bucket_size:1.5K,saturation_delay_ms:1");
  add("options",
      "readahead_buffer_size:auto,footer_prefetch_bytes:0,index_storage_option:in_memory");
  add("options", "1.5 GiB");
}

void tfrecord_seeds(Sink add) {
  const TemporaryFolder folder;
  for (const auto container :
       {std::optional<ZlibContainer>(), {ZlibContainer::kGzip}, {ZlibContainer::kZlib}}) {
    write_records(*make_tfrecord_writer(folder / "seed", container), {"one", "", "three"});
    add("tfrecord", read_bytes(folder / "seed"));
  }
}

void text_seeds(Sink add) {
  using namespace std::string_view_literals;
  const std::string_view lines = "\xef\xbb\xbfone\r\n\n \ntw\xc3\xb6";
  const std::string gzip = gzipped(lines);
  const std::string_view zstd = "\x28\xb5\x2f\xfd\x20\x03\x19\0\0a\nb"sv;
  for (const auto seed : {lines, std::string_view(gzip), zstd, "\xff\xfex\0\n\0=\xd8\0\xde"sv})
    add("lines", seed);
  add("csv",
      "\x20"
      "a,1,0.5\r\n\"b\n\"\"c\",-20,1e-3\r\n\nd\xc3\xa9,NA,\n,,\n");
  add("csv",
      "\x27"
      "true; \"1\"; 2,5\rfalse;9007199254740993\r");
  add("json_lines", R"({"a": "x\n\ud83d\ude00", "b": [1, 20, -3], "c": {"d": [null, "\ud800"]}})"
                    "\n"
                    R"({"b": [0.5, NaN, 1e999], "\u0061": true, "c": 18446744073709551616})");
  add("clean_text",
      "<p class='a>b'>The &amp; &#x130; \u0391\u03a3 e\u0323\u0301 it's</p><!-- c -->"
      "<script>x</script>&notit; \ufb01 \U0001f469\u200d\U0001f467\n");
}

// The target fills in the checksums, and adds the end marker.
void tar_seeds(Sink add) {
  const auto member = [](std::string_view name, char type, std::string_view content) {
    std::string blocks(content.empty() ? 512 : 1024, '\0');
    name.copy(blocks.data(), name.size());
    std::to_chars(&blocks[124], &blocks[135], content.size(), 8);
    blocks[148] = '=';
    blocks[156] = type;
    content.copy(&blocks[512], content.size());
    return blocks;
  };
  add("tar",
      member("d/a.jpg", '0', "one") + member("d/._a", '0', "") + member("d/a.\xff", '0', ""));
  add("tar", member("", 'L', "long.txt") + member("l", '0', "") + member("d/", '5', ""));
  add("tar", member("", 'x', "12 path=a.b\n10 size=0\n") + member("a", '0', ""));
}

std::string delimited(uint64_t number, std::string_view payload) {
  std::string message;
  append_delimited_field(message, number, payload);
  return message;
}

void example_seeds(Sink add) {
  example::Builder builder;
  builder.add("i", std::vector<int64_t>{1, -2});
  builder.add("f", std::vector{0.5F, 2.0F});
  builder.add("b", std::vector<std::string_view>{"text", ""});
  const std::string record = builder.finish();
  add("example", record);

  Workspace workspace;
  Arena arena(workspace);
  std::string lists;
  example::for_each_entry(record, example::Map::kFeatures, arena, [&](auto key, auto value) {
    const std::string steps = delimited(1, value) + delimited(1, "") + delimited(1, value);
    lists += delimited(1, delimited(1, key) + delimited(2, steps));
  });
  add("example", record + delimited(2, lists));
}

void tfds_seeds(Sink add) {
  Strings contents = image::sample_images();
  contents.emplace_back("abcd");
  contents.emplace_back("\x78\x9c\x4b\x4c\x4a\x4e\x01\x00\x03\xd8\x01\x8b", 12);  // That, in zlib.
  for (const std::string& content : contents) {
    example::Builder builder;
    builder.add("b", std::vector<std::string_view>{content, content});
    builder.add("i", std::vector<int64_t>{2, 2, 2, 2});
    add("tfds", builder.finish());
  }
}

void stored_element_seeds(Sink add) {
  Workspace workspace;
  const ColumnPtr inner = dict_column({{"b", bytes_column({"text"})}});
  const ColumnPtr outer =
      dict_column({{"a", array_column(DType::kInt16, {2, 1}, {1, 2})}, {"c", inner}});
  add("stored_element", stored::byte_strings(*stored::encode(*outer, workspace)).at(0));
}

}  // namespace
}  // namespace headrace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: write_fuzz_seeds FOLDER");
  int count = 0;
  const auto add = [&](std::string_view target, std::string_view seed) {
    headrace::write_bytes(headrace::concat(argv[1], "/fuzz_", target, "/seed-", count++), seed);
  };
  headrace::array_record_seeds(add);
  headrace::tfrecord_seeds(add);
  headrace::example_seeds(add);
  headrace::text_seeds(add);
  for (const std::string& file : headrace::image::sample_images()) add("image", file);
  headrace::tar_seeds(add);
  headrace::tfds_seeds(add);
  headrace::stored_element_seeds(add);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

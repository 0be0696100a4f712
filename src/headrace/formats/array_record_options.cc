#include "headrace/formats/array_record_options.h"

#include <charconv>
#include <map>

#include "headrace/base/error.h"

namespace headrace {
namespace {

// The items of an option string. Each is taken once, and none may be left over.
class Items {
 public:
  explicit Items(std::string_view text) {
    while (!text.empty()) {
      const std::string_view item = text.substr(0, text.find(','));
      text.remove_prefix(std::min(text.size(), item.size() + 1));
      const size_t colon = std::min(item.find(':'), item.size());
      const std::string_view value = item.substr(std::min(colon + 1, item.size()));
      if (!item.empty() && !values_.emplace(item.substr(0, colon), value).second) {
        fail(ErrorKind::kValue, "the option ", quote(item.substr(0, colon)), " is given twice");
      }
    }
  }

  // Whether the key is there; if so it becomes the current item.
  bool take(std::string_view key) {
    const auto item = values_.extract(key);
    if (item.empty()) return false;
    key_ = item.key();
    value_ = item.mapped();
    return true;
  }

  bool is(std::string_view value) const { return value_ == value; }

  int integer(int lowest, int highest) const {
    int number = 0;
    const auto [end, error] = std::from_chars(value_.begin(), value_.end(), number);
    if (error != std::errc() || end != value_.end() || number < lowest || number > highest) {
      refuse(concat("an integer from ", lowest, " to ", highest));
    }
    return number;
  }

  int level(int fallback, int lowest, int highest) const {
    return is("") ? fallback : integer(lowest, highest);
  }

  bool flag() const {
    if (!is("") && !is("true") && !is("false")) refuse("true or false");
    return is("true");
  }

  void check_bare() const {
    if (!is("")) refuse("no value");
  }

  void check_byte_size() const {
    if (is("auto")) return;
    double number = 0;
    const auto [end, error] = std::from_chars(value_.begin(), value_.end(), number);
    const std::string_view unit(end, value_.end());
    if (error != std::errc() || !(number >= 0) || unit.size() > 1 ||
        std::string_view("BkKMGTPE").find(unit) == std::string_view::npos) {
      refuse("auto or a size such as 16M");
    }
  }

  [[noreturn]] void refuse(const std::string& expected) const {
    fail(ErrorKind::kValue, "the option ", key_, " takes ", expected, ", not ", quote(value_));
  }

  void finish() const {
    if (!values_.empty()) fail(ErrorKind::kValue, "unknown option ", quote(values_.begin()->first));
  }

 private:
  std::map<std::string_view, std::string_view> values_;
  std::string_view key_;
  std::string_view value_;
};

Compression take_compression(Items& items) {
  Compression compression = ArrayRecordOptions().compression;
  int chosen = 0;
  const auto choose = [&](std::string_view key, Codec codec) {
    if (!items.take(key)) return false;
    if (++chosen > 1) fail(ErrorKind::kValue, "the options name more than one codec");
    compression.codec = codec;
    if (codec != Codec::kZstd) compression.window_log.reset();
    return true;
  };
  if (choose("uncompressed", Codec::kNone)) items.check_bare();
  if (choose("brotli", Codec::kBrotli)) compression.level = items.level(6, 0, 11);
  if (choose("zstd", Codec::kZstd)) compression.level = items.level(3, -131072, 22);
  if (choose("snappy", Codec::kSnappy)) compression.level = items.level(1, 1, 2);
  if (items.take("window_log") && !items.is("auto")) {
    if (compression.codec != Codec::kZstd && compression.codec != Codec::kBrotli) {
      fail(ErrorKind::kValue, "the option window_log needs zstd or brotli");
    }
    compression.window_log = items.integer(10, compression.codec == Codec::kZstd ? 31 : 30);
  }
  return compression;
}

}  // namespace

ArrayRecordOptions ArrayRecordOptions::parse(std::string_view text) {
  Items items(text);
  ArrayRecordOptions options;
  if (items.take("default")) items.check_bare();
  if (items.take("group_size")) options.group_size = items.integer(1, INT32_MAX);
  options.compression = take_compression(items);
  if (items.take("pad_to_block_boundary")) options.pad_to_block_boundary = items.flag();
  if (items.take("transpose")) items.flag();
  if (items.take("transpose_bucket_size")) items.check_byte_size();
  if (items.take("max_parallelism") && !items.is("auto")) items.integer(1, INT32_MAX);
  if (items.take("saturation_delay_ms")) items.integer(1, INT32_MAX);
  items.finish();
  return options;
}

std::string ArrayRecordOptions::text() const {
  std::string text =
      concat("group_size:", group_size,
             ",transpose:false,pad_to_block_boundary:", pad_to_block_boundary ? "true," : "false,");
  switch (compression.codec) {
    case Codec::kNone: text += "uncompressed"; break;
    case Codec::kBrotli: text += concat("brotli:", compression.level); break;
    case Codec::kZstd: text += concat("zstd:", compression.level); break;
    case Codec::kSnappy: text += "snappy"; break;
  }
  if (compression.window_log) text += concat(",window_log:", *compression.window_log);
  return text + ",max_parallelism:1";
}

void check_reader_options(std::string_view text) {
  Items items(text);
  if (items.take("readahead_buffer_size")) items.check_byte_size();
  if (items.take("footer_prefetch_bytes")) items.check_byte_size();
  if (items.take("max_parallelism") && !items.is("auto")) items.integer(0, INT32_MAX);
  if (items.take("index_storage_option") && !items.is("in_memory") && !items.is("offloaded")) {
    items.refuse("in_memory or offloaded");
  }
  items.finish();
}

}  // namespace headrace

#include "headrace/formats/tfrecord_cache.h"

#include <unistd.h>

#include <filesystem>
#include <optional>

#include "headrace/base/bytes.h"
#include "headrace/base/checksum.h"
#include "headrace/formats/tfrecord_scan.h"
#include "headrace/io/cache_folder.h"
#include "headrace/io/local_file.h"
#include "headrace/io/output_file.h"

namespace headrace::tfrecord {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = ".headrace-index";
constexpr uint64_t kMagic = 0x7865646e69726468;  // "hdrindex"
constexpr uint64_t kVersion = 1;

// The end of an entry. Before it lie the inflated copy, the offsets, their wraps and the path.
struct Trailer {
  uint64_t copy_bytes = 0;
  uint64_t offsets = 0;
  uint64_t wraps = 0;
  uint64_t path_bytes = 0;
  uint64_t inflated = 0;
  FileStamp stamp;
  uint64_t hash = 0;
  uint64_t version = kVersion;
  uint64_t magic = kMagic;

  uint64_t wraps_offset() const { return copy_bytes + offsets * sizeof(uint32_t); }
  uint64_t path_offset() const { return wraps_offset() + wraps * sizeof(uint64_t); }
};

template <class T>
std::string_view bytes_of(const std::vector<T>& items) {
  return {reinterpret_cast<const char*>(items.data()), items.size() * sizeof(T)};
}

uint64_t entry_hash(const Trailer& trailer, const OffsetTable& table, std::string_view path) {
  const std::string_view fields(reinterpret_cast<const char*>(&trailer), offsetof(Trailer, hash));
  uint64_t hash = 0;
  for (const std::string_view part : {bytes_of(table.low), bytes_of(table.wraps), path, fields}) {
    hash = content_hash(part, hash);
  }
  return hash;
}

void write_index(OutputFile& entry, const File& file, const OffsetTable& table, bool inflated) {
  const std::string& path = file.path().absolute;
  Trailer trailer{entry.size(), table.low.size(), table.wraps.size(),
                  path.size(),  inflated,         file.stamp()};
  trailer.hash = entry_hash(trailer, table, path);
  entry.write(bytes_of(table.low));
  entry.write(bytes_of(table.wraps));
  entry.write(path);
  entry.write({reinterpret_cast<const char*>(&trailer), sizeof trailer});
}

Trailer read_trailer(const File& entry) {
  if (entry.size() < sizeof(Trailer)) fail_data("the entry is cut short");
  const uint64_t offset = entry.size() - sizeof(Trailer);
  const auto trailer = load<Trailer>(read_string(entry, {offset, sizeof(Trailer)}).data());
  if (trailer.magic != kMagic || trailer.version != kVersion || trailer.offsets == 0 ||
      std::max({trailer.copy_bytes, trailer.offsets, trailer.wraps, trailer.path_bytes}) > offset ||
      trailer.path_offset() + trailer.path_bytes != offset) {
    fail_data("the entry is damaged or of another version");
  }
  return trailer;
}

Indexed read_entry(const std::string& entry_path, const FilePtr& file) {
  const FilePtr entry = open_local_file(entry_path);
  const Trailer trailer = read_trailer(*entry);
  if (trailer.stamp != file->stamp()) fail_data("the entry is stale");
  OffsetTable table{std::vector<uint32_t>(trailer.offsets), std::vector<uint64_t>(trailer.wraps)};
  read_into(*entry, {trailer.copy_bytes, bytes_of(table.low).size()},
            reinterpret_cast<char*>(table.low.data()));
  read_into(*entry, {trailer.wraps_offset(), bytes_of(table.wraps).size()},
            reinterpret_cast<char*>(table.wraps.data()));
  const std::string path = read_string(*entry, {trailer.path_offset(), trailer.path_bytes});
  if (path != file->path().absolute || entry_hash(trailer, table, path) != trailer.hash) {
    fail_data("the entry is damaged");
  }
  return {trailer.inflated != 0 ? entry : file, std::move(table)};
}

// Whether this is an entry of ours for a file that is gone or has changed.
bool is_orphan(const fs::path& entry_path) {
  bool ours = false;
  try {
    const FilePtr entry = open_local_file(entry_path.string());
    const Trailer trailer = read_trailer(*entry);
    const std::string path = read_string(*entry, {trailer.path_offset(), trailer.path_bytes});
    ours = true;
    return open_local_file(path)->stamp() != trailer.stamp;
  } catch (const SystemError& error) {
    return ours && error.code() == ENOENT;
  } catch (const DataError&) {
    return false;
  }
}

}  // namespace

// Keeps the inflated copies in the folder under their limit.
class IndexCache::Usage {
 public:
  explicit Usage(std::string folder) : folder_(std::move(folder)) {}

  // Counts `bytes` more for a copy that has `written` so far and will replace the entry `replaced`.
  void add(uint64_t bytes, uint64_t written, const std::string& replaced) {
    // Counting the folder again for each of thousands of shards would take quadratic time.
    if (!counted_.exchange(true)) found_ = count(false, replaced);
    if (found_ + (added_ += bytes) <= limit_.bytes()) return;
    found_ = count(true, replaced);
    added_ = written + bytes;
    limit_.check(found_ + added_, "a cache of inflated TFRecord files");
  }

 private:
  uint64_t count(bool prune, const std::string& replaced) const {
    uint64_t total = 0;
    std::error_code error;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder_, error)) {
      if (entry.path().extension() != kExtension || entry.path() == replaced) continue;
      if (prune && is_orphan(entry.path())) fs::remove(entry.path(), error);
      const uint64_t size = fs::file_size(entry.path(), error);
      if (!error) total += size;
    }
    return total;
  }

  const std::string folder_;
  const Limit limit_{"HEADRACE_MAX_CACHE_BYTES", uint64_t{64} << 30};
  std::atomic<bool> counted_{false};
  std::atomic<uint64_t> found_{0};
  std::atomic<uint64_t> added_{0};
};

IndexCache::IndexCache()
    : folder_(cache_folder("tfrecord")), usage_(std::make_shared<Usage>(folder_)) {}

std::string IndexCache::entry_path(const File& file) const {
  return concat(folder_, "/", content_hash(file.path().absolute), kExtension);
}

Indexed IndexCache::open(const FilePtr& file) const {
  try {
    if (!folder_.empty()) return read_entry(entry_path(*file), file);
  } catch (const Error&) {
    // Missing, stale or damaged: all have the same cure.
  }
  return rebuild(file);
}

Indexed IndexCache::rebuild(const FilePtr& file) const {
  if (is_compressed(*file)) return inflate(*file);
  Indexed indexed{file, scan_plain(*file)};
  try {
    if (!folder_.empty()) {
      OutputFile entry(entry_path(*file));
      write_index(entry, *file, indexed.offsets, false);
      entry.publish(false);
    }
  } catch (const SystemError&) {
    // A read-only or full cache only means that the next process scans again.
  }
  return indexed;
}

Indexed IndexCache::inflate(const File& file) const {
  const bool keep = !folder_.empty() && access(folder_.c_str(), W_OK) == 0;
  const std::string path =
      keep ? entry_path(file) : (fs::temp_directory_path() / "headrace-inflated").string();
  OutputFile entry(path);
  OffsetTable offsets = scan_compressed(file, limits_, [&](std::string_view piece) {
    usage_->add(piece.size(), entry.size(), path);
    entry.write(piece);
  });
  if (!keep) return {entry.reopen(), std::move(offsets)};
  write_index(entry, file, offsets, true);
  // The copy is only checked record by record, so it must not be half there after a power cut.
  entry.publish();
  return {open_local_file(path), std::move(offsets)};
}

}  // namespace headrace::tfrecord

#include "headrace/formats/index_cache.h"

#include <unistd.h>

#include <filesystem>
#include <optional>
#include <utility>

#include "headrace/base/bytes.h"
#include "headrace/base/checksum.h"
#include "headrace/base/fork.h"
#include "headrace/io/cache_folder.h"
#include "headrace/io/local_file.h"
#include "headrace/io/output_file.h"
#include "headrace/io/storage.h"

namespace headrace {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = ".headrace-index";
constexpr uint64_t kEntryMagic = 0x7865646e69726468;  // "hdrindex"
constexpr uint64_t kEntryVersion = 1;

// The end of an entry. Before it lie the copy, the offsets, their wraps, the notes and the path.
struct Trailer {
  uint64_t copy_bytes = 0;
  uint64_t offsets = 0;
  uint64_t wraps = 0;
  uint64_t path_bytes = 0;
  uint64_t has_copy = 0;
  FileStamp stamp;
  uint64_t hash = 0;
  uint64_t version = kEntryVersion;
  uint64_t magic = kEntryMagic;

  uint64_t wraps_offset() const { return copy_bytes + offsets * sizeof(uint32_t); }
  uint64_t notes_offset() const { return wraps_offset() + wraps * sizeof(uint64_t); }
  uint64_t path_offset(const File& entry) const {
    return entry.size() - sizeof(Trailer) - path_bytes;
  }
};

template <class T>
std::string_view bytes_of(const std::vector<T>& items) {
  return {reinterpret_cast<const char*>(items.data()), items.size() * sizeof(T)};
}

uint64_t entry_hash(const Trailer& trailer, const Index& index, std::string_view path) {
  const std::string_view fields(reinterpret_cast<const char*>(&trailer), offsetof(Trailer, hash));
  uint64_t hash = content_hash(bytes_of(index.offsets.low));
  hash = content_hash(bytes_of(index.offsets.wraps), hash);
  if (!index.notes.empty()) hash = content_hash(index.notes, hash);
  return content_hash(fields, content_hash(path, hash));
}

void write_index(OutputFile& entry, const File& file, const Index& index, bool has_copy) {
  const OffsetTable& table = index.offsets;
  const std::string_view path = without_options(file.path());
  Trailer trailer{entry.size(), table.low.size(), table.wraps.size(),
                  path.size(),  has_copy,         file.stamp()};
  trailer.hash = entry_hash(trailer, index, path);
  entry.write(bytes_of(table.low));
  entry.write(bytes_of(table.wraps));
  entry.write(index.notes);
  entry.write(path);
  entry.write({reinterpret_cast<const char*>(&trailer), sizeof trailer});
}

Trailer read_trailer(const File& entry) {
  if (entry.size() < sizeof(Trailer)) fail_data("the entry is cut short");
  const uint64_t offset = entry.size() - sizeof(Trailer);
  const auto trailer = load<Trailer>(read_string(entry, {offset, sizeof(Trailer)}).data());
  if (trailer.magic != kEntryMagic || trailer.version != kEntryVersion || trailer.offsets == 0 ||
      std::max({trailer.copy_bytes, trailer.offsets, trailer.wraps, trailer.path_bytes}) > offset ||
      trailer.notes_offset() + trailer.path_bytes > offset) {
    fail_data("the entry is damaged or of another version");
  }
  return trailer;
}

std::string read_path(const File& entry, const Trailer& trailer) {
  return read_string(entry, {trailer.path_offset(entry), trailer.path_bytes});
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
  const Extent notes{trailer.notes_offset(), trailer.path_offset(*entry) - trailer.notes_offset()};
  Index index{std::move(table), read_string(*entry, notes)};
  const std::string path = read_path(*entry, trailer);
  if (path != without_options(file->path()) || entry_hash(trailer, index, path) != trailer.hash) {
    fail_data("the entry is damaged");
  }
  return {trailer.has_copy != 0 ? entry : file, std::move(index)};
}

// Whether this is an entry of ours for a local file that is gone or has changed.
bool is_orphan(const fs::path& entry_path) {
  bool ours = false;
  try {
    const FilePtr entry = open_local_file(entry_path.string());
    const Trailer trailer = read_trailer(*entry);
    const std::string path = read_path(*entry, trailer);
    ours = true;
    return !is_url(path) && open_local_file(path)->stamp() != trailer.stamp;
  } catch (const SystemError& error) {
    return ours && error.code() == ENOENT;
  } catch (const DataError&) {
    return false;
  }
}

}  // namespace

// Keeps the copies in the folder under their limit.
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
    limit_.check(found_ + added_, "a cache of decoded files");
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

IndexCache::IndexCache(IndexedFormat format)
    : format_(std::make_shared<IndexedFormat>(std::move(format))),
      folder_(cache_folder(format_->folder)),
      usage_(std::make_shared<Usage>(folder_)) {}

IndexCache IndexCache::with(IndexedFormat format) const {
  IndexCache other = *this;
  other.format_ = std::make_shared<IndexedFormat>(std::move(format));
  return other;
}

std::string IndexCache::entry_path(const File& file) const {
  const std::string& variant = format_->variant;
  const uint64_t seed = variant.empty() ? 0 : content_hash(variant);
  return concat(folder_, "/", content_hash(without_options(file.path()), seed), kExtension);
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
  const FilePtr scanned = read_in_order(file);
  if (format_->needs_copy(*scanned)) return decode(*scanned);
  Indexed indexed{file, format_->scan_in_place(*scanned)};
  try {
    if (!folder_.empty()) {
      OutputFile entry(entry_path(*file));
      write_index(entry, *file, indexed.index, false);
      entry.publish(false);
    }
  } catch (const SystemError&) {
    // A read-only or full cache only means that the next process scans again.
  }
  return indexed;
}

Indexed IndexCache::decode(const File& file) const {
  const bool keep = !folder_.empty() && access(folder_.c_str(), W_OK) == 0;
  const std::string path =
      keep ? entry_path(file) : (fs::temp_directory_path() / "headrace-inflated").string();
  OutputFile entry(path);
  Index index = format_->scan_into_copy(file, limits_, [&](std::string_view piece) {
    usage_->add(piece.size(), entry.size(), path);
    entry.write(piece);
  });
  if (!keep) return {entry.reopen(), std::move(index)};
  write_index(entry, file, index, true);
  // The copy is only checked record by record, so it must not be half there after a power cut.
  entry.publish();
  return {open_local_file(path), std::move(index)};
}

IndexedFile::IndexedFile(FilePtr file, IndexCache cache)
    : file_(std::move(file)), cache_(std::move(cache)) {
  try {
    Indexed indexed = cache_.open(file_);
    index_ = std::move(indexed.index);
    data_ = std::move(indexed.data);
  } catch (const DataError& error) {
    throw error.located(file_->name());
  }
  has_copy_ = data_ != file_;
}

std::vector<Extent> IndexedFile::extents_of(RecordNumbers numbers) const {
  std::vector<Extent> extents;
  extents.reserve(numbers.size());
  int64_t previous = -1;
  for (const int64_t number : numbers) {
    if (std::exchange(previous, number) != number) extents.push_back(index_.offsets.extent(number));
  }
  return extents;
}

void IndexedFile::read(RecordNumbers numbers, std::span<std::string_view> records, Arena& arena,
                       size_t overhead, Unwrap unwrap) const {
  const std::vector<Extent> extents = extents_of(numbers);
  size_t done = 0;
  const auto is_repeat = [&] { return done > 0 && numbers[done] == numbers[done - 1]; };
  try {
    for (size_t next = 0; done < numbers.size(); ++done) {
      if (is_repeat()) continue;
      const uint64_t size = extents[next++].size;
      cache_.limits().record.check(size - std::min(size, overhead), "a record");
    }
    const auto read_from = [&](const File& data) {
      done = 0;
      const std::vector<char*> places = read_merged(data, extents, arena);
      for (size_t next = 0; done < numbers.size(); ++done) {
        if (is_repeat()) {
          records[done] = records[done - 1];
        } else {
          records[done] = unwrap(numbers[done], {places[next], extents[next].size});
          ++next;
        }
      }
    };
    has_copy_ ? read_from_copy(read_from) : read_from(*file_);
  } catch (const DataError& error) {
    throw DataError(error.cause(), file_->name(), numbers[done]);
  }
}

void IndexedFile::will_read(RecordNumbers numbers) const {
  if (!has_copy_) file_->will_read(extents_of(numbers));
}

// The copy is only a cache. If it fails, take the entry that another process may have put in its
// place, and failing that decode the file again, once.
void IndexedFile::read_from_copy(FunctionRef<void(const File&)> read_from) const {
  for (int attempt = 0;; ++attempt) {
    std::unique_lock lock(leaf_mutex(this));
    const FilePtr copy = data_;
    const bool fresh = copy_is_fresh_;
    lock.unlock();
    try {
      return read_from(*copy);
    } catch (const Error&) {
      if (attempt == 2 || (attempt == 1 && fresh)) throw;
    }
    FilePtr replacement = (attempt == 0 ? cache_.open(file_) : cache_.rebuild(file_)).data;
    lock.lock();
    copy_is_fresh_ = attempt == 1 || (fresh && replacement->stamp() == copy->stamp());
    data_.swap(replacement);
    lock.unlock();
  }
}

}  // namespace headrace

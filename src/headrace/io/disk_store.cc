#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <numeric>
#include <thread>
#include <tuple>

#include "headrace/base/checksum.h"
#include "headrace/base/fork.h"
#include "headrace/base/host.h"
#include "headrace/io/own_file.h"
#include "headrace/io/record_store.h"

namespace headrace {
namespace {

constexpr std::string_view kStoreMagic = "Headrace record cache, format 1\n";
constexpr std::string_view kStoreSuffix = ".headrace-cache";

// Where a record lies. One for each record follows the magic, and is zeros until it is written.
struct StoreSlot {
  uint64_t offset = 0;
  uint64_t size = 0;
  uint64_t checksum = 0;
  uint64_t seal = 0;  // The checksum of the above.
};

// The first slot is no record's. Its size is the length that the file was last given.
constexpr int64_t kLengthSlot = -1;

uint64_t slot_offset(int64_t record) {
  return kStoreMagic.size() + (record - kLengthSlot) * sizeof(StoreSlot);
}

// Holds a folder's lock, unless a process that has been stopped does.
class FolderLock {
 public:
  explicit FolderLock(const std::string& folder)
      : folder_(open_descriptor(folder, O_RDONLY | O_DIRECTORY)) {
    constexpr int kMostTries = 250;
    for (int tries = 0; folder_ && flock(folder_->number(), LOCK_EX | LOCK_NB) != 0; ++tries) {
      if (errno != EWOULDBLOCK || tries == kMostTries) folder_ = nullptr;
      const HostReleased released;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  // Closing would not do, if a child has been forked meanwhile.
  ~FolderLock() {
    if (folder_) flock(folder_->number(), LOCK_UN);
  }

  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

  bool is_held() const { return folder_ != nullptr; }

 private:
  DescriptorPtr folder_;
};

struct stat status_of(const Descriptor& file) {
  struct stat status {};
  fstat(file.number(), &status);
  return status;
}

struct StoreFile {
  std::string path;
  DescriptorPtr file;
  struct stat status;
};

// Those that Headrace has written for this user, least recently used first.
std::vector<StoreFile> store_files_in(const std::string& folder) {
  std::vector<StoreFile> files;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry->path().extension() != kStoreSuffix) continue;
    DescriptorPtr file = open_own_file(entry->path(), false);
    std::string magic(kStoreMagic.size(), '\0');
    if (file && read_at(*file, magic.data(), magic.size(), 0) && magic == kStoreMagic)
      files.push_back({entry->path(), file, status_of(*file)});
  }
  std::ranges::sort(files, {}, [](const StoreFile& each) { return each.status.st_mtime; });
  return files;
}

class DiskStore final : public RecordStore {
 public:
  DiskStore(int64_t records, std::optional<uint64_t> limit, std::string folder,
            const std::string& name)
      : RecordStore(records), limit_(limit), folder_(std::move(folder)), seed_(content_hash(name)) {
    // The shared lock says that it is in use. Until then, another job may delete it to make room.
    const std::string path = concat(folder_, "/", name, kStoreSuffix);
    const FolderLock lock(folder_);
    file_ = open_own_file(path, true);
    if (!file_) throw SystemError(errno, path);
    flock(file_->number(), LOCK_SH | LOCK_NB);
    write_at(*file_, kStoreMagic.data(), kStoreMagic.size(), 0);
    // In a file that was cut short, new records would get places that old slots still claim.
    size_t damaged = 0;
    if (lock.is_held() && slots_of({&kLengthSlot, 1}, damaged)[0].size == 0)
      std::ignore = ftruncate(file_->number(), kStoreMagic.size());
  }

  Found find(Records records, Workspace& workspace) const override {
    Found found{std::vector<std::string_view>(records.size()), nullptr};
    const std::vector<StoreSlot> slots = slots_of(records, found.damaged);
    std::vector<size_t> order;
    size_t bytes = 0;
    for (size_t i = 0; i < slots.size(); ++i) {
      if (slots[i].size > 0) order.push_back(i);
      bytes += slots[i].size;
    }
    if (order.empty()) return found;
    std::ranges::sort(order, {}, [&](size_t i) { return slots[i].offset; });
    const BufferPtr buffer = workspace.allocate(bytes);
    found.owner = buffer;
    char* target = buffer->data();
    for (auto next = order.begin(); next != order.end();) {
      const auto first = next;
      const uint64_t start = slots[*first].offset;
      uint64_t end = start;
      while (next != order.end() && slots[*next].offset == end) end += slots[*next++].size;
      const bool is_read = read_at(*file_, target, end - start, start);
      for (const size_t i : std::span(first, next)) {
        const std::string_view string(target, slots[i].size);
        target += string.size();
        if (is_read && content_hash(string, seed_ + records[i]) == slots[i].checksum) {
          found.strings[i] = string;
        } else {
          ++found.damaged;
        }
      }
    }
    return found;
  }

  std::vector<bool> holds(Records records) const override {
    size_t damaged = 0;
    std::vector<bool> held;
    for (const StoreSlot& slot : slots_of(records, damaged)) held.push_back(slot.size > 0);
    return held;
  }

  // A slot is written after its bytes, and says what they are, so a reader needs no lock.
  size_t keep(Records records, std::span<const std::string_view> strings,
              bool /*is_plain*/) override {
    size_t damaged = 0;
    size_t refused = 0;
    const std::vector<StoreSlot> slots = slots_of(records, damaged);
    for (size_t i = 0; i < records.size(); ++i) {
      const std::string_view string = strings[i];
      // A damaged record, or one that another job has just made too, takes no new room.
      StoreSlot slot{slots[i].size == string.size() ? slots[i].offset : reserve(string.size()),
                     string.size()};
      if (slot.offset == 0) {
        ++refused;
        continue;
      }
      slot.checksum = content_hash(string, seed_ + records[i]);
      slot.seal = seal_of(slot, records[i]);
      if (!write_at(*file_, string.data(), string.size(), slot.offset) ||
          !write_at(*file_, &slot, sizeof slot, slot_offset(records[i]))) {
        ++refused;
        const std::lock_guard lock(leaf_mutex(this));
        extent_ = {0, 0, fork_generation(), wall_time() + kRest};
      }
    }
    return refused;
  }

 private:
  // The part of the file that this process alone fills.
  struct Extent {
    uint64_t begin = 0;
    uint64_t end = 0;
    uint64_t generation = 0;
    Nanoseconds resting_until = 0;  // There was no room for another.
  };

  static constexpr Nanoseconds kRest = 1000 * kMillisecond;
  static constexpr uint64_t kLargestExtent = uint64_t{4} << 20;
  static constexpr uint64_t kMostSpared = uint64_t{16} << 30;

  uint64_t seal_of(const StoreSlot& slot, int64_t record) const {
    return content_hash({reinterpret_cast<const char*>(&slot), offsetof(StoreSlot, seal)},
                        seed_ + record);
  }

  // Empty ones stand in for those that are damaged.
  std::vector<StoreSlot> slots_of(Records records, size_t& damaged) const {
    constexpr int64_t kSlotsPerRead = 128;
    std::vector<StoreSlot> slots(records.size());
    std::vector<size_t> order(records.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](size_t i) { return records[i]; });
    std::array<StoreSlot, kSlotsPerRead> page;
    for (auto next = order.begin(); next != order.end();) {
      const auto first = next;
      const int64_t lowest = records[*first];
      while (next != order.end() && records[*next] - lowest < kSlotsPerRead) ++next;
      const size_t bytes = (records[next[-1]] - lowest + 1) * sizeof(StoreSlot);
      if (!read_at(*file_, page.data(), bytes, slot_offset(lowest))) continue;
      for (const size_t i : std::span(first, next)) slots[i] = page[records[i] - lowest];
    }
    const auto size = static_cast<uint64_t>(status_of(*file_).st_size);
    for (size_t i = 0; i < slots.size(); ++i) {
      StoreSlot& slot = slots[i];
      if (slot.size > 0 && (slot.seal != seal_of(slot, records[i]) || slot.size > size ||
                            slot.offset > size - slot.size)) {
        slot = {};
        ++damaged;
      }
    }
    return slots;
  }

  // An offset, or zero if there is no room.
  uint64_t reserve(uint64_t size) {
    std::unique_lock lock(leaf_mutex(this));
    if (extent_.generation != fork_generation()) extent_ = {0, 0, fork_generation()};
    if (size > extent_.end - extent_.begin) {
      if (wall_time() < extent_.resting_until || (limit_ && size > *limit_)) return 0;
      // Whole records of this size, and few while this process may be one that soon ends.
      const uint64_t wanted =
          size * std::max<uint64_t>(1, std::min(kLargestExtent, kept_ / 16) / size);
      lock.unlock();
      const Extent extent = grow(size, wanted);
      lock.lock();
      if (extent.begin == extent.end) {
        extent_.resting_until = wall_time() + kRest;
        return 0;
      }
      if (extent.begin != extent_.end) extent_.begin = extent.begin;
      extent_.end = extent.end;
    }
    kept_ += size;
    return std::exchange(extent_.begin, extent_.begin + size);
  }

  // Lengthens the file by `least` bytes or more. The limit applies to the files' lengths.
  Extent grow(uint64_t least, uint64_t wanted) const {
    const FolderLock lock(folder_);
    const struct stat own = status_of(*file_);
    if (!lock.is_held() || own.st_nlink == 0) return {};
    const uint64_t begin = std::max<uint64_t>(own.st_size, slot_offset(records()));
    if (limit_ && begin + least > *limit_) return {};
    std::vector<StoreFile> others = store_files_in(folder_);
    std::erase_if(others, [&](const StoreFile& each) { return each.status.st_ino == own.st_ino; });
    uint64_t used = begin;
    for (const StoreFile& other : others) used += other.status.st_size;
    for (StoreFile& other : others) {
      if (room(used) >= least) break;
      if (flock(other.file->number(), LOCK_EX | LOCK_NB) == 0 && unlink(other.path.c_str()) == 0)
        used -= other.status.st_size;
      other.file = nullptr;
    }
    const uint64_t end = begin + std::min(wanted, room(used));
    if (end - begin < least || ftruncate(file_->number(), static_cast<off_t>(end)) != 0) return {};
    StoreSlot length{0, end};
    length.seal = seal_of(length, kLengthSlot);
    write_at(*file_, &length, sizeof length, slot_offset(kLengthSlot));
    return {begin, end};
  }

  uint64_t room(uint64_t used) const {
    if (limit_) return *limit_ - std::min(*limit_, used);
    struct statvfs disk {};
    if (fstatvfs(file_->number(), &disk) != 0) return 0;
    const uint64_t available = disk.f_bavail * disk.f_frsize;
    return available - std::min({available, disk.f_blocks * disk.f_frsize / 20, kMostSpared});
  }

  const std::optional<uint64_t> limit_;
  const std::string folder_;
  const uint64_t seed_;
  DescriptorPtr file_;

  // Guarded by the leaf mutex.
  Extent extent_;
  uint64_t kept_ = 0;
};

}  // namespace

RecordStorePtr make_disk_store(int64_t records, std::optional<uint64_t> limit,
                               const std::string& folder, const std::string& name) {
  constexpr int64_t kMostRecords = int64_t{1} << 40;
  if (records > kMostRecords)
    fail(ErrorKind::kValue, "a cache on disk takes up to 2**40 records, not ", records);
  return std::make_shared<DiskStore>(records, limit, folder, name);
}

}  // namespace headrace

#include "headrace/io/local_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <optional>
#include <tuple>
#include <utility>

#include "headrace/base/checksum.h"
#include "headrace/base/fork.h"
#include "headrace/io/read_ring.h"
#include "headrace/io/read_wait.h"
#include "headrace/io/storage.h"

namespace headrace {
namespace {

int64_t nanoseconds(const timespec& time) { return time.tv_sec * 1'000'000'000 + time.tv_nsec; }

// Tells a file from another at the same path. The number alone would not: it is used again.
struct Identity {
  explicit Identity(const Descriptor& file) {
    struct statx status {};
    if (statx(file.number(), "", AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &status) != 0) return;
    inode = status.stx_ino;
    if ((status.stx_mask & STATX_BTIME) != 0)
      born = nanoseconds({status.stx_btime.tv_sec, status.stx_btime.tv_nsec});
  }

  bool operator==(const Identity&) const = default;

  uint64_t inode = 0;
  int64_t born = 0;
};

class LocalFile final : public File {
 public:
  LocalFile(FilePath path, DescriptorPtr pinned)
      : path_(std::move(path)), pinned_(std::move(pinned)) {
    const DescriptorPtr file = descriptor();
    const struct stat status = status_of(*file);
    if (S_ISDIR(status.st_mode)) throw SystemError(EISDIR, name());
    if (!S_ISREG(status.st_mode)) throw SystemError(ESPIPE, name());
    stamp_ = {static_cast<uint64_t>(status.st_size), nanoseconds(status.st_mtim),
              nanoseconds(status.st_ctim), 0};
    stamp_.sample_hash = hash_samples(*file);
    last_checked_change_ = stamp_.changed;
    identity_.emplace(*file);
  }

  const FilePath& path() const override { return path_; }
  const FileStamp& stamp() const override { return stamp_; }

  void read(std::span<const ReadRequest> requests) const override {
    const DescriptorPtr file = descriptor();
    const auto read_one = [&](const ReadRequest& request) { read_exactly(*file, request); };
    if (requests.size() < kFewestForRing || !suits_ring_) {
      const ReadWait wait;
      std::ranges::for_each(requests, read_one);
    } else if (!read_cached(file->number(), requests, [&](const ReadRequest& request) {
                 const ReadWait wait;
                 read_one(request);
               })) {
      suits_ring_ = false;
    }
    // A write sets the file's times before it alters the bytes, so this must follow the reads.
    check_unchanged(*file);
  }

  void will_read(std::span<const Extent> extents) const override {
    const DescriptorPtr file = descriptor();
    constexpr uint64_t kPage = 4096;
    Extent run{0, 0};
    for (const Extent& extent : extents) {
      if (extent.offset - (run.offset + run.size) > kPage) {  // Wraps around if it lies before.
        fetch_into_page_cache(*file, run);
        run.offset = extent.offset;
      }
      run.size = extent.offset + extent.size - run.offset;
    }
    fetch_into_page_cache(*file, run);
  }

 private:
  static constexpr size_t kFewestForRing = 4;

  struct Lease {
    Lease() = default;
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease() { forget_descriptor(ticket); }

    std::weak_ptr<const Descriptor> descriptor;
    uint64_t ticket = 0;
  };

  DescriptorPtr descriptor() const {
    if (pinned_) return pinned_;
    {
      const std::lock_guard lock(leaf_mutex(this));
      if (DescriptorPtr open = lease_.descriptor.lock()) return open;
    }
    // O_NONBLOCK keeps a named pipe from blocking here; it means nothing to a regular file.
    DescriptorPtr opened = open_descriptor(path_.absolute, O_RDONLY | O_NONBLOCK);
    if (!opened) throw SystemError(errno, name());
    // The first read marks the file as in use; keeping that time up to date would slow all others.
    // Only a file's owner may do this.
    char first = 0;
    std::ignore = pread(opened->number(), &first, 1, 0);
    fcntl(opened->number(), F_SETFL, O_NOATIME);
    // Some network file systems renumber their files, so that alone proves nothing.
    if (identity_ && nanoseconds(status_of(*opened).st_ctim) != last_checked_change_ &&
        Identity(*opened) != *identity_) {
      fail_as_changed();
    }
    uint64_t ticket = retain_descriptor(opened);
    {
      const std::lock_guard lock(leaf_mutex(this));
      lease_.descriptor = opened;
      std::swap(lease_.ticket, ticket);
    }
    forget_descriptor(ticket);
    return opened;
  }

  struct stat status_of(const Descriptor& file) const {
    struct stat status {};
    if (fstat(file.number(), &status) != 0) throw SystemError(errno, name());
    return status;
  }

  void read_exactly(const Descriptor& file, const ReadRequest& request) const {
    for (uint64_t done = 0; done < request.extent.size;) {
      const ssize_t count = pread(file.number(), request.target + done, request.extent.size - done,
                                  static_cast<off_t>(request.extent.offset + done));
      if (count == 0) throw DataError("the file was cut short after it was opened", name());
      if (count < 0 && errno != EINTR) throw SystemError(errno, name());
      done += std::max<ssize_t>(count, 0);
    }
  }

  uint64_t hash_samples(const Descriptor& file) const {
    constexpr uint64_t kSampleBytes = 8192;
    std::string sample(std::min(kSampleBytes, size()), '\0');
    uint64_t hash = 0;
    for (const uint64_t offset : {uint64_t{0}, (size() - sample.size()) / 2}) {
      read_exactly(file, {{offset, sample.size()}, sample.data()});
      hash = content_hash(sample, hash);
    }
    return hash;
  }

  // chmod, link and rename also move the time of change, and must not end a training run. So where
  // that time alone has moved, samples of the content decide.
  void check_unchanged(const Descriptor& file) const {
    const struct stat status = status_of(file);
    const int64_t changed = nanoseconds(status.st_ctim);
    if (static_cast<uint64_t>(status.st_size) != size() ||
        nanoseconds(status.st_mtim) != stamp_.modified ||
        (changed != last_checked_change_ && hash_samples(file) != stamp_.sample_hash)) {
      fail_as_changed();
    }
    if (changed != last_checked_change_) last_checked_change_ = changed;
  }

  [[noreturn]] void fail_as_changed() const {
    throw DataError("the file was changed or replaced after it was opened", name());
  }

  const FilePath path_;
  const DescriptorPtr pinned_;
  FileStamp stamp_;
  std::optional<Identity> identity_;
  mutable std::atomic<int64_t> last_checked_change_{0};
  mutable std::atomic<bool> suits_ring_{true};
  mutable Lease lease_;
};

}  // namespace

void fetch_into_page_cache(const Descriptor& file, Extent extent) {
  constexpr uint64_t kPiece = uint64_t{128} << 10;  // The kernel may ignore the rest of more.
  constexpr uint64_t kLongest = uint64_t{64} << 20;
  const uint64_t size = std::min(extent.size, kLongest);
  for (uint64_t done = 0; done < size; done += kPiece) {
    posix_fadvise(file.number(), static_cast<off_t>(extent.offset + done),
                  static_cast<off_t>(std::min(kPiece, size - done)), POSIX_FADV_WILLNEED);
  }
  if (Fetches* fetches = Fetches::collecting(); fetches != nullptr && size > 0)
    fetches->count_local(size);
}

FilePtr open_local_file(FilePath path) {
  return std::make_shared<LocalFile>(std::move(path), nullptr);
}

FilePtr adopt_local_file(FilePath path, DescriptorPtr descriptor) {
  return std::make_shared<LocalFile>(std::move(path), std::move(descriptor));
}

}  // namespace headrace

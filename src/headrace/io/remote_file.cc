#include "headrace/io/remote_file.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <random>
#include <utility>

#include "headrace/base/checksum.h"
#include "headrace/base/fork.h"
#include "headrace/io/block_cache.h"

namespace headrace {
namespace {

constexpr uint64_t kWidestGap = uint64_t{32} << 10;  // Fetching this costs less than a request.
constexpr uint64_t kLongestRequest = uint64_t{4} << 20;
// A larger extent waits for its read, by when it has been checked against the limits.
constexpr uint64_t kLongestAhead = uint64_t{64} << 20;

using Transfers = std::vector<TransferPtr>;

uint64_t end_of(Extent extent) { return extent.offset + extent.size; }
Extent extent_of(const TransferPtr& transfer) { return transfer->request().extent; }

class RemoteFile final : public File {
 public:
  RemoteFile(FilePath path, ObjectVersion version)
      : path_(std::move(path)),
        version_(std::move(version)),
        cache_(version_.tag.empty() ? nullptr : BlockCache::from_environment()),
        key_(BlockCache::key_of(concat(without_options(path_), " ", size_and_tag()))),
        stamp_{version_.size, 0, 0, content_hash(size_and_tag())} {
    // What cannot be told from its successor must not match an index in the cache.
    if (version_.tag.empty()) stamp_.changed = std::random_device()();
  }

  const FilePath& path() const override { return path_; }
  const FileStamp& stamp() const override { return stamp_; }

  void read(std::span<const ReadRequest> requests) const override {
    std::vector<Extent> extents;
    extents.reserve(requests.size());
    for (const auto& [extent, target] : requests) {
      if (extent.size > size() || extent.offset > size() - extent.size)
        throw DataError("the file is cut short", name());
      extents.push_back(extent);
    }
    const Transfers transfers = fetch(std::move(extents));
    for (const ReadRequest& request : requests) copy_out(transfers, request);
  }

  void will_read(std::span<const Extent> extents) const override {
    Fetches* fetches = Fetches::collecting();
    if (fetches == nullptr) return;
    std::vector<Extent> wanted;
    for (const auto& [offset, bytes] : extents) {
      if (offset < size() && bytes <= kLongestAhead)
        wanted.push_back({offset, std::min(bytes, size() - offset)});
    }
    for (TransferPtr& transfer : fetch(std::move(wanted))) fetches->add(std::move(transfer));
  }

 private:
  struct Known {
    uint64_t offset;
    std::weak_ptr<Transfer> transfer;
  };

  // The transfers that cover some extents, as they are found.
  struct Cover {
    Transfers all;      // By offset.
    Transfers fresh;    // Those yet to be started.
    Transfers useless;  // Destroyed once the lock is free.
    Extent open{0, 0};  // What the next fresh one has so far.
    uint64_t reached = 0;
  };

  std::string size_and_tag() const { return concat(version_.size, " ", version_.tag); }

  // Joins the transfers that others hold, and starts the rest.
  Transfers fetch(std::vector<Extent> extents) const {
    std::ranges::sort(extents, {}, &Extent::offset);
    const uint64_t unit = cache_ ? BlockCache::kBlockBytes : 1;
    Cover cover;
    {
      const std::lock_guard lock(leaf_mutex(this));
      forget_expired();
      for (const Extent& extent : extents) {
        if (extent.size == 0) continue;
        extend(cover, extent.offset / unit * unit,
               std::min(size(), (end_of(extent) + unit - 1) / unit * unit));
      }
      close(cover);
    }
    for (const TransferPtr& transfer : cover.fresh) {
      if (!load_cached(*transfer)) start_transfer(transfer);
    }
    return std::move(cover.all);
  }

  // These four need the mutex.

  void forget_expired() const {
    if (by_end_.size() < sweep_at_) return;
    std::erase_if(by_end_, [](const auto& entry) { return entry.second.transfer.expired(); });
    sweep_at_ = 2 * by_end_.size() + 4;
  }

  // The first live transfer that overlaps begin..end.
  TransferPtr first_within(Cover& cover, uint64_t begin, uint64_t end) const {
    auto entry = by_end_.upper_bound(begin);
    while (entry != by_end_.end() && entry->second.offset < end) {
      TransferPtr transfer = entry->second.transfer.lock();
      if (transfer && transfer->is_worth_joining()) return transfer;
      if (transfer) cover.useless.push_back(std::move(transfer));
      entry = by_end_.erase(entry);
    }
    return nullptr;
  }

  void extend(Cover& cover, uint64_t begin, uint64_t end) const {
    const bool bridges = cover.open.size > 0 && begin <= cover.reached + kWidestGap;
    if (!bridges) close(cover);
    uint64_t at = bridges ? cover.reached : std::max(begin, cover.reached);
    while (at < end) {
      if (cover.open.size == 0) cover.open.offset = at;
      const uint64_t limit = std::min(end, cover.open.offset + kLongestRequest);
      TransferPtr known = first_within(cover, at, limit);
      at = known ? std::max(at, extent_of(known).offset) : limit;
      cover.open.size = at - cover.open.offset;
      if (known || cover.open.size == kLongestRequest) close(cover);
      if (known) at = end_of(extent_of(cover.all.emplace_back(std::move(known))));
    }
    cover.reached = at;
  }

  void close(Cover& cover) const {
    const Extent extent = std::exchange(cover.open, {0, 0});
    if (extent.size == 0) return;
    const auto transfer = std::make_shared<Transfer>(
        Transfer::Request{Transfer::Kind::kRead, path_, extent, version_});
    by_end_[end_of(extent)] = {extent.offset, transfer};
    cover.all.push_back(transfer);
    cover.fresh.push_back(transfer);
  }

  bool load_cached(Transfer& transfer) const {
    if (!cache_) return false;
    const auto [offset, bytes] = transfer.request().extent;
    auto buffer = std::make_shared<Buffer>(bytes);
    if (!cache_->load(key_, offset, {buffer->data(), bytes})) {
      transfer.is_uncached = true;
      return false;
    }
    transfer.finish({std::move(buffer)});
    return true;
  }

  void copy_out(const Transfers& transfers, const ReadRequest& request) const {
    uint64_t at = request.extent.offset;
    auto next = std::ranges::upper_bound(
        transfers, at, {}, [](const TransferPtr& each) { return end_of(extent_of(each)); });
    for (; at < end_of(request.extent); ++next) {
      const Extent held = extent_of(*next);
      const char* bytes = (*next)->reply().bytes->data();
      if ((*next)->is_uncached.exchange(false))
        cache_->store(key_, held.offset, {bytes, held.size});
      const uint64_t count = std::min(end_of(held), end_of(request.extent)) - at;
      std::memcpy(request.target + (at - request.extent.offset), bytes + (at - held.offset), count);
      at += count;
    }
  }

  const FilePath path_;
  const ObjectVersion version_;
  const std::shared_ptr<const BlockCache> cache_;
  const BlockCache::Key key_;
  FileStamp stamp_;
  mutable std::map<uint64_t, Known> by_end_;  // No two overlap.
  mutable size_t sweep_at_ = 0;
};

// Holds the pieces that follow the latest read: the more, the longer the reader has kept going.
class FileInOrder final : public File {
 public:
  explicit FileInOrder(FilePtr file) : file_(std::move(file)) { ++readers; }
  ~FileInOrder() override { --readers; }
  FileInOrder(const FileInOrder&) = delete;
  FileInOrder& operator=(const FileInOrder&) = delete;

  const FilePath& path() const override { return file_->path(); }
  const FileStamp& stamp() const override { return file_->stamp(); }
  void will_read(std::span<const Extent> extents) const override { file_->will_read(extents); }

  void read(std::span<const ReadRequest> requests) const override {
    if (!requests.empty()) move_to(requests.front().extent.offset / kPiece);
    file_->read(requests);
  }

 private:
  static constexpr uint64_t kPiece = uint64_t{1} << 20;
  static constexpr uint64_t kMostPieces = 16;
  static constexpr uint64_t kPiecesOfAllReaders = 128;
  static inline std::atomic<uint64_t> readers{0};

  struct Window {
    uint64_t first = 0;
    uint64_t pieces = 0;
    Fetches fetches;
  };

  void move_to(uint64_t piece) const {
    uint64_t pieces = 1;
    {
      const std::lock_guard lock(leaf_mutex(this));
      if (window_.pieces > 0 && piece == window_.first) return;
      if (piece > window_.first && piece <= window_.first + window_.pieces) {
        const uint64_t most = std::clamp<uint64_t>(kPiecesOfAllReaders / readers, 3, kMostPieces);
        pieces = std::min(4 * window_.pieces, most);
      }
    }
    replace({piece, pieces, Fetches([&] {
               for (uint64_t next = piece; next < piece + pieces; ++next) {
                 const Extent extent{next * kPiece, kPiece};
                 file_->will_read({&extent, 1});
               }
             })});
  }

  void replace(Window window) const {
    const std::lock_guard lock(leaf_mutex(this));
    std::swap(window_, window);
  }

  const FilePtr file_;
  mutable Window window_;
};

}  // namespace

FilePtr open_remote_file(FilePath path) {
  ObjectVersion version = run_transfer({Transfer::Kind::kDescribe, path}).version;
  return open_remote_file(std::move(path), std::move(version));
}

FilePtr open_remote_file(FilePath path, ObjectVersion version) {
  return std::make_shared<RemoteFile>(std::move(path), std::move(version));
}

FilePtr fetch_ahead_of_reads(FilePtr file) {
  return std::make_shared<FileInOrder>(std::move(file));
}

}  // namespace headrace

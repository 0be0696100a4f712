#include "headrace/io/block_cache.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <tuple>
#include <utility>

#include "headrace/base/checksum.h"
#include "headrace/base/fork.h"
#include "headrace/base/settings.h"
#include "headrace/io/cache_folder.h"
#include "headrace/io/own_file.h"

namespace headrace {
namespace {

constexpr const char* kVariable = "HEADRACE_REMOTE_CACHE_BYTES";
constexpr const char* kFileName = "/blocks-v1.headrace-cache";
constexpr size_t kWays = 16;
constexpr uint64_t kLabelsBytes = 4096;
constexpr uint64_t kSetBytes = kLabelsBytes + kWays * BlockCache::kBlockBytes;

struct Label {
  BlockCache::Key block;
  uint64_t written;  // In nanoseconds since 1970; zero in a place never used.
  uint64_t checksum;
};

uint64_t now() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace

// The places that one block may have.
struct BlockCache::Set {
  size_t find() const { return std::ranges::find(labels, block, &Label::block) - labels.begin(); }
  size_t oldest() const {
    return std::ranges::min_element(labels, {}, &Label::written) - labels.begin();
  }
  uint64_t place(size_t way) const { return start + kLabelsBytes + way * kBlockBytes; }
  uint64_t checksum(std::string_view bytes) const { return content_hash(bytes, block[1]); }

  Key block;
  uint64_t start;
  std::array<Label, kWays> labels;
};

BlockCache::Key BlockCache::key_of(std::string_view identity) {
  return {content_hash(identity, 1), content_hash(identity, 2)};
}

std::shared_ptr<const BlockCache> BlockCache::from_environment() {
  struct Latest {
    std::mutex mutex;
    std::pair<std::string, uint64_t> setting;
    std::weak_ptr<const BlockCache> cache;
  };
  const char* text = std::getenv(kVariable);
  if (text == nullptr || *text == '\0' || std::string_view(text) == "0") return nullptr;
  const uint64_t limit = parse_byte_size(text, kVariable);
  if (limit < kSetBytes) fail(ErrorKind::kValue, kVariable, " must be 0, or at least 2 MB");
  const std::pair setting{cache_folder("remote"), limit};
  if (setting.first.empty()) return nullptr;

  auto& latest = per_process<Latest>();
  const std::lock_guard lock(latest.mutex);
  std::shared_ptr<const BlockCache> cache = latest.cache.lock();
  if (cache && latest.setting == setting) return cache;
  DescriptorPtr file = open_own_file(setting.first + kFileName, true);
  cache = file ? std::make_shared<BlockCache>(std::move(file), limit) : nullptr;
  latest.setting = setting;
  latest.cache = cache;
  return cache;
}

BlockCache::BlockCache(DescriptorPtr file, uint64_t limit)
    : file_(std::move(file)), sets_(limit / kSetBytes) {
  const auto size = static_cast<off_t>(sets_ * kSetBytes);
  if (lseek(file_->number(), 0, SEEK_END) > size) std::ignore = ftruncate(file_->number(), size);
  posix_fadvise(file_->number(), 0, 0, POSIX_FADV_RANDOM);
}

BlockCache::Set BlockCache::set_of(const Key& object, uint64_t offset) const {
  // An object's blocks take consecutive sets, which fills them more evenly than chance would.
  const uint64_t number = offset / kBlockBytes;
  Set set{{object[0], object[1] + number}, (object[0] % sets_ + number) % sets_ * kSetBytes, {}};
  read_at(*file_, set.labels.data(), sizeof set.labels, set.start);
  return set;
}

bool BlockCache::load(const Key& object, uint64_t offset, std::span<char> bytes) const {
  for (size_t done = 0; done < bytes.size(); done += kBlockBytes) {
    const size_t size = std::min(kBlockBytes, bytes.size() - done);
    const Set set = set_of(object, offset + done);
    const size_t way = set.find();
    if (way == kWays || !read_at(*file_, &bytes[done], size, set.place(way)) ||
        set.checksum({&bytes[done], size}) != set.labels[way].checksum) {
      return false;
    }
  }
  return true;
}

void BlockCache::store(const Key& object, uint64_t offset, std::string_view bytes) const {
  for (size_t done = 0; done < bytes.size(); done += kBlockBytes) {
    const std::string_view block = bytes.substr(done, kBlockBytes);
    // Threads must not claim one place. Processes that do so only cost each other a fetch.
    std::unique_lock claim(leaf_mutex(this));
    const Set set = set_of(object, offset + done);
    const size_t way = set.find() < kWays ? set.find() : set.oldest();
    const Label label{set.block, now(), set.checksum(block)};
    // The label goes first, to claim the place. A full disk only means fetching the block again.
    if (!write_at(*file_, &label, sizeof label, set.start + way * sizeof label)) return;
    claim.unlock();
    if (!write_at(*file_, block.data(), block.size(), set.place(way))) return;
  }
}

}  // namespace headrace

#pragma once

#include <array>
#include <memory>
#include <span>

#include "headrace/io/descriptor.h"
#include "headrace/io/file.h"

namespace headrace {

// Keeps blocks of remote objects in one sparse file, which cannot outgrow its limit since each
// block has only a few places in it. Every block is checked as it is read, so any number of threads
// and processes share the file without locks. docs/formats.md gives the layout.
class BlockCache {
 public:
  static constexpr uint64_t kBlockBytes = uint64_t{64} << 10;

  // Names one version of one object.
  using Key = std::array<uint64_t, 2>;
  static Key key_of(std::string_view identity);

  // As HEADRACE_REMOTE_CACHE_BYTES asks. Null if it is unset, or the file cannot be opened.
  static std::shared_ptr<const BlockCache> from_environment();

  BlockCache(DescriptorPtr file, uint64_t limit);

  // `offset` is where a block begins; `bytes` end where one does, or with the object.
  bool load(const Key& object, uint64_t offset, std::span<char> bytes) const;
  void store(const Key& object, uint64_t offset, std::string_view bytes) const;

 private:
  struct Set;

  Set set_of(const Key& object, uint64_t offset) const;

  DescriptorPtr file_;
  uint64_t sets_;
};

}  // namespace headrace

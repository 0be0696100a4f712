#pragma once

#include <vector>

#include "headrace/io/record_store.h"
#include "headrace/plan/node.h"

namespace headrace {

// stored::encode() and stored::decode() for the host's objects.
struct HostCodec {
  ColumnPtr (*encode)(const Column&, Workspace&) = nullptr;
  Block (*decode)(std::span<const std::string_view>, const Owner&, Workspace&) = nullptr;
};

// Keeps the parent's elements, which must repeat after store->records() positions, and its holes.
// A parent that is not native needs `codec`; the node is native all the same if the store is
// complete.
NodePtr cache_node(NodePtr parent, RecordStorePtr store, std::string detail, HostCodec codec = {});

// The records of the caches that are nearest to a plan's end, numbered through.
class CachedRecords {
 public:
  static constexpr int64_t kNone = -1;

  explicit CachedRecords(NodePtr plan);

  int64_t size() const { return size_; }

  // For each position, the first such record that its element is made of.
  std::vector<int64_t> of(PositionSpan positions) const;

  bool is_held(int64_t record) const;

 private:
  struct Member {
    const Node* node;
    const RecordStore* store;
    int64_t first;
  };

  void list(const Node& node);
  void trace(const Node& node, PositionSpan positions, std::span<int64_t> records) const;

  NodePtr plan_;
  std::vector<Member> members_;
  int64_t size_ = 0;
};

}  // namespace headrace

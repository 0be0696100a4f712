#include "headrace/stages/cache.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "headrace/base/bytes.h"
#include "headrace/base/checksum.h"
#include "headrace/formats/stored_element.h"
#include "headrace/plan/notice.h"
#include "headrace/plan/remembers.h"

namespace headrace {
namespace {

class CacheStage final : public IndexStage, public Remembers {
 public:
  CacheStage(RecordStorePtr record_store, const Node& parent, HostCodec host_codec)
      : IndexStage("cache"),
        store(std::move(record_store)),
        codec(parent.venue == Venue::kNative ? HostCodec() : host_codec),
        makes_singly(parent.user_stages > 0) {
    meter().tally("hits", "", 0);
    meter().tally("misses", "", 0);
  }

  Routes route(PositionSpan positions) const override {
    return {{{0, {positions.begin(), positions.end()}}}, {}};
  }

  std::unique_ptr<Recall> recall(PositionSpan positions, Workspace& workspace) const override;

  Positions lacking(PositionSpan positions) const override {
    const std::vector<bool> held = store->holds(records_of(positions));
    Positions lacked;
    for (size_t i = 0; i < positions.size(); ++i) {
      if (!held[i]) lacked.push_back(positions[i]);
    }
    return lacked;
  }

  std::vector<int64_t> records_of(PositionSpan positions) const {
    std::vector<int64_t> records(positions.size());
    for (size_t i = 0; i < positions.size(); ++i)
      records[i] = split_epoch(positions[i], store->records()).offset;
    return records;
  }

  void tally(std::string_view quantity, size_t amount) const {
    if (amount > 0) meter().tally(quantity, "", amount);
  }

  // An element that has no stored form goes by, so that the stream stays the same.
  void keep(const Block& block, PositionSpan positions, Workspace& workspace) const {
    if (store->is_full()) return tally("not kept", positions.size());
    try {
      const MeterTimer timer(meter());
      return tally("not kept", encode_and_keep(block, positions, workspace));
    } catch (const std::exception&) {
      FailurePtr failure = current_failure(name());
      if (!has_complained_.exchange(true))
        post_notice({"An element cannot be cached, and is made anew each time", failure});
    }
    if (positions.size() == 1) return tally("not kept", 1);
    for (size_t slot = 0; slot < positions.size(); ++slot)
      keep(slice(block, slot, 1), positions.subspan(slot, 1), workspace);
  }

  const RecordStorePtr store;
  const HostCodec codec;
  // The user's code may write to an element's arrays again as it makes the next.
  const bool makes_singly;

 private:
  // NumPy batches values of different types, such as 1 and "a", that the engine refuses.
  bool needs_host(std::string_view element) const {
    if (element == stored::kHole) return false;
    ByteReader reader(element.substr(sizeof stored::kVersion), "a stored element");
    const uint64_t layout = content_hash(reader.take(reader.varint())) | 1;
    return stored::holds_objects(element) || !store->is_first_layout(layout);
  }

  size_t encode_and_keep(const Block& block, PositionSpan positions, Workspace& workspace) const {
    ColumnPtr encoded;
    std::vector<std::string_view> rows;
    if (block.values) {
      encoded = codec.encode != nullptr ? codec.encode(*block.values, workspace)
                                        : stored::encode(*block.values, workspace);
      rows = stored::byte_strings(*encoded);
    }
    const bool is_plain =
        codec.encode == nullptr ||
        std::ranges::none_of(rows, [this](std::string_view row) { return needs_host(row); });
    if (block.gaps.empty()) return store->keep(records_of(positions), rows, is_plain);
    Positions kept;
    std::vector<std::string_view> strings;
    for (size_t slot = 0, row = 0; slot < positions.size(); ++slot) {
      const Gap* gap = block.gap_at(slot);
      if (gap != nullptr && gap->failure) continue;
      kept.push_back(positions[slot]);
      strings.push_back(gap != nullptr ? stored::kHole : rows[row++]);
    }
    return store->keep(records_of(kept), strings, is_plain);
  }

  mutable std::atomic<bool> has_complained_{false};
};

class CacheRecall final : public Recall {
 public:
  CacheRecall(const CacheStage& stage, PositionSpan positions, Workspace& workspace,
              bool counts_damage)
      : stage_(stage), is_hit_(positions.size()) {
    const MeterTimer timer(stage.meter());
    found_ = stage.store->find(stage.records_of(positions), workspace);
    for (size_t i = 0; i < positions.size(); ++i) is_hit_[i] = !found_.strings[i].empty();
    std::erase_if(found_.strings, [](std::string_view string) { return string.empty(); });
    if (!decode_ahead(workspace)) {
      found_.damaged += found_.strings.size();
      is_hit_.assign(positions.size(), false);
    }
    for (size_t i = 0; i < positions.size(); ++i) {
      if (!is_hit_[i]) missing_.push_back(positions[i]);
    }
    if (counts_damage) stage.tally("damaged", found_.damaged);
  }

  PositionSpan missing() const override { return missing_; }

  Block take(size_t count, Make make, PassOver pass_over, Workspace& workspace) override {
    const Portion portion = advance(count);
    if (portion.missing.empty()) return hits_of(portion, workspace);
    Block made = make_missing(portion.missing, make, pass_over, workspace);
    if (portion.hits == 0) return made;
    const Block hits = hits_of(portion, workspace);
    BlockBuilder builder;
    size_t hit = 0;
    for (size_t slot = 0; slot < count; ++slot) {
      if (is_hit_[portion.first + slot]) {
        builder.append(hits, hit++, 1);
      } else {
        builder.append(made, slot - hit, 1);
      }
    }
    return builder.finish();
  }

  void skip(size_t count, PassOver pass_over) override { pass_over(advance(count).missing); }

 private:
  struct Portion {
    size_t first;
    size_t first_hit;
    size_t hits;
    PositionSpan missing;
  };

  // False if they are malformed. What holds the host's objects has to wait for its thread.
  bool decode_ahead(Workspace& workspace) {
    const std::vector<std::string_view>& strings = found_.strings;
    if (strings.empty()) return true;
    try {
      if (stage_.codec.decode == nullptr || std::ranges::none_of(strings, stored::holds_objects))
        decoded_ = stored::decode(strings, found_.owner, workspace);
    } catch (const DataError&) {
      return false;
    }
    if (decoded_.size() > 0) found_.owner = nullptr;
    return true;
  }

  Portion advance(size_t count) {
    const auto begin = is_hit_.begin() + static_cast<ptrdiff_t>(taken_);
    const size_t hits = std::count(begin, begin + static_cast<ptrdiff_t>(count), true);
    const Portion portion{taken_, taken_hits_, hits,
                          missing().subspan(taken_ - taken_hits_, count - hits)};
    taken_ += count;
    taken_hits_ += hits;
    return portion;
  }

  Block hits_of(const Portion& portion, Workspace& workspace) const {
    stage_.tally("hits", portion.hits);
    if (portion.hits == 0) return {};
    if (decoded_.size() > 0) return slice(decoded_, portion.first_hit, portion.hits);
    const MeterTimer timer(stage_.meter());
    return decode_on_host(std::span(found_.strings).subspan(portion.first_hit, portion.hits),
                          workspace);
  }

  Block decode_on_host(std::span<const std::string_view> strings, Workspace& workspace) const {
    try {
      return stage_.codec.decode(strings, found_.owner, workspace);
    } catch (const std::exception&) {
      FailurePtr failure = current_failure(stage_.name());
      if (strings.size() == 1) return {nullptr, {{0, std::move(failure)}}};
    }
    BlockBuilder builder;
    for (const std::string_view& string : strings)
      builder.append(decode_on_host({&string, 1}, workspace));
    return builder.finish();
  }

  Block make_and_keep(PositionSpan positions, Make make, Workspace& workspace) const {
    Block made = make(positions);
    stage_.tally("misses", positions.size());
    stage_.keep(made, positions, workspace);
    return made;
  }

  Block make_missing(PositionSpan positions, Make make, PassOver pass_over,
                     Workspace& workspace) const {
    if (!stage_.makes_singly) return make_and_keep(positions, make, workspace);
    BlockBuilder builder;
    for (const Position& position : positions) {
      // The record may have been made since, as where one epoch meets the next.
      const PositionSpan one(&position, 1);
      if (stage_.lacking(one).empty()) {
        if (CacheRecall again(stage_, one, workspace, false); again.missing().empty()) {
          pass_over(one);
          builder.append(again.hits_of(again.advance(1), workspace));
          continue;
        }
      }
      builder.append(make_and_keep(one, make, workspace));
    }
    return builder.finish();
  }

  const CacheStage& stage_;
  RecordStore::Found found_;  // The hits alone.
  Block decoded_;
  std::vector<bool> is_hit_;
  Positions missing_;
  size_t taken_ = 0;
  size_t taken_hits_ = 0;
};

std::unique_ptr<Recall> CacheStage::recall(PositionSpan positions, Workspace& workspace) const {
  return std::make_unique<CacheRecall>(*this, positions, workspace, true);
}

}  // namespace

NodePtr cache_node(NodePtr parent, RecordStorePtr store, std::string detail, HostCodec codec) {
  const auto stage = std::make_shared<CacheStage>(std::move(store), *parent, codec);
  stage->meter().detail = std::move(detail);
  Node node = *index_node(stage, {std::move(parent)});
  node.has_native_start = true;
  if (stage->store->is_complete()) {
    node.venue = Venue::kNative;
    node.user_stages = 0;
  }
  return std::make_shared<Node>(std::move(node));
}

CachedRecords::CachedRecords(NodePtr plan) : plan_(std::move(plan)) { list(*plan_); }

void CachedRecords::list(const Node& node) {
  if (const auto* stage = dynamic_cast<const CacheStage*>(node.index.get())) {
    if (stage->store->records() > kInfinite - size_) return;
    members_.push_back({&node, stage->store.get(), size_});
    size_ += stage->store->records();
  } else if (!node.index || node.index->routes_natively()) {
    for (const NodePtr& parent : node.parents) list(*parent);
  }
}

void CachedRecords::trace(const Node& node, PositionSpan positions,
                          std::span<int64_t> records) const {
  if (const auto member = std::ranges::find(members_, &node, &Member::node);
      member != members_.end()) {
    for (size_t i = 0; i < positions.size(); ++i)
      records[i] = member->first + split_epoch(positions[i], member->store->records()).offset;
    return;
  }
  if (node.element) return trace(*node.parents[0], positions, records);
  if (!node.index || !node.index->routes_natively()) return;
  Routes routes;
  try {
    routes = node.index->route(positions);
  } catch (const Error&) {
    return;  // Whoever makes these positions meets the error again.
  }
  if (routes.branches.size() == 1 && routes.branches[0].positions.size() == positions.size()) {
    trace(*node.parents[routes.branches[0].parent], routes.branches[0].positions, records);
  } else if (positions.size() > 1) {
    for (size_t i = 0; i < positions.size(); ++i)
      trace(node, positions.subspan(i, 1), records.subspan(i, 1));
  } else {
    for (const Routes::Branch& branch : routes.branches) {
      if (records[0] == kNone && !branch.positions.empty())
        trace(*node.parents[branch.parent], std::span(branch.positions).first(1), records);
    }
  }
}

std::vector<int64_t> CachedRecords::of(PositionSpan positions) const {
  std::vector<int64_t> records(positions.size(), kNone);
  if (!positions.empty()) trace(*plan_, positions, records);
  return records;
}

bool CachedRecords::is_held(int64_t record) const {
  if (record == kNone) return false;
  const Member& member = std::ranges::upper_bound(members_, record, {}, &Member::first)[-1];
  record -= member.first;
  return member.store->holds({&record, 1})[0];
}

}  // namespace headrace

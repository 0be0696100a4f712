#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/base/buffer.h"
#include "headrace/base/checksum.h"
#include "headrace/base/error.h"

namespace headrace::ops {

// Differs between processes, so that no file can be made to collide. No id depends on it.
uint64_t id_table_seed();

// The lists of keys that an IdTable can number. A key's 32-bit tag rules out most others.
class IntegerKeys {
 public:
  using Key = uint64_t;

  static uint64_t hash(Key key, uint64_t seed) {
    const __uint128_t product = __uint128_t{key ^ seed} * 0x9e3779b97f4a7c15;
    return (static_cast<uint64_t>(product >> 64) ^ static_cast<uint64_t>(product)) *
           0xd6e8feb86659fd93;
  }

  static uint32_t tag(Key key, uint64_t /*hash*/) { return static_cast<uint32_t>(key ^ key >> 32); }

  size_t size() const { return keys_.size(); }
  Key operator[](size_t index) const { return keys_[index]; }

  // For a key with the same tag. Among small keys the tag tells, which saves a cache miss.
  bool holds(size_t index, Key key) const {
    return (all_bits_ | key) >> 32 == 0 || keys_[index] == key;
  }

  void reserve(size_t count) { keys_.reserve(count); }

  void add(Key key) {
    keys_.push_back(key);
    all_bits_ |= key;
  }

 private:
  std::vector<Key> keys_;
  uint64_t all_bits_ = 0;
};

class StringKeys {
 public:
  using Key = std::string_view;

  static uint64_t hash(Key key, uint64_t seed) { return content_hash(key, seed); }
  static uint32_t tag(Key /*key*/, uint64_t hash) { return static_cast<uint32_t>(hash); }

  size_t size() const { return borders_.size() - 1; }

  Key operator[](size_t index) const {
    return {bytes_.data() + borders_[index], bytes_.data() + borders_[index + 1]};
  }

  bool holds(size_t index, Key key) const { return (*this)[index] == key; }
  void reserve(size_t count) { borders_.reserve(count + 1); }

  void add(Key key) {
    bytes_ += key;
    borders_.push_back(bytes_.size());
  }

 private:
  std::string bytes_;
  std::vector<size_t> borders_{0};
};

// Numbers keys from 1, in the order in which they are first added.
template <class Keys>
class IdTable {
 public:
  using Key = typename Keys::Key;

  explicit IdTable(size_t expected = 0) {
    keys_.reserve(expected);
    rebuild(expected);
  }

  // The key with the id n is at n - 1.
  const Keys& keys() const { return keys_; }

  // Writes each key's id, or 0. Any number of threads may do so at once.
  void find(std::span<const Key> keys, int32_t* __restrict ids) const {
    for (size_t first = 0; first < keys.size(); first += kRun) {
      const auto run = keys.subspan(first, std::min(kRun, keys.size() - first));
      with_slots_fetched(run.size(), run, [&](size_t i, uint64_t hash) {
        ids[first + i] = static_cast<int32_t>(slot_for(run[i], hash).id);
      });
    }
  }

  // Calls `visit(id)` for each key, new or not.
  template <class Visit>
  void add(std::span<const Key> keys, const Visit& visit) {
    for (size_t first = 0; first < keys.size(); first += kRun) {
      const auto run = keys.subspan(first, std::min(kRun, keys.size() - first));
      with_slots_fetched(run.size(), run, [&](size_t i, uint64_t hash) {
        const uint32_t id = slot_for(run[i], hash).id;
        visit(id != 0 ? id : insert(run[i], hash));
      });
    }
  }

 private:
  struct Slot {
    uint32_t tag;
    uint32_t id;  // 0 if the slot is free.
  };

  static constexpr size_t kRun = 512;
  static constexpr size_t kAhead = 24;
  static constexpr size_t kMostKeys = INT32_MAX - 1;

  // Calls `visit(i, hash)` for at most kRun keys. A large table misses the cache for most, so each
  // slot is asked for well before its turn.
  template <class List, class Visit>
  void with_slots_fetched(size_t count, const List& keys, const Visit& visit,
                          size_t first = 0) const {
    std::array<uint64_t, kRun + kAhead> hashes;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    for (size_t i = 0; i < count; ++i) hashes[i] = Keys::hash(keys[first + i], seed_);
    std::fill_n(&hashes[count], kAhead, 0);
    for (size_t i = 0; i < kAhead; ++i) __builtin_prefetch(&slots_[hashes[i] >> shift_]);
    for (size_t i = 0; i < count; ++i) {
      __builtin_prefetch(&slots_[hashes[i + kAhead] >> shift_]);
      visit(first + i, hashes[i]);
    }
  }

  // The key's slot, or the free one that it would take. Frequent keys tend to come first, and so
  // to be found at the first try.
  Slot& slot_for(Key key, uint64_t hash) const {
    const uint32_t tag = Keys::tag(key, hash);
    for (size_t place = hash >> shift_;; place = (place + 1) & last_) {
      Slot& slot = slots_[place];
      if (slot.id == 0 || (slot.tag == tag && keys_.holds(slot.id - 1, key))) return slot;
    }
  }

  [[gnu::noinline]] uint32_t insert(Key key, uint64_t hash) {
    if (keys_.size() == kMostKeys)
      fail(ErrorKind::kValue, "a vocabulary is limited to ", kMostKeys, " entries");
    if (slots_for(keys_.size() + 1) > last_ + 1) rebuild(keys_.size() + 1);
    Slot& slot = slot_for(key, hash);
    keys_.add(key);
    slot = {Keys::tag(key, hash), static_cast<uint32_t>(keys_.size())};
    return slot.id;
  }

  // A second try is a mispredicted branch, which is most of the cost while the table is cached.
  static size_t slots_for(size_t keys) {
    constexpr size_t kCachedSlots = size_t{1} << 16;
    return std::max(2 * keys, std::min(8 * keys, kCachedSlots));
  }

  void rebuild(size_t room) {
    constexpr size_t kFewestSlots = 512;
    const size_t count = std::max(kFewestSlots, std::bit_ceil(slots_for(room)));
    memory_ = std::make_unique<Buffer>(count * sizeof(Slot));
    slots_ = reinterpret_cast<Slot*>(memory_->data());
    std::fill_n(slots_, count, Slot{});
    last_ = count - 1;
    shift_ = 64 - std::countr_zero(count);
    const auto place = [this](size_t i, uint64_t hash) {
      slot_for(keys_[i], hash) = {Keys::tag(keys_[i], hash), static_cast<uint32_t>(i + 1)};
    };
    for (size_t first = 0; first < keys_.size(); first += kRun)
      with_slots_fetched(std::min(kRun, keys_.size() - first), keys_, place, first);
  }

  Keys keys_;
  std::unique_ptr<Buffer> memory_;
  Slot* slots_ = nullptr;
  size_t last_ = 0;
  int shift_ = 0;
  uint64_t seed_ = id_table_seed();
};

}  // namespace headrace::ops

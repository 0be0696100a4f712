#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

#include "headrace/base/buffer.h"
#include "headrace/base/checksum.h"
#include "headrace/base/error.h"
#include "headrace/ops/table/table_kernels.h"

namespace headrace::ops {

// Differs between processes, so that no file can be made to collide. No id depends on it.
uint64_t id_table_seed();

// The lists of keys that an IdTable can number. A key's 32-bit tag rules out most others.
class IntegerKeys {
 public:
  using Key = uint64_t;

  // True if a key of the list that has the tag of one of these is that key.
  bool digest(std::span<const Key> keys, uint64_t seed, uint32_t* tags, uint32_t* hashes) const {
    return digest_integers(keys, seed, tags, hashes) >> 32 == 0 && high_.empty();
  }

  size_t size() const { return low_.size(); }

  Key operator[](size_t index) const {
    return (high_.empty() ? 0 : Key{high_[index]} << 32) | low_[index];
  }

  // For a key with the same tag, which is the exclusive or of its halves.
  bool holds(size_t index, Key key) const {
    return key >> 32 == (high_.empty() ? 0 : high_[index]);
  }

  void reserve(size_t count) { low_.reserve(count); }

  void add(Key key) {
    low_.push_back(static_cast<uint32_t>(key));
    if (key >> 32 == 0 && high_.empty()) return;
    high_.resize(low_.size());
    high_.back() = static_cast<uint32_t>(key >> 32);
  }

 private:
  std::vector<uint32_t> low_;
  std::vector<uint32_t> high_;  // Empty while all are zero.
};

class StringKeys {
 public:
  using Key = std::string_view;

  static bool digest(std::span<const Key> keys, uint64_t seed, uint32_t* tags, uint32_t* hashes) {
    for (const Key key : keys) {
      const uint64_t hash = content_hash(key, seed);
      *tags++ = static_cast<uint32_t>(hash);
      *hashes++ = static_cast<uint32_t>(hash >> 32);
    }
    return false;
  }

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
  void find(std::span<const Key> keys, int32_t* ids) const {
    for (size_t first = 0; first < keys.size(); first += kRun) {
      const auto search_for = [this](Key key, uint32_t tag, uint32_t hash) {
        return search(key, tag, hash);
      };
      number(run_at(keys, first), reinterpret_cast<uint32_t*>(ids + first), search_for);
    }
  }

  // Calls `visit(id)` for each key, new or not.
  template <class Visit>
  void add(std::span<const Key> keys, const Visit& visit) {
    Run ids;
    for (size_t first = 0; first < keys.size(); first += kRun) {
      // A run cannot fill the table.
      if (slots_for(keys_.size()) > (last_ + 1) * IdBucket::kSlots) rebuild(keys_.size());
      const auto run = run_at(keys, first);
      number(run, ids.data(), [this](Key key, uint32_t tag, uint32_t hash) {
        const uint32_t id = search(key, tag, hash);
        return id != 0 ? id : insert(key, tag, hash);
      });
      for (size_t i = 0; i < run.size(); ++i) visit(ids[i]);
    }
  }

 private:
  static constexpr size_t kRun = 512;
  static constexpr size_t kMostKeys = INT32_MAX - 1;

  using Run = std::array<uint32_t, kRun>;

  static std::span<const Key> run_at(std::span<const Key> keys, size_t first) {
    return keys.subspan(first, std::min(kRun, keys.size() - first));
  }

  // Nearly every key is the first with its tag in its own bucket. The rest go to `settle`, in
  // order.
  template <class Settle>
  void number(std::span<const Key> run, uint32_t* ids, const Settle& settle) const {
    Run tags;
    Run hashes;
    Run rest;
    const bool tags_tell = keys_.digest(run, seed_, tags.data(), hashes.data());
    size_t left =
        probe_buckets(buckets_, shift_, {tags.data(), run.size()}, hashes.data(), ids, rest.data());
    if (!tags_tell) {
      left = 0;
      for (uint32_t i = 0; i < run.size(); ++i) {
        if (ids[i] == 0 || !keys_.holds(ids[i] - 1, run[i])) rest[left++] = i;
      }
    }
    const auto unsettled = std::span(rest).first(left);
    for (const uint32_t i : unsettled)
      __builtin_prefetch(&buckets_[((hashes[i] >> shift_) + 1) & last_]);
    for (const uint32_t i : unsettled) ids[i] = settle(run[i], tags[i], hashes[i]);
  }

  // Bit 2n is set if word n is the one wanted.
  static uint32_t places_of(const IdBucket::Words& words, uint32_t wanted) {
#if defined(__SSE2__)
    const auto* halves = reinterpret_cast<const __m128i*>(words.data());
    const __m128i all = _mm_set1_epi32(static_cast<int>(wanted));
    return 0x5555 & _mm_movemask_epi8(_mm_packs_epi32(_mm_cmpeq_epi32(halves[0], all),
                                                      _mm_cmpeq_epi32(halves[1], all)));
#else
    uint32_t places = 0;
    for (size_t i = 0; i < words.size(); ++i) places |= uint32_t{words[i] == wanted} << 2 * i;
    return places;
#endif
  }

  uint32_t search(Key key, uint32_t tag, uint32_t hash) const {
    for (size_t place = hash >> shift_;; place = (place + 1) & last_) {
      const IdBucket& bucket = buckets_[place];
      for (uint32_t places = places_of(bucket.tags, tag); places != 0; places &= places - 1) {
        const uint32_t id = bucket.ids[std::countr_zero(places) / 2];
        if (id == 0 || keys_.holds(id - 1, key)) return id;
      }
      if (bucket.ids.back() == 0) return 0;
    }
  }

  uint32_t insert(Key key, uint32_t tag, uint32_t hash) {
    if (keys_.size() == kMostKeys)
      fail(ErrorKind::kValue, "a vocabulary is limited to ", kMostKeys, " entries");
    keys_.add(key);
    const auto id = static_cast<uint32_t>(keys_.size());
    occupy(tag, hash, id);
    return id;
  }

  void occupy(uint32_t tag, uint32_t hash, uint32_t id) {
    size_t place = hash >> shift_;
    while (buckets_[place].ids.back() != 0) place = (place + 1) & last_;
    IdBucket& bucket = buckets_[place];
    const int slot = std::countr_zero(places_of(bucket.ids, 0)) / 2;
    bucket.tags[slot] = tag;
    bucket.ids[slot] = id;
  }

  // Few keys overflow their buckets at half the load, which a table can afford while it is cached.
  static size_t slots_for(size_t keys) {
    constexpr size_t kCachedSlots = size_t{1} << 15;
    return std::max({2 * kRun, keys + keys / 2, std::min(2 * keys + 1, kCachedSlots)});
  }

  void rebuild(size_t room) {
    const size_t count = std::bit_ceil(slots_for(room)) / IdBucket::kSlots;
    memory_ = std::make_unique<Buffer>(count * sizeof(IdBucket));
    buckets_ = reinterpret_cast<IdBucket*>(memory_->data());
    std::fill_n(buckets_, count, IdBucket{});
    last_ = count - 1;
    shift_ = 32 - std::countr_zero(count);
    std::array<Key, kRun> run;
    Run tags;
    Run hashes;
    for (size_t first = 0; first < keys_.size(); first += kRun) {
      const size_t size = std::min(kRun, keys_.size() - first);
      for (size_t i = 0; i < size; ++i) run[i] = keys_[first + i];
      keys_.digest({run.data(), size}, seed_, tags.data(), hashes.data());
      for (size_t i = 0; i < size; ++i) __builtin_prefetch(&buckets_[hashes[i] >> shift_]);
      for (size_t i = 0; i < size; ++i)
        occupy(tags[i], hashes[i], static_cast<uint32_t>(first + i + 1));
    }
  }

  Keys keys_;
  std::unique_ptr<Buffer> memory_;
  IdBucket* buckets_ = nullptr;
  size_t last_ = 0;
  int shift_ = 0;
  uint64_t seed_ = id_table_seed();
};

}  // namespace headrace::ops

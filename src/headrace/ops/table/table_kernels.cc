#include "headrace/ops/table/table_kernels.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "headrace/ops/table/table_kernels.cc"
#include <hwy/foreach_target.h>
// The order matters: foreach_target.h includes this file again for each instruction set.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::ops::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// With 1 + x = 2^k * (1 + f) and s = f / (2 + f), the logarithm is k log 2 + 2 atanh(s).
template <class Doubles>
HWY_INLINE void log1p_of_lanes(Doubles d, double* values) {
  constexpr uint64_t kOneBits = 0x3ff0000000000000;
  constexpr uint64_t kRootHalfBits = 0x3fe6a09e667f3bcd;
  constexpr uint64_t kTwoTo52Bits = 0x4330000000000000;
  constexpr double kLog2High = 0x1.62e42feep-1;  // Short, so that k times it is exact.
  constexpr double kLog2Low = 0x1.a39ef35793c76p-33;
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const hn::RebindToUnsigned<Doubles> bits;
  const auto x = hn::LoadU(d, values);
  const auto one = hn::Set(d, 1.0);
  const auto sum = hn::Add(x, one);
  const auto lost = hn::Div(hn::Sub(x, hn::Sub(sum, one)), sum);

  // The offset puts 1 + f between the roots of a half and of two.
  const auto moved = hn::Add(hn::BitCast(bits, sum), hn::Set(bits, kOneBits - kRootHalfBits));
  const auto exponent = hn::Or(hn::ShiftRight<52>(moved), hn::Set(bits, kTwoTo52Bits));
  const auto k = hn::Sub(hn::BitCast(d, exponent), hn::Set(d, 0x1p52 + 1023));
  const auto fraction = hn::And(moved, hn::Set(bits, (uint64_t{1} << 52) - 1));
  const auto f = hn::Sub(hn::BitCast(d, hn::Add(fraction, hn::Set(bits, kRootHalfBits))), one);

  const auto s = hn::Div(f, hn::Add(f, hn::Set(d, 2.0)));
  const auto square = hn::Mul(s, s);
  const auto fourth = hn::Mul(square, square);
  auto odd = hn::Set(d, 2.0 / 19);  // Two series, which the processor works on side by side.
  auto even = hn::Set(d, 2.0 / 21);
  for (const double divisor : {15.0, 11.0, 7.0, 3.0}) {
    odd = hn::Add(hn::Mul(odd, fourth), hn::Set(d, 2 / divisor));
    even = hn::Add(hn::Mul(even, fourth), hn::Set(d, 2 / (divisor + 2)));
  }
  const auto series = hn::Add(hn::Mul(odd, square), hn::Mul(even, fourth));
  const auto half_square = hn::Mul(hn::Mul(f, f), hn::Set(d, 0.5));
  const auto small = hn::Add(hn::Mul(s, hn::Add(half_square, series)),
                             hn::Add(hn::Mul(k, hn::Set(d, kLog2Low)), lost));
  auto result = hn::Add(hn::Add(hn::Sub(small, half_square), f), hn::Mul(k, hn::Set(d, kLog2High)));

  const auto zero = hn::Zero(d);
  result = hn::IfThenElse(hn::Eq(sum, zero), hn::Set(d, -kInfinity), result);
  result = hn::IfThenElse(hn::Lt(sum, zero), hn::Set(d, std::numeric_limits<double>::quiet_NaN()),
                          result);
  // Zero of either sign, infinity and NaN are their own results.
  const auto is_ordinary = hn::AndNot(hn::Eq(x, zero), hn::Lt(x, hn::Set(d, kInfinity)));
  hn::StoreU(hn::IfThenElse(is_ordinary, result, x), d, values);
}

void log1p_kernel(double* values, size_t count) {
  const hn::ScalableTag<double> doubles;
  size_t i = 0;
  for (; i + hn::Lanes(doubles) <= count; i += hn::Lanes(doubles))
    log1p_of_lanes(doubles, values + i);
  for (; i < count; ++i) log1p_of_lanes(hn::CappedTag<double, 1>(), values + i);
}

constexpr uint64_t each_byte(uint8_t byte) { return byte * uint64_t{0x0101010101010101}; }

// Sets the top bit of each byte that lies in the range, if all are ASCII.
HWY_INLINE uint64_t bytes_within(uint64_t bytes, char low, char high) {
  return (bytes + each_byte(0x80 - low)) & ~(bytes + each_byte(0x7f - high));
}

// The compiler vectorises this for each instruction set.
uint64_t eight_digits_kernel(uint64_t* words, size_t count) {
  uint64_t all_bits = 0;
  uint64_t valid = each_byte(0x80);
  for (size_t i = 0; i < count; ++i) {
    const uint64_t bytes = words[i];
    const uint64_t letters = bytes_within(bytes | each_byte(0x20), 'a', 'f') & each_byte(0x80);
    valid &= (letters | bytes_within(bytes, '0', '9')) & ~bytes;
    uint64_t digits = (bytes & each_byte(0x0f)) + (letters >> 7 | letters >> 4);
    digits = (digits << 4 | digits >> 8) & 0x00ff00ff00ff00ff;
    digits = (digits << 8 | digits >> 16) & 0x0000ffff0000ffff;
    all_bits |= words[i] = (digits << 16 | digits >> 32) & 0xffffffff;
  }
  return valid == each_byte(0x80) ? all_bits : UINT64_MAX;
}

// The estimate of the quotient is at most one too low.
bool short_remainders_kernel(const uint64_t* from, uint64_t* to, size_t count, uint32_t modulus) {
  size_t at = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::ScalableTag<uint64_t> words;
  const hn::ScalableTag<uint32_t> halves;
  const auto m = hn::BitCast(halves, hn::Set(words, modulus));
  const auto inverse = hn::Set(halves, UINT32_MAX / modulus);
  auto all_bits = hn::Zero(words);
  for (; at + hn::Lanes(words) <= count; at += hn::Lanes(words)) {
    const auto x = hn::LoadU(words, from + at);
    const auto quotient = hn::ShiftRight<32>(hn::MulEven(hn::BitCast(halves, x), inverse));
    const auto product = hn::MulEven(hn::BitCast(halves, quotient), m);
    const auto rest = hn::BitCast(halves, hn::Sub(x, product));
    hn::StoreU(hn::BitCast(words, hn::Min(rest, hn::Sub(rest, m))), words, to + at);
    all_bits = hn::Or(all_bits, x);
  }
  if (!hn::AllTrue(words, hn::Eq(hn::ShiftRight<32>(all_bits), hn::Zero(words)))) return false;
#endif
  for (; at < count; ++at) {
    if (from[at] >> 32 != 0) return false;
    to[at] = static_cast<uint32_t>(from[at]) % modulus;
  }
  return true;
}

// The compiler vectorises this too.
uint64_t digest_kernel(std::span<const uint64_t> keys, uint64_t seed, uint32_t* __restrict tags,
                       uint32_t* __restrict hashes) {
  uint64_t all_bits = 0;
  for (size_t i = 0; i < keys.size(); ++i) {
    const auto low = static_cast<uint32_t>(keys[i]);
    const auto high = static_cast<uint32_t>(keys[i] >> 32);
    uint32_t hash = (low ^ static_cast<uint32_t>(seed)) * 0x9e3779b1;
    hash = ((hash ^ hash >> 15) + (high ^ static_cast<uint32_t>(seed >> 32))) * 0x85ebca6b;
    hashes[i] = (hash ^ hash >> 16) * 0xc2b2ae35;
    tags[i] = low ^ high;
    all_bits |= keys[i];
  }
  return all_bits;
}

// Bit n is set if word n is the one wanted.
template <size_t kCount>
HWY_INLINE uint64_t places_of(const uint32_t* given, uint32_t wanted) {
  const hn::CappedTag<uint32_t, kCount> words;
  uint64_t places = 0;
  for (size_t lane = 0; lane < kCount; lane += hn::Lanes(words)) {
    uint64_t found = 0;
    hn::StoreMaskBits(words, hn::Eq(hn::LoadU(words, given + lane), hn::Set(words, wanted)),
                      reinterpret_cast<uint8_t*>(&found));
    places |= found << lane;
  }
  return places;
}

// A loop of its own: where a store's address hangs on a look-up, many virtual machines hold all
// later loads back for it.
HWY_INLINE size_t list_zeros(const uint32_t* ids, size_t count, uint32_t* places) {
  size_t listed = 0;
  uint32_t at = 0;
  for (; at + 64 <= count; at += 64) {
    for (uint64_t zeros = places_of<64>(ids + at, 0); zeros != 0; zeros &= zeros - 1)
      places[listed++] = at + std::countr_zero(zeros);
  }
  for (; at < count; ++at) {
    if (ids[at] == 0) places[listed++] = at;
  }
  return listed;
}

// A large table misses the cache for most keys, so each bucket is asked for well before its turn.
size_t probe_kernel(const IdBucket* buckets, int shift, std::span<const uint32_t> tags,
                    const uint32_t* hashes, uint32_t* __restrict ids, uint32_t* __restrict misses) {
  constexpr size_t kAhead = 48;
  const size_t count = tags.size();
  const size_t ahead = std::min(kAhead, count);
  const auto probe = [&](size_t i) HWY_ATTR {
    const IdBucket& bucket = buckets[hashes[i] >> shift];
    const auto places =
        static_cast<uint32_t>(places_of<IdBucket::kSlots>(&bucket.tags[0], tags[i]));
    const uint32_t first = bucket.ids[std::countr_zero(places) & (IdBucket::kSlots - 1)];
    ids[i] = first & -uint32_t{places != 0};
  };
  for (size_t i = 0; i < ahead; ++i) __builtin_prefetch(&buckets[hashes[i] >> shift]);
  for (size_t i = 0; i < count - ahead; ++i) {
    __builtin_prefetch(&buckets[hashes[i + kAhead] >> shift]);
    probe(i);
  }
  for (size_t i = count - ahead; i < count; ++i) probe(i);
  return list_zeros(ids, count, misses);
}

}  // namespace headrace::ops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::ops {

HWY_EXPORT(log1p_kernel);
HWY_EXPORT(eight_digits_kernel);
HWY_EXPORT(short_remainders_kernel);
HWY_EXPORT(digest_kernel);
HWY_EXPORT(probe_kernel);

uint64_t digest_integers(std::span<const uint64_t> keys, uint64_t seed, uint32_t* tags,
                         uint32_t* hashes) {
  return HWY_DYNAMIC_DISPATCH(digest_kernel)(keys, seed, tags, hashes);
}

size_t probe_buckets(const IdBucket* buckets, int shift, std::span<const uint32_t> tags,
                     const uint32_t* hashes, uint32_t* ids, uint32_t* misses) {
  return HWY_DYNAMIC_DISPATCH(probe_kernel)(buckets, shift, tags, hashes, ids, misses);
}

bool short_remainders(const uint64_t* from, uint64_t* to, size_t count, uint32_t modulus) {
  return HWY_DYNAMIC_DISPATCH(short_remainders_kernel)(from, to, count, modulus);
}

uint64_t parse_eight_digits(uint64_t* words, size_t count) {
  return HWY_DYNAMIC_DISPATCH(eight_digits_kernel)(words, count);
}

void log1p_in_place(double* values, size_t count) {
  HWY_DYNAMIC_DISPATCH(log1p_kernel)(values, count);
}

}  // namespace headrace::ops
#endif

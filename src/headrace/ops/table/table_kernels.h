#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace headrace::ops {

// Within one unit in the last place, and with the same bytes on every instruction set, which
// neither libm's nor Highway's own gives.
void log1p_in_place(double* values, size_t count);

// Replaces each word of eight hexadecimal digits, as they lie in a text, with their number. Returns
// the bits of all the numbers, and some above the 32nd if a byte was no digit.
uint64_t parse_eight_digits(uint64_t* words, size_t count);

// Writes each number's remainder. Fails unless all are below 2^32.
bool short_remainders(const uint64_t* from, uint64_t* to, size_t count, uint32_t modulus);

// A cache line of an IdTable's slots, which are compared at once: trying them in turn would be a
// mispredicted branch for every few keys. They fill from the front, and then the next bucket does.
struct alignas(64) IdBucket {
  static constexpr size_t kSlots = 8;
  using Words = std::array<uint32_t, kSlots>;

  Words tags;
  Words ids;  // 0 if the slot is free.
};

// Writes each key's hash, and its tag: the exclusive or of its halves. Returns all the keys' bits.
uint64_t digest_integers(std::span<const uint64_t> keys, uint64_t seed, uint32_t* tags,
                         uint32_t* hashes);

// Writes the id beside each tag's first match in the bucket `hash >> shift`, or 0. Lists the places
// of the zeros in `misses`, and returns their number.
size_t probe_buckets(const IdBucket* buckets, int shift, std::span<const uint32_t> tags,
                     const uint32_t* hashes, uint32_t* ids, uint32_t* misses);

}  // namespace headrace::ops

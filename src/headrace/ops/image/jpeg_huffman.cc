#include "headrace/ops/image/jpeg_huffman.h"

#include <algorithm>
#include <cstring>

namespace headrace::image {
namespace {

using Bits = HuffmanScan::Bits;
using Irregular = HuffmanScan::Irregular;

constexpr unsigned kLongestCode = 16;
constexpr unsigned kLastCoefficient = 63;
constexpr unsigned kEndOfBlock = 128;  // As an advance, it is told from any run that is too long.

// The most that one unit can read: each coefficient has a code and 15 bits at most.
constexpr size_t kUnitBytes = D_MAX_BLOCKS_IN_MCU * DCTSIZE2 * 4 + 16;
constexpr size_t kStretchBytes = 4 * kUnitBytes;

// From a place in the zigzag to one in the block. Beyond the end it leads to the DC coefficient,
// which is stored last.
constexpr std::array<uint8_t, 256> kZigzag = [] {
  std::array<uint8_t, 256> places{};
  size_t count = 0;
  for (int diagonal = 0; diagonal < 15; ++diagonal) {
    for (int i = 0; i <= diagonal; ++i) {
      const int row = diagonal % 2 == 0 ? diagonal - i : i;
      if (row < 8 && diagonal - row < 8) places[count++] = row * 8 + diagonal - row;
    }
  }
  return places;
}();

// Leaves 56 bits or more.
inline void refill(Bits& bits) {
  uint64_t word = 0;
  std::memcpy(&word, bits.next, sizeof word);
  bits.ahead |= __builtin_bswap64(word) >> bits.count;
  bits.next += (63 - bits.count) / 8;
  bits.count |= 56;
}

inline void drop(Bits& bits, unsigned count) {
  bits.ahead <<= count;
  bits.count -= count;
}

// The signed number whose last bit is bit `end`. `mask` has as many ones as the number has bits.
inline JCOEF number_at(uint64_t ahead, unsigned end, int mask) {
  const int raw = static_cast<int>(ahead >> (-end & 63)) & mask;
  return static_cast<JCOEF>(raw - (mask & (2 * raw - mask) >> 31));
}

struct Symbol {
  unsigned size() const { return value & 15U; }  // Of the number that follows the code.
  unsigned end() const { return length + size(); }
  int mask() const { return (1 << size()) - 1; }
  JCOEF number(uint64_t ahead) const { return number_at(ahead, end(), mask()); }
  unsigned advance() const { return size() > 0 || value == 0xf0 ? (value >> 4) + 1 : kEndOfBlock; }

  uint8_t length = 0;  // Zero for no symbol.
  uint8_t value = 0;
};

// Looks up a symbol by the first kBits bits, if its code is no longer. libjpeg has checked `spec`.
template <unsigned kBits>
class SymbolTable {
 public:
  explicit SymbolTable(const JHUFF_TBL& spec) : spec_(spec) {
    Symbol* free = short_.data();
    for (unsigned length = 1, index = 0; length <= kBits; ++length) {
      for (unsigned i = 0; i < spec.bits[length]; ++i) {
        const Symbol symbol{static_cast<uint8_t>(length), spec.huffval[index++]};
        free = std::fill_n(free, 1 << (kBits - length), symbol);
      }
    }
  }

  Symbol short_symbol(size_t index) const { return short_[index]; }

  Symbol symbol(uint64_t ahead) const {
    const Symbol found = short_[ahead >> (64 - kBits)];
    return found.length > 0 ? found : search(ahead);
  }

  [[gnu::noinline]] Symbol search(uint64_t ahead) const {
    for (unsigned length = 1, first = 0, index = 0; length <= kLongestCode; ++length) {
      const uint64_t rank = (ahead >> (64 - length)) - first;
      if (rank < spec_.bits[length])
        return {static_cast<uint8_t>(length), spec_.huffval[index + rank]};
      index += spec_.bits[length];
      first = (first + spec_.bits[length]) * 2;
    }
    throw Irregular();
  }

 private:
  const JHUFF_TBL& spec_;
  std::array<Symbol, 1 << kBits> short_{};
};

constexpr unsigned kDcBits = 8;
constexpr unsigned kAcBits = 11;

// Two symbols. Where only one fits it is the second, after a first of no bits that stores a zero.
struct Step {
  uint8_t end = 0;
  uint8_t advance = 0;
  // For the first symbol: its advance; zero if there is none; kEndOfBlock if the step is unknown.
  uint8_t guard = kEndOfBlock;
  uint8_t first_advance = 1;
};

// Apart from the steps, which alone are read for most blocks, and should stay in the first cache.
struct Numbers {
  JCOEF first = 0;
  uint16_t second_mask = 0;
};

}  // namespace

struct HuffmanScan::DcTable : SymbolTable<kDcBits> {
  using SymbolTable::SymbolTable;
};

struct HuffmanScan::AcTable : SymbolTable<kAcBits> {
  explicit AcTable(const JHUFF_TBL& spec) : SymbolTable(spec) {
    const auto byte = [](unsigned value) { return static_cast<uint8_t>(value); };
    for (uint64_t index = 0; index < steps.size(); ++index) {
      const Symbol first = short_symbol(index);
      if (first.length == 0) continue;
      const Symbol second = short_symbol((index << first.end()) % steps.size());
      const uint8_t advance = byte(first.advance());
      if (advance == kEndOfBlock || second.length == 0 || first.end() + second.length > kAcBits) {
        steps[index] = {byte(first.end()), advance, 0, 1};
        numbers[index] = {0, static_cast<uint16_t>(first.mask())};
      } else {
        steps[index] = {byte(first.end() + second.end()), byte(advance + second.advance()), advance,
                        advance};
        numbers[index] = {first.number(index << (64 - kAcBits)),
                          static_cast<uint16_t>(second.mask())};
      }
    }
  }

  std::array<Step, 1 << kAcBits> steps;
  std::array<Numbers, 1 << kAcBits> numbers;
};

namespace {

template <bool kStores>
inline void read_ac(Bits& bits, const HuffmanScan::AcTable& table, JCOEF* block) {
  size_t place = 0;
  do {
    // Enough bits are left for the index, so the refill need not be waited for.
    const size_t index = bits.ahead >> (64 - kAcBits);
    const Step& step = table.steps[index];
    const unsigned end = step.end;
    refill(bits);
    if (place + step.guard >= kLastCoefficient) [[unlikely]] {
      // The code is long, or what follows it belongs to the next block.
      const Symbol symbol = table.symbol(bits.ahead);
      place += symbol.advance();
      if constexpr (kStores) block[kZigzag[place]] = symbol.number(bits.ahead);
      drop(bits, symbol.end());
      continue;
    }
    if constexpr (kStores) block[kZigzag[place + step.first_advance]] = table.numbers[index].first;
    place += step.advance;
    if constexpr (kStores)
      block[kZigzag[place]] = number_at(bits.ahead, end, table.numbers[index].second_mask);
    drop(bits, end);
  } while (place < kLastCoefficient);
  if (place > kLastCoefficient && place < kEndOfBlock) throw Irregular();
}

}  // namespace

bool HuffmanScan::can_decode(jpeg_decompress_struct& info) {
  return info.arith_code == FALSE && jpeg_has_multiple_scans(&info) == FALSE && info.Ss == 0 &&
         info.Se == kLastCoefficient;
}

HuffmanScan::HuffmanScan(const jpeg_decompress_struct& info, int64_t first_row,
                         int64_t first_column)
    : info_(info),
      rest_(info.src->next_input_byte, info.src->bytes_in_buffer),
      plain_(kStretchBytes + kUnitBytes) {
  for (int block = 0; block < info.blocks_in_MCU; ++block) {
    const jpeg_component_info& component = *info.cur_comp_info[info.MCU_membership[block]];
    auto& dc = dc_tables_[component.dc_tbl_no];
    auto& ac = ac_tables_[component.ac_tbl_no];
    if (!dc) dc = std::make_unique<DcTable>(*info.dc_huff_tbl_ptrs[component.dc_tbl_no]);
    if (!ac) ac = std::make_unique<AcTable>(*info.ac_huff_tbl_ptrs[component.ac_tbl_no]);
    const bool needs_ac = component.MCU_sample_width > component.MCU_width;
    kinds_.push_back({dc.get(), ac.get(), info.MCU_membership[block], needs_ac});
  }
  // libjpeg's own record of these lies where the layout differs between its versions.
  const int64_t unit_width =
      DCTSIZE / info.scale_denom * int64_t{info.num_components > 1 ? info.max_h_samp_factor : 1};
  first_column_ = first_column / unit_width;
  last_column_ = (first_column + info.output_width - 1) / unit_width;
  if (info.restart_interval > 0) {
    // Intervals stand alone, so those above the window need no decoding. Upsampling looks back.
    const int64_t unit_rows = first_row * info.MCU_rows_in_scan / info.output_height - 3;
    const int64_t intervals = unit_rows * info.MCUs_per_row / info.restart_interval;
    for (int64_t i = 0; i < intervals; ++i, units_jumped_ += info.restart_interval) {
      for (begin_interval(); !is_at_marker_; unstuff()) bits_.next = plain_end_;
      pass_restart_marker();
    }
  }
  begin_interval();
}

HuffmanScan::~HuffmanScan() = default;

void HuffmanScan::decode_unit(JBLOCKROW* blocks) {
  if (column_ < first_column_ || column_ > last_column_) blocks = nullptr;
  if (++column_ == info_.MCUs_per_row) column_ = 0;
  if (units_jumped_ > 0) {
    --units_jumped_;
    return;
  }
  if (units_to_restart_-- == 0) {
    if (!is_at_marker_ || (plain_end_ - bits_.next) * 8 + bits_.count >= 8) throw Irregular();
    pass_restart_marker();
    begin_interval();
    --units_to_restart_;
  }
  if (!is_at_marker_ && plain_end_ - bits_.next < static_cast<ptrdiff_t>(kUnitBytes)) unstuff();

  Bits bits = bits_;
  for (const BlockKind& kind : kinds_) {
    refill(bits);
    const Symbol symbol = kind.dc->symbol(bits.ahead);
    const unsigned dc = last_dc_[kind.component] += symbol.number(bits.ahead);
    drop(bits, symbol.end());
    JCOEF* const block = blocks != nullptr ? **blocks++ : nullptr;
    if (block != nullptr && kind.needs_ac) {
      read_ac<true>(bits, *kind.ac, block);
    } else {
      read_ac<false>(bits, *kind.ac, nullptr);
    }
    if (block != nullptr) block[0] = static_cast<JCOEF>(dc);
  }
  bits_ = bits;
  if ((bits.next - plain_end_) * 8 > bits.count) throw Irregular();
}

// Keeps the plain bytes that have not been read, and adds more, up to a marker or the file's end.
void HuffmanScan::unstuff() {
  const size_t unread = plain_end_ - bits_.next;
  uint8_t* free = static_cast<uint8_t*>(std::memmove(plain_.data(), bits_.next, unread)) + unread;
  bits_.next = plain_.data();
  while (!is_at_marker_ && free < plain_.data() + kStretchBytes) {
    const size_t most = std::min<size_t>(rest_.size(), plain_.data() + kStretchBytes - free);
    const auto* mark = static_cast<const uint8_t*>(std::memchr(rest_.data(), 0xff, most));
    const size_t run = mark != nullptr ? mark - rest_.data() : most;
    free = std::copy_n(rest_.data(), run, free);
    rest_ = rest_.subspan(run);
    if (mark != nullptr && rest_.size() >= 2 && rest_[1] == 0) {
      *free++ = 0xff;
      rest_ = rest_.subspan(2);
    } else {
      is_at_marker_ = mark != nullptr || rest_.empty();
    }
  }
  plain_end_ = free;
}

void HuffmanScan::pass_restart_marker() {
  while (rest_.size() >= 2 && rest_[1] == 0xff) rest_ = rest_.subspan(1);
  if (rest_.size() < 2 || rest_[1] != JPEG_RST0 + restarts_++ % 8) throw Irregular();
  rest_ = rest_.subspan(2);
}

void HuffmanScan::begin_interval() {
  bits_ = {.next = plain_end_ = plain_.data()};
  is_at_marker_ = false;
  last_dc_ = {};
  units_to_restart_ = info_.restart_interval > 0 ? info_.restart_interval : INT64_MAX;
  unstuff();
}

}  // namespace headrace::image

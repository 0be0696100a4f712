#pragma once

#include <array>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <span>
#include <vector>

// It needs FILE and size_t declared.
#include <jpeglib.h>

namespace headrace::image {

// Stands in for libjpeg's Huffman decoder, where most of a JPEG's time goes. It takes two symbols a
// step, and only finds the end of the blocks that lie outside the window.
//
// It gives libjpeg's coefficients, or throws Irregular: what damaged data decodes to is for libjpeg
// alone to say.
class HuffmanScan {
 public:
  struct Irregular {};

  // Whether `info`, which has been started, is of one sequential scan.
  static bool can_decode(jpeg_decompress_struct& info);

  // `info` has been cropped, from `first_column` on. No pixel above `first_row` is wanted.
  HuffmanScan(const jpeg_decompress_struct& info, int64_t first_row, int64_t first_column);
  ~HuffmanScan();

  // As libjpeg's decode_mcu: `blocks` are zeroed, or null if they are not wanted.
  void decode_unit(JBLOCKROW* blocks);

  struct DcTable;
  struct AcTable;

  // The next bits of the scan, from the top down.
  struct Bits {
    uint64_t ahead = 0;
    unsigned count = 0;
    const uint8_t* next = nullptr;
  };

 private:
  struct BlockKind {
    const DcTable* dc;
    const AcTable* ac;
    int component;
    bool needs_ac;
  };

  void unstuff();
  void pass_restart_marker();
  void begin_interval();

  const jpeg_decompress_struct& info_;
  std::array<std::unique_ptr<DcTable>, NUM_HUFF_TBLS> dc_tables_;
  std::array<std::unique_ptr<AcTable>, NUM_HUFF_TBLS> ac_tables_;
  std::vector<BlockKind> kinds_;  // Of a unit's blocks.

  std::span<const uint8_t> rest_;  // Of the file.
  std::vector<uint8_t> plain_;     // A stretch of the scan without its stuffed zeros.
  const uint8_t* plain_end_ = nullptr;
  bool is_at_marker_ = false;
  Bits bits_;

  std::array<unsigned, MAX_COMPS_IN_SCAN> last_dc_{};
  int64_t column_ = 0;  // These three count units.
  int64_t first_column_;
  int64_t last_column_;
  unsigned restarts_ = 0;
  int64_t units_to_restart_ = 0;
  int64_t units_jumped_ = 0;
};

}  // namespace headrace::image

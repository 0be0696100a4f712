// The augmentations' kernels on every instruction set, and at the edges of their buffers.

#include <hwy/targets.h>

#include "expect.h"
#include "headrace/data/convert.h"
#include "headrace/ops/augment/color_kernels.h"
#include "headrace/ops/augment/filter_kernels.h"
#include "headrace/ops/augment/warp.h"
#include "headrace/order/draws.h"

namespace headrace::ops::augment {
namespace {

// Exactly as long as asked, so that the address sanitizer sees any step beyond it.
using Bytes = std::vector<uint8_t>;

char* chars(Bytes& bytes) { return reinterpret_cast<char*>(bytes.data()); }

std::vector<Bytes> run_every_kernel(const Extent& extent) {
  Draws draws(extent.items());
  Bytes image(extent.items());
  for (uint8_t& value : image) value = static_cast<uint8_t>(draws.next());
  std::vector<Bytes> results;
  const auto result = [&](size_t bytes) -> Bytes& { return results.emplace_back(bytes); };

  const ColorChange last = extent.channels == 1 ? ColorChange::kEqualize : ColorChange::kFromYCbCr;
  for (int change = 0; change <= static_cast<int>(last); ++change) {
    for (const double amount : {0.3, 3.7}) {
      change_color(static_cast<ColorChange>(change), amount, image.data(),
                   result(image.size()).data(), extent);
    }
  }
  for (const size_t copies : {1, 3})
    make_gray(image.data(), result(extent.pixels() * copies).data(), extent, copies);
  sharpen(image.data(), result(image.size()).data(), extent, 1.7F);
  blur(image.data(), result(image.size()).data(), extent, 1.9, 11, 3);

  Workspace workspace;
  const std::string fill(extent.channels, 'x');
  for (const Motion& motion :
       {Motion{31, 0, 0, 1, 0, 0, {}, true}, Motion{-170, 0.4, -0.7, 1.3, 20, -9, {}, false}}) {
    const Warp warp(motion, extent);
    warp.nearest(chars(image), chars(result(warp.target().items())), fill);
    for (const size_t taps : {2, 4})
      warp.smooth(chars(image), chars(result(warp.target().items())), fill, taps, workspace);
  }

  for (const DType dtype : {DType::kUInt8, DType::kFloat16, DType::kBFloat16, DType::kFloat32}) {
    const size_t item = item_size(dtype);
    Bytes numbers(image.size() * item);
    converter(DType::kUInt8, dtype)(chars(image), chars(numbers), image.size());
    mix(dtype, chars(numbers), chars(numbers) + item, chars(result(numbers.size() - item)),
        image.size() - 1, 0.37);
  }
  return results;
}

TEST(Augment, GivesTheSameBytesOnEveryInstructionSet) {
  const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  for (const size_t channels : {1, 3, 4}) {
    for (const Extent& extent : {Extent{1, 1, channels}, Extent{2, 3, channels},
                                 Extent{16, 16, channels}, Extent{37, 71, channels}}) {
      const std::vector<Bytes> expected = run_every_kernel(extent);
      for (const int64_t target : targets) {
        hwy::SetSupportedTargetsForTest(target);
        EXPECT_TRUE(run_every_kernel(extent) == expected)
            << hwy::TargetName(target) << " with " << extent.items() << " values";
      }
      hwy::SetSupportedTargetsForTest(0);
    }
  }
}

}  // namespace
}  // namespace headrace::ops::augment

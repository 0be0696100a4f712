#include "headrace/ops/tensor/scale_kernels.h"

#include <cstdint>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "headrace/ops/tensor/scale_kernels.cc"
#include <hwy/foreach_target.h>
// The order matters: foreach_target.h includes this file again for each instruction set.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::ops::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class Floats>
HWY_INLINE auto widen(Floats floats, const uint8_t* from) {
  const hn::Rebind<uint8_t, Floats> bytes;
  const hn::Rebind<int32_t, Floats> integers;
  return hn::ConvertTo(floats, hn::PromoteTo(integers, hn::LoadU(bytes, from)));
}

void bytes_kernel(const char* from, float* to, size_t count, float factor, float offset) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(from);
  const hn::ScalableTag<float> floats;
  const auto factors = hn::Set(floats, factor);
  const auto offsets = hn::Set(floats, offset);
  size_t i = 0;
  for (; i + hn::Lanes(floats) <= count; i += hn::Lanes(floats)) {
    hn::StoreU(hn::Add(hn::Mul(widen(floats, bytes + i), factors), offsets), floats, to + i);
  }
  for (; i < count; ++i) to[i] = static_cast<float>(bytes[i]) * factor + offset;
}

// The compiler vectorises this for each instruction set, and memcpy allows any alignment.
void floats_kernel(const char* from, float* to, size_t count, float factor, float offset) {
  for (size_t i = 0; i < count; ++i) {
    float value = 0;
    std::memcpy(&value, from + i * sizeof value, sizeof value);
    to[i] = value * factor + offset;
  }
}

}  // namespace headrace::ops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::ops {

HWY_EXPORT(bytes_kernel);
HWY_EXPORT(floats_kernel);

void scale_bytes(const char* from, float* to, size_t count, float factor, float offset) {
  HWY_DYNAMIC_DISPATCH(bytes_kernel)(from, to, count, factor, offset);
}

void scale_floats(const char* from, float* to, size_t count, float factor, float offset) {
  HWY_DYNAMIC_DISPATCH(floats_kernel)(from, to, count, factor, offset);
}

}  // namespace headrace::ops
#endif

#pragma once

#include <optional>

#include "headrace/ops/field_operator.h"
#include "headrace/ops/image/decode.h"
#include "headrace/ops/image/finish.h"
#include "headrace/plan/random_stage.h"

namespace headrace::image {

// The geometry of one operator.
class Move {
 public:
  virtual ~Move() = default;

  // An image and its masks get the same draws, and must take the same way.
  virtual void plan(Route& route, Draws& draws, bool is_mask) const = 0;
  virtual bool is_random() const { return false; }
  virtual bool refuses_small_images() const { return false; }
};

// A run of image operators, in the only order that is fused. A single operator is a run of one, so
// the same code makes the pixels whether it is fused or not.
struct Recipe {
  struct Step {
    std::shared_ptr<const Move> move;
    Seeding seeding;
  };

  std::string name;
  std::optional<DecodeOptions> decoding;
  std::vector<Step> steps;
  std::vector<std::string> masks;
  std::optional<Normalization> normalization;
};

ElementStagePtr make_image_chain(ops::Fields fields, Recipe recipe);

}  // namespace headrace::image

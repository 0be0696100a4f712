#pragma once

#include <optional>

#include "headrace/base/json.h"
#include "headrace/order/draws.h"
#include "headrace/plan/stage.h"

namespace headrace {

// Where a random operator's draws come from.
class Seeding {
 public:
  // "key" is the two words of a Philox key, as signed integers. Without it, the positions that the
  // operator is given are the raw draws themselves: so a function or another operator calls it.
  explicit Seeding(const Json& arguments) {
    const Json* key = arguments.find("key");
    if (key == nullptr) return;
    const auto word = [&](size_t i) {
      return static_cast<uint64_t>(key->as_list().at(i).as_int());
    };
    key_ = PhiloxKey{word(0), word(1)};
  }

  Draws at(Position position) const {
    const auto bits = static_cast<uint64_t>(position);
    return Draws(key_ ? first_philox_draw(*key_, bits) : bits);
  }

 private:
  std::optional<PhiloxKey> key_;
};

// An element stage that uses its positions. On a stream they are counted for it.
class RandomStage : public ElementStage {
 public:
  // How many calls of `random_map` it stands for.
  virtual size_t random_steps() const { return 1; }

 protected:
  using ElementStage::ElementStage;
};

}  // namespace headrace

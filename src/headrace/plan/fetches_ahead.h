#pragma once

#include "headrace/order/position.h"

namespace headrace {

// A second base for a source whose files may be remote. The engine tells it of positions long
// before it reads them, on a thread that may wait, and keeps what arrives until they are read.
class FetchesAhead {
 public:
  virtual ~FetchesAhead() = default;

  virtual bool is_remote() const = 0;

  // Calls File::will_read for all that reading the positions will need.
  virtual void will_read(PositionSpan positions) const = 0;
};

}  // namespace headrace

#include "bindings/errors.h"
#include "bindings/handles.h"
#include "bindings/objects.h"
#include "bindings/stored_objects.h"
#include "headrace/base/host.h"
#include "headrace/plan/stage.h"

namespace headrace::python {
namespace {

class StoreStage final : public ElementStage {
 public:
  explicit StoreStage(Venue venue) : ElementStage("store", venue) {}

  Block apply(const ColumnPtr& input, PositionSpan /*positions*/,
              Workspace& workspace) const override {
    const bool is_native = venue() == Venue::kNative;
    return {is_native ? stored::encode(*input, workspace) : encode_with_objects(*input, workspace),
            {}};
  }

  // The user's code may write to its arrays again.
  bool takes_turns() const override { return venue() != Venue::kNative; }
};

class UnpackStage final : public ElementStage {
 public:
  explicit UnpackStage(Venue venue) : ElementStage("unpack", venue) {}

  Block apply(const ColumnPtr& input, PositionSpan /*positions*/,
              Workspace& workspace) const override {
    const std::vector<std::string_view> elements = stored::byte_strings(*input);
    return venue() == Venue::kNative ? stored::decode(elements, input, workspace)
                                     : decode_with_objects(elements, input, workspace);
  }
};

template <class Made>
Handle<ElementStagePtr> stored_stage(bool with_objects) {
  return {std::make_shared<Made>(with_objects ? Venue::kHost : Venue::kNative)};
}

nb::object store_element(nb::handle element) {
  if (element.is_none()) return make_bytes(stored::kHole);
  const DropsDiscarded drops;
  ObjectBuilder single(1);
  single.add_value(nb::borrow(element));
  Workspace workspace;
  return export_row(*encode_with_objects(*single.finish().values, workspace), 0);
}

nb::object unpack_element(const nb::bytes& bytes) {
  const DropsDiscarded drops;
  const std::string_view element = text_of(bytes);
  Workspace workspace;
  return export_slot(decode_with_objects({&element, 1}, nullptr, workspace), 0);
}

void bind_stored(nb::module_& module) {
  using namespace nb::literals;
  module.def("store_stage", stored_stage<StoreStage>, "with_objects"_a);
  module.def("unpack_stage", stored_stage<UnpackStage>, "with_objects"_a);
  module.def("store_element", store_element, "element"_a.none());
  module.def("unpack_element", unpack_element);
}

const Area kStoredArea(bind_stored);

}  // namespace
}  // namespace headrace::python

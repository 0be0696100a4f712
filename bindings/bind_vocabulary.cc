#include "bindings/handles.h"
#include "bindings/import.h"
#include "bindings/json.h"
#include "bindings/objects.h"
#include "headrace/base/host.h"
#include "headrace/ops/table/vocabulary.h"

namespace headrace::python {
namespace {

// The look-up tables of a fitted Vocabulary, which all its stages share.
struct VocabularyTables {
  explicit VocabularyTables(const nb::list& fields) {
    const DropsDiscarded drops;
    const StopScope shield(nullptr);
    std::vector<ColumnPtr> arrays;
    size_t bytes = 0;
    for (const nb::handle field : fields) {
      ObjectBuilder one(1);
      one.add_value(nb::borrow(field));
      arrays.push_back(import_elements(one.finish().values, {"integers", "bytes", "text", "ends"}));
      bytes += payload_bytes(*arrays.back());
    }
    kernels.resize(arrays.size());
    const HostReleased released;
    Workspace workspace;
    workspace.parallel_for(arrays.size(), bytes, [&](size_t begin, size_t end) {
      for (size_t i = begin; i < end; ++i)
        kernels[i] = ops::make_vocabulary_kernel(*arrays[i], workspace);
    });
  }

  std::vector<ops::ValueKernelPtr> kernels;
};

void bind_vocabulary(nb::module_& module) {
  nb::class_<VocabularyTables>(module, "VocabularyTables")
      .def(nb::init<const nb::list&>())
      .def("stage", [](const VocabularyTables& self, nb::handle arguments) {
        return handle_of(
            ops::make_value_stage("Vocabulary", ops::Fields(to_json(arguments)), self.kernels));
      });
}

const Area kVocabularyArea(bind_vocabulary);

}  // namespace
}  // namespace headrace::python

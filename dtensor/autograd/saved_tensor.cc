#include "weft/dtensor/autograd/saved_tensor.h"

#include "weft/dtensor/context.h"

namespace weft::internal {

SavedTensor::SavedTensor(const DTensor& tensor) {
  const TensorState& state = StateOf(tensor);
  if (state.reload != nullptr) {
    load_ = [context = state.context, spec = state.spec, reload = state.reload] {
      DTensor loaded = context->Make(spec, reload->load());
      // A recomputation must save it the way that the first call did.
      StateOf(loaded).reload = reload;
      return loaded;
    };
  } else if (state.context->save_hook != nullptr) {
    *this = (*state.context->save_hook)(tensor);
  } else {
    value_ = tensor.Detach();
  }
}

}  // namespace weft::internal

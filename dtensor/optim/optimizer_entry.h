#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "weft/dtensor/context.h"

// What Optimizer shares with the classes that derive from it, and with clipping.
namespace weft::internal {

// One parameter of an optimizer.
struct OptimizerEntry {
  std::string name;
  DTensor parameter;
  Spec spec;
  std::vector<DTensor> state;
  double rate_factor = 1, weight_decay = 0;
  std::shared_ptr<int64_t> steps = std::make_shared<int64_t>(0);
};

// Gives a state tensor zeros, if it has no storage yet, and returns its shard for writing.
const Tensor& AllocatedState(const DTensor& state);

// Returns a shard of a gradient times `scale`, in its Widened dtype, so that the factor is not
// rounded. The scale may lie on a larger mesh than the gradient.
Tensor WideScaled(const Tensor& grad, const DTensor& scale);

// These return `value`, or throw an error that names `what`.
double NotNegative(std::string_view what, double value);
double BelowOne(std::string_view what, double value);

// A scalar on the CPU whose memory is `number`, replicated on `mesh`.
template <typename T>
DTensor WrappedNumber(Context& context, const std::shared_ptr<T>& number, const DeviceMesh& mesh) {
  return context.Make(Spec(mesh, {}, Placements(mesh.ndim(), Replicate()), DTypeOf<T>()),
                      Tensor::Wrap(context.device(DeviceKind::kCpu), number.get(), {}, {},
                                   DTypeOf<T>(), [alive = number] {}));
}

}  // namespace weft::internal

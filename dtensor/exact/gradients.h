#pragma once

#include <absl/container/flat_hash_map.h>

#include <optional>
#include <string_view>
#include <vector>

#include "weft/dtensor/autograd/node.h"
#include "weft/dtensor/exact/binned_sum.h"
#include "weft/dtensor/named_tensor.h"

// How gradients travel and add up in exact mode.
namespace weft::internal::exact {

// In exact mode, notes that `result`, the next output of its node, only moves or casts `source`.
void NoteOrigin(const DTensor& result, const DTensor& source);

// Gives each of a module's outputs a gradient of its own, if some are one tensor. A pipeline that
// is cut behind the module adds their gradients apart, so every mesh must.
void SeparateRepeats(std::vector<DTensor>& outputs);

// ConformGrad for exact mode: where the tensor is replicated so is its gradient, the RowAxes aside.
DTensor Conform(const DTensor& grad, const Spec& tensor);

// While it lives, backward passes add the gradients of these parameters to binned sums, and not to
// their leaves. So neither the order of the microbatches nor that of a weight's uses matters.
class GradientBins {
 public:
  GradientBins(Context& context, const NamedTensors& parameters);

  // Adds a gradient to the leaf's sum. It returns false if the leaf is not one of the parameters.
  bool Take(const Node& leaf, const DTensor& grad);
  // Whether a gradient of `tensor` goes straight to one of the sums.
  bool Reaches(const DTensor& tensor) const;

  // Collective. Finishes all sums in their parameters' layouts.
  void Finish();
  // Returns a parameter's sum, which is unset if it got no gradient, or null if it has no leaf.
  std::optional<BinnedSum>* Find(const DTensor& parameter);
  // Rounds the finished sums, and adds them to the parameters' gradients.
  void Deliver();

 private:
  struct Entry {
    std::string name;
    DTensor parameter;
    std::optional<BinnedSum> sum;
  };

  std::vector<Entry> entries_;
  absl::flat_hash_map<const Node*, size_t> by_leaf_;
  ScopedValue<GradientBins*> setting_;
};

}  // namespace weft::internal::exact

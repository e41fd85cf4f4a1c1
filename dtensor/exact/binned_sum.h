#pragma once

#include <array>

#include "weft/dtensor/exact/axes.h"

namespace weft::internal::exact {

// A sum of tensors that arrive one by one, such as a gradient over microbatches. Its bits depend
// neither on their order nor on the ranks that they arrive at. It takes 20 bytes for each element.
// All methods are collective over its mesh.
class BinnedSum {
 public:
  // The state as three integer tensors, by which it can travel to another mesh.
  using Words = std::array<DTensor, 3>;

  // An empty sum that is kept in this layout, which has no Partial. It refuses f64.
  BinnedSum(Context& context, const Spec& layout);
  // A finished sum, from its words.
  explicit BinnedSum(const Words& words);

  // Adds a tensor in any layout. On the RowAxes, each part of a Partial is a term of its own.
  void Add(const DTensor& term);
  // Joins the terms that ranks have kept apart, and moves the sum to this layout. Call it once,
  // after the last Add.
  void Finish(const Placements& placements);
  const Words& words() const { return words_; }
  // Adds another finished sum that has the same layout.
  void Merge(const BinnedSum& other);
  // Returns a finished sum, rounded to f32.
  DTensor Value() const;

 private:
  // Returns this rank's shards of the term's parts, as f32 [parts, elements].
  Tensor OwnParts(const DTensor& term, AxisSet pending) const;

  Words words_;
  AxisSet apart_ = 0;  // The BatchAxes on which it is replicated, and each rank adds its own rows.
};

}  // namespace weft::internal::exact

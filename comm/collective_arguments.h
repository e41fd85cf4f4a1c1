#pragma once

#include <vector>

#include "weft/comm/communicator.h"

namespace weft::kernels {
struct CopyPair;
}  // namespace weft::kernels

// These functions look at a collective from one member's arguments alone.
namespace weft::internal {

// Throws unless `collective` has the tensors and peers that its kind calls for.
void CheckArguments(const Collective& collective, int index, int members);

// Returns whether a copy between two tensors of the same shape would change nothing.
inline bool NothingToCopy(const Tensor& from, const Tensor& to) {
  if (from.elements() == 0) return true;
  return from.data() == to.data() &&
         ((from.contiguous() && to.contiguous()) || from.strides() == to.strides());
}

// Returns the copies that member `index` makes to itself, except those that are already in place.
std::vector<kernels::CopyPair> CopiesToSelf(const Collective& collective, int index);

bool HaveOneShape(std::span<const Tensor> tensors);

// Returns the dtype in which NCCL carries the tensors of a call that has some. It adds 16-bit
// floats in f32 unless the call says otherwise. Uneven parts travel as they are, and weft adds
// them.
DType TravelDType(const Collective& collective);

}  // namespace weft::internal

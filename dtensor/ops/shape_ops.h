#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "weft/dtensor/dtensor.h"

// Ops that rearrange elements. A result may share memory with its input, but never visibly.
namespace weft {

// One size may be -1. A split stays wherever every rank keeps the same elements.
DTensor Reshape(const DTensor& x, const Shape& shape);
// Merges the dims from `first` to `last`, both included.
DTensor Flatten(const DTensor& x, int first = 0, int last = -1);
DTensor Transpose(const DTensor& x, int dim0, int dim1);
// Dim i of the result is dim order[i] of x.
DTensor Permute(const DTensor& x, const Dims& order);
// Drops `dim` if its size is 1; with no dim, every dim of size 1.
DTensor Squeeze(const DTensor& x, std::optional<int> dim = {});
DTensor Unsqueeze(const DTensor& x, int dim);
// Broadcasts to `shape`, in which -1 keeps a dim's size.
DTensor Expand(const DTensor& x, const Shape& shape);

// Elements start, start + step, ... before `end` of one dim. Negative bounds count from the end,
// and both are clamped. Slices of one length share a plan wherever they start.
DTensor Slice(const DTensor& x, int dim, int64_t start,
              int64_t end = std::numeric_limits<int64_t>::max(), int64_t step = 1);
// One position of a dim, which is dropped.
DTensor Select(const DTensor& x, int dim, int64_t index);
// Overwrites `target` from position `start` of `dim` with `source`, which must fit there and have
// the target's other sizes. Only that part is touched, and `start` is no part of the plan's key.
void UpdateSlice(DTensor& target, int dim, int64_t start, const DTensor& source);

// Pieces of `size`, of which the last may be shorter; or of the given sizes.
std::vector<DTensor> Split(const DTensor& x, int64_t size, int dim = 0);
std::vector<DTensor> SplitWithSizes(const DTensor& x, const std::vector<int64_t>& sizes,
                                    int dim = 0);
// Joins tensors along one of their dims, or along a new one.
DTensor Cat(const std::vector<DTensor>& tensors, int dim = 0);
DTensor Stack(const std::vector<DTensor>& tensors, int dim = 0);

// `pad` holds how much to add before and after the last dim, then the one before it, and so on.
// A negative amount removes elements.
DTensor Pad(const DTensor& x, const std::vector<int64_t>& pad, Scalar value = 0);
// Reverses the order of the elements along each of `dims`.
DTensor Flip(const DTensor& x, const Dims& dims);
// Moves the elements shifts[i] places along dims[i], and those that pass one end come back in at
// the other. With no dims, one shift moves them in row-major order. Along a split dim, Flip and
// Roll bring each rank only the elements that it lacks.
DTensor Roll(const DTensor& x, const Dims& shifts, const Dims& dims = {});
// Returns repeats[i] copies of x, one after the other, along each dim i. If there are more counts
// than dims, x first gains leading dims of size 1. A split dim stays split.
DTensor Repeat(const DTensor& x, const Dims& repeats);

// Zeroes the elements of the last two dims where column - row is above, or below, `diagonal`.
DTensor Tril(const DTensor& x, int64_t diagonal = 0);
DTensor Triu(const DTensor& x, int64_t diagonal = 0);

}  // namespace weft

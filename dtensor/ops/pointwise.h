#pragma once

#include <initializer_list>

#include "weft/dtensor/op.h"
#include "weft/dtensor/ops/elementwise.h"
#include "weft/kernels/kernel_args.h"

// What the element-wise ops share: broadcasting and type promotion.
namespace weft::internal {

// Returns a rule under which every dim of the inputs' common shape may be split.
Rule PointwiseRule(Specs in);

// Whether `from` broadcasts to `to`, which does not itself grow.
bool BroadcastsTo(const Shape& from, const Shape& to);

// PyTorch's result type: a 0-d tensor, and then a number, counts only if it is of a higher kind
// (bool, integer, float) than the operands before it. Null operands are skipped.
DType ResultType(std::initializer_list<const Operand*> operands);

// Returns `x` if it is a float tensor, and otherwise `x` cast to f32.
DTensor AsFloat(const DTensor& x);

// Returns the operand as a tensor of `dtype`. A number becomes a 0-d tensor on the mesh of
// `beside`.
DTensor AsTensor(const Operand& operand, DType dtype, const DTensor& beside);

// Throws if `number` is outside the range of `dtype`. A float dtype takes NaN and the infinities.
void CheckFits(std::string_view op, Scalar number, DType dtype);

// Returns zeros that take no memory, laid out as the gradient of a tensor of `spec`.
DTensor ZeroGrad(const DTensor& beside, const Spec& spec);

// A cast between floats that leaves a sum pending even if it narrows, rounding each part. Only f16
// gets the reduced sum.
DTensor CastParts(const DTensor& x, DType dtype);

// Returns `sum * factor`, and leaves a pending sum pending. The factor must be finite.
DTensor MultiplyParts(const DTensor& sum, const DTensor& factor);

// Returns `sum / divisor`, and leaves a pending sum pending. Where the divisor is 0, every rank's
// part must be 0 too.
DTensor DivideParts(const DTensor& sum, const DTensor& divisor);

// Runs any binary function as an op, after promoting the operands to one dtype.
DTensor Binary(kernels::BinaryFn fn, const Operand& a, const Operand& b);

// Gives `target` the result of an in-place op, if its shape and kind of dtype allow that.
void StoreResult(std::string_view op, DTensor& target, const DTensor& result);

}  // namespace weft::internal

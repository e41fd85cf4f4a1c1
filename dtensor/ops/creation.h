#pragma once

#include <optional>
#include <vector>

#include "weft/dtensor/dtensor.h"
#include "weft/kernels/kernel_args.h"

// These ops make tensors, with no traffic. Those that take no Spec use the world's default device.
namespace weft {

DTensor Full(World& world, const Spec& spec, Scalar value);
DTensor Full(World& world, const DeviceMesh& mesh, const Shape& shape, const Placements& placements,
             Scalar value, DType dtype = DType::kF32);
DTensor Zeros(World& world, const DeviceMesh& mesh, const Shape& shape,
              const Placements& placements, DType dtype = DType::kF32);
DTensor Ones(World& world, const DeviceMesh& mesh, const Shape& shape, const Placements& placements,
             DType dtype = DType::kF32);

// These give the result the spec of `like`.
DTensor FullLike(const DTensor& like, Scalar value);
DTensor ZerosLike(const DTensor& like);
DTensor OnesLike(const DTensor& like);

// Returns start, start + step, ... up to but not including `end`. By default it is i64 if all three
// are integers, and otherwise f32.
DTensor Arange(World& world, const DeviceMesh& mesh, Scalar start, Scalar end,
               const Placements& placements, Scalar step = 1, std::optional<DType> dtype = {});

// Rand is uniform in [0, 1), and Randn is standard normal. The values do not depend on the mesh or
// the placements.
DTensor Rand(World& world, const DeviceMesh& mesh, const Shape& shape, const Placements& placements,
             DType dtype = DType::kF32);
DTensor Randn(World& world, const DeviceMesh& mesh, const Shape& shape,
              const Placements& placements, DType dtype = DType::kF32);

// Takes the whole tensor's values in row-major order, which must be the same on every rank.
template <typename T>
DTensor FromVector(World& world, const DeviceMesh& mesh, const Shape& shape,
                   const Placements& placements, const std::vector<T>& values) {
  return DTensor::Distribute(world, Tensor::FromVector(world.device(), values, shape), mesh,
                             placements);
}

// Copies nothing if `x` has that dtype. Only a widening float cast leaves a Partial pending.
DTensor Cast(const DTensor& x, DType dtype);
// Returns the same value in memory of its own.
DTensor Clone(const DTensor& x);
// Returns the same value and layout on another kind of device.
DTensor MoveTo(const DTensor& x, DeviceKind device);

// These overwrite the target, which keeps its spec. The source is broadcast and cast.
void Fill(DTensor& target, Scalar value);
void CopyInto(DTensor& target, const DTensor& source);

namespace internal {

// Does the work of Rand or Randn, for any spec.
DTensor Draw(World& world, const Spec& spec, kernels::Distribution distribution);

}  // namespace internal
}  // namespace weft

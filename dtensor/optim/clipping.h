#pragma once

#include <string>
#include <vector>

#include "weft/dtensor/named_tensor.h"

namespace weft {

// The ranks that hold a model between them.
struct ModelMesh {
  DeviceMesh mesh;
  // The axes along which ranks hold different parameters, such as "pp". A parameter whose own mesh
  // does not extend along one of the other axes is taken to be repeated along it.
  std::vector<std::string> stage_axes;
};

// The L2 norm of all the gradients as one vector: an f64 scalar, replicated on `model.mesh`, that
// stays on the device. Collective; Partial gradients are reduced first.
//
// Every element counts once, however many ranks hold it, and so does a weight that is tied across
// stages. Tensors on different meshes that share a name are taken for copies of such a weight,
// unless they are separate parameters of modules. Each rank must list the copies in one order,
// including those on other ranks.
DTensor GradNorm(const NamedTensors& parameters, const ModelMesh& model);
// For parameters that all lie on one mesh.
DTensor GradNorm(const NamedTensors& parameters);

// The factor, at most 1, that brings `norm` down to `max_norm`. Optimizer::Step applies it for
// free.
DTensor ClipScale(const DTensor& norm, double max_norm);

// Multiplies the gradients by `scale`, a replicated scalar, in place.
void ScaleGrads(const NamedTensors& parameters, const DTensor& scale);

}  // namespace weft

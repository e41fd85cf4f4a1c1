#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "weft/dtensor/named_tensor.h"
#include "weft/pipeline/values.h"

namespace weft {

// One part of a model, on a mesh of its own. Its index is its place in the pipeline's list.
struct Stage {
  // Every rank must give these, for every stage.

  DeviceMesh mesh;
  // Called only on the mesh's ranks, so the others may leave it unset. It takes what the stage
  // before returned, and returns tensors on `mesh`.
  std::function<Values(const Values&)> forward;
  // The kind of device that inputs arrive on. The default is the world's.
  std::optional<DeviceKind> device;
  // How inputs arrive, by name. Otherwise each axis keeps the Shard of the sender's axis of the
  // same name, or is Replicate.
  std::map<std::string, Placements> input_placements;
  // Outputs, by name, that go to this later stage instead of the next. Those between do not see
  // them.
  std::map<std::string, int> skips;
  // Shapes are inferred unless declared here. Declared ones are checked against the neighbour's
  // when the pipeline is made, and against every microbatch; inputs arrive as declared.
  std::optional<std::map<std::string, Spec>> inputs, outputs;
  // Outputs, by name, that are losses of the stage's own, such as a router's. Each is a mean over
  // one microbatch. It is not sent on, and it adds to the pipeline's loss.
  std::vector<std::string> losses;

  // Only the mesh's ranks need give these.

  // By their names in the whole model. Train reduces their gradients and adds those of tied ones.
  NamedTensors parameters;
  // For a gradient reducer of one's own, in a Train that reduces. The first is called before the
  // stage's last B or W pass, and the second once the rank has run all its passes.
  std::function<void()> before_last_backward, finish_backward;
  // Called before the rank's first pass of each Train, Evaluate or Forward. All pipeline ranks do
  // this at the same time, while work in a first pass would delay every later stage.
  std::function<void()> prepare;
};

// What a stage takes and returns.
struct StageShapes {
  Signature inputs, outputs;
};

}  // namespace weft

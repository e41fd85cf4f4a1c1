#pragma once

#include <functional>
#include <string>
#include <vector>

#include "op_case.h"
#include "weft/comm/launch.h"
#include "weft/tests/support/devices.h"

namespace weft::testing {

// Runs `program` on ranks 0 to the mesh's highest, under NCCL's rules.
void OnMesh(const DeviceMesh& mesh, DeviceKind device, const std::function<void(World&)>& program,
            bool exact = false);

// `array` on the mesh, in unequal parts where it is Partial.
DTensor Place(World& world, const Array& array, const DeviceMesh& mesh,
              const Placements& placements);
// The whole value; none on a rank outside the mesh.
Array Read(const DTensor& tensor);

// The gradient that RunCase gives an output.
Array OutputGrad(const Shape& shape, DType dtype);

struct Outcome {
  std::string error;  // If the op refused.
  std::vector<Array> outputs;
  std::vector<Array> grads;  // One for each input; with no values if it is not a float.
  int64_t collectives = 0;   // Forward and backward.
};

// With `dice`, the outputs' gradients come in any layout; without, in the outputs' own.
Outcome RunCase(World& world, const OpCase& call, const DeviceMesh& mesh,
                const std::vector<Placements>& layouts, Dice* dice = nullptr);
Outcome RunOnOneDevice(World& world, const OpCase& call);

// Why the arrays differ by more than `tolerance` times their largest finite value or 1; empty if
// they do not. NaN equals NaN.
std::string Difference(const Array& actual, const Array& expected, double tolerance);
// The same for everything that a call gave, within the rounding of its narrowest float.
std::string Difference(const OpCase& call, const Outcome& actual, const Outcome& expected);

// Why they differ in any bit; empty if they do not.
std::string BitDifference(const Array& actual, const Array& expected);
std::string BitDifference(const Outcome& actual, const Outcome& expected);

// The call as a `weft op` command line.
std::string Describe(const OpCase& call, const DeviceMesh& mesh,
                     const std::vector<Placements>& layouts);

}  // namespace weft::testing

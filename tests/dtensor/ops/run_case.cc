#include "run_case.h"

#include <algorithm>
#include <bit>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>

#include "weft/base/error.h"
#include "weft/dtensor/autograd/backward_pass.h"
#include "weft/dtensor/scopes.h"
#include "weft/kernels/cuda_device.h"
#include "weft/tools/op_table/op_inputs.h"

namespace weft::testing {
namespace {

double Rounding(DType dtype) {
  switch (dtype) {
    case DType::kF64:
      return 1e-11;
    case DType::kF32:
      return 2e-5;
    case DType::kF16:
      return 0x1p-6;
    case DType::kBF16:
      return 0x1p-3;
    default:
      return 0;
  }
}

}  // namespace

void OnMesh(const DeviceMesh& mesh, DeviceKind device, const std::function<void(World&)>& program,
            bool exact) {
  Launch({.ranks = std::ranges::max(mesh.ranks()) + 1,
          .device = device,
          .threads = 1,
          .strict = true,
          .exact = exact},
         program);
}

DTensor Place(World& world, const Array& array, const DeviceMesh& mesh,
              const Placements& placements) {
  // Unequal parts of an average are rounded, and exact mode would notice that their value differs.
  Placements kinds = placements;
  if (world.exact())
    std::ranges::replace(kinds, Placement(Partial(ReduceOp::kAvg)), Placement(Partial()));
  const Spec spec(mesh, array.shape, kinds, array.dtype, world.default_device());
  const Tensor whole = Tensor::FromVector(world.device(), array.values, array.shape);
  return op_table::SpreadUnequally(
      DTensor::Distribute(world, whole.Cast(array.dtype), mesh, spec.Reduced().placements()), spec);
}

Array Read(const DTensor& tensor) {
  return {tensor.shape(), tensor.dtype(),
          tensor.has_local() ? tensor.ToVector<double>() : std::vector<double>()};
}

Array OutputGrad(const Shape& shape, DType dtype) {
  Array grad = {shape, dtype};
  Dice dice(shape.product());
  while (std::ssize(grad.values) < shape.product()) {
    grad.values.push_back(static_cast<double>(dice.Between(-6, 6)) / 4);
  }
  return grad;
}

Outcome RunCase(World& world, const OpCase& call, const DeviceMesh& mesh,
                const std::vector<Placements>& layouts, Dice* dice) {
  DTensors inputs, outputs, grads;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    inputs.push_back(Place(world, call.inputs[i], mesh, layouts[i]));
    if (IsFloat(inputs[i].dtype())) inputs[i].RequireGrad();
  }
  SetRandomPosition(world, {});
  const int64_t before = world.traffic().collectives;
  try {
    outputs = call.op->call(inputs, call.ReadSettings());
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::kBadInput) throw;
    return {.error = error.what()};
  }
  for (const DTensor& output : outputs) {
    const Placements layout = dice != nullptr && dice->OneIn(2)
                                  ? dice->Layout(mesh, output.ndim(), output.dtype())
                                  : output.spec().Reduced().placements();
    grads.push_back(IsFloat(output.dtype())
                        ? Place(world, OutputGrad(output.shape(), output.dtype()), mesh, layout)
                        : DTensor());
  }
  internal::BackwardPass(outputs, grads).Finish();

  Outcome outcome = {.collectives = world.traffic().collectives - before};
  for (const DTensor& output : outputs) outcome.outputs.push_back(Read(output));
  for (const DTensor& input : inputs) {
    const bool has_grad = input.requires_grad() && input.grad().defined();
    outcome.grads.push_back(has_grad ? Read(input.grad()) : Array());
  }
  return outcome;
}

Outcome RunOnOneDevice(World& world, const OpCase& call) {
  return RunCase(world, call, DeviceMesh({}, {world.rank()}),
                 std::vector<Placements>(call.inputs.size()));
}

std::string Difference(const Array& actual, const Array& expected, double tolerance) {
  if (actual.shape != expected.shape || actual.dtype != expected.dtype ||
      actual.values.size() != expected.values.size()) {
    return fmt::format("it is {}{} with {} values, not {}{} with {}", actual.dtype, actual.shape,
                       actual.values.size(), expected.dtype, expected.shape,
                       expected.values.size());
  }
  double scale = 1;
  for (double value : expected.values) {
    if (std::isfinite(value)) scale = std::max(scale, std::abs(value));
  }
  for (size_t i = 0; i < actual.values.size(); ++i) {
    const double a = actual.values[i], b = expected.values[i];
    if (a == b || (std::isnan(a) && std::isnan(b)) || std::abs(a - b) <= tolerance * scale)
      continue;
    return fmt::format("element {} is {}, not {}", i, a, b);
  }
  return "";
}

std::string Difference(const OpCase& call, const Outcome& actual, const Outcome& expected) {
  if (actual.error.empty() != expected.error.empty()) {
    return fmt::format("the error is {:?}, not {:?}", actual.error, expected.error);
  }
  if (actual.outputs.size() != expected.outputs.size()) return "the outputs differ in number";
  double tolerance = 0;
  for (const Array& input : call.inputs) tolerance = std::max(tolerance, Rounding(input.dtype));
  for (const Array& out : expected.outputs) tolerance = std::max(tolerance, Rounding(out.dtype));
  for (size_t i = 0; i < expected.outputs.size(); ++i) {
    const Array& output = expected.outputs[i];
    const std::string why =
        Difference(actual.outputs[i], output, IsFloat(output.dtype) ? tolerance : 0);
    if (!why.empty()) return fmt::format("output {}: {}", i, why);
  }
  for (size_t i = 0; i < expected.grads.size(); ++i) {
    const std::string why = Difference(actual.grads[i], expected.grads[i], tolerance);
    if (!why.empty()) return fmt::format("gradient {}: {}", i, why);
  }
  return "";
}

std::string BitDifference(const Array& actual, const Array& expected) {
  if (std::string why = Difference(actual, expected, 0); !why.empty()) return why;
  for (size_t i = 0; i < actual.values.size(); ++i) {
    const double a = actual.values[i], b = expected.values[i];
    if (std::bit_cast<uint64_t>(a) != std::bit_cast<uint64_t>(b))
      return fmt::format("element {} is {}, not {}", i, a, b);
  }
  return "";
}

std::string BitDifference(const Outcome& actual, const Outcome& expected) {
  if (actual.error.empty() != expected.error.empty()) {
    return fmt::format("the error is {:?}, not {:?}", actual.error, expected.error);
  }
  for (const auto arrays : {&Outcome::outputs, &Outcome::grads}) {
    for (size_t i = 0; i < (expected.*arrays).size(); ++i) {
      const std::string why = BitDifference((actual.*arrays).at(i), (expected.*arrays)[i]);
      if (!why.empty())
        return fmt::format("{} {}: {}", arrays == &Outcome::grads ? "gradient" : "output", i, why);
    }
  }
  return "";
}

std::string Describe(const OpCase& call, const DeviceMesh& mesh,
                     const std::vector<Placements>& layouts) {
  std::string text = fmt::format("weft op {} --mesh {}", call.op->name(), mesh);
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    text += fmt::format(" --in '{}:{}:{}'", call.inputs[i].shape, ToString(layouts[i]),
                        call.inputs[i].dtype);
  }
  for (const std::string& setting : call.settings) text += fmt::format(" --set '{}'", setting);
  return text;
}

}  // namespace weft::testing

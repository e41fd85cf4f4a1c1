#include "weft/kernels/builtin/rotary.h"

#include <cmath>

#include "weft/dtensor/ops/dim_arguments.h"
#include "weft/dtensor/ops/elementwise.h"
#include "weft/dtensor/ops/neural.h"
#include "weft/dtensor/ops/row_statistics.h"

namespace weft {
namespace {

// Its inputs are x, the frequencies and, optionally, the positions.
struct RotaryOp {
  static constexpr std::string_view kName = "rotary";
  int position_dim;
  Runtime<int64_t> first;
  Runtime<bool> inverse;

  Rule MakeRule(Specs in) const {
    internal::RequireFloats(in.first(1));
    const int64_t size = in[0].shape().back();
    if (position_dim == in[0].ndim() - 1) Fail("positions cannot lie along the last dim");
    if (size % 2 != 0 || in[1].shape() != Shape{size / 2}) {
      Fail("the last dim must be twice as long as the vector of frequencies");
    }
    const std::string factors = Rule::Factors(in[0].ndim());
    std::vector<std::string> inputs = {factors, "_"};
    if (in.size() > 2) {
      const Shape rows = in[0].shape().Slice(0, position_dim + 1);
      if (BroadcastShapes(in[2].shape(), rows) != rows)
        Fail("the positions must broadcast to {}", rows);
      inputs.push_back(Rule::Broadcast(in[2].shape(), rows));
    }
    return Rule(std::move(inputs), {factors}).Whole(factors.substr(factors.size() - 1)).Linear({0});
  }

  void Run(const Shards& s) const {
    const Shape& local = s.out().shape();
    const Shape shape = {local.Slice(0, position_dim).product(), local[position_dim],
                         local.Slice(position_dim + 1, local.size() - 1).product(), local.back()};
    Tensor positions;
    if (s.input_count() > 2)
      positions = s.in(2).Expand(local.Slice(0, position_dim + 1)).Contiguous();
    s.device().Run(kernels::Rotary{s.in(0).Contiguous().Reshape(shape), s.in(1).Contiguous(),
                                   *first + s.in_box(0).offset[position_dim], *inverse,
                                   s.out().Reshape(shape), positions});
  }

  Saves saves() const { return Saves::Input(1) | Saves::Input(2); }
  DTensors Grad(const GradCall& call) const {
    const RotaryOp back = {position_dim, first, {!*inverse}};
    if (call.input_count() == 2) return {Apply(back, call.dy(), call.in(1))};
    return {Apply(back, call.dy(), call.in(1), call.in(2))};
  }
};

}  // namespace

DTensor RotaryFrequencies(World& world, const DeviceMesh& mesh, int64_t dim, double theta,
                          DType dtype) {
  if (dim < 0 || dim % 2 != 0 || !(theta > 0)) {
    Fail("rotary: the dim must be even and theta positive, not {} and {}", dim, theta);
  }
  std::vector<double> values(dim / 2);
  for (int64_t i = 0; i < dim / 2; ++i) {
    values[i] = std::pow(theta, -2.0 * static_cast<double>(i) / static_cast<double>(dim));
  }
  return Cast(FromVector(world, mesh, {dim / 2}, Placements(mesh.ndim(), Replicate()), values),
              dtype == DType::kF64 ? dtype : DType::kF32);
}

DTensor Rotary(const DTensor& x, const DTensor& frequencies, int64_t first_position,
               int position_dim) {
  const RotaryOp op = {internal::CheckDim("rotary", x, position_dim), {first_position}};
  return Apply(op, x, Cast(frequencies.Detach(), Widened(x.dtype())));
}

DTensor Rotary(const DTensor& x, const DTensor& frequencies, const DTensor& positions,
               int position_dim) {
  if (!IsInteger(positions.dtype())) {
    Fail("rotary: the positions must be integers, not {}", positions.spec());
  }
  const RotaryOp op = {internal::CheckDim("rotary", x, position_dim)};
  return Apply(op, x, Cast(frequencies.Detach(), Widened(x.dtype())), Cast(positions, DType::kI64));
}

}  // namespace weft

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/dtensor/dtensor.h"
#include "weft/dtensor/plan/route.h"
#include "weft/kernels/builtin/binary.h"
#include "weft/kernels/builtin/fill.h"
#include "weft/tools/cli/commands.h"
#include "weft/tools/cli/layout_picture.h"
#include "weft/tools/cli/run_options.h"
#include "weft/tools/cli/step_report.h"

namespace weft::cli {
namespace {

using internal::Json;
using internal::Step;

struct RedistributeFlags {
  std::string mesh, to_mesh, shape, from, to;
  bool run = false, json = false;
  RunOptions run_options;
};

int64_t BytesOn(const Spec& spec, int rank) {
  return spec.mesh().Contains(rank) ? spec.BoxOf(rank).elements() * SizeOf(spec.dtype()) : 0;
}

// The bytes of the pieces that are not one run of a row-major shard, and so must be packed.
int64_t PackedBytes(const std::vector<internal::Piece>& pieces, const std::optional<Box>& shard,
                    DType dtype) {
  int64_t bytes = 0;
  for (const internal::Piece& piece : pieces) {
    const Shape& shape = piece.box.shape;
    const auto* outer = std::find_if(shape.begin(), shape.end(), [](int64_t n) { return n > 1; });
    const int inner = std::min(static_cast<int>(outer - shape.begin()) + 1, shape.size());
    if (shape.Slice(inner, shape.size()) != shard->shape.Slice(inner, shape.size())) {
      bytes += piece.box.elements() * SizeOf(dtype);
    }
  }
  return bytes;
}

// Source, target, what lies between two steps, and staging, on the rank with the largest shards.
int64_t PeakBytes(const Spec& from, const Spec& to, const std::vector<Step>& steps) {
  const auto held = [&](int rank) {
    int64_t most = BytesOn(to, rank), previous = 0;
    for (const Step& step : steps) {
      if (step.kind == Step::Kind::kKeep) continue;
      most = std::max(most, previous + BytesOn(step.to, rank));
      previous = BytesOn(step.to, rank);
    }
    return BytesOn(from, rank) + most;
  };
  std::pair<int64_t, int> worst = {-1, 0};
  for (const Spec* spec : {&from, &to}) {
    for (int rank : spec->mesh().ranks()) worst = std::max(worst, {held(rank), rank});
  }
  constexpr int64_t kStagingBytes = 32 << 20;
  int64_t staging = 0;
  for (const Step& step : steps) {
    const internal::Route route = internal::RouteOf(step, worst.second);
    staging = std::max(staging, PackedBytes(route.sends, route.source, from.dtype()) +
                                    PackedBytes(route.receives, route.target, from.dtype()));
  }
  return worst.first + std::min(staging, kStagingBytes);
}

// Small whole numbers, exact in every dtype, that differ between nearby elements.
Tensor Pattern(const Box& box, const Spec& spec, Device& device) {
  const Dims strides = ContiguousStrides(spec.shape());
  const bool is_short = SizeOf(spec.dtype()) == 2;
  const int64_t period = spec.dtype() == DType::kBool ? 2 : is_short ? 31 : 65521;
  Tensor values = Tensor::Empty(device, box.shape, DType::kI32);
  Dims index = box.offset;
  for (int32_t& value : std::span(values.data<int32_t>(), values.elements())) {
    uint64_t position = 0;
    for (int dim = 0; dim < index.size(); ++dim) position += index[dim] * strides[dim];
    value = static_cast<int32_t>((position * 0x9e3779b97f4a7c15U >> 32) % period);
    for (int dim = index.size() - 1; dim >= 0; --dim) {
      if (++index[dim] < box.offset[dim] + box.shape[dim]) break;
      index[dim] = box.offset[dim];
    }
  }
  return values.Cast(spec.dtype());
}

// This rank's shard of the pattern. The parts of a Partial are unequal.
Tensor SourceShard(const Spec& spec, World& world) {
  Device& host = world.device(DeviceKind::kCpu);
  if (!spec.mesh().Contains(world.rank())) return Tensor::Empty(host, {0}, spec.dtype());
  const Tensor shard = Pattern(spec.BoxOf(world.rank()), spec, host);
  const Dims coordinate = spec.mesh().CoordinateOf(world.rank());
  int64_t offset = 0;
  for (int axis = 0; axis < coordinate.size() && spec.dtype() != DType::kBool; ++axis) {
    const Placement& placement = spec.placement(axis);
    if (!placement.is_partial()) continue;
    const int64_t at = coordinate[axis], last = spec.mesh().size(axis) - 1;
    if (placement.op() == ReduceOp::kSum && at > 0) host.Run(kernels::Fill{0, shard});
    if (IsLinear(placement.op())) {
      offset += (at == last) - (at == 0);
    } else if (at != last) {
      offset += placement.op() == ReduceOp::kMax ? -1 : 1;
    }
  }
  if (offset != 0)
    host.Run(kernels::BinaryScalar{kernels::BinaryFn::kAdd, shard, offset, false, shard});
  return shard;
}

struct Measured {
  int64_t elements_received = 0;
  bool matches = true;
};

Measured Execute(const Spec& from, const Spec& to, const RunOptions& options) {
  const auto last_rank = [](const Spec& spec) { return std::ranges::max(spec.mesh().ranks()); };
  const DeviceMesh all({{"ranks", std::max(last_rank(from), last_rank(to)) + 1}});
  Measured measured;
  options.Run(all, [&](World& world) {
    const DTensor source = DTensor::FromLocal(world, SourceShard(from, world).To(world.device()),
                                              from.mesh(), from.shape(), from.placements());
    const DTensor moved = source.Redistribute(to.mesh(), to.placements());
    Device& host = world.device(DeviceKind::kCpu);
    const int64_t received = world.traffic().elements_received;
    const DTensor result = moved.Redistribute(moved.spec().Reduced());
    const bool wrong = result.has_local() && result.local().ToVector<float>() !=
                                                 Pattern(result.box(), to, host).ToVector<float>();
    const Tensor totals = Tensor::FromVector<int64_t>(world.device(), {received, wrong}, {2});
    world.all().AllReduce(totals);
    if (world.rank() == ThisProcess().rank) {
      const std::vector<int64_t> values = totals.ToVector<int64_t>();
      measured = {values[0], values[1] == 0};
    }
  });
  return measured;
}

void Redistribute(const RedistributeFlags& flags) {
  flags.run_options.Check();
  const DeviceMesh mesh = ParseFlag("--mesh", flags.mesh, DeviceMesh::Parse);
  const Spec from(mesh, ParseFlag("--shape", flags.shape, ParseShape),
                  ParseFlag("--from", flags.from, ParsePlacements), flags.run_options.dtype());
  const Spec to(
      flags.to_mesh.empty() ? mesh : ParseFlag("--to-mesh", flags.to_mesh, DeviceMesh::Parse),
      from.shape(), ParseFlag("--to", flags.to, ParsePlacements), from.dtype());
  const std::vector<Step> steps = internal::PlanRedistribution(from, to);
  const int64_t elements = internal::ElementsReceived(steps), peak = PeakBytes(from, to, steps);
  const Measured measured = flags.run ? Execute(from, to, flags.run_options) : Measured();
  if (!IsPrintingProcess()) return;

  if (flags.json) {
    Json report = Json::Object()
                      .Set("steps", StepsToJson(steps))
                      .Set("elements_received", elements)
                      .Set("peak_bytes", peak);
    if (flags.run) {
      report.Set("measured_elements_received", measured.elements_received)
          .Set("matches", measured.matches);
    }
    fmt::print("{}\n", report);
  } else {
    fmt::print("From {}\n{}\nTo {}\n{}\n{}\n", from, LayoutPicture(from), to, LayoutPicture(to),
               FormatSteps(steps));
    fmt::print("All ranks together receive {} elements. The fullest rank peaks at {}.\n", elements,
               internal::FormatBytes(static_cast<double>(peak)));
    if (flags.run) {
      fmt::print("Run: {} elements were received, and the values {}.\n", measured.elements_received,
                 measured.matches ? "match" : "differ");
    }
  }
  if (!measured.matches) FailRun("the redistributed values differ from the source's");
}

}  // namespace

void AddRedistributeCommand(Command weft) {
  const auto flags = std::make_shared<RedistributeFlags>();
  Command command = weft.Subcommand(
      "redistribute", "Show what a change of layout moves",
      "weft redistribute --mesh dp=2,tp=2 --shape 8x8 --from S0,S1 --to R,S0 --run");
  command.Required("--mesh", flags->mesh, "The mesh, such as dp=2,tp=4")
      .Required("--shape", flags->shape, "The tensor's shape, such as 8x16, or scalar")
      .Required("--from", flags->from, "The placements before, one for each mesh axis")
      .Required("--to", flags->to, "The placements after")
      .Option("--to-mesh", flags->to_mesh, "The mesh after, such as tp=4 or tp=2@4..5")
      .Option("--run", flags->run, "Also do it, count the traffic and check the values")
      .Option("--json", flags->json, "Print JSON");
  flags->run_options.AddTo(command);
  command.Action([flags] { Redistribute(*flags); });
}

}  // namespace weft::cli

#include "weft/models/planning/idle_ranks.h"

#include <absl/strings/str_join.h>
#include <fmt/format.h>

#include <optional>
#include <set>

namespace weft::internal {
namespace {

void AddIfIdle(std::string what, int64_t size, const std::vector<MeshAxis>& axes,
               std::vector<IdleSplit>& splits) {
  const Spec spec(DeviceMesh(axes), {size}, Placements(axes.size(), Shard(0)));
  int idle = 0;
  for (const int rank : spec.mesh().ranks()) idle += spec.BoxOf(rank).empty() ? 1 : 0;
  if (idle == 0) return;
  const auto name = [](std::string* text, const MeshAxis& axis) { *text += axis.name; };
  splits.push_back(
      {std::move(what), absl::StrJoin(axes, ",", name), size, idle, spec.mesh().size()});
}

}  // namespace

std::vector<IdleSplit> FindIdleSplits(const ModelJob& job,
                                      std::span<const PlacedParameter> parameters) {
  std::vector<IdleSplit> splits;
  std::vector<MeshAxis> data_axes = job.RowAxes();
  // A rank of ep that has no prompt still computes its own experts.
  if (job.inference && job.config.experts) {
    std::erase_if(data_axes,
                  [](const MeshAxis& axis) { return RoleOfAxis(axis.name) == AxisRole::kExpert; });
  }
  if (!data_axes.empty()) {
    AddIfIdle(job.inference ? "the prompts" : "the rows of a microbatch",
              job.options.batch / (job.inference ? 1 : job.Microbatches()), data_axes, splits);
  }
  const auto axis_of = [&](AxisRole role) {
    return MeshAxis{std::string(format_as(role)), job.SizeOf(role)};
  };
  if (!job.inference) {
    AddIfIdle("the positions of a row", job.options.sequence, {axis_of(AxisRole::kContext)},
              splits);
  }
  if (job.config.experts) {
    AddIfIdle("the experts", job.config.experts->count, {axis_of(AxisRole::kExpert)}, splits);
  }

  std::set<int64_t> seen;
  for (const auto& [name, spec] : parameters) {
    const std::optional<int> axis = spec.mesh().FindAxis(format_as(AxisRole::kTensor));
    if (!axis || !spec.placement(*axis).is_shard()) continue;
    const int dim = spec.placement(*axis).dim();
    if (!seen.insert(spec.shape()[dim]).second) continue;
    AddIfIdle(fmt::format("dim {} of {}", dim, name), spec.shape()[dim],
              {spec.mesh().axes()[*axis]}, splits);
  }
  return splits;
}

}  // namespace weft::internal

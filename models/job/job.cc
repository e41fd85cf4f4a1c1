#include "weft/models/job/job.h"

#include <absl/strings/numbers.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <type_traits>

#include "weft/base/error.h"
#include "weft/pipeline/pipeline.h"

namespace weft {
namespace {

bool AxisSplitsRows(const MeshAxis& axis) {
  const std::optional<AxisRole> role = RoleOfAxis(axis.name);
  return role && SplitsRows(*role) && axis.size > 1;
}

bool AxisSplitsPositions(const MeshAxis& axis) {
  return RoleOfAxis(axis.name) == AxisRole::kContext && axis.size > 1;
}

}  // namespace

int Job::SizeOf(AxisRole role) const {
  const std::optional<int> axis = mesh.FindAxis(format_as(role));
  return axis ? mesh.size(*axis) : 1;
}

std::vector<MeshAxis> Job::RowAxes() const {
  std::vector<MeshAxis> axes;
  std::ranges::copy_if(mesh.axes(), std::back_inserter(axes), [&](const MeshAxis& axis) {
    return AxisSplitsRows(axis) || (inference && AxisSplitsPositions(axis));
  });
  return axes;
}

int Job::RowRanks() const {
  int ranks = 1;
  for (const MeshAxis& axis : RowAxes()) ranks *= axis.size;
  return ranks;
}

std::vector<std::string> Job::ShardAxes() const {
  using enum AxisRole;
  std::vector<std::string> axes;
  if (inference || !mesh.FindAxis(format_as(kFullySharded))) return axes;
  for (const auto& [name, size] : mesh.axes()) {
    const std::optional<AxisRole> role = RoleOfAxis(name);
    if (size > 1 && (role == kFullySharded || role == kExpert || role == kContext))
      axes.push_back(name);
  }
  return axes;
}

// Scaling by a power of two rounds nothing, so a row's share of a mean then has the same bits in a
// microbatch of any size.
std::vector<int64_t> Job::MicrobatchRows(int64_t rows) const {
  std::vector<int64_t> sizes;
  for (int64_t left = rows; left > 0; left -= sizes.back()) {
    if (exact) {
      sizes.push_back(
          static_cast<int64_t>(std::bit_floor<uint64_t>(std::min<int64_t>(left, RowRanks()))));
    } else {
      const int64_t parts = std::min(Microbatches(), rows) - std::ssize(sizes);
      sizes.push_back((left + parts - 1) / parts);
    }
  }
  return sizes;
}

int64_t Job::Microbatches() const {
  if (exact) {
    const uint64_t rows = options.batch, most = std::bit_floor<uint64_t>(RowRanks());
    return static_cast<int64_t>(rows / most) + std::popcount(rows % most);
  }
  const int asked = options.microbatches > 0 ? options.microbatches : SizeOf(AxisRole::kPipeline);
  return std::min<int64_t>(asked, options.batch);
}

ScheduleKind Job::Schedule() const {
  if (inference) return ScheduleKind::kForwardOnly;
  return pipelined() ? options.schedule : ScheduleKind::kOneForwardOneBackward;
}

std::vector<DeviceMesh> Job::StageMeshes() const {
  if (!pipelined()) return {mesh};
  return weft::StageMeshes(mesh, format_as(AxisRole::kPipeline), Schedule(),
                           inference ? 1 : options.stages_per_rank);
}

Placements Job::RowPlacements(const DeviceMesh& stage_mesh) {
  Placements placements;
  for (const MeshAxis& axis : stage_mesh.axes()) {
    placements.push_back(AxisSplitsRows(axis)        ? Placement(Shard(0))
                         : AxisSplitsPositions(axis) ? Placement(Shard(1))
                                                     : Replicate());
  }
  return placements;
}

void Job::Check() const {
  for (const MeshAxis& axis : mesh.axes()) {
    if (RoleOfAxis(axis.name)) continue;
    Fail("mesh {} has an axis {:?}, but models know only {}", mesh, axis.name, AxisRoleNames());
  }
  if (exact && options.dtype == DType::kF64)
    Fail("--exact cannot multiply f64: use --dtype f32 or bf16");
  if (exact && options.reduce_dtype != DType::kF32) {
    Fail("--exact rounds no sum on its way, so it cannot take --reduce-dtype {}",
         options.reduce_dtype);
  }
  if (inference) {
    if (IsFloat(options.dtype)) return;
    Fail("--dtype must be f32, bf16, f16 or f64, not {}", options.dtype);
  }
  if (!IsFloat(options.dtype) || options.dtype == DType::kF16) {
    Fail("training computes in f32, bf16 or f64, not {}{}", options.dtype,
         options.dtype == DType::kF16 ? ", whose gradients would underflow" : "");
  }
  if (options.microbatches < 0) Fail("there cannot be {} microbatches", options.microbatches);
  if (options.stages_per_rank < 0) Fail("a rank cannot have {} stages", options.stages_per_rank);
  if (!std::isfinite(options.balance_loss) || options.balance_loss < 0) {
    Fail("--balance-loss must be 0 or more, not {}", options.balance_loss);
  }
  if (options.schedule == ScheduleKind::kForwardOnly) {
    Fail("the schedule {} has no backward passes, so it cannot train", options.schedule);
  }
}

namespace internal {

std::string FormatField(const JobField& field) {
  return std::visit([](const auto* value) { return fmt::format("{}", *value); }, field.value);
}

void ParseField(const JobField& field, const std::string& text) {
  const auto parse = [&]<typename T>(T* value) {
    bool parsed = true;
    if constexpr (std::is_same_v<T, DType>) {
      *value = ParseDType(text);
    } else if constexpr (std::is_same_v<T, ScheduleKind>) {
      *value = ParseScheduleKind(text);
    } else if constexpr (std::is_same_v<T, ShardLevel>) {
      *value = ParseShardLevel(text);
    } else if constexpr (std::is_same_v<T, DeviceMesh>) {
      *value = DeviceMesh::Parse(text);
    } else if constexpr (std::is_same_v<T, bool>) {
      parsed = absl::SimpleAtob(text, value);
    } else if constexpr (std::is_same_v<T, double>) {
      parsed = absl::SimpleAtod(text, value);
    } else {
      parsed = absl::SimpleAtoi(text, value) && !text.starts_with('-');
    }
    return parsed;
  };
  if (!std::visit(parse, field.value)) Fail("{:?} is not a value of --{}", text, field.name);
}

std::vector<std::string> NoteIdleFlags(const Job& job, bool has_experts,
                                       const std::function<bool(const std::string&)>& given) {
  std::vector<std::string> notes;
  for (const char* flag : {"shard", "keep-gathered"}) {
    if (!given(flag) || !job.ShardAxes().empty()) continue;
    notes.push_back(fmt::format("--{} has no effect, since nothing is sharded over fsdp in mesh {}",
                                flag, job.mesh));
  }
  if (job.exact && given("microbatches")) {
    notes.emplace_back(
        "--microbatches has no effect, since with --exact a rank takes one row at a time");
  }
  if (job.options.balance_loss > 0 && !has_experts) {
    notes.emplace_back("--balance-loss has no effect, since the model has no experts");
  }
  return notes;
}

}  // namespace internal
}  // namespace weft

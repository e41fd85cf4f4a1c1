#include "weft/pipeline/microbatch.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/dtensor/ops/elementwise.h"
#include "weft/dtensor/ops/reductions.h"
#include "weft/dtensor/ops/shape_ops.h"
#include "weft/dtensor/scopes.h"

namespace weft {
namespace {

void CheckRows(const Values& values, std::string_view role, int64_t rows) {
  for (const auto& [name, tensor] : values.entries()) {
    if (tensor.ndim() > 0 && tensor.size(0) == rows) continue;
    Fail("SplitBatch: the batch has {} rows, but the {} {:?} is {}", rows, role, name,
         tensor.spec());
  }
}

int64_t CommonRows(const Values& inputs, const Values& targets, const StageInputs& stage_inputs) {
  if (inputs.empty()) Fail("SplitBatch: there are no inputs");
  const Spec& first = inputs.entries()[0].tensor.spec();
  if (first.ndim() == 0 || first.shape()[0] == 0) Fail("SplitBatch: {} has no rows", first);
  const int64_t rows = first.shape()[0];
  CheckRows(inputs, "input", rows);
  CheckRows(targets, "target", rows);
  for (const auto& [stage, own] : stage_inputs) CheckRows(own, "stage input", rows);
  return rows;
}

Values Rows(const Values& values, int64_t start, int64_t end) {
  Values rows;
  for (const auto& [name, tensor] : values.entries()) {
    rows.Add(name, Slice(tensor, 0, start, end).Redistribute(tensor.placements()));
  }
  return rows;
}

}  // namespace

std::vector<Microbatch> SplitBatch(const Values& inputs, const Values& targets, int count,
                                   const StageInputs& stage_inputs) {
  if (count < 1) Fail("SplitBatch: the count of microbatches must be at least 1, not {}", count);
  const int64_t rows = CommonRows(inputs, targets, stage_inputs);
  std::vector<Microbatch> microbatches;
  for (int64_t i = 0, start = 0; start < rows; ++i) {
    const int64_t end = start + rows / count + (i < rows % count ? 1 : 0);
    microbatches.push_back({Rows(inputs, start, end), Rows(targets, start, end)});
    for (const auto& [stage, own] : stage_inputs) {
      microbatches.back().stage_inputs[stage] = Rows(own, start, end);
    }
    start = end;
  }
  return microbatches;
}

void WeighByTokens(std::span<Microbatch> microbatches, int64_t ignore_index) {
  for (Microbatch& microbatch : microbatches) {
    if (microbatch.targets.empty()) continue;
    const DTensor& labels = microbatch.targets.tensor();
    if (!labels.has_local()) continue;
    const DTensor counted = Sum(Cast(Ne(labels, ignore_index), DType::kI64));
    microbatch.weight = static_cast<double>(counted.ItemOr(labels.shape().product()));
  }
}

namespace internal {

std::optional<int64_t> RowsOf(const Values& values) {
  if (values.empty()) return std::nullopt;
  const DTensor& first = values.entries()[0].tensor;
  return first.ndim() == 0 ? 1 : first.size(0);
}

Values OwnInputs(const StageInputs& inputs, int stage) {
  const auto found = inputs.find(stage);
  return found == inputs.end() ? Values() : found->second;
}

}  // namespace internal
}  // namespace weft

#include "weft/models/job/batch_rows.h"

#include "weft/base/error.h"
#include "weft/models/job/job.h"

namespace weft {

Placements BatchRows::PlacementsFor(int ndim) const {
  Placements placements = Job::RowPlacements(mesh_);
  for (Placement& placement : placements) {
    if (placement.is_shard() && placement.dim() >= ndim) placement = Replicate();
  }
  return placements;
}

Spec BatchRows::SpecFor(const Shape& row_shape) const {
  return {mesh_, row_shape.Inserting(0, count_), PlacementsFor(row_shape.size() + 1)};
}

void BatchRows::CheckLength(int64_t row, int64_t length, const Shape& row_shape) {
  if (length <= row_shape.product()) return;
  Fail("row {} has {} values, which do not fit the shape {}", row, length, row_shape);
}

}  // namespace weft

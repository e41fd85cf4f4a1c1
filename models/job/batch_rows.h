#pragma once

#include <algorithm>
#include <functional>
#include <type_traits>
#include <utility>
#include <vector>

#include "weft/dtensor/dtensor.h"

namespace weft {

// The rows of one microbatch, for a source of batches to turn into tensors on one stage's mesh.
// Rows are numbered through the whole run, so their order does not depend on the mesh.
class BatchRows {
 public:
  // Some rows that follow each other.
  struct Range {
    int64_t first, count;
  };

  // Makes those of a whole batch.
  BatchRows(World& world, DeviceMesh mesh, int64_t first, int64_t count)
      : BatchRows(world, std::move(mesh), {first, count}, {first, count}) {}
  // Makes those of one microbatch of `batch`.
  BatchRows(World& world, DeviceMesh mesh, Range microbatch, Range batch)
      : world_(world),
        mesh_(std::move(mesh)),
        first_(microbatch.first),
        count_(microbatch.count),
        batch_(batch) {}

  World& world() const { return world_; }
  // The mesh on which the tensors must lie.
  const DeviceMesh& mesh() const { return mesh_; }
  // The microbatch is the rows from first() to first() + count() - 1, over all ranks.
  int64_t first() const { return first_; }
  int64_t count() const { return count_; }
  // The rows of the whole batch, which no mesh changes. Choose a padded length from these.
  Range batch() const { return batch_; }

  // Returns the placements of a tensor of these rows that has `ndim` dims. The axes dp, fsdp and ep
  // split its rows, and cp splits its second dim, if it has one.
  Placements PlacementsFor(int ndim) const;

  // Makes [count(), row_shape...], and calls `read` only for the rows of which this rank holds a
  // part. A row with too few values is filled up with `padding`. All ranks and all microbatches of
  // a batch must give the same shape.
  template <typename T>
  DTensor Read(const Shape& row_shape,
               const std::function<std::vector<std::type_identity_t<T>>(int64_t row)>& read,
               std::type_identity_t<T> padding = {}) const {
    const Spec spec = SpecFor(row_shape);
    const Box box = spec.BoxOf(world_.rank());
    std::vector<T> values(box.elements());
    for (int64_t i = 0; i < box.shape[0] && !box.empty(); ++i) {
      const int64_t row = first_ + box.offset[0] + i, held = box.elements() / box.shape[0];
      std::vector<T> whole = read(row);
      CheckLength(row, std::ssize(whole), row_shape);
      whole.resize(row_shape.product(), padding);
      const int64_t start = row_shape.empty() ? 0 : box.offset[1] * (held / box.shape[1]);
      std::copy_n(whole.begin() + start, held, values.begin() + i * held);
    }
    return DTensor::FromLocal(world_, Tensor::FromVector(world_.device(), values, box.shape), mesh_,
                              spec.shape(), spec.placements());
  }

 private:
  Spec SpecFor(const Shape& row_shape) const;
  static void CheckLength(int64_t row, int64_t length, const Shape& row_shape);

  World& world_;
  DeviceMesh mesh_;
  int64_t first_, count_;
  Range batch_;
};

}  // namespace weft

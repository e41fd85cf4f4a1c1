#pragma once

#include <array>
#include <memory>
#include <string>
#include <string_view>

#include "weft/base/box.h"
#include "weft/base/device_kind.h"
#include "weft/base/dtype.h"
#include "weft/mesh/device_mesh.h"
#include "weft/mesh/placement.h"

namespace weft {

// Everything about a distributed tensor but its values. Immutable, cheap to copy and hashed once.
class Spec {
 public:
  // Throws unless there is one valid placement for each mesh axis. Max and min do not mix with
  // another kind of Partial, avg is for floats, and bool takes only max and min.
  Spec(DeviceMesh mesh, const Shape& shape, Placements placements, DType dtype = DType::kF32,
       DeviceKind device = DeviceKind::kCpu);

  // Reads what format_as writes: "f32[64,255] on dp=2,tp=2 as P,S1", "cuda f32[] on tp=2 as R".
  static Spec Parse(std::string_view text);

  const DeviceMesh& mesh() const { return data_->mesh; }
  const Shape& shape() const { return data_->shape; }
  int ndim() const { return shape().size(); }
  DType dtype() const { return data_->dtype; }
  DeviceKind device() const { return data_->device; }
  // Dims are not negative, and levels appear only on dims that are cut out of the mesh's order.
  const Placements& placements() const { return data_->placements; }
  const Placement& placement(int axis) const { return data_->placements[axis]; }

  // The mesh axes that cut `dim`, outermost first.
  std::span<const int> AxesOf(int dim) const {
    return {data_->cuts.data() + data_->first_cut[dim],
            data_->cuts.data() + data_->first_cut[dim + 1]};
  }
  bool has_partial() const;

  // What a rank holds. Throws if it is not in the mesh.
  Box BoxOf(int rank) const { return BoxAt(mesh().CoordinateOf(rank)); }
  Box BoxAt(const Dims& coordinate) const;
  // How many elements the first rank's shard has. No other has more.
  int64_t LargestShardElements() const { return BoxAt(Dims::Filled(mesh().ndim(), 0)).elements(); }

  // Copies with one change. A Shard given for one axis goes innermost, or at its level; the other
  // axes keep their order.
  Spec With(int axis, const Placement& placement) const;
  Spec With(Placements placements) const;
  Spec With(DType dtype) const;
  Spec With(DeviceKind device) const;
  Spec WithShape(const Shape& shape) const;
  // Replicate on every axis, and on the Partial axes only.
  Spec Replicated() const;
  Spec Reduced() const;

  size_t hash() const { return data_->hash; }
  friend bool operator==(const Spec& a, const Spec& b) {
    return a.data_ == b.data_ || (a.hash() == b.hash() && a.SameContents(b));
  }
  template <typename H>
  friend H AbslHashValue(H state, const Spec& spec) {
    return H::combine(std::move(state), spec.hash());
  }

 private:
  struct Data {
    size_t hash;
    DeviceMesh mesh;
    Shape shape;
    Placements placements;
    DType dtype;
    DeviceKind device;
    // The Shard axes by dim and then level, and where each dim's start.
    std::array<int, kMaxMeshAxes> cuts;
    std::array<uint8_t, kMaxDims + 1> first_cut;
  };

  bool SameContents(const Spec& other) const;

  std::shared_ptr<const Data> data_;
};

std::string format_as(const Spec& spec);

namespace internal {

// Why a Spec of `dtype` cannot have these Partial placements; empty if it can.
std::string_view WhyPartialsClash(const Placements& placements, DType dtype);

// The part of [0, size) that `axes` leave to a coordinate.
struct Interval {
  int64_t start, size;
};
Interval ChunkAt(int64_t size, std::span<const int> axes, const DeviceMesh& mesh,
                 const Dims& coordinate);

}  // namespace internal
}  // namespace weft

#pragma once

#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "weft/base/shape.h"

namespace weft {

inline constexpr int kMaxMeshAxes = kMaxDims;
// Ranks are numbered below this.
inline constexpr int kMaxRanks = 1 << 20;

struct MeshAxis {
  std::string name;  // Letters, digits and '_', not starting with a digit.
  int size = 1;

  friend bool operator==(const MeshAxis&, const MeshAxis&) = default;
};

// An immutable array of ranks with named axes. It is cheap to copy and to hash, holds no
// communicator and knows no current rank. A mesh with no axes has one rank.
class DeviceMesh {
 public:
  // Ranks 0, 1, ... in row-major order.
  DeviceMesh(std::initializer_list<MeshAxis> axes) : DeviceMesh(std::vector<MeshAxis>(axes)) {}
  explicit DeviceMesh(const std::vector<MeshAxis>& axes);
  // The given distinct ranks, in row-major order.
  DeviceMesh(std::vector<MeshAxis> axes, std::vector<int> ranks);

  // Reads "dp=2,tp=4". Ranks other than 0, 1, ... follow an '@': "tp=4@4..7", "tp=3@2,0,1".
  static DeviceMesh Parse(std::string_view text);

  int ndim() const { return static_cast<int>(data_->axes.size()); }
  const std::vector<MeshAxis>& axes() const { return data_->axes; }
  // The number of ranks, in all and along one axis.
  int size() const { return static_cast<int>(data_->ranks.size()); }
  int size(int axis) const { return data_->axes[axis].size; }
  // Row-major.
  std::span<const int> ranks() const { return data_->ranks; }

  std::optional<int> FindAxis(std::string_view name) const;
  // Throws if there is no such axis.
  int Axis(std::string_view name) const;

  bool Contains(int rank) const { return Find(rank) >= 0; }
  // A rank's place in ranks(), and along each axis. They throw if it is not in the mesh.
  int IndexOf(int rank) const;
  Dims CoordinateOf(int rank) const;
  // The rank at this place along each axis.
  int RankAt(const Dims& coordinate) const;

  // The named axes, in the order given, through `rank`.
  DeviceMesh Slice(const std::vector<std::string>& names, int rank) const;
  // The other axes, at one coordinate of this one. A negative coordinate counts from the end.
  DeviceMesh Select(std::string_view name, int coordinate) const;
  // Merges the named axes, the first outermost, into one that stands where the first stood.
  DeviceMesh Flatten(const std::vector<std::string>& names, const std::string& merged) const;
  // Splits one axis into several whose sizes multiply to its own.
  DeviceMesh Unflatten(std::string_view name, const std::vector<MeshAxis>& parts) const;

  // The ranks that differ from `rank` only on these axes, row-major in the order given.
  std::vector<int> RanksAlong(std::span<const int> axes, int rank) const;

  size_t hash() const { return data_->hash; }
  friend bool operator==(const DeviceMesh& a, const DeviceMesh& b) {
    return a.data_ == b.data_ || (a.hash() == b.hash() && a.SameContents(b));
  }
  template <typename H>
  friend H AbslHashValue(H state, const DeviceMesh& mesh) {
    return H::combine(std::move(state), mesh.hash());
  }

 private:
  struct Data {
    std::vector<MeshAxis> axes;
    std::vector<int> ranks;
    Dims strides;
    // Indices into `ranks`, sorted by rank. Empty if the ranks are consecutive.
    std::vector<int> by_rank;
    size_t hash = 0;
  };

  int Find(int rank) const;
  bool SameContents(const DeviceMesh& other) const;
  std::vector<int> DistinctAxes(const std::vector<std::string>& names) const;

  std::shared_ptr<const Data> data_;
};

// The form that Parse reads.
std::string format_as(const DeviceMesh& mesh);

}  // namespace weft

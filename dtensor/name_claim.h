#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/comm/world.h"
#include "weft/mesh/device_mesh.h"

namespace weft::internal {

// Tells apart the parameters or modules of a world that have one name and are alive together. Each
// takes the lowest number that is free, and gives it back when it is destroyed.
class NameClaim {
 public:
  // The hash of each claimed name, and its number.
  using Registry = std::multiset<std::pair<uint64_t, int>>;

  NameClaim() = default;
  NameClaim(const NameClaim&) = delete;
  ~NameClaim() { ReleaseAll(); }

  // Does nothing if it has a number in this world already.
  void Claim(World& world, std::string_view name);
  // If it has a number, takes one for the new name. It keeps the old one too, since it may have
  // drawn with it.
  void Rename(std::string_view name);

  int number() const { return held_.empty() ? 0 : held_.back()->second; }
  // What keys the random numbers of the thing with this name. For number 0 it is the name's hash.
  uint64_t Key(std::string_view name) const;

  // Where the ranks of `mesh` have different numbers, as they do if some of them alone hold another
  // module with these names, gives them the lowest that is free on all. Collective over the mesh.
  static void Agree(World& world, const DeviceMesh& mesh, std::span<NameClaim* const> claims);

 private:
  // Its own, and then the others that its name has on this rank.
  std::vector<int> NumbersInUse() const;
  void Renumber(int number);
  void ReleaseAll();

  std::shared_ptr<Registry> registry_;
  std::vector<Registry::iterator> held_;  // The last is for its present name.
};

}  // namespace weft::internal

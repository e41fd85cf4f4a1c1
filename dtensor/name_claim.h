#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <span>
#include <string_view>
#include <utility>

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
  ~NameClaim() { Release(); }

  // Does nothing if it has a number in this world already.
  void Claim(World& world, std::string_view name);
  // If it has a number, takes one for the new name instead.
  void Rename(std::string_view name);

  int number() const { return number_; }
  // What keys the random numbers of the thing with this name. For number 0 it is the name's hash.
  uint64_t Key(std::string_view name) const;

  // Gives all ranks of `mesh` the numbers that its first rank has. They would differ if some ranks
  // alone held another module with these names. Collective over the mesh.
  static void Agree(World& world, const DeviceMesh& mesh, std::span<NameClaim* const> claims);

 private:
  void Take(int number);
  void Release();

  std::shared_ptr<Registry> registry_;
  uint64_t hash_ = 0;
  int number_ = 0;
};

}  // namespace weft::internal

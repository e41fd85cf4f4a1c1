#include "weft/dtensor/name_claim.h"

#include <cstring>
#include <string>
#include <vector>

#include "weft/base/error.h"
#include "weft/dtensor/context.h"

namespace weft::internal {

void NameClaim::Claim(World& world, std::string_view name) {
  const std::shared_ptr<Registry>& registry = Context::Of(world).names;
  if (registry == registry_) return;
  Release();
  registry_ = registry;
  Take(0);
  Rename(name);
}

void NameClaim::Rename(std::string_view name) {
  if (registry_ == nullptr) return;
  Release();
  hash_ = StableHash(name);
  int lowest = 0;
  while (registry_->contains({hash_, lowest})) ++lowest;
  Take(lowest);
}

uint64_t NameClaim::Key(std::string_view name) const {
  return number_ == 0 ? StableHash(name) : StableHash(fmt::format("{}*{}", name, number_));
}

void NameClaim::Agree(World& world, const DeviceMesh& mesh, std::span<NameClaim* const> claims) {
  constexpr std::string_view kTag = "weft.names";
  Context& context = Context::Of(world);
  if (!mesh.Contains(context.rank()) || context.is_dry_run()) return;
  const int first = mesh.ranks().front();
  std::string numbers(claims.size() * sizeof(int), '\0');
  if (context.rank() == first) {
    for (size_t i = 0; i < claims.size(); ++i) {
      std::memcpy(&numbers[i * sizeof(int)], &claims[i]->number_, sizeof(int));
    }
    for (const int peer : mesh.ranks().subspan(1)) world.host().Send(peer, kTag, numbers);
    return;
  }
  numbers = world.host().Receive(first, kTag);
  if (numbers.size() != claims.size() * sizeof(int)) {
    Fail("ranks {} and {} bind different modules to {}: they have {} and {} parts", first,
         context.rank(), mesh, numbers.size() / sizeof(int), claims.size());
  }
  for (size_t i = 0; i < claims.size(); ++i) {
    int number = 0;
    std::memcpy(&number, &numbers[i * sizeof(int)], sizeof(int));
    claims[i]->Release();
    claims[i]->Take(number);
  }
}

void NameClaim::Take(int number) {
  number_ = number;
  registry_->emplace(hash_, number_);
}

void NameClaim::Release() {
  if (registry_ != nullptr) registry_->erase(registry_->find({hash_, number_}));
}

}  // namespace weft::internal

#include "weft/dtensor/name_claim.h"

#include <string>

#include "weft/base/error.h"
#include "weft/dtensor/context.h"
#include "weft/io/json.h"

namespace weft::internal {
namespace {

constexpr std::string_view kTag = "weft.names";

Json Parse(std::string message) { return Json::Parse(std::move(message), "a rank's message"); }

}  // namespace

void NameClaim::Claim(World& world, std::string_view name) {
  const std::shared_ptr<Registry>& registry = Context::Of(world).names;
  if (registry == registry_) return;
  ReleaseAll();
  registry_ = registry;
  Rename(name);
}

void NameClaim::Rename(std::string_view name) {
  if (registry_ == nullptr) return;
  const uint64_t hash = StableHash(name);
  int lowest = 0;
  while (registry_->contains({hash, lowest})) ++lowest;
  held_.push_back(registry_->emplace(hash, lowest));
}

uint64_t NameClaim::Key(std::string_view name) const {
  return number() == 0 ? StableHash(name) : StableHash(fmt::format("{}*{}", name, number()));
}

void NameClaim::Agree(World& world, const DeviceMesh& mesh, std::span<NameClaim* const> claims) {
  Context& context = Context::Of(world);
  if (!mesh.Contains(context.rank()) || context.is_dry_run()) return;
  Json own = Json::Array();
  for (const NameClaim* claim : claims) own.Push(Json(claim->NumbersInUse()));
  const std::string message = own.Dump();
  const int first = mesh.ranks().front();
  if (context.rank() != first) {
    world.host().Send(first, kTag, message);
    const Json numbers = Parse(world.host().Receive(first, kTag));
    for (size_t i = 0; i < claims.size(); ++i) claims[i]->Renumber(numbers[i].As<int>());
    return;
  }
  std::set<size_t> disputed;
  std::set<std::pair<size_t, int>> taken;  // For each claim, what other ranks have given away.
  for (const int peer : mesh.ranks().subspan(1)) {
    const std::string theirs = world.host().Receive(peer, kTag);
    if (theirs == message) continue;
    const Json lists = Parse(theirs);
    if (lists.size() != claims.size()) {
      Fail("ranks {} and {} bind different modules to {}: they have {} and {} parts", first, peer,
           mesh, claims.size(), lists.size());
    }
    for (size_t i = 0; i < claims.size(); ++i) {
      const auto numbers = lists[i].As<std::vector<int>>();
      if (numbers[0] != claims[i]->number()) disputed.insert(i);
      for (const int number : std::span(numbers).subspan(1)) taken.emplace(i, number);
    }
  }
  for (const size_t i : disputed) {
    NameClaim& claim = *claims[i];
    int free = claim.number();
    while (
        taken.contains({i, free}) ||
        (free != claim.number() && claim.registry_->contains({claim.held_.back()->first, free}))) {
      ++free;
    }
    claim.Renumber(free);
  }
  Json agreed = Json::Array();
  for (const NameClaim* claim : claims) agreed.Push(claim->number());
  const std::string answer = agreed.Dump();
  for (const int peer : mesh.ranks().subspan(1)) world.host().Send(peer, kTag, answer);
}

std::vector<int> NameClaim::NumbersInUse() const {
  const auto [hash, own] = *held_.back();
  std::vector<int> numbers = {own};
  for (auto other = registry_->lower_bound({hash, 0});
       other != registry_->end() && other->first == hash; ++other) {
    if (other != held_.back()) numbers.push_back(other->second);
  }
  return numbers;
}

void NameClaim::Renumber(int number) {
  const uint64_t hash = held_.back()->first;
  registry_->erase(std::exchange(held_.back(), registry_->emplace(hash, number)));
}

void NameClaim::ReleaseAll() {
  for (const Registry::iterator& entry : std::exchange(held_, {})) registry_->erase(entry);
}

}  // namespace weft::internal

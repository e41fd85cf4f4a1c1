#include "weft/dtensor/name_claim.h"

#include <absl/strings/str_split.h>

#include <string>

#include "weft/base/error.h"
#include "weft/dtensor/context.h"

namespace weft::internal {
namespace {

constexpr std::string_view kTag = "weft.names";

// A rank's message has a line for each claim: its number, and then the others that its name has.
std::vector<std::vector<int>> ParseLines(std::string_view text) {
  std::vector<std::vector<int>> lines;
  for (const std::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    std::vector<int>& numbers = lines.emplace_back();
    for (const std::string_view word : absl::StrSplit(line, ' ')) {
      numbers.push_back(std::stoi(std::string(word)));
    }
  }
  return lines;
}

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
  std::string message;
  for (const NameClaim* claim : claims) message += claim->Describe();
  const int first = mesh.ranks().front();
  if (context.rank() != first) {
    world.host().Send(first, kTag, message);
    const auto numbers = ParseLines(world.host().Receive(first, kTag));
    for (size_t i = 0; i < claims.size(); ++i) claims[i]->Renumber(numbers[i][0]);
    return;
  }
  std::set<size_t> disputed;
  std::set<std::pair<size_t, int>> taken;  // For each claim, what other ranks have given away.
  for (const int peer : mesh.ranks().subspan(1)) {
    const std::string theirs = world.host().Receive(peer, kTag);
    if (theirs == message) continue;
    const auto lines = ParseLines(theirs);
    if (lines.size() != claims.size()) {
      Fail("ranks {} and {} bind different modules to {}: they have {} and {} parts", first, peer,
           mesh, claims.size(), lines.size());
    }
    for (size_t i = 0; i < claims.size(); ++i) {
      if (lines[i][0] != claims[i]->number()) disputed.insert(i);
      for (const int number : std::span(lines[i]).subspan(1)) taken.emplace(i, number);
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
  message.clear();
  for (const NameClaim* claim : claims) message += fmt::format("{}\n", claim->number());
  for (const int peer : mesh.ranks().subspan(1)) world.host().Send(peer, kTag, message);
}

std::string NameClaim::Describe() const {
  const auto [hash, own] = *held_.back();
  std::string line = std::to_string(own);
  for (auto other = registry_->lower_bound({hash, 0});
       other != registry_->end() && other->first == hash; ++other) {
    if (other != held_.back()) line += fmt::format(" {}", other->second);
  }
  return line + '\n';
}

void NameClaim::Renumber(int number) {
  const uint64_t hash = held_.back()->first;
  registry_->erase(std::exchange(held_.back(), registry_->emplace(hash, number)));
}

void NameClaim::ReleaseAll() {
  for (const Registry::iterator& entry : std::exchange(held_, {})) registry_->erase(entry);
}

}  // namespace weft::internal

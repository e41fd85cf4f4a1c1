#include "weft/comm/world.h"

#include <absl/container/flat_hash_map.h>
#include <absl/types/span.h>

#include <algorithm>
#include <numeric>

#include "weft/base/error.h"
#include "weft/comm/backend.h"
#include "weft/comm/rank_list.h"
#include "weft/comm/world_group.h"

namespace weft {
namespace {

constexpr int kDeviceKinds = 3;
constexpr std::string_view kGatherTag = "weft.gather";

// Returns the index of `rank` in `ranks`, which must be distinct ranks of the world.
int PlaceAmong(std::span<const int> ranks, int rank, int world_size) {
  std::vector<int> sorted(ranks.begin(), ranks.end());
  std::ranges::sort(sorted);
  for (size_t i = 0; i < sorted.size(); ++i) {
    if (sorted[i] < 0 || sorted[i] >= world_size) {
      Fail("a group names rank {}, but the world has {} ranks", sorted[i], world_size);
    }
    if (i > 0 && sorted[i] == sorted[i - 1]) Fail("a group names rank {} twice", sorted[i]);
  }
  const auto place = std::ranges::find(ranks, rank);
  if (place == ranks.end()) {
    Fail("rank {} is not in the group of {}", rank, internal::FormatRanks(ranks));
  }
  return static_cast<int>(place - ranks.begin());
}

}  // namespace

struct World::State {
  // Each key points to the list of ranks inside its communicator.
  using Groups = absl::flat_hash_map<absl::Span<const int>, std::unique_ptr<Communicator>>;

  internal::Backend& backend;
  Traffic traffic;
  std::shared_ptr<Device> devices[kDeviceKinds];
  Groups groups[kDeviceKinds];
  Communicator* all = nullptr;
};

World::World(internal::Backend& backend, DeviceKind default_device, uint64_t seed, bool exact,
             Tracer* tracer)
    : rank_(backend.rank()),
      size_(backend.size()),
      seed_(seed),
      exact_(exact),
      default_device_(default_device),
      tracer_(tracer),
      state_(new State{backend}) {}

World::~World() = default;

Device& World::device(DeviceKind kind) {
  std::shared_ptr<Device>& device = state_->devices[static_cast<int>(kind)];
  if (device == nullptr) device = state_->backend.MakeDevice(kind);
  return *device;
}

Communicator& World::group(std::span<const int> ranks, DeviceKind kind) {
  State::Groups& groups = state_->groups[static_cast<int>(kind)];
  const auto found = groups.find(absl::MakeConstSpan(ranks));
  if (found != groups.end()) return *found->second;

  const int index = PlaceAmong(ranks, rank_, size_);
  std::unique_ptr<Communicator> peers;
  if (ranks.size() > 1) peers = state_->backend.MakeGroup(ranks, device(kind));
  auto group = std::make_unique<internal::WorldGroup>(ranks, index, device(kind), std::move(peers),
                                                      state_->traffic);
  const std::span<const int> key = group->ranks();
  return *groups.emplace(absl::MakeConstSpan(key), std::move(group)).first->second;
}

Communicator& World::all() {
  if (state_->all == nullptr) {
    std::vector<int> ranks(size_);
    std::iota(ranks.begin(), ranks.end(), 0);
    state_->all = &group(ranks, default_device_);
  }
  return *state_->all;
}

HostChannel& World::host() { return state_->backend.host(); }

std::vector<std::string> World::GatherMessages(std::span<const int> ranks,
                                               const std::string& message) {
  PlaceAmong(ranks, rank_, size_);
  for (int peer : ranks) {
    if (peer != rank_) host().Send(peer, kGatherTag, message);
  }
  std::vector<std::string> messages;
  for (int peer : ranks) {
    messages.push_back(peer == rank_ ? message : host().Receive(peer, kGatherTag));
  }
  return messages;
}

void World::Verify() {
  for (const std::shared_ptr<Device>& device : state_->devices) {
    if (device != nullptr) device->Synchronize();
  }
  state_->backend.VerifyCollectives();
}

const Traffic& World::traffic() const { return state_->traffic; }

}  // namespace weft

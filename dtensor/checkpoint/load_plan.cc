#include "weft/dtensor/checkpoint/load_plan.h"

#include <absl/container/flat_hash_map.h>

#include <cstdlib>
#include <iterator>
#include <set>

#include "weft/base/error.h"
#include "weft/dtensor/checkpoint/checkpoint_reader.h"
#include "weft/dtensor/checkpoint/coordination.h"
#include "weft/dtensor/checkpoint/migration.h"
#include "weft/io/utf8.h"

namespace weft::internal {
namespace {

// Blocks travel as a text of numbers, since a rank may need more than a JSON document has values.
void AppendBlock(const Block& block, std::string& text) {
  const auto out = std::back_inserter(text);
  fmt::format_to(out, " {} {}", block.file, block.start);
  for (int dim = 0; dim < block.box.shape.size(); ++dim) {
    fmt::format_to(out, " {} {}", block.box.offset[dim], block.box.shape[dim]);
  }
}

std::vector<Block> ParseBlocks(std::string text, int dims) {
  char* rest = text.data();
  const auto next = [&] { return std::strtoll(rest, &rest, 10); };
  std::vector<Block> blocks;
  while (*rest != '\0') {
    Block& block = blocks.emplace_back();
    block.file = next();
    block.start = next();
    for (int dim = 0; dim < dims; ++dim) {
      block.box.offset.push_back(next());
      block.box.shape.push_back(next());
    }
  }
  return blocks;
}

// Makes the plans of all ranks, on rank 0.
class LoadPlanner {
 public:
  LoadPlanner(const std::string& folder, int ranks) : reader_(folder), ranks_(ranks) {
    for (const auto& [key, value] : reader_.metadata()) metadata_.Set(key, value);
    if (!reader_.has_manifest()) return;
    // Every rank checks the manifest's bytes, in case it sees another folder under this name.
    reader_.folder().ReadUnchanged([&] {
      const auto file = reader_.folder().files().Open<InputFile>(Manifest::kFileName);
      verified_by_all_.Push(
          Describe({std::string(Manifest::kFileName), 0, file->Checksum(0, file->size())}));
    });
    for (const Manifest::File& file : reader_.files()) {
      if (!IsShardFile(file.name)) verified_by_all_.Push(Describe(file));
    }
  }

  const CheckpointFolder& folder() const { return reader_.folder(); }

  Json PlanOf(int rank, const std::vector<NamedSpec>& tensors) {
    Json targets = Json::Array(), shards = Json::Array(), zeros = Json::Array();
    absl::flat_hash_map<size_t, size_t> place_in_shards;
    for (size_t i = 0; i < tensors.size(); ++i) {
      const auto& [wanted, spec, zero_if_absent] = tensors[i];
      const std::optional<std::string> name =
          reader_.has_manifest() ? StoredName(*reader_.manifest(), wanted) : wanted;
      if (!name) continue;
      if (zero_if_absent && !reader_.tensors().contains(*name)) {
        zeros.Push(i);
        continue;
      }
      const CheckpointReader::StoredTensor& stored = Match(*name, spec);
      if (!spec.mesh().Contains(rank)) continue;
      used_.insert(&stored);
      std::string blocks;
      for (const Block* block : stored.BlocksIn(spec.BoxOf(rank))) {
        const auto [place, is_new] = place_in_shards.try_emplace(block->file, shards.size());
        if (is_new) shards.Push(reader_.files()[block->file].name);
        AppendBlock({place->second, block->start, block->box}, blocks);
      }
      targets.Push(
          Json::Array().Push(i).Push(*name).Push(static_cast<int>(stored.dtype)).Push(blocks));
    }
    // The ranks share the checksums, so that between them they read each shard once.
    Json to_verify = verified_by_all_;
    for (size_t i = rank; reader_.has_manifest() && i < reader_.files().size(); i += ranks_) {
      if (IsShardFile(reader_.files()[i].name)) to_verify.Push(Describe(reader_.files()[i]));
    }
    return Json::Object()
        .Set("staged", folder().files().staged)
        .Set("targets", targets)
        .Set("zeros", zeros)
        .Set("shards", shards)
        .Set("verify", to_verify)
        .Set("metadata", metadata_);
  }

  void CheckAllUsed() const {
    for (const auto& [name, tensor] : reader_.tensors()) {
      if (used_.contains(&tensor)) continue;
      const size_t more = reader_.tensors().size() - used_.size() - 1;
      Fail("the checkpoint in {} holds {}{}, which nothing here takes", reader_.path(),
           Quoted(name), more > 0 ? fmt::format(" and {} more tensors", more) : "");
    }
  }

 private:
  static Json Describe(const Manifest::File& file) {
    return Json::Array().Push(file.name).Push(file.checksum);
  }

  const CheckpointReader::StoredTensor& Match(const std::string& name, const Spec& spec) const {
    const CheckpointReader::StoredTensor& stored = reader_.Get(name);
    const bool convertible =
        stored.dtype == spec.dtype() || (IsFloat(stored.dtype) && IsFloat(spec.dtype()));
    if (stored.shape != spec.shape() || !convertible) {
      Fail("the checkpoint in {} holds {} as {}{}, which cannot be loaded into {}{}",
           reader_.path(), Quoted(name), stored.dtype, stored.shape, spec.dtype(), spec.shape());
    }
    return stored;
  }

  CheckpointReader reader_;
  int ranks_;
  Json metadata_ = Json::Object(), verified_by_all_ = Json::Array();
  std::set<const CheckpointReader::StoredTensor*> used_;
};

}  // namespace

LoadPlan PlanLoad(World& world, const std::string& folder, const NamedTensors& tensors,
                  bool allow_unused) {
  LoadPlan plan;
  const auto plan_all = [&](const std::vector<Json>& lists) {
    LoadPlanner planner(folder, world.size());
    std::vector<Json> plans;
    for (const std::vector<NamedSpec>& wanted : ReadSpecs(lists)) {
      plans.push_back(planner.PlanOf(static_cast<int>(plans.size()), wanted));
    }
    if (!allow_unused) planner.CheckAllUsed();
    plan.folder = planner.folder();
    return plans;
  };
  const Json mine = Coordinate(world, [&] { return ListSpecs(tensors); }, plan_all);

  plan.files = {folder, mine.Get<bool>("staged")};
  for (const Json& target : mine["targets"].items()) {
    const DTensor& tensor = tensors[target[0].AsInt()].second;
    plan.targets.push_back({tensor, target[1].AsString(), static_cast<DType>(target[2].AsInt()),
                            ParseBlocks(target[3].AsString(), tensor.ndim())});
  }
  for (const int i : mine.Get<std::vector<int>>("zeros")) plan.zeros.push_back(tensors[i].second);
  plan.shards = mine.Get<std::vector<std::string>>("shards");
  for (const Json& file : mine["verify"].items()) {
    plan.to_verify.push_back({.name = file[0].AsString(), .checksum = file[1].As<uint32_t>()});
  }
  for (const auto& [key, value] : mine["metadata"].members()) plan.metadata[key] = value.AsString();
  return plan;
}

}  // namespace weft::internal

#include <absl/crc/crc32c.h>

#include <filesystem>
#include <memory>

#include "weft/base/error.h"
#include "weft/dtensor/checkpoint/checkpoint.h"
#include "weft/dtensor/checkpoint/checkpoint_folder.h"
#include "weft/dtensor/checkpoint/coordination.h"
#include "weft/dtensor/checkpoint/reserved_folder.h"
#include "weft/dtensor/checkpoint/save_plan.h"
#include "weft/dtensor/checkpoint/shard_file.h"
#include "weft/io/utf8.h"

namespace weft {
namespace {

using internal::FolderLock;
using internal::Json;
using internal::Manifest;

std::string ShardName(int rank) { return fmt::format("shard-{:05}.safetensors", rank + 1); }

// The names of all the files that the save may write.
std::vector<std::string> FileNames(const CheckpointExtras& extras, int ranks) {
  std::vector<std::string> names;
  for (const auto& [name, contents] : extras.files) {
    internal::CheckFileName(name, "the checkpoint's extras");
    if (internal::IsShardFile(name)) Fail("the extra file {} would be taken for a shard", name);
    names.push_back(name);
  }
  for (int rank = 0; rank < ranks; ++rank) names.push_back(ShardName(rank));
  return names;
}

void CheckMetadata(const CheckpointExtras& extras) {
  for (const auto& [key, value] : extras.metadata) {
    if (internal::FindInvalidUtf8(key + " " + value) != std::string::npos) {
      Fail("the checkpoint's metadata {} is not UTF-8 text", internal::Quoted(key));
    }
  }
}

// Returns [bytes, checksum], or null if this rank has nothing to write.
Json WriteShard(World& world, const std::string& staging, const NamedTensors& tensors) {
  if (tensors.empty()) return nullptr;
  if (!internal::IsFolder(staging)) {
    FailRun("rank {} cannot see {}: all ranks must share the folder", world.rank(), staging);
  }
  std::vector<internal::SafetensorsWriter::Declaration> declarations;
  std::map<std::string, Dims> offsets;
  for (const auto& [name, tensor] : tensors) {
    const Box box = tensor.shape().product() == 0 ? Box::Whole(tensor.shape()) : tensor.box();
    declarations.push_back({name, tensor.dtype(), box.shape});
    offsets.emplace(name, box.offset);
  }
  internal::SafetensorsWriter writer(staging + "/" + ShardName(world.rank()),
                                     std::move(declarations), internal::ShardMetadata(offsets));
  for (const auto& [name, tensor] : tensors) {
    const Tensor host = tensor.local().Contiguous().To(world.device(DeviceKind::kCpu));
    writer.Append(name, host.data(), host.bytes());
  }
  writer.Commit();
  return Json::Array().Push(writer.size()).Push(writer.Checksum());
}

Manifest::File WriteExtra(const std::string& staging, const std::string& name,
                          std::string_view contents) {
  internal::WriteFile(staging + "/" + name, contents);
  return {name, std::ssize(contents), static_cast<uint32_t>(absl::ComputeCrc32c(contents))};
}

// The result is null on all ranks but rank 0.
std::unique_ptr<internal::StagedSave> Begin(World& world, const std::string& folder,
                                            const CheckpointExtras& extras,
                                            const std::shared_ptr<FolderLock>& lock) {
  std::unique_ptr<internal::StagedSave> save;
  internal::Coordinate(world, [&] {
    if (world.rank() != 0) return Json();
    CheckMetadata(extras);
    save = std::make_unique<internal::StagedSave>(folder, FileNames(extras, world.size()), lock);
    return Json();
  });
  return save;
}

void Write(World& world, const std::string& folder, const internal::SavePlan& plan,
           const CheckpointExtras& extras, const std::shared_ptr<FolderLock>& lock = nullptr) {
  const std::string staging = internal::StagingFolder(folder);
  std::unique_ptr<internal::StagedSave> save = Begin(world, folder, extras, lock);
  const auto commit = [&](const std::vector<Json>& shards) {
    Manifest manifest{.tensors = plan.tensors, .metadata = extras.metadata};
    for (int rank = 0; rank < world.size(); ++rank) {
      if (const Json& shard = shards[rank]; !shard.is_null()) {
        manifest.files.push_back({ShardName(rank), shard[0].AsInt(), shard[1].As<uint32_t>()});
      }
    }
    for (const auto& [name, contents] : extras.files) {
      manifest.files.push_back(WriteExtra(staging, name, contents));
    }
    save->Commit(manifest);
    save.reset();
    return std::vector<Json>();
  };
  internal::Coordinate(world, [&] { return WriteShard(world, staging, plan.mine); }, commit);
}

// Returns the name of a new folder inside `folder`, or beside it if `folder` is no longer a folder.
std::string NewFolderNear(World& world, const std::string& folder) {
  const auto path = [&](bool inside, int number) {
    const size_t length = folder.find_last_not_of('/') + 1;
    return fmt::format("{}{}rescued-{}", folder.substr(0, length), inside ? '/' : '-', number);
  };
  const auto choose = [&](const std::vector<Json>& ranks) {
    const bool inside = internal::IsFolder(folder);
    int number = 1;
    for (std::error_code ignored; std::filesystem::exists(path(inside, number), ignored);) ++number;
    return std::vector(ranks.size(), Json::Array().Push(inside).Push(number));
  };
  const Json choice = internal::Coordinate(world, [] { return Json(); }, choose);
  return path(choice[0].AsBool(), choice[1].As<int>());
}

}  // namespace

void CheckSavable(World& world, const std::string& folder, const CheckpointExtras& extras) {
  Begin(world, folder, extras, nullptr);
}

void SaveCheckpoint(World& world, const std::string& folder, const NamedTensors& tensors,
                    const CheckpointExtras& extras) {
  Write(world, folder, internal::PlanSave(world, tensors), extras);
}

namespace internal {

ReservedFolder::ReservedFolder(World& world, std::string folder, const CheckpointExtras& extras)
    : world_(world), folder_(std::move(folder)) {
  if (const auto save = Begin(world_, folder_, extras, nullptr)) lock_ = save->lock();
}

ReservedFolder::Saved ReservedFolder::Save(const NamedTensors& tensors,
                                           const CheckpointExtras& extras) {
  const SavePlan plan = PlanSave(world_, tensors);
  try {
    Write(world_, folder_, plan, extras, lock_);
    return {folder_};
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::kBadInput) throw;
    if (spare_.empty()) spare_ = NewFolderNear(world_, folder_);
    Write(world_, spare_, plan, extras);
    return {spare_, error.what()};
  }
}

}  // namespace internal
}  // namespace weft

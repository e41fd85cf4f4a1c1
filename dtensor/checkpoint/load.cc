#include <optional>
#include <set>

#include "weft/base/error.h"
#include "weft/dtensor/checkpoint/agreement.h"
#include "weft/dtensor/checkpoint/checkpoint.h"
#include "weft/dtensor/checkpoint/checkpoint_reader.h"
#include "weft/dtensor/checkpoint/migration.h"
#include "weft/dtensor/context.h"
#include "weft/dtensor/reshard.h"
#include "weft/io/utf8.h"
#include "weft/kernels/kernels.h"

namespace weft {
namespace {

using internal::CheckpointReader;
using internal::Context;
using internal::Json;
using internal::Quoted;

// The targets that the checkpoint has values for, under the names that it knows them by.
NamedTensors ByStoredName(const CheckpointReader& reader, const NamedTensors& tensors) {
  if (!reader.has_manifest()) return tensors;
  NamedTensors targets;
  for (const auto& [name, tensor] : tensors) {
    if (const auto stored = internal::StoredName(*reader.manifest(), name)) {
      targets.emplace_back(*stored, tensor);
    }
  }
  return targets;
}

// Returns the names that this rank answers for: those of the tensors whose mesh it leads.
Json CheckTargets(const CheckpointReader& reader, const NamedTensors& tensors, int rank) {
  Json names = Json::Array();
  for (const auto& [name, tensor] : tensors) {
    const CheckpointReader::StoredTensor& stored = reader.Get(name);
    const bool convertible =
        stored.dtype == tensor.dtype() || (IsFloat(stored.dtype) && IsFloat(tensor.dtype()));
    if (stored.shape != tensor.shape() || !convertible) {
      Fail("the checkpoint in {} holds {} as {}{}, which cannot be loaded into {}{}", reader.path(),
           Quoted(name), stored.dtype, stored.shape, tensor.dtype(), tensor.shape());
    }
    if (tensor.mesh().ranks().front() == rank) names.Push(name);
  }
  return names;
}

void CheckAllUsed(const CheckpointReader& reader, const std::vector<Json>& names_by_rank) {
  std::set<std::string_view> used;
  for (const Json& names : names_by_rank) {
    for (const Json& name : names.items()) used.insert(name.AsString());
  }
  for (const auto& [name, tensor] : reader.tensors()) {
    if (used.contains(name)) continue;
    const size_t more = reader.tensors().size() - used.size() - 1;
    Fail("the checkpoint in {} holds {}{}, which nothing here takes", reader.path(), Quoted(name),
         more > 0 ? fmt::format(" and {} more tensors", more) : "");
  }
}

void ReadShard(CheckpointReader& reader, const std::string& name, const Box& box,
               const Tensor& shard, Device& cpu) {
  const DType stored = reader.Get(name).dtype;
  if (shard.device().kind() == DeviceKind::kCpu && shard.dtype() == stored && shard.contiguous()) {
    reader.Read(name, box, shard.data());
    return;
  }
  const Tensor host = Tensor::Empty(cpu, box.shape, stored);
  reader.Read(name, box, host.data());
  shard.device().kernels().Copy(host.To(shard.device()), shard);
}

void ReadInto(CheckpointReader& reader, const std::string& name, const DTensor& tensor) {
  Context& context = Context::Of(tensor);
  Device& cpu = context.device(DeviceKind::kCpu);
  if (!tensor.has_local()) tensor.state().local = context.Empty(tensor.spec()).local();
  const Tensor& shard = tensor.local().wrapped() ? tensor.local() : internal::MutableLocal(tensor);
  if (!tensor.spec().has_partial()) {
    ReadShard(reader, name, tensor.box(), shard, cpu);
    return;
  }
  const DTensor reduced = context.Empty(tensor.spec().Reduced());
  ReadShard(reader, name, reduced.box(), reduced.local(), cpu);
  shard.device().kernels().Copy(internal::Reshard(reduced, tensor.spec()).local(), shard);
}

}  // namespace

CheckpointExtras LoadCheckpoint(World& world, const std::string& folder,
                                const NamedTensors& tensors, const LoadOptions& options) {
  std::optional<CheckpointReader> reader;
  CheckpointExtras extras;
  // The ranks share the checksums, so that between them they read each shard once.
  internal::Agree(world, [&] {
    reader.emplace(folder);
    for (size_t i = world.rank(); i < reader->files().size(); i += world.size()) {
      if (internal::IsShardFile(reader->files()[i].name)) reader->Verify(reader->files()[i]);
    }
    extras = {reader->metadata(), reader->ReadSmallFiles()};
    return Json();
  });
  const NamedTensors targets = ByStoredName(*reader, tensors);
  const std::vector<Json> names =
      internal::Agree(world, [&] { return CheckTargets(*reader, targets, world.rank()); });
  if (!options.allow_unused) CheckAllUsed(*reader, names);
  internal::Agree(world, [&] {
    for (const auto& [name, tensor] : targets) {
      if (tensor.mesh().Contains(world.rank())) ReadInto(*reader, name, tensor);
    }
    reader->CheckUnchanged();
    return Json();
  });
  return extras;
}

}  // namespace weft

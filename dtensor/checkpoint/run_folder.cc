#include "weft/dtensor/checkpoint/run_folder.h"

#include <absl/strings/numbers.h>

#include <algorithm>
#include <deque>
#include <filesystem>
#include <limits>

#include "weft/dtensor/checkpoint/checkpoint_damaged.h"
#include "weft/dtensor/checkpoint/kept_checkpoints.h"
#include "weft/dtensor/checkpoint/paths.h"
#include "weft/dtensor/checkpoint/shard_file.h"

namespace weft::internal {
namespace {

std::vector<std::string> ShardsIn(const std::string& folder) {
  std::vector<std::string> names = EntriesOf(folder, "shard-");
  std::erase_if(names, [](const std::string& name) { return !WriterOfShard(name); });
  return names;
}

bool IsShardOfWeft(const std::string& path) {
  try {
    return NeedsManifest(SafetensorsFile(path));
  } catch (const Error&) {
    return false;
  }
}

bool ResemblesManifest(const std::string& path) {
  return IsFile(path) &&
         InputFile(path).ReadStart(256).find(Manifest::kFormat) != std::string::npos;
}

// Returns the manifest that counts, unless it is missing or damaged.
std::optional<Manifest> CurrentManifest(const std::string& folder) {
  std::optional<Manifest> manifest;
  try {
    RetryIfReplaced([&] { manifest = CheckpointFolder(folder).manifest(); });
  } catch (const CheckpointDamaged&) {
    return std::nullopt;
  }
  return manifest;
}

std::vector<std::string> SpareFoldersOf(const std::string& folder) {
  std::vector<std::string> paths;
  for (const bool inside : {true, false}) {
    std::string stem = SpareFolder(folder, inside, 0);
    stem.pop_back();
    const std::string prefix = std::filesystem::path(stem).filename();
    for (const std::string& name : EntriesOf(ParentFolder(stem), prefix)) {
      if (int number = 0; absl::SimpleAtoi(name.substr(prefix.size()), &number)) {
        std::string path = SpareFolder(folder, inside, number);
        if (path.ends_with(name) && IsFolder(path)) paths.push_back(std::move(path));
      }
    }
  }
  return paths;
}

struct Listed {
  std::string path;
  // This is the step and then the time of the save. A checkpoint whose manifest is damaged has the
  // largest step, so that it is not passed over in silence.
  std::pair<int64_t, std::filesystem::file_time_type> recency;
};

Listed Describe(const std::string& path, const std::optional<Manifest>& manifest) {
  int64_t step = std::numeric_limits<int64_t>::max();
  if (manifest && !(manifest->metadata.contains("step") &&
                    absl::SimpleAtoi(manifest->metadata.at("step"), &step))) {
    step = 0;
  }
  // A kept checkpoint's manifest is written later than its other files, which are linked.
  const bool has_files = manifest && !manifest->files.empty();
  const std::string file = In(path, has_files ? manifest->files[0].name : Manifest::kFileName);
  std::error_code ignored;
  return {path, {step, std::filesystem::last_write_time(file, ignored)}};
}

// Returns the checkpoints that were saved in one folder, newest first.
std::deque<Listed> SavedIn(const std::string& folder) {
  std::deque<Listed> saved;
  if (!IsFolder(folder)) return saved;
  if (const std::optional<Manifest> manifest = CurrentManifest(folder);
      manifest || HoldsRemains(folder)) {
    saved.push_back(Describe(folder, manifest));
  }
  for (const KeptCheckpoint& kept : KeptIn(folder)) {
    saved.push_back(Describe(kept.path, kept.manifest));
  }
  return saved;
}

std::string UnusedPath(const std::string& stem, int number) {
  while (Exists(fmt::format("{}-{}", stem, number))) ++number;
  return fmt::format("{}-{}", stem, number);
}

}  // namespace

std::vector<std::string> CheckpointsOfRun(const std::string& folder) {
  std::vector<std::deque<Listed>> places = {SavedIn(folder)};
  for (const std::string& spare : SpareFoldersOf(folder)) {
    if (!IsOfEarlierRun(spare)) places.push_back(SavedIn(spare));
  }
  std::vector<std::string> paths;
  while (true) {
    std::erase_if(places, [](const std::deque<Listed>& place) { return place.empty(); });
    if (places.empty()) return paths;
    std::deque<Listed>& newest = *std::ranges::max_element(
        places, {}, [](const std::deque<Listed>& place) { return place.front().recency; });
    paths.push_back(newest.front().path);
    newest.pop_front();
  }
}

std::string SpareFolder(const std::string& folder, bool inside, int number) {
  const size_t length = folder.find_last_not_of('/') + 1;
  return fmt::format("{}{}rescued-{}", folder.substr(0, length), inside ? '/' : '-', number);
}

std::string KeepCheckpoint(const CheckpointFolder& folder) {
  for (const std::string& spare : SpareFoldersOf(folder.path())) {
    if (!SavedIn(spare).empty()) MarkAsOfEarlierRun(spare);
  }
  const std::vector<KeptCheckpoint> older = KeptIn(folder.path());
  if (!folder.manifest() && older.empty()) return "";
  // The subfolder is named after the checkpoint's contents, so keeping it again changes nothing.
  const std::optional<Manifest>& newest = folder.manifest() ? folder.manifest() : older[0].manifest;
  std::string aside =
      In(folder.path(), fmt::format("replaced-{:08x}", newest ? newest->Checksum() : 0));
  MakeFolders(aside);
  if (folder.manifest()) {
    LinkCheckpoint(folder.files(), *folder.manifest(), aside);
    MarkAsOfEarlierRun(folder.path());
  }
  for (const KeptCheckpoint& kept : older) {
    const std::string to = In(aside, std::filesystem::path(kept.path).filename().string());
    Move(kept.path, Exists(to) ? UnusedPath(to, 2) : to);
  }
  SyncFolder(aside);
  SyncFolder(folder.path());
  return aside;
}

bool HoldsRemains(const std::string& folder) {
  const std::string manifest = In(folder, Manifest::kFileName);
  const std::vector<std::string> shards = ShardsIn(folder);
  if (ResemblesManifest(manifest) || IsFile(In(StagingFolder(folder), Manifest::kFileName))) {
    return true;
  }
  if ((!shards.empty() || IsFile(manifest)) && !KeptIn(folder).empty()) return true;
  return std::ranges::any_of(
      shards, [&](const std::string& name) { return IsShardOfWeft(In(folder, name)); });
}

void SetAsideRemains(const std::string& folder, const std::vector<std::string>& file_names) {
  if (CurrentManifest(folder)) return;
  // Beside kept checkpoints, small files are remains even if nothing else is left.
  const auto present = [&](const std::string& name) { return Exists(In(folder, name)); };
  if (!HoldsRemains(folder) &&
      (KeptIn(folder).empty() || std::ranges::none_of(file_names, present))) {
    return;
  }
  // The shards go last, so that what a kill leaves behind is still recognised.
  std::vector<std::string> names = file_names;
  std::erase_if(names, IsShardFile);
  names.emplace_back(Manifest::kFileName);
  names.emplace_back(kGuardFile);
  names.push_back(std::filesystem::path(StagingFolder(folder)).filename());
  std::ranges::copy(ShardsIn(folder), std::back_inserter(names));
  const std::string aside = UnusedPath(In(folder, "damaged"), 1);
  MakeFolders(aside);
  for (const std::string& name : names) {
    if (present(name)) Move(In(folder, name), In(aside, name));
  }
  SyncFolder(aside);
  SyncFolder(folder);
}

}  // namespace weft::internal

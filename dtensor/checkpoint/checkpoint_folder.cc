#include "weft/dtensor/checkpoint/checkpoint_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "weft/base/error.h"
#include "weft/dtensor/checkpoint/checkpoint_damaged.h"
#include "weft/dtensor/checkpoint/checksum.h"
#include "weft/dtensor/checkpoint/paths.h"
#include "weft/io/crc32c.h"

namespace weft::internal {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kEarlierRunFile = ".weft-earlier-run", kPreparedFile = ".manifest";
constexpr int64_t kMaxSmallFileBytes = int64_t{256} << 20;

std::optional<Manifest> ManifestIn(const std::string& folder) {
  const std::string path = In(folder, Manifest::kFileName);
  if (!IsFile(path)) return std::nullopt;
  return Manifest::Load(path);
}

std::set<std::string_view> NamesIn(const std::optional<Manifest>& manifest) {
  std::set<std::string_view> names;
  if (manifest) {
    for (const Manifest::File& file : manifest->files) names.insert(file.name);
  }
  return names;
}

void DiscardStaged(const std::string& folder) {
  std::error_code ignored;  // What is left is overwritten, or goes with the next save.
  fs::remove_all(StagingFolder(folder), ignored);
}

bool HasCommitted(const std::string& folder) {
  return IsFile(In(StagingFolder(folder), Manifest::kFileName));
}

// Opens the manifest that counts, if there is one, and says whether it is a staged one.
std::pair<Descriptor, bool> OpenManifest(const std::string& folder) {
  const auto open_in = [](const std::string& place) {
    return Descriptor(
        open(In(place, Manifest::kFileName).c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  };
  Descriptor staged = open_in(StagingFolder(folder));
  if (staged.get() >= 0) return {std::move(staged), true};
  return {open_in(folder), false};
}

// Returns zeros if there is no such file.
std::pair<dev_t, ino_t> InodeOf(const Descriptor& file) {
  struct stat status = {};
  if (fstat(file.get(), &status) != 0) return {};
  return {status.st_dev, status.st_ino};
}

}  // namespace

void RetryIfReplaced(const std::function<void()>& read) {
  for (int tries_left = 5;; --tries_left) {
    try {
      read();
      return;
    } catch (const CheckpointReplaced&) {
      if (tries_left == 0) throw;
    }
  }
}

// Files only move up, so looking in this order misses none.
bool FileLocator::Has(std::string_view name) const {
  return IsFile(PathOf(name)) || IsFile(In(folder, name));
}

std::string FileLocator::PathOf(std::string_view name) const {
  if (staged) {
    if (std::string path = In(StagingFolder(folder), name); IsFile(path)) return path;
  }
  return In(folder, name);
}

std::string FileLocator::ReadSmall(std::string_view name) const {
  const std::unique_ptr<InputFile> file = Open<InputFile>(name);
  if (file->size() > kMaxSmallFileBytes) {
    Fail("{} is too large: the limit is {} MiB", file->path(), kMaxSmallFileBytes >> 20);
  }
  return file->ReadStart(file->size());
}

void FileLocator::CheckChecksum(const Manifest::File& file, uint32_t checksum) const {
  if (checksum == file.checksum) return;
  FailDamaged("{} has been altered or comes from another save: its checksum is {:08x}, not {:08x}",
              PathOf(file.name), checksum, file.checksum);
}

CheckpointFolder::CheckpointFolder(std::string path) : files_{std::move(path)} {
  const std::string& folder = files_.folder;
  if (!IsFolder(folder)) {
    Fail("there is no checkpoint at {}: {}", folder,
         Exists(folder) ? "it is a file, not a folder" : "no such folder");
  }
  auto [file, staged] = OpenManifest(folder);
  manifest_file_ = std::make_shared<Descriptor>(std::move(file));
  files_.staged = staged;
  ReadUnchanged([&] {
    manifest_ = ManifestIn(folder);
    if (files_.staged) replaced_ = std::exchange(manifest_, ManifestIn(StagingFolder(folder)));
  });
}

std::vector<std::string> CheckpointFolder::OtherFiles(std::string_view ending) const {
  std::set<std::string_view> own = NamesIn(manifest_);
  own.merge(NamesIn(replaced_));
  if (files_.staged) own.insert(kGuardFile);
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(path(), error), end; !error && entry != end;
       entry.increment(error)) {
    std::string name = entry->path().filename();
    // Names with a leading dot are the side files that copying leaves on some systems.
    if (name.ends_with(ending) && !name.starts_with('.') && !own.contains(name)) {
      names.push_back(std::move(name));
    }
  }
  if (error) Fail("cannot read the folder {}: {}", path(), error.message());
  std::ranges::sort(names);
  return names;
}

// Once a staged manifest has been moved up, the staging folder may hold the next save's files. So
// that counts as a change too.
void CheckpointFolder::CheckUnchanged() const {
  const auto [file, staged] = OpenManifest(path());
  if (staged == files_.staged && InodeOf(file) == InodeOf(*manifest_file_)) return;
  throw CheckpointReplaced(fmt::format(
      "a save replaced the checkpoint in {} while it was being read; try again", path()));
}

void CheckpointFolder::ReadUnchanged(const std::function<void()>& read) const {
  try {
    read();
  } catch (const Error&) {
    CheckUnchanged();
    throw;
  }
  CheckUnchanged();
}

std::optional<Manifest> SoundManifestIn(const std::string& folder) {
  try {
    return ManifestIn(folder);
  } catch (const CheckpointDamaged&) {
    return std::nullopt;
  }
}

void MarkAsOfEarlierRun(const std::string& folder) { WriteFile(In(folder, kEarlierRunFile), ""); }

bool IsOfEarlierRun(const std::string& folder) { return Exists(In(folder, kEarlierRunFile)); }

std::string StagingFolder(const std::string& folder) { return In(folder, ".weft-staging"); }

StagedSave::StagedSave(std::string folder, std::vector<std::string> file_names,
                       std::shared_ptr<FolderLock> lock)
    : folder_(std::move(folder)),
      file_names_(std::move(file_names)),
      lock_(lock != nullptr ? std::move(lock) : std::make_shared<FolderLock>(folder_)) {
  lock_->Acquire();
  if (HasCommitted(folder_)) MoveUp();
  DiscardStaged(folder_);
  CheckUsable();
  MakeFolders(StagingFolder(folder_));
}

StagedSave::~StagedSave() {
  if (lock_->held() && !HasCommitted(folder_)) DiscardStaged(folder_);
}

void StagedSave::CheckLocked() const {
  if (lock_->held()) return;
  Fail("cannot save in {}: {}", folder_,
       IsFolder(folder_) ? "another process removed this run's lock" : "it has been removed");
}

void StagedSave::CheckUsable() const {
  CheckLocked();
  std::optional<CheckpointFolder> present;
  try {
    present.emplace(folder_);
  } catch (const CheckpointDamaged& error) {
    throw FolderUnfit(error.what());
  }
  const std::set<std::string_view> own = NamesIn(present->manifest());
  std::vector<std::string> in_the_way = present->OtherFiles(kShardEnding);
  for (const std::string& name : file_names_) {
    if (!own.contains(name) && Exists(In(folder_, name))) in_the_way.push_back(name);
  }
  if (in_the_way.empty()) return;
  throw FolderUnfit(fmt::format(
      "cannot save in {}: it holds {}, which is not part of a weft checkpoint; choose another "
      "folder",
      folder_, in_the_way.front()));
}

Manifest::File StagedSave::Add(const std::string& name, std::string_view contents,
                               bool read_back) const {
  const std::string path = In(StagingFolder(folder_), name);
  const uint32_t checksum = Crc32c(contents);
  WriteFile(path, contents);
  if (read_back) CheckReadsBack(path, std::ssize(contents), checksum);
  return {name, std::ssize(contents), checksum};
}

void StagedSave::Prepare(const Manifest& manifest, bool read_back) const {
  Add(std::string(kPreparedFile), manifest.Format(), read_back);
  SyncFolder(folder_);
}

void StagedSave::Commit() const {
  CheckLocked();
  const std::string staging = StagingFolder(folder_);
  Move(In(staging, kPreparedFile), In(staging, Manifest::kFileName));
  SyncFolder(staging);
  MoveUp();
}

// Each step may be repeated, so this also completes a save that was killed here.
void StagedSave::MoveUp() const {
  const std::string staging = StagingFolder(folder_);
  const std::optional<Manifest> next = ManifestIn(staging);
  const std::optional<Manifest> previous = ManifestIn(folder_);
  const std::string guard = In(folder_, kGuardFile);
  const Descriptor made(open(guard.c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666));
  if (made.get() < 0) FailRun("cannot write {}: {}", guard, SystemError());
  SyncFolder(folder_);
  for (const Manifest::File& file : next->files) {
    if (const std::string from = In(staging, file.name); IsFile(from)) {
      Move(from, In(folder_, file.name));
    }
  }
  const std::set<std::string_view> kept = NamesIn(next);
  for (const std::string_view name : NamesIn(previous)) {
    if (!kept.contains(name)) Remove(In(folder_, name));
  }
  SyncFolder(folder_);
  Remove(guard);
  Remove(In(folder_, kEarlierRunFile));
  SyncFolder(folder_);
  Move(In(staging, Manifest::kFileName), In(folder_, Manifest::kFileName));
  SyncFolder(folder_);
}

}  // namespace weft::internal

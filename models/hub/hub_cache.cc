#include "weft/models/hub/hub_cache.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <random>

#include "weft/base/error.h"
#include "weft/models/hub/digest.h"

namespace weft::internal {
namespace {

void WriteWithFolders(const std::string& path, std::string_view bytes) {
  MakeFolders(ParentFolder(path));
  WriteFile(path, bytes);
}

}  // namespace

HubCache::HubCache(const std::string& root, std::string_view model) {
  const std::string name = "models--" + absl::StrReplaceAll(model, {{"/", "--"}});
  folder_ = fmt::format("{}/{}", root, name);
  locks_ = fmt::format("{}/.locks/{}", root, name);
}

std::optional<std::string> HubCache::CommitOf(std::string_view revision) const {
  const std::string path = fmt::format("{}/refs/{}", folder_, revision);
  if (!IsFile(path)) return std::nullopt;
  const std::string commit(absl::StripAsciiWhitespace(ReadFile(path, 4096)));
  return IsDigest(commit, kSha1Digits) ? std::optional(commit) : std::nullopt;
}

void HubCache::SetCommit(std::string_view revision, std::string_view commit) const {
  if (CommitOf(revision) == commit) return;
  WriteWithFolders(fmt::format("{}/refs/{}", folder_, revision), commit);
}

std::string HubCache::Snapshot(std::string_view commit) const {
  return fmt::format("{}/snapshots/{}", folder_, commit);
}

std::string HubCache::Blob(std::string_view hash) const {
  return fmt::format("{}/blobs/{}", folder_, hash);
}

void HubCache::Link(std::string_view commit, std::string_view file, std::string_view hash) const {
  const std::string path = fmt::format("{}/{}", Snapshot(commit), file);
  if (IsFile(path)) return;
  MakeFolders(ParentFolder(path));
  std::string target = fmt::format("../../blobs/{}", hash);
  for (auto depth = std::ranges::count(file, '/'); depth > 0; --depth) target.insert(0, "../");
  // The rename replaces a link whose blob was removed. On a file system without links, the snapshot
  // holds the file itself.
  const std::string link = UniqueName(path);
  const std::string from = symlink(target.c_str(), link.c_str()) == 0 ? link : Blob(hash);
  if (rename(from.c_str(), path.c_str()) != 0) {
    const std::string cause = SystemError();
    if (!IsFile(path)) FailRun("cannot write {}: {}", path, cause);
  }
}

std::string HubCache::Marker(std::string_view commit, std::string_view file,
                             Absence absence) const {
  return fmt::format("{}/{}/{}/{}", folder_,
                     absence == Absence::kCertain ? ".no_exist" : ".not_served", commit, file);
}

bool HubCache::IsAbsent(std::string_view commit, std::string_view file, Absence absence) const {
  return IsFile(Marker(commit, file, absence));
}

void HubCache::SetAbsent(std::string_view commit, std::string_view file, Absence absence) const {
  try {
    if (!IsAbsent(commit, file, absence)) WriteWithFolders(Marker(commit, file, absence), "");
  } catch (const Error&) {
    // The note only saves a request, and a shared cache may be read-only.
  }
}

std::optional<Descriptor> HubCache::Lock(std::string_view hash) const {
  constexpr mode_t kGroupWritable = 0664;
  MakeFolders(locks_);
  const std::string path = fmt::format("{}/{}.lock", locks_, hash);
  Descriptor fd(open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, kGroupWritable));
  const bool created = fd.get() >= 0;
  if (created) {
    fchmod(fd.get(), kGroupWritable);  // Whatever the umask is, since a group may share the cache.
  } else if (errno == EEXIST) {
    const int mode = access(path.c_str(), W_OK) == 0 ? O_RDWR : O_RDONLY;
    fd = Descriptor(open(path.c_str(), mode | O_CLOEXEC));
  } else {
    Fail("cannot write {}: {}", path, SystemError());
  }
  while (flock(fd.get(), LOCK_EX) != 0) {
    if (errno == EINTR) continue;
    // Where flock does not work, Hugging Face's client waits for as long as this file exists.
    if (created) unlink(path.c_str());
    return std::nullopt;
  }
  return fd;
}

std::string HubCache::UniqueName(std::string_view path) {
  std::random_device random;
  return fmt::format("{}.{:08x}{:08x}", path, random(), random());
}

}  // namespace weft::internal

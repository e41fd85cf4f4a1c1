#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "weft/io/file.h"

namespace weft::internal {

// One model's part of the Hugging Face cache, laid out as that project's own clients expect:
//
//   blobs/HASH                  contents
//   snapshots/COMMIT/FILE       links to blobs
//   refs/REVISION               the commit that a branch or tag pointed to
//   .no_exist/COMMIT/FILE       files that the commit is known to lack
//   .not_served/COMMIT/FILE     weft's own: files for which a mirror gave a 404 with no reason
//
// Every change is a rename, so readers need no lock.
class HubCache {
 public:
  HubCache(const std::string& root, std::string_view model);

  std::optional<std::string> CommitOf(std::string_view revision) const;
  void SetCommit(std::string_view revision, std::string_view commit) const;

  std::string Snapshot(std::string_view commit) const;
  std::string Blob(std::string_view hash) const;
  void Link(std::string_view commit, std::string_view file, std::string_view hash) const;

  enum class Absence : uint8_t { kCertain, kLikely };
  bool IsAbsent(std::string_view commit, std::string_view file, Absence absence) const;
  void SetAbsent(std::string_view commit, std::string_view file, Absence absence) const;

  // Waits until no other thread or process works on this blob. The lock lasts as long as the
  // descriptor, so a holder that is killed releases it. Empty on a file system without locks.
  std::optional<Descriptor> Lock(std::string_view hash) const;

  // A name beside `path` that no other thread or process uses.
  static std::string UniqueName(std::string_view path);

 private:
  std::string Marker(std::string_view commit, std::string_view file, Absence absence) const;

  std::string folder_;
  std::string locks_;
};

}  // namespace weft::internal

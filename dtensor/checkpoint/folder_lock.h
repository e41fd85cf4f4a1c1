#pragma once

#include <chrono>
#include <memory>
#include <string>

namespace weft::internal {

// An exclusive lock on saving in a folder. It is released when its process ends, even by a kill.
//
// The holder has a flock on the folder, and keeps touching a lock file there that is named after
// its process and host. Where flock is missing or does not reach across hosts, another process
// watches that file, and takes over once it has gone untouched for `stale_after`.
class FolderLock {
 public:
  // Makes the folder. Throws, naming the holder, if another has the lock.
  explicit FolderLock(std::string folder,
                      std::chrono::milliseconds stale_after = std::chrono::seconds(10));
  ~FolderLock();

  // Returns false if the lock file has been removed, either with the folder or by a process that
  // took over while this one was suspended.
  bool held() const;
  // Takes the lock again if it is no longer held. It throws as the constructor does.
  void Acquire();

 private:
  class Lease;

  std::string folder_;
  std::chrono::milliseconds stale_after_;
  std::unique_ptr<Lease> lease_;
};

}  // namespace weft::internal

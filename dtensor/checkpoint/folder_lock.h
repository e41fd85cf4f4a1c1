#pragma once

#include <chrono>
#include <memory>
#include <string>

namespace weft::internal {

// The sole right to save in a folder, which ends with its process however that ends.
//
// The holder has a flock on the folder, and keeps touching a lock file there that is named after
// its process and host. Where flock is missing or does not reach across hosts, another process
// watches that file, and takes its holder for dead once it has gone untouched for `patience`.
class FolderLock {
 public:
  // Makes the folder. Throws, naming the holder, if another has the lock.
  explicit FolderLock(std::string folder,
                      std::chrono::milliseconds patience = std::chrono::seconds(10));
  ~FolderLock();

  // False if the lock file has been removed: with the folder, or by a process that took over while
  // this one was suspended.
  bool held() const;
  // Takes the lock again in that case. It throws as the constructor does.
  void Acquire();

 private:
  class Hold;

  std::string folder_;
  std::chrono::milliseconds patience_;
  std::unique_ptr<Hold> hold_;
};

}  // namespace weft::internal

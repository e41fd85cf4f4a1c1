#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

// Reading and writing files. Every error names the path and the cause. A path that cannot be
// opened is bad input; a read or write that fails afterwards is a failed run.
namespace weft::internal {

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();

  int get() const { return fd_; }

 private:
  int fd_;
};

// A regular file, read at any offset and from any number of threads.
class InputFile {
 public:
  explicit InputFile(std::string path);

  const std::string& path() const { return path_; }
  int64_t size() const { return size_; }

  // Fills all of `out`, or throws.
  void ReadAt(int64_t offset, int64_t bytes, void* out) const;

  // Returns the first bytes of the file, but no more than `most`.
  std::string ReadStart(int64_t most) const;

  // The CRC-32C of a range of the file.
  uint32_t Checksum(int64_t offset, int64_t bytes) const;

 private:
  std::string path_;
  Descriptor fd_;
  int64_t size_ = 0;
};

// A file that appears whole or not at all, even if the machine loses power. It is written under
// a temporary name beside `path`, which is removed unless Commit is reached. A symbolic link is
// followed, and a device or pipe, which cannot be replaced, is written in place.
class AtomicFile {
 public:
  explicit AtomicFile(std::string path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  const std::string& path() const { return path_; }

  void WriteAt(int64_t offset, std::string_view bytes);
  // Continues after the last write.
  void Append(std::string_view bytes) { WriteAt(position_, bytes); }

  // Flushes the data, renames the file and flushes its folder.
  void Commit();

 private:
  std::string path_;
  std::string target_;     // `path_` with links resolved.
  std::string temporary_;  // Empty when there is nothing to rename or remove.
  Descriptor fd_;
  int64_t position_ = 0;
};

// The bytes of a file or pipe. A file over `max_bytes` is refused without being read.
std::string ReadFile(const std::string& path, int64_t max_bytes);

// Text as people save it, as UTF-8 with "\n" line ends: a byte order mark is dropped, UTF-16 that
// has one is converted, and CRLF and CR become LF. Other encodings are refused, naming `source`
// and the place of the first bad byte.
std::string DecodeText(std::string bytes, std::string_view source);

inline std::string ReadText(const std::string& path, int64_t max_bytes) {
  return DecodeText(ReadFile(path, max_bytes), path);
}

// Writes through an AtomicFile.
void WriteFile(const std::string& path, std::string_view bytes);

// Writes all of `bytes` at the descriptor's position. `path` is for the message.
void WriteAll(const Descriptor& fd, std::string_view bytes, std::string_view path);

// Makes the creations, renames and removals inside a folder durable.
void SyncFolder(const std::string& path);

// Creates a folder and its missing parents.
void MakeFolders(const std::string& path);

// These follow symbolic links.
bool IsFile(const std::string& path);
bool IsFolder(const std::string& path);

// The folder that holds `path`; "." for a bare name.
std::string ParentFolder(std::string_view path);

// Refuses a name, found in `source`, that could lead out of its folder: an absolute one, or one
// with an empty, "." or ".." part, a backslash or a control character.
void CheckStaysInFolder(std::string_view name, std::string_view source);

// What `errno` says.
std::string SystemError();

}  // namespace weft::internal

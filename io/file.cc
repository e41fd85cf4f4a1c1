#include "weft/io/file.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/io/crc32c.h"
#include "weft/io/utf8.h"

namespace weft::internal {
namespace {

Descriptor OpenToRead(const std::string& path, int flags, struct stat& status) {
  Descriptor fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | flags));
  if (fd.get() < 0 || fstat(fd.get(), &status) != 0) {
    Fail("cannot read {}: {}", path, SystemError());
  }
  if (S_ISDIR(status.st_mode)) Fail("cannot read {}: it is a folder, not a file", path);
  return fd;
}

// In a process that was started with a standard stream closed, a new file takes its descriptor, and
// would receive all that is printed.
Descriptor OpenToWrite(const std::string& path, int flags) {
  Descriptor fd(open(path.c_str(), O_WRONLY | O_CLOEXEC | flags, 0666));
  if (fd.get() < 0 || fd.get() > STDERR_FILENO) return fd;
  return Descriptor(fcntl(fd.get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
}

// Some file systems cannot sync folders, and say so with EINVAL.
bool Sync(const Descriptor& fd) { return fsync(fd.get()) == 0 || errno == EINVAL; }

}  // namespace

Descriptor::~Descriptor() {
  if (fd_ >= 0) close(fd_);
}

InputFile::InputFile(std::string path) : path_(std::move(path)) {
  struct stat status = {};
  fd_ = OpenToRead(path_, O_NONBLOCK, status);  // Opening a pipe must not wait for a writer.
  if (!S_ISREG(status.st_mode)) Fail("cannot read {}: it is not a regular file", path_);
  size_ = status.st_size;
}

void InputFile::ReadAt(int64_t offset, int64_t bytes, void* out) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count =
        pread(fd_.get(), static_cast<char*>(out) + done, bytes - done, offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) FailRun("cannot read {}: {}", path_, SystemError());
    if (count == 0) FailRun("cannot read {}: it ends early, at byte {}", path_, offset + done);
    done += count;
  }
}

std::string InputFile::ReadStart(int64_t most) const {
  std::string bytes(std::min(size_, most), '\0');
  ReadAt(0, std::ssize(bytes), bytes.data());
  return bytes;
}

uint32_t InputFile::Checksum(int64_t offset, int64_t bytes) const {
  constexpr int64_t kChunk = 1 << 20;
  uint32_t crc = 0;
  std::string chunk;
  for (int64_t done = 0; done < bytes; done += kChunk) {
    chunk.resize(std::min(kChunk, bytes - done));
    ReadAt(offset + done, std::ssize(chunk), chunk.data());
    crc = Crc32c(chunk, crc);
  }
  return crc;
}

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)), target_(path_) {
  if (path_.empty()) Fail("cannot write a file with an empty name");
  struct stat status = {};
  const bool exists = stat(path_.c_str(), &status) == 0;
  if (exists && !S_ISREG(status.st_mode)) {
    fd_ = OpenToWrite(path_, 0);
    if (fd_.get() < 0) Fail("cannot write {}: {}", path_, SystemError());
    return;
  }
  if (char resolved[PATH_MAX]; realpath(path_.c_str(), resolved) != nullptr) target_ = resolved;
  for (int attempt = 0; fd_.get() < 0; ++attempt) {
    temporary_ = fmt::format("{}/.weft-{}-{}.tmp", ParentFolder(target_), getpid(), attempt);
    fd_ = OpenToWrite(temporary_, O_CREAT | O_EXCL);
    if (fd_.get() < 0 && errno != EEXIST) Fail("cannot write {}: {}", path_, SystemError());
  }
  if (exists) fchmod(fd_.get(), status.st_mode & 0777);  // A private file stays private.
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::WriteAt(int64_t offset, std::string_view bytes) {
  if (offset != position_ && lseek(fd_.get(), offset, SEEK_SET) < 0) {
    FailRun("cannot write {}: {}", path_, SystemError());
  }
  WriteAll(fd_, bytes, path_);
  position_ = offset + std::ssize(bytes);
}

void AtomicFile::Commit() {
  if (temporary_.empty()) return;
  if (!Sync(fd_) || rename(temporary_.c_str(), target_.c_str()) != 0) {
    FailRun("cannot write {}: {}", path_, SystemError());
  }
  temporary_.clear();
  fd_ = Descriptor();
  SyncFolder(ParentFolder(target_));
}

std::string ReadFile(const std::string& path, int64_t max_bytes) {
  const auto check_size = [&](int64_t size) {
    if (size <= max_bytes) return;
    Fail("{} is too large: the limit is {}", path, FormatBytes(static_cast<double>(max_bytes)));
  };
  struct stat status = {};
  const Descriptor fd = OpenToRead(path, 0, status);
  check_size(status.st_size);
  std::string bytes;
  bytes.reserve(status.st_size);
  while (true) {
    char chunk[1 << 16];
    const ssize_t count = read(fd.get(), chunk, sizeof(chunk));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) FailRun("cannot read {}: {}", path, SystemError());
    if (count == 0) return bytes;
    check_size(std::ssize(bytes) + count);
    bytes.append(chunk, count);
  }
}

void WriteFile(const std::string& path, std::string_view bytes) {
  AtomicFile file(path);
  file.Append(bytes);
  file.Commit();
}

void WriteAll(const Descriptor& fd, std::string_view bytes, std::string_view path) {
  while (!bytes.empty()) {
    const ssize_t count = write(fd.get(), bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) FailRun("cannot write {}: {}", path, SystemError());
    bytes.remove_prefix(count);
  }
}

void SyncFolder(const std::string& path) {
  const Descriptor fd(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (fd.get() < 0 || !Sync(fd)) FailRun("cannot flush the folder {}: {}", path, SystemError());
}

void MakeFolders(const std::string& path) {
  if (IsFolder(path)) return;
  if (const std::string parent = ParentFolder(path); parent != path) MakeFolders(parent);
  if (mkdir(path.c_str(), 0777) == 0) return;
  const std::string why = SystemError();
  // Another process may have been quicker.
  if (!IsFolder(path)) Fail("cannot create the folder {}: {}", path, why);
}

bool IsFile(const std::string& path) {
  struct stat status = {};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
}

bool IsFolder(const std::string& path) {
  struct stat status = {};
  return stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

std::string ParentFolder(std::string_view path) {
  while (path.size() > 1 && path.back() == '/') path.remove_suffix(1);
  const size_t slash = path.rfind('/');
  if (slash == std::string_view::npos) return ".";
  return std::string(path.substr(0, std::max<size_t>(slash, 1)));
}

void CheckStaysInFolder(std::string_view name, std::string_view source) {
  bool stays = std::ranges::none_of(
      name, [](char c) { return c == '\\' || absl::ascii_iscntrl(static_cast<unsigned char>(c)); });
  for (const std::string_view part : absl::StrSplit(name, '/')) {
    stays = stays && !part.empty() && part != "." && part != "..";
  }
  if (!stays) Fail("{}: the file name {} does not stay inside its folder", source, Quoted(name));
}

std::string SystemError() { return std::generic_category().message(errno); }

}  // namespace weft::internal

#include "weft/models/hub/download.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <map>
#include <thread>

#include "weft/base/error.h"
#include "weft/io/file.h"
#include "weft/models/hub/digest.h"
#include "weft/models/hub/progress_bar.h"

namespace weft::internal {
namespace {

// The hub counts requests in windows of five minutes.
constexpr int kLongestWaitSeconds = 301;

// The seconds that a reply asks to wait. The hub's form is `RateLimit: "api";r=0;t=55`, where r
// requests remain of a window that ends in t seconds.
std::optional<int> AskedWait(const HttpReply& reply) {
  int seconds = 0;
  if (reply.status == 429) {
    const std::string limits = absl::StrReplaceAll(reply.header("ratelimit"), {{" ", ""}});
    for (const std::string_view limit : absl::StrSplit(limits, ',')) {
      std::map<std::string, std::string> fields;
      for (const std::string_view field : absl::StrSplit(limit, ';')) {
        const std::pair<std::string, std::string> entry = absl::StrSplit(field, '=');
        fields.insert(entry);
      }
      const bool used_up = !fields.contains("r") || fields.at("r") == "0";
      if (used_up && fields.contains("t") && absl::SimpleAtoi(fields.at("t"), &seconds)) {
        return std::clamp(seconds, 0, kLongestWaitSeconds);
      }
    }
  }
  if (!absl::SimpleAtoi(reply.header("retry-after"), &seconds)) return std::nullopt;
  return std::clamp(seconds, 0, reply.status == 429 ? kLongestWaitSeconds : 30);
}

// Waits before the attempt after `failures` failed ones. Returns false if there is to be none.
bool WaitToRetry(const HttpClient& http, const HubOptions& options, int failures,
                 const HttpReply& reply) {
  const std::optional<int> asked = AskedWait(reply);
  const int attempts =
      asked && reply.status == 429 ? options.rate_limit_waits + 1 : options.attempts;
  if (!reply.transient || failures >= attempts) return false;
  if (asked > 0) {
    options.on_note(fmt::format("{} answers {}: waiting {} s, as it asks", http.origin(),
                                reply.Describe(), *asked));
  }
  std::this_thread::sleep_for(options.retry_delay * (1 << failures) / 2 +
                              std::chrono::seconds(asked.value_or(0)));
  return true;
}

// The bytes that have arrived so far. Removed unless it is finished.
class PartialFile {
 public:
  explicit PartialFile(std::string path) : path_(std::move(path)) {
    MakeFolders(ParentFolder(path_));
    if (access(path_.c_str(), W_OK) != 0) unlink(path_.c_str());  // Another user may have left it.
    fd_ = Descriptor(open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
    if (fd_.get() < 0) Fail("cannot write {}: {}", path_, SystemError());
    size_ = lseek(fd_.get(), 0, SEEK_END);
  }
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;
  ~PartialFile() { unlink(path_.c_str()); }

  const std::string& path() const { return path_; }
  int64_t size() const { return size_; }

  void Append(std::string_view bytes) {
    WriteAll(fd_, bytes, path_);
    size_ += std::ssize(bytes);
  }

  void Clear() {
    if (ftruncate(fd_.get(), 0) != 0) FailRun("cannot write {}: {}", path_, SystemError());
    size_ = 0;
  }

  void Finish(const std::string& name) {
    if (fsync(fd_.get()) != 0 || rename(path_.c_str(), name.c_str()) != 0) {
      FailRun("cannot write {}: {}", name, SystemError());
    }
    SyncFolder(ParentFolder(name));
  }

 private:
  std::string path_;
  Descriptor fd_;
  int64_t size_ = 0;
};

// Brings `partial` to the whole file's size, or throws.
void Transfer(HttpClient& http, const HubOptions& options, const RemoteFile& file,
              PartialFile& partial) {
  ProgressBar bar(file.name, file.size);
  const auto on_body = [&](int64_t offset, std::string_view bytes) {
    if (offset != partial.size()) partial.Clear();  // The server ignored the range.
    if (file.size && offset + std::ssize(bytes) > *file.size) {
      FailRun("cannot download {} from {}: it sends more than the {} bytes it announced", file.name,
              http.origin(), *file.size);
    }
    partial.Append(bytes);
    if (options.progress) bar.Update(partial.size());
  };
  int64_t furthest = partial.size();
  for (int failures = 0; partial.size() != file.size;) {
    HttpReply reply = http.Get(file.url_path, partial.size(), on_body);
    if (reply.ok() && partial.size() == file.size.value_or(partial.size())) return;
    if (reply.ok()) reply = {.failure = "the file came short", .transient = true};
    if (reply.status == 416) {  // The server refuses ranges.
      partial.Clear();
      reply.transient = true;
    }
    failures = partial.size() > furthest ? 0 : failures + 1;
    furthest = std::max(furthest, partial.size());
    if (!WaitToRetry(http, options, failures, reply)) {
      FailRun("cannot download {} from {}: {}", file.name, http.origin(), reply.Describe());
    }
  }
}

bool HasHash(const std::string& path, const std::string& hash) {
  return hash.empty() ||
         hash == (hash.size() == kSha256Digits ? Sha256OfFile(path) : GitBlobIdOfFile(path));
}

}  // namespace

HttpReply HeadWithRetries(HttpClient& http, const HubOptions& options,
                          const std::string& url_path) {
  for (int failures = 1;; ++failures) {
    HttpReply reply = http.Head(url_path);
    if (reply.timed_out) ++failures;  // Someone is watching a silent program meanwhile.
    if (!WaitToRetry(http, options, failures, reply)) return reply;
  }
}

void Download(HttpClient& http, const HubOptions& options, const RemoteFile& file,
              const std::string& path, const std::string& partial_path) {
  PartialFile partial(partial_path);
  // An earlier run's bytes are kept only if the result can be checked.
  if (file.hash.empty() || partial.size() > file.size.value_or(0)) partial.Clear();
  // A second pass starts afresh, in case the damage was in those bytes or was a passing one.
  for (int pass = 0; pass < 2; ++pass) {
    Transfer(http, options, file, partial);
    if (HasHash(partial.path(), file.hash)) return partial.Finish(path);
    partial.Clear();
  }
  FailRun("cannot download {} from {}: what arrives does not have the checksum {}", file.name,
          http.origin(), file.hash);
}

}  // namespace weft::internal

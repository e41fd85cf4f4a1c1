#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "weft/models/hub/http_client.h"
#include "weft/models/hub/hub_options.h"

namespace weft::internal {

// What the hub says of a file. A mirror may leave out the size and the hash.
struct RemoteFile {
  std::string name;  // For people.
  std::string url_path;
  std::optional<int64_t> size;
  std::string hash;  // A SHA-256 or a git blob id.
};

// A HEAD request, tried again while it fails in a way that may pass.
HttpReply HeadWithRetries(HttpClient& http, const HubOptions& options, const std::string& url_path);

// Fetches a file, checks it, and only then gives it the name `path`. A broken transfer is resumed.
// After a failure nothing is left; after a kill, the next call resumes from `partial_path`, which
// nobody else may be writing.
void Download(HttpClient& http, const HubOptions& options, const RemoteFile& file,
              const std::string& path, const std::string& partial_path);

}  // namespace weft::internal

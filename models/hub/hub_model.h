#pragma once

#include <memory>
#include <optional>
#include <string>

#include "weft/models/hub/download.h"
#include "weft/models/hub/http_client.h"
#include "weft/models/hub/hub_cache.h"
#include "weft/models/hub/hub_options.h"

namespace weft::internal {

// One commit of a model on the hub, seen through the cache. The commit is the one that the hub
// names in its first answer. If the hub names none, it is the cached one, and a note says so.
class HubModel {
 public:
  HubModel(std::string name, std::string revision, HubOptions options);

  // The file's path if it is in the cache. Uses the network only to refresh the revision.
  std::optional<std::string> Cached(const std::string& file);

  // The file's path, after downloading it if need be; empty if the commit has no such file. When
  // the model is cached and there is no network, an optional file counts as absent, with a note.
  std::optional<std::string> Fetch(const std::string& file, bool required);

 private:
  HttpClient& http();
  std::string UrlPath(const std::string& revision, const std::string& file) const;
  // Stands for the commit with a mirror that does not name one.
  std::string UnnamedCommit() const;
  std::string CommitIn(const HttpReply& reply) const;
  void Pin(std::string commit);
  // Moves a cached branch or tag to the commit that the hub has for it now.
  void Refresh(const std::string& file);

  // Sets `url_path` to the address that answered.
  HttpReply Ask(const std::string& file, std::string& url_path);
  void Store(const std::string& file, const std::string& url_path, const HttpReply& reply);
  // Throws unless the run may go on without a file that the hub cannot be asked about.
  void CheckCanDoWithout(const std::string& file, bool required);
  // Throws unless the reply means only that this file is absent.
  void CheckRefusal(const std::string& file, const HttpReply& reply, bool required);

  std::string name_;
  std::string revision_;
  HubOptions options_;
  HubCache cache_;
  std::optional<std::string> commit_;
  bool needs_refresh_;
  std::unique_ptr<HttpClient> http_;
  std::optional<HttpReply> outage_;  // Once the hub has been out of reach, nothing waits again.
};

}  // namespace weft::internal

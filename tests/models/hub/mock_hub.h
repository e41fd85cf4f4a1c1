#pragma once

#include <algorithm>
#include <filesystem>
#include <string>

#include "weft/models/hub/model_files.h"
#include "weft/tests/models/hub/mock_server.h"
#include "weft/tests/support/files.h"

namespace weft::internal {

namespace fs = std::filesystem;
using testing::MockServer;
using Request = MockServer::Request;
using Reply = MockServer::Reply;

// The hashes of kBody are those of sha256sum and git hash-object.
inline const std::string kBody = "0123456789abcdefghij";
inline const std::string kSha256 =
    "6bc14bdc4517a7a682c6910de2e2946eb8e1ecd04090728fef6d092a7ceb62c5";
inline const std::string kGitId = "56ff40728f21b53527a89782b698b6b9cf15bc65";
inline const std::string kCommit(40, 'a');

// kBody as the hub serves it.
inline Reply Serve(const Request& request) {
  Reply reply{200, {{"X-Repo-Commit", kCommit}, {"ETag", "W/\"" + kGitId + "\""}}, kBody};
  if (request.headers.contains("range")) {
    reply.status = 206;
    reply.body.erase(0, std::stoi(request.headers.at("range").substr(sizeof("bytes"))));
  }
  return reply;
}

inline Reply Refusal(int status, const std::string& code) {
  return {status, {{"X-Error-Code", code}}};
}

// A mock hub and an empty cache.
struct Hub {
  explicit Hub(MockServer::Handler handler = Serve) : server(std::move(handler)) {}

  ModelFiles Open(const std::string& model = "org/m") const { return {model, options}; }
  std::string Read(const std::string& file) const { return ReadFile(Open().Get(file), 999); }
  fs::path folder() const { return fs::path(options.cache) / "models--org--m"; }
  bool Noted(std::string_view text) const { return notes.find(text) != notes.npos; }
  int Downloads() { return std::ranges::count(server.TakeRequests(), "GET", &Request::method); }

  MockServer server;
  std::string notes;
  HubOptions options{.endpoint = server.url(),
                     .cache = testing::ScratchFolder(),
                     .hub_origins = {},
                     .on_note = [this](const std::string& note) { notes += note + "\n"; },
                     .retry_delay = {}};
};

}  // namespace weft::internal

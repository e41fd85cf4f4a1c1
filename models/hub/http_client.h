#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "weft/models/hub/hub_options.h"

namespace weft::internal {

struct HttpReply {
  // The last reply's status, or 0 if the exchange failed; `failure` then says why.
  int status = 0;
  std::string failure;
  // Whether the same request may fare better in a moment.
  bool transient = false;
  bool timed_out = false;
  // By lower-case name. Those of a storage host are left out, since its ETag may be anything. Of a
  // redirect, only those that begin with "x-" are kept: the others do not describe the file.
  std::map<std::string, std::string, std::less<>> headers;

  bool ok() const { return status == 200 || status == 206; }
  // Empty if absent.
  std::string header(std::string_view name) const;
  // "HTTP status 503", or the failure.
  std::string Describe() const;
};

// Requests to the hub, over one connection while it lasts. It follows redirects itself, so that
// the token goes to the endpoint's scheme, host and port, to the hub's own, and nowhere else.
class HttpClient {
 public:
  // Takes bytes that lie at `offset` in the file.
  using OnBody = std::function<void(int64_t offset, std::string_view bytes)>;

  explicit HttpClient(const HubOptions& options);
  ~HttpClient();

  // The endpoint without any password, for messages.
  const std::string& origin() const { return origin_; }

  // `path` follows the endpoint. A redirect to storage that describes the file counts as status
  // 200.
  HttpReply Head(const std::string& path);

  // Asks for the bytes from `from` on. A server may send them from 0 all the same.
  HttpReply Get(const std::string& path, int64_t from, const OnBody& on_body);

 private:
  class Exchange;

  bool IsHub(const std::string& origin) const;
  HttpReply Request(const std::string& path, int64_t from, const OnBody* on_body);

  HubOptions options_;
  std::string origin_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

// Escapes all but letters, digits, "-._~" and the characters of `keep`.
std::string PercentEncode(std::string_view text, std::string_view keep = "");

}  // namespace weft::internal

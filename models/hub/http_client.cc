#include "weft/models/hub/http_client.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <curl/curl.h>

#include <algorithm>
#include <exception>

#include "weft/base/error.h"

namespace weft::internal {
namespace {

constexpr int kMaxRedirects = 10;

// "https://host" or "http://host:8080"; empty unless `url` is an HTTP address.
std::string OriginOf(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return "";
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_NO_DEFAULT_PORT);
    const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
    return absl::AsciiStrToLower(text != nullptr ? text : "");
  };
  const std::string scheme = part(CURLUPART_SCHEME);
  const std::string port = part(CURLUPART_PORT);
  if (scheme != "http" && scheme != "https") return "";
  return fmt::format("{}://{}{}{}", scheme, part(CURLUPART_HOST), port.empty() ? "" : ":", port);
}

bool IsAboutCertificates(CURLcode code) {
  return code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
}

}  // namespace

// One request and its reply.
class HttpClient::Exchange {
 public:
  Exchange(HttpClient& client, const std::string& url, int64_t from, const OnBody* on_body)
      : curl_(client.curl_.get()),
        at_hub_(client.IsHub(OriginOf(url))),
        offset_(from),
        on_body_(on_body) {
    const HubOptions& options = client.options_;
    curl_easy_reset(curl_);
    curl_easy_setopt(curl_, CURLOPT_URL, url.c_str());
    curl_easy_setopt(curl_, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl_, CURLOPT_USERAGENT, "weft");
    curl_easy_setopt(curl_, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl_, CURLOPT_NOBODY, on_body == nullptr ? 1L : 0L);
    curl_easy_setopt(curl_, CURLOPT_BUFFERSIZE, 512L << 10);
    curl_easy_setopt(curl_, on_body == nullptr ? CURLOPT_TIMEOUT : CURLOPT_CONNECTTIMEOUT,
                     static_cast<long>(options.answer_timeout.count()));
    curl_easy_setopt(curl_, CURLOPT_LOW_SPEED_LIMIT, on_body == nullptr ? 0L : 1L);
    curl_easy_setopt(curl_, CURLOPT_LOW_SPEED_TIME,
                     static_cast<long>(options.stall_timeout.count()));
    curl_easy_setopt(curl_, CURLOPT_WRITEFUNCTION, &Exchange::Receive);
    curl_easy_setopt(curl_, CURLOPT_WRITEDATA, this);
    if (!options.certificate_file.empty()) {
      curl_easy_setopt(curl_, CURLOPT_CAINFO, options.certificate_file.c_str());
    }
    if (!options.certificate_folder.empty()) {
      curl_easy_setopt(curl_, CURLOPT_CAPATH, options.certificate_folder.c_str());
    }
    AddHeader("Accept-Encoding: identity");  // Sizes and ranges must be those of the file itself.
    if (from > 0) AddHeader(fmt::format("Range: bytes={}-", from));
    if (at_hub_ && !options.token.empty() && !options.withhold_token) {
      AddHeader("Authorization: Bearer " + options.token);
    }
    curl_easy_setopt(curl_, CURLOPT_HTTPHEADER, request_headers_.get());
  }

  // Updates `reply`. Returns where it redirects to, if anywhere.
  std::string Perform(HttpReply& reply) {
    const CURLcode code = curl_easy_perform(curl_);
    if (thrown_) std::rethrow_exception(thrown_);
    if (code != CURLE_OK) {
      reply = {.failure = curl_easy_strerror(code), .transient = !IsAboutCertificates(code)};
      reply.timed_out = code == CURLE_OPERATION_TIMEDOUT;
      if (!reply.transient) reply.failure += "; SSL_CERT_FILE names the certificates to trust";
      return "";
    }
    reply.status = status();
    reply.transient = reply.status == 408 || reply.status == 429 || reply.status >= 500;
    const char* location = nullptr;
    curl_easy_getinfo(curl_, CURLINFO_REDIRECT_URL, &location);
    // An endpoint may forward to another mirror, which is known by the hub's headers.
    const bool from_storage = !at_hub_ && !reply.transient && !HasHeader("x-repo-commit") &&
                              !HasHeader("x-linked-etag") && !HasHeader("x-error-code");
    // An address that was signed for GET may refuse HEAD, so only the GET can tell.
    if (from_storage && on_body_ == nullptr && (reply.status == 403 || reply.status == 405)) {
      reply.status = 200;
    }
    for (curl_header* header = nullptr;
         !from_storage &&
         (header = curl_easy_nextheader(curl_, CURLH_HEADER, -1, header)) != nullptr;) {
      if (location == nullptr || absl::StartsWithIgnoreCase(header->name, "x-")) {
        reply.headers[absl::AsciiStrToLower(header->name)] = header->value;
      }
    }
    return location != nullptr ? location : "";
  }

 private:
  void AddHeader(const std::string& line) {
    request_headers_.reset(curl_slist_append(request_headers_.release(), line.c_str()));
  }

  bool HasHeader(const char* name) const {
    curl_header* header = nullptr;
    return curl_easy_header(curl_, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK;
  }

  int status() const {
    long code = 0;
    curl_easy_getinfo(curl_, CURLINFO_RESPONSE_CODE, &code);
    return static_cast<int>(code);
  }

  // An exception must not cross libcurl's frames, so it waits in `thrown_`.
  static size_t Receive(char* data, size_t /*one*/, size_t size, void* self) {
    auto& exchange = *static_cast<Exchange*>(self);
    const int status = exchange.status();
    if (exchange.on_body_ == nullptr || (status != 200 && status != 206)) return size;
    try {
      (*exchange.on_body_)((status == 206 ? exchange.offset_ : 0) + exchange.received_,
                           {data, size});
      exchange.received_ += static_cast<int64_t>(size);
      return size;
    } catch (...) {
      exchange.thrown_ = std::current_exception();
      return CURL_WRITEFUNC_ERROR;
    }
  }

  CURL* curl_;
  bool at_hub_;
  int64_t offset_;
  int64_t received_ = 0;
  const OnBody* on_body_;
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> request_headers_{nullptr, curl_slist_free_all};
  std::exception_ptr thrown_;
};

std::string HttpReply::header(std::string_view name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

std::string HttpReply::Describe() const {
  if (status == 0) return failure;
  return fmt::format("HTTP status {}{}", status, status == 429 ? ", too many requests" : "");
}

HttpClient::HttpClient(const HubOptions& options)
    : options_(options),
      origin_(OriginOf(options.endpoint)),
      curl_(curl_easy_init(), curl_easy_cleanup) {
  if (origin_.empty()) Fail("HF_ENDPOINT must be an address that begins with https:// or http://");
  if (!options.withhold_token &&
      !std::ranges::all_of(options.token, [](unsigned char c) { return absl::ascii_isgraph(c); })) {
    Fail("the hub token holds a space or a character that no token has; check HF_TOKEN");
  }
  if (!curl_) FailRun("cannot start libcurl");
}

HttpClient::~HttpClient() = default;

HttpReply HttpClient::Head(const std::string& path) { return Request(path, 0, nullptr); }

HttpReply HttpClient::Get(const std::string& path, int64_t from, const OnBody& on_body) {
  return Request(path, from, &on_body);
}

bool HttpClient::IsHub(const std::string& origin) const {
  return origin == origin_ || std::ranges::count(options_.hub_origins, origin) != 0;
}

HttpReply HttpClient::Request(const std::string& path, int64_t from, const OnBody* on_body) {
  HttpReply reply;
  std::string url = options_.endpoint + path;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    url = Exchange(*this, url, from, on_body).Perform(reply);
    if (url.empty()) return reply;
    const std::string origin = OriginOf(url);
    if (origin.empty()) return {.failure = "a redirect to an address that is not HTTP"};
    if (origin_.starts_with("https:") && !origin.starts_with("https:")) {
      return {.failure = "a redirect from HTTPS to plain HTTP"};
    }
    if (on_body == nullptr && !IsHub(origin) && reply.headers.contains("x-linked-etag")) {
      reply.status = 200;
      return reply;
    }
  }
  return {.failure = "too many redirects"};
}

std::string PercentEncode(std::string_view text, std::string_view keep) {
  const std::string plain = "-._~" + std::string(keep);
  std::string out;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (absl::ascii_isalnum(byte) || absl::StrContains(plain, c)) {
      out += c;
    } else {
      out += fmt::format("%{:02X}", byte);
    }
  }
  return out;
}

}  // namespace weft::internal

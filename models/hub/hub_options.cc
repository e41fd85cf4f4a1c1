#include "weft/models/hub/hub_options.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>

#include "weft/base/error.h"
#include "weft/io/file.h"
#include "weft/io/utf8.h"

namespace weft {
namespace {

// The first of these variables that is set and not empty.
std::string Variable(std::initializer_list<const char*> names, std::string fallback = "") {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return fallback;
}

bool IsOn(std::initializer_list<const char*> names) {
  const std::string value = absl::AsciiStrToLower(Variable(names));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

std::chrono::seconds SecondsVariable(const char* name, std::chrono::seconds fallback) {
  const std::string text = Variable({name});
  if (text.empty()) return fallback;
  int64_t seconds = 0;
  if (!absl::SimpleAtoi(text, &seconds) || seconds < 1) {
    Fail("{} must be a positive whole number of seconds, not {}", name, internal::Quoted(text));
  }
  return std::chrono::seconds(std::min<int64_t>(seconds, 600));
}

std::string HomeFolder() {
  if (std::string home = Variable({"HOME"}); !home.empty()) return home;
  passwd entry = {};
  passwd* found = nullptr;
  char strings[4096];
  getpwuid_r(getuid(), &entry, strings, sizeof(strings), &found);
  return found != nullptr ? found->pw_dir : ".";
}

// A variable set in a Dockerfile or a service file keeps its "~".
std::string PathVariable(std::initializer_list<const char*> names, std::string fallback) {
  const std::string path = Variable(names, std::move(fallback));
  return path == "~" || path.starts_with("~/") ? HomeFolder() + path.substr(1) : path;
}

}  // namespace

HubOptions HubOptions::FromEnvironment() {
  HubOptions options;
  const std::string home =
      PathVariable({"HF_HOME"}, Variable({"XDG_CACHE_HOME"}, "~/.cache") + "/huggingface");
  options.cache = PathVariable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home + "/hub");

  options.endpoint = Variable({"HF_ENDPOINT"}, options.endpoint);
  while (options.endpoint.ends_with('/')) options.endpoint.pop_back();

  options.token = Variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  const std::string token_path = PathVariable({"HF_TOKEN_PATH"}, home + "/token");
  if (options.token.empty() && internal::IsFile(token_path) &&
      access(token_path.c_str(), R_OK) == 0) {
    options.token = internal::ReadText(token_path, 4096);
  }
  absl::StripAsciiWhitespace(&options.token);
  options.withhold_token = IsOn({"HF_HUB_DISABLE_IMPLICIT_TOKEN"});

  options.certificate_file = Variable({"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"});
  options.certificate_folder = Variable({"SSL_CERT_DIR"});
  options.offline = IsOn({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});
  options.progress = isatty(STDERR_FILENO) != 0 && !IsOn({"HF_HUB_DISABLE_PROGRESS_BARS"});
  options.on_note = [](const std::string& note) {
    std::fputs(("weft: " + note + "\n").c_str(), stderr);
  };

  options.answer_timeout = SecondsVariable("HF_HUB_ETAG_TIMEOUT", options.answer_timeout);
  options.stall_timeout = SecondsVariable("HF_HUB_DOWNLOAD_TIMEOUT", options.stall_timeout);
  return options;
}

}  // namespace weft

#include "weft/models/hub/hub_model.h"

#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include <utility>

#include "weft/base/error.h"
#include "weft/io/file.h"
#include "weft/models/hub/digest.h"

namespace weft::internal {
namespace {

using enum HubCache::Absence;

bool IsOutage(const HttpReply& reply) { return reply.status == 0 || reply.transient; }

// A file that is stored elsewhere has its facts under the first name.
std::string Linked(const HttpReply& reply, std::string_view linked, std::string_view plain) {
  return reply.header(reply.headers.contains(linked) ? linked : plain);
}

std::string HashIn(const HttpReply& reply) {
  // Without the hub's own headers, an ETag may be anything.
  if (!reply.headers.contains("x-repo-commit") && !reply.headers.contains("x-linked-etag")) {
    return "";
  }
  std::string tag(absl::StripPrefix(Linked(reply, "x-linked-etag", "etag"), "W/"));
  std::erase(tag, '"');
  return IsDigest(tag, kSha1Digits) || IsDigest(tag, kSha256Digits) ? tag : "";
}

std::optional<int64_t> SizeIn(const HttpReply& reply) {
  int64_t size = 0;
  const bool known = absl::SimpleAtoi(Linked(reply, "x-linked-size", "content-length"), &size);
  // Some servers answer every HEAD request with a length of 0.
  return known && size > 0 ? std::optional(size) : std::nullopt;
}

}  // namespace

HubModel::HubModel(std::string name, std::string revision, HubOptions options)
    : name_(std::move(name)),
      revision_(std::move(revision)),
      options_(std::move(options)),
      cache_(options_.cache, name_),
      commit_(IsDigest(revision_, kSha1Digits) ? revision_ : cache_.CommitOf(revision_)),
      needs_refresh_(commit_ && commit_ != revision_ && !options_.offline) {}

std::optional<std::string> HubModel::Cached(const std::string& file) {
  if (std::exchange(needs_refresh_, false)) Refresh(file);
  if (!commit_) return std::nullopt;
  const std::string path = fmt::format("{}/{}", cache_.Snapshot(*commit_), file);
  return IsFile(path) ? std::optional(path) : std::nullopt;
}

std::optional<std::string> HubModel::Fetch(const std::string& file, bool required) {
  if (std::optional<std::string> path = Cached(file)) return path;
  if (commit_ && cache_.IsAbsent(*commit_, file, kCertain)) return std::nullopt;

  std::string url_path;
  HttpReply reply;
  if (!options_.offline && !outage_) {
    reply = Ask(file, url_path);
    if (IsOutage(reply)) outage_ = reply;
  }
  if (options_.offline || outage_) {
    CheckCanDoWithout(file, required);
    return std::nullopt;
  }
  if (!reply.ok()) {
    CheckRefusal(file, reply, required);
    return std::nullopt;
  }
  if (!commit_) Pin(CommitIn(reply));
  Store(file, url_path, reply);
  return Cached(file);
}

HttpClient& HubModel::http() {
  if (!http_) http_ = std::make_unique<HttpClient>(options_);
  return *http_;
}

std::string HubModel::UrlPath(const std::string& revision, const std::string& file) const {
  return fmt::format("/{}/resolve/{}/{}", name_, PercentEncode(revision), PercentEncode(file, "/"));
}

std::string HubModel::UnnamedCommit() const { return Sha1("unnamed commit of " + revision_); }

std::string HubModel::CommitIn(const HttpReply& reply) const {
  if (IsDigest(revision_, kSha1Digits)) return revision_;
  const std::string commit = reply.header("x-repo-commit");
  return IsDigest(commit, kSha1Digits) ? commit : UnnamedCommit();
}

void HubModel::Pin(std::string commit) {
  if (commit != revision_) cache_.SetCommit(revision_, commit);
  commit_ = std::move(commit);
}

void HubModel::Refresh(const std::string& file) {
  const HttpReply reply = http().Head(UrlPath(revision_, file));
  std::string why = reply.ok() ? "it names no commit" : reply.Describe();
  if (const std::string commit = reply.header("x-repo-commit"); IsDigest(commit, kSha1Digits)) {
    try {
      return Pin(commit);
    } catch (const Error& error) {
      why = error.what();  // A shared cache may be read-only.
    }
  }
  options_.on_note(fmt::format("cannot refresh {}@{} from {} ({}): using the cached commit in {}",
                               name_, revision_, http().origin(), why,
                               cache_.Snapshot(commit_.value_or(""))));
}

HttpReply HubModel::Ask(const std::string& file, std::string& url_path) {
  const auto ask = [&](const std::string& revision) {
    url_path = UrlPath(revision, file);
    return HeadWithRetries(http(), options_, url_path);
  };
  if (!commit_ || commit_ == revision_ || commit_ == UnnamedCommit()) return ask(revision_);
  HttpReply reply = ask(*commit_);
  if (reply.status != 404 || reply.header("x-error-code") == "EntryNotFound") return reply;

  // A mirror may know branches only, and a repository may have dropped the commit.
  reply = ask(revision_);
  if (const std::string now = CommitIn(reply);
      reply.ok() && now != commit_ && now != UnnamedCommit()) {
    FailRun("{} no longer serves the commit {} of {}; run again to move to the newest",
            http().origin(), *commit_, name_);
  }
  return reply;
}

void HubModel::Store(const std::string& file, const std::string& url_path, const HttpReply& reply) {
  const RemoteFile remote{file, url_path, SizeIn(reply), HashIn(reply)};
  const std::string blob = remote.hash.empty() ? Sha1(*commit_ + "/" + file) : remote.hash;
  const std::optional<Descriptor> lock = cache_.Lock(blob);
  if (Cached(file)) return;  // Someone else fetched it while this process waited.
  if (const std::string path = cache_.Blob(blob); !IsFile(path)) {
    // Without a lock, each downloads a copy of its own, and the copies are renamed over each other.
    Download(http(), options_, remote, path,
             (lock ? path : HubCache::UniqueName(path)) + ".incomplete");
  }
  cache_.Link(*commit_, file, blob);
}

void HubModel::CheckCanDoWithout(const std::string& file, bool required) {
  if (!required && commit_ && cache_.IsAbsent(*commit_, file, kLikely)) return;
  const std::string missing =
      fmt::format("{} of the model {} is not in the cache {}", file, name_, options_.cache);
  if (outage_ && outage_->status != 0) {
    FailRun("{} answers {}, and {}; try again later", http().origin(), outage_->Describe(),
            missing);
  }
  const std::string cause = outage_ ? fmt::format("cannot reach {} ({}), and {}", http().origin(),
                                                  outage_->Describe(), missing)
                                    : missing + ", and HF_HUB_OFFLINE forbids downloading it";
  if (required || !commit_ || !IsFolder(cache_.Snapshot(*commit_))) {
    if (outage_) FailRun("{}; check the network, or give a local folder", cause);
    Fail("{}", cause);
  }
  options_.on_note(cause + "; going on as if the model had no such file");
}

void HubModel::CheckRefusal(const std::string& file, const HttpReply& reply, bool required) {
  const std::string& hub = http().origin();
  const std::string code = reply.header("x-error-code");
  if (code == "EntryNotFound") {
    if (commit_) cache_.SetAbsent(*commit_, file, kCertain);
    return;
  }
  if (code == "RevisionNotFound") {
    Fail("the model {} on {} has no revision {}", name_, hub, revision_);
  }
  const char* token_advice = options_.withhold_token
                                 ? "unset HF_HUB_DISABLE_IMPLICIT_TOKEN if it needs your token"
                             : options_.token.empty() ? "set HF_TOKEN if it needs a token"
                                                      : "check that your hub token is valid for it";
  if (code == "GatedRepo") {
    Fail("the model {} is gated: accept its terms on {}, and {}", name_, hub, token_advice);
  }
  // A mirror gives the same answer for a missing file as for a missing model.
  const bool is_known = commit_ && IsFolder(cache_.Snapshot(*commit_));
  if (code.empty() && reply.status == 404 && (is_known || !required)) {
    if (is_known) cache_.SetAbsent(*commit_, file, kLikely);
    return;
  }
  if (reply.status != 401 && reply.status != 403 && reply.status != 404) {
    FailRun("cannot download {} of {} from {}: {}", file, name_, hub, reply.Describe());
  }
  if (is_known) {
    FailRun("cannot download {} of {} from {}: {}; {}", file, name_, hub, reply.Describe(),
            token_advice);
  }
  Fail(
      "model {}{} not found: it is not a folder here, and {} does not serve it ({} for {}); check "
      "the name, and {}",
      name_, revision_ == "main" ? "" : "@" + revision_, hub, reply.Describe(), file, token_advice);
}

}  // namespace weft::internal

// Hubs that fail, limit requests or forward them, and caches that are shared or cannot lock.

#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cerrno>
#include <future>

#include "weft/tests/models/hub/mock_hub.h"
#include "weft/tests/support/expect.h"

namespace {
std::atomic<bool> flock_works = true;
}  // namespace

// Takes the place of the C library's in this program.
extern "C" int flock(int fd, int operation) {  // NOLINT(readability-identifier-naming)
  if (flock_works) return static_cast<int>(syscall(SYS_flock, fd, operation));
  errno = ENOSYS;
  return -1;
}

namespace weft::internal {
namespace {

using testing::ExpectError;

MockServer::Handler ForwardTo(const MockServer& server) {
  return [&](const Request& r) { return Reply{307, {{"Location", server.url() + r.path}}}; };
}

TEST_CASE("an error for an optional file does not count as its absence") {
  for (const int status : {401, 403, 429, 500, 503}) {
    Hub hub([&](const Request& r) { return r.path.ends_with("/a") ? Serve(r) : Reply{status}; });
    ModelFiles run = hub.Open();
    run.Get("a");
    ExpectError([&] { run.Find("tokenizer_config.json"); },
                {"tokenizer_config.json", std::to_string(status)});
  }
}

TEST_CASE("while a mirror is down, a cached model runs as before, and its commit is named") {
  std::atomic<bool> down = false;
  Hub hub([&](const Request& r) {
    if (down) return Reply{503};
    return r.path.ends_with("/a") ? Serve(r) : Reply{404};
  });
  hub.Read("a");
  CHECK(!hub.Open().Find("b"));
  hub.notes.clear();
  down = true;
  ModelFiles run = hub.Open();
  CHECK(ReadFile(run.Get("a"), 99) == kBody);
  CHECK(!run.Find("b"));
  CHECK(hub.Noted("cannot refresh"));
  CHECK(hub.Noted("503"));
  CHECK(hub.Noted(kCommit));
}

TEST_CASE("a rate limit is waited out five times, for as long as the hub asks") {
  int refusals = 5;
  Hub hub([&](const Request& request) {
    if (refusals == 0) return Serve(request);
    const int seconds = --refusals == 0 ? 1 : 0;
    return Reply{429,
                 {{"RateLimit", fmt::format(R"("api";r=9;t=200, "files"; r=0; t={})", seconds)}}};
  });
  CHECK(hub.Read("w") == kBody);
  CHECK(hub.Noted("waiting 1 s"));

  const Hub strict([](const Request&) { return Reply{429, {{"RateLimit", R"("api";r=0;t=0)"}}}; });
  ExpectError([&] { strict.Read("w"); }, {"too many requests", "try again later"});
}

TEST_CASE("an endpoint that forwards gives the absences, commit and checksums of the hub") {
  MockServer real([](const Request& r) {
    return r.path.ends_with("/a") ? Serve(r) : Refusal(404, "EntryNotFound");
  });
  Hub hub(ForwardTo(real));
  hub.options.token = "hf_secret";
  const bool is_the_hub = GENERATE(false, true);
  if (is_the_hub) hub.options.hub_origins = {real.url()};
  CHECK(fs::path(hub.Open().Get("a")) == hub.folder() / "snapshots" / kCommit / "a");
  CHECK(IsFile(hub.folder() / "blobs" / kGitId));
  CHECK(!hub.Open().Find("b"));
  for (const Request& request : real.TakeRequests()) {
    CHECK(request.headers.contains("authorization") == is_the_hub);
  }
}

TEST_CASE("storage behind a mirror may refuse HEAD, lack a file, and have ETags of its own") {
  const MockServer storage([](const Request& r) {
    if (r.path.ends_with("/absent")) return Reply{404};
    if (r.path.ends_with("/signed") && r.method == "HEAD") return Reply{403, {}, "denied"};
    return Reply{200, {{"ETag", std::string(64, 'e')}}, kBody};
  });
  Hub hub([&](const Request& r) {
    return Reply{302, {{"Location", storage.url() + r.path}, {"X-Repo-Commit", kCommit}}};
  });
  CHECK(hub.Read("plain") == kBody);
  CHECK(hub.Read("signed") == kBody);
  CHECK(!hub.Open().Find("absent"));
}

TEST_CASE("a withheld token is not sent") {
  Hub hub;
  hub.options.token = "hf_secret";
  hub.options.withhold_token = true;
  hub.Read("w");
  for (const Request& request : hub.server.TakeRequests()) {
    CHECK(!request.headers.contains("authorization"));
  }
}

TEST_CASE("a group can write the locks, whatever the umask") {
  const Hub hub;
  const mode_t before = umask(077);
  hub.Read("w");
  umask(before);
  const fs::path lock = fs::path(hub.options.cache) / ".locks/models--org--m" / (kGitId + ".lock");
  CHECK(fs::status(lock).permissions() == static_cast<fs::perms>(0664));
}

TEST_CASE("ranks download side by side on a file system without locks") {
  const Hub hub;
  flock_works = false;
  std::vector<std::future<std::string>> ranks(8);
  for (auto& rank : ranks) rank = std::async(std::launch::async, [&] { return hub.Read("w"); });
  for (auto& rank : ranks) CHECK(rank.get() == kBody);
  flock_works = true;
  CHECK(std::ranges::distance(fs::directory_iterator(hub.folder() / "blobs")) == 1);
  CHECK(fs::is_empty(fs::path(hub.options.cache) / ".locks/models--org--m"));
}

}  // namespace
}  // namespace weft::internal

#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <future>

#include "weft/io/json.h"
#include "weft/models/hub/model_files.h"
#include "weft/tests/models/hub/mock_hub.h"
#include "weft/tests/models/hub/real_hub.h"
#include "weft/tests/support/expect.h"
#include "weft/tests/support/files.h"

namespace weft::internal {
namespace {

using testing::ExpectError;

TEST_CASE("a file lands in the standard cache, and is not downloaded again") {
  Hub hub;
  const fs::path path = hub.Open().Get("sub/config.json");
  CHECK(path == hub.folder() / "snapshots" / kCommit / "sub/config.json");
  CHECK(fs::read_symlink(path) == "../../../blobs/" + kGitId);
  CHECK(ReadFile(hub.folder() / "refs/main", 99) == kCommit);
  CHECK(hub.Downloads() == 1);
  CHECK(hub.Read("sub/config.json") == kBody);
  CHECK(hub.Downloads() == 0);
  CHECK(hub.Open("org/m@" + kCommit).Get("sub/config.json") == path);
  CHECK(hub.server.TakeRequests().empty());
  CHECK(hub.notes.empty());

  fs::remove(hub.folder() / "blobs" / kGitId);
  CHECK(hub.Read("sub/config.json") == kBody);
}

TEST_CASE("a run takes all files from one commit, and the next run takes the newest") {
  std::atomic<char> newest = 'a';
  Hub hub([&](const Request& request) {
    Reply reply = Serve(request);
    if (request.path.find("/main/") != std::string::npos) {
      reply.headers["X-Repo-Commit"] = std::string(40, newest);
    }
    return reply;
  });
  ModelFiles run = hub.Open();
  run.Get("config.json");
  newest = 'b';
  CHECK(ParentFolder(run.Get("a b")).ends_with(kCommit));
  CHECK(hub.server.TakeRequests().back().path == "/org/m/resolve/" + kCommit + "/a%20b");
  CHECK(ParentFolder(hub.Open().Get("config.json")).ends_with(std::string(40, 'b')));
  CHECK(ParentFolder(hub.Open("org/m@" + kCommit).Get("a b")).ends_with(kCommit));
  hub.Open("org/m@refs/pr/1").Get("c");
  CHECK(hub.server.TakeRequests().back().path == "/org/m/resolve/refs%2Fpr%2F1/c");
}

TEST_CASE("with no network the cache serves what it has, and the rest is one clear error") {
  Hub hub;
  hub.Read("config.json");
  hub.server.Stop();
  CHECK(hub.Read("config.json") == kBody);
  CHECK(hub.Noted(kCommit));
  CHECK(!hub.Open().Find("generation_config.json"));
  CHECK(hub.Noted("generation_config.json"));
  ExpectError([&] { hub.Open().WeightsFolder(); },
              {"cannot reach " + hub.server.url(), "model.safetensors", "not in the cache"});
  hub.options.offline = true;
  CHECK(hub.Read("config.json") == kBody);
  CHECK(!hub.Open().Find("tokenizer_config.json"));
  CHECK(hub.Noted("tokenizer_config.json"));
  ExpectError([&] { hub.Open("org/other").Find("config.json"); }, {"org/other", "HF_HUB_OFFLINE"});
}

TEST_CASE("a hub that never answers is given up on") {
  std::promise<void> done;
  Hub hub([finished = done.get_future().share()](const Request&) {
    finished.wait();
    return Reply{404};
  });
  hub.options.answer_timeout = std::chrono::seconds(1);
  CHECK_NOTHROW(ExpectError([&] { hub.Read("config.json"); }, {"cannot reach", "Timeout"}));
  done.set_value();
}

TEST_CASE("each kind of refusal has its own message") {
  const auto refused = [](const Reply& reply, std::string_view why) {
    const Hub hub([&](const Request&) { return reply; });
    ExpectError([&] { hub.Read("config.json"); }, {why});
    CHECK(fs::is_empty(hub.options.cache));
  };
  refused(Refusal(401, "RepoNotFound"), "model org/m not found");
  refused({404}, "model org/m not found");
  refused(Refusal(404, "EntryNotFound"), "has no config.json");
  refused(Refusal(404, "RevisionNotFound"), "no revision main");
  refused(Refusal(403, "GatedRepo"), "gated");
  refused({503}, "HTTP status 503");
  refused({302, {{"Location", "/again"}}}, "too many redirects");
  refused({302, {{"Location", "file://" + (testing::ScratchFolder() / "a").string()}}}, "not HTTP");
}

TEST_CASE("a path is never taken for a hub name") {
  Hub hub;
  const std::string folder = testing::ScratchFolder();
  WriteFile(folder + "/config.json", "{}");
  CHECK(hub.Open(folder).Get("config.json") == folder + "/config.json");
  CHECK(!hub.Open(folder).Find("tokenizer.json"));
  ExpectError([&] { hub.Open(folder).WeightsFolder(); }, {folder, "neither model.safetensors"});
  ExpectError([&] { hub.Open(folder + "/config.json"); }, {"is a file"});
  for (const char* model : {"", "./m", "/no/m", "a/b/c", "a/", "a/../b", "a b", "~/m"}) {
    ExpectError([&] { hub.Open(model); }, {"no such folder"});
  }
  ExpectError([&] { hub.Open("org/m@../x"); }, {"revision"});
  CHECK(hub.server.TakeRequests().empty());
}

TEST_CASE("a folder of .distcp files is named, with the way to convert it") {
  const std::string folder = testing::ScratchFolder();
  WriteFile(folder + "/__0_0.distcp", "");
  ModelFiles files(folder);
  ExpectError([&] { files.Get("config.json"); }, {"PyTorch distributed", "dcp_to_torch"});
  ExpectError([&] { files.WeightsFolder(); }, {"PyTorch distributed", "dcp_to_torch"});
}

TEST_CASE("a broken transfer resumes, however often it breaks") {
  int requests = 0;
  Hub hub([&](const Request& request) {
    Reply reply = Serve(request);
    reply.hang_up_after = 3;
    return ++requests % 3 == 1 ? Reply{503, {}, "busy"} : reply;
  });
  CHECK(hub.Read("w") == kBody);
  CHECK(hub.server.TakeRequests().back().headers["range"] == "bytes=18-");
}

TEST_CASE("a killed run's bytes are used if they are sound, and replaced if not") {
  const auto downloads_after = [](const std::string& left, MockServer::Handler handler) {
    Hub hub(std::move(handler));
    MakeFolders(hub.folder() / "blobs");
    WriteFile(hub.folder() / "blobs" / (kGitId + ".incomplete"), left);
    CHECK(hub.Read("w") == kBody);
    return hub.Downloads();
  };
  CHECK(downloads_after("01234", Serve) == 1);
  CHECK(downloads_after(kBody, Serve) == 0);
  CHECK(downloads_after("wrong", Serve) == 2);
  CHECK(downloads_after(kBody + "more", Serve) == 1);
  CHECK(downloads_after("01234", [](const Request&) { return Serve({}); }) == 1);
}

TEST_CASE("a download that fails leaves no file") {
  const auto fails = [](const Reply& body, std::string_view why) {
    const Hub hub([&](const Request& r) { return r.method == "GET" ? body : Serve(r); });
    ExpectError([&] { hub.Read("w"); }, {"cannot download w", why});
    CHECK(fs::is_empty(hub.folder() / "blobs"));
    CHECK(!fs::exists(hub.folder() / "snapshots"));
  };
  fails({200, {}, std::string(kBody.size(), 'x')}, "checksum");
  fails({200, {}, kBody, 5}, "partial");
  fails({200, {}, "short"}, "came short");
  fails({200, {}, kBody + "x"}, "more than the 20 bytes");
  fails({403}, "403");
}

TEST_CASE("the token goes to the hub alone and is never printed") {
  MockServer storage([](const Request&) { return Reply{200, {}, kBody}; });
  Hub hub([&](const Request& request) -> Reply {
    if (request.path.starts_with("/org/m/")) return {307, {{"Location", "/renamed"}}};
    if (request.path != "/renamed") return {401};
    return {302,
            {{"Location", storage.url() + "/signed"},
             {"X-Repo-Commit", kCommit},
             {"X-Linked-Etag", kSha256},
             {"X-Linked-Size", "20"}},
            "moved"};
  });
  hub.options.token = "hf_secret";
  CHECK(hub.Read("w") == kBody);
  CHECK(IsFile(hub.folder() / "blobs" / kSha256));
  for (Request& request : hub.server.TakeRequests()) {
    CHECK(request.headers["authorization"] == "Bearer hf_secret");
  }
  const std::vector<Request> elsewhere = storage.TakeRequests();
  REQUIRE(elsewhere.size() == 1);
  CHECK(!elsewhere[0].headers.contains("authorization"));

  hub.options.endpoint.insert(sizeof("http:/"), "user:secret@");
  for (const char* token : {"hf_secret", "hf_secret\r\nX: y"}) {
    hub.options.token = token;
    try {
      hub.Open("org/private").Get("w");
      FAIL("the hub refuses this model");
    } catch (const Error& error) {
      CHECK(std::string(error.what()).find("secret") == std::string::npos);
    }
  }
}

TEST_CASE("a mirror with no headers, or useless ones, serves a model in several files") {
  std::string shard = "two";
  Hub hub([&](const Request& request) -> Reply {
    if (request.path == "/org/m/resolve/main/model.safetensors.index.json") {
      return {200, {}, fmt::format(R"({{"weight_map": {{"a": "one", "b": "{}"}}}})", shard)};
    }
    if (request.path == "/org/m/resolve/main/config.json") return {200, {{"ETag", kSha256}}, "{}"};
    if (request.path.ends_with("/model.safetensors")) return {404};
    return {200, {{"X-Repo-Commit", "../../x"}, {"ETag", "../../y"}}, request.path};
  });
  SECTION("whole") {
    CHECK(hub.Read("config.json") == "{}");
    const std::string folder = hub.Open().WeightsFolder();
    CHECK(ReadFile(folder + "/two", 99) == "/org/m/resolve/main/two");
    CHECK(ParentFolder(folder) == hub.folder() / "snapshots");
    CHECK(hub.Downloads() == 4);
    CHECK(hub.Open().WeightsFolder() == folder);
    CHECK(hub.Downloads() == 0);
    CHECK(hub.Noted("cannot refresh"));
  }
  SECTION("unless its index leaves the folder") {
    shard = "../two";
    hub.Read("config.json");
    ExpectError([&] { hub.Open().WeightsFolder(); }, {"inside its folder"});
  }
}

TEST_CASE("a mirror that knows only branches serves the rest of a cached commit") {
  std::atomic<char> newest = 'a';
  Hub hub([&](const Request& r) {
    Reply reply = r.path.find("/main/") != r.path.npos ? Serve(r) : Reply{404};
    if (reply.status == 200) reply.headers["X-Repo-Commit"] = std::string(40, newest);
    return reply;
  });
  ModelFiles run = hub.Open();
  run.Get("config.json");
  CHECK(ReadFile(run.Get("w"), 99) == kBody);
  newest = 'b';
  ExpectError([&] { run.Get("x"); }, {"no longer serves", "run again"});
}

TEST_CASE("an absent optional file is asked for once") {
  Hub hub([](const Request& r) {
    return r.path.ends_with("/a") ? Serve(r) : Refusal(404, "EntryNotFound");
  });
  hub.Read("a");
  CHECK(!hub.Open().Find("b"));
  ModelFiles run = hub.Open();
  run.Get("a");
  hub.server.TakeRequests();
  CHECK(!run.Find("b"));
  CHECK(hub.server.TakeRequests().empty());
}

TEST_CASE("ranks that fetch a file at the same time download it once") {
  Hub hub;
  std::vector<std::future<std::string>> ranks(8);
  for (auto& rank : ranks) rank = std::async(std::launch::async, [&] { return hub.Read("w"); });
  for (auto& rank : ranks) CHECK(rank.get() == kBody);
  CHECK(hub.Downloads() == 1);
}

// Sets a variable, or unsets it if `value` is null, until the end of the scope.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const char* value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    Set(value);
  }
  ~ScopedVariable() { Set(old_ ? old_->c_str() : nullptr); }

 private:
  void Set(const char* value) { value != nullptr ? setenv(name_, value, 1) : unsetenv(name_); }

  const char* name_;
  std::optional<std::string> old_;
};

TEST_CASE("the hub's environment variables are honoured") {
  const std::string home = testing::ScratchFolder();
  MakeFolders(home + "/hf");
  WriteFile(home + "/hf/token", "\xEF\xBB\xBFhf_x\r\n");
  const ScopedVariable variables[] = {{"HOME", home.c_str()},
                                      {"HF_HOME", "~/hf"},
                                      {"HF_HUB_CACHE", nullptr},
                                      {"HUGGINGFACE_HUB_CACHE", ""},
                                      {"HF_TOKEN", nullptr},
                                      {"HF_TOKEN_PATH", nullptr},
                                      {"HF_HUB_OFFLINE", "Yes"},
                                      {"HF_ENDPOINT", "http://mirror.invalid/hub/"},
                                      {"SSL_CERT_FILE", nullptr},
                                      {"CURL_CA_BUNDLE", "bundle.pem"},
                                      {"HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"}};
  const HubOptions options = HubOptions::FromEnvironment();
  CHECK(options.cache == home + "/hf/hub");
  CHECK((options.token == "hf_x"));
  CHECK(options.offline);
  CHECK(options.withhold_token);
  CHECK(options.endpoint == "http://mirror.invalid/hub");
  CHECK(options.certificate_file == "bundle.pem");
}

TEST_CASE("distilgpt2's config comes from the real hub") {
  // An empty cache, so that the download itself is tested.
  const ScopedVariable cache("HF_HUB_CACHE", testing::ScratchFolder().c_str());
  const Json config = Json::Load(testing::HubFileOrSkip("distilbert/distilgpt2", "config.json"));
  CHECK(config.Get<int>("n_layer") == 6);
}

}  // namespace
}  // namespace weft::internal

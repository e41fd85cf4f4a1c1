#include "weft/models/training/training_files.h"

#include <catch2/catch_test_macros.hpp>
#include <cstdio>

#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/tests/models/answers.h"
#include "weft/tests/support/expect.h"

namespace weft::internal {
namespace {

// The files as a resumed run finds them.
TrainingFiles Saved(const TrainingFiles& files) {
  Metadata metadata;
  files.Record(metadata);
  return TrainingFiles::FromCheckpoint(files.texts, metadata, "saved");
}

bool AddsSpace(const TrainingFiles& files) {
  const Tokenizer tokenizer = files.MakeTokenizer();
  return tokenizer.Decode(tokenizer.Encode("the")) == " the";
}

std::string ModelThatAddsSpace() {
  std::string folder = testing::CopyOfModel("tiny_gpt2");
  WriteFile(folder + "/tokenizer_config.json", R"({"add_prefix_space": true})");
  return folder;
}

TEST_CASE("a stored head unties the config that is trained, saved and resumed") {
  const std::string folder = testing::VariantFolder("own_head");
  const TrainingFiles files = TrainingFiles::Find({.model = folder});
  CHECK(!Saved(files).Config().tied_head);
  TrainingFiles resumed = TrainingFiles::Find({.model = folder, .weights = false});
  CHECK(resumed.Config().tied_head);
  resumed.Inherit(Saved(files));
  CHECK(!resumed.Config().tied_head);
  CHECK(resumed.notes.empty());
}

TEST_CASE("training uses the tokenizer's settings, and so does its resumed run") {
  const TrainingFiles files =
      TrainingFiles::Find({.model = ModelThatAddsSpace(), .companions = false});
  CHECK(AddsSpace(files));
  CHECK(AddsSpace(Saved(files)));
}

TEST_CASE("a checkpoint that was made from tokenizer.json alone goes on without the settings") {
  TrainingFiles files = TrainingFiles::Find({.model = ModelThatAddsSpace()});
  const TrainingFiles old = TrainingFiles::FromCheckpoint(files.texts, {}, "saved");
  CHECK(!AddsSpace(old));
  CHECK(!AddsSpace(Saved(old)));
  files.Inherit(old);
  CHECK(!AddsSpace(files));
}

TEST_CASE("a run from a checkpoint of format version 1 reads its config as it did then") {
  TrainingFiles files = TrainingFiles::Find({.model = testing::CopyOfModel("tiny_llama")});
  std::string& config = files.texts.at(TrainingFiles::kConfig);
  config = Json::Parse(config, "config").Set("pad_token_id", 0).Dump();
  CHECK(Saved(files).Config().padding_token == 0);
  config = Json::Parse(config, "config").Set("attention_chunk_size", 4).Dump();
  const TrainingFiles old = TrainingFiles::FromCheckpoint(files.texts, {}, "saved");
  CHECK(!Saved(old).Config().padding_token);
  files.Inherit(old);
  CHECK(!files.Config().padding_token);
}

TEST_CASE("another tokenizer does not get the settings of the checkpoint's") {
  const TrainingFiles saved = Saved(TrainingFiles::Find({.model = ModelThatAddsSpace()}));
  const std::string other = testing::CopyOfModel("tiny_gpt2");
  WriteFile(other + "/tokenizer.json", saved.texts.at(TrainingFiles::kTokenizer) + "\n");
  TrainingFiles files = TrainingFiles::Find({.model = other});
  files.Inherit(saved);
  CHECK(!AddsSpace(files));
  CHECK(files.notes.size() == 1);
}

TEST_CASE(".distcp files are not taken for a model without weights") {
  const std::string folder = testing::CopyOfModel("tiny_gpt2");
  REQUIRE(std::rename((folder + "/model.safetensors").c_str(),
                      (folder + "/__0_0.distcp").c_str()) == 0);
  testing::ExpectError([&] { TrainingFiles::Find({.model = folder}); }, {"dcp_to_torch"});
}

}  // namespace
}  // namespace weft::internal

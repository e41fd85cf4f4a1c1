#include <catch2/catch_test_macros.hpp>

#include "weft/comm/launch.h"
#include "weft/dtensor/ops/ops.h"
#include "weft/dtensor/scopes.h"
#include "weft/models/generate.h"
#include "weft/tests/support/expect.h"

namespace weft {
namespace {

using testing::Expect;
using Ids = std::vector<int64_t>;

// Runs `body` with both families on tp=2.
void WithEachFamily(const std::function<void(LanguageModel&)>& body) {
  for (const std::string folder : {"tests/data/tiny_gpt2", "tests/data/tiny_llama"}) {
    Launch({.ranks = 2}, [&](World& world) {
      LanguageModel model(ModelConfig::Load(folder));
      const Job job = {.mesh = {{"tp", 2}}, .inference = true};
      BuildStages(world, job, model, model.Recipe());
      model.LoadWeights(folder);
      model.Eval();
      const NoGradScope no_grad(world);
      body(model);
    });
  }
}

DTensor Row(LanguageModel& model, const Ids& ids) {
  const nn::Module& first = *model.children().front();
  return FromVector(first.world(), first.mesh(), {1, std::ssize(ids)}, {Replicate()}, ids);
}

double Distance(const DTensor& a, const DTensor& b) { return Norm(a - b).Item(); }

TEST_CASE("one model continues two texts in turn, each from a cache of its own") {
  WithEachFamily([](LanguageModel& model) {
    KeyValueCache cache(3), other(3);
    model(Row(model, {5, 6}), nn::Arguments(DecoderArguments{.cache = &cache}));
    model(Row(model, {9, 8}), nn::Arguments(DecoderArguments{.cache = &other}));
    const DecoderArguments third = {.first_position = 2, .cache = &cache};
    const DTensor logits = model(Row(model, {7}), nn::Arguments(third));
    Expect(Distance(logits, Slice(model(Row(model, {5, 6, 7})), 1, 2)) < 1e-4);
    testing::ExpectError([&] { model(Row(model, {7, 7}), nn::Arguments(third)); },
                         {"3 positions", "no room for 2"});
  });
}

TEST_CASE("each row of a cache has a length of its own, and can start again") {
  WithEachFamily([](LanguageModel& model) {
    const auto rows = [&](const Ids& first, const Ids& second) {
      return Cat({Row(model, first), Row(model, second)}, 0);
    };
    const auto is_last_of = [&](const DTensor& logits, int64_t row, const Ids& text) {
      const DTensor own = Slice(Slice(logits, 0, row, row + 1), 1, -1);
      return Distance(own, Slice(model(Row(model, text)), 1, -1)) < 1e-4;
    };
    const DTensor padded = rows({5, 6, 7}, {0, 0, 9}), next = rows({1}, {2});

    KeyValueCache cache(/*capacity=*/4, /*rows=*/2);
    DTensor logits = model(padded, nn::Arguments(cache.Append(padded, {{0, 3}, {1, 1}})));
    logits = model(next, nn::Arguments(cache.Append(next, {{0, 1}, {1, 1}})));

    Expect(is_last_of(logits, 0, {5, 6, 7, 1}) && is_last_of(logits, 1, {9, 2}));
    testing::ExpectError([&] { cache.Append(next, {{1, 1}, {0, 1}}); }, {"row 0", "no room"});
    testing::ExpectError([&] { cache.Append(next, {{1, 1}, {1, 1}}); }, {"twice"});
    testing::ExpectError([&] { cache.Append(next, {{1, 1}, {2, 1}}); }, {"no row 2"});
    Expect(cache.length(0) == 4 && cache.length(1) == 2);

    cache.SetLength(0, 0);
    const DTensor other = Row(model, {8, 3});
    model(other, nn::Arguments(cache.Append(other, {{0, 2}})));
    logits = model(next, nn::Arguments(cache.Append(next, {{0, 1}, {1, 1}})));
    Expect(is_last_of(logits, 0, {8, 3, 1}) && is_last_of(logits, 1, {9, 2, 2}));
  });
}

TEST_CASE("the mask decides whether a token sees later ones") {
  WithEachFamily([](LanguageModel& model) {
    const auto change_in_first = [&](const DecoderArguments& arguments) {
      const auto first = [&](const Ids& ids) {
        return Slice(model(Row(model, ids), nn::Arguments(arguments)), 1, 0, 1);
      };
      return Distance(first({5, 6}), first({5, 7}));
    };
    Expect(change_in_first({}) == 0);
    Expect(change_in_first({.mask = {.causal = false}}) > 1e-2);
    KeyValueCache cache(4);
    testing::ExpectError([&] { change_in_first({.mask = {.causal = false}, .cache = &cache}); },
                         {"causal"});
    testing::ExpectError([&] { model(Row(model, {5}), nn::Arguments(1)); }, {"arguments"});
  });
}

TEST_CASE("packed documents and padded rows get the logits that each text gets alone") {
  WithEachFamily([](LanguageModel& model) {
    const DTensor first = model(Row(model, {5, 6})), second = model(Row(model, {9, 8, 7}));
    const DecoderArguments packed = {.mask = {.documents = Row(model, {0, 0, 1, 1, 1})},
                                     .positions = Row(model, {0, 1, 0, 1, 2})};
    const DTensor both = model(Row(model, {5, 6, 9, 8, 7}), nn::Arguments(packed));
    Expect(Distance(both, Cat({first, second}, 1)) < 1e-4);

    DecoderArguments open = {.mask = {.causal = false}};
    const DTensor alone = model(Row(model, {5, 6}), nn::Arguments(open));
    open.mask.lengths = Squeeze(Row(model, {2}), 0);
    const DTensor padded = model(Row(model, {5, 6, 1, 1}), nn::Arguments(open));
    Expect(Distance(Slice(padded, 1, 0, 2), alone) < 1e-4);
  });
}

TEST_CASE("a recomputed block sees the arguments of its first call") {
  Launch({.ranks = 1}, [](World& world) {
    const auto gradient_norm = [&](bool recompute, bool causal) {
      LanguageModel model(ModelConfig::Load("tests/data/tiny_llama"));
      BuildStages(world, {.options = {.recompute = recompute}}, model, model.Recipe());
      model.LoadWeights("tests/data/tiny_llama");
      const DecoderArguments arguments = {.mask = {causal}};
      Mean(Abs(model(Row(model, {5, 6, 7}), nn::Arguments(arguments)))).Backward();
      return Norm(model.Parameters().front()->value().grad()).Item();
    };
    Expect(gradient_norm(true, false) == gradient_norm(false, false));
    Expect(gradient_norm(true, false) != gradient_norm(false, true));
  });
}

TEST_CASE("generation leaves the random position alone, and answers ranks that hold no layer") {
  std::vector<Ids> answers(3);
  Launch({.ranks = 3}, [&](World& world) {
    LanguageModel model(ModelConfig::Load("tests/data/tiny_gpt2"));
    model.BindStages(world, {DeviceMesh::Parse("tp=1@2"), DeviceMesh::Parse("tp=1@1")});
    model.LoadWeights("tests/data/tiny_gpt2");
    SetRandomPosition(world, {.step = 5});
    answers[world.rank()] = Generate(model, {{"all", 3}}, {1, 2}, {.tokens = 3});
    testing::ExpectEq(GetRandomPosition(world).step, 5);
  });
  CHECK(answers[0].size() == 3);
  CHECK(answers[0] == answers[1]);
  CHECK(answers[0] == answers[2]);
}

}  // namespace
}  // namespace weft

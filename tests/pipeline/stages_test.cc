#include <catch2/catch_test_macros.hpp>
#include <stdexcept>

#include "weft/dtensor/scopes.h"
#include "weft/pipeline/schedule/csv.h"
#include "weft/tests/pipeline/tiny_model.h"

// What passes between hand-written stages.
namespace weft::testing {
namespace {

Values Identity(const Values& in) { return in; }
DTensor SumLoss(const Values& out, const Values&) { return Sum(out.tensor()); }

TEST_CASE("values are found by position, name and path") {
  Launch(Strict(1), [](World& world) {
    const DTensor a = Numbers(world, On({0}), {1}), b = Numbers(world, On({0}), {2});
    const Values values = {{"x", a}, {"cache", Values::List({Values{{"key", b}}, a})}};
    ExpectEq(values["cache.0.key"].shape(), b.shape());
    ExpectEq(values.Part("cache").Part("0").tensor().shape(), b.shape());
    ExpectEq(values.Part("cache")[1].shape(), a.shape());
    ExpectEq(Values(b)[0].shape(), b.shape());
    ExpectError([&] { values["y"]; }, {"\"y\"", "\"x\", \"cache.0.key\", \"cache.1\""});
    ExpectError([&] { values.tensor(); }, {"exactly one"});
    ExpectError([&] { Values{{"x", a}, {"x", b}}; }, {"two values", "\"x\""});
    ExpectError([&] { Values{{"x", DTensor()}}; }, {"undefined"});
  });
}

TEST_CASE("integer, constant, unused and strided outputs cross, nested") {
  Launch(Strict(2), [](World& world) {
    const DTensor w = Numbers(world, On({0}), {2, 3}).RequireGrad();
    const auto first = [&](const Values& in) -> Values {
      const DTensor ids = Cast(in.tensor(), DType::kI64) + (int64_t{1} << 60);
      return {{"turned", Transpose(w * in.tensor(), 0, 1)},
              {"more", Values::List({ids, in.tensor(), w * 100.0, in.tensor() > 2.0})}};
    };
    const auto second = [&](const Values& in) -> Values {
      const Values more = in.Part("more");
      ExpectEq(more[0].ToVector<int64_t>()[5], (int64_t{1} << 60) + 6);
      Expect(!more[0].requires_grad() && !more[1].requires_grad() && more[2].requires_grad());
      ExpectValues(more[3], {0, 0, 1, 1, 1, 1});
      ExpectValues(in["turned"], {1, 16, 4, 25, 9, 36});
      return in["turned"];
    };
    Pipeline pipeline(world, {{On({0}), first}, {On({1}), second}}, {.loss = SumLoss});
    ExpectValues(pipeline.Train({{{.inputs = Numbers(world, On({0}), {2, 3})}}}), {91});
    if (world.rank() == 0) ExpectValues(w.grad(), {1, 2, 3, 4, 5, 6});
  });
}

TEST_CASE("an input that only some microbatches use adds nothing in the others") {
  for (ScheduleKind kind : {ScheduleKind::kGPipe, ScheduleKind::kInterleavedZeroBubble}) {
    Launch(Strict(2), [&](World& world) {
      const DTensor w = Numbers(world, On({0}), {1}).RequireGrad();
      const auto first = [&](const Values& in) -> Values {
        return {{"a", in[0]}, {"b", in[0] * w}};
      };
      int calls = 0;
      const auto second = [&](const Values& in) {
        return calls++ % 2 ? in["a"] + in["b"] : in["a"];
      };
      Pipeline pipeline(world, {{On({0}), first}, {On({1}), second}}, {kind, SumLoss});
      pipeline.Train(SplitBatch(Numbers(world, On({0}), {4}), {}, 4));
      if (world.rank() == 0) ExpectValues(w.grad(), {(2 + 4) / 4.0});
    });
  }
}

TEST_CASE("Advance moves every microbatch one stage on, with its own inputs and across gaps") {
  Launch(Strict(3), [](World& world) {
    const auto first = [](const Values& in) -> Values {
      return {{"x", in[0] * 2.0}, {"far", in[0]}};
    };
    const auto second = [](const Values& in) -> Values { return in["x"] + in["own"]; };
    const auto third = [](const Values& in) -> Values { return in[0] * in["far"]; };
    Pipeline pipeline(world, {{.mesh = On({0}), .forward = first, .skips = {{"far", 2}}},
                              {On({1, 2}), second},
                              {On({0}), third}});
    // The microbatches have 1, 2 and 3 rows, and none enters at the third call.
    const int rows[] = {1, 2, 0, 3, 0, 0, 0};
    const std::vector<double> expected = {12, 28, 48};
    for (int call = 0; call < 7; ++call) {
      const Microbatch next = {
          .inputs = Numbers(world, On({0}), {rows[call]}),
          .stage_inputs = {{1, {{"own", Numbers(world, On({1, 2}), {1}) * 10.0}}}}};
      const std::optional<Values> left = pipeline.Advance(rows[call] > 0 ? &next : nullptr);
      const int due = call < 2 ? 0 : rows[call - 2];
      ExpectEq(left.has_value(), due > 0);
      if (!left) continue;
      ExpectEq(left->empty(), world.rank() != 0);
      if (world.rank() == 0)
        ExpectValues(left->tensor(), {expected.begin(), expected.begin() + due});
    }
  });
}

TEST_CASE("a value skips stages unseen, and its gradient comes back") {
  for (ScheduleKind kind : {ScheduleKind::kOneForwardOneBackward, ScheduleKind::kZeroBubbleV}) {
    Launch(Strict(4), [&](World& world) {
      const auto meshes = kind == ScheduleKind::kZeroBubbleV
                              ? StageMeshes({{"pp", 2}, {"tp", 2}}, "pp", kind)
                              : StageMeshes({{"pp", 4}}, "pp");
      const DTensor w = Numbers(world, meshes[0], {1}, {3}).RequireGrad();
      const auto fork = [&](const Values& in) -> Values {
        return {{"h", in[0] * w}, {"far", in[0] * w * w}};
      };
      // It returns a name that is also on its way past.
      const auto doubles = [](const Values& in) -> Values { return {{"far", in.tensor() * 2.0}}; };
      const auto renames = [](const Values& in) -> Values { return {{"h", in.tensor()}}; };
      const auto join = [](const Values& in) { return in["h"] + in["far"]; };
      Pipeline pipeline(world,
                        {{.mesh = meshes[0], .forward = fork, .skips = {{"far", 3}}},
                         {meshes[1], doubles},
                         {meshes[2], renames},
                         {meshes[3], join}},
                        {kind, SumLoss});
      // The mean of x * (2 w + w * w) over x = 1, 2, 3.
      ExpectValues(pipeline.Train(SplitBatch(Numbers(world, meshes[0], {3}), {}, 3)), {30});
      if (w.has_local()) ExpectValues(w.grad(), {2 * (2 + 2 * 3)});
    });
  }
}

TEST_CASE("uneven microbatches keep their sizes in every stage, and weigh by them") {
  Launch(Strict(3), [](World& world) {
    std::vector<int64_t> seen;
    const auto note = [&](const Values& in) {
      seen.push_back(in.tensor().size(0));
      return in;
    };
    Pipeline pipeline(
        world, {{On({0}), note}, {On({1}), note}, {On({2}), note}},
        {.loss = [](const Values& out, const Values&) { return Mean(out.tensor()); }});
    ExpectValues(pipeline.Evaluate(SplitBatch(Numbers(world, On({0}), {8}), {}, 3)), {4.5});
    Expect(seen == std::vector<int64_t>{3, 3, 2});
  });
}

TEST_CASE("a shorter batch shows nothing of the one before") {
  Launch(Strict(2), [](World& world) {
    Pipeline pipeline(world, {{On({0}), Identity}, {On({1}), Identity}},
                      {ScheduleKind::kForwardOnly});
    const auto first = pipeline.Forward(SplitBatch(Numbers(world, On({0}), {4}), {}, 2));
    const auto second = pipeline.Forward(SplitBatch(Numbers(world, On({0}), {2}, {10, 20}), {}, 2));
    ExpectValues(pipeline.Broadcast(first[1]).tensor(), {3, 4});
    ExpectValues(pipeline.Broadcast(second[0]).tensor(), {10});
    ExpectValues(pipeline.Broadcast(second[1]).tensor(), {20});
    ExpectEq(second[0].empty(), world.rank() == 0);
  });
}

TEST_CASE("a hook on a stage's input fires in its own step only, and the input may be changed") {
  Launch(Strict(2), [](World& world) {
    const DTensor w = Numbers(world, On({0}), {1}).RequireGrad();
    std::vector<int> fired;
    int step = 0;
    const auto hooked = [&](const Values& in) {
      DTensor x = in.tensor();
      x.AddHook([&fired, step](const DTensor&) {
        fired.push_back(step);
        return DTensor();
      });
      x *= 2.0;
      return x;
    };
    Pipeline pipeline(world,
                      {{On({0}), [&](const Values& in) { return in[0] * w; }}, {On({1}), hooked}},
                      {.loss = SumLoss});
    for (; step < 3; ++step) pipeline.Train({{{.inputs = Numbers(world, On({0}), {1})}}});
    if (world.rank() == 0) ExpectValues(w.grad(), {6});
    if (world.rank() == 1) Expect(fired == std::vector{0, 1, 2});
  });
}

TEST_CASE("stages outside any module draw what one device draws") {
  const auto drop = [](const Values& in) -> Values { return Dropout(in.tensor(), 0.3); };
  std::vector<double> expected;
  Launch(Strict(1), [&](World& world) {
    expected = drop(drop(Numbers(world, On({0}), {5, 8}))).tensor().ToVector<double>();
  });
  Launch(Strict(3), [&](World& world) {
    Pipeline pipeline(world, {{On({0}), drop}, {On({1}), Identity}, {On({2}), drop}});
    const auto out = pipeline.Forward(SplitBatch(Numbers(world, On({0}), {5, 8}), {}, 2));
    if (world.rank() == 2) ExpectValues(Cat({out[0].tensor(), out[1].tensor()}), expected);
    ExpectEq(GetRandomPosition(world).step, 1);
  });
}

TEST_CASE("a hop between meshes carries each element once, into the placements asked for") {
  Launch(Strict(5), [](World& world) {
    const auto check = [](const Values& in) {
      ExpectEq(ToString(in.tensor().placements()), "S1");
      return in;
    };
    Pipeline pipeline(
        world,
        {{On({0, 1}), Identity},
         {.mesh = On({2, 3, 4}), .forward = check, .input_placements = {{"", {Shard(-1)}}}}});
    const DTensor x = Numbers(world, On({0, 1}), {2, 6}).Redistribute({Shard(0)});
    const int64_t before = world.traffic().elements_received;
    const auto out = pipeline.Forward({{{.inputs = x}}});
    ExpectEq(world.traffic().elements_received - before, world.rank() < 2 ? 0 : 4);
    if (world.rank() >= 2) ExpectValues(out[0].tensor(), {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12});
  });
}

TEST_CASE("a Partial output is reduce-scattered for a stage that wants shards") {
  Launch(Strict(4), [](World& world) {
    const DTensor w = Numbers(world, On({0, 1}), {2, 4}).Redistribute({Shard(0)}).RequireGrad();
    const auto squares = [](const Values& in) { return in[0] * in[0]; };
    Pipeline pipeline(
        world,
        {{On({0, 1}), [&](const Values&) { return Sum(w, {0}); }},
         {.mesh = On({2, 3}), .forward = squares, .input_placements = {{"", {Shard(0)}}}}},
        {.loss = SumLoss});
    const std::vector<Microbatch> batch = {{.weight = 1}};
    const int64_t before = world.traffic().elements_received;
    pipeline.Forward(batch);
    ExpectEq(world.traffic().elements_received - before, 2);
    pipeline.Train(batch);
    if (w.has_local()) ExpectValues(w.grad(), {12, 16, 20, 24, 12, 16, 20, 24});
  });
}

TEST_CASE("declared shapes that disagree are refused with both stages and both specs") {
  const Spec given(On({0}), {2, 4}, {Replicate()}, DType::kF64);
  const Spec taken(On({1}), {2, 5}, {Replicate()}, DType::kF64);
  const Stage first{.mesh = On({0}), .forward = Identity, .outputs = {{{"h", given}}}};
  const Stage second{.mesh = On({1}), .forward = Identity, .inputs = {{{"h", taken}}}};
  const std::string gives = format_as(given), takes = format_as(taken);
  const auto run = [](std::vector<Stage> stages, const Shape& shape, const char* name) {
    Launch(Strict(2), [&](World& world) {
      Pipeline(world, stages).Forward({{{.inputs = {{name, Numbers(world, On({0}), shape)}}}}});
    });
  };
  Launch(Strict(2), [&](World& world) {
    ExpectError([&] { Pipeline(world, {first, second}); }, {"stage 0", "stage 1", gives, takes});
  });
  const Stage open0{On({0}), Identity}, open1{On({1}), Identity};
  CHECK_NOTHROW(run({first, open1}, {2, 4}, "h"));
  CHECK_NOTHROW(run({open0, second}, {2, 5}, "h"));
  ExpectError([&] { run({open0, second}, {2, 4}, "h"); }, {"stage 0", "stage 1", gives, takes});
  ExpectError([&] { run({first, open1}, {3, 4}, "h"); }, {"stage 0 declares", gives, "[3,4]"});
  ExpectError([&] { run({open0, second}, {2, 5}, "g"); }, {"\"g\"", "stage 1 takes no such"});
}

TEST_CASE("stages and schedules that do not fit are refused on every rank") {
  Launch(Strict(2), [](World& world) {
    const Stage a{On({0}), Identity}, b{On({1}), Identity};
    const auto refused = [&](std::vector<Stage> stages, PipelineOptions options, const char* why) {
      ExpectError([&] { Pipeline(world, stages, options); }, {why});
    };
    refused({}, {}, "no stages");
    refused({{On({0, 1})}}, {}, "stage 0 has no forward");
    refused({a, {On({2}), Identity}}, {}, "the world has 2");
    refused({a, {.mesh = On({1}), .forward = Identity, .skips = {{"x", 0}}}}, {},
            "not a later one");
    refused({a, b}, {ScheduleKind::kZeroBubbleV}, "zbv needs stages on ranks");
    refused({a, b}, {ParseScheduleCsv("0F0")}, "has 1 stages, but there are 2");
    refused({a, b}, {ParseScheduleCsv("0F0,1F0")}, "stages 0 and 1 on one rank");
    Pipeline pipeline(world, {a, b}, {ParseScheduleCsv("0F0,0F1\n1F0,1F1"), SumLoss});
    const DTensor x = Numbers(world, On({0}), {4});
    ExpectError([&] { pipeline.Forward(SplitBatch(x, {}, 3)); }, {"2 microbatches, but 3"});
    ExpectError([&] { pipeline.Train(SplitBatch(x, {}, 2)); }, {"forward-only"});
    ExpectError([&] { SplitBatch(x, Numbers(world, On({1}), {3}), 2); }, {"4 rows", "[3]"});
    ExpectValues(pipeline.Evaluate(SplitBatch(x, {}, 2)), {5});
  });
}

TEST_CASE("ranks that disagree on the microbatch count fail without waiting") {
  const auto program = [](World& world) {
    Pipeline pipeline(world, {{On({0}), Identity}, {On({1}), Identity}});
    pipeline.Forward(SplitBatch(Numbers(world, On({0}), {4}), {}, 2 + world.rank()));
  };
  ExpectError([&] { Launch(Strict(2), program); }, {"3 microbatches, but the first one 2"});
}

TEST_CASE("a stage that throws ends all ranks, named with its microbatch") {
  for (const bool in_backward : {false, true}) {
    const auto program = [&](World& world) {
      const auto meshes = StageMeshes({{"pp", 3}, {"tp", 2}}, "pp");
      const DTensor w = Numbers(world, meshes[0], {1}).RequireGrad();
      int calls = 0;
      const auto faulty = [&](const Values& in) {
        const auto fail = [](const DTensor&) -> DTensor {
          throw std::logic_error("out of cheese");
        };
        if (calls++ == 3 && world.rank() == 3) in_backward ? in[0].AddHook(fail) : (void)fail({});
        return in;
      };
      Pipeline pipeline(world,
                        {{meshes[0], [&](const Values& in) { return in[0] * w; }},
                         {meshes[1], faulty},
                         {meshes[2], Identity}},
                        {.loss = SumLoss});
      pipeline.Train(SplitBatch(Numbers(world, meshes[0], {6}), {}, 6));
    };
    ExpectError([&] { Launch(Strict(6), program); },
                {"stage 1, microbatch 3", in_backward ? "1B3" : "1F3", "out of cheese"});
  }
}

}  // namespace
}  // namespace weft::testing

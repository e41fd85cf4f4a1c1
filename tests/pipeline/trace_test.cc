#include <algorithm>
#include <catch2/catch_test_macros.hpp>

#include "weft/comm/dry_run.h"
#include "weft/pipeline/schedule/csv.h"
#include "weft/tests/pipeline/tiny_model.h"

// What a pipeline's trace shows, in real and in dry runs.
namespace weft::testing {
namespace {

using enum ScheduleKind;
using Kind = TraceEvent::Kind;

std::function<void(World&)> OneStep(const DeviceMesh& mesh, ScheduleKind kind, int microbatches) {
  return [=](World& world) {
    const auto meshes = StageMeshes(mesh, "pp", kind);
    const auto model = TinyModel(4);
    const Pipe pipe = Pipe::Balanced(world, *model, meshes);
    PlaceAndFill(*model);
    const std::vector<Microbatch> batch(
        microbatches, {Tokens(world, meshes.front(), 4, 3), Labels(world, meshes.back(), 4, 3)});
    pipe.Connect({kind, TokenLoss}).Train(batch).ItemOr(0.0);
  };
}

Trace Traced(const DeviceMesh& mesh, ScheduleKind kind, int microbatches) {
  Trace trace;
  LaunchOptions options = Strict(mesh.size());
  options.trace = &trace;
  Launch(options, OneStep(mesh, kind, microbatches));
  return trace;
}

// "all_reduce over dp: 440", for each of a rank's collectives.
std::vector<std::string> Collectives(const Tracer& rank) {
  std::vector<std::string> lines;
  for (const TraceEvent& event : rank.events()) {
    if (event.kind != Kind::kCollective) continue;
    lines.push_back(
        fmt::format("{} over {}: {}", rank.text(event.name), rank.text(event.axes), event.bytes));
  }
  return lines;
}

// The FLOPs within each outermost span.
std::vector<std::pair<std::string, int64_t>> Actions(const Tracer& rank) {
  std::vector<std::pair<std::string, int64_t>> actions;
  int depth = 0;
  for (const TraceEvent& event : rank.events()) {
    if (event.kind == Kind::kBegin && depth++ == 0) actions.emplace_back(rank.text(event.name), 0);
    if (event.kind == Kind::kEnd) --depth;
    if (event.kind == Kind::kKernel && depth > 0) actions.back().second += event.flops;
  }
  return actions;
}

int64_t FlopsOf(const Tracer& rank, char pass) {
  int64_t total = 0;
  for (const auto& [name, flops] : Actions(rank)) total += name[1] == pass ? flops : 0;
  return total;
}

TEST_CASE("a rank's spans are its row of the table") {
  const Trace trace = Traced({{"pp", 2}}, kZeroBubbleV, 3);
  std::string table;
  for (const Tracer& rank : trace.ranks) {
    for (const auto& [name, flops] : Actions(rank)) table += name + ",";
    table.back() = '\n';
  }
  CHECK(table == FormatScheduleCsv(MakeSchedule(kZeroBubbleV, 2, 3)));
}

TEST_CASE("I and W together cost the FLOPs and collectives of one B") {
  const DeviceMesh mesh({{"pp", 2}, {"dp", 2}, {"tp", 2}});
  const Trace whole = Traced(mesh, kInterleaved, 3),
              split = Traced(mesh, kInterleavedZeroBubble, 3);
  const auto within_stages = [](const Tracer& rank) {
    std::vector<std::string> lines = Collectives(rank);
    std::erase_if(lines,
                  [](const std::string& line) { return line.starts_with("exchange over pp"); });
    std::ranges::sort(lines);
    return lines;
  };
  for (int rank = 0; rank < mesh.size(); ++rank) {
    const int64_t input = FlopsOf(split.ranks[rank], 'I'), weight = FlopsOf(split.ranks[rank], 'W');
    CHECK(input + weight == FlopsOf(whole.ranks[rank], 'B'));
    CHECK(std::min(input, weight) > (input + weight) / 5);
    CHECK(within_stages(split.ranks[rank]) == within_stages(whole.ranks[rank]));
  }
}

TEST_CASE("data-parallel gradients are reduced once a step") {
  for (const int microbatches : {1, 5}) {
    const Trace trace = Traced({{"pp", 2}, {"dp", 2}}, kOneForwardOneBackward, microbatches);
    // The embedding and the two blocks of the first stage fit in one bucket.
    CHECK(std::ranges::count_if(Collectives(trace.ranks[0]), [](const std::string& line) {
            return line.starts_with("all_reduce over dp");
          }) == 1);
  }
}

TEST_CASE("a dry run of each stage's first rank has the real run's collectives and FLOPs") {
  for (const char* text : {"pp=2,dp=2,tp=2", "tp=2,pp=3"}) {
    const DeviceMesh mesh = DeviceMesh::Parse(text);
    const std::vector<int> traced = mesh.RanksAlong(std::vector{mesh.Axis("pp")}, 0);
    const Trace real = Traced(mesh, kZeroBubbleV, 3);
    const Trace dry =
        DryRun({.ranks = mesh.size(), .traced = traced}, OneStep(mesh, kZeroBubbleV, 3));
    for (size_t i = 0; i < traced.size(); ++i) {
      CHECK(Collectives(dry.ranks[i]) == Collectives(real.ranks[traced[i]]));
      CHECK(Actions(dry.ranks[i]) == Actions(real.ranks[traced[i]]));
    }
  }
}

TEST_CASE("a layer without parameters never falls back to the CPU, unless it is put there") {
  DryRun({.ranks = 2, .traced = {0, 1}, .device = DeviceKind::kCuda}, [](World& world) {
    const auto expects = [](DeviceKind kind) {
      return std::make_shared<nn::Lambda>([kind](const std::vector<DTensor>& in) {
        ExpectEq(in[0].spec().device(), kind);
        return in;
      });
    };
    const auto model = TinyModel(1);
    const auto& layers = model->children();
    const Pipe pipe(
        world, {expects(DeviceKind::kCuda), WithDevice(layers[0], On({0})),
                expects(DeviceKind::kCuda), WithDevice(expects(DeviceKind::kCpu), DeviceKind::kCpu),
                WithDevice(layers[1], On({1})), WithDevice(layers[2], On({1}), DeviceKind::kCpu)});
    ExpectEq(pipe.size(), 4);
    model->Initialize();
    const DTensor labels = MoveTo(Labels(world, On({1}), 4, 3), DeviceKind::kCpu);
    pipe.Connect({.loss = TokenLoss}).Train(SplitBatch(Tokens(world, On({0}), 4, 3), labels, 2));
    for (const nn::Parameter* parameter : model->Parameters()) {
      if (parameter->value().has_local())
        ExpectEq(parameter->value().grad().spec(), parameter->spec());
    }
  });
}

}  // namespace
}  // namespace weft::testing

#include <catch2/catch_test_macros.hpp>

#include "weft/comm/dry_run.h"
#include "weft/comm/launch.h"
#include "weft/kernels/builtin/matmul.h"
#include "weft/tests/support/expect.h"

namespace weft {
namespace {

using Kind = TraceEvent::Kind;
using testing::ExpectError;

void Program(World& world) {
  const TraceSpan span(world.tracer(), "layer");
  const Tensor a = Tensor::Full(world.device(), {2, 3}, 1, DType::kF32);
  const Tensor product = Tensor::Empty(world.device(), {2, 2}, DType::kF32);
  a.device().Run(kernels::Matmul{a, a.Transpose(0, 1), {}, product});
  world.all().AllReduce(product);
}

std::string Summary(const Tracer& tracer) {
  std::string text;
  for (const TraceEvent& event : tracer.events()) {
    if (event.kind == Kind::kWait) continue;
    text += fmt::format("{} {} {};", tracer.text(event.name), event.flops, event.bytes);
  }
  return text;
}

TEST_CASE("a dry run's trace is a real run's") {
  Trace real;
  Launch({.ranks = 2, .trace = &real}, Program);
  const Trace dry = DryRun({.ranks = 2, .traced = {1}}, Program);
  REQUIRE(real.ranks.size() == 2);
  const std::string expected = "layer 0 0; 0 24;fill 0 24; 0 40;matmul 24 64;all_reduce 0 16; 0 0;";
  CHECK(Summary(real.ranks[1]) == expected);
  CHECK(Summary(dry.ranks[0]) == expected);
}

TEST_CASE("a dry run has no values, and never waits for a message that cannot come") {
  const auto read = [](World& world) {
    Tensor::Full(world.device(), {1}, 1, DType::kF32).ToVector<float>();
  };
  ExpectError([&] { DryRun({}, read); }, {"dry run", "no values"});
  const auto wait = [](World& world) { world.host().Receive(1 - world.rank(), "hello"); };
  ExpectError([&] { DryRun({.ranks = 2}, wait); }, {"hello", "trace that rank"});
  ExpectError([&] { DryRun({.ranks = 2, .traced = {0, 1}}, wait); }, {"hello", "never sends"});
  DryRun({.ranks = 16384}, [](World& world) {
    testing::ExpectEq(world.GatherMessages(std::vector{0, 9000}, "same")[1], "same");
  });
}

}  // namespace
}  // namespace weft

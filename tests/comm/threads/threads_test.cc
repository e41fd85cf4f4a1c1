#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <fstream>
#include <numeric>
#include <thread>

#include "weft/comm/check/flight_recorder.h"
#include "weft/comm/cores.h"
#include "weft/comm/launch.h"
#include "weft/kernels/cuda_device.h"
#include "weft/kernels/trace.h"
#include "weft/tests/comm/conformance/faults.h"
#include "weft/tests/comm/conformance/samples.h"
#include "weft/tests/comm/conformance/suite.h"
#include "weft/tests/support/expect.h"
#include "weft/tests/support/files.h"

namespace weft::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

Error ErrorOf(const LaunchOptions& options, const std::function<void(World&)>& program) {
  try {
    Launch(options, program);
  } catch (const Error& error) {
    return error;
  }
  throw std::logic_error("the launch did not fail");
}

Work StartAllReduce(Communicator& group, const Tensor& x) {
  return group.Start({.kind = CollectiveKind::kAllReduce, .sends = {&x, 1}, .receives = {&x, 1}});
}

TEST_CASE("threads conform") {
  const auto [ranks, strict] =
      GENERATE(std::pair(1, false), std::pair(2, false), std::pair(4, false), std::pair(3, true));
  CAPTURE(ranks, strict);
  REQUIRE_NOTHROW(Launch({.ranks = ranks, .strict = strict}, RunConformanceSuite));
}

TEST_CASE("threads conform with more ranks than GPUs") {
  const GpuInventory gpus = FindGpus();
  if (gpus.names.empty()) SkipUnlessRequired("WEFT_REQUIRE_GPU", gpus.why_none);
  const int ranks = static_cast<int>(gpus.names.size()) + 2;
  REQUIRE_NOTHROW(Launch({.ranks = ranks, .device = DeviceKind::kCuda}, RunConformanceSuite));
  Trace trace;
  REQUIRE_NOTHROW(
      Launch({.ranks = ranks, .device = DeviceKind::kCuda, .trace = &trace}, RunConformanceSuite));
}

TEST_CASE("every fault ends threads with its cause") {
  for (const bool strict : {false, true}) {
    const auto launch = [&](LaunchOptions options, const std::function<void(World&)>& program) {
      options.strict = strict;
      Launch(options, program);
    };
    for (const Fault& fault : Faults()) CHECK_NOTHROW(ExpectReported(fault, launch, 0.2));
  }
}

TEST_CASE("a mismatch is an error on all ranks") {
  std::atomic<int> told = 0;
  ErrorOf({.ranks = 8}, [&](World& world) {
    const Tensor x = Blank(world.device(), {world.rank() == 0 ? 600 : 598}, DType::kF32);
    ExpectError([&] { world.all().AllReduce(x); },
                {"rank 0 called", "600", "ranks 1-7 called", "598"});
    ++told;
  });
  CHECK(told == 8);
}

TEST_CASE("many ranks keep in step over many collectives") {
  const int ranks = GENERATE(2, 16);
  REQUIRE_NOTHROW(Launch({.ranks = ranks}, [](World& world) {
    for (int step = 0; step < 300; ++step) {
      const Tensor x = Tensor::Full(world.device(), {step % 10 == 0 ? 5000 : 1},
                                    step + world.rank(), DType::kI64);
      world.all().AllReduce(x, ReduceOp::kMax);
      ExpectEq(x.ToVector<int64_t>().back(), step + world.size() - 1);
    }
  }));
}

TEST_CASE("a rank that has started and is busy holds nobody up") {
  std::atomic<int> finished = 0;
  REQUIRE_NOTHROW(Launch({.ranks = 3}, [&](World& world) {
    const Tensor x = Tensor::Full(world.device(), {50000}, 1, DType::kF32);
    Work work = StartAllReduce(world.all(), x);
    while (world.rank() == 0 && finished < 2) std::this_thread::yield();
    work.Wait();
    ++finished;
    ExpectValues(x, [](int64_t) { return 3; });
  }));
}

TEST_CASE("strict mode refuses what would hang on GPUs") {
  const auto both_send_first = [](World& world) {
    const Tensor out = Blank(world.device(), {2}, DType::kF32), in = out.Clone();
    const int peer = 1 - world.rank();
    const Work send = world.all().Start(
        {.kind = CollectiveKind::kExchange, .sends = {&out, 1}, .to = {&peer, 1}});
    world.all().Receive(in, peer);
  };
  const auto groups_in_opposite_orders = [](World& world) {
    Communicator* groups[] = {&world.all(), &world.group(std::vector{1, 0}, DeviceKind::kCpu)};
    const Work first =
        StartAllReduce(*groups[world.rank()], Blank(world.device(), {2}, DType::kF32));
    StartAllReduce(*groups[1 - world.rank()], Blank(world.device(), {2}, DType::kF32)).Wait();
  };
  const auto group_that_one_member_never_makes = [](World& world) {
    if (world.rank() == 0) world.all();
  };
  for (void (*program)(World&) :
       {+both_send_first, +groups_in_opposite_orders, +group_that_one_member_never_makes}) {
    CHECK_NOTHROW(Launch({.ranks = 2}, program));
    CHECK_THAT(ErrorOf({.ranks = 2, .strict = true}, program).what(),
               ContainsSubstring("deadlock: rank 0 waits for rank 1"));
  }
}

TEST_CASE("the same error on every rank comes out once and unchanged") {
  const Error error = ErrorOf({.ranks = 5}, [](World& world) {
    world.all().Barrier();
    Fail("no such file");
  });
  CHECK(std::string(error.what()) == "no such file");
  CHECK(error.kind() == Error::Kind::kBadInput);
}

TEST_CASE("an error on one rank keeps its kind and names the rank") {
  const Error error = ErrorOf({.ranks = 3}, [](World& world) {
    if (world.rank() == 2) Fail("no such file");
  });
  CHECK(std::string(error.what()) == "rank 2: no such file");
  CHECK(error.kind() == Error::Kind::kBadInput);
}

TEST_CASE("other exceptions keep their type") {
  CHECK_THROWS_AS(Launch({.ranks = 3},
                         [](World& world) {
                           if (world.rank() == 1) throw std::out_of_range("mine");
                           world.all().Barrier();
                         }),
                  std::out_of_range);
}

TEST_CASE("abort ends every wait") {
  const Error error = ErrorOf({.ranks = 2}, [](World& world) {
    if (world.rank() == 1) world.all().Abort();
    world.all().Barrier();
  });
  CHECK_THAT(error.what(), ContainsSubstring("rank 1 aborted"));
}

TEST_CASE("impossible options are refused") {
  const auto nothing = [](World&) {};
  CHECK_THAT(ErrorOf({.ranks = -1}, nothing).what(), ContainsSubstring("-1 ranks"));
  CHECK_THAT(ErrorOf({.ranks = 5000}, nothing).what(), ContainsSubstring("limit is 1024"));
  CHECK_THAT(ErrorOf({.threads = -2}, nothing).what(), ContainsSubstring("-2 threads"));
  CHECK_THAT(ErrorOf({.timeout_seconds = 0}, nothing).what(), ContainsSubstring("timeout"));
}

TEST_CASE("the record of a collective does not grow with its group") {
  const auto cpu = MakeCpuDevice();
  std::vector<int> ranks(1000);
  std::iota(ranks.begin(), ranks.end(), 0);
  // 101 rows, in chunks of 2.
  std::vector<Tensor> shards;
  for (const int rank : ranks)
    shards.push_back(Tensor::Empty(*cpu, {std::clamp(101 - 2 * rank, 0, 2)}, DType::kF32));
  internal::GroupSequence sequence(ranks, DeviceKind::kCpu, 0);
  internal::FlightRecorder recorder;
  const internal::CollectiveCall& call = recorder.Record(
      sequence,
      {.kind = CollectiveKind::kAllGather, .sends = {shards.data(), 1}, .receives = shards});
  CHECK(call.receives.size() == 3);
  for (const auto& [member, rows] : {std::pair(0, 2), {49, 2}, {50, 1}, {51, 0}, {999, 0}})
    CHECK(call.ReceivedFrom(member).shape[0] == rows);
}

TEST_CASE("the tightest cgroup quota counts") {
  const std::filesystem::path root = ScratchFolder();
  std::filesystem::create_directories(root / "job/step");
  std::filesystem::create_directories(root / "cpu/old");
  std::ofstream(root / "job/step/cpu.max") << "max 100000\n";
  std::ofstream(root / "job/cpu.max") << "250000 100000\n";
  std::ofstream(root / "cpu/old/cpu.cfs_quota_us") << "400000\n";
  std::ofstream(root / "cpu/old/cpu.cfs_period_us") << "100000\n";
  CHECK(internal::QuotaCores(root, "/job/step") == 3);
  CHECK(internal::QuotaCores(root, "/old") == 4);
  CHECK(internal::QuotaCores(root, "/elsewhere") == 0);
}

}  // namespace
}  // namespace weft::testing

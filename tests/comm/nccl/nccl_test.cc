#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "weft/base/error.h"
#include "weft/comm/nccl/nccl_api.h"
#include "weft/comm/threads/launch_threads.h"
#include "weft/kernels/builtin/fill.h"
#include "weft/kernels/cuda_device.h"
#include "weft/tests/comm/conformance/faults.h"
#include "weft/tests/comm/conformance/samples.h"
#include "weft/tests/comm/conformance/suite.h"
#include "weft/tests/comm/nccl_checker/nccl_checker.h"
#include "weft/tests/comm/nccl_checker/no_op_nccl.h"
#include "weft/tests/support/expect.h"
#include "weft/tests/support/files.h"

namespace weft::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using enum CollectiveKind;

TEST_CASE("the NCCL back end conforms on the checker") {
  REQUIRE_NOTHROW(LaunchOnNcclChecker({.ranks = GENERATE(2, 4)}, RunConformanceSuite));
}

TEST_CASE("the NCCL back end conforms on threads with a GPU each") {
  const GpuInventory gpus = FindGpus();
  if (gpus.names.empty()) SkipUnlessRequired("WEFT_REQUIRE_GPU", gpus.why_none);
  if (gpus.names.size() < 2) SKIP("there is only one GPU");
  REQUIRE_NOTHROW(Launch({.ranks = static_cast<int>(gpus.names.size()),
                          .device = DeviceKind::kCuda,
                          .timeout_seconds = 60},
                         RunConformanceSuite));
}

TEST_CASE("every fault ends the NCCL back end with its cause") {
  for (const Fault& fault : Faults())
    CHECK_NOTHROW(ExpectReported(fault, LaunchOnNcclChecker, 0.2));
}

TEST_CASE("no rank gets past a mismatch that NCCL would finish") {
  const internal::FakeNccl no_op = {
      NoOpNccl(),
      [](std::shared_ptr<Device> cpu, internal::ThreadCoordinator&, int) { return cpu; }};
  const auto launch = [&](const LaunchOptions& options,
                          const std::function<void(World&)>& program) {
    internal::LaunchThreads(options, program, &no_op);
  };
  for (const Fault& fault : Faults()) {
    // This NCCL ends a send that nobody receives, as the real one does not.
    if (fault.name != "a send with no receive") CHECK_NOTHROW(ExpectReported(fault, launch, 0.2));
  }
}

TEST_CASE("equal shards use NCCL's own collectives, and uneven ones its transfers") {
  REQUIRE_NOTHROW(LaunchOnNcclChecker({.ranks = 2}, [](World& world) {
    for (int64_t second : {4, 3}) {
      const Tensor parts[] = {Blank(world.device(), {4}, DType::kF32),
                              Blank(world.device(), {second}, DType::kF32)};
      const std::span<const Tensor> own(&parts[world.rank()], 1);
      world.all().AllReduce(parts[0]);
      world.all().Run({.kind = kReduceScatter, .sends = parts, .receives = own});
      world.all().Run({.kind = kAllGather, .sends = own, .receives = parts});
    }
    ExpectEq(NcclCallCount("AllReduce"), 2);
    ExpectEq(NcclCallCount("ReduceScatter"), 1);
    ExpectEq(NcclCallCount("AllGather"), 1);
    ExpectEq(NcclCallCount("Send"), 2);
  }));
}

TEST_CASE("a view larger than the staging limit goes in rounds") {
  REQUIRE_NOTHROW(LaunchOnNcclChecker({.ranks = 2}, [](World& world) {
    // 12 MiB, of which a round of an all-gather or an all-to-all between two takes less.
    const Shape shape = {3, 1 << 20};
    const auto filled = [&](int value) {
      Tensor tensor = Blank(world.device(), shape, DType::kF32, Layout::kGapped);
      for (int row = 0; row < 3; ++row)
        world.device().Run(kernels::Fill{value + row, tensor.Narrow(0, row, 1)});
      return tensor;
    };
    const Tensor sends[] = {filled(10 * world.rank()), filled(10 * world.rank())};
    for (CollectiveKind kind : {kAllGather, kAllToAll}) {
      const Tensor receives[] = {filled(50), filled(50)};
      world.all().Run(
          {.kind = kind, .sends = {sends, kind == kAllGather ? 1U : 2U}, .receives = receives});
      for (int from : {0, 1})
        ExpectValues(receives[from].Narrow(1, shape[1] - 1, 1),
                     [&](int64_t row) { return 10 * from + row; });
    }
    ExpectEq(NcclCallCount("AllGather"), 2);
    ExpectEq(NcclCallCount("Send"), 2);
  }));
}

TEST_CASE("a large collective that is to go in one call does so") {
  REQUIRE_NOTHROW(LaunchOnNcclChecker({.ranks = 2}, [](World& world) {
    constexpr int64_t kCount = 3 << 20;  // 12 MiB for each member, which would take two rounds.
    const Tensor own = Tensor::Full(world.device(), {1, kCount}, world.rank() + 1, DType::kF32);
    const Tensor whole = Tensor::Empty(world.device(), {2, kCount}, DType::kF32);
    const Tensor parts[] = {whole.Narrow(0, 0, 1), whole.Narrow(0, 1, 1)};
    const int64_t before = world.device().memory().peak_bytes;
    world.all().Run(
        {.kind = kAllGather, .sends = {&own, 1}, .receives = parts, .in_one_call = true});
    world.all().Run(
        {.kind = kReduceScatter, .sends = parts, .receives = {&own, 1}, .in_one_call = true});
    ExpectEq(world.device().memory().peak_bytes, before);
    ExpectValues(own.Narrow(1, kCount - 1, 1), [&](int64_t) { return 2 * (world.rank() + 1); });
    ExpectEq(NcclCallCount("AllGather"), 1);
    ExpectEq(NcclCallCount("ReduceScatter"), 1);
  }));
}

TEST_CASE("bf16 is summed in f32, unless the sum is to be narrow") {
  REQUIRE_NOTHROW(LaunchOnNcclChecker({.ranks = 3}, [](World& world) {
    for (const bool narrow : {false, true}) {
      // In bf16, 256 + 1 is 256.
      const Tensor x = Tensor::Full(world.device(), {2}, world.rank() == 0 ? 256 : 1, DType::kBF16);
      world.all().Run(
          {.kind = kAllReduce, .sends = {&x, 1}, .receives = {&x, 1}, .narrow_sum = narrow});
      ExpectValues(x, [&](int64_t) { return narrow ? 256 : 258; });
    }
  }));
}

TEST_CASE("a fault on the second of two groups aborts both together") {
  const auto stuck = [](int version, bool groups_aborts) {
    LaunchOnNcclChecker({.ranks = 3, .timeout_seconds = 5}, [&](World& world) {
      const Tensor x = Blank(world.device(), {4}, DType::kF32);
      SetNcclVersion(version, groups_aborts);
      if (world.rank() != 2) world.group(std::vector{0, 1}, DeviceKind::kCpu).AllReduce(x);
      if (world.rank() == 1) return;
      Communicator& second = world.group(std::vector{0, 2}, DeviceKind::kCpu);
      if (world.rank() == 0) second.AllReduce(x);
      world.host().Receive(0, "never sent");
    });
  };
  CHECK_THROWS_AS(stuck(internal::kNcclWithGroupedAbort, true), Error);
  CHECK_THROWS_AS(stuck(internal::kOldestNccl, false), Error);
  // This is what aborting them one after the other would do.
  CHECK_THROWS_WITH(stuck(internal::kNcclWithGroupedAbort, false),
                    ContainsSubstring("ncclCommAbort waits for ever"));
}

TEST_CASE("an asynchronous error of NCCL ends all ranks") {
  const auto program = [](World& world) {
    Communicator& all = world.all();
    if (world.rank() == 1) BreakNcclNetwork();
    all.AllReduce(Blank(world.device(), {4}, DType::kF32));
  };
  CHECK_THROWS_WITH(
      LaunchOnNcclChecker({.ranks = 2}, program),
      ContainsSubstring("rank 1: NCCL failed") && ContainsSubstring("the connection was lost"));
}

TEST_CASE("the checker catches programs that break NCCL's rules") {
  const auto both_send_first = [](World& world) {
    const Tensor x = Blank(world.device(), {4}, DType::kF32);
    const int peer = 1 - world.rank();
    const Work send = world.all().Start({.kind = kExchange, .sends = {&x, 1}, .to = {&peer, 1}});
    world.all().Receive(x.Clone(), peer);
  };
  CHECK_THROWS_WITH(LaunchOnNcclChecker({.ranks = 2}, both_send_first),
                    ContainsSubstring("deadlock"));

  const auto write_before_wait = [](World& world) {
    const Tensor x = Blank(world.device(), {4}, DType::kF32);
    const Work sum = world.all().Start({.kind = kAllReduce, .sends = {&x, 1}, .receives = {&x, 1}});
    world.device().Run(kernels::Fill{0, x});
  };
  CHECK_THROWS_WITH(LaunchOnNcclChecker({.ranks = 2}, write_before_wait),
                    ContainsSubstring("input of ncclAllReduce changed"));
}

}  // namespace
}  // namespace weft::testing

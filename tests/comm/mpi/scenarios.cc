// Runs the scenario that its argument names, as one of the processes of mpirun. It prints "ok" from
// process 0, or an error.

#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <map>
#include <thread>

#include "weft/comm/launch.h"
#include "weft/comm/mpi/launch_processes.h"
#include "weft/dtensor/dtensor.h"
#include "weft/tests/comm/conformance/faults.h"
#include "weft/tests/comm/conformance/samples.h"
#include "weft/tests/comm/conformance/suite.h"
#include "weft/tests/comm/nccl_checker/no_op_nccl.h"
#include "weft/tests/support/expect.h"

namespace weft::testing {
namespace {

using namespace std::chrono_literals;

void AllReduceOnes(World& world) {
  const Tensor x = Tensor::Full(world.device(), {4}, 1, DType::kF32);
  world.all().AllReduce(x);
  ExpectValues(x, [&](int64_t) { return world.size(); });
}

void Conformance() {
  Launch({}, RunConformanceSuite);
  // As tensors past 2^31 bytes would, nearly all now take many messages.
  internal::LaunchProcesses({}, RunConformanceSuite, 1000);
}

// Every process must get the error, and be able to launch again.
void AllFaults() {
  for (const Fault& fault : Faults()) {
    if (fault.ranks != ThisProcess().count) continue;
    ExpectReported(fault, Launch, 3);
  }
  Launch({}, AllReduceOnes);
}

void SameBadInputEverywhere() {
  try {
    Launch({}, [](World&) { Fail("no such file"); });
  } catch (const Error& error) {
    ExpectEq(std::string(error.what()), "no such file");
    return Expect(error.kind() == Error::Kind::kBadInput);
  }
  Expect(false, "the launch did not fail");
}

void LaunchOnNoOpNccl(const LaunchOptions& options, const std::function<void(World&)>& program) {
  internal::LaunchProcesses(options, program, 1 << 20, &NoOpNccl());
}

void MismatchesOnNccl() {
  for (const Fault& fault : Faults()) {
    if (fault.ranks == ThisProcess().count) ExpectReported(fault, LaunchOnNoOpNccl, 3);
  }
  // Calls that match all end, in whatever order they are waited for.
  LaunchOnNoOpNccl({}, [](World& world) {
    const int next = (world.rank() + 1) % world.size();
    const int last = (world.rank() + world.size() - 1) % world.size();
    const std::vector<Tensor> each(world.size(), Blank(world.device(), {2}, DType::kF32));
    const std::span<const Tensor> one(each.data(), 1);
    using enum CollectiveKind;
    std::vector<Work> works;
    for (const Collective& collective : {Collective{kAllReduce, one, one},
                                         {kAllGather, one, each},
                                         {kReduceScatter, each, one},
                                         {kAllToAll, each, each},
                                         {kExchange, one, one, {&next, 1}, {&last, 1}}}) {
      works.push_back(world.all().Start(collective));
    }
    if (world.rank() == 0) std::ranges::reverse(works);
    for (Work& work : works) work.Wait();
    world.Verify();
  });
}

DTensor Ones(World& world, int64_t length, const Placement& placement) {
  return DTensor::Distribute(world, Tensor::Full(world.device(), {length}, 1, DType::kF32),
                             DeviceMesh::Parse("x=2"), {placement});
}

void Reads() {
  const Launcher launchers[] = {Launch, LaunchOnNoOpNccl};
  for (const Launcher& launch : launchers) {
    // The ranks disagree on a length, and yet one of them receives just what it expects.
    for (void (*read)(World&) :
         {+[](World& world) { Ones(world, 1 + world.rank(), Shard(0)).ToVector<float>(); },
          +[](World& world) { format_as(Ones(world, 5 + world.rank(), Shard(0))); }}) {
      const auto program = [&](World& world) {
        read(world);
        std::abort();
      };
      ExpectError([&] { launch({}, program); }, {"mismatched all_gather"});
    }
    // One rank reads alone, while the other waits outside weft.
    launch({}, [](World& world) {
      for (const int reader : {0, 1}) {
        const DTensor sum = Ones(world, 1, Partial()).Redistribute({Replicate()});
        if (world.rank() == reader) sum.Item<float>();
        MPI_Barrier(MPI_COMM_WORLD);
      }
    });
  }
}

// Rank 1 has all processes stopped for longer than the timeout, while rank 0 waits for it.
void Suspended() {
  Launch({.ranks = 2, .timeout_seconds = 3}, [](World& world) {
    const auto ids = world.GatherMessages(std::vector{0, 1}, std::to_string(getpid()));
    AllReduceOnes(world);
    if (world.rank() == 1) {
      const std::string suspend = fmt::format(
          "sleep 0.2; kill -STOP {0} {1}; sleep 4; kill -CONT {0} {1}; sleep 0.2", ids[0], ids[1]);
      ExpectEq(std::system(suspend.c_str()), 0);
    }
    AllReduceOnes(world);
  });
}

void StallBeforeMpi() {
  if (ThisProcess().rank == 1) std::this_thread::sleep_for(1h);
  Launch({.timeout_seconds = 1}, AllReduceOnes);
}

void SlowIsNotStuck() {
  Launch({}, [](World& world) {
    world.all().Barrier();
    if (world.rank() == 1) std::this_thread::sleep_for(2s);
    AllReduceOnes(world);
  });
}

void Abort() {
  ExpectError(
      [] {
        Launch({}, [](World& world) {
          Communicator& all = world.all();
          if (world.rank() == 1) all.Abort();
          all.Barrier();
        });
      },
      {"rank 1 aborted"});
}

void Endings() {
  SameBadInputEverywhere();
  SlowIsNotStuck();
  Abort();
}

template <int kStalled>
void Stall() {
  Launch({}, AllReduceOnes);
  Launch({.timeout_seconds = 3}, [](World& world) {
    world.all().Barrier();
    if (world.rank() == kStalled) std::this_thread::sleep_for(1h);
    AllReduceOnes(world);
  });
}

void Killed() {
  Launch({}, [](World& world) {
    world.all().Barrier();
    if (world.rank() == 1) std::raise(SIGKILL);
    AllReduceOnes(world);
  });
}

// Odd and even processes launch apart, and MPI stays the caller's.
void OwnCommunicator() {
  MPI_Init(nullptr, nullptr);
  MPI_Comm half = MPI_COMM_NULL;
  const int rank = ThisProcess().rank;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &half);
  Launch({.mpi_comm = &half}, [&](World& world) {
    ExpectEq(world.size(), 2 - rank % 2);
    ExpectEq(world.rank(), rank == 0 ? 1 : 0);
    AllReduceOnes(world);
  });
  Expect(MPI_Barrier(half) == MPI_SUCCESS && MPI_Comm_free(&half) == MPI_SUCCESS);
  Expect(MPI_Finalize() == MPI_SUCCESS);
}

void ThreadsLeaveMpiAlone() {
  Launch({.ranks = 3}, AllReduceOnes);
  int initialized = 0;
  MPI_Initialized(&initialized);
  ExpectEq(initialized, 0);
}

}  // namespace
}  // namespace weft::testing

int main(int argc, char** argv) {
  using namespace weft::testing;
  const std::map<std::string_view, void (*)()> scenarios = {
      {"conformance", Conformance},
      {"cuda",
       [] {
         weft::Launch({.device = weft::DeviceKind::kCuda, .timeout_seconds = 60},
                      RunConformanceSuite);
       }},
      {"faults", AllFaults},
      {"nccl faults", MismatchesOnNccl},
      {"reads", Reads},
      {"suspended", Suspended},
      {"stall before MPI", StallBeforeMpi},
      {"endings", Endings},
      {"stall0", Stall<0>},
      {"stall1", Stall<1>},
      {"killed", Killed},
      {"own", OwnCommunicator},
      {"three", ThreadsLeaveMpiAlone},
      {"any", [] { weft::Launch({}, AllReduceOnes); }},
  };
  try {
    scenarios.at(argc > 1 ? argv[1] : "")();
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
  if (weft::ThisProcess().rank == 0) fmt::print("ok\n");
}

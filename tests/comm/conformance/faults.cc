#include "weft/tests/comm/conformance/faults.h"

#include <atomic>
#include <chrono>
#include <thread>

#include "weft/tests/support/expect.h"

namespace weft::testing {
namespace {

Tensor Ones(World& world, const Shape& shape, DType dtype = DType::kF32) {
  return Tensor::Full(world.device(), shape, 1, dtype);
}

void DifferentCollectives(World& world) {
  world.all().Barrier();
  if (world.rank() == 0) {
    world.all().AllReduce(Ones(world, {4}));
  } else {
    world.all().Broadcast(Ones(world, {4}), 1);
  }
}

void OneRankWithAnotherSize(World& world) {
  world.all().AllReduce(Ones(world, {world.rank() == 0 ? 409600 : 409598}));
}

void SameSizeInAnotherShape(World& world) {
  world.all().AllReduce(Ones(world, world.rank() == 0 ? Shape{2, 3} : Shape{3, 2}));
}

void DifferentDTypes(World& world) {
  world.all().AllReduce(Ones(world, {4}, world.rank() == 0 ? DType::kF32 : DType::kI32));
}

void DifferentReductions(World& world) {
  world.all().AllReduce(Ones(world, {4}), world.rank() == 0 ? ReduceOp::kSum : ReduceOp::kMax);
}

void EachRankIsTheRoot(World& world) { world.all().Broadcast(Ones(world, {4}), world.rank()); }

void BucketsInOppositeOrders(World& world) {
  const Tensor buckets[] = {Ones(world, {4}), Ones(world, {8})};
  std::vector<Work> works;
  for (int i : {world.rank(), 1 - world.rank()}) {
    const std::span<const Tensor> bucket(&buckets[i], 1);
    works.push_back(world.all().Start(
        {.kind = CollectiveKind::kAllReduce, .sends = bucket, .receives = bucket}));
  }
  for (Work& work : works) work.Wait();
}

void GatherOfAnUnexpectedShard(World& world) {
  const Tensor own = Ones(world, {world.rank() == 0 ? 3 : 4});
  const Tensor all[] = {Ones(world, {3}), Ones(world, {world.rank() == 0 ? 5 : 4})};
  world.all().Run({.kind = CollectiveKind::kAllGather, .sends = {&own, 1}, .receives = all});
}

void GatherOfAShardTakenForEmpty(World& world) {
  const Tensor all[] = {Ones(world, {1}), Ones(world, {world.rank()})};
  world.all().Run(
      {.kind = CollectiveKind::kAllGather, .sends = {&all[world.rank()], 1}, .receives = all});
}

// All that rank 0 sends and receives is as the others expect.
void ScatterOnWhichTwoOthersDiffer(World& world) {
  const Tensor parts[] = {Ones(world, {2}), Ones(world, {2}),
                          Ones(world, {world.rank() == 1 ? 1 : 2})};
  const Tensor own = Ones(world, {2});
  world.all().Run({.kind = CollectiveKind::kReduceScatter, .sends = parts, .receives = {&own, 1}});
}

void AllToAllThatIsWrongOneWay(World& world) {
  const Tensor sends[] = {Ones(world, {2}), Ones(world, {2})};
  const Tensor receives[] = {Ones(world, {2}), Ones(world, {world.rank() == 0 ? 0 : 2})};
  world.all().Run({.kind = CollectiveKind::kAllToAll, .sends = sends, .receives = receives});
}

void ReceiveOfAnotherSize(World& world) {
  if (world.rank() == 0) {
    world.all().Send(Ones(world, {3}), 1);
  } else {
    world.all().Receive(Ones(world, {4}), 0);
    std::abort();
  }
}

void ReceiveWithNoSend(World& world) { world.all().Receive(Ones(world, {4}), 1 - world.rank()); }

void SendWithNoReceive(World& world) {
  Communicator& all = world.all();
  if (world.rank() == 0) all.Send(Ones(world, {4}), 1);
}

void MessageThatCannotCome(World& world) {
  if (world.rank() == 0) world.host().Receive(1, "header");
}

void EarlyReturn(World& world) {
  world.all().AllReduce(Ones(world, {7}));
  if (world.rank() != 1) world.all().AllReduce(Ones(world, {4}));
}

void OneRankThrows(World& world) {
  world.all().Barrier();
  if (world.rank() == 1) FailRun("the disk is full");
  world.all().AllReduce(Ones(world, {4}));
}

void Stall(World& world) {
  // Rank 1 stays away, but keeps learning whether the launch has failed.
  while (world.rank() == 1) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    world.host().Send(1, "still here", "");
  }
  world.all().AllReduce(Ones(world, {4}));
}

}  // namespace

std::span<const Fault> Faults() {
  static const Fault kFaults[] = {
      {"different collectives",
       2,
       DifferentCollectives,
       {"mismatched collective #2", "rank 0 called all_reduce(sum, f32[4])",
        "rank 1 called broadcast", "called barrier #1"}},
      {"one rank with another size",
       8,
       OneRankWithAnotherSize,
       {"rank 0 called all_reduce(sum, f32[409600])", "called all_reduce(sum, f32[409598])"}},
      {"the same size in another shape",
       2,
       SameSizeInAnotherShape,
       {"mismatched", "f32[2,3]", "f32[3,2]"}},
      {"different dtypes",
       2,
       DifferentDTypes,
       {"rank 0 called all_reduce(sum, f32[4])", "rank 1 called all_reduce(sum, i32[4])"}},
      {"different reductions",
       2,
       DifferentReductions,
       {"rank 0 called all_reduce(sum", "rank 1 called all_reduce(max"}},
      {"each rank is the root",
       2,
       EachRankIsTheRoot,
       {"rank 1 called broadcast(f32[4] from rank 1)"}},
      {"buckets in opposite orders",
       2,
       BucketsInOppositeOrders,
       {"mismatched collective #1", "f32[4]", "f32[8]"}},
      {"a gather of an unexpected shard",
       2,
       GatherOfAnUnexpectedShard,
       {"all_gather: rank 1 sends f32[4] to rank 0, which expects f32[5]"}},
      {"a gather of a shard taken for empty",
       2,
       GatherOfAShardTakenForEmpty,
       {"all_gather: rank 1 sends f32[1] to rank 0, which expects f32[0]"}},
      {"a scatter on which two others differ",
       3,
       ScatterOnWhichTwoOthersDiffer,
       {"reduce_scatter: rank 1 sends f32[1] to rank 2, which expects f32[2]"}},
      {"an all-to-all that is wrong one way",
       2,
       AllToAllThatIsWrongOneWay,
       {"all_to_all: rank 1 sends f32[2] to rank 0, which expects f32[0]"}},
      {"a receive of another size",
       2,
       ReceiveOfAnotherSize,
       {"exchange: rank 0 sends f32[3] to rank 1, which expects f32[4]"},
       Fault::kOneSided},
      {"a receive with no send",
       2,
       ReceiveWithNoSend,
       {"deadlock", "exchange(f32[4] from rank 1)", "exchange(f32[4] from rank 0)"}},
      {"a send with no receive",
       2,
       SendWithNoReceive,
       {"exchange(f32[4] to rank 1)", "rank 1: returned"},
       Fault::kOneSided},
      {"a message that cannot come",
       2,
       MessageThatCannotCome,
       {"deadlock: rank 0 waits for rank 1", "\"header\"", "rank 1: returned"},
       Fault::kOneSided},
      {"an early return",
       3,
       EarlyReturn,
       {"deadlock", "all_reduce(sum, f32[4]) #2", "rank 1: returned",
        "called all_reduce(sum, f32[7]) #1"},
       Fault::kOneSided},
      {"one rank throws",
       3,
       OneRankThrows,
       {"rank 1: the disk is full", "all_reduce(sum, f32[4]) #2"}},
      {"a stall", 2, Stall, {"timed out", "rank 0 waits for rank 1"}, Fault::kStall},
  };
  return kFaults;
}

void ExpectReported(const Fault& fault, const Launcher& launch, double timeout_seconds) {
  LaunchOptions options = {.ranks = fault.ranks};
  if (fault.kind == Fault::kStall) options.timeout_seconds = timeout_seconds;
  std::atomic<bool> got_past = false;
  try {
    launch(options, [&](World& world) {
      fault.run(world);
      got_past = true;
    });
  } catch (const Error& error) {
    Expect(!got_past || fault.kind == Fault::kOneSided,
           fmt::format("{}: a rank got past it", fault.name));
    const std::string_view message = error.what();
    for (std::string_view part : fault.message_holds) {
      Expect(message.find(part) != message.npos,
             fmt::format("{}: {:?} is missing from:\n{}", fault.name, part, message));
    }
    return Expect(error.kind() == Error::Kind::kRunFailed, fault.name);
  }
  Expect(false, fmt::format("{}: the launch did not fail", fault.name));
}

}  // namespace weft::testing

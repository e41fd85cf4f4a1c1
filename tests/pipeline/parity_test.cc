#include <algorithm>
#include <catch2/catch_test_macros.hpp>

#include "weft/io/json.h"
#include "weft/pipeline/schedule/csv.h"
#include "weft/tests/comm/nccl_checker/nccl_checker.h"
#include "weft/tests/pipeline/tiny_model.h"
#include "weft/tests/support/devices.h"
#include "weft/tests/support/files.h"

// Losses and gradients against one device, with dropout, tied weights and ignored labels.
namespace weft::testing {
namespace {

using enum ScheduleKind;

constexpr ScheduleKind kTrainingKinds[] = {kGPipe, kOneForwardOneBackward, kInterleaved,
                                           kInterleavedZeroBubble, kZeroBubbleV};

void ExpectSameOn(const TwoSteps& expected, const DeviceMesh& mesh, ScheduleKind kind,
                  int microbatches) {
  INFO(fmt::format("{} with {} microbatches on {}", kind, microbatches, mesh));
  CHECK_NOTHROW(Launch(Strict(mesh.size()), [&](World& world) {
    expected.ExpectSame(world, StageMeshes(mesh, "pp", kind), kind, microbatches);
  }));
}

TEST_CASE("every schedule trains like one device, in every order of pp, dp and tp") {
  const TwoSteps expected(4, 9);
  for (int pp : {2, 3}) {
    std::vector<MeshAxis> axes = {{"dp", 2}, {"pp", pp}, {"tp", 2}};
    do {
      for (ScheduleKind kind : kTrainingKinds) ExpectSameOn(expected, DeviceMesh(axes), kind, 4);
    } while (std::ranges::next_permutation(axes, {}, &MeshAxis::name).found);
  }
}

TEST_CASE("a three-dimensional pipeline keeps NCCL's rules") {
  const TwoSteps expected(4, 9);
  const DeviceMesh mesh({{"dp", 2}, {"pp", 2}, {"tp", 2}});
  for (ScheduleKind kind : {kOneForwardOneBackward, kZeroBubbleV}) {
    LaunchOnNcclChecker(Strict(mesh.size()), [&](World& world) {
      expected.ExpectSame(world, StageMeshes(mesh, "pp", kind), kind, 4);
      Expect(NcclCallCount("Send") > 0 && NcclCallCount("Recv") > 0);
    });
  }
}

TEST_CASE("microbatches may be fewer than the stages, or no multiple of them", "[devices]") {
  const testing::OnEachDevice each_device;
  const TwoSteps expected(6, 11);
  for (ScheduleKind kind : kTrainingKinds) {
    for (int microbatches : {1, 3, 10, 11}) ExpectSameOn(expected, {{"pp", 4}}, kind, microbatches);
  }
}

TEST_CASE("one pipeline rank is a pipeline too") {
  const TwoSteps expected(1, 5);
  for (ScheduleKind kind : kTrainingKinds) ExpectSameOn(expected, {{"pp", 1}, {"dp", 2}}, kind, 3);
}

TEST_CASE("a batch with fewer rows than microbatches runs as fewer") {
  ExpectSameOn(TwoSteps(2, 3), {{"pp", 2}, {"dp", 2}}, kInterleaved, 8);
}

TEST_CASE("neighbours may have any meshes", "[devices]") {
  const testing::OnEachDevice each_device;
  const TwoSteps expected(2, 7);
  const std::vector<std::vector<const char*>> layouts = {
      {"tp=2@0,1", "tp=3@2..4", "tp=1@5"},
      {"dp=2,tp=2@2..5", "dp=1@0", "tp=1@1"},
      {"dp=3@0..2", "tp=2@4,3"},                         // Rank 5 has no stage.
      {"tp=2@0,1", "dp=2@2,3", "tp=2@0,1", "dp=2@0,1"},  // Stages share ranks,
      {"tp=3@0..2", "tp=1@1", "dp=2@2,3", "tp=2@4,5"},   // or only some of them.
  };
  for (const auto& layout : layouts) {
    std::vector<DeviceMesh> meshes;
    for (const char* text : layout) meshes.push_back(DeviceMesh::Parse(text));
    for (ScheduleKind kind : {kGPipe, kOneForwardOneBackward}) {
      INFO(fmt::format("{} from {} to {}", kind, meshes.front(), meshes.back()));
      CHECK_NOTHROW(Launch(Strict(6), [&](World& w) { expected.ExpectSame(w, meshes, kind, 3); }));
    }
  }
}

void ExpectTableRuns(const std::string& csv) {
  INFO(csv);
  const Schedule table = ParseScheduleCsv(csv);
  const TwoSteps expected(std::max(1, table.stages() - 2), table.microbatches() + 1);
  std::vector<DeviceMesh> meshes;
  for (int stage = 0; stage < table.stages(); ++stage) meshes.push_back(On({table.RankOf(stage)}));
  CHECK_NOTHROW(Launch(Strict(table.ranks()), [&](World& world) {
    expected.ExpectSame(world, meshes, table, table.microbatches());
  }));
}

TEST_CASE("a hand-written table runs, with microbatches out of order and mixed backward passes",
          "[devices]") {
  const testing::OnEachDevice each_device;
  ExpectTableRuns(
      "1F2,1F0,1I0,1F1,1B1,1B2,1W0\n"
      "0F0,0F2,0F1,2F0,2B0,2F2,(2F1;2I2)OVERLAP_F_B,2B1,0I2,0B0,2W2,0B1,0W2");
}

TEST_CASE("PyTorch's tables run") {
  for (const std::string& line : CaseLines("schedules.jsonl")) {
    const auto recorded = internal::Json::Parse(line, "case");
    if (recorded.Has("csv")) ExpectTableRuns(recorded.Get<std::string>("csv"));
  }
}

}  // namespace
}  // namespace weft::testing

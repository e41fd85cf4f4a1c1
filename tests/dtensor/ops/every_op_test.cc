// Properties of every op in the table, on drawn meshes, shapes, dtypes and layouts.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <map>

#include "run_case.h"
#include "weft/base/error.h"
#include "weft/comm/dry_run.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/io/file.h"
#include "weft/kernels/cuda_device.h"
#include "weft/tests/support/expect.h"
#include "weft/tests/support/files.h"

namespace weft::testing {
namespace {

struct Trial {
  OpCase call;
  std::vector<Placements> layouts;
  Outcome expected;
};

using DrawLayouts = std::vector<Placements> (*)(const OpCase&, const DeviceMesh&, Dice&);

std::vector<Placements> AnyLayouts(const OpCase& call, const DeviceMesh& mesh, Dice& dice) {
  std::vector<Placements> layouts;
  layouts.reserve(call.inputs.size());
  for (const Array& input : call.inputs) {
    layouts.push_back(dice.Layout(mesh, input.shape.size(), input.dtype));
  }
  return layouts;
}

// Each axis splits one untouched dim, in all the inputs that have it.
std::vector<Placements> UntouchedLayouts(const OpCase& call, const DeviceMesh& mesh, Dice& dice) {
  std::string letters;
  for (const std::string& untouched : call.untouched) letters += untouched;
  std::erase(letters, '_');
  const Dims levels = dice.Permutation(mesh.ndim());
  std::vector<Placements> layouts(call.inputs.size(), Placements(mesh.ndim(), Replicate()));
  for (int axis = 0; axis < mesh.ndim() && !letters.empty(); ++axis) {
    const char letter = letters[dice.Below(std::ssize(letters))];
    for (size_t i = 0; i < layouts.size(); ++i) {
      const size_t dim = call.untouched[i].find(letter);
      if (dim == std::string::npos) continue;
      layouts[i][axis] = Shard(static_cast<int>(dim), static_cast<int>(levels[axis]));
    }
  }
  return layouts;
}

// Runs each op on one mesh for each seed, and checks it against one device.
void CheckEveryOp(DeviceKind device, int seeds, DrawLayouts draw_layouts, bool allow_traffic) {
  std::map<std::string_view, int> accepted;
  for (int seed = 0; seed < seeds; ++seed) {
    Dice dice(2 * seed + allow_traffic);
    const DeviceMesh mesh = dice.Mesh();
    std::vector<Trial> trials;
    Launch({.ranks = 1, .device = device, .threads = 1}, [&](World& world) {
      for (const op_table::Op* op : AllOps()) {
        const OpCase call = DrawCase(*op, Values::kAwkward, dice);
        trials.push_back({call, draw_layouts(call, mesh, dice), RunOnOneDevice(world, call)});
        accepted[op->name()] += trials.back().expected.error.empty();
      }
    });
    std::vector<std::string> faults(mesh.size());
    OnMesh(mesh, device, [&](World& world) {
      Dice grad_dice(seed);
      for (const auto& [call, layouts, expected] : trials) {
        Outcome actual;
        try {
          actual = RunCase(world, call, mesh, layouts, allow_traffic ? &grad_dice : nullptr);
        } catch (const Error& error) {
          FailRun("{}: {}", Describe(call, mesh, layouts), error.what());
        }
        if (!mesh.Contains(world.rank())) continue;
        std::string why = Difference(call, actual, expected);
        // The parts of an f16 sum could overflow, so it is never left pending.
        const bool in_f16 = std::ranges::count(call.inputs, DType::kF16, &Array::dtype) > 0;
        if (!allow_traffic && !in_f16 && actual.collectives > 0) why = "there was traffic";
        if (why.empty()) continue;
        faults[mesh.IndexOf(world.rank())] +=
            fmt::format("{}: {}\n", Describe(call, mesh, layouts), why);
      }
    });
    const auto fault = std::ranges::find_if_not(faults, &std::string::empty);
    if (fault != faults.end()) FAIL_CHECK("seed " << seed << ":\n" << *fault);
  }
  // Agreeing on a refusal proves little.
  for (const auto& [name, count] : accepted) {
    CAPTURE(name);
    CHECK(count >= seeds / 3);
  }
}

TEST_CASE("every op gives one device's values and gradients in any layout") {
  CheckEveryOp(EachDevice(), SeedCount(24), AnyLayouts, /*allow_traffic=*/true);
}

TEST_CASE("no op communicates, forward or backward, when split on dims that it does not touch") {
  CheckEveryOp(EachDevice(), SeedCount(12), UntouchedLayouts, /*allow_traffic=*/false);
}

// Quarters add up exactly in any order, so every other call has values that use all their bits.
OpCase DrawExactCase(const op_table::Op& op, Dice& dice) {
  if (dice.OneIn(2)) return DrawCase(op, Values::kAwkward, dice);
  OpCase call = DrawCase(op, Values::kSmooth, dice);
  const DType dtype =
      dice.Pick({DType::kF32, DType::kF32, DType::kF32, DType::kF64, DType::kBF16, DType::kF16});
  for (Array& input : call.inputs) {
    if (IsFloat(input.dtype)) input.dtype = dtype;
  }
  return call;
}

TEST_CASE("in exact mode every op gives one device's bits in any layout") {
  const DeviceKind device = EachDevice();
  const int seeds = SeedCount(30);
  std::map<std::string_view, int> accepted;
  for (int seed = 0; seed < seeds; ++seed) {
    Dice dice(1000 + seed);
    const DeviceMesh mesh = dice.Mesh();
    std::vector<Trial> trials;
    Launch({.ranks = 1, .device = device, .threads = 1, .exact = true}, [&](World& world) {
      for (const op_table::Op* op : AllOps()) {
        const OpCase call = DrawExactCase(*op, dice);
        trials.push_back({call, AnyLayouts(call, mesh, dice), RunOnOneDevice(world, call)});
        accepted[op->name()] += trials.back().expected.error.empty();
      }
    });
    std::string faults;
    Launch({.ranks = 1, .device = device, .threads = 1}, [&](World& world) {
      for (const auto& [call, layouts, exact] : trials) {
        if (exact.error.find("exact mode cannot multiply f64") != std::string::npos) continue;
        const std::string why = Difference(call, exact, RunOnOneDevice(world, call));
        if (!why.empty())
          faults += fmt::format("{} is wrong: {}\n", Describe(call, mesh, layouts), why);
      }
    });
    const auto on_rank = [&](World& world) {
      Dice grad_dice(seed);
      for (const auto& [call, layouts, expected] : trials) {
        const std::string why =
            BitDifference(RunCase(world, call, mesh, layouts, &grad_dice), expected);
        if (world.rank() != mesh.ranks().back() || why.empty()) continue;
        faults += fmt::format("{}: {}\n", Describe(call, mesh, layouts), why);
      }
    };
    OnMesh(mesh, device, on_rank, /*exact=*/true);
    if (!faults.empty()) FAIL_CHECK("seed " << seed << ":\n" << faults);
  }
  for (const auto& [name, count] : accepted) {
    CAPTURE(name);
    CHECK(count >= seeds / 3);
  }
}

TEST_CASE("every op and gradient runs dry, on a mesh of any size") {
  const DeviceMesh mesh({{"x", 3}, {"y", 64}});
  Dice dice(0);
  std::vector<Trial> trials;
  Launch({.ranks = 1, .threads = 1}, [&](World& world) {
    for (int round = 0; round < SeedCount(3); ++round) {
      for (const op_table::Op* op : AllOps()) {
        const OpCase call = DrawCase(*op, Values::kSmooth, dice);
        trials.push_back({call, AnyLayouts(call, mesh, dice), RunOnOneDevice(world, call)});
      }
    }
  });
  const bool exact = GENERATE(false, true);
  DryRun({.ranks = mesh.size(), .exact = exact}, [&](World& world) {
    for (const auto& [call, layouts, expected] : trials) {
      if (!expected.error.empty()) continue;
      DTensors inputs;
      for (const Array& input : call.inputs) {
        const DType dtype = exact && IsFloat(input.dtype) ? DType::kF32 : input.dtype;
        const Spec spec(mesh, input.shape, layouts[inputs.size()], dtype);
        inputs.push_back(Full(world, spec, 0));
        if (IsFloat(input.dtype)) inputs.back().RequireGrad();
      }
      const DTensor output = call.op->call(inputs, call.ReadSettings())[0];
      Expect(output.shape() == expected.outputs[0].shape, Describe(call, mesh, layouts));
      if (output.requires_grad()) output.Backward(OnesLike(output));
    }
  });
}

TEST_CASE("the tests of ops also run on a GPU") {
  const GpuInventory gpus = FindGpus();
  if (gpus.names.empty()) SkipUnlessRequired("WEFT_REQUIRE_GPU", gpus.why_none);
}

TEST_CASE("the manual has the op table as the code makes it") {
  INFO("paste the output of `weft op --list --markdown` into docs/ops.md");
  CHECK(internal::ReadFile("docs/ops.md", 1 << 20).find(op_table::FormatOpTable()) !=
        std::string::npos);
}

}  // namespace
}  // namespace weft::testing

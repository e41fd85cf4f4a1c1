#include "weft/dtensor/checkpoint/checkpoint.h"

#include <absl/crc/crc32c.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <filesystem>

#include "tests/dtensor/checkpoint/counting.h"
#include "weft/dtensor/checkpoint/checkpoint_reader.h"
#include "weft/dtensor/optim/optimizer.h"
#include "weft/tests/support/devices.h"
#include "weft/tests/support/files.h"

namespace weft {
namespace {

namespace fs = std::filesystem;
using namespace testing;
using internal::CheckpointReader;
using internal::Manifest;

std::string Contents(const fs::path& path) { return internal::ReadFile(path, 1 << 20); }

// "w", which counts from `first`, over two shard files.
void SaveTwoShards(const std::string& folder, double first = 0) {
  OnRanks(2, [&](World& world) {
    SaveCheckpoint(world, folder, {{"w", Counting(world, {{"tp", 2}}, {4, 3}, "S0", first)}},
                   {.metadata = {{"step", "17"}}, .files = {{"config.json", "{}"}}});
  });
}

// Expects every rank to get the error, and to keep its values.
void ExpectRefused(const std::string& folder, std::initializer_list<std::string_view> parts) {
  OnRanks(3, [&](World& world) {
    const DTensor w = Counting(world, {{"tp", 3}}, {4, 3}, "S1", 50);
    ExpectError([&] { LoadCheckpoint(world, folder, {{"w", w}}); }, parts);
    ExpectCounting(w, 50);
  });
}

TEST_CASE("a checkpoint loads in every layout, on any number of ranks", "[devices]") {
  const testing::OnEachDevice each_device;
  const std::pair<const char*, const char*> layouts[] = {
      {"dp=1", "R"},          {"tp=3", "S0"},         {"tp=3", "S-1"},
      {"dp=2,tp=2", "S0,S0"}, {"dp=2,tp=2", "S-1,R"}, {"dp=2,tp=2", "S0@1,S0@0"},
      {"dp=2,tp=2", "P,S0"},  {"dp=3,tp=2", "S-1,S0"}};
  // Uneven shards, empty ones beside full ones at the same offset, and no elements at all.
  const Shape shapes[] = {{5, 4}, {2}, {8}, {3, 2, 7}, {0, 3}};
  const std::string folder = ScratchFolder();
  const auto make = [&](World& world, const DeviceMesh& mesh, const char* placements, int first) {
    NamedTensors tensors;
    for (const Shape& shape : shapes) {
      tensors.emplace_back(format_as(shape), Counting(world, mesh, shape, placements, first));
    }
    const std::string replicated = ToString(Placements(mesh.ndim(), Replicate()));
    tensors.emplace_back("scalar", Counting(world, mesh, {}, replicated, first, DType::kI64));
    return tensors;
  };
  for (const auto& from : layouts) {
    const DeviceMesh saved = DeviceMesh::Parse(from.first);
    OnRanks(saved.size(), [&](World& world) {
      SaveCheckpoint(world, folder, make(world, saved, from.second, 1));
    });
    for (const auto& to : layouts) {
      const DeviceMesh mesh = DeviceMesh::Parse(to.first);
      OnRanks(mesh.size(), [&](World& world) {
        const NamedTensors tensors = make(world, mesh, to.second, 99);
        LoadCheckpoint(world, folder, tensors);
        for (const auto& [name, tensor] : tensors) ExpectCounting(tensor, 1);
      });
    }
  }
}

TEST_CASE("replicas are written once, and share the work") {
  const std::string folder = ScratchFolder();
  OnRanks(4, [&](World& world) {
    NamedTensors tensors;
    for (int i = 0; i < 8; ++i) {
      tensors.emplace_back(std::to_string(i), Counting(world, {{"dp", 4}}, {1000}, "R"));
    }
    SaveCheckpoint(world, folder, tensors);
  });
  const CheckpointReader reader(folder);
  REQUIRE(reader.files().size() == 4);
  for (const Manifest::File& file : reader.files()) CHECK(file.bytes / 4000 == 2);
}

TEST_CASE("extras come back on every rank, floats convert, and no other tensor sees the load") {
  const std::string folder = ScratchFolder() / "new" / "folder";
  SaveTwoShards(folder);
  OnRanks(3, [&](World& world) {
    const DTensor w = Counting(world, {{"tp", 2}}, {4, 3}, "S1", 50, DType::kBF16);
    const DTensor before = w.Detach();
    const CheckpointExtras extras = LoadCheckpoint(world, folder, {{"w", w}});
    ExpectEq(extras.metadata.at("step"), "17");
    ExpectEq(extras.files.at("config.json"), "{}");
    if (!w.has_local()) return;
    ExpectCounting(w);
    ExpectCounting(before, 50);
  });
}

TEST_CASE("a finite value that would become infinite is refused on all ranks") {
  struct Case {
    DType from, to;
    double fits, rounds_to, overflows;
  };
  // A value halfway from the largest one to the next power of two rounds up.
  const Case cases[] = {{DType::kF32, DType::kF16, 65519, 65504, 65520},
                        {DType::kBF16, DType::kF16, -65280, -65280, -65536},
                        {DType::kF64, DType::kF16, 65519, 65504, 1e300},
                        {DType::kF32, DType::kBF16, 0x1.fep127, 0x1.fep127, 0x1.ffp127},
                        {DType::kF64, DType::kBF16, 0x1.fe8p127, 0x1.fep127, -1e39},
                        {DType::kF64, DType::kF32, 0x1.fffffe8p127, 0x1.fffffep127, 0x1p128}};
  const std::string folder = ScratchFolder();
  OnRanks(2, [&](World& world) {
    const DeviceMesh mesh{{"tp", 2}};
    for (const Case& c : cases) {
      const auto save = [&](double last) {
        const Tensor whole = Tensor::FromVector<double>(world.device(), {1, INFINITY, last}, {3});
        SaveCheckpoint(world, folder,
                       {{"a", Counting(world, mesh, {2}, "S0")},
                        {"b", DTensor::Distribute(world, whole.Cast(c.from), mesh, {Shard(0)})}});
      };
      const NamedTensors targets = {{"a", Counting(world, mesh, {2}, "S0", 50)},
                                    {"b", Counting(world, mesh, {3}, "S0", 50, c.to)}};
      save(c.overflows);
      ExpectError([&] { LoadCheckpoint(world, folder, targets); }, {"\"b\"", format_as(c.to)});
      for (const auto& [name, tensor] : targets) ExpectCounting(tensor, 50);
      save(c.fits);
      LoadCheckpoint(world, folder, targets);
      Expect(targets[1].second.ToVector<double>() == std::vector<double>{1, INFINITY, c.rounds_to});
    }
  });
}

TEST_CASE("ranks that see different checkpoints under their folder's name load neither") {
  const std::string folders[] = {ScratchFolder(), ScratchFolder()};
  SaveTwoShards(folders[0]);
  SaveTwoShards(folders[1], 1);
  OnRanks(2, [&](World& world) {
    const DTensor w = Counting(world, {{"tp", 2}}, {4, 3}, "S0", 50);
    ExpectError([&] { LoadCheckpoint(world, folders[world.rank()], {{"w", w}}); },
                {folders[1], "another save"});
    ExpectCounting(w, 50);
  });
}

TEST_CASE("an optimizer's state is whole whether or not gradients are set") {
  const std::string folder = ScratchFolder();
  std::vector<double> expected;
  for (const int ranks : {2, 3}) {
    OnRanks(ranks, [&](World& world) {
      const DeviceMesh mesh{{"dp", ranks}};
      const DTensor w = Counting(world, mesh, {5}, "S0").RequireGrad();
      AdamW optimizer({{"w", w}}, {.rate = 0.5});
      NamedTensors state = optimizer.State();
      state.emplace_back("w", w);
      if (ranks == 2) {
        w.SetGrad(Counting(world, mesh, {5}, "S0", -2));
        optimizer.Step();
        SaveCheckpoint(world, folder, state);
      } else {
        LoadCheckpoint(world, folder, state);
      }
      ExpectEq(optimizer.steps(), 1);
      w.SetGrad(Counting(world, mesh, {5}, "S0", 7));
      optimizer.Step();
      const std::vector<double> values = w.ToVector<double>();
      if (ranks == 2 && world.rank() == 0) expected = values;
      if (ranks == 3) Expect(values == expected);
    });
  }
}

TEST_CASE("version 1 gives each parameter the shared step count, and leaves the rate alone") {
  const std::string folder = ScratchFolder();
  OnRanks(1, [&](World& world) {
    const auto scalar = [&](double value, DType dtype) {
      return Counting(world, {{"dp", 1}}, {}, "R", value, dtype);
    };
    const NamedTensors saved = {{"my.optimizer.step", scalar(7, DType::kI64)},
                                {"my.optimizer.exp_avg.w", scalar(1, DType::kF32)},
                                {"my.optimizer.momentum_buffer.v", scalar(1, DType::kF32)}};
    SaveCheckpoint(world, folder, saved);
    const DTensor steps = scalar(0, DType::kI64), rate = scalar(0.5, DType::kF64);
    NamedTensors state = saved;
    state.emplace_back("my.optimizer.steps.w", steps);
    state.emplace_back("my.optimizer.rate.w", rate);
    ExpectError([&] { LoadCheckpoint(world, folder, state); }, {"has no tensor"});

    Manifest manifest = Manifest::Load(folder + "/manifest.json");
    manifest.version = 1;
    internal::WriteFile(folder + "/manifest.json", manifest.Format());
    LoadCheckpoint(world, folder, state);
    ExpectCounting(steps, 7);
    ExpectCounting(rate, 0.5);
    const DTensor of_sgd = scalar(0, DType::kI64), of_frozen = scalar(0, DType::kI64);
    state.emplace_back("my.optimizer.steps.v", of_sgd);
    state.emplace_back("my.optimizer.steps.frozen", of_frozen);
    LoadCheckpoint(world, folder, state);
    ExpectCounting(of_sgd, 7);
    ExpectCounting(of_frozen, 0);
  });
}

TEST_CASE("optimizers whose states are joined each get their own rate back") {
  const std::string folder = ScratchFolder();
  OnRanks(2, [&](World& world) {
    const DeviceMesh mesh{{"dp", 2}};
    AdamW fast({{"a", Counting(world, mesh, {3}, "S0").RequireGrad()}}, {.rate = 0.5});
    Sgd slow({{"b", Counting(world, mesh, {3}, "S0").RequireGrad()}}, {.rate = 0.25});
    NamedTensors state = fast.State();
    std::ranges::copy(slow.State(), std::back_inserter(state));
    SaveCheckpoint(world, folder, state);
    fast.set_rate(1);
    slow.set_rate(1);
    LoadCheckpoint(world, folder, state);
    ExpectEq(fast.rate(), 0.5);
    ExpectEq(slow.rate(), 0.25);
  });
}

TEST_CASE("a parameter resumes alike whether it was frozen at the save, at the load or never") {
  const std::string folder = ScratchFolder();
  for (const bool trained_before : {false, true}) {
    OnRanks(2, [&](World& world) {
      const DeviceMesh mesh{{"dp", 2}};
      const auto step = [&](AdamW& optimizer, const DTensor& w, double gradient) {
        w.RequireGrad().SetGrad(Counting(world, mesh, {3}, "S0", gradient));
        optimizer.Step();
        return w.ToVector<double>();
      };
      const auto state_of = [](const AdamW& optimizer, const DTensor& w) {
        NamedTensors state = optimizer.State();
        state.emplace_back("w", w);
        return state;
      };
      const DTensor w = Counting(world, mesh, {3}, "S0");
      AdamW optimizer({{"w", w}});
      if (trained_before) step(optimizer, w, -9);
      SaveCheckpoint(world, folder, state_of(optimizer, w));
      const std::vector<double> expected = step(optimizer, w, 2);

      const DTensor frozen = Counting(world, mesh, {3}, "S0", 50);
      AdamW fresh({{"w", frozen}});
      LoadCheckpoint(world, folder, state_of(fresh, frozen));
      Expect(step(fresh, frozen, 2) == expected);
      LoadCheckpoint(world, folder, state_of(optimizer, w));
      Expect(step(optimizer, w, 2) == expected);
    });
  }
}

TEST_CASE("two different tensors under one name are refused, and equal ones saved once") {
  const std::string folder = ScratchFolder();
  OnRanks(4, [&](World& world) {
    const DeviceMesh mesh{{"pp", 2}, {"tp", 2}};
    const int stage = world.rank() / 2;
    const auto save = [&](const DTensor& tensor) {
      SaveCheckpoint(world, folder, {{"layers.0", tensor}});
    };
    const DeviceMesh mine = mesh.Select("pp", stage);
    const char* placements = stage == 0 ? "S0" : "S1";
    ExpectError([&] { save(Counting(world, mine, {2, 3}, placements, stage)); },
                {"two different tensors", "layers.0"});
    ExpectError([&] { save(Counting(world, mine, {2 + stage, 3}, "R")); }, {"two different"});
    ExpectError([&] { save(Counting(world, mesh, {2}, "R,S0", 2 * stage)); },
                {"layers.0", "replicas hold different values"});
    ExpectError(
        [&] {
          SaveCheckpoint(world, folder,
                         {{"w", Counting(world, mesh, {2}, "R,R")},
                          {"w", Counting(world, mesh, {2}, "R,R", 1)}});
        },
        {"two different tensors"});
    ExpectError(
        [&] {
          SaveCheckpoint(world, folder,
                         {{world.rank() == 3 ? "v" : "w", Counting(world, mesh, {4}, "S0,S0")}});
        },
        {"rank 3 saves", "but rank 0 does not"});
    Expect(fs::is_empty(folder));
    world.all().Barrier();
    save(Counting(world, mine, {2, 3}, placements));
  });
  CHECK(CheckpointReader(folder).files().size() == 2);
}

TEST_CASE("a wrong name, shape or dtype is named before anything is loaded") {
  const std::string folder = ScratchFolder();
  OnRanks(2, [&](World& world) {
    const DeviceMesh mesh{{"tp", 2}};
    SaveCheckpoint(
        world, folder,
        {{"a", Counting(world, mesh, {4}, "S0")}, {"nested.b", Counting(world, mesh, {4}, "R")}});
    const DTensor a = Counting(world, mesh, {4}, "S0", 50);
    const auto load = [&](const std::string& name, const DTensor& other) {
      LoadCheckpoint(world, folder, {{"a", a}, {name, other}});
    };
    ExpectError([&] { load("c", a); }, {"has no tensor \"c\""});
    ExpectError([&] { load("nested.b", Counting(world, mesh, {2, 2}, "R")); },
                {"nested.b", "f32[4]", "f32[2,2]"});
    ExpectError([&] { load("nested.b", Counting(world, mesh, {4}, "R", 0, DType::kI64)); },
                {"nested.b", "i64[4]"});
    ExpectError([&] { load("a", a); }, {"nested.b", "nothing here takes"});
    ExpectCounting(a, 50);
    LoadCheckpoint(world, folder, {{"a", a}}, {.allow_unused = true});
    ExpectCounting(a);
  });
}

TEST_CASE("a damaged checkpoint is refused by the name of the file") {
  const fs::path folder = ScratchFolder(), other = ScratchFolder();
  SaveTwoShards(folder);
  SaveTwoShards(other, 1);
  const std::string name = "shard-00002.safetensors";
  const std::string shard = Contents(folder / name);
  SECTION("missing") {
    fs::remove(folder / name);
    ExpectRefused(folder, {name, "missing"});
  }
  SECTION("cut off") {
    fs::resize_file(folder / name, shard.size() - 1);
    ExpectRefused(folder, {name, "cut off"});
  }
  SECTION("one bit flipped, anywhere") {
    for (size_t at = 0; at < shard.size(); at += 3) {
      std::string flipped = shard;
      flipped[at] ^= 1;
      internal::WriteFile(folder / name, flipped);
      ExpectRefused(folder, {name});
    }
  }
  SECTION("from another save") {
    fs::copy_file(other / name, folder / name, fs::copy_options::overwrite_existing);
    ExpectRefused(folder, {name, "another save"});
  }
  SECTION("one file too many") {
    fs::copy_file(other / name, folder / "stale.safetensors");
    ExpectRefused(folder, {"stale.safetensors", "not part"});
  }
  SECTION("a small file altered") {
    internal::WriteFile(folder / "config.json", "[]");
    ExpectRefused(folder, {"config.json", "altered"});
  }
  SECTION("no manifest") {
    fs::remove(folder / "manifest.json");
    ExpectRefused(folder, {"manifest.json", "missing"});
  }
  SECTION("an altered manifest") {
    std::string text = Contents(folder / "manifest.json");
    text.replace(text.find("\"17\""), 4, "\"18\"");
    internal::WriteFile(folder / "manifest.json", text);
    ExpectRefused(folder, {"manifest.json", "altered"});
  }
}

TEST_CASE("a manifest's checksum covers the bytes that the format prescribes") {
  const Manifest manifest{.metadata = {{"note", "\b\f\\b\n"}}};
  const std::string_view covered =
      R"({"format": "weft-checkpoint", "version": 2, "metadata": {"note": "\u0008\u000c\\b\n"}, )"
      R"("files": [], "tensors": {}})";
  CHECK_THAT(manifest.Format(), Catch::Matchers::ContainsSubstring(std::to_string(
                                    static_cast<uint32_t>(absl::ComputeCrc32c(covered)))));
}

TEST_CASE("a manifest may be saved with a BOM and CRLF, but names no file outside its folder") {
  Manifest manifest{.files = {{"a.safetensors", 8, 1}}};
  std::string text = "\xEF\xBB\xBF";
  for (const char c : manifest.Format()) text += c == '\n' ? "\r\n" : std::string(1, c);
  CHECK(Manifest::Parse(text, "m").files.at(0).bytes == 8);
  text.replace(text.find("\"version\": 2"), 12, "\"version\": 3");
  ExpectError([&] { Manifest::Parse(text, "m"); }, {"version 3"});
  for (const char* name : {"../a", "/a", "a/b", "..", "", ".weft-staging", "manifest.json"}) {
    manifest.files[0].name = name;
    ExpectError([&] { Manifest::Parse(manifest.Format(), "m"); }, {"m: ", "name"});
  }
}

TEST_CASE("a save replaces its own files and no others") {
  const fs::path folder = ScratchFolder();
  internal::WriteFile(folder / "notes.txt", "mine");
  SaveTwoShards(folder);
  const auto save = [&](const CheckpointExtras& extras) {
    OnRanks(1, [&](World& world) {
      SaveCheckpoint(world, folder, {{"w", Counting(world, {{"tp", 1}}, {2}, "R")}}, extras);
    });
  };
  save({});
  CHECK(std::distance(fs::directory_iterator(folder), {}) == 3);
  ExpectError([&] { save({.files = {{"notes.txt", ""}}}); }, {"notes.txt", "not part"});
  ExpectError([&] { save({.files = {{"../notes.txt", ""}}}); }, {"inside its folder"});
  internal::WriteFile(folder / "model.safetensors", "weights");
  ExpectError([&] { save({}); }, {"model.safetensors", "not part"});
  fs::remove(folder / "model.safetensors");
  const internal::StagedSave running(folder, {});
  ExpectError([&] { save({}); }, {"another run"});
  CHECK(Contents(folder / "notes.txt") == "mine");
}

TEST_CASE("shards without a manifest load if they cover their tensors") {
  const fs::path folder = ScratchFolder();
  const auto write = [&](const std::string& name, int row, int rows) {
    const std::string info = fmt::format(R"({{"w": {{"saved_offsets": [{}, 0]}}}})", row);
    internal::SafetensorsWriter writer(folder / name, {{"w", DType::kF64, {rows, 3}}},
                                       {{"DCP_SHARDING_INFO", info}});
    writer.Append("w", CountFrom(row * 3, {rows, 3}).data(), rows * 24);
    writer.Commit();
  };
  write("a.safetensors", 0, 1);
  write("c.safetensors", 3, 1);
  ExpectRefused(folder, {"6 of the 12 elements", "missing"});
  write("b.safetensors", 2, 2);
  ExpectRefused(folder, {"b.safetensors and c.safetensors", "both hold"});
  write("b.safetensors", 1, 2);
  OnRanks(2, [&](World& world) {
    const DTensor w = Counting(world, {{"tp", 2}}, {4, 3}, "S1", 50);
    LoadCheckpoint(world, folder, {{"w", w}});
    ExpectCounting(w);
  });
}

}  // namespace
}  // namespace weft

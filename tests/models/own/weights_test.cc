#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <filesystem>

#include "recorded.h"
#include "weft/io/safetensors.h"
#include "weft/tests/models/own/small_model.h"
#include "weft/tests/support/files.h"

namespace weft::testing {
namespace {

Doubles WeightsOf(nn::Module& model) {
  Doubles values;
  for (const nn::Parameter* one : model.ParametersAndBuffers()) AppendValues(values, one->value());
  return values;
}

// Runs `use` on every rank, with the small model placed on the mesh and not filled.
void WithModel(const char* mesh, const std::function<void(World&, nn::Sequential&)>& use) {
  const Job job = SmallJob(mesh, DType::kF32);
  Launch({.ranks = job.mesh.size(), .strict = true}, [&](World& world) {
    const auto model = SmallModel(false);
    const Pipe pipe = BuildStages(world, job, *model, SmallRecipe("", *model).parallel);
    use(world, *model);
  });
}

TEST_CASE("weights go out under other names and shapes, and come in on any mesh") {
  const std::string folder = ScratchFolder() / "new" / "model";
  const WeightOptions names = {.rename = {{"up.", "mlp.0."}, {"down.", "mlp.2."}}};
  Doubles saved;
  WithModel("fsdp=2,pp=3,tp=2", [&](World& world, nn::Sequential& model) {
    FillWithWaves(world, model);
    SaveWeights(model, folder, names);
    if (const Doubles values = WeightsOf(model); world.rank() == 0) saved = values;
  });
  const internal::SafetensorsFolder files(folder);
  CHECK(files.Get("mlp.0.weight").shape == Shape{10, 6});
  CHECK(files.Get("mlp.0.bias").shape == Shape{10});
  std::vector<float> down(30);
  files.Read("mlp.2.weight", {3, 10}, Box::Whole({3, 10}), down.data());
  ExpectNear({down.begin(), down.end()}, Wave({3, 10}, 3), 1e-7);

  const std::string source = folder + GENERATE("", "/model.safetensors");
  WithModel(GENERATE("dp=1", "tp=7", "pp=2,fsdp=3"), [&](World&, nn::Sequential& model) {
    LoadWeights(model, source, names);
    ExpectNear(WeightsOf(model), saved, 0);
  });
}

void WriteOnes(const std::string& path, const std::map<std::string, Shape>& shapes,
               double last = 1) {
  std::vector<internal::SafetensorsWriter::Declaration> tensors;
  for (const auto& [name, shape] : shapes) tensors.push_back({name, DType::kF64, shape});
  internal::SafetensorsWriter writer(path, tensors);
  for (const auto& [name, shape] : shapes) {
    const Doubles values(shape.product(), name == "down.bias" ? last : 1);
    writer.Append(name, values.data(), 8 * std::ssize(values));
  }
  writer.Commit();
}

TEST_CASE("all that does not fit is listed, and nothing changes") {
  const std::string odd = ScratchFolder() / "odd.safetensors", huge = odd + ".2.safetensors";
  WriteOnes(odd,
            {{"table.weight", {23, 6}}, {"up.weight", {6, 10}}, {"up.bias", {1, 10}}, {"x", {2}}});
  WriteOnes(huge, {{"table.weight", {23, 6}}, {"down.bias", {3}}}, 1e300);
  WithModel("tp=2", [&](World& world, nn::Sequential& model) {
    FillWithWaves(world, model);
    const Doubles before = WeightsOf(model);
    ExpectError(
        [&] { LoadWeights(model, odd); },
        {"missing from the files (2)", "down.weight", "down.bias", "unused by the module (1)",
         "\"x\"", "shape or kind (1)", "up.weight is F64[6,10], but up.weight is f32[5,2,6]"});
    ExpectError([&] { LoadWeights(model, huge, {.optional = {"*"}}); }, {"down.bias"});
    ExpectError([&] { LoadWeights(model, odd + ".no.safetensors"); }, {"there is no file"});
    ExpectNear(WeightsOf(model), before, 0);

    LoadWeights(model, odd,
                {.rename = {{"up.weight", "gone"}}, .ignored = {"x", "up.w*"}, .optional = {"*"}});
    const Doubles after = WeightsOf(model);
    Expect(after.front() == 1 && after.back() == before.back());
  });
  SUCCEED();
}

class Oddities : public nn::Module {
 public:
  explicit Oddities(double value) {
    AddParameter("scale", {}, nn::Init::Constant(value));
    AddParameter("none", {0, 2}, nn::Init::Constant(value));
    AddBuffer("count", {3}, nn::Init::Constant(value), DType::kI64);
    AddParameter("first", {3}, nn::Init::Constant(value));
    AddParameter("second", {3}, nn::Init::Constant(0)).TieTo(*FindOwnParameter("first"));
  }

 private:
  Tensors Forward(const Tensors& inputs) override { return inputs; }
};

TEST_CASE("scalars, empty tensors, integer buffers and tied weights go out and in") {
  const std::string file = ScratchFolder() / "odd.safetensors";
  Launch({.ranks = 2}, [&](World& world) {
    Oddities saved(70000), loaded(0);
    for (Oddities* module : {&saved, &loaded}) module->Bind(world, DeviceMesh({{"dp", 2}}));
    ExpectError([&] { SaveWeights(saved, file); }, {"scale", "no values"});
    saved.Initialize();
    SaveWeights(saved, file, {.dtype = DType::kF64});
    ExpectError([&] { SaveWeights(saved, file, {.dtype = DType::kF16}); }, {"scale", "f16"});
    ExpectError([&] { SaveWeights(saved, file, {.rename = {{"none", "scale"}}}); }, {"both saved"});
    ExpectError([&] { SaveWeights(saved, file + "/below"); }, {"odd.safetensors"});
    LoadWeights(loaded, file);
    ExpectNear(WeightsOf(loaded), Doubles(7, 70000), 0);
  });
  CHECK(internal::SafetensorsFile(file).entries().size() == 4);
}

TEST_CASE("a tied weight loads under either name, and a transposed matrix does not load") {
  const std::string file = ScratchFolder() / "w.safetensors";
  Launch({}, [&](World& world) {
    Oddities tied(0);
    nn::Linear linear(Shape{4, 6}, Shape{6}, {.bias = false});
    tied.Bind(world, DeviceMesh({{"dp", 1}}));
    linear.Bind(world, tied.mesh());
    WriteOnes(file, {{"second", {3}}});
    LoadWeights(tied, file, {.optional = {"scale", "none", "count"}});
    ExpectEq(WeightsOf(tied).back(), 1);
    WriteOnes(file, {{"weight", {24, 6}}});
    ExpectError([&] { LoadWeights(linear, file); }, {"F64[24,6]"});
    LoadWeights(linear, file, {.shapes = {{"weight", {24, 6}}}});
    ExpectError([&] { SaveWeights(linear, file, {.shapes = {{"wait", {1}}}}); }, {"wait"});
  });
  SUCCEED();
}

}  // namespace
}  // namespace weft::testing

// Every graph that weft can ask of cuDNN, built for an H100 that is only described. This shows that
// cuDNN accepts and compiles them, and nothing about their numbers.

#include <dlfcn.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <set>

#include "weft/kernels/builtin/attention_pieces.h"
#include "weft/kernels/cuda/attention_library.h"
#include "weft/kernels/cuda_device.h"
#include "weft/kernels/grid/library_use.h"

namespace weft::kernels {
namespace {

constexpr char kH100[] = R"({"deviceVer": 900, "multiProcessorCount": 132, "warpSize": 32,
  "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448,
  "reservedSharedMemoryPerBlock": 1024, "maxRegistersPerSM": 65536, "maxCtasPerSM": 32,
  "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048, "regsPerBlock": 65536,
  "totalGlobalMem": 85000000000, "smClockRateKHz": 1980000, "memClockRateKHz": 2619000,
  "l2CacheSize": 52428800, "maxBlockSize": [1024, 1024, 64],
  "maxGridSize": [2147483647, 65535, 65535], "supportCoopLaunch": 1, "pciDeviceId": 0,
  "isTccDriver": 0, "cudaDeviceId": 0, "driverVer": 13000, "deviceName": "H100"})";

// cuDNN wants a driver to hand its kernels to. A real one is never hidden.
int64_t Build(const FusedAttentionShape& shape, bool compile) {
  static const bool has_driver =
      !FindGpus().names.empty() || dlopen("tests/kernels/cuda/libcuda.so.1", RTLD_NOW) != nullptr;
  REQUIRE(has_driver);
  return BuildCudnnAttention(shape, kH100, 90, compile);
}

struct Sizes {
  int64_t queries, kv_heads, group, dim;
  Shape bias = {1, 1, 1, 1};  // Which of the batch, queries and heads it has, by 0 for all.
};

// Returns the shapes into which weft cuts a call that has the traits of `use`.
std::set<FusedAttentionShape> ShapesFor(const LibraryUse& use, const Sizes& sizes) {
  const std::shared_ptr<Device> meta = MakeMetaDevice();
  const auto [queries, kv_heads, group, dim, bias] = sizes;
  const int64_t batch = 2, keys = use.bottom_right ? 2 * queries : queries;
  const Shape rows = {batch, queries, kv_heads, group};
  const Tensor query = Tensor::Empty(*meta, rows.Then({dim}), use.dtype);
  const Tensor key = Tensor::Empty(*meta, {batch, keys, kv_heads, dim}, use.dtype);
  AttentionTensors tensors = {query, key, key, query, Tensor::Empty(*meta, rows, DType::kF32)};
  const AttentionArgs args = {.scale = 0.125,
                              .causal = use.causal,
                              .first_query = keys - queries,
                              .window = use.window ? queries / 8 : 0};
  if (use.bias) {
    Shape shape = rows;
    for (int d = 0; d < 4; ++d) shape[d] = bias[d] == 0 ? rows[d] : 1;
    tensors.bias = Tensor::Empty(*meta, shape.Then({keys}), DType::kF32).Expand(rows.Then({keys}));
  }
  std::vector<QuerySpan> spans;
  if (use.ragged) {
    tensors.spans = Tensor::Empty(*meta, {batch, queries, 3}, DType::kI64);
    for (int64_t i = 0; i < batch * queries; ++i)
      spans.push_back({args.first_query + i % queries, 0, keys});
  }
  REQUIRE(attention::SuitsLibrary(args, tensors));
  std::set<FusedAttentionShape> shapes;
  const bool backward = use.call == LibraryUse::Call::kAttentionGrad;
  for (const attention::Piece& piece : attention::CutIntoPieces(args, tensors, spans, backward)) {
    shapes.insert(piece.shape);
  }
  REQUIRE(!shapes.empty());
  return shapes;
}

TEST_CASE("cuDNN compiles every kind of attention for an H100") {
  for (const LibraryUse& use : LibraryUse::All()) {
    if (use.call == LibraryUse::Call::kProduct) continue;
    CAPTURE(format_as(use));
    for (const FusedAttentionShape& shape : ShapesFor(use, {2048, 8, 4, 128, {1, 0, 0, 0}})) {
      CHECK(LibraryUse::Of(shape) == use);
      // Compiling takes over a second, and the two dtypes share their code.
      CHECK_NOTHROW(Build(shape, /*compile=*/use.dtype == DType::kBF16));
    }
  }
}

TEST_CASE("cuDNN has an engine for each kind at other sizes") {
  for (const LibraryUse& use : LibraryUse::All()) {
    if (use.call == LibraryUse::Call::kProduct || use.dtype != DType::kBF16) continue;
    for (const Sizes& sizes : {Sizes{136, 1, 2, 64, {1, 0, 1, 0}}, Sizes{20, 3, 1, 8, {0, 1, 1, 1}},
                               Sizes{100, 1, 1, 72, {0, 0, 1, 1}}, Sizes{8192, 2, 2, 256}}) {
      CAPTURE(format_as(use), sizes.queries, sizes.dim);
      for (const FusedAttentionShape& shape : ShapesFor(use, sizes))
        CHECK_NOTHROW(Build(shape, false));
    }
  }
}

TEST_CASE("the chunks of a long prompt need few shapes") {
  const std::shared_ptr<Device> meta = MakeMetaDevice();
  const Tensor query = Tensor::Empty(*meta, {1, 512, 8, 4, 128}, DType::kBF16);
  const Tensor cache = Tensor::Empty(*meta, {1, 32768 + 20, 8, 128}, DType::kBF16);
  std::set<FusedAttentionShape> shapes;
  for (int64_t first = 0; first < 32768; first += 512) {
    for (const attention::Piece& piece : attention::CutIntoPieces(
             {.first_query = first}, {query, cache, cache, query}, {}, /*backward=*/false)) {
      shapes.insert(piece.shape);
    }
  }
  // There is one for each power of two from 512 to 32,768 keys.
  CHECK(shapes.size() == 7);
}

TEST_CASE("a window that reaches into another rank's keys stays in cuDNN") {
  const std::shared_ptr<Device> meta = MakeMetaDevice();
  const Tensor query = Tensor::Empty(*meta, {1, 512, 1, 2, 64}, DType::kBF16);
  const Tensor key = Tensor::Empty(*meta, {1, 768, 1, 64}, DType::kBF16);
  const AttentionTensors tensors = {query, key, key, query};
  const bool causal = GENERATE(true, false), backward = GENERATE(true, false);
  std::set<FusedAttentionShape> shapes;
  for (const int64_t window : {100, 600, 1000}) {
    for (int64_t first_query = 0; first_query < 4000; first_query += 256) {
      CAPTURE(causal, backward, window, first_query);
      const AttentionArgs args = {
          .causal = causal, .first_query = first_query, .window = window, .first_key = 1536};
      const AttentionMask mask(args, 512, 768);
      std::vector<KeyRange> seen(512, KeyRange{0, 0});
      for (const attention::Piece& piece : attention::CutIntoPieces(args, tensors, {}, backward)) {
        shapes.insert(piece.shape);
        const auto [behind, ahead, bottom_right] = piece.shape.band;
        for (int64_t i = 0; i < piece.queries; ++i) {
          const int64_t own =
              (bottom_right ? piece.keys.end - piece.queries : piece.keys.begin) + i;
          seen[piece.first_query + i] =
              KeyRange{behind < 0 ? 0 : own + 1 - behind, ahead < 0 ? 768 : own + 1 + ahead}.Within(
                  piece.keys);
        }
      }
      int wrong = 0;
      for (int64_t i = 0; i < 512; ++i) {
        const KeyRange visible = mask.VisibleKeys(0, i);
        wrong += seen[i] == (visible.size() > 0 ? visible : KeyRange{0, 0}) ? 0 : 1;
      }
      CHECK(wrong == 0);
    }
  }
  for (const FusedAttentionShape& shape : shapes) CHECK_NOTHROW(Build(shape, /*compile=*/false));
}

TEST_CASE("the repeatable backward pass keeps its workspace near the cap") {
  const LibraryUse use = {
      .call = LibraryUse::Call::kAttentionGrad, .dtype = DType::kBF16, .causal = true};
  for (const int64_t tokens : {8192, 32768}) {
    for (const FusedAttentionShape& shape : ShapesFor(use, {tokens, 8, 4, 128})) {
      CAPTURE(tokens, shape.queries, shape.keys, shape.kv_heads);
      CHECK(Build(shape, /*compile=*/true) <= attention::kMostScoreBytes * 5 / 4);
    }
  }
}

}  // namespace
}  // namespace weft::kernels

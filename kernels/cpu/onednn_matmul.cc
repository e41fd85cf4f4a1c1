#include "weft/kernels/cpu/onednn_matmul.h"

#include <absl/container/flat_hash_map.h>
#include <omp.h>

#include <algorithm>
#include <oneapi/dnnl/dnnl.hpp>
#include <string_view>

#include "weft/base/error.h"
#include "weft/kernels/portable/element.h"

namespace weft::kernels {
namespace {

constexpr size_t kMostProducts = 256;

// oneDNN would share a product among OpenMP's threads, which all wait for the slowest. So it gets
// one thread, and Workers share out blocks. It reads the calling thread's OpenMP setting, which may
// be the user's.
class OneThreadScope {
 public:
  OneThreadScope() { omp_set_num_threads(1); }
  OneThreadScope(const OneThreadScope&) = delete;
  ~OneThreadScope() { omp_set_num_threads(before_); }

 private:
  int before_ = omp_get_max_threads();
};

// Whether the matrices are stored by rows or by columns, one after another, without overlap.
bool IsPlain(const MatmulProblem::Strides& s, int64_t rows, int64_t columns) {
  return (s.column == 1 && s.row >= columns && s.batch >= rows * s.row) ||
         (s.row == 1 && s.column >= rows && s.batch >= columns * s.column);
}

// How each matrix of the result is cut into blocks. oneDNN's sums may depend on a block's shape, so
// this depends on the problem and the number of threads alone.
struct BlockGrid {
  BlockGrid(const MatmulProblem& p, int threads) {
    // Each block packs its operands again, so only large ones are cut to even out slowed threads.
    constexpr int64_t kUnit = 32, kLargeBlock = 1024 * 1024, kMostBlocksPerThread = 4;
    const int64_t each = p.batch * p.m * p.n / threads / kLargeBlock;
    const int64_t blocks =
        threads == 1 ? 1 : threads * std::clamp<int64_t>(each, 1, kMostBlocksPerThread);
    const int64_t per_matrix = CeilDiv(blocks, p.batch);
    // The squarest blocks have the least to pack.
    height = p.m;
    width = p.n;
    for (int64_t rows = 1; rows <= per_matrix; ++rows) {
      if (per_matrix % rows != 0) continue;
      const int64_t h = std::min(p.m, CeilDiv(p.m, rows * kUnit) * kUnit);
      const int64_t w = std::min(p.n, CeilDiv(p.n, per_matrix / rows * kUnit) * kUnit);
      if ((h + kUnit) * (w + kUnit) >= (height + kUnit) * (width + kUnit)) continue;
      height = h;
      width = w;
    }
    down = CeilDiv(p.m, height);
    across = CeilDiv(p.n, width);
  }

  int64_t height, width, down, across;
};

// The code for an m by n block of one matrix. Several threads may run it at once.
struct Primitive {
  dnnl::matmul matmul;  // Empty if there is no fast one.
  std::vector<std::pair<int, dnnl::memory::desc>> arguments;
  int64_t scratch_bytes = 0;
};

Primitive MakePrimitive(const dnnl::engine& engine, const MatmulProblem& p, int64_t m, int64_t n) {
  using Type = dnnl::memory::data_type;
  const Type type = p.dtype == DType::kF32    ? Type::f32
                    : p.dtype == DType::kBF16 ? Type::bf16
                                              : Type::f16;
  const dnnl::memory::desc a({m, p.k}, type, {p.a.row, p.a.column});
  const dnnl::memory::desc b({p.k, n}, type, {p.b.row, p.b.column});
  const dnnl::memory::desc out({m, n}, p.wide ? Type::f32 : type, {p.n, 1});
  const dnnl::memory::desc bias =
      p.bias ? dnnl::memory::desc({1, n}, type, {n, 1}) : dnnl::memory::desc();
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  attributes.set_deterministic(true);
  if (p.accumulate) {
    dnnl::post_ops add_to_result;
    add_to_result.append_sum();
    attributes.set_post_ops(add_to_result);
  }
  const dnnl::matmul::primitive_desc description(engine, a, b, bias, out, attributes,
                                                 /*allow_empty=*/true);
  if (!description || std::string_view(description.impl_info_str()).starts_with("ref")) return {};

  Primitive primitive = {dnnl::matmul(description),
                         {{DNNL_ARG_SRC, a},
                          {DNNL_ARG_WEIGHTS, b},
                          {DNNL_ARG_DST, out},
                          {DNNL_ARG_SCRATCHPAD, description.scratchpad_desc()}},
                         static_cast<int64_t>(description.scratchpad_desc().get_size())};
  if (p.bias) primitive.arguments.emplace_back(DNNL_ARG_BIAS, bias);
  return primitive;
}

// The code for all blocks of a problem.
struct CompiledProduct {
  CompiledProduct(const dnnl::engine& engine, const MatmulProblem& p, int threads)
      : grid(p, threads) {
    const OneThreadScope one_thread;
    for (const bool last_row : {false, true}) {
      for (const bool last_column : {false, true}) {
        Primitive& primitive = primitives[last_row][last_column] =
            MakePrimitive(engine, p, last_row ? p.m - (grid.down - 1) * grid.height : grid.height,
                          last_column ? p.n - (grid.across - 1) * grid.width : grid.width);
        if (!primitive.matmul) return;
      }
    }
    fast = true;
  }

  BlockGrid grid;
  Primitive primitives[2][2];  // By whether the block is in the last row, and in the last column.
  bool fast = false;
};

}  // namespace

struct OneDnnMatmul::State {
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  absl::flat_hash_map<MatmulProblem, CompiledProduct> products;
};

OneDnnMatmul::OneDnnMatmul() = default;
OneDnnMatmul::~OneDnnMatmul() = default;

bool OneDnnMatmul::Run(Workers& workers, const MatmulProblem& p, const Tensor& a, const Tensor& b,
                       const Tensor& bias, const Tensor& out) {
  if (p.dtype == DType::kF64 || !IsPlain(p.a, p.m, p.k) || !IsPlain(p.b, p.k, p.n)) return false;
  try {
    if (state_ == nullptr) state_ = std::make_unique<State>();
    auto& [engine, products] = *state_;
    // oneDNN has a cache of its own, so those still in use come back without being compiled.
    if (products.size() == kMostProducts && !products.contains(p)) products.clear();
    const CompiledProduct& product =
        products.try_emplace(p, engine, p, workers.threads()).first->second;
    if (!product.fast) return false;

    const BlockGrid& grid = product.grid;
    const auto at = [&](const Tensor& x, int64_t offset) {
      return x.data<std::byte>() + offset * SizeOf(x.dtype());
    };
    const auto compute = [&](int64_t begin, int64_t end, Scratch& scratch) {
      const OneThreadScope one_thread;
      dnnl::stream stream(state_->engine);
      for (int64_t block = begin; block < end; ++block) {
        const int64_t i = block / (grid.down * grid.across);
        const int64_t row = block / grid.across % grid.down * grid.height;
        const int64_t column = block % grid.across * grid.width;
        const Primitive& primitive =
            product.primitives[row + grid.height >= p.m][column + grid.width >= p.n];
        void* const addresses[] = {
            at(a, i * p.a.batch + row * p.a.row), at(b, i * p.b.batch + column * p.b.column),
            at(out, (i * p.m + row) * p.n + column), scratch.Reserve<char>(primitive.scratch_bytes),
            p.bias ? at(bias, column) : nullptr};
        std::unordered_map<int, dnnl::memory> arguments;
        for (const auto& [role, layout] : primitive.arguments)
          arguments.emplace(role,
                            dnnl::memory(layout, state_->engine, addresses[arguments.size()]));
        primitive.matmul.execute(stream, arguments);
        stream.wait();
      }
    };
    workers.Split(p.batch * grid.down * grid.across, grid.height * grid.width * p.k / 8, compute);
  } catch (const dnnl::error& error) {
    FailRun("matmul of {}{} and {}: oneDNN: {}", p.dtype, a.shape(), b.shape(), error.what());
  }
  return true;
}

}  // namespace weft::kernels

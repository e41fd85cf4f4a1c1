// The CPU's own kernels, on both sides of each size and stride at which they change course.

#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "weft/kernels/builtin/attention.h"
#include "weft/kernels/builtin/attention_grad.h"
#include "weft/kernels/builtin/binary.h"
#include "weft/kernels/builtin/combine.h"
#include "weft/kernels/builtin/copy.h"
#include "weft/kernels/builtin/cross_entropy.h"
#include "weft/kernels/builtin/fill.h"
#include "weft/kernels/builtin/indexing.h"
#include "weft/kernels/builtin/matmul.h"
#include "weft/kernels/builtin/norm.h"
#include "weft/kernels/builtin/optimizers.h"
#include "weft/kernels/builtin/random.h"
#include "weft/kernels/builtin/reduce.h"
#include "weft/kernels/builtin/rotary.h"
#include "weft/kernels/builtin/softmax.h"
#include "weft/kernels/builtin/sort.h"
#include "weft/kernels/builtin/special.h"
#include "weft/kernels/builtin/sum_squares.h"
#include "weft/kernels/builtin/unary.h"
#include "weft/tests/kernels/cpu/comparison.h"

namespace weft::kernels {
namespace {

using testing::Compare;
using testing::ExpectSameBits;
using testing::Run;

// Around a vector, a block, and the least that threads share.
constexpr int64_t kLengths[] = {1, 15, 17, 1024, 1025, 70001};

const std::vector<double> kEdges = {NAN,  INFINITY, -INFINITY, 0,    -0.0, 1,   -1,   1e-40, 1e-7,
                                    88.5, 89,       -87,       -200, 1e4,  4e4, -1e9, 3e18};

std::vector<UnaryFn> AllUnary() {
  std::vector<UnaryFn> all;
  for (int i = 0; i <= static_cast<int>(UnaryFn::kSilu); ++i) all.push_back(UnaryFn(i));
  return all;
}

constexpr BinaryFn kArithmetic[] = {
    BinaryFn::kAdd,      BinaryFn::kSub,          BinaryFn::kMul,
    BinaryFn::kMaximum,  BinaryFn::kMinimum,      BinaryFn::kDiv,
    BinaryFn::kGeluGrad, BinaryFn::kGeluTanhGrad, BinaryFn::kSiluGrad};

TEST_CASE("functions are accurate over their whole domains") {
  Compare({}, [](Run& run) {
    for (const Tensor& x : {run.Input({2001}, -12, 12), run.Values(kEdges)}) {
      for (const UnaryFn fn : AllUnary()) run.Call(Unary{fn, x, run.Output(x.shape())});
    }
  });
  Compare({.roundings = 32}, [](Run& run) {
    const Tensor a = run.Input({2001}, -12, 12), b = run.Input({2001}, -1, 1);
    for (const BinaryFn fn : kArithmetic) run.Call(Binary{fn, a, b, run.Output({2001})});
  });
  Compare({.scale = 0}, [](Run& run) {
    const Tensor x = run.Values(kEdges);
    for (const BinaryFn fn : std::span(kArithmetic, 6)) {
      run.Call(Binary{fn, x, x.Reshape({17, 1}), run.Output({17, 17})});
    }
    for (const BinaryFn fn : {BinaryFn::kEq, BinaryFn::kNe, BinaryFn::kLt, BinaryFn::kLe,
                              BinaryFn::kGt, BinaryFn::kGe}) {
      run.Call(Binary{fn, x, x.Reshape({17, 1}), run.Output({17, 17}, DType::kBool)});
      run.Call(
          BinaryScalar{fn, x, -1, true, run.Output({17, 2}, DType::kBool).AsStrided({17}, {2})});
    }
    const Tensor small = run.Input({999}, -1e-3, 1e-3);
    for (const UnaryFn fn : AllUnary()) run.Call(Unary{fn, small, run.Output({999})});
  });
}

TEST_CASE("the special functions are accurate relative to their own size") {
  Compare({.scale = 0}, [](Run& run) {
    for (const Tensor& x : {run.Input({2001}, -80, 80), run.Input({2001}, -1, 1),
                            run.Input({999}, -1e-6, 1e-6), run.Values(kEdges),
                            run.Values({-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 8388607.5, 3e9, -3e9})}) {
      for (int i = 0; i <= static_cast<int>(SpecialFn::kSoftplusSlope); ++i) {
        run.Call(Special{SpecialFn(i), x, run.Output(x.shape())});
        run.Call(Special{SpecialFn(i), x, run.Output(x.shape()), -0.5, INFINITY});
      }
    }
  });
}

TEST_CASE("a comparison rounds its scalar to the tensor's dtype") {
  const auto cpu = MakeCpuDevice();
  for (const DType dtype : {DType::kF32, DType::kBF16, DType::kF16}) {
    const Tensor equal = Tensor::Empty(*cpu, {}, DType::kBool);
    cpu->Run(BinaryScalar{BinaryFn::kEq, Tensor::Full(*cpu, {}, 0.1, dtype), 0.1, false, equal});
    CHECK(*equal.data<bool>());
  }
}

TEST_CASE("an element's result does not depend on its place or its stride") {
  Compare({}, [](Run& run) {
    const Tensor x = run.Input({40, 2}, 0.1, 5);
    for (const UnaryFn fn : AllUnary()) {
      const Tensor whole = run.Output({40, 2}), part = run.Output({7, 1});
      run.Call(Unary{fn, x, whole});
      run.Call(Unary{fn, x.Narrow(Box{{3, 1}, {7, 1}}), part});
      ExpectSameBits(part, whole.Narrow(Box{{3, 1}, {7, 1}}));
    }
  });
}

TEST_CASE("maps take any length, broadcast and stride, and work in place") {
  for (const int64_t n : kLengths) {
    Compare({}, [n](Run& run) {
      const Tensor x = run.Input({2, n}), row = run.Input({n}), column = run.Input({2, 1});
      run.Call(Binary{BinaryFn::kSub, x, row, run.Output({2, n})});
      run.Call(Binary{BinaryFn::kSub, column, x, run.Output({n, 2}).Transpose(0, 1)});
      run.Call(BinaryScalar{BinaryFn::kSub, row, 0.1, true, run.Output({n})});
      run.Call(BinaryScalar{BinaryFn::kPow, row, 2, false, run.Output({n})});
      run.Call(Fill{3, run.Output({n, 2}).Narrow(1, 1, 1)});
      for (const ReduceFn fn : {ReduceFn::kSum, ReduceFn::kMin}) {
        const Tensor parts[] = {row, run.Input({n}), run.Output({n})};
        run.Call(Copy{x.AsStrided({n}, {-1}, n - 1), parts[2]});
        run.Call(Combine{fn, parts, parts[2]});
      }
    });
  }
}

TEST_CASE("copies transpose and convert exactly") {
  Compare({.roundings = 0, .dtypes = {DType::kF32, DType::kF16, DType::kF64}}, [](Run& run) {
    const Tensor x = run.Input({3, 67, 401});
    run.Call(Copy{x.Permute({2, 0, 1}), run.Output({401, 3, 67})});
    run.Call(Copy{x.Narrow(2, 1, 35), run.Output({3, 35, 67}).Transpose(1, 2)});
    run.Call(Copy{x.Narrow(2, 5, 390), run.Output({3, 67, 390})});
  });
  Compare({.roundings = 0, .scale = 0, .dtypes = {DType::kF32}}, [](Run& run) {
    // Ties, and the ends of f16's range.
    const Tensor ties = run.Values(
        {1 + 0x1p-8, 1 + 0x3p-8, 1 + 0x1p-11, 1 + 0x3p-11, 65519, 65520, 0x1p-25, 0x3p-25});
    for (const Tensor& x : {ties, run.Values(kEdges), run.Input({999}, -1e-4, 1e-4)}) {
      for (const DType dtype : {DType::kBF16, DType::kF16}) {
        const Tensor half = Tensor::Empty(run.device(), x.shape(), dtype);
        run.Call(Copy{x, half});
        run.Call(Copy{half, run.Output(x.shape())});
      }
    }
  });
}

TEST_CASE("reductions and sorts agree along rows and columns") {
  for (const Shape& shape : {Shape{3, 5, 1}, Shape{2, 1025, 1}, Shape{2, 40001, 1},
                             Shape{2, 130, 3}, Shape{2, 33, 1030}}) {
    Compare({}, [&](Run& run) {
      const Tensor x = run.Input(shape, 0, 2);
      const Shape rest = shape.Without(1);
      for (const ReduceFn fn : {ReduceFn::kSum, ReduceFn::kSumSquares}) {
        run.Call(Reduce{fn, x, 0.25, run.WideOutput(rest)});
      }
      run.Call(Reduce{ReduceFn::kLogSumExp, x, 1, run.Output(rest)});
      for (const ReduceFn fn : {ReduceFn::kMax, ReduceFn::kMin}) {
        run.Call(Reduce{fn, x, 1, run.Output(rest)});
        run.Call(ArgReduce{fn, x, 7, run.Output(rest), run.Output(rest, DType::kI64)});
      }
    });
  }
  Compare({}, [](Run& run) {
    const Tensor edges = run.Values(kEdges), x = run.Input({3, 3000});
    run.Call(Fill{NAN, x.Narrow(Box{{1, 2000}, {1, 2}})});
    run.Call(Fill{-INFINITY, x.Narrow(0, 2, 1)});
    run.Call(Reduce{ReduceFn::kLogSumExp, x.Reshape({3, 3000, 1}), 1, run.Output({3, 1})});
    run.Call(ArgReduce{ReduceFn::kMax, x.Reshape({3, 3000, 1}), 0, run.Output({3, 1}),
                       run.Output({3, 1}, DType::kI64)});
    for (const bool descending : {false, true}) {
      run.Call(Sort{edges.Reshape({1, 17}), descending, run.Output({1, 17}),
                    run.Output({1, 17}, DType::kI64)});
      for (const int64_t k : {1, 50, 2999, 3000}) {
        run.Call(Sort{x, descending, run.Output({3, k}), run.Output({3, k}, DType::kI64)});
      }
    }
  });
}

TEST_CASE("softmax, norms and their gradients take any row length") {
  for (const Shape& shape : {Shape{3, 5}, Shape{70, 65}, Shape{33, 1030}}) {
    Compare({.roundings = 32}, [&](Run& run) {
      const int64_t rows = shape[0], n = shape[1];
      const Tensor x = run.Input(shape), dy = run.Input(shape, -0.1, 0.1), gain = run.Input({n});
      for (const bool flag : {false, true}) {
        run.Call(Softmax{x, flag, run.Output(shape)});
        run.Call(SoftmaxGrad{run.Input(shape, -1, 0), dy, flag, run.Output(shape)});
        const NormArgs args = {1e-5, flag};
        run.Call(Norm{args, x, gain, flag ? run.Input({n}) : Tensor(), run.Output(shape)});
        run.Call(Norm{args, x, {}, {}, run.Output(shape)});
        run.Call(NormGrad{args, x, flag ? gain : Tensor(), dy, run.Output(shape)});
        run.Call(NormWeightGrad{args, x, dy, run.Output({n})});
      }
      const Tensor scale = run.Input({rows}).Cast(Widened(run.dtype()));
      run.Call(Fill{0, scale.Narrow(0, 1, 1)});
      run.Call(CrossEntropyGrad{x, run.Input({rows}, 2, 3).Cast(scale.dtype()),
                                Tensor::Full(run.device(), {rows}, n + 9, DType::kI64), scale, 10,
                                run.Output(shape)});
    });
  }
}

TEST_CASE("rows are selected and added within a shard") {
  for (const int64_t inner : {7, 8, 9000}) {
    Compare({.scale = 1024, .dtypes = {DType::kF32, DType::kBF16}}, [=](Run& run) {
      const Tensor index = Tensor::FromVector<int64_t>(run.device(), {4, 0, 2, 4, 9}, {5});
      const IndexRange range = {2, 10, "test"};
      run.Call(IndexSelect{run.Input({2, 3, inner}), index, range, run.Output({2, 5, inner})});
      run.Call(IndexAdd{run.Input({2, 5, inner}, 50, 90), index, range, run.Output({2, 3, inner})});
    });
  }
}

TEST_CASE("every path of a product gives the product") {
  // m, n, k: tiny, streamed, a matrix times a vector, in blocks each way, and large, which goes
  // to oneDNN on the instruction sets other than AVX2.
  for (const Dims& size :
       {Dims{8, 8, 8}, Dims{11, 117, 5}, Dims{1, 8300, 13}, Dims{3, 301, 131}, Dims{8, 1100, 9},
        Dims{700, 1, 70}, Dims{1, 1, 4000}, Dims{5, 1, 9000}, Dims{9, 75, 130}, Dims{270, 520, 3},
        Dims{10, 2100, 3}, Dims{13, 33, 530}, Dims{100, 20, 300}, Dims{257, 259, 261}}) {
    const int64_t m = size[0], n = size[1], k = size[2];
    const bool large = size.product() > 1000000;
    testing::Tolerance tolerance = {.scale = static_cast<double>(k)};
    tolerance.dtypes = {DType::kF32, DType::kBF16};
    if (!large) tolerance.dtypes.insert(tolerance.dtypes.end(), {DType::kF16, DType::kF64});
    Compare(tolerance, [&](Run& run) {
      const Tensor a = run.Input({m, k}), b = run.Input({k, n + 3}).Narrow(1, 1, n);
      const Tensor a_t = run.Input({k, m}).Transpose(0, 1), b_t = run.Input({n, k}).Transpose(0, 1);
      run.Call(Matmul{a, b, run.Input({n}), run.Output({m, n})});
      run.Call(Matmul{a, b_t, {}, run.Output({m, n})});
      run.Call(Matmul{a_t, b, {}, run.Output({m, n})});
      if (large) return;
      run.Call(Matmul{run.Input({2, m, k}), b_t.Expand({2, k, n}), run.Input({n}),
                      run.Output({2, m, n})});
      run.Call(
          Matmul{a, run.Input({k, n, 2}).AsStrided({k, n}, {2 * n, 2}), {}, run.Output({m, n})});
    });
  }
}

TEST_CASE("a batch of large products is shared among threads") {
  Compare({.scale = 201, .dtypes = {DType::kF32}}, [](Run& run) {
    run.Call(Matmul{run.Input({2, 203, 201}), run.Input({2, 201, 270}), run.Input({270}),
                    run.Output({2, 203, 270})});
  });
}

AttentionTensors AttentionInputs(Run& run, int64_t queries, int64_t keys, int64_t group) {
  const Shape shape = {2, queries, 2, group, 20};
  return {run.Input(shape), run.Input({2, 2, keys, 20}).Transpose(1, 2),
          run.Input({2, keys, 2, 20}), run.Output(shape), run.WideOutput(shape.Slice(0, 4))};
}

TEST_CASE("attention agrees when decoding and in blocks, and never sees a hidden key") {
  // queries, keys, group, first query.
  for (const Dims& size :
       {Dims{1, 40, 1, 30}, Dims{2, 40, 4, 9}, Dims{9, 9, 1, -2}, Dims{50, 90, 2, 20}}) {
    for (const double dropout : {0.0, 0.3}) {
      const int64_t queries = size[0], keys = size[1], first = size[3];
      AttentionArgs args = {.scale = 0.2, .first_query = first, .dropout = dropout};
      args.place = {5, 3, ContiguousStrides({2, queries, 2, size[2], keys})};
      Compare({.roundings = 32}, [&](Run& run) {
        const AttentionTensors t = AttentionInputs(run, queries, keys, size[2]);
        const Box last_visible = {{0, first + queries - 1, 0, 0}, {1, 1, 1, 20}};
        if (dropout == 0) run.Call(Fill{NAN, t.value.Narrow(last_visible)});
        run.Call(Fill{NAN, t.key.Narrow(1, first + queries, keys - first - queries)});
        run.Call(Attention{args, t});
      });
      args.causal = dropout == 0;
      Compare({.roundings = 64, .dtypes = {DType::kF32}}, [&](Run& run) {
        const AttentionTensors t = AttentionInputs(run, queries, keys, size[2]);
        run.Call(Attention{args, t});
        run.Call(AttentionGrad{args, t, run.Input(t.out.shape()), run.Output(t.out.shape()),
                               run.Output(t.key.shape()), run.Output(t.key.shape())});
      });
    }
  }
}

TEST_CASE("a head that several threads share gives the same attention") {
  // queries, keys, first query. Many queries are cut into shares, and one query's keys into runs.
  for (const Dims& size : {Dims{200, 210, 3}, Dims{1, 600, 590}, Dims{2, 600, 100}}) {
    for (const double dropout : {0.0, 0.3}) {
      const int64_t queries = size[0], keys = size[1];
      AttentionArgs args = {.scale = 0.2, .first_query = size[2], .dropout = dropout};
      args.place = {5, 3, ContiguousStrides({1, queries, 1, 1, keys})};
      Compare({.roundings = 64, .dtypes = {DType::kF32}}, [&](Run& run) {
        const Shape shape = {1, queries, 1, 1, 20}, of_keys = {1, keys, 1, 20};
        const AttentionTensors t = {run.Input(shape), run.Input(of_keys), run.Input(of_keys),
                                    run.Output(shape), run.WideOutput(shape.Slice(0, 4))};
        run.Call(Attention{args, t});
        run.Call(AttentionGrad{args, t, run.Input(shape), run.Output(shape), run.Output(of_keys),
                               run.Output(of_keys)});
      });
    }
  }
}

TEST_CASE("random numbers follow the stream, and a shard has the whole's bits") {
  Compare({.roundings = 0, .dtypes = {DType::kF32}}, [](Run& run) {
    // The counter's low word wraps around within this.
    const RandomPlace place = {0x123456789abcdef, (int64_t{1} << 34) - 101, {1030, 1}};
    const Tensor x = run.Input({3, 1030});
    for (const double p : {0.0, 0.5, 1.0}) run.Call(Dropout{x, p, place, run.Output({3, 1030})});

    run.Call(Random{Distribution::kUniform, place, run.Output({3, 1030}, DType::kF32)});

    const Tensor whole = Tensor::Empty(run.device(), {3, 1030}, DType::kF32);
    run.Call(Random{Distribution::kNormal, place, whole});
    for (const int64_t width : {1, 67}) {
      const Tensor part = Tensor::Empty(run.device(), {3, width}, DType::kF32);
      run.Call(Random{Distribution::kNormal, {place.key, place.first + 6, place.strides}, part});
      ExpectSameBits(part, whole.Narrow(1, 6, width));
    }
  });
  Compare({.dtypes = {DType::kF32}}, [](Run& run) {
    run.Call(Random{Distribution::kNormal, {7, 2, {1}}, run.Output({999}, DType::kF32)});
  });
}

TEST_CASE("rotary turns pairs both ways") {
  Compare({}, [](Run& run) {
    const Tensor frequencies = run.Values({1, 0.5, 0.125}).Cast(Widened(run.dtype()));
    for (const int64_t first : {0, 100000}) {
      run.Call(
          Rotary{run.Input({2, 5, 2, 6}), frequencies, first, first > 0, run.Output({2, 5, 2, 6})});
    }
  });
}

TEST_CASE("optimizers update every element of a list once") {
  Compare({}, [](Run& run) {
    const Tensor scale = Tensor::Full(run.device(), {}, 0.5, DType::kF64);
    std::vector<Tensor> grads;
    const auto slots = [&] {
      std::vector<UpdateSlot> list;
      for (const int64_t n : {0, 5, 1025, 70001}) {
        const UpdateSlot& slot = list.emplace_back(run.Output({n}), run.Input({n}),
                                                   run.WideOutput({n}), run.WideOutput({n}), 0.1);
        run.Call(Copy{run.Input({n}), slot.parameter});
        run.Call(Copy{run.Input({n}), slot.first});
        run.Call(Copy{run.Input({n}, 1, 2), slot.second});
        grads.push_back(slot.grad);
      }
      return list;
    };
    run.Call(AdamW{{0.1, 0.9, 0.99, 1e-8, 0.19, 0.0199}, slots(), scale});
    run.Call(Sgd{{0.1, 0.9}, slots(), {}});
    grads.push_back(Tensor::Full(run.device(), {3}, 7, DType::kF64));
    const Tensor sum = Tensor::Empty(run.device(), {}, DType::kF64);
    run.Call(SumSquaresAll{grads, sum});
    run.Call(Copy{sum, run.WideOutput({})});
  });
}

}  // namespace
}  // namespace weft::kernels

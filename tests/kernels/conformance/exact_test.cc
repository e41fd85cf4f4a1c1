// The kernels of exact mode: their results are right, and do not depend on the order of the terms.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "rig.h"
#include "weft/kernels/builtin/attention.h"
#include "weft/kernels/exact/bins.h"
#include "weft/kernels/exact/canonicalize.h"
#include "weft/kernels/exact/grid_matmul.h"
#include "weft/kernels/exact/grid_sum.h"
#include "weft/kernels/exact/scaling.h"

namespace weft::testing {
namespace {

using enum DType;
using kernels::SumTerm;

// Returns f32 values whose sizes differ by up to 2^spread.
Values Scattered(Rig& rig, int64_t count, int spread) {
  const Input digits = rig.Random({count}, kF32), sizes = rig.Indices({count}, spread);
  return Tabulate(count,
                  [&](int64_t i) { return std::ldexp(digits[i], -static_cast<int>(sizes[i])); });
}

TEST_CASE("a leading power passes over what is not finite, and weighs its elements") {
  Rig rig = Rig::Each();
  for (const DType dtype : kFloats) {
    const Input x = rig.Make({2, 3, 2}, dtype, {3, kInf, -5, 0.75, kNan, 0.5, 1, -8, 1, 1, 1, 2});
    const Tensor out = rig.Out({2, 2}, kF64), of_rows = rig.Out({4, 1}, kF64);
    rig.Run(kernels::LeadingPower{x, {}, out});
    rig.ExpectExactly(out, {4, 0.5, 1, 8});
    const Input weights = rig.Make({2, 3}, kF64, {1, 1, 16, 4, 0.25, 1});
    rig.Run(kernels::LeadingPower{x, weights, out});
    rig.ExpectExactly(out, {4, 8, 4, 32});
    rig.Run(kernels::LeadingPower{x.Reshape({4, 3, 1}), weights, of_rows});
    rig.ExpectExactly(of_rows, {64, 8, 4, 4});
  }
}

TEST_CASE("a factor is scaled by its rows and columns, and a product is scaled back") {
  Rig rig = Rig::Each();
  const Input rows = rig.Make({1, 2}, kF64, {0.5, 2}), columns = rig.Make({1, 2}, kF64, {1, 0.25});
  for (const DType dtype : kFloats) {
    const Input x = rig.Make({1, 2, 2}, dtype, {3, 0, kInf, -2});
    const Tensor scaled = rig.Out(x.shape(), kF64), back = rig.Out(x.shape(), dtype);
    rig.Run(kernels::ScaleFactor{x, rows, columns, /*odd=*/true, scaled});
    rig.ExpectExactly(scaled, {1.5 + 0x1p-52, 0, kInf, -1 - 0x1p-52});
    rig.Run(kernels::ScaleFactor{x, rows, columns, /*odd=*/false, scaled});
    rig.ExpectExactly(scaled, {1.5, 0, kInf, -1});
    rig.Run(kernels::UnscaleProduct{scaled, rows, columns, rig.Make({2}, dtype, {1, 2}), back});
    rig.ExpectExactly(back, {1.75, 2, kInf, 1.5});
  }
}

TEST_CASE("a product on a grid is the exact sum of its rounded terms, in any order and any parts") {
  Rig rig = Rig::Each();
  constexpr int64_t kM = 67, kN = 70, kK = 150;
  // Half of the terms would be ties if no factor were odd.
  Values left = Scattered(rig, kM * kK, 30), right = Scattered(rig, kK * kN, 30);
  for (int64_t i = 0; i < kM * kK; i += 2) left[i] = 0x1p-21;
  for (int64_t i = 0; i < kK * kN; ++i)
    right[i] = i / kN % 2 == 0 ? 0x1p-21 * (1 + 2 * (i % 3)) : right[i];
  for (double& value : left) value = kernels::MadeOdd(value);
  const Input a = rig.Make({1, kM, kK}, kF64, left), b = rig.Make({1, kK, kN}, kF64, right);
  // 150 terms need 8 bits, so the grid is 2^-41. A long double has room for the bit that breaks a
  // tie.
  const Values expected = Tabulate(kM * kN, [&](int64_t at) {
    int64_t steps = 0;
    for (int64_t l = 0; l < kK; ++l) {
      steps += std::llround(
          std::ldexp(static_cast<long double>(a[at / kN * kK + l]) * b[l * kN + at % kN], 41));
    }
    return std::ldexp(static_cast<double>(steps), -41);
  });
  const Tensor out = rig.Out({1, kM, kN}, kF64), turned = rig.Out({1, kN, kM}, kF64);
  rig.Run(kernels::GridMatmul{a, b, kK, out});
  rig.ExpectExactly(out, expected);
  rig.Run(kernels::GridMatmul{b.Transpose(1, 2), a.Transpose(1, 2), kK, turned});
  rig.ExpectExactly(turned.Transpose(1, 2), expected);

  Values total(kM * kN);
  for (const auto& [first, count] : {std::pair(101, 49), std::pair(0, 0), std::pair(0, 101)}) {
    rig.Run(kernels::GridMatmul{a.Narrow(2, first, count), b.Narrow(1, first, count), kK, out});
    std::ranges::transform(total, rig.Read(out), total.begin(), std::plus());
  }
  CHECK(total == expected);
}

TEST_CASE("a sum on grids has the same bits backwards, and is rounded once") {
  Rig rig = Rig::Each();
  constexpr int64_t kN = 20000;
  for (const SumTerm kind : {SumTerm::kValue, SumTerm::kSquare, SumTerm::kExp}) {
    Values values = Scattered(rig, kN, 40), results;
    long double sum = 0;
    for (const double x : values)
      sum += kind == SumTerm::kValue ? x : kind == SumTerm::kSquare ? x * x : std::exp(x);
    const Input units = rig.Make({1, 1}, kF64, {kind == SumTerm::kExp ? 2.0 : 1.0});
    for (int pass = 0; pass < 2; ++pass, std::ranges::reverse(values)) {
      const Tensor parts = rig.Out({1, 1, 2}, kF64),
                   out = rig.Out({1}, kind == SumTerm::kExp ? kF32 : kF64);
      rig.Run(kernels::GridSum{kind, rig.Make({1, kN, 1}, kF32, values), units, kN, parts});
      rig.Run(kernels::FinishGridSum{kind, parts, units, 1, out});
      rig.Expect(out, {static_cast<double>(kind == SumTerm::kExp ? std::log(sum) : sum)});
      for (const double part : rig.Read(parts)) results.push_back(part);
    }
    CHECK((results[0] == results[2] && results[1] == results[3]));
  }
}

TEST_CASE("bins add terms of any size in any order and any groups") {
  Rig rig = Rig::Each();
  constexpr int64_t kTerms = 40, kSums = 300;
  Values terms = Scattered(rig, kTerms * kSums, 50);
  for (int64_t i = 0; i < kTerms * kSums; ++i)
    terms[i] = std::ldexp(terms[i], static_cast<int>(i % kSums) - 180);
  terms[0] = terms[1] = kInf;
  terms[kSums + 1] = terms[2] = -kInf;
  terms[3] = kNan;
  const Input x = rig.Make({kTerms, kSums}, kF32, terms);
  const auto empty = [&] {
    const Values zeros(kSums);
    return kernels::BinTensors{rig.Make({kSums}, kI32, zeros), rig.Make({kSums}, kI64, zeros),
                               rig.Make({kSums}, kI64, zeros)};
  };
  const kernels::BinTensors all = empty(), early = empty(), late = empty();
  const Tensor out = rig.Out({kSums}, kF32);
  rig.Run(kernels::AddToBins{x, all});
  rig.Run(kernels::RoundBins{all, out});
  for (int64_t i = 0; i < kSums; ++i) {
    long double sum = 0;
    for (int64_t term = 0; term < kTerms; ++term) sum += x[term * kSums + i];
    rig.Expect(out.Narrow(0, i, 1), {static_cast<double>(sum)});
  }

  for (int64_t term = kTerms - 1; term >= 0; --term)
    rig.Run(kernels::AddToBins{x.Narrow(0, term, 1), term % 7 == 0 ? early : late});
  rig.Run(kernels::RaiseBins{early.level, late});
  rig.Run(kernels::RaiseBins{late.level, early});
  rig.ExpectExactly(early.level, rig.Read(all.level));
  for (const auto word : {&kernels::BinTensors::high, &kernels::BinTensors::low}) {
    Values joined = rig.Read(early.*word);
    std::ranges::transform(joined, rig.Read(late.*word), joined.begin(), std::plus());
    rig.ExpectExactly(all.*word, joined);
  }
}

TEST_CASE("canonical floats have one zero and one NaN") {
  Rig rig = Rig::Each();
  for (const DType dtype : kFloats) {
    const Input x = rig.Make({4}, dtype, {-0.0, -kNan, -kInf, -1.5});
    rig.Run(kernels::Canonicalize{x, x});
    rig.ExpectExactly(x, {0, kNan, -kInf, -1.5});
    CHECK((!std::signbit(rig.Read(x)[0]) && !std::signbit(rig.Read(x)[1])));
  }
}

TEST_CASE("attention in order gives a query the same bits alone as among others") {
  Rig rig = Rig::Each();
  constexpr int64_t kKeys = 600, kQueries = 12, kDim = 24;
  const Input query = rig.Random({1, kQueries, 1, 2, kDim}, kF32);
  const Input key = rig.Random({1, kKeys, 1, kDim}, kF32),
              value = rig.Random({1, kKeys, 1, kDim}, kF32);
  const auto attend = [&](int64_t first, int64_t count, int64_t keys) {
    const Tensor out = rig.Out({1, count, 1, 2, kDim}, kF32);
    rig.Run(kernels::Attention{
        {.scale = 0.2, .first_query = 560 + first, .window = 530, .in_order = true},
        {query.Narrow(1, first, count), key.Narrow(1, 0, keys), value.Narrow(1, 0, keys), out,
         rig.Out({1, count, 1, 2}, kF32)}});
    return out;
  };
  const Tensor together = attend(0, kQueries, 560 + kQueries);
  for (const int64_t i : {0, 5, 11})
    rig.ExpectExactly(attend(i, 1, kKeys), rig.Read(together.Narrow(1, i, 1)));
}

}  // namespace
}  // namespace weft::testing

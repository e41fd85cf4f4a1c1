#include <algorithm>
#include <cmath>
#include <numeric>

#include "oracle.h"

namespace weft::testing {
namespace {

using Call = const OracleCall&;
using Index = const Dims&;

double SumOf(const Row& row, const std::function<double(double)>& term = std::identity()) {
  return std::transform_reduce(row.begin(), row.end(), 0.0, std::plus(), term);
}
double ProductOf(const Row& row) {
  return std::accumulate(row.begin(), row.end(), 1.0, std::multiplies());
}
double CountOf(const Row& row) { return static_cast<double>(row.size()); }
double MeanOf(const Row& row) { return SumOf(row) / CountOf(row); }
double LogSumExpOf(const Row& row) {
  return std::log(SumOf(row, [](double x) { return std::exp(x); }));
}
double Largest(const Row& row) { return std::ranges::max(row); }
double Smallest(const Row& row) { return std::ranges::min(row); }
double FirstLargest(const Row& row) {
  return static_cast<double>(std::ranges::max_element(row) - row.begin());
}
double FirstSmallest(const Row& row) {
  return static_cast<double>(std::ranges::min_element(row) - row.begin());
}

double VarianceOf(const Row& row, double correction) {
  const double mean = MeanOf(row);
  return SumOf(row, [&](double x) { return (x - mean) * (x - mean); }) /
         std::max(CountOf(row) - correction, 0.0);
}

double NormOf(Row row, double p) {
  for (double& x : row) x = std::abs(x);
  if (std::isinf(p)) return p > 0 ? Largest(row) : Smallest(row);
  const double sum = SumOf(row, [&](double x) { return std::pow(x, p); });
  return p == 0 ? sum : std::pow(sum, 1 / p);
}

// Applies `reduce` to the elements that share an index in the dims that are not listed under "dim".
Array Reduced(Call c, const std::function<double(const Row&)>& reduce, DType dtype = DType::kF64) {
  const Array& x = c.in[0];
  const Dims dims = c.s.DimList();
  Shape kept = x.shape, squeezed;
  for (int dim = 0; dim < x.shape.size(); ++dim) {
    const auto names_it = [&](int64_t listed) {
      return listed == dim || listed == dim - x.shape.size();
    };
    if (dims.empty() || std::any_of(dims.begin(), dims.end(), names_it)) {
      kept[dim] = 1;
    } else {
      squeezed.push_back(x.shape[dim]);
    }
  }
  std::vector<Row> rows(kept.product());
  for (int64_t i = 0; i < x.shape.product(); ++i) {
    rows[PositionOf(kept, IndexAt(x.shape, i))].push_back(x.values[i]);
  }
  Array result = {c.s.Flag("keepdim") ? kept : squeezed, dtype};
  for (const Row& row : rows) result.values.push_back(reduce(row));
  return result;
}

auto Reducing(double (*reduce)(const Row&), DType dtype = DType::kF64) {
  return [=](Call c) { return Arrays{Reduced(c, reduce, dtype)}; };
}

// With a dim, max and min also return the positions.
auto Extreme(double (*value)(const Row&), double (*position)(const Row&)) {
  return [=](Call c) {
    Arrays outputs = {Reduced(c, value)};
    if (c.s.Has("dim")) outputs.push_back(Reduced(c, position, DType::kI64));
    return outputs;
  };
}

// Each element is element(row, at), where it stands at position `at` of its row along "dim".
auto AlongRows(double (*element)(const Row&, int64_t)) {
  return [=](Call c) -> Arrays {
    return {Tabulate(c.in[0].shape, [&](Index i) {
      return element(RowThrough(c.in[0], c.Dim(), i), i.empty() ? 0 : i[c.Dim()]);
    })};
  };
}

// Returns the values and the positions of the rows in stable order, cut to `shape`.
Arrays Sorted(Call c, bool descending, const Shape& shape) {
  const auto position = [&](Index i) {
    const Row row = RowThrough(c.in[0], c.Dim(), i);
    std::vector<int> order(row.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(
        order, [&](int a, int b) { return descending ? row[a] > row[b] : row[a] < row[b]; });
    return order[i.empty() ? 0 : i[c.Dim()]];
  };
  return {Tabulate(shape, [&](Index i) { return RowThrough(c.in[0], c.Dim(), i)[position(i)]; }),
          Tabulate(shape, position, DType::kI64)};
}

}  // namespace

Oracles ReductionOracles() {
  return {
      {"sum", Reducing([](const Row& row) { return SumOf(row); })},
      {"mean", Reducing(MeanOf)},
      {"prod", Reducing(ProductOf)},
      {"amax", Reducing(Largest)},
      {"amin", Reducing(Smallest)},
      {"any",
       Reducing(
           [](const Row& row) -> double { return std::ranges::count(row, 0) < std::ssize(row); },
           DType::kBool)},
      {"all", Reducing([](const Row& row) -> double { return std::ranges::count(row, 0) == 0; },
                       DType::kBool)},
      {"logsumexp", Reducing(LogSumExpOf)},
      {"argmax", Reducing(FirstLargest, DType::kI64)},
      {"argmin", Reducing(FirstSmallest, DType::kI64)},
      {"max", Extreme(Largest, FirstLargest)},
      {"min", Extreme(Smallest, FirstSmallest)},
      {"var",
       [](Call c) -> Arrays {
         return {
             Reduced(c, [&](const Row& row) { return VarianceOf(row, c.s.Real("correction")); })};
       }},
      {"norm",
       [](Call c) -> Arrays {
         return {Reduced(c, [&](const Row& row) { return NormOf(row, c.s.Real("p")); })};
       }},
      {"cumsum", AlongRows([](const Row& row, int64_t at) {
         return std::reduce(row.begin(), row.begin() + at + 1);
       })},
      {"cumprod", AlongRows([](const Row& row, int64_t at) {
         return ProductOf({row.begin(), row.begin() + at + 1});
       })},
      {"softmax",
       AlongRows([](const Row& row, int64_t at) { return std::exp(row[at] - LogSumExpOf(row)); })},
      {"log_softmax",
       AlongRows([](const Row& row, int64_t at) { return row[at] - LogSumExpOf(row); })},
      {"sort", [](Call c) { return Sorted(c, c.s.Flag("descending"), c.in[0].shape); }},
      {"argsort",
       [](Call c) { return Arrays{Sorted(c, c.s.Flag("descending"), c.in[0].shape)[1]}; }},
      {"topk",
       [](Call c) {
         const Shape& shape = c.in[0].shape;
         // A scalar stays one, unless none of its elements is asked for.
         if (shape.empty() && c.s.Integer("k") == 0) {
           return Arrays{{{0}, DType::kF64, {}}, {{0}, DType::kI64, {}}};
         }
         return Sorted(c, c.s.Flag("largest"),
                       shape.empty() ? shape : shape.With(c.Dim(), c.s.Integer("k")));
       }},
  };
}

}  // namespace weft::testing

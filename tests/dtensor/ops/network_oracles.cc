#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>

#include "oracle.h"
#include "weft/tests/kernels/conformance/philox_oracle.h"

namespace weft::testing {
namespace {

using Call = const OracleCall&;
using Index = const Dims&;

double SumOf(const Row& row) { return std::reduce(row.begin(), row.end()); }

// Multiplies the operands at every value of their letters, and adds each product to its output.
Array Contracted(const Arrays& operands, const std::vector<std::string>& terms,
                 const std::string& output) {
  std::string letters;
  Shape sizes;
  for (size_t operand = 0; operand < terms.size(); ++operand) {
    for (int dim = 0; dim < std::ssize(terms[operand]); ++dim) {
      if (letters.find(terms[operand][dim]) != std::string::npos) continue;
      letters += terms[operand][dim];
      sizes.push_back(operands[operand].shape[dim]);
    }
  }
  const auto pick = [&](const Dims& all, const std::string& term) {
    Dims picked;
    for (const char letter : term) picked.push_back(all[static_cast<int>(letters.find(letter))]);
    return picked;
  };
  Array result = Tabulate(pick(sizes, output), [](Index) { return 0; });
  for (int64_t position = 0; position < sizes.product(); ++position) {
    const Dims all = IndexAt(sizes, position);
    double product = 1;
    for (size_t i = 0; i < terms.size(); ++i) product *= At(operands[i], pick(all, terms[i]));
    result.values[PositionOf(result.shape, pick(all, output))] += product;
  }
  return result;
}

Arrays MatmulOracle(Call c) {
  const int left = c.in[0].shape.size(), right = c.in[1].shape.size();
  const std::string a = left == 1 ? "k" : left == 2 ? "mk" : "bmk";
  const std::string b = right == 1 ? "k" : right == 2 ? "kn" : "bkn";
  std::string output = "bmn";
  std::erase_if(output, [&](char letter) { return (a + b).find(letter) == std::string::npos; });
  return {Contracted(c.in, {a, b}, output)};
}

Arrays LinearOracle(Call c) {
  const Array &x = c.in[0], &weight = c.in[1];
  const int last = x.shape.size() - 1;
  return {Tabulate(x.shape.With(last, weight.shape[0]), [&](Index i) {
    double sum = c.in.size() > 2 ? c.in[2].values[i.back()] : 0;
    for (int64_t k = 0; k < weight.shape[1]; ++k)
      sum += At(x, i.With(last, k)) * At(weight, {i.back(), k});
    return sum;
  })};
}

Arrays GroupedLinearOracle(Call c) {
  const Array &x = c.in[0], &weight = c.in[1];
  std::vector<int64_t> group_of_row;
  for (int64_t group = 0; const int64_t count : c.s.Integers("counts")) {
    group_of_row.insert(group_of_row.end(), count, group++);
  }
  return {Tabulate(x.shape.With(1, weight.shape[1]), [&](Index i) {
    double sum = 0;
    for (int64_t k = 0; k < x.shape[1]; ++k) {
      sum += At(x, {i[0], k}) * At(weight, {group_of_row[i[0]], i[1], k});
    }
    return sum;
  })};
}

Arrays EinsumOracle(Call c) {
  const std::string& equation = c.s.Text("equation");
  const size_t arrow = equation.find("->");
  std::vector<std::string> terms(1);
  for (const char letter : equation.substr(0, arrow)) {
    letter == ',' ? terms.push_back("") : terms.back().push_back(letter);
  }
  if (arrow != std::string::npos) return {Contracted(c.in, terms, equation.substr(arrow + 2))};
  // Without an arrow, the output has the letters that appear once, in the alphabet's order.
  std::string output;
  for (char letter = 'a'; letter <= 'z'; ++letter) {
    if (std::ranges::count(equation, letter) == 1) output += letter;
  }
  return {Contracted(c.in, terms, output)};
}

// Layer norm subtracts each row's mean, and RMS norm does not.
Array Normalized(const Arrays& in, int64_t n, double epsilon, bool center) {
  const Array& x = in[0];
  return Tabulate(x.shape, [&](Index i) {
    const auto first = x.values.begin() + PositionOf(x.shape, i) / n * n;
    const double mean = center ? SumOf({first, first + n}) / n : 0;
    double squares = 0;
    for (int64_t j = 0; j < n; ++j) squares += std::pow(first[j] - mean, 2);
    const double normalized = (At(x, i) - mean) / std::sqrt(squares / n + epsilon);
    return normalized * (in.size() > 1 ? At(in[1], i) : 1) + (in.size() > 2 ? At(in[2], i) : 0);
  });
}

auto Normalizing(bool center) {
  return [=](Call c) -> Arrays {
    return {Normalized(c.in, c.s.DimList("normalized_shape").product(), c.s.Real("eps"), center)};
  };
}

auto AddingAndNormalizing(bool center) {
  return [=](Call c) -> Arrays {
    Arrays in(c.in.begin() + 1, c.in.end());
    in[0] = Tabulate(in[0].shape, [&](Index i) { return At(c.in[0], i) + At(c.in[1], i); });
    return {Normalized(in, in[0].shape.back(), c.s.Real("eps"), center), in[0]};
  };
}

Arrays SwiGluOracle(Call c) {
  return {Tabulate(c.in[0].shape, [&](Index i) {
    return At(c.in[0], i) / (1 + std::exp(-At(c.in[0], i))) * At(c.in[1], i);
  })};
}

// A mean divides the sum of the losses by `count`.
Arrays ReducedLoss(Call c, const Array& losses, double count) {
  if (!c.s.Has("reduction")) return {losses};
  const double divisor = c.s.Text("reduction") == "mean" ? count : 1;
  return {{{}, DType::kF64, {SumOf(losses.values) / divisor}}};
}

Arrays CrossEntropyOracle(Call c) {
  const Array &logits = c.in[0], &targets = c.in[1];
  const int classes = logits.shape.size() == 1 ? 0 : 1;
  double total_weight = 0;
  const Array losses = Tabulate(targets.shape, [&](Index i) {
    const int64_t target = std::lround(At(targets, i));
    if (target == c.s.Integer("ignore_index")) return 0.0;
    const auto weight = [&](int64_t k) { return c.in.size() > 2 ? c.in[2].values[k] : 1; };
    total_weight += weight(target);
    Row odds = RowThrough(logits, classes, i.Inserting(classes, 0));
    for (double& x : odds) x = std::exp(x);
    const double smoothing = c.s.Real("label_smoothing");
    double loss = 0;
    for (int64_t k = 0; k < std::ssize(odds); ++k) {
      const double share = (k == target ? 1 - smoothing : 0) + smoothing / logits.shape[classes];
      loss -= weight(k) * share * std::log(odds[k] / SumOf(odds));
    }
    return loss;
  });
  return ReducedLoss(c, losses, total_weight);
}

Arrays BinaryCrossEntropyOracle(Call c) {
  const Array losses = Tabulate(c.in[0].shape, [&](Index i) {
    const auto weight = [&](size_t input) { return input < c.in.size() ? At(c.in[input], i) : 1; };
    const double p = 1 / (1 + std::exp(-At(c.in[0], i))), y = At(c.in[1], i);
    return -weight(2) * (weight(3) * y * std::log(p) + (1 - y) * std::log(1 - p));
  });
  return ReducedLoss(c, losses, static_cast<double>(losses.values.size()));
}

Arrays MseOracle(Call c) {
  const Array losses = Tabulate(
      c.in[0].shape, [&](Index i) { return std::pow(At(c.in[0], i) - At(c.in[1], i), 2); });
  return ReducedLoss(c, losses, static_cast<double>(losses.values.size()));
}

Arrays RotaryOracle(Call c) {
  const Array& x = c.in[0];
  const int last = x.shape.size() - 1;
  const int64_t half = x.shape[last] / 2;
  return {Tabulate(x.shape, [&](Index i) {
    const int64_t pair = i[last] % half;
    const double frequency = std::pow(c.s.Real("theta"), -static_cast<double>(pair) / half);
    const double angle = (c.s.Real("start") + i[c.Dim()]) * frequency;
    const double other =
        i[last] < half ? -At(x, i.With(last, pair + half)) : At(x, i.With(last, pair));
    return At(x, i) * std::cos(angle) + other * std::sin(angle);
  })};
}

// The query is either [batch, queries, kv_heads, group, dim], with keys of [batch, keys, kv_heads,
// dim], or has PyTorch's layout [batch, heads, queries, dim], with keys of [batch, kv_heads, keys,
// dim].
Arrays AttentionOracle(Call c) {
  const Array &query = c.in[0], &key = c.in[1], &value = c.in[2];
  const bool grouped = query.shape.size() == 5;
  const int last = query.shape.size() - 1, sequence = grouped ? 1 : 2;
  const int64_t keys = key.shape[sequence], kv_heads = key.shape[grouped ? 2 : 1];
  const int64_t group = grouped ? query.shape[3] : query.shape[1] / kv_heads;
  const Shape scores = {query.shape[0], query.shape[sequence], kv_heads * group, keys};
  return {Tabulate(query.shape.With(last, value.shape[3]), [&](Index i) {
    const int64_t head = grouped ? i[2] * group + i[3] : i[1];
    const auto of_key = [&](const Array& x, int64_t j, int64_t d) {
      return At(x, grouped ? Dims{i[0], j, head / group, d} : Dims{i[0], head / group, j, d});
    };
    double total = 0, sum = 0;
    for (int64_t j = 0; j < keys && (j <= i[sequence] || !c.s.Flag("is_causal")); ++j) {
      const int64_t window = c.s.Integer("window");
      if (window > 0 && std::abs(i[sequence] - j) >= window) continue;
      const double mask = c.in.size() > 3 ? At(c.in[3], i.With(last, j)) : 0;
      const bool is_bool = c.in.size() > 3 && c.in[3].dtype == DType::kBool;
      if (is_bool && mask == 0) continue;
      double dot = 0;
      for (int64_t d = 0; d < key.shape[3]; ++d)
        dot += At(query, i.With(last, d)) * of_key(key, j, d);
      const double weight = std::exp(dot / std::sqrt(key.shape[3]) + (is_bool ? 0 : mask));
      const int64_t position = PositionOf(scores, {i[0], i[sequence], head, j});
      total += weight;
      sum += weight * DropoutFactor(c.s.Real("dropout_p"), c.random_key, position) *
             of_key(value, j, i[last]);
    }
    return total == 0 ? 0 : sum / total;
  })};
}

}  // namespace

Oracles NetworkOracles() {
  return {
      {"matmul", MatmulOracle},
      {"linear", LinearOracle},
      {"grouped_linear", GroupedLinearOracle},
      {"einsum", EinsumOracle},
      {"layer_norm", Normalizing(/*center=*/true)},
      {"rms_norm", Normalizing(/*center=*/false)},
      {"add_layer_norm", AddingAndNormalizing(/*center=*/true)},
      {"add_rms_norm", AddingAndNormalizing(/*center=*/false)},
      {"swiglu", SwiGluOracle},
      {"cross_entropy", CrossEntropyOracle},
      {"binary_cross_entropy_with_logits", BinaryCrossEntropyOracle},
      {"mse_loss", MseOracle},
      {"rotary", RotaryOracle},
      {"scaled_dot_product_attention", AttentionOracle},
  };
}

}  // namespace weft::testing

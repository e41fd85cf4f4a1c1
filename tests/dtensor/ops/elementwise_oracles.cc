#include <algorithm>
#include <cmath>
#include <numbers>

#include "oracle.h"
#include "weft/tests/kernels/conformance/philox_oracle.h"

namespace weft::testing {
namespace {

using Call = const OracleCall&;
using Index = const Dims&;

Shape BroadcastShape(const Arrays& arrays) {
  Shape shape;
  for (const Array& array : arrays) {
    while (shape.size() < array.shape.size()) shape = shape.Inserting(0, 1);
    const int added = shape.size() - array.shape.size();
    for (int dim = 0; dim < array.shape.size(); ++dim) {
      if (array.shape[dim] != 1) shape[added + dim] = array.shape[dim];
    }
  }
  return shape;
}

// Returns an element of input `input` if there is one, and otherwise the number under `key`.
double OperandAt(Call c, size_t input, std::string_view key, Index i) {
  return input < c.in.size() ? At(c.in[input], i) : c.s.Real(key);
}

double Clamped(Call c, Index i) {
  // Tensors stand for the bounds that the settings leave open, in order.
  size_t next = 1;
  const auto bound = [&](std::string_view key, double none) {
    return c.s.Has(key) ? c.s.Real(key) : next < c.in.size() ? At(c.in[next++], i) : none;
  };
  const double low = bound("min", -INFINITY);
  const double high = bound("max", INFINITY);
  return std::min(std::max(At(c.in[0], i), low), high);
}

double GeluOf(Call c, Index i) {
  const double x = At(c.in[0], i);
  if (!c.s.Has("approximate")) return x * std::erfc(-x / std::numbers::sqrt2) / 2;
  return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * std::pow(x, 3)))) / 2;
}

double Uniform(uint64_t key, int64_t position) {
  return PhiloxWord(key, position) * 0x1p-32 + (PhiloxWord(key, position, 1) >> 11) * 0x1p-53;
}

// Box and Muller's transform turns two neighbouring uniform numbers into two normal ones.
double Normal(uint64_t key, int64_t position) {
  const int64_t even = position - position % 2;
  const double angle = 2 * std::numbers::pi * Uniform(key, even + 1);
  return std::sqrt(-2 * std::log(1 - Uniform(key, even))) *
         (position == even ? std::cos(angle) : std::sin(angle));
}

const std::map<std::string_view, double (*)(double)> kUnary = {
    {"zeros_like", [](double) { return 0.0; }},
    {"ones_like", [](double) { return 1.0; }},
    {"clone", [](double a) { return a; }},
    {"reciprocal", [](double a) { return 1 / a; }},
    {"square", [](double a) { return a * a; }},
    {"neg", [](double a) { return -a; }},
    {"abs", [](double a) { return std::abs(a); }},
    {"sign", [](double a) { return a == 0 ? 0 : std::copysign(1.0, a); }},
    {"exp", [](double a) { return std::exp(a); }},
    {"log", [](double a) { return std::log(a); }},
    {"expm1", [](double a) { return std::exp(a) - 1; }},
    {"log1p", [](double a) { return std::log(1 + a); }},
    {"erf", [](double a) { return 1 - std::erfc(a); }},
    {"floor", [](double a) { return std::trunc(a) - (std::trunc(a) > a ? 1 : 0); }},
    {"round", [](double a) { return a - std::remainder(a, 1); }},
    {"sqrt", [](double a) { return std::sqrt(a); }},
    {"rsqrt", [](double a) { return 1 / std::sqrt(a); }},
    {"tanh", [](double a) { return std::tanh(a); }},
    {"sigmoid", [](double a) { return 1 / (1 + std::exp(-a)); }},
    {"sin", [](double a) { return std::sin(a); }},
    {"cos", [](double a) { return std::cos(a); }},
    {"relu", [](double a) { return std::max(a, 0.0); }},
    {"silu", [](double a) { return a / (1 + std::exp(-a)); }},
};

const std::map<std::string_view, double (*)(double, double)> kArithmetic = {
    {"mul", [](double a, double b) { return a * b; }},
    {"div", [](double a, double b) { return a / b; }},
    {"floor_divide", [](double a, double b) { return std::floor(a / b); }},
    {"remainder", [](double a, double b) { return a - b * std::floor(a / b); }},
    {"rsub", [](double a, double b) { return b - a; }},
    {"add_", [](double a, double b) { return a + b; }},
    {"sub_", [](double a, double b) { return a - b; }},
    {"mul_", [](double a, double b) { return a * b; }},
    {"div_", [](double a, double b) { return a / b; }},
    {"copy_", [](double, double b) { return b; }},
    {"maximum", [](double a, double b) { return std::max(a, b); }},
    {"minimum", [](double a, double b) { return std::min(a, b); }},
};

const std::map<std::string_view, bool (*)(double, double)> kPredicates = {
    {"eq", [](double a, double b) { return a == b; }},
    {"ne", [](double a, double b) { return a != b; }},
    {"lt", [](double a, double b) { return a < b; }},
    {"le", [](double a, double b) { return a <= b; }},
    {"gt", [](double a, double b) { return a > b; }},
    {"ge", [](double a, double b) { return a >= b; }},
    {"logical_and", [](double a, double b) { return a != 0 && b != 0; }},
    {"logical_or", [](double a, double b) { return a != 0 || b != 0; }},
    {"logical_xor", [](double a, double b) { return (a != 0) != (b != 0); }},
};

const std::map<std::string_view, double (*)(Call, Index)> kOthers = {
    {"full_like", [](Call c, Index) { return c.s.Real("fill_value"); }},
    {"fill_", [](Call c, Index) { return c.s.Real("value"); }},
    {"arange", [](Call c, Index i) { return c.s.Real("start") + i[0] * c.s.Real("step"); }},
    {"rand_like",
     [](Call c, Index i) { return Uniform(c.random_key, PositionOf(c.in[0].shape, i)); }},
    {"randn_like",
     [](Call c, Index i) { return Normal(c.random_key, PositionOf(c.in[0].shape, i)); }},
    {"dropout",
     [](Call c, Index i) {
       return At(c.in[0], i) *
              DropoutFactor(c.s.Real("p"), c.random_key, PositionOf(c.in[0].shape, i));
     }},
    {"add",
     [](Call c, Index i) {
       return At(c.in[0], i) + c.s.Real("alpha") * OperandAt(c, 1, "other", i);
     }},
    {"sub",
     [](Call c, Index i) {
       return At(c.in[0], i) - c.s.Real("alpha") * OperandAt(c, 1, "other", i);
     }},
    {"pow",
     [](Call c, Index i) { return std::pow(At(c.in[0], i), OperandAt(c, 1, "exponent", i)); }},
    {"rpow", [](Call c, Index i) { return std::pow(c.s.Real("base"), At(c.in[0], i)); }},
    {"gelu", GeluOf},
    {"softplus",
     [](Call c, Index i) {
       const double x = At(c.in[0], i), beta = c.s.Real("beta");
       return beta * x > c.s.Real("threshold") ? x : std::log(1 + std::exp(beta * x)) / beta;
     }},
    {"where",
     [](Call c, Index i) {
       return At(c.in[0], i) != 0 ? At(c.in[1], i) : OperandAt(c, 2, "other", i);
     }},
    {"masked_fill",
     [](Call c, Index i) {
       return At(c.in[1], i) != 0 ? OperandAt(c, 2, "value", i) : At(c.in[0], i);
     }},
    {"clamp", Clamped},
    {"clamp_", Clamped},
    {"clamp_max",
     [](Call c, Index i) { return std::min(At(c.in[0], i), OperandAt(c, 1, "max", i)); }},
};

Arrays CastOracle(Call c) {
  const DType dtype = ParseDType(c.s.Text("dtype"));
  const auto element = [&](Index i) -> double {
    const double x = At(c.in[0], i);
    if (dtype == DType::kBool) return x != 0;
    if (IsInteger(dtype)) return std::trunc(x);
    // This rounds to the dtype's significant bits, which is all that happens to a moderate value.
    const int bits = dtype == DType::kF64   ? 53
                     : dtype == DType::kF32 ? 24
                     : dtype == DType::kF16 ? 11
                                            : 8;
    int exponent = 0;
    const double fraction = std::frexp(x, &exponent);
    return std::ldexp(std::nearbyint(std::ldexp(fraction, bits)), exponent - bits);
  };
  return {Tabulate(c.in[0].shape, element, dtype)};
}

}  // namespace

Oracles ElementwiseOracles() {
  Oracles oracles = {{"to", CastOracle}};
  const auto add = [&](std::string_view name, DType dtype,
                       const std::function<double(Call, Index)>& element) {
    oracles[name] = [=](Call c) -> Arrays {
      return {Tabulate(BroadcastShape(c.in), [&](Index i) { return element(c, i); }, dtype)};
    };
  };
  const auto of_two = [](auto fn) {
    return
        [fn](Call c, Index i) -> double { return fn(At(c.in[0], i), OperandAt(c, 1, "other", i)); };
  };
  for (const auto& [name, fn] : kUnary) {
    add(name, DType::kF64, [fn = fn](Call c, Index i) { return fn(At(c.in[0], i)); });
  }
  for (const auto& [name, fn] : kArithmetic) add(name, DType::kF64, of_two(fn));
  for (const auto& [name, fn] : kPredicates) add(name, DType::kBool, of_two(fn));
  for (const auto& [name, fn] : kOthers) add(name, DType::kF64, fn);
  add("logical_not", DType::kBool, [](Call c, Index i) { return At(c.in[0], i) == 0; });
  add("isnan", DType::kBool, [](Call c, Index i) { return std::isnan(At(c.in[0], i)); });
  add("isfinite", DType::kBool, [](Call c, Index i) { return std::isfinite(At(c.in[0], i)); });
  return oracles;
}

}  // namespace weft::testing

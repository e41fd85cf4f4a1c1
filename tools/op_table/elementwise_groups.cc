#include "weft/base/error.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/dtensor/ops/elementwise.h"
#include "weft/tools/op_table/groups.h"

namespace weft::op_table {
namespace {

using kernels::Distribution;

// The operand that is either input `i` or the number under `key`, if there is one.
std::optional<Operand> FindOperand(Inputs in, size_t i, const Settings& s, std::string_view key) {
  if (i >= in.size()) return s.Has(key) ? std::optional<Operand>(s.Number(key)) : std::nullopt;
  if (s.Has(key)) s.Refuse(key, "left out when it is given as an input");
  return in[i];
}

Operand GetOperand(Inputs in, size_t i, const Settings& s, std::string_view key = "other") {
  const std::optional<Operand> operand = FindOperand(in, i, s, key);
  if (!operand) s.Refuse(key, "a number, or given as an input");
  return *operand;
}

template <DTensor (*kFn)(const DTensor&)>
constexpr Op UnaryOp(std::string_view names) {
  return {names, "input", "", [](Inputs in, const Settings&) { return DTensors{kFn(in[0])}; }};
}

template <DTensor (*kFn)(const DTensor&, const DTensor&)>
constexpr Op LogicalOp(std::string_view names) {
  return {names, "input other", "",
          [](Inputs in, const Settings&) { return DTensors{kFn(in[0], in[1])}; }};
}

constexpr std::string_view kOtherKey = "other|value|scalar=None";

template <DTensor (*kFn)(const Operand&, const Operand&)>
constexpr Op BinaryOp(std::string_view names) {
  return {names, "input [other]", kOtherKey,
          [](Inputs in, const Settings& s) { return DTensors{kFn(in[0], GetOperand(in, 1, s))}; }};
}

// input + alpha * other, or minus.
template <DTensor (*kFn)(const Operand&, const Operand&)>
constexpr Op ScaledSumOp(std::string_view names) {
  return {names, "input [other]", "other|value|scalar=None alpha=1",
          [](Inputs in, const Settings& s) -> DTensors {
            const Operand other = GetOperand(in, 1, s);
            const Scalar alpha = s.Number("alpha");
            if (alpha.as<double>() == 1) return {kFn(in[0], other)};
            if (other.is_tensor()) return {kFn(in[0], other * alpha)};
            if (IsFloat(alpha.dtype()) || IsFloat(other.scalar().dtype())) {
              return {kFn(in[0], other.scalar().as<double>() * alpha.as<double>())};
            }
            return {kFn(in[0], other.scalar().as<uint64_t>() * alpha.as<uint64_t>())};
          }};
}

// In-place ops write to a clone, since the input may be a leaf.
template <void (*kFn)(DTensor&, const Operand&)>
constexpr Op InPlaceOp(std::string_view names) {
  return {names, "input [other]", kOtherKey, [](Inputs in, const Settings& s) {
            DTensor target = Clone(in[0]);
            kFn(target, GetOperand(in, 1, s));
            return DTensors{target};
          }};
}

template <Distribution kDistribution>
DTensors DrawLike(Inputs in, const Settings&) {
  return {internal::Draw(in[0].world(), in[0].spec(), kDistribution)};
}

DTensors CallArange(Inputs in, const Settings& s) {
  const DTensor& like = in[0];
  if (like.ndim() != 1) Fail("arange: the result is a vector, unlike {}", like.spec());
  // Half a step short, so that rounding cannot add an element.
  const double steps = std::max(static_cast<double>(like.size(0)) - 0.5, 0.0);
  const Scalar end = s.Has("end") ? s.Number("end") : s.Real("start") + steps * s.Real("step");
  return {Arange(like.world(), like.mesh(), s.Number("start"), end, like.placements(),
                 s.Number("step"), like.dtype())};
}

// Tensor bounds follow the input, and fill in the bounds that the keys leave open.
DTensors CallClamp(Inputs in, const Settings& s, bool in_place) {
  const bool max_only = s.Has("min") && in.size() == 2;
  const std::optional<Operand> min = FindOperand(in, max_only ? 2 : 1, s, "min");
  const std::optional<Operand> max = FindOperand(in, max_only ? 1 : 2, s, "max");
  if (!in_place) return {Clamp(in[0], min, max)};
  DTensor target = Clone(in[0]);
  ClampInPlace(target, min, max);
  return {target};
}

DTensors CallGelu(Inputs in, const Settings& s) {
  const bool approximate = s.Has("approximate");
  if (approximate && s.Text("approximate") != "tanh") s.Refuse("approximate", "none or tanh");
  return {Gelu(in[0], approximate ? GeluForm::kTanh : GeluForm::kExact)};
}

constexpr Op kMaking[] = {
    UnaryOp<ZerosLike>("zeros_like zeros"),
    UnaryOp<OnesLike>("ones_like ones"),
    {"full_like full", "input", "fill_value|value",
     [](Inputs in, const Settings& s) {
       return DTensors{FullLike(in[0], s.Number("fill_value"))};
     }},
    {"arange", "input", "start=0 end=None step=1", CallArange},
    {"rand_like rand", "input", "", DrawLike<Distribution::kUniform>},
    {"randn_like randn", "input", "", DrawLike<Distribution::kNormal>},
    {"to cast type", "input", "dtype",
     [](Inputs in, const Settings& s) {
       return DTensors{Cast(in[0], ParseDType(s.Text("dtype")))};
     }},
    UnaryOp<Clone>("clone contiguous"),
};

constexpr Op kArithmetic[] = {
    ScaledSumOp<Add>("add"),
    ScaledSumOp<Sub>("sub subtract"),
    {"rsub", "input [other]", kOtherKey,
     [](Inputs in, const Settings& s) { return DTensors{GetOperand(in, 1, s) - in[0]}; }},
    BinaryOp<Mul>("mul multiply"),
    BinaryOp<Div>("div divide true_divide"),
    BinaryOp<FloorDivide>("floor_divide"),
    BinaryOp<Remainder>("remainder"),
    {"reciprocal", "input", "", [](Inputs in, const Settings&) { return DTensors{1 / in[0]}; }},
    {"pow", "input [exponent]", "exponent|other|value|scalar=None",
     [](Inputs in, const Settings& s) {
       return DTensors{Pow(in[0], GetOperand(in, 1, s, "exponent"))};
     }},
    {"rpow", "input", "base|other",
     [](Inputs in, const Settings& s) { return DTensors{Pow(s.Number("base"), in[0])}; }},
    {"square", "input", "", [](Inputs in, const Settings&) { return DTensors{Pow(in[0], 2)}; }},
    BinaryOp<Maximum>("maximum"),
    BinaryOp<Minimum>("minimum"),
    UnaryOp<Neg>("neg negative"),
    UnaryOp<Abs>("abs absolute"),
    UnaryOp<Sign>("sign"),
    UnaryOp<Floor>("floor"),
    UnaryOp<Round>("round"),
    UnaryOp<Exp>("exp"),
    UnaryOp<Log>("log"),
    UnaryOp<Expm1>("expm1"),
    UnaryOp<Log1p>("log1p"),
    UnaryOp<Erf>("erf"),
    UnaryOp<Sqrt>("sqrt"),
    UnaryOp<Rsqrt>("rsqrt"),
    UnaryOp<Tanh>("tanh"),
    UnaryOp<Sigmoid>("sigmoid"),
    UnaryOp<Sin>("sin"),
    UnaryOp<Cos>("cos"),
    UnaryOp<Relu>("relu"),
    {"gelu", "input", "approximate=none", CallGelu},
    UnaryOp<Silu>("silu"),
    {"softplus", "input", "beta=1 threshold=20",
     [](Inputs in, const Settings& s) {
       return DTensors{Softplus(in[0], s.Real("beta"), s.Real("threshold"))};
     }},
    BinaryOp<Eq>("eq"),
    BinaryOp<Ne>("ne not_equal"),
    BinaryOp<Lt>("lt less"),
    BinaryOp<Le>("le less_equal"),
    BinaryOp<Gt>("gt greater"),
    BinaryOp<Ge>("ge greater_equal"),
    UnaryOp<IsNan>("isnan"),
    UnaryOp<IsFinite>("isfinite"),
    LogicalOp<LogicalAnd>("logical_and"),
    LogicalOp<LogicalOr>("logical_or"),
    LogicalOp<LogicalXor>("logical_xor"),
    UnaryOp<LogicalNot>("logical_not"),
    {"where", "condition input [other]", kOtherKey,
     [](Inputs in, const Settings& s) {
       return DTensors{Where(in[0], in[1], GetOperand(in, 2, s))};
     }},
    {"masked_fill", "input mask [value]", "value=None",
     [](Inputs in, const Settings& s) {
       return DTensors{MaskedFill(in[0], in[1], GetOperand(in, 2, s, "value"))};
     }},
    {"clamp clip clamp_min", "input [min] [max]", "min=None max=None",
     [](Inputs in, const Settings& s) { return CallClamp(in, s, /*in_place=*/false); }},
    {"clamp_max", "input [max]", "max=None",
     [](Inputs in, const Settings& s) {
       return DTensors{Clamp(in[0], {}, GetOperand(in, 1, s, "max"))};
     }},
};

constexpr Op kInPlace[] = {
    InPlaceOp<AddInPlace>("add_"),
    InPlaceOp<SubInPlace>("sub_"),
    InPlaceOp<MulInPlace>("mul_"),
    InPlaceOp<DivInPlace>("div_"),
    {"clamp_", "input [min] [max]", "min=None max=None",
     [](Inputs in, const Settings& s) { return CallClamp(in, s, /*in_place=*/true); }},
    {"fill_ fill", "input", "value",
     [](Inputs in, const Settings& s) {
       DTensor target = Clone(in[0]);
       Fill(target, s.Number("value"));
       return DTensors{target};
     }},
    {"copy_ copy", "input src", "",
     [](Inputs in, const Settings&) {
       DTensor target = Clone(in[0]);
       CopyInto(target, in[1]);
       return DTensors{target};
     }},
};

}  // namespace

std::vector<OpGroup> ElementwiseGroups() {
  return {
      {"Making",
       "The input gives the layout. There is no traffic, except that a cast reduces a `Partial` "
       "unless it widens a float.",
       kMaking},
      {"Element-wise",
       "Any dim may be split. A pending sum passes through `add`, `sub`, `neg`, `where`, "
       "`masked_fill`, and "
       "`mul` or `div` by a finite number.",
       kArithmetic},
      {"In place", "The result is brought into the first input's layout.", kInPlace},
  };
}

}  // namespace weft::op_table

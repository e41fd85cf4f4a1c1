#include "weft/kernels/builtin/binary.h"

#include <cmath>
#include <limits>

#include "weft/base/error.h"
#include "weft/dtensor/context.h"
#include "weft/dtensor/op.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/dtensor/ops/elementwise.h"
#include "weft/dtensor/ops/pointwise.h"
#include "weft/dtensor/ops/reductions.h"

namespace weft {
namespace {

using internal::Binary;
using kernels::BinaryFn;
using enum BinaryFn;

std::string_view NameOf(BinaryFn fn) {
  static constexpr std::string_view kNames[] = {
      "add",       "sub",       "mul", "maximum", "minimum", "pow", "div", "gelu_grad",
      "gelu_grad", "silu_grad", "eq",  "ne",      "lt",      "le",  "gt",  "ge"};
  return kNames[static_cast<int>(fn)];
}

bool IsSum(BinaryFn fn) { return fn == kAdd || fn == kSub; }

Rule BinaryRule(BinaryFn fn, Specs in) {
  if (fn == kSub && in[0].dtype() == DType::kBool) Fail("it is not defined for bool");
  Rule rule = internal::PointwiseRule(in);
  if (kernels::IsComparison(fn)) rule.OutputDType(DType::kBool);
  return rule;
}

// The derivatives of base^exponent. They are 0 where it is constant, not 0 * inf.
DTensor PowSlopeInBase(const DTensor& base, const Operand& exponent) {
  if (exponent.is_tensor()) {
    return Where(Eq(exponent, 0), 0, exponent * Pow(base, exponent - 1));
  }
  const auto power = exponent.scalar().as<double>();
  if (power == 0) return internal::ZeroGrad(base, base.spec());
  return power == 2 ? 2 * base : power * Pow(base, power - 1);
}

DTensor PowSlopeInExponent(const Operand& base, const DTensor& exponent) {
  if (base.is_tensor()) {
    return Where(LogicalAnd(Eq(base, 0), exponent >= 0), 0,
                 Pow(base, exponent) * Log(base.tensor()));
  }
  const auto number = base.scalar().as<double>();
  const DTensor slope = Pow(base, exponent) * std::log(number);
  return number == 0 ? Where(exponent >= 0, 0, slope) : slope;
}

// The gradient of fn(a, b) for its first or second operand, before any broadcast is undone.
DTensor BinaryGrad(BinaryFn fn, bool first, const Operand& a, const Operand& b, const DTensor& dy) {
  const Operand& self = first ? a : b;
  const Operand& other = first ? b : a;
  switch (fn) {
    case kAdd:
      return dy;
    case kSub:
      return first ? dy : -dy;
    case kMul:
      return dy * other;
    case kDiv:
      return first ? dy / b : dy * -(a / b / b);
    case kPow:
      return dy * (first ? PowSlopeInBase(a.tensor(), b) : PowSlopeInExponent(a, b.tensor()));
    case kMaximum:
    case kMinimum:
      return Where(fn == kMaximum ? self < other : self > other, 0, Where(Eq(a, b), dy / 2, dy));
    default:
      Fail("{} has no gradient", NameOf(fn));
  }
}

// An element-wise op on two tensors of one dtype.
struct BinaryOp {
  // Part by part, an infinite factor or a zero divisor can turn a pending sum into NaN. So it is
  // reduced first, except in backward, where gradients stay Partial until they are used.
  static BinaryOp For(BinaryFn fn, const DTensor& a) {
    return {fn, (fn == kMul || fn == kDiv) && internal::Context::Of(a).in_backward};
  }

  BinaryFn fn;
  bool scales_parts;

  std::string_view name() const { return NameOf(fn); }

  Rule MakeRule(Specs in) const {
    Rule rule = BinaryRule(fn, in);
    if (IsSum(fn)) rule.Linear({0, 1});
    if (scales_parts) rule.Linear({0});
    if (scales_parts && fn == kMul) rule.Linear({1});
    if (fn == kGeluGrad || fn == kGeluTanhGrad || fn == kSiluGrad) rule.Linear({1});
    return rule;
  }

  void Run(const Shards& shards) const {
    shards.device().Run(kernels::Binary{fn, shards.in(0), shards.in(1), shards.out()});
  }

  Saves saves() const { return IsSum(fn) ? Saves::Nothing() : Saves::AllInputs(); }

  DTensors Grad(const GradCall& call) const {
    const DTensor a = IsSum(fn) ? DTensor() : call.in(0);
    const DTensor b = IsSum(fn) ? DTensor() : call.in(1);
    DTensors grads(2);
    for (int i = 0; i < 2; ++i) {
      if (!call.wanted(i)) continue;
      grads[i] = internal::SumTo(BinaryGrad(fn, i == 0, a, b, call.dy()), call.in_spec(i).shape());
    }
    return grads;
  }
};

// An element-wise op on a tensor and a number.
struct ScalarOp {
  static ScalarOp For(BinaryFn fn, bool scalar_first, Scalar scalar) {
    using Limits = std::numeric_limits<float>;
    const double size = std::abs(scalar.as<double>());
    const bool unbounded =
        fn == kMul ? !(size <= Limits::max()) : fn == kDiv && size < Limits::min();
    return {fn, scalar_first, unbounded, {scalar}};
  }

  BinaryFn fn;
  bool scalar_first;
  bool unbounded;  // It scales by infinity, in f32 at least, so a pending sum is reduced first.
  Runtime<Scalar> scalar;

  std::string_view name() const { return NameOf(fn); }
  bool linear() const { return IsSum(fn) || fn == kMul || (fn == kDiv && !scalar_first); }

  Rule MakeRule(Specs in) const {
    Rule rule = BinaryRule(fn, in);
    if (linear() && !unbounded) rule.Linear({0});
    return rule;
  }

  void Run(const Shards& shards) const {
    const Scalar value = IsSum(fn) && !shards.first_addend() ? Scalar(0) : *scalar;
    shards.device().Run(kernels::BinaryScalar{fn, shards.in(0), value, scalar_first, shards.out()});
  }

  // A number that joins the rows' parts is shared out among them, as a tensor is.
  DTensors Exact(Inputs in, Specs) const {
    if (!IsSum(fn) || !in[0].spec().has_partial()) return {};
    const DTensor number = internal::AsTensor(*scalar, in[0].dtype(), in[0]);
    return {scalar_first ? Binary(fn, number, in[0]) : Binary(fn, in[0], number)};
  }

  Saves saves() const { return linear() ? Saves::Nothing() : Saves::Input(0); }

  DTensors Grad(const GradCall& call) const {
    const DTensor x = linear() ? DTensor() : call.in(0);
    return {scalar_first ? BinaryGrad(fn, /*first=*/false, *scalar, x, call.dy())
                         : BinaryGrad(fn, /*first=*/true, x, *scalar, call.dy())};
  }
};

// Whether the op can run in a's dtype with no cast, which is the usual case.
[[gnu::always_inline]] inline bool NeedsNoCast(BinaryFn fn, const Operand& a, const Operand& b) {
  if (!a.is_tensor()) return false;
  const DType dtype = a.tensor().dtype();
  if (b.is_tensor()) return b.tensor().dtype() == dtype && (fn != kDiv || IsFloat(dtype));
  return IsFloat(dtype);
}

[[gnu::noinline]] DTensor PromotedBinary(BinaryFn fn, const Operand& a, const Operand& b) {
  if (!a.is_tensor() && !b.is_tensor()) Fail("{}: one operand must be a tensor", NameOf(fn));
  DType dtype = internal::ResultType({&a, &b});
  if (fn == kDiv && !IsFloat(dtype)) dtype = DType::kF32;
  if (!a.is_tensor()) return Apply(ScalarOp::For(fn, true, a.scalar()), Cast(b.tensor(), dtype));
  if (b.is_tensor())
    return Apply(BinaryOp::For(fn, a.tensor()), Cast(a.tensor(), dtype), Cast(b.tensor(), dtype));
  if (fn == kPow && !IsFloat(dtype) && b.scalar().as<int64_t>() < 0) {
    Fail("pow: cannot raise the integers of {} to the negative power {}", a.tensor().spec(),
         b.scalar().as<int64_t>());
  }
  return Apply(ScalarOp::For(fn, false, b.scalar()), Cast(a.tensor(), dtype));
}

void BinaryInPlace(BinaryFn fn, DTensor& target, const Operand& other) {
  if (!NeedsNoCast(fn, target, other)) {
    internal::StoreResult(NameOf(fn), target, PromotedBinary(fn, target, other));
  } else if (other.is_tensor()) {
    ApplyInPlace(BinaryOp::For(fn, target), target, other.tensor());
  } else {
    ApplyInPlace(ScalarOp::For(fn, false, other.scalar()), target);
  }
}

DTensor AsBool(const DTensor& x) { return Cast(x, DType::kBool); }

}  // namespace

[[gnu::flatten]] DTensor internal::Binary(BinaryFn fn, const Operand& a, const Operand& b) {
  if (!NeedsNoCast(fn, a, b)) return PromotedBinary(fn, a, b);
  if (b.is_tensor()) return Apply(BinaryOp::For(fn, a.tensor()), a.tensor(), b.tensor());
  return Apply(ScalarOp::For(fn, false, b.scalar()), a.tensor());
}

DTensor internal::MultiplyParts(const DTensor& sum, const DTensor& factor) {
  return Apply(BinaryOp{kMul, /*scales_parts=*/true}, sum, factor);
}

DTensor internal::DivideParts(const DTensor& sum, const DTensor& divisor) {
  return Apply(BinaryOp{kDiv, /*scales_parts=*/true}, sum, divisor);
}

DTensor Add(const Operand& a, const Operand& b) { return Binary(kAdd, a, b); }
DTensor Sub(const Operand& a, const Operand& b) { return Binary(kSub, a, b); }
DTensor Mul(const Operand& a, const Operand& b) { return Binary(kMul, a, b); }
DTensor Div(const Operand& a, const Operand& b) { return Binary(kDiv, a, b); }
DTensor Pow(const Operand& base, const Operand& exponent) { return Binary(kPow, base, exponent); }
DTensor Maximum(const Operand& a, const Operand& b) { return Binary(kMaximum, a, b); }
DTensor Minimum(const Operand& a, const Operand& b) { return Binary(kMinimum, a, b); }

DTensor Eq(const Operand& a, const Operand& b) { return Binary(kEq, a, b); }
DTensor Ne(const Operand& a, const Operand& b) { return Binary(kNe, a, b); }
DTensor Lt(const Operand& a, const Operand& b) { return Binary(kLt, a, b); }
DTensor Le(const Operand& a, const Operand& b) { return Binary(kLe, a, b); }
DTensor Gt(const Operand& a, const Operand& b) { return Binary(kGt, a, b); }
DTensor Ge(const Operand& a, const Operand& b) { return Binary(kGe, a, b); }

DTensor IsNan(const DTensor& x) { return Ne(x, x); }

DTensor IsFinite(const DTensor& x) {
  if (!IsFloat(x.dtype())) return Eq(x, x);
  return Abs(x.Detach()) < std::numeric_limits<double>::infinity();
}

DTensor LogicalAnd(const DTensor& a, const DTensor& b) { return Minimum(AsBool(a), AsBool(b)); }
DTensor LogicalOr(const DTensor& a, const DTensor& b) { return Maximum(AsBool(a), AsBool(b)); }
DTensor LogicalXor(const DTensor& a, const DTensor& b) { return Ne(AsBool(a), AsBool(b)); }
DTensor LogicalNot(const DTensor& x) { return Eq(x, false); }

void AddInPlace(DTensor& target, const Operand& other) { BinaryInPlace(kAdd, target, other); }
void SubInPlace(DTensor& target, const Operand& other) { BinaryInPlace(kSub, target, other); }
void MulInPlace(DTensor& target, const Operand& other) { BinaryInPlace(kMul, target, other); }
void DivInPlace(DTensor& target, const Operand& other) { BinaryInPlace(kDiv, target, other); }

}  // namespace weft

#include "weft/kernels/builtin/unary.h"

#include "weft/base/error.h"
#include "weft/dtensor/op.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/dtensor/ops/elementwise.h"
#include "weft/dtensor/ops/pointwise.h"

namespace weft {
namespace {

using internal::AsFloat;
using kernels::BinaryFn;
using kernels::UnaryFn;
using enum UnaryFn;

struct UnaryOp {
  UnaryFn fn;

  std::string_view name() const {
    static constexpr std::string_view kNames[] = {"neg", "abs",  "sign",  "relu", "exp",
                                                  "log", "sqrt", "rsqrt", "tanh", "sigmoid",
                                                  "sin", "cos",  "gelu",  "gelu", "silu"};
    return kNames[static_cast<int>(fn)];
  }

  Rule MakeRule(Specs in) const {
    if (in[0].dtype() == DType::kBool) Fail("it is not defined for bool");
    Rule rule = internal::PointwiseRule(in);
    if (fn == kNeg) rule.Linear({0});
    return rule;
  }

  void Run(const Shards& shards) const {
    shards.device().Run(kernels::Unary{fn, shards.in(0), shards.out()});
  }

  Saves saves() const {
    switch (fn) {
      case kNeg:
      case kSign:
        return Saves::Nothing();
      case kRelu:
      case kExp:
      case kSqrt:
      case kRsqrt:
      case kTanh:
      case kSigmoid:
        return Saves::Outputs();
      default:
        return Saves::Input(0);
    }
  }

  DTensors Grad(const GradCall& call) const {
    const DTensor& dy = call.dy();
    switch (fn) {
      case kNeg:
        return {-dy};
      case kAbs:
        return {dy * Sign(call.in(0))};
      case kSign:
        return {internal::ZeroGrad(dy, call.in_spec(0))};
      case kRelu:
        return {Where(call.out() <= 0, 0, dy)};
      case kExp:
        return {dy * call.out()};
      case kLog:
        return {dy / call.in(0)};
      case kSqrt:
        return {dy / (2 * call.out())};
      case kRsqrt:
        return {dy * (-0.5 * Pow(call.out(), 3))};
      case kTanh:
        return {dy * (1 - call.out() * call.out())};
      case kSigmoid:
        return {dy * (call.out() * (1 - call.out()))};
      case kSin:
        return {dy * Cos(call.in(0))};
      case kCos:
        return {dy * -Sin(call.in(0))};
      case kGelu:
        return {internal::Binary(BinaryFn::kGeluGrad, call.in(0), dy)};
      case kGeluTanh:
        return {internal::Binary(BinaryFn::kGeluTanhGrad, call.in(0), dy)};
      case kSilu:
        break;
    }
    return {internal::Binary(BinaryFn::kSiluGrad, call.in(0), dy)};
  }
};

}  // namespace

DTensor Neg(const DTensor& x) { return Apply(UnaryOp{kNeg}, x); }
DTensor Abs(const DTensor& x) { return Apply(UnaryOp{kAbs}, x); }
DTensor Sign(const DTensor& x) {
  return x.dtype() == DType::kBool ? Clone(x) : Apply(UnaryOp{kSign}, x);
}
DTensor Relu(const DTensor& x) { return Apply(UnaryOp{kRelu}, x); }
DTensor Exp(const DTensor& x) { return Apply(UnaryOp{kExp}, AsFloat(x)); }
DTensor Log(const DTensor& x) { return Apply(UnaryOp{kLog}, AsFloat(x)); }
DTensor Sqrt(const DTensor& x) { return Apply(UnaryOp{kSqrt}, AsFloat(x)); }
DTensor Rsqrt(const DTensor& x) { return Apply(UnaryOp{kRsqrt}, AsFloat(x)); }
DTensor Tanh(const DTensor& x) { return Apply(UnaryOp{kTanh}, AsFloat(x)); }
DTensor Sigmoid(const DTensor& x) { return Apply(UnaryOp{kSigmoid}, AsFloat(x)); }
DTensor Sin(const DTensor& x) { return Apply(UnaryOp{kSin}, AsFloat(x)); }
DTensor Cos(const DTensor& x) { return Apply(UnaryOp{kCos}, AsFloat(x)); }
DTensor Silu(const DTensor& x) { return Apply(UnaryOp{kSilu}, AsFloat(x)); }
DTensor Gelu(const DTensor& x, GeluForm form) {
  return Apply(UnaryOp{form == GeluForm::kTanh ? kGeluTanh : kGelu}, AsFloat(x));
}

}  // namespace weft

#include "weft/dtensor/context.h"
#include "weft/dtensor/exact/axes.h"
#include "weft/dtensor/ops/neural.h"
#include "weft/dtensor/ops/row_statistics.h"
#include "weft/kernels/builtin/random.h"

namespace weft {
namespace {

struct DropoutOp {
  static constexpr std::string_view kName = "dropout";
  Runtime<double> p;
  Runtime<internal::RandomDraw> draw;

  Rule MakeRule(Specs in) const {
    internal::RequireFloats(in);
    const std::string factors = Rule::Factors(in[0].ndim());
    return Rule({factors}, {factors}).Linear({0});
  }

  void Run(const Shards& s) const {
    s.device().Run(kernels::Dropout{s.in(0).Contiguous(), *p,
                                    draw->PlaceAt(s.in_spec(0).shape(), s.in_box(0).offset),
                                    s.out()});
  }

  Saves saves() const { return Saves::Nothing(); }
  DTensors Grad(const GradCall& call) const { return {Apply(*this, call.dy())}; }
};

}  // namespace

DTensor Dropout(const DTensor& x, double p) {
  if (!(p >= 0 && p <= 1)) Fail("dropout: p must be from 0 to 1, not {}", p);
  if (p == 0 || internal::Context::Of(x).evaluating) return x.Redistribute(x.spec());
  internal::exact::CheckDrawHasRows(internal::Context::Of(x), x.spec(), DropoutOp::kName);
  return Apply(DropoutOp{{p}, {internal::Context::Of(x).NextDraw(DropoutOp::kName, x.shape())}}, x);
}

}  // namespace weft

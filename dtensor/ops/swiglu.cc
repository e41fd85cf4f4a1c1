#include "weft/kernels/builtin/swiglu.h"

#include "weft/dtensor/ops/neural.h"
#include "weft/dtensor/ops/row_statistics.h"

namespace weft {
namespace {

// Its inputs are the gate, up and dy.
struct SwiGluGradOp {
  static constexpr std::string_view kName = "swiglu_backward";

  Rule MakeRule(Specs in) const {
    const std::string all = Rule::Factors(in[0].ndim());
    return Rule({all, all, all}, {all, all}).Linear({2});
  }
  void Run(const Shards& s) const {
    s.device().Run(kernels::SwiGluGrad{s.in(0).Contiguous(), s.in(1).Contiguous(),
                                       s.in(2).Contiguous(), s.out(0), s.out(1)});
  }
};

struct SwiGluOp {
  static constexpr std::string_view kName = "swiglu";

  Rule MakeRule(Specs in) const {
    internal::RequireFloats(in);
    if (in[0].shape() != in[1].shape()) Fail("the shapes differ");
    const std::string all = Rule::Factors(in[0].ndim());
    return Rule({all, all}, {all});
  }
  void Run(const Shards& s) const {
    s.device().Run(kernels::SwiGlu{s.in(0).Contiguous(), s.in(1).Contiguous(), s.out()});
  }
  DTensors Grad(const GradCall& call) const {
    return ApplyAll(SwiGluGradOp{}, {call.in(0), call.in(1), call.dy()});
  }
};

}  // namespace

DTensor SwiGlu(const DTensor& gate, const DTensor& up) { return Apply(SwiGluOp{}, gate, up); }

}  // namespace weft

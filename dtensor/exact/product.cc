#include "weft/dtensor/exact/product.h"

#include "weft/base/error.h"
#include "weft/dtensor/exact/axes.h"
#include "weft/kernels/builtin/binary.h"
#include "weft/kernels/builtin/copy.h"
#include "weft/kernels/exact/grid_matmul.h"
#include "weft/kernels/exact/scaling.h"

namespace weft::internal::exact {
namespace {

// Returns the letters of `factors` that `other` has, or those that it lacks.
std::string LettersOf(std::string factors, const std::string& other, bool shared) {
  std::erase_if(factors, [&](char factor) { return (other.find(factor) != other.npos) != shared; });
  return factors;
}

DimBits DimsNamed(const std::string& factors, const std::string& letters) {
  DimBits dims = 0;
  for (const char letter : letters) dims |= 1U << factors.find(letter);
  return dims;
}

// Returns a view of a shard whose dims are in the order of `wanted`.
Tensor InOrder(const Tensor& shard, const std::string& factors, const std::string& wanted) {
  Dims order;
  for (const char factor : wanted) order.push_back(static_cast<int64_t>(factors.find(factor)));
  return shard.Permute(order);
}

// Returns the size of a shard in each of three groups of its factors.
Shape GroupSizes(const Tensor& shard, const std::string& factors,
                 const std::array<std::string, 3>& groups) {
  Shape sizes = {1, 1, 1};
  for (int group = 0; group < 3; ++group) {
    for (const char factor : groups[group])
      sizes[group] *= shard.size(static_cast<int>(factors.find(factor)));
  }
  return sizes;
}

Tensor Reciprocal(const Tensor& powers) {
  Tensor result = Tensor::Empty(powers.device(), powers.shape(), DType::kF64);
  result.device().Run(kernels::BinaryScalar{kernels::BinaryFn::kDiv, powers, 1.0, true, result});
  return result;
}

// A factor of a product as [batch, lines, terms]. It is kept transposed if it lies so in memory.
class Operand {
 public:
  Operand(const Tensor& shard, const std::string& factors, const std::string& batch,
          const std::string& lines, const std::string& terms) {
    const Tensor straight = InOrder(shard, factors, batch + lines + terms);
    const Tensor turned = InOrder(shard, factors, batch + terms + lines);
    turned_ = !straight.contiguous() && turned.contiguous();
    stored_ =
        turned_ ? turned.Reshape(GroupSizes(shard, factors, {batch, terms, lines}))
                : straight.Contiguous().Reshape(GroupSizes(shard, factors, {batch, lines, terms}));
  }

  // Returns the leading power of each term over all lines, as [batch, terms].
  Tensor PowerOfTerms(const Peers& peers) const { return Powers(turned_, {}, peers); }
  // Returns that of each line, as [batch, lines], once its terms are multiplied by `weights`.
  Tensor PowerOfLines(const Tensor& weights, const Peers& peers) const {
    return Powers(!turned_, weights, peers);
  }

  // Returns the elements times `weights` and divided by `powers`, as f64 [batch, lines, terms].
  Tensor Scaled(const Tensor& weights, const Tensor& powers, bool odd) const {
    const Tensor out = Tensor::Empty(stored_.device(), stored_.shape(), DType::kF64);
    const Tensor inverse = Reciprocal(powers);
    out.device().Run(kernels::ScaleFactor{stored_, turned_ ? weights : inverse,
                                          turned_ ? inverse : weights, odd, out});
    return turned_ ? out.Transpose(1, 2) : out;
  }

 private:
  Tensor Powers(bool along_last, const Tensor& weights, const Peers& peers) const {
    const int64_t batch = stored_.size(0), rows = stored_.size(1), columns = stored_.size(2);
    Tensor powers =
        Tensor::Empty(stored_.device(), {batch, along_last ? rows : columns}, DType::kF64);
    powers.device().Run(kernels::LeadingPower{
        along_last ? stored_.Reshape({batch * rows, columns, 1}) : stored_, weights, powers});
    peers.AllReduce(powers, ReduceOp::kMax);
    return powers;
  }

  Tensor stored_;
  bool turned_;
};

}  // namespace

DTensor Multiply(std::string_view op, const Equation& equation, Inputs in, const Spec& out) {
  const auto& [of_a, of_b, of_out] = equation;
  if (in[0].dtype() == DType::kF64) {
    Fail("{}: exact mode cannot multiply f64, as in {} and {}; use f32, bf16 or f16", op,
         in[0].spec(), in[1].spec());
  }
  DTensor result = Context::Of(in[0]).Empty(out);
  if (!result.has_local()) return result;
  const std::string batch = LettersOf(LettersOf(of_out, of_a, true), of_b, true);
  const std::string inner = LettersOf(of_a, of_out, false);
  std::string rows = LettersOf(of_out, of_b, false), columns = LettersOf(of_out, of_a, false);
  const Peers summing = Peers::Along(in[0], DimsNamed(of_a, inner));
  const Operand a(in[0].local(), of_a, batch, rows, inner),
      b(in[1].local(), of_b, batch, columns, inner);

  // A term is kept only so far below the product of its two lines' largest elements. Moving each
  // term's scale from b to a brings those two together, and reads no other line of a.
  const Tensor balance = b.PowerOfTerms(Peers::Along(in[1], DimsNamed(of_b, columns)));
  const Tensor counterweight = Reciprocal(balance);
  Tensor row_powers = a.PowerOfLines(balance, summing),
         column_powers = b.PowerOfLines(counterweight, summing);
  Tensor left = a.Scaled(balance, row_powers, /*odd=*/true);
  Tensor right = b.Scaled(counterweight, column_powers, /*odd=*/false);
  if (in.size() == 2 && of_out == batch + columns + rows) {
    // The transposed product has the same terms, and lies as the result does.
    std::swap(left, right);
    std::swap(rows, columns);
    std::swap(row_powers, column_powers);
  }

  Device& device = left.device();
  const Shape shape = {left.size(0), left.size(1), right.size(1)};
  const Tensor sums = Tensor::Empty(device, shape, DType::kF64);
  device.Run(kernels::GridMatmul{left, right.Transpose(1, 2),
                                 CountTerms(in[0], DimsNamed(of_a, inner)), sums});
  left = right = {};
  summing.AllReduce(sums, ReduceOp::kSum);

  const Tensor target = InOrder(result.local(), of_out, batch + rows + columns);
  const Tensor dense =
      target.contiguous() ? target : Tensor::Empty(device, target.shape(), out.dtype());
  const Tensor bias = in.size() == 3 ? in[2].local().Contiguous() : Tensor();
  device.Run(kernels::UnscaleProduct{sums, row_powers, column_powers, bias, dense.Reshape(shape)});
  if (!target.contiguous()) device.Run(kernels::Copy{dense, target});
  return result;
}

}  // namespace weft::internal::exact

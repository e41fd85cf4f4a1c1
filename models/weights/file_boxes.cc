#include "weft/models/weights/file_boxes.h"

#include <algorithm>
#include <vector>

#include "weft/dtensor/checkpoint/narrowing.h"
#include "weft/dtensor/nn/layers.h"
#include "weft/kernels/builtin/copy.h"

namespace weft::internal {

std::map<std::string, Shape> FlatShapes(nn::Module& model) {
  const std::map<std::string, int> row_dims = nn::MatrixRowDims(model);
  std::map<std::string, Shape> shapes;
  for (nn::Module* module : model.Modules()) {
    auto* linear = dynamic_cast<nn::Linear*>(module);
    if (linear == nullptr) continue;
    const nn::Parameter& weight = linear->weight();
    const int64_t rows = weight.shape().Slice(0, row_dims.at(weight.name())).product();
    shapes[weight.name()] = {rows, weight.shape().product() / std::max<int64_t>(rows, 1)};
    if (const nn::Parameter* bias = linear->bias()) {
      shapes[bias->name()] = {bias->shape().product()};
    }
  }
  return shapes;
}

void ReadBox(const SafetensorsFolder& files, const SafetensorsEntry& entry, const Shape& shape,
             const Box& box, const Tensor& shard) {
  Device& device = shard.device();
  if (box.empty() || device.kind() == DeviceKind::kMeta) return;
  const DType dtype = entry.dtype.value_or(shard.dtype());
  if (device.kind() == DeviceKind::kCpu && dtype == shard.dtype()) {
    files.Read(entry.name, shape, box, shard.data());
    return;
  }
  if (shape.empty()) return ReadBox(files, entry, {1}, Box::Whole({1}), shard.Reshape({1}));
  const int64_t row_bytes = box.elements() / box.shape[0] * SizeOf(dtype);
  const int64_t step = std::clamp<int64_t>(kWeightPieceBytes / row_bytes, 1, box.shape[0]);
  std::vector<std::byte> buffer(step * row_bytes);
  for (int64_t row = 0; row < box.shape[0]; row += step) {
    const Box piece = {box.offset.With(0, box.offset[0] + row),
                       box.shape.With(0, std::min(step, box.shape[0] - row))};
    files.Read(entry.name, shape, piece, buffer.data());
    CheckNarrowing(fmt::format("{}: {}", files.path(), entry.name), buffer.data(), piece.elements(),
                   dtype, shard.dtype());
    device.Run(kernels::Copy{Tensor::FromHost(device, buffer.data(), piece.shape, dtype),
                             shard.Narrow(0, row, piece.shape[0])});
  }
}

}  // namespace weft::internal

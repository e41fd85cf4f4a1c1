#include "weft/dtensor/checkpoint/shard_file.h"

#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "weft/base/error.h"
#include "weft/dtensor/checkpoint/manifest.h"
#include "weft/io/json.h"

namespace weft::internal {
namespace {

constexpr std::string_view kShardingKey = "DCP_SHARDING_INFO";
constexpr std::string_view kOffsetsKey = "saved_offsets";
constexpr std::string_view kWeftShardKey = "weft_checkpoint_version";

// Thread ranks share their process's limit on open files.
std::atomic<rlim_t> open_shard_files = 0;

// A file with no sharding information holds whole tensors.
Box ParseBox(const SafetensorsEntry& entry, const Json& sharding) {
  if (sharding.is_null()) return Box::Whole(entry.shape);
  const Json& offsets = sharding[entry.name][kOffsetsKey];
  const Dims offset = offsets.AsDims();
  const auto in_range = [](int64_t value) { return value >= 0 && value <= int64_t{1} << 56; };
  if (offset.size() != entry.shape.size() || !std::ranges::all_of(offset, in_range)) {
    offsets.Refuse(fmt::format("does not suit a block of shape {}", entry.shape));
  }
  return {offset, entry.shape};
}

int64_t IndexAt(const Dims& offset, const Dims& strides) {
  int64_t index = 0;
  for (int dim = 0; dim < offset.size(); ++dim) index += offset[dim] * strides[dim];
  return index;
}

}  // namespace

SafetensorsMetadata ShardMetadata(const std::map<std::string, Dims>& offsets) {
  Json sharding = Json::Object();
  for (const auto& [name, offset] : offsets) {
    sharding.Set(name, Json::Object().Set(kOffsetsKey, offset));
  }
  return {{"DCP_VERSION", "1.0"},
          {std::string(kWeftShardKey), std::to_string(Manifest::kVersion)},
          {std::string(kShardingKey), sharding.Dump()}};
}

std::vector<Box> BoxesOf(const SafetensorsFile& shard) {
  const auto text = shard.metadata().find(kShardingKey);
  const Json sharding = text == shard.metadata().end()
                            ? Json()
                            : Json::Parse(text->second, shard.path() + ": " + text->first);
  std::vector<Box> boxes;
  for (const SafetensorsEntry& entry : shard.entries()) boxes.push_back(ParseBox(entry, sharding));
  return boxes;
}

bool NeedsManifest(const SafetensorsFile& shard) {
  return shard.metadata().contains(kWeftShardKey);
}

ShardFile::ShardFile(std::string path) : file_(std::move(path)) { ++open_shard_files; }

ShardFile::~ShardFile() { --open_shard_files; }

bool ShardFile::CanStayOpen() {
  rlimit limit = {};
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 && open_shard_files <= limit.rlim_cur / 2;
}

void ShardFile::Read(const Block& block, DType dtype, const Box& box, void* out) const {
  const Box part = Intersect(box, block.box);
  if (part.empty()) return;
  const auto read_to = [&](char* data) {
    ReadStoredBox(file_, block.start, dtype, block.box.shape, part.RelativeTo(block.box.offset),
                  data);
  };
  if (part.shape.empty() || part.shape.Without(0) == box.shape.Without(0)) {
    // Whole rows are consecutive in `out`.
    const int64_t first = IndexAt(part.RelativeTo(box.offset).offset, ContiguousStrides(box.shape));
    read_to(static_cast<char*>(out) + first * SizeOf(dtype));
    return;
  }
  std::vector<char> staging(part.elements() * SizeOf(dtype));
  read_to(staging.data());
  PastePart(staging.data(), part, dtype, box, out);
}

void PastePart(const char* data, const Box& part, DType dtype, const Box& box, void* out) {
  const Dims strides = ContiguousStrides(box.shape);
  const Dims start = part.RelativeTo(box.offset).offset;
  const int64_t length = part.shape.empty() ? 1 : part.shape.back();
  const int width = SizeOf(dtype);
  Dims at = start;
  for (int64_t rows = part.elements() / length; rows > 0; --rows, data += length * width) {
    std::memcpy(static_cast<char*>(out) + IndexAt(at, strides) * width, data, length * width);
    for (int dim = at.size() - 2; dim >= 0; --dim) {
      if (++at[dim] < start[dim] + part.shape[dim]) break;
      at[dim] = start[dim];
    }
  }
}

}  // namespace weft::internal

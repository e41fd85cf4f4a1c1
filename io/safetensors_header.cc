#include "weft/io/safetensors_header.h"

#include <algorithm>
#include <bit>

#include "weft/base/error.h"
#include "weft/io/json.h"
#include "weft/io/utf8.h"

namespace weft::internal {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors data is little-endian");

constexpr std::string_view kMetadataKey = "__metadata__";

struct FileDType {
  std::string_view name;
  int bits;
  std::optional<DType> dtype;
};

constexpr FileDType kFileDTypes[] = {
    {"F32", 32, DType::kF32},
    {"F64", 64, DType::kF64},
    {"BF16", 16, DType::kBF16},
    {"F16", 16, DType::kF16},
    {"I32", 32, DType::kI32},
    {"I64", 64, DType::kI64},
    {"BOOL", 8, DType::kBool},
    {"U8", 8},
    {"I8", 8},
    {"I16", 16},
    {"U16", 16},
    {"U32", 32},
    {"U64", 64},
    {"C64", 64},
    {"F8_E4M3", 8},
    {"F8_E4M3FNUZ", 8},
    {"F8_E5M2", 8},
    {"F8_E5M2FNUZ", 8},
    {"F8_E8M0", 8},
    {"F6_E2M3", 6},
    {"F6_E3M2", 6},
    {"F4", 4},
};

SafetensorsEntry ParseEntry(const std::string& name, const Json& json) {
  const Json dtype = json["dtype"];
  const auto* type = std::ranges::find(kFileDTypes, dtype.AsString(), &FileDType::name);
  if (type == std::end(kFileDTypes)) {
    dtype.Refuse(fmt::format("is {}, which is no safetensors dtype", dtype.Describe()));
  }
  const Shape shape = json["shape"].AsDims();
  try {
    CheckShape(shape);
  } catch (const Error& error) {
    json["shape"].Refuse(fmt::format("is impossible: {}", error.what()));
  }
  const Json offsets = json["data_offsets"];
  if (!offsets.is_array() || offsets.size() != 2) offsets.Refuse("must be [begin, end]");
  const int64_t begin = offsets[0].AsInt(0);
  const int64_t bytes = offsets[1].AsInt(begin) - begin;
  const int64_t bits = shape.product() * type->bits;  // CheckShape leaves room for this.
  if (bits % 8 != 0 || bits / 8 != bytes) {
    json.Refuse(fmt::format("has {} bytes of data, but {} of shape {} takes {}", bytes, type->name,
                            shape, static_cast<double>(bits) / 8));
  }
  return {name, type->name, type->dtype, shape, begin, bytes};
}

void CheckCoverage(const std::vector<SafetensorsEntry>& entries, int64_t data_bytes,
                   std::string_view source) {
  int64_t end = 0;
  std::string_view previous;
  for (const SafetensorsEntry& entry : entries) {
    if (entry.offset < end) {
      Fail("{}: the tensors {} and {} overlap", source, Quoted(previous), Quoted(entry.name));
    }
    if (entry.offset > end) {
      Fail("{}: a gap of {} bytes lies before the tensor {}", source, entry.offset - end,
           Quoted(entry.name));
    }
    end += entry.bytes;
    previous = entry.name;
  }
  if (end > data_bytes) {
    Fail("{} is cut off: its tensors take {} bytes, and only {} are there", source, end,
         data_bytes);
  }
  if (end < data_bytes) Fail("{}: {} bytes follow the last tensor", source, data_bytes - end);
}

}  // namespace

SafetensorsHeader ParseSafetensorsHeader(std::string json, int64_t data_bytes,
                                         std::string_view source) {
  const Json root = Json::Parse(std::move(json), fmt::format("the header of {}", source));
  SafetensorsHeader header;
  for (const auto& [name, value] : root.members()) {
    if (name != kMetadataKey) {
      header.entries.push_back(ParseEntry(name, value));
    } else if (!value.is_null()) {
      for (const auto& [key, text] : value.members()) header.metadata[key] = text.AsString();
    }
  }
  std::ranges::stable_sort(header.entries, {}, [](const SafetensorsEntry& entry) {
    return std::pair(entry.offset, entry.bytes);
  });
  CheckCoverage(header.entries, data_bytes, source);
  return header;
}

std::string FormatSafetensorsHeader(const SafetensorsHeader& header) {
  Json metadata = Json::Object();
  for (const auto& [key, text] : header.metadata) metadata.Set(key, text);
  Json root = Json::Object().Set(kMetadataKey, metadata);
  for (const SafetensorsEntry& entry : header.entries) {
    if (root.Has(entry.name) || FindInvalidUtf8(entry.name) != std::string_view::npos) {
      Fail("safetensors: the tensor name {} is repeated, reserved or not UTF-8",
           Quoted(entry.name));
    }
    root.Set(entry.name, Json::Object()
                             .Set("dtype", entry.dtype_name)
                             .Set("shape", entry.shape)
                             .Set("data_offsets", Dims{entry.offset, entry.offset + entry.bytes}));
  }
  std::string json = root.Dump();
  json.resize((json.size() + 7) / 8 * 8, ' ');
  const int64_t length = std::ssize(json);
  if (length > kMaxSafetensorsHeaderBytes) {
    Fail("safetensors: a header of {} bytes is over the limit of {}", length,
         kMaxSafetensorsHeaderBytes);
  }
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + json;
}

std::string_view SafetensorsName(DType dtype) {
  return std::ranges::find(kFileDTypes, std::optional(dtype), &FileDType::dtype)->name;
}

}  // namespace weft::internal

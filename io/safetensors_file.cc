#include <algorithm>
#include <cstring>

#include "weft/base/error.h"
#include "weft/io/safetensors.h"
#include "weft/io/utf8.h"

namespace weft::internal {
namespace {

// Copies equally long runs of a file, at rising offsets, into consecutive memory. Runs that lie
// close together, as the rows of a column box do, share one system call.
class RunReader {
 public:
  RunReader(const InputFile& file, int64_t run_bytes, void* out)
      : file_(file), run_bytes_(run_bytes), out_(static_cast<char*>(out)) {}

  void Add(int64_t offset) {
    if (!offsets_.empty() && (offset - offsets_.back() - run_bytes_ > kLargestGap ||
                              offset + run_bytes_ - offsets_.front() > kStagingBytes)) {
      Flush();
    }
    offsets_.push_back(offset);
  }

  void Flush() {
    const int64_t first = offsets_.front();
    if (offsets_.size() == 1) {
      file_.ReadAt(first, run_bytes_, out_);
      out_ += run_bytes_;
    } else {
      staging_.resize(offsets_.back() + run_bytes_ - first);
      file_.ReadAt(first, std::ssize(staging_), staging_.data());
      for (const int64_t offset : offsets_) {
        std::memcpy(out_, staging_.data() + (offset - first), run_bytes_);
        out_ += run_bytes_;
      }
    }
    offsets_.clear();
  }

 private:
  static constexpr int64_t kStagingBytes = 256 << 10;  // Stays in the processor's cache.
  static constexpr int64_t kLargestGap = 8 << 10;      // Costs about as much to copy as to skip.

  const InputFile& file_;
  int64_t run_bytes_;
  char* out_;
  std::vector<int64_t> offsets_;
  std::vector<char> staging_;
};

// Reads a box that is not empty from the tensor that begins at `start`.
void ReadBox(const InputFile& file, int64_t start, int64_t width, const Shape& shape,
             const Box& box, void* out) {
  // A run spans the trailing dims that the box takes whole, and the one before them.
  int outer = shape.size();
  int64_t run = 1;
  while (outer > 0) {
    run *= box.shape[--outer];
    if (box.shape[outer] != shape[outer]) break;
  }
  const Dims strides = ContiguousStrides(shape);
  int64_t element = 0;
  for (int dim = 0; dim < shape.size(); ++dim) element += box.offset[dim] * strides[dim];

  RunReader reader(file, run * width, out);
  Dims index = Dims::Filled(outer, 0);
  for (int64_t left = box.elements() / run; left > 0; --left) {
    reader.Add(start + element * width);
    for (int dim = outer - 1; dim >= 0; --dim) {
      element += strides[dim];
      if (++index[dim] < box.shape[dim]) break;
      element -= box.shape[dim] * strides[dim];
      index[dim] = 0;
    }
  }
  reader.Flush();
}

bool Holds(const Shape& shape, const Box& box) {
  if (box.offset.size() != shape.size() || box.shape.size() != shape.size()) return false;
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (box.offset[dim] < 0 || box.shape[dim] < 0 ||
        box.shape[dim] > shape[dim] - box.offset[dim]) {
      return false;
    }
  }
  return true;
}

int64_t ReadHeaderLength(const InputFile& file) {
  uint64_t length = 0;
  constexpr int64_t kLengthBytes = sizeof(length);
  if (file.size() < kLengthBytes) {
    Fail("{} is cut off: {} bytes are too few for a safetensors file", file.path(), file.size());
  }
  file.ReadAt(0, kLengthBytes, &length);
  const std::string_view start(reinterpret_cast<const char*>(&length), sizeof(length));
  if (start == "version ") {
    Fail("{} is a Git LFS pointer, not the weights; run `git lfs pull`", file.path());
  }
  if (length > kMaxSafetensorsHeaderBytes) {
    Fail("{} is not a safetensors file: it begins with {}, a header length over the limit of {}",
         file.path(), Quoted(start), kMaxSafetensorsHeaderBytes);
  }
  if (static_cast<int64_t>(length) > file.size() - kLengthBytes) {
    Fail("{} is cut off: its header takes {} bytes, and only {} are there", file.path(), length,
         file.size() - kLengthBytes);
  }
  return static_cast<int64_t>(length);
}

}  // namespace

void ReadStoredBox(const InputFile& file, int64_t start, DType dtype, const Shape& shape,
                   const Box& box, void* out) {
  if (box.empty()) return;
  ReadBox(file, start, SizeOf(dtype), shape, box, out);
  if (dtype == DType::kBool) {  // Any other byte in a C++ bool is undefined behaviour.
    for (uint8_t& byte : std::span(static_cast<uint8_t*>(out), box.elements())) {
      byte = std::min<uint8_t>(byte, 1);
    }
  }
}

SafetensorsFile::SafetensorsFile(std::string path) : file_(std::move(path)) {
  std::string json(ReadHeaderLength(file_), '\0');
  file_.ReadAt(sizeof(uint64_t), std::ssize(json), json.data());
  data_start_ = static_cast<int64_t>(sizeof(uint64_t) + json.size());
  header_ = ParseSafetensorsHeader(std::move(json), file_.size() - data_start_, file_.path());
  for (const SafetensorsEntry& entry : header_.entries) {
    positions_.emplace(entry.name, positions_.size());
  }
}

const SafetensorsEntry* SafetensorsFile::Find(std::string_view name) const {
  const auto found = positions_.find(name);
  return found == positions_.end() ? nullptr : &header_.entries[found->second];
}

const SafetensorsEntry& SafetensorsFile::Get(std::string_view name) const {
  const SafetensorsEntry* entry = Find(name);
  if (entry == nullptr) Fail("{} has no tensor {}", path(), Quoted(name));
  if (!entry->dtype) {
    Fail("{}: the tensor {} has the dtype {}, which weft does not support", path(), Quoted(name),
         entry->dtype_name);
  }
  return *entry;
}

void SafetensorsFile::Read(std::string_view name, void* out) const {
  Read(name, Box::Whole(Get(name).shape), out);
}

void SafetensorsFile::Read(std::string_view name, const Box& box, void* out) const {
  Read(name, Get(name).shape, box, out);
}

void SafetensorsFile::Read(std::string_view name, const Shape& view, const Box& box,
                           void* out) const {
  const SafetensorsEntry& entry = Get(name);
  CheckShape(view);
  if (view.product() != entry.shape.product()) {
    Fail("{}: the tensor {} has the shape {}, which cannot be read as {}", path(), Quoted(name),
         entry.shape, view);
  }
  if (!Holds(view, box)) {
    Fail("{}: a box of shape {} at {} lies outside the tensor {} of shape {}", path(), box.shape,
         box.offset, Quoted(name), view);
  }
  ReadStoredBox(file_, StartOf(entry), *entry.dtype, view, box, out);
}

uint32_t SafetensorsFile::Checksum(std::string_view name) const {
  const SafetensorsEntry& entry = Get(name);
  return file_.Checksum(StartOf(entry), entry.bytes);
}

}  // namespace weft::internal

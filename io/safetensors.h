#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "weft/base/box.h"
#include "weft/io/file.h"
#include "weft/io/safetensors_header.h"

namespace weft::internal {

// One open safetensors file. Opening reads and checks the header alone. Any number of threads may
// read at once, and the file is never mapped, so a rank's memory holds only what it asked for.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(std::string path);

  const std::string& path() const { return file_.path(); }
  std::span<const SafetensorsEntry> entries() const { return header_.entries; }
  const SafetensorsMetadata& metadata() const { return header_.metadata; }

  // Null if there is no such tensor.
  const SafetensorsEntry* Find(std::string_view name) const;
  // Throws if there is none, or if weft lacks its dtype.
  const SafetensorsEntry& Get(std::string_view name) const;

  // Where an entry's bytes begin in the file.
  int64_t StartOf(const SafetensorsEntry& entry) const { return data_start_ + entry.offset; }

  // Copies a tensor, or a box of it, to `out`: row-major, in the file's dtype.
  void Read(std::string_view name, void* out) const;
  void Read(std::string_view name, const Box& box, void* out) const;
  // The same, with the tensor seen as `view`, any shape with as many elements.
  void Read(std::string_view name, const Shape& view, const Box& box, void* out) const;

  // The CRC-32C of a tensor's data, and of the whole file.
  uint32_t Checksum(std::string_view name) const;
  uint32_t Checksum() const { return file_.Checksum(0, file_.size()); }

 private:
  InputFile file_;
  int64_t data_start_ = 0;
  SafetensorsHeader header_;
  std::map<std::string, size_t, std::less<>> positions_;
};

// Does what SafetensorsFile::Read does without the header, for the tensor that begins at byte
// `start`. The box must lie within `shape`.
void ReadStoredBox(const InputFile& file, int64_t start, DType dtype, const Shape& shape,
                   const Box& box, void* out);

// The weights of a model folder: model.safetensors, or the files that its index names.
class SafetensorsFolder {
 public:
  static constexpr std::string_view kSingleFile = "model.safetensors";
  static constexpr std::string_view kIndexFile = "model.safetensors.index.json";

  // `file`, if not empty, is the single file or the index to read instead.
  explicit SafetensorsFolder(std::string folder, std::string_view file = "");

  static bool IsIndex(std::string_view file) { return file.ends_with(".index.json"); }
  // The files that an index names, each once. None of them leaves the folder.
  static std::vector<std::string> FilesInIndex(const std::string& index_path);

  const std::string& path() const { return path_; }
  std::span<const SafetensorsFile> files() const { return files_; }
  std::vector<std::string> names() const;  // Sorted.

  // The file that holds a tensor. Throws if none does.
  const SafetensorsFile& FileOf(std::string_view name) const;

  // As SafetensorsFile's.
  const SafetensorsEntry* Find(std::string_view name) const;
  const SafetensorsEntry& Get(std::string_view name) const { return FileOf(name).Get(name); }
  void Read(std::string_view name, const Shape& view, const Box& box, void* out) const {
    FileOf(name).Read(name, view, box, out);
  }

 private:
  std::string path_;
  std::vector<SafetensorsFile> files_;
  std::map<std::string, size_t, std::less<>> holders_;  // Positions in `files_`.
};

// Writes a safetensors file without holding its data. Nothing appears at `path` before Commit.
class SafetensorsWriter {
 public:
  struct Declaration {
    std::string name;
    DType dtype;
    Shape shape;
  };

  // The metadata gets "format": "pt", which transformers asks for, unless it has a format.
  SafetensorsWriter(std::string path, std::vector<Declaration> tensors,
                    SafetensorsMetadata metadata = {});

  // Adds the next bytes of a tensor, row-major. Tensors may come in any order, and in pieces.
  void Append(std::string_view name, const void* data, int64_t bytes);

  // Makes the file durable under its name. Throws if a tensor is incomplete.
  void Commit();

  // The file's size, and once the data is there, what SafetensorsFile::Checksum will give.
  int64_t size() const { return size_; }
  uint32_t Checksum(std::string_view name) const { return slots_[PositionOf(name)].crc; }
  uint32_t Checksum() const;

 private:
  struct Slot {
    int64_t offset = 0;  // In the file.
    int64_t bytes = 0;
    int64_t written = 0;
    uint32_t crc = 0;
  };

  size_t PositionOf(std::string_view name) const;

  AtomicFile file_;
  int64_t size_ = 0;
  uint32_t header_crc_ = 0;
  std::vector<Slot> slots_;  // In the file's order.
  std::map<std::string, size_t, std::less<>> positions_;
};

}  // namespace weft::internal

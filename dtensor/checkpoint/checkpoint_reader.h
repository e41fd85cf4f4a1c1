#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/base/box.h"
#include "weft/dtensor/checkpoint/checkpoint_folder.h"
#include "weft/io/safetensors.h"

namespace weft::internal {

// Where a shard file's blocks lie in their tensors, under the keys that PyTorch uses.
SafetensorsMetadata ShardMetadata(const std::map<std::string, Dims>& offsets);

// A checkpoint as whole tensors, whichever ranks wrote it. A folder without a manifest is read as
// PyTorch's: all its safetensors files, with no checksums.
class CheckpointReader {
 public:
  struct Block {
    size_t file;  // In files().
    Box box;
  };
  struct StoredTensor {
    DType dtype;
    Shape shape;
    std::vector<Block> blocks;
  };

  // Reads the headers alone. Throws unless every file is there, at its size, with no other shard
  // file beside it, and the blocks cover every tensor.
  explicit CheckpointReader(std::string folder);

  const std::string& path() const { return folder_.path(); }
  bool has_manifest() const { return folder_.manifest().has_value(); }
  const std::optional<Manifest>& manifest() const { return folder_.manifest(); }
  const std::vector<Manifest::File>& files() const { return files_; }
  const std::map<std::string, StoredTensor, std::less<>>& tensors() const { return tensors_; }
  std::map<std::string, std::string> metadata() const;

  // Reads all of a file, and throws if its checksum is not the manifest's.
  void Verify(const Manifest::File& file) const;
  // The verified contents of the files that hold no tensors, by name.
  std::map<std::string, std::string> ReadSmallFiles() const;

  // Throws if there is no such tensor.
  const StoredTensor& Get(std::string_view name) const;
  // Copies a box of a tensor to `out`: row-major, in the stored dtype.
  void Read(std::string_view name, const Box& box, void* out);
  // Throws if a save has replaced the checkpoint since it was opened. Files are opened by name as
  // they are needed, so what was read counts only after this.
  void CheckUnchanged() const;

 private:
  void CheckSize(const Manifest::File& file) const;
  void AddBlocks(size_t file);
  void CheckCovered(const std::string& name, StoredTensor& tensor) const;
  const SafetensorsFile& Open(size_t file);

  CheckpointFolder folder_;
  std::vector<Manifest::File> files_;
  std::map<std::string, StoredTensor, std::less<>> tensors_;
  std::map<size_t, std::unique_ptr<SafetensorsFile>> open_;
};

}  // namespace weft::internal

#pragma once

#include <memory>
#include <optional>
#include <string>

#include "weft/models/hub/hub_options.h"

namespace weft {

namespace internal {
class HubModel;
}  // namespace internal

// The files of a model in Hugging Face's layout. Only those asked for are downloaded, all from one
// commit: the newest, or with no network the cached one. An object serves one thread, but any
// number of threads and processes may fetch the same model at once.
class ModelFiles {
 public:
  // `model` is a local folder, or else a hub name: "org/name", with "@revision" if not main.
  explicit ModelFiles(std::string model);
  // This form takes its settings from `options`, and none from the environment.
  ModelFiles(std::string model, const HubOptions& options);
  ModelFiles(ModelFiles&&) noexcept;
  ModelFiles& operator=(ModelFiles&&) noexcept;
  ~ModelFiles();

  // As the user gave it.
  const std::string& name() const { return name_; }

  // The local path of a file such as "config.json". Throws if the model lacks it.
  std::string Get(const std::string& file);

  // The same for an optional file. With no network, what the cache lacks counts as absent, and a
  // note names it. An error that the hub answers is thrown.
  std::optional<std::string> Find(const std::string& file);
  // The text of an optional file.
  std::optional<std::string> FindText(const std::string& file);

  // Fetches model.safetensors, or the index and its files. Returns the folder that holds them.
  // `file`, if not empty, is the single file or the index to take instead.
  std::string WeightsFolder(const std::string& file = "");

 private:
  void Locate(const std::optional<HubOptions>& options);
  std::optional<std::string> Present(const std::string& file);
  std::optional<std::string> Fetch(const std::string& file, bool required);

  std::string name_;
  std::unique_ptr<internal::HubModel> hub_;  // Null for a local folder.
};

}  // namespace weft

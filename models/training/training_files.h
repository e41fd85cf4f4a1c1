#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "weft/models/model_config.h"
#include "weft/models/tokenizer/tokenizer.h"
#include "weft/models/training/run_record.h"

namespace weft::internal {

// The files of a model to train.
struct TrainingFiles {
  static constexpr char kConfig[] = "config.json";
  static constexpr char kTokenizer[] = "tokenizer.json";

  struct Request {
    // A hub name, a model folder or the path of a config.json. The last, and a folder that holds no
    // weights in any format, have none.
    std::string model;
    // If not empty: a tokenizer.json, or a model that has one.
    std::string tokenizer;
    bool weights = true;
    // Whether to look for the small files that only a checkpoint needs.
    bool companions = true;
  };
  static TrainingFiles Find(const Request& request);
  // From the small files and the metadata of the checkpoint in `folder`.
  static TrainingFiles FromCheckpoint(std::map<std::string, std::string> texts,
                                      const Metadata& metadata, const std::string& folder);

  // For a resumed run that names a model: keeps what is still true of the checkpoint's files.
  void Inherit(const TrainingFiles& checkpoint);
  // Adds what FromCheckpoint reads.
  void Record(Metadata& metadata) const;

  ModelConfig Config() const;
  Tokenizer MakeTokenizer() const;

  // Contents by name: the config, the tokenizer, its settings and any companions. Checkpoints carry
  // them. The config is that of the weights, so a head of their own is not tied in it.
  std::map<std::string, std::string> texts;
  // What messages call the first two.
  std::string config_source = kConfig, tokenizer_source = kTokenizer;
  // False for a run that began in a checkpoint of format version 1, and must go on alike. It reads
  // tokenizer.json without the tokenizer's settings, and passes over some of the config's keys.
  bool tokenizer_settings = true, all_config_keys = true;
  std::optional<std::string> weights_folder;
  // What the user should know.
  std::vector<std::string> notes;
};

}  // namespace weft::internal

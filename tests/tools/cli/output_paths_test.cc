#include <catch2/catch_test_macros.hpp>

#include "weft/tests/tools/cli/shell.h"

namespace weft::testing {
namespace {

const std::string kTrain = "$TRAIN --data a.txt --steps 1 ";

TEST_CASE("an output that names an input is refused under every spelling") {
  const Shell shell;
  const std::string text = shell.Read("a.txt");
  shell.Run("ln -s a.txt soft && ln a.txt hard && ln -s . here");
  for (const char* name :
       {"a.txt", "./a.txt", "m/../a.txt", "$PWD/a.txt", "soft", "hard", "here/a.txt"}) {
    shell.Run(kTrain + "--model m --trace " + name, 2, {"--trace", "--data"});
  }
  shell.Run(kTrain + "--model m --save hard", 2, {"--save", "--data"});
  CHECK(shell.Read("a.txt") == text);

  shell.Run("weft cluster show h100 >c.json");
  shell.Run("weft plan --model gpt2 --cluster c.json --html c.json", 2, {"--html", "--cluster"});
  shell.Run("weft op exp --mesh x=1 --in 4:R --run --save f");
  shell.Run("weft op exp --mesh x=1 --in 4:R --run --load f --save ./f", 2, {"--save", "--load"});
}

TEST_CASE("two outputs may not be one file, unless that is a device") {
  const Shell shell;
  shell.Run("ln -s new dangling");
  shell.Run("weft plan --model gpt2 --html new --trace dangling", 2, {"--html", "--trace"});
  shell.Run("weft cluster measure --out new --trace ./new", 2, {"--out", "--trace"});
  shell.Run("weft op exp --mesh x=1 --in 4:R --run --save f --trace f", 2, {"--save", "--trace"});
  shell.Run(kTrain + "--model m --save run/ --trace run", 2, {"--save", "--trace"});
  shell.Run(kTrain + "--model m --trace log >>log", 2, {"--trace", "standard output"});
  shell.Run("weft plan --model m --html /dev/null --trace /dev/null");
}

TEST_CASE("the files of a model or checkpoint are not replaced") {
  const Shell shell;
  shell.Run(kTrain + "--model m --save run; echo mine >m/README.md; mkdir linked; ln -s ../m/{" +
            "config.json,tokenizer.json,model.safetensors} linked");
  for (const char* name : {"model.safetensors", "README.md", "generation_config.json"}) {
    shell.Run(kTrain + "--model m --trace m/" + name, 2, {"--trace", "--model"});
  }
  shell.Run(kTrain + "--model linked --trace m/model.safetensors", 2, {"--trace", "--model"});
  shell.Run(kTrain + "--model m/config.json --trace m/tokenizer.json", 2, {"--trace", "--model"});
  shell.Run(kTrain + "--model m --save m/.", 2, {"--save", "--model"});
  shell.Run(kTrain + "--resume run --trace run/manifest.json", 2, {"--trace", "--resume"});
  shell.Run(kTrain + "--model m --save new --trace new/config.json", 2, {"--trace", "--save"});
  shell.Run("weft plan --model m --html m/config.json", 2, {"--html", "--model"});
  CHECK(shell.SavedStep("run") == 1);
}

TEST_CASE("logits replace neither the model nor the trace, but may replace earlier logits") {
  const Shell shell;
  shell.Run("$GENERATE --model m --logits m/model.safetensors", 2, {"--logits", "--model"});
  shell.Run("$GENERATE --model m --logits f --trace f", 2, {"--logits", "--trace"});
  for (int time = 0; time < 2; ++time) shell.Run("$GENERATE --model m --logits m/x.safetensors");
}

TEST_CASE("a trace may lie beside a checkpoint's files, and be written again") {
  const Shell shell;
  shell.Run("mkdir run && " + kTrain + "--model m --save run --trace run/trace.json");
  shell.Run("$TRAIN --data a.txt --steps 2 --resume run --save run --trace run/trace.json");
  CHECK(shell.SavedStep("run") == 2);
}

}  // namespace
}  // namespace weft::testing

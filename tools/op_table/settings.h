#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/base/scalar.h"
#include "weft/base/shape.h"

namespace weft::op_table {

// The keyword arguments of one call, as text. The getters throw, naming the op and the key, if the
// value is of another kind or is missing.
class Settings {
 public:
  // `keys` declares them, as in "k dim|axis=-1": other spellings follow '|', and a key with no
  // default is required. `given` holds KEY=VALUE entries; an unknown or repeated key throws.
  Settings(std::string_view op, std::string_view keys, const std::vector<std::string>& given);

  // Whether the value is other than None.
  bool Has(std::string_view key) const;
  const std::string& Text(std::string_view key) const;
  bool Flag(std::string_view key) const;
  // An integer, a float or a bool, as it is written.
  Scalar Number(std::string_view key) const;
  double Real(std::string_view key) const;
  int64_t Integer(std::string_view key) const;
  int Dim(std::string_view key = "dim") const;
  std::optional<int> OptionalDim() const;
  // "1", "0,2", "[0, 2]", "(1,)" or "8x-1". None is empty.
  std::vector<int64_t> Integers(std::string_view key) const;
  Dims DimList(std::string_view key = "dim") const;

  // Throws "OP: --set KEY must be <wanted>, not "VALUE"".
  [[noreturn]] void Refuse(std::string_view key, std::string_view wanted) const;

 private:
  struct Entry {
    std::vector<std::string_view> spellings;
    std::optional<std::string> value;
    bool given = false;
  };

  std::string_view op_;
  std::vector<Entry> entries_;
};

// `keys` without the other spellings: "k dim=-1".
std::string PlainKeys(std::string_view keys);

}  // namespace weft::op_table

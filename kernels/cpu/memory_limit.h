#pragma once

#include <cstdint>

namespace weft::kernels {

// The bytes that this process can hold: the machine's memory and swap, or its control group's
// limit if that is lower. The kernel lets a process map more, and kills it when it uses them.
int64_t MemoryLimit();

// The bytes that this process holds now, without files that it has mapped.
int64_t ResidentBytes();

}  // namespace weft::kernels

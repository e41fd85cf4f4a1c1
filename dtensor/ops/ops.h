#pragma once

// Every op. Names, broadcasting and type promotion are PyTorch's. A negative dim counts from the
// last. All ranks of the mesh must make the same calls, and the result is the one-device answer.

#include "weft/dtensor/ops/counting.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/dtensor/ops/elementwise.h"
#include "weft/dtensor/ops/experts.h"
#include "weft/dtensor/ops/indexing.h"
#include "weft/dtensor/ops/neural.h"
#include "weft/dtensor/ops/products.h"
#include "weft/dtensor/ops/reductions.h"
#include "weft/dtensor/ops/shape_ops.h"

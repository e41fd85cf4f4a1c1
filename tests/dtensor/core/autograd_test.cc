#include <catch2/catch_test_macros.hpp>

#include "tests/dtensor/core/on_mesh.h"
#include "weft/dtensor/autograd/backward_pass.h"
#include "weft/dtensor/autograd/local_map.h"
#include "weft/dtensor/autograd/recompute.h"

namespace weft::testing {
namespace {

using Tensors = std::vector<DTensor>;

DTensor Leaf(World& world, const DeviceMesh& mesh, const Floats& values, Placement placement) {
  return FromVector(world, mesh, {std::ssize(values)}, {placement}, values).RequireGrad();
}

TEST_CASE("gradients accumulate, and hooks see and replace them") {
  OnMesh("x=2", [](World& world, const DeviceMesh& mesh) {
    const DTensor x = Leaf(world, mesh, {1, 2, 3}, Shard(0));
    Sum(x * x + x).Backward();
    const DTensor first = x.grad().Detach();
    const DTensor y = x * 3;
    y.AddHook([](const DTensor& grad) { return grad * 10; });
    Sum(y + x.Detach() * x.Detach()).Backward();
    ExpectValues(first, {3, 5, 7});
    ExpectValues(x.grad(), {33, 35, 37});
    ExpectError([&] { Sum(y).Backward(); }, {"freed"});
    const NoGradScope no_grad(world);
    Expect(!(x * x).requires_grad());
  });
}

TEST_CASE("a hook that a hook adds runs from the next pass on") {
  OnMesh("x=2", [](World& world, const DeviceMesh& mesh) {
    const DTensor x = Leaf(world, mesh, {1, 2}, Shard(0));
    x.AddHook([&](const DTensor& grad) {
      x.AddHook([](const DTensor& later) { return later * 10; });
      return grad * 2;
    });
    Sum(x).Backward();
    ExpectValues(x.grad(), {2, 2});
    Sum(x).Backward();
    ExpectValues(x.grad(), {22, 22});
  });
}

TEST_CASE("a replicated weight's gradient stays a pending sum") {
  OnMesh("dp=2", [](World& world, const DeviceMesh& mesh) {
    const DTensor w = Leaf(world, mesh, {1, 1}, Replicate());
    Sum(FromVector<float>(world, mesh, {3, 2}, {Shard(0)}, {1, 2, 3, 4, 5, 6}) * w).Backward();
    ExpectEq(world.traffic().collectives, 0);
    ExpectEq(ToString(w.grad().placements()), "P");
    ExpectValues(w.grad(), {9, 12});
  });
}

TEST_CASE("gradients come back from another mesh") {
  OnMesh("x=3", [](World& world, const DeviceMesh&) {
    const DTensor x = Leaf(world, DeviceMesh::Parse("a=2"), {1, 2, 3}, Shard(0));
    const DTensor y = x.Redistribute(DeviceMesh::Parse("b=2@2,1"), {Replicate()});
    Sum(y * y).Backward();
    if (x.has_local()) ExpectValues(x.grad(), {2, 4, 6});
  });
}

TEST_CASE("ToLocal keeps its own copy of the gradient's placements") {
  OnMesh("x=2", [](World& world, const DeviceMesh& mesh) {
    const DTensor w = Leaf(world, mesh, {1}, Replicate());
    Placements placements = {Partial()};
    const DTensor local = w.ToLocal(placements) * (world.rank() + 1);
    const DTensor total = DTensor::FromLocal(local, mesh, {1}, placements);
    placements[0] = Replicate();
    total.Backward();
    ExpectValues(w.grad(), {3});
    ExpectError([&] { w.ToLocal({Shard(0)}); }, {"to_local", "S0"});
  });
}

TEST_CASE("unwrapping and wrapping a pending value leaves its gradient alone") {
  for (ReduceOp op : {ReduceOp::kSum, ReduceOp::kAvg}) {
    OnMesh("x=2", [op](World& world, const DeviceMesh& mesh) {
      const DTensor x = Leaf(world, mesh, {1, 2}, Shard(0));
      const DTensor pending = Sum(x * x).Redistribute({Partial(op)});
      DTensor::FromLocal(pending.ToLocal({Replicate()}), mesh, {}, {Partial(op)}).Backward();
      ExpectValues(x.grad(), {2, 4});
    });
  }
}

TEST_CASE("LocalMap gives zeros for an input that a rank did not use") {
  OnMesh("x=2", [](World& world, const DeviceMesh& mesh) {
    const DTensor x = Leaf(world, mesh, {2, 3}, Shard(0)), w = Leaf(world, mesh, {5}, Replicate());
    const auto branch = [&](const Tensors& in) {
      return Tensors{world.rank() == 0 ? in[0] * in[1] : in[0], in[1] * 7};
    };
    const Tensors out = LocalMap(branch, {x, w}, {x.spec(), w.spec()});
    ExpectValues(out[0], {10, 3});
    (Sum(out[0]) + Sum(out[1])).Backward();
    ExpectValues(x.grad(), {5, 1});
    ExpectValues(w.grad(), {2 + 7});
  });
}

TEST_CASE("recomputation draws the same numbers and keeps only the input") {
  OnMesh("x=2", [](World& world, const DeviceMesh& mesh) {
    const DTensor x = Randn(world, mesh, {2000}, {Shard(0)}).RequireGrad();
    const DTensor w = Randn(world, mesh, {2000}, {Shard(0)}).RequireGrad();
    const auto block = [&](const Tensors& in) {
      return Tensors{Sin(Dropout(Sin(in[0] * w), 0.5))};
    };
    std::vector<Floats> grads;
    std::vector<int64_t> kept;
    for (bool recompute : {false, true}) {
      SetRandomPosition(world, {.step = 1});
      x.SetGrad({});
      w.SetGrad({});
      const int64_t before = world.device().memory().live_bytes;
      const DTensor loss = Sum((recompute ? Recompute(block, {x}) : block({x}))[0]);
      kept.push_back(world.device().memory().live_bytes - before - loss.local().bytes());
      loss.Backward();
      ExpectEq(world.device().memory().live_bytes - before - loss.local().bytes(), 2 * 4000);
      grads.push_back(Cat({x.grad(), w.grad()}).ToVector<float>());
    }
    ExpectEq(kept, std::vector<int64_t>{2 * 4000, 0});
    Expect(grads[0] == grads[1]);
  });
}

TEST_CASE("a split backward gives input gradients first, and weight gradients later") {
  OnMesh("x=1", [](World& world, const DeviceMesh& mesh) {
    const DTensor x = Leaf(world, mesh, {2}, Shard(0)), w = Leaf(world, mesh, {3}, Shard(0));
    const DTensor y = x * (w * w) * w;
    int calls = 0;
    y.AddHook([&](const DTensor&) { return ++calls, DTensor(); });
    internal::BackwardPass pass(Tensors{y}, Tensors{OnesLike(y)});
    pass.RunFor(Tensors{x});
    ExpectValues(x.grad(), {27});
    Expect(!w.grad().defined());
    pass.Finish();
    ExpectValues(x.grad(), {27});
    ExpectValues(w.grad(), {54});
    ExpectEq(calls, 1);
  });
}

TEST_CASE("a write does not show in a saved tensor, and a leaf refuses one") {
  OnMesh("x=2", [](World& world, const DeviceMesh& mesh) {
    DTensor x = Leaf(world, mesh, {1, 2}, Shard(0));
    const DTensor loss = Sum(x * x);
    ExpectError([&] { x += 1; }, {"leaf", "NoGradScope"});
    {
      const NoGradScope no_grad(world);
      x += 10;
    }
    loss.Backward();
    ExpectValues(x.grad(), {2, 4});
    ExpectValues(x, {11, 12});
  });
}

TEST_CASE("a long graph needs no deep stack, run or dropped") {
  OnMesh("x=1", [](World& world, const DeviceMesh& mesh) {
    const DTensor x = Leaf(world, mesh, {0}, Replicate());
    for (bool run : {true, false}) {
      DTensor y = x;
      for (int i = 0; i < 100'000; ++i) y = y + x;
      if (run) y.Backward();
    }
    ExpectValues(x.grad(), {100'001});
  });
}

TEST_CASE("a handle of a gradient sees later passes on every rank") {
  OnMesh("x=2", [](World& world, const DeviceMesh& mesh) {
    // The first gradient is one broadcast element, which only the shard of one can be added to.
    const DTensor x = Leaf(world, mesh, {1, 2, 3}, Shard(0));
    Sum(x).Backward();
    const DTensor held = x.grad();
    Sum(x).Backward();
    ExpectValues(held, {2, 2, 2});

    const DTensor w = Leaf(world, mesh, {1}, Replicate());
    Sum(w).Backward();
    const DTensor becomes_pending = w.grad();
    Sum(x * w).Backward();
    ExpectValues(becomes_pending, {7});
  });
}

TEST_CASE("a write reaches a wrapped buffer, and no tensor made from it") {
  OnMesh("x=1", [](World& world, const DeviceMesh& mesh) {
    Floats buffer = {1, 0, 2};
    DTensor x = DTensor::FromLocal(
        world, Tensor::Wrap(world.device(), buffer.data(), {2}, {2}, DType::kF32), mesh, {2},
        {Shard(0)});
    const DTensor w = Leaf(world, mesh, {1, 1}, Shard(0));
    const DTensor loss = Sum(x * w);
    const Tensors earlier = {x.Detach(), x.Redistribute(x.spec()), x.Redistribute({Replicate()}),
                             x.ToLocal({Shard(0)})};
    x += 10;
    UpdateSlice(x, 0, 1, Full(world, mesh, {1}, {Replicate()}, 7));
    ExpectEq(buffer, Floats{11, 0, 7});
    for (const DTensor& tensor : earlier) ExpectValues(tensor, {1, 2});
    loss.Backward();
    ExpectValues(w.grad(), {1, 2});
  });
}

TEST_CASE("a draw that one rank makes in LocalMap leaves later draws alike on all") {
  OnMesh("x=2", [](World& world, const DeviceMesh& mesh) {
    const DTensor x = Ones(world, mesh, {128}, {Shard(0)});
    const auto branch = [&](const Tensors& in) {
      return Tensors{world.rank() == 0 ? Dropout(in[0], 0.5) : in[0]};
    };
    const Floats first = LocalMap(branch, {x}, {x.spec()})[0].ToVector<float>();
    Expect(LocalMap(branch, {x}, {x.spec()})[0].ToVector<float>() != first);
    const DTensor drawn = Rand(world, mesh, {4}, {Replicate()});
    ExpectValues(drawn.Redistribute({Shard(0)}), drawn.local().ToVector<float>());
  });
}

TEST_CASE("a recomputation sees what it captured as the first call did, and writes nothing twice") {
  OnMesh("x=2", [](World& world, const DeviceMesh& mesh) {
    const DTensor x = Leaf(world, mesh, {1, 2}, Shard(0));
    DTensor weight = Leaf(world, mesh, {3, 4}, Shard(0));
    DTensor shift = Ones(world, mesh, {2}, {Shard(0)}),
            calls = Zeros(world, mesh, {}, {Replicate()});
    const auto block = [&](const Tensors& in) {
      calls += 1;
      const DTensor inner = in[0] * weight + shift + calls;
      return Tensors{inner * inner};
    };
    const auto outer = [&](const Tensors& in) { return Tensors{Relu(Recompute(block, in)[0])}; };
    const DTensor y = Recompute(outer, {x})[0];
    weight.RequireGrad(false);
    weight *= 100;
    shift += 100;
    Sum(y).Backward();
    ExpectValues(x.grad(), {2 * 5 * 3, 2 * 10 * 4});
    ExpectValues(calls, {1});
    ExpectValues(weight, {300, 400});
  });
}

TEST_CASE("a recomputed function may add to a running sum that needs a gradient") {
  OnMesh("x=2", [](World& world, const DeviceMesh& mesh) {
    const DTensor x = Leaf(world, mesh, {1, 2}, Shard(0));
    DTensor sum = x * 3;
    const auto block = [&](const Tensors& in) {
      sum += in[0] * in[0];
      return Tensors{in[0] * in[0]};
    };
    const DTensor y = Recompute(block, {x})[0];
    Sum(y + sum).Backward();
    ExpectValues(x.grad(), {7, 11});
    ExpectValues(sum, {4, 10});
  });
}

TEST_CASE("a hook that a recomputed function adds to its input runs once") {
  OnMesh("x=2", [](World& world, const DeviceMesh& mesh) {
    const DTensor x = Leaf(world, mesh, {1, 2}, Shard(0));
    const auto block = [](const Tensors& in) {
      in[0].AddHook([](const DTensor& grad) { return grad * 2; });
      return Tensors{in[0] * in[0]};
    };
    Sum(Recompute(block, {x * 3})[0]).Backward();
    ExpectValues(x.grad(), {36, 72});
  });
}

TEST_CASE("selective recomputation takes a chain of cheap ops of any length") {
  OnMesh("x=1", [](World& world, const DeviceMesh& mesh) {
    const DTensor x = Leaf(world, mesh, {1, 2}, Shard(0));
    const auto chain = [](const Tensors& in) {
      DTensor y = in[0];
      for (int i = 0; i < 30000; ++i) y = Abs(y);
      return Tensors{y};
    };
    Sum(SelectiveRecompute(chain, {x * -3})[0]).Backward();
    ExpectValues(x.grad(), {3, 3});
  });
}

TEST_CASE("a leaf that is frozen for a while keeps its gradient and its hooks") {
  OnMesh("x=2", [](World& world, const DeviceMesh& mesh) {
    const DTensor x = Leaf(world, mesh, {1, 2}, Shard(0));
    x.AddHook([](const DTensor& grad) { return grad * 10; });
    Sum(x).Backward();
    const DTensor late = Sum(x);
    x.RequireGrad(false);
    late.Backward();
    ExpectValues(x.grad(), {10, 10});
    Sum(x.RequireGrad()).Backward();
    ExpectValues(x.grad(), {20, 20});
  });
}

}  // namespace
}  // namespace weft::testing

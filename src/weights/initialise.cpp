#include "weights/initialise.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <algorithm>
#include <variant>

#include "base/random.h"

namespace lockstep {
namespace {

/// The box of the matrix whose elements are `value_at(row, column)`, on the host.
template <typename ValueAt>
at::Tensor tabulate(const Box& box, const ValueAt& value_at) {
  using Value = decltype(value_at(0, 0));
  constexpr int64_t kElementsPerTask = 1 << 14;
  const int64_t columns = box.columns.size();
  at::Tensor values = at::empty({box.rows.size(), columns}, c10::CppTypeToScalarType<Value>::value);
  auto* const data = values.template data_ptr<Value>();
  const int64_t grain = std::max<int64_t>(1, kElementsPerTask / columns);
  at::parallel_for(0, box.rows.size(), grain, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t column = 0; column < columns; ++column) {
        data[(row * columns) + column] = value_at(box.rows.begin + row, box.columns.begin + column);
      }
    }
  });
  return values;
}

at::Tensor initial_values(const ParamSpec& spec, const Box& box, int64_t seed) {
  const int64_t columns = spec.columns();
  if (const auto* normal = std::get_if<NormalInit>(&spec.init)) {
    const RandomStream stream(seed, "initial " + spec.name);
    const auto deviation = static_cast<float>(normal->deviation);
    return tabulate(box, [&](int64_t row, int64_t column) {
      return deviation * stream.normal((row * columns) + column);
    });
  }
  if (const auto* uniform = std::get_if<UniformInit>(&spec.init)) {
    const RandomStream stream(seed, "initial " + spec.name);
    return tabulate(box, [&](int64_t row, int64_t column) {
      const double draw = stream.uniform((row * columns) + column);
      return static_cast<float>(uniform->bound * ((2 * draw) - 1));
    });
  }
  if (const auto* cyclic = std::get_if<CyclicInit>(&spec.init)) {
    return tabulate(box,
                    [&](int64_t row, int64_t column) { return (row + column) % cyclic->modulus; });
  }
  const std::vector<float>& values = std::get<ConstantInit>(spec.init).values;
  return tabulate(box, [&](int64_t row, int64_t column) {
    return values[((row * columns) + column) % std::ssize(values)];
  });
}

}  // namespace

void InitialWeights::read(const ParamSpec& spec, const Box& box, const at::Tensor& into) {
  for (const Box& chunk : row_chunks(box)) {
    part_of(into, box, chunk).copy_(initial_values(spec, chunk, seed_));
  }
}

void initialise(const Plan& plan, const ParamStore& store, int64_t seed) {
  InitialWeights weights(seed);
  fill(plan, store, weights);
}

}  // namespace lockstep

#include "ops/blend.h"

#include "ops/compare.h"

namespace lockstep::ops {
namespace {

using Blend = InEachDtype;
TEST_IN_EACH_DTYPE(Blend);

TEST_P(Blend, MatchesInPlaceAndInAPartOfTheRows) {
  const at::Tensor first = at::randn({300, 77});
  const at::Tensor second = activation({300, 77});
  const at::Tensor expected = (0.9 * first.to(at::kDouble)) - (3 * second.to(at::kDouble));
  on_each_instruction_set([&] {
    for (const Backend backend : {Backend::tuned, Backend::reference}) {
      const at::Tensor whole = first.clone();
      blend({whole, 0.9}, {second, -3}, whole, backend);
      EXPECT_TRUE(is_close(whole, expected, 1e-6));

      const at::Tensor part = at::empty({300, 72}, second.options());
      blend({first.slice(1, 5), 0.9}, {second.slice(1, 5), -3}, part, backend);
      EXPECT_TRUE(is_close(part, expected.slice(1, 5), GetParam() == at::kFloat ? 1e-6 : 4e-3));
      if (backend == Backend::tuned) EXPECT_TRUE(part.equal(whole.slice(1, 5).to(GetParam())));
    }
  });
}

}  // namespace
}  // namespace lockstep::ops

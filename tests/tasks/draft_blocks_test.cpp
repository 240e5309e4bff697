#include <ATen/ATen.h>
#include <gmock/gmock.h>

#include "models/draft/model.h"
#include "tasks/dflash/blocks.h"
#include "tasks/dflash/objective.h"

namespace lockstep::dflash {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;

TEST(DraftTaps, TiesRoundToEven) {
  EXPECT_THAT(capture_layers_of(spread_taps(62, 5), 62), ElementsAre(2, 17, 31, 45, 60, 62));
  EXPECT_THAT(spread_taps(61, 5), ElementsAre(1, 15, 30, 44, 58));
  EXPECT_THAT(spread_taps(36, 5), ElementsAre(1, 9, 17, 25, 33));
  EXPECT_THAT(spread_taps(30, 2), ElementsAre(1, 27));
  EXPECT_THAT(spread_taps(7, 1), ElementsAre(3));
}

// A prompt of two tokens, a reply of three, another prompt token, and a reply of two.
const Sample kChat{{10, 11, 12, 13, 14, 15, 16, 17},
                   {false, false, true, true, true, false, true, true}};

TEST(DraftBlocks, LabelsAndPositionsMatchAWorkedExample) {
  Blocks blocks(4, 99);
  blocks.add({{5, 6}, {true, true}}, {0});
  blocks.add(kChat, {3, 6});
  EXPECT_THAT(blocks.inputs(), ElementsAre(5, 99, 99, 99, 13, 99, 99, 99, 16, 99, 99, 99));
  EXPECT_THAT(blocks.positions(), ElementsAre(0, 1, 0, 1, 2, 3, 4, 5, 6, 7));
  EXPECT_THAT(blocks.contexts(), ElementsAre(Range{0, 0}, Range{2, 5}, Range{2, 8}));
  // Slot, label, and the row whose state predicts it. The last block crosses the sample's end.
  EXPECT_THAT(blocks.scored(), ElementsAre(FieldsAre(1, 6, 0), FieldsAre(5, 14, 5),
                                           FieldsAre(7, 16, 7), FieldsAre(9, 17, 8)));

  Declarations declarations;
  const DraftModel model({.rope = unscaled_rope(100, 2)}, declarations);
  const at::Tensor positions = at::tensor({0, 1, 2, 3, 3, 4, 5, 6, 6, 7, 8, 9}, at::kFloat);
  EXPECT_TRUE(at::allclose(model.sight_of(blocks.contexts(), 4, at::kCPU).rotation.sin.view(-1),
                           positions.sin()));
}

TEST(DraftBlocks, AnchorsAreTargetsWhoseBlockFitsAndAreDrawnEvenly) {
  EXPECT_THAT(draw_anchors(kChat, {4, 9, 16}, {0, ""}), ElementsAre(2, 3, 4, 6));
  EXPECT_THAT(draw_anchors(kChat, {4, 9, 8}, {0, ""}), ElementsAre(2, 3, 4));
  EXPECT_THAT(draw_anchors(kChat, {2, 9, 16}, {0, ""}), ElementsAre(2, 3, 6));
  std::map<std::vector<int64_t>, int> times_drawn;
  for (uint64_t row = 0; row < 1200; ++row)
    ++times_drawn[draw_anchors(kChat, {4, 2, 16}, {0, "", row})];
  EXPECT_EQ(times_drawn.size(), 6);
  for (const auto& [anchors, times] : times_drawn) EXPECT_NEAR(times, 200, 50);
}

TEST(DraftBlocks, DPaceLeavesOutSlotsWithoutATarget) {
  const at::Tensor has_target = at::tensor({0.0F, 1.0F, 0.0F, 1.0F}).unsqueeze(0);
  const at::Tensor probabilities = at::tensor({0.0F, 0.5F, 0.0F, 0.2F}).unsqueeze(0);
  // The two are reached with 0.75, and 0.75 × 0.6.
  EXPECT_TRUE(at::allclose(slot_weights(has_target, probabilities, {})[0],
                           at::tensor({0.0F, 1.2F, 0.0F, 0.45F})));
}

TEST(DraftBlocks, ABlockSeesNoOtherBlockAndNoStateFromItsAnchorOn) {
  at::manual_seed(1);
  Declarations declarations;
  const DraftModel model({.layers = 2,
                          .width = 8,
                          .heads = 2,
                          .kv_heads = 1,
                          .head_width = 4,
                          .inner_width = 8,
                          .rope = unscaled_rope(100, 4),
                          .tapped_layers = {0}},
                         declarations);
  std::vector<ops::Weight> values;
  values.reserve(declarations.params.size());
  for (const ParamSpec& spec : declarations.params) values.push_back({at::randn(spec.shape)});
  const WeightLookup weights = [&](ParamId id) -> const ops::Weight& { return values[id]; };
  const auto outputs = [&](at::Tensor x, const at::Tensor& states) {
    const BlockSight sight = model.sight_of({{0, 3}, {0, 5}}, 4, at::kCPU);
    const ops::Rotation rotation = model.rotation_at({0, 1, 2, 3, 4, 5, 6}, at::kCPU);
    for (int64_t layer = 0; layer < 2; ++layer) {
      const KeysAndValues context =
          model.keys_and_values(layer, model.fuse(states, weights), rotation, weights);
      x = model.apply_layer(layer, x, context, sight, weights);
    }
    return x.view({2, -1});
  };
  const auto changed = [](const at::Tensor& rows, int64_t first, int64_t end) {
    const at::Tensor other = rows.clone();
    other.slice(0, first, end).normal_();
    return other;
  };

  const at::Tensor slots = at::randn({8, 8});
  const at::Tensor states = at::randn({7, 8});
  const at::Tensor before = outputs(slots, states);
  EXPECT_TRUE(at::equal(outputs(changed(slots, 4, 8), changed(states, 3, 7))[0], before[0]));
  EXPECT_TRUE(at::equal(outputs(changed(slots, 0, 4), changed(states, 5, 7))[1], before[1]));
  EXPECT_FALSE(at::allclose(outputs(slots, changed(states, 2, 3))[0], before[0]));
}

}  // namespace
}  // namespace lockstep::dflash

#include <cmath>

#include "check/report.h"
#include "check/timing.h"

namespace lockstep {
namespace {

Json bytes_by_axis(const std::map<Axis, double>& bytes_sent) {
  Json json = Json::object();
  for (const auto& [axis, bytes] : bytes_sent) json[name_of(axis)] = std::llround(bytes);
  return json;
}

Json stage_json(const StageCensus& census, const StageForecast& forecast) {
  const Peak& peak = forecast.peak;
  const auto [weights, gradients, optimizer, activations, temporaries] = peak.parts();
  return {{"parameters", census.parameters},
          {"layers", to_string(census.layers)},
          {"recomputed_layers", census.recomputed_layers},
          {"state_bytes", forecast.state_bytes},
          {"peak_bytes", peak.bytes()},
          {"worst_peak_bytes", forecast.worst_peak_bytes.value_or(peak.bytes())},
          {"peak_action", peak.action},
          {"at_peak",
           {{"weights", weights},
            {"gradients", gradients},
            {"optimizer", optimizer},
            {"activations", activations},
            {"temporaries", temporaries}}},
          {"flops", forecast.flops},
          {"bytes_sent", bytes_by_axis(forecast.bytes_sent)}};
}

Json outlook_json(const RunOutlook& outlook) {
  const Census& census = outlook.census;
  const Forecast& forecast = outlook.forecast;
  Json json{{"parameters_without_mtp", census.without_mtp.total},
            {"active_parameters_without_mtp", census.without_mtp.active},
            {"trained_parameters", census.trained},
            {"muon_parameters", census.muon},
            {"layout", to_json(outlook.mesh.layout())},
            {"experts_per_rank", census.experts_per_rank},
            {"micro_batches", forecast.micro_batches},
            {"passes", outlook.data ? Json(outlook.data->passes) : Json()},
            {"rows", outlook.data ? Json(outlook.data->rows_in_a_pass) : Json()},
            {"bubble", bubble_of(outlook.pipeline, forecast.micro_batches)},
            {"flops_per_step", flops_of_step(outlook)},
            {"bytes_sent", bytes_by_axis(most_bytes_sent(forecast))},
            {"verdict", name_of(forecast.verdict.kind)},
            {"traced_ranks", forecast.traced_ranks}};
  json["layout"]["chunks"] = outlook.pipeline.chunks;
  json["layout"]["expert_shard"] = outlook.mesh.size(Axis::expert_shard);
  for (size_t stage = 0; stage < census.stages.size(); ++stage) {
    json["stages"].push_back(stage_json(census.stages[stage], forecast.stages[stage]));
  }
  return json;
}

}  // namespace

Json to_json(const CheckReport& report) {
  const std::optional<ParameterCount>& count = report.parameters;
  Json json{{"ranks", report.ranks},
            {"parameters", count ? Json(count->total) : Json()},
            {"active_parameters", count ? Json(count->active) : Json()},
            {"tokens_per_step", report.recipe.train.global_batch * tokens_in_row(report.recipe)},
            {"layout", nullptr},
            {"micro_batches", nullptr},
            {"stages", Json::array()},
            {"assumptions", Json::array()}};
  if (report.outlook) json.update(outlook_json(*report.outlook));
  for (const auto& [topic, text] : assumptions_of(report)) json["assumptions"].push_back(text);
  json["findings"] = to_json(report.findings);
  return json;
}

}  // namespace lockstep

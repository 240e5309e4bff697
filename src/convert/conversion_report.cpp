#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "base/text.h"
#include "convert/conversion.h"

namespace lockstep {

std::string_view name_of(ModelFormat format) {
  switch (format) {
    case ModelFormat::hugging_face: return "hf";
    case ModelFormat::lockstep: return "lockstep";
    case ModelFormat::megatron: return "megatron";
    case ModelFormat::megatron_legacy: return "megatron-legacy";
  }
  return "";
}

std::string layout_in_words(const Json& layout) {
  std::vector<std::string> parts;
  for (const auto& [key, value] : layout.items()) {
    std::string words = key;
    std::ranges::replace(words, '_', ' ');
    parts.push_back(
        fmt::format("{} {}", words, value.is_string() ? value.get<std::string>() : value.dump()));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string to_text(const Account& account) {
  std::string text;
  const auto add = [&](int64_t count, const std::string& fate) {
    if (count > 0) text += fmt::format("  {:>9}  {}\n", with_commas(count), fate);
  };
  add(account.weights, "weights");
  add(account.scales, "scales, multiplied into their weights");
  add(account.copies, "copies and replicas, equal to their originals");
  add(account.carried, "carried along unchanged");
  for (const auto& [kind, count] : account.left_out) add(count, "left out: " + kind);
  if (account.padding_rows == 0) return text;
  return text + fmt::format(
                    "Trimmed {} rows of padding past the vocabulary. Nothing but the config's "
                    "vocab_size tells them from tokens, so be sure of that.\n",
                    with_commas(account.padding_rows));
}

Json to_json(const Account& account) {
  return {{"entries", account.entries},
          {"weights", account.weights},
          {"scales", account.scales},
          {"copies", account.copies},
          {"carried", account.carried},
          {"left_out", account.left_out},
          {"padding_rows", account.padding_rows}};
}

std::string to_text(const ConversionReport& report) {
  std::string text = fmt::format("Wrote {}: {} as {}, {}.\n", report.destination.string(),
                                 report.family, name_of(report.format), as_size(report.bytes));
  if (!report.layout.empty()) text += fmt::format("Layout: {}.\n", layout_in_words(report.layout));
  text += fmt::format("All {} entries of {} are accounted for:\n{}",
                      with_commas(report.account.entries), report.source.string(),
                      to_text(report.account));
  if (report.adapter_tensors > 0) {
    text += fmt::format("Merged the adapter's {} tensors.\n", with_commas(report.adapter_tensors));
  }
  if (!report.has_tokenizer && report.family != "flux" && report.family != "dflash") {
    text += "The source has no tokenizer; --tokenizer DIR adds one.\n";
  }
  return text;
}

Json to_json(const ConversionReport& report) {
  return {{"source", report.source.string()},
          {"destination", report.destination.string()},
          {"family", report.family},
          {"format", name_of(report.format)},
          {"layout", report.layout},
          {"bytes", report.bytes},
          {"account", to_json(report.account)},
          {"adapter_tensors", report.adapter_tensors},
          {"has_tokenizer", report.has_tokenizer}};
}

}  // namespace lockstep

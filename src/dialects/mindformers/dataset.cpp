// The train_dataset section.

#include <algorithm>

#include "dialects/mindformers/sections.h"
#include "recipe/compounds.h"
#include "recipe/scalar.h"
#include "recipe/sources.h"

namespace lockstep::mindformers {
namespace {

using Sources = std::vector<DataSource>;

constexpr const char* kMegatronLoader = "BlendedMegatronDatasetDataLoader";

std::string loader_key(std::string_view name) {
  return join_keys("train_dataset.dataloader", name);
}
std::string option_key(std::string_view name) { return join_keys(loader_key("config"), name); }

/// Prefixes alone, or each after its weight, which may be in quotes.
Sources read_data_path(const Node& node) {
  std::vector<Node> items = items_of(node);
  if (items.empty()) refuse_type(node, "at least one prefix");
  const bool is_weighted = typed_scalar(spelling(items.front())).is_number();
  if (is_weighted && items.size() % 2 != 0) refuse_type(node, "weight, prefix, weight, prefix…");
  Sources sources;
  for (auto item = items.begin(); item != items.end(); ++item) {
    DataSource& source = sources.emplace_back();
    if (is_weighted) {
      if (item->scalar.is_string()) assign_typed(*item, spelling(*item));
      source.weight = real(kPositive).read(*item++);
    }
    source.path = text("the prefix of a .bin/.idx corpus").read(*item);
  }
  return sources;
}

void translate_data_path(Translation& translation) {
  const std::string key = option_key("data_path");
  if (translation.find(key) == nullptr) {
    translation.findings_for("data.train")
        .error("missing-key", translation.origin(key),
               "is not set; set it, or add data.train=PATH");
  }
  if (const auto sources =
          translation.read(key, ValueType<Sources>{.read = read_data_path}, "data.train")) {
    translation.set("data.train", data_sources().write(*sources), key);
  }
}

void translate_sizes(Translation& translation) {
  const std::string key = loader_key("sizes");
  const auto sizes = translation.read(key, list_of(whole(0)), "data.megatron.samples");
  if (!sizes || sizes->empty()) return;
  translation.set("data.megatron.samples", sizes->front(), key);
  if (sizes->size() > 1 && (*sizes)[1] > 0) {
    translation.set("data.megatron.eval_samples", (*sizes)[1], key);
  }
}

void translate_attention_mask(Translation& translation) {
  const std::string native = "data.megatron.reset_attention";
  const std::string reset = option_key("reset_attention_mask");
  const std::string dense = option_key("create_attention_mask");
  const std::string compressed = option_key("create_compressed_eod_mask");
  const bool has_dense_mask = translation.read(dense, flag(), native).value_or(true);
  translation.copy({{reset, native}});
  if (translation.read(compressed, flag(), native) == true) {
    translation.set(native, true, compressed);
    return;
  }
  if (has_dense_mask) return;
  Findings& findings = translation.findings_for(native);
  findings.note(
      kDiffersUpstream, translation.origin(dense),
      "no token is hidden for its id; without a mask from the data, MindFormers would hide "
      "every token whose id is 0");
  if (translation.effective(native, flag()) == true) {
    findings.warning(kDiffersUpstream, translation.origin(reset),
                     "attention stops at each document's end; MindFormers would need "
                     "create_attention_mask: true for that");
  }
}

void translate_megatron_options(Translation& translation) {
  const std::string positions = "data.megatron.reset_positions";
  translation.require({{loader_key("datasets_type"), "GPTDataset"}}, "data.train");
  translation.copy({{option_key("seed"), "data.megatron.seed", 1234},
                    {option_key("split"), "data.megatron.split"},
                    {option_key("eod"), "data.megatron.eod"},
                    {option_key("pad"), "data.megatron.pad"},
                    {option_key("eod_mask_loss"), "data.megatron.mask_eod_loss"},
                    {option_key("reset_position_ids"), positions}});
  translate_sizes(translation);
  translate_attention_mask(translation);
  translation.ignore({{option_key("eod_pad_length"), "a row may hold any number of documents"}});

  const auto is_on = [&](std::string_view native) {
    return translation.effective(native, flag()) == true;
  };
  if (is_on(positions)) {
    translation.findings_for(positions).note(
        kDiffersUpstream, translation.origin(option_key("reset_position_ids")),
        "positions restart with each document; MindFormers' model would ignore them");
  } else if (!is_on("data.megatron.mask_eod_loss") && !is_on("data.megatron.reset_attention")) {
    translation.ignore({{option_key("eod"), "no option that treats a document's end is on"}});
  }
}

void ignore_megatron_options(Translation& translation) {
  const std::string reason = "the data is not read by the Megatron loader";
  translation.ignore_all({loader_key("datasets_type"), loader_key("sizes")}, reason);
  for (const char* name : {"seed", "split", "eod", "pad", "eod_mask_loss", "reset_position_ids",
                           "reset_attention_mask", "create_attention_mask",
                           "create_compressed_eod_mask", "eod_pad_length"}) {
    translation.ignore({{option_key(name), reason}});
  }
}

void refuse_other_loader(Translation& translation, const std::string& loader) {
  translation.findings_for("data.train")
      .error(
          "unsupported", translation.origin(loader_key("type")),
          fmt::format("{} cannot be read; replace it with data.train=PATH, naming a .txt, .jsonl "
                      "or .parquet file or a .bin/.idx prefix",
                      loader == "MindDataset" ? "MindRecord data" : "the data of " + loader));
  translation.find(loader_key("dataset_files"));
  translation.find(option_key("data_path"));
  translation.copy({{loader_key("shuffle"), "data.shuffle", false}});
}

/// The source names no tokenizer, because its own data is tokens already.
void choose_tokenizer(Translation& translation, const Sources& sources) {
  if (std::ranges::none_of(sources, is_plain_text) || translation.effective("model.from", text()))
    return;
  translation.set("data.tokenizer", "bytes", "data.tokenizer");
  translation.findings_for("data.tokenizer")
      .warning("implicit-default", {"data.train", {kCommandLine}},
               "the recipe has no tokenizer, so each byte of the text is a token; add "
               "data.tokenizer=NAME for another, or data.tokenizer=bytes to confirm");
}

}  // namespace

void translate_dataset(Translation& translation) {
  const std::string length =
      translation.agreed_alias("model.seq_length", option_key("seq_length"), "data.seq_length");
  translation.copy({{length, "data.seq_length", 4096}});

  const std::string loader =
      translation.read(loader_key("type"), text(), "data.train").value_or(kMegatronLoader);
  if (loader == kMegatronLoader) {
    translate_data_path(translation);
    translation.ignore({{loader_key("shuffle"), "this loader's sample order is shuffled already"}});
  } else {
    refuse_other_loader(translation, loader);
  }

  const Sources sources = translation.effective("data.train", data_sources()).value_or(Sources());
  if (loader == kMegatronLoader && std::ranges::all_of(sources, is_megatron_corpus)) {
    translate_megatron_options(translation);
  } else {
    ignore_megatron_options(translation);
  }
  choose_tokenizer(translation, sources);

  translation.ignore(
      {{loader_key("column_names"), "inputs, labels and masks follow from the tokens"},
       {"train_dataset.drop_remainder", "every batch is full"}});
  translation.ignore_all({loader_key("python_multiprocessing"),
                          "train_dataset.num_parallel_workers", "train_dataset.prefetch_size",
                          "train_dataset.numa_enable", "train_dataset.use_distribute_dataset"},
                         "each rank reads its own rows from a memory map");
}

}  // namespace lockstep::mindformers

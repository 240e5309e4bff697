#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "data/dataset.h"
#include "data/input.h"
#include "data/order.h"
#include "data/tokenizer.h"

// Opening one entry of `data.train` or `data.eval`.

namespace lockstep::data {

enum class Use : uint8_t { train, eval };

/// What all sources of a recipe share.
struct SourceContext {
  const Recipe& recipe;
  int64_t vocabulary = 0;
  Tokenizer& tokenizer;
  Findings& findings;
  std::set<std::string> mapped_columns_read;
};

struct SourceRequest {
  Input input;
  Use use = Use::train;
  /// This source's part of `data.megatron.samples` and of `eval_samples`.
  std::optional<int64_t> samples;
  std::optional<int64_t> eval_samples;

  std::string_view key() const { return use == Use::train ? "data.train" : "data.eval"; }
};

/// Rows, or null, and what was counted in them.
struct Part {
  SharedRows rows;
  Json report;
};

/// A training source may give an evaluation part too.
struct Source {
  Part train;
  Part eval;
};

/// Text, JSON or Parquet files, or a prepared folder.
Source open_documents(const SourceRequest& request, SourceContext& context);

/// A .bin/.idx pair.
Source open_corpus(const SourceRequest& request, SourceContext& context);

/// How many of a source's samples a `data.eval` fraction holds out: at least one, and never all.
int64_t held_out_samples(const Input& input, int64_t samples, double fraction);

}  // namespace lockstep::data

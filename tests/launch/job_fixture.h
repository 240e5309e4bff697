#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "dialects/jobs/read_job.h"
#include "launch/job_resolution.h"
#include "support/scratch.h"

namespace lockstep::jobs {

using Texts = std::vector<std::string>;

inline Job resolved(const Path& file, const Texts& overrides, const Texts& maps = {}) {
  Findings findings;
  Job job = read_job(file, parse_overrides(overrides, findings), PathMap(maps));
  EXPECT_FALSE(findings.has_errors()) << findings.describe_errors();
  resolve(job);
  return job;
}

/// The shipped job on a tiny target, in a folder of its own.
class TinyJob : public ::testing::Test {
 protected:
  Job job_with(const Texts& changes) const {
    Texts overrides{"output=" + (scratch / "run").string(), "data.inputs=" + chats.string(),
                    "training.model.from=" + config.string(), "training.data.tokenizer=bytes"};
    overrides.insert(overrides.end(), changes.begin(), changes.end());
    return resolved("recipes/streamed-draft-job.yaml", overrides);
  }

  testing::Scratch scratch;
  Path chats = scratch.write("chats.jsonl", R"({"prompt": "a", "completion": "b"})");
  Path config = scratch.write("config.json", R"({"model_type": "llama", "vocab_size": 256,
      "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 6,
      "num_attention_heads": 4})");
};

}  // namespace lockstep::jobs

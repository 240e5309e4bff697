// The sections `model` and `data`: the target, and where its hidden states come from.

#include "dialects/modelopt/sections.h"

namespace lockstep::modelopt {
namespace {

constexpr const char* kMode = "data.mode";
constexpr const char* kDump = "data.offline_data_path";
constexpr const char* kServers = "data.streaming_server_url";

std::optional<std::string> effective_states(RecipeTranslation& translation) {
  return translation.effective("draft.states", text());
}

/// "http://host:8765/v1" as "host:8765".
std::string address_in(std::string url) {
  if (const size_t scheme = url.find("://"); scheme != std::string::npos) url.erase(0, scheme + 3);
  return url.substr(0, url.find('/'));
}

void translate_servers(RecipeTranslation& translation) {
  if (!translation.read(kServers, text("URLs with commas between"), "stream.replicas")) return;
  Json addresses = Json::array();
  for (const Node& url : split_at_commas(*translation.find(kServers))) {
    addresses.push_back(address_in(spelling(url)));
  }
  translation.set("stream.replicas", addresses, kServers);
  translation.findings_for("stream.replicas")
      .warning(kDiffersUpstream, translation.origin(kServers),
               "each of these must be a replica that `lockstep serve` started; a vLLM server "
               "speaks another protocol");
}

void choose_states(RecipeTranslation& translation) {
  Findings& findings = translation.findings_for("draft.states");
  const auto mode =
      translation.read(kMode, one_of({"online", "offline", "streaming"}), "draft.states");
  const bool has_dump = translation.find(kDump) != nullptr;
  const bool has_servers = translation.find(kServers) != nullptr;
  const bool streams = has_servers || mode == "streaming";
  if (has_dump && streams) {
    findings.error("contradiction", translation.origin(kDump),
                   "names a dump, but the run also streams its states; keep one source");
  } else if (mode == "offline" && !has_dump) {
    findings.error(
        "contradiction", translation.origin(kMode),
        fmt::format("is offline, but no dump is named; set {}", translation.typed(kDump)));
  } else if (mode == "online" && (has_dump || has_servers)) {
    findings.warning("no-effect", translation.origin(kMode),
                     fmt::format("has no effect, as in Model-Optimizer: {} decides the source",
                                 has_dump ? kDump : kServers));
  }
  if (has_dump) {
    translation.set("draft.states", "offline", kDump);
  } else if (streams) {
    translation.set("draft.states", "stream", has_servers ? kServers : kMode);
  }
}

void report_states(RecipeTranslation& translation) {
  if (effective_states(translation) == "stream") {
    translation.findings_for().note(
        kDiffersUpstream, translation.near(kMode),
        "a sample whose transfer fails is asked of another replica, and states are checksummed. "
        "Model-Optimizer takes the next sample in its place, so that its data order depends on "
        "faults, and it may overwrite states that are still unread");
  }
  if (effective_states(translation) == "offline") {
    translation.findings_for("draft.dump_final_state")
        .note("dump-norm", translation.near(kDump),
              fmt::format("a .pt file that does not say so is taken to hold the last state after "
                          "the final norm. Model-Optimizer's vLLM dumper stores it before the norm "
                          "and does not say so: for its files add {}",
                          translation.typed("draft.dump_final_state=before_norm")));
  }
}

}  // namespace

void translate_states(RecipeTranslation& translation) {
  translation.copy({{"data.data_path", "data.train"},
                    {"data.chat_template", "data.chat_template"},
                    {kDump, "draft.dump"}});
  translation.set("data.pack", false, "data.pack");
  const std::string limit = "data.sample_size";
  if (translation.read(limit, whole(-1), "draft.max_samples") > 0) {
    translation.copy({{limit, "draft.max_samples"}});
  }
  translation.ignore({{"data.streaming_model_name",
                       "each reply carries the target's identity, which the trainer verifies"}});
  choose_states(translation);
  translate_servers(translation);
  report_states(translation);
}

void translate_target(RecipeTranslation& translation) {
  translation.copy({{"model.model_name_or_path", "model.from"}});
  if (translation.read("model.trust_remote_code", flag()) == true) {
    translation.ignore({{"model.trust_remote_code", "a model's own code is never run"}});
  }
  const std::string partial = "model.use_fake_base_for_offline";
  const bool holds_target = effective_states(translation).value_or("online") == "online";
  if (translation.read(partial, flag()) == holds_target) {
    translation.ignore({{partial,
                         "a trainer holds the whole target online, and otherwise only its "
                         "embedding, head and final norm"}});
  }
}

}  // namespace lockstep::modelopt

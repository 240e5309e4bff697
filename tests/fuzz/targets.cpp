#include "fuzz/targets.h"

#include <stdexcept>

#include "base/checksum.h"
#include "formats/dist_metadata.h"
#include "formats/indexed_tokens.h"
#include "formats/npy.h"
#include "formats/safetensors.h"
#include "formats/tables.h"
#include "formats/torch_archive.h"
#include "mlperf/rules/snippet.h"
#include "recipe/load.h"
#include "recipe/schema.h"
#include "recipe/yaml.h"
#include "recipe/yaml_writer.h"
#include "stream/protocol.h"

// A target uses what its parser accepts as the program would, so that a missing check shows.

namespace lockstep::testing {
namespace {

std::span<const std::byte> bytes_of(std::string_view text) {
  return std::as_bytes(std::span(text));
}

Path as_file(std::string_view name, std::string_view content) {
  static const TemporaryFolder folder;
  OutputFile(folder.path() / name).write(content);
  return folder.path() / name;
}

void read_safetensors(std::string_view bytes) {
  const SafetensorsFile file(as_file("a.safetensors", bytes));
  for (const TensorInfo& info : file.tensors()) {
    const at::Tensor tensor = file.view(info.name);
    checksum(std::span(static_cast<const std::byte*>(tensor.const_data_ptr()), tensor.nbytes()));
  }
}

/// The same bytes serve as the tokens.
void read_index(std::string_view bytes) {
  as_file("a.bin", bytes);
  const IndexedTokens tokens(as_file("a.idx", bytes).replace_extension());
  for (int64_t sequence = 0; sequence < tokens.sequences(); ++sequence) {
    std::vector<int64_t> ids(tokens.length(sequence));
    tokens.read(tokens.position(sequence), ids);
  }
}

void read_pickle(std::string_view bytes) {
  const Pickle pickle(bytes_of(bytes));
  for (const PickleValue& value : pickle.root().reachable()) {
    value.plain();
    value.name();
    if (value.kind() == PickleValue::Kind::dict) value.pairs();
  }
}

void read_torch_archive(std::string_view bytes) {
  constexpr int64_t kMostElements = 1 << 16;
  const TorchArchive archive(bytes_of(bytes));
  for (const PickleValue& value : archive.root().reachable()) {
    if (!is_pickled_tensor(value)) continue;
    const ArchivedTensor tensor = archive.tensor(value);
    const int64_t elements = checked_elements(tensor.shape);
    if (elements == 0 || elements > kMostElements) continue;
    tensor.read(elements, {{0, 1}, {0, elements}}, at::empty({1, elements}, tensor.dtype));
  }
}

void run_rule(std::string_view source) {
  const mlperf::Record record{.time_ms = 5, .key = "key", .value = 3, .metadata = {{"step", 2.5}}};
  mlperf::Scope scope{.state = {{"list", {1, 2}}, {"text", "a"}}, .record = &record};
  mlperf::run_snippet(mlperf::parse_statements(source), scope);
}

void read_message(std::string_view bytes) {
  const std::optional<stream::Frame> frame = stream::parse_frame(bytes, /*max_tokens=*/64);
  if (!frame) throw InputError("more must come");
  if (stream::encode(frame->message) != bytes.substr(0, frame->bytes)) {
    throw std::logic_error("a message is not written as it was read");
  }
}

/// With one schema for all inputs: binding a whole recipe makes several, and is far slower.
void read_override(std::string_view text) {
  static Recipe recipe;
  static const std::vector<Setting> schema = schema_of(recipe);
  Findings findings;
  Node tree{.kind = Node::Kind::map};
  for (const Override& change : parse_overrides({std::string(text)}, findings)) {
    apply_override(tree, change);
  }
  findings.throw_if_errors<InputError>();
  for (const Setting& setting : schema) {
    const Node* value = tree.find_value(setting.key);
    if (value == nullptr) continue;
    setting.read(*value);
    yaml_line(setting.write());
  }
}

void read_whole_recipe(std::string_view text) {
  Findings findings;
  parse_recipe("train: {steps: 3}", {std::string(text)}, findings);
  findings.throw_if_errors<InputError>();
}

void read_yaml(std::string_view text) {
  Findings findings;
  to_json(parse_yaml(text, "a.yaml", findings)).dump();
}

void read_rows(std::string_view bytes) {
  read_json_rows(as_file("a.jsonl", bytes), [](const Json& row, int64_t /*line*/) { row.dump(); });
}

}  // namespace

const std::map<std::string, Parser>& fuzz_targets() {
  static const std::map<std::string, Parser> targets{
      {"safetensors", read_safetensors},
      {"idx", read_index},
      {"pickle", read_pickle},
      {"torch-archive", read_torch_archive},
      {"dist-metadata", [](std::string_view bytes) { parse_dist_metadata(bytes_of(bytes)); }},
      {"npy", [](std::string_view bytes) { checksum(parse_npy(bytes).data); }},
      {"rule", run_rule},
      {"mllog", [](std::string_view text) { mlperf::parse_log(text, "a.txt"); }},
      {"message", read_message},
      {"override", read_override},
      {"recipe", read_whole_recipe},
      {"yaml", read_yaml},
      {"rows", read_rows}};
  return targets;
}

bool accepts(Parser parser, std::string_view bytes) {
  try {
    parser(bytes);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace lockstep::testing

#include "data/flux/split_writer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/json_text.h"
#include "data/flux/energon.h"
#include "data/flux/folders.h"

namespace lockstep::flux_data {
namespace {

constexpr int kReceiptVersion = 1;

struct Receipt {
  ShardSource source;
  uintmax_t bytes = 0;
  Contents contents;
};

Path receipt_path(const Path& shard) {
  return records_folder(shard.parent_path()) / shard.filename().replace_extension(".json");
}

void write_receipt(const Path& shard, const ShardSource& source, const Contents& contents) {
  const Json receipt{{"version", kReceiptVersion},        {"source", source.name},
                     {"fingerprint", source.fingerprint}, {"bytes", file_size(shard)},
                     {"samples", contents.samples},       {"by_timestep", contents.by_timestep},
                     {"shapes", contents.shapes}};
  write_atomically(receipt_path(shard), receipt.dump() + "\n");
}

std::optional<Receipt> read_receipt(const Path& shard) {
  const Path file = receipt_path(shard);
  if (!exists(file)) return std::nullopt;
  try {
    const Json json = Json::parse(read_json_text(file));
    if (json.at("version") != kReceiptVersion) {
      throw InputError("{} is from another version of Lockstep; remove it", file.string());
    }
    Receipt receipt{{json.at("source"), json.at("fingerprint")}, json.at("bytes"), {.shards = 1}};
    json.at("samples").get_to(receipt.contents.samples);
    json.at("by_timestep").get_to(receipt.contents.by_timestep);
    json.at("shapes").get_to(receipt.contents.shapes);
    return receipt;
  } catch (const Json::exception& error) {
    throw InputError("{} is damaged ({}); remove it", file.string(), error.what());
  }
}

void mark_unfinished(const Path& split) {
  if (!exists(unfinished_marker(split))) write_atomically(unfinished_marker(split), "");
}

bool fits(const Receipt& receipt, const Path& path, const ShardSource& source) {
  if (receipt.source.fingerprint != source.fingerprint) return false;
  const std::optional<WebShard> shard = WebShard::if_indexed(path);
  return shard && shard->size() == receipt.contents.samples && file_size(path) == receipt.bytes;
}

}  // namespace

SplitWriter::SplitWriter(Path root, std::string split, std::vector<ShardSource> sources)
    : root_(std::move(root)),
      split_(std::move(split)),
      folder_(root_ / split_),
      sources_(std::move(sources)),
      lock_(folder_ / ".lock"),
      held_(sources_.size()) {
  take_stock();
}

void SplitWriter::take_stock() {
  const bool is_synthetic = sources_.front().name == kSynthetic;
  std::vector<Path> outdated;
  for (const Path& shard : files_ending_in(folder_, ".tar")) {
    const std::optional<Receipt> receipt = read_receipt(shard);
    const int64_t number = shard_number(shard).value_or(-1);
    const bool is_listed = number >= 0 && number < std::ssize(sources_);
    const bool has_own_source =
        receipt && is_listed && receipt->source.name == sources_[number].name;
    if (has_own_source && fits(*receipt, shard, sources_[number])) {
      held_[number] = receipt->contents;
      if (shapes_.empty()) shapes_ = receipt->contents.shapes;
      ++kept_shards_;
    } else if (is_synthetic && receipt && receipt->source.name == kSynthetic) {
      outdated.push_back(shard);
    } else if (!has_own_source && (receipt || !is_listed || is_synthetic)) {
      throw InputError(
          "{} {}; choose another output, or remove {}", shard.string(),
          receipt ? fmt::format("was made from {}", receipt->source.name) : "belongs to other data",
          folder_.string());
    }
  }
  for (const Path& shard : outdated) {
    mark_unfinished(folder_);
    for (const Path& file : {shard, index_of_shard(shard), receipt_path(shard)}) remove(file);
  }
}

int64_t SplitWriter::samples_before(int64_t number) const {
  int64_t samples = 0;
  for (int64_t earlier = 0; earlier < number; ++earlier) samples += held_[earlier].value().samples;
  return samples;
}

void SplitWriter::count_sample(const StoredSample& sample, Contents& contents) {
  for (size_t index = 0; index < kArrays.size(); ++index) {
    const NpyArray array = parse_stored_array(kArrays[index].column, sample.arrays[index]);
    if (shapes_.size() == index) shapes_.push_back(array.shape);
    if (array.shape == shapes_[index]) continue;
    throw InputError("{} has the shape {}, but in other samples of {} it has {}",
                     kArrays[index].column, array.shape, folder_.string(), shapes_[index]);
  }
  ++contents.samples;
  if (!sample.timestep || split_ != kVal) return;
  require_timestep(*sample.timestep);
  ++contents.by_timestep[*sample.timestep];
}

void SplitWriter::write_shard(int64_t number,
                              const std::function<void(const AddSample&)>& add_samples) {
  const Path path = shard_path(folder_, number);
  Contents contents{.shards = 1};
  WebShardWriter shard(path);
  add_samples([&](const StoredSample& sample) {
    count_sample(sample, contents);
    write_sample(sample, shard);
  });
  contents.shapes = shapes_;
  mark_unfinished(folder_);
  remove(receipt_path(path));
  drop_energon_key_index(root_);
  shard.finish();
  write_receipt(path, sources_[number], contents);
  held_[number] = std::move(contents);
}

SplitReport SplitWriter::finish() {
  SplitReport report{.split = split_, .contents = {.shapes = shapes_}, .kept_shards = kept_shards_};
  Contents& all = report.contents;
  ShardCounts counts;
  for (int64_t number = 0; number < std::ssize(held_); ++number) {
    if (!held_[number]) continue;
    const Contents& shard = *held_[number];
    all.shards += 1;
    all.samples += shard.samples;
    std::ranges::transform(all.by_timestep, shard.by_timestep, all.by_timestep.begin(),
                           std::plus());
    counts[shard_path(split_, number)] = shard.samples;
  }
  list_for_energon(root_, split_, counts);
  remove(unfinished_marker(folder_));
  return report;
}

}  // namespace lockstep::flux_data

#include "formats/pickle.h"

#include <ATen/ATen.h>
#include <gmock/gmock.h>

#include <string>

#include "formats/oracle.h"
#include "formats/pickle_writer.h"
#include "formats/torch_archive.h"
#include "support/scratch.h"

namespace lockstep {
namespace {

using testing::error_of;
using ::testing::HasSubstr;

std::span<const std::byte> bytes_in(const std::string& text) {
  return std::as_bytes(std::span(text));
}

std::string complaint_about_pickle(const std::string& text, const PickleLimits& limits = {}) {
  return error_of([&] { Pickle(bytes_in(text), limits); });
}

TEST(Pickle, ReadsWhatPythonWritesInEveryBinaryProtocol) {
  REQUIRE_ORACLES();
  const testing::Scratch scratch;
  ASSERT_TRUE(testing::python_accepts(R"(
import argparse, collections, enum, io, pickle, sys
shared = [1.5, True, "é"]
loop = []
loop.append(loop)
value = {
    "args": argparse.Namespace(layers=-3, wide=2**40, low=-2**40, huge=2**100, shared=shared),
    "again": shared, "loop": loop, "ordered": collections.OrderedDict(a=(), b=(1, 2, 3, 70000)),
    "odd": [{1, 2}, frozenset("a"), b"\xff" * 300, bytearray(3), io.BytesIO(b"x"), {1: None}],
}
for protocol in range(2, 6):
    with open(f"{sys.argv[1]}/{protocol}", "wb") as file:
        pickle.dump(value, file, protocol)
)",
                                      scratch.path()));
  for (const char* protocol : {"2", "3", "4", "5"}) {
    const std::string text = read_file(scratch / protocol);
    const Pickle pickle(bytes_in(text));
    const PickleValue args = pickle.root().at("args");
    EXPECT_EQ(args.name(), "argparse.Namespace");
    EXPECT_EQ(args.at("layers").integer(), -3);
    EXPECT_EQ(args.at("wide").integer(), int64_t{1} << 40);
    EXPECT_EQ(args.at("low").integer(), -(int64_t{1} << 40));
    EXPECT_EQ(args.at("huge").kind(), PickleValue::Kind::bytes);
    EXPECT_EQ(pickle.root().at("again").plain().dump(), R"([1.5,true,"é"])");
    EXPECT_EQ(pickle.root().at("ordered").at("b").sizes(), (std::vector<int64_t>{1, 2, 3, 70000}));
    EXPECT_EQ(pickle.root().at("loop").reachable().size(), 1);

    for (size_t length = 0; length < text.size(); ++length) {
      ASSERT_THAT(complaint_about_pickle(text.substr(0, length)), HasSubstr("truncated")) << length;
    }
  }
}

TEST(Pickle, KeepsACallAsARecord) {
  const testing::Scratch scratch;
  const std::string folder = scratch / "made";
  const std::string text = pickled::dump(pickled::call("os.mkdir", {pickled::text(folder)}));
  const Pickle pickle(bytes_in(text));
  EXPECT_EQ(pickle.root().name(), "os.mkdir");
  EXPECT_EQ(pickle.root().arguments().item(0).text(), folder);
  EXPECT_FALSE(std::filesystem::exists(folder));
  EXPECT_THAT(error_of([&] { pickle.root().integer(); }), HasSubstr("an object where an integer"));
}

TEST(Pickle, HasLimitsOnDepthAndSize) {
  EXPECT_THAT(complaint_about_pickle("N" + std::string(100'000, '\x85') + "."),
              HasSubstr("deeper"));
  EXPECT_THAT(complaint_about_pickle(std::string(100'000, '(') + "."), HasSubstr("deeper"));
  const std::string many = pickled::dump(pickled::integers(std::vector<int64_t>(100)));
  EXPECT_THAT(complaint_about_pickle(many, {.bytes = 99}), HasSubstr("above the limit of 99"));
  EXPECT_THAT(complaint_about_pickle(many, {.steps = 50}), HasSubstr("limit of 50 opcodes"));
  EXPECT_THAT(complaint_about_pickle(many, {.values = 50}), HasSubstr("limit of 50 values"));
  EXPECT_THAT(complaint_about_pickle("\x8d\xff\xff\xff\xff\xff\xff\xff\xff."),
              HasSubstr("truncated"));
  for (const char* malformed : {".", "h\x07.", "NNa.", "}(Nu.", "Nt.", "NNb."}) {
    EXPECT_THAT(complaint_about_pickle(malformed), HasSubstr("malformed")) << malformed;
  }
  EXPECT_THAT(complaint_about_pickle("I1\n."), HasSubstr("no opcode"));
}

std::string archive_with(const pickled::Value& root, const at::Tensor& storage) {
  const testing::Scratch scratch;
  OutputFile file(scratch / "archive");
  TorchArchiveWriter writer(file, root);
  writer.begin_storage();
  writer.append(storage);
  writer.finish();
  return read_file(scratch / "archive");
}

TEST(TorchArchive, RefusesATensorThatLeavesItsStorage) {
  const auto complaint = [](int64_t storage, const std::vector<int64_t>& shape) {
    const std::string text =
        archive_with(pickled_tensor(storage, at::kFloat, shape), at::ones({6}));
    const TorchArchive archive(bytes_in(text));
    return error_of([&] { archive.tensor(archive.root()); });
  };
  EXPECT_EQ(complaint(0, {2, 3}), "(no error)");
  EXPECT_THAT(complaint(0, {7}), HasSubstr("a storage of 6 elements"));
  EXPECT_THAT(complaint(0, {int64_t{1} << 30, int64_t{1} << 30}), HasSubstr("impossible"));
  EXPECT_THAT(complaint(1, {2, 3}), HasSubstr("lacks the member 'data/1'"));
}

TEST(TorchArchive, AnyChangedOrMissingByteIsAnErrorOrHarmless) {
  const at::Tensor values = at::arange(6, at::kFloat).view({2, 3});
  const std::string whole = archive_with(pickled_tensor(0, at::kFloat, {2, 3}), values);
  const auto gives_other_values = [&](const std::string& text) {
    const at::Tensor read = values.clone();
    error_of([&] {
      const TorchArchive archive(bytes_in(text));
      const ArchivedTensor tensor = archive.tensor(archive.root());
      if (zip_crc(tensor.storage.bytes) == tensor.storage.crc)
        tensor.read(3, {{0, 2}, {0, 3}}, read);
    });
    return !at::equal(read, values);
  };
  for (size_t place = 0; place < whole.size(); ++place) {
    std::string changed = whole;
    changed[place] = static_cast<char>(~changed[place]);
    ASSERT_FALSE(gives_other_values(changed)) << place;
    const std::string cut = whole.substr(0, place);
    ASSERT_THAT(error_of([&] { TorchArchive{bytes_in(cut)}; }), HasSubstr("truncated")) << place;
  }
}

}  // namespace
}  // namespace lockstep

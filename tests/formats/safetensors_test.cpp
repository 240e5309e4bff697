#include "formats/safetensors.h"

#include <ATen/ATen.h>
#include <gmock/gmock.h>

#include <filesystem>

#include "formats/oracle.h"
#include "support/scratch.h"

namespace lockstep {
namespace {

using ::testing::AllOf;
using testing::error_of;
using ::testing::HasSubstr;
using testing::Scratch;

/// Names each tensor after its dtype. Its bytes count up from 0, modulo 2 for booleans.
constexpr const char* kWriteEveryDtype = R"(
import sys, torch
from safetensors.torch import save_file
names = """float64 float32 float16 bfloat16 float8_e4m3fn float8_e5m2 float8_e4m3fnuz
    float8_e5m2fnuz float8_e8m0fnu float4_e2m1fn_x2 complex64 int64 int32 int16 int8 uint64 uint32
    uint16 uint8 bool"""
tensors = {'scalar "é"\n': torch.tensor(1.5), "empty": torch.empty(0, 4)}
for name in names.split():
    dtype = getattr(torch, name)
    count = torch.arange(6 * dtype.itemsize, dtype=torch.uint8)
    tensors[name] = (count % 2 if name == "bool" else count).view(dtype).view(2, 3)
save_file(tensors, sys.argv[1], metadata={"format": "pt"})
)";

std::string file_with(std::string_view header, std::string_view data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length)
      .append(header)
      .append(data);
}

std::string entry(std::string_view name, std::string_view shape, std::string_view offsets,
                  std::string_view dtype = "U8") {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":{},"data_offsets":{}}})", name, dtype, shape,
                     offsets);
}

template <typename... Entries>
std::string header_of(const Entries&... entries) {
  return fmt::format("{{{}}}", fmt::join(std::vector{entries...}, ","));
}

TEST(Safetensors, ReadsThePythonPackagesFileAndWritesTheSameBytes) {
  REQUIRE_ORACLES();
  const Scratch scratch;
  ASSERT_TRUE(testing::python_accepts(kWriteEveryDtype, scratch / "theirs"));
  const SafetensorsFile theirs(scratch / "theirs");
  ASSERT_EQ(theirs.tensors().size(), 22);
  EXPECT_EQ(theirs.view("scalar \"é\"\n").item<float>(), 1.5);
  EXPECT_EQ(theirs.view("empty").sizes(), at::IntArrayRef({0, 4}));

  SafetensorsWriter writer(scratch / "ours", theirs.tensors());
  for (const TensorInfo& info : theirs.tensors()) {
    const at::Tensor tensor = theirs.view(info.name);
    writer.append(tensor);
    if (tensor.numel() <= 1) continue;
    const at::Tensor bytes = at::arange(6 * tensor.element_size(), at::kByte);
    EXPECT_EQ(c10::getDtypeNames(info.dtype).first, info.name);
    EXPECT_EQ(tensor.sizes(), at::IntArrayRef({2, 3})) << info.name;
    EXPECT_TRUE(
        at::equal(tensor.flatten().view(at::kByte), info.name == "bool" ? bytes % 2 : bytes));
  }
  EXPECT_EQ(writer.finish(), checksum(read_file(scratch / "theirs")));
  EXPECT_EQ(read_file(scratch / "ours"), read_file(scratch / "theirs"));
}

TEST(Safetensors, TakesStridedPiecesAndReadsMisalignedTensors) {
  const Scratch scratch;
  const at::Tensor weight = at::arange(12.0).view({3, 4}).t().requires_grad_();
  SafetensorsWriter writer(scratch / "file",
                           {{"flag", at::kByte, {}}, {"weight", at::kFloat, {4, 3}}});
  writer.append(at::ones({1}, at::kByte));
  for (const at::Tensor& piece : weight.split(3)) writer.append(piece);
  writer.finish();

  const SafetensorsFile file(scratch / "file");
  const at::Tensor flag = file.view("flag");
  file.release_pages();
  EXPECT_EQ(flag.item<uint8_t>(), 1);
  EXPECT_EQ(flag.data_ptr(), file.view("flag").data_ptr());
  EXPECT_EQ(reinterpret_cast<uintptr_t>(file.view("weight").data_ptr()) % sizeof(float), 0);
  EXPECT_TRUE(at::equal(file.view("weight"), weight));
  EXPECT_THAT(error_of([&] { file.view("bias"); }), HasSubstr("has no tensor 'bias'"));
}

TEST(Safetensors, ReadsATensorBeyondFourGibibytes) {
  const Scratch scratch;
  const Path path =
      scratch.write("sparse", file_with(header_of(entry("big", "[5000000000]", "[0,5000000000]"),
                                                  entry("last", "[]", "[5000000000,5000000001]")),
                                        ""));
  std::filesystem::resize_file(path, file_size(path) + 5'000'000'000);
  OutputFile(path, OutputFile::Mode::append).write("*");
  EXPECT_EQ(SafetensorsFile(path).view("last").item<uint8_t>(), '*');
}

TEST(Safetensors, ADamagedFileIsAnInputErrorThatSaysWhy) {
  const std::string one = header_of(entry("a", "[4]", "[0,4]"));
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "only 0 bytes"},
      {"version https://git-lfs.example/spec/v1\n", "Git LFS pointer"},
      {"<!DOCTYPE html>", "above the limit"},
      {file_with(one, "").substr(0, 20), "but only 12 follow"},
      {file_with(one, "abc"), "take 4 bytes but only 3 follow"},
      {file_with(one, "abcde"), "last 1 bytes belong to no tensor"},
      {file_with("[]", ""), "not a JSON object"},
      {file_with("{", ""), "not a JSON object"},
      {file_with(R"({"a":1})", ""), "'a' has no dtype"},
      {file_with(header_of(entry("a", "[4]", "[0,4]", "F6_E2M3")), "abcd"), "'F6_E2M3' is not"},
      {file_with(header_of(entry("a", "[3]", "[0,2]", "F4")), "ab"), "not even"},
      {file_with(header_of(entry("a", "[-4]", "[0,4]")), "abcd"), "whole numbers"},
      {file_with(header_of(entry("a", "[5]", "[0,4]")), "abcd"), "takes 5 bytes"},
      {file_with(header_of(entry("a", "[4]", "[4]")), "abcd"), "data_offsets are [4]"},
      {file_with(header_of(entry("a", "[4294967296,4294967296]", "[0,0]")), ""), "impossible"},
      {file_with(header_of(entry("a", "[0,4294967296,4294967296]", "[0,0]")), ""), "impossible"},
      {file_with(header_of(entry("a", "[2]", "[2,4]")), "abcd"), "2 bytes before tensor 'a'"},
      {file_with(header_of(entry("a", "[3]", "[0,3]"), entry("b", "[2]", "[2,4]")), "abcd"),
       "'a' and 'b' overlap"},
  };
  const Scratch scratch;
  for (const auto& [content, why] : cases) {
    const Path path = scratch.write("damaged", content);
    EXPECT_THAT([&] { SafetensorsFile{path}; }, ::testing::ThrowsMessage<InputError>(AllOf(
                                                    HasSubstr(path.string()), HasSubstr(why))));
  }
}

TEST(Safetensors, TheWriterRefusesWhatItsHeaderDoesNotPromise) {
  const Scratch scratch;
  const TensorInfo info{"a", at::kFloat, {4}};
  SafetensorsWriter writer(scratch / "file", {info});
  writer.append(at::ones({3}));
  EXPECT_THAT(error_of([&] { writer.append(at::ones({2})); }), HasSubstr("needs 1 more"));
  EXPECT_THAT(error_of([&] { writer.append(at::ones({1}, at::kInt)); }), HasSubstr("1 of Int"));
  EXPECT_THAT(error_of([&] { writer.finish(); }), HasSubstr("'a' has only 3 of its 4"));
  writer.append(at::ones({1}));
  EXPECT_THAT(error_of([&] { writer.append(at::ones({1})); }), HasSubstr("after the last"));
  writer.finish();

  EXPECT_THAT(error_of([&] { SafetensorsWriter(scratch / "file", {info, info}); }),
              HasSubstr("used twice"));
  EXPECT_EQ(SafetensorsFile(scratch / "file").tensors(), std::vector{info});
}

}  // namespace
}  // namespace lockstep

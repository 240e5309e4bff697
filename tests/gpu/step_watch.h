#pragma once

#include <ATen/record_function.h>

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <string_view>

#include "engine/observer.h"

namespace lockstep::testing {

/// Whether the arguments hold tensors of a device beside host tensors that are no scalars. CUDA
/// refuses that, or waits for a copy.
bool mixes_devices(c10::ArrayRef<const c10::IValue> arguments);

/// While it exists, sees every ATen call of this thread, and notes those that would fail on a GPU
/// or make the host wait for it. Any device but the CPU counts as a GPU, shape-only tensors
/// included.
class StepWatch final : public Observer {
 public:
  StepWatch();
  StepWatch(const StepWatch&) = delete;
  StepWatch& operator=(const StepWatch&) = delete;
  ~StepWatch() override;

  void before_action(const Action& /*action*/) override { is_in_passes_ = true; }
  void after_program() override { is_in_passes_ = false; }

  /// Such as "aten::item reads the device".
  const std::set<std::string>& faults() const { return faults_; }
  bool saw(std::string_view operation) const { return operations_.contains(operation); }
  /// The calls of ops::read_back during the forward and backward passes, and before or after them.
  int64_t reads_in_passes() const { return reads_in_passes_; }
  int64_t reads_for_the_log() const { return reads_for_the_log_; }

 private:
  void enter(const at::RecordFunction& call);
  void leave(const at::RecordFunction& call);
  std::string_view fault_of(const at::RecordFunction& call) const;

  at::CallbackHandle callback_ = 0;
  bool is_in_passes_ = false;
  bool is_reading_back_ = false;
  int64_t reads_in_passes_ = 0;
  int64_t reads_for_the_log_ = 0;
  std::set<std::string> faults_;
  std::set<std::string, std::less<>> operations_;
};

/// A step's counts, losses, gradient norm and peak bytes.
constexpr int64_t kReadsForTheLog = 4;

}  // namespace lockstep::testing

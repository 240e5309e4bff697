#include "gpu/step_watch.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <memory>

namespace lockstep::testing {
namespace {

constexpr std::string_view kReadBack = "read back";

/// ATen's callbacks are plain functions.
thread_local StepWatch* current_watch = nullptr;

bool is_on_device(const at::Tensor& tensor) { return !tensor.is_cpu(); }

/// Where a call's tensors are. CPU scalars go with any device, and are not counted.
struct Places {
  explicit Places(c10::ArrayRef<const c10::IValue> arguments) {
    for (const c10::IValue& argument : arguments) add(argument);
  }

  void add(const c10::IValue& value) {
    if (value.isList()) {
      for (const c10::IValue& element : value.toListRef()) add(element);
    }
    if (!value.isTensor() || !value.toTensor().defined()) return;
    const at::Tensor& tensor = value.toTensor();
    has_device = has_device || is_on_device(tensor);
    has_host = has_host || (tensor.is_cpu() && tensor.dim() > 0);
  }

  bool has_device = false;
  bool has_host = false;
};

/// Whether the result, or its shape, is on the host and depends on the elements.
bool needs_elements(std::string_view operation) {
  static const std::set<std::string_view> kOperations{
      "aten::item",     "aten::_local_scalar_dense", "aten::equal",    "aten::is_nonzero",
      "aten::nonzero",  "aten::masked_select",       "aten::bincount", "aten::_unique2",
      "aten::allclose", "aten::repeat_interleave"};
  return kOperations.contains(operation);
}

}  // namespace

bool mixes_devices(c10::ArrayRef<const c10::IValue> arguments) {
  const Places places(arguments);
  return places.has_device && places.has_host;
}

StepWatch::StepWatch() {
  current_watch = this;
  const auto on_entry = [](const at::RecordFunction& call) {
    current_watch->enter(call);
    return std::unique_ptr<at::ObserverContext>();
  };
  const auto on_exit = [](const at::RecordFunction& call, at::ObserverContext* /*context*/) {
    current_watch->leave(call);
  };
  callback_ =
      at::addThreadLocalCallback(at::RecordFunctionCallback(on_entry, on_exit).needsInputs(true));
}

StepWatch::~StepWatch() {
  at::removeCallback(callback_);
  current_watch = nullptr;
}

void StepWatch::enter(const at::RecordFunction& call) {
  const std::string_view name = call.name();
  if (name == kReadBack) {
    is_reading_back_ = true;
    ++(is_in_passes_ ? reads_in_passes_ : reads_for_the_log_);
  }
  if (!name.starts_with("aten::")) return;
  if (!saw(name)) operations_.emplace(name);
  const std::string_view fault = fault_of(call);
  if (!fault.empty()) faults_.insert(fmt::format("{} {}", name, fault));
}

void StepWatch::leave(const at::RecordFunction& call) {
  if (call.name() == kReadBack) is_reading_back_ = false;
}

std::string_view StepWatch::fault_of(const at::RecordFunction& call) const {
  const std::string_view name = call.name();
  const c10::ArrayRef<const c10::IValue> arguments = call.inputs();
  if (name == "aten::copy_") {
    const bool to_device = is_on_device(arguments[0].toTensor());
    const bool from_device = is_on_device(arguments[1].toTensor());
    const bool blocks = !arguments[2].toBool();
    if (from_device && !to_device && !is_reading_back_) return "reads the device";
    return to_device && !from_device && blocks ? "waits for a copy to the device" : "";
  }
  const Places places(arguments);
  if (!places.has_device) return "";
  if (needs_elements(name)) return "reads the device";
  return places.has_host ? "has a stray CPU tensor" : "";
}

}  // namespace lockstep::testing

// LibTorch 2.10 declares const_data_ptr<T> with a constraint that clang and the gcc that built it
// spell differently in a symbol's name, so clang's calls would find no definition.

#include <ATen/core/TensorBase.h>
#include <torch/headeronly/version.h>

#if TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR < 11

#define LOCKSTEP_DEFINE_TYPED_POINTER(Type, name)                            \
  template <>                                                                \
  const Type* at::TensorBase::const_data_ptr<Type>() const {                 \
    TORCH_CHECK(scalar_type() == c10::ScalarType::name,                      \
                "expected a tensor of " #name " but found ", scalar_type()); \
    return static_cast<const Type*>(const_data_ptr());                       \
  }

AT_FORALL_SCALAR_TYPES_AND3(Bool, Half, BFloat16, LOCKSTEP_DEFINE_TYPED_POINTER)

#endif

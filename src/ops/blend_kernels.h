#pragma once

#include "ops/blend.h"
#include "ops/kernels.h"

namespace lockstep::ops {

namespace reference {
void blend(Scaled first, Scaled second, Out out);
}  // namespace reference

namespace cpu {
Twin<reference::blend> blend;
}  // namespace cpu

}  // namespace lockstep::ops

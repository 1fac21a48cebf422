// The direct kernel that the gradient by Winograd's transform falls back on.
#pragma once

#include "conv/layer.h"

namespace relight {

Status relight_weight_gradient(const Layer* layer, const float* data, const float* out_grad, float* out, int threads);

}  // namespace relight

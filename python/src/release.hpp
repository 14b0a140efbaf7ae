#pragma once

#include <torch/headeronly/version.h>

#define TUTTI_SINCE_TORCH_2(minor) (TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= (minor))

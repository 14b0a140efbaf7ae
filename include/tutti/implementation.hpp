// The runtime, for a program that compiles it once. Define TUTTI_SEPARATE_COMPILATION for every file, and include this
// in exactly one. The CMake target tutti::compiled does both.
#pragma once

#include "tutti/core/hide_macros.inc"

#if !defined(TUTTI_SEPARATE_COMPILATION)
#error "tutti: <tutti/implementation.hpp> needs -DTUTTI_SEPARATE_COMPILATION, for this file and for all others"
#endif

#include "tutti/impl/gpu.ipp"
#include "tutti/impl/host.ipp"
#include "tutti/impl/training.ipp"

#include "tutti/core/restore_macros.inc"

// Data-parallel training over any communicator. There is nothing to link; for tensors on a GPU, include nccl.hpp too.
#pragma once

#include "tutti/core/hide_macros.inc"

#include "tutti/training/gradient_averager.hpp"
#include "tutti/training/parameter_averager.hpp"
#include "tutti/training/replicas.hpp"
#include "tutti/training/sample_shard.hpp"
#include "tutti/tutti.hpp"

#if !defined(TUTTI_SEPARATE_COMPILATION)
#include "tutti/impl/training.ipp"
#endif

#include "tutti/core/restore_macros.inc"

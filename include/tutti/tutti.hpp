// tutti: collectives for processes, threads and hosts. This is the one header that a program includes.
#pragma once

#include "tutti/core/hide_macros.inc"

#if __cplusplus < 202002L
#error "tutti needs C++20: compile with -std=c++20 or later"
#elif !defined(__linux__)
#error "tutti runs on Linux only"
#else
#include "tutti/api/algorithm_timing.hpp"
#include "tutti/api/communicator.hpp"
#include "tutti/api/init.hpp"
#endif

#include "tutti/core/restore_macros.inc"

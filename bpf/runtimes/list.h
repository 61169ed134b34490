// SPDX-License-Identifier: MIT OR GPL-2.0
// Every language runtime: its number, and the two functions that ../runtime.h describes. The same runtimes are listed
// in crates/runtimes/src/list.rs.
#pragma once
#include "hotspot/hotspot.h"
#include "python/python.h"
#include "v8/v8.h"

#define RUNTIMES(X)                                                                                                    \
  X(PYTHON_RUNTIME, python_step, python_read)                                                                          \
  X(HOTSPOT_RUNTIME, hotspot_step, hotspot_read)                                                                       \
  X(V8_RUNTIME, v8_step, v8_read)

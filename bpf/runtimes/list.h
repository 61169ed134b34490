// SPDX-License-Identifier: MIT OR GPL-2.0
// Every language runtime: its number, and the two functions that ../runtime.h describes. The same runtimes are listed
// in crates/runtimes/src/list.rs.
#pragma once
#include "hotspot/hotspot.h"
#include "perl/perl.h"
#include "php/php.h"
#include "python/python.h"
#include "ruby/ruby.h"
#include "v8/v8.h"

#define RUNTIMES(X)                                                                                                    \
  X(PYTHON_RUNTIME, python_step, python_read)                                                                          \
  X(HOTSPOT_RUNTIME, hotspot_step, hotspot_read)                                                                       \
  X(V8_RUNTIME, v8_step, v8_read)                                                                                      \
  X(RUBY_RUNTIME, script_step, ruby_read)                                                                              \
  X(PHP_RUNTIME, script_step, php_read)                                                                                \
  X(PERL_RUNTIME, script_step, perl_read)

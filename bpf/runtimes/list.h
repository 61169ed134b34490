// SPDX-License-Identifier: MIT OR GPL-2.0
// Every language runtime: its number, and the two functions that ../runtime.h describes. The same runtimes are listed
// in crates/runtimes/src/list.rs.
#pragma once
#include "go/go.h"
#include "hotspot/hotspot.h"
#include "otel/otel.h"
#include "perl/perl.h"
#include "php/php.h"
#include "python/python.h"
#include "ruby/ruby.h"
#include "v8/v8.h"

#define RUNTIMES(X)                                                                                                    \
  X(PYTHON_RUNTIME, no_step, python_read)                                                                              \
  X(HOTSPOT_RUNTIME, hotspot_step, hotspot_read)                                                                       \
  X(V8_RUNTIME, v8_step, v8_read)                                                                                      \
  X(RUBY_RUNTIME, no_step, ruby_read)                                                                                  \
  X(PHP_RUNTIME, no_step, php_read)                                                                                    \
  X(PERL_RUNTIME, no_step, perl_read)                                                                                  \
  X(OTEL_RUNTIME, no_step, otel_read)                                                                                  \
  X(GO_RUNTIME, no_step, go_read)

// SPDX-License-Identifier: MIT OR GPL-2.0
// OpenTelemetry's thread context: copies the record that the thread has attached. crates/runtimes/src/otel makes labels
// of it.
#pragma once
#include "../../runtime.h"
#include "../tls/tls.h"
#include "layout.h"

GLOBAL int otel_read_record(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  const struct otel_config *otel = RUNTIME_CONFIG(cpu, struct otel_config);
  struct otel_record *record = RUNTIME_STATE(cpu, struct otel_record);
  u64 variables = thread_variables(&otel->tls);
  u64 address = is_user_address(variables) ? peek(variables + otel->variable) : 0;
  if (!address || probe_read_user(record, sizeof *record, address) || record->valid != 1)
    return 0;
  // User space reads the names of the attributes from the process, so it must hear of new ones while that lives.
  if (record->attribute_bytes)
    tell_if_new(cpu, key_in_process(cpu, record->attribute_bytes));
  return add_user_bytes(cpu, address, sizeof *record + record->attribute_bytes) ||
         add_user_bytes(cpu, address, sizeof *record);
}

INLINE void otel_read(struct cpu *cpu, u32 cpu_number) { otel_read_record(cpu_number); }

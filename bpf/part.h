// SPDX-License-Identifier: MIT OR GPL-2.0
// Sends the records that precede a sample and belong to it.
#pragma once
#include "state.h"

// Sends `part` and the `bytes` after it. False if the ring had no room. The sample is then dropped and counted as lost,
// because without the part user space could give it a wrong stack.
INLINE int send_part(struct cpu *cpu, struct part *part, u16 kind, u64 bytes) {
  *part = (struct part){.kind = kind, .cpu = cpu->sample.cpu, .pid = cpu->sample.pid, .time = cpu->sample.time};
  int is_sent = send_record(&ring, part, sizeof *part + bytes, RING_NO_WAKEUP);
  cpu->has_part = 1;
  cpu->unchecked_bytes += bytes;
  if (!is_sent)
    cpu->lacks_part = 1;
  return is_sent;
}

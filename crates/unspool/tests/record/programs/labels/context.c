// The part of an OpenTelemetry SDK that publishes contexts, by OTEP 4947 and OTEP 4719.
#define _GNU_SOURCE
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifndef PADDING
#define PADDING 8
#endif
#ifndef SCHEMA
#define SCHEMA "tls_v1"
#endif

// With much of this, the loader has no room for the variables near the thread pointer.
__thread char padding[PADDING] = {1};
__thread void *otel_thread_ctx_v1;

void attach(void *record) { otel_thread_ctx_v1 = padding[0] ? record : 0; }

// Makes the first `length` bytes of `message` a protobuf field with `tag`, and gives their new length.
static int wrap(char *message, int length, int tag) {
  memmove(message + 2, message, length);
  message[0] = tag << 3 | 2;
  message[1] = length;
  return length + 2;
}

static int text(char *to, const char *value) { return wrap(to, stpcpy(to, value) - to, 1); }

// Publishes the process context with the first `count` names, or updates it.
void publish(const char **names, int count) {
  static volatile struct {
    char signature[8];
    uint32_t version, size;
    uint64_t published_at;
    char *payload;
  } *header;
  static char payload[256];
  if (!header) {
    int file = memfd_create("OTEL_CTX", MFD_CLOEXEC);
    if (ftruncate(file, 4096))
      return;
    header = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
    close(file);
    memcpy((char *)header->signature, "OTEL_CTX", 8);
    header->version = 2;
    header->payload = payload;
  }
  header->published_at = 0;

  int key = text(payload, "threadlocal.schema_version");
  int first = wrap(payload, key + wrap(payload + key, text(payload + key, SCHEMA), 2), 2);
  char *second = payload + first;
  key = text(second, "threadlocal.attribute_key_map");
  int list = 0;
  for (int i = 0; i < count; i++)
    list += wrap(second + key + list, text(second + key + list, names[i]), 1);
  header->size = first + wrap(second, key + wrap(second + key, wrap(second + key, list, 5), 2), 2);
  header->published_at = count + 1;
}

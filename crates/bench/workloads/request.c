// Linked into a workload, this puts its main thread in a request, by OpenTelemetry's thread context.

void attach(void *record), publish(const char **names, int count);

static struct {
  unsigned char trace_id[16], span_id[8], valid, flags;
  unsigned short attribute_bytes;
  char attributes[8];
} record = {{1}, {2}, .valid = 1, .attribute_bytes = 7, .attributes = "\0\5/cart"};

__attribute__((constructor)) static void enter_request(void) {
  const char *name = "route";
  publish(&name, 1);
  attach(&record);
}

// go:build cgo

// The C between two Go frames.
void goCallback(void);

static volatile unsigned long sink;

__attribute__((noipa)) void c_inner(void) {
  for (int i = 0; i < 1000000; i++)
    sink++;
}

void c_outer(void) {
  c_inner();
  goCallback();
  sink++;
}

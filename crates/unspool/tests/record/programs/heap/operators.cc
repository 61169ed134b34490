// Calls each of C++'s ways to allocate, from a function of its own. Of each ten blocks, three are never freed.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>
#include <new>
#include <unistd.h>

static void *volatile sink;

#define TEN_TIMES(name, allocate, release)                                                                             \
  extern "C" __attribute__((noipa)) void name() {                                                                      \
    for (int i = 0; i < 10; i++) {                                                                                     \
      void *block = sink = allocate;                                                                                   \
      if (i >= 3)                                                                                                      \
        release;                                                                                                       \
    }                                                                                                                  \
  }

#ifdef PLUG_IN
TEN_TIMES(in_plug_in, operator new(600), operator delete(block))
#else
constexpr std::align_val_t wide{128};

TEN_TIMES(by_new, operator new(100), operator delete(block))
TEN_TIMES(by_array, operator new[](200), operator delete[](block))
TEN_TIMES(by_sized, operator new(300), operator delete(block, 300))
TEN_TIMES(by_nothrow, operator new(400, std::nothrow), operator delete(block, std::nothrow))
TEN_TIMES(by_aligned, operator new(512, wide), operator delete(block, wide))

int main(int count, char **arguments) {
  char byte;
  if (getenv("GATE") && (puts("ready") < 0 || fflush(stdout) || read(0, &byte, 1) < 0))
    return 1;
  // mimalloc is C, and aborts where it cannot throw.
  try {
    volatile size_t too_much = SIZE_MAX / 2;
    if (!dlsym(RTLD_DEFAULT, "mi_malloc"))
      sink = operator new(too_much);
  } catch (const std::bad_alloc &) {
    puts("caught");
  }
  by_new();
  by_array();
  by_sized();
  by_nothrow();
  by_aligned();
  reinterpret_cast<void (*)()>(dlsym(dlopen(arguments[1], RTLD_NOW), "in_plug_in"))();
  printf("mallocx: %d\n", dlsym(RTLD_DEFAULT, "mallocx") != nullptr);
}
#endif

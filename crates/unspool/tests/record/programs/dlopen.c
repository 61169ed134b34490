// Two builds of colour.c take turns at the same address.
#include "burn.h"

#include <dlfcn.h>

typedef void Colour(double share);

static inline __attribute__((always_inline)) void use(const char *path, const char *name) {
  void *library = dlopen(path, RTLD_NOW);
  REQUIRE(library);
  ((Colour *)dlsym(library, name))(0.1);
  dlclose(library);
}

FRAME void use_red(void) { use("./libred.so", "red"); }
FRAME void use_blue(void) { use("./libblue.so", "blue"); }

int main(void) {
  for (int turn = 0; turn < 5; turn++) {
    use_red();
    use_blue();
  }
}

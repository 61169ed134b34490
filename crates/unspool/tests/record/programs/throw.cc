// C++ names, an inlined frame, and time inside the exception unwinder.
#include "burn.h"

#include <stdexcept>

namespace shop {
FRAME void fail() { throw std::runtime_error("declined"); }

__attribute__((always_inline)) inline void attempt() {
  try {
    fail();
  } catch (const std::exception &) {
    sink++;
  }
}

template <class T> struct Till {
  FRAME void retry() { REPEAT(1, 500) attempt(); }
};
} // namespace shop

int main() { shop::Till<int>().retry(); }

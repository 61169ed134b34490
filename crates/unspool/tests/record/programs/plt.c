// Calls a tiny function of libc, so that much of the time goes to its PLT stub or, with LD_BIND_NOT, to the resolver.
#include "burn.h"

FRAME void caller(int batch) { REPEAT(1, batch) sink = labs(i_); }
FRAME void outer(int batch) { caller(batch); }

int main(void) { outer(getenv("LD_BIND_NOT") ? 500 : 200000); }

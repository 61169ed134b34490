// Hand-written assembly whose CFA sits in scratch registers or behind a dereference.
#include "burn.h"

#include <openssl/bn.h>
#include <openssl/sha.h>

static unsigned char data[1 << 16];
FRAME void digest(void) {
  unsigned char out[64];
  REPEAT(1, 4) SHA512(data, sizeof data, out);
}

FRAME void power(void) {
  BIGNUM *result = BN_new(), *base = BN_new(), *modulus = BN_new();
  BN_CTX *context = BN_CTX_new();
  BN_rand(base, 2000, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ODD);
  BN_rand(modulus, 2048, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ODD);
  REPEAT(1, 1) BN_mod_exp_mont_consttime(result, base, base, modulus, context, NULL);
}

int main(int argc, char **argv) {
  if (strcmp(argv[1], "digest") == 0)
    digest();
  else
    power();
}

// Runs a function of rules.s whose rules are wrong. The argument says what they take for a return address.
#include "burn.h"

typedef void Spinner(long turns, const void *decoy);
Spinner hides_a_push, impossible_rule, never_called, inside_never_called;

FRAME void drive(Spinner *spinner, const void *decoy) { REPEAT(1, 1) spinner(500000, decoy); }

int main(int argc, char **argv) {
  if (strcmp(argv[1], "zero") == 0)
    drive(hides_a_push, NULL);
  if (strcmp(argv[1], "data") == 0)
    drive(hides_a_push, argv);
  if (strcmp(argv[1], "code") == 0)
    drive(hides_a_push, inside_never_called);
  if (strcmp(argv[1], "function") == 0)
    drive(hides_a_push, never_called);
  if (strcmp(argv[1], "itself") == 0)
    drive(impossible_rule, NULL);
}

// Gives an equal share of the time to each function of rules.s whose rules are right.
#include "burn.h"

typedef void Spinner(long turns);
Spinner cfa_in_rax, cfa_in_r11_across_call, cfa_in_rbx, cfa_indexed, return_address_in_rsi, after_early_return;

FRAME void drive(Spinner *spinner) { REPEAT(1.0 / 6, 1) spinner(500000); }

int main(void) {
  drive(cfa_in_rax);
  drive(cfa_in_r11_across_call);
  drive(cfa_in_rbx);
  drive(cfa_indexed);
  drive(return_address_in_rsi);
  drive(after_early_return);
}

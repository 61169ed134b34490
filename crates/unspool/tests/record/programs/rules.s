# Functions with the unwind rules of hand-written code. Each spins for %rdi turns, itself or in a callee.

.macro function name
  .globl \name
  .type \name, @function
  .balign 16
\name:
  .cfi_startproc
.endm

.macro end name
  .cfi_endproc
  .size \name, . - \name
.endm

.macro spin
9:
  dec %rdi
  jnz 9b
.endm

  .text

function leaf
  spin
  ret
end leaf

function clobbers_rbx
  push %rbx
  .cfi_adjust_cfa_offset 8
  .cfi_offset %rbx, -16
  xor %ebx, %ebx
  call leaf
  pop %rbx
  .cfi_adjust_cfa_offset -8
  .cfi_restore %rbx
  ret
end clobbers_rbx

# Realigns the stack around `body`, with the old stack pointer in `register`.
.macro realigned register, body:vararg
  mov %rsp, \register
  .cfi_def_cfa_register \register
  sub $200, %rsp
  and $-64, %rsp
  \body
  mov \register, %rsp
  .cfi_def_cfa_register %rsp
.endm

function cfa_in_rax
  realigned %rax, spin
  ret
end cfa_in_rax

function cfa_in_r11_across_call
  realigned %r11, call leaf
  ret
end cfa_in_r11_across_call

function cfa_in_rbx
  push %rbx
  .cfi_adjust_cfa_offset 8
  .cfi_offset %rbx, -16
  realigned %rbx, call clobbers_rbx
  pop %rbx
  .cfi_adjust_cfa_offset -8
  .cfi_restore %rbx
  ret
end cfa_in_rbx

# CFA = [rsp + 8 + r9 * 8] + 8, as in OpenSSL's Montgomery multiplication.
function cfa_indexed
  mov %rsp, %rax
  .cfi_def_cfa_register %rax
  mov $5, %r9d
  sub $200, %rsp
  mov %rax, 8(%rsp, %r9, 8)
  .cfi_escape 0x0f, 10, 0x77, 8, 0x79, 0, 0x38, 0x1e, 0x22, 0x06, 0x23, 8
  spin
  mov %rax, %rsp
  .cfi_def_cfa %rsp, 8
  ret
end cfa_indexed

# The step from here leaves the stack pointer unchanged.
function return_address_in_rsi
  pop %rsi
  .cfi_adjust_cfa_offset -8
  .cfi_register %rip, %rsi
  spin
  push %rsi
  .cfi_adjust_cfa_offset 8
  .cfi_offset %rip, -8
  ret
end return_address_in_rsi

function after_early_return
  sub $40, %rsp
  .cfi_adjust_cfa_offset 40
  test %rdi, %rdi
  jnz 1f
  .cfi_remember_state
  add $40, %rsp
  .cfi_adjust_cfa_offset -40
  ret
1:
  .cfi_restore_state
  call leaf
  add $40, %rsp
  .cfi_adjust_cfa_offset -40
  ret
end after_early_return

# Wrong: its rules leave out its push, so that %rsi passes for its return address.
function hides_a_push
  push %rsi
  call leaf
  pop %rsi
  ret
end hides_a_push

# Wrong: it would be its own caller for ever.
function impossible_rule
  .cfi_def_cfa_offset 0
  call leaf
  ret
end impossible_rule

function never_called
  nop
  .globl inside_never_called
inside_never_called:
  ret
end never_called

  .section .note.GNU-stack, "", @progbits

// Generated code with no frame pointer and no unwind records, as LLVM's JIT makes it for numba. It is reached by
// indirect calls only, so no call instruction shows that a caller is missing. The argument picks the code.
#include "burn.h"

#include <sys/mman.h>

typedef void Callback(void);
typedef void Generated(Callback *callback, void *inner);

#ifdef __aarch64__
// stp x29, x30, [sp, #-16]!; mov x29, sp; blr x0; ldp x29, x30, [sp], #16; ret
static const unsigned framed[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
// stp x19, x30, [sp, #-16]!; blr x1; ldp x19, x30, [sp], #16; ret
static const unsigned outer[] = {0xa9bf7bf3, 0xd63f0020, 0xa8c17bf3, 0xd65f03c0};
// sub sp, sp, #48; stp x29, x30, [sp, #32]; mov x29, #1; blr x0; ldp x29, x30, [sp, #32]; add sp, sp, #48; ret
static const unsigned inner[] = {0xd100c3ff, 0xa9027bfd, 0xd280003d, 0xd63f0000, 0xa9427bfd, 0x9100c3ff, 0xd65f03c0};
// stp x19, x30, [sp, #-16]!; blr x0; ldp x19, x16, [sp], #16; br x16
static const unsigned jumping[] = {0xa9bf7bf3, 0xd63f0000, 0xa8c143f3, 0xd61f0200};
#else
// push rbp; mov rbp, rsp; call rdi; pop rbp; ret
static const unsigned char framed[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
// push rbx; call rsi; pop rbx; ret
static const unsigned char outer[] = {0x53, 0xff, 0xd6, 0x5b, 0xc3};
// push rbp; push rbx; sub rsp, 40; mov ebp, 1; call rdi; add rsp, 40; pop rbx; pop rbp; ret
static const unsigned char inner[] = {0x55, 0x53, 0x48, 0x83, 0xec, 40,   0xbd, 1,    0,    0,
                                      0,    0xff, 0xd7, 0x48, 0x83, 0xc4, 40,   0x5b, 0x5d, 0xc3};
// push rbx; call rdi; pop rbx; pop rax; jmp rax
static const unsigned char jumping[] = {0x53, 0xff, 0xd7, 0x5b, 0x58, 0xff, 0xe0};
#endif

static void *emit(const void *code, size_t size) {
  char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(page != MAP_FAILED);
  memcpy(page, code, size);
  __builtin___clear_cache(page, page + size);
  return page;
}

FRAME void callback(void) { BURN(1); }
FRAME void earlier_callback(void) { BURN(2); }
FRAME void enter(Generated *code, Callback *callback, void *inner) { code(callback, inner); }

void (*volatile entrance)(Generated *, Callback *, void *) = enter;

FRAME void dispatch(Generated *code, Callback *callback, void *inner) { entrance(code, callback, inner); }

int main(int argc, char **argv) {
  Generated *with_frame = emit(framed, sizeof framed), *calling = emit(outer, sizeof outer);
  Generated *borrowing = emit(inner, sizeof inner), *leaving_by_jump = emit(jumping, sizeof jumping);
  if (!strcmp(argv[1], "nested"))
    dispatch(calling, callback, borrowing);
  if (!strcmp(argv[1], "jumping"))
    dispatch(leaving_by_jump, callback, NULL);
  // The profiler first sees only code with a frame pointer, and so leaves this process to the kernel walker.
  if (!strcmp(argv[1], "late")) {
    dispatch(with_frame, earlier_callback, NULL);
    dispatch(calling, NULL, callback);
  }
}

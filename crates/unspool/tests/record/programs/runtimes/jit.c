// A JIT compiler that publishes its code in a perf map or a jitdump. The argument picks what it does.
#include "../burn.h"

#include <stdint.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/stat.h>

typedef void (*generated)(void (*)(void));

#ifdef __aarch64__
// stp x29, x30, [sp, #-16]!; mov x29, sp; blr x0; ldp x29, x30, [sp], #16; ret
static const uint32_t framed[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
// QEMU takes an interrupt only after a branch. So these loads before the call are what gives the callee its samples.
#define FOUR_LOADS 0xa9402fea, 0xa9402fea, 0xa9402fea, 0xa9402fea
// The same, calling the function 64 bytes on a thousand times: stp; mov; mov x9, #1000; loads; bl; subs; b.ne; ldp; ret
static const uint32_t looping[] = {0xa9bf7bfd, 0x910003fd, 0xd2807d09, FOUR_LOADS, FOUR_LOADS,
                                   0x94000005, 0xf1000529, 0x54fffec1, 0xa8c17bfd, 0xd65f03c0};
static const uint32_t empty[] = {0xa9bf7bfd, 0x910003fd, 0xa8c17bfd, 0xd65f03c0};
// str x30, [sp, #-16]!; blr x0; ldr x30, [sp], #16; ret
static const uint32_t frameless[] = {0xf81f0ffe, 0xd63f0000, 0xf84107fe, 0xd65f03c0};
// The CIE's return address column and rules, then the FDE's: the CFA is sp + 16 between the store and the load.
#define CIE_RULES 30, 1, 0x1b, 0x0c, 31, 0, 0, 0, 0, 0
#define FDE_RULES 0x44, 0x0e, 16, 0x9e, 2, 0x48, 0x0e, 0, 0xde, 0, 0
#else
// push rbp; mov rbp, rsp; call rdi; pop rbp; ret
static const uint8_t framed[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
// The same, calling the function 64 bytes on a thousand times: push; mov; mov ecx, 1000; call; dec ecx; jnz; pop; ret
static const uint8_t looping[] = {0x55, 0x48, 0x89, 0xe5, 0xb9, 0xe8, 3,    0,    0,    0xe8,
                                  50,   0,    0,    0,    0xff, 0xc9, 0x75, 0xf7, 0x5d, 0xc3};
static const uint8_t empty[] = {0x55, 0x48, 0x89, 0xe5, 0x5d, 0xc3};
// sub rsp, 8; call rdi; add rsp, 8; ret
static const uint8_t frameless[] = {0x48, 0x83, 0xec, 8, 0xff, 0xd7, 0x48, 0x83, 0xc4, 8, 0xc3};
#define CIE_RULES 16, 1, 0x1b, 0x0c, 7, 8, 0x90, 1, 0, 0
#define FDE_RULES 0x44, 0x0e, 16, 0x46, 0x0e, 8, 0, 0, 0, 0, 0
#endif

// As perf lays it out, `.eh_frame` follows the code at a multiple of 8, and the FDE's address is relative to itself.
static const uint8_t eh_frame[] = {
    20,   0,         0, 0, 0,        0, 0, 0, 1,        'z',  'R',  0,    1,
    0x78, CIE_RULES, //
    24,   0,         0, 0, 28,       0, 0, 0, 256 - 48, 0xff, 0xff, 0xff, sizeof frameless,
    0,    0,         0, 0, FDE_RULES};

// The kinds of record in a jitdump.
enum { JIT_CODE_LOAD = 0, JIT_CODE_MOVE = 1, JIT_CODE_DEBUG_INFO = 2, JIT_CODE_UNWINDING_INFO = 4 };

static char *page;
static char map_path[64];
// The perf map or the jitdump.
static FILE *file;

FRAME void first(void) { BURN(0.5); }
FRAME void second(void) { BURN(0.5); }
FRAME void enter(void *code, void (*callback)(void)) { ((generated)code)(callback); }

static char *emit(int offset, const void *code, size_t size) {
  memcpy(page + offset, code, size);
  __builtin___clear_cache(page + offset, page + offset + size);
  return page + offset;
}

static void add_to_map(char *code, size_t size, const char *name) {
  REQUIRE(fprintf(file, "%lx %zx %s\n", (uintptr_t)code, size, name) > 0 && fflush(file) == 0);
}

// Waits until another process has read from the file that the inotify descriptor `watch` is for.
static void await_reader(int watch) {
  char events[4096];
  REQUIRE(read(watch, events, sizeof events) > 0);
}

// Writes a perf map with `code` in it, and with the fault that `how` names, if it names one.
static void write_whole_map(char *code, const char *how) {
  if (!strcmp(how, "fifo")) {
    REQUIRE(mkfifo(map_path, 0600) == 0);
    return;
  }
  // The map gets its name only when it is all that it should be, since it may be read at any moment.
  char draft[80];
  sprintf(draft, "%s.draft", map_path);
  REQUIRE(file = fopen(draft, "w"));
  if (!strcmp(how, "malformed"))
    fputs("what\n\xff\xfe 12 x\n", file);
  if (!strcmp(how, "gigantic"))
    REQUIRE(ftruncate(fileno(file), 1ull << 40) == 0);
  add_to_map(code, sizeof framed, "made");
  if (!strcmp(how, "stale"))
    REQUIRE(futimens(fileno(file), (struct timespec[]){{1000}, {1000}}) == 0);
  REQUIRE(rename(draft, map_path) == 0);
}

static void start_jitdump(void) {
  char path[64];
  sprintf(path, "jit-%d.dump", getpid());
  REQUIRE(file = fopen(path, "w+"));
  uint32_t header[10] = {0x4a695444, 1, sizeof header, 0, 0, getpid()};
  REQUIRE(fwrite(header, sizeof header, 1, file) && fflush(file) == 0);
  // A profiler finds the file by this mapping.
  REQUIRE(mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(file), 0) != MAP_FAILED);
}

// A record is a header, some words of a fixed size, and the rest.
static void add_record(uint32_t kind, const uint64_t *words, size_t bytes, const void *rest, size_t rest_bytes) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  uint64_t size = 16 + bytes + rest_bytes;
  uint64_t header[] = {kind | size << 32, now.tv_sec * 1000000000ull + now.tv_nsec};
  fwrite(header, 1, sizeof header, file);
  fwrite(words, 1, bytes, file);
  fwrite(rest, 1, rest_bytes, file);
  REQUIRE(fflush(file) == 0);
}

static void add_to_jitdump(char *code, size_t size, const char *name, uint64_t line) {
  uint64_t address = (uintptr_t)code;
  uint64_t lines[] = {address, 1, address, line};
  add_record(JIT_CODE_DEBUG_INFO, lines, sizeof lines, "made.x", sizeof "made.x");

  uint64_t unwinding[] = {sizeof eh_frame, 0, sizeof eh_frame};
  add_record(JIT_CODE_UNWINDING_INFO, unwinding, sizeof unwinding, eh_frame, sizeof eh_frame);

  uint64_t load[] = {0, address, address, size, 0};
  char name_and_code[64];
  memcpy(stpcpy(name_and_code, name) + 1, code, size);
  add_record(JIT_CODE_LOAD, load, sizeof load, name_and_code, strlen(name) + 1 + size);
}

int main(int argc, char **argv) {
  const char *how = argv[1];
  sprintf(map_path, "/tmp/perf-%d.map", getpid());
  page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(page != MAP_FAILED);
  char *code = emit(0, framed, sizeof framed);
  if (!strcmp(how, "reuse")) {
    REQUIRE(file = fopen(map_path, "w"));
    int watch = inotify_init();
    REQUIRE(inotify_add_watch(watch, map_path, IN_ACCESS) >= 0);
    add_to_map(code, sizeof framed, "old");
    enter(code, first);
    await_reader(watch);
    // A profiler dates an entry between two of its looks at the map, and names no sample from between them. These
    // entries show when it looks. The second look surely began after `first` had ended.
    for (int look = 0; look < 2; look++) {
      add_to_map(page + 512, 1, "unused");
      await_reader(watch);
    }
    add_to_map(code, sizeof framed, "new one");
    await_reader(watch);
    enter(code, second);
  } else if (!strcmp(how, "calls")) {
    REQUIRE(file = fopen(map_path, "w"));
    add_to_map(emit(128, empty, sizeof empty), sizeof empty, "callee");
    add_to_map(emit(64, looping, sizeof looping), sizeof looping, "caller");
    REPEAT(1, 100) enter(page + 64, NULL);
  } else if (!strcmp(how, "dump")) {
    start_jitdump();
    add_to_jitdump(emit(0, frameless, sizeof frameless), sizeof frameless, "bare", 7);
    enter(code, first);
    char *moved = emit(256, frameless, sizeof frameless);
    uint64_t move[] = {0, (uintptr_t)moved, (uintptr_t)code, (uintptr_t)moved, sizeof frameless, 0};
    add_record(JIT_CODE_MOVE, move, sizeof move, "", 0);
    add_to_jitdump(code, sizeof frameless, "successor", 9);
    enter(moved, second);
  } else {
    write_whole_map(code, how);
    enter(code, first);
    enter(code, second);
  }
  puts(map_path);
}

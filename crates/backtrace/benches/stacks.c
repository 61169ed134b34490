// 256 functions with frames of different sizes, which call each other along a given path.
#include <stddef.h>

typedef size_t leaf(void);
typedef size_t function(const unsigned char *path, int depth, leaf *last);
static function *const functions[256];

#define DEFINE(n)                                                                                                      \
  static size_t function_##n(const unsigned char *path, int depth, leaf *last) {                                       \
    volatile char local[8 + 0x##n % 13 * 16];                                                                          \
    local[0] = 0;                                                                                                      \
    return (depth ? functions[*path](path + 1, depth - 1, last) : last()) + local[0];                                  \
  }
#define NAME(n) function_##n,
#define FOUR(each, n, a, b, c, d) each(n##a) each(n##b) each(n##c) each(n##d)
#define SIXTEEN(each, n)                                                                                               \
  FOUR(each, n, 0, 1, 2, 3) FOUR(each, n, 4, 5, 6, 7) FOUR(each, n, 8, 9, a, b) FOUR(each, n, c, d, e, f)
#define SIXTY_FOUR(each, a, b, c, d) SIXTEEN(each, a) SIXTEEN(each, b) SIXTEEN(each, c) SIXTEEN(each, d)
#define ALL(each)                                                                                                      \
  SIXTY_FOUR(each, 0, 1, 2, 3) SIXTY_FOUR(each, 4, 5, 6, 7) SIXTY_FOUR(each, 8, 9, a, b) SIXTY_FOUR(each, c, d, e, f)

ALL(DEFINE)
static function *const functions[256] = {ALL(NAME)};

// Calls `last` below `depth` frames.
size_t DESCEND(const unsigned char *path, int depth, leaf *last) { return functions[*path](path + 1, depth - 1, last); }

#ifdef FRAME_POINTERS
// The loop that a program with frame pointers would have. It takes no more than `size` frames, and checks nothing.
size_t follow_frame_pointers(void **addresses, size_t size, void **frame) {
  size_t count = 0;
  for (; count < size; frame = frame[0])
    addresses[count++] = frame[1];
  return count;
}

void **caller_frame;
leaf *measured;

// A leaf that leaves its frame pointer for that loop, since the measuring code has none.
size_t with_frame_pointer(void) {
  caller_frame = __builtin_frame_address(0);
  return measured() + 1;
}
#endif

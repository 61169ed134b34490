// CPython keeps its small objects in arenas of its own, where `malloc` never sees them. Its interface for hooks,
// `PyMem_SetAllocator`, puts these wrappers in front of that allocator and leaves it as it is.
#include "preload.h"

// `PyMemAllocatorDomain`.
enum { DOMAIN_RAW, DOMAIN_MEM, DOMAIN_OBJ, DOMAINS };

// pymalloc takes a request up to this size. It passes any other on to `malloc`, where that is counted.
enum { SMALL_REQUEST = 512 };

// `PyMemAllocatorEx`.
struct allocator {
  void *context;
  void *(*malloc)(void *, size_t);
  void *(*calloc)(void *, size_t, size_t);
  void *(*realloc)(void *, void *, size_t);
  void (*free)(void *, void *);
};

// `PyObjectArenaAllocator`.
struct arenas {
  void *context;
  void *(*alloc)(void *, size_t);
  void (*free)(void *, void *, size_t);
};

static struct module python;
static void (*get_allocator)(int, struct allocator *), (*set_allocator)(int, struct allocator *);
static struct allocator wrapped[DOMAINS];
static struct arenas wrapped_arenas;

static void *any_malloc(void *context, size_t size) {
  struct allocator *inner = context;
  return COUNTED(size, inner->malloc(inner->context, size));
}

static void *small_malloc(void *context, size_t size) {
  struct allocator *inner = context;
  if (size - 1 >= SMALL_REQUEST || passes(size))
    return inner->malloc(inner->context, size);
  return any_malloc(context, size);
}

static void *any_calloc(void *context, size_t count, size_t size) {
  struct allocator *inner = context;
  return COUNTED(count * size, inner->calloc(inner->context, count, size));
}

static void *any_realloc(void *context, void *block, size_t size) {
  struct allocator *inner = context;
  note_resize(block, size);
  return COUNTED(size, inner->realloc(inner->context, block, size));
}

static __attribute__((noinline)) void free_if_sampled(struct allocator *inner, void *block) {
  note_free(block);
  inner->free(inner->context, block);
}

static void any_free(void *context, void *block) {
  struct allocator *inner = context;
  if (may_be_sampled(block))
    free_if_sampled(inner, block);
  else
    inner->free(inner->context, block);
}

static void wrap_domains(void) {
  // A free-threaded build has mimalloc in place of pymalloc.
  int is_free_threaded = definition_in(&python, "_Py_MergeZeroLocalRefcount") != NULL;
  get_allocator(DOMAIN_RAW, &wrapped[DOMAIN_RAW]);
  for (int domain = DOMAIN_MEM; domain < DOMAINS; domain++) {
    struct allocator current;
    get_allocator(domain, &current);
    if (current.free == any_free || current.malloc == wrapped[DOMAIN_RAW].malloc)
      continue;
    wrapped[domain] = current;
    // Only the hooks of a debugging mode have a context.
    int is_pymalloc = !is_free_threaded && !current.context;
    struct allocator ours = {&wrapped[domain], is_pymalloc ? small_malloc : any_malloc, any_calloc, any_realloc,
                             any_free};
    set_allocator(domain, &ours);
  }
}

static void *allocate_arena(void *context, size_t size) {
  // `PYTHONMALLOC` and `-X dev` replace the allocators as Python starts, which is before its first arena.
  static int has_checked;
  if (!has_checked) {
    has_checked = 1;
    wrap_domains();
  }
  thread.depth++;
  void *arena = wrapped_arenas.alloc(context, size);
  thread.depth--;
  return arena;
}

static void free_arena(void *context, void *arena, size_t size) {
  thread.depth++;
  wrapped_arenas.free(context, arena, size);
  thread.depth--;
}

void wrap_python(void) {
  set_allocator = first_definition("PyMem_SetAllocator", &python);
  if (!set_allocator)
    return;
  get_allocator = definition_in(&python, "PyMem_GetAllocator");
  void (*get_arenas)(struct arenas *) = definition_in(&python, "PyObject_GetArenaAllocator");
  void (*set_arenas)(struct arenas *) = definition_in(&python, "PyObject_SetArenaAllocator");
  if (!get_allocator || !get_arenas || !set_arenas)
    return;
  wrap_domains();
  get_arenas(&wrapped_arenas);
  set_arenas(&(struct arenas){wrapped_arenas.context, allocate_arena, free_arena});
}

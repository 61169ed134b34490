// Finds functions in the loaded modules, and redirects calls to them. `dlsym` would not do: it allocates, and older
// releases of glibc have it in a library that the program may not have loaded.
#include <asm/unistd.h>
#include <linux/mman.h>

#include "preload.h"

// The start of `struct dl_phdr_info`.
struct loaded {
  u64 bias;
  const char *name;
  const Elf64_Phdr *segments;
  u16 segment_count;
};
typedef int iterator(int (*visit)(struct loaded *, size_t, void *), void *data);
iterator dl_iterate_phdr;

// The starts of `struct link_map` and `struct r_debug`, which glibc's loader exports for debuggers.
struct link {
  u64 bias;
  const char *name;
  const Elf64_Dyn *dynamic;
  struct link *next;
};
extern struct {
  int version;
  struct link *first;
} _r_debug __attribute__((weak, visibility("default")));

static struct module module_of(const struct loaded *loaded) {
  struct module module = {.bias = loaded->bias, .start = -1, .segments = loaded->segments};
  module.segment_count = loaded->segment_count;
  for (u32 i = 0; i < module.segment_count; i++) {
    const Elf64_Phdr *segment = &module.segments[i];
    u64 start = module.bias + segment->p_vaddr;
    if (segment->p_type == PT_DYNAMIC)
      module.dynamic = (const Elf64_Dyn *)start;
    if (segment->p_type == PT_LOAD && start < module.start)
      module.start = start;
    if (segment->p_type == PT_LOAD && start + segment->p_memsz > module.end)
      module.end = start + segment->p_memsz;
  }
  return module;
}

static int is_ours(const struct module *module) { return (u64)is_ours - module->start < module->end - module->start; }

static u64 tag_value(const struct module *module, s64 tag) {
  for (const Elf64_Dyn *entry = module->dynamic; entry && entry->d_tag != DT_NULL; entry++)
    if (entry->d_tag == tag)
      return entry->d_un.d_val;
  return 0;
}

// glibc adds the bias to the addresses in a dynamic section, and musl does not.
static void *tag_address(const struct module *module, s64 tag) {
  u64 value = tag_value(module, tag);
  return (void *)(value && value < module->start ? value + module->bias : value);
}

static Elf64_Sym *if_defines(const struct module *module, u32 index, const char *name) {
  Elf64_Sym *symbol = (Elf64_Sym *)tag_address(module, DT_SYMTAB) + index;
  const char *names = tag_address(module, DT_STRTAB);
  return symbol->st_shndx != SHN_UNDEF && is_same_text(names + symbol->st_name, name) ? symbol : NULL;
}

static Elf64_Sym *in_gnu_hash(const struct module *module, const u32 *table, const char *name) {
  u32 hash = 5381;
  for (const char *next = name; *next; next++)
    hash = hash * 33 + (u8)*next;
  u32 bucket_count = table[0], first_hashed = table[1], filter_words = table[2];
  const u32 *buckets = table + 4 + 2 * filter_words, *chain = buckets + bucket_count;
  for (u32 index = bucket_count ? buckets[hash % bucket_count] : 0; index; index++) {
    // The lowest bit of a stored hash ends its chain.
    u32 stored = chain[index - first_hashed];
    Elf64_Sym *symbol = (stored | 1) == (hash | 1) ? if_defines(module, index, name) : NULL;
    if (symbol || stored & 1)
      return symbol;
  }
  return NULL;
}

static Elf64_Sym *symbol_in(const struct module *module, const char *name) {
  const u32 *gnu_hash = tag_address(module, DT_GNU_HASH), *old_hash = tag_address(module, DT_HASH);
  if (gnu_hash)
    return in_gnu_hash(module, gnu_hash, name);
  // Few modules have only the old table. Its second word is the number of symbols.
  for (u32 index = 1; old_hash && index < old_hash[1]; index++) {
    Elf64_Sym *symbol = if_defines(module, index, name);
    if (symbol)
      return symbol;
  }
  return NULL;
}

void *definition_in(const struct module *module, const char *name) {
  const Elf64_Sym *symbol = symbol_in(module, name);
  if (!symbol)
    return NULL;
  void *address = (void *)(module->bias + symbol->st_value);
  if (ELF64_ST_TYPE(symbol->st_info) != STT_GNU_IFUNC)
    return address;
  // A resolver that is told of no features of the processor picks the version that needs none.
  return ((void *(*)(u64, void *))address)(0, NULL);
}

// The C library's own `dl_iterate_phdr`. ThreadSanitizer puts one in front of it, and allocates before that works.
static iterator *own_iterator(void) {
  for (struct link *link = &_r_debug ? _r_debug.first : NULL; link; link = link->next) {
    struct module module = {.bias = link->bias, .start = link->bias, .dynamic = link->dynamic};
    if (symbol_in(&module, "gnu_get_libc_version"))
      return definition_in(&module, "dl_iterate_phdr");
  }
  return dl_iterate_phdr;
}

struct search {
  const char *name;
  int has_begun;
  struct module *owner;
  void *found;
};

static int search_module(struct loaded *loaded, size_t size, void *data) {
  struct search *search = data;
  struct module module = module_of(loaded);
  if (is_ours(&module))
    search->has_begun = 1;
  else if (search->has_begun)
    search->found = definition_in(&module, search->name);
  if (search->found && search->owner)
    *search->owner = module;
  return search->found != NULL;
}

void *next_definition(const char *name, struct module *owner) {
  struct search search = {.name = name, .owner = owner};
  own_iterator()(search_module, &search);
  return search.found;
}

void *first_definition(const char *name, struct module *owner) {
  struct search search = {.name = name, .has_begun = 1, .owner = owner};
  own_iterator()(search_module, &search);
  return search.found;
}

static long protect(u64 page, u64 page_bytes, int protection) {
  return system_call(__NR_mprotect, page, page_bytes, protection, 0, 0, 0);
}

// `mprotect` refuses an address that is not that of a page, even for no bytes.
static u64 page_size(void) {
  u64 size = 4096;
  while (size < 65536 && protect(size, 0, PROT_NONE) < 0)
    size *= 2;
  return size;
}

// Writes a word of a module, even if the loader has made it read-only.
static void overwrite(const struct module *module, u64 *word, u64 value) {
  u64 page_bytes = page_size(), page = (u64)word & -page_bytes;
  int protection = PROT_READ, is_sealed = 0;
  for (u32 i = 0; i < module->segment_count; i++) {
    const Elf64_Phdr *segment = &module->segments[i];
    u64 start = module->bias + segment->p_vaddr, end = start + segment->p_memsz;
    if ((u64)word < start || (u64)word >= end)
      continue;
    if (segment->p_type == PT_LOAD)
      protection |= (segment->p_flags & PF_W ? PROT_WRITE : 0) | (segment->p_flags & PF_X ? PROT_EXEC : 0);
    // The loader leaves the last page writable if other data shares it.
    if (segment->p_type == PT_GNU_RELRO)
      is_sealed = page + page_bytes <= end;
  }
  if (protect(page, page_bytes, protection | PROT_WRITE) < 0)
    return;
  *word = value;
  protect(page, page_bytes, is_sealed ? PROT_READ : protection);
}

struct redirections {
  const struct module *allocator;
  const struct redirection *functions;
  u32 count;
};

// Changes the words that the loader has already bound to one of the functions.
static void rebind(const struct module *module, const Elf64_Rela *relocations, u64 bytes,
                   const struct redirections *all) {
  const Elf64_Sym *symbols = tag_address(module, DT_SYMTAB);
  const char *names = tag_address(module, DT_STRTAB);
  for (u64 i = 0; relocations && i < bytes / sizeof *relocations; i++) {
    u64 index = ELF64_R_SYM(relocations[i].r_info), *word = (u64 *)(module->bias + relocations[i].r_offset);
    if (!index || (u64)word % 8 || *word < all->allocator->start || *word >= all->allocator->end)
      continue;
    for (const struct redirection *function = all->functions; function < all->functions + all->count; function++)
      if (*word == (u64)*function->real && is_same_text(names + symbols[index].st_name, function->name))
        overwrite(module, word, (u64)function->wrapper);
  }
}

static int rebind_module(struct loaded *loaded, size_t size, void *data) {
  const struct redirections *all = data;
  struct module module = module_of(loaded);
  if (module.start != all->allocator->start && !is_ours(&module)) {
    rebind(&module, tag_address(&module, DT_RELA), tag_value(&module, DT_RELASZ), all);
    rebind(&module, tag_address(&module, DT_JMPREL), tag_value(&module, DT_PLTRELSZ), all);
  }
  return 0;
}

void redirect(const struct module *allocator, const struct redirection *functions, u32 count) {
  for (const struct redirection *function = functions; function < functions + count; function++) {
    Elf64_Sym *symbol = symbol_in(allocator, function->name);
    if (!symbol || ELF64_ST_TYPE(symbol->st_info) != STT_FUNC)
      continue;
    *function->real = (void *)(allocator->bias + symbol->st_value);
    // Whatever the loader binds from now on, lazily or for `dlopen`, it looks up here.
    overwrite(allocator, (u64 *)&symbol->st_value, (u64)function->wrapper - allocator->bias);
  }
  struct redirections all = {allocator, functions, count};
  own_iterator()(rebind_module, &all);
}

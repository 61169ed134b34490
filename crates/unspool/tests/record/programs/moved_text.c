// Moves the text of libred.so to anonymous memory, as programs do to get huge pages. The argument says how.
#include "burn.h"

#include <link.h>
#include <sys/mman.h>

void red(double share);

static char *text;
static size_t size;

static int find_text(struct dl_phdr_info *library, size_t unused, void *data) {
  for (int i = 0; strstr(library->dlpi_name, "libred.so") && i < library->dlpi_phnum; i++) {
    const ElfW(Phdr) *segment = &library->dlpi_phdr[i];
    if (segment->p_type == PT_LOAD && segment->p_flags & PF_X) {
      text = (char *)library->dlpi_addr + segment->p_vaddr;
      size = (segment->p_memsz + 4095) & -4096;
    }
  }
  return 0;
}

static char *allocate(char *place) {
  char *pages = mmap(place, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | (place ? MAP_FIXED : 0), -1, 0);
  REQUIRE(pages != MAP_FAILED);
  return pages;
}

int main(int argc, char **argv) {
  dl_iterate_phdr(find_text, NULL);
  char *copy = memcpy(allocate(NULL), text, size);
  if (strcmp(argv[1], "mremap") == 0) {
    REQUIRE(mprotect(copy, size, PROT_READ | PROT_EXEC) == 0);
    REQUIRE(mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, text) == text);
  } else {
    REQUIRE(mprotect(memcpy(allocate(text), copy, size), size, PROT_READ | PROT_EXEC) == 0);
  }
  gate();
  red(1);
}

// The memory of the sampled process: the pages that the test has sent. A read of any other page fails, as one of a page
// that is not resident does in the kernel.
#pragma once
#include <errno.h>
#include <string.h>

#include "check.h"

enum { USER_PAGE_BYTES = 4096, MAX_USER_PAGES = 4096 };

static u64 user_page_count, user_page_addresses[MAX_USER_PAGES];
static u8 user_pages[MAX_USER_PAGES][USER_PAGE_BYTES];
static u64 user_reads;
// Nonzero if the next read must first wait for the test, which then changes the maps in the middle of a walk.
static u64 pauses_at_next_read;

// Gives the room for the page's bytes.
static u8 *add_user_page(u64 address) {
  CHECK(user_page_count < MAX_USER_PAGES);
  user_page_addresses[user_page_count] = address;
  return user_pages[user_page_count++];
}

static u8 *find_user_page(u64 address) {
  for (u64 i = 0; i < user_page_count; i++)
    if (user_page_addresses[i] == address)
      return user_pages[i];
  return 0;
}

static long probe_read_user(void *to, u32 size, u64 from) {
  user_reads++;
  if (pauses_at_next_read) {
    pauses_at_next_read = 0;
    puts("paused");
    fflush(stdout);
    CHECK(getchar() == '\n');
  }
  for (u64 done = 0; done < size;) {
    u64 within = (from + done) % USER_PAGE_BYTES;
    u8 *page = find_user_page(from + done - within);
    if (!page) {
      memset(to, 0, size);
      return -EFAULT;
    }
    u64 bytes = size - done < USER_PAGE_BYTES - within ? size - done : USER_PAGE_BYTES - within;
    memcpy((u8 *)to + done, page + within, bytes);
    done += bytes;
  }
  return 0;
}

static long probe_read_user_str(void *to, u32 size, u64 from) {
  char *text = to;
  for (u32 length = 0; length < size; length++) {
    if (probe_read_user(&text[length], 1, from + length))
      return -EFAULT;
    if (!text[length])
      return length + 1;
  }
  text[size - 1] = 0;
  return size;
}

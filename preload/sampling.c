// Chooses the allocations to sample. Points fall among the allocated bytes as a Poisson process, and an allocation
// with a point in it is a sample. It stands for its size divided by its chance of that, which makes every sum unbiased.
#include <asm/unistd.h>

#include "preload.h"

__thread struct thread thread __attribute__((tls_model("initial-exec")));

// SplitMix64.
static u64 next_random(void) {
  u64 word = thread.random += 0x9e3779b97f4a7c15;
  word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9;
  word = (word ^ word >> 27) * 0x94d049bb133111eb;
  return word ^ word >> 31;
}

// -ln(word / 2^64). Doubling brings the fraction to between 1/2 and 1, where the series of artanh converges quickly.
static double negative_log(u64 word) {
  int doublings = __builtin_clzll(word | 1);
  double fraction = ((word | 1) << doublings >> 1) * 0x1p-63;
  double z = (1 - fraction) / (1 + fraction), power = z, sum = 0;
  for (int odd = 1; odd < 20; odd += 2) {
    sum += power / odd;
    power *= z * z;
  }
  return doublings * 0.6931471805599453 + 2 * sum;
}

// 1 - e^-x, by its series for a small x, and for a larger one from that of its half.
static double chance_of_point(double x) {
  int halvings = 0;
  for (; x > 1.0 / 64; x /= 2)
    halvings++;
  double chance = x * (1 - x / 2 * (1 - x / 3 * (1 - x / 4)));
  for (; halvings > 0; halvings--)
    chance *= 2 - chance;
  return chance;
}

static u64 bytes_to_next_point(void) {
  u64 interval = sampling_interval();
  return interval == 1 ? 0 : (u64)(negative_log(next_random()) * interval) + 1;
}

u64 weight_of(u64 size) {
  u64 interval = sampling_interval();
  if (interval == 1 || size / 32 > interval)
    return size;
  return size / chance_of_point((double)size / interval) + 0.5;
}

// A forked child must not repeat its parent's draws.
void restart_sampling(void) {
  thread.left = 0;
  thread.random = 0;
}

// Some sandboxes allow no system call for the time.
static u64 ticks(void) {
#ifdef ARCH_aarch64
  u64 count;
  __asm__ volatile("mrs %0, cntvct_el0" : "=r"(count));
  return count;
#else
  return __builtin_ia32_rdtsc();
#endif
}

int is_sampled(u64 size, const void *caller) {
  prepare();
  if (!is_recording()) {
    thread.left = stage == STARTED ? -1 : 0;
    return 0;
  }
  if (!thread.random) {
    thread.random = (ticks() ^ (u64)&thread << 16) | 1;
    thread.left = bytes_to_next_point();
    if (passes(size))
      return 0;
  }
  thread.left = bytes_to_next_point();
  // Points are independent, so dropping those that fall into an allocator's own requests does not bias the rest.
  return !thread.depth && !is_in_allocator(caller);
}

void note_block(const void *block, u64 size) {
  if (!block)
    return;
  // It is still there if it was freed in some way that has no wrapper.
  forget(block);
  report(remember(block) ? HEAP_ALLOCATED : HEAP_UNFOLLOWED, block, size, weight_of(size));
}

/* SPDX-License-Identifier: MIT OR Apache-2.0
 *
 * Backtraces without frame pointers, and a crash handler. Link with `pkg-config --libs unspool`.
 * docs/library.md in unspool's documentation has the details. */
#ifndef UNSPOOL_H
#define UNSPOOL_H

#ifdef __cplusplus
extern "C" {
#endif

/* Has a fatal signal print its stack to standard error before the process dies. Returns 0, or -1 with errno set. */
int unspool_install_crash_handler(void);

/* Builds the unwind tables of all that is loaded, which also cover code that has no unwind information, such as
 * musl's. It is optional, and not safe in a signal handler. Returns 0, or -1 with errno set if some file could not be
 * read; the others have their tables all the same. */
int unspool_prepare(void);

/* As backtrace(3): stores up to `size` return addresses, innermost first, and returns how many. It takes no lock and
 * allocates nothing, so it is safe in a signal handler and inside malloc. */
int unspool_backtrace(void **addresses, int size);

/* Writes the functions, inlined calls and lines of `count` such addresses to `fd`. It is not safe in a signal handler.
 */
void unspool_print(void *const *addresses, int count, int fd);

#ifdef __cplusplus
}
#endif

#endif

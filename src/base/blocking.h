/* Work that the process must not exit in the middle of: its exit handlers would take the driver or
 * the compiler from under it. What lies between nt_blocking_begin and its end counts by itself. */
#ifndef NT_BASE_BLOCKING_H
#define NT_BASE_BLOCKING_H

#include <stdbool.h>

/* False if another thread has called nt_prepare_to_exit. Call nt_busy_end either way. */
bool nt_busy_begin(void);
void nt_busy_end(void);

/* For a thread that is ending. Python ends a daemon thread wherever it asks for the interpreter's
 * lock, and if that was within an op, none of the thread's state is fit to be cleaned up. */
bool nt_thread_was_cut_off(void);

#endif

/* Compiled calls. Between nt_compile_begin and nt_compile_end, ops are recorded and not run: their
 * results have shapes but no memory yet. The graph then runs as a whole, with dead ops dropped and
 * others fused, and gives the same results up to rounding. Your code runs as always, so it may
 * branch, print and change its shapes.
 *
 * After the end, an op joins the graph if it touches what the graph writes, or writes what it
 * reads. So does a backward pass. The graph runs when one of its values is read, at a wait or an
 * event, at the end of a backward pass, or at the end of a call that recorded no gradient.
 *
 * An error that depends on values (a bad index, lack of memory) is therefore reported when the
 * graph runs. Each new tensor that it had yet to write then repeats the error until it is
 * overwritten. One that it had yet to update keeps its old values. */
#ifndef NOVATORCH_COMPILE_H
#define NOVATORCH_COMPILE_H

#include "novatorch/tensor.h"

/* `identity` is any address that stands for the code being compiled. When it comes again while its
 * last call is still in the graph, that graph runs first. Calls nest, and belong to the thread. */
NT_API void nt_compile_begin(const void *identity);
NT_API void nt_compile_end(void);
NT_API bool nt_is_compiling(void);
/* If this thread has a graph that is yet to run, all ops join it until nt_compile_end. Otherwise it
 * returns false, and there is nothing to end. */
NT_API bool nt_compile_resume(void);

/* Frees the memory of x and of all its views, which keep their shapes. Recorded ops keep it until
 * they have run. Using the values is then an error that says `why`. A second call,
 * with NULL for that, gives them memory again, with no values in it yet. */
NT_API void nt_discard(nt_tensor *x, const char *why);

/* The plans that are remembered, most recently used last: for each, why its graph was cut there,
 * its kernels, and what each fused. The text belongs to the current scope. */
NT_API const char *nt_compile_report(void);
/* The same as a JSON array, with each kernel's op, operands, prologue and epilogue. Its form may
 * change between releases. */
NT_API const char *nt_compile_report_json(void);
/* Runs this thread's graph, and forgets all plans. At most 64 are kept, in at most 64 MiB. */
NT_API void nt_compile_reset(void);

#endif

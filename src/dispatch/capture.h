/* What ops and launchers must know while a thread captures a graph by hand. The graph itself is in
 * ops/cuda_graph.c. */
#ifndef NT_DISPATCH_CAPTURE_H
#define NT_DISPATCH_CAPTURE_H

#include "dispatch/op.h"
#include "novatorch/random.h"

typedef struct {
    /* Sees each op that has a kernel, before it is run or recorded. */
    void (*keep_operands)(const nt_invocation *call);
    /* Stores a call for a GPU in place of running it. */
    void (*take_kernel)(const nt_op *op, const nt_call *call);
    /* What stands for the host's side of a copy to or from a GPU. NULL if it cannot be captured. */
    nt_tensor *(*host_operand)(nt_tensor *x, bool is_read, bool non_blocking);
    /* Gets the state of a GPU's draw, and returns a relative one for the op to carry. */
    nt_random_state (*take_draw)(nt_generator *generator, nt_random_state state, int64_t count);
} nt_capture_hooks;

extern _Thread_local const nt_capture_hooks *nt_capturing; /* NULL at other times */

/* A captured op has a relative random state: an origin, which each replay moves, and a distance
 * from it. An origin is never freed, since a backward op may outlive the graph of its forward op.
 */
uint64_t nt_new_origin(void);
void nt_move_origin(uint64_t origin, nt_random_state state);
nt_random_state nt_relative_state(uint64_t origin, uint32_t distance);
/* The state that a launcher must pass to its kernel. One that is not relative stays as it is. */
nt_random_state nt_absolute_state(nt_random_state state);

#endif

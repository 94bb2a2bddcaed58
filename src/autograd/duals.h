/* The tangents of forward mode, and where they are kept.
 *
 * A tensor and its views share one nt_duals. For each level that has a second storage, laid out
 * like theirs, so the tangent of a view is the same view of it. Views thus need no rules, and a
 * write through one reaches the tangents of the others. */
#ifndef NT_AUTOGRAD_DUALS_H
#define NT_AUTOGRAD_DUALS_H

#include "dispatch/apply.h"

/* Lets `alias` see the tangents that x has, or will have. */
void nt_share_duals(nt_tensor *alias, nt_tensor *x);
/* Sets x's tangent to a copy of `tangent`, which broadcasts to it, or with NULL to zero. If x
 * `is_new`, it has no views. With `may_keep`, nothing else will use the tangent's memory. */
void nt_write_tangent(nt_tensor *x, int level, nt_tensor *tangent, bool is_new, bool may_keep);
/* Sets the modes in which the tangents of a level are computed, and returns the old ones. */
nt_modes nt_enter_tangent_modes(int level);

/* The hooks of nt_apply, and the same for a function of the user's. `saved` is as its backward
 * would get it, and `carries` tells which outputs are differentiable. */
bool nt_find_tangent(const nt_tensor *x);
nt_tensors nt_keep_primals(const nt_invocation *call);
void nt_push_tangents(const nt_invocation *call, const bool *in_place);
void nt_push_function_tangents(const nt_function *function, nt_tensors inputs, nt_tensors outputs,
                               nt_tensors saved, const bool *carries);

#endif

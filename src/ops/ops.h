/* What the families of ops share. */
#ifndef NT_OPS_OPS_H
#define NT_OPS_OPS_H

#include "base/compiler.h"
#include "dispatch/apply.h"
#include "novatorch/novatorch.h"
#include "ops/batching/levels.h"

void nt_ops_register(void);

static inline nt_tensor *nt_transposed(nt_tensor *x) { return nt_transpose(x, -2, -1); }

/* x as autocast would hand it to an op with this rule. A composite calls it first where it must
 * see the converted dtype, or where the cast of a parameter should be reused. x may be NULL. */
nt_tensor *nt_autocast_input(nt_tensor *x, nt_autocast_rule rule);
/* Whether autocast makes ops with this rule run in float32 on x. */
bool nt_autocast_widens(const nt_tensor *x, nt_autocast_rule rule);

/* These are false, with an error that names the op and the argument, unless the check holds. */
bool nt_check_float(const char *op, const char *argument, const nt_tensor *x);
bool nt_check_real(const char *op, const nt_tensor *x);
bool nt_check_mean_dtype(const char *op, nt_dtype asked);
/* `b` may be NULL. */
bool nt_check_same_dtype(const char *op, const char *a_name, const nt_tensor *a, const char *b_name,
                         const nt_tensor *b);
/* If `value` is a number, that it fits the dtype and keeps its imaginary part. */
bool nt_check_number(const char *op, nt_tensor *value, nt_dtype dtype);
/* The same, but as in PyTorch's assignments a float below 32 bits may round to infinity. */
bool nt_check_element(const char *op, nt_tensor *value, nt_dtype dtype);
/* Fails with `message`, a literal, unless all of `flags` are true: at once on the CPU, and on a GPU
 * at the next wait. */
void nt_assert_all(nt_tensor *flags, const char *message);
double nt_largest_finite(nt_dtype dtype);

/* x, or a copy of it if writing `out` element by element could change what is yet to be read. */
nt_tensor *nt_unaliased(nt_tensor *x, const nt_tensor *out);
/* Reshapes a fresh result that nobody else holds. To autograd it is then no view, so that in-place
 * ops on it cost nothing extra. */
nt_tensor *nt_reshape_result(nt_tensor *x, nt_ints shape);
/* For a fresh result that was filled in place: to its user it has never been written to. */
nt_tensor *nt_unwritten(nt_tensor *x);
/* nt_scope_end_keeping for values and their positions. Both are NULL after an error. */
nt_ranked nt_scope_end_keeping_ranked(nt_scope scope, nt_tensor *values, nt_tensor *indices);
/* Applies an op with no `infer`, whose one new result has this layout. */
nt_tensor *nt_apply_as(const nt_op *op, const void *attrs, nt_tensors in, nt_layout *result);
/* Any layout over x's storage, even of another float or complex dtype, with a gradient. */
nt_tensor *nt_restride(nt_tensor *x, const nt_layout *layout);
/* `layout`, which lies in the storage of `parent`, moved to a storage that starts at the parent. */
nt_layout nt_layout_within(const nt_layout *layout, const nt_layout *parent);
/* Zeros of the shape, dtype, device and order of dimensions that an operand had. */
nt_tensor *nt_zeros_for(const nt_port *port);
/* The `infer` of an op whose result is contiguous, with the shape and dtype of its first input. */
bool nt_infer_like_first(nt_invocation *call);
/* The gradient rule of an op that only moves or repeats its one input. */
void nt_pass_gradient(nt_gradient *g);
/* The `saves` of a product of inputs 0 and 1: each factor's gradient needs the other factor. */
nt_operand_set nt_saves_other_factor(const void *attrs, uint32_t needed);
/* The elementwise copy behind nt_copy_, within one device. Returns `out`. */
nt_tensor *nt_convert_into(nt_tensor *out, nt_tensor *source);
/* nt_evaluate with its tensors converted to `compute`, and the result to `result`, in one pass. */
nt_tensor *nt_evaluate_as(nt_dtype compute, nt_dtype result, const char *text, const char *names,
                          nt_tensors operands);
/* nt_vector_norm before it is rounded to 16 bits. */
nt_tensor *nt_wide_norm(nt_tensor *x, double order, nt_ints dims, bool keepdim);
/* nt_matmul of matrices or of equal batches, with 16-bit sums left in float32. */
nt_tensor *nt_wide_matmul(nt_tensor *a, nt_tensor *b);
/* x * factors in one pass, computed in the dtype of the factors. x may be float8. */
nt_tensor *nt_widened_times(nt_tensor *x, nt_tensor *factors, nt_dtype dtype);
/* Takes the next offset of the generator, or of the device's default one. */
nt_random_state nt_next_random(nt_generator *generator, nt_device device);
/* The same for `count` offsets in a row, of which it returns the first. It leaves vmap's
 * randomness to the caller. */
nt_random_state nt_take_random(nt_generator *generator, nt_device device, int64_t count);
/* Gives back the offsets from `state` on. A twister stays where it is. */
void nt_return_random(nt_generator *generator, nt_random_state state);
/* For probability p: the threshold of philox.h and the scale of what is kept. */
bool nt_dropout_terms(const char *op, double p, uint32_t *threshold, double *scale);

/* Values of an op's `tangents`. It is linear in all its float inputs together; a reduction; the
 * product of inputs 0 and 1, plus input 2; or pointwise. */
typedef bool nt_tangent_rule(nt_tangents *t);
nt_tangent_rule nt_tangents_of_linear, nt_tangents_of_reduction, nt_tangents_of_product,
    nt_tangents_of_pointwise;

/* Values of an op's `batch`. The first suits an op whose operands are all contiguous and have a
 * first dimension of independent rows, and the second one whose operands have no gaps and
 * any leading dimensions. */
typedef bool nt_batch_rule(nt_mapped *b);
nt_batch_rule nt_batch_rows, nt_batch_leading, nt_batch_pointwise, nt_batch_transfer,
    nt_batch_dropout, nt_batch_assertion, nt_batch_reduce, nt_batch_spatial, nt_batch_index,
    nt_batch_embedding, nt_batch_matmul, nt_batch_conv, nt_batch_norm_of_rows,
    nt_batch_norm_of_channels;

#endif

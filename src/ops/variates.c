/* Gamma, Poisson and binomial draws. Their keys are ordinary random integers, so the op itself
 * needs to know nothing of generators. */
#include "dispatch/attrs/variates.h"
#include "ops/ops.h"

const nt_op nt_op_variates = {.name = "variates",
                              .inputs = "first keys second?",
                              .outputs = "y",
                              NT_ATTRS(nt_variates_attrs, kind),
                              .infer = nt_infer_like_first,
                              .batch = nt_batch_leading,
                              NT_KERNELS(variates)};

static nt_tensor *draw(const char *op, nt_variate_kind kind, nt_tensor *first, nt_tensor *second,
                       nt_generator *generator) {
    if (!nt_inputs_ok(op, first) || !nt_check_real(op, first) || !nt_check_real(op, second))
        return NULL;
    const nt_scope scope = nt_scope_begin();
    const nt_options wide = {NT_FLOAT64, nt_device_of(first)};
    nt_tensor *in[] = {first, NULL, second};
    const nt_ints shape = second ? nt_broadcast_shape(NT_LIST(first, second)) : nt_shape(first);
    for (int i = 0; i < NT_COUNT_OF(in); i++)
        if (in[i])
            in[i] = nt_contiguous(
                nt_expand(nt_to(nt_detach(in[i]), wide, NT_PRESERVE_FORMAT, false), shape));
    in[NT_VARIATE_KEYS] =
        nt_randint(0, INT64_MAX, shape, (nt_options){NT_INT64, wide.device}, generator);
    nt_tensor *y = nt_apply_one(&nt_op_variates, &(nt_variates_attrs){kind},
                                (nt_tensors){in, NT_COUNT_OF(in)});
    return nt_scope_end_keeping(scope, nt_cast(y, nt_dtype_of(first)));
}

nt_tensor *nt_standard_gamma(nt_tensor *shapes, nt_generator *generator) {
    return draw("standard_gamma", NT_VARIATE_GAMMA, shapes, NULL, generator);
}

nt_tensor *nt_poisson(nt_tensor *rates, nt_generator *generator) {
    return draw("poisson", NT_VARIATE_POISSON, rates, NULL, generator);
}

nt_tensor *nt_binomial(nt_tensor *trials, nt_tensor *chances, nt_generator *generator) {
    if (!nt_inputs_ok("binomial", chances)) return NULL;
    return draw("binomial", NT_VARIATE_BINOMIAL, trials, chances, generator);
}

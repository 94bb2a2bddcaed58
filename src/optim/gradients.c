/* What happens to gradients between the backward pass and the update: clipping and unscaling. */
#include <float.h>
#include <math.h>

#include "novatorch/novatorch.h"
#include "optim/parts.h"

nt_tensors nt_real_values(nt_tensors tensors, nt_tensor *(*convert)(nt_tensor *)) {
    nt_tensor **items = nt_scope_alloc((size_t)tensors.count + 1, sizeof(nt_tensor *));
    if (!items) return NT_NO_TENSORS;
    for (int i = 0; i < tensors.count; i++) {
        nt_tensor *x = tensors.items[i];
        if (nt_is_sparse(x) && nt_sparse_parts_of(x).format == NT_SPARSE_COO)
            nt_sparse_assign_(x, nt_coalesce(nt_detach(x)));
        if (nt_is_sparse(x)) x = nt_scope_hold(nt_sparse_parts_of(x).values);
        items[i] = nt_is_complex(x) ? convert(nt_detach(x)) : x;
    }
    return (nt_tensors){items, tensors.count};
}

nt_tensors nt_grads_of(nt_tensors parameters) {
    if (!nt_all_present("grads_of", parameters)) return NT_NO_TENSORS;
    nt_tensor **gradients = nt_scope_alloc((size_t)parameters.count + 1, sizeof(nt_tensor *));
    int count = 0;
    for (int i = 0; gradients && i < parameters.count; i++) {
        nt_tensor *gradient = nt_grad(parameters.items[i]);
        if (gradient) gradients[count++] = nt_scope_hold(gradient);
    }
    return (nt_tensors){gradients, count};
}

/* Takes the leading tensors that lie on one device off a list that is not empty. */
static nt_tensors take_run(nt_tensors *rest) {
    nt_tensors run = {rest->items, 1};
    while (run.count < rest->count &&
           nt_same_device(nt_device_of(run.items[0]), nt_device_of(run.items[run.count])))
        run.count++;
    *rest = (nt_tensors){rest->items + run.count, rest->count - run.count};
    return run;
}

static nt_tensor *beside(nt_tensor *x, const nt_tensor *other) {
    return nt_to(x, (nt_options){.device = nt_device_of(other)}, NT_PRESERVE_FORMAT, false);
}

nt_tensor *nt_total_norm(nt_tensors tensors, double order) {
    if (!nt_all_present("total_norm", tensors)) return NULL;
    if (tensors.count == 0) return nt_zeros(NT_NO_INTS, NT_DEFAULTS);
    const nt_scope scope = nt_scope_begin();
    tensors = nt_real_values(tensors, nt_abs);
    nt_tensor *norms = nt_failed() ? NULL : nt_foreach_norm(take_run(&tensors), order);
    while (tensors.count > 0)
        norms =
            nt_cat(NT_LIST(norms, beside(nt_foreach_norm(take_run(&tensors), order), norms)), 0);
    return nt_scope_end_keeping(scope, nt_vector_norm(norms, order, NT_NO_INTS, false));
}

void nt_clip_to_norm_(nt_tensors tensors, double max_norm, nt_tensor *total_norm) {
    if (!nt_all_present("clip_to_norm_", tensors)) return;
    const nt_scope scope = nt_scope_begin();
    nt_tensor *factor = nt_evaluate("clamp_max(limit / (norm + 1e-6), 1)", "limit norm",
                                    NT_LIST(nt_number(max_norm), nt_detach(total_norm)));
    tensors = nt_real_values(tensors, nt_view_as_real);
    while (tensors.count > 0) {
        const nt_tensors run = take_run(&tensors);
        nt_foreach_update("g = g * factor", "factor g", NT_LIST(beside(factor, run.items[0])), &run,
                          1);
    }
    nt_scope_end(scope);
}

nt_tensor *nt_clip_grad_norm_(nt_tensors parameters, double max_norm, double order) {
    const nt_scope scope = nt_scope_begin();
    const nt_tensors gradients = nt_grads_of(parameters);
    nt_tensor *norm = nt_total_norm(gradients, order);
    nt_clip_to_norm_(gradients, max_norm, norm);
    return nt_scope_end_keeping(scope, norm);
}

nt_tensor *nt_unscale_(nt_tensors gradients, double scale) {
    const nt_scope scope = nt_scope_begin();
    gradients = nt_real_values(gradients, nt_view_as_real);
    nt_foreach_update("g = g * factor", "factor g", NT_LIST(nt_number(1 / scale)), &gradients, 1);
    /* Unlike a sum of squares, the largest magnitude cannot itself overflow. */
    return nt_scope_end_keeping(scope, nt_isfinite(nt_total_norm(gradients, (double)INFINITY)));
}

void nt_loss_scaler_update(nt_loss_scaler *scaler, bool gradients_were_finite) {
    if (!gradients_were_finite) {
        scaler->scale *= scaler->backoff_factor;
        scaler->good_steps = 0;
    } else if (++scaler->good_steps >= scaler->growth_interval) {
        const double grown = scaler->scale * scaler->growth_factor;
        if (grown <= (double)FLT_MAX) scaler->scale = grown;
        scaler->good_steps = 0;
    }
}

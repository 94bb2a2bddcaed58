/* Drawing classes by their weights. */
#include "ops/ops.h"

#define PIECE_DRAWS 32768

/* For each draw, the first class whose running total passes it. On the CPU, where a call is cheap,
 * the classes take the place of the draws piece by piece. */
static nt_tensor *draw_with_replacement(nt_tensor *weights, int64_t samples,
                                        nt_generator *generator) {
    const int64_t classes = nt_size(weights, 1), rows = nt_size(weights, 0);
    nt_tensor *totals = nt_cumsum(weights, 1, NT_FLOAT64);
    nt_tensor *draws = nt_rand(NT_SHAPE(rows, samples), nt_options_of(totals), generator);
    nt_mul_(draws, nt_narrow(totals, 1, classes - 1, 1));
    const bool in_pieces = nt_device_of(weights).type == NT_DEVICE_CPU && samples > PIECE_DRAWS;
    nt_tensor *drawn =
        in_pieces ? nt_view_dtype(draws, NT_INT64) : nt_searchsorted(totals, draws, true);
    for (int64_t start = 0; in_pieces && start < samples; start += PIECE_DRAWS) {
        const nt_scope scope = nt_scope_begin();
        nt_tensor *piece = nt_slice(draws, 1, start, start + PIECE_DRAWS, 1);
        nt_copy_(nt_view_dtype(piece, NT_INT64), nt_searchsorted(totals, piece, true), false);
        nt_scope_end(scope);
    }
    return nt_unwritten(nt_minimum_(drawn, nt_integer(classes - 1)));
}

/* Each class runs a race of exponential length, at its weight as the rate. The first home win. */
static nt_tensor *draw_by_race(nt_tensor *weights, int64_t samples, nt_generator *generator) {
    const nt_options wide = {nt_compute_dtype(nt_dtype_of(weights)), nt_device_of(weights)};
    nt_tensor *speeds =
        nt_div(weights, nt_exponential_(nt_empty(nt_shape(weights), wide), 1, generator));
    return samples == 1 ? nt_argmax(speeds, NT_INTS(1), true)
                        : nt_topk(speeds, samples, 1, true).indices;
}

static void check_weights(nt_tensor *weights) {
    if (nt_device_of(weights).type == NT_DEVICE_META) return;
    nt_tensor *sound = nt_evaluate(
        "least >= 0 && most > 0 && isfinite(most)", "least most",
        NT_LIST(nt_amin(weights, NT_INTS(1), false), nt_amax(weights, NT_INTS(1), false)));
    if (nt_item(nt_all(nt_all_samples(sound), NT_NO_INTS, false)) == 0)
        nt_fail(NT_ERROR_RUNTIME, "multinomial: the probability tensor contains inf, nan or an "
                                  "element < 0, or a row of zeros alone");
}

nt_tensor *nt_multinomial(nt_tensor *weights, int64_t samples, bool replacement,
                          nt_generator *generator) {
    if (!nt_inputs_ok("multinomial", weights) || !nt_check_float("multinomial", "weights", weights))
        return NULL;
    const int ndim = weights->layout.ndim;
    if (ndim < 1 || ndim > 2 || samples < 1 || nt_size(weights, -1) < (replacement ? 1 : samples))
        return nt_fail(NT_ERROR_RUNTIME,
                       "multinomial: cannot draw %lld samples from weights %s; pass a vector or a "
                       "matrix, and without replacement no more samples than classes",
                       (long long)samples, nt_shape_text(weights).str);
    const nt_scope scope = nt_scope_begin();
    nt_tensor *rows = ndim == 1 ? nt_unsqueeze(nt_detach(weights), 0) : nt_detach(weights);
    check_weights(rows);
    nt_tensor *drawn = replacement && samples > 1 ? draw_with_replacement(rows, samples, generator)
                                                  : draw_by_race(rows, samples, generator);
    return nt_scope_end_keeping(scope,
                                ndim == 1 ? nt_reshape_result(drawn, NT_SHAPE(samples)) : drawn);
}

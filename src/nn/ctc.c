/* The loss of connectionist temporal classification. */
#include "dispatch/attrs/ctc.h"
#include "ops/ops.h"

enum { LOSSES, TABLES };

const nt_op nt_op_ctc_backward = {.name = "ctc_loss_backward",
                                  .inputs = "scores labels sequences losses tables dlosses",
                                  .outputs = "dscores",
                                  NT_ATTRS(nt_ctc_attrs, blank),
                                  .infer = nt_infer_like_first,
                                  NT_KERNELS(ctc_backward)};

/* With gradients on, the factors go in afterwards, so that forward mode can transpose the rule. */
static void gradient(nt_gradient *g) {
    nt_tensor *const *in = g->in, *factors = nt_contiguous(g->output_gradients[LOSSES]);
    const bool is_fused = !nt_grad_enabled();
    nt_tensor *dscores = nt_apply_one(&nt_op_ctc_backward, g->attrs,
                                      NT_LIST(in[NT_CTC_SCORES], in[NT_CTC_LABELS],
                                              in[NT_CTC_SEQUENCES], g->out[LOSSES], g->out[TABLES],
                                              is_fused ? factors : nt_ones_like(factors)));
    g->input_gradients[NT_CTC_SCORES] =
        is_fused ? dscores : nt_mul(dscores, nt_unsqueeze(factors, 1));
}

const nt_op nt_op_ctc = {.name = "ctc_loss",
                         .inputs = "scores labels sequences",
                         .outputs = "losses tables",
                         NT_ATTRS(nt_ctc_attrs, blank),
                         .checks_values = true,
                         .gradient = gradient,
                         .saved = {.in = ~0U, .out = ~0U},
                         .constant_outputs = NT_BIT(TABLES),
                         NT_KERNELS(ctc)};

static bool operands_ok(nt_tensor *scores, nt_tensor *targets, nt_ints steps, nt_ints lengths,
                        int64_t blank) {
    const char *op = nt_op_ctc.name;
    if (!nt_inputs_ok(op, scores, targets) || !nt_check_float(op, "log_probs", scores))
        return false;
    if (nt_kind_of(nt_dtype_of(targets)) != NT_KIND_INTEGER)
        return nt_fail(NT_ERROR_DTYPE, "%s: got targets of %s; pass integers", op,
                       nt_dtype_name(nt_dtype_of(targets)));
    if (nt_ndim(scores) != 3 || steps.count != nt_size(scores, 1) || lengths.count != steps.count ||
        (nt_ndim(targets) != 1 && (nt_ndim(targets) != 2 || nt_size(targets, 0) != steps.count)))
        return nt_fail(
            NT_ERROR_SHAPE,
            "%s: got log_probs %s, targets %s, and %d and %d lengths; pass [steps, batch, "
            "classes], [batch, longest] or a vector, and two lengths for each of the batch",
            op, nt_shape_text(scores).str, nt_shape_text(targets).str, steps.count, lengths.count);
    return (blank >= 0 && blank < nt_size(scores, 2)) ||
           nt_fail(NT_ERROR_RUNTIME, "%s: got blank=%lld for %lld classes", op, (long long)blank,
                   (long long)nt_size(scores, 2));
}

/* Fills `sequences`, and returns the size of the largest table. */
static int64_t describe(nt_ctc_sequence *sequences, nt_tensor *scores, nt_tensor *targets,
                        nt_ints steps, nt_ints lengths) {
    const bool is_padded = nt_ndim(targets) == 2;
    int64_t largest = 0, first = 0;
    for (int i = 0; i < steps.count && !nt_failed(); i++) {
        const int64_t room = nt_size(targets, -1) - (is_padded ? 0 : first),
                      length = lengths.items[i];
        if (steps.items[i] < 0 || steps.items[i] > nt_size(scores, 0) || length < 0 ||
            length > room) {
            nt_fail(NT_ERROR_SHAPE,
                    "ctc_loss: sequence %d has the lengths %lld and %lld, which do not suit "
                    "log_probs %s and targets %s",
                    i, (long long)steps.items[i], (long long)length, nt_shape_text(scores).str,
                    nt_shape_text(targets).str);
            break;
        }
        sequences[i] = (nt_ctc_sequence){steps.items[i], length, first};
        first += is_padded ? room : length;
        largest = nt_max64(largest, steps.items[i] * (2 * length + 1));
    }
    if (!is_padded && first != nt_numel(targets))
        nt_fail(NT_ERROR_SHAPE, "ctc_loss: got %lld targets, but their lengths add up to %lld",
                (long long)nt_numel(targets), (long long)first);
    return largest;
}

nt_tensor *nt_ctc_loss(nt_tensor *log_probs, nt_tensor *targets, nt_ints input_lengths,
                       nt_ints target_lengths, int64_t blank, nt_reduction reduction,
                       bool zero_infinity) {
    if (!operands_ok(log_probs, targets, input_lengths, target_lengths, blank)) return NULL;
    const nt_scope scope = nt_scope_begin();
    const int64_t batch = input_lengths.count;
    const nt_options floats = {nt_compute_dtype(nt_dtype_of(log_probs)), nt_device_of(log_probs)},
                     integers = {NT_INT64, floats.device};
    nt_ctc_sequence *on_host = nt_scope_alloc((size_t)batch + 1, sizeof *on_host);
    const int64_t table_size = describe(on_host, log_probs, targets, input_lengths, target_lengths);
    nt_tensor *sequences = nt_from_data(on_host, NT_SHAPE(batch, 3), integers), *out[2] = {0};
    const bool has_gradient = nt_is_differentiated(log_probs);
    nt_layout results[2];
    nt_layout_init(&results[LOSSES], "ctc_loss", floats.dtype, NT_SHAPE(batch));
    nt_layout_init(&results[TABLES], "ctc_loss", floats.dtype,
                   NT_SHAPE(1 + has_gradient, batch, table_size));
    nt_apply((nt_invocation){.op = &nt_op_ctc,
                             .attrs = &(nt_ctc_attrs){blank},
                             .in = NT_LIST(nt_to(log_probs, floats, NT_CONTIGUOUS_FORMAT, false),
                                           nt_to(targets, integers, NT_CONTIGUOUS_FORMAT, false),
                                           sequences),
                             .out = out,
                             .out_count = NT_COUNT_OF(out),
                             .results = results});
    nt_tensor *losses = out[LOSSES];
    if (zero_infinity) losses = nt_evaluate("isinf(x) ? 0 : x", "x", NT_LIST(losses));
    if (reduction == NT_REDUCTION_MEAN)
        losses = nt_evaluate("x / maximum(labels, 1)", "x labels",
                             NT_LIST(losses, nt_select(sequences, 1, 1)));
    return nt_scope_end_keeping(scope, nt_reduce_loss(losses, reduction));
}

/* The workspace of nt_op_resample, which both back ends lay out alike. */
#include "base/compiler.h"
#include "dispatch/attrs/spatial.h"

static void *take(char *workspace, size_t *used, int64_t count, size_t item_bytes) {
    void *start = workspace ? workspace + *used : NULL;
    *used += (size_t)nt_round_up(count * (int64_t)item_bytes, sizeof(double));
    return start;
}

static size_t place(const nt_call *call, char *workspace, nt_tap_table *tables) {
    const nt_spatial_attrs *attrs = call->attrs;
    const size_t weight_bytes = nt_dtype_size(nt_compute_dtype(call->out[0].dtype));
    size_t used = 0;
    for (int a = 0; a < NT_MAX_AXES; a++) {
        const nt_axis *axis = &attrs->axes[a];
        nt_tap_table *table = &tables[a];
        table->pitch = nt_most_taps(axis);
        table->taps = take(workspace, &used, axis->outputs, sizeof(nt_span));
        table->reaches =
            attrs->adjoint ? take(workspace, &used, axis->inputs, sizeof(nt_span)) : NULL;
        table->weights =
            take(workspace, &used, (int64_t)axis->outputs * table->pitch, weight_bytes);
    }
    return used;
}

void nt_place_tap_tables(const nt_call *call, nt_tap_table *tables) {
    place(call, call->workspace, tables);
}

size_t nt_tap_table_bytes(const nt_call *call) {
    nt_tap_table tables[NT_MAX_AXES];
    return place(call, NULL, tables);
}

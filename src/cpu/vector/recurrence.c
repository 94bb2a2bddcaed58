/* A recurrent layer's steps: a matmul and the cells, in turn. The state lives in the outputs. */
#include "dispatch/attrs/recurrence.h"

#include "cpu/gemm.h"
#include "cpu/parallel.h"
#include "cpu/vector/real_math.h"
#include "dispatch/both/cells.h"

enum { GATE_COST = 8 };

typedef struct {
    const nt_recurrence_job *job;
    int64_t first_row;
    const real *sums; /* forwards: [batch, gates * hidden] */
} step;

/* Where a value that the call does not keep goes. */
static real *row_in(void *array, int64_t row, int64_t width, real *spare) {
    return array ? (real *)array + row * width : spare;
}

static NT_ALWAYS_INLINE void run_cells(int kind, bool is_backward, const step *s, int64_t b,
                                       real *spare) {
    const nt_recurrence_job *job = s->job;
    const int gates = NT_GATES_OF(kind), saves = NT_SAVED_OF(kind);
    const int64_t width = job->hidden, row = s->first_row + b;
    real *terms = row_in(job->from_input, row, gates * width, NULL),
         *y = row_in(job->y, row, width, NULL), *hs = row_in(job->last[0], b, width, NULL),
         *cs = row_in(job->last[1], b, width, spare),
         *kept = row_in(job->saved, row, saves * width, spare),
         *others = is_backward ? row_in(job->dfrom_hidden, row, gates * width, spare)
                               : (real *)s->sums + b * gates * width;
    NT_INDEPENDENT_LOOP
    for (int64_t j = 0; j < width; j++) {
        real x[NT_MOST_GATES], from_hidden[NT_MOST_GATES], saved[NT_MOST_SAVED];
        real h = hs[j], c = kind == NT_RECUR_LSTM ? cs[j] : 0;
        if (is_backward) {
            NT_UNROLLED
            for (int i = 0; i < saves; i++) saved[i] = kept[i * width + j];
            h += y[j];
            nt_cell_backward(kind, saved, &h, &c, x, from_hidden);
            NT_UNROLLED
            for (int g = 0; g < gates; g++) {
                terms[g * width + j] = x[g];
                if (kind == NT_RECUR_GRU) others[g * width + j] = from_hidden[g];
            }
        } else {
            NT_UNROLLED
            for (int g = 0; g < gates; g++)
                x[g] = terms[g * width + j], from_hidden[g] = others[g * width + j];
            nt_cell_forward(kind, x, from_hidden, &h, &c, saved);
            y[j] = h;
            NT_UNROLLED
            for (int i = 0; i < saves; i++) kept[i * width + j] = saved[i];
        }
        hs[j] = h;
        if (kind == NT_RECUR_LSTM) cs[j] = c;
    }
}

static NT_ALWAYS_INLINE void run_kind(int kind, const step *s, nt_share share) {
    for (int64_t b = share.begin; b < share.end; b++) {
        if (s->job->is_backward) run_cells(kind, true, s, b, share.scratch);
        else run_cells(kind, false, s, b, share.scratch);
    }
}

static void run_sequences(const void *context, nt_share share) {
    const step *s = context;
    switch (s->job->kind) {
    case NT_RECUR_LSTM: run_kind(NT_RECUR_LSTM, s, share); break;
    case NT_RECUR_GRU: run_kind(NT_RECUR_GRU, s, share); break;
    case NT_RECUR_RELU: run_kind(NT_RECUR_RELU, s, share); break;
    default: run_kind(NT_RECUR_TANH, s, share); break;
    }
}

static void take_step(const nt_recurrence_job *job, nt_step_rows rows, const real *sums) {
    const nt_work work = {rows.count, (int64_t)GATE_COST * NT_GATES_OF(job->kind) * job->hidden,
                          job->saved ? 0 : (size_t)job->hidden * NT_MOST_SAVED * sizeof(real)};
    nt_parallel_for(work, run_sequences, &(step){job, rows.first, sums});
}

static void copy_state(const nt_recurrence_job *job) {
    for (int i = 0; i < 2 && job->last[i]; i++)
        memcpy(job->last[i], job->first[i], (size_t)(job->batch * job->hidden) * sizeof(real));
}

/* The workspace has the transposed weight, whose contiguous rows suit the matmul, and the sums. */
void NT_VARIANT(nt_cpu_recurrence)(const nt_call *call) {
    const nt_recurrence_job job = nt_recurrence_job_of(call, false);
    const int64_t hidden = job.hidden, width = NT_GATES_OF(job.kind) * hidden;
    const nt_tile weight = {call->workspace, width, 1};
    real *sums = (real *)call->workspace + hidden * width;
    nt_copy_tile(weight, (nt_tile){(void *)job.weight, 1, hidden}, hidden, width, sizeof(real));
    copy_state(&job);
    for (int64_t turn = 0; turn < job.steps; turn++) {
        const nt_step_rows rows = nt_rows_at_turn(&job, turn);
        if (rows.count == 0) continue;
        if (job.bias)
            nt_copy_tile((nt_tile){sums, width, 1}, (nt_tile){(void *)job.bias, 0, 1}, rows.count,
                         width, sizeof(real));
        nt_cpu_gemm(&(nt_gemm){.dtype = NT_REAL,
                               .m = rows.count,
                               .n = width,
                               .k = hidden,
                               .a = {job.last[0], hidden, 1},
                               .b = weight,
                               .c = sums,
                               .c_pitch = width,
                               .accumulate = job.bias != NULL});
        take_step(&job, rows, sums);
    }
}

void NT_VARIANT(nt_cpu_recurrence_backward)(const nt_call *call) {
    const nt_recurrence_job job = nt_recurrence_job_of(call, true);
    const int64_t hidden = job.hidden, width = NT_GATES_OF(job.kind) * hidden;
    real *gradients = job.dfrom_hidden ? job.dfrom_hidden : job.from_input;
    copy_state(&job);
    for (int64_t turn = 0; turn < job.steps; turn++) {
        const nt_step_rows rows = nt_rows_at_turn(&job, turn);
        if (rows.count == 0) continue;
        take_step(&job, rows, NULL);
        nt_cpu_gemm(&(nt_gemm){.dtype = NT_REAL,
                               .m = rows.count,
                               .n = hidden,
                               .k = width,
                               .a = {gradients + rows.first * width, width, 1},
                               .b = {(void *)job.weight, hidden, 1},
                               .c = job.last[0],
                               .c_pitch = hidden,
                               .accumulate = true});
    }
}

#ifdef NT_BUILDING_BASELINE
static size_t workspace_bytes(const nt_call *call) {
    const nt_recurrence_job job = nt_recurrence_job_of(call, false);
    return (size_t)((job.hidden + job.batch) * NT_GATES_OF(job.kind) * job.hidden) *
           nt_dtype_size(call->in->dtype);
}
#endif

NT_CPU_KERNEL(recurrence, NT_FLOAT_VARIANT, call->in->dtype, .workspace_bytes = workspace_bytes)
NT_CPU_KERNEL(recurrence_backward, NT_FLOAT_VARIANT, call->in->dtype)

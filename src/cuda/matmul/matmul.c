/* Turns a call into a job, and hands that to the choice of kernel. */
#include "dispatch/attrs/matmul.h"
#include "base/compiler.h"
#include "base/system.h"
#include "cuda/matmul/matmul.h"
#include "cuda/runtime/teams.h"
#include "cuda/runtime/tensor_map.h"

static bool is_aligned(uintptr_t address, int64_t stride, size_t item_bytes) {
    return (address | (uintptr_t)stride * item_bytes) % 16 == 0;
}

/* `k_dim` is the dimension of `array` that is summed over, and `other_dim` its neighbour. */
static nt_matmul_operand operand_of(const nt_array *array, int k_dim, int other_dim,
                                    nt_operand_form *form) {
    const int64_t k = array->shape[k_dim], extent = array->shape[other_dim];
    const int64_t along_k = array->strides[k_dim], across = array->strides[other_dim];
    const size_t item_bytes = nt_dtype_size(array->dtype);
    const int64_t batch_stride = array->ndim == 3 && array->shape[0] > 1 ? array->strides[0] : 0;
    /* The same test as nt_matrix_of's, but a vector counts as k-major whenever it can. */
    form->k_major = (k == 1 || along_k == 1) && (extent == 1 || across >= k) &&
                    !(k == 1 && extent > 1 && across == 1);
    const int64_t lines = form->k_major ? extent : k, length = form->k_major ? k : extent;
    const int64_t pitch = lines == 1 ? nt_round_up(length, 16) : form->k_major ? across : along_k;
    form->aligned = is_aligned((uintptr_t)array->data, pitch | batch_stride, item_bytes);
    form->same_matrix = batch_stride == 0;
    return (nt_matmul_operand){array->data, pitch, batch_stride};
}

static bool results_are_aligned(const nt_matmul_job *job) {
    const nt_matmul_shape *shape = &job->shape;
    const uintptr_t addresses = (uintptr_t)job->bias | (uintptr_t)job->out;
    return is_aligned(addresses, shape->n, nt_dtype_size(shape->result_dtype)) &&
           (!shape->has_epilogue ||
            job->epilogue.vector >= nt_packet_elements(shape->result_dtype));
}

static nt_matmul_scale scale_of(const nt_array *array) {
    return (nt_matmul_scale){array->data, nt_array_count(array) > 1};
}

static void read_scales(nt_matmul_job *job) {
    const nt_array *in = job->call->in;
    if (nt_dtype_size(in->dtype) > 1 || !nt_array_present(&in[NT_MATMUL_A_SCALE])) return;
    job->a_scale = scale_of(&in[NT_MATMUL_A_SCALE]);
    job->b_scale = scale_of(&in[NT_MATMUL_B_SCALE]);
    job->shape.scaling =
        job->a_scale.stride || job->b_scale.stride ? NT_SCALED_BY_LINE : NT_SCALED_WHOLE;
}

/* The kernel reads both pairs in one way, and copies neither. */
static bool read_second_pair(nt_matmul_job *job) {
    const nt_array *in = job->call->in;
    const nt_operand_form a = job->shape.a, b = job->shape.b;
    nt_operand_form c, d;
    job->c = operand_of(&in[NT_MATMUL_C], 1, 0, &c);
    job->d = operand_of(&in[NT_MATMUL_D], 0, 1, &d);
    job->shape.second_k = in[NT_MATMUL_C].shape[1];
    return a.aligned && b.aligned && c.aligned && d.aligned && a.k_major == c.k_major &&
           b.k_major == d.k_major;
}

bool nt_matmul_job_of(const nt_call *call, nt_matmul_job *job) {
    const nt_array *a = call->prologue.expr ? call->prologue.in : call->in,
                   *b = &call->in[NT_MATMUL_B];
    const nt_expr *epilogue = call->epilogue.expr;
    const bool has_bias = call->in_count > 2 && nt_array_present(&call->in[2]);
    const nt_matmul_attrs *attrs = call->attrs;
    const int last = a->ndim - 1, b_last = b->ndim - 1;
    *job = (nt_matmul_job){.call = call,
                           .device = nt_cuda_device_of(call),
                           .bias = has_bias ? call->in[2].data : NULL,
                           .out = call->out->data};
    if (epilogue) nt_prepare_epilogue(&job->epilogue, &call->epilogue, call->out);
    nt_matmul_shape *shape = &job->shape;
    shape->batch = a->ndim == 3 ? a->shape[0] : 1;
    shape->m = a->shape[last - 1];
    shape->n = b->shape[b_last];
    shape->k = a->shape[last];
    shape->dtype = a->dtype;
    shape->b_dtype = b->dtype;
    shape->result_dtype = call->out->dtype;
    shape->tf32 = a->dtype == NT_FLOAT32 && attrs->tf32;
    shape->promotes = nt_dtype_is_float8(a->dtype) && !attrs->fast_sums;
    shape->has_bias = has_bias;
    shape->has_epilogue = epilogue != NULL;
    shape->sums_a = call->prologue.expr != NULL;
    shape->aligned_out = results_are_aligned(job);
    job->a = operand_of(a, last, last - 1, &shape->a);
    job->b = operand_of(b, b_last - 1, b_last, &shape->b);
    read_scales(job);
    if (call->in_count > NT_MATMUL_D && nt_dtype_is_half(a->dtype) &&
        nt_array_present(&call->in[NT_MATMUL_D]))
        job->has_second_pair_alike = read_second_pair(job);
    if (a->ndim < b->ndim || a->ndim < call->out->ndim) {
        shape->groups = b->ndim == 3 ? NT_GROUPS_OF_ROWS : NT_GROUPS_OF_K;
        shape->batch = call->in[NT_MATMUL_ENDS].shape[0];
    }
    return job->device != NULL;
}

static size_t workspace_bytes(const nt_call *call) {
    nt_matmul_job job;
    return nt_matmul_job_of(call, &job) ? nt_matmul_workspace(&job) : 0;
}

static void run(const nt_call *call) {
    nt_matmul_job job;
    if (nt_matmul_job_of(call, &job)) nt_matmul_run_best(&job);
}

nt_fit nt_fit_of_sparing(const nt_array *matrix) {
    const bool repays =
        nt_dtype_size(matrix->dtype) == 2 && matrix->ndim == 2 &&
        nt_array_count(matrix) >= nt_env_integer("NOVATORCH_EPILOGUE_FROM", 1 << 22);
    return repays ? NT_RUNS_FASTER : NT_RUNS_SLOWER;
}

/* Idle warps can sum the rows of a transposed 16-bit matrix, as the TMA brings its tiles. */
static nt_fit fit_of_prologue(const nt_call *call) {
    const nt_cuda_device *device = nt_cuda_device_of(call);
    const nt_expr *expr = call->prologue.expr;
    const nt_array *a = call->prologue.in, *sums = &call->prologue.out[expr->result_count - 1];
    if (!device || !device->has_wgmma || !nt_cuda_has_tensor_maps() || call->epilogue.expr ||
        expr->node_count != 1 || expr->result_count != 2 || a->ndim != 2 ||
        !nt_dtype_is_half(a->dtype))
        return NT_CANNOT_RUN;
    const int64_t m = a->shape[0], k = a->shape[1];
    const bool runs = m >= 2 && k >= 2 && a->strides[0] == 1 && a->strides[1] == m &&
                      sums->strides[0] == 1 && sums->strides[1] == 0 &&
                      nt_max64(nt_max64(m, k), call->out->shape[1]) <= 1 << 30;
    return runs ? nt_fit_of_sparing(a) : NT_CANNOT_RUN;
}

static nt_fit fit(const nt_call *call) {
    const nt_expr *expr = call->epilogue.expr;
    if (call->prologue.expr) return fit_of_prologue(call);
    if (!expr) return NT_RUNS_FASTER;
    if (!nt_dtype_is_float(call->out->dtype)) return NT_CANNOT_RUN;
    nt_cuda_stage stage;
    nt_prepare_epilogue(&stage, &call->epilogue, call->out);
    const int packet = nt_packet_elements(call->out->dtype);
    const bool has_packets = call->out->shape[call->out->ndim - 1] % packet == 0;
    /* Casts, as of weights' gradients, are cheaper in one batch than as one more kernel each. */
    return nt_worse_fit(nt_fit_of_stage(&stage, has_packets ? packet : 1, NT_STAGE_OPERANDS),
                        nt_expr_is_cast(expr) ? NT_RUNS_SLOWER : nt_fit_of_sparing(call->out));
}

static nt_fit fit_of_sum(const nt_call *call) {
    nt_matmul_job job;
    nt_matmul_config config = {.candidate = nt_hopper_candidates};
    if (!nt_matmul_job_of(call, &job) || !job.has_second_pair_alike ||
        job.shape.k + job.shape.second_k > 1 << 29 || !config.candidate->configure(&job, &config))
        return NT_CANNOT_RUN;
    return nt_worse_fit(fit(call), nt_fit_of_sparing(call->out));
}

const nt_kernel nt_cuda_matmul_sum = {
    .run = run, .workspace_bytes = workspace_bytes, .fit = fit_of_sum};
const nt_kernel nt_cuda_matmul = {.run = run, .workspace_bytes = workspace_bytes, .fit = fit};
const nt_kernel nt_cuda_grouped_matmul = {.run = run, .workspace_bytes = workspace_bytes};
const nt_kernel nt_cuda_scaled_matmul = {
    .run = run, .workspace_bytes = workspace_bytes, .fit = fit};

/* A float32 convolution with one tap is a matmul of its pixels, whose kernels and libraries are
 * faster than those of convolutions. In 16 bits the convolution's own are as fast, and fuse more.
 */
#include "cuda/conv/conv.h"
#include "dispatch/attrs/matmul.h"

typedef struct {
    int64_t shapes[3][2], strides[3][2];
    nt_array arrays[4]; /* a, b, the bias and the result */
    nt_matmul_attrs attrs;
    nt_call call;
} matmul;

/* Operand `index` is a row-major [rows, columns], or its transpose. */
static nt_array matrix(matmul *m, int index, void *data, int rows, int columns, bool transposes) {
    m->shapes[index][transposes] = rows, m->shapes[index][!transposes] = columns;
    m->strides[index][transposes] = columns, m->strides[index][!transposes] = 1;
    return (nt_array){data, m->shapes[index], m->strides[index], 2, NT_FLOAT32, false};
}

static void describe(const nt_conv_job *job, matmul *m) {
    const nt_conv *conv = &job->conv;
    const int pixels = conv->y_pixels, channels = conv->shape.channels,
              filters = conv->shape.filters;
    if (conv->shape.pass == NT_CONV_FORWARD) {
        m->arrays[0] = matrix(m, 0, conv->x, pixels, channels, false);
        m->arrays[1] = matrix(m, 1, conv->w, filters, channels, true);
        m->arrays[3] = matrix(m, 2, conv->y, pixels, filters, false);
    } else if (conv->shape.pass == NT_CONV_TRANSPOSED) {
        m->arrays[0] = matrix(m, 0, conv->y, pixels, filters, false);
        m->arrays[1] = matrix(m, 1, conv->w, filters, channels, false);
        m->arrays[3] = matrix(m, 2, conv->x, pixels, channels, false);
    } else {
        m->arrays[0] = matrix(m, 0, conv->y, pixels, filters, true);
        m->arrays[1] = matrix(m, 1, conv->x, pixels, channels, false);
        m->arrays[3] = matrix(m, 2, conv->w, filters, channels, false);
    }
    m->attrs = (nt_matmul_attrs){.tf32 = conv->shape.tf32};
    m->arrays[2] = conv->bias ? job->call->in[2] : (nt_array){0};
    m->call = *job->call;
    m->call.attrs = &m->attrs;
    m->call.in = m->arrays, m->call.in_count = 3;
    m->call.out = m->arrays + 3, m->call.epilogue = (nt_stage){0};
}

static bool accepts(const nt_conv_job *job, size_t *workspace_bytes) {
    const nt_conv_shape *shape = &job->conv.shape;
    bool fits = shape->dtype == NT_FLOAT32 && shape->groups == 1 && job->conv.taps == 1 &&
                !job->call->epilogue.expr;
    for (const nt_conv_axis *axis = shape->axes; axis < shape->axes + NT_CONV_AXES; axis++)
        fits &= axis->stride == 1 && axis->padding == 0 && axis->x == axis->y;
    if (!fits) return false;
    matmul m;
    describe(job, &m);
    *workspace_bytes = nt_cuda_matmul.workspace_bytes(&m.call);
    return true;
}

static bool run(const nt_conv_job *job) {
    matmul m;
    describe(job, &m);
    nt_cuda_matmul.run(&m.call);
    return true;
}

const nt_conv_candidate nt_conv_matmul = {"matmul", accepts, run, NULL};

/* A matmul on the GPU, and the candidates that can compute one. */
#ifndef NT_CUDA_MATMUL_MATMUL_H
#define NT_CUDA_MATMUL_MATMUL_H

#include "cuda/matmul/matmul_args.h"
#include "cuda/pointwise/stage.h"

typedef struct {
    bool k_major;     /* see matmul_args.h */
    bool aligned;     /* each line starts on 16 bytes */
    bool same_matrix; /* one matrix serves the whole batch */
} nt_operand_form;

/* All that a configuration depends on. It is compared as bytes, so it has no padding. */
typedef struct {
    int64_t batch, m, n, k;
    int64_t second_k; /* of c d in nt_op_matmul_sum, which only Hopper's kernels do; else 0 */
    nt_dtype dtype, b_dtype, result_dtype; /* the first is that of a; b's has the same size */
    nt_operand_form a, b;
    bool tf32; /* only ever with float32 */
    bool has_bias, has_epilogue;
    bool aligned_out; /* the bias and each row of the result are whole runs of 16 aligned bytes */
    uint8_t scaling;  /* see matmul_args.h */
    bool promotes;    /* sums of float8 must keep a float's accuracy */
    bool sums_a;      /* a prologue sums the rows of a, which only Hopper's kernels do */
    uint8_t groups;   /* see matmul_args.h; `batch` is their number, and m or k their total */
    uint8_t unused[6];
} nt_matmul_shape;

typedef struct {
    const nt_call *call;
    const nt_cuda_device *device;
    nt_matmul_shape shape;
    nt_matmul_operand a, b, c, d;
    nt_matmul_scale a_scale, b_scale;
    const void *bias;
    void *out;
    bool has_second_pair_alike; /* c and d lie as a and b do, and all four are aligned */
    nt_cuda_stage epilogue;     /* only if the shape has one */
} nt_matmul_job;

/* From a call of any op of dispatch/attrs/matmul.h that multiplies. False on error. */
bool nt_matmul_job_of(const nt_call *call, nt_matmul_job *job);
/* Whether sparing a pass over this matrix is worth the compiling of another matmul kernel. */
nt_fit nt_fit_of_sparing(const nt_array *matrix);

/* What is done to an operand that a kernel cannot read where it lies: a copy in the workspace. */
typedef enum { NT_PACK_NONE, NT_PACK_ALIGNED, NT_PACK_K_MAJOR } nt_packing;

/* How one of our kernels goes about a matmul. Times are estimates, in clocks. */
typedef struct {
    int rows, columns, depth; /* of a tile, and of one step through k */
    int cluster;              /* blocks that take a tile together */
    int resident;             /* blocks that an SM needs to reach the speed below */
    bool persistent;          /* a block takes many items */
    double step_clocks, item_clocks;
    nt_packing pack_a, pack_b;
} nt_tiling;

typedef struct nt_matmul_candidate nt_matmul_candidate;

typedef struct {
    const nt_matmul_candidate *candidate;
    double clocks;
    size_t workspace_bytes;
    /* The rest is for our own kernels, whose arguments have the same names. */
    nt_tiling tiling;
    int64_t split_depth;
    uint32_t splits, single_item_clusters, band;
} nt_matmul_config;

struct nt_matmul_candidate {
    const char *name; /* the family, then "_" and the variant if there are several */
    /* Completes a configuration that names this candidate, or returns false if it cannot do the
     * job. It compiles and loads nothing, and reads only the shape and the device. */
    bool (*configure)(const nt_matmul_job *job, nt_matmul_config *config);
    /* False, with no error and nothing done, if a library turns out not to do it. */
    bool (*run)(const nt_matmul_job *job, const nt_matmul_config *config);
    /* Only for a library, which is slow to load: loads it, and tells whether it is there. */
    bool (*load)(void);
    const void *variant; /* the family's own description */
};

/* Each list ends with a candidate that has no name. */
extern const nt_matmul_candidate nt_hopper_candidates[], nt_mma_candidates[], nt_simt_candidates[],
    nt_cublaslt_candidates[], nt_cutlass_candidates[];

/* The first is enough for whichever candidate the second runs. */
size_t nt_matmul_workspace(const nt_matmul_job *job);
void nt_matmul_run_best(const nt_matmul_job *job);

#endif

/* The argument of the kernel in nms.cu. Those of regions.cu take nt_regions_arguments. */
#ifndef NT_CUDA_BOXES_BOXES_ARGS_H
#define NT_CUDA_BOXES_BOXES_ARGS_H

#define NT_BOX_THREADS 256

typedef struct {
    const void *boxes;
    const int64_t *groups;
    bool *suppressed; /* by a box of an earlier chunk; all false at the start */
    bool *kept;
    int64_t count, first; /* of all boxes; the first of this launch's chunk */
    double threshold;
} nt_nms_arguments;

#endif

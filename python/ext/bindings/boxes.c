/* Bindings for object detection, which novatorch.vision.ops offers. */
#include "bindings.h"

BINDING(INTERNAL, "nms(Tensor boxes, Tensor scores, Tensor? groups, float threshold) -> Tensor",
        "The indices of the boxes that no better one of their group overlaps, best first.",
        nt_nms(TENSOR(0), TENSOR(1), TENSOR(2), FLOAT(3)))
BINDING(INTERNAL,
        "roi_align(Tensor input, Tensor rois, int rows, int columns, float scale, "
        "int sampling_ratio, bool aligned) -> Tensor",
        "The mean of bilinear samples in each bin of each region.",
        nt_roi_align(TENSOR(0), TENSOR(1),
                     &(nt_roi_options){INT(2), INT(3), FLOAT(4), INT(5), BOOL(6)}))
BINDING(INTERNAL,
        "roi_pool(Tensor input, Tensor rois, int rows, int columns, float scale) -> Tensor",
        "The greatest pixel in each bin of each region.",
        nt_roi_pool(TENSOR(0), TENSOR(1),
                    &(nt_roi_options){.rows = INT(2), .columns = INT(3), .scale = FLOAT(4)}))

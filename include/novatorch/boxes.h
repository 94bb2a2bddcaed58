/* Ops of object detection. A box is its left, top, right and bottom. Results repeat bit for bit. */
#ifndef NOVATORCH_BOXES_H
#define NOVATORCH_BOXES_H

#include "novatorch/tensor.h"

/* Non-maximum suppression of float boxes [count, 4]: the int64 indices, by falling score, of those
 * whose intersection over union with every better box that is kept is at most `threshold`. Boxes
 * of different `groups` leave each other alone; that is [count] or NULL. It waits for the device.
 */
NT_API nt_tensor *nt_nms(nt_tensor *boxes, nt_tensor *scores, nt_tensor *groups, double threshold);

typedef struct {
    int64_t rows, columns;  /* of the bins that each box is divided into */
    double scale;           /* of x's pixels to those that the boxes are given in */
    int64_t sampling_ratio; /* nt_roi_align: samples along a bin's side; if 0, one for each pixel */
    bool aligned;           /* nt_roi_align: the centre of a pixel is at 0.5, and not at 0 */
} nt_roi_options;

/* x is a float [batch, channels, height, width]. A row of `rois` [count, 5] is the number of an
 * image and then a box. The result is [count, channels, rows, columns], and holds the mean of
 * bilinear samples in each bin, or the maximum of its pixels. Only x has a gradient. */
NT_API nt_tensor *nt_roi_align(nt_tensor *x, nt_tensor *rois, const nt_roi_options *options);
NT_API nt_tensor *nt_roi_pool(nt_tensor *x, nt_tensor *rois, const nt_roi_options *options);

#endif

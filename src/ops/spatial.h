/* What the ops of novatorch/spatial.h share. */
#ifndef NT_OPS_SPATIAL_H
#define NT_OPS_SPATIAL_H

#include "dispatch/attrs/spatial.h"
#include "ops/ops.h"

#define NT_MAX_AXIS_LENGTH (1 << 29) /* so that sums of a few lengths fit in int32_t */

/* The packed format that x's strides are closest to. */
nt_memory_format nt_nearest_format(const nt_tensor *x);

static inline nt_tensor *nt_packed_as(nt_tensor *x, nt_memory_format format) {
    return nt_is_contiguous(x, format) ? x : nt_clone(x, format);
}

/* Sets `outer`, `inner` and `rank` for an op on x's last `rank` dimensions, and makes each axis
 * adaptive with as many outputs as inputs. False, with an error, if x does not suit. */
bool nt_describe_axes(nt_spatial_attrs *attrs, const char *op, const nt_tensor *x, int rank);

/* False, with an error, if the dimension before x's last `rank` is empty. A batch may be. */
bool nt_has_channels(const char *op, const nt_tensor *x, int rank);

/* Axis `a` of the real ones. */
static inline nt_axis *nt_real_axis(nt_spatial_attrs *attrs, int a) {
    return &attrs->axes[NT_MAX_AXES - attrs->rank + a];
}

/* Item `a` of a list that has one for every axis, one for all, or none to mean `fallback`. False,
 * with an error, for another length or a value outside [least, NT_MAX_AXIS_LENGTH]. */
typedef struct {
    const char *op, *name;
    nt_ints values;
    int64_t least, fallback;
} nt_axis_setting;

bool nt_read_setting(nt_axis_setting setting, int rank, int a, int32_t *value);

static inline nt_memory_format nt_format_of_axes(const nt_spatial_attrs *attrs) {
    return attrs->inner > 1 ? NT_CHANNELS_LAST : NT_CONTIGUOUS_FORMAT;
}

/* For nt_op.to_channels_last. */
bool nt_axes_to_channels_last(void *attrs, const nt_layout *image);

/* Fills results[0] with the layout of y, or with `backward` of dx. */
bool nt_infer_spatial(nt_invocation *call, bool backward);

/* nt_op_resample on a float x of any strides. Autocast treats interpolation as PyTorch does. */
nt_tensor *nt_resample(const char *op, nt_tensor *x, const nt_spatial_attrs *attrs,
                       bool interpolates);

/* False, with an error, unless x is a float tensor, or with `pixels` a uint8 one. */
bool nt_takes_floats(const char *op, const nt_tensor *x, bool pixels);

#endif

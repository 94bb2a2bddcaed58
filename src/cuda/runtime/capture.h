/* Launches that are collected once and then issued many times, as one CUDA graph.
 *
 * Unlike CUDA's own stream capture, collecting does not involve the driver, so other threads may
 * meanwhile wait for the device or free memory. */
#ifndef NT_CUDA_RUNTIME_CAPTURE_H
#define NT_CUDA_RUNTIME_CAPTURE_H

#include "cuda/runtime/function.h"

/* False if this thread is not collecting. It copies the arguments. */
bool nt_capture_takes(const nt_stream_work *work);

/* The device interface's functions of these names. */
nt_capture *nt_capture_begin(void);
void nt_capture_end(void);
void nt_capture_launch(nt_capture *capture, const nt_stream *stream);

#endif

// The stand-in runs one kernel at a time, so there is nothing to wait for.
#pragma once

NT_DEVICE void follow_previous_kernel() {}
NT_DEVICE void allow_next_kernel() {}
NT_DEVICE void await_previous_kernel() {}

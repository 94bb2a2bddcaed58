/* A check on values that needs no wait. */
#ifndef NT_DISPATCH_ATTRS_ASSERTION_H
#define NT_DISPATCH_ATTRS_ASSERTION_H

#include "dispatch/kernel.h"

/* in: a 0-d bool. If it is false, the call's name is the message of an NT_ERROR_RUNTIME, which a
 * GPU reports at the next wait. */
NT_DECLARE_OP(assertion);

#endif

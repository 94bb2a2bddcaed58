/* Facts about the machine and its user. */
#ifndef NT_BASE_HOST_H
#define NT_BASE_HOST_H

#include "base/files.h"

/* Whether a graphics or compute card of this PCI vendor is plugged in, with or without a driver. */
bool nt_host_has_card(unsigned vendor);

/* Where the user's programs keep what they can make again. False if the user has no such place. */
bool nt_user_cache_folder(char path[NT_PATH_BYTES]);

#endif

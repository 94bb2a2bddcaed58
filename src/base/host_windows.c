#include "base/host.h"

#include "base/wide_text.h"

#include <string.h>

#include "base/system.h"

bool nt_host_has_card(unsigned vendor) {
    char mark[16];
    snprintf(mark, sizeof mark, "VEN_%04X", vendor);
    DISPLAY_DEVICEA adapter = {.cb = sizeof adapter};
    for (DWORD i = 0; EnumDisplayDevicesA(NULL, i, &adapter, 0); i++)
        if (strstr(adapter.DeviceID, mark)) return true;
    return false;
}

bool nt_user_cache_folder(char path[NT_PATH_BYTES]) {
    const char *folder = nt_env("LOCALAPPDATA");
    return folder && snprintf(path, NT_PATH_BYTES, "%s", folder) < NT_PATH_BYTES;
}

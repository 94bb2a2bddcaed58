/* What exit.c needs of Windows. */
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

static HANDLE witness;
static void (*listener)(unsigned status);

static DWORD WINAPI never_run(void *unused) { return unused != NULL; }

/* ExitProcess ends all other threads with its own status, and then runs each DLL's exit handlers.
 */
static void read_status(void) {
    DWORD status;
    if (GetExitCodeThread(witness, &status) && status != STILL_ACTIVE) listener(status);
}

bool call_with_exit_status(void (*function)(unsigned status)) {
    listener = function;
    witness = CreateThread(NULL, 0, never_run, NULL, CREATE_SUSPENDED, NULL);
    return witness && atexit(read_status) == 0;
}

void write_to_handle(int64_t handle, const char *text) {
    WriteFile((HANDLE)(intptr_t)handle, text, (DWORD)strlen(text), &(DWORD){0}, NULL);
}

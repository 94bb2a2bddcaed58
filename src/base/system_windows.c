/* Threads, time, memory and libraries on Windows. */
#include "base/system.h"

#include "base/wide_text.h"

#include <bcrypt.h>
#include <malloc.h>
#include <math.h>
#include <process.h>
#include <stdlib.h>
#include <string.h>

#include "base/platform.h"

unsigned nt_fork_generation(void) { return 0; }

static DWORD exit_slot;
static atomic_bool process_is_ending;

static void note_process_end(void) { process_is_ending = true; }

/* Windows also calls it as the process ends, when other threads have been killed in their locks. */
static void NTAPI end_thread(void *unused) {
    if (!process_is_ending) nt_thread_is_ending(unused);
}

static void watch_process(void) {
    exit_slot = FlsAlloc(end_thread);
    atexit(note_process_end);
}

void nt_watch_this_thread(void) {
    static nt_once once;
    nt_run_once(&once, watch_process);
    FlsSetValue(exit_slot, &exit_slot);
}

void nt_yield(void) { SwitchToThread(); }

struct nt_thread {
    HANDLE handle;
    void (*function)(void *argument);
    void *argument;
};

static unsigned __stdcall thread_main(void *argument) {
    const nt_thread *thread = argument;
    thread->function(thread->argument);
    return 0;
}

nt_thread *nt_thread_start(void (*function)(void *argument), void *argument) {
    const unsigned stack_bytes = 8U << 20; /* as on Linux; the default is an eighth of it */
    nt_thread *thread = malloc(sizeof *thread);
    if (!thread) return NULL;
    thread->function = function;
    thread->argument = argument;
    thread->handle = (HANDLE)_beginthreadex(NULL, stack_bytes, thread_main, thread,
                                            STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    if (thread->handle) return thread;
    free(thread);
    return NULL;
}

void nt_thread_join(nt_thread *thread) {
    if (!thread) return;
    WaitForSingleObject(thread->handle, INFINITE);
    CloseHandle(thread->handle);
    free(thread);
}

int nt_process_id(void) { return (int)GetCurrentProcessId(); }

double nt_seconds(void) {
    LARGE_INTEGER ticks, ticks_per_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&ticks_per_second);
    return (double)ticks.QuadPart / (double)ticks_per_second.QuadPart;
}

/* Sleep alone wakes at the system's next tick, which is up to 16 ms away. A wait for the GPU would
 * lose that much. */
void nt_sleep(double seconds) {
    const DWORD high_resolution = 2; /* older headers lack CREATE_WAITABLE_TIMER_HIGH_RESOLUTION */
    HANDLE timer = CreateWaitableTimerExW(NULL, NULL, high_resolution, TIMER_ALL_ACCESS);
    const LARGE_INTEGER from_now = {.QuadPart = -(LONGLONG)ceil(1e7 * seconds)};
    if (timer && seconds > 0 && SetWaitableTimer(timer, &from_now, 0, NULL, NULL, FALSE))
        WaitForSingleObject(timer, INFINITE);
    else Sleep(seconds > 0 ? (DWORD)ceil(1e3 * seconds) : 0);
    if (timer) CloseHandle(timer);
}

uint64_t nt_entropy(void) {
    uint64_t bits;
    if (BCryptGenRandom(NULL, (UCHAR *)&bits, sizeof bits, BCRYPT_USE_SYSTEM_PREFERRED_RNG) == 0)
        return bits;
    return (uint64_t)(nt_seconds() * 1e9) * 0x9E3779B97F4A7C15U + GetCurrentProcessId();
}

int nt_usable_cores(void) {
    DWORD_PTR allowed = 0, present = 0;
    GetProcessAffinityMask(GetCurrentProcess(), &allowed, &present);
    if (allowed == present) return (int)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
    int cores = 0;
    for (; allowed; allowed >>= 1) cores += (int)(allowed & 1);
    return cores < 1 ? 1 : cores;
}

void nt_host_memory(size_t *available_bytes, size_t *total_bytes) {
    MEMORYSTATUSEX status = {.dwLength = sizeof status};
    GlobalMemoryStatusEx(&status);
    *available_bytes = (size_t)status.ullAvailPhys;
    *total_bytes = (size_t)status.ullTotalPhys;
}

void *nt_aligned_new(size_t bytes) { return _aligned_malloc(bytes ? bytes : 1, 64); }

void nt_aligned_free(void *memory) { _aligned_free(memory); }

/* Callers keep what nt_env returns, so each value's UTF-8 is made once and never freed. */
typedef struct kept_text {
    struct kept_text *next;
    char text[];
} kept_text;

/* Not _wgetenv: each C runtime keeps its own copy of the environment, and Python's may not be ours.
 * NULL if it is unset or empty. Free it. */
static wchar_t *wide_variable(const wchar_t *name) {
    const DWORD room = GetEnvironmentVariableW(name, NULL, 0);
    wchar_t *value = room > 1 ? calloc(room, sizeof *value) : NULL;
    if (value && GetEnvironmentVariableW(name, value, room) < room) return value;
    free(value);
    return NULL;
}

const char *nt_env(const char *name) {
    static nt_mutex mutex;
    static kept_text *first;
    wchar_t *value = wide_variable(nt_widen(name).str);
    const int bytes = value ? nt_utf8_of_wide(value, NULL, 0) : 0;
    kept_text *made = bytes ? malloc(sizeof *made + (size_t)bytes) : NULL;
    if (made) nt_utf8_of_wide(value, made->text, bytes);
    free(value);
    if (!made) return NULL;
    nt_lock(&mutex);
    kept_text *kept = first;
    while (kept && strcmp(kept->text, made->text) != 0) kept = kept->next;
    if (kept) {
        free(made);
    } else {
        made->next = first;
        kept = first = made;
    }
    nt_unlock(&mutex);
    return kept->text;
}

static _Thread_local char library_problem[512];

void *nt_library_open(const char *path) {
    nt_wide full = nt_widen(path);
    /* Given a path, what the library needs is looked for beside it, which takes a full path. */
    const bool has_folder = strpbrk(path, "/\\") != NULL;
    if (has_folder) GetFullPathNameW(nt_widen(path).str, NT_PATH_BYTES, full.str, NULL);
    HMODULE library =
        LoadLibraryExW(full.str, NULL, has_folder ? LOAD_WITH_ALTERED_SEARCH_PATH : 0);
    if (library) return library;
    const DWORD code = GetLastError();
    char reason[256] = "";
    FormatMessageA(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, NULL, code, 0,
                   reason, sizeof reason, NULL);
    snprintf(library_problem, sizeof library_problem, "%.250s: %.*s", path,
             (int)strcspn(reason, ".\r\n"), reason);
    return NULL;
}

/* Not AddDllDirectory, which a library's plain call of LoadLibrary does not heed. */
void nt_library_folder_add(const char *folder) {
    nt_wide full;
    const DWORD length = GetFullPathNameW(nt_widen(folder).str, NT_PATH_BYTES, full.str, NULL);
    if (length == 0 || length >= NT_PATH_BYTES) return;
    wchar_t *before = wide_variable(L"PATH");
    wchar_t *after = calloc(length + 2 + (before ? wcslen(before) : 0), sizeof *after);
    if (after) {
        wcscpy(after, full.str);
        if (before) wcscat(wcscat(after, L";"), before);
        SetEnvironmentVariableW(L"PATH", after);
    }
    free(before);
    free(after);
}

const char *nt_library_problem(void) { return library_problem; }

nt_symbol nt_library_symbol(void *library, const char *name) {
    return (nt_symbol)GetProcAddress(library, name);
}

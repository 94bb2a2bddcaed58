#include "cuda/runtime/launch.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/map.h"
#include "base/system.h"
#include "cuda/runtime/autotune.h"
#include "cuda/runtime/backlog.h"
#include "cuda/runtime/capture.h"

#define PRELUDE "#include \"cuda/device/prelude.cuh\"\n"
#define SHORT_KEY_BYTES 1024

/* Where a kernel comes from: a file, a whole text, or a function that writes it. By address. */
typedef struct {
    const char *entry, *file, *text;
    void (*write)(nt_text *source, const void *key);
} origin;

/* With its origin, what tells a kernel from all others: the defines, or the generator's key. */
typedef struct {
    const void *data;
    size_t bytes;
} variant;

static nt_mutex lock;
static nt_map functions[NT_MAX_GPUS]; /* by origin and variant, end to end */

const nt_cuda_device *nt_cuda_device_of(const nt_call *call) {
    const nt_card *card = nt_card_for_kernels(call->device.index);
    return card ? &card->facts : NULL;
}

/* The defines follow the prelude, so that they cannot clash with its names. */
static void write_source(nt_text *text, nt_text *label, const origin *from, variant which) {
    nt_text_printf(text, "%s", from->text ? from->text : PRELUDE);
    nt_text_printf(label, "%s", from->entry);
    if (from->write) from->write(text, which.data);
    if (!from->file) return;
    const nt_define *defines = which.data;
    nt_text_printf(label, " (%s", from->file);
    for (size_t i = 0; i < which.bytes / sizeof *defines; i++) {
        nt_text_printf(text, "#define %s %" PRId64 "\n", defines[i].name, defines[i].value);
        nt_text_printf(label, " %s=%" PRId64, defines[i].name, defines[i].value);
    }
    nt_text_printf(label, ")");
    nt_text_printf(text, "#include \"cuda/%s\"\n", from->file);
}

/* A user's text is compiled at once, since it may well be wrong. */
static nt_cuda_function *build(int index, const origin *from, variant which) {
    const nt_card *card = nt_card_for_kernels(index);
    if (!card) return NULL;
    nt_text text = {0}, label = {0};
    write_source(&text, &label, from, which);
    nt_cuda_function *function = nt_failed() ? NULL : nt_allocate(1, sizeof *function);
    if (function) {
        function->card = card;
        function->entry = from->entry;
        nt_blocking_begin();
        function->module =
            nt_module_of(card, label.str, text.str, !from->text && nt_backlog_is_open());
        if (function->module && (from->text || nt_function_is_compiled(function)))
            nt_function_load(function);
        nt_blocking_end();
    }
    nt_text_free(&text);
    nt_text_free(&label);
    if (!nt_failed()) return function;
    free(function);
    return NULL;
}

/* Another thread may have built the same kernel meanwhile. */
static nt_cuda_function *remember(nt_map *known, const void *key, size_t key_bytes,
                                  nt_cuda_function *built) {
    if (!built) return NULL;
    nt_lock(&lock);
    nt_cuda_function *function = nt_map_get(known, key, key_bytes);
    if (!function && nt_map_put(known, key, key_bytes, built)) function = built;
    nt_unlock(&lock);
    if (function != built) free(built);
    return function;
}

static nt_cuda_function *find_or_build(int index, const origin *from, variant which) {
    if (nt_failed()) return NULL;
    char short_key[SHORT_KEY_BYTES];
    const size_t key_bytes = sizeof *from + which.bytes;
    char *key = key_bytes <= sizeof short_key ? short_key : nt_allocate(key_bytes, 1);
    if (!key) return NULL;
    memcpy(key, from, sizeof *from);
    if (which.bytes) memcpy(key + sizeof *from, which.data, which.bytes);

    nt_lock(&lock);
    nt_cuda_function *function = nt_map_get(&functions[index], key, key_bytes);
    nt_unlock(&lock);
    if (!function)
        function = remember(&functions[index], key, key_bytes, build(index, from, which));
    if (key != short_key) free(key);
    return function;
}

nt_cuda_function *nt_cuda_kernel(const nt_call *call, const char *file, const char *entry,
                                 nt_defines defines) {
    return find_or_build(call->device.index, &(origin){.entry = entry, .file = file},
                         (variant){defines.items, (size_t)defines.count * sizeof(nt_define)});
}

nt_cuda_function *nt_cuda_generated(const nt_call *call, const char *entry,
                                    void (*write)(nt_text *source, const void *key),
                                    const void *key, size_t key_bytes) {
    return find_or_build(call->device.index, &(origin){.entry = entry, .write = write},
                         (variant){key, key_bytes});
}

nt_cuda_function *nt_cuda_standalone(int index, const char *text, const char *entry) {
    return find_or_build(index, &(origin){.entry = entry, .text = text}, (variant){0});
}

static bool allows_dependent_launch;

static void read_switch(void) {
    allows_dependent_launch = nt_env_integer("NOVATORCH_EARLY_LAUNCH", 1) != 0;
}

_Thread_local bool nt_cuda_rehearses;

void nt_cuda_launch(const nt_call *call, nt_cuda_function *function, nt_cuda_grid grid,
                    const void *arguments, size_t argument_bytes) {
    static nt_once once;
    nt_run_once(&once, read_switch);
    if (!function || nt_cuda_rehearses) return;
    grid.is_dependent &= allows_dependent_launch && function->card->facts.sm >= 90;
    const nt_stream_work work = {call->name, call->stream,      function,
                                 grid,       (void *)arguments, argument_bytes};
    if (!nt_capture_takes(&work)) nt_backlog_issue(&work);
}

void nt_cuda_zero(const nt_call *call, void *memory, size_t bytes) {
    if (bytes && !nt_cuda_rehearses)
        nt_backlog_issue(
            &(nt_stream_work){call->name, call->stream, .memory = memory, .bytes = bytes});
}

/* An entry is the file DIGEST-TARGET-nvrtcVERSION.kernel: the image, then a hash of it. It appears
 * by a rename, and its time of modification is that of its last use. An exported entry lacks the
 * version, since the machine that reads it has no NVRTC to ask. */
#include "cuda/runtime/cache.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/host.h"
#include "base/map.h"
#include "base/object.h"
#include "base/system.h"
#include "cuda/runtime/driver.h"
#include "novatorch/cuda.h"

#define SUFFIX ".kernel"
#define VERSION_MARK "-nvrtc"
#define DIGEST_DIGITS 32
#define NAME_BYTES 128
#define LARGEST_ENTRY_BYTES ((size_t)1 << 28)
#define DAY_SECONDS 86400.0
/* A half-written file as old as this has lost its writer. */
#define ABANDONED_SECONDS 3600.0

typedef enum { HITS, MISSES, EVICTIONS, COUNTER_COUNT } counter;

/* A total is the size of a file, to which any process can append a byte at any time. */
static const char *const counter_files[COUNTER_COUNT] = {"hits.count", "misses.count",
                                                         "evictions.count"};

static struct {
    char folder[NT_PATH_BYTES]; /* empty if there is none */
    char exported[NT_PATH_BYTES];
    atomic_bool is_bundle;
    int64_t max_entries, max_bytes, max_days;
    atomic_llong counts[COUNTER_COUNT];
    nt_mutex trimming;
    int64_t entries, bytes; /* at the last trim, plus what this process has stored since */
} cache;

typedef struct {
    char str[NT_PATH_BYTES + NAME_BYTES];
} file_path;

typedef struct {
    char name[NAME_BYTES];
    int64_t bytes;
    double used;
} entry;

typedef struct {
    entry *items;
    size_t count, capacity;
    int64_t bytes;
} listing;

static int64_t limit(const char *variable, int64_t usual) {
    const int64_t value = nt_env_integer(variable, usual);
    return value < 0 ? usual : value;
}

static void configure(void) {
    char user[NT_PATH_BYTES];
    const char *chosen = nt_env("NOVATORCH_CACHE_DIR");
    int length = 0;
    if (chosen) length = snprintf(cache.folder, NT_PATH_BYTES, "%s/kernels", chosen);
    else if (nt_user_cache_folder(user))
        length = snprintf(cache.folder, NT_PATH_BYTES, "%s/novatorch/kernels", user);
    if (length >= NT_PATH_BYTES) cache.folder[0] = '\0';
    cache.max_entries = limit("NOVATORCH_CACHE_MAX_ENTRIES", 10000);
    cache.max_bytes = limit("NOVATORCH_CACHE_MAX_BYTES", (int64_t)1 << 30);
    cache.max_days = limit("NOVATORCH_CACHE_MAX_DAYS", 90);
}

static bool has_folder(void) {
    static nt_once once;
    nt_run_once(&once, configure);
    return cache.folder[0] != '\0';
}

const char *nt_cache_folder(void) { return has_folder() ? cache.folder : NULL; }

bool nt_use_kernels(const char *folder) {
    if (nt_failed() || !folder || strlen(folder) >= NT_PATH_BYTES ||
        !nt_file_status_of(folder).is_folder)
        return false;
    if (nt_driver_was_sought())
        return nt_fail(NT_ERROR_RUNTIME, "use_kernels: call it before anything looks for a GPU");
    memcpy(cache.exported, folder, strlen(folder) + 1);
    return true;
}

const char *nt_cache_exported_folder(void) {
    const char *named = nt_env("NOVATORCH_KERNELS");
    return named ? named : cache.exported[0] ? cache.exported : NULL;
}

static file_path path_in(const char *folder, const char *name) {
    file_path path;
    snprintf(path.str, sizeof path.str, "%s/%s", folder, name);
    return path;
}

int nt_cache_processors_for(const nt_target *target, int own) {
    const char *exported = nt_nvrtc_problem() ? nt_cache_exported_folder() : NULL;
    for (int count = own; exported && count > 0; count--) {
        char name[NAME_BYTES];
        snprintf(name, sizeof name, "%s-%d.card", target->name, count);
        if (!nt_file_status_of(path_in(exported, name).str).exists) continue;
        cache.is_bundle = true;
        return count;
    }
    return own;
}

bool nt_cache_is_bundle(void) { return cache.is_bundle; }

/* `version` is 0 for an exported entry. */
static file_path entry_path(const char *folder, nt_digest digest, const nt_target *target,
                            int version) {
    char mark[32] = "", name[NAME_BYTES];
    if (version)
        snprintf(mark, sizeof mark, VERSION_MARK "%d.%d", version / 1000, version % 1000 / 10);
    snprintf(name, sizeof name, "%016" PRIx64 "%016" PRIx64 "-%s%s" SUFFIX, digest.words[0],
             digest.words[1], target->name, mark);
    return path_in(folder, name);
}

static void count(counter which) {
    atomic_fetch_add(&cache.counts[which], 1);
    if (!has_folder()) return;
    FILE *file = nt_open_file(path_in(cache.folder, counter_files[which]).str, NT_FILE_APPEND);
    if (!file) return;
    fputc('.', file);
    fclose(file);
}

/* Covers the digest too, so that a sound file under another's name is refused. */
static uint64_t checksum(const char *path, nt_image image) {
    return nt_hash(image.data, image.bytes, nt_hash(strrchr(path, '/') + 1, DIGEST_DIGITS, 0));
}

static nt_image read_entry(const char *path) {
    nt_saved_error earlier;
    nt_error_set_aside(&earlier);
    nt_image image = {0};
    image.data = nt_read_file(path, LARGEST_ENTRY_BYTES, &image.bytes);
    nt_error_put_back(&earlier);
    uint64_t stored;
    if (image.data && image.bytes > sizeof stored) {
        image.bytes -= sizeof stored;
        memcpy(&stored, image.data + image.bytes, sizeof stored);
        if (stored == checksum(path, image)) return image;
    }
    free(image.data);
    return (nt_image){0};
}

static bool write_entry(const char *path, nt_image image) {
    const uint64_t sum = checksum(path, image);
    nt_writer *writer = nt_writer_open(path);
    if (!writer) return false;
    nt_writer_put(writer, image.data, image.bytes);
    nt_writer_put(writer, &sum, sizeof sum);
    return nt_writer_close(writer, false);
}

/* Anything that is not named like an entry is somebody else's, and stays. */
static void visit_file(const char *name, void *context) {
    listing *list = context;
    const char *suffix = strstr(name, SUFFIX);
    if (!suffix || !strstr(name, VERSION_MARK) || strlen(name) >= NAME_BYTES ||
        strspn(name, "0123456789abcdef") != DIGEST_DIGITS)
        return;
    const file_path path = path_in(cache.folder, name);
    const nt_file_status status = nt_file_status_of(path.str);
    if (!status.exists) return;
    if (strcmp(suffix, SUFFIX) != 0) {
        if (nt_calendar_seconds() - status.modified > ABANDONED_SECONDS) nt_remove_file(path.str);
    } else if (nt_reserve(&list->items, &list->capacity, list->count + 1, sizeof(entry))) {
        entry *item = &list->items[list->count++];
        *item = (entry){.bytes = status.bytes, .used = status.modified};
        memcpy(item->name, name, strlen(name) + 1);
        list->bytes += status.bytes;
    }
}

static int by_last_use(const void *a, const void *b) {
    const double first = ((const entry *)a)->used, second = ((const entry *)b)->used;
    return (first > second) - (first < second);
}

/* The least recently used first. Free `items`. */
static listing list_entries(void) {
    listing list = {0};
    if (has_folder()) nt_list_folder(cache.folder, visit_file, &list);
    if (list.count) qsort(list.items, list.count, sizeof(entry), by_last_use);
    return list;
}

static bool is_over(int64_t entries, int64_t bytes) {
    return cache.entries > entries || cache.bytes > bytes;
}

/* A full cache gives up a tenth more than it must, so that the next store need not list it. */
static void trim(void) {
    const listing list = list_entries();
    cache.entries = (int64_t)list.count;
    cache.bytes = list.bytes;
    const bool full = is_over(cache.max_entries, cache.max_bytes);
    const double expiry = nt_calendar_seconds() - (double)cache.max_days * DAY_SECONDS;
    for (size_t i = 0; i < list.count; i++) {
        const bool crowded = full && is_over(cache.max_entries - cache.max_entries / 10,
                                             cache.max_bytes - cache.max_bytes / 10);
        if (!crowded && list.items[i].used >= expiry) break;
        if (nt_remove_file(path_in(cache.folder, list.items[i].name).str)) count(EVICTIONS);
        cache.entries--;
        cache.bytes -= list.items[i].bytes;
    }
    free(list.items);
}

static void account_for(nt_image stored) {
    nt_lock(&cache.trimming);
    const bool unlisted = cache.entries == 0;
    cache.entries++;
    cache.bytes += (int64_t)(stored.bytes + sizeof(uint64_t));
    if (unlisted || is_over(cache.max_entries, cache.max_bytes)) trim();
    nt_unlock(&cache.trimming);
}

nt_image nt_cache_find(nt_digest digest, const nt_target *target) {
    const char *exported = nt_cache_exported_folder();
    nt_image image = {0};
    if (exported) image = read_entry(entry_path(exported, digest, target, 0).str);
    if (!image.data && has_folder() && nt_nvrtc_version()) {
        const file_path path = entry_path(cache.folder, digest, target, nt_nvrtc_version());
        image = read_entry(path.str);
        if (image.data) nt_touch_file(path.str);
    }
    if (image.data) count(HITS);
    return image;
}

void nt_cache_store(nt_digest digest, const nt_target *target, nt_image image) {
    nt_saved_error earlier;
    nt_error_set_aside(&earlier);
    if (has_folder() && nt_make_folders(cache.folder) &&
        write_entry(entry_path(cache.folder, digest, target, nt_nvrtc_version()).str, image))
        account_for(image);
    count(MISSES);
    nt_error_put_back(&earlier);
}

static int64_t total(counter which) {
    if (!has_folder()) return 0;
    const nt_file_status status =
        nt_file_status_of(path_in(cache.folder, counter_files[which]).str);
    return status.exists ? status.bytes : 0;
}

nt_cache_stats nt_kernel_cache_stats(void) {
    const listing list = list_entries();
    free(list.items);
    return (nt_cache_stats){
        .folder = nt_cache_folder(),
        .entries = (int64_t)list.count,
        .bytes = list.bytes,
        .max_entries = cache.max_entries,
        .max_bytes = cache.max_bytes,
        .max_days = cache.max_days,
        .process = {cache.counts[HITS], cache.counts[MISSES], cache.counts[EVICTIONS]},
        .total = {total(HITS), total(MISSES), total(EVICTIONS)},
    };
}

static void remove_choice(const char *name, void *folder) {
    nt_remove_file(path_in(folder, name).str);
}

int64_t nt_kernel_cache_clear(void) {
    if (nt_failed() || !has_folder()) return 0;
    const listing list = list_entries();
    int64_t removed = 0;
    for (size_t i = 0; i < list.count; i++) {
        const file_path path = path_in(cache.folder, list.items[i].name);
        if (nt_remove_file(path.str)) removed++;
        else if (nt_file_status_of(path.str).exists)
            nt_fail(NT_ERROR_IO, "cannot remove %s; check the folder's permissions", path.str);
    }
    free(list.items);
    for (int which = 0; which < COUNTER_COUNT; which++)
        nt_remove_file(path_in(cache.folder, counter_files[which]).str);
    file_path choices = path_in(cache.folder, NT_CACHE_CHOICES);
    nt_list_folder(choices.str, remove_choice, choices.str);
    return removed;
}

static bool export_entry(const entry *item, const char *folder) {
    const nt_image image = read_entry(path_in(cache.folder, item->name).str);
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%.*s" SUFFIX, (int)(strstr(item->name, VERSION_MARK) - item->name),
             item->name);
    const bool written = image.data && write_entry(path_in(folder, name).str, image);
    free(image.data);
    return written;
}

int64_t nt_kernel_cache_export(const char *folder) {
    if (nt_failed()) return 0;
    const listing list = list_entries();
    int64_t exported = 0;
    if (list.count == 0)
        nt_fail(NT_ERROR_RUNTIME, "export: the kernel cache is empty; first run the program on a "
                                  "GPU of the kind that is to use the kernels");
    else if (!folder || !folder[0] || strlen(folder) >= NT_PATH_BYTES)
        nt_fail(NT_ERROR_VALUE, "export: the folder's name is empty or too long");
    else nt_make_folders(folder);
    /* Where several versions of NVRTC made a kernel, the one used last overwrites the others. */
    for (size_t i = 0; i < list.count && !nt_failed(); i++)
        exported += export_entry(&list.items[i], folder);
    free(list.items);
    return nt_failed() ? 0 : exported;
}

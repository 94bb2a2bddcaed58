/* Bindings for devices, streams, events, memory and settings. novatorch.cuda builds on them. */
#include "bindings.h"

#include "novatorch/cuda.h"

static PyObject *parse_device(const char *text) {
    const nt_device device = nt_device_parse(text);
    if (nt_failed()) return NULL;
    return Py_BuildValue("si", nt_device_text((nt_device){device.type, -1}).str, device.index);
}

static PyObject *describe(nt_device device) {
    const nt_device_properties p = nt_device_describe(device);
    return Py_BuildValue("Niiinn", from_text(p.name), p.major, p.minor, p.processors,
                         (Py_ssize_t)p.total_bytes, (Py_ssize_t)p.l2_bytes);
}

static PyObject *memory_stats(nt_device device) {
    const nt_memory_stats s = nt_memory_stats_of(device);
    return from_ints(NT_INTS((int64_t)s.allocated_bytes, (int64_t)s.peak_allocated_bytes,
                             (int64_t)s.reserved_bytes, (int64_t)s.peak_reserved_bytes,
                             (int64_t)s.allocations, (int64_t)s.segments, (int64_t)s.retries,
                             (int64_t)s.failures));
}

static PyObject *memory_info(nt_device device) {
    size_t free_bytes = 0, total_bytes = 0;
    nt_memory_info(device, &free_bytes, &total_bytes);
    return from_ints(NT_INTS((int64_t)free_bytes, (int64_t)total_bytes));
}

static nt_flag flag_named(const char *name) {
    return (nt_flag)choose(
        "flag", "name", name,
        "deterministic matmul_tf32 conv_tf32 conv_benchmark cudnn autotune_at_once");
}

BINDING(INTERNAL, "_parse_device(str text) -> tuple[str, int]", "The type and the index.",
        parse_device(TEXT(0)))
BINDING(FUNCTION, "get_default_device() -> device", "Where this thread's factories put tensors.",
        nt_default_device())
ACTION(FUNCTION, "set_default_device(device? device)",
       "Sets where this thread's factories put tensors. None stands for the CPU.",
       nt_set_default_device(GIVEN(0) ? DEVICE(0) : NT_CPU))
BINDING(INTERNAL, "_best_device() -> device", "The current GPU, or else the CPU.", nt_best_device())
BINDING(INTERNAL, "_cuda_device_count() -> int", "The number of usable GPUs.",
        nt_cuda_device_count())
BINDING(INTERNAL, "_cuda_current_device() -> int", "The thread's GPU.", nt_cuda_current_device())
ACTION(INTERNAL, "_cuda_set_device(int index)", "Sets the thread's GPU.",
       nt_cuda_set_device((int)INT(0)))
BINDING(INTERNAL, "_cuda_can_access_peer(int index, int peer) -> bool",
        "Whether one GPU can reach the other's memory.",
        nt_cuda_can_access_peer((int)INT(0), (int)INT(1)))
BINDING(INTERNAL, "_cuda_problem() -> str | None", "Why a card that is present cannot be used.",
        nt_cuda_problem())
BINDING(INTERNAL, "_cuda_is_initialized() -> bool", "Whether the driver was started.",
        nt_cuda_is_initialized())
BINDING(INTERNAL, "_describe_device(device device) -> tuple[str, int, int, int, int, int]",
        "Name, major, minor, processors, total bytes and L2 bytes.", describe(DEVICE(0)))
ACTION(INTERNAL, "_synchronize(device device)", "Waits for the device.", nt_synchronize(DEVICE(0)))

BINDING(INTERNAL, "_stream_new(device device, int priority) -> object", "A new stream's handle.",
        from_handle(nt_stream_new(DEVICE(0), (int)INT(1)), "Stream"))
BINDING(INTERNAL, "_private_stream_new(device device) -> object",
        "The handle of a new stream that reads only what it has waited for.",
        from_handle(nt_private_stream_new(DEVICE(0), 0), "Stream"))
BINDING(INTERNAL, "_default_stream(device device) -> object", "The default stream's handle.",
        from_handle(nt_default_stream(DEVICE(0)), "Stream"))
BINDING(INTERNAL, "_current_stream(device device) -> object", "The current stream's handle.",
        from_handle(nt_current_stream(DEVICE(0)), "Stream"))
ACTION(INTERNAL, "_set_stream(Stream stream)", "Makes it current.", nt_set_stream(HANDLE(0)))
BINDING(INTERNAL, "_stream_device(Stream stream) -> device", "Its device.",
        nt_stream_device(HANDLE(0)))
BINDING(INTERNAL, "_stream_address(Stream stream) -> int", "The CUstream.",
        PyLong_FromVoidPtr(nt_stream_handle(HANDLE(0))))
BINDING(INTERNAL, "_stream_done(Stream stream) -> bool", "Whether it is idle.",
        nt_stream_done(HANDLE(0)))
ACTION(INTERNAL, "_stream_synchronize(Stream stream)", "Waits for it.",
       nt_stream_synchronize(HANDLE(0)))
ACTION(INTERNAL, "_stream_wait_event(Stream stream, Event event)", "Orders it after the event.",
       nt_stream_wait_event(HANDLE(0), HANDLE(1)))
ACTION(INTERNAL, "_stream_wait_stream(Stream stream, Stream other)", "Orders it after the other.",
       nt_stream_wait_stream(HANDLE(0), HANDLE(1)))
ACTION(METHOD, "record_stream(Tensor input, Stream stream)",
       "Keeps the memory from being reused before `stream` is done with it.",
       nt_record_stream(TENSOR(0), HANDLE(1)))

BINDING(INTERNAL, "_event_new(bool timing) -> object", "A new event's handle.",
        from_handle(nt_event_new(BOOL(0)), "Event"))
ACTION(INTERNAL, "_event_record(Event event, Stream stream)", "Records it.",
       nt_event_record(HANDLE(0), HANDLE(1)))
BINDING(INTERNAL, "_event_done(Event event) -> bool", "Whether it has passed.",
        nt_event_done(HANDLE(0)))
ACTION(INTERNAL, "_event_synchronize(Event event)", "Waits for it.",
       nt_event_synchronize(HANDLE(0)))
BINDING(INTERNAL, "_event_elapsed(Event start, Event end) -> float",
        "Milliseconds between the two.", nt_event_elapsed_ms(HANDLE(0), HANDLE(1)))

BINDING(INTERNAL, "_memory_stats(device device) -> tuple[int, ...]",
        "The members of nt_memory_stats, in order.", memory_stats(DEVICE(0)))
ACTION(INTERNAL, "_reset_peak_memory(device device)", "Starts the peaks afresh.",
       nt_reset_peak_memory(DEVICE(0)))
BINDING(INTERNAL, "_memory_info(device device) -> tuple[int, int]", "The free and the total bytes.",
        memory_info(DEVICE(0)))
ACTION(FUNCTION, "empty_cache()", "Returns every device's unused cached memory to the system.",
       nt_empty_cache())

BINDING(INTERNAL, "_get_flag(str name) -> bool", "A process-wide switch.",
        nt_flag_get(flag_named(TEXT(0))))
ACTION(INTERNAL, "_set_flag(str name, bool on)", "Sets a process-wide switch.",
       nt_flag_set(flag_named(TEXT(0)), BOOL(1)))
BINDING(FUNCTION, "get_num_threads() -> int", "How many threads a CPU op may use.",
        nt_num_threads())
ACTION(FUNCTION, "set_num_threads(int count)", "Sets how many threads a CPU op may use.",
       nt_set_num_threads((int)INT(0)))
BINDING(INTERNAL, "_set_single_threaded(bool on) -> bool",
        "Makes this thread run its CPU ops alone, and returns the old setting.",
        nt_set_single_threaded(BOOL(0)))
ACTION(INTERNAL, "_add_package_folder(str folder)", "Looks there for optional libraries too.",
       nt_add_package_folder(TEXT(0)))

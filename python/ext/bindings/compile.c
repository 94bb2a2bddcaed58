/* Bindings for compiled calls. novatorch.compiler offers them. */
#include "bindings.h"

ACTION(INTERNAL, "compile_begin(object identity)",
       "Starts to record ops. `identity` stands for the code.", nt_compile_begin(OBJECT(0)))
ACTION(INTERNAL, "compile_end()", "Ends the call that compile_begin started.", nt_compile_end())
BINDING(INTERNAL, "compile_resume() -> bool",
        "Whether there is a graph that all ops now join, until compile_end.", nt_compile_resume())
ACTION(INTERNAL, "discard(Tensor input, str? why)",
       "Frees the memory under it or, with None, makes it writable again.",
       nt_discard(TENSOR(0), TEXT(1)))
BINDING(INTERNAL, "compile_report() -> str", "The plans that are remembered, and their kernels.",
        nt_compile_report())
BINDING(INTERNAL, "compile_report_json() -> str",
        "The same as JSON, with the operands of each kernel.", nt_compile_report_json())
ACTION(INTERNAL, "compile_reset()", "Runs what is recorded, and forgets all plans.",
       nt_compile_reset())

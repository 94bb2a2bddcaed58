/* The plans that are remembered, as text for people and as JSON for programs. */
#include "base/json.h"
#include "graph/plan.h"
#include "novatorch/compile.h"

static void write_text(nt_text *text, const nt_plan *plan, int number) {
    const nt_graph *graph = &plan->graph;
    nt_text_printf(text, "plan %d: %d ops in %d kernels on %s; runs: %llu; cut because %s\n",
                   number, plan->op_count, graph->step_count,
                   nt_device_text((nt_device){graph->device.type, -1}).str,
                   (unsigned long long)plan->runs, plan->reason);
    for (const nt_step *step = graph->first; step; step = step->next) {
        const nt_operand *out = step->epilogue.expr ? step->epilogue.out : step->out;
        const nt_operand *end = step->operands + step->operand_count;
        while (out < end && !out->layout.dtype) out++;
        nt_text_printf(text, "  %s", nt_parts_of(step));
        if (out < end)
            nt_text_printf(text, " -> %s %s", nt_dtype_name(out->layout.dtype),
                           nt_ints_text(nt_layout_shape(&out->layout)).str);
        nt_text_printf(text, "\n");
    }
}

static void write_operands(nt_text *text, const char *key, const char *names,
                           const nt_operand *operands, int count) {
    nt_text_printf(text, ",\"%s\":[", key);
    for (int i = 0, written = 0; i < count; i++) {
        const nt_operand *operand = &operands[i];
        nt_operand_name name;
        if (!operand->buffer || !nt_name_of_operand(names, i, &name)) continue;
        nt_text_printf(text,
                       "%s{\"name\":\"%.*s\",\"buffer\":%d,\"dtype\":\"%s\",\"shape\":%s,"
                       "\"strides\":%s}",
                       written++ ? "," : "", name.length, name.text, operand->buffer->index,
                       nt_dtype_name(operand->layout.dtype),
                       nt_ints_text(nt_layout_shape(&operand->layout)).str,
                       nt_ints_text(nt_layout_strides(&operand->layout)).str);
    }
    nt_text_printf(text, "]");
}

static void write_stage(nt_text *text, const char *key, const nt_step_stage *stage) {
    if (!stage->expr) return;
    nt_text_printf(text, ",\"%s\":{\"nodes\":%d", key, stage->expr->node_count);
    write_operands(text, "inputs", "input...", stage->in, stage->expr->input_count);
    write_operands(text, "outputs", "result...", stage->out, stage->expr->result_count);
    nt_text_printf(text, "}");
}

static void write_json(nt_text *text, const nt_plan *plan, int number) {
    nt_text_printf(text, "%s{\"ops\":%d,\"runs\":%llu,\"steps\":[", number > 1 ? "," : "",
                   plan->op_count, (unsigned long long)plan->runs);
    for (const nt_step *step = plan->graph.first; step; step = step->next) {
        nt_text_printf(text, "%s{\"op\":\"%s\",\"parts\":", step->previous ? "," : "",
                       step->op->name);
        nt_json_add_string(text, nt_parts_of(step));
        write_operands(text, "inputs", step->op->inputs, step->in, step->in_count);
        write_operands(text, "outputs", step->op->outputs, step->out, step->out_count);
        write_stage(text, "prologue", &step->prologue);
        write_stage(text, "epilogue", &step->epilogue);
        nt_text_printf(text, "}");
    }
    nt_text_printf(text, "]}");
}

const char *nt_compile_report(void) {
    nt_text text = {0};
    nt_describe_plans(&text, write_text);
    return nt_text_into_scope(&text);
}

const char *nt_compile_report_json(void) {
    nt_text text = {0};
    nt_text_printf(&text, "[");
    nt_describe_plans(&text, write_json);
    nt_text_printf(&text, "]");
    return nt_text_into_scope(&text);
}

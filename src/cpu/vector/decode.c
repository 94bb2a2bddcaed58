/* The embedding of a decoding step, and the two ends of its mixture of experts. */
#include "dispatch/attrs/decode.h"

#include "cpu/variant.h"
#include "cpu/vector/real.h"

#ifdef NT_BUILDING_FLOAT32
#define RUN 256

static const float *part_of_row(const nt_array *table, int64_t index, int64_t start, int64_t count,
                                float *buffer) {
    const int64_t row = nt_max64(nt_min64(index, table->shape[0] - 1), 0);
    return nt_read_run(table->data, table->dtype, row * table->shape[1] + start, count, buffer);
}

void NT_VARIANT(nt_cpu_decode_embed)(const nt_call *call) {
    const nt_batch_token *tokens = call->in[NT_EMBED_TOKENS].data;
    const nt_sample_outcome *outcomes = call->in[NT_EMBED_OUTCOMES].data;
    const nt_array *positions = &call->in[NT_EMBED_POSITION_TABLE];
    const float scale = ((const nt_decode_embed_attrs *)call->attrs)->scale;
    const int64_t width = call->out->shape[1];
    for (int64_t row = 0; row < call->out->shape[0]; row++) {
        const int32_t id =
            tokens[row].id < 0 ? outcomes[-1 - tokens[row].id].token : tokens[row].id;
        for (int64_t start = 0; start < width; start += RUN) {
            const int64_t count = nt_min64(RUN, width - start);
            float x[RUN], buffer[RUN];
            const float *values = part_of_row(&call->in[NT_EMBED_TABLE], id, start, count, buffer);
            for (int64_t i = 0; i < count; i++) x[i] = scale * values[i];
            if (nt_array_present(positions)) {
                values = part_of_row(positions, tokens[row].position, start, count, buffer);
                for (int64_t i = 0; i < count; i++) x[i] += values[i];
            }
            nt_write_run(call->out->data, call->out->dtype, row * width + start, count, x);
        }
    }
}

void NT_VARIANT(nt_cpu_decode_route)(const nt_call *call) {
    const int64_t width = call->in->shape[1], chosen = call->out->shape[1];
    const bool normalize = ((const nt_decode_route_attrs *)call->attrs)->normalize;
    for (int64_t row = 0; row < call->in->shape[0]; row++) {
        const float *logits = (const float *)call->in->data + row * width;
        int32_t *experts = (int32_t *)call->out[0].data + row * chosen;
        float *shares = (float *)call->out[1].data + row * chosen, total = 0;
        nt_candidate last = {INFINITY, -1};
        for (int64_t choice = 0; choice < chosen; choice++) {
            nt_candidate best = {-INFINITY, 0};
            for (int32_t i = 0; i < width; i++)
                if (nt_comes_after((nt_candidate){logits[i], i}, last))
                    best = nt_better_candidate(best, (nt_candidate){logits[i], i});
            last = best;
            experts[choice] = best.token;
            shares[choice] = expf(best.score - logits[experts[0]]);
            if (normalize) total += shares[choice];
        }
        for (int64_t i = 0; !normalize && i < width; i++)
            total += expf(logits[i] - logits[experts[0]]);
        for (int64_t choice = 0; choice < chosen; choice++) shares[choice] /= total;
    }
}

void NT_VARIANT(nt_cpu_decode_combine)(const nt_call *call) {
    const int64_t width = call->out->shape[1], chosen = call->in[1].shape[1];
    const float *results = call->in[0].data, *shares = call->in[1].data;
    for (int64_t at = 0; at < call->in[0].shape[0]; at++) {
        float *y = (float *)call->out->data + at / chosen * width;
        NT_VECTOR_LOOP
        for (int64_t i = 0; i < width; i++) y[i] += shares[at] * results[at * width + i];
    }
}

NT_CPU_FLOAT32_KERNEL(decode_embed)
NT_CPU_FLOAT32_KERNEL(decode_route)
NT_CPU_FLOAT32_KERNEL(decode_combine)
#endif

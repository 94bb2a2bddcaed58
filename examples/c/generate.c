/* Continues a prompt of token ids with a pretrained model, greedily.
 *
 *     generate FOLDER COUNT TOKEN...
 *
 * FOLDER holds config.json and model.safetensors. For GPT-2, "Hello, world" is 15496 11 995. */
#include <stdio.h>
#include <stdlib.h>

#include <novatorch/novatorch.h>

static int64_t whole_number(const char *text) {
    char *end;
    const int64_t number = strtoll(text, &end, 10);
    if (end == text || *end) nt_fail(NT_ERROR_VALUE, "'%s' is not a whole number", text);
    return number;
}

int main(int argc, char **argv) {
    if (argc < 4) {
        fprintf(stderr, "usage: generate FOLDER COUNT TOKEN...\n");
        return 2;
    }
    const nt_scope scope = nt_scope_begin();
    const int length = argc - 3;
    int64_t *ids = nt_scope_alloc((size_t)length, sizeof *ids);
    for (int i = 0; ids && i < length; i++) ids[i] = whole_number(argv[3 + i]);
    const nt_generation_options options = {.max_new_tokens = whole_number(argv[2])};

    nt_decoder *model = nt_llm_load(argv[1], (nt_options){.device = nt_best_device()});
    nt_generation *generation = nt_generation_new(model, &(nt_ints){ids, length}, 1, &options);
    for (int64_t token; nt_generation_next(generation, &token); fflush(stdout))
        printf("%lld ", (long long)token);
    printf("\n");
    nt_scope_end(scope);

    if (nt_failed()) fprintf(stderr, "generate: %s\n", nt_error_message());
    return nt_failed();
}

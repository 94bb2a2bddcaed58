/* JSON, and a model's config.json on top of it. What parses must be a sound tree whose strings
 * survive being written and read again. */
#include "base/json.h"
#include "scratch.h"

static const char *const seeds[] = {
    "{\"a\": [1, -2.5e-3, true, false, null, {\"b\": []}], \"\": 9223372036854775808}",
    "\xef\xbb\xbf[\"\\u00e9\\ud83d\\ude00\\n\\/\\\\\", 0.1E+400, -0]\r\n",
    "[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[{\"k\":{}}]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]",
    ("{\"model_type\":\"gpt2\",\"n_embd\":8,\"n_head\":2,\"n_layer\":2147483647,\"n_inner\":null,"
     "\"activation_function\":\"gelu_new\",\"layer_norm_epsilon\":1e-5}"),
    ("{\"model_type\":\"llama\",\"vocab_size\":9,\"hidden_size\":8,\"num_attention_heads\":2,"
     "\"num_hidden_layers\":1,\"intermediate_size\":4,\"head_dim\":4,\"rope_scaling\":{"
     "\"rope_type\":\"llama3\",\"factor\":8,\"low_freq_factor\":1,\"high_freq_factor\":4.0,"
     "\"original_max_position_embeddings\":64}}"),
};

static void check_round_trip(const char *string) {
    nt_text text = {0};
    nt_json_add_string(&text, string);
    nt_json_document again = nt_json_parse(text.str, text.length, "again");
    CHECK(nt_json_is(again.root, NT_JSON_STRING) && strcmp(again.root->string, string) == 0);
    nt_json_free(&again);
    nt_text_free(&text);
}

static void check_tree(const nt_json *value, int depth) {
    if (value->kind == NT_JSON_STRING) check_round_trip(value->string);
    int count = 0;
    NT_JSON_EACH(item, value) {
        CHECK(depth < NT_JSON_MAX_DEPTH && item + item->span <= value + value->span);
        CHECK((value->kind == NT_JSON_OBJECT) == (item->key != NULL));
        if (item->key) CHECK(nt_json_member(value, item->key));
        check_tree(item, depth + 1);
        count++;
    }
    CHECK(count == value->count);
}

static void try_input(const char *data, size_t bytes) {
    nt_json_document document = nt_json_parse(data, bytes, "input");
    CHECK(document.root ? !nt_failed() : nt_error() == NT_ERROR_FORMAT);
    if (document.root) check_tree(document.root, 0);
    if (nt_json_member(document.root, "model_type") &&
        write_file(scratch_path("config.json").str, data, bytes))
        nt_read_llm_config(scratch_folder);
    nt_json_free(&document);
}

#include "fuzz.h"

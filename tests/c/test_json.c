#include <stdlib.h>

#include "base/compiler.h"
#include "base/json.h"
#include "check.h"

static nt_json_document parse(const char *text) {
    return nt_json_parse(text, strlen(text), "sample");
}

static void reads_every_kind_of_value(void) {
    nt_json_document document =
        parse("\xef\xbb\xbf{ \"list\": [1, [2, 3], -2.5e-1],\r\n \"on\": true, \"none\": null, "
              "\"big\": 9223372036854775807, \"bigger\": 9223372036854775808, \"empty\": {} }\n");
    const nt_json *root = document.root, *list = nt_json_member(root, "list");
    if (!CHECK(nt_json_is(list, NT_JSON_ARRAY))) return;
    int items = 0;
    const nt_json *last = list;
    NT_JSON_EACH(item, list) {
        items++;
        last = item;
    }
    CHECK(items == 3 && list->count == 3 && root->count == 6);
    CHECK(last->kind == NT_JSON_REAL && last->real == -0.25);
    CHECK(nt_json_member(root, "on")->boolean);
    CHECK(nt_json_is(nt_json_member(root, "none"), NT_JSON_NULL));
    CHECK(nt_json_member(root, "big")->integer == INT64_MAX);
    CHECK(nt_json_member(root, "bigger")->real == 0x1p63);
    CHECK(nt_json_member(root, "empty")->count == 0);
    CHECK(!nt_json_member(root, "absent") && !nt_json_member(list, "on"));
    nt_json_free(&document);
}

static void escapes_become_utf8(void) {
    nt_json_document document = parse("\"\\n\\/\\u00e9\\u20AC\\ud83d\\ude00\"");
    CHECK(document.root &&
          strcmp(document.root->string, "\n/\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80") == 0);
    nt_json_free(&document);
}

static void written_strings_read_back(void) {
    char every_byte[256] = "";
    for (int i = 1; i < 256; i++) every_byte[i - 1] = (char)i;
    nt_text text = {0};
    nt_json_add_string(&text, every_byte);
    nt_json_document document = parse(text.str);
    CHECK(document.root && strcmp(document.root->string, every_byte) == 0);
    nt_json_free(&document);
    nt_text_free(&text);
}

static void mistakes_are_named(void) {
    static const char *const cases[][2] = {
        {"", "ends too early"},          {"[1, 2", "ends too early"},
        {"\"open\\", "unknown escape"},  {"[1,]", "byte 3: expected a value"},
        {"{\"a\" 1}", "expected ':'"},   {"{a: 1}", "expected a string"},
        {"[01]", "expected ','"},        {"[1.]", "expected a digit"},
        {"[1e+]", "expected a digit"},   {"1 2", "more text"},
        {"\"\t\"", "control character"}, {"\"\\u12\"", "unknown escape"},
        {"\"\\ud83dx\"", "surrogate"},   {"\"\\u0000\"", "U+0000"},
    };
    for (int i = 0; i < NT_COUNT_OF(cases); i++) {
        CHECK(!parse(cases[i][0]).root);
        CHECK_ERROR(NT_ERROR_FORMAT, cases[i][1]);
    }
}

static void limits_are_kept(void) {
    char nested[2 * NT_JSON_MAX_DEPTH + 2] = "";
    memset(nested, '[', NT_JSON_MAX_DEPTH + 1);
    memset(nested + NT_JSON_MAX_DEPTH + 1, ']', NT_JSON_MAX_DEPTH);
    nt_json_document deepest = parse(nested + 1);
    CHECK(deepest.root && deepest.root->span == NT_JSON_MAX_DEPTH);
    nt_json_free(&deepest);
    parse(nested);
    CHECK_ERROR(NT_ERROR_FORMAT, "levels of nesting");
    nt_json_parse("", NT_JSON_MAX_BYTES + 1, "sample");
    CHECK_ERROR(NT_ERROR_FORMAT, "over the limit");
}

int main(void) {
    RUN(reads_every_kind_of_value);
    RUN(escapes_become_utf8);
    RUN(written_strings_read_back);
    RUN(mistakes_are_named);
    RUN(limits_are_kept);
    return finish();
}

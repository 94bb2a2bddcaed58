#include "expr/intern.h"

#include <stdlib.h>
#include <string.h>

#include "base/map.h"
#include "base/system.h"
#include "expr/builder.h"

/* Unused expressions stay until the table has this many, or twice as many as are in use, since a
 * program that evaluates a text does so again and again. */
enum { LEAST_KEPT = 512 };

typedef struct entry {
    nt_expr expr;
    struct entry *next;
    nt_expr_key key; /* only as long as its nodes */
} entry;

/* It has a reference to each. */
static struct {
    nt_mutex mutex;
    nt_map by_key;
    entry *first;
    size_t limit;
} table = {.limit = LEAST_KEPT};

static size_t key_bytes(int node_count) {
    return offsetof(nt_expr_key, nodes) + (size_t)node_count * sizeof(nt_expr_node);
}

static void destroy(void *object) {
    nt_expr *expr = object;
    for (int i = 0; i < expr->input_count; i++) {
        nt_derivative *derivative = expr->derivatives[i];
        if (derivative && derivative->expr != expr) nt_release((void *)derivative->expr);
        free(derivative);
    }
    for (nt_compiled_expr *compiled = expr->compiled, *next; compiled; compiled = next) {
        next = compiled->next;
        free(compiled);
    }
    free(expr);
}

static void drop_unused(void) {
    for (entry **link = &table.first, *e; (e = *link);) {
        if (!nt_has_one_reference(e)) {
            link = &e->next;
            continue;
        }
        *link = e->next;
        nt_map_remove(&table.by_key, &e->key, key_bytes(e->expr.node_count));
        nt_release(e);
    }
    table.limit = 2 * table.by_key.count > LEAST_KEPT ? 2 * table.by_key.count : LEAST_KEPT;
}

static entry *add(const nt_expr_key *key, int node_count) {
    if (table.by_key.count >= table.limit) drop_unused();
    entry *e = nt_object_new(offsetof(entry, key) + key_bytes(node_count), destroy);
    if (!e) return NULL;
    memcpy(&e->key, key, key_bytes(node_count));
    e->expr.input_count = key->input_count;
    e->expr.result_count = key->result_count;
    e->expr.node_count = node_count;
    e->expr.nodes = e->key.nodes;
    memcpy(e->expr.results, key->results, sizeof key->results);
    if (!nt_map_put(&table.by_key, key, key_bytes(node_count), e)) {
        nt_release(e);
        return NULL;
    }
    e->next = table.first;
    return table.first = e;
}

const nt_expr *nt_intern(const nt_expr_key *key, int node_count) {
    nt_lock(&table.mutex);
    entry *e = nt_map_get(&table.by_key, key, key_bytes(node_count));
    if (!e) e = add(key, node_count);
    nt_retain(e);
    nt_unlock(&table.mutex);
    return e ? nt_scope_adopt(e) : NULL;
}

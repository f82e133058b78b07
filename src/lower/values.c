/* See passes.h. A walk in program order tracks the current value of each fragment. Where paths meet, it makes a join
 * of the incoming values, but unites them only if something goes on to use that join. */
#include "analysis/access.h"
#include "lower/passes.h"

#include <string.h>

typedef struct value value;
struct value {
    value *parent; /* union-find */
    value *incoming[2];
    bool is_used;
    tw_buffer *storage;
};

typedef struct {
    tw_stmt *stmt;
    tw_buffer *fragment;
    value *value;
} occurrence;

typedef struct {
    tw_ir *ir;
    int buffer_count;
    bool *is_streamed; /* by id: a shared tile that a pipelined loop fills */
    TW_LIST(occurrence) occurrences;
} finder;

static value *root_of(value *v) {
    while (v->parent)
        v = v->parent = v->parent->parent ? v->parent->parent : v->parent;
    return v;
}

static void use(value *v);

static void flow_into(value *join, value *incoming) {
    if (!incoming)
        return;
    if (root_of(incoming) != root_of(join))
        root_of(incoming)->parent = root_of(join);
    use(incoming);
}

static void use(value *v) {
    if (v->is_used)
        return;
    v->is_used = true;
    flow_into(v, v->incoming[0]);
    flow_into(v, v->incoming[1]);
}

static value *join_of(finder *f, value *a, value *b) {
    value *join = TW_NEW(f->ir->context, value);
    *join = (value){.incoming = {a, b}};
    return join;
}

static value **duplicate(finder *f, value **current) {
    return memcpy(TW_NEW_ARRAY(f->ir->context, value *, f->buffer_count), current,
                  (size_t)f->buffer_count * sizeof(value *));
}

static void find_values(finder *f, tw_stmt *block, value **current);

static void find_in_loop(finder *f, tw_stmt *loop, value **current) {
    const int *counts = tw_count_accesses(f->ir, loop->body);
    for (int id = 0; id < f->buffer_count; id++)
        if (counts[id])
            current[id] = join_of(f, current[id], NULL);
    value **after = duplicate(f, current);
    find_values(f, loop->body, after);
    bool runs = loop->op == TW_FOR && tw_prove(f->ir, tw_binary(f->ir, TW_LT, loop->args[0], loop->args[1]));
    for (int id = 0; id < f->buffer_count; id++) {
        if (!counts[id])
            continue;
        current[id]->incoming[1] = after[id];
        if (current[id]->is_used)
            flow_into(current[id], after[id]);
        if (runs)
            current[id] = after[id];
    }
}

static void find_in_leaf(finder *f, tw_stmt *stmt, value **current) {
    tw_accesses accesses = tw_accesses_of(f->ir, stmt);
    int first = f->occurrences.count;
    TW_EACH (access, accesses) {
        tw_buffer *fragment = access->region.buffer;
        bool is_new = fragment->space == TW_FRAGMENT || f->is_streamed[fragment->id];
        for (int i = first; i < f->occurrences.count; i++)
            is_new &= f->occurrences.items[i].fragment != fragment;
        if (!is_new)
            continue;
        if (!current[fragment->id] || tw_overwrites(f->ir, stmt, fragment))
            current[fragment->id] = join_of(f, NULL, NULL);
        use(current[fragment->id]);
        TW_PUSH(f->ir->context, f->occurrences, (occurrence){stmt, fragment, current[fragment->id]});
    }
}

static void find_values(finder *f, tw_stmt *block, value **current) {
    TW_EACH_STMT (stmt, block) {
        if (tw_is_loop(stmt)) {
            find_in_loop(f, stmt, current);
        } else if (stmt->op == TW_IF) {
            value **otherwise = duplicate(f, current);
            find_values(f, stmt->body, current);
            find_values(f, stmt->otherwise, otherwise);
            for (int id = 0; id < f->buffer_count; id++)
                if (current[id] != otherwise[id])
                    current[id] = join_of(f, current[id], otherwise[id]);
        } else {
            find_in_leaf(f, stmt, current);
        }
    }
}

static bool note_streamed(tw_stmt *loop, void *is_streamed) {
    TW_EACH_STMT (stmt, tw_is_loop(loop) && loop->loop.stages > 1 ? loop->body : NULL)
        if (stmt->op == TW_COPY && stmt->regions[0].buffer->space == TW_SHARED &&
            stmt->regions[1].buffer->space == TW_GLOBAL)
            ((bool *)is_streamed)[stmt->regions[0].buffer->id] = true;
    return true;
}

void tw_split_values(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    finder f = {ir, ir->buffers.count, TW_NEW_ARRAY(ir->context, bool, ir->buffers.count)};
    if (compilation->chip->memories[TW_SHARED].name)
        tw_walk(ir->body, note_streamed, f.is_streamed);
    find_values(&f, ir->body, TW_NEW_ARRAY(ir->context, value *, f.buffer_count));
    bool *is_taken = TW_NEW_ARRAY(ir->context, bool, f.buffer_count);
    TW_EACH (each, f.occurrences) {
        tw_buffer *fragment = each->fragment;
        value *root = root_of(each->value);
        if (!root->storage) {
            root->storage =
                is_taken[fragment->id] ? tw_declare_like(ir, fragment, fragment->space, fragment->dtype) : fragment;
            root->storage->layout = fragment->layout;
            is_taken[fragment->id] = true;
        }
        if (root->storage != fragment)
            tw_retarget(ir, each->stmt, fragment, root->storage);
    }
}

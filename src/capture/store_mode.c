/* The 950's atomic mode. It lasts until it is changed, through branches and round loops, so it is a variable, and once
 * the kernel has ended each store to a tensor becomes a choice between its forms. Where only one can apply, there is
 * nothing to choose.
 *
 *     copy C, acc    ->    if mode == 0 { copy C, acc } else { parallel i, j { atomic C[i, j], acc[i, j] } } */
#include "capture/builder.h"

#include "lower/passes.h"

tw_operand tw_build_store_mode(tw_builder *builder, const tw_operand *in) {
    tw_ir *ir = builder->ir;
    int mode =
        in[0].kind == TW_OPERAND_NONE ? 0 : 1 + tw_choice_of(builder, in[0], tw_combine_names(), "an atomic mode");
    if (!builder->store_mode)
        builder->store_mode = tw_new_buffer(ir, "atomic_mode", TW_LOCAL, TW_I32, 0, NULL);
    builder->store_combines |= mode ? 1U << (mode - 1) : 0;
    tw_append_stmts(builder, tw_store(ir, builder->store_mode, NULL, tw_index(ir, mode)));
    return TW_NOTHING;
}

static bool make_atomic(tw_stmt *stmt, void *combine) {
    if (stmt->op == TW_STORE && stmt->regions[0].buffer->space == TW_GLOBAL) {
        stmt->op = TW_ATOMIC;
        stmt->fold.combine = *(int *)combine;
    }
    return true;
}

static tw_stmt *form_of(tw_ir *ir, const tw_stmt *store, int mode) {
    int combine = mode - 1;
    tw_stmt *form = mode && store->op == TW_COPY ? tw_as_parallel(ir, store) : tw_clone_stmt(ir, store);
    if (mode)
        tw_walk(form, make_atomic, &combine);
    return form;
}

static bool is_store(const tw_builder *builder, const tw_stmt *stmt) {
    TW_EACH (store, builder->stores)
        if (*store == stmt)
            return true;
    return false;
}

static bool sets_mode(const tw_builder *builder, const tw_stmt *stmt) {
    return stmt->op == TW_STORE && stmt->regions[0].buffer == builder->store_mode;
}

static bool may_set_mode(const tw_builder *builder, const tw_stmt *stmt) {
    bool sets = sets_mode(builder, stmt);
    for (int i = 0; i < 2; i++)
        TW_EACH_STMT (inner, i ? stmt->otherwise : stmt->body)
            sets |= may_set_mode(builder, inner);
    return sets;
}

/* `mode` is negative where it is known only at run time. */
static void apply(tw_builder *builder, tw_stmt **link, int mode) {
    tw_ir *ir = builder->ir;
    for (; *link; link = &(*link)->next) {
        tw_stmt *stmt = *link;
        ir->here = stmt->position;
        if (sets_mode(builder, stmt)) {
            mode = (int)stmt->args[0]->integer;
        } else if (!is_store(builder, stmt)) {
            int after = may_set_mode(builder, stmt) ? -1 : mode;
            apply(builder, &stmt->body, tw_is_loop(stmt) ? after : mode);
            apply(builder, &stmt->otherwise, mode);
            mode = after;
        } else {
            tw_stmt *forms = form_of(ir, stmt, mode < 0 ? 0 : mode);
            for (int each = 1; each <= TW_COMBINE_COUNT && mode < 0; each++)
                if (builder->store_combines >> (each - 1) & 1)
                    forms = tw_if(ir, tw_equals(ir, tw_load(ir, builder->store_mode, NULL), each),
                                  form_of(ir, stmt, each), forms);
            tw_replace(link, forms);
        }
    }
}

void tw_apply_store_mode(tw_builder *builder) {
    tw_ir *ir = builder->ir;
    if (builder->store_mode) {
        tw_insert(&ir->body, tw_store(ir, builder->store_mode, NULL, tw_index(ir, 0)));
        tw_insert(&ir->body, tw_alloc(ir, builder->store_mode));
        apply(builder, &ir->body, 0);
    }
    builder->store_mode = NULL;
    builder->store_combines = 0;
    builder->stores.count = 0;
}

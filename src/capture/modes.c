/* The 950's sticky modes. One lasts until it is changed, through branches and round loops, so it is a variable, and
 * once the kernel has ended each statement that it affects becomes a choice between its forms. Where only one can
 * apply, there is nothing to choose.
 *
 *     copy C, acc    ->    if mode == 0 { copy C, acc } else { parallel i, j { atomic C[i, j], acc[i, j] } } */
#include "capture/builder.h"

#include "lower/passes.h"

/* The statement as it is under a value of the mode other than 0. */
typedef tw_stmt *former(tw_ir *ir, const tw_stmt *stmt, int value);

static tw_operand set(tw_builder *builder, tw_sticky_mode *mode, const char *name, int value) {
    tw_ir *ir = builder->ir;
    if (!mode->scalar)
        mode->scalar = tw_new_buffer(ir, name, TW_LOCAL, TW_I32, 0, NULL);
    mode->values |= 1U << value;
    tw_append_stmts(builder, tw_store(ir, mode->scalar, NULL, tw_index(ir, value)));
    return TW_NOTHING;
}

tw_operand tw_build_store_mode(tw_builder *builder, const tw_operand *in) {
    return set(builder, &builder->npu.atomic_mode, "atomic_mode",
               in[0].kind == TW_OPERAND_NONE ? 0
                                             : 1 + tw_choice_of(builder, in[0], tw_combine_names(), "an atomic mode"));
}

tw_operand tw_build_hf32_mode(tw_builder *builder, const tw_operand *in) {
    return set(builder, &builder->npu.hf32_mode, "hf32_mode",
               tw_choice_of(builder, in[0], tw_ops[TW_GEMM].attributes[3].values, "an HF32 mode"));
}

static bool make_atomic(tw_stmt *stmt, void *combine) {
    if (stmt->op == TW_STORE && stmt->regions[0].buffer->space == TW_GLOBAL) {
        stmt->op = TW_ATOMIC;
        stmt->fold.combine = *(int *)combine;
    }
    return true;
}

static tw_stmt *atomic_form(tw_ir *ir, const tw_stmt *store, int value) {
    tw_stmt *form = store->op == TW_COPY ? tw_as_parallel(ir, store) : tw_clone_stmt(ir, store);
    tw_walk(form, make_atomic, &(int){value - 1});
    return form;
}

static tw_stmt *rounding_form(tw_ir *ir, const tw_stmt *gemm, int value) {
    tw_stmt *form = tw_clone_stmt(ir, gemm);
    form->gemm.hf32 = value;
    return form;
}

static bool is_subject(const tw_sticky_mode *mode, const tw_stmt *stmt) {
    TW_EACH (subject, mode->subjects)
        if (*subject == stmt)
            return true;
    return false;
}

static bool sets(const tw_sticky_mode *mode, const tw_stmt *stmt) {
    return stmt->op == TW_STORE && stmt->regions[0].buffer == mode->scalar;
}

static bool may_set(const tw_sticky_mode *mode, const tw_stmt *stmt) {
    bool found = sets(mode, stmt);
    for (int i = 0; i < 2; i++)
        TW_EACH_STMT (inner, i ? stmt->otherwise : stmt->body)
            found |= may_set(mode, inner);
    return found;
}

/* `value` is negative where it is known only at run time. */
static void apply(tw_ir *ir, const tw_sticky_mode *mode, former *form, tw_stmt **link, int value) {
    for (; *link; link = &(*link)->next) {
        tw_stmt *stmt = *link;
        ir->here = stmt->position;
        if (sets(mode, stmt)) {
            value = (int)stmt->args[0]->integer;
        } else if (!is_subject(mode, stmt)) {
            int after = may_set(mode, stmt) ? -1 : value;
            apply(ir, mode, form, &stmt->body, tw_is_loop(stmt) ? after : value);
            apply(ir, mode, form, &stmt->otherwise, value);
            value = after;
        } else if (value) {
            tw_stmt *forms = value > 0 ? form(ir, stmt, value) : tw_clone_stmt(ir, stmt);
            for (int each = 1; mode->values >> each && value < 0; each++)
                if (mode->values >> each & 1)
                    forms =
                        tw_if(ir, tw_equals(ir, tw_load(ir, mode->scalar, NULL), each), form(ir, stmt, each), forms);
            tw_replace(link, forms);
        }
    }
}

static void obey(tw_ir *ir, const tw_sticky_mode *mode, former *form) {
    if (!mode->scalar)
        return;
    ir->here = ir->position;
    tw_insert(&ir->body, tw_store(ir, mode->scalar, NULL, tw_index(ir, 0)));
    tw_insert(&ir->body, tw_alloc(ir, mode->scalar));
    apply(ir, mode, form, &ir->body, 0);
}

void tw_apply_modes(tw_builder *builder) {
    obey(builder->ir, &builder->npu.atomic_mode, atomic_form);
    obey(builder->ir, &builder->npu.hf32_mode, rounding_form);
}

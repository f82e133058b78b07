#include "cuda/author.h"

#include "analysis/index.h"
#include "emit/names.h"

#include <string.h>

static const char definitions[] = {
#include "cuda/author.cuh.inc"
};

static bool is_row_major(tw_ir *ir, const tw_buffer *tile) {
    tw_expr *indices[TW_MAX_RANK + 1], *offset = tw_index(ir, 0);
    for (int axis = 0; axis < tile->rank; axis++) {
        indices[axis] = tw_use(ir, tw_new_index(ir, "i", tw_extent(tile, axis)));
        offset = tw_add(ir, tw_times(ir, offset, tw_extent(tile, axis)), indices[axis]);
    }
    indices[tile->rank] = tw_index(ir, 0);
    return tw_prove_equal(ir, tw_buffer_offset(ir, tile, indices), offset);
}

static tw_stmt *lower_extern(const tw_lowering *lowering, const tw_stmt *stmt) {
    tw_ir *ir = lowering->ir;
    tw_stmt *call = tw_call(ir, stmt->text, stmt->arg_count, stmt->args);
    for (int i = 0; i < call->arg_count; i++) {
        const tw_buffer *target = call->args[i]->op == TW_ADDRESS ? call->args[i]->buffer : NULL;
        if (target && target->space == TW_SHARED && !is_row_major(ir, target))
            tw_fail(ir->context, stmt->position,
                    "`%s` is not in row-major order, as a product, TMA or its layout needs, so a pointer cannot walk "
                    "over it\tCopy it to another tile, or to a T.alloc_local array.",
                    target->name);
        if (tw_is_narrow_float(target ? target->dtype : call->args[i]->dtype))
            call->args[i] = tw_primitive(ir, TW_U64, "tw_expose", 1, &stmt->args[i]);
    }
    tw_buffer *result = stmt->regions[0].buffer;
    if (!(lowering->modes[result->id] & TW_READS))
        return call;
    tw_block out = {0};
    tw_expr *value =
        tw_emit_call(ir, &out, "returned", tw_is_narrow_float(result->dtype) ? TW_F32 : result->dtype, call);
    tw_emit(&out, tw_store(ir, result, NULL, value));
    return out.first;
}

static tw_stmt *lower_mma(tw_ir *ir, const tw_stmt *mma) {
    tw_expr *operands[3];
    for (int i = 0; i < 3; i++)
        operands[i] = tw_address(ir, mma->regions[i].buffer, mma->regions[i].start);
    return tw_call(ir, "tw_mma", 3, operands);
}

/* The whole warp takes part, whoever the guard leaves out. */
static tw_stmt *lower_shuffle(tw_ir *ir, const tw_stmt *shuffle) {
    tw_expr *acts = shuffle->guard ? shuffle->guard : tw_bool(ir, true), *operands[2];
    for (int i = 0; i < 2; i++)
        operands[i] = tw_select(ir, acts, shuffle->args[i], tw_constant(ir, shuffle->args[i]->dtype, 0));
    tw_block out = {0};
    tw_expr *value = tw_emit_shuffle(ir, &out, "tw_shuffle", operands[0], operands[1]);
    tw_emit(&out, tw_when(ir, acts, tw_store(ir, shuffle->regions[0].buffer, NULL, value)));
    return out.first;
}

/* A copy that is under way has yet to read what other blocks may now overwrite. */
static tw_stmt *lower_meet(const tw_lowering *lowering, const tw_stmt *meet) {
    tw_ir *ir = lowering->ir;
    if (meet->meet.among != TW_AMONG_ALL)
        tw_fail(ir->context, meet->position, "a GPU has no such kinds of core\tWait for all blocks instead.");
    tw_block out = {0};
    tw_emit(&out, tw_call(ir, "tw_async_commit", 0, NULL));
    tw_emit(&out, tw_call(ir, "tw_async_await<0>", 0, NULL));
    tw_emit(&out, tw_thread_barrier(lowering));
    tw_emit(&out, tw_when(ir, tw_equals(ir, lowering->thread, 0), tw_call(ir, "tw_grid_barrier", 0, NULL)));
    tw_emit(&out, tw_thread_barrier(lowering));
    lowering->compilation->program->is_cooperative = true;
    return out.first;
}

tw_stmt *tw_lower_by_hand(tw_ir *ir, tw_stmt *stmt, void *lowering) {
    if (stmt->op == TW_FOR && stmt->loop.vector)
        return tw_move_vectors(ir, stmt);
    if (stmt->op == TW_SHUFFLE)
        return lower_shuffle(ir, stmt);
    if (stmt->op != TW_MEET && stmt->op != TW_MMA && stmt->op != TW_EXTERN)
        return stmt;
    return tw_when(ir, stmt->guard ? stmt->guard : tw_bool(ir, true),
                   stmt->op == TW_MEET  ? lower_meet(lowering, stmt)
                   : stmt->op == TW_MMA ? lower_mma(ir, stmt)
                                        : lower_extern(lowering, stmt));
}

/* TileLang's own headers bring these. */
static const char *includes_for(tw_context *context, const char *source) {
    static const struct {
        const char *header, *names[6];
    } headers[] = {{"cuda_fp16.h", {"half", "half2", "__half", "__half2", "__half2float", "__float2half"}},
                   {"cuda_bf16.h", {"nv_bfloat16", "nv_bfloat162", "__nv_bfloat16", "__nv_bfloat162"}}};
    tw_text text = {context};
    for (int i = 0; i < TW_COUNT(headers); i++) {
        bool is_used = false;
        for (int j = 0; j < TW_COUNT(headers[i].names) && headers[i].names[j]; j++)
            is_used |= tw_has_identifier(source, headers[i].names[j]);
        if (is_used)
            tw_appendf(&text, "#ifndef TW_SIMULATOR\n#include <%s>\n#endif\n", headers[i].header);
    }
    return tw_string(&text);
}

const char *tw_author_text(tw_printer *printer, const tw_ir *ir) {
    return tw_add_appendix(
        printer, definitions,
        ir->source ? tw_format(ir->context, "%s%s\n", includes_for(ir->context, ir->source), ir->source) : "");
}

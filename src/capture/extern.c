/* The author's own CUDA source and calls of it, and what a warp does with its threads' own registers. */
#include "capture/builder.h"

#include "analysis/layout.h"
#include "emit/names.h"

#include <string.h>

enum { POINTER_ALIGNMENT = 16 };

tw_operand tw_build_source(tw_builder *builder, const tw_operand *in) {
    const char *text = tw_text_of(builder, in[0], "source"), *so_far = builder->ir->source ? builder->ir->source : "";
    TW_EACH (earlier, builder->sources)
        if (!strcmp(*earlier, text))
            return TW_NOTHING;
    TW_PUSH(&builder->context, builder->sources, tw_format(&builder->context, "%s", text));
    builder->ir->source = tw_format(&builder->context, "%s%s\n", so_far, text);
    return TW_NOTHING;
}

/* Of a buffer itself, or of a view that only gives it another shape. */
static tw_region element_behind(tw_builder *builder, tw_operand given, const char *what) {
    tw_tile tile = tw_tile_of(builder, given, what);
    const tw_expr *element = tile.view->base ? NULL : tw_read(builder, tile.view, tile.start);
    element = element && element->op == TW_SELECT ? element->args[1] : element;
    if (!element || element->op != TW_LOAD)
        TW_REFUSE(builder, "%s needs `%s` in its own type", what, tile.view->buffer->name);
    return tw_element(builder->ir, element->buffer, element->args);
}

static tw_expr *address_of(tw_builder *builder, tw_operand given) {
    tw_ir *ir = builder->ir;
    tw_region element = element_behind(builder, given, "a pointer");
    tw_buffer *buffer = element.buffer;
    if (buffer->space == TW_FRAGMENT)
        TW_REFUSE(builder,
                  "the fragment `%s` is spread over the threads, so it has no address\tCopy what this thread needs "
                  "to a T.alloc_local array.",
                  buffer->name);
    if (buffer->space != TW_GLOBAL)
        buffer->alignment = POINTER_ALIGNMENT;
    if (buffer->space == TW_SHARED && !buffer->layout) {
        tw_layout row_major = {0};
        for (int axis = buffer->rank - 1; axis >= 0; axis--)
            tw_layout_push(ir, &row_major, axis, tw_extent(buffer, axis), TW_IN_OFFSET);
        buffer->layout = tw_layout_finish(ir, &row_major);
    }
    return tw_address(ir, buffer, element.start);
}

static tw_expr *argument_of(tw_builder *builder, tw_operand given) {
    if (given.kind == TW_OPERAND_TEXT)
        return tw_symbol(builder->ir, TW_U64, tw_c_string(&builder->context, given.text));
    if (given.kind != TW_OPERAND_LIST)
        return tw_scalar_of(builder, given);
    return address_of(builder, *tw_items_of(builder, given, 1, 1, "a pointer"));
}

tw_operand tw_build_extern(tw_builder *builder, const tw_operand *in) {
    tw_ir *ir = builder->ir;
    const char *name = tw_format(ir->context, "%s", tw_text_of(builder, in[0], "a function's name"));
    const tw_operand *given = tw_items_of(builder, in[2], 0, 64, "the arguments");
    if (!tw_is_function_name(name))
        TW_REFUSE(builder, "\"%s\" is not the name of a function\tPut other code in T.import_source.", name);
    bool has_result = in[1].kind != TW_OPERAND_NONE;
    tw_stmt *call = tw_new_stmt(ir, TW_EXTERN, 1, in[2].count, 0);
    call->text = name;
    for (int i = 0; i < in[2].count; i++)
        call->args[i] = argument_of(builder, given[i]);
    tw_tile result =
        tw_temporary(builder, "result", TW_LOCAL, has_result ? tw_dtype_of(builder, in[1]) : TW_BOOL, 0, NULL);
    call->regions[0] = tw_element(ir, result.view->buffer, NULL);
    tw_append_stmts(builder, call);
    return has_result ? tw_give_scalar(builder, tw_read(builder, result.view, NULL)) : TW_NOTHING;
}

tw_operand tw_build_mma(tw_builder *builder, const tw_operand *in) {
    tw_stmt *mma = tw_new_stmt(builder->ir, TW_MMA, 3, 1, 0);
    for (int i = 0; i < 3; i++)
        mma->regions[i] = element_behind(builder, in[i], "a warp's product");
    mma->args[0] = tw_index_of(builder, in[3], "a lane");
    tw_append_stmts(builder, mma);
    return TW_NOTHING;
}

tw_operand tw_build_shuffle(tw_builder *builder, const tw_operand *in) {
    tw_ir *ir = builder->ir;
    tw_stmt *shuffle = tw_new_stmt(ir, TW_SHUFFLE, 1, 3, 0);
    shuffle->args[0] = tw_scalar_of(builder, in[0]);
    for (int i = 1; i < 3; i++)
        shuffle->args[i] = tw_cast(ir, TW_I32, tw_index_of(builder, in[i], "a lane"));
    tw_tile result = tw_temporary(builder, "shuffled", TW_LOCAL, shuffle->args[0]->dtype, 0, NULL);
    shuffle->regions[0] = tw_element(ir, result.view->buffer, NULL);
    tw_append_stmts(builder, shuffle);
    return tw_give_scalar(builder, tw_read(builder, result.view, NULL));
}

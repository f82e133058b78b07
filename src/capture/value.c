/* Operands and handles.
 *
 * A load is an expression, and is normally evaluated by the statement that uses it. If memory may have changed since
 * it was made, a let is slipped in back there, so however a front end keeps a value it is the value as written:
 *
 *     pair = (A[0], 1)        let held = A[0]
 *     A[0] = 5          ->    A[0] = 5
 *     B[0] = pair[0]          B[0] = held */
#include "capture/builder.h"

#include "ir/text.h"

#include <inttypes.h>
#include <string.h>

enum { LARGE_TREE = 128, HUGE_TREE = 1024 };

static const char *show(tw_builder *builder, tw_operand operand) {
    tw_context *context = &builder->context;
    switch (operand.kind) {
    case TW_OPERAND_NONE: return "None";
    case TW_OPERAND_BOOL: return operand.integer ? "True" : "False";
    case TW_OPERAND_INTEGER: return tw_format(context, "%" PRId64, operand.integer);
    case TW_OPERAND_UNSIGNED: return tw_format(context, "%" PRIu64, (uint64_t)operand.integer);
    case TW_OPERAND_REAL: return tw_format(context, "the float %g", operand.real);
    case TW_OPERAND_TEXT: return tw_format(context, "\"%s\"", operand.text);
    case TW_OPERAND_LIST: return tw_format(context, "a sequence of %d", operand.count);
    case TW_OPERAND_SLICE: return "a slice";
    default: break;
    }
    const tw_value *value = tw_look_up(builder, operand);
    if (value->scalar)
        return tw_format(context, "the run-time value `%s`", tw_print_expr(builder->ir, value->scalar));
    return tw_format(context, "%s `%s`", value->tile->is_whole ? "the buffer" : "a slice of",
                     value->tile->view->buffer->name);
}

const char *tw_text_of(tw_builder *builder, tw_operand operand, const char *what) {
    if (operand.kind != TW_OPERAND_TEXT)
        TW_REFUSE(builder, "%s must be a string, not %s", what, show(builder, operand));
    return operand.text;
}

int tw_choice_of(tw_builder *builder, tw_operand operand, const char *const *names, const char *what) {
    const char *name = tw_text_of(builder, operand, what);
    for (int i = 0; names[i]; i++)
        if (strcmp(names[i], name) == 0)
            return i;
    tw_text choices = {.context = &builder->context};
    for (int i = 0; names[i]; i++)
        tw_appendf(&choices, "%s%s", i ? ", " : "", names[i]);
    TW_REFUSE(builder, "%s cannot be \"%s\"\tChoose from: %s.", what, name, tw_string(&choices));
}

tw_dtype tw_dtype_of(tw_builder *builder, tw_operand operand) {
    const char *names[TW_DTYPE_COUNT + 1] = {0};
    for (int i = 0; i < TW_DTYPE_COUNT; i++)
        names[i] = tw_dtypes[i].long_name;
    return (tw_dtype)tw_choice_of(builder, operand, names, "a dtype");
}

int64_t tw_number_of(tw_builder *builder, tw_operand operand, int64_t least, int64_t most, const char *what) {
    const tw_expr *known = operand.kind == TW_OPERAND_SCALAR ? tw_look_up(builder, operand)->scalar : NULL;
    bool is_literal = operand.kind == TW_OPERAND_INTEGER || operand.kind == TW_OPERAND_BOOL;
    if (!is_literal && !(known && known->op == TW_INT))
        TW_REFUSE(builder, "%s must be an integer known at compile time, not %s", what, show(builder, operand));
    int64_t number = is_literal ? operand.integer : known->integer;
    if (number < least || number > most)
        TW_REFUSE(builder, "%s must be from %" PRId64 " to %" PRId64 ", not %" PRId64, what, least, most, number);
    return number;
}

bool tw_flag_of(tw_builder *builder, tw_operand operand, const char *what) {
    return tw_number_of(builder, operand, 0, 1, what);
}

const tw_operand *tw_items_of(tw_builder *builder, tw_operand operand, int least, int most, const char *what) {
    if (operand.kind != TW_OPERAND_LIST)
        TW_REFUSE(builder, "%s must be a tuple or list, not %s", what, show(builder, operand));
    if (operand.count < least || operand.count > most)
        TW_REFUSE(builder, "%s must have from %d to %d items, not %d", what, least, most, operand.count);
    return operand.items;
}

tw_value *tw_look_up(tw_builder *builder, tw_operand operand) {
    bool is_handle = operand.kind == TW_OPERAND_SCALAR || operand.kind == TW_OPERAND_TILE;
    if (!is_handle || operand.integer < 0 || operand.integer >= builder->values.count ||
        (operand.kind == TW_OPERAND_SCALAR) != (builder->values.items[operand.integer]->scalar != NULL))
        TW_REFUSE(builder, "this is no handle of this builder's");
    return builder->values.items[operand.integer];
}

static tw_value *look_up_live(tw_builder *builder, tw_operand operand) {
    tw_value *value = tw_look_up(builder, operand);
    if (value->scope->closed && !(value->scalar && (value->scalar->op == TW_INT || value->scalar->op == TW_FLOAT)))
        TW_REFUSE(builder,
                  "%s, made on line %d, is used after its block has ended\tTo carry a value out of a loop or branch, "
                  "allocate it before the block, as with T.alloc_var.",
                  value->name ? tw_format(&builder->context, "`%s`", value->name) : "a value", value->position.line);
    return value;
}

static void keep_as_made(tw_builder *builder, const tw_value *value, tw_expr **part) {
    if (value->epoch == builder->epoch || !*part || !(*part)->reads_memory)
        return;
    tw_var *held = tw_new_var(builder->ir, value->name ? value->name : "held", (*part)->dtype);
    tw_stmt *let = tw_let(builder->ir, held, *part);
    let->position = value->position;
    tw_stmt **after = tw_insert(value->link, let);
    if (value->scope->tail == value->link)
        value->scope->tail = after;
    tw_learn(builder->ir, let);
    *part = tw_use(builder->ir, held);
}

tw_expr *tw_scalar_of(tw_builder *builder, tw_operand operand) {
    switch (operand.kind) {
    case TW_OPERAND_BOOL: return tw_bool(builder->ir, operand.integer);
    case TW_OPERAND_INTEGER: return tw_index(builder->ir, operand.integer);
    case TW_OPERAND_UNSIGNED: return tw_integer(builder->ir, TW_U64, operand.integer);
    case TW_OPERAND_REAL: return tw_real(builder->ir, TW_F32, operand.real);
    case TW_OPERAND_SCALAR: break;
    case TW_OPERAND_TILE:
        TW_REFUSE(builder, "%s stands where one number is needed\tIndex every axis, inside a T.Parallel loop.",
                  show(builder, operand));
    default: TW_REFUSE(builder, "%s stands where a number is needed", show(builder, operand));
    }
    tw_value *value = look_up_live(builder, operand);
    keep_as_made(builder, value, &value->scalar);
    return value->scalar;
}

tw_tile tw_tile_of(tw_builder *builder, tw_operand operand, const char *what) {
    bool is_handle = operand.kind == TW_OPERAND_SCALAR || operand.kind == TW_OPERAND_TILE;
    tw_value *value = is_handle ? look_up_live(builder, operand) : NULL;
    if (!value || !value->tile)
        TW_REFUSE(builder, "%s must be a buffer or part of one, not %s", what, show(builder, operand));
    for (int axis = 0; axis < value->tile->view->rank; axis++) {
        keep_as_made(builder, value, &value->tile->start[axis]);
        keep_as_made(builder, value, &value->tile->length[axis]);
    }
    return *value->tile;
}

tw_view *tw_view_of(tw_builder *builder, tw_operand operand, const char *what) {
    tw_tile tile = tw_tile_of(builder, operand, what);
    if (!tile.is_whole)
        TW_REFUSE(builder, "%s must be a whole buffer, not %s", what, show(builder, operand));
    return tile.view;
}

tw_operand tw_give_value(tw_builder *builder, tw_expr *scalar, const tw_tile *tile) {
    tw_value *value = TW_NEW(&builder->context, tw_value);
    *value = (tw_value){.scalar = scalar,
                        .scope = builder->scope,
                        .link = builder->scope->tail,
                        .position = builder->ir->here,
                        .epoch = builder->epoch};
    if (tile) {
        value->tile = TW_NEW(&builder->context, tw_tile);
        *value->tile = *tile;
    }
    TW_PUSH(&builder->context, builder->values, value);
    return (tw_operand){.kind = scalar ? TW_OPERAND_SCALAR : TW_OPERAND_TILE, .integer = builder->values.count - 1};
}

/* Whether working it out where it is not needed could fail. */
static bool must_stay(const tw_expr *expr) {
    bool divides = expr->op >= TW_FLOOR_DIV && expr->op <= TW_TRUNC_MOD && expr->args[1]->op != TW_INT;
    bool stays = divides || (expr->op == TW_LOAD && expr->buffer->space != TW_GLOBAL && expr->count);
    for (int i = 0; i < expr->count && !stays; i++)
        stays = must_stay(expr->args[i]);
    return stays;
}

/* A plain function that uses each result twice doubles the tree each time, so a large one is given a name. */
static tw_expr *kept_small(tw_builder *builder, tw_expr *scalar) {
    if (scalar->size < LARGE_TREE || !builder->scope->parent || (scalar->size < HUGE_TREE && must_stay(scalar)))
        return scalar;
    TW_EACH (coordinate, builder->coordinates)
        if (tw_mentions(scalar, *coordinate))
            return scalar;
    tw_var *var = tw_new_var(builder->ir, "value", scalar->dtype);
    tw_append_stmts(builder, tw_let(builder->ir, var, scalar));
    return tw_use(builder->ir, var);
}

tw_operand tw_give_scalar(tw_builder *builder, tw_expr *scalar) {
    if (scalar->op == TW_INT && (scalar->dtype == TW_I32 || scalar->dtype == TW_BOOL))
        return (tw_operand){.kind = scalar->dtype == TW_I32 ? TW_OPERAND_INTEGER : TW_OPERAND_BOOL,
                            .integer = scalar->integer};
    return tw_give_value(builder, kept_small(builder, scalar), NULL);
}

tw_operand tw_give_list(tw_builder *builder, int count, const tw_operand *items) {
    tw_operand *kept = TW_NEW_ARRAY(&builder->context, tw_operand, count);
    for (int i = 0; i < count; i++)
        kept[i] = items[i];
    return (tw_operand){.kind = TW_OPERAND_LIST, .count = count, .items = kept};
}

tw_operand tw_give_scalars(tw_builder *builder, int count, tw_expr *const *scalars) {
    tw_operand items[TW_MAX_RANK];
    for (int i = 0; i < count; i++)
        items[i] = tw_give_scalar(builder, scalars[i]);
    return tw_give_list(builder, count, items);
}

tw_operand tw_give_text(const char *text) {
    return text ? (tw_operand){.kind = TW_OPERAND_TEXT, .text = text} : TW_NOTHING;
}

tw_var *tw_unnamed_var(tw_builder *builder, const char *name, tw_dtype dtype) {
    tw_var *var = tw_new_var(builder->ir, name, dtype);
    TW_PUSH(&builder->context, builder->unnamed, var);
    return var;
}

/* A buffer or an index takes the first name that it is given. Any other run-time value gets a let. */
tw_operand tw_build_name(tw_builder *builder, const tw_operand *in) {
    const char *name = tw_format(&builder->context, "%s", tw_text_of(builder, in[1], "a name"));
    if (in[0].kind != TW_OPERAND_SCALAR && in[0].kind != TW_OPERAND_TILE)
        return in[0];
    tw_value *value = look_up_live(builder, in[0]);
    if (!value->scalar) {
        tw_view *view = value->tile->view;
        if (value->tile->is_whole && !view->is_named)
            view->buffer->name = name;
        view->is_named = true;
        value->name = value->name ? value->name : name;
        return in[0];
    }
    tw_expr *scalar = tw_scalar_of(builder, in[0]);
    TW_EACH (var, builder->unnamed) {
        if (tw_is_var(scalar, *var)) {
            (*var)->name = name;
            *var = builder->unnamed.items[--builder->unnamed.count];
            break;
        }
    }
    if (scalar->op == TW_VAR || scalar->op == TW_INT || scalar->op == TW_FLOAT || !builder->scope->parent) {
        value->name = value->name ? value->name : name;
        return in[0];
    }
    tw_tile place = value->tile ? tw_tile_of(builder, in[0], "an element") : (tw_tile){0};
    tw_var *var = tw_new_var(builder->ir, name, scalar->dtype);
    tw_append_stmts(builder, tw_let(builder->ir, var, scalar));
    tw_operand result = tw_give_value(builder, tw_use(builder->ir, var), value->tile ? &place : NULL);
    tw_look_up(builder, result)->name = name;
    return result;
}

tw_operand tw_build_dtype(tw_builder *builder, const tw_operand *in) {
    tw_dtype dtype = in[0].kind == TW_OPERAND_TILE ? tw_look_up(builder, in[0])->tile->view->dtype
                                                   : tw_scalar_of(builder, in[0])->dtype;
    return tw_give_text(tw_dtypes[dtype].long_name);
}

tw_operand tw_build_show(tw_builder *builder, const tw_operand *in) {
    const tw_value *value = tw_look_up(builder, in[0]);
    return tw_give_text(value->scalar ? tw_print_expr(builder->ir, value->scalar) : value->tile->view->buffer->name);
}

/* One walk in program order, with a mark on each variable and buffer that is in scope. tw_ops and tw_operators give
 * the counts and domains; `rules` adds what is particular to an operation. */
#include "ir/verify.h"

#include "base/integer.h"
#include "base/text.h"
#include "ir/stmt.h"
#include "ir/text.h"

#include <inttypes.h>
#include <string.h>

typedef enum { UNBOUND, VISIBLE, ENDED } visibility;

typedef struct {
    bool in_loop, in_parallel, in_stream;
    int depth;
} surroundings;

typedef struct {
    tw_ir *ir;
    tw_position here;
    visibility *vars, *buffers; /* by id */
} verifier;

#define REQUIRE(v, condition, ...)                                                                                     \
    do {                                                                                                               \
        if (!(condition))                                                                                              \
            tw_fail((v)->ir->context, (v)->here, __VA_ARGS__);                                                         \
    } while (0)

static const char *type_name(tw_dtype dtype) { return tw_dtypes[dtype].long_name; }
static bool is_index(tw_dtype dtype) { return dtype == TW_I32 || dtype == TW_I64; }

static void require_type(verifier *v, const char *what, tw_dtype found, tw_dtype wanted) {
    REQUIRE(v, found == wanted, "%s must be %s, not %s", what, type_name(wanted), type_name(found));
}

static void require_index(verifier *v, const char *what, tw_dtype found) {
    REQUIRE(v, is_index(found), "%s must be int32 or int64, not %s", what, type_name(found));
}

/* ---- Scopes ---- */

static visibility *var_state(verifier *v, const tw_var *var) {
    REQUIRE(v, var->id < v->ir->vars.count && v->ir->vars.items[var->id] == var, "%s is another kernel's", var->name);
    return &v->vars[var->id];
}

static visibility *buffer_state(verifier *v, const tw_buffer *buffer) {
    REQUIRE(v, buffer->id < v->ir->buffers.count && v->ir->buffers.items[buffer->id] == buffer,
            "%s is another kernel's", buffer->name);
    return &v->buffers[buffer->id];
}

static void bind_var(verifier *v, const tw_var *var) {
    REQUIRE(v, *var_state(v, var) == UNBOUND, "%s is bound twice", var->name);
    *var_state(v, var) = VISIBLE;
}

static void end_vars(verifier *v, const tw_stmt *stmt) {
    for (int i = 0; i < stmt->var_count; i++)
        *var_state(v, stmt->vars[i]) = ENDED;
}

/* ---- Expressions and regions ---- */

static void check_expr(verifier *v, const tw_expr *expr, bool feeds_primitive);

static void check_index(verifier *v, const char *what, const tw_expr *index) {
    check_expr(v, index, false);
    require_index(v, what, index->dtype);
}

static void check_start(verifier *v, const tw_buffer *buffer, tw_expr *const *start) {
    REQUIRE(v, *buffer_state(v, buffer) == VISIBLE, "%s is used outside its scope", buffer->name);
    for (int axis = 0; axis < tw_index_count(buffer); axis++)
        check_index(v, "an index", start[axis]);
}

static void check_region(verifier *v, const tw_region *region) {
    const tw_buffer *buffer = region->buffer;
    check_start(v, buffer, region->start);
    int64_t size = 1;
    for (int axis = 0; axis < tw_index_count(buffer); axis++) {
        bool is_version = axis == buffer->rank;
        int64_t extent = region->extent && !is_version ? region->extent[axis] : 1;
        size = tw_saturating_multiply(size, extent);
        REQUIRE(v, extent >= 1, "a region of %s is empty", buffer->name);
        REQUIRE(v, size <= INT32_MAX, "a region of %s has 2^31 elements or more", buffer->name);
        if (region->valid && !is_version && region->valid[axis]) {
            check_index(v, "a valid extent", region->valid[axis]);
        } else if (buffer->space != TW_GLOBAL) {
            int64_t limit = is_version ? buffer->versions : tw_extent(buffer, axis);
            int64_t start = region->start[axis]->op == TW_INT ? region->start[axis]->integer : 0;
            REQUIRE(v, start >= 0 && start <= limit - extent,
                    "%s has extent %" PRId64 " on axis %d, so %" PRId64 " elements from %s do not fit in it",
                    buffer->name, limit, axis, extent, tw_print_expr(v->ir, region->start[axis]));
        }
    }
}

static bool is_in_domain(tw_domain domain, tw_dtype dtype) {
    switch (domain) {
    case TW_TAKES_NUMBERS: return dtype != TW_BOOL;
    case TW_TAKES_INTEGERS: return tw_is_integer(dtype);
    case TW_TAKES_BITS: return !tw_is_float(dtype);
    case TW_TAKES_FLOATS: return tw_is_float(dtype);
    default: return true;
    }
}

static void check_operation(verifier *v, const tw_expr *expr) {
    const tw_operator_info *info = &tw_operators[expr->op];
    REQUIRE(v, expr->count == info->arity, "%s takes %d operands, not %d", info->name, info->arity, expr->count);
    for (int i = 0; i < expr->count; i++)
        check_expr(v, expr->args[i], false);
    tw_dtype last = expr->args[expr->count - 1]->dtype;
    if (expr->op == TW_SELECT)
        require_type(v, "a condition", expr->args[0]->dtype, TW_BOOL);
    if (expr->count > 1)
        REQUIRE(v, expr->args[expr->count - 2]->dtype == last, "the operands of %s are %s and %s\tconvert one of them",
                info->name, type_name(expr->args[expr->count - 2]->dtype), type_name(last));
    REQUIRE(v, is_in_domain(info->domain, last), "%s does not take %s", info->name, type_name(last));
    if (expr->op == TW_BITCAST)
        REQUIRE(v, tw_bytes(last) == tw_bytes(expr->dtype),
                "the bits of %s cannot be read as %s, which differs in size", type_name(last), type_name(expr->dtype));
    else if (expr->op != TW_CAST)
        require_type(v, "an operator's result", expr->dtype, info->compares ? TW_BOOL : last);
}

static void check_expr(verifier *v, const tw_expr *expr, bool feeds_primitive) {
    switch (expr->op) {
    case TW_INT:
    case TW_FLOAT:
        REQUIRE(v, tw_is_float(expr->dtype) == (expr->op == TW_FLOAT), "a constant is not a %s",
                type_name(expr->dtype));
        break;
    case TW_VAR:
        REQUIRE(v, *var_state(v, expr->var) == VISIBLE, "%s is used outside its scope", expr->var->name);
        require_type(v, expr->var->name, expr->dtype, expr->var->dtype);
        break;
    case TW_LOAD:
    case TW_ADDRESS:
        REQUIRE(v, expr->count == tw_index_count(expr->buffer), "%s takes %d indices, not %d", expr->buffer->name,
                tw_index_count(expr->buffer), expr->count);
        if (expr->op == TW_LOAD) {
            check_region(v, &(tw_region){expr->buffer, (tw_expr **)expr->args});
            require_type(v, "a load", expr->dtype, expr->buffer->dtype);
        } else {
            REQUIRE(v, feeds_primitive, "only a primitive may take the address of %s", expr->buffer->name);
            check_start(v, expr->buffer, expr->args);
        }
        break;
    case TW_PRIMITIVE:
        for (int i = 0; i < expr->count; i++)
            check_expr(v, expr->args[i], true);
        break;
    default: check_operation(v, expr);
    }
}

static void check_layout(verifier *v, const tw_layout *layout, int rank) {
    for (int i = 0; layout && i < layout->count; i++)
        REQUIRE(v, layout->digits[i].axis < rank, "a layout has a digit for axis %d, but the rank is %d",
                layout->digits[i].axis, rank);
}

static void declare_buffer(verifier *v, const tw_buffer *buffer) {
    REQUIRE(v, *buffer_state(v, buffer) != VISIBLE, "%s is declared twice", buffer->name);
    REQUIRE(v, !buffer->alignment || tw_is_power_of_two(buffer->alignment), "the alignment of %s is not a power of two",
            buffer->name);
    check_layout(v, buffer->layout, buffer->rank);
    int64_t size = tw_larger(buffer->versions, 1);
    for (int axis = 0; axis < buffer->rank; axis++) {
        const tw_expr *extent = buffer->shape[axis];
        check_index(v, "an extent", extent);
        if (buffer->space == TW_GLOBAL) {
            check_index(v, "a stride", buffer->strides[axis]);
            REQUIRE(v, extent->op != TW_INT || extent->integer >= 0, "%s has a negative extent", buffer->name);
            continue;
        }
        REQUIRE(v, extent->op == TW_INT && extent->integer >= 1, "the extents of %s must be constants of at least 1",
                buffer->name);
        size = tw_saturating_multiply(size, extent->integer);
        REQUIRE(v, size <= INT32_MAX, "%s has 2^31 elements or more", buffer->name);
    }
}

/* ---- What is particular to each operation ---- */

/* The extents that are not 1, without one axis if that is not -1. */
static const char *tile_shape(verifier *v, const tw_region *region, int dropped) {
    tw_text text = {.context = v->ir->context};
    for (int axis = 0; axis < region->buffer->rank; axis++)
        if (axis != dropped && region->extent[axis] != 1)
            tw_appendf(&text, "%s%" PRId64, text.length ? " x " : "", region->extent[axis]);
    return text.length ? tw_string(&text) : "1";
}

static void require_same_shape(verifier *v, const tw_stmt *stmt, int dropped) {
    const char *to = tile_shape(v, &stmt->regions[0], -1), *from = tile_shape(v, &stmt->regions[1], dropped);
    REQUIRE(v, strcmp(to, from) == 0, "%s gives %s elements from %s, but is to write %s in %s", tw_ops[stmt->op].name,
            from, stmt->regions[1].buffer->name, to, stmt->regions[0].buffer->name);
}

static void check_combine(verifier *v, const tw_stmt *stmt) {
    tw_dtype dtype = stmt->regions[0].buffer->dtype;
    REQUIRE(v, stmt->fold.combine < TW_BIT_AND || !tw_is_float(dtype), "%s cannot combine the bits of %s",
            tw_ops[stmt->op].name, type_name(dtype));
}

static void check_let(verifier *v, const tw_stmt *stmt) {
    require_type(v, stmt->vars[0]->name, stmt->vars[0]->dtype, stmt->args[0]->dtype);
}

static void check_value(verifier *v, const tw_stmt *stmt) {
    require_type(v, "the value written", stmt->args[0]->dtype, stmt->regions[0].buffer->dtype);
}

static void check_atomic(verifier *v, const tw_stmt *stmt) {
    check_value(v, stmt);
    if (stmt->fold.combine < TW_EXCHANGE)
        check_combine(v, stmt);
    REQUIRE(v, (stmt->arg_count == 2) == (stmt->fold.combine == TW_COMPARE),
            "only a compare takes an expected value, and it must");
    require_type(v, "the expected value", stmt->args[stmt->arg_count - 1]->dtype, stmt->args[0]->dtype);
    /* Passes take atomics that bind nothing to commute. */
    REQUIRE(v,
            (stmt->fold.combine < TW_EXCHANGE && !stmt->fold.ordered) ||
                (stmt->var_count && stmt->regions[0].buffer->space == TW_GLOBAL),
            "an atomic that exchanges, compares or orders must be on a tensor, and bind the old value");
    if (stmt->var_count)
        check_let(v, stmt);
}

static void check_indices(verifier *v, const tw_stmt *stmt) {
    for (int i = 0; i < stmt->arg_count; i++)
        require_index(v, tw_format(v->ir->context, "an operand of %s", tw_ops[stmt->op].name), stmt->args[i]->dtype);
    for (int i = 0; i < stmt->var_count; i++)
        require_index(v, stmt->vars[i]->name, stmt->vars[i]->dtype);
}

static void check_parallel(verifier *v, const tw_stmt *stmt) {
    REQUIRE(v, stmt->var_count == stmt->arg_count, "a parallel loop has %d indices but %d extents", stmt->var_count,
            stmt->arg_count);
    check_indices(v, stmt);
    check_layout(v, stmt->layout, stmt->var_count);
}

static void check_clock(verifier *v, const tw_stmt *stmt) {
    REQUIRE(v, stmt->clock.period >= 1, "a clock needs a period");
    check_indices(v, stmt);
}

static void check_stream(verifier *v, const tw_stmt *stmt) {
    REQUIRE(v, !stmt->var_count || stmt->stream.role == TW_VECTOR, "only a vector stream runs on several cores");
    check_indices(v, stmt);
}

static void check_condition(verifier *v, const tw_stmt *stmt) {
    require_type(v, "a condition", stmt->args[0]->dtype, TW_BOOL);
}

static void check_print(verifier *v, const tw_stmt *stmt) {
    int count = 0;
    for (const char *at = stmt->text; (at = strchr(at, '%')); at += 2) {
        REQUIRE(v, at[1] && strchr("duxf%", at[1]), "print knows only %%d, %%u, %%x, %%f and %%%%");
        if (at[1] != '%' && count++ < stmt->arg_count)
            require_type(v, tw_format(v->ir->context, "the value for %%%c", at[1]), stmt->args[count - 1]->dtype,
                         at[1] == 'd'   ? TW_I64
                         : at[1] == 'f' ? TW_F32
                                        : TW_U64);
    }
    REQUIRE(v, count == stmt->arg_count, "print has %d values for %d places", stmt->arg_count, count);
}

static void check_copy(verifier *v, const tw_stmt *stmt) {
    REQUIRE(v, stmt->region_count == 2 || stmt->engine == TW_CUBE_MTE1, "only a load of L0 can bring scales");
    require_same_shape(v, stmt, -1);
}

static void check_fold(verifier *v, const tw_stmt *stmt) {
    const tw_buffer *from = stmt->regions[1].buffer;
    REQUIRE(v, stmt->fold.axis < from->rank, "%s has rank %d, so it has no axis %d", from->name, from->rank,
            stmt->fold.axis);
    check_combine(v, stmt);
    require_same_shape(v, stmt, stmt->op == TW_REDUCE ? stmt->fold.axis : -1);
}

static void check_scales(verifier *v, const tw_stmt *gemm) {
    tw_gemm_shape shape = tw_shape_of_gemm(gemm);
    int64_t pairs = (shape.k * tw_numbers_per_element(gemm) - 1) / (2 * TW_SCALED_RUN) + 1;
    REQUIRE(v, gemm->region_count == 5 && tw_bytes(gemm->regions[0].buffer->dtype) <= 4,
            "a scaled gemm has scales for both operands, and sums of at most 32 bits");
    for (int side = 1; side < 3; side++) {
        const tw_region *scales = &gemm->regions[2 + side];
        tw_dtype dtype = gemm->regions[side].buffer->dtype;
        REQUIRE(v, tw_numbers_per_element(gemm) > 1 ? dtype == TW_U8 : tw_is_float(dtype) && tw_bytes(dtype) == 1,
                "a scaled gemm cannot take %s", type_name(dtype));
        /* Lowering pads them. */
        bool fits = scales->buffer->dtype == TW_U16 && scales->buffer->rank == 2 &&
                    (scales->buffer->space == TW_L1 ||
                     (scales->extent[0] == pairs && scales->extent[1] == (side == 1 ? shape.m : shape.n)));
        REQUIRE(v, fits, "%s does not hold a u16 for every 64 elements of its operand", scales->buffer->name);
    }
}

static void check_gemm(verifier *v, const tw_stmt *stmt) {
    const int transposed[3] = {0, stmt->gemm.transpose_a != 0, stmt->gemm.transpose_b != 0};
    int64_t rows[3], columns[3];
    const tw_buffer *c = stmt->regions[0].buffer;
    for (int i = 0; i < 3; i++) {
        const tw_region *region = &stmt->regions[i];
        const tw_buffer *buffer = region->buffer;
        int axes[TW_MAX_RANK];
        REQUIRE(v, buffer->rank >= 2 && tw_long_axes(region, axes) <= 2, "this tile of %s is no matrix", buffer->name);
        tw_matrix_axes(region, axes);
        rows[i] = region->extent[axes[transposed[i]]];
        columns[i] = region->extent[axes[!transposed[i]]];
        REQUIRE(v, rows[i] * columns[i] == tw_region_size(region), "this tile of %s is no matrix", buffer->name);
        bool holds_floats = tw_is_float(buffer->dtype) || (i && tw_numbers_per_element(stmt) > 1);
        REQUIRE(v, buffer->dtype != TW_BOOL && holds_floats == tw_is_float(c->dtype),
                "gemm cannot add products of %s to %s", type_name(buffer->dtype), type_name(c->dtype));
    }
    REQUIRE(v, rows[0] == rows[1] && columns[0] == columns[2] && columns[1] == rows[2],
            "gemm cannot multiply %" PRId64 " x %" PRId64 " by %" PRId64 " x %" PRId64 " into %" PRId64 " x %" PRId64,
            rows[1], columns[1], rows[2], columns[2], rows[0], columns[0]);
    if (stmt->region_count > 3)
        check_scales(v, stmt);
    check_condition(v, stmt);
}

static void check_extern(verifier *v, const tw_stmt *stmt) {
    const tw_buffer *result = stmt->regions[0].buffer;
    REQUIRE(v, result->space == TW_LOCAL && !result->rank, "this result needs a local scalar");
}

static void check_shuffle(verifier *v, const tw_stmt *stmt) {
    check_extern(v, stmt);
    check_value(v, stmt);
    require_type(v, "a lane", stmt->args[1]->dtype, TW_I32);
    require_type(v, "a thread's number", stmt->args[2]->dtype, TW_I32);
}

static void check_mma(verifier *v, const tw_stmt *stmt) {
    tw_dtype c = stmt->regions[0].buffer->dtype, a = stmt->regions[1].buffer->dtype, b = stmt->regions[2].buffer->dtype;
    REQUIRE(v, a == b && ((a == TW_F16 || a == TW_BF16) ? c == TW_F32 : a == TW_I8 && c == TW_I32),
            "a warp cannot add products of %s and %s to %s\tuse float16 or bfloat16 with float32, or int8 with int32",
            type_name(a), type_name(b), type_name(c));
    for (int i = 0; i < 3; i++) {
        const tw_buffer *buffer = stmt->regions[i].buffer;
        REQUIRE(v, buffer->space == TW_LOCAL && buffer->rank == 1, "%s is not a local array of one axis", buffer->name);
    }
    check_indices(v, stmt);
}

static void (*const rules[TW_OP_COUNT])(verifier *v, const tw_stmt *stmt) = {
    [TW_LET] = check_let,           [TW_STORE] = check_value,     [TW_ATOMIC] = check_atomic,
    [TW_FOR] = check_indices,       [TW_WHILE] = check_condition, [TW_IF] = check_condition,
    [TW_PARALLEL] = check_parallel, [TW_COPY] = check_copy,       [TW_FILL] = check_value,
    [TW_GEMM] = check_gemm,         [TW_REDUCE] = check_fold,     [TW_SCAN] = check_fold,
    [TW_ASSERT] = check_condition,  [TW_CLOCK] = check_clock,     [TW_SIGNAL] = check_indices,
    [TW_WAIT] = check_indices,      [TW_STREAM] = check_stream,   [TW_PRINT] = check_print,
    [TW_LOCK] = check_indices,      [TW_UNLOCK] = check_indices,  [TW_EXTERN] = check_extern,
    [TW_MMA] = check_mma,           [TW_SHUFFLE] = check_shuffle,
};

/* ---- Statements ---- */

static bool fits(tw_arity arity, int count) { return count >= arity.least && (arity.most < 0 || count <= arity.most); }

static bool is_attribute_value(const tw_attribute_info *attribute, int value) {
    for (int i = 0; attribute->values && i <= value; i++)
        if (!attribute->values[i])
            return false;
    return attribute->name ? value >= 0 : value == 0;
}

static void check_form(verifier *v, const tw_stmt *stmt) {
    const tw_op_info *info = &tw_ops[stmt->op];
    REQUIRE(v,
            fits(info->regions, stmt->region_count) && fits(info->args, stmt->arg_count) &&
                fits(info->vars, stmt->var_count),
            "%s cannot have %d regions, %d values and %d variables", info->name, stmt->region_count, stmt->arg_count,
            stmt->var_count);
    REQUIRE(v, (!stmt->body || info->bodies) && (!stmt->otherwise || info->bodies > 1), "%s has a body too many",
            info->name);
    REQUIRE(v, stmt->text || !info->has_text, "%s has no text", info->name);
    REQUIRE(v, !stmt->layout || stmt->op == TW_PARALLEL, "%s takes no layout", info->name);
    for (int i = 0; i < TW_MAX_ATTRIBUTES; i++)
        REQUIRE(v, is_attribute_value(&info->attributes[i], stmt->attributes[i]), "attribute %d of %s cannot be %d", i,
                info->name, stmt->attributes[i]);
}

static void check_operands(verifier *v, const tw_stmt *stmt) {
    const tw_op_info *info = &tw_ops[stmt->op];
    if (stmt->guard) {
        check_expr(v, stmt->guard, false);
        require_type(v, "a guard", stmt->guard->dtype, TW_BOOL);
    }
    for (int i = 0; i < stmt->region_count && stmt->op != TW_ALLOC; i++) {
        const tw_region *region = &stmt->regions[i];
        REQUIRE(v, (region->extent != NULL) == info->is_tile_op, "%s takes %s of %s", info->name,
                info->is_tile_op ? "a tile, not an element," : "an element, not a tile,", region->buffer->name);
        check_region(v, region);
    }
    for (int i = 0; i < stmt->arg_count; i++)
        check_expr(v, stmt->args[i], stmt->op == TW_CALL || stmt->op == TW_EXTERN);
}

/* Returns the surroundings of the statement's bodies. */
static surroundings check_place(verifier *v, const tw_stmt *stmt, surroundings around) {
    const tw_op_info *info = &tw_ops[stmt->op];
    bool is_stream = stmt->op == TW_STREAM, is_parallel = stmt->op == TW_PARALLEL;
    REQUIRE(v, around.depth <= TW_MAX_NESTING, "statements are nested more than %d deep", TW_MAX_NESTING);
    REQUIRE(v, !around.in_parallel || is_parallel || !(info->is_tile_op || is_stream),
            "%s cannot be inside a parallel loop\tmove it out, or make the loop serial", info->name);
    REQUIRE(v, !around.in_stream || !is_stream, "a stream cannot be inside another");
    REQUIRE(v, stmt->op != TW_MEET || !around.in_parallel, "meet cannot be inside a parallel loop");
    REQUIRE(v, around.in_loop || (stmt->op != TW_BREAK && stmt->op != TW_CONTINUE), "%s is not inside a serial loop",
            info->name);
    return (surroundings){.in_loop = tw_is_loop(stmt) || (around.in_loop && stmt->op == TW_IF),
                          .in_parallel = around.in_parallel || is_parallel,
                          .in_stream = around.in_stream || is_stream,
                          .depth = around.depth + 1};
}

static void check_block(verifier *v, tw_stmt *block, surroundings around);

static void check_stmt(verifier *v, const tw_stmt *stmt, surroundings around) {
    v->here = stmt->position;
    check_form(v, stmt);
    surroundings inside = check_place(v, stmt, around);
    check_operands(v, stmt);
    if (rules[stmt->op])
        rules[stmt->op](v, stmt);
    if (stmt->op == TW_ALLOC) {
        const tw_buffer *buffer = stmt->regions[0].buffer;
        REQUIRE(v, buffer->space != TW_GLOBAL, "%s is global, so it cannot be allocated", buffer->name);
        declare_buffer(v, buffer);
        *buffer_state(v, buffer) = VISIBLE;
    }
    for (int i = 0; i < stmt->var_count; i++)
        bind_var(v, stmt->vars[i]);
    check_block(v, stmt->body, inside);
    check_block(v, stmt->otherwise, inside);
    if (tw_ops[stmt->op].bodies)
        end_vars(v, stmt);
}

static void check_block(verifier *v, tw_stmt *block, surroundings around) {
    TW_EACH_STMT (stmt, block)
        check_stmt(v, stmt, around);
    TW_EACH_STMT (stmt, block) {
        end_vars(v, stmt);
        if (stmt->op == TW_ALLOC)
            *buffer_state(v, stmt->regions[0].buffer) = ENDED;
    }
}

/* ---- Kernels. Shapes and the grid are checked while only the scalar parameters are in scope. ---- */

static void check_parameters(verifier *v) {
    TW_EACH (parameter, v->ir->parameters) {
        if (!parameter->var)
            continue;
        bind_var(v, parameter->var);
        if (parameter->is_size)
            require_index(v, parameter->var->name, parameter->var->dtype);
        REQUIRE(v, parameter->multiple <= 1 || tw_is_integer(parameter->var->dtype),
                "%s is not an integer, so it cannot be a multiple", parameter->var->name);
    }
    TW_EACH (parameter, v->ir->parameters) {
        const tw_buffer *buffer = parameter->buffer;
        if (!buffer)
            continue;
        v->here = buffer->position;
        REQUIRE(v, buffer->space == TW_GLOBAL && buffer->versions <= 1,
                "%s is a parameter, so it must be global and have no versions", buffer->name);
        declare_buffer(v, buffer);
    }
    v->here = v->ir->position;
}

static void check_axes(verifier *v) {
    const tw_ir *ir = v->ir;
    int64_t threads = 1;
    for (int i = 0; i < 3; i++) {
        if (ir->grid[i].extent)
            check_index(v, "an extent of the grid", ir->grid[i].extent);
        const tw_expr *extent = ir->threads[i].extent;
        if (!extent)
            continue;
        REQUIRE(v, extent->op == TW_INT && extent->integer >= 1,
                "a number of threads must be a constant of at least 1");
        threads = tw_saturating_multiply(threads, extent->integer);
        REQUIRE(v, threads <= UINT16_MAX, "a block cannot have %" PRId64 " threads", threads);
    }
    const tw_var *indices[] = {ir->grid[0].var,    ir->grid[1].var,    ir->grid[2].var, ir->threads[0].var,
                               ir->threads[1].var, ir->threads[2].var, ir->block_count};
    for (int i = 0; i < TW_COUNT(indices); i++) {
        if (indices[i]) {
            require_index(v, indices[i]->name, indices[i]->dtype);
            bind_var(v, indices[i]);
        }
    }
}

void tw_verify(tw_ir *ir) {
    verifier v = {ir, ir->position, TW_NEW_ARRAY(ir->context, visibility, ir->vars.count),
                  TW_NEW_ARRAY(ir->context, visibility, ir->buffers.count)};
    check_parameters(&v);
    check_axes(&v);
    TW_EACH (parameter, ir->parameters)
        if (parameter->buffer)
            *buffer_state(&v, parameter->buffer) = VISIBLE;
    check_block(&v, ir->body, (surroundings){.depth = 1});
}

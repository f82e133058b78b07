/* See passes.h. The verifier accepts IR at every stage of lowering, and the passes expect only the first. */
#include "analysis/layout.h"
#include "base/integer.h"
#include "lower/passes.h"

/* docs/limits.md lists these. */
enum { MOST_STATEMENTS = 10000, MOST_UNROLLED_TRIPS = 4096, MOST_LOCAL_BYTES = 512 * 1024 };

typedef struct {
    tw_ir *ir;
    tw_position position;
    int statements;
} doorman;

static void refuse_if(const doorman *d, bool is_there, const char *what) {
    if (is_there)
        tw_fail(d->ir->context, d->position, "%s is the compiler's to add, and cannot be in a kernel that it is given",
                what);
}

/* Whether the digits that `belongs` marks count up from 1 without overlap, and unless `may_skip` without gaps. */
static bool counts_up(const tw_layout *layout, const bool *belongs, bool by_stride, bool may_skip) {
    bool is_taken[TW_MAX_DIGITS] = {0};
    for (int64_t next = 1;;) {
        int lowest = -1;
        int64_t step = INT64_MAX;
        for (int i = 0; i < layout->count; i++) {
            int64_t own = by_stride ? layout->digits[i].stride : layout->digits[i].weight;
            if (belongs[i] && !is_taken[i] && own <= step)
                lowest = i, step = own;
        }
        if (lowest < 0)
            return true;
        if (step < next || (step > next && !may_skip) ||
            __builtin_mul_overflow(step, layout->digits[lowest].radix, &next) || next > INT32_MAX)
            return false;
        is_taken[lowest] = true;
    }
}

static bool is_one_to_one(const tw_layout *layout, int rank, tw_expr *const *shape, bool on_threads) {
    bool belongs[TW_MAX_DIGITS];
    for (int axis = TW_REPLICA; axis < rank; axis++) {
        for (int i = 0; i < layout->count; i++)
            belongs[i] = layout->digits[i].axis == axis;
        if (!counts_up(layout, belongs, false, false) ||
            (axis >= 0 && (shape[axis]->op != TW_INT || tw_layout_span(layout, axis) < shape[axis]->integer)))
            return false;
    }
    for (int place = TW_IN_THREAD; place <= TW_IN_OFFSET; place++) {
        for (int i = 0; i < layout->count; i++)
            belongs[i] = (int)layout->digits[i].place == place;
        if (!counts_up(layout, belongs, true, !on_threads))
            return false;
    }
    return true;
}

/* Layouts are hints, so one that the search could not use is dropped. */
static const tw_layout *usable(tw_ir *ir, const tw_layout *layout, int rank, tw_expr *const *shape, bool on_threads) {
    if (!layout || !is_one_to_one(layout, rank, shape, on_threads))
        return NULL;
    TW_EACH_DIGIT (digit, layout)
        if (digit->radix < 2 || (digit->place == TW_IN_THREAD ? !on_threads : digit->axis == TW_REPLICA))
            return NULL;
    int bits = layout->swizzle.bits, base = layout->swizzle.base, shift = layout->swizzle.shift;
    if (bits && (on_threads || shift < bits || base > 8 || shift > 8 ||
                 tw_layout_size(layout, TW_IN_OFFSET) % (INT64_C(1) << (base + bits))))
        return NULL;
    return tw_layout_size(layout, TW_IN_THREAD) <= tw_thread_count(ir) ? layout : NULL;
}

static void admit_buffer(const doorman *d, tw_buffer *buffer) {
    refuse_if(d, buffer->versions > 1, "a ring of versions");
    refuse_if(d, buffer->address >= 0, "a buffer's address");
    refuse_if(d, buffer->space == TW_WORKSPACE, "a workspace");
    refuse_if(d, buffer->hand_ordered, "`hand_ordered`");
    if (buffer->space == TW_LOCAL && tw_element_count(buffer) * tw_bytes(buffer->dtype) > MOST_LOCAL_BYTES)
        tw_fail(d->ir->context, d->position, "`%s` takes more than the %d KB that one thread can have\tUse a tensor.",
                buffer->name, MOST_LOCAL_BYTES / 1024);
    bool has_layout = buffer->space != TW_GLOBAL && buffer->space != TW_LOCAL;
    buffer->layout =
        has_layout ? usable(d->ir, buffer->layout, buffer->rank, buffer->shape, buffer->space == TW_FRAGMENT) : NULL;
}

static tw_expr *admit_expr(tw_ir *ir, tw_expr *expr, void *d) {
    (void)ir;
    refuse_if(d, expr->op == TW_PRIMITIVE, "a target's function");
    return expr;
}

static void limit_size(doorman *d, tw_stmt *stmt) {
    if (++d->statements > MOST_STATEMENTS)
        tw_fail(d->ir->context, d->position,
                "the kernel has more than %d statements\tUse a run-time loop in place of an unrolled one.",
                MOST_STATEMENTS);
    int64_t iterations = 1;
    for (int i = 0; stmt->op == TW_PARALLEL && i < stmt->arg_count; i++)
        if (stmt->args[i]->op == TW_INT)
            iterations = tw_saturating_multiply(iterations, tw_larger(stmt->args[i]->integer, 1));
    if (iterations > INT32_MAX)
        tw_fail(d->ir->context, d->position, "a parallel loop has 2^31 iterations or more\tSpread them over the grid.");
    if (stmt->op == TW_FOR && stmt->loop.unroll > 0 && tw_bounds(tw_trip_count(d->ir, stmt)).min > MOST_UNROLLED_TRIPS)
        stmt->loop.unroll = 0;
}

static bool admit_stmt(tw_stmt *stmt, void *data) {
    doorman *d = data;
    tw_op op = stmt->op;
    d->position = stmt->position;
    limit_size(d, stmt);
    refuse_if(d, op == TW_CALL || op == TW_CLOCK || op == TW_COMMIT || op == TW_AWAIT || op == TW_FUNCTION,
              tw_ops[op].name);
    refuse_if(d, stmt->engine != TW_CONTROL && op != TW_BARRIER, "a statement's engine");
    refuse_if(d, (op == TW_REDUCE || op == TW_SCAN || op == TW_COPY) && stmt->region_count > 2, "a third region");
    refuse_if(d, op == TW_GEMM && (stmt->arg_count > 1 || stmt->gemm.scales_in_l0), "what a product hands on");
    for (int r = 0; r < stmt->region_count && (op == TW_REDUCE || op == TW_SCAN); r++)
        if (stmt->regions[r].buffer->space == TW_LOCAL)
            tw_fail(d->ir->context, d->position,
                    "`%s` is private to each thread, but threads share this %s\tUse a fragment.",
                    stmt->regions[r].buffer->name, tw_ops[op].name);
    tw_rewrite_operands(d->ir, stmt, admit_expr, d);
    if (op == TW_ALLOC)
        admit_buffer(d, stmt->regions[0].buffer);
    if (op == TW_PARALLEL)
        stmt->layout = usable(d->ir, stmt->layout, stmt->arg_count, stmt->args, true);
    if (op == TW_GEMM) {
        stmt->gemm.transpose_a = stmt->gemm.transpose_a != 0;
        stmt->gemm.transpose_b = stmt->gemm.transpose_b != 0;
    }
    return true;
}

void tw_admit(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    doorman d = {ir, ir->position};
    refuse_if(&d, ir->block_count, "the count of blocks");
    TW_EACH (parameter, ir->parameters)
        if (parameter->buffer)
            admit_buffer(&d, parameter->buffer);
    tw_walk(ir->body, admit_stmt, &d);
}

/* See passes.h. A layout is checked whole, digit by digit; an access, at a fixed scatter of threads and slots. */
#include "analysis/layout.h"
#include "analysis/subscript.h"
#include "base/integer.h"
#include "base/text.h"
#include "layout/passes.h"

enum { MOST_POINTS = 24, SCATTER = 7919 };

typedef struct {
    tw_ir *ir;
    const tw_stmt *stmt;
    int64_t iteration[TW_MAX_RANK], salt;
} checker;

_Noreturn static void fail(const checker *c, const tw_buffer *fragment, const char *problem) {
    tw_fail_as(c->ir->context, TW_ERROR_INTERNAL, c->stmt->position, "the layouts chosen for %s are wrong: %s",
               fragment ? tw_format(c->ir->context, "`%s`", fragment->name) : "this loop", problem);
}

/* The digits of each axis, and of each place, must count from 1 without gap or overlap. */
static void check_digits(const checker *c, const tw_buffer *fragment, const tw_layout *layout, int rank,
                         const int64_t *shape) {
    TW_EACH_DIGIT (digit, layout) {
        int64_t weight = 1, stride = 1;
        TW_EACH_DIGIT (other, layout) {
            bool is_lower = other->weight < digit->weight || (other->weight == digit->weight && other < digit);
            weight *= other->axis == digit->axis && is_lower ? other->radix : 1;
            is_lower = other->stride < digit->stride || (other->stride == digit->stride && other < digit);
            stride *= other->place == digit->place && is_lower ? other->radix : 1;
        }
        if (weight != digit->weight || stride != digit->stride)
            fail(c, fragment, "two elements share a place");
    }
    for (int axis = 0; axis < rank; axis++)
        if (tw_layout_span(layout, axis) < shape[axis])
            fail(c, fragment, "some elements have no place");
    if (tw_layout_size(layout, TW_IN_THREAD) > tw_thread_count(c->ir))
        fail(c, fragment, "some elements are in threads that do not exist");
}

static bool holds(const tw_layout *layout, int64_t thread, const int64_t *element) {
    TW_EACH_DIGIT (digit, layout)
        if (digit->place == TW_IN_THREAD && digit->axis != TW_REPLICA &&
            element[digit->axis] / digit->weight % digit->radix != thread / digit->stride % digit->radix)
            return false;
    return thread < tw_layout_size(layout, TW_IN_THREAD);
}

static tw_expr *sample(tw_ir *ir, tw_expr *expr, void *data) {
    const checker *c = data;
    if (expr->op != TW_VAR)
        return expr;
    for (int axis = 0; axis < c->stmt->var_count; axis++)
        if (c->stmt->vars[axis] == expr->var)
            return tw_integer(ir, expr->dtype, c->iteration[axis]);
    tw_interval bounds = tw_bounds(expr);
    bool is_bounded = !tw_is_infinite(bounds.min) && !tw_is_infinite(bounds.max);
    return is_bounded ? tw_integer(ir, expr->dtype, bounds.min + c->salt % (bounds.max - bounds.min + 1)) : expr;
}

static void check_access(checker *c, const tw_loop_view *view, const tw_access *access) {
    const tw_layout *loop = c->stmt->layout;
    const tw_buffer *fragment = access->region.buffer;
    if ((access->mode & TW_WRITES) && tw_layout_span(loop, TW_REPLICA) != tw_layout_span(fragment->layout, TW_REPLICA))
        fail(c, fragment, "a write misses some holders of its element");
    tw_expr *indices[TW_MAX_RANK];
    for (int axis = 0; axis < fragment->rank; axis++)
        indices[axis] = tw_close_over(view, access->region.start[axis]);
    int64_t threads = tw_layout_size(loop, TW_IN_THREAD), slots = tw_layout_size(loop, TW_IN_OFFSET);
    for (c->salt = 0; c->salt < MOST_POINTS; c->salt++) {
        int64_t point = c->salt * SCATTER * SCATTER % (threads * slots), element[TW_MAX_RANK];
        tw_layout_element_of(loop, point % threads, point / threads, c->iteration);
        bool exists = true;
        for (int axis = 0; axis < c->stmt->var_count; axis++)
            exists &= c->iteration[axis] < c->stmt->args[axis]->integer;
        for (int axis = 0; axis < fragment->rank && exists; axis++) {
            const tw_expr *index = tw_rewrite(c->ir, indices[axis], sample, c);
            element[axis] = index->integer;
            exists = index->op == TW_INT && index->integer >= 0 && index->integer < tw_extent(fragment, axis);
        }
        if (exists && !holds(fragment->layout, point % threads, element))
            fail(c, fragment, "an iteration runs in a thread that lacks its element");
    }
}

static void check_loop(checker *c, tw_stmt *loop) {
    int64_t extents[TW_MAX_RANK];
    for (int axis = 0; axis < loop->var_count; axis++)
        extents[axis] = loop->args[axis]->integer;
    check_digits(c, NULL, loop->layout, loop->var_count, extents);
    tw_loop_view view = tw_view_loop(c->ir, loop);
    bool fills_registers = false, sees_own_effects = false;
    TW_EACH (access, view.accesses) {
        const tw_buffer *buffer = access->region.buffer;
        if (buffer->space == TW_FRAGMENT) {
            check_access(c, &view, access);
            fills_registers |= access->mode & TW_WRITES;
        } else if (buffer->space != TW_LOCAL && (access->mode == TW_READS || access->stmt->var_count)) {
            sees_own_effects |= tw_loop_writes(&view, buffer);
        }
    }
    if (fills_registers && sees_own_effects && tw_layout_span(loop->layout, TW_REPLICA) > 1)
        fail(c, NULL, "its replicas would race");
}

/* Each thread that holds part of a row, or of a product's left operand, must hold the results that it goes into. */
static void check_tile_op(const checker *c, const tw_stmt *stmt) {
    const tw_region *to = &stmt->regions[0], *from = &stmt->regions[1];
    const tw_layout *source = from->buffer->layout;
    int axes[TW_MAX_RANK];
    tw_long_axes(to, axes);
    int64_t threads = tw_layout_size(source, TW_IN_THREAD), slots = tw_layout_size(source, TW_IN_OFFSET);
    for (int64_t i = 0; i < MOST_POINTS; i++) {
        int64_t point = i * SCATTER * SCATTER % (threads * slots), part[TW_MAX_RANK], result[TW_MAX_RANK];
        tw_layout_element_of(source, point % threads, point / threads, part);
        tw_layout_element_of(to->buffer->layout, point % threads, 0, result);
        bool exists = true;
        for (int axis = 0, next = 0; axis < from->buffer->rank; axis++) {
            exists &= part[axis] < from->extent[axis];
            if (from->extent[axis] != 1 && axis != (stmt->op == TW_GEMM     ? 1
                                                    : stmt->op == TW_REDUCE ? stmt->fold.axis
                                                                            : -1))
                result[axes[next++]] = part[axis];
        }
        if (exists && !holds(to->buffer->layout, point % threads, result))
            fail(c, to->buffer, "a result is not in a thread that works it out");
    }
}

static bool check(tw_stmt *stmt, void *ir) {
    checker c = {ir, stmt};
    const tw_buffer *first = stmt->region_count ? stmt->regions[0].buffer : NULL;
    if (stmt->op == TW_PARALLEL)
        check_loop(&c, stmt);
    else if (stmt->op == TW_ALLOC && first && first->space == TW_FRAGMENT && first->layout)
        check_digits(&c, first, first->layout, first->rank, stmt->regions[0].extent);
    else if ((stmt->op == TW_GEMM || stmt->op == TW_REDUCE || stmt->op == TW_SCAN) &&
             stmt->regions[1].buffer->space == TW_FRAGMENT)
        check_tile_op(&c, stmt);
    return !tw_ops[stmt->op].is_tile_op;
}

void tw_check_ownership(tw_compilation *compilation) { tw_walk(compilation->ir->body, check, compilation->ir); }

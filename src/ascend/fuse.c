/* The loop's iterations are independent, and so may run statement by statement, if each tile that it writes is only
 * ever touched in the row that the loop's index names. */
#include "analysis/access.h"
#include "ascend/passes.h"
#include "ascend/relays.h"
#include "ascend/vector.h"
#include "base/integer.h"
#include "lower/passes.h"

static bool stays_in_its_row(tw_ir *ir, const tw_stmt *loop, tw_accesses accesses, const tw_region *written) {
    for (int axis = 0; axis < written->buffer->rank; axis++) {
        tw_expr *row = written->start[axis];
        int64_t factor;
        bool agrees = !row->reads_memory && tw_linear_in(ir, row, loop->vars[0], &factor) && factor &&
                      !tw_varies_in(loop, tw_substitute(ir, row, loop->vars[0], loop->args[0]));
        TW_EACH (access, accesses) {
            const tw_region *region = &access->region;
            if (agrees && region->buffer == written->buffer)
                agrees = tw_same(region->start[axis], row) && (!region->extent || region->extent[axis] == 1);
        }
        if (agrees)
            return true;
    }
    return false;
}

static bool is_written(tw_accesses accesses, const tw_buffer *buffer) {
    TW_EACH (access, accesses)
        if (access->mode & TW_WRITES && access->region.buffer == buffer)
            return true;
    return false;
}

static bool is_counted(const tw_stmt *loop) {
    return loop->op == TW_FOR && loop->args[0]->op == TW_INT && loop->args[1]->op == TW_INT &&
           loop->args[1]->integer - loop->args[0]->integer >= 2 && loop->vars[0]->dtype == TW_I32 &&
           !loop->loop.independent;
}

/* Whether a loop only looks rows of tensors up. It will still do so one at a time, but can then be shared out. */
static bool gathers(const tw_stmt *loop) {
    bool looks_up = false;
    TW_EACH_STMT (stmt, loop->body) {
        const tw_region *to = &stmt->regions[0], *from = &stmt->regions[1];
        if (stmt->op == TW_LET)
            looks_up |= stmt->args[0]->reads_memory;
        else if (stmt->op != TW_COPY || from->buffer->space != TW_GLOBAL || from->valid || to->buffer->hand_ordered ||
                 to->buffer->dtype != from->buffer->dtype)
            return false;
    }
    return looks_up;
}

static bool can_fuse(tw_ir *ir, tw_stmt *loop, const tw_mode *modes) {
    if (!is_counted(loop))
        return false;
    TW_EACH_STMT (stmt, loop->body) {
        bool is_work = stmt->op == TW_PARALLEL || stmt->op == TW_STORE || stmt->op == TW_COPY || stmt->op == TW_FILL;
        if ((!is_work && stmt->op != TW_LET) || stmt->var_count == TW_MAX_RANK ||
            (stmt->region_count && stmt->regions[0].buffer->rank == TW_MAX_RANK))
            return false;
    }
    tw_accesses accesses = tw_accesses_of(ir, loop);
    TW_EACH (access, accesses) {
        const tw_buffer *buffer = access->region.buffer;
        bool is_named = access->stmt->op == TW_LET;
        if (buffer->space == TW_GLOBAL && !(modes[buffer->id] & TW_WRITES) && gathers(loop))
            continue;
        if (buffer->space != TW_UB || access->engine != TW_CONTROL || (is_named && is_written(accesses, buffer)) ||
            (access->mode & TW_WRITES && !stays_in_its_row(ir, loop, accesses, &access->region)))
            return false;
    }
    return accesses.count > 0;
}

static tw_stmt *with_rows(tw_ir *ir, const tw_stmt *loop, tw_stmt *stmt) {
    tw_stmt *row = stmt->op == TW_COPY || stmt->op == TW_FILL ? tw_as_parallel(ir, stmt) : stmt;
    int64_t extents[TW_MAX_RANK] = {loop->args[1]->integer - loop->args[0]->integer};
    for (int axis = 0; axis < row->var_count; axis++)
        extents[1 + axis] = row->args[axis]->integer;
    ir->here = stmt->position;
    tw_stmt *all = tw_parallel(ir, 1 + row->var_count, extents);
    for (int axis = 0; axis < row->var_count; axis++) {
        all->vars[1 + axis] = row->vars[axis];
        all->args[1 + axis] = row->args[axis];
    }
    all->body = row->op == TW_PARALLEL ? row->body : row;
    tw_expr *index = tw_add(ir, loop->args[0], tw_use(ir, all->vars[0]));
    tw_rewrite_block(ir, all->body, tw_substitution_rule, &(tw_substitution){1, loop->vars, &index});
    return all;
}

/* The axis before all long ones along which a region moves by one with the index; -1 if it moves in any other way. */
static int stepping_axis(tw_ir *ir, const tw_region *region, const tw_var *index) {
    int found = -1;
    for (int axis = 0; axis < region->buffer->rank; axis++) {
        int64_t factor;
        if (!tw_linear_in(ir, region->start[axis], index, &factor) || (factor && (factor != 1 || found >= 0)))
            return -1;
        found = factor ? axis : found;
        if (region->extent[axis] > 1 && (found < 0 || found == axis))
            return -1;
    }
    return region->valid ? -1 : found;
}

/* A loop that only copies neighbouring rows to or from a tensor is one copy. */
static tw_stmt *join_copies(tw_ir *ir, tw_stmt *loop) {
    tw_stmt *copy = loop->body;
    if (!is_counted(loop) || loop->loop.stages > 1 || !copy || copy->next || copy->op != TW_COPY ||
        copy->engine != TW_CONTROL || tw_may_alias(copy->regions[0].buffer, copy->regions[1].buffer))
        return loop;
    int axes[2] = {stepping_axis(ir, &copy->regions[0], loop->vars[0]),
                   stepping_axis(ir, &copy->regions[1], loop->vars[0])};
    if (axes[0] < 0 || axes[1] < 0)
        return loop;
    for (int i = 0; i < 2; i++) {
        tw_region *region = &copy->regions[i];
        tw_expr *rewind = tw_sub(ir, loop->args[0], tw_use(ir, loop->vars[0]));
        tw_slice_region(ir, region, axes[i], rewind, loop->args[1]->integer - loop->args[0]->integer);
        for (int axis = 0; axis < region->buffer->rank; axis++)
            region->start[axis] = tw_simplify(ir, region->start[axis]);
    }
    return copy;
}

/* The longest row, of a block or more, whose element an index picks by its remainder; 0 if there is none. */
static int64_t row_width(tw_ir *ir, tw_stmt *loop, const tw_var *index) {
    int64_t width = 0;
    tw_accesses accesses = tw_accesses_of(ir, loop);
    TW_EACH (access, accesses) {
        const tw_buffer *buffer = access->region.buffer;
        tw_digit_view digit = buffer->rank ? tw_as_digit(access->region.start[buffer->rank - 1]) : (tw_digit_view){0};
        if (digit.radix >= tw_per_block(buffer->dtype) && digit.weight == 1 && tw_is_var(digit.of, index))
            width = tw_larger(width, digit.radix);
    }
    return width;
}

/* A loop that counts through rows with one index, as x[i // 64, i % 64], gets an index for the rows. */
static void unflatten(tw_ir *ir, tw_stmt *loop) {
    int last = loop->var_count - 1;
    tw_var *flat = loop->vars[last];
    int64_t extent = loop->args[last]->integer, width = row_width(ir, loop, flat), extents[TW_MAX_RANK];
    if (!width || extent % width || extent == width || loop->var_count == TW_MAX_RANK)
        return;
    for (int axis = 0; axis <= last + 1; axis++)
        extents[axis] = axis < last ? loop->args[axis]->integer : axis == last ? extent / width : width;
    tw_stmt *rows = tw_parallel(ir, last + 2, extents);
    for (int axis = 0; axis < last; axis++) {
        rows->vars[axis] = loop->vars[axis];
        rows->args[axis] = loop->args[axis];
    }
    tw_expr *index = tw_add(ir, tw_times(ir, tw_use(ir, rows->vars[last]), width), tw_use(ir, rows->vars[last + 1]));
    index = tw_cast(ir, flat->dtype, index);
    tw_rewrite_block(ir, loop->body, tw_substitution_rule, &(tw_substitution){1, &flat, &index});
    loop->vars = rows->vars;
    loop->args = rows->args;
    loop->var_count = loop->arg_count = last + 2;
}

typedef struct {
    const tw_mode *modes;
    const int *uses;
} fuser;

static bool moves_whole_tile(const tw_stmt *stmt, bool is_beside) {
    return is_beside && stmt->op == TW_COPY && tw_is_whole(&stmt->regions[1]) &&
           stmt->regions[0].buffer->dtype == stmt->regions[1].buffer->dtype;
}

/* A row that passes through a tile of its own goes straight to its place. */
static void skip_relays(tw_ir *ir, const fuser *f, tw_stmt **link) {
    while (*link) {
        const tw_buffer *tile = (*link)->regions[0].buffer, *tensor = (*link)->regions[1].buffer;
        bool is_row = (*link)->op == TW_COPY && (*link)->engine == TW_CONTROL && tensor->space == TW_GLOBAL &&
                      !(f->modes[tensor->id] & TW_WRITES) && f->uses[tile->id] == 2;
        if (!is_row || !tw_skip_relay(ir, link, 2, moves_whole_tile))
            link = &(*link)->next;
    }
}

static tw_stmt *fuse(tw_ir *ir, tw_stmt *loop, void *data) {
    const fuser *f = data;
    if (loop->op == TW_FOR)
        skip_relays(ir, f, &loop->body);
    if (loop->op == TW_PARALLEL && loop->engine == TW_CONTROL)
        unflatten(ir, loop);
    if (!can_fuse(ir, loop, f->modes))
        return join_copies(ir, loop);
    tw_block block = {0};
    for (tw_stmt *stmt = loop->body, *next; stmt; stmt = next) {
        next = stmt->next;
        stmt->next = NULL;
        if (stmt->op == TW_LET)
            tw_rewrite_block(ir, next, tw_substitution_rule, &(tw_substitution){1, stmt->vars, stmt->args});
        else
            tw_emit(&block, with_rows(ir, loop, stmt));
    }
    return block.first;
}

void tw_fuse_rows(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    tw_expand(ir, &ir->body, fuse, &(fuser){tw_buffer_modes(ir), tw_count_accesses(ir, ir->body)});
}

/* Tiles that leave a product's layout for memory. Each warp has 16 rows of every band, and writes them by stmatrix. On
 * the way to global memory they pass through a few kilobytes that are the warp's own, from which one of its lanes has
 * TMA store or add them. So no warp waits for another, and the next tile's products start while these drain. */
#include "base/integer.h"
#include "base/text.h"
#include "cuda/lower.h"
#include "cuda/tile_writes.h"
#include "cuda/tiles.h"
#include "layout/traffic.h"
#include "lower/passes.h"

enum { SQUARE_SLOTS = 8 };

typedef struct {
    tw_tile_write write;
    int64_t down, across; /* warps */
    bool is_last;         /* every other use of shared memory is over */
    bool follows_none;    /* its staging is fresh */
} result;

struct tw_results {
    TW_LIST(result) all;
    /* Of the staging for each warp: first in memory of its own, then in what the kernel is done with. */
    int64_t addresses[2], warp_bytes[2];
    const result *first_last;
    bool is_busy[TW_ENGINE_COUNT]; /* when that one starts */
};

static int64_t columns_of(const result *r) { return r->write.loop->args[1]->integer / r->across; }
static int64_t bands_of(const result *r) { return r->write.loop->args[0]->integer / (TW_MMA_ROWS * r->down); }
static int64_t row_bytes_of(const result *r) { return columns_of(r) * tw_bytes(r->write.box.buffer->dtype); }

/* ---- Planning ---- */

static bool find_warps(tw_ir *ir, result *r) {
    const tw_stmt *loop = r->write.loop;
    tw_count_warps(loop->layout, &r->down, &r->across);
    if (!r->down || !r->across || loop->args[0]->integer % (TW_MMA_ROWS * r->down) ||
        loop->args[1]->integer % (TW_MMA_COLUMNS * r->across))
        return false;
    tw_layout have = *loop->layout, want = tw_product_threads(ir, loop->args[1]->integer, r->down, r->across);
    tw_make_spread(&have);
    tw_make_spread(&want);
    return tw_layout_equal(&have, &want);
}

static bool suits_stmatrix(tw_ir *ir, const result *r) {
    const tw_region *box = &r->write.box;
    tw_loop_view view = tw_view_loop(ir, r->write.loop);
    int accesses = 0;
    TW_EACH (access, view.accesses)
        accesses += access->region.buffer == box->buffer;
    tw_subscripts subscripts = tw_subscripts_of(&view, box->buffer, r->write.write->regions[0].start);
    return box->buffer->space == TW_SHARED && tw_bytes(box->buffer->dtype) == 2 && r->write.write->op == TW_STORE &&
           accesses == 1 && columns_of(r) % TW_MMA_ROWS == 0 && tw_is_constant(r->write.is_unmasked, true) &&
           tw_vector_width(&subscripts, box->buffer->layout, !r->write.is_transposed) == TW_VECTOR_BYTES / 2;
}

static void find_results(const tw_lowering *lowering, const tw_taint *varying, tw_stmt *block, bool repeats,
                         bool is_top) {
    tw_ir *ir = lowering->ir;
    tw_results *results = lowering->results;
    TW_EACH_STMT (stmt, block) {
        bool needs_shared = stmt->op == TW_WAIT || stmt->op == TW_CALL;
        tw_accesses accesses = tw_is_task(stmt) ? tw_accesses_of(ir, stmt) : tw_own_accesses(ir, stmt);
        TW_EACH (access, accesses)
            needs_shared |= access->region.buffer->space == TW_SHARED;
        TW_EACH (earlier, results->all)
            earlier->is_last &= !needs_shared;
        result r = {.is_last = is_top && !stmt->guard && !needs_shared};
        if (!tw_is_task(stmt)) {
            find_results(lowering, varying, stmt->body, repeats || (tw_is_loop(stmt) && !stmt->loop.independent),
                         false);
            find_results(lowering, varying, stmt->otherwise, repeats, false);
        } else if (tw_find_tile_write(ir, varying, stmt, &r.write) && find_warps(ir, &r) &&
                   (suits_stmatrix(ir, &r) ||
                    (!lowering->compilation->options.no_tma && row_bytes_of(&r) % TW_NARROWEST_PANEL == 0 &&
                     tw_suits_bulk_store(ir, &r.write, repeats)))) {
            r.follows_none = is_top;
            TW_EACH (earlier, results->all) {
                earlier->is_last &= r.is_last; /* the two kinds of staging may overlap */
                r.follows_none &= earlier->write.box.buffer->space != TW_GLOBAL;
            }
            TW_PUSH(ir->context, results->all, r);
        }
    }
}

/* All that is wanted, or else whole pieces of 16 rows. */
static int64_t fit(int64_t wanted, int64_t room) {
    int64_t piece = (int64_t)TW_MMA_ROWS * TW_WIDEST_PANEL;
    while (piece > room && piece > (int64_t)TW_MMA_ROWS * TW_NARROWEST_PANEL)
        piece /= 2;
    return tw_smaller(tw_round_up(wanted, piece), tw_larger(room, 0) / piece * piece);
}

void tw_plan_results(tw_lowering *lowering, const tw_taint *varying, tw_stmt *main) {
    tw_compilation *compilation = lowering->compilation;
    tw_program *program = compilation->program;
    tw_results *results = lowering->results = TW_NEW(lowering->ir->context, tw_results);
    if (program->has_wgmma)
        find_results(lowering, varying, main, false, true);
    int64_t wanted[2] = {0, 0}, warps = lowering->threads / TW_WARP,
            alignment = (int64_t)TW_TILE_ROWS * TW_WIDEST_PANEL;
    TW_EACH (r, results->all)
        if (r->write.box.buffer->space == TW_GLOBAL)
            wanted[r->is_last] = tw_larger(wanted[r->is_last], bands_of(r) * TW_MMA_ROWS * row_bytes_of(r));
    TW_EACH (r, results->all)
        results->first_last = !results->first_last && r->is_last ? r : results->first_last;
    for (tw_engine engine = TW_TENSOR; results->first_last && engine <= TW_BULK_STORE; engine++)
        results->is_busy[engine] = tw_may_be_busy(main, results->first_last->write.loop, engine, false);
    results->is_busy[TW_BULK_STORE] |= wanted[0] > 0;
    bool is_paired = tw_has_room_for_two(program->chip, program->shared_bytes) &&
                     (program->resident_blocks || lowering->threads == TW_WARP_GROUP);
    int64_t limit = tw_shared_limit(program->chip, is_paired ? 2 : 1);
    results->addresses[0] = tw_round_up(program->shared_bytes, alignment);
    for (int is_last = 0; is_last < 2 && (wanted[0] || wanted[1]); is_last++) {
        int64_t start = results->addresses[is_last];
        results->warp_bytes[is_last] = fit(wanted[is_last], (limit - start) / warps);
        if (!results->warp_bytes[is_last])
            continue;
        program->shared_bytes = tw_larger(program->shared_bytes, start + warps * results->warp_bytes[is_last]);
        TW_PUSH(lowering->ir->context, program->placements,
                (tw_placement){"staged results", TW_SHARED, start, warps * results->warp_bytes[is_last]});
    }
    if (wanted[0] && !results->warp_bytes[0] && compilation->plan.persistent && compilation->plan.staged_stores) {
        compilation->overflowed = TW_SHARED;
        tw_fail(lowering->ir->context, lowering->ir->position, "there is no room to stage the results");
    }
}

/* ---- Lowering ---- */

typedef struct {
    const tw_lowering *lowering;
    tw_ir *ir;
    const result *r;
    tw_buffer *values;
    tw_expr *lane, *row, *column; /* the last two of the warp's first element */
    tw_block out;
} writer;

static tw_stmt *keep_value(tw_ir *ir, tw_stmt *stmt, void *element) {
    const tw_region *to = element;
    if (stmt->op == TW_IF || stmt->op == TW_LET)
        return stmt->op == TW_IF ? stmt->body : stmt;
    return tw_store(ir, to->buffer, to->start, tw_before_narrowing(stmt->args[0]));
}

/* Runs the loop into registers, in the order of an accumulator. */
static void compute_values(writer *w) {
    tw_ir *ir = w->ir;
    const tw_tile_write *write = &w->r->write;
    tw_stmt *loop = tw_clone_stmt(ir, write->loop);
    int64_t shape[] = {loop->args[0]->integer, loop->args[1]->integer};
    w->values = tw_new_buffer(ir, tw_format(ir->context, "%s_values", write->box.buffer->name), TW_FRAGMENT,
                              tw_before_narrowing(write->write->args[0])->dtype, 2, shape);
    tw_layout layout = *loop->layout;
    tw_make_spread(&layout);
    tw_add_slots(ir, &layout, 2, shape, true);
    w->values->layout = tw_layout_finish(ir, &layout);
    tw_region element = tw_element(ir, w->values, (tw_expr *[]){tw_use(ir, loop->vars[0]), tw_use(ir, loop->vars[1])});
    tw_expand_all(ir, &loop->body, keep_value, &element);
    tw_learn_block(ir, loop);
    tw_emit(&w->out, tw_alloc(ir, w->values));
    tw_emit(&w->out, tw_lower_loop(w->lowering, loop));
}

static tw_expr *address_in(tw_ir *ir, const tw_region *box, tw_expr *row, tw_expr *column) {
    tw_expr *indices[TW_MAX_RANK + 1];
    tw_region_element(ir, box, (tw_expr *[]){row, column}, indices);
    return tw_address(ir, box->buffer, indices);
}

/* Writes `width` columns of one band, from (band, first) of the warp's values to (row, column) of a box. */
static tw_stmt *write_piece(const writer *w, const tw_region *box, tw_expr *row, tw_expr *column, tw_expr *band,
                            tw_expr *first, int64_t width) {
    tw_ir *ir = w->ir;
    tw_dtype dtype = box->buffer->dtype;
    bool is_square = tw_bytes(dtype) == 2, flips = w->r->write.is_transposed;
    int count = is_square ? SQUARE_SLOTS : 2;
    tw_nest nest = {0};
    int64_t step = is_square ? TW_MMA_ROWS : TW_MMA_COLUMNS;
    tw_expr *along = tw_times(ir, tw_count_to(ir, &nest, "j", width / step), step);
    tw_expr *half = tw_times(ir, tw_count_to(ir, &nest, "half", is_square ? 1 : 2), TW_TILE_ROWS);
    tw_expr *from = tw_address(ir, w->values, (tw_expr *[]){tw_add(ir, band, half), tw_add(ir, first, along)});
    tw_block block = {0};
    from = tw_emit_narrowed(ir, &block, from, dtype, count);
    tw_expr *lane = w->lane, *in_eight = tw_modulo(ir, lane, TW_TILE_ROWS);
    tw_expr *down = tw_add(ir, half, tw_over(ir, lane, 4)), *across = tw_times(ir, tw_modulo(ir, lane, 4), 2);
    if (is_square) {
        down = flips ? tw_times(ir, tw_modulo(ir, tw_over(ir, lane, TW_TILE_ROWS), 2), TW_TILE_ROWS)
                     : tw_modulo(ir, lane, TW_MMA_ROWS);
        across = tw_times(ir, tw_over(ir, lane, TW_MMA_ROWS), TW_TILE_ROWS);
        across = flips ? tw_add(ir, across, in_eight) : across;
    }
    tw_expr *at[] = {tw_add(ir, row, down), tw_add(ir, tw_add(ir, column, along), across)};
    const char *name = !is_square ? "tw_store<2>" : flips ? "tw_store_matrices<true>" : "tw_store_matrices<false>";
    tw_emit(&block, tw_call(ir, name, TW_ARGS(address_in(ir, box, at[flips], at[!flips]), from)));
    return tw_in_nest(ir, &nest, block.first);
}

static tw_expr *count_bands(const writer *w, tw_nest *nest) { return tw_count_to(w->ir, nest, "band", bands_of(w->r)); }

static tw_expr *row_of_band(const writer *w, tw_expr *band) { return tw_times(w->ir, band, TW_MMA_ROWS * w->r->down); }

static void write_to_shared(writer *w) {
    tw_nest nest = {0};
    tw_expr *band = row_of_band(w, count_bands(w, &nest));
    tw_emit(&w->out, tw_in_nest(w->ir, &nest,
                                write_piece(w, &w->r->write.box, tw_add(w->ir, w->row, band), w->column, band,
                                            tw_index(w->ir, 0), columns_of(w->r))));
}

static tw_stmt *await_reads(tw_ir *ir, int64_t pending) {
    tw_stmt *await = tw_call(ir, tw_format(ir->context, "tw_bulk_await<%d>", (int)pending), 0, NULL);
    await->next = tw_call(ir, "tw_warp_barrier", 0, NULL);
    return await;
}

/* The warp's staging is a ring of pieces, each 16 rows of one panel. */
static void write_to_global(writer *w) {
    tw_ir *ir = w->ir;
    const result *r = w->r;
    const tw_region *box = &r->write.box;
    int64_t bytes = w->lowering->results->warp_bytes[r->is_last];
    int64_t panel_bytes = tw_gcd(tw_gcd(row_bytes_of(r), TW_WIDEST_PANEL), bytes / TW_MMA_ROWS);
    int64_t width = panel_bytes / tw_bytes(box->buffer->dtype), ring = bytes / panel_bytes / TW_MMA_ROWS;
    tw_buffer *staged =
        tw_new_buffer(ir, tw_format(ir->context, "%s_staged", box->buffer->name), TW_SHARED, box->buffer->dtype, 2,
                      (int64_t[]){w->lowering->threads / TW_WARP * ring * TW_MMA_ROWS, width});
    tw_give_panels(w->lowering->compilation, staged);
    staged->address = w->lowering->results->addresses[r->is_last];
    tw_emit(&w->out, tw_alloc(ir, staged));
    tw_emit(&w->out, r->follows_none ? NULL : await_reads(ir, 0));

    tw_nest nest = {0};
    tw_block piece = {0}, issue = {0};
    int64_t panels = columns_of(r) / width;
    tw_expr *band = count_bands(w, &nest), *panel = tw_count_to(ir, &nest, "panel", panels);
    tw_expr *number = tw_add(ir, tw_times(ir, band, panels), panel), *zero = tw_index(ir, 0);
    tw_expr *top =
        tw_times(ir, tw_add(ir, tw_times(ir, w->lowering->warp, ring), tw_modulo(ir, number, ring)), TW_MMA_ROWS);
    tw_emit(&piece,
            tw_when(ir, tw_simplify(ir, tw_binary(ir, TW_LE, tw_index(ir, ring), number)), await_reads(ir, ring - 1)));
    tw_region whole = tw_whole(ir, staged), to = tw_clone_region(ir, box);
    tw_emit(&piece, write_piece(w, &whole, top, zero, row_of_band(w, band), tw_times(ir, panel, width), width));
    tw_emit(&piece, tw_call(ir, "tw_async_fence", 0, NULL));
    tw_emit(&piece, tw_call(ir, "tw_warp_barrier", 0, NULL));

    int axes[TW_MAX_RANK];
    tw_long_axes(box, axes);
    tw_region_element(
        ir, box,
        (tw_expr *[]){tw_add(ir, w->row, row_of_band(w, band)), tw_add(ir, w->column, tw_times(ir, panel, width))},
        to.start);
    tw_region from = tw_box(ir, staged, (tw_expr *[]){top, zero},
                            (int64_t[]){to.extent[axes[0]] = TW_MMA_ROWS, to.extent[axes[1]] = width});
    tw_emit(&issue, tw_lower_bulk_store(w->lowering, &to, &from, r->write.write->op == TW_ATOMIC));
    tw_emit(&issue, tw_call(ir, "tw_bulk_commit", 0, NULL));
    tw_emit(&piece, tw_if(ir, tw_primitive(ir, TW_BOOL, "tw_is_leader", 0, NULL), issue.first, NULL));
    tw_emit(&w->out, tw_in_nest(ir, &nest, piece.first));
}

/* Before the first result that takes over the kernel's shared memory. */
static tw_stmt *drain(const tw_lowering *lowering) {
    tw_block block = {0};
    for (tw_engine engine = TW_TENSOR; engine <= TW_BULK_STORE; engine++)
        if (lowering->results->is_busy[engine])
            tw_emit(&block, tw_group_call(lowering->ir, TW_AWAIT, engine, 0));
    tw_emit(&block, tw_thread_barrier(lowering));
    return block.first;
}

tw_stmt *tw_lower_result(const tw_lowering *lowering, tw_stmt *loop) {
    tw_ir *ir = lowering->ir;
    const result *r = NULL;
    TW_EACH (each, lowering->results->all)
        r = each->write.loop == loop ? each : r;
    bool leaves = r && r->write.box.buffer->space == TW_GLOBAL;
    if (!r || (leaves && !lowering->results->warp_bytes[r->is_last]))
        return tw_lower_loop(lowering, loop);
    writer w = {lowering,
                ir,
                r,
                .lane = tw_modulo(ir, lowering->thread, TW_WARP),
                .row = tw_times(ir, tw_modulo(ir, lowering->warp, r->down), TW_MMA_ROWS),
                .column = tw_times(ir, tw_modulo(ir, tw_over(ir, lowering->warp, r->down), r->across), columns_of(r))};
    tw_block all = {0};
    tw_emit(&all, r == lowering->results->first_last ? drain(lowering) : NULL);
    compute_values(&w);
    (leaves ? write_to_global : write_to_shared)(&w);
    tw_stmt *fast = tw_when(ir, tw_is_active(lowering, loop->layout), w.out.first);
    loop->parallel.is_implied = true; /* it is in the report already */
    bool is_masked = !tw_is_constant(r->write.is_unmasked, true);
    tw_emit(&all, is_masked ? tw_if(ir, r->write.is_unmasked, fast, tw_lower_loop(lowering, loop)) : fast);
    return all.first;
}

tw_stmt *tw_await_results(const tw_lowering *lowering) {
    const int64_t *bytes = lowering->results->warp_bytes;
    return bytes[0] || bytes[1] ? tw_group_call(lowering->ir, TW_AWAIT, TW_BULK_STORE, 0) : NULL;
}

/* A transfer moves rows. Of the box that a copy names off chip, only the part that exists is moved, which is worked out
 * at run time unless it can be proved; a load first clears its tile if that part is not the whole. */
#include "ascend/select_950.h"
#include "ascend/simd/passes.h"
#include "ascend/vector.h"
#include "base/integer.h"
#include "base/text.h"

/* Limits of the instructions' fields. */
enum { MAX_BURSTS = 4095, MAX_NZ_ROWS = 16384, MAX_NZ_PITCH = 65535 };
#define MAX_PITCH_BYTES INT64_C(0xffffffff)

/* The part of one axis that exists. */
typedef struct {
    int near_axis, far_axis; /* -1 where the copy has no such axis */
    tw_expr *skip, *count;
    tw_expr *step; /* along the far axis, if it is not 1 */
} span;

typedef struct {
    tw_calls *calls;
    tw_ir *ir;
    tw_region near, far; /* their starts follow the loops that are opened */
    int rank;
    span spans[TW_MAX_RANK + 2]; /* the last two are rows and columns */
    tw_expr *exists, *is_partial;
    bool rectifies;
} mover;

static tw_expr *smaller(tw_ir *ir, tw_expr *a, tw_expr *b) {
    return tw_prove(ir, tw_binary(ir, TW_LE, a, b))   ? a
           : tw_prove(ir, tw_binary(ir, TW_LE, b, a)) ? b
                                                      : tw_binary(ir, TW_MIN, a, b);
}

static span clamp(mover *m, int near_axis, int axis, const char *name) {
    tw_ir *ir = m->ir;
    tw_expr *zero = tw_index(ir, 0), *start = m->far.start[axis], *extent = tw_index(ir, m->far.extent[axis]);
    tw_expr *end = smaller(ir, extent, tw_sub(ir, m->far.buffer->shape[axis], start)), *skip = zero;
    if (m->far.valid && m->far.valid[axis])
        end = smaller(ir, end, m->far.valid[axis]);
    if (!tw_prove(ir, tw_binary(ir, TW_LE, zero, start)))
        skip = tw_emit_index(ir, &m->calls->out, "skip", tw_binary(ir, TW_MAX, tw_sub(ir, zero, start), zero));
    tw_expr *count = tw_emit_index(ir, &m->calls->out, name, tw_sub(ir, end, skip));
    m->exists = tw_and(ir, m->exists, tw_binary(ir, TW_LT, zero, count));
    m->is_partial = tw_binary(ir, TW_OR, m->is_partial, tw_binary(ir, TW_LT, count, extent));
    return (span){near_axis, axis, skip, count};
}

static void find_spans(mover *m) {
    int near[TW_MAX_RANK], far[TW_MAX_RANK], count = 2;
    if (m->near.buffer->space == TW_UB) {
        tw_long_axes(&m->near, near);
        count = tw_long_axes(&m->far, far);
    } else {
        tw_matrix_axes(&m->near, near);
        tw_matrix_axes(&m->far, far);
    }
    /* Rows of one element each, which have a block to themselves in UB. */
    bool is_column = m->near.buffer->space == TW_UB && count && near[count - 1] != tw_lane_axis(m->near.buffer);
    span single = {-1, -1, tw_index(m->ir, 0), tw_index(m->ir, 1)};
    while (m->rank + count + is_column < 2)
        m->spans[m->rank++] = single;
    for (int axis = 0, next = 0; axis < m->far.buffer->rank; axis++) {
        if (next == count || far[next] != axis) {
            clamp(m, -1, axis, "present");
            continue;
        }
        m->spans[m->rank++] = clamp(m, near[next], axis, next == count - 1 && !is_column ? "columns" : "rows");
        next++;
    }
    if (is_column)
        m->spans[m->rank++] = single;
}

static void advance(mover *m, const span *s, tw_expr *steps) {
    if (s->far_axis < 0)
        return;
    m->near.start[s->near_axis] = tw_add(m->ir, m->near.start[s->near_axis], steps);
    m->far.start[s->far_axis] =
        tw_add(m->ir, m->far.start[s->far_axis], s->step ? tw_mul(m->ir, steps, s->step) : steps);
}

static tw_expr *far_pitch(const mover *m) {
    const span *rows = &m->spans[m->rank - 2];
    if (rows->far_axis < 0)
        return m->spans[m->rank - 1].count;
    tw_expr *pitch = tw_pitch(m->ir, m->far.buffer, rows->far_axis);
    return rows->step ? tw_mul(m->ir, pitch, rows->step) : pitch;
}

/* Opens the loop over groups of up to `most` rows, or over single rows if the pitch does not suit its field. */
static tw_nest open_rows(mover *m, int64_t most, int64_t max_pitch, tw_expr **count, tw_expr **pitch) {
    tw_ir *ir = m->ir;
    const span *rows = &m->spans[m->rank - 2];
    tw_expr *columns = m->spans[m->rank - 1].count, *own = far_pitch(m);
    tw_expr *fits = tw_binary(ir, TW_LE, columns, own);
    if (own->dtype == TW_I64 || max_pitch < INT32_MAX)
        fits = tw_and(ir, fits, tw_binary(ir, TW_LE, own, tw_index(ir, max_pitch)));
    fits = tw_simplify(ir, fits);
    tw_expr *group =
        tw_emit_index(ir, &m->calls->out, "group", tw_select(ir, fits, tw_index(ir, most), tw_index(ir, 1)));
    *pitch = tw_select(ir, fits, own, columns);
    *count = rows->count;
    if (tw_prove(ir, tw_binary(ir, TW_LE, rows->count, group)))
        return tw_nest_branch(m->calls, tw_bool(ir, true));
    tw_expr *groups = tw_binary(ir, TW_TRUNC_DIV, tw_plus(ir, tw_add(ir, rows->count, group), -1), group);
    tw_nest scope = tw_nest_loop(m->calls, "row_group", groups);
    tw_expr *first = tw_mul(ir, scope.index, group);
    *count = tw_simplify(ir, smaller(ir, group, tw_sub(ir, rows->count, first)));
    advance(m, rows, first);
    return scope;
}

static tw_expr *pointer(const mover *m, const tw_region *region, tw_dtype dtype) {
    return tw_pointer(m->ir, dtype, region->buffer, region->start);
}

/* ---- UB ---- */

/* Makes one pipe wait for the other, on the spot. */
static void hand_over(mover *m, tw_engine from, tw_engine to) {
    if (m->calls->spare_flag < 0) {
        tw_call_barrier(m->calls, "PIPE_ALL");
        return;
    }
    tw_call_flag(m->calls, TW_SIGNAL, from, to, tw_index(m->ir, m->calls->spare_flag));
    tw_call_flag(m->calls, TW_WAIT, from, to, tw_index(m->ir, m->calls->spare_flag));
}

/* Clearing is Vector work inside a task of MTE2, which has waited for all earlier users of the tile. */
static void clear_ub(mover *m) {
    tw_ir *ir = m->ir;
    tw_buffer *tile = m->near.buffer;
    int lanes = tw_lane_axis(tile);
    int64_t extents[2] = {1, tw_round_up(m->near.extent[lanes], tw_per_block(tile->dtype))};
    const span *rows = &m->spans[m->rank - 2];
    tw_region at = tw_clone_region(ir, &m->near);
    tw_nest scopes[TW_MAX_RANK];
    hand_over(m, TW_VECTOR_MTE2, TW_VECTOR_V);
    for (int i = 0; i < m->rank - 2; i++) {
        int axis = m->spans[i].near_axis;
        scopes[i] = tw_nest_loop(m->calls, "plane", tw_index(ir, at.extent[axis]));
        at.start[axis] = tw_add(ir, at.start[axis], scopes[i].index);
    }
    extents[0] = rows->near_axis < 0 ? 1 : at.extent[rows->near_axis];
    tw_stmt *fill = tw_parallel(ir, 2, extents);
    if (rows->near_axis >= 0)
        at.start[rows->near_axis] = tw_add(ir, at.start[rows->near_axis], tw_use(ir, fill->vars[0]));
    at.start[lanes] = tw_add(ir, at.start[lanes], tw_use(ir, fill->vars[1]));
    tw_expr *zero = tw_primitive(ir, TW_U32, "asc_duplicate", TW_ARGS(tw_integer(ir, TW_U32, 0)));
    fill->body = tw_store(ir, tile, at.start, tw_bitcast(ir, tile->dtype, zero));
    if (m->calls->chip->has_vector_registers) {
        fill->body->args[0] = tw_constant(ir, tile->dtype, 0);
        tw_emit(&m->calls->out, tw_as_function(ir, fill));
    } else {
        tw_select_vector(m->calls, fill);
    }
    for (int i = m->rank - 3; i >= 0; i--)
        tw_close_nest(m->calls, scopes[i]);
    hand_over(m, TW_VECTOR_V, TW_VECTOR_MTE2);
}

static void move_ub_rows(mover *m, bool loads) {
    tw_ir *ir = m->ir;
    const span *rows = &m->spans[m->rank - 2], *columns = &m->spans[m->rank - 1];
    tw_dtype own = m->near.buffer->dtype, dtype = own == TW_BOOL ? TW_U8 : tw_bytes(own) == 8 ? TW_U32 : own;
    int64_t bytes = tw_bytes(own), per_block = tw_per_block(own), scale = bytes / tw_bytes(dtype);
    /* A load that starts inside a block pads up to there, and pads the rest of its last block. */
    tw_expr *zero = tw_index(ir, 0), *left = zero, *right = zero;
    if (loads && columns->far_axis >= 0) {
        left = tw_divisor(columns->skip) % per_block ? tw_modulo(ir, columns->skip, per_block) : zero;
        right = tw_simplify(ir, tw_modulo(ir, tw_sub(ir, zero, tw_add(ir, left, columns->count)), per_block));
        m->near.start[columns->near_axis] = tw_sub(ir, m->near.start[columns->near_axis], left);
    }
    tw_expr *count, *pitch;
    tw_nest scope = open_rows(m, MAX_BURSTS, MAX_PITCH_BYTES / bytes, &count, &pitch);
    tw_expr *near_gap = zero, *far_gap = tw_sub(ir, pitch, columns->count);
    if (tw_bounds(pitch).max > INT32_MAX / bytes)
        far_gap = tw_cast(ir, TW_I64, far_gap);
    far_gap = tw_simplify(ir, tw_times(ir, far_gap, bytes));
    if (rows->near_axis >= 0) {
        tw_expr *blocks = tw_over(ir, tw_plus(ir, tw_add(ir, left, columns->count), per_block - 1), per_block);
        near_gap = tw_simplify(
            ir, tw_sub(ir, tw_index(ir, tw_distance(m->near.buffer, rows->near_axis, 1) / per_block), blocks));
    }
    tw_expr *near = pointer(m, &m->near, dtype), *far = pointer(m, &m->far, dtype),
            *length = tw_times(ir, columns->count, bytes);
    if (m->calls->chip->architecture == TW_ARCH_3510) {
        int64_t near_pitch = rows->near_axis < 0 ? 0 : tw_distance(m->near.buffer, rows->near_axis, 1) * bytes;
        tw_expr *far_bytes = tw_simplify(ir, tw_times(ir, tw_cast(ir, far_gap->dtype, pitch), bytes));
        tw_move_rows_on_950(m->calls,
                            &(tw_rows){near, far, count, length, tw_index(ir, near_pitch), far_bytes,
                                       m->calls->is_streamed[m->far.buffer->id]},
                            loads, tw_times(ir, left, scale), tw_times(ir, right, scale));
    } else if (loads)
        TW_CALL(m->calls, "asc_copy_gm2ub_align", near, far, count, length, tw_times(ir, left, scale),
                tw_times(ir, right, scale), far_gap, near_gap);
    else
        TW_CALL(m->calls, "asc_copy_ub2gm_align", far, near, count, length, zero, zero, near_gap, far_gap);
    tw_close_nest(m->calls, scope);
}

void tw_select_steps(tw_calls *calls, tw_stmt *loop) {
    tw_ir *ir = calls->ir;
    bool loads = loop->engine == TW_VECTOR_MTE2;
    mover m = {calls, ir, tw_clone_region(ir, &loop->body->regions[!loads]),
               tw_clone_region(ir, &loop->body->regions[loads]), .rank = 2};
    tw_expr *zero = tw_index(ir, 0), *one = tw_index(ir, 1), *count = loop->args[1], *last[TW_MAX_RANK];
    tw_expr *is_regular = tw_binary(ir, TW_LT, zero, count);
    m.near.start[0] = zero;
    m.spans[0] = m.spans[1] = (span){-1, -1, zero, one};
    for (int axis = 0; axis < m.far.buffer->rank; axis++) {
        tw_expr *index = m.far.start[axis];
        last[axis] = m.far.start[axis] = tw_simplify(ir, tw_substitute(ir, index, loop->vars[0], zero));
        if (!tw_mentions(index, loop->vars[0]))
            continue;
        tw_expr *step = tw_simplify(ir, tw_sub(ir, tw_substitute(ir, index, loop->vars[0], one), last[axis]));
        m.spans[0] = (span){0, axis, zero, count, step};
        last[axis] = tw_add(ir, last[axis], tw_mul(ir, tw_cast(ir, TW_I64, step), tw_plus(ir, count, -1)));
        is_regular = tw_and(ir, is_regular, tw_binary(ir, TW_LT, zero, step));
    }
    is_regular = tw_and(ir, is_regular, tw_in_bounds(ir, m.far.buffer, m.far.start));
    tw_nest branch = tw_nest_branch(calls, tw_and(ir, is_regular, tw_in_bounds(ir, m.far.buffer, last)));
    move_ub_rows(&m, loads);
    tw_close_nest(calls, branch);
    branch = tw_nest_branch(calls, tw_unary(ir, TW_NOT, branch.stmt->args[0]));
    /* A step of zero stores to one place. */
    loop->body->next = loads ? NULL : tw_on(loop->engine, tw_new_stmt(ir, TW_BARRIER, 0, 0, 0));
    loop->engine = TW_CONTROL;
    tw_emit(&calls->out, loop);
    tw_close_nest(calls, branch);
}

/* ---- L1 and L0C ---- */

static void clear_l1(mover *m) {
    tw_ir *ir = m->ir;
    tw_buffer *tile = m->near.buffer;
    int rows = tile->rank - 2, columns = tile->rank - 1;
    int64_t per_block = tw_per_block(tile->dtype), fractal = TW_FRACTAL_ROWS * per_block;
    int64_t counts[2] = {m->near.extent[rows] / TW_FRACTAL_ROWS, m->near.extent[columns] / per_block};
    int64_t strides[2] = {tw_distance(tile, rows, TW_FRACTAL_ROWS), tw_distance(tile, columns, per_block)};
    int run = strides[0] == fractal ? 0 : 1;
    if (strides[run] != fractal)
        run = counts[0] == 1 ? 0 : 1;
    int64_t blocks = counts[run] * TW_FRACTAL_ROWS, gap = counts[!run] > 1 ? strides[!run] / per_block - blocks : 0;
    tw_expr *config = tw_primitive(ir, TW_U64, "tw_fill_config",
                                   TW_ARGS(tw_index(ir, counts[!run]), tw_index(ir, blocks), tw_index(ir, gap)));
    TW_CALL(m->calls, "asc_fill_l1", pointer(m, &m->near, TW_F16), tw_integer(ir, TW_U32, 0), config);
    tw_call_barrier(m->calls, "PIPE_MTE2");
}

static void load_l1_rows(mover *m) {
    tw_ir *ir = m->ir;
    tw_buffer *tile = m->near.buffer;
    int64_t per_block = tw_per_block(tile->dtype);
    int64_t column_stride = tw_larger(tw_distance(tile, tile->rank - 1, per_block) / per_block, 1);
    /* The instruction writes Nz. Any other layout is Nz within each row of fractals. */
    bool is_nz = tw_distance(tile, tile->rank - 2, TW_FRACTAL_ROWS) <= TW_FRACTAL_ROWS * per_block;
    const span *rows = &m->spans[m->rank - 2];
    int64_t most = is_nz ? MAX_NZ_ROWS : tw_divisor(rows->skip) % TW_FRACTAL_ROWS ? 1 : TW_FRACTAL_ROWS;
    tw_expr *count, *pitch, *one = tw_index(ir, 1);
    tw_nest scope = open_rows(m, most, MAX_NZ_PITCH, &count, &pitch);
    if (m->calls->chip->architecture == TW_ARCH_3510)
        tw_load_l1_on_950(m->calls, &(tw_rows){pointer(m, &m->near, tile->dtype), pointer(m, &m->far, tile->dtype),
                                               count, m->spans[m->rank - 1].count, tw_index(ir, column_stride),
                                               tw_times(ir, pitch, tw_bytes(tile->dtype)),
                                               m->calls->is_streamed[m->far.buffer->id]});
    else
        TW_CALL(m->calls, "asc_copy_gm2l1_nd2nz", pointer(m, &m->near, tile->dtype), pointer(m, &m->far, tile->dtype),
                one, count, m->spans[m->rank - 1].count, tw_index(ir, 0), pitch, tw_index(ir, column_stride), one, one);
    tw_close_nest(m->calls, scope);
}

static void store_l0c_rows(mover *m) {
    tw_ir *ir = m->ir;
    tw_buffer *sums = m->near.buffer, *to = m->far.buffer;
    const char *mode = to->dtype == TW_F16    ? "QuantMode_t::F322F16"
                       : to->dtype == TW_BF16 ? "QuantMode_t::F322BF16"
                                              : "QuantMode_t::NoQuant";
    tw_expr *count, *pitch, *unit = tw_index(ir, m->calls->has_units[sums->id] ? TW_UNIT_FLIPS : 0);
    tw_nest scope = open_rows(m, MAX_BURSTS, MAX_PITCH_BYTES, &count, &pitch);
    if (m->calls->chip->architecture == TW_ARCH_3510)
        tw_store_sums_on_950(m->calls,
                             &(tw_rows){pointer(m, &m->near, sums->dtype), pointer(m, &m->far, to->dtype), count,
                                        m->spans[m->rank - 1].count, sums->shape[sums->rank - 2], pitch},
                             unit, tw_symbol(ir, TW_U64, mode), m->rectifies);
    else
        TW_CALL(m->calls, "asc_copy_l0c2gm", pointer(m, &m->far, to->dtype), pointer(m, &m->near, sums->dtype),
                m->spans[m->rank - 1].count, count, pitch, sums->shape[sums->rank - 2], unit,
                tw_symbol(ir, TW_U64, mode), tw_index(ir, m->rectifies), tw_bool(ir, false), tw_bool(ir, true));
    tw_close_nest(m->calls, scope);
}

void tw_select_transfer(tw_calls *calls, const tw_stmt *copy) {
    tw_ir *ir = calls->ir;
    if (copy->op == TW_FILL) {
        clear_l1(&(mover){calls, ir, copy->regions[0]});
        return;
    }
    tw_move move;
    tw_as_move(ir, copy, &move);
    bool loads = tw_is_off_chip(move.from.buffer);
    mover m = {calls,
               ir,
               tw_clone_region(ir, loads ? &move.to : &move.from),
               tw_clone_region(ir, loads ? &move.from : &move.to),
               .rectifies = move.rectifies,
               .exists = tw_bool(ir, true),
               .is_partial = tw_bool(ir, false)};
    tw_space space = m.near.buffer->space;
    find_spans(&m);
    tw_nest scopes[TW_MAX_RANK + 1];
    if (loads) {
        scopes[0] = tw_nest_branch(calls, m.is_partial);
        if (!tw_is_constant(scopes[0].stmt->args[0], false))
            (space == TW_UB ? clear_ub : clear_l1)(&m);
        tw_close_nest(calls, scopes[0]);
    }
    scopes[0] = tw_nest_branch(calls, m.exists);
    for (int i = 0; i < m.rank; i++) {
        advance(&m, &m.spans[i], m.spans[i].skip);
        if (i < m.rank - 2) {
            scopes[i + 1] = tw_nest_loop(calls, "plane", m.spans[i].count);
            advance(&m, &m.spans[i], scopes[i + 1].index);
        }
    }
    if (move.atomic)
        tw_emit(&calls->out, tw_call(ir, tw_atomic_mode(ir, move.atomic), 0, NULL));
    if (space == TW_UB)
        move_ub_rows(&m, loads);
    else
        (loads ? load_l1_rows : store_l0c_rows)(&m);
    if (move.atomic)
        tw_emit(&calls->out, tw_call(ir, "asc_set_atomic_none", 0, NULL));
    for (int i = m.rank - 2; i >= 0; i--)
        tw_close_nest(calls, scopes[i]);
}

/* Where the author has divided the work between the cores, the streams stay apart until each statement has an engine.
 * They then become one program, as the scheduler expects, in which it leaves alone what the author's flags order. */
#include "analysis/access.h"
#include "analysis/taint.h"
#include "ascend/cube_moves.h"
#include "ascend/flags.h"
#include "ascend/passes.h"
#include "lower/passes.h"
#include "schedule/passes.h"

tw_stmt *tw_bind_core(tw_ir *ir, tw_var *var) {
    /* The remainder tells index arithmetic the range. */
    tw_stmt *let =
        tw_let(ir, var, tw_modulo(ir, tw_primitive(ir, TW_I32, "(int32_t)asc_get_sub_block_id", 0, NULL), 2));
    tw_learn(ir, let);
    return let;
}

static bool look_for_core(tw_stmt *stmt, void *found) {
    if (stmt->op == TW_LET && stmt->args[0]->op == TW_FLOOR_MOD && stmt->args[0]->args[0]->op == TW_PRIMITIVE)
        *(tw_var **)found = stmt->vars[0];
    return true;
}

tw_var *tw_find_core(tw_ir *ir) {
    tw_var *found = NULL;
    tw_walk(ir->body, look_for_core, (void *)&found);
    return found;
}

/* ---- The Cube's stream ---- */

#define REQUIRE(ir, condition, ...) ((condition) ? (void)0 : tw_fail((ir)->context, (ir)->here, __VA_ARGS__))

static void require_squares(tw_ir *ir, const tw_region *region) {
    REQUIRE(ir, tw_is_on_squares(region),
            "this part of '%s' cuts through the Cube's fractals"
            "\tStart and end it at multiples of %d, on the last two axes.",
            region->buffer->name, (int)tw_square(region->buffer->dtype));
}

/* The instruction finds fractals from the sizes that it is given, so only the outermost direction can be cut. */
static void require_packed(tw_ir *ir, const tw_region *region) {
    const tw_buffer *buffer = region->buffer;
    int axis = buffer->rank - (buffer->space == TW_L0C ? 2 : 1);
    require_squares(ir, region);
    REQUIRE(ir, buffer->space == TW_L1 || region->extent[axis] == tw_extent(buffer, axis),
            "a product cannot take only some %s of '%s'\tAllocate it in the shape of the product.",
            buffer->space == TW_L0C ? "rows" : "columns", buffer->name);
}

static void adopt_product(tw_ir *ir, tw_stmt *gemm) {
    const tw_buffer *c = gemm->regions[0].buffer, *a = gemm->regions[1].buffer, *b = gemm->regions[2].buffer;
    bool is_ready = a->space == TW_L0A && b->space == TW_L0B && !gemm->gemm.transpose_a && !gemm->gemm.transpose_b;
    REQUIRE(ir, c->space == TW_L0C && (is_ready || (a->space == TW_L1 && b->space == TW_L1)),
            "a product adds to L0C, and takes both operands from L1, or untransposed from L0A and L0B");
    REQUIRE(ir,
            a->dtype == tw_operand_dtype(ir, gemm, 1) && b->dtype == tw_operand_dtype(ir, gemm, 2) &&
                c->dtype == (a->dtype == TW_I8 ? TW_I32 : TW_F32),
            "the Cube multiplies operands of one type, into float32 or, from int8, into int32");
    for (int i = 0; i < 3; i++) {
        require_packed(ir, &gemm->regions[i]);
        tw_pad_region(ir, &gemm->regions[i], false);
    }
    tw_gemm_shape shape = tw_shape_of_gemm(gemm);
    REQUIRE(ir, (shape.m | shape.n) % tw_square(a->dtype) == 0,
            "the sums of 8-bit operands need whole squares of 32\tMake both sides of '%s' multiples of 32.", c->name);
    gemm->engine = TW_CUBE_M;
}

static tw_stmt *adopt_move(tw_ir *ir, const tw_chip *chip, tw_stmt *stmt, const tw_move *move) {
    const tw_buffer *to = move->to.buffer, *from = move->from.buffer;
    stmt->engine = tw_route_engine(chip, from->space, to->space);
    REQUIRE(ir, stmt->engine != TW_CONTROL, "the Cube core cannot copy from %s to %s", tw_space_names[from->space],
            tw_space_names[to->space]);
    bool is_possible = from->space == TW_L0C ? tw_can_store_sums(ir, &move->to, &move->from) && !move->transposes
                                             : to->dtype == from->dtype && !move->rectifies && !move->atomic;
    if (to->space == TW_L1)
        is_possible &= tw_is_plain_matrix(ir, &move->from, &move->to) && !move->transposes;
    REQUIRE(ir, is_possible,
            "no transfer of the Cube core does this copy from '%s' to '%s'"
            "\tCopy a matrix with contiguous rows, and convert it only on its way out of L0C.",
            from->name, to->name);
    if (to->space != TW_GLOBAL)
        require_squares(ir, &move->to);
    if (from->space != TW_GLOBAL)
        require_squares(ir, &move->from);
    return to->space == TW_L1 ? tw_cube_copy(ir, chip, move->to, move->from) : stmt;
}

static tw_stmt *adopt_cube_work(tw_ir *ir, tw_stmt *stmt, void *compilation) {
    tw_move move;
    if (stmt->engine == TW_CUBE_FIX)
        return stmt;
    const tw_buffer *target = stmt->region_count && stmt->op != TW_ALLOC ? stmt->regions[0].buffer : NULL;
    if (tw_as_move(ir, stmt, &move))
        return adopt_move(ir, ((tw_compilation *)compilation)->chip, stmt, &move);
    if (stmt->op == TW_GEMM)
        adopt_product(ir, stmt);
    else
        REQUIRE(ir, stmt->op != TW_PARALLEL && (!target || target->space == TW_LOCAL),
                "the Cube core cannot do this\tMove it to the Vector cores.");
    return stmt;
}

void tw_route_cube_stream(tw_compilation *compilation) {
    TW_EACH_STMT (kernel, compilation->ir->body)
        if (kernel->body)
            tw_adopt_shared_tiles(compilation, kernel);
    TW_EACH_STMT (kernel, compilation->ir->body)
        TW_EACH_STMT (stmt, kernel->body)
            if (stmt->op == TW_STREAM && stmt->stream.role == TW_CUBE)
                tw_expand(compilation->ir, &stmt->body, adopt_cube_work, compilation);
}

/* ---- The two Vector cores ---- */

static bool is_read_before_meeting(tw_ir *ir, tw_stmt *rest, const tw_buffer *tensor) {
    for (; rest && rest->op != TW_MEET; rest = rest->next)
        if (tw_mode_of(ir, rest, tensor) & TW_READS)
            return true;
    return false;
}

/* Where both cores store to one place that they do not read back, the first does it for both. `top` is the statement of
 * the stream that the block lies in, if it is not the stream's own. */
static void store_once(tw_ir *ir, tw_var *core, tw_stmt *top, tw_stmt **link, tw_taint *differs) {
    for (; *link; link = &(*link)->next) {
        tw_stmt *stmt = *link, *rest = top ? top : stmt;
        bool may_differ = tw_has_tainted_operand(differs, stmt);
        for (int i = 0; i < stmt->var_count; i++)
            differs->vars[stmt->vars[i]->id] = may_differ;
        if (may_differ || stmt->op == TW_PARALLEL)
            continue;
        store_once(ir, core, rest, &stmt->body, differs);
        store_once(ir, core, rest, &stmt->otherwise, differs);
        const tw_buffer *to = stmt->regions[0].buffer;
        if (stmt->op == TW_COPY && to->space == TW_GLOBAL && !is_read_before_meeting(ir, rest, to)) {
            ir->here = stmt->position;
            tw_replace(link, tw_if(ir, tw_equals(ir, tw_use(ir, core), 0), tw_clone_stmt(ir, stmt), NULL));
        }
    }
}

static void bind_core(tw_ir *ir, tw_stmt *stream) {
    tw_taint differs = tw_no_taint(ir);
    differs.vars[stream->vars[0]->id] = true;
    TW_EACH (buffer, ir->buffers)
        differs.buffers[(*buffer)->id] = (*buffer)->space != TW_GLOBAL;
    store_once(ir, stream->vars[0], NULL, &stream->body, &differs);
    ir->here = stream->position;
    tw_insert(&stream->body, tw_bind_core(ir, stream->vars[0]));
    stream->var_count = 0;
}

/* ---- Both ---- */

typedef struct {
    const tw_chip *chip;
    tw_engine scalar;
    bool is_twofold;
    int resident; /* blocks */
} survey;

static bool adopt_sync(tw_stmt *stmt, void *data) {
    survey *s = data;
    if (stmt->op == TW_BARRIER && stmt->engine == TW_CONTROL)
        stmt->engine = s->scalar;
    return true;
}

/* A core drains before it meets others. They must all be running, so no core may have a second block. */
static tw_stmt *adopt_meeting(tw_ir *ir, tw_stmt *stmt, void *data) {
    survey *s = data;
    if (stmt->op == TW_FOR && (tw_contains(stmt->body, TW_MEET) || tw_contains(stmt->body, TW_LOCK)))
        stmt->loop.stages = 0;
    if (stmt->op != TW_MEET)
        return stmt;
    tw_stmt *drain = tw_on(s->scalar, tw_new_stmt(ir, TW_BARRIER, 0, 0, 0));
    if (stmt->meet.among == TW_AMONG_PAIR && !s->is_twofold)
        return drain;
    REQUIRE(ir,
            stmt->meet.among == TW_AMONG_PAIR || !ir->grid[0].extent ||
                tw_bounds(ir->grid[0].extent).min <= s->resident,
            "a barrier between blocks needs them all to run at once, and the chip has room for %d"
            "\tStart no more blocks than that, and loop in each.",
            s->resident);
    drain->next = tw_on(s->scalar, stmt);
    return drain;
}

static void adopt(tw_compilation *compilation, tw_stmt *stream) {
    tw_ir *ir = compilation->ir;
    ir->here = stream->position;
    survey s = {compilation->chip, stream->stream.role == TW_CUBE ? TW_CUBE_S : TW_VECTOR_S, stream->var_count > 0};
    bool needs_group = s.is_twofold || s.scalar == TW_CUBE_S;
    TW_EACH_STMT (other, ir->body)
        needs_group |= other->op == TW_STREAM && other != stream;
    s.resident = compilation->chip->cores * (needs_group ? 1 : TW_VECTOR_CORES);
    tw_walk(stream->body, adopt_sync, &s);
    if (stream->var_count)
        bind_core(ir, stream);
    bool has_own_flags = tw_fit_own_flags(compilation, stream);
    tw_expand(ir, &stream->body, adopt_meeting, &s);
    /* The author's flags end with the block, and the next block on this core reuses its buffers. */
    if (has_own_flags) {
        tw_block body = {0};
        ir->here = stream->position;
        tw_emit(&body, stream->body);
        tw_emit(&body, tw_on(s.scalar, tw_new_stmt(ir, TW_BARRIER, 0, 0, 0)));
    }
    tw_accesses accesses = tw_accesses_of(ir, stream);
    const tw_mode *modes = tw_buffer_modes(ir);
    TW_EACH (access, accesses) {
        tw_buffer *buffer = access->region.buffer;
        buffer->hand_ordered = buffer->space == TW_GLOBAL ? modes[buffer->id] & TW_WRITES : has_own_flags;
    }
    /* A product from L1 promises to order itself against the transfers around it. */
    TW_EACH (access, accesses)
        if (access->stmt->op == TW_GEMM && access->stmt->regions[1].buffer->space == TW_L1)
            access->region.buffer->hand_ordered = false;
}

typedef struct {
    const tw_chip *chip;
    uint64_t used;
} cross_ids;

static bool note_cross_ids(tw_stmt *stmt, void *data) {
    cross_ids *c = data;
    if (stmt->op == TW_SIGNAL && !tw_is_own_flag(c->chip, stmt))
        c->used |= tw_ids_named_by(stmt) | tw_ids_named_by(stmt) >> TW_SECOND_CORE;
    return true;
}

/* The author takes the cores of a block to start together, as they do when it is launched by itself. */
static void meet_at_the_end(tw_compilation *compilation, tw_stmt *stream, int id) {
    tw_ir *ir = compilation->ir;
    bool is_cube = stream->stream.role == TW_CUBE;
    tw_block body = {0};
    tw_emit(&body, stream->body);
    ir->here = stream->position;
    for (tw_op op = TW_SIGNAL; op <= TW_WAIT; op++) {
        bool from_cube = is_cube == (op == TW_SIGNAL);
        tw_emit(&body, tw_new_event(ir, op, from_cube ? TW_CUBE_S : TW_VECTOR_S, from_cube ? TW_VECTOR_S : TW_CUBE_S,
                                    tw_index(ir, id)));
    }
}

void tw_adopt_streams(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    tw_fit_cross_flags(compilation);
    cross_ids c = {compilation->chip};
    tw_walk(ir->body, note_cross_ids, &c);
    int id = 0;
    while (id < c.chip->between_streams.ids && c.used >> id & 1)
        id++;
    bool loops = ir->grid[0].extent && tw_bounds(ir->grid[0].extent).max > 1;
    TW_EACH_STMT (stmt, ir->body) {
        if (stmt->op != TW_STREAM)
            continue;
        adopt(compilation, stmt);
        if (c.used && loops && id < c.chip->between_streams.ids)
            meet_at_the_end(compilation, stmt, id);
    }
}

static bool give_to_cube(tw_stmt *stmt, void *unused) {
    (void)unused;
    if (stmt->engine == TW_VECTOR_S)
        stmt->engine = TW_CUBE_S;
    return true;
}

static tw_stmt *dissolve(tw_ir *ir, tw_stmt *stmt, void *cube_work) {
    if (stmt->op != TW_STREAM)
        return stmt;
    tw_stmt *branch = tw_if(ir, tw_bool(ir, true), stmt->body, NULL);
    if (stmt->stream.role == TW_CUBE)
        *(tw_stmt **)cube_work = branch;
    return branch;
}

static tw_stmt *unwrap(tw_ir *ir, tw_stmt *stmt, void *unused) {
    (void)ir, (void)unused;
    return stmt->op == TW_IF && !tw_is_task(stmt) && tw_is_constant(stmt->args[0], true) ? stmt->body : stmt;
}

void tw_assign_ascend_scalars(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    tw_stmt *cube_work = NULL;
    tw_expand(ir, &ir->body, dissolve, &cube_work);
    tw_assign_scalars(compilation, TW_VECTOR_S);
    if (cube_work)
        tw_walk(cube_work->body, give_to_cube, NULL);
    tw_expand(ir, &ir->body, unwrap, NULL);
}

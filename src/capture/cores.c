/* A kernel of an Ascend dialect is written as one text for a Cube core and two Vector cores. When it ends, it becomes
 * whichever of two forms says what it means.
 *
 * If it has no flags, and either uses one kind of core or never tells the cores apart, it is an ordinary sequential
 * kernel, which any target can run: its tiles become shared ones and fragments, and `vid` an axis of the grid. So
 * is one whose text is in order and whose cores copy to each other directly (halves.c).
 *
 * Otherwise it is a stream for each kind of core. Each is the whole text less the other's work, and less the loops,
 * branches and scalars that only that work needed. */
#include "capture/cores.h"

enum { MUTEXES = 32 };

static tw_role core_of_space(tw_space space) {
    return space == TW_UB ? TW_VECTOR : space >= TW_L1 && space <= TW_L0C ? TW_CUBE : TW_MAIN;
}

tw_cores tw_cores_touched(tw_ir *ir, tw_stmt *stmt) {
    tw_cores cores = 0;
    tw_accesses accesses = tw_accesses_of(ir, stmt);
    TW_EACH (access, accesses)
        cores |= TW_ON(core_of_space(access->region.buffer->space));
    return cores & TW_BOTH_CORES;
}

/* ---- Memories ---- */

static bool is_unplaced(const tw_buffer *buffer) { return buffer->space == TW_SHARED || buffer->space == TW_FRAGMENT; }

static bool place_operands(tw_stmt *stmt, void *data) {
    static const tw_space homes[] = {TW_L0C, TW_L0A, TW_L0B};
    (void)data;
    for (int i = 0; i < 3 && stmt->op == TW_GEMM; i++) {
        tw_buffer *buffer = stmt->regions[i].buffer;
        if (is_unplaced(buffer))
            buffer->space = i && buffer->space == TW_SHARED ? TW_L1 : homes[i];
    }
    return true;
}

static bool place_sources(tw_stmt *stmt, void *data) {
    if (!tw_is_work(stmt))
        return true;
    bool feeds_product = false;
    tw_accesses accesses = tw_accesses_of(data, stmt);
    TW_EACH (access, accesses)
        feeds_product |= access->mode == TW_WRITES &&
                         (access->region.buffer->space == TW_L0A || access->region.buffer->space == TW_L0B);
    TW_EACH (access, accesses)
        if (feeds_product && access->region.buffer->space == TW_SHARED)
            access->region.buffer->space = TW_L1;
    return false;
}

/* Gives T.alloc_shared and T.alloc_fragment the memories that their uses call for. */
static void place_tiles(tw_ir *ir) {
    tw_walk(ir->body, place_operands, NULL);
    tw_walk(ir->body, place_sources, ir);
    TW_EACH (buffer, ir->buffers)
        if (is_unplaced(*buffer))
            (*buffer)->space = TW_UB;
}

/* ---- Who does what ---- */

typedef struct {
    tw_builder *builder;
    tw_cores working;
    tw_role previous;
    bool has_flags, has_cross_flags, has_scopes, has_atomics, tells_vectors_apart, has_meetings;
    tw_stmt *shared; /* the allocations of tiles that both streams use */
} survey;

static tw_engine engine_on(tw_role core, tw_engine engine) {
    if (engine == TW_CUBE_S || engine == TW_VECTOR_S)
        return tw_scalar_engine(core);
    if (engine == TW_CUBE_MTE2 || engine == TW_VECTOR_MTE2)
        return core == TW_CUBE ? TW_CUBE_MTE2 : TW_VECTOR_MTE2;
    return engine;
}

/* Both kinds of core have a scalar unit and an MTE2. Any other pipe says which core is meant. */
static tw_role core_named_by(tw_engine engine) {
    return engine == TW_CONTROL || engine_on(TW_CUBE, engine) != engine_on(TW_VECTOR, engine) ? TW_MAIN
                                                                                              : tw_core_of(engine);
}

/* A flag between cores arrives with TW_CONTROL for the other core's end. */
static tw_role assign_sync(survey *all, tw_stmt *stmt, tw_role scope) {
    bool is_barrier = stmt->op == TW_BARRIER;
    tw_engine from = is_barrier ? stmt->engine : (tw_engine)stmt->sync.from, to = (tw_engine)stmt->sync.to;
    tw_role named = core_named_by(from) ? core_named_by(from) : core_named_by(to);
    tw_role core = scope ? scope : named || is_barrier ? named : all->previous;
    if (is_barrier) {
        stmt->engine = TW_CONTROL;
        stmt->sync.from = named && named != core ? TW_CONTROL : (int)from;
        return core;
    }
    if ((named && named != core) || (core_named_by(to) && core_named_by(to) != core))
        tw_fail(&all->builder->context, stmt->position,
                "this flag names a pipe that the %s core does not have\tCube has "
                "MTE2, MTE1, M, FIX and S; Vector has MTE2, V, MTE3 and S.",
                tw_core_name(core));
    tw_engine far = tw_scalar_engine(tw_other_core(core));
    stmt->sync.from = (int)(from ? engine_on(core, from) : far);
    stmt->sync.to = (int)(to ? engine_on(core, to) : far);
    all->has_flags = true;
    all->has_cross_flags |= !from || !to;
    return core;
}

/* Until now, `engine` has held the pipe that the author named. */
static tw_role assign_by_pipe(survey *all, tw_stmt *stmt, tw_role scope) {
    tw_role named = core_named_by(stmt->engine), core = scope ? scope : named;
    if (named && named != core)
        tw_fail(&all->builder->context, stmt->position, "this names a pipe that the %s core does not have",
                tw_core_name(core));
    if (stmt->op == TW_MEET) {
        all->has_meetings = true;
        return core || stmt->meet.among == TW_AMONG_ALL ? core
               : stmt->meet.among == TW_AMONG_PAIR      ? TW_VECTOR
                                                        : all->previous;
    }
    core = core ? core : all->previous;
    stmt->mutex.pipe = (int)engine_on(core, stmt->engine);
    all->has_flags = true;
    return core;
}

static bool is_sync(const tw_stmt *stmt) { return stmt->op >= TW_BARRIER && stmt->op <= TW_MEET; }

static void find_vid(tw_expr **operand, void *data) {
    survey *all = data;
    all->tells_vectors_apart |= all->builder->npu.vid && tw_mentions(*operand, all->builder->npu.vid);
}

static bool is_scalar(const tw_stmt *stmt) {
    return stmt->op == TW_LET || stmt->op == TW_ALLOC || stmt->op == TW_BREAK || stmt->op == TW_CONTINUE ||
           (stmt->op == TW_STORE && stmt->regions[0].buffer->space == TW_LOCAL);
}

static bool note_inside(tw_stmt *stmt, void *data) {
    survey *all = data;
    tw_each_operand(stmt, find_vid, all);
    all->has_atomics |= stmt->op == TW_ATOMIC;
    return true;
}

static void assign(survey *all, tw_stmt *block, tw_role scope) {
    tw_ir *ir = all->builder->ir;
    TW_EACH_STMT (stmt, block) {
        tw_role core = scope;
        if (stmt->op == TW_STREAM) {
            all->has_scopes |= stmt->stream.role != TW_MAIN;
            assign(all, stmt->body, stmt->stream.role ? (tw_role)stmt->stream.role : scope);
        } else if (is_sync(stmt)) {
            core = (stmt->op <= TW_WAIT ? assign_sync : assign_by_pipe)(all, stmt, scope);
        } else if (!tw_is_work(stmt)) {
            assign(all, stmt->body, scope);
            assign(all, stmt->otherwise, scope);
            continue;
        } else if (is_scalar(stmt)) {
            continue;
        } else {
            tw_cores cores = tw_cores_touched(ir, stmt);
            core = scope ? scope : cores == TW_ON(TW_CUBE) || stmt->op == TW_GEMM ? TW_CUBE : TW_VECTOR;
            all->working |= cores | (stmt->op == TW_ASSERT || (stmt->op == TW_PRINT && !scope) ? 0 : TW_ON(core));
            all->previous = core;
        }
        stmt->engine = core && stmt->op != TW_STREAM ? tw_scalar_engine(core) : TW_CONTROL;
    }
}

/* Two Vector cores that do the very same are as good as one, unless what they do adds up. */
static bool needs_vid(const survey *all) {
    return all->builder->npu.vid &&
           (all->tells_vectors_apart || (all->has_atomics && all->builder->dialect == TW_DIALECT_A2));
}

/* ---- The sequential form ---- */

static tw_stmt *as_sequential(tw_ir *ir, tw_stmt *stmt, void *data) {
    (void)ir, (void)data;
    stmt->engine = TW_CONTROL;
    return is_sync(stmt) ? NULL : stmt->op == TW_STREAM ? stmt->body : stmt;
}

static void make_sequential(const survey *all) {
    tw_ir *ir = all->builder->ir;
    bool has_halves = needs_vid(all) && all->working == TW_BOTH_CORES && all->tells_vectors_apart;
    if (has_halves)
        tw_loop_over_vector_cores(ir, all->builder->npu.vid);
    tw_expand_all(ir, &ir->body, as_sequential, NULL);
    if (all->builder->dialect == TW_DIALECT_A2)
        tw_order_hand_overs(ir, &ir->body);
    TW_EACH (buffer, ir->buffers)
        if (core_of_space((*buffer)->space))
            (*buffer)->space = (*buffer)->space == TW_L0C ? TW_FRAGMENT : TW_SHARED;
    if (needs_vid(all) && !has_halves)
        ir->grid[1] = (tw_axis){all->builder->npu.vid, tw_index(ir, all->working == TW_ON(TW_VECTOR) ? 2 : 1)};
}

/* ---- Streams. While one is cut out, a statement that it keeps is marked with its core's scalar engine. ---- */

typedef struct {
    const survey *all;
    tw_role core;
    bool *needs_var, *needs_buffer;
    bool has_grown;
} slice;

static tw_expr *need_leaf(tw_ir *ir, tw_expr *expr, void *data) {
    const slice *of = data;
    (void)ir;
    if (expr->op == TW_VAR)
        of->needs_var[expr->var->id] = true;
    return expr;
}

static void need_operands(slice *of, tw_stmt *stmt) {
    tw_ir *ir = of->all->builder->ir;
    (tw_is_work(stmt) ? tw_rewrite_stmt : tw_rewrite_operands)(ir, stmt, need_leaf, of);
    tw_accesses accesses = (tw_is_work(stmt) ? tw_accesses_of : tw_own_accesses)(ir, stmt);
    TW_EACH (access, accesses) {
        const tw_buffer *buffer = access->region.buffer;
        of->needs_buffer[buffer->id] = true;
        bool is_shared = false;
        TW_EACH_STMT (allocation, of->all->shared)
            is_shared |= allocation->regions[0].buffer == buffer && access->mode == TW_WRITES;
        if (core_of_space(buffer->space) == tw_other_core(of->core) && !is_shared)
            tw_fail(ir->context, stmt->position,
                    "the %s core needs this line, but `%s` is in the %s core's memory\tPass the data through a tensor, "
                    "or write the kernel in order, with no flags between its cores.",
                    tw_core_name(of->core), buffer->name, tw_core_name(tw_other_core(of->core)));
    }
}

static bool mark(slice *of, tw_stmt *block, bool in_kept_loop) {
    tw_engine own = tw_scalar_engine(of->core);
    bool keeps_any = false;
    TW_EACH_STMT (stmt, block) {
        bool is_kept = stmt->engine == own;
        if (stmt->op == TW_STREAM && stmt->stream.role == (int)tw_other_core(of->core))
            continue;
        if (stmt->op == TW_LET)
            is_kept = of->needs_var[stmt->vars[0]->id];
        else if (stmt->op == TW_BREAK || stmt->op == TW_CONTINUE)
            is_kept = in_kept_loop;
        else if (is_scalar(stmt))
            is_kept = of->needs_buffer[stmt->regions[0].buffer->id];
        else if (stmt->op == TW_BARRIER)
            is_kept = is_kept || (!stmt->engine && in_kept_loop);
        else if (stmt->op == TW_MEET)
            is_kept = (is_kept || !stmt->engine) && (of->all->working & TW_ON(of->core) || of->all->has_cross_flags);
        if (!tw_is_work(stmt)) {
            bool inside = tw_is_loop(stmt) ? is_kept : in_kept_loop;
            is_kept = mark(of, stmt->body, inside);
            is_kept |= mark(of, stmt->otherwise, inside);
        }
        if (is_kept) {
            of->has_grown |= stmt->engine != own;
            stmt->engine = own;
            need_operands(of, stmt);
        }
        keeps_any |= is_kept && stmt->op != TW_BARRIER;
    }
    return keeps_any;
}

static tw_stmt *sweep(tw_ir *ir, tw_stmt *stmt, void *data) {
    const slice *of = data;
    (void)ir;
    bool is_kept = stmt->engine == tw_scalar_engine(of->core);
    stmt->engine = TW_CONTROL;
    if (!tw_is_work(stmt))
        for (int i = 0; i < 2; i++) {
            tw_block kept = {0};
            for (tw_stmt *inner = i ? stmt->otherwise : stmt->body, *next; inner; inner = next) {
                next = inner->next;
                inner->next = NULL;
                tw_emit(&kept, sweep(ir, inner, data));
            }
            *(i ? &stmt->otherwise : &stmt->body) = kept.first;
        }
    if (stmt->op == TW_BARRIER) {
        stmt->engine = engine_on(of->core, (tw_engine)stmt->sync.from);
        stmt->sync.from = 0;
    }
    return !is_kept ? NULL : stmt->op == TW_STREAM ? stmt->body : stmt;
}

/* Both cores may need a scalar, and each has its own. */
static bool give_own_locals(tw_stmt *stmt, void *data) {
    tw_ir *ir = data;
    tw_buffer *shared = stmt->op == TW_ALLOC ? stmt->regions[0].buffer : NULL;
    if (shared && shared->space == TW_LOCAL) {
        tw_buffer *own =
            tw_new_buffer(ir, shared->name, TW_LOCAL, shared->dtype, shared->rank, stmt->regions[0].extent);
        TW_EACH_STMT (later, stmt)
            tw_retarget(ir, later, shared, own);
    }
    return true;
}

static tw_stmt *stream_for(const survey *all, tw_role core) {
    tw_builder *builder = all->builder;
    tw_ir *ir = builder->ir;
    bool is_twofold = core == TW_VECTOR && needs_vid(all);
    tw_stmt *whole = tw_new_stmt(ir, TW_STREAM, 0, 0, 0), *stream = tw_new_stmt(ir, TW_STREAM, 0, 0, is_twofold);
    whole->stream.role = stream->stream.role = (int)core;
    whole->body = tw_clone_block(ir, ir->body);
    if (builder->npu.vid && core == TW_CUBE)
        tw_rewrite_block(ir, whole->body, tw_substitution_rule,
                         &(tw_substitution){1, &builder->npu.vid, (tw_expr *[]){tw_index(ir, 0)}});
    slice of = {all, core, TW_NEW_ARRAY(ir->context, bool, ir->vars.count),
                TW_NEW_ARRAY(ir->context, bool, ir->buffers.count), true};
    while (of.has_grown) {
        of.has_grown = false;
        mark(&of, whole, true);
    }
    stream->body = sweep(ir, whole, &of);
    tw_walk(stream->body, give_own_locals, ir);
    if (is_twofold)
        stream->vars[0] = builder->npu.vid;
    return stream->body ? stream : NULL;
}

void tw_divide_among_cores(tw_builder *builder) {
    tw_ir *ir = builder->ir;
    survey all = {builder, .previous = TW_VECTOR, .tells_vectors_apart = builder->npu.needs_both};
    tw_trim_masks(builder);
    tw_apply_modes(builder);
    bool is_a2 = builder->dialect == TW_DIALECT_A2;
    if (is_a2) {
        place_tiles(ir);
    } else {
        tw_tidy_registers(ir);
        tw_widen_sole_loads(ir);
    }
    if (builder->npu.most_threads)
        tw_idle_spare_threads(ir);
    tw_apply_advice(builder);
    tw_walk(ir->body, note_inside, &all);
    assign(&all, ir->body, TW_MAIN);
    bool is_mixed = all.working == TW_BOTH_CORES;
    bool is_out_of_order = is_a2 && is_mixed && tw_reads_ahead(ir);
    bool is_direct = !is_out_of_order && tw_has_direct_copies(ir);
    bool is_divided =
        all.has_flags || is_out_of_order || (is_mixed && (all.has_scopes || (is_a2 && all.tells_vectors_apart)));
    if (!all.has_meetings && (is_direct ? !all.has_cross_flags : !is_divided)) {
        make_sequential(&all);
        return;
    }
    place_tiles(ir);
    if (!all.has_cross_flags)
        tw_flag_hand_overs(ir);
    else if (is_direct && builder->npu.vid)
        all.shared = tw_share_tiles(ir, builder->npu.vid);
    all.tells_vectors_apart |= all.shared != NULL;
    tw_block streams = {0};
    tw_emit(&streams, stream_for(&all, TW_CUBE));
    tw_emit(&streams, stream_for(&all, TW_VECTOR));
    ir->body = streams.first;
    tw_insert(&ir->body, all.shared);
    if (!builder->npu.most_threads)
        ir->threads[0].extent = tw_index(ir, 1);
}

/* ---- Actions ---- */

tw_operand tw_build_scope(tw_builder *builder, const tw_operand *in) {
    tw_stmt *scope = tw_new_stmt(builder->ir, TW_STREAM, 0, 0, 0);
    scope->stream.role = tw_choice_of(builder, in[0], tw_role_names, "a scope");
    tw_need_all_threads(builder, "scope");
    tw_open_stmt(builder, scope);
    return TW_NOTHING;
}

/* TW_CONTROL for none. */
static tw_engine pipe_of(tw_builder *builder, tw_operand operand) {
    static const char *const names[] = {"s", "mte2", "mte1", "m", "fix", "v", "mte3", NULL};
    static const tw_engine engines[] = {TW_CUBE_S,   TW_CUBE_MTE2, TW_CUBE_MTE1,  TW_CUBE_M,
                                        TW_CUBE_FIX, TW_VECTOR_V,  TW_VECTOR_MTE3};
    return operand.kind == TW_OPERAND_NONE ? TW_CONTROL : engines[tw_choice_of(builder, operand, names, "a pipe")];
}

tw_operand tw_build_flag(tw_builder *builder, const tw_operand *in) {
    tw_ir *ir = builder->ir;
    bool waits = tw_flag_of(builder, in[0], "whether to wait");
    tw_engine from = pipe_of(builder, in[1]), to = pipe_of(builder, in[2]);
    if (from == to)
        TW_REFUSE(builder, "a flag goes from one pipe to another\tWithin one pipe, use T.pipe_barrier.");
    tw_need_all_threads(builder, "flag");
    if (in[3].kind != TW_OPERAND_SCALAR)
        tw_number_of(builder, in[3], 0, INT32_MAX, "a flag's id");
    tw_stmt *flag = tw_new_flag(ir, waits, from, to, tw_cast(ir, TW_I32, tw_index_of(builder, in[3], "a flag's id")));
    flag->sync.single = tw_flag_of(builder, in[4], "whether with one core");
    /* Then each Vector core answers for itself, even if both do the same. */
    builder->npu.needs_both |= flag->sync.single;
    tw_append_stmts(builder, flag);
    return TW_NOTHING;
}

tw_operand tw_build_mutex(tw_builder *builder, const tw_operand *in) {
    tw_stmt *mutex =
        tw_new_stmt(builder->ir, tw_flag_of(builder, in[0], "whether to let go") ? TW_UNLOCK : TW_LOCK, 0, 1, 0);
    tw_need_all_threads(builder, "mutex");
    if (in[2].kind != TW_OPERAND_SCALAR)
        tw_number_of(builder, in[2], 0, MUTEXES - 1, "a mutex's id");
    tw_text_of(builder, in[1], "a pipe");
    mutex->engine = pipe_of(builder, in[1]);
    mutex->args[0] = tw_cast(builder->ir, TW_I32, tw_index_of(builder, in[2], "a mutex's id"));
    mutex->mutex.passes = tw_flag_of(builder, in[3], "`mode`");
    tw_append_stmts(builder, mutex);
    return TW_NOTHING;
}

tw_operand tw_build_meet(tw_builder *builder, const tw_operand *in) {
    tw_stmt *meet = tw_new_stmt(builder->ir, TW_MEET, 0, 0, 0);
    tw_need_all_threads(builder, "barrier between cores");
    meet->meet.among = tw_choice_of(builder, in[0], tw_ops[TW_MEET].attributes[0].values, "who meets");
    meet->engine = pipe_of(builder, in[1]);
    tw_append_stmts(builder, meet);
    return TW_NOTHING;
}

tw_operand tw_build_drain(tw_builder *builder, const tw_operand *in) {
    tw_stmt *barrier = tw_new_stmt(builder->ir, TW_BARRIER, 0, 0, 0);
    barrier->engine = pipe_of(builder, in[0]);
    if (!tw_parallel_scope(builder))
        tw_append_stmts(builder, barrier);
    return TW_NOTHING;
}

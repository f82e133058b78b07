/* Finds the teams, and lets the whole block run each one's branch; see teams.h. A tile operation is then shared among
 * all the threads, and what each member does by itself is done under the team's condition. */
#include "capture/teams.h"

#include "analysis/access.h"
#include "analysis/taint.h"
#include "layout/graph.h"

#include <string.h>

typedef struct {
    tw_builder *builder;
    tw_ir *ir;
    tw_teams teams;
    tw_taint varying;
    bool has_changed;
    bool *is_spread; /* by buffer id: a parallel loop uses it */
} former;

int tw_team_size(const tw_team *team) {
    int size = 0;
    for (int i = 0; i < TW_TEAM_WORDS; i++)
        size += __builtin_popcountll(team->members[i]);
    return size;
}

static tw_team common_to(tw_team a, const tw_team *b) {
    for (int i = 0; i < TW_TEAM_WORDS; i++)
        a.members[i] &= b->members[i];
    return a;
}

bool tw_teams_overlap(const tw_team *a, const tw_team *b) {
    tw_team both = common_to(*a, b);
    return tw_team_size(&both);
}

static bool includes(const former *f, int outer, int inner) {
    tw_team both = common_to(f->teams.items[inner], &f->teams.items[outer]);
    return tw_team_size(&both) == tw_team_size(&f->teams.items[inner]);
}

static bool overlap(const former *f, int a, int b) { return tw_teams_overlap(&f->teams.items[a], &f->teams.items[b]); }

/* ---- The actions ---- */

tw_operand tw_build_new_barriers(tw_builder *builder, const tw_operand *in) {
    const tw_operand *counts = tw_items_of(builder, in[0], 1, 1024, "`arrive_count`");
    tw_operand first = {.kind = TW_OPERAND_INTEGER, .integer = builder->gpu.arrive_counts.count};
    for (int i = 0; i < in[0].count; i++)
        TW_PUSH(&builder->context, builder->gpu.arrive_counts,
                tw_number_of(builder, counts[i], 1, (1 << 20) - 1, "`arrive_count`"));
    return first;
}

static tw_stmt *new_event(tw_ir *ir, tw_expr *id, tw_expr *parity) {
    tw_stmt *event = tw_new_stmt(ir, parity ? TW_WAIT : TW_SIGNAL, 0, parity ? 2 : 1, 0);
    event->args[0] = id;
    if (parity)
        event->args[1] = tw_modulo(ir, parity, 2);
    return event;
}

tw_operand tw_build_event(tw_builder *builder, const tw_operand *in) {
    if (builder->dialect)
        TW_REFUSE(builder, "an mbarrier belongs to the GPU dialect");
    tw_expr *parity = in[1].kind == TW_OPERAND_NONE ? NULL : tw_index_of(builder, in[1], "a parity");
    tw_append_stmts(builder, new_event(builder->ir, tw_index_of(builder, in[0], "a barrier's index"), parity));
    return TW_NOTHING;
}

tw_operand tw_build_barrier(tw_builder *builder, const tw_operand *in) {
    int64_t threads = tw_thread_count(builder->ir);
    tw_thread_barrier_use use = {
        .stmt = tw_new_stmt(builder->ir, TW_BARRIER, 0, 0, 0),
        .id = in[0].kind == TW_OPERAND_NONE ? 0 : (int)tw_number_of(builder, in[0], 0, 15, "`barrier_id`"),
        .count = in[1].kind == TW_OPERAND_NONE ? threads : tw_number_of(builder, in[1], 1, threads, "`arrive_count`"),
        .waits = tw_flag_of(builder, in[2], "whether it waits")};
    TW_PUSH(&builder->context, builder->gpu.barriers, use);
    tw_append_stmts(builder, use.stmt);
    return TW_NOTHING;
}

/* ---- Finding the teams ---- */

static bool is_event(const tw_stmt *stmt) { return stmt->op == TW_SIGNAL || stmt->op == TW_WAIT; }

static bool is_collective(const tw_stmt *stmt) {
    bool found = tw_ops[stmt->op].is_tile_op || is_event(stmt) || stmt->op == TW_BARRIER || stmt->op == TW_STREAM;
    for (int side = 0; side < 2; side++)
        TW_EACH_STMT (inner, side ? stmt->otherwise : stmt->body)
            found = found || is_collective(inner);
    return found;
}

static tw_finding work_out_in(tw_ir *ir, tw_notes *notes, int64_t thread, const tw_expr *expr) {
    for (int axis = 0; axis < 3 && ir->threads[axis].var; thread /= ir->threads[axis++].extent->integer)
        tw_note(ir, notes, ir->threads[axis].var, (tw_finding){thread % ir->threads[axis].extent->integer});
    return tw_work_out(notes, expr);
}

/* Narrows a team to the threads in which a condition holds. False if that depends on more than the thread. */
static bool narrow(tw_ir *ir, tw_team *team, tw_expr *condition) {
    tw_notes notes = {0};
    tw_team narrowed = {.condition = tw_and(ir, team->condition, condition)};
    for (int64_t thread = 0, count = tw_thread_count(ir); thread < count; thread++) {
        tw_finding holds = work_out_in(ir, &notes, thread, condition);
        if (holds.is_guess)
            return false;
        narrowed.members[thread / 64] |= (uint64_t)holds.number << thread % 64;
    }
    *team = common_to(narrowed, team);
    return true;
}

static void find_teams(former *f, tw_stmt **link, int outer);

static tw_stmt *new_stream(former *f, tw_team team, tw_stmt *body) {
    if (!body || !tw_team_size(&team))
        return NULL;
    tw_stmt *stream = tw_new_stmt(f->ir, TW_STREAM, 0, 0, 0);
    stream->stream.role = f->teams.count;
    stream->body = body;
    TW_PUSH(f->ir->context, f->teams, team);
    find_teams(f, &stream->body, stream->stream.role);
    return stream;
}

static void find_teams(former *f, tw_stmt **link, int outer) {
    tw_ir *ir = f->ir;
    while (*link) {
        tw_stmt *stmt = *link;
        tw_team sides[] = {f->teams.items[outer], f->teams.items[outer]};
        ir->here = stmt->position;
        bool splits = stmt->op == TW_IF && tw_has_tainted_operand(&f->varying, stmt) && is_collective(stmt);
        if (splits && narrow(ir, &sides[0], stmt->args[0])) {
            narrow(ir, &sides[1], tw_unary(ir, TW_NOT, stmt->args[0]));
            tw_block streams = {0};
            tw_emit(&streams, new_stream(f, sides[0], stmt->body));
            tw_emit(&streams, new_stream(f, sides[1], stmt->otherwise));
            link = tw_replace(link, streams.first);
        } else if (splits && !stmt->otherwise && stmt->args[0]->op == TW_AND) {
            stmt->body = tw_if(ir, stmt->args[0]->args[1], stmt->body, NULL);
            stmt->args[0] = stmt->args[0]->args[0];
        } else {
            if (stmt->op != TW_PARALLEL)
                find_teams(f, &stmt->body, outer);
            find_teams(f, &stmt->otherwise, outer);
            link = &stmt->next;
        }
    }
}

/* Visits each statement with its team. `visit` may add statements after the one in hand, which it then sees too. */
typedef void visitor(former *f, tw_stmt *stmt, int team, void *data);
static void walk(former *f, tw_stmt *block, int team, visitor *visit, void *data) {
    TW_EACH_STMT (stmt, block) {
        f->ir->here = stmt->position;
        visit(f, stmt, team, data);
        walk(f, stmt->body, stmt->op == TW_STREAM ? stmt->stream.role : team, visit, data);
        walk(f, stmt->otherwise, team, visit, data);
    }
}

/* ---- What depends on the thread, but is one number in a whole team ---- */

typedef struct {
    const former *former;
    const tw_team *team;
    tw_notes notes;
} settler;

static tw_expr *as_teams_constant(tw_ir *ir, tw_expr *expr, void *data) {
    settler *s = data;
    if (expr->reads_memory || tw_is_float(expr->dtype) || !tw_is_tainted(&s->former->varying, expr))
        return expr;
    tw_finding first = {.is_guess = true};
    for (int64_t thread = 0, count = tw_thread_count(ir); thread < count; thread++) {
        if (!(s->team->members[thread / 64] >> thread % 64 & 1))
            continue;
        tw_finding found = work_out_in(ir, &s->notes, thread, expr);
        if (found.is_guess || (!first.is_guess && found.number != first.number))
            return expr;
        first = found;
    }
    return tw_integer(ir, expr->dtype, first.number);
}

static void settle_constants(former *f, tw_stmt *stmt, int team, void *unused) {
    (void)unused;
    if (team)
        tw_rewrite_operands(f->ir, stmt, as_teams_constant, &(settler){f, &f->teams.items[team]});
}

/* ---- Barriers of threads. Within one team, lockstep is enough; between teams, each is an mbarrier ---- */

static void place_barrier(former *f, tw_stmt *stmt, int team, void *unused) {
    (void)unused;
    TW_EACH (use, f->builder->gpu.barriers)
        use->team = use->stmt == stmt ? team : use->team;
}

static bool joins_teams(const former *f, const tw_thread_barrier_use *use) {
    if (use->count <= tw_team_size(&f->teams.items[use->team]))
        return false;
    TW_EACH (other, f->builder->gpu.barriers)
        if (other->id == use->id && other->count == use->count && !overlap(f, use->team, other->team))
            return true;
    return false;
}

static void convert_barriers(former *f) {
    tw_ir *ir = f->ir;
    tw_gpu_kernel *gpu = &f->builder->gpu;
    walk(f, ir->body, 0, place_barrier, NULL);
    TW_EACH (use, gpu->barriers) {
        if (!joins_teams(f, use))
            continue;
        ir->here = use->stmt->position;
        for (const tw_thread_barrier_use *other = gpu->barriers.items; other < use && !use->phase; other++) {
            bool is_same = other->id == use->id && other->count == use->count;
            use->phase = is_same ? other->phase : NULL;
            use->event = other->event;
        }
        if (!use->phase) {
            use->phase = tw_new_buffer(ir, "phase", TW_LOCAL, TW_I32, 0, NULL);
            use->event = gpu->arrive_counts.count;
            TW_PUSH(ir->context, gpu->arrive_counts, use->count);
            tw_insert(tw_insert(&ir->body, tw_alloc(ir, use->phase)), tw_store(ir, use->phase, NULL, tw_index(ir, 0)));
        }
        tw_expr *id = tw_index(ir, use->event), *phase = tw_load(ir, use->phase, NULL);
        tw_stmt **link = tw_insert(&use->stmt->next, new_event(ir, id, NULL));
        link = tw_insert(link, use->waits ? new_event(ir, id, phase) : NULL);
        tw_insert(link, tw_store(ir, use->phase, NULL, tw_binary(ir, TW_XOR, phase, tw_index(ir, 1))));
    }
}

/* ---- What belongs to a thread, and so to one team ---- */

typedef struct {
    tw_stmt *stmt;
    tw_buffer *buffer;
    tw_mode mode;
    int team;
} use;

typedef TW_LIST(use) uses;

static void list_uses(former *f, tw_stmt *stmt, int team, void *data) {
    tw_accesses accesses = tw_own_accesses(f->ir, stmt);
    TW_EACH (access, accesses)
        if (tw_is_in_registers(access->region.buffer))
            TW_PUSH(f->ir->context, *(uses *)data, (use){stmt, access->region.buffer, access->mode, team});
}

static void check_fragments(former *f, const uses *all) {
    TW_EACH (write, *all)
        TW_EACH (other, *all)
            if (write->buffer == other->buffer && write->buffer->space == TW_FRAGMENT && (write->mode & TW_WRITES) &&
                !overlap(f, write->team, other->team))
                tw_fail(f->ir->context, other->stmt->position,
                        "the fragment `%s` is written by other threads, on line %d\tGive each group of threads its "
                        "own, or pass the values through shared memory.",
                        write->buffer->name, write->stmt->position.line);
}

static void allocate_beside(former *f, tw_stmt *stmt, int team, void *data) {
    (void)team;
    tw_buffer **pair = data;
    if (stmt->op == TW_ALLOC && stmt->regions[0].buffer == pair[0])
        tw_insert(&stmt->next, tw_alloc(f->ir, pair[1]));
}

/* A variable on which a team's members agree can steer its tile operations, as long as no other team's stores reach
 * it. So the team gets a copy, unless some of its members read it together with other threads: then it
 * differs between them. */
static void give_own_copy(former *f, const uses *all, const use *write) {
    tw_ir *ir = f->ir;
    tw_buffer *shared = write->buffer;
    bool has_others = false;
    TW_EACH (other, *all) {
        if (other->buffer != shared || includes(f, write->team, other->team))
            continue;
        bool sets_it = other->stmt->op == TW_STORE && other->stmt->regions[0].buffer == shared;
        if (overlap(f, write->team, other->team) && !(sets_it && includes(f, other->team, write->team))) {
            tw_stmt *guarded = tw_if(ir, f->teams.items[write->team].condition, tw_clone_stmt(ir, write->stmt), NULL);
            guarded->next = write->stmt->next;
            *write->stmt = *guarded;
            f->has_changed = true;
            return;
        }
        has_others |= !overlap(f, write->team, other->team);
    }
    if (!has_others)
        return;
    tw_buffer *own =
        tw_new_buffer(ir, shared->name, TW_LOCAL, shared->dtype, shared->rank, tw_whole(ir, shared).extent);
    walk(f, ir->body, 0, allocate_beside, (tw_buffer *[]){shared, own});
    TW_EACH (other, *all) {
        bool is_own = includes(f, write->team, other->team);
        if (other->buffer != shared || !(is_own || ((other->mode & TW_WRITES) && overlap(f, write->team, other->team))))
            continue;
        if (!is_own)
            tw_insert(&other->stmt->next, tw_clone_stmt(ir, other->stmt));
        tw_retarget_operands(ir, is_own ? other->stmt : other->stmt->next, shared, own);
    }
    f->has_changed = true;
}

static void divide_registers(former *f) {
    do {
        uses all = {0};
        walk(f, f->ir->body, 0, list_uses, &all);
        check_fragments(f, &all);
        f->varying = tw_find_varying(f->ir);
        f->has_changed = false;
        TW_EACH (write, all)
            if (!f->has_changed && write->team && (write->mode & TW_WRITES) && write->buffer->space == TW_LOCAL &&
                !f->varying.buffers[write->buffer->id])
                give_own_copy(f, &all, write);
    } while (f->has_changed);
}

/* ---- What each member does by itself ---- */

static bool writes_local(const former *f, tw_stmt *stmt, bool varying) {
    tw_accesses accesses = tw_accesses_of(f->ir, stmt);
    TW_EACH (access, accesses) {
        const tw_buffer *buffer = access->region.buffer;
        if (buffer->space == TW_LOCAL && (access->mode & TW_WRITES) && f->varying.buffers[buffer->id] == varying &&
            !tw_allocates(stmt->body, buffer) && !tw_allocates(stmt->otherwise, buffer))
            return true;
    }
    return false;
}

static bool is_each_members(const former *f, tw_stmt *stmt) {
    bool found = stmt->op == TW_ATOMIC || stmt->op == TW_EXTERN || tw_has_tainted_operand(&f->varying, stmt);
    for (int side = 0; side < 2; side++)
        TW_EACH_STMT (inner, side ? stmt->otherwise : stmt->body)
            found = found || is_each_members(f, inner);
    return found;
}

static void guard_members(former *f, tw_stmt **link, int team) {
    while (*link) {
        tw_stmt *stmt = *link, *rest = stmt->next;
        bool jumps = stmt->op == TW_IF && (tw_jumps(stmt->body) || tw_jumps(stmt->otherwise));
        bool needs_all = is_collective(stmt) || jumps || writes_local(f, stmt, false);
        if (tw_ops[stmt->op].is_tile_op) {
            link = &stmt->next;
        } else if (!team || (needs_all && !tw_has_tainted_operand(&f->varying, stmt))) {
            guard_members(f, &stmt->body, stmt->op == TW_STREAM ? stmt->stream.role : team);
            guard_members(f, &stmt->otherwise, team);
            link = &stmt->next;
        } else {
            f->ir->here = stmt->position;
            bool is_own = is_each_members(f, stmt) || writes_local(f, stmt, true);
            *link = rest;
            stmt->next = NULL;
            link = tw_insert(link, is_own ? tw_only_if(f->ir, f->teams.items[team].condition, stmt) : stmt);
        }
    }
}

/* ---- What cannot be followed ---- */

static bool forget_bindings(tw_stmt *stmt, void *taint) {
    for (int i = 0; i < stmt->var_count; i++)
        ((tw_taint *)taint)->vars[stmt->vars[i]->id] = false;
    return true;
}

static bool has_tainted_statement(const tw_taint *taint, tw_stmt *block) {
    TW_EACH_STMT (stmt, block)
        if (tw_has_tainted_operand(taint, stmt) || has_tainted_statement(taint, stmt->body) ||
            has_tainted_statement(taint, stmt->otherwise))
            return true;
    return false;
}

/* What differs between threads before the loop starts. */
static tw_taint taint_outside(const former *f, tw_stmt *loop) {
    tw_taint outer = tw_no_taint(f->ir);
    memcpy(outer.vars, f->varying.vars, (size_t)f->varying.var_count);
    forget_bindings(loop, &outer);
    tw_walk(loop->body, forget_bindings, &outer);
    return outer;
}

/* Other threads will run its iterations too, and they have not the members' values. */
static bool takes_members_values(const former *f, tw_stmt *loop) {
    tw_taint outer = taint_outside(f, loop);
    for (int id = 0; id < f->varying.buffer_count; id++)
        outer.buffers[id] = f->varying.buffers[id] && tw_reads_old_value(f->ir, loop->body, f->ir->buffers.items[id]);
    return has_tainted_statement(&outer, loop->body);
}

/* Whether it is written as if each thread did all of it. */
static bool is_each_threads(const former *f, tw_stmt *stmt) {
    if (stmt->op != TW_PARALLEL)
        return tw_has_tainted_operand(&f->varying, stmt) && stmt->regions[0].buffer->space != TW_LOCAL;
    TW_EACH (loop, f->builder->gpu.tile_loops)
        if (*loop == stmt)
            return takes_members_values(f, stmt);
    tw_taint outer = taint_outside(f, stmt);
    tw_accesses accesses = tw_accesses_of(f->ir, stmt);
    bool found = false;
    TW_EACH (access, accesses)
        for (int axis = 0; axis < access->region.buffer->rank && access->mode == TW_WRITES; axis++)
            found |= access->region.buffer->space != TW_LOCAL && tw_is_tainted(&outer, access->region.start[axis]);
    return found;
}

static bool holds(const tw_stmt *block, const tw_stmt *wanted) {
    for (; block; block = block->next)
        if (block == wanted || holds(block->body, wanted) || holds(block->otherwise, wanted))
            return true;
    return false;
}

/* Whether a barrier in here may be met by threads at another line. A loop's plain one is met trip for trip. */
static bool may_meet_elsewhere(const former *f, const tw_stmt *stmt) {
    TW_EACH (barrier, f->builder->gpu.barriers) {
        bool is_plain = !barrier->id && barrier->waits && barrier->count == tw_thread_count(f->ir);
        if (!(is_plain && tw_is_loop(stmt)) &&
            (holds(stmt->body, barrier->stmt) || holds(stmt->otherwise, barrier->stmt)))
            return true;
    }
    return false;
}

static void check(former *f, tw_stmt *stmt, int team, void *unused) {
    (void)unused;
    if (stmt->op == TW_STREAM && tw_jumps(stmt->body))
        TW_REFUSE(f->builder, "only some threads leave this loop early, and they have a tile operation or a barrier"
                              "\tPut the loop inside their branch.");
    if (team && stmt->op == TW_MEET)
        TW_REFUSE(f->builder, "every thread must reach a barrier over the grid\tMove it out of the branch.");
    if (team && stmt->op == TW_PARALLEL && takes_members_values(f, stmt))
        TW_REFUSE(f->builder, "this T.Parallel loop is in a branch for some threads, and uses values of theirs that "
                              "differ\tLoop with T.serial, or keep the values in a fragment.");
    bool varies = tw_has_tainted_operand(&f->varying, stmt);
    if (tw_ops[stmt->op].is_tile_op && is_each_threads(f, stmt))
        TW_REFUSE(f->builder, "threads share this work, but its operands differ between them\tLet each "
                              "thread loop with T.serial or T.vectorized, or give each group a branch of its own.");
    if (varies && may_meet_elsewhere(f, stmt))
        TW_REFUSE(f->builder, "which threads reach the barrier in here is known only when the kernel runs\tBranch on "
                              "the thread index alone, as T.ws does, or move the barrier out.");
    bool has_event = is_event(stmt);
    for (tw_op op = TW_SIGNAL; op <= TW_WAIT; op++)
        has_event |= tw_contains(stmt->body, op) || tw_contains(stmt->otherwise, op);
    if (has_event && varies)
        TW_REFUSE(f->builder, "threads differ here in which barrier they use, or whether they do\tBranch on the "
                              "thread index alone, as T.ws does, and use one barrier in each branch.");
}

/* ---- The whole ---- */

static void find_multipliers(former *f, tw_stmt *stmt, int team, void *multipliers) {
    for (int i = 0; i < TW_TEAM_WORDS && stmt->op == TW_GEMM; i++)
        ((tw_team *)multipliers)->members[i] |= f->teams.items[team].members[i];
}

static bool find_thread_layout(tw_stmt *stmt, void *found) {
    const tw_buffer *buffer = stmt->op == TW_ALLOC ? stmt->regions[0].buffer : NULL;
    *(bool *)found |= stmt->layout || (buffer && buffer->space == TW_FRAGMENT && buffer->layout);
    return true;
}

/* The compiler adds a producer of its own, so threads that only served the products are not needed. */
static void drop_idle_threads(tw_ir *ir, const tw_team *multipliers) {
    bool has_layout = false;
    tw_walk(ir->body, find_thread_layout, &has_layout);
    int count = tw_team_size(multipliers);
    if (count && count % 32 == 0 && !ir->threads[1].var && !has_layout && !tw_uses_thread_index(ir))
        ir->threads[0].extent = tw_index(ir, count);
}

/* Each thread does its own atomics, though the kernel has ceased to use their index. */
static void repeat_atomics(former *f, tw_stmt *block) {
    TW_EACH_STMT (stmt, block) {
        repeat_atomics(f, stmt->op == TW_PARALLEL ? NULL : stmt->body);
        repeat_atomics(f, stmt->otherwise);
        if (stmt->op != TW_ATOMIC || !stmt->var_count)
            continue;
        bool needs_thread = stmt->fold.ordered || stmt->fold.combine >= TW_EXCHANGE;
        TW_EACH_STMT (later, stmt->next)
            needs_thread |= tw_uses_var(later, stmt->vars[0]);
        f->ir->here = stmt->position;
        if (needs_thread)
            TW_REFUSE(f->builder, "every thread of every group would do this atomic\tLet one do it, under "
                                  "`if T.get_thread_binding() == 0`.");
        tw_stmt *loop = tw_parallel(f->ir, 1, (int64_t[]){tw_thread_count(f->ir)});
        stmt->var_count = 0;
        loop->body = tw_clone_stmt(f->ir, stmt);
        loop->next = stmt->next;
        *stmt = *loop;
    }
}

/* A fragment that only scalar code uses, with the same indices in all threads, is an array for each. */
static void make_private(former *f, const uses *all, tw_buffer *fragment) {
    bool differs = false;
    TW_EACH (each, *all) {
        if (each->buffer != fragment)
            continue;
        tw_accesses accesses = tw_own_accesses(f->ir, each->stmt);
        TW_EACH (access, accesses)
            for (int axis = 0; axis < fragment->rank && access->region.buffer == fragment; axis++)
                if (tw_is_tainted(&f->varying, access->region.start[axis]))
                    return;
        if (tw_ops[each->stmt->op].is_tile_op && each->stmt->op != TW_FILL)
            return;
        differs |= (each->mode & TW_WRITES) && tw_has_tainted_operand(&f->varying, each->stmt);
    }
    fragment->space = differs ? TW_LOCAL : fragment->space;
    fragment->layout = differs ? NULL : fragment->layout;
    f->has_changed |= differs;
}

static bool list_parallel_uses(tw_stmt *stmt, void *data) {
    former *f = data;
    tw_accesses accesses = stmt->op == TW_PARALLEL ? tw_accesses_of(f->ir, stmt) : (tw_accesses){0};
    TW_EACH (access, accesses)
        f->is_spread[access->region.buffer->id] = true;
    return stmt->op != TW_PARALLEL;
}

static void find_private_fragments(former *f) {
    uses all = {0};
    f->is_spread = TW_NEW_ARRAY(f->ir->context, bool, f->ir->buffers.count);
    tw_walk(f->ir->body, list_parallel_uses, f);
    walk(f, f->ir->body, 0, list_uses, &all);
    do {
        f->varying = tw_find_varying(f->ir);
        f->has_changed = false;
        TW_EACH (buffer, f->ir->buffers)
            if ((*buffer)->space == TW_FRAGMENT && !f->is_spread[(*buffer)->id])
                make_private(f, &all, *buffer);
    } while (f->has_changed);
}

void tw_join_teams(tw_builder *builder) {
    tw_ir *ir = builder->ir;
    bool is_per_thread = tw_uses_thread_index(ir);
    if (!builder->gpu.arrive_counts.count && !is_per_thread)
        return;
    tw_position here = ir->here;
    former f = {builder, ir, .varying = tw_find_varying(ir)};
    tw_team block = {.condition = tw_bool(ir, true)}, multipliers = {0};
    for (int64_t thread = 0; thread < tw_thread_count(ir); thread++)
        block.members[thread / 64] |= UINT64_C(1) << thread % 64;
    TW_PUSH(ir->context, f.teams, block);
    find_teams(&f, &ir->body, 0);
    walk(&f, ir->body, 0, settle_constants, NULL);
    find_private_fragments(&f);
    if (f.teams.count == 1 && !builder->gpu.arrive_counts.count) {
        walk(&f, ir->body, 0, check, NULL);
    } else {
        convert_barriers(&f);
        divide_registers(&f);
        walk(&f, ir->body, 0, check, NULL);
        walk(&f, ir->body, 0, find_multipliers, &multipliers);
        guard_members(&f, &ir->body, 0);
        tw_interleave_teams(builder, &f.teams);
    }
    if (is_per_thread && !tw_uses_thread_index(ir))
        repeat_atomics(&f, ir->body);
    drop_idle_threads(ir, &multipliers);
    ir->here = here;
}

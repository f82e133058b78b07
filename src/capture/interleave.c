/* Puts the teams' statements in one order; see teams.h. Each statement goes as early in the text's order as the earlier
 * ones of its own threads allow, and a wait goes only once its barrier has moved on. Loops that wait for each other are
 * fused, and their bodies ordered in the same way.
 *
 * Whether a barrier has moved on is found by rehearsing the control, for every iteration at once: arrivals commute, so
 * what an iteration starts from does not depend on the order within those before. That is a proof, unless the control
 * uses run-time values. Then it is only a sample, and the kernel counts the arrivals and checks each wait itself. */
#include "capture/teams.h"

#include "base/integer.h"

#include <string.h>

enum { MOST_UNROLLED = 16, MOST_SITUATIONS = 4096, MOST_STEPS = 1 << 21, STAGES = 2 };

typedef struct item item;
typedef TW_LIST(item) items;

/* A statement that has no stream, signal or wait inside it, or else a loop that has. */
struct item {
    tw_stmt *stmt;
    const tw_team *team;
    tw_expr *when; /* the same in all threads, and reads no memory */
    bool is_loop;
    items body;
};

/* One time that a block of statements is run. */
typedef struct {
    tw_notes notes;
    int64_t *arrivals; /* by barrier, modulo two phases */
} situation;

typedef TW_LIST(situation) situations;

typedef struct {
    tw_builder *builder;
    tw_ir *ir;
    const tw_teams *teams;
    const int64_t *counts;
    int barriers;
    bool is_sampled;
    int64_t steps;
    const tw_stmt *stuck;
    tw_buffer *arrivals; /* at run time */
} merger;

bool tw_jumps(const tw_stmt *block) {
    for (; block; block = block->next)
        if (block->op == TW_BREAK || block->op == TW_CONTINUE ||
            (!tw_is_loop(block) && (tw_jumps(block->body) || tw_jumps(block->otherwise))))
            return true;
    return false;
}

static bool has_event(const tw_stmt *stmt) {
    bool found = stmt->op == TW_SIGNAL || stmt->op == TW_WAIT;
    for (int side = 0; side < 2; side++)
        TW_EACH_STMT (inner, side ? stmt->otherwise : stmt->body)
            found = found || has_event(inner);
    return found;
}

/* ---- From the tree to lists ---- */

static tw_stmt *dissolve(tw_ir *ir, tw_stmt *stmt, void *unused) {
    (void)ir, (void)unused;
    return stmt->op == TW_STREAM ? stmt->body : stmt;
}

/* Those that would be declared once for each trip, in one scope. */
static void take_allocations(tw_stmt **link, tw_block *out) {
    while (*link) {
        tw_stmt *stmt = *link;
        if (stmt->op == TW_STREAM || has_event(stmt)) {
            take_allocations(&stmt->body, out);
            take_allocations(&stmt->otherwise, out);
        }
        if (stmt->op != TW_ALLOC) {
            link = &stmt->next;
            continue;
        }
        *link = stmt->next;
        stmt->next = NULL;
        tw_emit(out, stmt);
    }
}

static tw_stmt *written_out(tw_ir *ir, tw_stmt *loop) {
    tw_block out = {0};
    take_allocations(&loop->body, &out);
    for (int64_t i = loop->args[0]->integer; i < loop->args[1]->integer; i++) {
        tw_stmt *trip = tw_clone_block(ir, loop->body);
        tw_expr *index = tw_integer(ir, loop->vars[0]->dtype, i);
        tw_rewrite_block(ir, trip, tw_substitution_rule, &(tw_substitution){1, loop->vars, &index});
        tw_learn_block(ir, trip);
        tw_emit(&out, trip);
    }
    return out.first;
}

static tw_expr *push_let(merger *m, items *list, const item *like, const char *name, tw_expr *value) {
    if (value->op == TW_INT || value->op == TW_VAR)
        return value;
    tw_var *var = tw_new_var(m->ir, name, value->dtype);
    TW_PUSH(m->ir->context, *list, (item){tw_let(m->ir, var, value), like->team, like->when});
    return tw_use(m->ir, var);
}

static void gather(merger *m, tw_stmt *block, const tw_team *team, tw_expr *when, items *list) {
    tw_ir *ir = m->ir;
    for (tw_stmt *stmt = block, *next; stmt; stmt = next) {
        next = stmt->next;
        stmt->next = NULL;
        ir->here = stmt->position;
        item made = {stmt, team, when};
        if (stmt->op == TW_STREAM) {
            gather(m, stmt->body, &m->teams->items[stmt->stream.role], when, list);
        } else if (!stmt->body && !stmt->otherwise) {
            TW_PUSH(ir->context, *list, made);
        } else if (!has_event(stmt)) {
            tw_expand_all(ir, &made.stmt, dissolve, NULL);
            TW_PUSH(ir->context, *list, made);
        } else if (stmt->op == TW_IF) {
            tw_expr *test = stmt->args[0];
            test = test->reads_memory ? push_let(m, list, &made, "condition", test) : test;
            gather(m, stmt->body, team, tw_and(ir, when, test), list);
            gather(m, stmt->otherwise, team, tw_and(ir, when, tw_unary(ir, TW_NOT, test)), list);
        } else if (stmt->op != TW_FOR || tw_jumps(stmt->body)) {
            TW_REFUSE(m->builder, "a loop that uses an mbarrier must know its trips when it starts\tUse T.serial, "
                                  "without `break` or `continue`.");
        } else if (stmt->loop.unroll && stmt->args[0]->op == TW_INT && stmt->args[1]->op == TW_INT &&
                   stmt->args[1]->integer - stmt->args[0]->integer <= MOST_UNROLLED) {
            gather(m, written_out(ir, stmt), team, when, list);
        } else {
            made.is_loop = true;
            gather(m, stmt->body, team, tw_bool(ir, true), &made.body);
            TW_PUSH(ir->context, *list, made);
        }
    }
}

/* ---- Rehearsal ---- */

static int64_t consult(merger *m, const situation *s, const tw_expr *expr) {
    tw_finding found = tw_work_out(&s->notes, expr);
    m->is_sampled |= found.is_guess;
    return found.number;
}

static int barrier_of(merger *m, const situation *s, const tw_stmt *event) {
    tw_finding id = tw_work_out(&s->notes, event->args[0]);
    if (!id.is_guess && (id.number < 0 || id.number >= m->barriers))
        tw_fail(m->ir->context, event->position, "this index is outside its array of barriers");
    m->is_sampled |= id.is_guess;
    return (int)tw_floor_remainder(id.number, m->barriers);
}

static situation copy_of(merger *m, const situation *s) {
    situation copy = {.arrivals = TW_NEW_ARRAY(m->ir->context, int64_t, m->barriers + 1)};
    memcpy(copy.arrivals, s->arrivals, (size_t)m->barriers * sizeof(int64_t));
    TW_EACH (noted, s->notes)
        TW_PUSH(m->ir->context, copy.notes, *noted);
    return copy;
}

static void advance(merger *m, situation *s, const item *it, situations *starts);

/* If `starts` is given, it gains what each iteration starts from. */
static void advance_loop(merger *m, situation *s, const item *loop, situations *starts) {
    int64_t stop = consult(m, s, loop->stmt->args[1]);
    for (int64_t i = consult(m, s, loop->stmt->args[0]); i < stop; i++) {
        bool is_kept = starts && starts->count < MOST_SITUATIONS;
        m->is_sampled |= (starts && !is_kept) || m->steps > MOST_STEPS;
        if (!is_kept && m->steps > MOST_STEPS)
            return;
        tw_note(m->ir, &s->notes, loop->stmt->vars[0], (tw_finding){i});
        if (is_kept)
            TW_PUSH(m->ir->context, *starts, copy_of(m, s));
        TW_EACH (inner, loop->body)
            advance(m, s, inner, NULL);
    }
}

static void advance(merger *m, situation *s, const item *it, situations *starts) {
    tw_stmt *stmt = it->stmt;
    m->steps++;
    if (stmt->op == TW_SIGNAL && consult(m, s, it->when)) {
        int id = barrier_of(m, s, stmt);
        s->arrivals[id] = (s->arrivals[id] + tw_team_size(it->team)) % (2 * m->counts[id]);
    } else if (it->is_loop && consult(m, s, it->when)) {
        advance_loop(m, s, it, starts);
    } else if (!it->is_loop && !tw_ops[stmt->op].is_tile_op) {
        tw_stmt guarded = {.op = TW_IF, .arg_count = 1, .args = (tw_expr *[]){it->when}, .body = stmt};
        tw_rehearse(m->ir, &s->notes, &guarded);
    }
}

static bool is_ready(merger *m, const situations *all, const item *it) {
    if (it->stmt->op != TW_WAIT)
        return !it->is_loop;
    TW_EACH (s, *all) {
        int id = consult(m, s, it->when) ? barrier_of(m, s, it->stmt) : -1;
        if (id >= 0 && s->arrivals[id] / m->counts[id] == consult(m, s, it->stmt->args[1]))
            return false;
    }
    return true;
}

/* ---- Merging ---- */

static bool merge(merger *m, items given, situations *all, items *out);

static bool runs_alike(const item *a, const item *b) {
    return tw_same(a->when, b->when) && tw_same(a->stmt->args[0], b->stmt->args[0]) &&
           tw_same(a->stmt->args[1], b->stmt->args[1]) && (a == b || !a->stmt->args[0]->reads_memory);
}

/* Adds to `out` one loop that has the bodies of all, after the lets that it needs. */
static void fuse(merger *m, const items *loops, items *out) {
    tw_ir *ir = m->ir;
    const item *first = loops->items;
    bool are_alike = true;
    TW_EACH (loop, *loops)
        are_alike &= runs_alike(first, loop);
    ir->here = first->stmt->position;
    tw_stmt *stmt = tw_for(ir, first->stmt->vars[0], first->stmt->args[0], first->stmt->args[1], NULL);
    item fused = {stmt, m->teams->items, are_alike ? first->when : tw_bool(ir, true), true};
    if (!are_alike) {
        stmt->vars[0] = tw_new_var(ir, "trip", TW_I32);
        stmt->args[0] = stmt->args[1] = tw_index(ir, 0);
    }
    tw_expr *index = tw_use(ir, stmt->vars[0]);
    TW_EACH (loop, *loops) {
        tw_expr *own = index, *when = tw_bool(ir, true);
        if (!are_alike) {
            tw_expr *start = push_let(m, out, loop, "start", loop->stmt->args[0]);
            tw_expr *trips = tw_cast(ir, TW_I32, tw_sub(ir, loop->stmt->args[1], start));
            trips = tw_select(ir, loop->when, push_let(m, out, loop, "trips", trips), tw_index(ir, 0));
            stmt->args[1] = tw_binary(ir, TW_MAX, stmt->args[1], trips);
            own = tw_add(ir, start, index);
            when = tw_binary(ir, TW_LT, index, trips);
        }
        tw_var *var = loop->stmt->vars[0];
        if (var != stmt->vars[0])
            TW_PUSH(ir->context, fused.body,
                    (item){tw_let(ir, var, tw_cast(ir, var->dtype, own)), loop->team, tw_bool(ir, true)});
        TW_EACH (inner, loop->body) {
            TW_PUSH(ir->context, fused.body, *inner);
            fused.body.items[fused.body.count - 1].when = tw_and(ir, when, inner->when);
        }
        stmt->loop.stages = (int)tw_larger(tw_larger(stmt->loop.stages, loop->stmt->loop.stages), STAGES);
    }
    TW_PUSH(ir->context, *out, fused);
}

static bool merge_loops(merger *m, const items *loops, situations *all, items *out) {
    items made = {0};
    fuse(m, loops, &made);
    item *fused = &made.items[made.count - 1];
    situations after = {0}, starts = {0};
    TW_EACH (s, *all) {
        situation copy = copy_of(m, s);
        TW_EACH (it, made)
            advance(m, &copy, it, &starts);
        TW_PUSH(m->ir->context, after, copy);
    }
    items body = {0};
    if (!merge(m, fused->body, &starts, &body))
        return false;
    fused->body = body;
    *all = after;
    TW_EACH (it, made)
        TW_PUSH(m->ir->context, *out, *it);
    return true;
}

static void remove_from(items *pending, const item *done) {
    item *at = pending->items;
    while (at->stmt != done->stmt)
        at++;
    memmove(at, at + 1, (size_t)(pending->items + --pending->count - at) * sizeof *at);
}

/* Orders one more statement, or some loops. */
static bool merge_next(merger *m, items *pending, situations *all, items *out) {
    tw_team busy = {0};
    items loops = {0};
    TW_EACH (it, *pending) {
        bool is_first = !tw_teams_overlap(&busy, it->team);
        if (is_first && is_ready(m, all, it)) {
            TW_EACH (s, *all)
                advance(m, s, it, NULL);
            TW_PUSH(m->ir->context, *out, *it);
            remove_from(pending, it);
            return true;
        }
        if (is_first && it->is_loop)
            TW_PUSH(m->ir->context, loops, *it);
        m->stuck = is_first && !it->is_loop && !m->stuck ? it->stmt : m->stuck;
        for (int i = 0; i < TW_TEAM_WORDS; i++)
            busy.members[i] |= it->team->members[i];
    }
    for (int alone = -1; loops.count && alone < (loops.count > 1 ? loops.count : 0); alone++) {
        items tried = alone < 0 ? loops : (items){&loops.items[alone], 1};
        if (!merge_loops(m, &tried, all, out))
            continue;
        TW_EACH (loop, tried)
            remove_from(pending, loop);
        return true;
    }
    return false;
}

static bool merge(merger *m, items given, situations *all, items *out) {
    items pending = {0};
    TW_EACH (it, given)
        TW_PUSH(m->ir->context, pending, *it);
    while (pending.count) {
        m->stuck = NULL;
        if (!merge_next(m, &pending, all, out))
            return false;
    }
    return true;
}

/* ---- Back to a tree ---- */

static tw_stmt *checked_at_run_time(const merger *m, const item *event) {
    tw_ir *ir = m->ir;
    tw_expr *id = event->stmt->args[0], *so_far = tw_load(ir, m->arrivals, &id), *count = tw_index(ir, m->counts[0]);
    for (int i = 1; i < m->barriers; i++)
        if (m->counts[i] != m->counts[i - 1])
            count = tw_select(ir, tw_simplify(ir, tw_below(ir, id, i)), count, tw_index(ir, m->counts[i]));
    if (event->stmt->op == TW_SIGNAL)
        return tw_store(
            ir, m->arrivals, &id,
            tw_binary(ir, TW_FLOOR_MOD, tw_plus(ir, so_far, tw_team_size(event->team)), tw_times(ir, count, 2)));
    tw_stmt *check = tw_new_stmt(ir, TW_ASSERT, 0, 1, 0);
    check->args[0] = tw_binary(ir, TW_NE, tw_binary(ir, TW_FLOOR_DIV, so_far, count), event->stmt->args[1]);
    check->check.is_implied = true;
    check->text = "with these sizes, this wait comes before the arrivals that it needs";
    return check;
}

static tw_stmt *as_block(const merger *m, const items *list) {
    tw_ir *ir = m->ir;
    tw_block out = {0};
    tw_stmt *branch = NULL; /* the last that was made here, for neighbours to share */
    TW_EACH (it, *list) {
        tw_stmt *stmt = it->stmt;
        stmt->body = it->is_loop ? as_block(m, &it->body) : stmt->body;
        ir->here = stmt->position;
        if (stmt->op == TW_SIGNAL || stmt->op == TW_WAIT)
            stmt = m->arrivals ? checked_at_run_time(m, it) : NULL;
        tw_stmt *guarded = stmt ? tw_only_if(ir, it->when, stmt) : NULL;
        bool is_branch = guarded && guarded != stmt && guarded->op == TW_IF;
        if (is_branch && branch && branch == out.last && tw_same(branch->args[0], it->when)) {
            tw_stmt **end = &branch->body;
            while (*end)
                end = &(*end)->next;
            *end = stmt;
        } else {
            tw_emit(&out, guarded);
            branch = is_branch ? guarded : branch;
        }
    }
    return out.first;
}

void tw_interleave_teams(tw_builder *builder, const tw_teams *teams) {
    tw_ir *ir = builder->ir;
    merger m = {builder, ir, teams, builder->gpu.arrive_counts.items, builder->gpu.arrive_counts.count};
    items given = {0}, ordered = {0};
    gather(&m, ir->body, teams->items, tw_bool(ir, true), &given);
    situation start = {.arrivals = TW_NEW_ARRAY(ir->context, int64_t, m.barriers + 1)};
    if (!merge(&m, given, &(situations){&start, 1}, &ordered))
        tw_fail(ir->context, m.stuck->position,
                "no order was found in which this wait ends\tCheck its parity and the barrier's `arrive_count`. "
                "Arrivals must come from the same trip of another group's loop, or from an earlier one.");
    tw_block out = {0};
    if (m.is_sampled) {
        ir->here = ir->position;
        m.arrivals = tw_new_buffer(ir, "arrivals", TW_LOCAL, TW_I32, 1, (int64_t[]){m.barriers});
        tw_emit(&out, tw_alloc(ir, m.arrivals));
        tw_emit(&out, tw_fill(ir, tw_whole(ir, m.arrivals), tw_index(ir, 0)));
    }
    tw_emit(&out, as_block(&m, &ordered));
    ir->body = out.first;
}

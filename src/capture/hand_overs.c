/* Data that passes between the cores of an A2 kernel whose author wrote no flags for it. Many such kernels give all of
 * the Cube's work and then all of the Vector's. There the n-th use of a tensor by one core pairs with the n-th by the
 * other, iteration for iteration.
 *
 *                                                          signal back          (before the loops)
 *     for k { W = a }     ->    for k { wait back;  W = a;  signal forth }
 *     for k { b = W }           for k { wait forth; b = W;  signal back }
 *                               wait back                                       (after them)
 *
 * A read waits for a write that comes later in the text only if the tensor is a mailbox, and that does not deadlock.
 * Uses that share a loop keep the order of the text, unless the dialect itself pairs them. */
#include "capture/cores.h"

#include "ir/text.h"

#include <string.h>

/* A piece of work on a tensor, with the statements around it, outermost first. */
typedef struct {
    tw_stmt **path;
    int depth, order;
    tw_region region;
    bool writes;
} use;

/* One core's uses in a row, all reads or all writes. */
typedef struct {
    const use *first, *last;
} run;

typedef TW_LIST(use) uses;
typedef TW_LIST(run) runs;

/* `from` must finish before `to` starts. If it wraps, that is the `to` of the next iteration. */
typedef struct {
    run from, to;
    bool wraps;
    bool is_in_order; /* its flag lies in the block that holds both */
} edge;

typedef struct {
    tw_ir *ir;
    uses (*by_buffer)[2]; /* the Cube's, then the Vector's */
    tw_expr **values;     /* of each let, by id */
    tw_stmt *path[TW_MAX_NESTING];
    int count;
    TW_LIST(edge) edges;
} finder;

static tw_stmt *work_of(const use *of) { return of->path[of->depth - 1]; }
static tw_role core_of(const use *of) { return tw_core_of(work_of(of)->engine); }

static void note_uses(finder *f, tw_stmt *stmt, int depth) {
    tw_context *context = f->ir->context;
    tw_accesses accesses = tw_accesses_of(f->ir, stmt);
    f->count++;
    TW_EACH (access, accesses) {
        if (access->region.buffer->space != TW_GLOBAL)
            continue;
        uses *list = &f->by_buffer[access->region.buffer->id][stmt->engine == TW_VECTOR_S];
        if (!list->count || list->items[list->count - 1].order != f->count) {
            use made = {TW_NEW_ARRAY(context, tw_stmt *, depth), depth, f->count, access->region};
            for (int i = 0; i < depth; i++)
                made.path[i] = f->path[i];
            TW_PUSH(context, *list, made);
        }
        list->items[list->count - 1].writes |= (access->mode & TW_WRITES) != 0;
    }
}

static void find_uses(finder *f, tw_stmt *block, int depth) {
    TW_EACH_STMT (stmt, block) {
        f->path[depth] = stmt;
        if (stmt->op == TW_LET)
            f->values[stmt->vars[0]->id] = stmt->args[0];
        if (!tw_is_work(stmt)) {
            find_uses(f, stmt->body, depth + 1);
            find_uses(f, stmt->otherwise, depth + 1);
        } else if (stmt->engine) {
            note_uses(f, stmt, depth + 1);
        }
    }
}

static finder *new_finder(tw_ir *ir) {
    finder *f = TW_NEW(ir->context, finder);
    f->ir = ir;
    f->by_buffer = (uses(*)[2])TW_NEW_ARRAY(ir->context, uses, 2 * ir->buffers.count);
    f->values = TW_NEW_ARRAY(ir->context, tw_expr *, ir->vars.count);
    find_uses(f, ir->body, 0);
    return f;
}

static const use *first_write(const uses *list) {
    TW_EACH (each, *list)
        if (each->writes)
            return each;
    return NULL;
}

static bool reads_ahead(const uses *sides) {
    for (int side = 0; side < 2; side++) {
        const use *write = first_write(&sides[!side]);
        if (sides[side].count && !sides[side].items[0].writes && write && write->order > sides[side].items[0].order)
            return true;
    }
    return false;
}

static int common_depth(const use *a, const use *b) {
    int depth = 0;
    while (a->path[depth] == b->path[depth])
        depth++;
    return depth;
}

static bool is_under(const use *of, int depth, bool (*test)(const tw_stmt *stmt)) {
    for (int i = 0; i < depth; i++)
        if (test(of->path[i]))
            return true;
    return false;
}

static bool is_scope(const tw_stmt *stmt) { return stmt->op == TW_STREAM; }

static bool share_a_loop(const uses *sides) {
    TW_EACH (a, sides[0])
        TW_EACH (b, sides[1])
            if (is_under(a, common_depth(a, b), tw_is_loop))
                return true;
    return false;
}

/* The dialect knows these by their names. */
static bool is_workspace(const uses *sides) { return strstr(sides[0].items[0].region.buffer->name, "workspace"); }

/* Whether the order of the text says nothing about which core goes first. */
static bool is_mailbox(const uses *sides) {
    const use *a = sides[0].items, *b = sides[1].items;
    return is_workspace(sides) ||
           (is_under(a, a->depth, is_scope) && is_under(b, b->depth, is_scope) && !share_a_loop(sides));
}

bool tw_reads_ahead(tw_ir *ir) {
    const finder *f = new_finder(ir);
    for (int id = 0; id < ir->buffers.count; id++)
        if (reads_ahead(f->by_buffer[id]) && is_mailbox(f->by_buffer[id]))
            return true;
    return false;
}

static void keep_order(finder *f, const uses *sides) {
    TW_EACH (a, sides[0])
        TW_EACH (b, sides[1]) {
            run earlier = a->order < b->order ? (run){a, a} : (run){b, b},
                later = a->order < b->order ? (run){b, b} : (run){a, a};
            if (a->writes || b->writes)
                TW_PUSH(f->ir->context, f->edges, (edge){earlier, later, .is_in_order = true});
        }
}

static runs runs_of(tw_context *context, const uses *list, bool joins) {
    runs made = {0};
    TW_EACH (each, *list) {
        if (joins && made.count && made.items[made.count - 1].last->writes == each->writes)
            made.items[made.count - 1].last = each;
        else
            TW_PUSH(context, made, (run){each, each});
    }
    return made;
}

static void pair_uses(finder *f, const uses *sides) {
    tw_context *context = f->ir->context;
    if (!sides[0].count || !sides[1].count || !(first_write(&sides[0]) || first_write(&sides[1])))
        return;
    bool joins = sides[0].count != sides[1].count;
    if (share_a_loop(sides) && !(is_workspace(sides) && (!joins || reads_ahead(sides)))) {
        keep_order(f, sides);
        return;
    }
    runs cube = runs_of(context, &sides[0], joins), vector = runs_of(context, &sides[1], joins);
    /* What one core goes on to do after the last exchange is its own affair. */
    const runs *longer = cube.count > vector.count ? &cube : &vector, *shorter = longer == &cube ? &vector : &cube;
    if (longer->count > shorter->count &&
        longer->items[shorter->count].first->order < shorter->items[shorter->count - 1].last->order)
        tw_fail(context, work_of(sides[0].items)->position,
                "the Cube core uses `%s` %d times and the Vector cores %d, so these cannot be paired\tOrder them with "
                "T.set_cross_flag and T.wait_cross_flag.",
                sides[0].items[0].region.buffer->name, sides[0].count, sides[1].count);
    for (int i = 0; i < shorter->count; i++) {
        run a = cube.items[i], b = vector.items[i];
        bool cube_first = a.first->writes == b.first->writes || !is_mailbox(sides) ? a.first->order < b.first->order
                                                                                   : a.first->writes;
        if (a.first->writes || b.first->writes)
            TW_PUSH(context, f->edges, cube_first ? (edge){a, b} : (edge){b, a});
    }
}

/* Runs both cores' texts as far as they go. Where both are stuck, a read that precedes its write goes first. */
static void break_cycles(finder *f) {
    int reached[TW_ROLE_COUNT] = {0};
    for (;;) {
        edge *stuck[TW_ROLE_COUNT] = {0};
        bool has_moved = false;
        for (tw_role core = TW_CUBE; core <= TW_VECTOR; core++) {
            TW_EACH (each, f->edges)
                if (core_of(each->to.first) == core && each->from.last->order >= reached[tw_other_core(core)] &&
                    (!stuck[core] || each->to.first->order < stuck[core]->to.first->order))
                    stuck[core] = each;
            int now = stuck[core] ? stuck[core]->to.first->order : f->count + 1;
            has_moved |= now > reached[core];
            reached[core] = now;
        }
        if (!stuck[TW_CUBE] && !stuck[TW_VECTOR])
            return;
        if (!has_moved && stuck[TW_CUBE] && stuck[TW_VECTOR]) {
            edge *first = stuck[reached[TW_CUBE] < reached[TW_VECTOR] ? TW_CUBE : TW_VECTOR];
            if (first->to.last->order > first->from.first->order)
                tw_fail(f->ir->context, work_of(first->to.first)->position,
                        "each core waits for the other here\tOrder "
                        "them with T.set_cross_flag and T.wait_cross_flag.");
            *first = (edge){first->to, first->from};
        }
    }
}

static tw_expr *look_through(tw_ir *ir, tw_expr *expr, void *data) {
    const finder *f = data;
    return expr->op == TW_VAR && f->values[expr->var->id] ? tw_rewrite(ir, f->values[expr->var->id], look_through, data)
                                                          : expr;
}

static bool are_equal(finder *f, tw_expr *a, tw_expr *b) {
    a = tw_rewrite(f->ir, a, look_through, f);
    b = tw_rewrite(f->ir, b, look_through, f);
    return tw_same(a, b) || (a->dtype != TW_BOOL && tw_prove_equal(f->ir, a, b));
}

static bool is_same_place(finder *f, const use *a, const use *b) {
    bool is_same = a->region.buffer == b->region.buffer;
    for (int axis = 0; is_same && axis < a->region.buffer->rank; axis++)
        is_same = are_equal(f, a->region.start[axis], b->region.start[axis]);
    return is_same;
}

/* A place must have been read before it is written again: by the next pair that uses it, or in the next iteration. And
 * what is read before it is written may be what the last iteration wrote. */
static void add_edges_back(finder *f) {
    int count = f->edges.count;
    for (int i = 0; i < count; i++) {
        edge forth = f->edges.items[i];
        if (forth.is_in_order || !forth.from.last->writes) {
            TW_PUSH(f->ir->context, f->edges, (edge){forth.to, forth.from, true, forth.is_in_order});
            continue;
        }
        for (int step = 1; step <= count; step++) {
            run next = f->edges.items[(i + step) % count].from;
            if (next.first->writes && core_of(next.first) == core_of(forth.from.last) &&
                is_same_place(f, next.first, forth.from.first)) {
                TW_PUSH(f->ir->context, f->edges, (edge){forth.to, next, i + step >= count});
                break;
            }
        }
    }
}

/* The deepest level of a run's path at which one statement does not hold both of its ends. */
static int shared_depth(run of) {
    int depth = 0;
    while (depth < of.first->depth - 1 && depth < of.last->depth - 1 && of.first->path[depth] == of.last->path[depth] &&
           (of.first->path[depth]->op != TW_IF || !of.first->path[depth]->otherwise || of.first == of.last))
        depth++;
    return depth;
}

static bool is_in_else(const tw_stmt *branch, const tw_stmt *inner) {
    TW_EACH_STMT (stmt, branch->otherwise)
        if (stmt == inner)
            return true;
    return false;
}

/* Whether the place that is written stays put as the loops down to `levels` go on, or the other use moves with it. */
static bool move_together(finder *f, const edge *of, const int levels[2]) {
    tw_ir *ir = f->ir;
    int side = !of->from.last->writes;
    const use *write = side ? of->to.first : of->from.last, *other = side ? of->from.last : of->to.first;
    const tw_region *a = &write->region, *b = &other->region;
    for (int axis = 0; axis < a->buffer->rank; axis++) {
        tw_expr *start = tw_rewrite(ir, a->start[axis], look_through, f);
        bool moves = false;
        for (int level = common_depth(write, other); level < levels[side]; level++) {
            const tw_stmt *loop = write->path[level];
            moves |= loop->op == TW_FOR && tw_mentions(start, look_through(ir, tw_use(ir, loop->vars[0]), f)->var);
        }
        if (!moves)
            continue;
        tw_interval apart =
            tw_bounds(tw_simplify(ir, tw_sub(ir, tw_rewrite(ir, b->start[axis], look_through, f), start)));
        if (apart.min <= -tw_region_extent(b, axis) || apart.max >= tw_region_extent(a, axis))
            return false;
    }
    return true;
}

/* Finds the deepest levels of both paths that run equally often, on the same place. Returns whether they lie in a loop.
 */
static bool match_levels(finder *f, const edge *of, int levels[2]) {
    tw_ir *ir = f->ir;
    tw_stmt *const *paths[] = {of->from.last->path, of->to.first->path};
    const int limits[] = {shared_depth(of->from), shared_depth(of->to)};
    tw_expr **plain = f->values, *runs_of_side[] = {tw_index(ir, 1), tw_index(ir, 1)};
    f->values = TW_NEW_ARRAY(ir->context, tw_expr *, ir->vars.count);
    for (int id = 0; id < ir->vars.count; id++)
        f->values[id] = plain[id];
    bool repeats = false, in_loop = false;
    for (int at[2] = {0};;) {
        for (int side = 0; side < 2; side++)
            while (at[side] < limits[side] && paths[side][at[side]]->op == TW_STREAM)
                at[side]++;
        bool is_even = are_equal(f, runs_of_side[0], runs_of_side[1]);
        if (is_even && !move_together(f, of, at))
            break;
        if (is_even) {
            levels[0] = at[0], levels[1] = at[1];
            repeats = in_loop;
        }
        const tw_stmt *a = at[0] < limits[0] ? paths[0][at[0]] : NULL, *b = at[1] < limits[1] ? paths[1][at[1]] : NULL;
        bool both = is_even && a && b && a->op == b->op;
        if (both && a->op == TW_FOR && are_equal(f, a->args[0], b->args[0]) && are_equal(f, a->args[1], b->args[1])) {
            f->values[b->vars[0]->id] = a == b ? NULL : tw_use(ir, a->vars[0]);
        } else if (!both || a->op == TW_FOR || !(a == b || (a->op == TW_IF && are_equal(f, a->args[0], b->args[0]))) ||
                   is_in_else(a, paths[0][at[0] + 1]) != is_in_else(b, paths[1][at[1] + 1])) {
            /* One side's loop may be several of the other's. */
            int side = is_even ? !(a && a->op == TW_FOR)
                               : tw_prove(ir, tw_binary(ir, TW_LT, runs_of_side[1], runs_of_side[0]));
            const tw_stmt *loop = side ? b : a;
            if (!loop || loop->op != TW_FOR)
                break;
            runs_of_side[side] = tw_mul(ir, runs_of_side[side], tw_trip_count(ir, loop));
            at[side]++;
            in_loop = true;
            continue;
        }
        in_loop |= tw_is_loop(a);
        at[0]++, at[1]++;
    }
    f->values = plain;
    return repeats;
}

static tw_stmt **link_to(tw_ir *ir, const use *of, int level) {
    tw_stmt *parent = level ? of->path[level - 1] : NULL;
    tw_stmt **link = !parent ? &ir->body : is_in_else(parent, of->path[level]) ? &parent->otherwise : &parent->body;
    while (*link != of->path[level])
        link = &(*link)->next;
    return link;
}

static tw_stmt *on_core(tw_stmt *stmt, tw_role core) {
    stmt->engine = tw_scalar_engine(core);
    return stmt;
}

/* A flag's two ends: it is sent after one statement, and waited for before another. */
typedef struct {
    const tw_stmt *after, *before;
    tw_engine pipe;
    bool wraps;
} flag;

typedef TW_LIST(flag) flags;

static void add_flag(finder *f, const edge *of, int levels[2], flags *made, int *next_id) {
    tw_ir *ir = f->ir;
    const use *last = of->from.last;
    tw_role from = core_of(last), to = tw_other_core(from);
    tw_engine pipe = !last->writes     ? from == TW_CUBE ? TW_CUBE_MTE2 : TW_VECTOR_MTE2
                     : from == TW_CUBE ? TW_CUBE_FIX
                                       : TW_VECTOR_MTE3;
    flag own = {last->path[levels[0]], of->to.first->path[levels[1]], pipe, of->wraps};
    TW_EACH (known, *made)
        if (known->after == own.after && known->before == own.before && known->pipe == pipe &&
            known->wraps == own.wraps)
            return;
    TW_PUSH(ir->context, *made, own);
    tw_expr *id = tw_index(ir, next_id[from]++);
    ir->here = work_of(last)->position;
    tw_stmt *signal = on_core(tw_new_flag(ir, false, pipe, tw_scalar_engine(to), id), from);
    ir->here = work_of(of->to.first)->position;
    tw_stmt *wait = on_core(tw_new_flag(ir, true, tw_scalar_engine(from), tw_scalar_engine(to), id), to);
    if (of->wraps) {
        tw_stmt **end = tw_insert(&ir->body, tw_clone_stmt(ir, signal));
        while (*end)
            end = &(*end)->next;
        *end = tw_clone_stmt(ir, wait);
    }
    tw_insert(&last->path[levels[0]]->next, signal);
    tw_insert(link_to(ir, of->to.first, levels[1]), wait);
}

static void add_flags(finder *f, edge of, flags *made, int *next_id) {
    const use *from = of.from.last, *to = of.to.first;
    int depth = common_depth(from, to), levels[2] = {depth, depth};
    if (!of.is_in_order) {
        levels[0] = levels[1] = 0;
        if (match_levels(f, &of, levels) || !of.wraps)
            add_flag(f, &of, levels, made, next_id);
        return;
    }
    /* The two sides of a branch meet only from one iteration to another. */
    if (depth &&
        is_in_else(from->path[depth - 1], from->path[depth]) != is_in_else(to->path[depth - 1], to->path[depth])) {
        levels[0] = levels[1] = --depth;
        of.wraps = true;
    }
    if (!of.wraps || is_under(from, depth, tw_is_loop))
        add_flag(f, &of, levels, made, next_id);
}

void tw_flag_hand_overs(tw_ir *ir) {
    tw_derive_facts(ir);
    finder *f = new_finder(ir);
    int next_id[TW_ROLE_COUNT] = {0};
    for (int id = 0; id < ir->buffers.count; id++)
        pair_uses(f, f->by_buffer[id]);
    break_cycles(f);
    add_edges_back(f);
    flags made = {0};
    TW_EACH (each, f->edges)
        add_flags(f, *each, &made, next_id);
}

/* ---- Direct copies, in a sequential kernel ---- */

typedef struct {
    tw_stmt *stmt;
    tw_mode *modes; /* by buffer */
    bool is_placed;
} item;

/* The item that fills a tile for the other core, if `reader` is the first to use the tile and comes before it. */
static int later_writer(tw_ir *ir, const item *items, int count, int reader, const tw_buffer *buffer,
                        const int *outside) {
    if (items[reader].modes[buffer->id] != TW_READS || outside[buffer->id] || buffer->space < TW_UB)
        return -1;
    for (int i = 0; i < count; i++)
        if (items[i].modes[buffer->id] & TW_WRITES)
            return i > reader && tw_cores_touched(ir, items[i].stmt) == TW_BOTH_CORES ? i : -1;
    return -1;
}

static bool must_precede(tw_ir *ir, const item *items, int count, int a, int b, const int *outside) {
    bool precedes = a < b && (items[a].stmt->op == TW_LET || items[a].stmt->op == TW_ALLOC);
    TW_EACH (buffer, ir->buffers) {
        tw_mode first = items[a].modes[(*buffer)->id], second = items[b].modes[(*buffer)->id];
        if (!first || !second || !((first | second) & TW_WRITES))
            continue;
        bool is_turned = a < b ? later_writer(ir, items, count, a, *buffer, outside) == b
                               : later_writer(ir, items, count, b, *buffer, outside) == a;
        precedes |= (a < b) != is_turned;
    }
    return precedes;
}

_Noreturn static void refuse_order(tw_ir *ir, const tw_stmt *reader) {
    tw_fail(ir->context, reader->position,
            "this needs a tile that the other core fills only after it\tWrite the lines in the order in which the data "
            "flows.");
}

static void sort_items(tw_ir *ir, item *items, int count, const int *outside, tw_stmt **block) {
    int *waiting = TW_NEW_ARRAY(ir->context, int, count);
    for (int a = 0; a < count; a++)
        for (int b = 0; b < count; b++)
            waiting[b] += a != b && must_precede(ir, items, count, a, b, outside);
    for (int placed = 0; placed < count; placed++) {
        int a = 0, first = 0;
        while (items[first].is_placed)
            first++;
        while (a < count && (items[a].is_placed || waiting[a]))
            a++;
        if (a == count)
            refuse_order(ir, items[first].stmt);
        items[a].is_placed = true;
        for (int b = 0; b < count; b++)
            waiting[b] -= a != b && must_precede(ir, items, count, a, b, outside);
        *block = items[a].stmt;
        block = &items[a].stmt->next;
    }
    *block = NULL;
}

void tw_order_hand_overs(tw_ir *ir, tw_stmt **block) {
    int count = 0;
    tw_cores cores = 0;
    TW_EACH_STMT (stmt, *block) {
        count++;
        cores |= tw_cores_touched(ir, stmt);
    }
    if (cores != TW_BOTH_CORES)
        return;
    item *items = TW_NEW_ARRAY(ir->context, item, count), *next = items;
    int *outside = tw_count_accesses(ir, ir->body);
    TW_EACH_STMT (stmt, *block) {
        *next = (item){stmt, TW_NEW_ARRAY(ir->context, tw_mode, ir->buffers.count)};
        tw_accesses accesses = tw_accesses_of(ir, stmt);
        TW_EACH (access, accesses) {
            next->modes[access->region.buffer->id] |= access->mode;
            outside[access->region.buffer->id]--;
        }
        next++;
    }
    for (int i = 0; i < count; i++) {
        if (!tw_is_work(items[i].stmt)) {
            tw_order_hand_overs(ir, &items[i].stmt->body);
            tw_order_hand_overs(ir, &items[i].stmt->otherwise);
        }
    }
    bool is_any_turned = false;
    for (int i = 0; i < count; i++) {
        TW_EACH (buffer, ir->buffers) {
            bool is_turned = later_writer(ir, items, count, i, *buffer, outside) >= 0;
            if (is_turned && tw_is_loop(items[i].stmt))
                refuse_order(ir, items[i].stmt);
            is_any_turned |= is_turned;
        }
    }
    if (is_any_turned)
        sort_items(ir, items, count, outside, block);
}

/* See passes.h. A buffer may have versions if one loop holds all its accesses and no value in it outlives an iteration.
 * The steps that fill and drain the pipeline are ordinary steps in which some guards are false, so versions and events
 * need no special case for a start, an end, or a loop that runs once or never. */
#include "analysis/dependence.h"
#include "base/integer.h"
#include "ir/advice.h"
#include "lower/passes.h"
#include "schedule/cost.h"
#include "schedule/interval.h"
#include "schedule/outline.h"
#include "schedule/passes.h"

enum {
    SMALL_SHARE = 128,
    TOLERANCE_PERCENT = 2,
    LATENCY_PERCENT = 15,
    TRIPS_PER_STAGE = 3,
    HOPS = 3,
    MOST_TASKS = 400,
    NEGLIGIBLE_SHARE = 16
};

typedef struct {
    tw_compilation *compilation;
    tw_ir *ir;
    const int *all_counts; /* accesses to each buffer in the whole kernel */
    int buffer_count;

    tw_stmt *loop;
    TW_LIST(tw_stmt *) tasks;
    tw_block lets;        /* that any stage can work out for its own iteration */
    tw_block allocations; /* that stay in the loop */
    tw_block on_chip;     /* the other allocations */
    int *limits;          /* by buffer: the versions that it may have here */
    bool has_own_flags;
    bool frees_products; /* registers can hold all their fragments at once, so their order costs nothing */
    const int *stages, *order;
} pipeliner;

/* ---- The problem ---- */

static void find_limits(pipeliner *p) {
    const int *counts = tw_count_accesses(p->ir, p->loop->body);
    p->limits = TW_NEW_ARRAY(p->ir->context, int, p->buffer_count);
    for (int id = 0; id < p->buffer_count; id++) {
        const tw_buffer *buffer = p->ir->buffers.items[id];
        const tw_memory *memory = &p->compilation->chip->memories[buffer->space];
        /* Taking versions from a buffer this small would free no memory to speak of. */
        bool is_small = memory->ample_tiles && tw_version_bytes(buffer) * SMALL_SHARE <= memory->capacity;
        /* Nor need the author's cap apply to it, or to the workspace. */
        int limit = is_small || memory->is_mailbox
                        ? p->compilation->chip->memories[TW_WORKSPACE].max_versions
                        : (int)tw_smaller(p->loop->loop.stages, p->compilation->plan.max_versions[buffer->space]);
        /* The author's count stands until the search finds that memory is short. */
        int most = p->compilation->plan.max_versions[buffer->space];
        if (buffer->wanted_versions)
            limit =
                most < memory->max_versions ? (int)tw_smaller(buffer->wanted_versions, most) : buffer->wanted_versions;
        bool is_private = counts[id] && counts[id] == p->all_counts[id] && buffer->versions == 1 && limit > 1;
        p->limits[id] = is_private && (memory->is_mailbox || !tw_carries_value(p->ir, p->loop, buffer)) ? limit : 1;
    }
}

static bool uses_result_of(tw_stmt *stmt, const tw_stmt *task) {
    return task->var_count && !tw_ops[task->op].bodies && tw_uses_var(stmt, task->vars[0]);
}

static bool is_free_let(pipeliner *p, tw_stmt *stmt) {
    if (stmt->op != TW_LET || stmt->engine != TW_CONTROL || stmt->guard)
        return false;
    tw_accesses reads = tw_own_accesses(p->ir, stmt);
    TW_EACH (read, reads)
        if (read->region.buffer->space == TW_LOCAL)
            return false;
    TW_EACH (task, p->tasks)
        if (uses_result_of(stmt, *task))
            return false;
    return true;
}

/* An effect that no access shows, such as an assert, keeps its place among the others. */
static bool look_for_effect(tw_stmt *stmt, void *found) {
    *(bool *)found |= !stmt->region_count && !tw_ops[stmt->op].bodies && stmt->op != TW_LET && stmt->op != TW_CLOCK;
    return true;
}

static bool has_hidden_effect(tw_stmt *task) {
    bool found = false;
    look_for_effect(task, &found);
    tw_walk(task->body, look_for_effect, &found);
    tw_walk(task->otherwise, look_for_effect, &found);
    return found;
}

static bool is_free_product(const pipeliner *p, tw_engine engine) { return engine == TW_TENSOR && p->frees_products; }

/* Tasks that must run as they are written. The author's own flags do not say what they protect. On threads, another
 * order would lengthen lives in registers, which the problem does not count. */
static bool keeps_its_place(const pipeliner *p, tw_stmt *task) {
    const tw_chip *chip = p->compilation->chip;
    return p->has_own_flags || p->compilation->plan.keeps_order || has_hidden_effect(task) ||
           (task->engine != TW_CONTROL
                ? tw_role_of(chip, task->engine)->is_simt && task->op != TW_COPY && !is_free_product(p, task->engine)
                : chip->roles[0].is_simt);
}

static void state_tasks(pipeliner *p, tw_loop_problem *problem, tw_task_cost *costs) {
    tw_context *context = p->ir->context;
    for (int to = 0, last_kept = -1; to < p->tasks.count; to++) {
        costs[to] = tw_estimate_cost(p->ir, problem->chip, p->tasks.items[to]);
        if (keeps_its_place(p, p->tasks.items[to])) {
            if (last_kept >= 0)
                TW_PUSH(context, problem->precedences, (tw_precedence){last_kept, to, .same_stage = true});
            last_kept = to;
        }
        for (int from = 0; from < to; from++)
            if (uses_result_of(p->tasks.items[to], p->tasks.items[from]))
                TW_PUSH(context, problem->precedences,
                        (tw_precedence){from, to, .cycles = costs[from].duration, .same_stage = true});
    }
}

/* The parts of an author's task stay together, and share the cycles that it is said to take. */
static void join_parts(pipeliner *p, tw_loop_problem *problem, tw_task_cost *costs) {
    for (int first = 0, end; first < p->tasks.count; first = end) {
        tw_advice advice = tw_advice_at(p->ir, p->tasks.items[first]->position);
        for (end = first + 1; end < p->tasks.count && advice.task && !advice.function &&
                              tw_advice_at(p->ir, p->tasks.items[end]->position).task == advice.task;
             end++)
            TW_PUSH(p->ir->context, problem->precedences, (tw_precedence){end - 1, end, .same_stage = true});
        int interval = advice.interval ? advice.interval : advice.latency;
        for (int task = first; task < end && interval && !advice.function; task++) {
            costs[task].duration = costs[task].busy[p->tasks.items[task]->engine] =
                tw_ceil_quotient(interval, end - first);
            costs[task].latency = tw_larger(advice.latency - interval, 0);
        }
    }
}

/* The last stage that the author gives to a statement of the loop; -1 if there is none. */
static int last_given_stage(const tw_ir *ir, const tw_stmt *loop) {
    int last = -1;
    tw_advice outer = tw_advice_at(ir, loop->position);
    TW_EACH_STMT (stmt, outer.is_staged ? NULL : loop->body) {
        tw_advice advice = tw_advice_at(ir, stmt->position);
        last = advice.is_staged ? (int)tw_larger(last, advice.stage) : last;
    }
    return last;
}

static void take_given_stages(pipeliner *p, tw_loop_problem *problem) {
    tw_loop_problem given = *problem;
    int *stages = TW_NEW_ARRAY(p->ir->context, int, p->tasks.count);
    for (int task = 0; task < p->tasks.count; task++)
        stages[task] = tw_advice_at(p->ir, p->tasks.items[task]->position).stage;
    given.stages = stages;
    given.stage_limit = last_given_stage(p->ir, p->loop) + 1;
    if (given.stage_limit && tw_has_possible_stages(p->ir->context, &given))
        *problem = given;
    else if (given.stage_limit)
        tw_note_fallback(p->compilation, p->loop->position,
                         "the given stages break a dependence or need more versions, so the compiler chooses them");
}

static void add_precedence(const pipeliner *p, tw_loop_problem *problem, const tw_scope *scope, const tw_dependence *d,
                           bool waits) {
    if (d->from == d->to || d->depth != scope->depth)
        return;
    tw_precedence precedence = waits ? tw_precedence_between(problem, d->from, d->from_engine, d->to, d->to_engine)
                                     : (tw_precedence){d->from, d->to};
    precedence.distance = d->distance ? (int)tw_larger(d->distance, p->limits[d->buffer->id]) : 0;
    precedence.same_stage = d->buffer->space == TW_FRAGMENT || d->buffer->space == TW_LOCAL;
    /* A product may wait for the next step, and run while the threads work on that. */
    if (is_free_product(p, d->distance ? d->from_engine : d->to_engine) && d->buffer->space == TW_FRAGMENT)
        precedence.same_stage = d->from_engine == d->to_engine;
    precedence.buffer = d->buffer;
    TW_PUSH(p->ir->context, problem->precedences, precedence);
}

/* The model sees one group of threads, to which a late product costs nothing until it is needed. The other groups want
 * the engine meanwhile, so it is issued before the threads start on the step's first result. */
static void issue_products_together(pipeliner *p, tw_loop_problem *problem) {
    int first_work = -1;
    for (int task = 0, products = 0; task < p->tasks.count; task++) {
        tw_engine engine = p->tasks.items[task]->engine;
        products += engine == TW_TENSOR;
        first_work = first_work < 0 && products && engine == TW_THREADS ? task : first_work;
        if (engine == TW_TENSOR && first_work >= 0)
            TW_PUSH(p->ir->context, problem->precedences, (tw_precedence){task, first_work, .distance = 1});
    }
    /* Loads then go in the order in which they are needed, as each holds up those behind it. */
    TW_EACH (use, problem->precedences) {
        bool is_first = p->tasks.items[use->from]->engine == TW_BULK_LOAD && !use->distance;
        TW_EACH (other, problem->precedences)
            is_first &= other->from != use->from || other->distance || other->to >= use->to;
        use->same_stage |= is_first;
    }
    problem->stage_limit = (int)tw_smaller(problem->stage_limit, 2);
}

/* Whether threads work between two products, in a loop whose loads run ahead by themselves; and whether that work
 * outlasts the products of a second group, which otherwise keeps the engine busy at no cost. The estimate counts that
 * work about double, as instructions fuse. With three groups there is nothing to gain. */
static bool may_free_products(const pipeliner *p) {
    const tw_compilation *compilation = p->compilation;
    int64_t busy[TW_ENGINE_COUNT] = {0};
    bool follows_work = false;
    TW_EACH_STMT (stmt, compilation->thread_registers ? p->loop->body : NULL) {
        if (stmt->engine == TW_ASYNC_COPY || (!tw_is_task(stmt) && tw_ops[stmt->op].bodies) ||
            (stmt->op != TW_PARALLEL && stmt->var_count &&
             (stmt->engine != TW_CONTROL || (stmt->arg_count && stmt->args[0]->reads_memory))))
            return false;
        tw_stmt *usual = stmt->op == TW_PARALLEL ? tw_without_masks(p->ir, stmt, &(tw_expr *){NULL}) : stmt;
        if (busy[TW_TENSOR] || stmt->engine == TW_TENSOR)
            busy[stmt->engine] += tw_estimate_cost(p->ir, compilation->chip, usual).duration;
        follows_work |= busy[TW_THREADS] && stmt->engine == TW_TENSOR;
    }
    return follows_work &&
           (compilation->resident_groups == 1 ||
            (compilation->resident_groups == 2 && busy[TW_THREADS] > 2 * busy[TW_TENSOR])) &&
           tw_registers_with_products(p->ir, p->loop) <= compilation->thread_registers;
}

static tw_loop_problem state_problem(pipeliner *p, const tw_scope *scope) {
    tw_context *context = p->ir->context;
    const tw_chip *chip = p->compilation->chip;
    tw_task_cost *costs = TW_NEW_ARRAY(context, tw_task_cost, p->tasks.count);
    tw_loop_problem problem = {chip, p->tasks.count, p->loop->loop.stages, costs};
    state_tasks(p, &problem, costs);
    join_parts(p, &problem, costs);
    tw_dependences dependences = tw_find_dependences(p->ir, scope, p->tasks.items, p->tasks.count);
    TW_EACH (d, dependences) {
        /* A round trip through a mailbox is long, and its stages hold no memory on the chip. */
        if (chip->memories[d->buffer->space].is_mailbox)
            problem.stage_limit = (int)tw_larger(problem.stage_limit, p->limits[d->buffer->id]);
        /* So is one between two cores, and each hop can have stages of its own. */
        if (chip->between_streams.latency && chip->engines[d->from_engine].role != chip->engines[d->to_engine].role)
            problem.stage_limit = (int)tw_larger(problem.stage_limit, HOPS * (p->limits[d->buffer->id] - 1) + 1);
        add_precedence(p, &problem, scope, d, true);
    }
    /* A hint spares a wait but never changes the order, so a false one is a race that the simulator sees. */
    if (p->ir->conflicts.count) {
        int hints = p->ir->conflicts.count;
        p->ir->conflicts.count = 0;
        dependences = tw_find_dependences(p->ir, scope, p->tasks.items, p->tasks.count);
        p->ir->conflicts.count = hints;
        TW_EACH (d, dependences)
            add_precedence(p, &problem, scope, d, false);
    }
    /* A short loop would spend its time filling and draining. A while cannot look ahead, and gets only versions. */
    int64_t trips = p->loop->op == TW_FOR ? tw_bounds(tw_trip_count(p->ir, p->loop)).max : 0;
    problem.stage_limit = (int)tw_smaller(problem.stage_limit, 1 + tw_larger(trips, 0) / TRIPS_PER_STAGE);
    /* Nor do stages repay their memory where one inner loop takes nearly all the time. */
    int64_t longest = 0, all = 0;
    for (int task = 0; task < p->tasks.count; task++) {
        longest = tw_larger(longest, tw_is_loop(p->tasks.items[task]) ? costs[task].duration + costs[task].latency : 0);
        all += costs[task].duration + costs[task].latency;
    }
    problem.stage_limit = all - longest < all / NEGLIGIBLE_SHARE ? 1 : problem.stage_limit;
    if (p->frees_products)
        issue_products_together(p, &problem);
    if (p->loop->op == TW_FOR)
        take_given_stages(p, &problem);
    return problem;
}

/* ---- Versions ---- */

/* What the author asked for if an engine can fill it while another still reads it; else what the stages need. */
static int versions_for(pipeliner *p, const tw_accesses *accesses, const tw_buffer *buffer) {
    tw_engine writer = TW_CONTROL;
    int first_stage = -1, needed = 1;
    if (buffer->wanted_versions)
        return p->limits[buffer->id];
    int wanted =
        p->compilation->chip->memories[buffer->space].is_mailbox ? p->limits[buffer->id] : p->loop->loop.stages;
    for (int task = 0; task < p->tasks.count; task++)
        TW_EACH (access, accesses[task]) {
            if (access->region.buffer != buffer)
                continue;
            if (first_stage < 0) {
                writer = access->engine;
                first_stage = p->stages[task];
            }
            if (access->engine != writer && !p->compilation->chip->engines[writer].is_synchronous)
                needed = (int)tw_larger(needed, wanted);
            int apart = p->stages[task] - first_stage;
            if (apart)
                needed = apart > 0 ? (int)tw_larger(needed, apart + 1) : p->limits[buffer->id];
        }
    return (int)tw_smaller(needed, p->limits[buffer->id]);
}

static tw_loop_problem with_one_version(pipeliner *p, const tw_loop_problem *problem, const tw_buffer *buffer) {
    tw_loop_problem trial = *problem;
    trial.precedences.count = trial.precedences.capacity = 0;
    trial.precedences.items = NULL;
    TW_EACH (each, problem->precedences) {
        tw_precedence precedence = *each;
        if (precedence.buffer == buffer && precedence.distance)
            precedence.distance = 1;
        TW_PUSH(p->ir->context, trial.precedences, precedence);
    }
    return trial;
}

/* Whether memory that is saved on this buffer's versions could buy larger tiles. */
static bool has_dear_versions(const pipeliner *p, const tw_buffer *buffer) {
    const tw_memory *memory = &p->compilation->chip->memories[buffer->space];
    return p->limits[buffer->id] > 1 && !buffer->wanted_versions && memory->ample_tiles &&
           tw_version_bytes(buffer) * SMALL_SHARE > memory->capacity;
}

/* The search would double the tiles of one engine just to hide its short latencies. They get versions only if a round
 * trip through other engines needs them. */
static void withhold_versions(pipeliner *p, tw_loop_problem *problem) {
    unsigned *engines = TW_NEW_ARRAY(p->ir->context, unsigned, p->ir->buffers.count);
    tw_accesses accesses = tw_block_accesses(p->ir, p->loop->body);
    TW_EACH (access, accesses)
        engines[access->region.buffer->id] |= 1u << access->engine;
    int64_t slowest = 0;
    for (int id = 0; id < p->buffer_count; id++) {
        if (!has_dear_versions(p, p->ir->buffers.items[id]) || !tw_is_power_of_two(engines[id]))
            continue;
        if (!slowest)
            slowest = tw_lower_bound(tw_new_timer(p->ir->context, problem)) * (100 + LATENCY_PERCENT) / 100;
        tw_loop_problem trial = with_one_version(p, problem, p->ir->buffers.items[id]);
        if (tw_lower_bound(tw_new_timer(p->ir->context, &trial)) <= slowest) {
            *problem = trial;
            p->limits[id] = 1;
        }
    }
}

/* Takes a buffer's versions away, unless the stages need them or the loop would be slower than `slowest`. */
static void try_one_version(pipeliner *p, tw_loop_problem *problem, const tw_buffer *buffer, int64_t slowest) {
    TW_EACH (precedence, problem->precedences)
        if (precedence->buffer == buffer && p->stages[precedence->from] != p->stages[precedence->to])
            return;
    tw_loop_problem trial = with_one_version(p, problem, buffer);
    if (tw_interval_of(tw_new_timer(p->ir->context, &trial), p->stages, p->order, slowest) > slowest)
        return;
    *problem = trial;
    p->limits[buffer->id] = 1;
}

/* A buffer that can be refilled during other work needs no versions. */
static void trim_versions(pipeliner *p, const tw_accesses *accesses, tw_loop_problem *problem, int64_t interval) {
    int64_t slowest = interval * (100 + TOLERANCE_PERCENT) / 100;
    for (int id = 0; id < p->buffer_count; id++) {
        const tw_buffer *buffer = p->ir->buffers.items[id];
        if (has_dear_versions(p, buffer) && versions_for(p, accesses, buffer) > 1)
            try_one_version(p, problem, buffer, slowest);
    }
}

typedef struct {
    const int *versions; /* by buffer: those being given now, or 0 */
    tw_var *clock;
    int lag;
    tw_ir *ir;
} versioner;

static tw_expr *add_version(tw_ir *ir, tw_expr *expr, void *data) {
    const versioner *v = data;
    if ((expr->op != TW_LOAD && expr->op != TW_ADDRESS) || !v->versions[expr->buffer->id])
        return expr;
    tw_expr *indices[TW_MAX_RANK + 1];
    for (int axis = 0; axis < expr->buffer->rank; axis++)
        indices[axis] = expr->args[axis];
    indices[expr->buffer->rank] = tw_version_at(ir, v->clock, v->lag, expr->buffer->versions);
    return (expr->op == TW_LOAD ? tw_load : tw_address)(ir, expr->buffer, indices);
}

static void add_versions(versioner *v, tw_stmt *stmt) {
    for (int r = 0; r < stmt->region_count; r++) {
        tw_region *region = &stmt->regions[r];
        if (v->versions[region->buffer->id])
            region->start[region->buffer->rank] = tw_version_at(v->ir, v->clock, v->lag, region->buffer->versions);
    }
    tw_rewrite_operands(v->ir, stmt, add_version, v);
    TW_EACH_STMT (inner, stmt->body)
        add_versions(v, inner);
    TW_EACH_STMT (inner, stmt->otherwise)
        add_versions(v, inner);
}

/* Returns the clock's statement, or NULL if nothing needs one. */
static tw_stmt *give_versions(pipeliner *p, const tw_accesses *accesses) {
    tw_ir *ir = p->ir;
    int *versions = TW_NEW_ARRAY(ir->context, int, ir->buffers.count), period = 1;
    for (int id = 0; id < p->buffer_count; id++) {
        int count = p->limits[id] > 1 ? versions_for(p, accesses, ir->buffers.items[id]) : 1;
        if (count > 1)
            versions[id] = ir->buffers.items[id]->versions = count;
        period *= count / (int)tw_gcd(period, count);
    }
    if (period == 1)
        return NULL;
    tw_stmt *clock = tw_new_clock(ir, period);
    for (int task = 0; task < p->tasks.count; task++)
        add_versions(&(versioner){versions, clock->vars[0], p->stages[task], ir}, p->tasks.items[task]);
    return clock;
}

/* ---- Stages ---- */

/* Binds the index and the free lets for one stage, and moves that stage's tasks onto them. A step in which the stage
 * is idle gets the nearest real iteration, so that the lets stay within what is known of them. */
static void bind_stage(pipeliner *p, tw_block *body, int stage, tw_expr *step, tw_expr *trips) {
    tw_ir *ir = p->ir;
    tw_var *index = p->loop->vars[0];
    tw_expr *iteration = tw_plus(ir, step, -stage), *zero = tw_integer(ir, step->dtype, 0);
    tw_expr *is_real =
        tw_simplify(ir, tw_and(ir, tw_binary(ir, TW_LE, zero, iteration), tw_binary(ir, TW_LT, iteration, trips)));
    tw_expr *nearest = tw_binary(ir, TW_MAX, tw_binary(ir, TW_MIN, iteration, tw_plus(ir, trips, -1)), zero);

    TW_LIST(tw_var *) vars = {0};
    TW_LIST(tw_expr *) values = {0};
    TW_PUSH(ir->context, vars, index);
    TW_PUSH(ir->context, values, tw_emit_index(ir, body, index->name, tw_add(ir, p->loop->args[0], nearest)));
    TW_EACH_STMT (let, p->lets.first) {
        tw_expr *value = tw_rewrite(ir, let->args[0], tw_substitution_rule,
                                    &(tw_substitution){vars.count, vars.items, values.items});
        TW_PUSH(ir->context, vars, let->vars[0]);
        TW_PUSH(ir->context, values, tw_emit_let(ir, body, let->vars[0]->name, value));
    }
    for (int i = 0; i < p->tasks.count; i++) {
        tw_stmt *task = p->tasks.items[i];
        if (p->stages[i] != stage)
            continue;
        tw_rewrite_stmt(ir, task, tw_substitution_rule, &(tw_substitution){vars.count, vars.items, values.items});
        task->guard = task->guard ? tw_and(ir, is_real, task->guard) : is_real;
    }
}

static void skew(pipeliner *p, tw_block *body, int last_stage) {
    tw_ir *ir = p->ir;
    tw_stmt *loop = p->loop;
    tw_expr *trips = tw_trip_count(ir, loop), *zero = tw_integer(ir, trips->dtype, 0);
    tw_expr *stop =
        tw_select(ir, tw_simplify(ir, tw_binary(ir, TW_LT, zero, trips)), tw_plus(ir, trips, last_stage), zero);
    tw_stmt *steps = tw_for(ir, tw_new_var(ir, "step", trips->dtype), zero, tw_simplify(ir, stop), NULL);
    tw_learn(ir, steps);
    for (int stage = 0; stage <= last_stage; stage++)
        bind_stage(p, body, stage, tw_use(ir, steps->vars[0]), trips);
    loop->vars = steps->vars;
    loop->args = steps->args;
    loop->position.advice = 0; /* conflict hints spoke of iterations, which steps are not */
}

static bool spans_stages(pipeliner *p, const tw_accesses *accesses, const tw_buffer *buffer) {
    int stage = -1;
    for (int task = 0; task < p->tasks.count; task++)
        TW_EACH (access, accesses[task]) {
            if (access->region.buffer != buffer)
                continue;
            if (stage >= 0 && stage != p->stages[task])
                return true;
            stage = p->stages[task];
        }
    return false;
}

/* One step holds parts of several blocks. They meet in global memory only if two stages share a tensor that is written.
 */
static bool blocks_stay_apart(pipeliner *p, const tw_accesses *accesses) {
    const tw_mode *modes = tw_buffer_modes(p->ir);
    TW_EACH (parameter, p->ir->parameters) {
        const tw_buffer *tensor = parameter->buffer;
        if (tensor && modes[tensor->id] & TW_WRITES && (tensor->may_overlap || spans_stages(p, accesses, tensor)))
            return false;
    }
    return true;
}

static void pipeline(pipeliner *p, const tw_scope *scope, tw_block *lifted) {
    tw_ir *ir = p->ir;
    ir->here = p->loop->position;
    find_limits(p);
    p->frees_products = may_free_products(p);
    p->has_own_flags = tw_contains(p->loop->body, TW_SIGNAL) || tw_contains(p->loop->body, TW_WAIT);
    TW_EACH_STMT (stmt, p->loop->body) {
        if (is_free_let(p, stmt))
            tw_emit(&p->lets, tw_let(ir, stmt->vars[0], stmt->args[0]));
        else if (stmt->op != TW_ALLOC)
            TW_PUSH(ir->context, p->tasks, stmt);
        else
            tw_emit(stmt->regions[0].buffer->space == TW_LOCAL ? &p->allocations : &p->on_chip,
                    tw_alloc(ir, stmt->regions[0].buffer));
    }
    tw_loop_problem problem = state_problem(p, scope);
    withhold_versions(p, &problem);
    tw_schedule schedule = tw_modulo_schedule(ir->context, &problem);
    int64_t built_in_interval = schedule.interval;
    const tw_pass_options *options = &p->compilation->options;
    if (options->z3_library)
        tw_improve_exactly(ir->context, &problem, options->z3_library,
                           options->z3_budget ? options->z3_budget : TW_EXACT_BUDGET, &schedule);
    p->stages = schedule.stages;
    p->order = schedule.order;
    int last_stage = 0;
    for (int i = 0; i < p->tasks.count; i++)
        last_stage = (int)tw_larger(last_stage, p->stages[i]);
    tw_pipeline_report report = {p->loop->position,    last_stage + 1, schedule.interval,
                                 schedule.lower_bound, schedule.proof, built_in_interval};
    tw_outline_loop(ir->context, &problem, &schedule, p->tasks.items, &report);
    TW_PUSH(ir->context, p->compilation->program->pipelines, report);

    tw_block body = {0};
    tw_accesses *accesses = TW_NEW_ARRAY(ir->context, tw_accesses, p->tasks.count);
    for (int task = 0; task < p->tasks.count; task++)
        accesses[task] = tw_accesses_of(ir, p->tasks.items[task]);
    trim_versions(p, accesses, &problem, schedule.interval);
    tw_emit(&body, give_versions(p, accesses));
    /* A value that passes from stage to stage now outlives the step. */
    TW_EACH_STMT (alloc, p->on_chip.first) {
        tw_buffer *buffer = alloc->regions[0].buffer;
        tw_emit(spans_stages(p, accesses, buffer) ? lifted : &p->allocations, tw_alloc(ir, buffer));
    }
    if (last_stage && p->loop->loop.independent)
        p->loop->loop.independent = blocks_stay_apart(p, accesses) ? TW_IN_GLOBAL_MEMORY : 0;
    if (last_stage)
        skew(p, &body, last_stage);
    else
        tw_emit(&body, p->lets.first);
    tw_emit(&body, p->allocations.first);
    for (int i = 0; i < p->tasks.count; i++) {
        p->tasks.items[schedule.order[i]]->next = NULL;
        tw_emit(&body, p->tasks.items[schedule.order[i]]);
    }
    p->loop->body = body.first;
}

/* A loop with no cap of its own is pipelined if it has given stages, or is the home of a buffer with given versions. */
static int implied_stages(const pipeliner *shared, const tw_stmt *loop) {
    int stages = last_given_stage(shared->ir, loop) + 1;
    const int *counts = NULL;
    for (int id = 0; id < shared->buffer_count; id++) {
        const tw_buffer *buffer = shared->ir->buffers.items[id];
        if (buffer->wanted_versions < 2 || buffer->versions > 1 || !shared->all_counts[id])
            continue;
        counts = counts ? counts : tw_count_accesses(shared->ir, loop->body);
        if (counts[id] == shared->all_counts[id] && !tw_carries_value(shared->ir, loop, buffer))
            stages = (int)tw_larger(stages, 2);
    }
    return stages;
}

static void pipeline_in(const pipeliner *shared, const tw_scope *scope, tw_stmt *block, tw_block *lifted) {
    TW_EACH_STMT (stmt, block) {
        if (tw_is_task(stmt) || !tw_ops[stmt->op].bodies)
            continue;
        tw_scope inner = tw_inner_scope(scope, stmt);
        pipeline_in(shared, &inner, stmt->body, lifted);
        pipeline_in(shared, &inner, stmt->otherwise, lifted);
        if (tw_is_loop(stmt) && stmt->loop.stages < 2)
            stmt->loop.stages = implied_stages(shared, stmt);
        if (!tw_is_loop(stmt) || stmt->loop.stages < 2 ||
            (stmt->op == TW_FOR && !scope->repeats && tw_bounds(tw_trip_count(shared->ir, stmt)).max < 2))
            continue;
        int tasks = 0;
        TW_EACH_STMT (task, stmt->body)
            tasks += tw_is_task(task);
        if (tasks > MOST_TASKS) {
            tw_note_fallback(shared->compilation, stmt->position, "this loop's body is too long to be pipelined");
            continue;
        }
        pipeliner p = *shared;
        p.loop = stmt;
        pipeline(&p, &inner, lifted);
    }
}

/* An allocation names the whole buffer, which may now have one more index. */
static tw_stmt *restate_allocation(tw_ir *ir, tw_stmt *stmt, void *unused) {
    (void)unused;
    return stmt->op == TW_ALLOC ? tw_alloc(ir, stmt->regions[0].buffer) : stmt;
}

void tw_pipeline_loops(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    tw_scope top = tw_top_scope(ir);
    tw_block lifted = {0};
    pipeline_in(&(pipeliner){compilation, ir, tw_count_accesses(ir, ir->body), ir->buffers.count}, &top, ir->body,
                &lifted);
    tw_insert(&ir->body, lifted.first);
    tw_expand_all(ir, &ir->body, restate_allocation, NULL);
}

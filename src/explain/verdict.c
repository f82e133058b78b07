/* What limits the kernel, and what to try, in plain sentences. Advice is given only where the profile or the IR shows
 * its cause, and the most promising comes first. */
#include "analysis/access.h"
#include "base/integer.h"
#include "explain/explain.h"

#include <math.h>
#include <string.h>

enum { NOTABLE_PERCENT = 10, BUSY_PERCENT = 70, HEAVY_LINES = 3, SHORT_LAUNCH = 10000 /* cycles */ };

static const char larger_tiles[] = "Make the tile of the result larger, so that each operand is loaded fewer times.";
static const char fewer_bytes[] = "Move fewer bytes: use a narrower type, or fuse this kernel with its neighbours.";
static const char fewer_products[] = "Only fewer products, or narrower operands, can make it much faster.";
static const char less_arithmetic[] = "Do less for each element: hoist what is the same along a row, fold scales "
                                      "together, and multiply by a reciprocal rather than divide.";
static const char fewer_instructions[] = "Use larger tiles, so that each instruction does more.";

static const struct {
    const char *name;    /* a heading */
    const char *subject; /* with its verb, of "... this kernel" */
    const char *awaited; /* after "waits for" */
    const char *remedy;
} resources[TW_RESOURCE_COUNT] = {
    [TW_CONTROL] = {"Control"},
    [TW_THREADS] = {"Threads", "Work on the threads limits", "the threads", less_arithmetic},
    [TW_TENSOR] = {"Tensor cores", "The tensor cores limit", "the tensor cores", fewer_products},
    [TW_ASYNC_COPY] = {"Loads (cp.async)", "Loads into shared memory limit", "loads", larger_tiles},
    [TW_BULK_LOAD] = {"Loads (TMA)", "Loads into shared memory limit", "loads", larger_tiles},
    [TW_BULK_STORE] = {"Stores (TMA)", "Stores limit", "stores", fewer_bytes},
    [TW_CUBE_S] = {"Cube scalar", "The Cube core's scalar unit limits", "scalar code", fewer_instructions},
    [TW_CUBE_MTE2] = {"Cube loads (MTE2)", "The Cube core's loads limit", "loads", larger_tiles},
    [TW_CUBE_MTE1] = {"L1 to L0 (MTE1)", "Moving operands from L1 to L0 limits", "operands from L1", larger_tiles},
    [TW_CUBE_M] = {"Cube (M)", "The Cube's products limit", "Cube", fewer_products},
    [TW_CUBE_FIX] = {"Cube results (FIX)", "Moving results out of L0C limits", "results to leave L0C",
                     "Sum more along K before a result leaves the Cube."},
    [TW_VECTOR_S] = {"Vector scalar", "The Vector cores' scalar unit limits", "scalar code", fewer_instructions},
    [TW_VECTOR_MTE2] = {"Vector loads (MTE2)", "The Vector cores' loads limit", "loads", fewer_bytes},
    [TW_VECTOR_V] = {"Vector (V)", "Vector arithmetic limits", "Vector", less_arithmetic},
    [TW_VECTOR_MTE3] = {"Vector stores (MTE3)", "The Vector cores' stores limit", "stores", fewer_bytes},
    [TW_DEVICE_MEMORY] = {"Device memory", "The bandwidth of device memory limits", "device memory", fewer_bytes},
    [TW_SIGNALS] = {"Flags", "The latency of flags limits", "flags",
                    "Use larger tiles, so that the cores hand work to each other less often."},
    [TW_OTHER_CAUSES] = {"Starting blocks", "Starting blocks limits", "blocks to start", "Give each block more to do."},
};

const char *tw_resource_name(int resource) { return resources[resource].name; }

#define SAY(e, list, position, ...)                                                                                    \
    TW_PUSH((e)->context, (e)->list, (tw_remark){position, tw_format((e)->context, __VA_ARGS__)})

static const tw_position nowhere;

static int percent(const tw_explanation *e, double cycles) { return (int)lround(100 * cycles / e->profile.span); }

static int largest(const tw_cycles *cycles, int except) {
    int found = except == TW_THREADS ? TW_TENSOR : TW_THREADS;
    for (int resource = found; resource < TW_RESOURCE_COUNT; resource++)
        found = resource != except && cycles->of[resource] > cycles->of[found] ? resource : found;
    return found;
}

/* ---- Findings ---- */

/* What a unit waits for most, with all of the other core's engines as one cause. NULL if it hardly waits. */
static const char *describe_waits(const tw_explanation *e, tw_engine unit, tw_engine other, tw_cycles waits) {
    for (tw_engine engine = TW_THREADS; engine < TW_ENGINE_COUNT; engine++)
        if (engine != other && e->chip->engines[engine].exists &&
            e->chip->engines[engine].role == e->chip->engines[other].role) {
            waits.of[other] += waits.of[engine];
            waits.of[engine] = 0;
        }
    waits.of[unit] = 0; /* that of the other Vector core */
    int first = largest(&waits, -1), second = largest(&waits, first);
    if (!e->profile.busy.of[unit] || percent(e, waits.of[first]) < NOTABLE_PERCENT)
        return NULL;
    const char *more =
        percent(e, waits.of[second]) < NOTABLE_PERCENT
            ? ""
            : tw_format(e->context, " and for %s (%d%%)", resources[second].awaited, percent(e, waits.of[second]));
    return tw_format(e->context, "%s works for %d%% of the time, and waits for %s (%d%%)%s.", resources[unit].awaited,
                     percent(e, e->profile.busy.of[unit]), resources[first].awaited, percent(e, waits.of[first]), more);
}

/* The line that gives a resource most work, after those that are `taken`. */
static const tw_line_cost *heaviest_line(const tw_explanation *e, int resource, const tw_line_cost *const *taken,
                                         int count) {
    const tw_line_cost *found = NULL;
    TW_EACH (line, e->profile.lines) {
        bool is_free = line->cycles.of[resource] > 0;
        for (int i = 0; i < count; i++)
            is_free &= line != taken[i];
        found = is_free && (!found || line->cycles.of[resource] > found->cycles.of[resource]) ? line : found;
    }
    return found;
}

/* "line 7 (60%) and line 9 (25%)", or NULL. Sets *heaviest to the position of the first. */
static const char *describe_heavy_lines(const tw_explanation *e, int limit, tw_position *heaviest) {
    const tw_line_cost *lines[HEAVY_LINES];
    const char *parts[HEAVY_LINES];
    int count = 0;
    for (; count < HEAVY_LINES && (lines[count] = heaviest_line(e, limit, lines, count)); count++) {
        int share = (int)lround(100 * lines[count]->cycles.of[limit] / e->profile.busy.of[limit]);
        if (count && share < NOTABLE_PERCENT)
            break;
        parts[count] =
            tw_format(e->context, share < 100 ? "line %d (%d%%)" : "line %d", lines[count]->position.line, share);
    }
    tw_text list = {e->context};
    for (int i = 0; i < count; i++)
        tw_appendf(&list, "%s%s", i == 0 ? "" : i == count - 1 ? " and " : ", ", parts[i]);
    *heaviest = count ? lines[0]->position : nowhere;
    return count ? tw_string(&list) : NULL;
}

/* Returns the position of the line that gives the limiting resource most work. */
static tw_position find_limit(tw_explanation *e, int limit) {
    const tw_cycles *busy = &e->profile.busy;
    bool take_turns = percent(e, busy->of[largest(busy, -1)]) < BUSY_PERCENT;
    SAY(e, findings, nowhere, "%s this kernel%s.", resources[limit].subject,
        !e->timeline ? ", by the compiler's estimates"
        : take_turns ? " most, but no engine is kept busy"
                     : "");
    tw_position heaviest;
    const char *lines = describe_heavy_lines(e, limit, &heaviest);
    if (e->timeline)
        SAY(e, findings, heaviest, "That takes %d%% of the simulated critical path%s%s.",
            percent(e, e->profile.critical.of[limit]), lines ? ", and comes from " : "", lines ? lines : "");
    else if (lines)
        SAY(e, findings, heaviest, "That work comes from %s.", lines);
    return heaviest;
}

static void find_the_rest(tw_explanation *e, int limit) {
    const char *waits[] = {describe_waits(e, TW_CUBE_M, TW_VECTOR_V, e->profile.cube_waits),
                           describe_waits(e, TW_VECTOR_V, TW_CUBE_M, e->profile.vector_waits)};
    for (int i = 0; i < TW_COUNT(waits); i++)
        if (waits[i])
            SAY(e, findings, nowhere, "%s", waits[i]);
    int next = largest(&e->profile.busy, limit), share = percent(e, e->profile.busy.of[next]);
    if (!e->timeline && share)
        SAY(e, findings, nowhere, "The next limit is %s, with %d%% as much to do.", resources[next].awaited, share);
    if (!e->timeline && e->chip->family == TW_FAMILY_ASCEND)
        SAY(e, findings, nowhere, "Call it on host arrays first, and the simulator will show what waits for what.");
}

/* ---- Advice ---- */

static int weight_of_line(const tw_explanation *e, tw_position position) {
    TW_EACH (line, e->profile.lines)
        if (tw_is_same_line(line->position, position))
            return percent(e, line->cycles.of[largest(&line->cycles, -1)]);
    return 0;
}

static bool is_scalar(const tw_explanation *e, int resource) {
    return e->timeline && resource < TW_ENGINE_COUNT && e->chip->engines[resource].is_synchronous;
}

/* Scalar work has no lines in a simulated profile, so where it limits the kernel every slow path is suspect. */
static void advise_on_fallbacks(tw_explanation *e, int limit) {
    TW_EACH (fallback, e->program->fallbacks)
        if (is_scalar(e, limit) || weight_of_line(e, fallback->position) >= NOTABLE_PERCENT)
            SAY(e, advice, fallback->position, "Rewrite line %d, which takes a slow path: %s.", fallback->position.line,
                fallback->reason);
}

/* Returns whether the grid is too small to fill the chip. */
static bool advise_on_grid(tw_explanation *e) {
    int64_t blocks = e->timeline ? e->timeline->blocks : e->blocks;
    int64_t cores = e->timeline ? e->timeline->resident_blocks : e->chip->cores;
    bool is_small = blocks && blocks < cores * BUSY_PERCENT / 100;
    if (is_small)
        SAY(e, advice, nowhere,
            "Start more blocks, with smaller tiles or a larger input: there %s %lld, and the chip has room for %lld.",
            blocks == 1 ? "is" : "are", (long long)blocks, (long long)cores);
    else if (e->timeline && e->timeline->balance * 100 < BUSY_PERCENT && e->profile.span > SHORT_LAUNCH)
        SAY(e, advice, nowhere,
            "Even out the blocks, or make them smaller: on average a core is done after %d%% of the launch.",
            (int)lround(100 * e->timeline->balance));
    return is_small;
}

static bool loads_tiles(tw_stmt *loop) {
    TW_EACH_STMT (stmt, loop->body)
        if (stmt->op == TW_COPY && stmt->regions[1].buffer->space == TW_GLOBAL)
            return true;
    return false;
}

static bool advise_on_loop(tw_stmt *loop, void *data) {
    tw_explanation *e = data;
    if (loop->op == TW_FOR && !loop->loop.independent && loop->loop.stages < 2 && loads_tiles(loop) &&
        tw_likely_trips(e->ir, loop) >= 2)
        SAY(e, advice, loop->position,
            "Pipeline the loop at line %d, with `num_stages=2` or more: its loads do not overlap its other work.",
            loop->position.line);
    return !tw_is_task(loop);
}

/* A row is as long as the tile's last axis, unless that spans the tensor's and so runs on into the next row. */
static bool advise_on_rows(tw_stmt *copy, void *data) {
    tw_explanation *e = data;
    for (int side = 0; copy->op == TW_COPY && side < 2; side++) {
        const tw_region *region = &copy->regions[side];
        const tw_buffer *tensor = region->buffer;
        if (tensor->space != TW_GLOBAL || !tensor->rank || weight_of_line(e, copy->position) < NOTABLE_PERCENT)
            continue;
        const tw_expr *width = tensor->shape[tensor->rank - 1];
        int64_t row = tw_region_extent(region, tensor->rank - 1), bytes = row * tw_bytes(tensor->dtype);
        if (bytes < e->chip->full_row_bytes && (row > 1 || tw_region_size(region) > 1) &&
            (width->op != TW_INT || width->integer > row))
            SAY(e, advice, copy->position,
                "Widen the tile at line %d: it moves rows of %lld bytes of `%s`, and full speed needs %d.",
                copy->position.line, (long long)bytes, tensor->name, e->chip->full_row_bytes);
    }
    return true;
}

static void advise_on_threads(tw_explanation *e) {
    TW_EACH (loop, e->program->loops) {
        tw_position position = {e->given->position.file, loop->line};
        if (2 * loop->active_threads <= loop->threads && weight_of_line(e, position) >= NOTABLE_PERCENT)
            SAY(e, advice, position, "Use fewer threads or a larger tile: only %lld of %lld work at line %d.",
                (long long)loop->active_threads, (long long)loop->threads, loop->line);
    }
}

static bool moves_data(const tw_explanation *e, int resource) {
    for (int i = 0; i < e->chip->route_count; i++)
        if ((int)e->chip->routes[i].engine == resource && e->chip->routes[i].from != e->chip->routes[i].to)
            return true;
    return false;
}

static void advise(tw_explanation *e, int limit, tw_position heaviest) {
    bool is_saturated = percent(e, e->profile.busy.of[limit]) >= 100 - NOTABLE_PERCENT && e->timeline;
    advise_on_fallbacks(e, limit);
    if (!is_saturated)
        tw_walk(e->ir->body, advise_on_loop, e);
    if (advise_on_grid(e))
        return;
    advise_on_threads(e);
    if (moves_data(e, limit))
        tw_walk(e->ir->body, advise_on_rows, e);
    if (e->plans > 1 && e->timeline && resources[limit].remedy != larger_tiles &&
        percent(e, e->profile.busy.of[limit]) < BUSY_PERCENT)
        SAY(e, advice, nowhere,
            "Try smaller tiles: memory ran short, so the compiler gave up some overlap to fit them.");
    bool multiplies = tw_contains(e->ir->body, TW_GEMM);
    if (!e->advice.count || !(is_scalar(e, limit) || resources[limit].remedy == fewer_products))
        SAY(e, advice, heaviest, "%s",
            resources[limit].remedy == larger_tiles && !multiplies ? fewer_bytes : resources[limit].remedy);
}

/* ---- Conversions, beyond those that are fall-backs ---- */

static bool has_fallback(const tw_explanation *e, tw_position position) {
    TW_EACH (fallback, e->program->fallbacks)
        if (tw_is_same_line(fallback->position, position))
            return true;
    return false;
}

static bool note_conversion(tw_stmt *copy, void *data) {
    tw_explanation *e = data;
    if (copy->op != TW_COPY)
        return true;
    const tw_buffer *to = copy->regions[0].buffer, *from = copy->regions[1].buffer;
    const char *memory = e->chip->memories[to->space].name, *source = e->chip->memories[from->space].name;
    if (to->space == TW_FRAGMENT && from->space == TW_FRAGMENT && !has_fallback(e, copy->position))
        SAY(e, conversions, copy->position, "`%s` moves to another layout, within each thread's registers", from->name);
    else if (to->space == TW_WORKSPACE && source)
        SAY(e, conversions, copy->position, "`%s` leaves %s through the workspace, in global memory", from->name,
            source);
    else if (memory && source && from->space != TW_WORKSPACE && to->space != from->space &&
             (to->space == TW_UB || from->space == TW_UB))
        SAY(e, conversions, copy->position, "`%s` passes between the cores, from %s to %s", from->name, source, memory);
    return true;
}

static void drop_repeats(tw_remarks *remarks) {
    int kept = 0;
    TW_EACH (remark, *remarks) {
        bool is_new = true;
        for (int i = 0; i < kept; i++)
            is_new &= strcmp(remarks->items[i].text, remark->text) != 0 ||
                      !tw_is_same_line(remarks->items[i].position, remark->position);
        remarks->items[kept] = *remark;
        kept += is_new;
    }
    remarks->count = kept;
}

void tw_judge(tw_explanation *e) {
    tw_walk(e->ir->body, note_conversion, e);
    drop_repeats(&e->conversions);
    if (e->profile.span <= 0) {
        SAY(e, findings, nowhere, "This kernel does next to no work.");
        return;
    }
    int limit = largest(&e->profile.critical, -1);
    tw_position heaviest = find_limit(e, limit);
    find_the_rest(e, limit);
    advise(e, limit, heaviest);
    drop_repeats(&e->advice);
}

/* Authors tend to number all their flags in one series, while the chip has a few ids for each pair of pipes. The ids
 * that one statement may name form a range, and ranges that overlap form a ring, which moves as a whole. The rings that
 * fill the chip's ids best are packed into them. The others become mutexes, which pass from pipe to pipe in the order
 * in which they are asked for. */
#include "ascend/flags.h"

#include "analysis/index.h"
#include "base/integer.h"
#include "schedule/hearsay.h"

enum { MOST_DEPTH = 6, MOST_IDS = 16 };

static bool is_event(const tw_stmt *stmt) { return stmt->op == TW_SIGNAL || stmt->op == TW_WAIT; }
static bool is_mutex(const tw_stmt *stmt) { return stmt->op == TW_LOCK || stmt->op == TW_UNLOCK; }

bool tw_is_own_flag(const tw_chip *chip, const tw_stmt *stmt) {
    return is_event(stmt) && chip->engines[stmt->sync.from].role == chip->engines[stmt->sync.to].role;
}

uint64_t tw_ids_named_by(const tw_stmt *event) {
    tw_interval ids = tw_bounds(event->args[0]);
    return ids.min < 0 || ids.max > 62 ? UINT64_MAX : (UINT64_C(2) << ids.max) - (UINT64_C(1) << ids.min);
}

/* ---- Flags that are set again too soon ---- */

/* A constant id's latest wait, and who may know that it is over. */
typedef struct {
    tw_stmt *signal; /* just before it, or NULL */
    const tw_stmt *wait;
    tw_hearsay news;
} receipt;

typedef struct {
    const tw_chip *chip;
    tw_ir *ir;
    TW_LIST(receipt) receipts;
} reuse_finder;

static bool is_same_flag(const tw_stmt *a, const tw_stmt *b) {
    return a->sync.from == b->sync.from && a->sync.to == b->sync.to && tw_same(a->args[0], b->args[0]);
}

static bool is_awaited_at_once(const tw_stmt *signal) {
    return signal && signal->op == TW_SIGNAL && signal->next && signal->next->op == TW_WAIT &&
           is_same_flag(signal, signal->next);
}

static void note_use(reuse_finder *f, tw_stmt *stmt, tw_stmt *previous) {
    receipt *last = NULL;
    TW_EACH (known, f->receipts)
        last = is_same_flag(known->wait, stmt) ? known : last;
    if (stmt->op == TW_WAIT) {
        receipt next = {is_awaited_at_once(previous) ? previous : NULL, stmt, tw_known_to((tw_engine)stmt->sync.to)};
        if (last)
            *last = next;
        else
            TW_PUSH(f->ir->context, f->receipts, next);
    } else if (last && !(last->news.know >> stmt->sync.from & 1)) {
        tw_stmt *pair = is_awaited_at_once(stmt) ? stmt : last->signal;
        if (pair)
            pair->args[0] = pair->next->args[0] = tw_index(f->ir, TW_ANY_ID);
    }
}

/* A flag may not be set again until its wait is over, and a signal with its wait just after it is often written with no
 * thought of that. Such a pair is left to the scheduler. The outer loops go round twice. */
static void release_hasty_flags(reuse_finder *f, tw_stmt *block, int depth) {
    tw_stmt *previous = NULL;
    TW_EACH_STMT (stmt, block) {
        if (tw_is_own_flag(f->chip, stmt) && stmt->args[0]->op == TW_INT && !tw_has_any_id(stmt) &&
            !f->chip->engines[stmt->sync.to].is_synchronous)
            note_use(f, stmt, previous);
        for (int trip = 0; trip <= (tw_is_loop(stmt) && depth < MOST_DEPTH); trip++)
            release_hasty_flags(f, stmt->body, depth + tw_is_loop(stmt));
        release_hasty_flags(f, stmt->otherwise, depth);
        for (int i = 0; i < f->receipts.count && !stmt->body; i++)
            tw_pass_on(f->chip, &f->receipts.items[i].news, stmt);
        previous = stmt;
    }
}

/* ---- Rings ---- */

typedef struct {
    int pool; /* rings of one pool compete for its ids */
    tw_interval ids;
    int64_t first; /* of its new ids */
    bool spills;
} ring;

typedef struct {
    const tw_chip *chip;
    tw_ir *ir;
    bool crosses; /* which kind of flag is being fitted */
    TW_LIST(ring) rings;
    bool has_flags, has_mutexes, has_single;
} fitter;

enum { MUTEX_POOL = TW_ENGINE_COUNT * TW_ENGINE_COUNT };

/* -1 if the statement is not one of those being fitted. */
static int pool_of(const fitter *f, const tw_stmt *stmt) {
    if (is_mutex(stmt))
        return f->crosses ? -1 : MUTEX_POOL;
    if (!is_event(stmt) || tw_has_any_id(stmt) || tw_is_own_flag(f->chip, stmt) == f->crosses)
        return -1;
    return f->crosses ? (int)f->chip->engines[stmt->sync.to].role : stmt->sync.from * TW_ENGINE_COUNT + stmt->sync.to;
}

static int64_t size_of(const ring *r) { return tw_saturating_add(tw_saturating_add(r->ids.max, -r->ids.min), 1); }

static bool add_to_ring(tw_stmt *stmt, void *data) {
    fitter *f = data;
    f->has_flags |= tw_is_own_flag(f->chip, stmt);
    f->has_mutexes |= is_mutex(stmt);
    if (pool_of(f, stmt) < 0)
        return true;
    f->has_single |= is_event(stmt) && stmt->sync.single;
    ring joined = {pool_of(f, stmt), tw_bounds(stmt->args[0])};
    joined.ids.min = tw_larger(joined.ids.min, 0);
    int kept = 0;
    TW_EACH (r, f->rings) {
        if (r->pool == joined.pool && r->ids.min <= joined.ids.max && joined.ids.min <= r->ids.max)
            joined.ids = (tw_interval){tw_smaller(r->ids.min, joined.ids.min), tw_larger(r->ids.max, joined.ids.max)};
        else
            f->rings.items[kept++] = *r;
    }
    f->rings.count = kept;
    TW_PUSH(f->ir->context, f->rings, joined);
    return true;
}

/* A subset sum. Returns whether all of the pool's rings are in it. */
static bool pack(fitter *f, int pool, int capacity) {
    ring *completes[MOST_IDS + 1] = {NULL}; /* by total: the ring that first reached it */
    TW_EACH (r, f->rings) {
        if (r->pool != pool)
            continue;
        r->spills = true;
        for (int64_t total = capacity; total >= size_of(r); total--)
            if (!completes[total] && (total == size_of(r) || completes[total - size_of(r)]))
                completes[total] = r;
    }
    int64_t total = capacity;
    while (total && !completes[total])
        total--;
    for (ring *r; total; total = r->first) {
        r = completes[total];
        r->spills = false;
        r->first = total - size_of(r);
    }
    TW_EACH (r, f->rings)
        if (r->pool == pool && r->spills)
            return false;
    return true;
}

static bool pack_all(fitter *f, int capacity) {
    bool fits = true;
    TW_EACH (r, f->rings)
        fits &= r->pool == MUTEX_POOL || pack(f, r->pool, capacity);
    return fits;
}

static tw_stmt *take_and_release(tw_ir *ir, const tw_stmt *event) {
    tw_block both = {0};
    for (tw_op op = TW_LOCK; op <= TW_UNLOCK; op++) {
        tw_emit(&both, tw_new_stmt(ir, op, 0, 1, 0));
        both.last->args[0] = event->args[0];
        both.last->mutex.passes = event->op == TW_SIGNAL;
        both.last->mutex.pipe = event->op == TW_SIGNAL ? event->sync.from : event->sync.to;
    }
    return both.first;
}

static tw_stmt *renumber(tw_ir *ir, tw_stmt *stmt, void *data) {
    const fitter *f = data;
    TW_EACH (r, f->rings) {
        if (r->pool != pool_of(f, stmt) || tw_bounds(stmt->args[0]).min > r->ids.max ||
            tw_bounds(stmt->args[0]).max < r->ids.min)
            continue;
        stmt->args[0] = tw_plus(ir, stmt->args[0], r->first - r->ids.min);
        return r->spills ? take_and_release(ir, stmt) : stmt;
    }
    return stmt;
}

static tw_stmt *drop_own_sync(tw_ir *ir, tw_stmt *stmt, void *chip) {
    (void)ir;
    return tw_is_own_flag(chip, stmt) || is_mutex(stmt) ? NULL : stmt;
}

bool tw_fit_own_flags(tw_compilation *compilation, tw_stmt *stream) {
    const tw_chip *chip = compilation->chip;
    tw_ir *ir = compilation->ir;
    release_hasty_flags(&(reuse_finder){chip, ir}, stream->body, 0);
    fitter f = {chip, ir};
    tw_walk(stream->body, add_to_ring, &f);
    pack_all(&f, chip->within_stream.ids);
    int64_t mutexes = 0;
    TW_EACH (r, f.rings)
        if (r->spills || r->pool == MUTEX_POOL) {
            r->first = mutexes;
            mutexes = tw_saturating_add(mutexes, size_of(r));
        }
    if (mutexes <= chip->mutexes) {
        tw_expand(ir, &stream->body, renumber, &f);
        return f.has_flags || f.has_mutexes;
    }
    tw_note_fallback(
        compilation, stream->position,
        "the chip has too few flags and mutexes for these ids, so the compiler's own flags take their place");
    tw_expand(ir, &stream->body, drop_own_sync, (void *)chip);
    return false;
}

static bool refuse_single(tw_stmt *stmt, void *ir) {
    if (is_event(stmt) && stmt->sync.single)
        tw_fail(((tw_ir *)ir)->context, stmt->position,
                "the Ascend A2 has no flag between the Cube and just one Vector core\tUse mode 2.");
    return true;
}

/* Each direction counts in the core that waits, so the two may use the same ids. */
void tw_fit_cross_flags(tw_compilation *compilation) {
    fitter f = {compilation->chip, compilation->ir, .crosses = true};
    tw_walk(f.ir->body, add_to_ring, &f);
    if (f.chip->architecture != TW_ARCH_3510)
        tw_walk(f.ir->body, refuse_single, f.ir);
    bool overflows = false;
    TW_EACH (r, f.rings)
        overflows |= r->ids.max >= f.chip->between_streams.ids;
    if (overflows && !f.has_single && pack_all(&f, f.chip->between_streams.ids))
        tw_expand(f.ir, &f.ir->body, renumber, &f);
}

/* See passes.h. A buffer is live from its first access to its last in program order, and through the whole of any loop
 * that its value enters, leaves or goes round. Whether an engine is still reading it does not matter here: sharing
 * bytes makes a dependence like any other. That costs overlap, so bytes are shared only where something is gained. */
#include "analysis/dependence.h"
#include "base/integer.h"
#include "base/text.h"
#include "lower/passes.h"
#include "schedule/passes.h"

#include <string.h>

enum {
    LEAST_BANK_ROWS = 16,
    LONG_LOOP = 8,
    SMALL_SHARE = 128,
    BANK_ROWS_PER_SPAN = 256 /* after which addresses go on in other banks */
};

/* Another operand of one of a buffer's tasks. */
typedef struct {
    const tw_buffer *buffer;
    bool one_is_written;
} partner;

typedef struct {
    tw_buffer *buffer;
    int first, last; /* statement numbers; 0 if never accessed */
    int64_t bytes;
    unsigned engines;    /* a bit for each that touches it */
    const tw_stmt *loop; /* the innermost that holds all its accesses */
    int loop_first, loop_last;
    TW_LIST(partner) partners; /* once for each task */
} lifetime;

/* Which buffers may share bytes, from the cheapest to the dearest. */
typedef enum { NONE, CHEAP, OF_DIFFERENT_LOOPS, ANY } sharing;

/* How much is done to keep operands out of each other's banks. */
typedef enum { IGNORING_BANKS, BY_GROUP, BY_GROUP_AND_SPAN } banking;

typedef struct {
    tw_compilation *compilation;
    lifetime *lives; /* by buffer id */
    const int *all_counts;
    int now;
} planner;

static void touch(lifetime *life, int first, int last) {
    life->first = life->first ? (int)tw_smaller(life->first, first) : first;
    life->last = (int)tw_larger(life->last, last);
}

static void find_lifetimes(planner *p, tw_stmt *block) {
    tw_ir *ir = p->compilation->ir;
    TW_EACH_STMT (stmt, block) {
        int first = ++p->now;
        tw_accesses accesses = tw_is_task(stmt) ? tw_accesses_of(ir, stmt) : tw_own_accesses(ir, stmt);
        TW_EACH (access, accesses) {
            touch(&p->lives[access->region.buffer->id], first, first);
            p->lives[access->region.buffer->id].engines |= 1u << access->engine;
            if (stmt->op == TW_PARALLEL && p->compilation->chip->memories[access->region.buffer->space].bank_bytes)
                TW_EACH (other, accesses)
                    TW_PUSH(ir->context, p->lives[access->region.buffer->id].partners,
                            (partner){other->region.buffer, (access->mode | other->mode) & TW_WRITES});
        }
        if (tw_is_task(stmt))
            continue;
        find_lifetimes(p, stmt->body);
        find_lifetimes(p, stmt->otherwise);
        if (!tw_is_loop(stmt))
            continue;
        const int *counts = tw_count_accesses(ir, stmt->body);
        const bool *reads_old = tw_old_values_read(ir, stmt->body);
        for (int id = 0; id < ir->buffers.count; id++) {
            const tw_buffer *buffer = ir->buffers.items[id];
            if (counts[id] == p->all_counts[id] && !p->lives[id].loop) {
                p->lives[id].loop = stmt;
                p->lives[id].loop_first = first;
                p->lives[id].loop_last = p->now;
            }
            if (counts[id] && p->compilation->chip->memories[buffer->space].name &&
                (counts[id] != p->all_counts[id] || (reads_old[id] && tw_carries_value(ir, stmt, buffer))))
                touch(&p->lives[id], first, p->now);
        }
    }
}

typedef TW_LIST(lifetime) lifetimes;

/* Whether `a` belongs to a long loop that `b` stays out of, so that they would wait for each other only at its ends. */
static bool is_in_long_loop(const lifetime *a, const lifetime *b) {
    return a->loop && a->loop->op == TW_FOR &&
           a->loop->vars[0]->max >= tw_saturating_add(a->loop->vars[0]->min, LONG_LOOP) &&
           (b->last < a->loop_first || a->loop_last < b->first);
}

static bool may_share(const lifetime *a, const lifetime *b, sharing level) {
    bool is_cheap = tw_is_power_of_two(a->engines | b->engines) || is_in_long_loop(a, b) || is_in_long_loop(b, a);
    return (a->last < b->first || b->last < a->first) && level >= (is_cheap             ? CHEAP
                                                                   : a->loop != b->loop ? OF_DIFFERENT_LOOPS
                                                                                        : ANY);
}

/* The lowest free address from `start` on that is `start` plus a multiple of the alignment. */
static int64_t first_fit(lifetimes lives, const lifetime *life, int64_t start, int64_t alignment, sharing level) {
    int64_t address = start;
    for (int64_t tried = -1; tried != address;) {
        tried = address;
        for (const lifetime *other = lives.items; other < life; other++) {
            int64_t end = other->buffer->address + other->bytes;
            if (address < end && other->buffer->address < address + life->bytes && !may_share(life, other, level))
                address = tw_round_up(end - start, alignment) + start;
        }
    }
    return address;
}

static bool minds_banks(const tw_memory *memory, const lifetime *life) {
    return memory->bank_bytes && life->bytes >= (int64_t)LEAST_BANK_ROWS * memory->bank_bytes;
}

/* A measure of the conflicts with the partners that have their places. Two reads collide in one group of banks, and a
 * read and a write in one bank. Operands of different widths drift through all groups. */
static int conflicts_at(const tw_memory *memory, lifetimes lives, const lifetime *life, int64_t address) {
    int conflicts = 0;
    TW_EACH (each, life->partners)
        for (const lifetime *other = lives.items; other < life; other++) {
            if (other->buffer != each->buffer || !minds_banks(memory, other))
                continue;
            int64_t start = other->buffer->address, span = memory->bank_bytes * (int64_t)BANK_ROWS_PER_SPAN;
            bool share_groups = (start - address) / memory->bank_bytes % 2 == 0;
            bool share_span = (start / span <= (address + life->bytes - 1) / span &&
                               address / span <= (start + other->bytes - 1) / span);
            conflicts += each->one_is_written ? share_span * (1 + share_groups) : 2 * share_groups;
        }
    return conflicts;
}

/* In the order given. Returns the bytes used. */
static int64_t assign_addresses(const tw_memory *memory, lifetimes lives, banking care, sharing level) {
    int64_t top = 0,
            step = care == BY_GROUP_AND_SPAN ? memory->bank_bytes * (int64_t)BANK_ROWS_PER_SPAN : memory->capacity;
    TW_EACH (life, lives) {
        bool has_choice = care != IGNORING_BANKS && minds_banks(memory, life);
        int64_t alignment = tw_larger(has_choice ? 2 * memory->bank_bytes : 0, life->buffer->alignment);
        int64_t best = first_fit(lives, life, 0, alignment, level);
        for (int64_t span = 0; has_choice && span < memory->capacity; span += step)
            for (int odd = 0; odd < 2; odd++) {
                int64_t address = first_fit(lives, life, span + (int64_t)odd * memory->bank_bytes, alignment, level);
                if (address + life->bytes <= memory->capacity &&
                    conflicts_at(memory, lives, life, address) < conflicts_at(memory, lives, life, best))
                    best = address;
            }
        life->buffer->address = best;
        top = tw_larger(top, best + life->bytes);
    }
    return top;
}

/* The plan does not limit small buffers. */
static int versions_to_give(const tw_compilation *compilation, const tw_buffer *buffer) {
    const tw_memory *memory = &compilation->chip->memories[buffer->space];
    if (memory->ample_tiles && !buffer->wanted_versions && tw_version_bytes(buffer) * SMALL_SHARE <= memory->capacity)
        return 1;
    return (int)tw_smaller(buffer->versions, compilation->plan.max_versions[buffer->space]);
}

static bool are_alike(const lifetime *a, const lifetime *b) {
    return a->bytes == b->bytes && a->buffer->versions == b->buffer->versions &&
           a->buffer->position.line == b->buffer->position.line && strcmp(a->buffer->name, b->buffer->name) == 0;
}

_Noreturn static void report_overflow(tw_compilation *compilation, tw_space space, lifetimes lives, int64_t needed,
                                      int64_t capacity) {
    tw_text list = {compilation->ir->context};
    int copies = 1;
    TW_EACH (life, lives) {
        const tw_buffer *buffer = life->buffer;
        compilation->most_versions_used =
            (int)tw_larger(compilation->most_versions_used, versions_to_give(compilation, buffer));
        if (life + 1 < lives.items + lives.count && are_alike(life, life + 1)) {
            copies++;
            continue;
        }
        tw_appendf(&list, "\n  %s (line %d): %lld bytes", buffer->name, buffer->position.line, (long long)life->bytes);
        if (buffer->versions > 1)
            tw_appendf(&list, " in %d versions", buffer->versions);
        if (copies > 1)
            tw_appendf(&list, ", %d times", copies);
        copies = 1;
    }
    compilation->overflowed = space;
    tw_fail(compilation->ir->context, lives.items[0].buffer->position,
            "the kernel needs %lld bytes of %s, and %s has %lld:%s\tuse smaller tiles", (long long)needed,
            compilation->chip->memories[space].name, compilation->chip->name, (long long)capacity, tw_string(&list));
}

/* Past this, the search has a better remedy. */
static sharing dearest_sharing(const tw_compilation *compilation, tw_space space, lifetimes lives) {
    const tw_memory *memory = &compilation->chip->memories[space];
    if (memory->is_mailbox)
        return NONE;
    /* A loop over the grid is there to overlap one block's end with the next one's start, which sharing would undo. */
    if (memory->limits_occupancy && compilation->plan.persistent && compilation->ir->block_count)
        return NONE;
    TW_EACH (life, lives)
        if (versions_to_give(compilation, life->buffer) > 1)
            return tw_has_tiles_to_spare(compilation, space) ? CHEAP : OF_DIFFERENT_LOOPS;
    return ANY;
}

static bool is_of_two_streams(const tw_chip *chip, unsigned engines) {
    unsigned roles = 0;
    for (int engine = TW_CONTROL + 1; engine < TW_ENGINE_COUNT; engine++)
        roles |= (engines >> engine & 1) << chip->engines[engine].role;
    return roles & (roles - 1);
}

static int64_t plan_space(planner *p, tw_space space) {
    tw_compilation *compilation = p->compilation;
    tw_ir *ir = compilation->ir;
    const tw_memory *memory = &compilation->chip->memories[space];
    lifetimes lives = {0};
    TW_EACH (buffer, ir->buffers) {
        lifetime life = p->lives[(*buffer)->id];
        if ((*buffer)->space != space || !life.first)
            continue;
        (*buffer)->alignment = (int)tw_larger((*buffer)->alignment, memory->alignment);
        (*buffer)->alignment = (int)tw_larger((*buffer)->alignment, compilation->options.buffer_alignment);
        life.buffer = *buffer;
        /* The order of the text says nothing of when two streams of the author's use it. */
        if ((*buffer)->hand_ordered && is_of_two_streams(compilation->chip, life.engines))
            touch(&life, 1, p->now);
        life.bytes = tw_version_bytes(*buffer) * (*buffer)->versions;
        TW_PUSH(ir->context, lives, life);
        for (lifetime *at = &lives.items[lives.count - 1]; at > lives.items && at[-1].bytes < life.bytes; at--) {
            at[0] = at[-1];
            at[-1] = life;
        }
    }
    const tw_event_info *events = &compilation->chip->between_streams;
    int64_t capacity = memory->capacity - (space == TW_SHARED ? events->ids * events->bytes : 0);
    capacity -= compilation->program->has_threads ? memory->thread_cache : 0;
    sharing dearest = dearest_sharing(compilation, space, lives), level = NONE;
    if (compilation->options.reuse && !memory->is_mailbox)
        dearest = level = compilation->options.reuse == TW_REUSE_ALWAYS ? ANY : NONE;
    int64_t used = assign_addresses(memory, lives, IGNORING_BANKS, level);
    /* Sharing costs a barrier, which only another resident block repays. */
    if (memory->limits_occupancy && used > capacity / 16) {
        int64_t least = assign_addresses(memory, lives, IGNORING_BANKS, dearest);
        level = capacity / least > capacity / used ? dearest : level;
        used = assign_addresses(memory, lives, IGNORING_BANKS, level);
    }
    while (used > capacity && level < dearest)
        used = assign_addresses(memory, lives, IGNORING_BANKS, ++level);
    for (int care = memory->bank_bytes && used <= capacity ? BY_GROUP_AND_SPAN : -1; care >= IGNORING_BANKS; care--) {
        used = assign_addresses(memory, lives, (banking)care, level);
        if (used <= capacity)
            break;
    }
    if (used > capacity)
        report_overflow(compilation, space, lives, used, capacity);
    TW_EACH (life, lives)
        TW_PUSH(ir->context, compilation->program->placements,
                (tw_placement){life->buffer->name, space, life->buffer->address, life->bytes, life->buffer->id,
                               life->first, life->last});
    return used;
}

void tw_plan_memory(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    planner p = {compilation, TW_NEW_ARRAY(ir->context, lifetime, ir->buffers.count), tw_count_accesses(ir, ir->body)};
    find_lifetimes(&p, ir->body);
    for (tw_space space = 0; space < TW_SPACE_COUNT; space++) {
        int64_t used = compilation->chip->memories[space].name ? plan_space(&p, space) : 0;
        if (space == TW_SHARED || (space == TW_UB && compilation->program->has_threads))
            compilation->program->shared_bytes = used;
        if (space == TW_WORKSPACE)
            compilation->program->workspace_bytes =
                tw_round_up(used, tw_larger(compilation->chip->memories[space].alignment, 1));
    }
    tw_hoist_allocations(ir);
}

/* Every byte has a history: its last write, and the reads and atomic updates since, as a list from the newest. Lists
 * are immutable, shared and counted, so a run of bytes with one history is checked once. A memory has one cell for
 * each 16 bytes, which names their history, or a row of 16 histories if they differ. */
#include "base/integer.h"
#include "sim/launch.h"

enum { GRANULE = 16, RECENT_COUNT = 4096, MAX_NODES = 1 << 27, MAX_ROWS = 1 << 26, MAX_AGENTS = 1 << 12 };
enum { LEAST_HISTORY = 1 << 20 }; /* a local memory may grow */
#define IS_ROW UINT32_C(0x80000000)

typedef struct {
    tw_sim_access access;
    uint32_t previous;
    uint32_t write; /* the last node of the list, if that is a write */
    uint32_t users;
    uint16_t length;
    uint8_t kinds;     /* of the nodes before the write */
    bool spans_blocks; /* they come from blocks that cannot synchronise, so any access of another kind races */
} node;

/* Two unordered writes, which are harmless if the second leaves these bytes as they were. */
typedef struct {
    const tw_sim_memory *memory;
    int64_t offset, bytes;
    tw_sim_access first, second;
} suspect;

struct tw_races {
    node *nodes; /* node 0 is the empty history */
    uint32_t (*rows)[GRANULE];
    uint32_t node_count, row_count, free_node, free_row;
    uint32_t recent[RECENT_COUNT]; /* nodes by a hash of their contents */

    TW_LIST(suspect) suspects;
    TW_LIST(uint8_t) old_bytes; /* of each suspect in turn */
};

/* One call of tw_touch. */
typedef struct {
    tw_launch *launch;
    tw_races *races;
    const tw_sim_memory *memory;
    const tw_sim_touch *touch; /* NULL: forget */
    int64_t end;
} visit;

static _Noreturn void run_out(tw_launch *launch) {
    tw_fail_as(&launch->context, TW_ERROR_ENVIRONMENT, (tw_position){0},
               "the simulator has run out of room to remember accesses\tSimulate a smaller problem.");
}

static void release(tw_races *races, uint32_t id, uint32_t count) {
    for (; id && !(races->nodes[id].users -= count); count = 1) {
        node *dead = &races->nodes[id];
        uint32_t previous = dead->previous;
        *dead = (node){.previous = races->free_node};
        races->free_node = id;
        id = previous;
    }
}

static bool can_synchronise(const tw_launch *launch, const tw_sim_access *a, const tw_sim_access *b) {
    return a->block == b->block || launch->blocks_synchronise;
}

static uint32_t prepend(const visit *v, const tw_sim_access *access, uint32_t previous) {
    tw_races *races = v->races;
    uint32_t *recent = &races->recent[(access->site * 31 + access->agent * 577U + previous * 13) % RECENT_COUNT];
    const node *known = &races->nodes[*recent];
    if (known->previous == previous && !memcmp(&known->access, access, sizeof *access))
        return *recent;
    uint32_t id = races->free_node;
    if (id)
        races->free_node = races->nodes[id].previous;
    else if ((id = ++races->node_count) == MAX_NODES)
        run_out(v->launch);
    node *rest = &races->nodes[previous];
    rest->users++;
    races->nodes[id] =
        access->kind == TW_SIM_WRITES
            ? (node){*access, .write = id}
            : (node){*access,
                     previous,
                     rest->write,
                     0,
                     (uint16_t)(rest->length + 1),
                     (uint8_t)(rest->kinds | access->kind),
                     rest->kinds && (rest->spans_blocks || !can_synchronise(v->launch, access, &rest->access))};
    return *recent = id;
}

/* The same history with only each agent's newest access of each kind. */
static uint32_t shorten(const visit *v, uint32_t id) {
    const node *nodes = v->races->nodes;
    uint8_t seen[MAX_AGENTS] = {0};
    uint32_t kept[3 * MAX_AGENTS], shorter = nodes[id].write;
    int count = 0;
    for (; nodes[id].kinds; id = nodes[id].previous) {
        if (!(seen[nodes[id].access.agent] & nodes[id].access.kind))
            kept[count++] = id;
        seen[nodes[id].access.agent] |= nodes[id].access.kind;
    }
    while (count)
        shorter = prepend(v, &nodes[kept[--count]].access, shorter);
    return shorter;
}

static bool is_known(const visit *v, const tw_sim_access *earlier, bool through_fence) {
    const tw_sim_touch *touch = v->touch;
    if (!can_synchronise(v->launch, earlier, &touch->access))
        return v->launch->target->has_heard_of && v->launch->target->has_heard_of(v->launch, earlier, touch);
    return earlier->clock <= touch->knowledge[earlier->agent * v->launch->knowledge_stride + through_fence] ||
           (touch->ordered_from && earlier->agent == touch->access.agent && earlier->clock >= touch->ordered_from);
}

void tw_settle(tw_launch *launch) {
    tw_races *races = launch->races;
    const uint8_t *old = races->old_bytes.items;
    TW_EACH (each, races->suspects) {
        if (memcmp(each->memory->bytes + each->offset, old, (size_t)each->bytes) != 0)
            tw_report_race(launch, each->memory, each->offset, &each->first, &each->second, false);
        old += each->bytes;
    }
    races->suspects.count = races->old_bytes.count = 0;
    launch->has_suspect = false;
}

/* Reports a race, unless this write may repeat the earlier one. */
static const tw_sim_access *excuse(const visit *v, const tw_sim_access *earlier, int64_t offset) {
    const tw_sim_access *access = &v->touch->access;
    if (!v->touch->may_repeat || !(earlier->kind & (TW_SIM_WRITES | TW_SIM_REPEATS)) ||
        earlier->operation != access->operation || (earlier->agent == access->agent && earlier->block == access->block))
        tw_report_race(v->launch, v->memory, offset, earlier, access, false);
    return earlier;
}

/* Returns a write that this one must repeat, or NULL. */
static const tw_sim_access *check(const visit *v, uint32_t id, int64_t offset) {
    const node *nodes = v->races->nodes;
    const tw_sim_access *access = &v->touch->access, *write = &nodes[nodes[id].write].access, *repeated = NULL;
    int conflicting = access->kind == TW_SIM_READS ? TW_SIM_UPDATES
                                                   : (TW_SIM_READS | TW_SIM_UPDATES | TW_SIM_REPEATS) & ~access->kind;
    for (uint32_t at = id; nodes[at].kinds & conflicting; at = nodes[at].previous)
        if (nodes[at].access.kind & conflicting && !is_known(v, &nodes[at].access, false))
            repeated = excuse(v, &nodes[at].access, offset);
    if (!nodes[id].write)
        return repeated;
    if (!is_known(v, write, false))
        return excuse(v, write, offset);
    if (write->agent < v->touch->fenced_agents && !is_known(v, write, true))
        tw_report_race(v->launch, v->memory, offset, write, access, true);
    return repeated;
}

/* The history after the access. */
static uint32_t advance(const visit *v, uint32_t id, int64_t offset) {
    if (!v->touch)
        return 0;
    const node *nodes = v->races->nodes;
    const tw_sim_access *access = &v->touch->access, *repeated = check(v, id, offset);
    tw_sim_access repeat;
    if (repeated) {
        TW_PUSH(&v->launch->context, v->races->suspects, (suspect){v->memory, offset, 0, *repeated, *access});
        v->launch->has_suspect = true;
        repeat = *access;
        repeat.kind = v->touch->remembers_both ? TW_SIM_REPEATS : TW_SIM_WRITES;
        access = &repeat;
    }
    if (v->touch->leaves_no_trace || (nodes[id].spans_blocks && nodes[id].kinds == access->kind))
        return id;
    if (access->kind == TW_SIM_WRITES)
        return prepend(v, access, 0);
    /* Whoever comes to know of this access will know of those. But its own instruction may yet write, knowing of this
     * read and not of the agent's last. */
    const tw_sim_access *unordered = NULL;
    for (; nodes[id].access.kind == access->kind; id = nodes[id].previous) {
        if (is_known(v, &nodes[id].access, false))
            continue;
        if (nodes[id].access.agent != access->agent || nodes[id].access.block != access->block)
            break;
        if (v->touch->may_write_too && !unordered)
            unordered = &nodes[id].access;
    }
    if (nodes[id].length > 4 * tw_larger(v->launch->agent_count, access->agent) && !nodes[id].spans_blocks)
        id = shorten(v, id);
    return prepend(v, access, unordered ? prepend(v, unordered, id) : id);
}

static void keep_old_bytes(const visit *v, suspect *last, int64_t bytes) {
    last->bytes = bytes;
    for (int64_t i = 0; i < bytes; i++)
        TW_PUSH(&v->launch->context, v->races->old_bytes, v->memory->bytes[last->offset + i]);
}

/* Advances the run of equal cells that starts at cells[0], and returns its length. */
static int64_t advance_run(const visit *v, uint32_t *cells, int64_t limit, int64_t offset, int64_t cell_bytes) {
    int suspects = v->races->suspects.count;
    uint32_t old = cells[0], new = advance(v, old, offset);
    int64_t count = 0;
    while (count < limit && cells[count] == old)
        cells[count++] = new;
    v->races->nodes[new].users += (uint32_t)count;
    release(v->races, old, (uint32_t)count);
    if (v->races->suspects.count > suspects)
        keep_old_bytes(v, &v->races->suspects.items[suspects], count * cell_bytes);
    return count;
}

static void advance_bytes(const visit *v, uint32_t *cell, int64_t offset, int64_t end) {
    tw_races *races = v->races;
    if (!(*cell & IS_ROW)) {
        uint32_t id = races->free_row;
        if (id)
            races->free_row = races->rows[id][0];
        else if ((id = ++races->row_count) == MAX_ROWS)
            run_out(v->launch);
        for (int i = 0; i < GRANULE; i++)
            races->rows[id][i] = *cell;
        races->nodes[*cell].users += GRANULE - 1;
        *cell = id | IS_ROW;
    }
    uint32_t id = *cell & ~IS_ROW, *row = races->rows[id], differences = 0;
    while (offset < end)
        offset += advance_run(v, row + offset % GRANULE, end - offset, offset, 1);
    for (int i = 0; i < GRANULE; i++)
        differences |= row[i] ^ row[0];
    if (!differences) {
        *cell = row[0];
        races->nodes[*cell].users -= GRANULE - 1;
        row[0] = races->free_row;
        races->free_row = id;
    }
}

static void advance_range(tw_launch *launch, tw_sim_memory *memory, int64_t offset, int64_t bytes,
                          const tw_sim_touch *touch) {
    if (!launch->races) {
        launch->races = TW_NEW(&launch->context, tw_races);
        launch->races->nodes = tw_map_pages(launch, (int64_t)sizeof(node) * MAX_NODES);
        launch->races->rows = tw_map_pages(launch, (int64_t)sizeof(uint32_t) * GRANULE * MAX_ROWS);
    }
    if (!memory->history)
        memory->history =
            tw_map_pages(launch, (tw_larger(memory->size, LEAST_HISTORY) / GRANULE + 1) * (int64_t)sizeof(uint32_t));
    visit v = {launch, launch->races, memory, touch, offset + bytes};
    while (offset < v.end) {
        uint32_t *cell = &memory->history[offset / GRANULE];
        if (offset % GRANULE || v.end - offset < GRANULE || *cell & IS_ROW) {
            int64_t end = tw_smaller(v.end, (offset / GRANULE + 1) * GRANULE);
            advance_bytes(&v, cell, offset, end);
            offset = end;
        } else {
            offset += GRANULE * advance_run(&v, cell, (v.end - offset) / GRANULE, offset, GRANULE);
        }
    }
}

void tw_touch(tw_launch *launch, tw_sim_memory *memory, int64_t offset, int64_t bytes, const tw_sim_touch *touch) {
    if (offset < 0 || bytes > memory->size - offset)
        tw_report_bounds(launch, memory, offset, bytes, &touch->access);
    if (!memory->is_constant)
        advance_range(launch, memory, offset, bytes, touch);
    else if (touch->access.kind != TW_SIM_READS)
        TW_FINDING(launch, touch->access.site, "%s is written, but the kernel declares it const",
                   tw_describe_place(launch, memory, offset));
}

void tw_forget(tw_launch *launch, tw_sim_memory *memory, int64_t offset, int64_t bytes) {
    if (memory->history)
        advance_range(launch, memory, offset, bytes, NULL);
}

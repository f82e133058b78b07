/* Flags, barriers and the counters between cores. A rule counts as broken if any timing could break it: a flag may be
 * set again only by a pipe that knows that the last wait for it is over. */
#include "sim/ascend/npu.h"

enum { FIRST_RESERVED_COUNTER = 11, COUNTER_LIMIT = 15 };

/* ---- Knowledge ---- */

static void known_agents(const tw_core *core, int *first, int *count) {
    const tw_npu *npu = core->npu;
    *first = npu->blocks_have_met ? 0 : core->group->cores->pipes->agent;
    *count = npu->blocks_have_met ? npu->launch->agent_count : (npu->cubes + npu->vectors) * PIPE_ALL;
}

int32_t *tw_copy_knowledge(tw_core *core, const int32_t *knowledge) {
    tw_group *group = core->group;
    tw_launch *launch = core->npu->launch;
    int32_t *copy = group->spare_knowledge.count ? group->spare_knowledge.items[--group->spare_knowledge.count]
                                                 : TW_NEW_ARRAY(&launch->context, int32_t, launch->agent_count);
    int first, count;
    known_agents(core, &first, &count);
    memcpy(copy + first, knowledge + first, (size_t)count * sizeof *copy);
    return copy;
}

static void merge(tw_core *core, int32_t *knowledge, int32_t *news) {
    int first, count;
    known_agents(core, &first, &count);
    tw_merge_knowledge(knowledge + first, news + first, count);
    TW_PUSH(&core->npu->launch->context, core->group->spare_knowledge, news);
}

void tw_absorb(tw_pipe *pipe, int32_t *news) {
    if (!news)
        return;
    merge(pipe->core, pipe->knowledge, news);
    for (int kind = 0; pipe->kind == PIPE_S && kind < PIPE_ALL; kind++)
        pipe->core->pipes[kind].lacks_news = true;
}

int32_t *tw_news_of(tw_pipe *pipe) {
    if (!pipe->core->npu->has_data)
        return NULL;
    int32_t *news = tw_copy_knowledge(pipe->core, pipe->knowledge);
    news[pipe->agent] = pipe->clock;
    return news;
}

tw_signal tw_signal_of(tw_pipe *pipe, double delay) {
    return (tw_signal){tw_later(pipe->time.next, pipe->time.end) + delay, tw_news_of(pipe), pipe->agent,
                       pipe->current->site};
}

void tw_receive(tw_pipe *pipe, const tw_signal *sent) {
    pipe->time.next = pipe->current->time = tw_later(pipe->time.next, sent->time);
    tw_absorb(pipe, sent->news);
    if (pipe->core->npu->trace)
        tw_trace_flag(pipe, sent->agent, sent->site, sent->time);
}

void tw_join_signals(tw_core *core, tw_signal *all, tw_signal added) {
    if (added.news)
        merge(core, all->news, added.news);
    if (added.time > all->time)
        *all = (tw_signal){added.time, all->news, added.agent, added.site};
}

void tw_check_pipe(tw_pipe *scalar, int64_t kind) {
    if (!tw_has_pipe(scalar->core, (pipe_t)kind))
        TW_PIPE_FINDING(scalar, "%s names %s, but %s has no such pipe\tPut it under `if %s`.",
                        scalar->current->call->name, tw_pipe_names[kind],
                        tw_describe_core(scalar->core, scalar->core->group->block),
                        scalar->core->is_cube ? "ASC_IS_AIV" : "ASC_IS_AIC");
}

/* ---- Flags within a core ---- */

typedef struct tw_flag {
    bool is_set;
    tw_signal sent;
    int32_t cleared_at; /* the clock of its last wait */
} tw_flag;

static tw_flag **flag_of(const tw_pipe *pipe) {
    const int64_t *operands = pipe->current->operands;
    return &pipe->core->flags[operands[0]][operands[1]][operands[2]];
}

/* The compiler renumbers its author's flags, so there the id would mislead. */
static const char *numbered_flag(tw_launch *launch, int64_t id) {
    return launch->kernel->is_hand_written ? tw_format(&launch->context, "flag %" PRId64, id) : "a flag";
}

static const char *flag_name(tw_launch *launch, const int64_t *operands) {
    return tw_format(&launch->context, "%s from %s to %s", numbered_flag(launch, operands[2]),
                     tw_pipe_names[operands[0]], tw_pipe_names[operands[1]]);
}

static pipe_t route_flag(tw_pipe *scalar) {
    TW_OPERANDS(flag, scalar->current->operands, from, to, id);
    tw_check_pipe(scalar, flag.from);
    tw_check_pipe(scalar, flag.to);
    const tw_model *model = scalar->core->npu->model;
    unsigned pair = 1U << flag.from | 1U << flag.to;
    if (flag.from == flag.to || (scalar->core->is_cube && !model->has_all_flags &&
                                 (pair & 1U << PIPE_S || pair == (1U << PIPE_M | 1U << PIPE_MTE3))))
        TW_PIPE_FINDING(scalar, "this core has no flags from %s to %s\tUse asc_sync_pipe.", tw_pipe_names[flag.from],
                        tw_pipe_names[flag.to]);
    if (flag.id >= model->flag_ids)
        TW_PIPE_FINDING(scalar, "%s is reserved for the vendor's framework\tUse ids 0 to 5.",
                        flag_name(scalar->launch, scalar->current->operands));
    if (!*flag_of(scalar))
        *flag_of(scalar) = TW_NEW(&scalar->launch->context, tw_flag);
    return (pipe_t)(scalar->current->call->form == &tw_form_notify ? flag.from : flag.to);
}

static void notify(tw_pipe *pipe) {
    tw_flag *flag = *flag_of(pipe);
    tw_pipe *waiter = &pipe->core->pipes[pipe->current->operands[1]];
    int32_t known = waiter->kind == PIPE_S ? pipe->clock : pipe->knowledge[waiter->agent];
    if (pipe->core->npu->has_data && known < flag->cleared_at)
        TW_POSTPONED_FINDING(
            pipe,
            "%s is set twice: at %s, and again at %s, when its wait may not have happened\tA flag is one bit. Use "
            "another id, or first wait for a flag that %s sets after its wait.",
            flag_name(pipe->launch, pipe->current->operands), tw_describe_site(pipe->launch, flag->sent.site),
            tw_describe_site(pipe->launch, pipe->current->site), tw_pipe_names[waiter->kind]);
    flag->is_set = true;
    flag->sent = tw_signal_of(pipe, 1);
    tw_wake(waiter, flag);
}

/* The hardware does not hold back a second set. Here that lets the launch go on, to show what else is wrong. */
static bool may_flip(tw_pipe *pipe) {
    const tw_flag *flag = *flag_of(pipe);
    pipe->awaited = flag->is_set == (pipe->current->call->form == &tw_form_wait) ? NULL : flag;
    return !pipe->awaited;
}

static void wait_for_flag(tw_pipe *pipe) {
    tw_flag *flag = *flag_of(pipe);
    flag->is_set = false;
    flag->cleared_at = pipe->clock;
    tw_receive(pipe, &flag->sent);
    tw_wake(&pipe->core->pipes[pipe->current->operands[0]], flag);
}

#define PIPE_FIELD(slot, name) TW_NUMBER(slot, name, 0, PIPE_ALL - 1)
#define FLAG_FIELDS TW_FIELDS(PIPE_FIELD(0, "pipe"), PIPE_FIELD(1, "tpipe"), TW_NUMBER(2, "id", 0, TW_FLAG_IDS - 1))
const tw_call_form tw_form_notify = {.run = notify, FLAG_FIELDS, .may_start = may_flip, .route = route_flag};
const tw_call_form tw_form_wait = {.run = wait_for_flag, FLAG_FIELDS, .may_start = may_flip, .route = route_flag};

/* ---- Barriers ---- */

static pipe_t route_barrier(tw_pipe *scalar) {
    pipe_t kind = (pipe_t)scalar->current->operands[0];
    if (kind == PIPE_S)
        TW_PIPE_FINDING(scalar, "asc_sync_pipe does not take PIPE_S\tScalar code runs in order without it.");
    tw_check_pipe(scalar, kind);
    return kind == PIPE_ALL ? PIPE_S : kind;
}

static void barrier(tw_pipe *pipe) {
    if (pipe->kind == PIPE_S) {
        tw_drain(pipe->core);
        return;
    }
    pipe->knowledge[pipe->agent] = pipe->clock;
    pipe->time.next = tw_later(pipe->time.next, pipe->time.end) + 1;
}

const tw_call_form tw_form_barrier = {
    .run = barrier, TW_FIELDS(TW_NUMBER(0, "pipe", 0, PIPE_ALL)), .route = route_barrier};
const tw_call_form tw_form_drain = {.run = barrier};

/* ---- Counters between cores ---- */

/* One count of a counter, which rises when all of a meeting's senders have arrived. */
typedef struct {
    int missing;
    tw_meeting meeting;
    tw_signal sent; /* the latest, with the news of all */
} rise;

/* It belongs to the core that waits for it. */
typedef struct tw_counter {
    int64_t waits;
    rise rises[COUNTER_LIMIT];
    struct {
        int32_t clock;
        int agent;
    } cleared[COUNTER_LIMIT]; /* the last wait for each */
    struct {
        int ahead; /* arrivals that have not been waited for */
        pipe_t pipe;
    } senders[];
} tw_counter;

static tw_counter *counter_of(tw_core *core, int64_t id) {
    tw_npu *npu = core->npu;
    if (!core->counters[id])
        core->counters[id] =
            tw_allocate(&npu->launch->context, 1,
                        sizeof(tw_counter) + (size_t)npu->core_count * sizeof *core->counters[id]->senders);
    return core->counters[id];
}

/* Which of a core's counters the current wait is for. In mode 4 a Cube core has 16 for each Vector core. */
static int64_t counter_index(const tw_pipe *pipe) {
    return pipe->current->operands[1] + (pipe->current->call->code == TW_CUBE_AND_ONE ? TW_COUNTER_IDS : 0);
}

static pipe_t route_meeting(tw_pipe *scalar) {
    TW_OPERANDS(given, scalar->current->operands, pipe, id);
    const tw_core *core = scalar->core;
    const tw_npu *npu = core->npu;
    const tw_api_call *call = scalar->current->call;
    if (!npu->is_mixed || (call->code == TW_CUBE_AND_VECTORS && !(npu->cubes && npu->vectors)) ||
        (call->code == TW_CUBE_AND_ONE && !(npu->cubes && npu->vectors == 2)) ||
        (call->code == TW_BOTH_VECTORS && (core->is_cube || npu->vectors != 2)))
        TW_PIPE_FINDING(
            scalar,
            "%s is called on %s, which has no such partners\tDeclare the kernel __mix__, with the cores that meet.",
            call->name, tw_describe_core(core, core->group->block));
    if (call->code == TW_ALL_BLOCKS && npu->blocks > npu->group_count)
        TW_PIPE_FINDING(scalar,
                        "deadlock: %s needs all %" PRId64
                        " blocks at once, but the chip holds %d\tLaunch no more blocks than cores.",
                        call->name, npu->blocks, npu->group_count);
    bool is_pair = call->code == TW_CUBE_AND_ONE;
    if (is_pair && !core->is_cube && given.id >= TW_COUNTER_IDS)
        TW_PIPE_FINDING(scalar,
                        "%s is given flag %" PRId64
                        " on a Vector core\tEach uses 0 to 15. The Cube core adds 16 for Vector core 1.",
                        call->name, given.id);
    if (!is_pair && given.id >= FIRST_RESERVED_COUNTER)
        TW_PIPE_FINDING(scalar,
                        "flag %" PRId64 " between cores is reserved for the vendor's framework\tUse ids 0 to 10.",
                        given.id);
    if (npu->model->needs_sync_address && !core->modes.has_sync_address)
        TW_PIPE_FINDING(scalar,
                        "%s comes before asc_set_ffts_base_addr\tGive that the result of aclrtGetHardwareSyncAddr.",
                        call->name);
    if (call->form == &tw_form_await && npu->model->waits_stop_core)
        return PIPE_S;
    tw_check_pipe(scalar, given.pipe);
    if (given.pipe == PIPE_S && call->form == &tw_form_arrive && !is_pair)
        TW_PIPE_FINDING(scalar, "%s does not take PIPE_S\tName the pipe that made the data.", call->name);
    return (pipe_t)given.pipe;
}

/* Whether a pipe knows that a core's wait with this number is over. */
static bool knows_of_wait(const tw_pipe *pipe, const tw_counter *counter, int64_t number) {
    if (number < 0 || number >= counter->waits)
        return number < 0;
    return !pipe->core->npu->has_data || pipe->current->call->code < TW_CUBE_AND_VECTORS ||
           pipe->knowledge[counter->cleared[number % COUNTER_LIMIT].agent] >=
               counter->cleared[number % COUNTER_LIMIT].clock;
}

static void raise_counter(tw_pipe *pipe, tw_core *waiter, int64_t index, int senders) {
    tw_core *core = pipe->core;
    tw_npu *npu = core->npu;
    int64_t id = pipe->current->operands[1];
    tw_counter *counter = counter_of(waiter, index);
    __typeof__(&counter->senders[0]) sender = &counter->senders[core - npu->cores];
    int64_t number = counter->waits + sender->ahead++;
    if (!knows_of_wait(pipe, counter, number - COUNTER_LIMIT))
        TW_PIPE_FINDING(pipe,
                        "%s between cores may overflow: %s may be more than %d waits behind\tIt counts "
                        "in 4 bits. Wait for a flag that comes back.",
                        numbered_flag(pipe->launch, id), tw_describe_core(waiter, waiter->group->block), COUNTER_LIMIT);
    rise *next = &counter->rises[number % COUNTER_LIMIT];
    tw_meeting meeting = (tw_meeting)pipe->current->call->code;
    if ((sender->ahead > 1 && sender->pipe != pipe->kind) || (next->missing && next->meeting != meeting))
        TW_PIPE_FINDING(pipe,
                        "%s between cores is still in use by another pipe or in another mode, and "
                        "arrivals may land in either order\tGive each use its own id.",
                        numbered_flag(pipe->launch, id));
    sender->pipe = pipe->kind;

    int cycles = pipe->launch->options.cross_core_cycles;
    tw_signal sent = tw_signal_of(pipe, cycles > 0 ? cycles : npu->model->cross_core);
    if (sent.news) /* The scalar unit has no way to arrive, but has done its work by the time that it issues this. */
        sent.news[core->pipes->agent] = pipe->clock;
    if (next->missing)
        tw_join_signals(core, &next->sent, sent);
    else
        *next = (rise){senders, meeting, sent};
    next->missing--;
    for (int kind = 0; !next->missing && kind < PIPE_ALL; kind++)
        tw_wake(&waiter->pipes[kind], counter);
}

static void arrive(tw_pipe *pipe) {
    tw_core *core = pipe->core;
    tw_npu *npu = core->npu;
    tw_meeting meeting = (tw_meeting)pipe->current->call->code;
    int64_t id = pipe->current->operands[1];
    if (meeting == TW_CUBE_AND_ONE) {
        tw_core *waiter = core->group->cores + (core->is_cube ? 1 + id / TW_COUNTER_IDS : 0);
        raise_counter(pipe, waiter, (int64_t)(1 + core->sub_block) * TW_COUNTER_IDS + id % TW_COUNTER_IDS, 1);
        return;
    }
    bool is_global = meeting == TW_ALL_BLOCKS;
    npu->blocks_have_met |= is_global;
    int senders = (core->is_cube ? 1 : npu->vectors) * (is_global ? npu->group_count : 1);
    tw_core *first = is_global ? npu->cores : core->group->cores;
    for (tw_core *waiter = first; waiter < first + (is_global ? npu->core_count : npu->cubes + npu->vectors); waiter++)
        if ((waiter->is_cube != core->is_cube) == (meeting == TW_CUBE_AND_VECTORS))
            raise_counter(pipe, waiter, id, senders);
}

static bool has_begun_to_rise(const tw_core *core, const tw_counter *counter) {
    for (int i = 0; counter && i < core->npu->core_count; i++)
        if (counter->senders[i].ahead)
            return true;
    return false;
}

static bool has_risen(tw_pipe *pipe) {
    const tw_counter *counter = counter_of(pipe->core, counter_index(pipe));
    bool is_up = !counter->rises[counter->waits % COUNTER_LIMIT].missing && has_begun_to_rise(pipe->core, counter);
    pipe->awaited = is_up ? NULL : counter;
    return is_up;
}

static void wait_for_counter(tw_pipe *pipe) {
    tw_counter *counter = counter_of(pipe->core, counter_index(pipe));
    int64_t at = counter->waits++ % COUNTER_LIMIT;
    for (int i = 0; i < pipe->core->npu->core_count; i++)
        counter->senders[i].ahead -= counter->senders[i].ahead > 0;
    tw_receive(pipe, &counter->rises[at].sent);
    __typeof__(counter->cleared[0]) last = counter->cleared[(at + COUNTER_LIMIT - 1) % COUNTER_LIMIT];
    int32_t known = last.agent == pipe->core->pipes->agent ? pipe->clock : pipe->knowledge[last.agent];
    if (pipe->core->npu->has_data && last.agent != pipe->agent && known < last.clock)
        TW_PIPE_FINDING(pipe,
                        "%s and %s may both be waiting for %s"
                        " between cores, and either could take the other's arrival\tGive each pipe its own id.",
                        tw_pipe_names[last.agent % PIPE_ALL], tw_pipe_names[pipe->kind],
                        numbered_flag(pipe->launch, pipe->current->operands[1]));
    counter->cleared[at] = (__typeof__(last)){pipe->clock, pipe->agent};
}

#define MEETING_FIELDS TW_FIELDS(PIPE_FIELD(0, "pipe"), TW_NUMBER(1, "flag_id", 0, 2 * TW_COUNTER_IDS - 1))
const tw_call_form tw_form_arrive = {.run = arrive, MEETING_FIELDS, .route = route_meeting};
const tw_call_form tw_form_await = {
    .run = wait_for_counter, MEETING_FIELDS, .may_start = has_risen, .route = route_meeting};

/* ---- Findings ---- */

const char *tw_describe_wait(const tw_pipe *pipe) {
    tw_context *context = &pipe->launch->context;
    const tw_instruction *instruction = pipe->current;
    for (const tw_pipe *other = pipe->core->pipes; other < pipe->core->pipes + PIPE_ALL; other++)
        if (pipe->awaited == other)
            return tw_format(context,
                             other->count == other->depth ? "room in the queue of %s, which holds %d instructions"
                                                          : "%s to finish its %d instructions",
                             tw_pipe_names[other->kind], other->count);
    if (instruction->call->form == &tw_form_notify)
        return tw_format(context, "a wait that never comes: %s is set twice, first at %s",
                         flag_name(pipe->launch, instruction->operands),
                         tw_describe_site(pipe->launch, (*flag_of(pipe))->sent.site));
    if (instruction->call->form == &tw_form_wait)
        return flag_name(pipe->launch, instruction->operands);
    if (instruction->call->form->route == tw_form_lock.route)
        return tw_format(context, "mutex %" PRId64 ", which another pipe has yet to unlock", instruction->operands[1]);
    if (instruction->call->form != &tw_form_await)
        return pipe->kind == PIPE_M ? "a copy with unit flag 3 to empty L0C" : "a product with unit flag 3 to fill L0C";
    const tw_counter *counter = pipe->awaited;
    int missing = counter->rises[counter->waits % COUNTER_LIMIT].missing;
    return tw_format(context, "%s between cores, at which %s not arrived",
                     numbered_flag(pipe->launch, instruction->operands[1]),
                     missing ? tw_format(context, "%d of the cores have", missing) : "the others have");
}

void tw_check_flags_at_exit(tw_core *core) {
    tw_launch *launch = core->npu->launch;
    for (int64_t i = 0; i < (int64_t)PIPE_ALL * PIPE_ALL * TW_FLAG_IDS; i++) {
        int64_t name[] = {i / TW_FLAG_IDS / PIPE_ALL, i / TW_FLAG_IDS % PIPE_ALL, i % TW_FLAG_IDS};
        tw_flag *flag = core->flags[name[0]][name[1]][name[2]];
        if (flag && flag->is_set)
            TW_FINDING(
                launch, flag->sent.site,
                "%s, set at %s, is left set when %s exits\tIt would outlast the kernel. Wait for it before the end.",
                flag_name(launch, name), tw_describe_site(launch, flag->sent.site),
                tw_describe_core(core, core->group->block));
    }
    for (int id = 0; id < TW_COUNT(core->counters); id++) {
        const tw_counter *counter = core->counters[id];
        if (!has_begun_to_rise(core, counter))
            continue;
        uint32_t site = counter->rises[counter->waits % COUNTER_LIMIT].sent.site;
        TW_FINDING(launch, site,
                   "%s between cores, raised at %s, is left set when %s exits\tIt would outlast the kernel. Wait "
                   "for every arrival.",
                   numbered_flag(launch, id < TW_COUNTER_IDS ? id : id - TW_COUNTER_IDS),
                   tw_describe_site(launch, site), tw_describe_core(core, core->group->block));
    }
}

/* The 950's mutexes. One passes from pipe to pipe in the order of the program: a lock draws a ticket at its issue, and
 * waits until as many unlocks have happened as were issued before it. */
#include "sim/ascend/npu.h"

enum { TICKET_SLOT = 3 };

typedef struct tw_mutex {
    int64_t issued, released; /* unlocks */
    struct {
        uint32_t site; /* 0 if the program has no lock open */
        int64_t pipe, mode;
    } open;
    /* Two sections on one pipe do not order each other, so that pipe hears only of those before its own. */
    tw_signal all, before_last;
    int last_agent;
} tw_mutex;

static tw_mutex *mutex_of(tw_pipe *pipe) {
    if (!pipe->core->mutexes)
        pipe->core->mutexes = TW_NEW_ARRAY(&pipe->launch->context, tw_mutex, TW_MUTEX_IDS);
    return &pipe->core->mutexes[pipe->current->operands[1]];
}

static void lock(tw_pipe *pipe);

static pipe_t route(tw_pipe *scalar) {
    TW_OPERANDS(given, scalar->current->operands, pipe, id, mode);
    tw_mutex *mutex = mutex_of(scalar);
    bool locks = scalar->current->call->form->run == lock;
    tw_check_pipe(scalar, given.pipe);
    if (locks && mutex->open.site)
        TW_PIPE_FINDING(scalar,
                        "mutex %" PRId64
                        " is locked again before the lock at %s has its unlock\tSections with one id may not nest.",
                        given.id, tw_describe_site(scalar->launch, mutex->open.site));
    if (!locks && (!mutex->open.site || mutex->open.pipe != given.pipe || mutex->open.mode != given.mode))
        TW_PIPE_FINDING(
            scalar,
            "mutex %" PRId64
            " is unlocked, but was not locked on %s in this mode\tPair each asc_unlock with an asc_lock before it.",
            given.id, tw_pipe_names[given.pipe]);
    mutex->open = (__typeof__(mutex->open)){locks ? scalar->current->site : 0, given.pipe, given.mode};
    scalar->current->operands[TICKET_SLOT] = mutex->issued;
    mutex->issued += !locks;
    return (pipe_t)given.pipe;
}

static bool may_start(tw_pipe *pipe) {
    const tw_mutex *mutex = mutex_of(pipe);
    const tw_instruction *instruction = pipe->current;
    bool passes = instruction->call->form->run == lock && instruction->operands[2];
    pipe->awaited = passes || mutex->released == instruction->operands[TICKET_SLOT] ? NULL : mutex;
    return !pipe->awaited;
}

static tw_signal copy_of(tw_core *core, tw_signal sent) {
    sent.news = sent.news ? tw_copy_knowledge(core, sent.news) : NULL;
    return sent;
}

static void add_signal(tw_core *core, tw_signal *all, tw_signal added) {
    if (all->site)
        tw_join_signals(core, all, added);
    else
        *all = added;
}

static void lock(tw_pipe *pipe) {
    const tw_mutex *mutex = mutex_of(pipe);
    const tw_signal *latest = mutex->last_agent == pipe->agent ? &mutex->before_last : &mutex->all;
    if (pipe->current->operands[2] || !latest->site)
        return;
    tw_signal sent = copy_of(pipe->core, *latest);
    tw_receive(pipe, &sent);
}

static void unlock(tw_pipe *pipe) {
    tw_mutex *mutex = mutex_of(pipe);
    if (mutex->last_agent != pipe->agent && mutex->all.site)
        add_signal(pipe->core, &mutex->before_last, copy_of(pipe->core, mutex->all));
    add_signal(pipe->core, &mutex->all, tw_signal_of(pipe, 1));
    mutex->last_agent = pipe->agent;
    mutex->released++;
    for (int kind = 0; kind < PIPE_ALL; kind++)
        tw_wake(&pipe->core->pipes[kind], mutex);
}

void tw_check_mutexes_at_exit(const tw_core *core) {
    for (int id = 0; core->mutexes && id < TW_MUTEX_IDS; id++)
        if (core->mutexes[id].open.site)
            TW_FINDING(core->npu->launch, core->mutexes[id].open.site,
                       "mutex %d is left locked when %s exits\tIt would outlast the kernel. Unlock it before the end.",
                       id, tw_describe_core(core, core->group->block));
}

#define FIELDS TW_NUMBER(0, "pipe", 0, PIPE_ALL - 1), TW_NUMBER(1, "mutex_id", 0, TW_MUTEX_IDS - 1)
#define FORM(action, ...)                                                                                              \
    { .run = (action), TW_FIELDS(__VA_ARGS__), .may_start = may_start, .route = route }
const tw_call_form tw_form_lock = FORM(lock, FIELDS);
const tw_call_form tw_form_unlock = FORM(unlock, FIELDS);
const tw_call_form tw_form_lock_in_mode = FORM(lock, FIELDS, TW_NUMBER(2, "mode", 0, 1));
const tw_call_form tw_form_unlock_in_mode = FORM(unlock, FIELDS, TW_NUMBER(2, "mode", 0, 1));

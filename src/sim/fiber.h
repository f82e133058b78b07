/* A fiber is a function with a stack of its own, which runs until it suspends. A switch costs a few instructions. */
#ifndef TW_SIM_FIBER_H
#define TW_SIM_FIBER_H

#include "base/context.h"

typedef struct {
    tw_context *context;
    uint8_t *stack;
    size_t stack_bytes;
    void (*body)(void *data);
    void *data;
    bool is_done, has_failed;

    void *suspended, *resumer; /* stack pointers */
    jmp_buf *recover;
    const void *resumer_stack; /* for ASan */
    size_t resumer_stack_bytes;
} tw_fiber;

/* Makes the next resume call body(data) afresh. The first five fields must be set. */
void tw_reset_fiber(tw_fiber *fiber);
/* A tw_fail inside the fiber ends it, and goes on from here. */
void tw_resume(tw_fiber *fiber);
void tw_suspend(tw_fiber *fiber);
/* Before the stack is freed. */
void tw_abandon_fiber(tw_fiber *fiber);

#endif

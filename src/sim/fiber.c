/* swapcontext makes a system call at each switch, and a warp switches 32 times for one instruction. */
#include "sim/fiber.h"

#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define TW_HAS_ASAN
#endif
#endif
#if defined(__SANITIZE_ADDRESS__) || defined(TW_HAS_ASAN)
#include <sanitizer/asan_interface.h>
#define START_SWITCH __sanitizer_start_switch_fiber
#define FINISH_SWITCH __sanitizer_finish_switch_fiber
#define UNPOISON __asan_unpoison_memory_region
#else
#define START_SWITCH(saved, stack, bytes) ((void)(saved))
#define FINISH_SWITCH(saved, stack, bytes) ((void)(saved))
#define UNPOISON(start, bytes) ((void)0)
#endif

/* Pushes the registers that a call preserves, stores the stack pointer in *save, and pops them from `stack`. A fresh
 * stack returns into a function, which finds `fiber` as its argument. */
void tw_switch_stack(tw_fiber *fiber, void **save, void *stack);

// clang-format off
#if defined(__x86_64__)
enum { FRAME_WORDS = 8, RETURN_WORD = 6 };
#define SWITCH_BODY \
    "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n" \
    "mov %rsp, (%rsi); mov %rdx, %rsp\n" \
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret\n"
#elif defined(__aarch64__)
enum { FRAME_WORDS = 20, RETURN_WORD = 11 };
#define EACH_PAIR(op) \
    op " x19, x20, [sp]\n"      op " x21, x22, [sp, 16]\n"  op " x23, x24, [sp, 32]\n" op " x25, x26, [sp, 48]\n" \
    op " x27, x28, [sp, 64]\n"  op " x29, x30, [sp, 80]\n"  op " d8, d9, [sp, 96]\n"   op " d10, d11, [sp, 112]\n" \
    op " d12, d13, [sp, 128]\n" op " d14, d15, [sp, 144]\n"
#define SWITCH_BODY \
    "sub sp, sp, 160\n" EACH_PAIR("stp") "mov x3, sp\n str x3, [x1]\n mov sp, x2\n" EACH_PAIR("ldp") \
    "add sp, sp, 160\n ret\n"
#else
#error "the simulator's fibers need x86-64 or AArch64"
#endif
__asm__(".pushsection .text\n .p2align 4\n .globl tw_switch_stack\n .hidden tw_switch_stack\n"
        ".type tw_switch_stack, %function\n tw_switch_stack:\n" SWITCH_BODY ".popsection\n");
// clang-format on

static void start(tw_fiber *fiber) {
    FINISH_SWITCH(NULL, &fiber->resumer_stack, &fiber->resumer_stack_bytes);
    fiber->has_failed = !tw_try(fiber->context, fiber->body, fiber->data);
    fiber->is_done = true;
    START_SWITCH(NULL, fiber->resumer_stack, fiber->resumer_stack_bytes);
    tw_switch_stack(fiber, &fiber->suspended, fiber->resumer);
}

void tw_abandon_fiber(tw_fiber *fiber) {
    if (fiber->suspended)
        UNPOISON(fiber->suspended, (size_t)(fiber->stack + fiber->stack_bytes - (uint8_t *)fiber->suspended));
}

void tw_reset_fiber(tw_fiber *fiber) {
    tw_abandon_fiber(fiber);
    uintptr_t *frame = (uintptr_t *)(fiber->stack + fiber->stack_bytes) - FRAME_WORDS;
    for (int i = 0; i < FRAME_WORDS; i++)
        frame[i] = i == RETURN_WORD ? (uintptr_t)start : 0;
    fiber->suspended = frame;
    fiber->is_done = false;
}

void tw_resume(tw_fiber *fiber) {
    tw_context *context = fiber->context;
    jmp_buf *recover = context->recover;
    void *saved = NULL;
    context->recover = fiber->recover;
    START_SWITCH(&saved, fiber->stack, fiber->stack_bytes);
    tw_switch_stack(fiber, &fiber->resumer, fiber->suspended);
    FINISH_SWITCH(saved, NULL, NULL);
    fiber->recover = context->recover;
    context->recover = recover;
    if (fiber->has_failed)
        tw_fail_again(context);
}

void tw_suspend(tw_fiber *fiber) {
    void *saved = NULL;
    START_SWITCH(&saved, fiber->resumer_stack, fiber->resumer_stack_bytes);
    tw_switch_stack(fiber, &fiber->suspended, fiber->resumer);
    FINISH_SWITCH(saved, &fiber->resumer_stack, &fiber->resumer_stack_bytes);
}

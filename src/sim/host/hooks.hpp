// The kernel is compiled with the sanitizers' instrumentation but linked with this instead of their libraries, so the
// engine hears of every plain load and store, every basic block and every division by zero. This file is compiled on
// its own, without instrumentation.
#include "abi.hpp"

#include <stdarg.h>
#include <stddef.h>

#define SITE ((uintptr_t)__builtin_return_address(0))

static inline tw_sim_thread *self() {
    return (tw_sim_thread *)((uintptr_t)__builtin_frame_address(0) & -(uintptr_t)TW_SIM_STACK_BYTES);
}

// Constructors of the kernel's globals run on the loader's stack, before the engine sets this.
extern "C" {
__attribute__((visibility("default"))) bool tw_sim_is_loaded, tw_sim_called_early;
}

static inline int64_t call(int operation, const int64_t *operands, uintptr_t site) {
    if (!tw_sim_is_loaded)
        tw_sim_called_early = true;
    return tw_sim_is_loaded ? self()->call(self(), operation, operands, site) : 0;
}

static inline void touch(int operation, const void *pointer, size_t bytes, size_t alignment, uintptr_t site) {
    tw_sim_thread *thread = self();
    uintptr_t at = (uintptr_t)pointer;
    bool is_own = at - ((uintptr_t)thread + sizeof *thread) < TW_SIM_STACK_BYTES - sizeof *thread;
    if (!tw_sim_is_loaded || (is_own && (at >= thread->watch_end || at + bytes <= thread->watch_start)))
        return;
    int64_t operands[] = {(int64_t)at, (int64_t)bytes, (int64_t)alignment};
    thread->call(thread, operation, operands, site);
}

static void fail(const char *cause, uintptr_t site) {
    int64_t operands[] = {(int64_t)cause, (int64_t) ""};
    call(TW_SIM_FAIL, operands, site);
}

static void *copy(void *to, const void *from, size_t bytes, size_t to_alignment, size_t from_alignment,
                  uintptr_t site) {
    touch(TW_SIM_READ, from, bytes, from_alignment, site);
    touch(TW_SIM_WRITE, to, bytes, to_alignment, site);
    return __builtin_memmove(to, from, bytes);
}

extern "C" {

int64_t tw_sim_call(int operation, int count, ...) {
    int64_t operands[TW_SIM_MAX_OPERANDS];
    va_list values;
    va_start(values, count);
    for (int i = 0; i < count; i++)
        operands[i] = va_arg(values, int64_t);
    va_end(values);
    return call(operation, operands, SITE);
}

int64_t tw_sim_ask(int operation, int64_t which) { return call(operation, &which, SITE); }
void tw_sim_step() {
    if (tw_sim_is_loaded)
        self()->iterations++;
}

// The engine writes the addresses of its conversions into the file, after the mark, since constructors of globals need
// them too.
static volatile struct {
    char mark[16];
    uint32_t (*narrow)(int dtype, float value);
    float (*widen)(int dtype, uint32_t bits);
} conversions = {TW_CONVERSIONS_MARK, nullptr, nullptr};

uint32_t tw_sim_narrow(int dtype, float value) { return conversions.narrow(dtype, value); }
float tw_sim_widen(int dtype, uint32_t bits) { return conversions.widen(dtype, bits); }

void tw_sim_copy(void *to, const void *from, size_t bytes, size_t to_alignment, size_t from_alignment) {
    copy(to, from, bytes, to_alignment, from_alignment, SITE);
}

#define ACCESS(name, operation, bytes, alignment)                                                                      \
    void __tsan_##name##bytes(void *at) { touch(operation, at, bytes, alignment, SITE); }
#define ACCESSES(bytes)                                                                                                \
    ACCESS(read, TW_SIM_READ, bytes, bytes)                                                                            \
    ACCESS(write, TW_SIM_WRITE, bytes, bytes)                                                                          \
    ACCESS(unaligned_read, TW_SIM_READ, bytes, 1)                                                                      \
    ACCESS(unaligned_write, TW_SIM_WRITE, bytes, 1)
ACCESSES(1)
ACCESSES(2)
ACCESSES(4)
ACCESSES(8)
ACCESSES(16)

void __tsan_read_range(void *at, size_t bytes) { touch(TW_SIM_READ, at, bytes, 1, SITE); }
void __tsan_write_range(void *at, size_t bytes) { touch(TW_SIM_WRITE, at, bytes, 1, SITE); }
void *__tsan_memcpy(void *to, const void *from, size_t bytes) { return copy(to, from, bytes, 1, 1, SITE); }
void *__tsan_memmove(void *to, const void *from, size_t bytes) { return copy(to, from, bytes, 1, 1, SITE); }
void *__tsan_memset(void *to, int value, size_t bytes) {
    touch(TW_SIM_WRITE, to, bytes, 1, SITE);
    return __builtin_memset(to, value, bytes);
}
void __tsan_init() {}
void __tsan_func_exit() {}

// This must notice before the stack pointer has left the stack, which is why that is so much larger than the limit.
void __tsan_func_entry(void *) {
    if (tw_sim_is_loaded && -(uintptr_t)__builtin_frame_address(0) % TW_SIM_STACK_BYTES > 600 * 1024)
        fail("a thread's local variables take more than 512 KB", SITE);
}

void __sanitizer_cov_trace_pc() {
    if (tw_sim_is_loaded && --self()->steps_left < 0)
        self()->call(self(), TW_SIM_POLL, nullptr, SITE);
}

void __ubsan_handle_divrem_overflow() { fail("an integer is divided by zero", SITE); }
void __ubsan_handle_out_of_bounds() { fail("out of bounds: an index lies outside its array", SITE); }
}

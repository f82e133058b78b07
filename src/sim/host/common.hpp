// What the host versions of both targets' headers stand on. Every simulated kernel pays for compiling this, so it
// includes no C++ library.
#pragma once
#include "abi.hpp"

#include <stddef.h>

// Inlined, so that the engine's return address lies in the kernel's own code.
#define TW_INLINE inline __attribute__((always_inline))

extern "C" {
#if __has_attribute(nomerge) // Clang would make one call of two, and lose both lines
__attribute__((nomerge))
#endif
int64_t
tw_sim_call(int operation, int count, ...);
// For answers that never change within a thread.
__attribute__((const)) int64_t tw_sim_ask(int operation, int64_t which);
__attribute__((const)) uint32_t tw_sim_narrow(int dtype, float value);
__attribute__((const)) float tw_sim_widen(int dtype, uint32_t bits);
void tw_sim_copy(void *to, const void *from, size_t bytes, size_t to_alignment, size_t from_alignment);
int printf(const char *format, ...);
}

template <class... Operands> TW_INLINE int64_t tw_call(int operation, Operands... operands) {
    return tw_sim_call(operation, sizeof...(operands), (int64_t)operands...);
}

template <class T> TW_INLINE int64_t tw_sim_bits(T value) {
    int64_t bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    return bits;
}

template <class T> TW_INLINE T tw_sim_from_bits(int64_t bits) {
    T value;
    __builtin_memcpy((void *)&value, &bits, sizeof value);
    return value;
}

// GCC puts no hook in an empty basic block, and optimises an endless loop down to one. That could not be interrupted.
#ifdef TW_SIM_COUNTS_ITERATIONS
extern "C" void tw_sim_step();
#else
TW_INLINE void tw_sim_step() { asm volatile(""); }
#endif
#define TW_SIM_STEP (__builtin_is_constant_evaluated() ? void() : tw_sim_step())
// clang-format off
#define while(...) while (TW_SIM_STEP, (__VA_ARGS__))
#define for(...) for (__VA_ARGS__) if (TW_SIM_STEP, false) {} else
// clang-format on

#define __builtin_assume(holds) ((holds) ? (void)0 : (void)tw_call(TW_SIM_FAIL, "a false assumption: ", #holds))

template <class T> constexpr int tw_sim_integer = (T(-1) < T(0) ? TW_SIM_I8 : TW_SIM_U8) + __builtin_ctz(sizeof(T));
template <class T> constexpr int tw_sim_dtype = TW_SIM_OTHER;
template <class T> constexpr int tw_sim_dtype<const T> = tw_sim_dtype<T>;
#define TW_SIM_DTYPE(type, dtype) template <> inline constexpr int tw_sim_dtype<type> = dtype
#define TW_SIM_INTEGERS(type)                                                                                          \
    TW_SIM_DTYPE(signed type, tw_sim_integer<signed type>);                                                            \
    TW_SIM_DTYPE(unsigned type, tw_sim_integer<unsigned type>)
TW_SIM_INTEGERS(char);
TW_SIM_INTEGERS(short);
TW_SIM_INTEGERS(int);
TW_SIM_INTEGERS(long);
TW_SIM_INTEGERS(long long);
TW_SIM_DTYPE(bool, TW_SIM_BOOL);
TW_SIM_DTYPE(float, TW_SIM_F32);
TW_SIM_DTYPE(double, TW_SIM_F64);

// The entry function's signature, and a way to call it with one pointer for each argument.
template <class T> constexpr tw_sim_parameter tw_sim_describe = {tw_sim_dtype<T>, false, false};
template <class T> constexpr tw_sim_parameter tw_sim_describe<T *> = {tw_sim_dtype<T>, true, false};
template <class T> constexpr tw_sim_parameter tw_sim_describe<const T *> = {tw_sim_dtype<T>, true, true};

template <auto kernel> struct tw_sim_entry_of;
template <class... Parameters, void (*kernel)(Parameters...)> struct tw_sim_entry_of<kernel> {
    struct Call { // braces evaluate their arguments in order
        __attribute__((noinline)) Call(Parameters... arguments) { kernel(arguments...); }
    };
    __attribute__((no_sanitize("thread"))) static void run([[maybe_unused]] void *const *values) {
        Call{*(Parameters *)*values++...};
    }
    static constexpr tw_sim_parameter parameters[] = {tw_sim_describe<Parameters>..., {}};
    static tw_sim_entry entry() { return {run, sizeof...(Parameters), parameters, (const void *)kernel}; }
};

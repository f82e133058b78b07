// The host version of cuda/prelude.cuh, which says what each primitive means, and of the CUDA built-ins that emitted
// code uses. A primitive that only computes is written here. One that synchronises, or is asynchronous, is an
// operation in cuda_abi.hpp and a row of the table in cuda.c.
/* An accumulator that was never cleared must not start from zero by luck. */
#if __GNUC__ >= 12 && !defined(__clang__)
#pragma GCC optimize("trivial-auto-var-init=pattern")
#endif

#include "common.hpp"
#include "cuda_abi.hpp"

#define __global__
#define __device__
#define __forceinline__ TW_INLINE
#define __grid_constant__
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define __align__(bytes) alignas(bytes)
#define TW_DEVICE TW_INLINE
#define memcpy(to, from, bytes) tw_sim_copy(to, from, bytes, 1, 1)

struct tw_dim3 {
    unsigned x, y, z;
};
TW_INLINE unsigned tw_index(int which) { return (unsigned)tw_sim_ask(TW_CUDA_INDEX, which); }
#define threadIdx (tw_dim3{tw_index(TW_CUDA_THREAD), 0, 0})
#define blockDim (tw_dim3{tw_index(TW_CUDA_THREADS), 1, 1})
#define blockIdx (tw_dim3{tw_index(TW_CUDA_BLOCK), tw_index(TW_CUDA_BLOCK + 1), tw_index(TW_CUDA_BLOCK + 2)})
#define gridDim (tw_dim3{tw_index(TW_CUDA_GRID), tw_index(TW_CUDA_GRID + 1), tw_index(TW_CUDA_GRID + 2)})

// ---- Numbers ----

struct tw_f16 {
    uint16_t bits;
};
struct tw_bf16 {
    uint16_t bits;
};
struct tw_f8e4m3 {
    uint8_t bits;
};
struct tw_f8e5m2 {
    uint8_t bits;
};
TW_SIM_DTYPE(tw_f16, TW_SIM_F16);
TW_SIM_DTYPE(tw_bf16, TW_SIM_BF16);
TW_SIM_DTYPE(tw_f8e4m3, TW_SIM_F8E4M3);
TW_SIM_DTYPE(tw_f8e5m2, TW_SIM_F8E5M2);

template <class To, class From> TW_INLINE To tw_bitcast(From x) { return tw_sim_from_bits<To>(tw_sim_bits(x)); }
template <class To> TW_INLINE To tw_cast(float x) { return {(decltype(To::bits))tw_sim_narrow(tw_sim_dtype<To>, x)}; }
template <class To, class From, class = decltype(From::bits)> TW_INLINE To tw_cast(From x) {
    return tw_sim_widen(tw_sim_dtype<From>, x.bits);
}
template <class T> TW_INLINE uint32_t tw_pack(float low, float high) {
    return tw_cast<T>(low).bits | (uint32_t)tw_cast<T>(high).bits << 8 * sizeof(T);
}
template <int N, class T> TW_INLINE void tw_narrow(T *to, const float *from) {
    for (int i = 0; i < N; i++)
        to[i] = tw_cast<T>(from[i]);
}

template <class T> TW_INLINE uint32_t tw_pair(T low, T high) { return low.bits | (uint32_t)high.bits << 16; }
template <class T> TW_INLINE void tw_set_pair(T *to, uint32_t pair) {
    to[0] = {(uint16_t)pair}, to[1] = {(uint16_t)(pair >> 16)};
}
template <class T> TW_INLINE float tw_half_of(uint32_t pair, int half) {
    return tw_cast<float>(T{(uint16_t)(pair >> 16 * half)});
}
#define TW_PAIR(name, op)                                                                                              \
    template <class T> TW_INLINE uint32_t tw_pair_##name(uint32_t a, uint32_t b) {                                     \
        return tw_pack<T>(tw_half_of<T>(a, 0) op tw_half_of<T>(b, 0), tw_half_of<T>(a, 1) op tw_half_of<T>(b, 1));     \
    }
TW_PAIR(add, +)
TW_PAIR(sub, -)
TW_PAIR(mul, *)

TW_INLINE float tw_divide(float a, float b) {
    float scale = __builtin_fabsf(b) < 0x1p-24f ? 0x1p24f : __builtin_fabsf(b) > 0x1p100f ? 0x1p-24f : 1.0f;
    a *= scale, b *= scale;
    float reciprocal = 1 / b, quotient = a * reciprocal, rest = __builtin_fmaf(-quotient, b, a);
    float corrected = __builtin_fmaf(rest, reciprocal, quotient);
    return rest != 0 && corrected == corrected ? corrected : quotient;
}

template <class T> TW_INLINE T tw_floor_div(T a, T b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }
template <class T> TW_INLINE T tw_floor_mod(T a, T b) { return a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0); }
template <class T> TW_INLINE T tw_min(T a, T b) { return a < b || b != b ? a : b; }
template <class T> TW_INLINE T tw_max(T a, T b) { return a > b || b != b ? a : b; }
template <class T> TW_INLINE T tw_abs(T a) { return a < 0 ? -a : a; }

#define TW_MATH(name, builtin)                                                                                         \
    TW_INLINE float tw_##name(float a) { return __builtin_##builtin##f(a); }                                           \
    TW_INLINE double tw_##name(double a) { return __builtin_##builtin(a); }
TW_MATH(abs, fabs)
TW_MATH(exp, exp)
TW_MATH(exp2, exp2)
TW_MATH(log, log)
TW_MATH(log2, log2)
TW_MATH(sqrt, sqrt)
TW_MATH(tanh, tanh)
TW_MATH(sin, sin)
TW_MATH(cos, cos)
TW_MATH(erf, erf)
TW_MATH(floor, floor)
TW_MATH(ceil, ceil)
TW_MATH(round, rint)
TW_MATH(trunc, trunc)
template <class T> TW_INLINE T tw_rsqrt(T a) { return (T)(1 / __builtin_sqrt(a)); }
template <class T> TW_INLINE T tw_pow(T a, T b) { return (T)__builtin_pow(a, b); }

TW_INLINE void tw_assert(bool holds, const char *message) {
    if (!holds)
        tw_call(TW_SIM_FAIL, "assertion failed: ", message);
}
TW_INLINE void tw_require(bool holds, const char *message) { tw_assert(holds, message); }

// ---- Memory ----

TW_INLINE uint8_t *tw_shared_memory() { return (uint8_t *)tw_sim_ask(TW_CUDA_INDEX, TW_CUDA_SHARED_MEMORY); }
TW_INLINE uint32_t tw_shared_address(const void *pointer) {
    return (uint32_t)((uint8_t *)pointer - tw_shared_memory());
}

template <int N, class T> TW_INLINE void tw_load(T *to, const T *from) {
    tw_sim_copy(to, from, N * sizeof(T), 1, N * sizeof(T));
}
template <int N, class T> TW_INLINE void tw_load_or_clear(T *to, const T *from, bool is_wanted) {
    if (is_wanted)
        return tw_load<N>(to, from);
    for (int i = 0; i < N; i++)
        to[i] = T{};
}
template <int N, class T> TW_INLINE void tw_store(T *to, const T *from) {
    tw_sim_copy(to, from, N * sizeof(T), N * sizeof(T), 1);
}

// The first call checks the access and returns the old bits; the second stores. No other thread runs between them.
template <class T, class Update> TW_INLINE T tw_atomic_update(T *at, Update update) {
    T old = tw_sim_from_bits<T>(tw_call(TW_CUDA_ATOMIC, at, sizeof(T), false, 0));
    tw_call(TW_CUDA_ATOMIC, at, sizeof(T), true, tw_sim_bits<T>(update(old)));
    return old;
}
#define TW_ATOMIC(name, result)                                                                                        \
    template <class T> TW_INLINE T tw_atomic_##name(T *at, T x) {                                                      \
        auto combine = [](auto a, auto b) { return result; };                                                          \
        return tw_atomic_update(                                                                                       \
            at, [=](T old) __attribute__((always_inline)) {                                                            \
                if constexpr (__is_class(T))                                                                           \
                    return tw_cast<T>(combine(tw_cast<float>(old), tw_cast<float>(x)));                                \
                else                                                                                                   \
                    return combine(old, x);                                                                            \
            });                                                                                                        \
    }
TW_ATOMIC(add, a + b)
TW_ATOMIC(max, tw_max(a, b))
TW_ATOMIC(min, tw_min(a, b))
TW_ATOMIC(and, (a & b))
TW_ATOMIC(or, a | b)
TW_ATOMIC(xor, a ^ b)
template <class T> TW_INLINE T tw_atomic_exchange(T *at, T x) {
    return tw_atomic_update(
        at, [=](T) __attribute__((always_inline)) { return x; });
}
template <class T> TW_INLINE T tw_atomic_compare(T *at, T x, T expected) {
    return tw_atomic_update(
        at, [=](T old) __attribute__((always_inline)) { return tw_sim_bits(old) == tw_sim_bits(expected) ? x : old; });
}
template <int N, class T> TW_INLINE void tw_add_vector(T *to, const T *from) {
    __builtin_assume((uintptr_t)to % (N * sizeof(T)) == 0);
    for (int i = 0; i < N; i++)
        tw_atomic_add(to + i, from[i]);
}
TW_INLINE void tw_release(const void *at) { tw_call(TW_CUDA_RELEASE, at); }
TW_INLINE void tw_acquire(const void *at) { tw_call(TW_CUDA_ACQUIRE, at); }

// ---- Synchronisation ----

template <class T> TW_INLINE T tw_shuffle(T x, int lane) {
    return tw_sim_from_bits<T>(tw_call(TW_CUDA_SHUFFLE, tw_sim_bits(x), lane & 31));
}
template <class T> TW_INLINE T tw_shuffle_xor(T x, int mask) { return tw_shuffle(x, (int)threadIdx.x ^ mask); }
TW_INLINE void tw_barrier(int id, int threads) { tw_call(TW_CUDA_BARRIER, id, (threads + 31) / 32 * 32, true); }
TW_INLINE void tw_warp_barrier() { tw_call(TW_CUDA_WARP_BARRIER); }
TW_INLINE void tw_cluster_barrier() { tw_call(TW_CUDA_CLUSTER_BARRIER); }
TW_INLINE void tw_take_turn(int group) { tw_call(TW_CUDA_BARRIER, 2 + group, 256, true); }
TW_INLINE void tw_pass_turn(int next) { tw_call(TW_CUDA_BARRIER, 2 + next, 256, false); }
TW_INLINE int tw_warp() { return (int)threadIdx.x / 32; }
TW_INLINE bool tw_is_leader() { return threadIdx.x % 32 == 0; }
TW_INLINE void tw_grid_barrier() { tw_call(TW_CUDA_GRID_BARRIER); }
TW_INLINE void tw_async_fence() { tw_call(TW_CUDA_ASYNC_FENCE); }

TW_INLINE void tw_event_init(uint64_t *event, int arrivals) { tw_call(TW_CUDA_EVENT_INIT, event, arrivals); }
TW_INLINE void tw_event_arrive(uint64_t *event) { tw_call(TW_CUDA_EVENT_ARRIVE, event, false); }
TW_INLINE void tw_event_arrive_in_pair(uint64_t *event) { tw_call(TW_CUDA_EVENT_ARRIVE, event, true); }
TW_INLINE void tw_event_expect(uint64_t *event, int bytes) { tw_call(TW_CUDA_EVENT_EXPECT, event, bytes); }
TW_INLINE void tw_event_wait(uint64_t *event, int phase) { tw_call(TW_CUDA_EVENT_WAIT, event, phase); }

// ---- Asynchronous copies ----

template <int BYTES> TW_INLINE void tw_async_copy(void *to, const void *from, bool valid) {
    static_assert(BYTES == 4 || BYTES == 8 || BYTES == 16);
    tw_call(TW_CUDA_ASYNC_COPY, to, from, BYTES, valid);
}
TW_INLINE void tw_async_commit() { tw_call(TW_CUDA_COMMIT, TW_CUDA_COPIES); }
template <int PENDING> TW_INLINE void tw_async_await() { tw_call(TW_CUDA_AWAIT, TW_CUDA_COPIES, PENDING); }

struct tw_tensor_map {
    int64_t argument;
};
template <bool TO_PAIR = false, class... Coordinates>
TW_INLINE void tw_bulk_load(void *to, const tw_tensor_map &map, uint64_t *event, Coordinates... at) {
    tw_call(TW_CUDA_BULK_LOAD, to, map.argument, event, TO_PAIR, sizeof...(at), (int)at...);
}
template <bool ADDS = false, class... Coordinates>
TW_INLINE void tw_bulk_store(const tw_tensor_map &map, const void *from, Coordinates... at) {
    tw_call(TW_CUDA_BULK_STORE, from, map.argument, 0, ADDS, sizeof...(at), (int)at...);
}
TW_INLINE void tw_bulk_commit() { tw_call(TW_CUDA_COMMIT, TW_CUDA_STORES); }
template <int PENDING> TW_INLINE void tw_bulk_await() { tw_call(TW_CUDA_AWAIT, TW_CUDA_STORES, PENDING); }

// ---- Tensor cores ----

template <int COUNT, bool TRANSPOSE, class T> TW_INLINE void tw_load_matrices(T *to, const T *row) {
    static_assert(COUNT == 2 || COUNT == 4);
    tw_call(TW_CUDA_LOAD_MATRICES, to, row, COUNT, TRANSPOSE);
}

template <bool TRANSPOSE, class T> TW_INLINE void tw_store_matrices(T *row, const T *from) {
    tw_call(TW_CUDA_STORE_MATRICES, from, row, 4, TRANSPOSE);
}

template <class C, class A, class B> TW_INLINE void tw_mma(C *c, const A *a, const B *b) {
    static_assert(sizeof(A) == sizeof(B) && sizeof(C) == 4);
    tw_call(TW_CUDA_MMA, c, a, b, tw_sim_dtype<A>, tw_sim_dtype<B>);
}

template <int N, class A, int A_MN, int B_MN, class B = A, class C, class Left>
TW_INLINE void tw_wgmma(C *c, Left a, uint64_t b, bool keep) {
    static_assert(sizeof(A) == sizeof(B) && (sizeof(A) == 2 || !(A_MN || B_MN)) && N % 8 == 0 && N >= 8 && N <= 256);
    static_assert(tw_sim_dtype<C> == TW_SIM_F32 || N <= 32 || N % 16 == 0);
    tw_call(TW_CUDA_WGMMA, c, a, b, tw_sim_dtype<A>, tw_sim_dtype<B>, N, tw_sim_describe<Left>.is_pointer, A_MN, B_MN,
            keep);
}
TW_INLINE void tw_wgmma_begin() { tw_call(TW_CUDA_WGMMA_BEGIN); }
TW_INLINE void tw_wgmma_commit() { tw_call(TW_CUDA_COMMIT, TW_CUDA_PRODUCTS); }
template <int PENDING> TW_INLINE void tw_wgmma_await() { tw_call(TW_CUDA_AWAIT, TW_CUDA_PRODUCTS, PENDING); }
template <int SWIZZLE_BYTES, int LEADING, int STRIDE> TW_INLINE uint64_t tw_matrix(const void *tile, int bytes) {
    uint32_t low = ((tw_shared_address(tile) & 0x3ffff) >> 4 | LEADING >> 4 << 16) + (bytes >> 4);
    uint64_t mode = SWIZZLE_BYTES == 128 ? 1 : SWIZZLE_BYTES == 64 ? 2 : SWIZZLE_BYTES == 32 ? 3 : 0;
    return low | (uint64_t)(STRIDE >> 4) << 32 | mode << 62;
}

TW_INLINE uint64_t tw_advance(uint64_t matrix, int bytes) { return matrix + (bytes >> 4); }
TW_INLINE void tw_keep_order() {}
template <int N, class T> TW_INLINE void tw_pin(T *) {}
template <int COUNT> TW_INLINE void tw_shrink_registers() {
    static_assert(COUNT % 8 == 0 && COUNT >= 24 && COUNT <= 256);
}
template <int COUNT> TW_INLINE void tw_grow_registers() { tw_shrink_registers<COUNT>(); }

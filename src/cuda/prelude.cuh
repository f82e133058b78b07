typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned uint32_t;
typedef unsigned long uint64_t;
#define TW_DEVICE __device__ __forceinline__

// tw_f16, tw_bf16, tw_f8e4m3, tw_f8e5m2: storage types; arithmetic happens in float.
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

// tw_bitcast: the same bits as another type.
template <class To, class From> TW_DEVICE To tw_bitcast(From x) {
    To y;
    memcpy(&y, &x, sizeof y);
    return y;
}

// tw_pack: two floats, each rounded to nearest even, with the first in the low bits. The 8-bit types saturate.
template <class T> TW_DEVICE uint32_t tw_pack(float low, float high);
template <> TW_DEVICE uint32_t tw_pack<tw_f16>(float low, float high) {
    uint32_t y;
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(y) : "f"(low), "f"(high));
    return y;
}
template <> TW_DEVICE uint32_t tw_pack<tw_bf16>(float low, float high) {
    uint32_t y;
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(y) : "f"(low), "f"(high));
    return y;
}
#if __CUDA_ARCH__ >= 890
template <> TW_DEVICE uint32_t tw_pack<tw_f8e4m3>(float low, float high) {
    uint16_t y;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(y) : "f"(low), "f"(high));
    return y;
}
template <> TW_DEVICE uint32_t tw_pack<tw_f8e5m2>(float low, float high) {
    uint16_t y;
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %2, %1;" : "=h"(y) : "f"(low), "f"(high));
    return y;
}
#else
template <int MANTISSA, int BIAS, int LARGEST> TW_DEVICE uint32_t tw_round_f8(float x) {
    int exponent = max(ilogbf(fminf(fabsf(x), 65536.0f)), 1 - BIAS);
    int magnitude =
        (int)rintf(ldexpf(fminf(fabsf(x), 65536.0f), MANTISSA - exponent)) + ((exponent + BIAS - 1) << MANTISSA);
    return x != x ? 0x7f : __float_as_uint(x) >> 31 << 7 | min(magnitude, LARGEST);
}
template <> TW_DEVICE uint32_t tw_pack<tw_f8e4m3>(float low, float high) {
    return tw_round_f8<3, 7, 0x7e>(low) | tw_round_f8<3, 7, 0x7e>(high) << 8;
}
template <> TW_DEVICE uint32_t tw_pack<tw_f8e5m2>(float low, float high) {
    return tw_round_f8<2, 15, 0x7b>(low) | tw_round_f8<2, 15, 0x7b>(high) << 8;
}
#endif

// tw_cast: between float and a storage type.
template <class To> TW_DEVICE To tw_cast(float x) { return {(decltype(To::bits))tw_pack<To>(x, 0.0f)}; }
template <> TW_DEVICE tw_f16 tw_cast(float x) { // ptxas joins two of these into one instruction
    tw_f16 y;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y.bits) : "f"(x));
    return y;
}
template <> TW_DEVICE tw_bf16 tw_cast(float x) {
    tw_bf16 y;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y.bits) : "f"(x));
    return y;
}
template <class To> TW_DEVICE To tw_cast(tw_f16 x) {
    float y;
    asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits));
    return y;
}
template <class To> TW_DEVICE To tw_cast(tw_bf16 x) { return __uint_as_float((uint32_t)x.bits << 16); }
template <class To> TW_DEVICE To tw_cast(tw_f8e5m2 x) { return tw_cast<float>(tw_f16{(uint16_t)(x.bits << 8)}); }
template <class To> TW_DEVICE To tw_cast(tw_f8e4m3 x) {
    uint16_t magnitude = x.bits & 0x7f;
    return tw_cast<float>(tw_f16{(uint16_t)(magnitude == 0x7f ? 0x7fff : (x.bits & 0x80) << 8 | magnitude << 7)}) *
           256.0f;
}

// tw_pair, tw_set_pair, tw_pair_add, tw_pair_sub, tw_pair_mul: two 16-bit floats in a register, the first in the low
// bits.
template <class T> TW_DEVICE uint32_t tw_pair(T low, T high) {
    uint32_t y;
    asm("mov.b32 %0, {%1, %2};" : "=r"(y) : "h"(low.bits), "h"(high.bits));
    return y;
}
template <class T> TW_DEVICE void tw_set_pair(T *to, uint32_t pair) { memcpy(to, &pair, sizeof pair); }
#define TW_PAIR(NAME)                                                                                                  \
    template <class T> TW_DEVICE uint32_t tw_pair_##NAME(uint32_t a, uint32_t b) {                                     \
        asm(#NAME ".rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));                                                        \
        return a;                                                                                                      \
    }                                                                                                                  \
    template <> TW_DEVICE uint32_t tw_pair_##NAME<tw_f16>(uint32_t a, uint32_t b) {                                    \
        asm(#NAME ".rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));                                                         \
        return a;                                                                                                      \
    }
TW_PAIR(add);
TW_PAIR(sub);
TW_PAIR(mul);

// tw_divide: a / b, for a divisor that many share. One correction of a times the reciprocal rounds as division does,
// but may be one place off if |a| or the result is under 2^-100, or the result is the largest float.
TW_DEVICE float tw_divide(float a, float b) {
#ifdef TW_APPROXIMATE
    return a / b;
#else
    float scale = fabsf(b) < 0x1p-24f ? 0x1p24f : fabsf(b) > 0x1p100f ? 0x1p-24f : 1.0f;
    a = __fmul_rn(a, scale), b = __fmul_rn(b, scale);
    float reciprocal = __frcp_rn(b), quotient = __fmul_rn(a, reciprocal), rest = fmaf(-quotient, b, a);
    float corrected = fmaf(rest, reciprocal, quotient);
    return rest != 0 && corrected == corrected ? corrected : quotient;
#endif
}

// tw_floor_div, tw_floor_mod: division that rounds down.
template <class T> TW_DEVICE T tw_floor_div(T a, T b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }
template <class T> TW_DEVICE T tw_floor_mod(T a, T b) { return a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0); }

// tw_min, tw_max, tw_abs: of a NaN and a number, the number.
template <class T> TW_DEVICE T tw_min(T a, T b) { return min(a, b); }
template <class T> TW_DEVICE T tw_max(T a, T b) { return max(a, b); }
template <class T> TW_DEVICE T tw_abs(T a) { return a < 0 ? -a : a; }
TW_DEVICE float tw_abs(float a) { return fabsf(a); }
TW_DEVICE double tw_abs(double a) { return fabs(a); }

// tw_exp, tw_exp2, tw_log, tw_log2, tw_sqrt, tw_rsqrt, tw_pow: for float and double.
template <class T> TW_DEVICE T tw_exp(T a) { return exp(a); }
template <class T> TW_DEVICE T tw_exp2(T a) { return exp2(a); }
TW_DEVICE float tw_exp2(float a) { // a subnormal result is zero
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(a));
    return a;
}
#ifdef TW_APPROXIMATE
TW_DEVICE float tw_exp(float a) { return tw_exp2(a * 1.4426950408889634f); }
#endif
template <class T> TW_DEVICE T tw_log(T a) { return log(a); }
template <class T> TW_DEVICE T tw_log2(T a) { return log2(a); }
template <class T> TW_DEVICE T tw_sqrt(T a) { return sqrt(a); }
template <class T> TW_DEVICE T tw_rsqrt(T a) { return rsqrt(a); }
template <class T> TW_DEVICE T tw_pow(T a, T b) { return pow(a, b); }

// tw_tanh, tw_sin, tw_cos, tw_erf, tw_floor, tw_ceil, tw_round, tw_trunc: for float and double.
template <class T> TW_DEVICE T tw_tanh(T a) { return tanh(a); }
template <class T> TW_DEVICE T tw_sin(T a) { return sin(a); }
template <class T> TW_DEVICE T tw_cos(T a) { return cos(a); }
template <class T> TW_DEVICE T tw_erf(T a) { return erf(a); }
template <class T> TW_DEVICE T tw_floor(T a) { return floor(a); }
template <class T> TW_DEVICE T tw_ceil(T a) { return ceil(a); }
template <class T> TW_DEVICE T tw_round(T a) { return rint(a); }
template <class T> TW_DEVICE T tw_trunc(T a) { return trunc(a); }

// tw_require: stops the launch with no message. Any call, as of printf, would make ptxas run wgmmas one at a time.
TW_DEVICE void tw_require(bool holds, const char *) {
    if (!holds)
        __trap();
}

// tw_assert: stops the launch.
TW_DEVICE void tw_assert(bool holds, const char *message) {
    if (!holds) {
        printf("assertion failed: %s\n", message);
        __trap();
    }
}

// tw_shared_memory: the block's dynamic shared memory, aligned to 1024 bytes.
TW_DEVICE uint8_t *tw_shared_memory() {
    extern __shared__ __align__(1024) uint8_t tw_shared_bytes[];
    return tw_shared_bytes;
}

// tw_shared_address: as PTX takes it.
TW_DEVICE uint32_t tw_shared_address(const void *pointer) { return (uint32_t)__cvta_generic_to_shared(pointer); }

// tw_word: the type that moves this many bytes in one access.
template <int BYTES> struct tw_word;
template <> struct tw_word<1> { typedef uint8_t type; };
template <> struct tw_word<2> { typedef uint16_t type; };
template <> struct tw_word<4> { typedef uint32_t type; };
template <> struct tw_word<8> { typedef uint2 type; };
template <> struct tw_word<16> { typedef uint4 type; };

// tw_load, tw_store: N elements between registers and memory in one aligned access of up to 16 bytes.
template <int N, class T> TW_DEVICE void tw_load(T *to, const T *from) {
    auto word = *(const typename tw_word<N * sizeof(T)>::type *)from;
    memcpy(to, &word, sizeof word);
}
template <int N, class T> TW_DEVICE void tw_store(T *to, const T *from) {
    typename tw_word<N * sizeof(T)>::type word;
    memcpy(&word, from, sizeof word);
    *(decltype(word) *)to = word;
}

// tw_load_or_clear: tw_load if it is wanted, and zeros if not.
template <int N, class T> TW_DEVICE void tw_load_or_clear(T *to, const T *from, bool is_wanted) {
    typename tw_word<N * sizeof(T)>::type word = {};
    if (is_wanted)
        word = *(const decltype(word) *)from;
    memcpy(to, &word, sizeof word);
}

// tw_narrow: rounds an even number of floats in registers to a storage type, two at a time.
template <int N, class T> TW_DEVICE void tw_narrow(T *to, const float *from) {
#pragma unroll
    for (int i = 0; i < N; i += 2) {
        uint32_t pair = tw_pack<T>(from[i], from[i + 1]);
        memcpy(to + i, &pair, 2 * sizeof(T));
    }
}

// tw_shuffle, tw_shuffle_xor: the value of another lane. The whole warp takes part.
template <class T> TW_DEVICE T tw_shuffle(T x, int lane) { return __shfl_sync(~0u, x, lane); }
template <class T> TW_DEVICE T tw_shuffle_xor(T x, int mask) { return __shfl_xor_sync(~0u, x, mask); }

// tw_atomic_add, tw_atomic_max, tw_atomic_min, tw_atomic_and, tw_atomic_or, tw_atomic_xor: each returns the old value.
// They are relaxed, in global or shared memory. What the hardware lacks is a loop of compare-and-swap.
template <class Word, class T, class F> TW_DEVICE T tw_atomic_swap(T *at, F update) {
    int shift = (uint64_t)at % sizeof(Word) * 8;
    Word *word = (Word *)((uint8_t *)at - shift / 8), mask = ~Word(0) >> 8 * (sizeof(Word) - sizeof(T)) << shift;
    for (Word seen = *(volatile Word *)word;;) {
        T old = tw_bitcast<T>(seen >> shift), wanted = update(old);
        Word bits = 0;
        memcpy(&bits, &wanted, sizeof wanted);
        Word found = atomicCAS(word, seen, (seen & ~mask) | bits << shift);
        if (found == seen)
            return old;
        seen = found;
    }
}
#define TW_ATOMIC(NAME, RESULT)                                                                                        \
    template <class T> TW_DEVICE T NAME(T *at, T x) {                                                                  \
        if constexpr (__is_class(T))                                                                                   \
            return tw_atomic_swap<uint32_t>(at, [=](T y) {                                                             \
                float a = tw_cast<float>(y), b = tw_cast<float>(x);                                                    \
                return tw_cast<T>(float(RESULT));                                                                      \
            });                                                                                                        \
        else if constexpr (sizeof(T) == 8)                                                                             \
            return tw_atomic_swap<unsigned long long>(at, [b = x](T a) { return T(RESULT); });                         \
        else                                                                                                           \
            return tw_atomic_swap<uint32_t>(at, [b = x](T a) { return T(RESULT); });                                   \
    }
TW_ATOMIC(tw_atomic_add, a + b);
TW_ATOMIC(tw_atomic_max, max(a, b));
TW_ATOMIC(tw_atomic_min, min(a, b));
TW_ATOMIC(tw_atomic_and, uint32_t(a) & uint32_t(b));
TW_ATOMIC(tw_atomic_or, uint32_t(a) | uint32_t(b));
TW_ATOMIC(tw_atomic_xor, uint32_t(a) ^ uint32_t(b));
#define TW_NATIVE_ATOMICS(T, BITS, NUMBER)                                                                             \
    TW_DEVICE T tw_atomic_add(T *at, T x) { return atomicAdd((BITS *)at, (BITS)x); }                                   \
    TW_DEVICE T tw_atomic_and(T *at, T x) { return atomicAnd((BITS *)at, (BITS)x); }                                   \
    TW_DEVICE T tw_atomic_or(T *at, T x) { return atomicOr((BITS *)at, (BITS)x); }                                     \
    TW_DEVICE T tw_atomic_xor(T *at, T x) { return atomicXor((BITS *)at, (BITS)x); }                                   \
    TW_DEVICE T tw_atomic_max(T *at, T x) { return atomicMax((NUMBER *)at, (NUMBER)x); }                               \
    TW_DEVICE T tw_atomic_min(T *at, T x) { return atomicMin((NUMBER *)at, (NUMBER)x); }
TW_NATIVE_ATOMICS(int32_t, int, int);
TW_NATIVE_ATOMICS(uint32_t, unsigned, unsigned);
TW_NATIVE_ATOMICS(int64_t, unsigned long long, long long);
TW_NATIVE_ATOMICS(uint64_t, unsigned long long, unsigned long long);
TW_DEVICE float tw_atomic_add(float *at, float x) { return atomicAdd(at, x); }
TW_DEVICE double tw_atomic_add(double *at, double x) { return atomicAdd(at, x); }
TW_DEVICE tw_f16 tw_atomic_add(tw_f16 *at, tw_f16 x) {
    asm volatile("atom.add.noftz.f16 %0, [%1], %0;" : "+h"(x.bits) : "l"(at) : "memory");
    return x;
}
#if __CUDA_ARCH__ >= 900
TW_DEVICE tw_bf16 tw_atomic_add(tw_bf16 *at, tw_bf16 x) {
    asm volatile("atom.add.noftz.bf16 %0, [%1], %0;" : "+h"(x.bits) : "l"(at) : "memory");
    return x;
}
#endif

// tw_add_vector: adds N floats, of 4 to 16 aligned bytes in all, to global memory. Each sum is atomic.
#define TW_ADD_VECTOR(T, TYPE, KIND)                                                                                   \
    template <int N> TW_DEVICE void tw_add_vector(T *to, const T *from) {                                              \
        uint32_t words[4];                                                                                             \
        memcpy(words, from, N * sizeof(T));                                                                            \
        if constexpr (N * sizeof(T) == 16)                                                                             \
            asm volatile("red.global.add" KIND ".v4." TYPE " [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(words[0]),        \
                         "r"(words[1]), "r"(words[2]), "r"(words[3])                                                   \
                         : "memory");                                                                                  \
        else if constexpr (N * sizeof(T) == 8)                                                                         \
            asm volatile("red.global.add" KIND ".v2." TYPE " [%0], {%1, %2};" ::"l"(to), "r"(words[0]), "r"(words[1])  \
                         : "memory");                                                                                  \
        else                                                                                                           \
            asm volatile("red.global.add" KIND "." TYPE " [%0], %1;" ::"l"(to), "r"(words[0]) : "memory");             \
    }
TW_ADD_VECTOR(float, "f32", "");
TW_ADD_VECTOR(tw_f16, "f16x2", ".noftz");
TW_ADD_VECTOR(tw_bf16, "bf16x2", ".noftz");

// tw_barrier: waits for the first `threads` threads of the block (id 1), or for all of them (id 0).
TW_DEVICE void tw_barrier(int id, int threads) {
    asm volatile("bar.sync %0, %1;" ::"r"(id), "r"((threads + 31) / 32 * 32) : "memory");
}

// tw_atomic_exchange, tw_atomic_compare: the second stores if the old value has the bits of `expected`.
template <class T, class Word> TW_DEVICE T tw_atomic_compare_words(T *at, T x, T expected, bool always) {
    int shift = (uint64_t)at % sizeof(Word) * 8;
    Word *word = (Word *)((uint8_t *)at - shift / 8), mask = ~Word(0) >> 8 * (sizeof(Word) - sizeof(T)) << shift;
    Word bits = 0, wanted = 0;
    memcpy(&bits, &x, sizeof x);
    memcpy(&wanted, &expected, sizeof expected);
    if constexpr (sizeof(T) == sizeof(Word))
        return tw_bitcast<T>(always ? atomicExch(word, bits) : atomicCAS(word, wanted, bits));
    else
        for (Word seen = *(volatile Word *)word, found;; seen = found) {
            bool stores = always || (seen & mask) == wanted << shift;
            found = atomicCAS(word, seen, stores ? (seen & ~mask) | bits << shift : seen);
            if (found == seen)
                return tw_bitcast<T>(seen >> shift);
        }
}
template <class T> TW_DEVICE T tw_atomic_compare(T *at, T x, T expected, bool always = false) {
    if constexpr (sizeof(T) == 8)
        return tw_atomic_compare_words<T, unsigned long long>(at, x, expected, always);
    else
        return tw_atomic_compare_words<T, unsigned>(at, x, expected, always);
}
template <class T> TW_DEVICE T tw_atomic_exchange(T *at, T x) { return tw_atomic_compare(at, x, x, true); }

// tw_release, tw_acquire: before and after an atomic at that address, they order other accesses across the device.
TW_DEVICE void tw_release(const void *) { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }
TW_DEVICE void tw_acquire(const void *) { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }

// tw_warp: the number of this warp, in a form that ptxas knows to be the same in all its lanes.
TW_DEVICE int tw_warp() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

// tw_is_leader: true in one lane of a warp, always the same. The whole warp takes part.
TW_DEVICE bool tw_is_leader() {
    int is_leader;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }" : "=r"(is_leader));
    return is_leader;
}

// tw_warp_barrier: orders the accesses of a warp's lanes.
TW_DEVICE void tw_warp_barrier() { __syncwarp(); }

// tw_cluster_barrier: waits for all the threads of the cluster that have not exited. Of their writes, it orders only
// those that initialise mbarriers.
TW_DEVICE void tw_cluster_barrier() {
    asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::
                     : "memory");
}

// tw_take_turn, tw_pass_turn: each warp group waits at its own barrier, and arrives at the next one's.
TW_DEVICE void tw_take_turn(int group) { asm volatile("bar.sync %0, 256;" ::"r"(2 + group) : "memory"); }
TW_DEVICE void tw_pass_turn(int next) { asm volatile("bar.arrive %0, 256;" ::"r"(2 + next) : "memory"); }

// tw_async_fence: makes this thread's earlier writes to shared memory visible to TMA and wgmma.
TW_DEVICE void tw_async_fence() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// tw_async_copy, tw_async_commit, tw_async_await: cp.async of 4, 8 or 16 bytes; zeros, and no read, if not `valid`.
template <int BYTES> TW_DEVICE void tw_async_copy(void *to, const void *from, bool valid) {
    if constexpr (BYTES == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(tw_shared_address(to)), "l"(from),
                     "r"(valid ? 16 : 0)
                     : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(tw_shared_address(to)), "l"(from),
                     "n"(BYTES), "r"(valid ? BYTES : 0)
                     : "memory");
}
TW_DEVICE void tw_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING> TW_DEVICE void tw_async_await() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// tw_event_init, tw_event_arrive, tw_event_expect, tw_event_wait: mbarriers.
TW_DEVICE void tw_event_init(uint64_t *event, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(tw_shared_address(event)), "r"(arrivals) : "memory");
}
// One arrival for the whole warp, once all its lanes are here.
TW_DEVICE void tw_event_arrive(uint64_t *event) {
    __syncwarp();
    if (threadIdx.x % 32 == 0)
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(tw_shared_address(event)) : "memory");
}
// One thread's arrival, which also makes the phase wait for this many bytes of TMA loads.
TW_DEVICE void tw_event_expect(uint64_t *event, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(tw_shared_address(event)), "r"(bytes)
                 : "memory");
}
// Returns once the current phase's parity differs from `phase`; so on a fresh event, phase 1 returns at once.
TW_DEVICE void tw_event_wait(uint64_t *event, int phase) {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }" ::"r"(
            tw_shared_address(event)),
        "r"(phase)
        : "memory");
}

// tw_event_arrive_in_pair: tw_event_arrive in both blocks of a cluster.
TW_DEVICE void tw_event_arrive_in_pair(uint64_t *event) {
    __syncwarp();
    if (threadIdx.x % 32 < 2)
        asm volatile(
            "{ .reg .b32 at; mapa.shared::cluster.u32 at, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [at]; }" ::"r"(
                tw_shared_address(event)),
            "r"(threadIdx.x % 32)
            : "memory");
}

// tw_tensor_map: a TMA descriptor.
struct __align__(64) tw_tensor_map {
    uint64_t opaque[16];
};

// TW_FOR_RANK: one asm statement, whose last operands are as many coordinates as there are in `at`.
#define TW_ASM_OF_RANK(RANK, BEFORE, BETWEEN, LIST, AFTER, ...)                                                        \
    if constexpr (sizeof...(at) == RANK)                                                                               \
    asm volatile(BEFORE "." #RANK "d." BETWEEN ", {" LIST "}]" AFTER ";" ::__VA_ARGS__, "r"(all[0]), "r"(all[1]),      \
                 "r"(all[2]), "r"(all[3]), "r"(all[4])                                                                 \
                 : "memory")
#define TW_FOR_RANK(BEFORE, BETWEEN, AFTER, ...)                                                                       \
    {                                                                                                                  \
        int all[5] = {(int)at...};                                                                                     \
        TW_ASM_OF_RANK(1, BEFORE, BETWEEN, "%3", AFTER, __VA_ARGS__);                                                  \
        TW_ASM_OF_RANK(2, BEFORE, BETWEEN, "%3, %4", AFTER, __VA_ARGS__);                                              \
        TW_ASM_OF_RANK(3, BEFORE, BETWEEN, "%3, %4, %5", AFTER, __VA_ARGS__);                                          \
        TW_ASM_OF_RANK(4, BEFORE, BETWEEN, "%3, %4, %5, %6", AFTER, __VA_ARGS__);                                      \
        TW_ASM_OF_RANK(5, BEFORE, BETWEEN, "%3, %4, %5, %6, %7", AFTER, __VA_ARGS__);                                  \
    }

// tw_bulk_load: one box by TMA, to this block or to both of its cluster. Coordinates run from the innermost axis
// outward.
template <bool TO_PAIR = false, class... Coordinates>
TW_DEVICE void tw_bulk_load(void *to, const tw_tensor_map &map, uint64_t *event, Coordinates... at) {
    if constexpr (TO_PAIR)
        TW_FOR_RANK("cp.async.bulk.tensor",
                    "shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1", ", [%2], 3",
                    "r"(tw_shared_address(to)), "l"(&map), "r"(tw_shared_address(event)))
    else
        TW_FOR_RANK("cp.async.bulk.tensor", "shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1", ", [%2]",
                    "r"(tw_shared_address(to)), "l"(&map), "r"(tw_shared_address(event)))
}

// tw_bulk_store, tw_bulk_commit, tw_bulk_await: one box by TMA, stored or added atomically. The await is for the reads
// of shared memory only.
template <bool ADDS = false, class... Coordinates>
TW_DEVICE void tw_bulk_store(const tw_tensor_map &map, const void *from, Coordinates... at) {
    if constexpr (ADDS)
        TW_FOR_RANK("cp.reduce.async.bulk.tensor", "global.shared::cta.add.bulk_group [%1", ", [%0]",
                    "r"(tw_shared_address(from)), "l"(&map), "n"(0))
    else
        TW_FOR_RANK("cp.async.bulk.tensor", "global.shared::cta.bulk_group [%1", ", [%0]", "r"(tw_shared_address(from)),
                    "l"(&map), "n"(0))
}
TW_DEVICE void tw_bulk_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }
template <int PENDING> TW_DEVICE void tw_bulk_await() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

// tw_load_matrices: ldmatrix of 2 or 4 matrices of 8 x 8 16-bit elements. Lane l points at row l % 8 of matrix l / 8.
template <int COUNT, bool TRANSPOSE, class T> TW_DEVICE void tw_load_matrices(T *to, const T *row) {
    uint32_t r[4], at = tw_shared_address(row);
    if constexpr (COUNT == 4 && TRANSPOSE)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                     : "r"(at)
                     : "memory");
    else if constexpr (COUNT == 4)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                     : "r"(at)
                     : "memory");
    else if constexpr (TRANSPOSE)
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                     : "=r"(r[0]), "=r"(r[1])
                     : "r"(at)
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                     : "=r"(r[0]), "=r"(r[1])
                     : "r"(at)
                     : "memory");
    memcpy(to, r, 4 * COUNT);
}

// tw_store_matrices: stmatrix of 4 such matrices.
template <bool TRANSPOSE, class T> TW_DEVICE void tw_store_matrices(T *row, const T *from) {
    uint32_t r[4], at = tw_shared_address(row);
    memcpy(r, from, sizeof r);
    if constexpr (TRANSPOSE)
        asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(at), "r"(r[0]),
                     "r"(r[1]), "r"(r[2]), "r"(r[3])
                     : "memory");
    else
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(at), "r"(r[0]), "r"(r[1]),
                     "r"(r[2]), "r"(r[3])
                     : "memory");
}

// tw_mma: mma.sync of 16 x 8, and 32 bytes deep. c[4] += a b, of 4 and of 2 registers. A float counts as TF32.
#define TW_MMA(C, A, B, TYPES, IN_OUT)                                                                                 \
    TW_DEVICE void tw_mma(C *c, const A *a, const B *b) {                                                              \
        uint32_t x[4], y[2];                                                                                           \
        memcpy(x, a, sizeof x);                                                                                        \
        memcpy(y, b, sizeof y);                                                                                        \
        asm("mma.sync.aligned.m16n8" TYPES " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"          \
            : IN_OUT(c[0]), IN_OUT(c[1]), IN_OUT(c[2]), IN_OUT(c[3])                                                   \
            : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));                                       \
    }
TW_MMA(float, tw_f16, tw_f16, "k16.row.col.f32.f16.f16.f32", "+f");
TW_MMA(float, tw_bf16, tw_bf16, "k16.row.col.f32.bf16.bf16.f32", "+f");
TW_MMA(float, float, float, "k8.row.col.f32.tf32.tf32.f32", "+f");
TW_MMA(int32_t, int8_t, int8_t, "k32.row.col.s32.s8.s8.s32", "+r");
TW_MMA(int32_t, int8_t, uint8_t, "k32.row.col.s32.s8.u8.s32", "+r");
TW_MMA(int32_t, uint8_t, int8_t, "k32.row.col.s32.u8.s8.s32", "+r");
TW_MMA(int32_t, uint8_t, uint8_t, "k32.row.col.s32.u8.u8.s32", "+r");

// tw_wgmma, tw_wgmma_begin, tw_wgmma_commit, tw_wgmma_await, tw_matrix, tw_pin: wgmma of 64 x N, and 32 bytes deep.
// c[N / 2] = (keep ? c : 0) + a b, where a is a descriptor or 4 registers. A_MN and B_MN say that an operand's rows in
// shared memory run along M or N rather than K. Each shape in use is defined after this prelude.
template <int N, class A, int A_MN, int B_MN, class B = A, class C>
TW_DEVICE void tw_wgmma(C *c, uint64_t a, uint64_t b, bool keep);
template <int N, class A, int A_MN, int B_MN, class B = A, class C>
TW_DEVICE void tw_wgmma(C *c, const A *a, uint64_t b, bool keep);
TW_DEVICE void tw_wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
TW_DEVICE void tw_wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> TW_DEVICE void tw_wgmma_await() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}
// The descriptor of a matrix that starts `bytes` after `tile`, with PTX's leading and stride offsets in bytes.
template <int SWIZZLE_BYTES, int LEADING, int STRIDE> TW_DEVICE uint64_t tw_matrix(const void *tile, int bytes) {
    uint32_t low = ((tw_shared_address(tile) & 0x3ffff) >> 4 | LEADING >> 4 << 16) + (bytes >> 4);
    asm volatile("" : "+r"(low)); // or those of every instruction would be worked out before the loop, and kept
    return low | (uint64_t)(STRIDE >> 4) << 32 |
           (uint64_t)(SWIZZLE_BYTES == 128  ? 1
                      : SWIZZLE_BYTES == 64 ? 2
                      : SWIZZLE_BYTES == 32 ? 3
                                            : 0)
               << 62;
}
// The descriptor of the matrix that lies this many bytes on.
TW_DEVICE uint64_t tw_advance(uint64_t matrix, int bytes) {
    return matrix >> 32 << 32 | (uint32_t)matrix + (bytes >> 4);
}
// Stops the C++ compiler from moving uses of N registers across a begin or an await. It emits no instruction.
template <int N> TW_DEVICE void tw_pin(float *c) {
#pragma unroll
    for (int i = 0; i < N; i++)
        asm volatile("" : "+f"(c[i])::"memory");
}
template <int N, class T> TW_DEVICE void tw_pin(T *a) {
#pragma unroll
    for (int i = 0; i < N; i += 4 / sizeof(T)) {
        uint32_t word;
        memcpy(&word, a + i, 4);
        asm volatile("" : "+r"(word)::"memory");
        memcpy(a + i, &word, 4);
    }
}

// tw_keep_order: ptxas moves nothing across this, which only counts an event for profilers. It would otherwise put an
// await ahead of the work that was to run meanwhile.
TW_DEVICE void tw_keep_order() { asm volatile("pmevent 0;" ::: "memory"); }

// tw_shrink_registers, tw_grow_registers: setmaxnreg, for a whole warp group.
template <int COUNT> TW_DEVICE void tw_shrink_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}
template <int COUNT> TW_DEVICE void tw_grow_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

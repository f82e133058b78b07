// The host version of the 950's SIMT API. A kernel pays for it only if it includes one of the vendor's simt_api
// headers.
#pragma once
#define __SIMT_DEVICE_FUNCTIONS_DECL__

TW_INLINE uint32_t tw_thread(int which) { return (uint32_t)tw_sim_ask(TW_ASCEND_THREAD, which); }
#define threadIdx (dim3(tw_thread(0), tw_thread(1), tw_thread(2)))
#define blockDim (dim3(tw_thread(3), tw_thread(4), tw_thread(5)))
#define blockIdx (dim3(tw_thread(6), 0, 0))
#define gridDim (dim3(tw_thread(7)))
constexpr int32_t warpSize = 32;
TW_INLINE int32_t laneid() { return tw_thread(8); }

// ---- Threads together ----

TW_INLINE void asc_syncthreads() { tw_call(TW_ASCEND_BARRIER); }
// One thread runs at a time, so there is nothing for these to do. Neither orders one thread after another.
TW_INLINE void asc_threadfence() {}
TW_INLINE void asc_threadfence_block() {}

template <tw_exchange KIND, class T> TW_INLINE T tw_in_warp(T value, int64_t argument = 0, int32_t width = warpSize) {
    return tw_sim_from_bits<T>(tw_call(TW_ASCEND_EXCHANGE, KIND, tw_sim_dtype<T>, tw_sim_bits(value), argument, width));
}
#define asc_shfl(...) tw_in_warp<TW_FROM_LANE>(__VA_ARGS__)
#define asc_shfl_up(...) tw_in_warp<TW_FROM_BELOW>(__VA_ARGS__)
#define asc_shfl_down(...) tw_in_warp<TW_FROM_ABOVE>(__VA_ARGS__)
#define asc_shfl_xor(...) tw_in_warp<TW_FROM_XOR>(__VA_ARGS__)
TW_INLINE uint32_t asc_ballot(int32_t holds) { return tw_in_warp<TW_BALLOT>(uint32_t(holds != 0)); }
TW_INLINE uint32_t asc_activemask() { return asc_ballot(true); }
TW_INLINE int32_t asc_any(int32_t holds) { return asc_ballot(holds) != 0; }
TW_INLINE int32_t asc_all(int32_t holds) { return asc_ballot(!holds) == 0; }

// Two of these names are also those of calls on registers, which take more arguments.
template <tw_exchange KIND> struct tw_either {
    tw_on_registers on_registers;
    template <class T> TW_INLINE T operator()(T value) const { return tw_in_warp<KIND>(value); }
    template <class... Types> TW_INLINE void operator()(const Types &...arguments) const { on_registers(arguments...); }
};
constexpr tw_either<TW_WARP_MAX> tw_reduce_max = {asc_reduce_max};
constexpr tw_either<TW_WARP_MIN> tw_reduce_min = {asc_reduce_min};
#undef asc_reduce_max
#undef asc_reduce_min
#define asc_reduce_max tw_reduce_max
#define asc_reduce_min tw_reduce_min
#define asc_reduce_add(...) tw_in_warp<TW_WARP_SUM>(__VA_ARGS__)

template <class T> TW_INLINE T asc_ldcg(const T *at) { return *at; }
template <class T> TW_INLINE T asc_ldca(const T *at) { return *at; }
template <class T> TW_INLINE void asc_stcg(T *at, typename tw_same<T>::type value) { *at = value; }
template <class T> TW_INLINE void asc_stwt(T *at, typename tw_same<T>::type value) { *at = value; }

// ---- Short vectors ----

template <class T> struct alignas(2 * sizeof(T)) tw_two { T x, y; };
template <class T> struct alignas(4 * sizeof(T)) tw_four { T x, y, z, w; };
#define TW_OPERATOR(op)                                                                                                \
    template <class T> TW_INLINE tw_two<T> operator op(tw_two<T> a, tw_two<T> b) {                                     \
        return {T(a.x op b.x), T(a.y op b.y)};                                                                         \
    }                                                                                                                  \
    template <class T> TW_INLINE tw_four<T> operator op(tw_four<T> a, tw_four<T> b) {                                  \
        return {T(a.x op b.x), T(a.y op b.y), T(a.z op b.z), T(a.w op b.w)};                                           \
    }
TW_OPERATOR(+)
TW_OPERATOR(-)
TW_OPERATOR(*)
TW_OPERATOR(/)
#define TW_VECTORS(name, T)                                                                                            \
    typedef tw_two<T> name##2;                                                                                         \
    typedef tw_four<T> name##4;                                                                                        \
    TW_INLINE name##2 make_##name##2(T x, T y) { return {x, y}; }                                                      \
    TW_INLINE name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
TW_VECTORS(char, int8_t)
TW_VECTORS(uchar, uint8_t)
TW_VECTORS(short, int16_t)
TW_VECTORS(ushort, uint16_t)
TW_VECTORS(int, int32_t)
TW_VECTORS(uint, uint32_t)
TW_VECTORS(longlong, int64_t)
TW_VECTORS(ulonglong, uint64_t)
TW_VECTORS(float, float)
typedef tw_two<half> half2;
typedef tw_two<bfloat16_t> bfloat16x2_t;
TW_INLINE half2 make_half2(half x, half y) { return {x, y}; }
TW_INLINE bfloat16x2_t make_bfloat162(bfloat16_t x, bfloat16_t y) { return {x, y}; }

// ---- Arithmetic ----

#define TW_FAST(name)                                                                                                  \
    TW_INLINE float name##f(float x) { return __builtin_##name##f(x); }
#define TW_SLOW(name, ...)                                                                                             \
    TW_INLINE float name##f(float x) { return tw_call(TW_ASCEND_SLOW_MATH), __VA_ARGS__; }                             \
    template <class T> TW_INLINE T h##name(T x) { return name##f(x); }
#define TW_LIBRARY(name) TW_SLOW(name, __builtin_##name##f(x))
TW_FAST(fabs)
TW_FAST(floor)
TW_FAST(ceil)
TW_FAST(trunc)
TW_FAST(round)
TW_FAST(rint)
TW_FAST(nearbyint)
TW_LIBRARY(exp)
TW_LIBRARY(exp2)
TW_LIBRARY(expm1)
TW_LIBRARY(log)
TW_LIBRARY(log2)
TW_LIBRARY(log10)
TW_LIBRARY(log1p)
TW_LIBRARY(sqrt)
TW_LIBRARY(sin)
TW_LIBRARY(cos)
TW_LIBRARY(tan)
TW_LIBRARY(tanh)
TW_LIBRARY(atan)
TW_LIBRARY(erf)
TW_SLOW(rsqrt, 1 / __builtin_sqrtf(x))
TW_INLINE float powf(float x, float y) { return tw_call(TW_ASCEND_SLOW_MATH), __builtin_powf(x, y); }
TW_INLINE float fmodf(float x, float y) { return tw_call(TW_ASCEND_SLOW_MATH), __builtin_fmodf(x, y); }
TW_INLINE float fmaxf(float x, float y) { return __builtin_fmaxf(x, y); }
TW_INLINE float fminf(float x, float y) { return __builtin_fminf(x, y); }
TW_INLINE float copysignf(float x, float y) { return __builtin_copysignf(x, y); }
TW_INLINE float fmaf(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
TW_INLINE bool isnan(float x) { return __builtin_isnan(x); }
TW_INLINE bool isinf(float x) { return __builtin_isinf(x); }
TW_INLINE bool isfinite(float x) { return __builtin_isfinite(x); }
template <class T> TW_INLINE T max(T a, T b) { return a < b || a != a ? b : a; }
template <class T> TW_INLINE T min(T a, T b) { return b < a || a != a ? b : a; }
template <class T> TW_INLINE T __hmax(T a, T b) { return max(a, b); }
template <class T> TW_INLINE T __hmin(T a, T b) { return min(a, b); }
template <class T> TW_INLINE T __habs(T a) { return fabsf(a); }

TW_INLINE int32_t __popc(uint32_t x) { return __builtin_popcount(x); }
TW_INLINE int32_t __clz(int32_t x) { return x ? __builtin_clz(x) : 32; }
TW_INLINE int32_t __ffs(int32_t x) { return __builtin_ffs(x); }
TW_INLINE int32_t __mulhi(int32_t a, int32_t b) { return (int64_t)a * b >> 32; }
TW_INLINE uint32_t __umulhi(uint32_t a, uint32_t b) { return (uint64_t)a * b >> 32; }
TW_INLINE float __int_as_float(int32_t x) { return tw_sim_from_bits<float>(x); }
TW_INLINE float __uint_as_float(uint32_t x) { return tw_sim_from_bits<float>(x); }
TW_INLINE int32_t __float_as_int(float x) { return tw_sim_bits(x); }
TW_INLINE uint32_t __float_as_uint(float x) { return tw_sim_bits(x); }
TW_INLINE half __float2half(float x) { return x; }
TW_INLINE half __float2half_rn(float x) { return x; }
TW_INLINE float __half2float(half x) { return x; }
TW_INLINE bfloat16_t __float2bfloat16(float x) { return x; }
TW_INLINE bfloat16_t __float2bfloat16_rn(float x) { return x; }
TW_INLINE float __bfloat162float(bfloat16_t x) { return x; }
TW_INLINE half2 __float22half2_rn(float2 v) { return {v.x, v.y}; }
TW_INLINE float2 __half22float2(half2 v) { return {v.x, v.y}; }
TW_INLINE bfloat16x2_t __float22bfloat162_rn(float2 v) { return {v.x, v.y}; }
TW_INLINE float2 __bfloat1622float2(bfloat16x2_t v) { return {v.x, v.y}; }

typedef tw_two<fp8_e4m3fn_t> float8_e4m3x2_t;
typedef tw_two<fp8_e5m2_t> float8_e5m2x2_t;
typedef uint16_t __asc_fp8x2_storage_t;
enum __asc_saturation_t { __ASC_NOSAT, __ASC_SATFINITE };
enum __asc_fp8_interpretation_t { __ASC_E4M3, __ASC_E5M2 };
TW_INLINE float2 __e4m3x22float2(float8_e4m3x2_t v) { return {v.x, v.y}; }
TW_INLINE float2 __e5m2x22float2(float8_e5m2x2_t v) { return {v.x, v.y}; }
// One past the largest number is infinity, or NaN in the type that has none.
TW_INLINE uint32_t tw_to_fp8(float x, __asc_saturation_t saturates, __asc_fp8_interpretation_t type) {
    bool overflows = type == __ASC_E4M3 ? fabsf(x) > 464 : fabsf(x) >= 61440;
    return tw_sim_narrow(type == __ASC_E4M3 ? TW_SIM_F8E4M3 : TW_SIM_F8E5M2, x) + (overflows && !saturates);
}
TW_INLINE uint16_t __asc_cvt_float2_to_fp8x2(float2 v, __asc_saturation_t saturates, __asc_fp8_interpretation_t type) {
    return tw_to_fp8(v.x, saturates, type) | tw_to_fp8(v.y, saturates, type) << 8;
}

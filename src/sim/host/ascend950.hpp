// What the 950 adds to ascend.hpp: more types, registers, vector functions, and accesses that pass the scalar cache.
#pragma once
#define __NPU_ARCH__ 3510
#include "ascend.hpp"

#define __fbuf__
#define __simd_vf__
#define __simd_callee__
#define __simt_callee__
#define __simt_vf__
#define __launch_bounds__(...)

// ---- Types ----

template <int DTYPE> struct tw_byte { uint8_t bits; };
template <int DTYPE> constexpr int tw_sim_dtype<tw_byte<DTYPE>> = DTYPE;
typedef tw_narrow_float<TW_SIM_F8E4M3, uint8_t> fp8_e4m3fn_t, float8_e4m3_t;
typedef tw_narrow_float<TW_SIM_F8E5M2, uint8_t> fp8_e5m2_t, float8_e5m2_t;
typedef tw_byte<TW_SIM_E8M0> fp8_e8m0_t, float8_e8m0_t;
typedef tw_byte<TW_SIM_F4E2M1> fp4x2_e2m1_t, float4_e2m1x2_t;
typedef tw_byte<TW_SIM_F4E1M2> fp4x2_e1m2_t, float4_e1m2x2_t;
typedef tw_byte<TW_SIM_I4> int4b_t, int4x2_t;
typedef tw_byte<TW_SIM_HIF8> hifloat8_t;

enum class asc_load_l2_cache_mode : uint8_t {
    NORMAL_FIRST_VICTIM,
    NORMAL_LAST_VICTIM,
    NORMAL_PERSISTENT,
    NOTALLOC_KEEP = 4,
    NOTALLOC_CLEAN,
    NOTALLOC_DROP
};
enum class asc_store_l2_cache_mode : uint8_t {
    NORMAL_FIRST_VICTIM,
    NORMAL_LAST_VICTIM,
    NORMAL_PERSISTENT,
    NOTALLOC_CLEAN = 4
};
enum class asc_dual_dst_mode : uint8_t { DUAL_DST_DISABLE, DUAL_DST_SPLIT_M, DUAL_DST_SPLIT_N };
enum class asc_unit_flag_mode : uint8_t { DISABLE, ENABLE_KEEP = 2, ENABLE_UPDATE };
enum class asc_relu_pre_mode : uint8_t { NONE, NORMAL, SCALAR, VECTOR };
enum class asc_hf32_round_mode : uint8_t { NEAREST_AWAY, NEAREST_EVEN, NEAREST_ZERO = NEAREST_AWAY };
enum ascMutexExecuteMode { ASC_LOCK_BLOCK, ASC_LOCK_NON_BLOCK };
enum QuantMode_post { NoConv };
typedef QuantMode_t asc_quant_mode;

union asc_ndim_pad_count_config {
    uint64_t config = 0;
    struct {
        uint8_t loop1_lp_count, loop1_rp_count, loop2_lp_count, loop2_rp_count;
        uint8_t loop3_lp_count, loop3_rp_count, loop4_lp_count, loop4_rp_count;
    };
};
template <> inline constexpr int tw_sim_dtype<asc_ndim_pad_count_config> = TW_SIM_U64;

// ---- Registers. They live in the kernel's variables, and only the engine looks inside ----

template <int DTYPE> struct tw_vector {
    int64_t words[TW_REGISTER_WORDS];
    TW_INLINE tw_vector() { words[0] = 0; }
};
template <int DTYPE> constexpr uint8_t tw_type_code<tw_vector<DTYPE>> = TW_ASCEND_REGISTER | DTYPE;
template <int DTYPE> TW_INLINE int64_t tw_operand(const tw_vector<DTYPE> &value) { return (int64_t)&value; }

typedef tw_vector<TW_SIM_BOOL> vector_bool;
typedef tw_vector<TW_SIM_I8> vector_int8_t, vector_s8;
typedef tw_vector<TW_SIM_I16> vector_int16_t, vector_s16;
typedef tw_vector<TW_SIM_I32> vector_int32_t, vector_s32;
typedef tw_vector<TW_SIM_I64> vector_int64_t, vector_s64;
typedef tw_vector<TW_SIM_U8> vector_uint8_t, vector_u8;
typedef tw_vector<TW_SIM_U16> vector_uint16_t, vector_u16;
typedef tw_vector<TW_SIM_U32> vector_uint32_t, vector_u32;
typedef tw_vector<TW_SIM_U64> vector_uint64_t, vector_u64;
typedef tw_vector<TW_SIM_F16> vector_half, vector_f16;
typedef tw_vector<TW_SIM_BF16> vector_bfloat16_t, vector_bf16;
typedef tw_vector<TW_SIM_F32> vector_float, vector_f32;
typedef tw_vector<TW_SIM_F8E4M3> vector_fp8_e4m3fn_t, vector_f8e4m3;
typedef tw_vector<TW_SIM_F8E5M2> vector_fp8_e5m2_t, vector_f8e5m2;
typedef tw_vector<TW_SIM_E8M0> vector_fp8_e8m0_t, vector_f8e8m0;
typedef tw_vector<TW_SIM_F4E2M1> vector_fp4x2_e2m1_t, vector_f4e2m1x2;
typedef tw_vector<TW_SIM_F4E1M2> vector_fp4x2_e1m2_t, vector_f4e1m2x2;
typedef tw_vector<TW_SIM_I4> vector_int4x2_t, vector_s4x2;
typedef tw_vector<TW_SIM_HIF8> vector_hifloat8_t, vector_hif8;
typedef tw_vector<TW_SIM_OTHER> vector_load_unalign, vector_store_unalign, vector_align;

struct tw_on_registers {
    int call;
    template <class... Types> TW_INLINE int64_t operator()(const Types &...arguments) const {
        return tw_sim_call(TW_ASCEND_REGISTER_CALL, sizeof...(Types) + 3, (int64_t)call, (int64_t)sizeof...(Types),
                           (int64_t)tw_type_codes<Types...>, tw_operand(arguments)...);
    }
    template <class T, size_t N, class... Rest> TW_INLINE int64_t operator()(T (&array)[N], const Rest &...rest) const {
        return (*this)(+array, rest...);
    }
    template <class V, class T, size_t N, class... Rest>
    TW_INLINE int64_t operator()(const V &first, T (&array)[N], const Rest &...rest) const {
        return (*this)(first, +array, rest...);
    }
};

// The engine says by how many bytes the pointer moves on.
struct tw_post_update {
    int call;
    template <class T> static TW_INLINE void advance(T *&pointer, int64_t bytes) {
        pointer = (T *)((char *)pointer + bytes);
    }
    template <class T> static TW_INLINE void advance(const T &, int64_t) {}
    template <class... Types> TW_INLINE void operator()(Types &&...arguments) const {
        int64_t bytes = tw_on_registers{call}(arguments...);
        (advance(arguments, bytes), ...);
    }
};

constexpr int64_t asc_get_vf_len() { return 256; }

#define TW_MASKS(bits)                                                                                                 \
    TW_INLINE vector_bool asc_create_mask_b##bits(tw_mask_pattern pattern) {                                           \
        vector_bool mask;                                                                                              \
        tw_pattern_mask(mask, bits / 8, pattern);                                                                      \
        return mask;                                                                                                   \
    }                                                                                                                  \
    TW_INLINE vector_bool asc_update_mask_b##bits(uint32_t &count) {                                                   \
        vector_bool mask;                                                                                              \
        count = tw_count_mask(mask, bits / 8, count);                                                                  \
        return mask;                                                                                                   \
    }
TW_MASKS(8)
TW_MASKS(16)
TW_MASKS(32)

struct addr_reg {
    int64_t bytes;
};
template <> inline constexpr int tw_sim_dtype<addr_reg> = TW_SIM_ADDRESS_REGISTER;

#ifdef TW_SIM_FOLLOWS_LOOPS // an address register is strides times the counters of the loops around it
struct tw_loops {
    int64_t counters[4]; // the innermost first
    constexpr tw_loops inner() const { return {{-1, counters[0], counters[1], counters[2]}}; }
    constexpr tw_loops next() { return counters[0]++, *this; }
    template <class... Strides> addr_reg offset(int64_t size, Strides... strides) const {
        int64_t sum = 0, level = sizeof...(strides);
        ((sum += counters[--level] * strides), ...);
        return {sum * size};
    }
};
constexpr tw_loops tw_enclosing = {};
#undef for
// clang-format off
#define for(...) if (tw_loops tw_this = tw_enclosing.inner(); false) {} else \
    for (__VA_ARGS__) if (const tw_loops tw_enclosing = tw_this.next(); TW_SIM_STEP, false) {} else
// clang-format on
#define asc_update_addr_reg_b8(...) tw_enclosing.offset(1, __VA_ARGS__)
#define asc_update_addr_reg_b16(...) tw_enclosing.offset(2, __VA_ARGS__)
#define asc_update_addr_reg_b32(...) tw_enclosing.offset(4, __VA_ARGS__)
#endif

// ---- Vector functions. Each runs later, on the V pipe, from a copy of its closure ----

template <class Closure> void tw_run_closure(void *closure) { (*(Closure *)closure)(); }

// The engine puts the body of each __simd_vf__ function in a closure, and passes that to this.
template <class Closure> TW_INLINE void tw_vector_function(Closure closure) {
    tw_simd_function((int64_t)tw_run_closure<Closure>, (int64_t)&closure, sizeof closure);
}

struct dim3 {
    uint32_t x, y, z;
    constexpr dim3(uint32_t x = 1, uint32_t y = 1, uint32_t z = 1) : x(x), y(y), z(z) {}
};
namespace cce {
using ::dim3;
}

template <auto function, class... Types> TW_INLINE void asc_vf_call(dim3 threads, Types... arguments) {
    auto closure = [=] { function(arguments...); };
    tw_simt_function((int64_t)tw_run_closure<decltype(closure)>, (int64_t)&closure, sizeof closure, threads.x,
                     threads.y, threads.z);
}

// ---- Past the scalar cache, from scalar code or from a thread ----

template <class T> struct tw_same { typedef T type; };
template <tw_update UPDATE, class T> TW_INLINE T tw_direct(const volatile T *at, T value = {}, T expected = {}) {
    static_assert(tw_sim_dtype<T> < TW_SIM_OTHER, "the simulator does not model atomics on this type");
    return tw_sim_from_bits<T>(
        tw_call(TW_ASCEND_DIRECT, at, tw_sim_dtype<T>, UPDATE, tw_sim_bits(value), tw_sim_bits(expected)));
}
#define TW_DIRECT(name, update)                                                                                        \
    template <class T> TW_INLINE T asc_##name(volatile T *at, typename tw_same<T>::type value) {                       \
        return tw_direct<TW_UPDATE_##update>(at, value);                                                               \
    }
TW_DIRECT(store_dev, STORE)
TW_DIRECT(atomic_exch, EXCH)
TW_DIRECT(atomic_add, ADD)
TW_DIRECT(atomic_sub, SUB)
TW_DIRECT(atomic_max, MAX)
TW_DIRECT(atomic_min, MIN)
TW_DIRECT(atomic_and, AND)
TW_DIRECT(atomic_or, OR)
TW_DIRECT(atomic_xor, XOR)
TW_DIRECT(atomic_inc, INC)
TW_DIRECT(atomic_dec, DEC)
template <class T> TW_INLINE T asc_load_dev(const volatile T *at) { return tw_direct<TW_UPDATE_LOAD>(at); }
template <class T>
TW_INLINE T asc_atomic_cas(volatile T *at, typename tw_same<T>::type expected, typename tw_same<T>::type value) {
    return tw_direct<TW_UPDATE_CAS>(at, value, expected);
}

// The host version of the vendor's C API. It knows no function of that API: calls.hpp, which the engine writes from
// its table, makes each name a tw_asc, and the engine checks the types and the ranges of the arguments.
#pragma once
#define TW_SIM_COUNTS_ITERATIONS
#include "ascend_abi.hpp"
#include "common.hpp"

#ifndef __NPU_ARCH__
#define __NPU_ARCH__ 2201
#endif
#define __global__
#define __aicore__
#define __gm__
#define __ubuf__
#define __cbuf__
#define __ca__
#define __cb__
#define __cc__
#define __schedmode__(mode)
#define ASC_IS_AIC (tw_sim_ask(TW_ASCEND_IS_CUBE, 0))
#define ASC_IS_AIV (!ASC_IS_AIC)

// What a failed assert says: its message less the last newline, or else its condition.
struct tw_complaint {
    char text[512];
    explicit tw_complaint(const char *condition) : tw_complaint(condition, "%s", condition) {}
    template <class... Types>
    __attribute__((no_sanitize("thread"), noinline)) tw_complaint(const char *, const char *format, Types... values) {
        int length = __builtin_snprintf(text, sizeof text, format, +values...);
        if (length > 0 && length < (int)sizeof text && text[length - 1] == '\n')
            text[length - 1] = 0;
    }
    const char *said() const { return text; }
};
#define ascendc_assert(holds, ...)                                                                                     \
    ((holds) ? (void)0 : (void)tw_call(TW_SIM_FAIL, "assertion failed: ", tw_complaint(#holds, ##__VA_ARGS__).said()))

// The engine rewrites `__ubuf__ float x[64];` and its kin to this.
#define TW_LOCAL_ARRAY(memory, name, shape, ...)                                                                       \
    __VA_ARGS__(&name)                                                                                                 \
    shape = *(__VA_ARGS__(*) shape)tw_call(TW_ASCEND_ARRAY, #memory, sizeof(__VA_ARGS__ shape), #name)

#define __cube__ __attribute__((section("tw_cube")))
#define __vector__ __attribute__((section("tw_vector")))
#define __mix__(cubes, vectors) __attribute__((section("tw_mix" #cubes #vectors)))
#define TW_EACH_KIND(f) f(cube, 1, 0) f(vector, 0, 1) f(mix10, 1, 0) f(mix01, 0, 1) f(mix11, 1, 1) f(mix12, 1, 2)
#define TW_DECLARE_KIND(name, ...) extern __attribute__((weak)) const char __start_tw_##name[], __stop_tw_##name[];
#define TW_DESCRIBE_KIND(name, ...) {__start_tw_##name, __stop_tw_##name, __VA_ARGS__},
extern "C" {
TW_EACH_KIND(TW_DECLARE_KIND)
__attribute__((visibility("default")))
tw_kernel_kind tw_kernel_kinds[TW_KERNEL_KIND_COUNT] = {TW_EACH_KIND(TW_DESCRIBE_KIND)};
}

template <int DTYPE, class Bits = uint16_t> struct tw_narrow_float {
    Bits bits;
    tw_narrow_float() = default;
    template <class T> TW_INLINE tw_narrow_float(T value) : bits(tw_sim_narrow(DTYPE, (float)value)) {}
    TW_INLINE operator float() const { return tw_sim_widen(DTYPE, bits); }
    TW_INLINE tw_narrow_float &operator+=(float other) { return *this = *this + other; }
    TW_INLINE tw_narrow_float &operator-=(float other) { return *this = *this - other; }
    TW_INLINE tw_narrow_float &operator*=(float other) { return *this = *this * other; }
    TW_INLINE tw_narrow_float &operator/=(float other) { return *this = *this / other; }
};
template <int DTYPE, class Bits> constexpr int tw_sim_dtype<tw_narrow_float<DTYPE, Bits>> = DTYPE;
typedef tw_narrow_float<TW_SIM_F16> half;
typedef tw_narrow_float<TW_SIM_BF16> bfloat16_t;

enum event_t : int { EVENT_ID0, EVENT_ID1, EVENT_ID2, EVENT_ID3, EVENT_ID4, EVENT_ID5, EVENT_ID6, EVENT_ID7 };

// The vendor packs these two into bit fields, which would drop what does not fit without a word.
struct asc_fill_value_config {
    uint64_t repeat = 0, blk_num = 0, dst_gap = 0;
};
struct asc_l13d_fmatrix_config {
    uint64_t l1_height = 0, l1_width = 0;
    uint64_t padding_left_size = 0, padding_right_size = 0, padding_top_size = 0, padding_bottom_size = 0;
};

template <class T> constexpr uint8_t tw_type_code = __is_enum(T) ? TW_SIM_I64 : tw_sim_dtype<T>;
template <class T> constexpr uint8_t tw_type_code<T *> = TW_ASCEND_POINTER | tw_sim_dtype<T>;
template <class... Types> constexpr uint8_t tw_type_codes[] = {tw_type_code<Types>..., 0};
template <class T> TW_INLINE int64_t tw_operand(const T &value) {
    if constexpr (__is_class(T) ? tw_type_code<T> != TW_SIM_OTHER
                                : __is_union(T) || tw_type_code<T> == TW_SIM_F32 || tw_type_code<T> == TW_SIM_F64)
        return tw_sim_bits(value);
    else
        return (int64_t)value;
}

struct tw_asc {
    int call;
    template <class... Types> TW_INLINE int64_t operator()(Types... arguments) const {
        static_assert(sizeof...(Types) + 3 <= TW_SIM_MAX_OPERANDS);
        return tw_sim_call(TW_ASCEND_CALL, sizeof...(Types) + 3, (int64_t)call, (int64_t)sizeof...(Types),
                           (int64_t)tw_type_codes<Types...>, tw_operand(arguments)...);
    }
    template <class To, class Value> TW_INLINE void operator()(To to, Value value, asc_fill_value_config config) const {
        (*this)(to, value, config.repeat, config.blk_num, config.dst_gap);
    }
    TW_INLINE void operator()(asc_l13d_fmatrix_config config) const {
        (*this)(config.l1_height, config.l1_width,
                config.padding_left_size | config.padding_right_size | config.padding_top_size |
                    config.padding_bottom_size);
    }
};
namespace __asc_aicore {
using ::printf;
using ::tw_asc;
} // namespace __asc_aicore
#include "calls.hpp"

// Variables of the vendor's compiler, which a kernel may shadow.
constexpr struct {
    TW_INLINE operator int64_t() const { return asc_get_block_idx(); }
} block_idx;
constexpr struct {
    TW_INLINE operator int64_t() const { return asc_get_block_num(); }
} block_num;

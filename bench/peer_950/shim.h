// What TileLang's own headers and its emitted source use of the vendor's compiler, beyond the C API.
#pragma once
#include "simt_api/asc_simt.h"

namespace AscendC {}
namespace std { // TileLang builds as C++20
template <class To, class From> constexpr To bit_cast(const From &from) { return __builtin_bit_cast(To, from); }
} // namespace std

template <int N> struct choice {
    constexpr operator int() const { return N; }
};
constexpr choice<0> MODE_ZEROING, POS_LOWEST, LOWER, INC_ORDER, Bin_N0, PART_EVEN, RS_DISABLE, ROUND_R, POST_UPDATE;
constexpr choice<1> MODE_MERGING, POS_HIGHEST, HIGHER, DEC_ORDER, Bin_N1, PART_ODD, RS_ENABLE;
constexpr choice<0> DINTLV_B8, DINTLV_B16, DINTLV_B32;

// Two built-ins that TileLang calls directly, each as the C API's call for the same instruction.
template <class V> inline void vmula(V &sum, V a, V b, vector_bool mask, choice<0>) {
    asc_madd(a, b, sum, mask);
    sum = a;
}
template <class V> inline void vmadd(V &product, V a, V b, vector_bool mask, choice<0>) {
    asc_madd(product, a, b, mask);
}

#define NARROWING(type, name)                                                                                          \
    template <int PART>                                                                                                \
    inline void vcvt(type &to, vector_f32 from, vector_bool mask, choice<0>, int saturates, choice<PART>, choice<0>) { \
        if (saturates)                                                                                                 \
            PART ? name##_rn_sat_v2(to, from, mask) : name##_rn_sat(to, from, mask);                                   \
        else                                                                                                           \
            PART ? name##_rn_v2(to, from, mask) : name##_rn(to, from, mask);                                           \
    }
NARROWING(vector_f16, asc_float2half)
NARROWING(vector_bf16, asc_float2bfloat16)

// The host version of the vendor's utils/debug/asc_printf.h.
#pragma once

// It is made before the arguments are read, and ends after them.
struct tw_printer {
    TW_INLINE tw_printer() { tw_call(TW_ASCEND_PRINTING, true); }
    TW_INLINE ~tw_printer() { tw_call(TW_ASCEND_PRINTING, false); }
    template <class T> static TW_INLINE T promoted(T value) { return value; }
    template <int DTYPE, class Bits> static TW_INLINE float promoted(tw_narrow_float<DTYPE, Bits> value) {
        return value;
    }
    template <class... Types> TW_INLINE void print(const char *format, Types... values) const {
        printf(format, promoted(values)...);
    }
};
namespace __asc_aicore {
using ::tw_printer;
}
namespace __asc_simt_vf {
using ::tw_printer;
}
#define printf(...) tw_printer().print(__VA_ARGS__)

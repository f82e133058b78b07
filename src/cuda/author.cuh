// uint, uchar, ushort: short names that authors' source expects.
typedef unsigned uint;
typedef unsigned char uchar;
typedef unsigned short ushort;

// tw_number, half_t, bfloat16_t, fp8_e4_t, fp8_e5_t: the storage types as an author's function sees them. They convert
// like floats.
template <class T> struct tw_number {
    T stored;
    tw_number() = default;
    TW_DEVICE tw_number(float x) : stored(tw_cast<T>(x)) {}
    TW_DEVICE operator float() const { return tw_cast<float>(stored); }
    TW_DEVICE tw_number &operator+=(float x) { return *this = *this + x; }
    TW_DEVICE tw_number &operator-=(float x) { return *this = *this - x; }
    TW_DEVICE tw_number &operator*=(float x) { return *this = *this * x; }
    TW_DEVICE tw_number &operator/=(float x) { return *this = *this / x; }
};
typedef tw_number<tw_f16> half_t;
typedef tw_number<tw_bf16> bfloat16_t;
typedef tw_number<tw_f8e4m3> fp8_e4_t;
typedef tw_number<tw_f8e5m2> fp8_e5_t;

// __pack_half2: two 16-bit floats, the first in the low bits.
TW_DEVICE unsigned __pack_half2(half_t low, half_t high) { return low.stored.bits | (unsigned)high.stored.bits << 16; }
TW_DEVICE unsigned __pack_half2(bfloat16_t low, bfloat16_t high) {
    return low.stored.bits | (unsigned)high.stored.bits << 16;
}

// tw_expose: an argument of a storage type, or a pointer to one, for an author's function.
template <class T> TW_DEVICE tw_number<T> *tw_expose(T *pointer) { return (tw_number<T> *)pointer; }
template <class T> TW_DEVICE tw_number<T> tw_expose(T x) { return tw_bitcast<tw_number<T>>(x); }

// tw_grid_barrier: for one thread of each block, in a cooperative launch. The driver gives such a launch a counter,
// after a word at the address in envreg1 and envreg2. The blocks' steps add up to its top bit, which so flips.
#ifndef TW_SIMULATOR
TW_DEVICE void tw_grid_barrier() {
    uint32_t high, low, old, now, others = gridDim.x * gridDim.y * gridDim.z - 1;
    uint32_t step = blockIdx.x | blockIdx.y | blockIdx.z ? 1 : 0x80000000u - others;
    asm("mov.u32 %0, %%envreg1; mov.u32 %1, %%envreg2;" : "=r"(high), "=r"(low));
    uint64_t counter = ((uint64_t)high << 32 | low) + 4;
    asm volatile("atom.add.release.gpu.u32 %0, [%1], %2;" : "=r"(old) : "l"(counter), "r"(step) : "memory");
    do
        asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(now) : "l"(counter) : "memory");
    while (!((old ^ now) & 0x80000000u));
}
#endif

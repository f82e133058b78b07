// What the calibration kernels share.
#pragma once
#include "c_api/asc_simd.h"

#define LOCAL(qualifier, type, offset) ((qualifier type *)asc_get_phy_buf_addr(offset))

__aicore__ inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

__aicore__ inline void pass(pipe_t from, pipe_t to, int id) {
    asc_sync_notify(from, to, event_t(id));
    asc_sync_wait(from, to, event_t(id));
}

#if __NPU_ARCH__ == 3510
constexpr bool IS_950 = true;
constexpr int NORMAL = 0, PAST_L2 = 4;

// Pitches are in bytes.
template <class T>
__aicore__ inline void load(__ubuf__ T *to, __gm__ T *from, int rows, int bytes, int pitch, int policy = NORMAL) {
    asc_copy_gm2ub_align(to, from, rows, bytes, 0, 0, false, policy, pitch, (bytes + 31) / 32 * 32);
}
template <class T> __aicore__ inline void store(__gm__ T *to, __ubuf__ T *from, int rows, int bytes, int pitch) {
    asc_copy_ub2gm_align(to, from, rows, bytes, NORMAL, pitch, bytes);
}
template <class T> __aicore__ inline void load_nz(__cbuf__ T *to, __gm__ T *from, int rows, int columns, int pitch) {
    asc_set_gm2l1_nz_para(uint64_t(rows) << 32 | 1 << 16 | 1);
    asc_copy_gm2l1_nd2nz(to, from, pitch, NORMAL, rows, columns, 0, false);
}
template <class T>
__aicore__ inline void store_sums(__gm__ T *to, __cc__ float *from, int rows, int columns, int pitch, int unit_flag,
                                  QuantMode_t mode) {
    asc_set_l0c2gm_nz2nd(1, 0, 0);
    asc_copy_l0c2gm(to, from, columns, rows, pitch / sizeof(T), rows, NORMAL, 0, unit_flag, mode, 0, false, true, 0, 0,
                    false, 0, false, false, false, false);
}

// One vector function, in which `change` makes the result in its first register from that and the second.
template <class Change>
__simd_vf__ inline void map(__ubuf__ float *to, __ubuf__ float *first, __ubuf__ float *second, uint32_t count,
                            Change change) {
    for (uint16_t i = 0, turns = (count + 63) / 64; i < turns; i++) {
        vector_bool mask = asc_update_mask_b32(count);
        vector_float a, b;
        asc_loadalign(a, first, i * 64);
        if (second)
            asc_loadalign(b, second, i * 64);
        change(a, b, mask);
        asc_storealign(to, a, i * 64, mask);
    }
}

#define STEP(...) [](vector_float &a, vector_float &b, vector_bool &mask) { __VA_ARGS__; }

// y = x / (1 + exp(-1.595769 (x + 0.044715 x^3))), with a function for each operation.
__aicore__ inline void gelu_in_steps(__ubuf__ float *y, __ubuf__ float *x, uint32_t count) {
    map(y, x, x, count, STEP(asc_mul(a, a, b, mask)));
    map(y, y, x, count, STEP(asc_mul(a, a, b, mask)));
    map(y, y, nullptr, count, STEP(asc_mul_scalar(a, a, 0.044715f, mask)));
    map(y, x, y, count, STEP(asc_add(a, a, b, mask)));
    map(y, y, nullptr, count, STEP(asc_mul_scalar(a, a, -1.595769f, mask)));
    map(y, y, nullptr, count, STEP(asc_exp(a, a, mask)));
    map(y, y, nullptr, count, STEP(asc_add_scalar(a, a, 1.0f, mask)));
    map(y, x, y, count, STEP(asc_div(a, a, b, mask)));
}

__aicore__ inline void gelu(__ubuf__ float *y, __ubuf__ float *x, uint32_t count) {
    map(y, x, nullptr, count, [](vector_float &a, vector_float &b, vector_bool &mask) {
        asc_mul(b, a, a, mask);
        asc_mul(b, b, a, mask);
        asc_mul_scalar(b, b, 0.044715f, mask);
        asc_add(b, a, b, mask);
        asc_mul_scalar(b, b, -1.595769f, mask);
        asc_exp(b, b, mask);
        asc_add_scalar(b, b, 1.0f, mask);
        asc_div(a, a, b, mask);
    });
}

__simd_vf__ inline void add_halves(__ubuf__ half *c, __ubuf__ half *a, __ubuf__ half *b, uint32_t count,
                                   bool is_aligned) {
    for (uint16_t i = 0, turns = (count + 127) / 128; i < turns; i++) {
        vector_bool mask = asc_update_mask_b16(count);
        vector_half x, y;
        is_aligned ? asc_loadalign(x, a + i * 128) : asc_load(x, a + i * 128);
        is_aligned ? asc_loadalign(y, b + i * 128) : asc_load(y, b + i * 128);
        asc_add(x, x, y, mask);
        is_aligned ? asc_storealign(c + i * 128, x, mask) : asc_store(c + i * 128, x);
    }
}
#else
constexpr bool IS_950 = false;
constexpr int NORMAL = 0, PAST_L2 = 1;

template <class T>
__aicore__ inline void load(__ubuf__ T *to, __gm__ T *from, int rows, int bytes, int pitch, int = NORMAL) {
    asc_copy_gm2ub_align(to, from, rows, bytes, 0, 0, pitch - bytes, 0);
}
template <class T> __aicore__ inline void store(__gm__ T *to, __ubuf__ T *from, int rows, int bytes, int pitch) {
    asc_copy_ub2gm_align(to, from, rows, bytes, 0, 0, 0, pitch - bytes);
}
template <class T> __aicore__ inline void load_nz(__cbuf__ T *to, __gm__ T *from, int rows, int columns, int pitch) {
    asc_copy_gm2l1_nd2nz(to, from, 1, rows, columns, 0, pitch / sizeof(T), rows, 1, 0);
}
template <class T>
__aicore__ inline void store_sums(__gm__ T *to, __cc__ float *from, int rows, int columns, int pitch, int unit_flag,
                                  QuantMode_t mode) {
    asc_set_l0c_copy_params(1, 1, 1);
    asc_copy_l0c2gm(to, from, columns, rows, pitch / sizeof(T), rows, unit_flag, mode, 0, false, true);
}

__aicore__ inline void add_halves(__ubuf__ half *c, __ubuf__ half *a, __ubuf__ half *b, uint32_t count, bool) {
    asc_add(c, a, b, count);
}

// y = x / (1 + exp(-1.595769 (x + 0.044715 x^3)))
__aicore__ inline void gelu(__ubuf__ float *y, __ubuf__ float *x, uint32_t count) {
    asc_mul(y, x, x, count);
    asc_sync_pipe(PIPE_V);
    asc_mul(y, y, x, count);
    asc_sync_pipe(PIPE_V);
    asc_mul_scalar(y, y, 0.044715f, count);
    asc_sync_pipe(PIPE_V);
    asc_add(y, x, y, count);
    asc_sync_pipe(PIPE_V);
    asc_mul_scalar(y, y, -1.595769f, count);
    asc_sync_pipe(PIPE_V);
    asc_exp(y, y, count);
    asc_sync_pipe(PIPE_V);
    asc_add_scalar(y, y, 1.0f, count);
    asc_sync_pipe(PIPE_V);
    asc_div(y, x, y, count);
}
__aicore__ inline void gelu_in_steps(__ubuf__ float *y, __ubuf__ float *x, uint32_t count) { gelu(y, x, count); }
#endif

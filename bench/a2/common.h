// What the calibration kernels share.
#pragma once
#include "c_api/asc_simd.h"

#define LOCAL(qualifier, type, offset) ((qualifier type *)asc_get_phy_buf_addr(offset))

__aicore__ inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

__aicore__ inline void pass(pipe_t from, pipe_t to, int id) {
    asc_sync_notify(from, to, event_t(id));
    asc_sync_wait(from, to, event_t(id));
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

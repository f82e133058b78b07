/* The CUDA simulator on kernels written by hand, each once as it should be and once for every fault. A fault is a
 * line that is marked with its name, and is left out. */
#include "base/dtype.h"
#include "base/text.h"
#include "sim/sim.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { M = 128, N = 128, K = 256 };

static const char hopper[] =
    "extern \"C\" __global__ void kernel(const tw_tensor_map A, const tw_tensor_map B, const tw_tensor_map C) {\n"
    "  uint8_t *memory = tw_shared_memory();\n"
    "  uint64_t *full = (uint64_t *)(memory + 49152), *empty = full + 2;\n"
    "  int t = threadIdx.x, step = 0;\n"
    "  if (t < 2) { tw_event_init(full + t, 1); tw_event_init(empty + t, 4); tw_async_fence(); }\n"
    "  tw_barrier(0, 256); // initialised\n"
    "  if (t > 128) return;\n"
    "  for (int tile = blockIdx.x; tile < 4; tile += gridDim.x) {\n"
    "    float c[32];\n"
    "    for (int k = 0; k < 256; k += 64, step++) {\n"
    "      uint8_t *a = memory + step % 2 * 16384, *b = a + 8192;\n"
    "      if (t == 128) {\n"
    "        tw_event_wait(empty + step % 2, step / 2 % 2 ^ 1); // empty\n"
    "        tw_bulk_load(a, A, full + step % 2, k, tile / 2 * 64);\n"
    "        tw_event_expect(full + step % 2, 16384); // expected\n"
    "        tw_bulk_load(b, B, full + step % 2, tile % 2 * 64, k);\n"
    "        continue;\n"
    "      }\n"
    "      tw_event_wait(full + step % 2, step / 2 % 2); // full\n"
    "      tw_wgmma_begin(); // begun\n"
    "      for (int j = 0; j < 4; j++)\n"
    "        tw_wgmma<64, tw_f16, 0, 1>(c, tw_matrix<128, 16, 1024>(a, 32 * j), tw_matrix<128, 8192, 1024>(b, 2048 * "
    "j), k + j);\n"
    "      tw_wgmma_commit();\n"
    "      tw_wgmma_await<0>(); // multiplied\n"
    "      tw_event_arrive(empty + step % 2);\n"
    "    }\n"
    "    if (t == 128) continue;\n"
    "    tw_f16 *out = (tw_f16 *)(memory + 32768), narrow[32];\n"
    "    tw_narrow<32>(narrow, c);\n"
    "    tw_bulk_await<0>(); // stored\n"
    "    tw_barrier(1, 128);\n"
    "    for (int j = 0, row = t / 32 * 16 + t % 32 / 4; j < 16; j++)\n"
    "      tw_store<2>(out + (row + j % 2 * 8) * 64 + (j / 2 ^ row % 8) * 8 + t % 4 * 2, narrow + 2 * j);\n"
    "    tw_async_fence(); // fenced\n"
    "    tw_barrier(1, 128); // staged\n"
    "    if (t == 0) { tw_bulk_store(C, out, tile % 2 * 64, tile / 2 * 64); tw_bulk_commit(); }\n"
    "  }\n"
    "  tw_bulk_await<0>(); // drained\n"
    "}\n";

static const char ampere[] =
    "extern \"C\" __global__ void kernel(const tw_f16 *A, const tw_f16 *B, tw_f16 *C) {\n"
    "  tw_f16 *a = (tw_f16 *)tw_shared_memory(), *b = a + 32 * 16;\n"
    "  int t = threadIdx.x, lane = t % 32, top = blockIdx.x / 16 * 32, left = blockIdx.x % 16 * 8;\n"
    "  float c[4] = {};\n"
    "  for (int k = 0; k < 256; k += 16) {\n"
    "    tw_async_copy<16>(a + t * 8, A + (top + t % 32) * 256 + k + t / 32 * 8, true);\n"
    "    if (t < 16) tw_async_copy<16>(b + t * 8, B + (k + t) * 128 + left, true);\n"
    "    tw_async_commit();\n"
    "    tw_async_await<0>(); // copied\n"
    "    tw_barrier(0, 64); // shared\n"
    "    tw_f16 x[8], y[4];\n"
    "    tw_load_matrices<4, false>(x, a + (lane / 16 * 32 + t / 32 * 16 + lane % 16) * 8);\n"
    "    tw_load_matrices<2, true>(y, b + lane % 16 * 8);\n"
    "    tw_mma(c, x, y);\n"
    "    tw_barrier(0, 64); // consumed\n"
    "  }\n"
    "  int at = t / 32 * 16 + lane / 4;\n"
    "  at = (top + at) * 128 + left + lane % 4 * 2; // placed\n"
    "  for (int i = 0; i < 4; i++) C[at + i / 2 * 8 * 128 + i % 2] = "
    "tw_cast<tw_f16>(tw_shuffle_xor(tw_shuffle_xor(c[i], 5), 5));\n"
    "}\n";

#define SCALAR(body) "extern \"C\" __global__ void kernel(const tw_f16 *A, const tw_f16 *B, tw_f16 *C) {\n" body "\n}\n"

static const struct {
    const char *source, *fault;
    const char *finding[3]; /* parts of it; none if the product must come out right */
} cases[] = {
    {hopper, "none"},
    {hopper, "initialised", {"race on", "mbarrier.init", "test.cu:5"}},
    {hopper, "empty", {"race on tiles", "a TMA load", "test.cu:14"}},
    {hopper, "expected", {"deadlock", "threads 0 to 127 wait at test.cu:19", "lacks 1 arrivals"}},
    {hopper, "full", {"race on tiles", "wgmma of warp group 0", "test.cu:22"}},
    {hopper, "begun", {"race on registers", "tw_wgmma_begin"}},
    {hopper, "multiplied", {"race on", "tw_wgmma_await"}},
    {hopper, "stored", {"a TMA store of thread 0", "a store of", "tw_bulk_await"}},
    {hopper, "fenced", {"test.cu:33", "test.cu:36", "tw_async_fence"}},
    {hopper, "staged", {"race on", "a store of", "a TMA store"}},
    {hopper, "drained", {"exits while a TMA store at test.cu:36"}},
    {ampere, "none"},
    {ampere, "copied", {"cp.async", "ldmatrix", "tw_async_await"}},
    {ampere, "shared", {"race on tiles", "cp.async", "ldmatrix"}},
    {ampere, "consumed", {"race on tiles", "ldmatrix", "tw_barrier"}},
    {ampere, "placed", {"race on byte", "of C", "test.cu:19"}},
    {SCALAR("C[128 * 128] = A[0];"), "none", {"out of bounds", "test.cu:2"}},
    {SCALAR("C[blockIdx.x] = A[blockIdx.x]; C[100] = A[blockIdx.x];"),
     "none",
     {"in block 0", "Blocks run in any order"}},
    {SCALAR("tw_f16 x[8]; tw_load<8>(x, A + 4);"), "none", {"misaligned", "byte 8 of A", "multiple of 16"}},
    {SCALAR("tw_shared_memory()[1 << 16] = 0;"), "none", {"out of bounds", "shared memory"}},
    {SCALAR("((tw_f16 *)A)[0] = B[0];"), "none", {"declares it const"}},
    {SCALAR("int x[4] = {}; C[0].bits = x[threadIdx.x];"), "none", {"outside its array"}},
    {SCALAR("C[0].bits = 1 / blockIdx.x;"), "none", {"divided by zero"}},
    {SCALAR("__builtin_assume(blockIdx.x < 2);"), "none", {"false assumption: blockIdx.x < 2"}},
    {SCALAR("tw_assert(threadIdx.x < 9, \"few\");"), "none", {"assertion failed: few"}},
    {SCALAR("if (threadIdx.x < 32) tw_barrier(0, 64);"), "none", {"deadlock", "threads 0 to 31", "barrier 0"}},
    {SCALAR("if (threadIdx.x % 2) tw_barrier(0, 64); else tw_shuffle(0, 0);"), "none", {"diverged"}},
    {SCALAR("if (threadIdx.x >= 32) tw_call(TW_CUDA_BARRIER, 2, 64, false);"), "none", {"barrier 2 is left with 32"}},
    {SCALAR("tw_call(TW_CUDA_BARRIER, 2, 64, false);"), "none", {"filled by arrivals alone"}},
    {SCALAR("int t = threadIdx.x; if (t >= 32) C[t].bits = 7; tw_call(TW_CUDA_BARRIER, 2, 64, t < 32);"
            "if (t < 32) tw_assert(C[t + 32].bits != 7, \"handed on\");"),
     "none",
     {"assertion failed: handed on"}},
    {SCALAR("int t = threadIdx.x; if (t < 32) C[t].bits = 7; tw_call(TW_CUDA_BARRIER, 2, 64, t < 32);"
            "if (t >= 32) C[t] = C[t - 32];"),
     "none",
     {"race on"}},
    {SCALAR("for (;;) {} // endless"), "none", {"interrupted"}},
    {SCALAR("tw_unknown();"), "none", {"does not compile", "tw_unknown"}},
};

static _Alignas(16) uint16_t a[M][K], b[K][N], c[M + 1][N]; /* no other tensor starts where C ends */

static bool is_product(void) {
    for (int i = 0; i < M * N; i++) {
        double sum = 0;
        for (int k = 0; k < K; k++)
            sum += tw_float_from_bits(TW_F16, a[i / N][k]) * tw_float_from_bits(TW_F16, b[k][i % N]);
        if (tw_float_from_bits(TW_F16, c[i / N][i % N]) != sum)
            return false;
    }
    return true;
}

static bool is_endless(void *source) { return strstr(source, "endless"); }

static bool simulate(tw_context *context, const char *source, const char *fault, tw_diagnostic *error) {
    static const tw_chip chip = {.family = TW_FAMILY_CUDA};
    bool uses_maps = source == hopper;
    char *text = (char *)tw_format(context, "%s", source);
    for (char *at = strstr(text, tw_format(context, "// %s", fault)); at && *at != '\n'; at--)
        *at = at[-1] == '\n' || at[-2] == '\n' ? '/' : *at;
    tw_program program = {
        &chip, text, "kernel", .is_persistent = uses_maps, .threads = uses_maps ? 256 : 64, .shared_bytes = 50000};
    for (int i = 1; i < 50; i++)
        TW_PUSH(context, program.lines, (tw_position){"test.cu", i});
    for (int i = 0; i < 3; i++)
        TW_PUSH(context, program.arguments,
                (tw_entry_argument){uses_maps ? TW_PASS_TENSOR_MAP : TW_PASS_PARAMETER, i, {64, 64}, 128});
    TW_PUSH(context, program.placements, (tw_placement){"tiles", TW_SHARED, 0, 32768});
    tw_sim_argument arguments[] = {{"A", true, 0, a, sizeof a, TW_F16, 2, {M, K}, {K, 1}},
                                   {"B", true, 0, b, sizeof b, TW_F16, 2, {K, N}, {N, 1}},
                                   {"C", true, 0, memset(c, 0, sizeof c), M * sizeof *c, TW_F16, 2, {M, N}, {N, 1}}};
    tw_sim_kernel *kernel = tw_sim_build(&program, NULL, error);
    tw_sim_statistics statistics;
    bool succeeded = kernel && tw_sim_launch(kernel, (int64_t[]){uses_maps ? 4 : 64, 1, 1}, arguments,
                                             &(tw_sim_options){is_endless, text}, &statistics, error);
    tw_sim_free(kernel);
    return succeeded;
}

int main(void) {
    for (unsigned i = 0; i < M * K; i++) {
        a[i / K][i % K] = (uint16_t)tw_float_to_bits(TW_F16, (i * 2654435761U >> 13) % 5 - 2.0);
        b[i / N][i % N] = (uint16_t)tw_float_to_bits(TW_F16, (i * 2246822519U >> 11) % 5 - 2.0);
    }
    int failures = 0;
    for (int i = 0; i < TW_COUNT(cases); i++) {
        tw_context context = {0};
        tw_diagnostic error = {0};
        bool succeeded = simulate(&context, cases[i].source, cases[i].fault, &error);
        bool is_right = cases[i].finding[0] ? !succeeded : succeeded && is_product();
        for (int j = 0; j < 3 && cases[i].finding[j]; j++)
            is_right &= strstr(error.cause, cases[i].finding[j]) || strstr(error.remedy, cases[i].finding[j]);
        if (!is_right)
            printf("case %d (%s) gave: %s\n%s\n", i, cases[i].fault, error.cause, error.remedy);
        failures += !is_right;
        tw_context_free(&context);
    }
    return failures != 0;
}

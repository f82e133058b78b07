/* The reference evaluator, against results worked out by hand. */
#include "check.h"

#include <math.h>

static bool run(const char *text, const tw_argument *arguments, int count) {
    tw_kernel *kernel = create((tw_options){0}, text);
    bool succeeded = tw_kernel_launch(kernel, arguments, count, NULL, &last_error);
    tw_kernel_destroy(kernel);
    return succeeded;
}
#define RUN(lines, ...) run(KERNEL(lines), ARGUMENTS(__VA_ARGS__))

/* `one` is a run-time 1, so that nothing is folded before the evaluator sees it. */
static const struct {
    const char *expression;
    double value;
} scalars[] = {
    {"(one - 8) // 2", -4},
    {"(one - 8) % 2", 1},
    {"7 // (one - 3)", -4},
    {"7 % (one - 3)", -1},
    {"trunc_div(one - 8, 2)", -3},
    {"trunc_mod(one - 8, 2)", -1},
    {"(i64(one) << 63) // (one - 2)", -0x1p63},
    {"u64(one - 2) // 2", 0x1p63},
    {"u64(one) < u64(one - 2)", 1},
    {"i8(one) + 127", -128},
    {"u8(one) - 2", 255},
    {"(one - 9) >> 1", -4},
    {"u32(one - 2) >> 31", 1},
    {"not(u16(one))", 65534},
    {"not(one == 1)", 0},
    {"abs(one - 4)", 3},
    {"one == 0 & one // (one - 1) == 0", 0},
    {"one == 1 | one // (one - 1) == 0", 1},
    {"select(one == 1, 5, one // (one - 1))", 5},
    {"f16(one) + 2048.0 - 2048.0", 0},
    {"bf16(one) / 3.0", 0.333984375},
    {"f16(one) * 65504.0 * 2.0", INFINITY},
    {"f8e4m3(f32(one) * 1000.0)", 448},
    {"f32((i64(one) << 60) + (1:i64 << 36) + 1)", 0x1p60 + 0x1p37},
    {"i32(f32(one) * -2.9)", -2},
    {"bool(f32(one) * 0.5)", 1},
    {"round(f32(one) * 2.5)", 2},
    {"max(f32(one), nan)", 1},
    {"min(nan, f32(one))", 1},
    {"f32(one) * nan != f32(one) * nan", 1},
    {"rsqrt(f32(one) * 16.0)", 0.25},
    {"pow(f32(one) * 2.0, 10.0)", 1024},
    {"bitcast(bitcast(one + 2139095040):f32)", 2139095041},
};

static void test_scalars(void) {
    for (int i = 0; i < TW_COUNT(scalars); i++) {
        char text[256];
        snprintf(text, sizeof text, KERNEL("scalar one; tensor out: f64[1]; out[0] = f64(%s)"), scalars[i].expression);
        double out = NAN;
        if (!CHECK(run(text, ARGUMENTS(INTEGER(1), TENSOR(&out, TW_F64, 1))) && out == scalars[i].value))
            fprintf(stderr, "%s is %g\n", scalars[i].expression, out);
    }
}

static void test_bounds(void) {
    int in[] = {1, 2, 3, 4, 5, 6}, out[9] = {0};
#define HEAD "tensor A: i32[2, 3]; tensor B: i32[3, 3]; alloc t: shared i32[3, 3]\n"
#define TENSORS TENSOR(in, TW_I32, 2, 3), TENSOR(out, TW_I32, 3, 3)
    CHECK(RUN(HEAD "copy t, A[-1 +: 3, 1 +: 3]; copy B, t", TENSORS));
    CHECK_ARRAY(out, 0, 0, 0, 2, 3, 0, 5, 6, 0);
    CHECK(RUN(HEAD "fill t, 9; copy B[2 +: 3, -1 +: 3], t; B[0, 3] = 7; B[0, 0] = A[0, 3] + 8", TENSORS));
    CHECK_ARRAY(out, 8, 0, 0, 2, 3, 0, 9, 9, 0);
    CHECK(RUN(HEAD "copy t, A[0 +: 3 valid 1, 0 +: 3 valid 2]; copy B[0 +: 3 valid 2, 0 +: 3], t", TENSORS));
    CHECK_ARRAY(out, 1, 2, 0, 0, 0, 0, 9, 9, 0);
    CHECK(RUN(HEAD "copy B[0, 1 +: 2], B[0, 0 +: 2]; atomic old = B[3, 0], 5; B[1, 0] = old + 4", TENSORS));
    CHECK_ARRAY(out, 1, 1, 2, 4, 0, 0, 9, 9, 0);

    CHECK_FAILS(RUN(HEAD "B[0, 0] = t[A[0, 2], 0]", TENSORS), "index 3 is outside axis 0 of t, whose extent is 3");
    CHECK(last_error.line == 4 && last_error.kind == TW_ERROR_LAUNCH);
    CHECK_FAILS(RUN(HEAD "fill t[0, A[0, 0] +: 3], 0", TENSORS), "index 3 is outside axis 1 of t");
    CHECK_FAILS(RUN(HEAD "B[0, 0] = 1 + @9(1 // A[5, 5])", TENSORS), "division by zero");
    CHECK(last_error.line == 9);
    CHECK_FAILS(RUN(HEAD "assert \"too small\", 1 < A[0, 0]", TENSORS), "assertion failed: too small");
    CHECK_FAILS(RUN(HEAD "call \"trap\"", TENSORS), "primitive has no meaning");
}

static void test_folds(void) {
    int in[] = {1, 2, 3, 4, 5, 6}, out[9] = {0};
    CHECK(RUN(HEAD "fill B, 10; reduce B[0, 0 +: 3], A; reduce B[1, 0 +: 2], A axis=1 keep=1\n"
                   "reduce B[2, 0 +: 2], A axis=1 combine=min",
              TENSORS));
    CHECK_ARRAY(out, 5, 7, 9, 16, 25, 10, 1, 4, 10);
    CHECK(RUN(HEAD "scan B[0 +: 2, 0 +: 3], A axis=1 reverse=1; scan B, B", TENSORS));
    CHECK_ARRAY(out, 6, 5, 3, 21, 16, 9, 22, 20, 19);
}

static void test_gemm(void) {
    int in[] = {1, 2, 3, 4, 5, 6}, out[9] = {0};
    CHECK(RUN(HEAD "gemm B, A, A, true transpose_a=1\n"
                   "gemm B[0 +: 2, 1 +: 2], A, A, false transpose_b=1",
              TENSORS));
    CHECK_ARRAY(out, 17, 36, 59, 22, 61, 113, 27, 36, 45);

    /* In f16, 2048 + 1 + 1 would stay 2048. */
    float sum[1] = {0};
    CHECK(RUN("tensor C: f32[1]; alloc a: shared f16[1, 2]; alloc c: fragment f16[1, 1]\n"
              "fill a, 1; fill c, 2048; gemm c, a, a, false transpose_b=1; copy C, c",
              TENSOR(sum, TW_F32, 1)));
    CHECK(sum[0] == 2050);
}

static void test_control(void) {
    int out[4] = {0};
#define OUT "tensor B: i32[4]; "
    CHECK(RUN(OUT "B[1] = 3\n"
                  "for i = -1, B[1] { B[1] = 9; if i == 1 { continue }; B[0] = B[0] * 10 + i + 2 }\n"
                  "while true { for j = 0, 5 { break if j == 2; B[2] = B[2] + 1 }; if 5 < B[2] { break } }\n"
                  "for i = 0, 5 { clock t period=3; let x = 7 if t == 1; B[3] = B[3] + x + t }",
              TENSOR(out, TW_I32, 4)));
    CHECK_ARRAY(out, 124, 9, 6, 18);
    CHECK(RUN(OUT "grid x = 2, y = 2; B[y * 2 + x] = 10 * y + x", TENSOR(out, TW_I32, 4)));
    CHECK_ARRAY(out, 0, 1, 10, 11);
}

static void test_lockstep(void) {
    int out[4] = {0};
    CHECK(RUN(OUT "threads t = 4; alloc s: shared i32[4]; s[t] = t; s[t] = s[3 - t]; B[t] = s[(t + 1) % 4]",
              TENSOR(out, TW_I32, 4)));
    CHECK_ARRAY(out, 2, 1, 0, 3);
    CHECK(RUN(OUT "threads t = 4; alloc n: local i32[]; n[] = 0\n"
                  "for i = 0, 9 { if t < i { break }; if i == 1 { continue } else { n[] = n[] + 1 } }; B[t] = n[]",
              TENSOR(out, TW_I32, 4)));
    CHECK_ARRAY(out, 1, 1, 2, 3);
    /* An effect that does not vary happens once; one under a varying condition, in each thread. */
    CHECK(RUN(OUT "threads t = 4; fill B, 0; atomic B[0], 1; B[1] = B[1] + 1\n"
                  "if t < 9 { atomic B[2], 1 }; atomic old = B[3], 2; atomic B[3], old",
              TENSOR(out, TW_I32, 4)));
    CHECK_ARRAY(out, 1, 1, 4, 20);
    /* One thread wins the compare, and each exchange gets what the one before it left. */
    CHECK(RUN(OUT "threads t = 4; fill B, 0; atomic held = B[0], 7, 0 combine=compare ordered=1; atomic B[1], held\n"
                  "atomic last = B[2], t + 1 combine=exchange; atomic B[3], last",
              TENSOR(out, TW_I32, 4)));
    CHECK_ARRAY(out, 7, 21, 4, 6);
}

static void test_streams(void) {
    int out[4] = {0};
    CHECK(RUN(OUT "alloc s: shared i32[1]; alloc n: local i32[]; n[] = 1; signal 1\n"
                  "stream role=vector { for i = 0, 4 { wait 0, 0; n[] = n[] + 1; B[i] = s[0] + n[]; signal 1 } }\n"
                  "stream role=cube { for i = 0, 4 { wait 1, 0; n[] = n[] * 10; s[0] = n[]; signal 0 } }",
              TENSOR(out, TW_I32, 4)));
    CHECK_ARRAY(out, 12, 103, 1004, 10005);
    CHECK_FAILS(
        RUN(OUT "stream { signal 0; wait 1, 0 }\nstream { wait 0, 0; wait 0, 0; signal 1 }", TENSOR(out, TW_I32, 4)),
        "deadlock: this waits for signal 1");
    CHECK_FAILS(RUN(OUT "wait 0, 0", TENSOR(out, TW_I32, 4)), "deadlock");
}

/* Each Vector core has its own tile, the Cube's signal reaches both, and its wait needs both. */
static void test_blocks_meet(void) {
    int out[4] = {0};
    CHECK(RUN(OUT "grid b = 4; B[b] = b + 1; meet; let next = B[(b + 1) % 4]; meet; B[b] = next",
              TENSOR(out, TW_I32, 4)));
    CHECK_ARRAY(out, 2, 3, 4, 1);
}

static void test_cores(void) {
    int out[4] = {0};
    CHECK(RUN(OUT
              "stream role=cube { B[2] = 7; signal 3 from=cube_fix to=vector_s\n"
              "    wait 3, 0 from=vector_s to=cube_s; B[3] = B[0] * 100 + B[1]; signal 4 from=cube_m to=vector_s }\n"
              "stream core role=vector { alloc u: ub i32[1]; u[0] = core + 1; wait 0, 0 from=vector_v to=vector_mte3\n"
              "    wait 3, 0 from=cube_s to=vector_s; B[core] = B[2] * u[0]; signal 3 from=vector_mte3 to=cube_s\n"
              "    wait 4, 0 from=cube_s to=vector_s; atomic B[2], u[0] }",
              TENSOR(out, TW_I32, 4)));
    CHECK_ARRAY(out, 7, 14, 10, 714);
    CHECK_FAILS(RUN(OUT "stream role=cube { wait 0, 0 from=vector_s to=cube_s }\n"
                        "stream core role=vector { signal 0 from=vector_v to=cube_s if core == 0 }",
                    TENSOR(out, TW_I32, 4)),
                "deadlock");
}

static bool third_time(void *count) { return ++*(int *)count == 3; }

static void test_interrupt(void) {
    int polls = 0;
    tw_kernel *kernel = create((tw_options){0}, KERNEL("while true {}"));
    CHECK_FAILS(tw_kernel_launch(kernel, NULL, 0, &(tw_launch_options){NULL, third_time, &polls}, &last_error),
                "interrupted");
    CHECK(polls == 3);
    tw_kernel_destroy(kernel);
}

int main(void) {
    test_scalars();
    test_bounds();
    test_folds();
    test_gemm();
    test_control();
    test_lockstep();
    test_streams();
    test_cores();
    test_blocks_meet();
    test_interrupt();
    return failures != 0;
}

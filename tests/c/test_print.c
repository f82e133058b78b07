/* What a kernel prints, on the evaluator and on each simulator. */
#include "check.h"

#include <unistd.h>

static void check_output(tw_target target) {
    tw_kernel *kernel = create(
        (tw_options){target},
        KERNEL(
            "tensor A: f32[2]; threads t = 64; alloc s: shared f32[2]; copy s, A\n"
            "for printf = 0, 2 { print \"%d: %f is 100%% \\\"%x\\\"\\u000a\", i64(printf - 1), s[printf], 255:u64 }"));
    FILE *file = tmpfile();
    int saved = dup(STDOUT_FILENO);
    dup2(fileno(file), STDOUT_FILENO);
    CHECK(LAUNCH(kernel, TENSOR(((float[]){1.5F, -2}), TW_F32, 2)));
    dup2(saved, STDOUT_FILENO);
    close(saved);
    char printed[256] = "";
    rewind(file);
    CHECK(fread(printed, 1, sizeof printed - 1, file));
    check_at(__FILE__, __LINE__, !strcmp(printed, "-1: 1.500000 is 100% \"ff\"\n0: -2.000000 is 100% \"ff\"\n"),
             "the text", printed);
    fclose(file);
    tw_kernel_destroy(kernel);
}

int main(void) {
    check_output(TW_TARGET_REFERENCE);
    check_output(TW_TARGET_ASCEND_A2);
    return failures != 0;
}

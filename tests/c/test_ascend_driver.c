/* The path to an NPU, with stand-ins for bisheng and ACL. */
#include "check.h"

#include "ascend/driver.h"
#include "base/command.h"

#include <unistd.h>

static tw_context context;

static void check_calls(int line, const char *expected) {
    char calls[4096] = "";
    FILE *file = fopen(getenv("ACL_CALLS"), "r");
    if (file) {
        calls[fread(calls, 1, sizeof calls - 1, file)] = '\0';
        fclose(file);
    }
    remove(getenv("ACL_CALLS"));
    check_at(__FILE__, line, strcmp(calls, expected) == 0, expected, calls);
}

static tw_entry_argument entries[] = {
    {TW_PASS_PARAMETER, 1}, {TW_PASS_PARAMETER, 0}, {TW_PASS_WORKSPACE}, {TW_PASS_SYNC_ADDRESS}};

static tw_program small_program(void) {
    return (tw_program){.chip = &tw_chip_a2,
                        .entry = "words",
                        .source = "#include \"acl/acl.h\"\n"
                                  "extern \"C\" void words(int *x, int8_t n, uint8_t *workspace, uint64_t sync) {\n"
                                  "    *x = n;\n"
                                  "    last_error = n == 0 ? 507 : 0;\n"
                                  "    record(\"run with %p and %#lx on %d\\n\", workspace, sync);\n"
                                  "}\n",
                        .arguments = {entries, TW_COUNT(entries)},
                        .is_persistent = true,
                        .workspace_bytes = 512,
                        .uses_role = {[TW_CUBE] = true, [TW_VECTOR] = true}};
}

static tw_blob library;

static void build(void *program) { library = tw_ascend_build(&context, program); }

static tw_ascend_module *load(tw_program *program, int device) {
    if (tw_try(&context, build, program))
        return tw_ascend_load(program, library, device, &last_error);
    last_error = context.error;
    return NULL;
}

static void test_launches(void) {
    tw_program program = small_program();
    tw_ascend_module *module = load(&program, 5);
    if (!CHECK(module))
        return;
    int x = 0;
    tw_argument arguments[] = {INTEGER(-3), TENSOR(&x, TW_I32, 1)};
    CHECK(tw_ascend_launch(module, 100000, arguments, (void *)0xa, &last_error) && x == -3);
    check_calls(__LINE__, "allocate 10240 on 5\nsync address of 5\n"
                          "launch 20 in 0xa on 5\nrun with 0x1000 and 0xff75 on 5\n");
    CHECK(tw_ascend_launch(module, 3, arguments, (void *)0xb, &last_error));
    CHECK(tw_ascend_launch(module, 3, arguments, (void *)0xa, &last_error));
    check_calls(__LINE__, "allocate 10240 on 5\nlaunch 3 in 0xb on 5\nrun with 0x2000 and 0xff75 on 5\n"
                          "launch 3 in 0xa on 5\nrun with 0x1000 and 0xff75 on 5\n");
    setenv("ACL_CAPTURING", "", true);
    CHECK(tw_ascend_launch(module, 3, arguments, (void *)0xa, &last_error));
    unsetenv("ACL_CAPTURING");
    check_calls(__LINE__, "allocate 10240 on 5\nlaunch 3 in 0xa on 5\nrun with 0x3000 and 0xff75 on 5\n");
    arguments[0].integer = 0;
    CHECK_FAILS(tw_ascend_launch(module, 1, arguments, (void *)0xa, &last_error),
                "on npu:5, ACL's aclrtGetLastError returned 507. The stand-in refused.");
    tw_ascend_free(module);
    check_calls(__LINE__, "launch 1 in 0xa on 5\nrun with 0x1000 and 0xff75 on 5\n"
                          "synchronise 5\nfree 0x1000 on 5\nsynchronise 5\nfree 0x2000 on 5\n");
}

static void test_vector_kernel_on_another_device(void) {
    tw_program program = small_program();
    program.uses_role[TW_CUBE] = false;
    program.workspace_bytes = 0;
    tw_ascend_module *module = load(&program, 2);
    if (!CHECK(module))
        return;
    int x = 0;
    CHECK(tw_ascend_launch(module, 99, (tw_argument[]){INTEGER(1), TENSOR(&x, TW_I32, 1)}, (void *)0xa, &last_error));
    tw_ascend_free(module);
    check_calls(__LINE__, "set 2\nsync address of 2\nset 5\n"
                          "set 2\nlaunch 40 in 0xa on 2\nrun with (nil) and 0xff75 on 2\nset 5\n");
}

static void test_failures(const char *empty_folder) {
    tw_program program = small_program();
    program.source = "#error no such pipe";
    CHECK_FAILS(load(&program, 0), "no such pipe");
    setenv("PATH", empty_folder, true);
    CHECK_FAILS(load(&program, 0), "cannot run bisheng");
    CHECK_HAS(last_error.remedy, "install CANN");
}

int main(void) {
    char here[4096];
    if (!getcwd(here, sizeof here))
        return 1;
    const char *folder = tw_make_folder(&context);
    setenv("PATH", tw_format(&context, "%s/stand_ins:%s", here, getenv("PATH")), true);
    setenv("ASCEND_HOME_PATH", tw_format(&context, "%s/stand_ins", here), true);
    setenv("ACL_CALLS", tw_format(&context, "%s/calls", folder), true);
    setenv("TILEWRIGHT_CACHE_DIR", folder, true);
    test_launches();
    test_vector_kernel_on_another_device();
    test_failures(folder);
    tw_remove_folder(folder);
    tw_context_free(&context);
    return failures != 0;
}

/* Compiles a program's text into a shared library in a private folder, loads it and removes the folder. */
#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier): for dl_iterate_phdr
#include "sim/build.h"

#include "base/cache.h"
#include "base/command.h"
#include "sim/numbers.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SOURCE_NAME "tilewright-kernel"
#define CONVERSIONS_MARK "tw:conversions:" /* 16 bytes */

static const char abi_text[] = {
#include "sim/host/abi.hpp.inc"
};
static const char hooks_text[] = {
#include "sim/host/hooks.hpp.inc"
};
static const char common_text[] = {
#include "sim/host/common.hpp.inc"
};
static const char cuda_abi_text[] = {
#include "sim/host/cuda_abi.hpp.inc"
};
static const char cuda_text[] = {
#include "sim/host/cuda.hpp.inc"
};

static const char ascend_abi_text[] = {
#include "sim/host/ascend_abi.hpp.inc"
};
static const char ascend_text[] = {
#include "sim/host/ascend.hpp.inc"
};

static const char ascend950_text[] = {
#include "sim/host/ascend950.hpp.inc"
};
static const char simt_text[] = {
#include "sim/host/simt.hpp.inc"
};
static const char printf_text[] = {
#include "sim/host/printf.hpp.inc"
};

/* Most of the vendor's headers are empty, since ours has come first. So are those that a file has only for its host
 * code. */
static const struct {
    const char *name, *text;
} files[] = {
    {"abi.hpp", abi_text},
    {"hooks.cpp", hooks_text},
    {"common.hpp", common_text},
    {"cuda.hpp", cuda_text},
    {"cuda_abi.hpp", cuda_abi_text},
    {"ascend.hpp", ascend_text},
    {"ascend_abi.hpp", ascend_abi_text},
    {"ascend950.hpp", ascend950_text},
    {"simt_api/asc_simt.h", simt_text},
    {"simt_api/asc_fp16.h", "#include \"asc_simt.h\""},
    {"simt_api/asc_bf16.h", "#include \"asc_simt.h\""},
    {"simt_api/asc_fp8.h", "#include \"asc_simt.h\""},
    {"c_api/asc_simd.h", ""},
    {"acl/acl.h", ""},
    {"iostream", ""},
    {"utils/debug/asc_assert.h", ""},
    {"utils/debug/asc_printf.h", printf_text},
};

static const char common_flags[] = "-std=c++17 -O1 -fPIC -fvisibility=hidden -fno-exceptions -fno-rtti -pipe";
/* hooks.hpp says what the sanitizers are for. The rest keeps each access and call where the source has it. */
static const char kernel_flags[] =
    "-shared -gdwarf-4 -g1 -fsanitize=thread,integer-divide-by-zero,bounds -fsanitize-coverage=trace-pc -fwrapv "
    "-fno-strict-aliasing -ffp-contract=off -fno-math-errno -fno-builtin -fno-optimize-sibling-calls "
    "-fno-threadsafe-statics -nodefaultlibs -DTW_SIMULATOR "
    /* A frame that leapt over the end of its fiber's stack would crash the process before any hook saw it. */
    "-Wno-everything -Wframe-larger-than=1048576 -Werror=vla";

typedef TW_LIST(const char *) command;

typedef struct {
    tw_context context;
    tw_sim_kernel *kernel;
    const char *folder;
    const char *includes; /* may be NULL */
    const char *flags;    /* the author's, for NVRTC; may be NULL */
    command searched;     /* the folders among them */
    bool follows_loops;
    const char *calls, *source; /* the two files that differ between kernels */
} build;

typedef struct {
    size_t size;
    char bytes[1 << 17];
} object_file;

static void add_words(tw_context *context, command *words, const char *text) {
    char *rest = (char *)tw_format(context, "%s", text);
    for (char *word; (word = strtok_r(rest, " \t", &rest));)
        TW_PUSH(context, *words, word);
}

static int run(tw_context *context, command words, int input, tw_text *output) {
    TW_PUSH(context, words, NULL);
    return tw_run_command(words.items, input, output);
}

tw_position tw_position_of_line(const tw_program *program, int line) {
    return line >= 1 && line <= program->lines.count ? program->lines.items[line - 1] : (tw_position){0};
}

void tw_find_lines(tw_context *context, const tw_sim_kernel *kernel, const uint32_t *sites, int count, int *lines) {
    command words = {0};
    add_words(context, &words, "addr2line --addresses --inlines --basenames --exe=/dev/stdin");
    for (int i = 0; i < count; i++) {
        TW_PUSH(context, words, tw_format(context, "%#x", sites[i] - 1));
        lines[i] = 0;
    }
    tw_text output = {.context = context};
    if (!count || run(context, words, kernel->file, &output))
        return;
    /* Each address is followed by its inlined calls, innermost first. */
    char *rest = (char *)tw_string(&output);
    int i = -1;
    for (char *row; (row = strtok_r(rest, "\n", &rest));) {
        if (!strncmp(row, "0x", 2))
            i++;
        else if (i >= 0 && i < count && !lines[i] && !strncmp(row, SOURCE_NAME ":", sizeof SOURCE_NAME))
            lines[i] = (int)strtol(row + sizeof SOURCE_NAME, NULL, 10);
    }
}

static const char *path_of(build *b, const char *name) { return tw_format(&b->context, "%s/%s", b->folder, name); }

static void write_file(build *b, const char *name, const char *text) {
    for (const char *slash = name; (slash = strchr(slash + 1, '/'));)
        mkdir(path_of(b, tw_format(&b->context, "%.*s", (int)(slash - name), name)), S_IRWXU);
    tw_write_file(&b->context, path_of(b, name), text);
}

/* ---- An author's headers need adapting as the source does. The copies come first in the search for them ---- */

/* NULL if it cannot be read, which is for the compiler to say. */
static const char *read_file(tw_context *context, const char *path) {
    struct stat status;
    char *text =
        stat(path, &status) || !S_ISREG(status.st_mode) ? NULL : TW_NEW_ARRAY(context, char, status.st_size + 1);
    FILE *file = text ? fopen(path, "re") : NULL;
    bool is_read = file && fread(text, 1, (size_t)status.st_size, file) == (size_t)status.st_size;
    if (file)
        fclose(file);
    return is_read ? text : NULL;
}

static const char *adapt(build *b, const char *name, const char *text);

static bool copy_header(build *b, const char *name) {
    if (*name == '/' || strstr(name, ".."))
        return false;
    if (!access(path_of(b, name), F_OK))
        return true;
    const char *text = read_file(&b->context, tw_format(&b->context, "%s/%s", b->includes, name));
    if (!text)
        return false;
    write_file(b, name, ""); /* in case it includes itself */
    write_file(b, name, adapt(b, name, text));
    return true;
}

static const char *adapt(build *b, const char *name, const char *text) {
    const char *slash = strrchr(name, '/');
    for (const char *at = text; b->includes && (at = strstr(at, "include"));) {
        at += strlen("include");
        at += strspn(at, " \t");
        if (*at != '"' && *at != '<')
            continue;
        const char *header = tw_format(&b->context, "%.*s", (int)strcspn(at + 1, "\">\n"), at + 1);
        if (!slash || !copy_header(b, tw_format(&b->context, "%.*s/%s", (int)(slash - name), name, header)))
            copy_header(b, header);
    }
    b->follows_loops |= strstr(text, "asc_update_addr_reg") != NULL;
    return tw_adapt_ascend_text(&b->context, text);
}

/* ---- Compiling ---- */

static _Noreturn void reject_source(build *b, const char *output) {
    const char *place = strstr(output, SOURCE_NAME ":");
    while (place && !strtol(place + sizeof SOURCE_NAME, NULL, 10))
        place = strstr(place + 1, SOURCE_NAME ":");
    if (!place)
        tw_fail_as(
            &b->context, TW_ERROR_ENVIRONMENT, (tw_position){0},
            "the host C++ compiler failed:\n%.3000s\tThe simulator needs g++ 9 or later, or clang++ 10 or later.",
            output);
    int line = (int)strtol(place + sizeof SOURCE_NAME, NULL, 10);
    const char *error = strstr(place, "error: "), *name = error ? strstr(error, "asc_") : NULL;
    size_t length = name ? strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_") : 0;
    const char *undeclared = error ? strstr(error, "declared") : NULL, *end = error ? strchrnul(error, '\n') : NULL;
    if (name && name < end && undeclared && undeclared < end)
        tw_fail(&b->context, tw_position_of_line(b->kernel->program, line), "the simulator does not model %.*s",
                (int)length, name);
    tw_fail(&b->context, tw_position_of_line(b->kernel->program, line),
            "the device source does not compile for the simulator:\n%.3000s", output);
}

/* The line of the source that a warning with this text is about, or 0. */
static int line_in(const char *output, const char *text) {
    const char *start = strstr(output, text);
    while (start > output && start[-1] != '\n')
        start--;
    return strncmp(start, SOURCE_NAME ":", sizeof SOURCE_NAME) ? 0 : (int)strtol(start + sizeof SOURCE_NAME, NULL, 10);
}

static command host_compiler(tw_context *context) {
    command words = {0};
    const char *compiler = getenv("CXX");
    add_words(context, &words, compiler ? compiler : "");
    if (!words.count)
        TW_PUSH(context, words, "c++");
    add_words(context, &words, common_flags);
    return words;
}

static void compile(build *b, const char *flags, const char *input, const char *output, const char *library) {
    tw_context *context = &b->context;
    command words = host_compiler(context);
    add_words(context, &words, flags);
    const char *paths[] = {"-I", b->folder, "-o", path_of(b, output), path_of(b, input)};
    for (int i = 0; i < TW_COUNT(paths); i++)
        TW_PUSH(context, words, paths[i]);
    TW_EACH (folder, b->searched) {
        TW_PUSH(context, words, "-idirafter");
        TW_PUSH(context, words, *folder);
    }
    if (b->includes) {
        TW_PUSH(context, words, "-idirafter");
        TW_PUSH(context, words, b->includes);
    }
    if (library) {
        TW_PUSH(context, words, path_of(b, library));
        add_words(context, &words, "-lm -lc -lgcc");
    }
    tw_text messages = {.context = context};
    int result = run(context, words, -1, &messages);
    if (result > 0)
        tw_fail_as(context, TW_ERROR_ENVIRONMENT, (tw_position){0},
                   "the simulator cannot run the host C++ compiler '%s': %s\tInstall g++ or clang++, or set CXX to a "
                   "C++17 compiler.",
                   words.items[0], strerror(result));
    const char *output_text = tw_string(&messages);
    if (!result && strstr(output_text, "-Wframe-larger-than"))
        tw_fail(
            context, tw_position_of_line(b->kernel->program, line_in(output_text, "-Wframe-larger-than")),
            "a function's variables take more than 1 MB, which no core's stack holds\tUse a tensor or local memory.");
    if (!result)
        return;
    tw_text errors = {.context = context};
    TW_PUSH(context, words, "-w");
    reject_source(b, run(context, words, -1, &errors) ? tw_string(&errors) : output_text);
}

/* The hooks are the same for every kernel, and would be a third of its time to build. */
static void make_hooks(build *b) {
    static _Atomic(const object_file *) kept;
    const object_file *known = kept;
    FILE *file = known ? fopen(path_of(b, "hooks.o"), "we") : NULL;
    bool is_written = file && fwrite(known->bytes, 1, known->size, file) == known->size;
    if (file && !fclose(file) && is_written)
        return;
    compile(b, "-c -DTW_CONVERSIONS_MARK=\"" CONVERSIONS_MARK "\"", "hooks.cpp", "hooks.o", NULL);
    file = known ? NULL : fopen(path_of(b, "hooks.o"), "re");
    object_file *made = file ? malloc(sizeof *made) : NULL;
    if (made)
        made->size = fread(made->bytes, 1, sizeof made->bytes, file);
    if (!made || !feof(file) || !atomic_compare_exchange_strong(&kept, &known, made))
        free(made);
    if (file)
        fclose(file);
}

static int find_extent(struct dl_phdr_info *object, size_t size, void *data) {
    (void)size;
    tw_sim_kernel *kernel = data;
    uintptr_t end = 0, entry = (uintptr_t)kernel->entry;
    bool holds_entry = false;
    for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++) {
        if (segment->p_type == PT_LOAD) {
            end = object->dlpi_addr + segment->p_vaddr + segment->p_memsz;
            holds_entry |= entry < end && entry >= end - segment->p_memsz;
        }
    }
    kernel->start = object->dlpi_addr;
    kernel->end = end;
    return holds_entry;
}

static void load(build *b, const char *path) {
    tw_sim_kernel *kernel = b->kernel;
    kernel->library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!kernel->library)
        tw_fail_as(&b->context, TW_ERROR_ENVIRONMENT, (tw_position){0},
                   "the simulator cannot load the kernel: %s\tDefine every function that it calls, and set TMPDIR to a "
                   "folder whose files may be executed.",
                   dlerror());
    if (*(bool *)dlsym(kernel->library, "tw_sim_called_early"))
        tw_fail(
            &b->context, (tw_position){0},
            "a global variable is a local array, or is set by a call that needs a core\tDeclare it inside the kernel.");
    kernel->file = open(path, O_RDONLY | O_CLOEXEC);
    kernel->entry = dlsym(kernel->library, "tw_sim_exported");
    *(bool *)dlsym(kernel->library, "tw_sim_is_loaded") = true;
    dl_iterate_phdr(find_extent, kernel);
}

static void write_headers(build *b) {
    for (int i = 0; i < TW_COUNT(files); i++)
        write_file(b, files[i].name, files[i].text);
    write_file(b, "calls.hpp", b->calls);
}

static tw_blob make_library(void *data) {
    build *b = data;
    write_headers(b);
    write_file(b, "kernel.cpp", b->source);
    make_hooks(b);
    compile(b, tw_format(&b->context, "%s%s", kernel_flags, b->follows_loops ? " -DTW_SIM_FOLLOWS_LOOPS" : ""),
            "kernel.cpp", "built.so", "hooks.o");
    return tw_read_blob(&b->context, path_of(b, "built.so"));
}

static const char *key_of(build *b) {
    tw_text key = {.context = &b->context};
    command words = host_compiler(&b->context);
    TW_EACH (word, words)
        tw_appendf(&key, "%s ", **word == '-' ? *word : tw_identify_command(&b->context, *word));
    uint64_t headers = tw_hash_bytes(0, b->calls, strlen(b->calls));
    for (int i = 0; i < TW_COUNT(files); i++)
        headers = tw_hash_bytes(headers, files[i].text, strlen(files[i].text));
    tw_appendf(&key, "%s %jx\n%s", kernel_flags, (uintmax_t)headers, b->source);
    return tw_string(&key);
}

/* The author's flags as lines that follow our header, which their macros must not reach. */
static const char *directives_of(build *b) {
    tw_text text = {.context = &b->context};
    char *rest = (char *)tw_format(&b->context, "%s", b->flags ? b->flags : "");
    for (const char *flag; (flag = strtok_r(rest, "\n", &rest));) {
        const char *value = strchr(flag, '=');
        if (!strncmp(flag, "-D", 2))
            tw_appendf(&text, "#define %.*s %s\n", (int)strcspn(flag + 2, "="), flag + 2, value ? value + 1 : "1");
        else if (!strncmp(flag, "-U", 2))
            tw_appendf(&text, "#undef %s\n", flag + 2);
        else if (!strncmp(flag, "-I", 2))
            TW_PUSH(&b->context, b->searched, flag + 2);
        else if (value && !strncmp(flag, "--pre-include", strlen("--pre-include")))
            tw_appendf(&text, "#include \"%s\"\n", value + 1);
    }
    return tw_string(&text);
}

static void build_in_folder(void *data) {
    build *b = data;
    tw_context *context = &b->context;
    const tw_program *program = b->kernel->program;
    b->folder = tw_make_folder(context);
    bool is_ascend = program->chip->family == TW_FAMILY_ASCEND;
    b->calls = is_ascend ? tw_ascend_call_macros(context, program->chip) : "";
    if (b->includes)
        write_headers(b); /* so that the author's copies of them are not taken */
    const char *source = is_ascend ? adapt(b, "", program->source) : program->source;
    const char *directives = is_ascend ? "" : directives_of(b);
    b->source =
        tw_format(context,
                  "#include \"%s.hpp\"\n%s#line 1 \"" SOURCE_NAME "\"\n%s\n#line 1 \"entry\"\n"
                  "extern \"C\" __attribute__((visibility(\"default\"))) const tw_sim_entry tw_sim_exported = "
                  "tw_sim_entry_of<%s>::entry();\n",
                  is_ascend ? tw_ascend_header(context, program->chip) : "cuda", directives, source, program->entry);
    bool has_authors_headers = b->includes || (!is_ascend && (tw_has_include(directives) || tw_has_include(source)));
    tw_blob library = tw_cached(context, has_authors_headers ? NULL : key_of(b), make_library, b);

    /* The hooks are linked last, so no text of the kernel's is taken for their mark. */
    char *mark = NULL, *end = (char *)library.bytes + library.size;
    for (char *at = (char *)library.bytes; (at = memmem(at, (size_t)(end - at), CONVERSIONS_MARK, 16)); at++)
        mark = at;
    if (!mark)
        tw_fail_as(context, TW_ERROR_INTERNAL, (tw_position){0}, "the simulator's hooks are not in the kernel");
    memcpy(mark + 16, (uintptr_t[]){(uintptr_t)tw_narrow_float, (uintptr_t)tw_widen_float}, 2 * sizeof(uintptr_t));
    tw_write_blob(context, path_of(b, "kernel.so"), library);
    load(b, path_of(b, "kernel.so"));
}

static tw_sim_kernel *build_kernel(const tw_program *program, const char *folder, const char *flags,
                                   tw_diagnostic *error) {
    build b = {.includes = folder, .flags = flags, .kernel = malloc(sizeof(tw_sim_kernel))};
    if (!b.kernel) {
        tw_diagnose(error, TW_ERROR_ENVIRONMENT, (tw_position){0}, "out of memory");
        return NULL;
    }
    *b.kernel = (tw_sim_kernel){.program = program, .file = -1};
    if (!tw_try(&b.context, build_in_folder, &b)) {
        *error = b.context.error;
        tw_sim_free(b.kernel);
        b.kernel = NULL;
    }
    if (b.folder)
        tw_remove_folder(b.folder);
    tw_context_free(&b.context);
    return b.kernel;
}

tw_sim_kernel *tw_sim_build(const tw_program *program, const char *flags, tw_diagnostic *error) {
    return build_kernel(program, NULL, flags, error);
}

tw_sim_kernel *tw_sim_build_beside(const tw_program *program, const char *folder, tw_diagnostic *error) {
    return build_kernel(program, folder, NULL, error);
}

void tw_sim_free(tw_sim_kernel *kernel) {
    if (kernel && kernel->library)
        dlclose(kernel->library);
    if (kernel && kernel->file >= 0)
        close(kernel->file);
    free(kernel);
}

/* bisheng builds the kernel and driver_host.hpp into one shared library, which launches it with triple chevrons. That
 * is the route that the vendor documents for kernels that use both kinds of core. */
#include "ascend/driver.h"

#include "base/command.h"
#include "base/integer.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static const char host_text[] = {
#include "ascend/driver_host.hpp.inc"
};

/* Launches on one stream run in turn, so they can share one; launches on two cannot. A captured graph may be
 * replayed on any stream, and after the kernel is gone, so it has its own, which is never freed. */
typedef struct {
    void *stream, *graph, *address;
} workspace;

struct tw_ascend_module {
    tw_context context;
    const tw_program *program;
    int32_t device;
    tw_blob library; /* these two only while it is being loaded */
    const char *folder;
    struct {
        const char *(*count_cores)(int32_t device, int64_t *cubes, int64_t *vectors);
        const char *(*sync_address)(int32_t device, void **address);
        const char *(*capturing_graph)(int32_t device, void *stream, void **graph);
        const char *(*allocate)(int32_t device, size_t bytes, void **address);
        const char *(*free)(int32_t device, void *address);
        const char *(*launch)(int32_t device, uint32_t blocks, void *stream, const uint64_t *words);
    } host;
    int64_t cores; /* of the kind that a block runs on */

    pthread_mutex_t lock; /* guards the context and the rest */
    void *sync_address;
    TW_LIST(workspace) workspaces;
    uint64_t *words;
};

#define FAIL(m, ...) tw_fail_as(&(m)->context, TW_ERROR_ENVIRONMENT, (tw_position){0}, __VA_ARGS__)

static void check(tw_ascend_module *m, const char *failure) {
    if (failure)
        tw_fail_as(&m->context, TW_ERROR_LAUNCH, (tw_position){0}, "on npu:%d, ACL's %s", m->device, failure);
}

/* ---- Building ---- */

typedef struct {
    tw_context *context;
    const char *source, *arch, *home, *folder;
    tw_blob library;
} build;

static const char *whole_source(tw_context *context, const tw_program *program) {
    tw_text text = {.context = context};
    tw_appendf(&text, "%s\n#define TW_LAUNCH ::%s<<<blocks, %lld, stream>>>(", program->source, program->entry,
               (long long)program->shared_bytes);
    for (int i = 0; i < program->arguments.count; i++)
        tw_appendf(&text, "%swords[%d]", i ? ", " : "", i);
    tw_appendf(&text, ")\n%s", host_text);
    return tw_string(&text);
}

static tw_blob run_bisheng(void *data) {
    build *b = data;
    tw_context *context = b->context;
    b->folder = tw_make_folder(context);
    const char *source = tw_format(context, "%s/kernel.asc", b->folder);
    const char *library = tw_format(context, "%s/kernel.so", b->folder);
    const char *include = tw_format(context, "-I%s/include", b->home);
    const char *words[] = {"bisheng", "-shared", source, "-o", library, "-fPIC", b->arch, "-O2", include, NULL};
    tw_write_file(context, source, b->source);
    tw_text output = {.context = context};
    int result = tw_run_command(words, -1, &output);
    if (result > 0)
        tw_fail_as(context, TW_ERROR_ENVIRONMENT, (tw_position){0},
                   "cannot run bisheng, the Ascend compiler: %s\tinstall CANN 9.1 or later, and source its set_env.sh",
                   strerror(result));
    if (result)
        tw_fail_as(context, TW_ERROR_ENVIRONMENT, (tw_position){0},
                   "bisheng failed:\n%.3000s\tcheck that CANN is 9.1 or later", tw_string(&output));
    return tw_read_blob(context, library);
}

static void find_or_build(void *data) {
    build *b = data;
    const char *key = tw_format(b->context, "bisheng %s %s %s\n%s", tw_identify_command(b->context, "bisheng"), b->arch,
                                b->home, b->source);
    b->library = tw_cached(b->context, key, run_bisheng, b);
}

tw_blob tw_ascend_build(tw_context *context, const tw_program *program) {
    const char *home = getenv("ASCEND_HOME_PATH");
    build b = {context, whole_source(context, program),
               program->chip == &tw_chip_a2 ? "--npu-arch=dav-2201" : "--npu-arch=dav-3510",
               home ? home : "/usr/local/Ascend/cann"};
    bool succeeded = tw_try(context, find_or_build, &b);
    if (b.folder)
        tw_remove_folder(b.folder);
    if (!succeeded)
        tw_fail_again(context);
    return b.library;
}

/* ---- Loading ---- */

static void *find_function(tw_ascend_module *m, void *library, const char *name) {
    void *function = library ? dlsym(library, name) : NULL;
    if (!function)
        FAIL(m, "cannot load what bisheng built: %s\tsource CANN's set_env.sh", dlerror());
    return function;
}

static void load(void *data) {
    tw_ascend_module *m = data;
    m->folder = tw_make_folder(&m->context);
    const char *path = tw_format(&m->context, "%s/kernel.so", m->folder);
    tw_write_blob(&m->context, path, m->library);

    /* Never closed: a queued launch may still need its code. */
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    *(void **)&m->host.count_cores = find_function(m, library, "tw_host_count_cores");
    *(void **)&m->host.sync_address = find_function(m, library, "tw_host_sync_address");
    *(void **)&m->host.capturing_graph = find_function(m, library, "tw_host_capturing_graph");
    *(void **)&m->host.allocate = find_function(m, library, "tw_host_allocate");
    *(void **)&m->host.free = find_function(m, library, "tw_host_free");
    *(void **)&m->host.launch = find_function(m, library, "tw_host_launch");

    int64_t cubes = 0, vectors = 0;
    check(m, m->host.count_cores(m->device, &cubes, &vectors));
    m->cores = m->program->uses_role[TW_CUBE] ? cubes : vectors;
    m->words = TW_NEW_ARRAY(&m->context, uint64_t, m->program->arguments.count);
}

tw_ascend_module *tw_ascend_load(const tw_program *program, tw_blob library, int device, tw_diagnostic *error) {
    tw_ascend_module *m = calloc(1, sizeof *m);
    if (!m) {
        tw_diagnose(error, TW_ERROR_ENVIRONMENT, (tw_position){0}, "out of memory");
        return NULL;
    }
    m->program = program;
    m->library = library;
    m->device = device;
    pthread_mutex_init(&m->lock, NULL);
    bool succeeded = tw_try(&m->context, load, m);
    if (m->folder)
        tw_remove_folder(m->folder);
    if (succeeded)
        return m;
    *error = m->context.error;
    tw_ascend_free(m);
    return NULL;
}

void tw_ascend_free(tw_ascend_module *module) {
    TW_EACH (used, module->workspaces)
        if (!used->graph)
            module->host.free(module->device, used->address);
    pthread_mutex_destroy(&module->lock);
    tw_context_free(&module->context);
    free(module);
}

/* ---- Launching ---- */

typedef struct {
    tw_ascend_module *module;
    int64_t grid;
    const tw_argument *arguments;
    void *stream;
} launch;

static void *workspace_for(tw_ascend_module *m, void *stream) {
    workspace made = {stream};
    check(m, m->host.capturing_graph(m->device, stream, &made.graph));
    TW_EACH (known, m->workspaces)
        if (known->stream == stream && known->graph == made.graph)
            return known->address;
    check(m, m->host.allocate(m->device, (size_t)(m->program->workspace_bytes * m->cores), &made.address));
    TW_PUSH(&m->context, m->workspaces, made);
    return made.address;
}

static uint64_t word_for(const launch *l, const tw_entry_argument *entry) {
    tw_ascend_module *m = l->module;
    if (entry->kind == TW_PASS_WORKSPACE)
        return m->program->workspace_bytes ? (uintptr_t)workspace_for(m, l->stream) : 0;
    if (entry->kind == TW_PASS_SYNC_ADDRESS) {
        if (!m->sync_address)
            check(m, m->host.sync_address(m->device, &m->sync_address));
        return (uintptr_t)m->sync_address;
    }
    const tw_argument *argument = &l->arguments[entry->parameter];
    return argument->given == TW_GIVEN_TENSOR ? (uintptr_t)argument->tensor.data : (uint64_t)argument->integer;
}

/* Every Ascend program loops over its grid, so no more blocks start than there are cores. */
static void start(void *data) {
    const launch *l = data;
    tw_ascend_module *m = l->module;
    for (int i = 0; i < m->program->arguments.count; i++)
        m->words[i] = word_for(l, &m->program->arguments.items[i]);
    check(m, m->host.launch(m->device, (uint32_t)tw_smaller(l->grid, m->cores), l->stream, m->words));
}

bool tw_ascend_launch(tw_ascend_module *module, int64_t grid, const tw_argument *arguments, void *stream,
                      tw_diagnostic *error) {
    pthread_mutex_lock(&module->lock);
    bool succeeded = tw_try(&module->context, start, &(launch){module, grid, arguments, stream});
    if (!succeeded)
        *error = module->context.error;
    pthread_mutex_unlock(&module->lock);
    return succeeded;
}

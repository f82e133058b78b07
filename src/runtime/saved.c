/* A saved kernel is a list of records, each a name, a space, the size of its value, a newline, the value and a newline:
 *
 *     tilewright-kernel  the format's version
 *     target             as tw_target_names spells it
 *     option             "name=value", for each that is set
 *     ir                 the text IR
 *     variant            its chip; and for each variant, in this order:
 *       capability       of the GPU that it was built for, or 0
 *       facts            for each parameter, its multiple and whether it may overlap
 *       entry, source
 *       grid             text IR with the kernel's parameters, the launch's grid and no body
 *       launch           "name=value", for each field of the program that a launch reads
 *       argument         for each of the entry function's: kind, parameter, swizzle and box
 *       image            what the vendor's compiler built
 *     check              the hash of all before it
 *
 * A stored variant holds all that its launch needs, so it runs the same under every later release, whatever that would
 * emit. A change to the records needs a new version, and the old ones must still open: tests/c/saved has one of each.
 */
#include "ir/expr.h"
#include "ir/stmt.h"
#include "ir/text.h"
#include "runtime/kernel.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { FORMAT_VERSION = 1 };

#define FIELD(name, member)                                                                                            \
    { name, offsetof(tw_program, member), sizeof((tw_program){0}.member) }

static const struct {
    const char *name;
    size_t offset, size;
} launch_fields[] = {
    FIELD("threads", threads),
    FIELD("shared_bytes", shared_bytes),
    FIELD("workspace_bytes", workspace_bytes),
    FIELD("is_persistent", is_persistent),
    FIELD("cluster_blocks", cluster_blocks),
    FIELD("is_cooperative", is_cooperative),
    FIELD("uses_cube", uses_role[TW_CUBE]),
};

static const char *const argument_kinds[] = {[TW_PASS_PARAMETER] = "parameter",
                                             [TW_PASS_TENSOR_MAP] = "tensor-map",
                                             [TW_PASS_WORKSPACE] = "workspace",
                                             [TW_PASS_SYNC_ADDRESS] = "sync-address"};

static const char *check_of(tw_context *context, const char *bytes, size_t size) {
    uint64_t hash = 0xcbf29ce484222325; /* FNV-1a, which unlike the cache's hash may never change */
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ (uint8_t)bytes[i]) * 0x100000001b3;
    return tw_format(context, "%016" PRIx64, hash);
}

/* ---- Saving ---- */

static void put_blob(tw_text *out, const char *name, tw_blob value) {
    tw_appendf(out, "%s %zu\n", name, value.size);
    tw_append_bytes(out, value.bytes, value.size);
    tw_append(out, "\n");
}

static void put(tw_text *out, const char *name, const char *value) {
    put_blob(out, name, (tw_blob){value, strlen(value)});
}

static void put_option(const char *name, const char *value, void *data) {
    tw_text *out = data;
    put(out, "option", tw_format(out->context, "%s=%s", name, value));
}

static const char *grid_text(tw_context *context, const tw_kernel *kernel, const tw_program *program) {
    tw_ir *ir = tw_clone_ir(context, kernel->ir);
    ir->body = NULL;
    for (int axis = 0; axis < 3; axis++)
        ir->grid[axis] =
            (tw_axis){tw_new_var(ir, "block", TW_I32), program->grid[axis] ? program->grid[axis] : tw_index(ir, 1)};
    return tw_print_ir(ir, false);
}

static void put_variant(tw_text *out, const tw_kernel *kernel, const tw_variant *variant, const tw_gpu_model *model) {
    tw_context *context = out->context;
    const tw_program *program = variant->program;
    put(out, "variant", variant->chip->name);
    put(out, "capability", tw_format(context, "%d", model ? model->capability : 0));
    tw_text facts = {.context = context};
    for (int i = 0; i < kernel->ir->parameters.count; i++)
        tw_appendf(&facts, " %d %d", variant->facts[i].multiple, variant->facts[i].may_overlap);
    put(out, "facts", tw_string(&facts));
    put(out, "entry", program->entry);
    put(out, "source", program->source);
    put(out, "grid", grid_text(context, kernel, program));
    for (int i = 0; i < TW_COUNT(launch_fields); i++) {
        int64_t value = 0;
        memcpy(&value, (const char *)program + launch_fields[i].offset, launch_fields[i].size);
        put(out, "launch", tw_format(context, "%s=%" PRId64, launch_fields[i].name, value));
    }
    TW_EACH (entry, program->arguments) {
        tw_text text = {.context = context};
        tw_appendf(&text, "%s %d %d", argument_kinds[entry->kind], entry->parameter, entry->swizzle_bytes);
        for (int axis = 0; axis < TW_MAX_RANK; axis++)
            tw_appendf(&text, " %" PRId64, entry->box[axis]);
        put(out, "argument", tw_string(&text));
    }
    put_blob(out, "image", tw_build_image(context, kernel, program, model));
}

/* For the best case, for every case that a launch has met, and perhaps for the worst. */
static void put_variants(tw_text *out, tw_kernel *kernel, const tw_gpu_model *model, bool covers_all) {
    tw_context *context = out->context;
    const tw_chip *chip = model ? tw_cuda_chip(model, &context->error) : kernel->chip;
    TW_LIST(const tw_fact *) cases = {0};
    tw_fact worst[TW_MAX_PARAMETERS];
    TW_PUSH(context, cases, kernel->best);
    for (const tw_variant *met = kernel->variants; met; met = met->next)
        TW_PUSH(context, cases, met->facts);
    tw_assume_worst_facts(kernel, worst);
    if (covers_all)
        TW_PUSH(context, cases, worst);

    TW_LIST(const tw_variant *) done = {0};
    TW_EACH (facts, cases) {
        const tw_variant *variant = chip ? tw_variant_for(kernel, chip, *facts, &context->error) : NULL;
        if (!variant && *facts != worst)
            tw_fail_again(context);
        bool is_new = variant;
        TW_EACH (earlier, done)
            is_new &= *earlier != variant;
        if (is_new)
            put_variant(out, kernel, variant, model);
        TW_PUSH(context, done, variant);
    }
}

typedef struct {
    tw_text out;
    tw_kernel *kernel;
    const tw_save_options *options;
} saving;

static void save(void *data) {
    saving *s = data;
    tw_text *out = &s->out;
    tw_kernel *kernel = s->kernel;
    put(out, "tilewright-kernel", tw_format(out->context, "%d", FORMAT_VERSION));
    put(out, "target", tw_target_names[kernel->options.target]);
    tw_list_options(out->context, &kernel->options, put_option, out);
    put(out, "ir", tw_print_ir(tw_clone_ir(out->context, kernel->ir), true));
    if (kernel->options.target == TW_TARGET_CUDA)
        for (int i = 0; i < s->options->gpu_count; i++)
            put_variants(out, kernel, &s->options->gpus[i], s->options->covers_all);
    else if (kernel->chip && s->options->for_npu)
        put_variants(out, kernel, NULL, s->options->covers_all);
    put(out, "check", check_of(out->context, out->bytes, out->length));
}

tw_blob tw_save(tw_context *context, tw_kernel *kernel, const tw_save_options *options) {
    saving s = {{.context = context}, kernel, options ? options : &(tw_save_options){0}};
    pthread_mutex_lock(&kernel->lock);
    tw_variant *latest = kernel->latest;
    bool succeeded = tw_try(context, save, &s);
    kernel->latest = latest;
    pthread_mutex_unlock(&kernel->lock);
    if (!succeeded)
        tw_fail_again(context);
    return (tw_blob){s.out.bytes, s.out.length};
}

static tw_blob make_saved(tw_context *context, void *data) {
    const saving *s = data;
    return tw_save(context, s->kernel, s->options);
}

void *tw_kernel_save(tw_kernel *kernel, const tw_save_options *options, size_t *size, tw_diagnostic *error) {
    return tw_export_blob(make_saved, &(saving){.kernel = kernel, .options = options}, size, error);
}

/* ---- Opening ---- */

typedef struct {
    tw_kernel *kernel;
    tw_context *context;
    const char *start, *at, *end;
    const tw_options *local;
} reader;

static void require(reader *r, bool holds) {
    if (!holds)
        tw_fail_as(r->context, TW_ERROR_ARGUMENT, (tw_position){0},
                   "these bytes are not a saved kernel, or are damaged\tsave or export it again");
}

/* The next record's value, ending in a zero byte. No bytes if it has another name. */
static tw_blob take_if(reader *r, const char *name) {
    size_t length = strlen(name), size = 0;
    if ((size_t)(r->end - r->at) <= length || memcmp(r->at, name, length) != 0 || r->at[length] != ' ')
        return (tw_blob){0};
    for (r->at += length + 1; r->at < r->end && *r->at >= '0' && *r->at <= '9' && size < INT32_MAX; r->at++)
        size = 10 * size + (size_t)(*r->at - '0');
    require(r, size + 2 <= (size_t)(r->end - r->at) && r->at[0] == '\n' && r->at[size + 1] == '\n');
    tw_blob value = {memcpy(tw_allocate(r->context, size + 1, 1), r->at + 1, size), size};
    r->at += size + 2;
    return value;
}

static tw_blob take(reader *r, const char *name) {
    tw_blob value = take_if(r, name);
    require(r, value.bytes);
    return value;
}

static int64_t next_number(reader *r, const char **text) {
    char *end = NULL;
    int64_t number = strtoll(*text, &end, 10);
    require(r, end != *text && number >= 0);
    *text = end;
    return number;
}

/* Ends the text at the separator, and returns the rest. */
static const char *split(reader *r, const char *text, char separator) {
    char *at = strchr(text, separator);
    require(r, at);
    *at = '\0';
    return at + 1;
}

static int index_in(reader *r, const char *const *names, int count, const char *name) {
    int i = 0;
    while (i < count && strcmp(names[i], name) != 0)
        i++;
    require(r, i < count);
    return i;
}

static void read_launch(reader *r, tw_program *program) {
    const tw_ir *ir = r->kernel->ir;
    tw_blob grid = take(r, "grid");
    const tw_ir *launch = tw_parse_ir(r->context, "<saved grid>", grid.bytes, grid.size);
    require(r, launch->parameters.count == ir->parameters.count);
    for (int axis = 0; axis < 3; axis++)
        program->grid[axis] = launch->grid[axis].extent;
    for (const char *name; (name = take_if(r, "launch").bytes);) {
        int64_t value = next_number(r, (const char *[]){split(r, name, '=')});
        for (int i = 0; i < TW_COUNT(launch_fields); i++)
            if (strcmp(launch_fields[i].name, name) == 0)
                memcpy((char *)program + launch_fields[i].offset, &value, launch_fields[i].size);
    }
    for (const char *kind; (kind = take_if(r, "argument").bytes);) {
        const char *numbers = split(r, kind, ' ');
        tw_entry_argument entry = {(tw_argument_kind)index_in(r, argument_kinds, TW_COUNT(argument_kinds), kind)};
        entry.parameter = (int)next_number(r, &numbers);
        entry.swizzle_bytes = (int)next_number(r, &numbers);
        for (int axis = 0; axis < TW_MAX_RANK; axis++)
            entry.box[axis] = next_number(r, &numbers);
        require(r, !entry.parameter || entry.parameter < ir->parameters.count);
        TW_PUSH(r->context, program->arguments, entry);
    }
}

static tw_variant *read_variant(reader *r, const char *chip) {
    tw_variant *variant = TW_NEW(r->context, tw_variant);
    tw_program *program = variant->program = TW_NEW(r->context, tw_program);
    require(r, (variant->chip = program->chip = tw_find_chip(chip)));
    variant->capability = (int)next_number(r, (const char *[]){take(r, "capability").bytes});
    const char *facts = take(r, "facts").bytes;
    for (int i = 0; i < r->kernel->ir->parameters.count; i++) {
        variant->facts[i].multiple = (uint8_t)next_number(r, &facts);
        variant->facts[i].may_overlap = next_number(r, &facts);
    }
    program->entry = take(r, "entry").bytes;
    program->source = take(r, "source").bytes;
    read_launch(r, program);
    variant->image = take(r, "image");
    return variant;
}

static void read_kernel(tw_kernel *kernel, void *data) {
    reader *r = data;
    r->kernel = kernel;
    r->context = &kernel->context;
    int64_t version = next_number(r, (const char *[]){take(r, "tilewright-kernel").bytes});
    if (version > FORMAT_VERSION)
        tw_fail_as(r->context, TW_ERROR_ENVIRONMENT, (tw_position){0},
                   "this kernel was saved in format %" PRId64 ", and this release reads up to %d\tupgrade Tilewright",
                   version, FORMAT_VERSION);
    reader last = *r;
    size_t check_bytes = sizeof "check 16\n" + 16;
    require(r, (size_t)(r->end - r->at) >= check_bytes);
    last.at = r->end -= check_bytes;
    require(r, strcmp(take(&last, "check").bytes, check_of(r->context, r->start, (size_t)(r->end - r->start))) == 0);

    tw_options options = {(tw_target)index_in(r, tw_target_names, TW_TARGET_ASCEND_950 + 1, take(r, "target").bytes),
                          .library_path = r->local ? r->local->library_path : NULL,
                          .z3_library = r->local ? r->local->z3_library : NULL};
    for (const char *name; (name = take_if(r, "option").bytes);)
        if (!tw_set_option(&options, name, split(r, name, '='), &r->context->error))
            tw_fail_again(r->context);
    tw_start_kernel(kernel, take(r, "ir"), &options);
    tw_variant **tail = &kernel->stored;
    for (const char *chip; (chip = take_if(r, "variant").bytes); tail = &(*tail)->next)
        *tail = read_variant(r, chip);
    require(r, r->at == r->end);
    kernel->latest = kernel->stored;
}

tw_kernel *tw_kernel_open(const void *bytes, size_t size, const tw_options *local, tw_diagnostic *error) {
    const char *start = bytes;
    return tw_make_kernel(read_kernel, &(reader){.start = start, .at = start, .end = start + size, .local = local},
                          error);
}

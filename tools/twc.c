/* twc: text IR in; the IR after any pass, or a target's source, out. The IR is verified after every pass. */
#include "ascend/target.h"
#include "base/text.h"
#include "cuda/target.h"

#include "ir/text.h"
#include "ir/verify.h"
#include "schedule/search.h"

#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

static const char usage[] = "usage: twc [options] FILE\n"
                            "Compiles text IR, from standard input if FILE is -, and prints the source.\n"
                            "  --chip NAME       sm_80, sm_86, sm_90 (the default), a2 or 950\n"
                            "  --after PASS      stop there and print the IR; 'input' is before the first pass\n"
                            "  --each            print the IR after every pass, as it runs\n"
                            "  --passes A,B,...  run only these, in this order, and print the IR\n"
                            "  --list            print the names of the chip's passes\n"
                            "  --positions       print source positions with the IR\n"
                            "  --time            print the time of each pass to standard error\n"
                            "  --z3 PATH         schedule loops exactly, with this libz3\n"
                            "  --no-tma, --no-warp-specialization\n";

typedef struct {
    tw_context context;
    const char *path, *chip, *after, *passes, *z3;
    int each, list, positions, time, no_tma, no_warp_specialization;
    tw_ir *latest_ir;
    double since;
} session;

#define FAIL(s, ...) tw_fail_as(&(s)->context, TW_ERROR_ARGUMENT, (tw_position){0}, __VA_ARGS__)

static double milliseconds(void) {
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static tw_text read_input(session *s) {
    FILE *file = strcmp(s->path, "-") == 0 ? stdin : fopen(s->path, "rb");
    if (!file)
        FAIL(s, "cannot open %s: %s", s->path, strerror(errno));
    tw_text text = {.context = &s->context};
    char bytes[4096];
    while (!feof(file) && !ferror(file))
        tw_append_bytes(&text, bytes, fread(bytes, 1, sizeof bytes, file));
    int reason = ferror(file) ? errno : 0;
    fclose(file);
    if (reason)
        FAIL(s, "cannot read %s: %s", s->path, strerror(reason));
    return text;
}

/* ---- Choosing passes ---- */

static const tw_pass *find_pass(session *s, const tw_pass *table, const char *name) {
    for (const tw_pass *pass = table; pass->name; pass++)
        if (strcmp(pass->name, name) == 0)
            return pass;
    FAIL(s, "%s has no pass named '%s'\t--list names them", s->chip, name);
}

static const tw_pass *choose_passes(session *s, const tw_pass *table) {
    TW_LIST(tw_pass) chosen = {0};
    if (s->passes) {
        char *rest = (char *)tw_format(&s->context, "%s", s->passes);
        for (const char *name; (name = strtok_r(rest, ",", &rest));)
            TW_PUSH(&s->context, chosen, *find_pass(s, table, name));
    } else if (!s->after) {
        return table;
    } else if (strcmp(s->after, "input") != 0) {
        for (const tw_pass *pass = table, *last = find_pass(s, table, s->after); pass <= last; pass++)
            TW_PUSH(&s->context, chosen, *pass);
    }
    TW_PUSH(&s->context, chosen, (tw_pass){0});
    return chosen.items;
}

/* ---- Running them ---- */

static void verify(void *ir) { tw_verify(ir); }

static void observe(const tw_pass *pass, tw_ir *ir, void *data) {
    session *s = data;
    if (s->time)
        fprintf(stderr, "%8.3f ms  %s\n", milliseconds() - s->since, pass->name);
    if (s->each)
        printf("# after %s\n%s\n", pass->name, tw_print_ir(ir, s->positions));
    if (!tw_try(&s->context, verify, ir))
        tw_fail_as(&s->context, TW_ERROR_INTERNAL, (tw_position){s->context.error.file, s->context.error.line},
                   "the IR is not valid after %s: %s", pass->name, s->context.error.cause);
    s->latest_ir = ir;
    s->since = milliseconds();
}

static void compile(void *data) {
    session *s = data;
    const tw_chip *chip = tw_find_chip(s->chip);
    if (!chip)
        FAIL(s, "unknown chip '%s'\tuse sm_80, sm_86, sm_90, a2 or 950", s->chip);
    const tw_pass *table = chip->family == TW_FAMILY_CUDA ? tw_cuda_passes() : tw_ascend_passes();
    if (s->list) {
        for (const tw_pass *pass = table; pass->name; pass++)
            puts(pass->name);
        return;
    }
    tw_job job = {chip, choose_passes(s, table), {s->no_warp_specialization, s->no_tma, s->z3}, observe, s};
    tw_text text = read_input(s);
    s->since = milliseconds();
    tw_ir *ir = tw_parse_ir(&s->context, s->path, tw_string(&text), text.length);
    tw_verify(ir);
    observe(&(tw_pass){"input"}, ir, s);
    const tw_program *program = tw_run_job(&s->context, ir, &job);
    fputs(job.passes == table ? program->source : tw_print_ir(s->latest_ir, s->positions), stdout);
}

/* False if they make no sense. */
static bool read_options(session *s, int count, char **words) {
    const struct option options[] = {{"chip", required_argument, NULL, 'c'},
                                     {"after", required_argument, NULL, 'a'},
                                     {"passes", required_argument, NULL, 'p'},
                                     {"z3", required_argument, NULL, 'z'},
                                     {"each", no_argument, &s->each, 1},
                                     {"list", no_argument, &s->list, 1},
                                     {"positions", no_argument, &s->positions, 1},
                                     {"time", no_argument, &s->time, 1},
                                     {"no-tma", no_argument, &s->no_tma, 1},
                                     {"no-warp-specialization", no_argument, &s->no_warp_specialization, 1},
                                     {0}};
    for (int option; (option = getopt_long(count, words, "", options, NULL)) != -1;) {
        if (option == '?')
            return false;
        if (option)
            *(option == 'c' ? &s->chip : option == 'a' ? &s->after : option == 'z' ? &s->z3 : &s->passes) = optarg;
    }
    s->path = words[optind];
    return count - optind == !s->list && !(s->after && s->passes);
}

int main(int count, char **words) {
    session s = {.chip = "sm_90"};
    if (count == 2 && strcmp(words[1], "--help") == 0)
        return fputs(usage, stdout) < 0;
    if (!read_options(&s, count, words)) {
        fputs(usage, stderr);
        return 2;
    }
    bool succeeded = tw_try(&s.context, compile, &s);
    const tw_diagnostic *error = &s.context.error;
    fflush(stdout);
    if (!succeeded && error->line)
        fprintf(stderr, "%s:%d: ", error->file, error->line);
    if (!succeeded)
        fprintf(stderr, "error: %s\n%s%s", error->cause, error->remedy, *error->remedy ? "\n" : "");
    tw_context_free(&s.context);
    return !succeeded;
}

/* usage: compile_many THREADS COMPILATIONS FILE...
 *
 * Compiles the files in turn, for each chip in turn, from several threads. Each must give the same text every time,
 * whether source or a refusal. The sanitizer that this is built with reports races or leaks. */
#include "tilewright.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CHIPS = 4, MOST_THREADS = 64, MOST_FILES = 256, MOST_BYTES = 1 << 16 };

static const tw_options chips[CHIPS] = {{TW_TARGET_CUDA, "sm_90"},
                                        {TW_TARGET_CUDA, "sm_80"},
                                        {.target = TW_TARGET_ASCEND_A2},
                                        {.target = TW_TARGET_ASCEND_950}};

typedef struct {
    char text[MOST_BYTES];
    size_t length;
    _Atomic(char *) results[CHIPS];
} input;

static input inputs[MOST_FILES];
static int input_count, wanted;
static atomic_int started, compiled, differing;

static char *result_of(const input *in, int chip) {
    tw_diagnostic error;
    tw_kernel *kernel = tw_kernel_create(in->text, in->length, &chips[chip], &error);
    char *result = strdup(kernel ? tw_kernel_source(kernel) : error.cause);
    if (kernel) {
        free(tw_kernel_report(kernel, &error));
        compiled++;
    }
    tw_kernel_destroy(kernel);
    return result;
}

static void *work(void *unused) {
    for (int number; (number = started++) < wanted;) {
        input *in = &inputs[number / CHIPS % input_count];
        char *result = result_of(in, number % CHIPS), *first = NULL;
        if (!atomic_compare_exchange_strong(&in->results[number % CHIPS], &first, result)) {
            differing += strcmp(first, result) != 0;
            free(result);
        }
    }
    return unused;
}

int main(int count, char **words) {
    int thread_count = count > 3 ? (int)strtol(words[1], NULL, 10) : 0;
    if (thread_count < 1 || thread_count > MOST_THREADS || count - 3 > MOST_FILES)
        return fputs("usage: compile_many THREADS COMPILATIONS FILE...\n", stderr), 2;
    wanted = (int)strtol(words[2], NULL, 10);
    for (; input_count < count - 3; input_count++) {
        FILE *file = fopen(words[3 + input_count], "rb");
        if (!file)
            return perror(words[3 + input_count]), 2;
        inputs[input_count].length = fread(inputs[input_count].text, 1, MOST_BYTES, file);
        fclose(file);
    }
    pthread_t threads[MOST_THREADS];
    for (int i = 0; i < thread_count; i++)
        if (pthread_create(&threads[i], NULL, work, NULL))
            return fputs("cannot start a thread\n", stderr), 2;
    for (int i = 0; i < thread_count; i++)
        pthread_join(threads[i], NULL);
    printf("%d compilations on %d threads: %d gave source, %d differed from the first of their kind\n", wanted,
           thread_count, compiled, differing);
    return differing || !compiled;
}

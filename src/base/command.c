#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier): for pipe2
#include "base/command.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

const char *tw_make_folder(tw_context *context) {
    const char *parent = getenv("TMPDIR");
    parent = parent && *parent ? parent : "/tmp";
    const char *folder = mkdtemp((char *)tw_format(context, "%s/tilewright-XXXXXX", parent));
    if (!folder)
        tw_fail_as(context, TW_ERROR_ENVIRONMENT, (tw_position){0},
                   "cannot make a folder in %s: %s\tset TMPDIR to a folder that you may write in", parent,
                   strerror(errno));
    return folder;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

void tw_remove_folder(const char *folder) { nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS); }

void tw_write_file(tw_context *context, const char *path, const char *text) {
    FILE *file = fopen(path, "we");
    bool is_written = file && fputs(text, file) >= 0;
    if ((file && fclose(file)) || !is_written)
        tw_fail_as(context, TW_ERROR_ENVIRONMENT, (tw_position){0},
                   "cannot write %s: %s\tset TMPDIR to a folder with free space", path, strerror(errno));
}

int tw_run_command(const char *const *words, int input, tw_text *output) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC))
        return errno;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    if (input >= 0)
        posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
    pid_t child = 0;
    int result = posix_spawnp(&child, words[0], &actions, NULL, (char *const *)words, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    char bytes[4096];
    for (ssize_t count; (count = TEMP_FAILURE_RETRY(read(ends[0], bytes, sizeof bytes))) > 0;)
        tw_append_bytes(output, bytes, (size_t)count);
    close(ends[0]);
    int status = 0;
    if (!result)
        TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    return status ? -1 : result;
}

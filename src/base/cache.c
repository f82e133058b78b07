/* An entry is one file, named after the hash of its key: a header, the whole key, and the value. So two keys never
 * answer for each other, whatever their hashes. It is written under another name and then renamed, and checked when it
 * is read, so nothing needs a lock or a flush.
 *
 * Entries are spread over a few folders, each with its share of the limit. A write scans only its own folder, and
 * removes what was used longest ago; the files of writers that were killed go the same way. */
#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier): for secure_getenv
#include "base/cache.h"

#include "base/command.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SHARDS = 16, DEFAULT_MB = 1024, LEAST_BYTES = 16384 /* that an entry counts for, which bounds their number */ };

typedef struct {
    char format[8];
    uint64_t key_size, value_size, value_hash;
} header;

static const char format[8] = "twcache1";
static _Atomic int64_t hits, misses;

uint64_t tw_hash_bytes(uint64_t hash, const void *bytes, size_t size) {
    hash += size + 1;
    for (size_t at = 0; at < size; at += 8) {
        uint64_t word = 0;
        if (size - at >= 8)
            memcpy(&word, (const char *)bytes + at, 8);
        else
            memcpy(&word, (const char *)bytes + at, size - at);
        hash = (hash ^ word) * 0x9e3779b97f4a7c15;
        hash ^= hash >> 29;
    }
    return hash;
}

/* ---- Folders ---- */

static const char *setting(const char *name) {
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

static int64_t shard_limit(void) {
    const char *given = setting("TILEWRIGHT_CACHE_MB");
    char *end = NULL;
    long long megabytes = given ? strtoll(given, &end, 10) : DEFAULT_MB;
    if ((end && *end) || megabytes < 0)
        megabytes = DEFAULT_MB;
    return (megabytes < INT32_MAX ? megabytes : INT32_MAX) * ((1 << 20) / SHARDS);
}

/* The last part is ours alone, so clearing the cache removes nothing else of the user's. */
static bool find_root(char path[PATH_MAX]) {
    static const char *const places[][2] = {
        {"TILEWRIGHT_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "/tilewright"}, {"HOME", "/.cache/tilewright"}};
    for (int i = 0; i < TW_COUNT(places); i++)
        if (setting(places[i][0]))
            return snprintf(path, PATH_MAX, "%s%s/entries-%u", setting(places[i][0]), places[i][1], geteuid()) <
                   PATH_MAX;
    return false;
}

/* Entries are code that will be run, so a folder that someone else could have filled is not used. */
static int open_private(int parent, const char *path, bool creates) {
    if (creates)
        mkdirat(parent, path, S_IRWXU);
    struct stat status;
    int folder = openat(parent, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder >= 0 && (fstat(folder, &status) || status.st_uid != geteuid() || status.st_mode & (S_IWGRP | S_IWOTH))) {
        close(folder);
        return -1;
    }
    return folder;
}

/* The folder for a key, or -1; and the entry's name in it. */
static int open_shard(const char *key, bool creates, char name[32]) {
    char path[PATH_MAX];
    if (!shard_limit() || !find_root(path))
        return -1;
    for (char *slash = path; creates && (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, S_IRWXU);
    }
    int root = open_private(AT_FDCWD, path, creates);
    if (root < 0)
        return -1;
    snprintf(name, 32, "%016" PRIx64, tw_hash_bytes(0, key, strlen(key)));
    int shard = open_private(root, (char[]){name[0], '\0'}, creates);
    close(root);
    return shard;
}

void tw_cache_clear(void) {
    char path[PATH_MAX];
    if (find_root(path))
        tw_remove_folder(path);
}

void tw_cache_statistics(int64_t *found, int64_t *built) {
    *found = hits;
    *built = misses;
}

/* ---- Reading ---- */

static char *read_entry(FILE *file, const char *key, size_t *size) {
    header head;
    struct stat status;
    size_t key_size = strlen(key);
    if (fstat(fileno(file), &status) || fread(&head, sizeof head, 1, file) != 1 ||
        memcmp(head.format, format, sizeof format) != 0 || head.key_size != key_size ||
        (uint64_t)status.st_size < sizeof head + key_size ||
        head.value_size != (uint64_t)status.st_size - sizeof head - key_size)
        return NULL;
    *size = head.value_size;
    char *bytes = malloc(key_size + *size + 1);
    if (bytes && fread(bytes, 1, key_size, file) == key_size && memcmp(bytes, key, key_size) == 0 &&
        fread(bytes, 1, *size, file) == *size && tw_hash_bytes(0, bytes, *size) == head.value_hash)
        return bytes;
    free(bytes);
    return NULL;
}

static FILE *open_in(int folder, const char *name, int flags, const char *mode) {
    int descriptor = openat(folder, name, flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, S_IRUSR | S_IWUSR);
    FILE *file = descriptor < 0 ? NULL : fdopen(descriptor, mode);
    if (descriptor >= 0 && !file)
        close(descriptor);
    return file;
}

void *tw_cache_read(const char *key, size_t *size) {
    char name[32];
    int shard = open_shard(key, false, name);
    if (shard < 0)
        return NULL;
    FILE *file = open_in(shard, name, O_RDONLY, "r");
    char *value = file ? read_entry(file, key, size) : NULL;
    if (value)
        futimens(fileno(file), NULL);
    if (file)
        fclose(file);
    close(shard);
    return value;
}

/* ---- Writing ---- */

typedef struct {
    const char *name;
    int64_t used, bytes;
} listed;

typedef struct {
    tw_context context;
    DIR *folder;
    int64_t room;
} trimming;

static int64_t counted(int64_t bytes) { return bytes > LEAST_BYTES ? bytes : LEAST_BYTES; }

static int newest_first(const void *a, const void *b) {
    int64_t first = ((const listed *)a)->used, second = ((const listed *)b)->used;
    return (first < second) - (first > second);
}

static void trim(void *data) {
    trimming *t = data;
    TW_LIST(listed) files = {0};
    struct stat status;
    for (const struct dirent *each; (each = readdir(t->folder));)
        if (!fstatat(dirfd(t->folder), each->d_name, &status, AT_SYMLINK_NOFOLLOW) && S_ISREG(status.st_mode))
            TW_PUSH(&t->context, files,
                    (listed){tw_format(&t->context, "%s", each->d_name),
                             status.st_mtim.tv_sec * 1000000 + status.st_mtim.tv_nsec / 1000, counted(status.st_size)});
    if (files.count)
        qsort(files.items, (size_t)files.count, sizeof *files.items, newest_first);
    TW_EACH (file, files)
        if ((t->room -= file->bytes) < 0)
            unlinkat(dirfd(t->folder), file->name, 0);
}

static void write_entry(int shard, const char *name, const char *key, const void *value, size_t size) {
    static _Atomic unsigned writes;
    char draft[64];
    snprintf(draft, sizeof draft, "%s.%d.%u", name, (int)getpid(), writes++);
    FILE *file = open_in(shard, draft, O_WRONLY | O_CREAT | O_EXCL, "w");
    if (!file)
        return;
    header head = {.key_size = strlen(key), .value_size = size, .value_hash = tw_hash_bytes(0, value, size)};
    memcpy(head.format, format, sizeof format);
    bool is_whole =
        fwrite(&head, sizeof head, 1, file) == 1 && fputs(key, file) >= 0 && fwrite(value, 1, size, file) == size;
    if (fclose(file) || !is_whole || renameat(shard, draft, shard, name))
        unlinkat(shard, draft, 0);
}

void tw_cache_write(const char *key, const void *value, size_t size) {
    char name[32];
    int shard = open_shard(key, true, name);
    if (shard < 0)
        return;
    trimming t = {.folder = fdopendir(shard),
                  .room = shard_limit() - counted((int64_t)(sizeof(header) + strlen(key) + size))};
    if (t.folder && t.room >= 0 && tw_try(&t.context, trim, &t))
        write_entry(shard, name, key, value, size);
    tw_context_free(&t.context);
    if (t.folder)
        closedir(t.folder);
    else
        close(shard);
}

tw_blob tw_cached(tw_context *context, const char *key, tw_blob (*make)(void *data), void *data) {
    tw_blob blob = {0};
    char *found = key ? tw_cache_read(key, &blob.size) : NULL;
    if (found) {
        hits++;
        blob.bytes = memcpy(tw_allocate(context, blob.size + 1, 1), found, blob.size);
        free(found);
        return blob;
    }
    misses++;
    blob = make(data);
    if (key)
        tw_cache_write(key, blob.bytes, blob.size);
    return blob;
}

/* ---- Other files ---- */

bool tw_has_include(const char *source) {
    for (const char *at = source; (at = strchr(at, '#'));) {
        at += 1 + strspn(at + 1, " \t\\\n");
        if (strncmp(at, "include", strlen("include")) == 0 || strncmp(at, "/*", 2) == 0)
            return true;
    }
    return false;
}

/* An ELF file starts with its build id and the sizes of its parts. Its path and its time change with a reinstall. */
const char *tw_identify_file(tw_context *context, const char *path) {
    char start[4096];
    struct stat status = {0};
    FILE *file = path && !stat(path, &status) ? fopen(path, "re") : NULL;
    size_t count = file ? fread(start, 1, sizeof start, file) : 0;
    if (file)
        fclose(file);
    return tw_format(context, "%jd-%016" PRIx64, (intmax_t)status.st_size, tw_hash_bytes(0, start, count));
}

const char *tw_find_file(tw_context *context, const char *folders, const char *name) {
    for (const char *folder = folders; folder && *folder; folder += strspn(folder, ":")) {
        int length = (int)strcspn(folder, ":");
        const char *path = tw_format(context, "%.*s/%s", length, folder, name);
        if (length && !access(path, R_OK))
            return path;
        folder += length;
    }
    return NULL;
}

const char *tw_identify_command(tw_context *context, const char *name) {
    return tw_identify_file(context, strchr(name, '/') ? name : tw_find_file(context, getenv("PATH"), name));
}

tw_blob tw_read_blob(tw_context *context, const char *path) {
    struct stat status = {0};
    bool exists = !stat(path, &status);
    size_t size = (size_t)status.st_size;
    char *bytes = tw_allocate(context, size + 1, 1);
    FILE *file = exists ? fopen(path, "re") : NULL;
    bool is_read = file && fread(bytes, 1, size, file) == size;
    if ((file && fclose(file)) || !is_read)
        tw_fail_as(context, TW_ERROR_ENVIRONMENT, (tw_position){0}, "cannot read %s: %s", path, strerror(errno));
    return (tw_blob){bytes, size};
}

void tw_write_blob(tw_context *context, const char *path, tw_blob blob) {
    FILE *file = fopen(path, "we");
    bool is_written = file && fwrite(blob.bytes, 1, blob.size, file) == blob.size;
    if ((file && fclose(file)) || !is_written)
        tw_fail_as(context, TW_ERROR_ENVIRONMENT, (tw_position){0},
                   "cannot write %s: %s\tset TMPDIR to a folder with free space", path, strerror(errno));
}

// MUTANT=n removes the wait on line n. On an NPU, where that always leaves a flag set, MUTANT=-n also removes the
// signals that it waited for, so that only the order is lost. A launch with MUTANT=0 must come first, to find those.
#define UNSEEN __attribute__((noinline, no_sanitize("thread"))) static

extern "C" {
char *getenv(const char *name);
int atoi(const char *text);
}

UNSEEN int mutant() { return atoi(getenv("MUTANT")); }
UNSEEN bool keeps(int line) { return mutant() != line && mutant() != -line; }

#ifdef __NPU_ARCH__
enum { CORES = 64 * 3, FLAGS = 8 * 8 * 8 + 16, MOST_WAITS = 1 << 12 };
static int signals[CORES][FLAGS], waits[CORES][FLAGS];
static short waited_at[CORES][FLAGS][MOST_WAITS];

UNSEEN int this_core() { return block_idx * 3 + (ASC_IS_AIC ? 0 : 1 + asc_get_sub_block_id()); }
UNSEEN void forget_counts() {
    for (int flag = 0, core = this_core(); flag < FLAGS; flag++)
        signals[core][flag] = waits[core][flag] = 0;
}
UNSEEN bool keeps_signal(int waiter, int flag) {
    int line = waited_at[waiter][flag][signals[this_core()][flag]++];
    return !mutant() || mutant() != -line;
}
UNSEEN bool keeps_wait_for(int line, int flag) {
    int core = this_core();
    if (!mutant())
        waited_at[core][flag][waits[core][flag]++] = line;
    return keeps(line);
}
UNSEEN bool keeps_notify(int, int from, int to, int id) { return keeps_signal(this_core(), from * 64 + to * 8 + id); }
UNSEEN bool keeps_wait(int line, int from, int to, int id) { return keeps_wait_for(line, from * 64 + to * 8 + id); }
UNSEEN bool keeps_block_arrive(int, int, int id) { return keeps_signal(block_idx * 3 + ASC_IS_AIC, 512 + id); }
UNSEEN bool keeps_block_wait(int line, int, int id) { return keeps_wait_for(line, 512 + id); }
#endif

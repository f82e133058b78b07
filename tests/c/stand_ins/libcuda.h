/* What the stand-in for libcuda offers to a test. */
#ifndef TW_TESTS_LIBCUDA_H
#define TW_TESTS_LIBCUDA_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    bool refuses_launches;
    int argument_count;    /* how many of a launch's arguments to keep */
    uint64_t arguments[8]; /* the first 8 bytes of each; of a tensor map, the address that it describes */
    void *stream;
} stand_in_state;

extern stand_in_state stand_in;

/* One line for each call since the last time. */
const char *stand_in_take_calls(void);
/* Whose context is current; -1 for none. */
int stand_in_current_device(void);
void stand_in_set_device(int device);

#endif

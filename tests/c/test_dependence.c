/* Dependences, against the elements that each statement really touches in each run of a random loop nest. */
#include "random.h"

#include "analysis/dependence.h"

enum { NODES = 4, OUTER = 2, INNER = 4, RUNS = OUTER * INNER };

static const char *random_region(int extent) {
    const char *name = ONE_OF(const char *, "s", "s", "A", "B", "ring");
    if (strcmp(name, "ring") == 0)
        name = one_in(6) ? "ring{k % 3}" : FORMAT("ring{(t + %d) %% 3}", between(0, 2));
    const char *start = FORMAT(
        "%s + %d",
        ONE_OF(const char *, "0", "k", "k * 4", "k * 4", "12 - k * 4", "o * 16 + k * 4", "n", "k % 2 * 4", "o * 4"),
        ONE_OF(int, 0, 0, 1, 3, 4, 8));
    return FORMAT("%s[%s, %s +: %d]", name, ONE_OF(const char *, "0", "0", "0", "1", "o", "k"), start, extent);
}

static bool overlap(const tw_region *a, const tw_value *when_a, const tw_region *b, const tw_value *when_b) {
    if (a->buffer != b->buffer)
        return a->buffer->may_overlap && b->buffer->may_overlap;
    for (int axis = 0; axis < tw_index_count(a->buffer); axis++) {
        int64_t gap = value_of(b->start[axis], when_b) - value_of(a->start[axis], when_a);
        if (axis == a->buffer->rank ? gap != 0 : gap >= a->extent[axis] || -gap >= b->extent[axis])
            return false;
    }
    return true;
}

static bool conflict(const tw_stmt *a, const tw_value *when_a, const tw_stmt *b, const tw_value *when_b) {
    return overlap(&a->regions[0], when_a, &b->regions[0], when_b) ||
           overlap(&a->regions[0], when_a, &b->regions[1], when_b) ||
           overlap(&a->regions[1], when_a, &b->regions[0], when_b);
}

/* INT32_MAX if there is none. */
static int nearest(tw_dependences found, int from, int to) {
    int distance = INT32_MAX;
    TW_EACH (each, found)
        if (each->from == from && each->to == to && each->distance < distance)
            distance = each->distance;
    return distance;
}

static bool ends_on_an_odd_node(const tw_dependence *dependence, void *unused) {
    (void)unused;
    return dependence->to % 2;
}

/* By a dependence between the two, or by a final one that ends no later. */
static bool is_covered(tw_dependences found, tw_is_final *is_final, int from, int to, int distance) {
    TW_EACH (each, found)
        if (each->from == from && is_final && is_final(each, NULL) &&
            each->distance * NODES + each->to <= distance * NODES + to)
            return true;
    return nearest(found, from, to) <= distance;
}

/* All of them, or with `is_final` only the nearest. */
static tw_dependences dependences_of(const char *body, bool may_overlap, tw_is_final *is_final, tw_stmt *nodes[NODES]) {
    const char *mark = may_overlap ? "may_overlap" : "";
    tw_ir *ir = kernel_of(FORMAT("size n; tensor A: f32[4, 64] %s; tensor B: f32[4, 64] %s\n"
                                 "alloc s: shared f32[4, 64]; alloc ring: shared f32[4, 64] versions=3\n"
                                 "for o = 0, %d { for k = 0, %d { clock t period=3\n%s } }",
                                 mark, mark, OUTER, INNER, body));
    tw_stmt *loop = ir->body->next->next;
    tw_scope top = tw_top_scope(ir), outer = tw_inner_scope(&top, loop), inner = tw_inner_scope(&outer, loop->body);
    int count = 0;
    TW_EACH_STMT (stmt, loop->body->body->next)
        nodes[count++] = stmt;
    return is_final ? tw_nearest_dependences(ir, &inner, nodes, count, is_final, NULL)
                    : tw_find_dependences(ir, &inner, nodes, count);
}

static void check_none_is_missed(void *unused) {
    (void)unused;
    tw_text body = {.context = &context};
    for (int node = 0, extent = between(2, 5); node < NODES; node++)
        tw_appendf(&body, "copy %s, %s on threads\n", random_region(extent), random_region(extent));
    tw_stmt *nodes[NODES];
    tw_is_final *is_final = one_in(2) ? ends_on_an_odd_node : NULL;
    tw_dependences found = dependences_of(tw_string(&body), one_in(5), is_final, nodes);
    tw_value values[RUNS][4], n = between(0, 9);
    for (int run = 0; run < RUNS; run++)
        memcpy(values[run], (tw_value[]){n, run / INNER, run % INNER, run % 3}, sizeof values[run]);
    for (int first = 0; first < RUNS * NODES; first++)
        for (int second = first + 1; second < RUNS * NODES; second++) {
            int from = first % NODES, to = second % NODES, distance = second / NODES - first / NODES;
            if (conflict(nodes[from], values[first / NODES], nodes[to], values[second / NODES]) &&
                !check_at(__FILE__, __LINE__, is_covered(found, is_final, from, to, distance),
                          FORMAT("%d to %d, %d apart", from, to, distance), tw_string(&body)))
                return;
        }
}

static void check_precision(void *unused) {
    (void)unused;
    static const struct {
        const char *first, *second;
        int forward, back;
    } cases[] = {
        {"fill s, 0", "copy A, s", 0, 1},
        {"copy A, s", "copy B, s", INT32_MAX, INT32_MAX},
        {"fill s[0, 0 +: 4], 0", "fill s[0, 4 +: 4], 0", INT32_MAX, INT32_MAX},
        {"fill s[0, n +: 4], 0", "fill s[0, n + 4 +: 4], 0", INT32_MAX, INT32_MAX},
        {"fill A[o, k * 4 +: 4], 0", "fill A[o, k * 4 +: 4], 1", 0, INT32_MAX},
        {"fill ring{t % 3}, 0", "copy A, ring{t % 3}", 0, 3},
        {"fill ring{t % 3}, 0", "copy A, ring{(t + 1) % 3}", 2, 1},
        {"atomic A[0, 0], 1", "atomic A[0, 0], 2", INT32_MAX, INT32_MAX},
        {"atomic A[0, 0], 1", "atomic A[0, 0], 2 combine=max", 0, 1},
    };
    for (int i = 0; i < TW_COUNT(cases); i++) {
        const char *body = FORMAT("%s on threads; %s on threads", cases[i].first, cases[i].second);
        tw_dependences found = dependences_of(body, false, NULL, (tw_stmt *[NODES]){0});
        check_at(__FILE__, __LINE__, nearest(found, 0, 1) == cases[i].forward && nearest(found, 1, 0) == cases[i].back,
                 body, FORMAT("%d and %d", nearest(found, 0, 1), nearest(found, 1, 0)));
    }
}

int main(void) {
    for_seeds(1, check_precision);
    for_seeds(rounds(2000), check_none_is_missed);
    return failures != 0;
}

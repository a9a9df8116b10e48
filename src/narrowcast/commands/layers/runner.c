/* Written by narrowcast. It runs your narrowcast_kernel on each case, and names what is wrong. */
#include <stdio.h>
#include <string.h>

#include "narrowcast_kernel.h"

typedef $element element;

typedef struct {
    const char *about;
    narrowcast_layer layer;
    const element *input, *expected;
    const float *allowed_error; /* Null if outputs must be equal. */
    long size;
} golden_case;

$includes

static const golden_case cases[] = {
$cases
};

enum { UNWRITTEN = 0x5A, GUARD = 64 };
static element output[$largest + GUARD];

static int is_right(const golden_case *test, long at) {
    double error = (double)output[at] - (double)test->expected[at];
    double allowed = test->allowed_error ? test->allowed_error[at] : 0;
    return error <= allowed && -error <= allowed;
}

static int passes(const golden_case *test) {
    const int32_t *shape = test->layer.output_shape;
    const unsigned char *guard = (const unsigned char *)(output + test->size);
    long wrong = 0, first = 0;

    memset(output, UNWRITTEN, sizeof output);
    narrowcast_kernel(&test->layer, test->input, output);
    for (long at = 0; at < test->size; at++) {
        if (!is_right(test, at) && !wrong++) first = at;
    }
    if (wrong) {
        long pixel = first / shape[3];
        printf("%s\n  %ld of %ld outputs are wrong. The first is image %ld, row %ld, column %ld, "
               "channel %ld: $format, not $format.\n",
               test->about, wrong, test->size, pixel / shape[2] / shape[1], pixel / shape[2] % shape[1],
               pixel % shape[2], first % shape[3], output[first], test->expected[first]);
        return 0;
    }
    for (size_t at = 0; at < GUARD * sizeof(element); at++) {
        if (guard[at] != UNWRITTEN) {
            printf("%s\n  The kernel wrote past the end of its output.\n", test->about);
            return 0;
        }
    }
    return 1;
}

int main(void) {
    int count = (int)(sizeof cases / sizeof cases[0]), passed = 0;
    for (int number = 0; number < count; number++) passed += passes(&cases[number]);
    printf("%d of %d cases pass.\n", passed, count);
    return passed != count;
}

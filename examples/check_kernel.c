/* An int8 convolution as TFLite Micro defines it, checked against a golden case:
 *
 *   narrowcast testcase golden 1 8 12 12 3 3 16 --dtype int8 --padding same --activation relu6
 *   cc -std=c99 -I golden examples/check_kernel.c -o check_kernel && ./check_kernel
 *
 * Put your own kernel in the place of convolve_one. This one takes any layer with one group.
 */
#include <stdio.h>

#include "testcase.h"

/* sum * multiplier * 2^(shift - 31), rounded twice: ties up, and then ties away from zero. */
static int32_t requantize(int32_t sum, int32_t multiplier, int shift) {
    int left = shift > 0 ? shift : 0, right = left - shift;
    int64_t high = ((int64_t)sum * (1 << left) * multiplier + (1 << 30)) >> 31;
    int64_t half = ((int64_t)1 << right) / 2;
    return (int32_t)(high < 0 ? -((half - high) >> right) : (half + high) >> right);
}

static int8_t convolve_one(int image, int row, int column, int filter) {
    int height = testcase_input_shape[1], width = testcase_input_shape[2];
    int channels = testcase_input_shape[3];
    int filter_height = testcase_weights_shape[1], filter_width = testcase_weights_shape[2];
    int32_t sum = testcase_bias[filter];

    for (int down = 0; down < filter_height; down++) {
        for (int across = 0; across < filter_width; across++) {
            int y = row * testcase_stride[0] + down * testcase_dilation[0] - testcase_padding[0];
            int x = column * testcase_stride[1] + across * testcase_dilation[1] - testcase_padding[2];
            if (y < 0 || y >= height || x < 0 || x >= width) continue; /* Padding is real zero. */
            const int8_t *pixel = testcase_input + ((image * height + y) * width + x) * channels;
            const int8_t *tap =
                testcase_weights + ((filter * filter_height + down) * filter_width + across) * channels;
            for (int channel = 0; channel < channels; channel++) {
                sum += (pixel[channel] - testcase_input_zero_point[0]) * tap[channel];
            }
        }
    }

    int32_t code = requantize(sum, testcase_multipliers[filter], testcase_shifts[filter]);
    code += testcase_output_zero_point[0];
    if (code < testcase_activation[0]) code = testcase_activation[0];
    if (code > testcase_activation[1]) code = testcase_activation[1];
    return (int8_t)code;
}

int main(void) {
    int height = testcase_output_shape[1], width = testcase_output_shape[2];
    int filters = testcase_output_shape[3], wrong = 0;

    for (int at = 0; at < testcase_output_size; at++) {
        int pixel = at / filters;
        int actual = convolve_one(pixel / width / height, pixel / width % height, pixel % width, at % filters);
        if (actual != testcase_output[at] && !wrong++) {
            printf("Output %d is %d, not %d.\n", at, actual, testcase_output[at]);
        }
    }
    printf("%d of %d outputs are wrong.\n", wrong, testcase_output_size);
    return wrong != 0;
}

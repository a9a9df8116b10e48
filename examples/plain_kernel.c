/* An int8 convolution, ordinary or depthwise, behind the function that narrowcast checks and times:
 *
 *   narrowcast testcase corners --suite corners --dtype int8
 *   cc -I corners corners/testcase_runner.c examples/plain_kernel.c -o check && ./check
 *
 *   cc -O3 -shared -fPIC -I corners examples/plain_kernel.c -o plain.so
 *   narrowcast bench 1 32 28 28 3 3 32 --dtype int8 --kernel plain.so
 */
#include "narrowcast_kernel.h"

/* The "tflite" rule as one shift. A right shift's second rounding moves the first away from zero. */
static int64_t requantize(int64_t sum, int64_t multiplier, int shift) {
    int64_t nudge = (int64_t)1 << (30 - shift);
    if (shift < 0) nudge += sum < 0 ? -(1 << 30) : 1 << 30;
    return (sum * multiplier + nudge) >> (31 - shift);
}

static int32_t window_sum(const narrowcast_layer *layer, const int8_t *image, int row, int column, int filter) {
    int height = layer->input_shape[1], width = layer->input_shape[2], channels = layer->input_shape[3];
    int filters = layer->output_shape[3], depth = channels / layer->groups;
    int taps = layer->filter_size[0] * layer->filter_size[1];
    int32_t sum = 0;

    for (int tap = 0; tap < taps; tap++) {
        int y = row * layer->stride[0] + tap / layer->filter_size[1] * layer->dilation[0] - layer->padding[0];
        int x = column * layer->stride[1] + tap % layer->filter_size[1] * layer->dilation[1] - layer->padding[2];
        if (y < 0 || y >= height || x < 0 || x >= width) continue;
        const int8_t *pixel = image + (y * width + x) * channels + filter / (filters / layer->groups) * depth;
        const int8_t *weights = layer->weights;
        weights += layer->is_depthwise ? tap * filters + filter : (filter * taps + tap) * depth;
        for (int at = 0; at < depth; at++) sum += (pixel[at] - layer->input_zero_point) * weights[at];
    }
    return sum;
}

void narrowcast_kernel(const narrowcast_layer *layer, const void *input, void *output) {
    const int32_t *shape = layer->output_shape, *bias = layer->bias;
    const int8_t *image = input;
    int8_t *next = output;
    int low = (int)layer->activation[0], high = (int)layer->activation[1];

    for (int number = 0; number < shape[0]; number++) {
        for (int pixel = 0; pixel < shape[1] * shape[2]; pixel++) {
            for (int filter = 0; filter < shape[3]; filter++) {
                int32_t sum = bias[filter] + window_sum(layer, image, pixel / shape[2], pixel % shape[2], filter);
                int64_t code = requantize(sum, layer->multipliers[filter], layer->shifts[filter]);
                code += layer->output_zero_point;
                *next++ = (int8_t)(code < low ? low : code > high ? high : code);
            }
        }
        image += layer->input_shape[1] * layer->input_shape[2] * layer->input_shape[3];
    }
}
